"""Prediction queries: a worker, the known part of their history, and a future task."""

from typing import NamedTuple

import numpy as np
import polars as pl

from renown_models.applications import Applications
from renown_models.arrays import Ints
from renown_models.history import History
from renown_models.tasks import Tasks

NO_TASK = -1


class Queries(NamedTuple):
    """`last_rows` indexes each worker's latest known task in the history, or is NO_TASK.

    `tasks` holds the tasks to predict, without rating, hours and amount.
    """

    worker_ids: pl.Series
    last_rows: Ints
    tasks: Tasks


def build_task_queries(history: History, rows: Ints) -> Queries:
    """Return a query for each of `rows` of `history`, as of just before that task."""
    last_rows = np.where(history.earlier_task_counts[rows] > 0, rows - 1, NO_TASK)
    query_tasks = history.tasks.take(rows).mask_outcomes(keep_text=True)
    return Queries(history.worker_ids.gather(history.worker[rows]), last_rows, query_tasks)


def build_all_task_queries(history: History) -> Queries:
    """Return a query for every task of `history`."""
    return build_task_queries(history, np.arange(len(history)))


def build_applicant_queries(history: History, applications: Applications, rows: Ints) -> Queries:
    """Return a query for each of `rows` of `applications`.

    A task of `history` is known if it ended before both the application and the resulting task.
    """
    keys = ["worker_id", "task_id"]
    tasks = build_task_index(history).with_columns(day=history.tasks.day)
    joined = (
        applications.rows[rows]
        .select(*keys, "day")
        .with_row_index()
        .join(tasks.select(*keys, ended="day"), keys, "left")
        .with_columns(day=pl.min_horizontal("day", "ended"))
        .sort("day")
        .join_asof(
            tasks, on="day", by="worker_id", allow_exact_matches=False, check_sortedness=False
        )
        .sort("index")
    )
    last_rows = joined["row"].fill_null(NO_TASK).to_numpy(writable=True)
    query_tasks = applications.to_query_tasks(rows)._replace(
        day=joined["day"].to_numpy(writable=True)
    )
    return Queries(joined["worker_id"], last_rows, query_tasks)


def build_task_index(history: History) -> pl.DataFrame:
    """Return the `worker_id`, `task_id` and `row` of each task of `history`."""
    worker_ids = history.worker_ids.gather(history.worker)
    rows = np.arange(len(history))
    return pl.DataFrame({"worker_id": worker_ids, "task_id": history.task_ids, "row": rows})


def restrict_to_public_ratings(history: History, queries: Queries) -> tuple[History, Queries]:
    """Drop the tasks of `history` that have no public rating, and reindex `queries` to match."""
    public_rows = np.flatnonzero(~np.isnan(history.tasks.rating))
    if len(public_rows) == len(history):
        return history, queries
    index = public_rows.searchsorted(queries.last_rows, "right") - 1
    worker = history.worker
    is_same_worker = (index >= 0) & (
        np.append(worker[public_rows], -1)[index] == worker[queries.last_rows]
    )
    return history.drop_private_only(), queries._replace(
        last_rows=np.where(is_same_worker, index, NO_TASK)
    )
