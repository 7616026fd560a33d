"""Delivering a command's events to a store, directly or through Kafka, and confirming them."""

import asyncio
import time
from contextlib import closing

from renown_models.errors import RenownError
from renown_streams.engine.corrections import are_applied
from renown_streams.engine.replay import replay_spool
from renown_streams.events.batch import Events
from renown_streams.events.redactions import RedactionCollector
from renown_streams.ingest.spool import Spool
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.publish.input_events import publish_events
from renown_streams.store.base import Store
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.store.shard_metadata import CHECKPOINT_PREFIX

_POLL_SECONDS = 0.2


def deliver_events(events: Events, store: Store, kafka: str | None, topic: str, name: str) -> bool:
    """Deliver `events` to `store`. Return True if they were sent to `topic` on `kafka`.

    Once an updater has used the store, the events must go through its input topic, or recovery
    would lose them. Until then they are applied directly, as a backfill called `name`.
    """
    metadata = StoreMetadata.read(store)
    if not metadata.has_updaters:
        with closing(Spool()) as spool:
            collector = RedactionCollector()
            spool.add(collector.extract_events(events))
            replay_spool(StoreMetadata.open(store, StoreSeed()), spool, name, collector=collector)
        return False
    if not kafka:
        raise RenownError(f"updaters keep the store {store.name}: give --kafka to reach them")
    asyncio.run(send_events(events, kafka, topic, metadata.subject, metadata))
    return True


async def send_events(
    events: Events, kafka: str, topic: str, subject: str, metadata: StoreMetadata | None = None
) -> None:
    """Send `events` for the stores of `subject` to the existing `topic` on `kafka`.

    With `metadata`, that store must have a checkpoint for the topic.
    """
    connection = Connection(kafka)
    async with open_broker(connection) as broker:
        existing = await broker.describe_topics([topic])
        if not existing:
            raise RenownError(
                f"Kafka topic {topic!r} does not exist: set --topic to the input topic of "
                "`renown run`"
            )
    if metadata and not metadata.shards[0].list_keys(f"{CHECKPOINT_PREFIX}{existing[topic].id}:"):
        raise RenownError(
            f"nothing was sent, as no updater of the store has read the topic {topic!r}: "
            "set --topic to the input topic of `renown run`"
        )
    await publish_events(connection, topic, [events], subject=subject)


def wait_until_applied(events: Events, store: Store, timeout: float) -> bool:
    """Poll for up to `timeout` seconds, and return whether `store` reflects `events`."""
    metadata = StoreMetadata.read(store)
    deadline = time.monotonic() + timeout
    while not are_applied(metadata, events):
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
