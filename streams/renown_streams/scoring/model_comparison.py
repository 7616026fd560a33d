"""Comparing two models' errors on a store's ratings that neither was fitted on."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import reduce
from typing import NamedTuple

import numpy as np

from renown_models.fitting import get_training_cutoff
from renown_models.model import Model
from renown_streams.ledger.ledgers import resolve_ledgers
from renown_streams.ledger.loaded_workers import LoadedWorkers

MIN_TASKS = 30
# Workers are stored by a hash of their id, so the first workers of a scan are a random sample.
MAX_WORKERS = 100_000


class ModelComparison(NamedTuple):
    """Root mean squared errors on the tasks after `since`, or on all if it is None.

    `margin` is half of a 95% interval for their difference, with each worker as one observation.
    """

    since: datetime | None
    tasks: int
    before: float
    after: float
    margin: float

    @property
    def has_enough_tasks(self) -> bool:
        """Whether there are enough tasks for the comparison to be reported."""
        return self.tasks >= MIN_TASKS


def compare_model_errors(
    pages: Iterable[LoadedWorkers], active: Model, candidate: Model
) -> ModelComparison:
    """Compare the models `active` and `candidate` on the ledgers in `pages`.

    Each rating is predicted from the worker's earlier tasks alone, as in `renown predict`. Each
    model has its own policy. Only public ratings that count under both, and are not imputed, are
    tested.
    """
    since = max(filter(None, map(get_training_cutoff, (active, candidate))), default=None)
    cutoff = round(since.timestamp() * 10**6) if since else -(2**63)
    parts = [np.empty((0, 3))]
    worker_count = 0
    for workers in pages:
        parts.append(_sum_errors_by_worker(workers, cutoff, (active, candidate)))
        worker_count += len(parts[-1])
        if worker_count >= MAX_WORKERS:
            break
    counts, active_errors, candidate_errors = np.concatenate(parts).T
    task_count = int(counts.sum())
    if not task_count:
        return ModelComparison(since, 0, np.nan, np.nan, np.nan)
    before = float(np.sqrt(active_errors.sum() / task_count))
    after = float(np.sqrt(candidate_errors.sum() / task_count))
    # The difference of the roots is that of the mean squares, over the sum of the roots.
    residuals = candidate_errors - active_errors - counts * (after**2 - before**2)
    deviation = np.linalg.norm(residuals) / task_count
    margin = 1.96 * float(deviation) / (before + after or 1) if worker_count > 1 else np.inf
    return ModelComparison(since, task_count, before, after, margin)


def _sum_errors_by_worker(
    workers: LoadedWorkers, cutoff: int, models: Sequence[Model]
) -> np.ndarray:
    """Return, for each worker with tasks after `cutoff`, their count and each squared error sum."""
    workers.load_chunks(np.ones(workers.worker_ids.size, np.bool_))
    entries = workers.get_entries()
    ledgers = [
        resolve_ledgers(workers.worker_ids, *entries, model.policy).select_counted()
        for model in models
    ]
    test_tasks = reduce(
        np.intersect1d,
        (each.task[(each.entries.at > cutoff) & each.find_public_ratings()] for each in ledgers),
    )
    if not len(test_tasks):
        return np.empty((0, 3))
    error_sums = []
    for model, counted in zip(models, ledgers, strict=True):
        is_test = np.isin(counted.task, test_tasks)
        predicted = model.predict(counted.to_model_input(model.scales), counted.start)
        errors = (predicted[:, 0] - counted.get_numbers("rating"))[is_test]
        error_sums.append(np.bincount(counted.worker[is_test], errors**2))
    counts = np.bincount(counted.worker[is_test])
    return np.column_stack((counts, *error_sums))[counts > 0]
