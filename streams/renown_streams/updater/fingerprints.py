"""Fingerprints of a partition's records, which show whether the brokers still have them.

A partition that loses its tail, as in an unclean leader election, reuses the lost offsets. So an
offset alone does not identify a record.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import aclosing
from struct import Struct
from typing import NamedTuple
from zlib import crc32

from renown_streams.kafka.interface import (
    Broker,
    Partition,
    Record,
    SentRecord,
    list_partitions,
)
from renown_streams.kafka.retained_records import may_be_compacted

_LAYOUT = Struct(">QQIII")
# Fingerprints that are this close are verified by one read.
_MAX_READ_OFFSETS = 10_000


class Fingerprint(NamedTuple):
    """The last `length` offsets below `end`. Only the first can have a committed record.

    Attributes:
        gap_count: How many consumed offsets below `end` had no record, as with a transaction's.
        timestamp: The low 32 bits of the record's timestamp, or 0 if it is unknown.
        checksum: Of the record's key and value, or 0 if there is no record.
    """

    end: int
    gap_count: int = 0
    length: int = 0
    timestamp: int = 0
    checksum: int = 0

    @staticmethod
    def from_record(record: Record | SentRecord) -> Fingerprint:
        """Return the fingerprint of `record` in an output topic, without its timestamp."""
        return Fingerprint(record.offset + 1, length=1, checksum=_compute_checksum(record))

    @staticmethod
    def decode(value: int) -> Fingerprint:
        """Return the fingerprint that `encode` turned into `value`."""
        return Fingerprint(*_LAYOUT.unpack(value.to_bytes(_LAYOUT.size)))

    def encode(self) -> int:
        """Return an integer that increases with `end`, so that a commit can raise it."""
        return int.from_bytes(_LAYOUT.pack(*self))

    @property
    def start(self) -> int:
        return self.end - self.length

    def advance(self, records: Sequence[Record], end: int) -> Fingerprint:
        """Return the fingerprint at the offset `end`, given the `records` since this one."""
        gap_count = self.gap_count + end - self.end - len(records)
        if not records:
            return self._replace(end=end, gap_count=gap_count, length=end - self.start)
        last = records[-1]
        return Fingerprint(
            end, gap_count, end - last.offset, _get_timestamp(last), _compute_checksum(last)
        )

    def matches(self, record: Record) -> bool:
        """Return whether `record` is the fingerprint's record."""
        return (
            record.offset == self.start
            and _compute_checksum(record) == self.checksum
            and self.timestamp in (0, _get_timestamp(record))
        )


async def find_truncated_partitions(
    broker: Broker, fingerprints: Mapping[Partition, Collection[Fingerprint]]
) -> set[Partition]:
    """Return the partitions that no longer match their `fingerprints`, or no longer exist.

    A record that retention or compaction may have deleted is no evidence.
    """
    pending = {p: sorted(set(fingerprints[p])) for p in fingerprints if fingerprints[p]}
    if not pending:
        return set()
    existing = set(list_partitions(await broker.describe_topics({p.topic for p in pending})))
    partitions = [p for p in pending if p in existing]
    start = await broker.get_start_offsets(partitions)
    end = await broker.get_end_offsets(partitions)
    truncated = {p for p in pending if p not in existing or pending[p][-1].end > end[p]}
    pending = {
        p: [f for f in pending[p] if f.length and f.start >= start[p]]
        for p in pending.keys() - truncated
    }
    while pending := {p: rest for p, rest in pending.items() if rest and p not in truncated}:
        nearest = {
            p: [f for f in rest if f.end <= rest[0].end + _MAX_READ_OFFSETS]
            for p, rest in pending.items()
        }
        truncated |= await _find_mismatches(broker, nearest)
        pending = {p: rest[len(nearest[p]) :] for p, rest in pending.items()}
    return truncated


async def _find_mismatches(
    broker: Broker, fingerprints: dict[Partition, list[Fingerprint]]
) -> set[Partition]:
    """Read the range of each partition's sorted `fingerprints`, and return those that differ."""
    start = {p: min(f.start for f in group) for p, group in fingerprints.items()}
    end = {p: group[-1].end for p, group in fingerprints.items()}
    missing = {(p, f) for p, group in fingerprints.items() for f in group if f.checksum}
    mismatches = set()
    async with aclosing(broker.read(start, end)) as pages:
        async for page in pages:
            for record in page.records:
                partition = Partition(record.topic, record.partition)
                for fingerprint in fingerprints[partition]:
                    if 0 < fingerprint.end - record.offset <= fingerprint.length:
                        missing.discard((partition, fingerprint))
                        if not fingerprint.matches(record):
                            mismatches.add(partition)
    for partition in {partition for partition, _ in missing}:
        if not await may_be_compacted(broker, partition.topic):
            mismatches.add(partition)
    return mismatches


def _compute_checksum(record: Record | SentRecord) -> int:
    return crc32(record.value or b"", crc32(record.key or b"")) or 1


def _get_timestamp(record: Record) -> int:
    return (record.timestamp or 0) % 2**32
