"""Detecting that the brokers have lost records that this process has read or sent."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from renown_streams.events.messages import Messages
from renown_streams.kafka.interface import Broker, Partition, PositionLostError, Topic
from renown_streams.store.shard_metadata import (
    CHECKED_FINGERPRINT_PREFIX,
    FINGERPRINT_PREFIX,
    ShardMetadata,
)
from renown_streams.updater.fingerprints import Fingerprint, find_truncated_partitions

CHECK_INTERVAL_SECONDS = 0.5
# A broker that is restored with its metadata can repeat a leader epoch, but not this quickly.
_MIN_RESTART_SECONDS = 2

Fingerprints = dict[Partition, list[Fingerprint]]


class TruncationDetector:
    """Keeps the fingerprint of each fetch and send, until a check shows that it is intact.

    The client resumes from its old offset after a leader change, whatever the new leader has there.
    The store keeps two fingerprints of each partition for the next process: the last one, and the
    last checked one, in case the last is from after a truncation.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._fingerprints: Fingerprints = defaultdict(list)
        self._checked: dict[Partition, Fingerprint] = {}
        self._last_sent: dict[Partition, Fingerprint] = {}
        self._topics: dict[str, Topic] = {}
        self._checked_at = -float("inf")

    def add(self, partition: Partition, *fingerprints: Fingerprint) -> None:
        """Add `fingerprints` of `partition`. The last is its current position."""
        self._fingerprints[partition] += fingerprints

    async def send(self, topic: str, messages: Messages) -> None:
        """Send `messages` to `topic`, and add the fingerprint of each partition's last record."""
        for partition, record in (await self._broker.send(topic, messages)).items():
            self._last_sent[partition] = Fingerprint.from_record(record)
            self.add(partition, self._last_sent[partition])

    def get_fingerprints(self) -> Fingerprints:
        """Return a copy of the fingerprints."""
        return {p: list(group) for p, group in self._fingerprints.items() if group}

    def discard(self, fingerprints: Fingerprints) -> None:
        """Remove `fingerprints`, an earlier result of `get_fingerprints`."""
        for partition, group in fingerprints.items():
            self._fingerprints[partition] = [
                f for f in self._fingerprints[partition] if f not in group
            ]
            self._checked.pop(partition, None)
            if self._last_sent.get(partition) in group:
                del self._last_sent[partition]

    def build_metadata(self, partition: Partition, key: str, last: Fingerprint) -> dict[str, int]:
        """Return the metadata to raise for `partition`, whose key is `key`, at `last`."""
        values = {FINGERPRINT_PREFIX + key: last.encode()}
        if checked := self._checked.get(partition):
            values[CHECKED_FINGERPRINT_PREFIX + key] = checked.encode()
        return values

    def get_unsaved_metadata(self, shard: ShardMetadata) -> dict[str, int]:
        """Return the metadata to raise for the records sent since `shard` was written."""
        values: dict[str, int] = {}
        for partition, last in self._last_sent.items():
            key = build_output_key(partition)
            if last.encode() > shard.get_integer(FINGERPRINT_PREFIX + key):
                values |= self.build_metadata(partition, key, last)
        return values

    async def check(self) -> None:
        """Raise `PositionLostError` if a partition has lost a fingerprinted record.

        Records are read again only if a leader may have changed since the last check.
        """
        loop = asyncio.get_running_loop()
        started_at = loop.time()
        fingerprints = self.get_fingerprints()
        topics = await self._broker.describe_topics({p.topic for p in fingerprints})
        if topics != self._topics or loop.time() - self._checked_at > _MIN_RESTART_SECONDS:
            fingerprints = self.get_fingerprints()
            if truncated := await find_truncated_partitions(self._broker, fingerprints):
                raise PositionLostError(f"the brokers have lost records of {min(truncated)}")
        self._topics, self._checked_at = topics, started_at
        for partition, group in fingerprints.items():
            self._checked[partition] = last = group[-1]
            self._fingerprints[partition][: len(group)] = dict.fromkeys(
                [*(f for f in group if f.end > last.end), last]
            )


def build_output_key(partition: Partition) -> str:
    """Return the metadata key of `partition`, which Renown writes. It outlives the topic's id."""
    return f"{partition.topic}:{partition.partition}"


def list_stored_fingerprints(shards: Iterable[ShardMetadata], key: str) -> list[Fingerprint]:
    """Return the fingerprints that `shards` have of the partition `key`."""
    values = (
        shard.get_integer(prefix + key)
        for shard in shards
        for prefix in (CHECKED_FINGERPRINT_PREFIX, FINGERPRINT_PREFIX)
    )
    return [Fingerprint.decode(value) for value in values if value]
