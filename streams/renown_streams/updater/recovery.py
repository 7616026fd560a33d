"""The I/O of recovery, which starts every session. `recovery_plan.py` makes the decisions."""

import asyncio
import logging
import secrets
from collections import defaultdict
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import NamedTuple

from renown_models.errors import RenownError
from renown_models.model import Model
from renown_streams.engine.redaction_sweep import needs_redaction_sweep, sweep_redactions
from renown_streams.engine.repair import erase_hashes, find_unerased_hashes, scan_erased_hashes
from renown_streams.kafka.interface import (
    DEFAULT_PARTITION_COUNT,
    Broker,
    KafkaUnavailableError,
    Partition,
    Topic,
    list_partitions,
)
from renown_streams.kafka.retained_records import get_retained_range, may_be_compacted
from renown_streams.kafka.topic_settings import CHANGES_SETTINGS
from renown_streams.store.base import Store
from renown_streams.store.metadata import (
    StoreMetadata,
    StoreSeed,
    generate_commit_name,
    load_model,
    save_model,
)
from renown_streams.store.shard_metadata import (
    CHANGES_TOPIC_KEY,
    CHECKED_FINGERPRINT_PREFIX,
    CHECKPOINT_PREFIX,
    EPOCH_KEY,
    FINGERPRINT_PREFIX,
    GENERATION_KEY,
    LAST_RECORDS_KEY,
    PROFILES_PREFIX,
    REPAIR_DUE_EPOCH_KEY,
    SERVER_ID_KEY,
    STORE_ID_KEY,
    ShardMetadata,
    has_store_id,
    read_shards,
)
from renown_streams.updater.commit_metadata import read_commit_metadata
from renown_streams.updater.concurrency import run_steps_in_thread
from renown_streams.updater.consumer_view import describe_purge, read_highest_recent_epoch
from renown_streams.updater.control_topic import ControlTopic
from renown_streams.updater.data_loss import (
    OffsetRange,
    RereadCounts,
    count_gaps,
    find_reread_range,
    find_resume_offset,
    raise_unless_accepted,
)
from renown_streams.updater.fingerprints import Fingerprint, find_truncated_partitions
from renown_streams.updater.options import UpdaterOptions
from renown_streams.updater.progress import (
    Progress,
    build_input_key,
    get_next_input_key,
    index_latest_input_keys,
)
from renown_streams.updater.recovery_plan import (
    ObservedState,
    RecoveryPlan,
    merge_inputs,
    plan_recovery,
)
from renown_streams.updater.truncation import build_output_key, list_stored_fingerprints

log = logging.getLogger(__name__)

# A deposed leader briefly reports its old end offset, so a truncation is checked again after this.
_LEADER_CHANGE_SECONDS = 1


class RecoveryResult(NamedTuple):
    """`input_keys` maps each subscribed partition to its key in `progress.inputs`."""

    metadata: StoreMetadata
    progress: Progress
    input_keys: dict[Partition, str]


@dataclass
class Recovery:
    """Brings `store` to a state from which reading at its checkpoints keeps every guarantee.

    1. Read the control topic and then the store, so that an intact store is never behind. Check
       their fingerprints against the topics.
    2. If the store may have lost writes, start an epoch above any on the changes topic.
    3. Restore the erasures, the redactions and the model that it lacks.
    4. Stop if it lacks data that Kafka cannot supply, unless that loss is accepted.
    5. Write a checkpoint for each partition, and record the progress.

    Every step is idempotent, and several updaters can run them concurrently.
    """

    options: UpdaterOptions
    store: Store
    broker: Broker
    control: ControlTopic
    last_result: RecoveryResult | None = None

    async def run(self) -> RecoveryResult:
        """Observe, plan and execute one recovery."""
        metadata, input_keys, state = await self._observe_state()
        if state.truncated:
            await asyncio.sleep(_LEADER_CHANGE_SECONDS)
            await self.control.refresh(refill=True)
            metadata, input_keys, state = await self._observe_state()
        detector = self.control.detector
        outdated = input_keys.keys() | state.truncated
        fingerprints = {
            p: group for p, group in detector.get_fingerprints().items() if p in outdated
        }
        metadata, progress = await self.execute_recovery(plan_recovery(state), state, metadata)
        detector.discard(fingerprints)
        self.last_result = RecoveryResult(metadata, progress, input_keys)
        return self.last_result

    async def execute_recovery(
        self, plan: RecoveryPlan, state: ObservedState, metadata: StoreMetadata
    ) -> tuple[StoreMetadata, Progress]:
        """Apply `plan`, made from `state`, to the store of `metadata` (steps 2 to 5).

        Return the store's new metadata and progress.
        """
        for group, loss in plan.other_group_losses:
            log.warning("until the group %s runs, the store lacks %s", group, loss.description)
        for partition in sorted(state.truncated):
            log.warning("the brokers have lost the last records of %s: recovering", partition)
        is_new_store = not has_store_id(metadata.shards, state.recorded.store)
        await asyncio.to_thread(self._write_epoch, plan, metadata)

        if state.unerased_hashes:
            log.warning("reapplying %d erasures that the store lacks", len(state.unerased_hashes))
            await asyncio.to_thread(erase_hashes, metadata, state.unerased_hashes)
        if is_new_store or state.truncated or self.control.may_lack_erasures:
            hashes = await asyncio.to_thread(list, scan_erased_hashes(self.store))
            await self.control.record_erasures(hashes)
            self.control.may_lack_erasures = False
        await asyncio.to_thread(metadata.add_redactions, self.control.redaction_keys)
        await self.control.record_redactions(metadata.redactions.keys)
        if plan.losses and needs_redaction_sweep(metadata.shards):  # no leader may get to run it
            await run_steps_in_thread(sweep_redactions(metadata))
        if plan.restores_model:
            metadata = await asyncio.to_thread(self._restore_model, metadata, state.recorded)
        if self.options.seed.private_scale not in (None, metadata.model.private_scale):
            metadata = await asyncio.to_thread(StoreMetadata.open, self.store, self.options.seed)

        if plan.losses:
            await raise_unless_accepted(
                plan.losses, self.store.name, state.recorded.epoch, self.control, self.options
            )
        if await self._needs_purge(plan, state):
            log.warning(describe_purge(self.options.changes_topic, plan.epoch))
            await self.control.record_purge(plan.epoch, is_done=False)

        await asyncio.to_thread(_write_checkpoints, plan, state, metadata)
        inputs = state.inputs
        if metadata.epoch != state.recorded.epoch:  # recorded checkpoints apply to one epoch
            inputs = {key: progress._replace(checkpoint=0) for key, progress in inputs.items()}
        progress = Progress(
            location=self.store.name, changes_topic_id=state.changes_topic_id, inputs=inputs
        )
        progress = progress.update_from(metadata.shards)
        await self.control.record_progress(progress, self.store, metadata.shards)
        return metadata, progress

    async def _observe_state(self) -> tuple[StoreMetadata, dict[Partition, str], ObservedState]:
        """Step 1. This also creates missing topics, and seeds or migrates the store."""
        changes_topic = await self.broker.ensure_topic(
            self.options.changes_topic, DEFAULT_PARTITION_COUNT, *CHANGES_SETTINGS
        )
        recorded, backfills = await self._read_recorded_progress()
        first_keys = await self._read_input_keys()
        # Read the start offsets before the store and the end offsets after it, so that a
        # concurrent updater's checkpoint is always within the range.
        start = await self.broker.get_start_offsets(list(first_keys))
        cached_model = self.last_result.metadata.model if self.last_result else None
        metadata = await asyncio.to_thread(
            open_metadata, self.store, self.options.seed, self.control, cached_model
        )
        shards = metadata.shards
        self._raise_if_store_replaced(metadata, recorded)

        names = {progress.topic for progress in recorded.inputs.values()}
        topics = await self.broker.describe_topics(names) if names else {}
        stored_keys = (key for shard in shards for key in shard.list_keys(CHECKPOINT_PREFIX))
        latest_keys = index_latest_input_keys({*recorded.inputs, *stored_keys})
        input_keys = {p: latest_keys.get(key, key) for p, key in first_keys.items()}
        existing_keys = {latest_keys.get(key, key) for key in _build_input_keys(topics).values()}
        group = self.options.group
        inputs = merge_inputs(recorded.inputs, existing_keys, input_keys, start, shards, group)
        truncated = await self._find_truncated_partitions(input_keys, recorded, shards)
        for partition in truncated & input_keys.keys():
            existing_keys.discard(input_keys[partition])
            input_keys[partition] = get_next_input_key(input_keys[partition])
        inputs = merge_inputs(inputs, existing_keys, input_keys, start, shards, group)
        end = await self.broker.get_end_offsets(list(input_keys))
        retained = {key: OffsetRange(start[p], end[p]) for p, key in input_keys.items()}
        reread_counts = {}
        for partition, key in input_keys.items():
            resume_offset = find_resume_offset(key, inputs[key], shards)
            reread = find_reread_range(inputs[key], resume_offset, retained[key])
            if reread.start < reread.end and await may_be_compacted(self.broker, partition.topic):
                # The gaps of a range with a deleted start cannot be located.
                gap_count = count_gaps(key, recorded, shards) * (reread.start == resume_offset)
                record_count = await self._count_records(partition, reread)
                reread_counts[key] = RereadCounts(record_count, gap_count)
        hashes = list(self.control.erased_hashes)
        unerased_hashes = await asyncio.to_thread(find_unerased_hashes, self.store, hashes)
        has_newer_model = metadata.shards[0].model_generation > recorded.generation
        is_current = has_newer_model or recorded.model == metadata.model_id
        state = ObservedState(
            group=self.options.group,
            changes_topic_id=changes_topic.id,
            recorded=recorded,
            recorded_backfills=backfills,
            recorded_model=None if is_current else self.control.load_model(recorded.model),
            recorded_model_ids=self.control.model_ids,
            shards=metadata.shards,
            model=metadata.model,
            unerased_hashes=unerased_hashes,
            inputs=inputs,
            retained=retained,
            reread_counts=reread_counts,
            truncated=truncated,
        )
        return metadata, input_keys, state

    async def _read_recorded_progress(self) -> tuple[Progress, dict[str, str]]:
        """Return the progress and the serialized backfills that the store should have."""
        # An epoch is recorded before it is published, so read the changes topic first.
        topic = self.options.changes_topic
        epoch = 0 if self.last_result else await read_highest_recent_epoch(self.broker, topic)
        await self.control.ensure_topic()
        await self.control.refresh()
        progress, backfills = self.control.progress, self.control.get_backfills(self.store)
        if not progress.epoch:  # the control topic is new, but the group may have a history
            progress, old_backfills = await read_commit_metadata(self.broker, self.options.group)
            backfills = old_backfills | backfills
        if epoch > progress.epoch:  # the store that published it is unknown
            progress = progress.model_copy(update={"epoch": epoch, "store": ""})
        return progress, backfills

    async def _read_input_keys(self) -> dict[Partition, str]:
        topics = await self.broker.describe_topics(self.options.topics)
        for name in self.options.topics:
            if name not in topics:
                raise KafkaUnavailableError(f"the topic {name} was deleted")
            if not int(topics[name].id, 16):
                raise RenownError(
                    f"the broker reports no id for the topic {name}, and checkpoints need one: "
                    "set inter.broker.protocol.version to 2.8 or later"
                )
        return _build_input_keys(topics)

    async def _find_truncated_partitions(
        self, input_keys: dict[Partition, str], recorded: Progress, shards: list[ShardMetadata]
    ) -> set[Partition]:
        """Check the fingerprints of this process, `recorded` and `shards` against the brokers."""
        fingerprints = defaultdict(list, self.control.detector.get_fingerprints())
        previous_keys = self.last_result.input_keys if self.last_result else {}
        for partition in previous_keys:
            if previous_keys[partition] != input_keys.get(partition):
                fingerprints[partition] = []
        for partition, key in input_keys.items():
            ends = [shard.get_checkpoint(key) for shard in shards]
            ends += [recorded.inputs[key].max_checkpoint] if key in recorded.inputs else []
            fingerprints[partition] += [
                Fingerprint(end=max(ends)),
                Fingerprint.decode(recorded.fingerprints.get(key, 0)),
                Fingerprint.decode(recorded.checked_fingerprints.get(key, 0)),
                *list_stored_fingerprints(shards, key),
            ]
        names = [self.options.changes_topic, self.control.name, self.options.profiles_topic]
        for partition in list_partitions(await self.broker.describe_topics(filter(None, names))):
            fingerprints[partition] += list_stored_fingerprints(shards, build_output_key(partition))
        return await find_truncated_partitions(self.broker, fingerprints)

    async def _needs_purge(self, plan: RecoveryPlan, state: ObservedState) -> bool:
        """Return whether consumers may hold a worker whom neither the store nor a topic names."""
        if not (plan.may_lose_workers or state.truncated):
            return False
        start, _ = await get_retained_range(self.broker, [self.options.changes_topic])
        has_expired = any(start.values())
        is_truncated = not state.truncated.isdisjoint(start)
        is_recreated = state.recorded.changes_topic_id not in ("", state.changes_topic_id)
        if plan.may_lose_workers:
            return has_expired or is_truncated or is_recreated
        return has_expired and is_truncated  # a tombstone may be lost

    async def _count_records(self, partition: Partition, offsets: OffsetRange) -> int:
        pages = self.broker.read({partition: offsets.start}, {partition: offsets.end})
        async with aclosing(pages):
            return sum([len(page.records) async for page in pages])

    def _raise_if_store_replaced(self, metadata: StoreMetadata, recorded: Progress) -> None:
        """Two stores on one changes topic would each keep superseding the other's epoch."""
        previous = self.last_result.progress if self.last_result else recorded
        is_replaced = previous.store != recorded.store and previous.location != recorded.location
        if is_replaced and has_store_id(metadata.shards, previous.store):
            raise RenownError(
                f"the updaters of {recorded.location} now publish to {self.options.changes_topic}: "
                "leave this one stopped, or give it a --changes-topic of its own"
            )

    def _write_epoch(self, plan: RecoveryPlan, metadata: StoreMetadata) -> None:
        if plan.epoch != metadata.epoch:
            log.warning("the store may have lost writes: recovering in epoch %d", plan.epoch)
        store_id = metadata.shards[0].store_id
        if not has_store_id(metadata.shards, store_id):
            store_id = secrets.token_hex(8)
        values = {
            STORE_ID_KEY: store_id,
            EPOCH_KEY: str(plan.epoch),
            CHANGES_TOPIC_KEY: self.options.changes_topic,
        }
        if plan.needs_repair:
            values[REPAIR_DUE_EPOCH_KEY] = str(plan.epoch)
        name = generate_commit_name()
        commits = []
        for index, shard in enumerate(metadata.shards):
            shard_values = values | {SERVER_ID_KEY: shard.server_id}
            expected = shard.get_raw_values(STORE_ID_KEY)
            commits.append(
                metadata.build_commit(
                    index, name, expected_values=expected, set_values=shard_values
                )
            )
        metadata.commit(commits)

    def _restore_model(self, metadata: StoreMetadata, recorded: Progress) -> StoreMetadata:
        log.warning("reactivating the model %s, which the store had lost", recorded.model)
        _save_recorded_models(self.store, self.control)
        model = load_model(self.store, recorded.model)
        return metadata.switch_model(model, recorded.earlier_models)


def open_metadata(
    store: Store, seed: StoreSeed, control: ControlTopic, cached_model: Model | None = None
) -> StoreMetadata:
    """Open `store` for writing. If it and `seed` are empty, seed it with the model in `control`.

    A seeded store does not get the private scale of `seed` yet, because recovery would mistake
    that model switch for the operator's choice. `cached_model` is reused if it is active.
    """
    model_ids = {shard.model_id for shard in read_shards(store)}
    if len(model_ids) > 1:  # shard 0 may have lost the model files, which only it stores
        _save_recorded_models(store, control)
    if any(model_ids):
        seed = replace(seed, private_scale=None)
    elif not (seed.model or seed.scale):
        seed = replace(seed, model=control.load_model(control.progress.model), policy=None)
    return StoreMetadata.open(store, seed, cached_model)


def _build_input_keys(topics: dict[str, Topic]) -> dict[Partition, str]:
    return {p: build_input_key(topics[p.topic].id, p) for p in list_partitions(topics)}


def _save_recorded_models(store: Store, control: ControlTopic) -> None:
    for model in filter(None, map(control.load_model, control.model_ids)):
        save_model(store, model)


def _build_position_resets(state: ObservedState) -> dict[str, str]:
    """Return the metadata that discards the store's positions in the output topics."""
    values = {LAST_RECORDS_KEY: ""}
    for shard in state.shards:
        values |= {PROFILES_PREFIX + topic_id: "" for topic_id in shard.list_keys(PROFILES_PREFIX)}
    for key in map(build_output_key, state.truncated):
        values |= {FINGERPRINT_PREFIX + key: "0", CHECKED_FINGERPRINT_PREFIX + key: "0"}
    return values


def _write_checkpoints(plan: RecoveryPlan, state: ObservedState, metadata: StoreMetadata) -> None:
    values = {loss.key: loss.value for loss in plan.losses}
    if state.truncated:
        values |= _build_position_resets(state)
    minimums = {
        CHECKPOINT_PREFIX + key: max(state.inputs[key].origin, retained.start)
        for key, retained in state.retained.items()
    }
    # Raise the generation, so that no backup of the lost history looks like a later model switch.
    has_other_model = state.recorded.model not in ("", metadata.model_id)
    minimums[GENERATION_KEY] = state.recorded.generation + has_other_model
    metadata.update_metadata(set_values=values, raised_values=minimums)
    for shard in metadata.shards:
        shard.raise_values(minimums)
