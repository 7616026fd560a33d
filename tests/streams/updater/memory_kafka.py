"""In-memory implementations of the Kafka protocols, and an event loop with a virtual clock."""

import asyncio
import random
import selectors
import uuid
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from renown_streams.kafka.interface import (
    FetchResult,
    KafkaUnavailableError,
    Partition,
    PositionLostError,
    RecordPage,
    RecordTooLargeError,
    SentRecord,
    Topic,
    list_partitions,
)
from tests.streams.examples import NOW_MS


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: no task is runnable"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Runs executor jobs inline, after a random delay that `seed` determines."""

    def __init__(self, seed=0):
        super().__init__(_Selector())
        self.rng = random.Random(seed)

    def time(self):
        return self._selector.now

    def run_in_executor(self, executor, work, *arguments):
        def run_work():
            if not result.cancelled():
                try:
                    result.set_result(work(*arguments))
                except Exception as error:
                    result.set_exception(error)

        result = self.create_future()
        self.call_later(self.rng.uniform(0, 0.004), run_work)
        return result


def run_with_virtual_clock(coroutine, seed=0):
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(seed)) as runner:
        return runner.run(coroutine)


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: tuple
    timestamp: int | None


@dataclass
class Log:
    """`history` also has the records that retention and compaction have deleted."""

    history: list[Record] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    first: int = 0
    end: int = 0

    def get_range(self, first, end):
        return [record for record in self.records if first <= record.offset < end]

    def delete_before(self, offset):
        self.records = self.get_range(offset, self.end)
        self.first = max(self.first, offset)

    def compact(self, below):
        last = {record.key: record for record in self.records}
        self.records = [r for r in self.records if r.offset >= below or last[r.key] is r]


class MemoryKafka:
    """A `Broker`. While `error` is set, every request raises it."""

    def __init__(self):
        self.topic_metadata = {}
        self.settings = {}
        self.logs = {}
        self.offsets = {}
        self.members = {}
        self.error = None
        self.record_arrived = asyncio.Event()

    def create_topic(self, name, partitions, settings=(), topic_id=None):
        """Create the topic `name`, replacing any existing one."""
        self.topic_metadata[name] = Topic(topic_id or uuid.uuid4().hex, partitions)
        self.settings[name] = dict(settings)
        self.logs |= {Partition(name, number): Log() for number in range(partitions)}

    def produce(self, topic, key, value, headers=(), partition=None, timestamp=NOW_MS):
        if partition is None:
            partition = zlib.crc32(key or b"") % self.topic_metadata[topic].partition_count
        log = self.logs[Partition(topic, partition)]
        log.records.append(Record(topic, partition, log.end, key, value, tuple(headers), timestamp))
        log.history.append(log.records[-1])
        log.end += 1
        self.record_arrived.set()
        return log.records[-1]

    def skip_offsets(self, partition, count):
        """Use `count` offsets of `partition` for a transaction's marker or aborted records."""
        self.logs[partition].end += count
        self.record_arrived.set()

    def truncate(self, partition, end, changes_leader=True):
        """Lose the records of `partition` from the offset `end`, and reuse their offsets."""
        log = self.logs[partition]
        log.records = log.get_range(0, end)
        log.history = [record for record in log.history if record.offset < end]
        log.end = end
        if changes_leader:
            self.change_leader(partition.topic)
        self.record_arrived.set()

    def change_leader(self, topic):
        metadata = self.topic_metadata[topic]
        epochs = (*metadata.leader_epochs, 0)
        self.topic_metadata[topic] = metadata._replace(leader_epochs=epochs)

    def get_logs(self, topic):
        return {p: self.logs[p] for p in list_partitions({topic: self.topic_metadata[topic]})}

    def get_history(self, topic):
        """Return the records that a consumer of `topic` has read, if it never fell behind."""
        return [record for log in self.get_logs(topic).values() for record in log.history]

    def get_records(self, topic):
        return [record for log in self.get_logs(topic).values() for record in log.records]

    async def describe_topics(self, names):
        await self.simulate_round_trip()
        return {name: self.topic_metadata[name] for name in names if name in self.topic_metadata}

    async def list_topics(self):
        await self.simulate_round_trip()
        return list(self.topic_metadata)

    async def count_group_members(self, group):
        await self.simulate_round_trip()
        return len(self.members.get(group, []))

    async def ensure_topic(self, name, partitions, *settings):
        await self.simulate_round_trip()
        if name not in self.topic_metadata:
            self.create_topic(name, min(partitions, 2), *settings[:1])
        return self.topic_metadata[name]

    async def get_cleanup_policy(self, topic):
        return self.settings[topic].get("cleanup.policy", "delete")

    async def set_topic_settings(self, name, *settings):
        await self.simulate_round_trip()
        self.settings[name] |= settings[0]

    async def get_start_offsets(self, partitions):
        await self.simulate_round_trip()
        return {partition: self.logs[partition].first for partition in partitions}

    async def get_end_offsets(self, partitions):
        await self.simulate_round_trip()
        return {partition: self.logs[partition].end for partition in partitions}

    async def get_committed_offsets(self, group):
        await self.simulate_round_trip()
        return dict(self.offsets.get(group, {}))

    async def read(self, start, end):
        await self.simulate_round_trip()
        yield RecordPage(
            [r for p in start for r in self.logs[p].get_range(start[p], end[p])], end, 1
        )

    async def send(self, topic, messages, headers=()):
        await self.simulate_round_trip()
        sent = {}
        for key, value in zip(
            messages.keys.to_bytes_list(), messages.values.to_bytes_list(), strict=True
        ):
            if not self._is_within_size_limit(topic, value):
                raise RecordTooLargeError(f"cannot send to the Kafka topic {topic}")
            record = self.produce(topic, key, value or None, headers)
            sent[Partition(topic, record.partition)] = SentRecord(record.offset, key, record.value)
        await self.simulate_round_trip()  # the acknowledgement can be lost too
        return sent

    async def send_records(self, topic, records):
        await self.simulate_round_trip()
        for record in records:
            if self._is_within_size_limit(topic, record.value):
                self.produce(topic, *record)
        return [
            index
            for index, r in enumerate(records)
            if not self._is_within_size_limit(topic, r.value)
        ]

    async def simulate_round_trip(self):
        await asyncio.sleep(asyncio.get_running_loop().rng.uniform(0, 0.004))
        if self.error:
            raise self.error

    def _is_within_size_limit(self, topic, value):
        if topic not in self.topic_metadata:
            raise KafkaUnavailableError(f"there is no topic {topic}")
        return len(value or b"") <= int(self.settings[topic].get("max.message.bytes", 2**20))


class MemoryConsumer:
    """A `GroupConsumer`. It is a member of its group from `join` to `leave`."""

    def __init__(self, kafka, group, topics):
        self._kafka = kafka
        self._group = group
        self._topics = topics
        self._members = kafka.members.setdefault(group, [])
        self._revoked = asyncio.Event()
        self._positions = {}

    def join(self):
        self._members.append(self)
        self._rebalance()

    def leave(self):
        self._members.remove(self)
        self._rebalance()

    async def wait_for_assignment(self):
        await self._kafka.simulate_round_trip()
        self._revoked.clear()
        partitions = list_partitions(
            {name: self._kafka.topic_metadata[name] for name in self._topics}
        )
        return frozenset(partitions[self._members.index(self) :: len(self._members)])

    async def raise_when_revoked(self):
        await self._revoked.wait()
        raise PositionLostError("the group is rebalancing")

    async def seek(self, offsets):
        self._positions = dict(offsets)

    async def fetch(self):
        kafka = self._kafka
        while all(kafka.logs[p].end == offset for p, offset in self._positions.items()):
            kafka.record_arrived.clear()
            await kafka.record_arrived.wait()
        await kafka.simulate_round_trip()
        logs = {
            p: kafka.logs[p] for p, offset in self._positions.items() if kafka.logs[p].end != offset
        }
        if any(not log.first <= self._positions[p] <= log.end for p, log in logs.items()):
            raise PositionLostError("an offset is out of range")
        records = {p: log.get_range(self._positions[p], log.end) for p, log in logs.items()}
        positions = {p: log.end for p, log in logs.items()}
        self._positions |= positions
        return FetchResult({p: batch for p, batch in records.items() if batch}, positions, False)

    async def get_open_transactions(self):
        return {}

    async def commit(self, offsets):
        await self._kafka.simulate_round_trip()
        group_offsets = self._kafka.offsets.setdefault(self._group, {})
        group_offsets |= {partition: (offset, "") for partition, offset in offsets.items()}

    def _rebalance(self):
        for member in self._members:
            member._revoked.set()
