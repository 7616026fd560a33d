"""The categories, skills and score distributions of the log that a model was fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.tasks import Tasks, build_questions

# A category or a skill. A category and a skill may have the same name.
Name = tuple[Literal["category", "skill"], str]

PERCENTS = np.arange(101.0)


def build_name_questions(name_sets: Sequence[Sequence[Name]]) -> Tasks:
    """Return an undated question for each of `name_sets`. A set has at most one category."""
    return build_questions(
        ["".join(text for kind, text in names if kind == "category") for names in name_sets],
        [[text for kind, text in names if kind == "skill"] for names in name_sets],
    )


@dataclass(frozen=True, eq=False)
class Population:
    """Row 0 of each array is for the published score, and row i + 1 for `names[i]`.

    Names are sorted by descending worker count, and rare ones have no row. A row describes the
    workers who have a task with that name, as of the end of the log.
    """

    names: tuple[Name, ...]
    workers: Ints
    priors: Floats  # a newcomer's score
    quantiles: Floats  # (rows, 101): the score at each of PERCENTS
    # The median amount: of its category for a category's row, and otherwise of the whole log.
    # None if the log had no amounts, and in a file of format 2.
    usual_amounts: Floats | None = None

    def __post_init__(self) -> None:
        row_count = len(self.workers)
        shapes = (self.priors.shape, self.quantiles.shape)
        expected_shapes = ((row_count,), (row_count, len(PERCENTS)))
        if shapes != expected_shapes:
            raise ValueError(f"priors and quantiles have shapes {shapes}, not {expected_shapes}")
        if not 0 < row_count <= len(self.names) + 1:
            raise ValueError(f"workers has {row_count} rows, not 1 to {len(self.names) + 1}")
        if not all(
            np.isfinite(array).all() for array in (self.workers, self.priors, self.quantiles)
        ):
            raise ValueError("workers, priors and quantiles must be finite")
        amounts = self.usual_amounts
        if amounts is not None and not (amounts.shape == (row_count,) and (amounts > 0).all()):
            raise ValueError(f"usual_amounts must be {row_count} positive numbers")

    def compute_percentiles(self, scores: Floats, names: Sequence[Name], prior: float) -> Floats:
        """Return the percentage of workers below each of `scores`. Ties count half.

        `prior` is a newcomer's score for `names`. Scores are compared as offsets from the prior, so
        a combination of names uses the row of its category, or else the pooled rows of its skills,
        or else row 0.
        """
        indexed_names = [name for name in names if name in self._row_by_name]
        categories = [name for name in indexed_names if name[0] == "category"]
        rows = [self._row_by_name[name] for name in categories or indexed_names] or [0]
        offsets = self.quantiles[rows] - self.priors[rows, None]
        curve = (prior + np.average(offsets, axis=0, weights=self.workers[rows])).round(9)
        percent_at_most = np.interp(scores, curve, PERCENTS)
        percent_below = np.interp(-scores, -curve[::-1], PERCENTS[::-1])
        percentiles: Floats = ((percent_at_most + percent_below) / 2).round(1)
        return percentiles

    @cached_property
    def _row_by_name(self) -> dict[Name, int]:
        return dict(zip(self.names, range(1, len(self.workers)), strict=False))
