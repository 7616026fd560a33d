"""A validated query: what to score workers for, and which workers to select."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from renown_models.arrays import Flags, Floats
from renown_models.population import Name, build_name_questions
from renown_models.tasks import MICROSECONDS_PER_DAY, Tasks
from renown_streams.ledger.ledgers import END_OF_TIME


@dataclass(frozen=True)
class ScoreCriteria:
    """Score for the category and skills in `names`, from tasks up to `until`, in microseconds."""

    names: tuple[Name, ...]
    until: int

    @property
    def is_dated(self) -> bool:
        return self.until != END_OF_TIME

    @property
    def day(self) -> float:
        return self.until / MICROSECONDS_PER_DAY if self.is_dated else np.nan

    def to_tasks(self) -> Tasks:
        """Return the criteria as the model's input: one unrated task."""
        return build_name_questions([self.names])._replace(day=np.array([self.day]))


@dataclass(frozen=True)
class TopCriteria(ScoreCriteria):
    """Select the top `count` eligible workers by score, or by its lower bound if `is_cautious`."""

    is_cautious: bool = False
    count: int = 1
    min_tasks: int = 1
    min_matching: int = 1
    active_since: int | None = None

    def is_eligible(
        self, task_counts: NDArray[Any], matching_counts: NDArray[Any], last_at: NDArray[Any]
    ) -> Flags:
        """Apply the filters to each worker's `task_counts`, `matching_counts` and `last_at`."""
        mask: Flags = (task_counts >= self.min_tasks) & (matching_counts >= self.min_matching)
        return mask if self.active_since is None else mask & (last_at >= self.active_since)

    def get_rank_values(self, estimates: Floats) -> Floats:
        """Return the column to rank by of `estimates`, whose rows are score, low and high."""
        return estimates[:, 1 if self.is_cautious else 0]
