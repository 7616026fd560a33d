"""aiokafka's consumer, extended to parse any batch that a broker holds, in bounded memory."""

import asyncio
import sys
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from types import MethodType
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import Fetcher, FetchResult, PartitionRecords
from aiokafka.errors import CorruptRecordException
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

from renown_streams.kafka.client import replace_globals
from renown_streams.kafka.record_batches import BatchPart, parse_batch, split_batches

# Of decompressed records. A read ends with the `BatchPart` that reaches it.
MAX_READ_BYTES = 32 * 1024 * 1024
MIN_JOINED_BYTES = 64 * 1024


class _Batches:
    """One partition's record batches from a fetch, with the methods that the fetcher calls."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        parsed = MemoryRecords(data)
        self.has_next = parsed.has_next
        self.size_in_bytes = parsed.size_in_bytes


class _Record(NamedTuple):
    """Only the fields that Renown reads. aiokafka's own record is slow to construct."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Any


_get_record_fields = attrgetter(*_Record._fields[2:])


class _PartitionParts(PartitionRecords):  # type: ignore[misc]
    """An iterator of committed `BatchPart`s, where aiokafka's is one of records."""

    next_fetch_offset: int

    def _unpack_records(self) -> Iterator[BatchPart]:
        """Join small batches into one part. A producer may send each record in its own batch."""
        start = end = self.next_fetch_offset
        joined: list[Any] = []
        joined_size = 0
        for batch, data in split_batches(self._records.data):
            if not batch.validate_crc():
                raise CorruptRecordException(f"invalid CRC in a batch of {self._tp}")
            end = batch.next_offset  # compaction can remove a batch's last records
            is_legacy = batch.producer_id is None
            in_transaction = not is_legacy and (batch.is_transactional or batch.is_control_batch)
            if in_transaction and not self._is_committed_data(batch):
                continue
            for records, size in parse_batch(batch, data):
                is_partly_read = records and records[0].offset < start
                joined += [r for r in records if r.offset >= start] if is_partly_read else records
                joined_size += size if joined else 0
                if joined_size >= MIN_JOINED_BYTES:
                    yield joined, joined_size
                    joined, joined_size = [], 0
        if joined:
            yield joined, joined_size
        self.next_fetch_offset = end

    def _is_committed_data(self, batch: Any) -> bool:
        """Track the aborted transactions up to `batch`, and return whether to read its records."""
        self._consume_aborted_up_to(batch.base_offset)
        if not batch.is_control_batch:
            return batch.producer_id not in self._aborted_producers
        # Compaction leaves a control batch with no marker.
        if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
            self._aborted_producers.discard(batch.producer_id)
        return False


class _BoundedResult(FetchResult):  # type: ignore[misc]
    """One partition's share of a fetch, which is decompressed as `getall` consumes it."""

    def __init__(self, partition: Any, *, consumer: Consumer, **options: Any) -> None:
        super().__init__(partition, **options)
        self._consumer = consumer
        self._remainder: BatchPart | None = None

    def getall(self, max_records: int | None = None) -> list[Any]:
        partition = self._topic_partition
        if not (self.has_more() and self.check_assignment(partition)):
            return []
        consumer = self._consumer
        parts = self._partition_records
        records: list[Any] = []
        capacity = max_records or sys.maxsize
        is_exhausted = False
        while capacity and consumer.remaining_bytes > 0:
            part = self._remainder or next(parts, None)
            if part is None:
                is_exhausted = True
                break
            available, size = part
            taken = available[:capacity]
            self._remainder = (available[capacity:], size) if len(available) > capacity else None
            records += taken
            capacity -= len(taken)
            consumer.remaining_bytes -= size
            parts.next_fetch_offset = taken[-1].offset + 1
        self._update_position()
        if is_exhausted:
            self._partition_records: Any = None
        return consumer.convert_records(partition, records)


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """A `read_committed` consumer with auto-commit disabled. Read it with `getmany` only."""

    def __init__(self, **options: Any) -> None:
        super().__init__(isolation_level="read_committed", enable_auto_commit=False, **options)
        self.remaining_bytes = 0  # of the `max_bytes` of the latest `getmany`

    async def start(self) -> None:
        await super().start()
        fetcher = self._fetcher
        process_response = replace_globals(
            Fetcher._proc_fetch_request,
            MemoryRecords=_Batches,
            PartitionRecords=_PartitionParts,
            FetchResult=partial(_BoundedResult, consumer=self),
        )
        fetcher._proc_fetch_request = MethodType(process_response, fetcher)
        drain_results = replace_globals(Fetcher.fetched_records, FetchResult=_BoundedResult)
        fetcher.fetched_records = MethodType(drain_results, fetcher)

    async def stop(self) -> None:
        """Stop the consumer.

        aiokafka cancels its fetch task once, and waits for ever if the task swallows that, as it
        does while it handles a new assignment.
        """
        while self._fetcher and self._fetcher._fetch_task.cancel():
            await asyncio.wait([self._fetcher._fetch_task], timeout=0.1)
        await super().stop()

    async def getmany(
        self, *partitions: Any, max_bytes: int = MAX_READ_BYTES, **options: Any
    ) -> Any:
        """Return records by partition, up to about `max_bytes` after decompression."""
        self.remaining_bytes = max_bytes
        return await super().getmany(*partitions, **options)

    def convert_records(self, partition: Any, records: list[Any]) -> list[Any]:
        """Return `records` with the topic and index of their `partition`."""
        return [tuple.__new__(_Record, partition + _get_record_fields(r)) for r in records]


class BareConsumer(Consumer):
    """Its records have no topic or partition, which saves one allocation per record."""

    def convert_records(self, partition: Any, records: list[Any]) -> list[Any]:
        return records
