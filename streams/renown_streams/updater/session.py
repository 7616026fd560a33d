"""Consuming, storing and publishing, for one partition assignment, model and epoch.

A rebalance, a model switch or any fault ends the session. The next one starts from the store's
checkpoints, so there is a single recovery path.
"""

import asyncio
import logging
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter

import numpy as np

from renown_streams.engine.apply import (
    MAX_RECORDED_CURRENCIES,
    ApplyResult,
    OffsetRange,
    apply_batch,
)
from renown_streams.engine.policy_checks import list_currency_warnings
from renown_streams.events.batch import Batch, Events
from renown_streams.events.entries import unpack_entries
from renown_streams.events.fields import ERASED
from renown_streams.ingest.decoder import Decoder
from renown_streams.kafka.interface import (
    Broker,
    GroupConsumer,
    KafkaUnavailableError,
    Offsets,
    Partition,
    Record,
)
from renown_streams.ledger.conflicts import Conflict
from renown_streams.store.base import Store, StoreFullError
from renown_streams.store.metadata import StoreChangedError, generate_commit_name, get_id_periods
from renown_streams.store.shard_metadata import (
    CHECKPOINT_PREFIX,
    FINGERPRINT_PREFIX,
    PUBLISHED_PREFIX,
    ShardMetadata,
    get_min_checkpoint,
    has_server_changed,
    read_shards,
)
from renown_streams.updater.admission import Admission
from renown_streams.updater.concurrency import (
    cancel_tasks,
    run_all,
    run_in_thread_shielded,
    run_periodically,
    run_until_first_completes,
)
from renown_streams.updater.control_topic import ControlTopic
from renown_streams.updater.dead_letter_sender import DeadLetterSender
from renown_streams.updater.fingerprints import Fingerprint
from renown_streams.updater.metrics import Metrics
from renown_streams.updater.options import UpdaterOptions
from renown_streams.updater.progress import Progress
from renown_streams.updater.publisher import ChangeBatch, Publisher
from renown_streams.updater.recovery import RecoveryResult
from renown_streams.updater.rejection_guard import RejectionGuard
from renown_streams.updater.truncation import CHECK_INTERVAL_SECONDS
from renown_streams.updater.unmatched_settings import UnmatchedSettings

log = logging.getLogger(__name__)

# A larger batch amortizes each worker's read and write over more events.
MAX_BATCH_BYTES = 16 * 1024 * 1024
BACKLOG_BYTES = 2 * 1024 * 1024
# One is scored while the other waits for the store.
CONCURRENT_SUB_BATCHES = 2
# Lower bounds for a batch's size, as even a very short event produces a change.
_MIN_EVENT_BYTES = 100
_FETCH_OVERHEAD_BYTES = 1000

CHECKPOINT_INTERVAL_SECONDS = 0.25
OUTBOX_SCAN_SECONDS = 3
MAX_LOGGED_CONFLICTS = 10

RecordsByPartition = dict[Partition, list[Record]]


@dataclass
class Services:
    """The objects that outlive a session."""

    options: UpdaterOptions
    store: Store
    broker: Broker
    consumer: GroupConsumer
    control: ControlTopic
    publisher: Publisher
    decoder: Decoder
    guard: RejectionGuard
    metrics: Metrics
    unmatched: UnmatchedSettings

    @cached_property
    def dead_letters(self) -> DeadLetterSender:
        return DeadLetterSender(self.broker, self.options.dead_letter_topic)


@dataclass
class InputBatch:
    """Decoded events, the positions that they reach, and counts of other records by outcome.

    An earlier epoch has published the changes of `repeated_parts`.
    """

    parts: list[Events] = field(default_factory=list)
    repeated_parts: list[Events] = field(default_factory=list)
    fingerprints: dict[Partition, Fingerprint] = field(default_factory=dict)
    excluded_counts: Counter[str] = field(default_factory=Counter)
    missing_redactions: set[bytes] = field(default_factory=set)
    size: int = 0
    started_at: float = 0

    @property
    def offsets(self) -> Offsets:
        return {partition: last.end for partition, last in self.fingerprints.items()}


def _split_records(
    records: RecordsByPartition, ends: Offsets
) -> tuple[RecordsByPartition, RecordsByPartition]:
    """Return the `records` below their partition's entry in `ends`, and the others."""
    below, others = {}, dict(records)
    for partition in ends.keys() & records.keys():
        if index := bisect_left(records[partition], ends[partition], key=attrgetter("offset")):
            below[partition] = records[partition][:index]
            others[partition] = records[partition][index:]
    return below, {partition: rest for partition, rest in others.items() if rest}


def _select_erasures(batch: Batch) -> Batch:
    """Return the workers whom `batch` erases."""
    is_erasure = unpack_entries(batch.entry).kind == ERASED
    return batch.select_workers(np.unique(batch.worker[is_erasure]))


class Session:
    """Processes `partitions`, starting from `recovered`. This order makes a crash lose no change:

    1. `read_batch` dead-letters rejected records and writes any join records, before any offset
       advances past them.
    2. `store_batch` writes each worker's state, ledger and outbox lines in one atomic commit.
       The checkpoints and their fingerprints advance with or after the last worker.
    3. `Publisher.run` sends the changes, concurrently with the next batch.
    4. `checkpoint` deletes acknowledged changes from the outbox, records the progress in the
       control topic, and last commits the group's offsets, which only lag monitors read.
    """

    def __init__(
        self, services: Services, recovered: RecoveryResult, partitions: frozenset[Partition]
    ):
        self.services = services
        self.metadata, self.progress, self.input_keys = recovered
        unknown = partitions - self.input_keys.keys()
        if unknown:
            raise KafkaUnavailableError(f"the broker does not list {min(unknown)}")
        self.shards = self.metadata.shards  # as of the last checkpoint
        keys = self.input_keys
        self.checkpoints = {p: get_min_checkpoint(self.shards, keys[p]) for p in partitions}
        published = {p: services.control.progress.published.get(key, 0) for p, key in keys.items()}
        self._targets = {
            key: max(self.progress.inputs[key].max_checkpoint, published[p])
            for p, key in keys.items()
        }
        self._currencies: set[str] = set()
        self._report_currencies(self.metadata.currencies)
        self._stored_fingerprints = {p: self._get_stored_fingerprint(p) for p in partitions}
        self._read_fingerprints = dict(self._stored_fingerprints)
        self._repeat_ends = {
            p: published[p] for p in partitions if published[p] > self.checkpoints[p]
        }
        self._periods = get_id_periods(self.shards)
        self._admission = Admission(services.decoder, services.options.mapping, self.metadata)
        self._committed: Offsets = {}
        self._write_lock = asyncio.Lock()
        self._checkpoint_lock = asyncio.Lock()

    @property
    def is_leader(self) -> bool:
        """Whether this updater runs the singleton tasks: it has partition 0 of the first topic."""
        return Partition(self.services.options.topics[0], 0) in self.checkpoints

    @property
    def has_recovered(self) -> bool:
        """Whether every checkpoint has returned to its highest recorded offset."""
        return all(get_min_checkpoint(self.shards, k) >= self._targets[k] for k in self._targets)

    @property
    def erasure_count(self) -> int:
        """The store's erasure count at the last checkpoint."""
        return sum(shard.erasure_count for shard in self.shards)

    async def start(self) -> None:
        """Publish the outbox, write a checkpoint, and seek to the store's checkpoints."""
        control = self.services.control
        for partition, stored in self._stored_fingerprints.items():
            highest = control.progress.fingerprints.get(self.input_keys[partition], 0)
            control.detector.add(partition, Fingerprint.decode(highest), stored)
        await control.detector.check()
        self.services.guard.restore(self.shards[0])
        await self.services.publisher.restart(self.checkpoints)
        await self.checkpoint()
        await self.services.consumer.seek(self.checkpoints)

    async def run(self) -> None:
        """Run until cancelled, or raise the error that ends the session."""
        try:
            await run_until_first_completes(
                self.services.consumer.raise_when_revoked(),
                self._consume(),
                self.services.publisher.run(),
                run_periodically(CHECKPOINT_INTERVAL_SECONDS, self.checkpoint),
                run_periodically(CHECK_INTERVAL_SECONDS, self.services.control.detector.check),
                run_periodically(
                    OUTBOX_SCAN_SECONDS, self.services.publisher.recover_outbox_entries
                ),
            )
        finally:
            self._track_local_writes()

    async def finish(self) -> None:
        """Complete the current batch, block further writes, and publish its changes."""
        await self._write_lock.acquire()
        await self.services.publisher.flush()
        await self.checkpoint()

    async def _consume(self) -> None:
        """Read and store batches. Read ahead only under a backlog.

        Otherwise the decoder would just contend for the GIL with the store's thread.
        """
        batch = await self.read_batch()
        while True:
            if batch.size < BACKLOG_BYTES:
                await self.store_batch(batch)
                batch = await self.read_batch()
                continue
            read_task = asyncio.create_task(self.read_batch())
            try:
                await self.store_batch(batch)
                batch = await read_task
            finally:
                await cancel_tasks(read_task)

    async def read_batch(self) -> InputBatch:
        """Read the available records, up to `MAX_BATCH_BYTES`. An idle timeout returns none."""
        batch = InputBatch()
        while True:
            fetched = await self.services.consumer.fetch()
            batch.started_at = batch.started_at or time.perf_counter()
            for partition, end in fetched.positions.items():
                records = fetched.records.get(partition, [])
                fingerprint = self._read_fingerprints[partition].advance(records, end)
                batch.fingerprints[partition] = self._read_fingerprints[partition] = fingerprint
                self.services.control.detector.add(partition, fingerprint)
            repeated, new = _split_records(fetched.records, self._repeat_ends)
            for parts, by_partition in ((batch.repeated_parts, repeated), (batch.parts, new)):
                for topic in dict.fromkeys(partition.topic for partition in by_partition):
                    selected = {p: by_partition[p] for p in by_partition if p.topic == topic}
                    parts.append(await self._decode(topic, selected, batch))
            if not fetched.has_more or batch.size >= MAX_BATCH_BYTES:
                return batch

    async def store_batch(self, batch: InputBatch) -> None:
        """Score and commit `batch` in sub-batches, and queue its changes."""
        if not batch.fingerprints:
            return
        if batch.missing_redactions:  # recovery adds them to the store, and the batch is read again
            await self.services.control.record_redactions(batch.missing_redactions)
            raise StoreChangedError("the input has new erasures of an employer or a text")
        final_spans = {
            CHECKPOINT_PREFIX + self.input_keys[partition]: OffsetRange(
                self.checkpoints[partition], end
            )
            for partition, end in batch.offsets.items()
        }
        empty_spans = {key: OffsetRange(start, start) for key, (start, _) in final_spans.items()}
        whole_batch = Batch.from_events(Events.concatenate(batch.parts))
        *earlier, last = whole_batch.split_by_size() or [whole_batch]

        async def store_concurrently(sub_batches: list[Batch]) -> None:
            pending = iter(sub_batches)

            async def store_pending() -> None:
                for sub_batch in pending:
                    await self._store_sub_batch(sub_batch, empty_spans, {})

            await run_all(*(store_pending() for _ in range(CONCURRENT_SUB_BATCHES)))

        async with self._write_lock:
            try:
                if batch.repeated_parts:
                    repeated = Batch.from_events(Events.concatenate(batch.repeated_parts))
                    await store_concurrently(repeated._replace(is_recovery=True).split_by_size())
                if earlier:
                    await store_concurrently(earlier)
                await self._store_sub_batch(last, final_spans, batch.fingerprints)
            except StoreFullError:
                # Erasures free memory, and their order among other events has no effect.
                await self._store_sub_batch(_select_erasures(whole_batch), empty_spans, {})
                raise
        self.services.dead_letters.evict_committed(self.checkpoints)
        elapsed = time.perf_counter() - batch.started_at
        self.services.metrics.record_batch(batch.excluded_counts, elapsed)

    async def write(self, work: Callable[[], ApplyResult]) -> ApplyResult:
        """Run `work` on the store under the write lock, and queue its changes in that order."""
        async with self._write_lock:
            return await self._write(work, {})

    async def checkpoint(self) -> None:
        """Run step 4. Raise `StoreChangedError` if the store has changed, even while idle."""
        services = self.services
        async with self._checkpoint_lock:
            published = dict(services.publisher.published)
            await services.publisher.clear_sent()
            unsaved = services.guard.get_unsaved_metadata(self.shards[0])
            unsaved |= self._admission.spellings.get_unsaved_metadata(self.shards[0])
            if unsaved:
                await run_in_thread_shielded(
                    partial(self.metadata.update_metadata, set_values=unsaved)
                )
            await self._save_published_positions(published)
            self._track_local_writes()
            recorded = services.control.progress
            shards = await asyncio.to_thread(read_shards, services.store)
            self._raise_if_store_changed(shards, recorded)
            self.shards = shards
            self._periods = get_id_periods(shards)
            self._admission.spellings.restore(shards[0])
            services.metrics.unmatched_ratings.set(sum(shard.unmatched_count for shard in shards))
            progress = self.progress.update_from(shards)
            await services.control.record_progress(progress, services.store, shards)
            if published != self._committed:
                await services.consumer.commit(published)
                self._committed = published

    async def _save_published_positions(self, published: Offsets) -> None:
        """Store the `published` offsets and the fingerprints of the sent records, if they moved."""
        shard = self.shards[0]
        offsets = {PUBLISHED_PREFIX + self.input_keys[p]: end for p, end in published.items()}
        values = {key: end for key, end in offsets.items() if end > shard.get_integer(key)}
        values |= self.services.control.detector.get_unsaved_metadata(shard)
        if values:
            commit = self.metadata.build_commit(0, generate_commit_name(), raised_values=values)
            await run_in_thread_shielded(partial(self.metadata.commit, [commit]))

    def _get_stored_fingerprint(self, partition: Partition) -> Fingerprint:
        """Return the fingerprint at the checkpoint of `partition`. It may have no record."""
        key = FINGERPRINT_PREFIX + self.input_keys[partition]
        stored = Fingerprint.decode(min(shard.get_integer(key) for shard in self.shards))
        checkpoint = self.checkpoints[partition]
        return stored if stored.end == checkpoint else Fingerprint(checkpoint, stored.gap_count)

    def _track_local_writes(self) -> None:
        """Add local writes to the cached progress, to detect their loss before it is recorded."""
        inputs = dict(self.progress.inputs)
        for partition, offset in self.checkpoints.items():
            key = self.input_keys[partition]
            inputs[key] = inputs[key].advance(offset)
        commits = [shard.commit_count for shard in self.metadata.shards]
        keys = self.input_keys
        published = self.services.publisher.published
        self.progress = self.progress.model_copy(
            update={
                "inputs": inputs,
                "commits": commits,
                "fingerprints": {keys[p]: f.encode() for p, f in self._stored_fingerprints.items()},
                "published": {keys[p]: end for p, end in published.items()},
            }
        )
        self.services.control.progress = self.services.control.progress.merge(self.progress)

    def record_end_offsets(self, ends: Offsets) -> None:
        """Record `ends`, so that unread records can be reported if their topic is deleted."""
        for partition, end in ends.items():
            key = self.input_keys[partition]
            self.progress.inputs[key] = self.progress.inputs[key].advance(end=end)

    def _raise_if_store_changed(self, shards: list[ShardMetadata], recorded: Progress) -> None:
        epoch = self.metadata.epoch
        model_id = self.metadata.model_id
        if recorded.epoch != epoch:
            raise StoreChangedError(f"the epoch changed from {epoch} to {recorded.epoch}")
        if has_server_changed(shards):
            raise StoreChangedError("the store's server restarted or failed over")
        if recorded.is_ahead_of(shards) or shards[0].model_generation < recorded.generation:
            raise StoreChangedError(f"the store does not match the progress of epoch {epoch}")
        if shards[0].model_id != model_id:
            raise StoreChangedError(f"the model changed from {model_id} to {shards[0].model_id}")

    async def _store_sub_batch(
        self,
        sub_batch: Batch,
        spans: dict[str, OffsetRange],
        fingerprints: dict[Partition, Fingerprint],
    ) -> None:
        detector = self.services.control.detector
        values: dict[str, int] = {}
        for partition, last in fingerprints.items():
            values |= detector.build_metadata(partition, self.input_keys[partition], last)
        work = partial(
            apply_batch,
            self.metadata,
            sub_batch,
            publish=True,
            spans=spans,
            checkpoint_values=values,
        )
        result = await self._write(work, {p: last.end for p, last in fingerprints.items()})
        self._stored_fingerprints |= fingerprints
        self.services.metrics.record_sub_batch(result)
        self._report_conflicts(result.version_conflicts)
        self._report_currencies(result.currencies)

    def _report_currencies(self, currencies: set[str]) -> None:
        if currencies <= self._currencies or len(self._currencies) >= MAX_RECORDED_CURRENCIES:
            return
        self._currencies |= currencies | self.metadata.currencies
        model = self.metadata.model
        for warning in list_currency_warnings(self._currencies, model.policy, model.currency):
            log.warning("%s", warning)

    def _report_conflicts(self, conflicts: list[Conflict]) -> None:
        self.services.metrics.version_conflicts.inc(len(conflicts))
        for conflict in conflicts[:MAX_LOGGED_CONFLICTS]:
            log.warning("%s", conflict)

    async def _write(self, work: Callable[[], ApplyResult], offsets: Offsets) -> ApplyResult:
        publisher = self.services.publisher
        await publisher.wait_for_capacity()
        erasure_count = self.erasure_count
        result = await run_in_thread_shielded(work)
        self.checkpoints |= offsets
        publisher.enqueue(ChangeBatch(result.messages, result.outbox, erasure_count, offsets))
        return result

    async def _decode(self, topic: str, fetched: RecordsByPartition, batch: InputBatch) -> Events:
        """Return the events in `fetched` from `topic`, and add their size and counts to `batch`."""
        services = self.services
        records = list(chain.from_iterable(fetched.values()))
        admit = partial(self._admission.admit, topic, records, self._periods)
        # Unless it waits for a server, a thread just adds latency.
        may_block = self._admission.may_block(topic, records)
        admitted = await run_in_thread_shielded(admit) if may_block else admit()
        events, rejections = admitted.decoded, admitted.rejections
        batch.excluded_counts.update(admitted.outcomes)
        batch.missing_redactions |= admitted.missing_redactions
        self._report_conflicts(admitted.conflicts)
        services.unmatched.observe(services.decoder.get_diagnostics(topic), len(records))
        has_rating_field = services.decoder.has_seen_rating_field(topic)
        services.guard.observe(topic, records, events, rejections, has_rating_field)
        if rejections:
            origins = [(p, record) for p in fetched for record in fetched[p]]
            await services.dead_letters.send(
                (*origins[index], rejections[index]) for index in sorted(rejections)
            )
        skipped_count = max(len(records) - events.entry.size - len(rejections), 0)
        batch.excluded_counts.update({"refused": len(rejections), "skipped": skipped_count})
        batch.size += max(len(admitted.routed.entry.data), _MIN_EVENT_BYTES * events.entry.size)
        batch.size += _FETCH_OVERHEAD_BYTES
        return admitted.routed
