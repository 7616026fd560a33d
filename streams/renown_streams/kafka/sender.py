"""Sending whole batches to Kafka, and waiting for their acknowledgement."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from itertools import count, pairwise, repeat
from typing import Any

import numpy as np
from aiokafka.producer.message_accumulator import BatchBuilder

from renown_streams.events.messages import Messages
from renown_streams.kafka.connection import translate_kafka_errors
from renown_streams.kafka.interface import (
    Headers,
    OutgoingRecord,
    Partition,
    RecordTooLargeError,
    SentRecord,
    SentRecords,
)
from renown_streams.kafka.partitioner import compute_partitions
from renown_streams.native.byte_column import ByteColumn, group_rows, split_by_weight

# Even with the largest message added, a batch is below the broker's default limit of 1 MB.
BATCH_BYTES = 384 * 1024
MAX_REQUEST_BYTES = 64 * 1024 * 1024
PRODUCER_OPTIONS = {"acks": "all", "max_request_size": MAX_REQUEST_BYTES}

_RECORD_OVERHEAD_BYTES = 20
_UNCOMPRESSED = 0
_GZIP = 1


class Sender:
    """Implements `Broker.send` and `Broker.send_records` on an aiokafka `producer`."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self._batch_bytes: dict[str, int] = {}  # reduced for topics that reject BATCH_BYTES

    async def send(self, topic: str, messages: Messages, headers: Headers) -> SentRecords:
        max_bytes = self._batch_bytes.get(topic, BATCH_BYTES)
        while True:
            try:
                sent = await self._send_partitioned(topic, messages, headers, max_bytes)
                self._batch_bytes[topic] = max_bytes
                return sent
            except RecordTooLargeError:
                if max_bytes == 1:
                    raise
                max_bytes = max(max_bytes // 4, 1)

    async def send_records(self, topic: str, records: Sequence[OutgoingRecord]) -> list[int]:
        """Compress `records`: the topic's limit applies after compression, as it did on input."""
        with _translate_send_errors(topic):
            partition_count = len(await self._producer.partitions_for(topic))
        keys = ByteColumn.from_bytes([record.key or b"" for record in records])
        record_partitions = compute_partitions(keys, partition_count)
        too_large = []
        sizes = keys.lengths + np.array([len(record.value or b"") for record in records], int)
        for partition in np.unique(record_partitions).tolist():
            indices = np.flatnonzero(record_partitions == partition)
            for rows in split_by_weight(sizes[indices] + _RECORD_OVERHEAD_BYTES, BATCH_BYTES):
                selection = {index: records[index] for index in indices[rows].tolist()}
                too_large += await self._send_bisecting(topic, partition, selection)
        return too_large

    async def _send_partitioned(
        self, topic: str, messages: Messages, headers: Headers, max_bytes: int
    ) -> SentRecords:
        with _translate_send_errors(topic):
            partition_count = len(await self._producer.partitions_for(topic))
            order, start = group_rows(
                compute_partitions(messages.keys, partition_count), partition_count
            )
            keys, values = messages.take(order)
            payloads: Sequence[bytes | None] = values.to_bytes_list()
            if not values.lengths.all():
                payloads = [payload or None for payload in payloads]
            sizes = keys.lengths + values.lengths + _RECORD_OVERHEAD_BYTES
            key_bytes = keys.to_bytes_list()

            def build_batches(first: int, end: int) -> Iterator[Any]:
                for rows in split_by_weight(sizes[first:end], max_bytes):
                    part = slice(first + rows[0], first + rows[-1] + 1)
                    repeated = repeat(list(headers))
                    yield _build_batch(_UNCOMPRESSED, key_bytes[part], payloads[part], repeated)

            ranges = {
                p: rows for p, rows in enumerate(pairwise(start.tolist())) if rows[1] > rows[0]
            }
            offsets = await _gather_all(
                self._send_batches(topic, partition, build_batches(*rows))
                for partition, rows in ranges.items()
            )
        return {
            Partition(topic, partition): SentRecord(offset, key_bytes[end - 1], payloads[end - 1])
            for (partition, (_, end)), offset in zip(ranges.items(), offsets, strict=True)
        }

    async def _send_batches(self, topic: str, partition: int, batches: Iterable[Any]) -> int:
        """Send each of `batches` once the previous one is acknowledged. Return the last offset.

        Each is built while the previous one is in flight.
        """
        acknowledgement: Any = None
        for batch in batches:
            if acknowledgement:
                await acknowledgement
            acknowledgement = await self._producer.send_batch(batch, topic, partition=partition)
        return int((await acknowledgement).offset + batch.record_count() - 1)

    async def _send_bisecting(
        self, topic: str, partition: int, records: dict[int, OutgoingRecord]
    ) -> list[int]:
        """Send `records`, halving any batch that is too large. Return the oversized indices."""
        keys, values, headers = zip(*records.values(), strict=True)
        try:
            with _translate_send_errors(topic):
                batch = _build_batch(_GZIP, keys, values, map(list, headers))
                await (await self._producer.send_batch(batch, topic, partition=partition))
            return []
        except RecordTooLargeError:
            if len(records) == 1:
                return list(records)
        items = list(records.items())
        middle = len(items) // 2
        first = await self._send_bisecting(topic, partition, dict(items[:middle]))
        return first + await self._send_bisecting(topic, partition, dict(items[middle:]))


def _translate_send_errors(topic: str) -> Any:
    return translate_kafka_errors(f"cannot send to the Kafka topic {topic}")


def _build_batch(
    codec: int, keys: Sequence[Any], values: Sequence[Any], headers: Iterable[Any]
) -> Any:
    """Append through the private builder, as the public `append` doubles the cost."""
    now = int(time.time() * 1000)
    batch = BatchBuilder(2**31 - 1, codec)
    deque(map(batch._builder.append, count(), repeat(now), keys, values, headers), maxlen=0)
    batch._relative_offset = len(keys)
    return batch


async def _gather_all[T](sends: Iterable[Awaitable[T]]) -> list[T]:
    """Await all `sends` before raising, so that a retry cannot overtake one in flight."""
    results = []
    for result in await asyncio.gather(*sends, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
