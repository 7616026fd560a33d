"""The `Broker` protocol, implemented with aiokafka."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.protocol.commit import OffsetFetchRequest

from renown_models.errors import RenownError
from renown_streams.events.messages import Messages
from renown_streams.kafka.alter_configs import SetTopicSettingsRequest
from renown_streams.kafka.cluster import Cluster
from renown_streams.kafka.connection import Connection, raise_for_error_code, translate_kafka_errors
from renown_streams.kafka.consumer import Consumer
from renown_streams.kafka.interface import (
    Headers,
    KafkaUnavailableError,
    Offsets,
    OutgoingRecord,
    Partition,
    RecordPage,
    SentRecords,
    Topic,
    list_partitions,
)
from renown_streams.kafka.sender import PRODUCER_OPTIONS, Sender
from renown_streams.kafka.topic_ids import TopicIdsRequest

log = logging.getLogger(__name__)

READ_TIMEOUT_SECONDS = 60
_READER_OPTIONS = {
    "auto_offset_reset": "earliest",
    "max_partition_fetch_bytes": 4 * 1024 * 1024,
    "fetch_max_wait_ms": 50,
}


class KafkaBroker:
    """A `Broker` that connects its producer and consumers on first use."""

    def __init__(self, connection: Connection, admin: Any, clients: AsyncExitStack) -> None:
        self._connection = connection
        self._admin = admin
        self._clients = clients
        self._context = f"Kafka at {connection.servers}"
        self.cluster = Cluster(admin, self._context)
        self._connect_lock = asyncio.Lock()
        self._sender: Sender | None = None
        self._offset_consumer: Any = None
        self._idle_readers: list[Any] = []

    async def describe_topics(self, names: Iterable[str]) -> dict[str, Topic]:
        try:
            with translate_kafka_errors(self._context):
                response = await self._admin._send_request(TopicIdsRequest(list(names)))
        except NotImplementedError:
            raise RenownError("the broker has no topic ids: use Kafka 2.8 or later") from None
        topics = {}
        for code, name, high, low, _, partitions, *_ in response.topics:
            if code == 0:
                topic_id = f"{high % 2**64:016x}{low % 2**64:016x}"
                epochs = sorted((index, epoch) for _, index, _, epoch, *_ in partitions)
                topics[name] = Topic(topic_id, len(epochs), tuple(epoch for _, epoch in epochs))
            elif code != errors.UnknownTopicOrPartitionError.errno:
                raise_for_error_code(code, f"cannot use the topic {name!r}")
        return topics

    async def list_topics(self) -> list[str]:
        with translate_kafka_errors(self._context):
            return list(await self._admin.list_topics())

    async def ensure_topic(
        self, name: str, partition_count: int, *settings: Mapping[str, str]
    ) -> Topic:
        if topic := (await self.describe_topics([name])).get(name):
            return topic
        await self._create_topic(name, partition_count, settings or [{}])
        for _ in range(100):
            if topic := (await self.describe_topics([name])).get(name):
                return topic
            await asyncio.sleep(0.1)
        raise KafkaUnavailableError(f"Kafka topic {name!r} was created but is not yet listed")

    async def set_topic_settings(self, name: str, *settings: Mapping[str, str]) -> None:
        for alternative in settings:
            with translate_kafka_errors(self._context):
                request = SetTopicSettingsRequest(name, dict(alternative))
                [(code, *_)] = (await self._admin._send_request(request)).resources
            if not code:
                return
        raise_for_error_code(code, f"cannot change the settings of the topic {name!r}")

    async def get_cleanup_policy(self, topic: str) -> str | None:
        return (await self.cluster.get_topic_settings(topic)).get("cleanup.policy")

    async def get_start_offsets(self, partitions: Sequence[Partition]) -> Offsets:
        return await self._query_offsets(Consumer.beginning_offsets, partitions)

    async def get_end_offsets(self, partitions: Sequence[Partition]) -> Offsets:
        return await self._query_offsets(Consumer.end_offsets, partitions)

    async def get_committed_offsets(self, group: str) -> dict[Partition, tuple[int, str]]:
        """aiokafka's own method reports "no offsets" while the coordinator is still loading."""
        coordinator = await self.cluster.find_coordinator(group)
        with translate_kafka_errors(self._context):
            response = await self._admin._send_request(OffsetFetchRequest(group, None), coordinator)
        rows = [(topic, *row) for topic, partitions in response.topics for row in partitions]
        for code in (response.error_code, *(row[-1] for row in rows)):
            raise_for_error_code(code, f"cannot read the offsets of the group {group!r}")
        return {
            Partition(topic, index): (offset, metadata or "")
            for topic, index, offset, metadata, _ in rows
        }

    async def count_group_members(self, group: str) -> int:
        coordinator = await self.cluster.find_coordinator(group)
        with translate_kafka_errors(self._context):
            [response] = await self._admin.describe_consumer_groups([group], coordinator)
        [(code, _, _, _, _, members, *_)] = response.groups
        raise_for_error_code(code, f"cannot describe the group {group!r}")
        return len(members)

    async def read(self, start: Offsets, end: Offsets) -> AsyncGenerator[RecordPage]:
        unread = [TopicPartition(*p) for p in start if start[p] < end[p]]
        if not unread:
            return
        total_count = sum(end[p] - start[p] for p in unread)
        positions = dict(start)
        async with self._borrow_reader() as consumer:
            consumer.assign(unread)
            for partition in unread:
                consumer.seek(partition, start[partition])
            deadline = time.monotonic() + READ_TIMEOUT_SECONDS
            while unread:
                fetched = await consumer.getmany(*unread, timeout_ms=200)
                reached = positions | {p: min(await consumer.position(p), end[p]) for p in unread}
                consumer.pause(*(p for p in unread if reached[p] == end[p]))
                if reached != positions:
                    positions = reached
                    unread = [p for p in unread if positions[p] < end[p]]
                    records = [r for p in fetched for r in fetched[p] if r.offset < end[p]]
                    unread_count = sum(end[p] - positions[p] for p in unread)
                    yield RecordPage(records, positions, 1 - unread_count / total_count)
                    deadline = time.monotonic() + READ_TIMEOUT_SECONDS
                elif time.monotonic() > deadline:
                    raise KafkaUnavailableError(f"{self._context}: the read timed out")

    async def send(self, topic: str, messages: Messages, headers: Headers = ()) -> SentRecords:
        sender = self._sender or await self._connect_sender()
        return await sender.send(topic, messages, headers)

    async def send_records(self, topic: str, records: Sequence[OutgoingRecord]) -> list[int]:
        sender = self._sender or await self._connect_sender()
        return await sender.send_records(topic, records)

    @asynccontextmanager
    async def _borrow_reader(self) -> AsyncIterator[Any]:
        """Lend a pooled consumer. A new connection may need a TLS handshake and a login."""
        if self._idle_readers:
            reader = self._idle_readers.pop()
        else:
            reader = await self._open_client(Consumer, **_READER_OPTIONS)
        try:
            with translate_kafka_errors(self._context):
                yield reader
        finally:
            reader.unsubscribe()
            self._idle_readers.append(reader)

    async def _connect_sender(self) -> Sender:
        async with self._connect_lock:
            if not self._sender:
                self._sender = Sender(await self._open_client(AIOKafkaProducer, **PRODUCER_OPTIONS))
            return self._sender

    async def _query_offsets(self, query: Any, partitions: Sequence[Partition]) -> Offsets:
        async with self._connect_lock:
            self._offset_consumer = self._offset_consumer or await self._open_client(Consumer)
        with translate_kafka_errors(self._context):
            offsets = await query(self._offset_consumer, [TopicPartition(*p) for p in partitions])
        return {partition: offsets[partition] for partition in partitions}

    async def _open_client(self, client_class: Any, **options: Any) -> Any:
        client = self._connection.open_client(client_class, **options)
        return await self._clients.enter_async_context(client)

    async def _create_topic(
        self, name: str, partition_count: int, alternatives: Sequence[Mapping[str, str]]
    ) -> None:
        with translate_kafka_errors(self._context):
            for settings in alternatives:
                topic = NewTopic(name, partition_count, 1, topic_configs=dict(settings))
                topic.replication_factor = -1  # the broker's default, which `NewTopic` rejects
                [(_, code, *details)] = (await self._admin.create_topics([topic])).topic_errors
                if code == 0:
                    message = "created the topic %s with %d partitions and the settings %s"
                    log.warning(message, name, partition_count, dict(settings))
                if code in (0, errors.TopicAlreadyExistsError.errno):
                    return
        required = "".join(f" with {key}={value}" for key, value in alternatives[-1].items())
        reason = f" ({details[0]})" if details and details[0] else ""
        context = f"the topic {name!r} is missing, and cannot be created{required}{reason}"
        raise_for_error_code(code, context)


@asynccontextmanager
async def open_broker(connection: Connection) -> AsyncIterator[KafkaBroker]:
    """Connect to the cluster of `connection`. All clients are closed on exit."""
    async with AsyncExitStack() as clients:
        admin = await clients.enter_async_context(connection.open_client(AIOKafkaAdminClient))
        broker = KafkaBroker(connection, admin, clients)
        try:
            # aiokafka reports a rejected OAuth token only on the first request after the login.
            await broker.describe_topics([])
        except KafkaUnavailableError as error:
            raise connection.build_connect_error(error) from None
        yield broker


async def probe_cluster(connection: Connection, group: str, topics: Iterable[str]) -> None:
    """Raise unless new clients reach the coordinator of `group` and the leaders of `topics`."""
    async with open_broker(connection) as broker:
        await broker.cluster.find_coordinator(group)
        await broker.get_end_offsets(list_partitions(await broker.describe_topics(topics)))
