"""A worker's head: the only value that an in-order update reads and writes.

A head is LAYOUT, then the filter state, the worker's id, the id of their last task, the index of
task ids while it is short, the list of competencies (`scoring.competency_lists`), the tier state
(`renown_models.tier_fold`), the name of the tier in the last change, and the tail of the ledger
that does not yet fill a chunk.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints, compute_offsets
from renown_models.fold import States
from renown_streams.ledger.format.checked_values import pack_values, unpack_headers
from renown_streams.native.byte_column import ByteColumn, Records, concat_rows
from renown_streams.native.timestamps import NO_TIME
from renown_streams.store.keys import Keys

# An older format's LAYOUT is a prefix of this one. Format 1's ledgers also have no extra fields,
# and only one entry for each task.
FORMAT = 4

LAYOUT = np.dtype(
    [
        # The first three fields have the same offsets in every format.
        ("stamp", "<i8"),  # of the commit that wrote the head, for compare-and-set
        ("checksum", "<i8"),  # of all subsequent bytes
        ("format", "<u2"),
        ("erased", "?"),
        ("pending", "?"),  # a backfill or a new model left a change to publish
        ("version", "<i8"),
        ("state_code", "<i8"),  # of the model and filter that computed the state
        ("entry_count", "<u4"),
        ("tasks", "<u4"),  # the number of counted tasks
        ("chunk_count", "<u4"),
        ("chunks_checksum", "<i8"),
        ("last_at", "<i8"),  # no counted task is later
        ("estimate", "<f8", 3),  # score, low and high
        ("published_score", "<f8"),  # in the change that had this version
        ("state", "<u4"),
        ("worker_id", "u1"),
        ("last_task", "u1"),
        ("fingerprints", "<u2"),
        ("competencies", "<u4"),
        ("rating_sum", "<f8"),  # this and the next two are a `RatingSummary`
        ("rating_count", "<u4"),
        ("last_task_at", "<i8"),
        ("tier_level", "u1"),  # an index of the model's `TierRules.names`
        ("tier_state", "<u2"),
        ("published_tier", "u1"),
    ]
)
_OFFSETS = {name: field[1] for name, field in (LAYOUT.fields or {}).items()}
# By format. An absent head has format 0.
_LAYOUT_BYTES = np.array(
    [0, _OFFSETS["competencies"], _OFFSETS["competencies"], _OFFSETS["rating_sum"], LAYOUT.itemsize]
)
_LENGTH_FIELDS = (
    *("state", "worker_id", "last_task", "fingerprints", "competencies"),
    *("tier_state", "published_tier"),
)


class Heads(NamedTuple):
    """Heads as columns, indexed by worker. `fixed` has the fields of LAYOUT."""

    fixed: Records
    state: ByteColumn
    worker_id: ByteColumn
    last_task: ByteColumn
    fingerprints: ByteColumn
    competencies: ByteColumn
    tier_state: ByteColumn
    published_tier: ByteColumn
    tail: ByteColumn

    @staticmethod
    def unpack(values: list[bytes], keys: Keys) -> Heads:
        """Validate and deserialize the `values` of `keys`. An empty value is an unknown worker."""
        packed = ByteColumn.from_bytes(values)
        fixed = unpack_headers(packed, keys, LAYOUT, FORMAT)
        is_absent = packed.end == packed.first
        fixed["last_at"][is_absent] = NO_TIME
        fixed["published_score"][is_absent] = np.nan
        layout_size = _LAYOUT_BYTES[fixed["format"]]
        is_older = layout_size < LAYOUT.itemsize
        if (is_older & ~is_absent).any():
            is_past_layout = np.arange(LAYOUT.itemsize) >= layout_size[:, None]
            fixed.view(np.uint8)[(is_past_layout & ~is_absent[:, None]).ravel()] = 0
        fixed["last_task_at"][is_older | fixed["erased"]] = NO_TIME
        _, *parts = packed.split(layout_size, *(fixed[name] for name in _LENGTH_FIELDS))
        return Heads(fixed, *parts)

    @property
    def lack_summary(self) -> Flags:
        """Which heads have tasks, and a format with no `RatingSummary`."""
        lack_summary: Flags = (self.fixed["format"] < 4) & (self.fixed["tasks"] > 0)
        return lack_summary

    def pack(self, stamp: int) -> ByteColumn:
        """Serialize each head in the current format, with the commit's `stamp`."""
        fixed = self.fixed.copy()
        fixed["format"] = FORMAT
        for name in _LENGTH_FIELDS:
            fixed[name] = getattr(self, name).lengths
        return pack_values(fixed, stamp, *self[1:])

    def take(self, workers: Ints | Flags) -> Heads:
        """Select `workers`, by index or by mask."""
        fixed = self.fixed.view(f"V{LAYOUT.itemsize}")[workers].view(LAYOUT)
        return Heads(fixed, *(part.take(workers) for part in self[1:]))

    def get_integers(self, field: str) -> Ints:
        """Return the integer `field` of LAYOUT as int64."""
        return self.fixed[field].astype(np.int64)


def unpack_states(packed: ByteColumn) -> States:
    """Deserialize the filter states in `packed`."""
    return States(compute_offsets(packed.lengths // 8), concat_rows(packed).data.view(np.float64))


def pack_states(states: States) -> ByteColumn:
    """Return a view of each of `states` as bytes."""
    offsets = 8 * states.start
    return ByteColumn(states.values.view(np.uint8), offsets[:-1], offsets[1:])
