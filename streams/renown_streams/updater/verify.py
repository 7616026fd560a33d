"""`renown verify`: comparing the changes topic with the store, and publishing what differs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import batched

from renown_models.errors import RenownError
from renown_streams.engine.apply import ApplyResult
from renown_streams.engine.repair import erase_hashes, hash_worker_ids, republish_workers
from renown_streams.events import topic_names
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.interface import Broker
from renown_streams.store.base import Store
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.store.shard_metadata import EPOCH_KEY, SWEEP_COUNT_KEY, has_server_changed
from renown_streams.updater.consumer_view import Comparison, compare_changes
from renown_streams.updater.control_topic import ControlTopic
from renown_streams.updater.deployments import find_deployments
from renown_streams.updater.profiles import compare_profiles, send_profiles
from renown_streams.updater.publisher import ChangeBatch, Publisher
from renown_streams.updater.sharing_rules import validate_output_topic

WORKERS_PER_REPAIR = 5_000


async def generate_repairs(
    comparison: Comparison, metadata: StoreMetadata, control: ControlTopic
) -> AsyncIterator[Callable[[], ApplyResult]]:
    """Apply the erasures in `comparison`, then yield jobs that republish its other workers.

    The erasures are recorded in `control` before they reach the store of `metadata`.
    """
    hashes = hash_worker_ids(comparison.to_erase)
    if hashes:
        await control.record_erasures(hashes)
        await asyncio.to_thread(erase_hashes, metadata, hashes)
    new = (comparison.workers_to_repair | comparison.unannounced) - comparison.repeats
    for workers, is_recovery in ((new, False), (comparison.repeats, True)):
        for page in batched(sorted(workers), WORKERS_PER_REPAIR, strict=False):
            yield partial(republish_workers, metadata, list(page), is_recovery=is_recovery)


async def verify_deployment(
    kafka: str,
    store: Store,
    topic: str | None,
    profiles_topic: str | None,
    *,
    repair: bool,
    purged_epoch: int | None,
) -> tuple[str, Comparison]:
    """Connect to `kafka` and call `verify_topics`. Also return the changes topic's name.

    `topic` defaults to the one that the updaters of `store` publish to.
    """
    recorded_topic = StoreMetadata.read(store).shards[0].changes_topic
    topic = topic or recorded_topic or topic_names.CHANGES_TOPIC
    async with open_broker(Connection(kafka)) as broker:
        return topic, await verify_topics(
            broker, topic, store, profiles_topic, repair=repair, purged_epoch=purged_epoch
        )


async def verify_topics(
    broker: Broker,
    topic: str,
    store: Store,
    profiles_topic: str | None = None,
    *,
    repair: bool,
    purged_epoch: int | None = None,
) -> Comparison:
    """Compare the changes topic `topic`, and `profiles_topic` if set, with `store`.

    If `repair`, also publish a new change for each worker that differs. `purged_epoch` confirms
    that consumers have deleted the workers whose last change is from before that epoch.
    """
    if repair and profiles_topic:
        validate_output_topic(await find_deployments(broker), profiles_topic, "profiles", topic)
    control = ControlTopic(broker, topic)
    await control.refresh()
    if purged_epoch not in (None, control.purge_epoch or None):
        due = (
            f"the one that is due has epoch {control.purge_epoch}"
            if control.purge_epoch
            else "none is due"
        )
        raise RenownError(f"cannot confirm a purge with epoch {purged_epoch}: {due}")
    comparison = await compare_changes(broker, topic, store, control.purge_epoch)
    if purged_epoch and not comparison.differences:
        await control.record_purge(purged_epoch, is_done=True)
        comparison.purge_epoch = 0
    if profiles_topic:
        comparison.differences += await compare_profiles(broker, profiles_topic, store)
    if repair and comparison.workers_to_repair:
        await _repair_topics(comparison, broker, topic, store, profiles_topic, control)
    return comparison


async def _repair_topics(
    comparison: Comparison,
    broker: Broker,
    topic: str,
    store: Store,
    profiles_topic: str | None,
    control: ControlTopic,
) -> None:
    await control.refresh()
    recorded = control.progress
    metadata = await asyncio.to_thread(StoreMetadata.read, store)
    if recorded.is_ahead_of(metadata.shards) or has_server_changed(metadata.shards):
        raise RenownError(
            f"nothing was repaired, as {store.name} is not the store that last published to "
            f"{topic}, or has since restarted or lost writes: `renown run` on it repairs the topic"
        )
    metadata = await asyncio.to_thread(StoreMetadata.open, store, StoreSeed(), metadata.model)

    async def increment_sweep_count() -> StoreMetadata:
        minimums = {EPOCH_KEY: comparison.min_epoch}
        await asyncio.to_thread(
            metadata.update_metadata, increments={SWEEP_COUNT_KEY: 1}, raised_values=minimums
        )
        current = await asyncio.to_thread(StoreMetadata.read, store, metadata.model)
        await control.record_progress(recorded.update_from(current.shards), store, current.shards)
        return current

    metadata = await increment_sweep_count()
    publisher = Publisher(broker, topic, store, control)
    async for work in generate_repairs(comparison, metadata, control):
        result = await asyncio.to_thread(work)
        if profiles_topic:
            # Send these before the changes, so that the leader's own profiles arrive last.
            worker_ids = (
                worker for messages in result.messages for worker in messages.keys.to_texts()
            )
            await send_profiles(control.detector, profiles_topic, metadata, worker_ids)
        publisher.enqueue(ChangeBatch(result.messages, result.outbox, erasure_count=0))
        await publisher.flush()
        await publisher.clear_sent()
    await increment_sweep_count()
