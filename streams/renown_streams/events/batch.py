"""Valid events as byte columns, and batches of them grouped by worker."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Ints, compute_offsets
from renown_streams.native.byte_column import (
    ByteColumn,
    concat_rows,
    group_rows,
    split_by_weight,
    stack_columns,
)

# Large enough to amortize the fixed cost of an update, and small enough for the CPU cache.
MAX_BATCH_BYTES = 3 * 1024 * 1024
_HEAD_BYTES = 600


class Events(NamedTuple):
    """Each event's worker id and ledger entry."""

    worker_id: ByteColumn
    entry: ByteColumn

    @staticmethod
    def concatenate(parts: list[Events]) -> Events:
        """Concatenate `parts`."""
        if len(parts) == 1:
            return parts[0]
        ids = [part.worker_id for part in parts]
        entries = [part.entry for part in parts]
        return Events(stack_columns(*ids), stack_columns(*entries))

    def take(self, rows: Ints) -> Events:
        """Return the events at `rows`."""
        return Events(self.worker_id.take(rows), self.entry.take(rows))


class Batch(NamedTuple):
    """Distinct workers and their events: `entry[i]` is for `worker_ids[worker[i]]`.

    With `republish`, each worker gets a change even if nothing about them has changed. With
    `is_recovery`, an earlier epoch has published the changes.
    """

    worker_ids: ByteColumn
    worker: Ints
    entry: ByteColumn
    republish: bool = False
    is_recovery: bool = False

    @staticmethod
    def from_events(events: Events) -> Batch:
        """Group `events` by worker and copy them, so that later passes read memory sequentially."""
        worker_ids, worker = events.worker_id.find_distinct()
        order, _ = group_rows(worker, worker_ids.size)
        return Batch(concat_rows(worker_ids), worker[order], concat_rows(events.entry.take(order)))

    @staticmethod
    def from_worker_ids(worker_ids: ByteColumn) -> Batch:
        """Return a batch of `worker_ids` with no events."""
        return Batch(worker_ids, np.empty(0, np.int64), ByteColumn.from_bytes([]))

    def split_by_size(self) -> list[Batch]:
        """Split into batches of about `MAX_BATCH_BYTES`, never within a worker.

        Events must be grouped.
        """
        worker_count = self.worker_ids.size
        start = compute_offsets(np.bincount(self.worker, minlength=worker_count))
        sizes = np.diff(compute_offsets(self.entry.lengths)[start]) + _HEAD_BYTES
        batches = []
        for workers in split_by_weight(sizes, MAX_BATCH_BYTES):
            rows = np.arange(start[workers[0]], start[workers[-1] + 1])
            ids = self.worker_ids.take(workers)
            worker = self.worker[rows] - workers[0]
            batches.append(
                self._replace(worker_ids=ids, worker=worker, entry=self.entry.take(rows))
            )
        return batches

    def select_workers(self, workers: Ints) -> Batch:
        """Return the workers at the indices `workers`, with their events."""
        new_index = np.full(self.worker_ids.size, -1)
        new_index[workers] = np.arange(len(workers))
        is_kept = new_index[self.worker] >= 0
        ids = self.worker_ids.take(workers)
        entries = self.entry.take(is_kept)
        return self._replace(worker_ids=ids, worker=new_index[self.worker[is_kept]], entry=entries)
