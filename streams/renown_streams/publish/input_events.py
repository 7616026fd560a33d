"""Sending canonical events to an input topic."""

import asyncio
import time
from collections.abc import Callable, Iterable

import numpy as np

from renown_streams.events.batch import Events
from renown_streams.events.entries import unpack_entries
from renown_streams.events.headers import build_canonical_headers
from renown_streams.events.messages import Messages
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.interface import DEFAULT_PARTITION_COUNT
from renown_streams.kafka.topic_settings import INPUT_SETTINGS
from renown_streams.native.byte_column import ByteColumn, concat_rows
from renown_streams.publish.canonical_encoder import encode_canonical_json

MAX_EVENTS_PER_SEND = 20_000
SENDS_PER_SECOND = 100


async def publish_events(
    connection: Connection,
    topic: str,
    chunks: Iterable[Events],
    rate: float | None = None,
    on_progress: Callable[[int], None] = lambda sent_count: None,
    subject: str = DEFAULT_SUBJECT,
) -> int:
    """Send `chunks` to `topic` through `connection`, and return the event count.

    `rate` limits the events per second, and `on_progress` receives the count so far. A missing
    topic is created. The records are marked as canonical, so an updater does not map them, and
    only stores of `subject` read them.
    """
    send_size = (
        int(np.clip(rate / SENDS_PER_SECOND, 1, MAX_EVENTS_PER_SEND))
        if rate
        else MAX_EVENTS_PER_SEND
    )
    async with open_broker(connection) as broker:
        await broker.ensure_topic(topic, DEFAULT_PARTITION_COUNT, *INPUT_SETTINGS)
        sent_count = 0
        next_send_at = time.monotonic()
        for events in chunks:
            next_send_at = max(next_send_at, time.monotonic())
            for start in range(0, events.entry.size, send_size):
                part = events.take(np.arange(start, min(start + send_size, events.entry.size)))
                messages = Messages(
                    _get_keys(part), ByteColumn.from_bytes(encode_canonical_json(part, subject))
                )
                await asyncio.sleep(next_send_at - time.monotonic())
                await broker.send(topic, messages, build_canonical_headers(subject))
                sent_count += part.entry.size
                next_send_at += part.entry.size / rate if rate else 0
                on_progress(sent_count)
    return sent_count


def _get_keys(events: Events) -> ByteColumn:
    """Return the worker id of each of `events`, or else its task id, or else its employer id."""
    entries = unpack_entries(events.entry)
    keys = concat_rows(events.worker_id, entries.task_id.keep_where(events.worker_id.lengths == 0))
    return concat_rows(keys, entries.employer_id.keep_where(keys.lengths == 0))
