"""Minimum sample sizes for reporting a statistic."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from renown_models.arrays import Floats, Ints

MIN_TASKS = 30
MIN_WORKERS = 10
MIN_NON_MODAL_RATINGS = 10
GROUP_REQUIREMENT = (
    f"{MIN_TASKS} tested tasks of {MIN_WORKERS} workers, with {MIN_NON_MODAL_RATINGS} ratings "
    "other than their commonest"
)


class NotEnoughData(Exception):
    """A section cannot be computed. The message completes the phrase "it needs ..."."""


class OmittedSections(dict[str, str]):
    """Maps each omitted section of the evaluation to the reason."""

    @contextmanager
    def omit_if_insufficient(self, section: str) -> Iterator[None]:
        """Suppress NotEnoughData, and record its message under `section`."""
        try:
            yield
        except NotEnoughData as error:
            self[section] = f"it needs {error}"


def is_large_enough(workers: Ints) -> bool:
    """Return whether `workers`, one element per task, meets the task and worker minimums."""
    return len(workers) >= MIN_TASKS and len(np.unique(workers)) >= MIN_WORKERS


def count_non_modal_ratings(ratings: Floats) -> int:
    """Count the `ratings` that differ from the mode, which a constant score cannot predict."""
    return len(ratings) - int(np.unique(ratings, return_counts=True)[1].max(initial=0))
