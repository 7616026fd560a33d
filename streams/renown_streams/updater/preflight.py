"""Finding the settings that would stop an updater, before it writes to the store or to Kafka.

Its first write migrates a store of an older format, which stops the updaters of that release.
"""

import asyncio
import logging
from contextlib import aclosing

from renown_streams.ingest.decoder import Decoder, group_by_topic
from renown_streams.kafka.interface import Broker, list_partitions
from renown_streams.store.base import Store
from renown_streams.store.metadata import STORE_FORMAT, StoreMetadata, get_id_periods
from renown_streams.store.shard_metadata import get_min_checkpoint, read_shards
from renown_streams.updater.control_topic import ControlTopic
from renown_streams.updater.deployments import Identity
from renown_streams.updater.identity import IdentityCheck
from renown_streams.updater.options import UpdaterOptions
from renown_streams.updater.progress import build_input_key
from renown_streams.updater.rejection_guard import WINDOW_RECORDS, RejectionGuard

log = logging.getLogger(__name__)


async def validate_settings(
    options: UpdaterOptions, store: Store, broker: Broker, control: ControlTopic
) -> Identity:
    """Check `options` against `store`, and `broker` with its `control` topic. Nothing is written.

    Return the updater's identity.
    """
    identity = await IdentityCheck(options, store, broker, control).validate()
    seed = options.seed
    model_ids = {shard.model_id for shard in await asyncio.to_thread(read_shards, store)}
    if not any(model_ids):
        if seed.model or seed.scale or not control.has_model(control.progress.model):
            policy = seed.get_initial_model().policy
            if policy.outcomes or policy.category_aliases or policy.skill_aliases:
                log.warning(
                    "a new store has no task to check the policy's names against: once it has, "
                    "run `renown model activate --dry-run --policy FILE`"
                )
        elif (model := control.load_model(control.progress.model)) and seed.policy not in (
            None,
            model.policy,
        ):
            log.warning("--policy is not used, as the control topic has a model with another")
    elif len(model_ids) == 1:
        metadata = await asyncio.to_thread(StoreMetadata.read, store)
        model = metadata.validate_seed(seed)
        # An updater must still restart with its options after another policy was activated.
        if message := seed.describe_other_policy(metadata):
            log.warning("%s", message)
        if metadata.shards[0].format < STORE_FORMAT:
            decoder = Decoder(model.scales, options.mapping, identity.subject)
            await _decode_unread_records(options, metadata, broker, decoder)
    return identity


async def _decode_unread_records(
    options: UpdaterOptions, metadata: StoreMetadata, broker: Broker, decoder: Decoder
) -> None:
    """Raise if the `RejectionGuard` would, on the first records after the store's checkpoints."""
    topics = await broker.describe_topics(options.topics)
    if not (partitions := list_partitions(topics)):
        return
    start = await broker.get_start_offsets(partitions)
    end = await broker.get_end_offsets(partitions)
    for partition in partitions:
        input_key = build_input_key(topics[partition.topic].id, partition)
        start[partition] = max(start[partition], get_min_checkpoint(metadata.shards, input_key))
        end[partition] = min(end[partition], start[partition] + WINDOW_RECORDS)
    guard = RejectionGuard(options)
    guard.restore(metadata.shards[0])
    periods = get_id_periods(metadata.shards)
    async with aclosing(broker.read(start, end)) as pages:
        async for page in pages:
            for topic, records in group_by_topic(page.records).items():
                decoded = await asyncio.to_thread(decoder.decode, records, topic, periods)
                guard.observe(topic, records, *decoded, decoder.has_seen_rating_field(topic))
