"""Splits of a history into training, tuning and test tasks."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_models.errors import RenownError
from renown_models.evaluation.sample_size import (
    MIN_NON_MODAL_RATINGS,
    MIN_WORKERS,
    count_non_modal_ratings,
)
from renown_models.history import History

SPLITS = ("time", "workers", "folds")
MAX_FOLDS = 20

_TRAINING_TASK_SHARE = 0.6
_TRAINING_WORKER_SHARE = 0.7
_TUNING_SHARE = 0.25
_MIN_TASKS = 50


class Training(NamedTuple):
    """A candidate's training data. Hyperparameters are selected on the `held_out` rows."""

    history: History
    held_out: Flags
    seed: int

    def sample_tuning_rows(self, max_count: int) -> Ints:
        """Return up to `max_count` held-out rows whose worker has an earlier task."""
        is_eligible = self.held_out & (self.history.earlier_task_counts > 0)
        return sample_rows(is_eligible, max_count, self.seed)


class Fold(NamedTuple):
    training: Training
    test_rows: Ints


def validate_split(split: str, fold_count: int) -> None:
    """Raise RenownError if `split` is unknown or `fold_count` is out of range."""
    if split not in SPLITS:
        raise RenownError(f"there is no split {split!r}: choose {', '.join(SPLITS)}")
    if not 2 <= fold_count <= MAX_FOLDS:
        raise RenownError(f"folds must be from 2 to {MAX_FOLDS}, not {fold_count}")


def build_folds(
    history: History, split: str, fold_count: int, seed: int, after_day: float = -np.inf
) -> list[Fold]:
    """Split `history` by the method `split`. `fold_count` applies to "folds" only.

    A task is tested only if its worker has an earlier rating, which the running mean requires,
    and it ended later than `after_day`. The split by time trains on every task up to that day.
    """
    training_masks = _build_training_masks(history, split, fold_count, seed)
    is_later = history.tasks.day > after_day
    if split == "time":
        training_masks = [mask | ~is_later for mask in training_masks]
    has_earlier_rating = _has_earlier_rating(history)
    is_testable = has_earlier_rating & is_later & ~history.tasks.is_imputed
    _require_enough_data(history, is_testable & ~np.all(training_masks, axis=0), "test on", split)
    built_folds = []
    for training_mask in training_masks:
        _require_enough_data(history, has_earlier_rating & training_mask, "train on", split)
        training = _build_training(history.filter_rows(training_mask), split, seed)
        built_folds.append(Fold(training, np.flatnonzero(is_testable & ~training_mask)))
    return built_folds


def describe_split(split: str, fold_count: int) -> str:
    """Return the report's description of `split` with `fold_count` folds."""
    if split == "time":
        return (
            f"fitted on the first {_TRAINING_TASK_SHARE:.0%} of tasks and tested on the later ones"
        )
    if split == "workers":
        return f"fitted on {_TRAINING_WORKER_SHARE:.0%} of the workers and tested on the others"
    return f"tested on each of {fold_count} groups of workers, after a fit on the other groups"


def sample_workers(history: History, max_tasks: int, seed: int) -> History:
    """Sample whole careers from `history`, up to `max_tasks`. The last may be truncated."""
    if len(history) <= max_tasks:
        return history
    sampled_rows = _shuffle_workers(history, seed).argsort(kind="stable")[:max_tasks]
    return history.filter_rows(np.isin(np.arange(len(history)), sampled_rows))


def sample_rows(mask: Flags, max_count: int, seed: int) -> Ints:
    """Return a sorted random sample of up to `max_count` indices at which `mask` is true."""
    return np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(mask))[:max_count])


def _build_training_masks(history: History, split: str, fold_count: int, seed: int) -> list[Flags]:
    if split == "time":
        return [history.time_rank < int(_TRAINING_TASK_SHARE * len(history))]
    worker_ranks = _shuffle_workers(history, seed)
    if split == "workers":
        return [worker_ranks < round(_TRAINING_WORKER_SHARE * len(history.worker_ids))]
    return [worker_ranks % fold_count != fold for fold in range(fold_count)]


def _build_training(history: History, split: str, seed: int) -> Training:
    """Hold out tuning tasks by the criterion of the test split: later tasks, or other workers."""
    order = history.time_rank if split == "time" else _shuffle_workers(history, seed)
    cutoff = np.quantile(np.unique(order[_has_earlier_rating(history)]), 1 - _TUNING_SHARE)
    return Training(history, order > cutoff, seed)


def _shuffle_workers(history: History, seed: int) -> Ints:
    """Return, for each row, its worker's index in a random permutation of the workers."""
    return np.random.default_rng(seed).permutation(len(history.worker_ids))[history.worker]


def _has_earlier_rating(history: History) -> Flags:
    """Return a mask of the publicly rated tasks whose worker has an earlier public rating."""
    is_public = ~np.isnan(history.tasks.rating)
    earlier_count = is_public.cumsum() - is_public
    mask: Flags = is_public & (earlier_count > earlier_count[history.worker_start[history.worker]])
    return mask


def _require_enough_data(history: History, mask: Flags, purpose: str, split: str) -> None:
    task_count = int(mask.sum())
    worker_count = len(np.unique(history.worker[mask]))
    remedy = "Give a longer log"
    if split != "folds" and purpose == "test on":
        remedy += ", or try --split folds, which tests on all of it"
    if task_count < _MIN_TASKS or worker_count < MIN_WORKERS:
        raise RenownError(
            f"the log is too small to evaluate. It needs at least {_MIN_TASKS} tasks and "
            f"{MIN_WORKERS} workers to {purpose}, and this split leaves {task_count:,} and "
            f"{worker_count:,}. A task counts only if its worker has an earlier rating. {remedy}"
        )
    non_modal_count = count_non_modal_ratings(history.tasks.rating[mask])
    if non_modal_count < MIN_NON_MODAL_RATINGS:
        raise RenownError(
            f"the ratings vary too little: of the {task_count:,} tasks to {purpose}, all but "
            f"{non_modal_count} have the same rating, and at least {MIN_NON_MODAL_RATINGS} must "
            f"differ. {remedy}"
        )
