"""Scoring many requests in one pass, each with its own worker, task description and time."""

import numpy as np

from renown_models.arrays import Floats, Ints, compute_offsets
from renown_models.fold import NO_TASK
from renown_models.model import DECIMALS, Model
from renown_streams.events.score_requests import ScoreRequests
from renown_streams.ledger.ledgers import Ledgers
from renown_streams.ledger.policy import apply_aliases
from renown_streams.ledger.sharded_reader import read_ledgers
from renown_streams.native.byte_column import group_rows, stack_columns
from renown_streams.store.base import Store

_WORKERS_PER_READ = 5_000


def compute_historical_scores(
    model: Model, ledgers: Ledgers, requests: ScoreRequests, strictly_before: bool
) -> tuple[Floats, Ints]:
    """Return score, low and high under `model` for each of `requests`, and its number of tasks.

    Each of `ledgers` is folded once, and its requests are answered between the steps. With
    `strictly_before`, a task at exactly the requested time is excluded.
    """
    counted = ledgers.select_counted()
    row_count = len(counted.worker)
    ledger_count = counted.worker_ids.size
    worker_ids, indices = stack_columns(counted.worker_ids, requests.worker_id).find_distinct()
    worker = np.concatenate((indices[:ledger_count][counted.worker], indices[ledger_count:]))
    at = np.concatenate((counted.entries.at, requests.at - strictly_before))
    # The sort is stable: at one instant, tasks keep their order and come before requests.
    order = np.lexsort((at, worker))
    is_request = order >= row_count
    latest_task = np.maximum.accumulate(np.where(is_request, NO_TASK, order))
    last_rows = np.empty(len(worker) - row_count, np.int64)
    last_rows[order[is_request] - row_count] = latest_task[is_request]
    worker_start = compute_offsets(np.bincount(worker[:row_count], minlength=worker_ids.size))
    task_counts = np.maximum(last_rows + 1 - worker_start[worker[row_count:]], 0)
    category, skills = apply_aliases(requests.category, requests.skills, model.policy)
    estimates = model.score_after_rows(
        counted.to_model_input(model.scales),
        counted.start,
        np.where(task_counts > 0, last_rows, NO_TASK),
        requests._replace(category=category, skills=skills).to_tasks(),
    )
    return estimates.round(DECIMALS), task_counts


def compute_stored_historical_scores(
    model: Model, store: Store, requests: ScoreRequests, strictly_before: bool
) -> tuple[Floats, Ints]:
    """Call `compute_historical_scores` with `model` and `strictly_before` on `store`'s ledgers.

    Only the workers in `requests` are read.
    """
    worker_ids, worker = requests.worker_id.find_distinct()
    order, start = group_rows(worker, worker_ids.size)
    estimates = np.empty((len(worker), 3))
    task_counts = np.empty(len(worker), np.int64)
    for first in range(0, worker_ids.size, _WORKERS_PER_READ):
        end = min(first + _WORKERS_PER_READ, worker_ids.size)
        ledgers = read_ledgers(store, worker_ids.take(np.arange(first, end)), model.policy)
        rows = order[start[first] : start[end]]
        estimates[rows], task_counts[rows] = compute_historical_scores(
            model, ledgers, requests.take(rows), strictly_before
        )
    return estimates, task_counts
