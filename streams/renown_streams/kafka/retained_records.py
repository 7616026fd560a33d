"""Bounded reads of the committed records that topics currently retain."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.interface import (
    Broker,
    KafkaUnavailableError,
    Offsets,
    RecordPage,
    list_partitions,
)


async def get_retained_range(
    broker: Broker, topics: Sequence[str], max_records: int | None = None
) -> tuple[Offsets, Offsets]:
    """Return the start and end offsets of `topics`.

    `max_records` limits the range to about that many recent records, split evenly by partition.
    """
    existing = await broker.describe_topics(topics)
    for topic in set(topics) - existing.keys():
        raise KafkaUnavailableError(f"there is no topic {topic!r}")
    partitions = list_partitions(existing)
    start = await broker.get_start_offsets(partitions)
    end = await broker.get_end_offsets(partitions)
    if max_records:
        start = {p: max(start[p], end[p] + max_records // -len(partitions)) for p in partitions}
    return start, end


async def may_be_compacted(broker: Broker, topic: str) -> bool:
    """Return whether `topic` is compacted, or `broker` may not read its cleanup policy."""
    return "compact" in (await broker.get_cleanup_policy(topic) or "compact")


async def read_last_values[T](
    broker: Broker, start: Offsets, end: Offsets, convert: Callable[[bytes | None], T]
) -> dict[str, T]:
    """Return each key's last value from `start` up to `end`, passed through `convert`."""
    values: dict[str, T] = {}
    async with aclosing(broker.read(start, end)) as pages:
        async for page in pages:
            latest = {record.key: record.value for record in page.records if record.key}
            values |= {key.decode(errors="replace"): convert(latest[key]) for key in latest}
    return values


async def read_retained_records(
    connection: Connection, topics: Sequence[str]
) -> AsyncGenerator[RecordPage]:
    """Yield the records of `topics` up to their current end, without joining a group."""
    async with (
        open_broker(connection) as broker,
        aclosing(broker.read(*await get_retained_range(broker, topics))) as pages,
    ):
        async for page in pages:
            yield page
