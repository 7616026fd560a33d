"""A feed source that consumes the changes topic. It uses no group and creates no topic."""

import asyncio
import logging
import time
from typing import Any

from aiokafka import TopicPartition

from renown_models.errors import RenownError
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.consumer import Consumer
from renown_streams.kafka.interface import Topic
from renown_streams.web.feed import Feed

log = logging.getLogger(__name__)

RETRY_SECONDS = 1
METADATA_REFRESH_SECONDS = 5


class TopicSource:
    """Consumes `topic` from its end. After an outage, it resumes at its last offsets."""

    def __init__(self, connection: Connection, topic: str) -> None:
        self._connection = connection
        self._topic_name = topic
        self._has_started = False
        self._next_offsets: dict[tuple[str, int], int] = {}  # by topic id and partition

    async def __call__(self, feed: Feed) -> None:
        while True:
            try:
                topic = await self._fetch_topic(feed)
                if topic:
                    await self._consume_topic(topic, feed)
            except RenownError as error:
                _report_failure(feed, "Kafka cannot be read", error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _fetch_topic(self, feed: Feed) -> Topic | None:
        """Return the topic's metadata, or set the status of `feed` and return None."""
        try:
            async with open_broker(self._connection) as broker:
                topics = await broker.describe_topics([self._topic_name])
        except (RenownError, OSError) as error:
            _report_failure(feed, "Kafka cannot be read", error)
            return None
        if not topics:
            self._has_started = True
            _report_failure(feed, f"the topic {self._topic_name} is missing: `renown run` makes it")
        return topics.get(self._topic_name)

    async def _consume_topic(self, topic: Topic, feed: Feed) -> None:
        """Consume until `topic` gains partitions or is recreated. The client retries outages."""
        async with self._connection.open_client(Consumer, auto_offset_reset="earliest") as consumer:
            await self._seek_partitions(consumer, topic)
            current: Topic | None = topic
            while current in (topic, None):
                if current:
                    feed.set_status(True, f"from the topic {self._topic_name}")
                await self._forward_records(consumer, topic, feed)
                current = await self._fetch_topic(feed)

    async def _seek_partitions(self, consumer: Any, topic: Topic) -> None:
        partitions = [
            TopicPartition(self._topic_name, number) for number in range(topic.partition_count)
        ]
        consumer.assign(partitions)
        if not self._has_started:
            end_offsets = await consumer.end_offsets(partitions)
            self._next_offsets = {
                (topic.id, partition.partition): end for partition, end in end_offsets.items()
            }
            self._has_started = True
        for partition in partitions:
            consumer.seek(partition, self._next_offsets.get((topic.id, partition.partition), 0))

    async def _forward_records(self, consumer: Any, topic: Topic, feed: Feed) -> None:
        deadline = time.monotonic() + METADATA_REFRESH_SECONDS
        while time.monotonic() < deadline:
            fetched = await consumer.getmany(timeout_ms=1000, max_records=1000)
            for partition, records in fetched.items():
                feed.publish([record.value for record in records])
                self._next_offsets[topic.id, partition.partition] = records[-1].offset + 1
            # With a backlog, `getmany` never suspends. Yield so that requests are not starved.
            await asyncio.sleep(0)


def _report_failure(feed: Feed, reason: str, cause: Exception | None = None) -> None:
    if reason != feed.status.reason:
        log.warning("no live changes: %s", cause or reason)
    feed.set_status(False, reason)
