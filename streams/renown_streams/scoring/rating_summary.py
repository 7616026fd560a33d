"""Each worker's average public rating and the time of their last task, which heads store.

Neither depends on a private rating: a task that has only one is skipped.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.model import DECIMALS
from renown_models.tasks import Tasks
from renown_streams.events.entries import Entries
from renown_streams.ledger.format.heads import Heads
from renown_streams.ledger.ledgers import Ledgers
from renown_streams.native.timestamps import NO_TIME


class RatingSummary(NamedTuple):
    """Columns indexed by worker, named as in a head's LAYOUT."""

    rating_sum: Floats
    rating_count: Ints
    last_task_at: Ints  # the latest `completed_at` with a public or an imputed rating, or NO_TIME

    @staticmethod
    def create_empty(count: int) -> RatingSummary:
        """Return the summary of `count` workers with no tasks."""
        return RatingSummary(np.zeros(count), np.zeros(count, np.int64), np.full(count, NO_TIME))

    @staticmethod
    def from_heads(heads: Heads) -> RatingSummary:
        """Return a copy of the summary in `heads`. It is empty where they `lack_summary`."""
        return RatingSummary(
            heads.fixed["rating_sum"].copy(),
            heads.get_integers("rating_count"),
            heads.get_integers("last_task_at"),
        )

    @staticmethod
    def from_ledgers(counted: Ledgers, tasks: Tasks) -> RatingSummary:
        """Return the summary of the rows `counted`, whose model input is `tasks`."""
        summary = RatingSummary.create_empty(counted.worker_ids.size)
        summary.add_tasks(counted.worker, np.arange(len(counted.worker)), counted.entries, tasks)
        return summary

    def add_tasks(self, worker: Ints, rows: Ints, entries: Entries, tasks: Tasks) -> None:
        """Add `rows` of `entries` and of their model input `tasks`, each to its `worker`.

        `rows` are in fold order. `add.at` sums sequentially, so batching changes no bit.
        """
        ratings = entries.rating[rows]
        is_rated = ~np.isnan(ratings) & ~entries.is_imputed[rows]
        np.add.at(self.rating_sum, worker, np.where(is_rated, ratings, 0.0))
        np.add.at(self.rating_count, worker[is_rated], 1)
        times = np.where(np.isnan(tasks.rating[rows]), NO_TIME, entries.completed_at[rows])
        np.maximum.at(self.last_task_at, worker, times)

    def clear_workers(self, workers: Ints) -> None:
        """Reset the rows `workers` to no tasks."""
        for column, empty in zip(self, RatingSummary.create_empty(1), strict=True):
            column[workers] = empty

    def compute_averages(self) -> Floats:
        """Return each average at the precision of a score, or NaN if there is no rating."""
        counts = np.where(self.rating_count > 0, self.rating_count, np.nan)
        averages: Floats = (self.rating_sum / counts).round(DECIMALS) + 0.0
        return averages
