"""The record of a backfill in the store's metadata, used to detect and report its loss."""

from datetime import UTC, datetime

import numpy as np
from pydantic import BaseModel

from renown_streams.events.batch import Batch
from renown_streams.events.entries import unpack_entries
from renown_streams.events.fields import COMPLETED, ERASED
from renown_streams.events.id_periods import Period

SAMPLE_SIZE = 64
# Fewer shared hashes than this are no evidence that one log contains another.
_MIN_SHARED_HASHES = 8
_MAX_NAME_LENGTH = 60


class Backfill(BaseModel):
    """One replayed log. The field names are stored JSON keys.

    Attributes:
        sample: The `sample_size` smallest hashes of its tasks, so similar logs have similar ones.
        contained: The metadata keys of the earlier logs with its name whose whole sample it has.
    """

    name: str
    at: datetime
    period: Period | None = Period()  # None if format 1 recorded it
    sample: list[int] = []  # empty if the log had only erasures
    sample_size: int = 16  # as in format 2
    contained: list[str] = []

    @staticmethod
    def parse(value: str) -> Backfill:
        """Parse the metadata `value`: JSON, or `TIME (NAME)` in format 1."""
        if value.startswith("{"):
            return Backfill.model_validate_json(value)
        at, _, name = value.removesuffix(")").partition(" (")
        return Backfill(name=name, at=datetime.fromisoformat(at), period=None)

    def __str__(self) -> str:
        return f"{self.at:%Y-%m-%dT%H:%M:%SZ} ({self.name})"

    def supersedes(self, key: str, earlier: Backfill) -> bool:
        """Return whether this is a corrected or extended version of the log `earlier`, at `key`.

        Equal names are not sufficient, because each daily export may have the same file name.
        """
        if self.name != earlier.name or self.at < earlier.at or self.period is None:
            return False
        if earlier.period is None:
            return True
        has_tasks = key in self.contained or self._has_sample_of(earlier)
        return has_tasks and self.period.union(earlier.period) == self.period

    def _has_sample_of(self, earlier: Backfill) -> bool:
        """Compare the two samples in the range of hashes that both cover."""
        comparable = set(earlier.sample)
        if len(self.sample) == self.sample_size:
            comparable = {task_hash for task_hash in comparable if task_hash <= self.sample[-1]}
        has_evidence = len(comparable) >= min(len(earlier.sample), _MIN_SHARED_HASHES)
        return has_evidence and comparable.issubset(self.sample)


def merge_backfill_records(old: str, new: str) -> str:
    """Return the serialized record `new`, with the logs that `old` of the same log contains."""
    backfill = Backfill.parse(new)
    contained = {*backfill.contained, *Backfill.parse(old).contained}
    if len(contained) == len(backfill.contained):
        return new
    return backfill.model_copy(update={"contained": sorted(contained)}).model_dump_json()


class BackfillBuilder:
    """Builds the record of a backfill called `name` that starts now.

    `stored` has the store's serialized backfills, by metadata key.
    """

    def __init__(self, name: str, stored: dict[str, str]) -> None:
        self._name = name.encode("unicode_escape").decode()[-_MAX_NAME_LENGTH:]
        self._started_at = datetime.now(UTC)
        self._period = Period()
        self._sample = np.empty(0, np.int64)
        earlier = {key: Backfill.parse(value) for key, value in stored.items()}
        self._earlier = {key: other for key, other in earlier.items() if other.name == self._name}
        self._unseen_hashes = {h for other in self._earlier.values() for h in other.sample}

    def add_batch(self, batch: Batch) -> Batch:
        """Add the tasks of `batch` to the record, and return `batch`."""
        entries = unpack_entries(batch.entry)
        times = entries.at[entries.kind == COMPLETED]
        if len(times):
            self._period = self._period.union(Period(int(times.min()), int(times.max())))
        hashes = (
            batch.worker_ids.compute_hashes()[batch.worker] * 31 + entries.task_id.compute_hashes()
        ) % 2**31
        hashes = hashes[entries.kind != ERASED]
        if self._unseen_hashes:
            candidates = hashes[hashes <= max(self._unseen_hashes)]
            self._unseen_hashes.difference_update(candidates.tolist())
        if len(self._sample) == SAMPLE_SIZE:
            hashes = hashes[hashes < self._sample[-1]]
        self._sample = np.union1d(hashes, self._sample)[:SAMPLE_SIZE]
        return batch

    def build(self) -> Backfill:
        """Return the record of the batches that were added."""
        return Backfill(
            name=self._name,
            at=self._started_at,
            period=self._period,
            sample=self._sample.tolist(),
            sample_size=SAMPLE_SIZE,
            contained=[
                key
                for key, other in self._earlier.items()
                if self._unseen_hashes.isdisjoint(other.sample)
            ],
        )
