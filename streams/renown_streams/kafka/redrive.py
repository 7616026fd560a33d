"""Listing pending dead letters, and sending them back to their input topics.

The committed offsets of `REDRIVE_GROUP` record how far a dead-letter topic has been redriven.
"""

from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple

from aiokafka import TopicPartition

from renown_models.errors import RenownError
from renown_streams.events.headers import (
    FIRST_POSITION,
    OFFSET,
    OMITTED,
    PARTITION,
    REASON,
    REDRIVEN,
    TIMESTAMP,
    TOPIC,
    ErrorHeaders,
)
from renown_streams.events.input_schema import MAX_RECORD_BYTES
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.consumer import Consumer
from renown_streams.kafka.interface import Broker, Offsets, OutgoingRecord, Record
from renown_streams.kafka.retained_records import get_retained_range

REDRIVE_GROUP = "renown.redrive"


class DeadLetter(NamedTuple):
    """A parsed dead letter. Two dead letters for the same input record have equal `origin`."""

    topic: str
    origin: str
    reason: str
    original: OutgoingRecord | None  # the record to redrive; None if its value was omitted

    @staticmethod
    def parse(record: Record) -> DeadLetter | None:
        """Parse `record`. Return None if it lacks the headers that an updater adds."""
        fields = {
            name: (value or b"").decode(errors="replace")
            for name, value in record.headers
            if name in ErrorHeaders.__annotations__
        }
        if fields.keys() != ErrorHeaders.__annotations__.keys():
            return None
        # The timestamp distinguishes equal offsets in a recreated topic.
        position = f"{fields[TOPIC]} partition {fields[PARTITION]} offset {fields[OFFSET]}"
        origin = f"{position} timestamp {fields[TIMESTAMP]}"
        headers = [header for header in record.headers if header[0] not in (*fields, REDRIVEN[0])]
        if FIRST_POSITION not in dict(headers):
            headers.append((FIRST_POSITION, f"{fields[TIMESTAMP]} {fields[OFFSET]}".encode()))
        original = OutgoingRecord(record.key, record.value, [*headers, REDRIVEN])
        is_omitted = OMITTED in dict(headers)
        return DeadLetter(fields[TOPIC], origin, fields[REASON], None if is_omitted else original)


@dataclass
class RejectionCause:
    reason: str
    record_count: int
    example: str


async def summarize_dead_letters(connection: Connection, topic: str) -> list[RejectionCause]:
    """Group the pending dead letters in `topic` by reason, the most frequent first."""
    causes: dict[str, RejectionCause] = {}
    async with open_broker(connection) as broker:
        async for letters, _ in _read_pending_letters(broker, topic):
            for _, origin, reason, _ in letters:
                causes.setdefault(reason, RejectionCause(reason, 0, origin)).record_count += 1
    return sorted(causes.values(), key=lambda cause: (-cause.record_count, cause.reason))


async def redrive_dead_letters(connection: Connection, topic: str) -> tuple[int, int]:
    """Redrive the pending dead letters in `topic`. Return the sent and the oversized counts.

    After an interruption some records are sent twice, and the updater deduplicates them.
    """
    sent_count = pending_count = 0
    reached = {}
    async with open_broker(connection) as broker:
        async for letters, positions in _read_pending_letters(broker, topic):
            by_topic: dict[str, list[OutgoingRecord]] = defaultdict(list)
            for letter in letters:
                if letter.original and len(letter.original.value or b"") <= MAX_RECORD_BYTES:
                    by_topic[letter.topic].append(letter.original)
            for missing_topic in by_topic.keys() - (await broker.describe_topics(by_topic)).keys():
                raise RenownError(
                    f"Kafka topic {missing_topic!r} does not exist: recreate it, then redrive"
                )
            for origin, records in by_topic.items():
                sent_count += len(records) - len(await broker.send_records(origin, records))
            pending_count += len(letters)
            reached = {TopicPartition(*p): offset for p, offset in positions.items()}
    if reached:
        async with connection.open_client(Consumer, group_id=REDRIVE_GROUP) as consumer:
            consumer.assign(list(reached))
            await consumer.commit(reached)
    return sent_count, pending_count - sent_count


async def _read_pending_letters(
    broker: Broker, topic: str
) -> AsyncIterator[tuple[list[DeadLetter], Offsets]]:
    """Yield one dead letter for each rejected record that has not been redriven."""
    start, end = await get_retained_range(broker, [topic])
    committed = await broker.get_committed_offsets(REDRIVE_GROUP)
    # An offset past the end belongs to a deleted topic with the same name.
    redriven = {
        p: offset for p, (offset, _) in committed.items() if start.get(p, offset) < offset <= end[p]
    }
    seen: set[str] = set()
    # Two dead letters for one keyless record can be in different partitions.
    async for records, _, _ in broker.read(start, start | redriven):
        seen.update(letter.origin for letter in map(DeadLetter.parse, records) if letter)
    async for records, positions, _ in broker.read(start | redriven, end):
        letters = {letter.origin: letter for letter in map(DeadLetter.parse, records) if letter}
        yield [letter for origin, letter in letters.items() if origin not in seen], positions
        seen.update(letters)
