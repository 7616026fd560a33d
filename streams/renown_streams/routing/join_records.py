"""A task id's join record: the workers who have that id, and its ratings that name no worker.

A record is LAYOUT, then the length of each worker's id in one byte, those ids, and the ratings as
ledger entries. Its key has a hash of the task id.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Ints, compute_offsets
from renown_streams.events.entries import split_entries
from renown_streams.ledger.format.checked_values import pack_values, unpack_headers
from renown_streams.native.byte_column import ByteColumn, Records, concat_rows
from renown_streams.store.keys import Keys

FORMAT = 1

LAYOUT = np.dtype(
    [
        ("stamp", "<i8"),
        ("checksum", "<i8"),
        ("format", "<u2"),
        ("has_erased_worker", "?"),  # one of its workers was erased, and removed from it
        ("has_erased_employer", "?"),  # an event of its task had one
        ("has_too_many_workers", "?"),  # it then lists none, and accepts no rating
        ("worker_count", "u1"),
        ("worker_bytes", "<u2"),
        ("rating_count", "<u2"),
        ("unmatched_count", "<u2"),  # of its ratings that wait for a worker
    ]
)


class Items(NamedTuple):
    """Worker ids or entries, each with the index of its record."""

    record: Ints
    values: ByteColumn

    @staticmethod
    def create_empty() -> Items:
        """Return no items."""
        return Items(np.empty(0, np.int64), ByteColumn.create_empty(0))

    def take(self, rows: Ints) -> Items:
        """Select `rows`."""
        return Items(self.record[rows], self.values.take(rows))


class JoinRecords(NamedTuple):
    """`fixed` has the fields of LAYOUT. `workers` and `ratings` are in order of record."""

    fixed: Records
    workers: Items
    ratings: Items

    @staticmethod
    def create_empty(record_count: int) -> JoinRecords:
        """Return `record_count` records that are not stored."""
        no_items = Items.create_empty()
        return JoinRecords(np.zeros(record_count, LAYOUT), no_items, no_items)

    @staticmethod
    def unpack(packed: ByteColumn, keys: Keys) -> JoinRecords:
        """Validate and deserialize the `packed` values of `keys`. An empty one is not stored."""
        fixed = unpack_headers(packed, keys, LAYOUT, FORMAT)
        worker_counts, rating_counts = (
            fixed[name].astype(np.int64) for name in ("worker_count", "rating_count")
        )
        header_bytes = LAYOUT.itemsize * (packed.lengths > 0)
        _, lengths, ids, entries = packed.split(header_bytes, worker_counts, fixed["worker_bytes"])
        offsets = compute_offsets(concat_rows(lengths).data.astype(np.int64))
        worker_ids = ByteColumn(concat_rows(ids).data, offsets[:-1], offsets[1:])
        records = np.arange(packed.size)
        return JoinRecords(
            fixed,
            Items(records.repeat(worker_counts), worker_ids),
            Items(records.repeat(rating_counts), split_entries(entries, rating_counts)),
        )

    def pack(self, stamp: int) -> ByteColumn:
        """Serialize each record, with the commit's `stamp`."""
        fixed = self.fixed.copy()
        worker_counts = np.bincount(self.workers.record, minlength=len(fixed))
        rating_counts = np.bincount(self.ratings.record, minlength=len(fixed))
        worker_start = compute_offsets(worker_counts)
        lengths = ByteColumn.from_records(self.workers.values.lengths.astype(np.uint8))
        ids = concat_rows(self.workers.values).merge_groups(worker_start)
        entries = concat_rows(self.ratings.values).merge_groups(compute_offsets(rating_counts))
        fixed["format"] = FORMAT
        fixed["worker_count"] = worker_counts
        fixed["worker_bytes"] = ids.lengths
        fixed["rating_count"] = rating_counts
        return pack_values(fixed, stamp, lengths.merge_groups(worker_start), ids, entries)
