"""The periods in which a store's tasks have real ids and synthetic ids.

A synthetic id never equals the real id of the same task, so the periods must not overlap.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_streams.events.entries import Entries
from renown_streams.events.fields import COMPLETED, DESCRIBED
from renown_streams.native.byte_column import ByteColumn

SYNTHETIC_ID_PREFIX = "row~"
_PREFIX = np.frombuffer(SYNTHETIC_ID_PREFIX.encode(), "<u4")
# The names of the two periods in store metadata.
_STORED_NAMES = ("real", "made")


class Period(NamedTuple):
    """An inclusive range of microseconds. It is empty if `first` is after `last`."""

    first: int = 2**62
    last: int = -(2**62)

    def union(self, other: Period) -> Period:
        """Return the smallest period that contains this one and `other`."""
        return Period(min(self.first, other.first), max(self.last, other.last))

    def overlaps(self, other: Period) -> bool:
        """Return whether this period shares an instant with `other`."""
        return max(self.first, other.first) <= min(self.last, other.last)

    def contains(self, times: Ints) -> Flags:
        """Return whether each of `times` is in this period."""
        return (self.first <= times) & (times <= self.last)


class IdPeriods(NamedTuple):
    """The period of the tasks with real ids, and of those with synthetic ids."""

    real: Period = Period()
    synthetic: Period = Period()

    @staticmethod
    def from_entries(entries: Entries) -> IdPeriods:
        """Return the periods of the completions and descriptions in `entries`."""
        has_synthetic_id = is_synthetic(entries.task_id)
        is_completed = (entries.kind == COMPLETED) | (entries.kind == DESCRIBED)
        times = (
            entries.completed_at[is_completed & ~has_synthetic_id],
            entries.completed_at[is_completed & has_synthetic_id],
        )
        return IdPeriods(
            *(Period(int(t.min()), int(t.max())) if len(t) else Period() for t in times)
        )

    @staticmethod
    def from_metadata(metadata: dict[str, str]) -> IdPeriods:
        """Read the periods from a shard's metadata, `metadata`."""
        bounds = [
            (metadata.get(f"{name}_ids_before"), metadata.get(f"{name}_ids_last"))
            for name in _STORED_NAMES
        ]
        return IdPeriods(*(Period(-int(a), int(b)) if a and b else Period() for a, b in bounds))

    def to_metadata(self) -> dict[str, int]:
        """Return the metadata to store. Its values may only increase, so `first` is negated."""
        metadata: dict[str, int] = {}
        for name, period in zip(_STORED_NAMES, self, strict=True):
            if period.first <= period.last:
                metadata |= {f"{name}_ids_before": -period.first, f"{name}_ids_last": period.last}
        return metadata

    def union(self, other: IdPeriods) -> IdPeriods:
        """Return the smallest periods that contain these and `other`."""
        return IdPeriods(self.real.union(other.real), self.synthetic.union(other.synthetic))


def is_synthetic(task_ids: ByteColumn) -> Flags:
    """Return whether each of `task_ids` was derived from its row's content."""
    has_prefix: Flags = task_ids.to_records(_PREFIX.dtype) == _PREFIX
    return has_prefix
