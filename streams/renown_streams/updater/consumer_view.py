"""The state of a consumer of the changes topic, and its differences from the store."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

from pydantic import TypeAdapter, ValidationError

from renown_streams.engine.repair import (
    PublishedState,
    find_unerased_hashes,
    hash_worker_ids,
    scan_published_states,
)
from renown_streams.kafka.interface import Broker, Offsets, list_partitions
from renown_streams.kafka.retained_records import get_retained_range
from renown_streams.store.base import Store
from renown_streams.store.metadata import StoreMetadata
from renown_streams.store.outbox import list_outbox_entries
from renown_streams.store.shard_metadata import read_shards

RECENT_RECORDS = 1000
# How long to wait for changes in the outbox to reach the topic.
IN_FLIGHT_TIMEOUT_SECONDS = 5


class _Change(TypedDict):
    epoch: int
    version: int
    cause: str
    tasks: int
    score: float | None
    low: float | None
    high: float | None
    is_recovery: NotRequired[bool]
    tier: NotRequired[str | None]


_validate_change = TypeAdapter(_Change).validator.validate_json


def parse_change(value: bytes | None) -> _Change | None:
    """Return the change in the record `value`, or None if it is a tombstone or invalid."""
    try:
        change: _Change = _validate_change(value or b"")
    except ValidationError:
        return None
    return change


class WorkerState(NamedTuple):
    """A worker in a consumer or in the store. `estimate` is empty if there are no tasks."""

    epoch: int
    version: int
    task_count: int
    estimate: tuple[float | None, ...]
    tier: str | None = None

    @staticmethod
    def from_change(change: _Change) -> WorkerState:
        """Return the state of a consumer that keeps `change`."""
        estimate = (change["score"], change["low"], change["high"]) if change["tasks"] else ()
        return WorkerState(
            change["epoch"], change["version"], change["tasks"], estimate, change.get("tier")
        )

    @staticmethod
    def from_store(stored: PublishedState, epoch: int) -> WorkerState:
        """Return the state of `stored`, in a store with `epoch`."""
        estimate = (stored.score, stored.low, stored.high) if stored.task_count else ()
        return WorkerState(epoch, stored.version, stored.task_count, estimate, stored.tier)

    def has_score_of(self, other: WorkerState) -> bool:
        """Return whether `other` has the same task count, estimate and tier."""
        is_same_score = self.task_count == other.task_count and self.estimate == other.estimate
        return is_same_score and self.tier == other.tier

    def is_newer_than(self, other: WorkerState) -> bool:
        """Return whether a consumer would prefer this state to `other`."""
        return (self.epoch, self.version) > (other.epoch, other.version)

    def __str__(self) -> str:
        score = f"{self.estimate[0]} on {self.task_count} tasks" if self.task_count else "no tasks"
        tier = f", tier {self.tier!r}" if self.tier else ""
        return f"{score}{tier} (epoch {self.epoch}, version {self.version})"


class Difference(NamedTuple):
    worker_id: str
    problem: str
    stored: WorkerState | None = None


@dataclass
class Comparison:
    """The result of comparing the changes topic with the store.

    Attributes:
        worker_count: The workers with tasks in the store.
        expired: Workers with no record, on a topic whose older records Kafka has deleted.
        to_erase: Workers who are erased on the topic but not in the store.
        min_epoch: The lowest epoch in which a consumer would accept every repair.
        purge_epoch: If not 0, consumers may hold lost workers, whose last change is from before it.
        unannounced: Workers whose score has only been in changes that have `is_recovery`.
        repeats: Workers who need a change in the store's epoch, and were told of its score before.
    """

    worker_count: int = 0
    differences: list[Difference] = field(default_factory=list)
    expired: list[str] = field(default_factory=list)
    to_erase: list[str] = field(default_factory=list)
    min_epoch: int = 0
    purge_epoch: int = 0
    unannounced: set[str] = field(default_factory=set)
    repeats: set[str] = field(default_factory=set)

    @property
    def workers_to_repair(self) -> set[str]:
        return {difference.worker_id for difference in self.differences}.union(self.expired)


class ChangesConsumer:
    """Keeps each worker's highest `(epoch, version)` on `topic`. An erasure is final.

    For a worker whose latest change has `is_recovery`, `announced` has the last state that had not.
    Failing that, it has their oldest one if that is from before `epoch`, as compaction leaves it.
    """

    def __init__(self, broker: Broker, topic: str, epoch: int = 0) -> None:
        self._epoch = epoch
        self._broker = broker
        self._topic = topic
        self._positions: Offsets = {}
        self.latest: dict[str, WorkerState] = {}
        self.announced: dict[str, WorkerState | None] = {}
        self.erased: dict[str, bool] = {}  # whether the worker's last record is a tombstone
        self.has_whole_topic = True

    async def catch_up(self, max_records: int | None = None) -> set[str]:
        """Read to the end of the topic, or only its last `max_records`. Return the workers read."""
        start, end = await get_retained_range(self._broker, [self._topic], max_records)
        self.has_whole_topic &= bool(self._positions) or not any(start.values())
        workers: set[str] = set()
        async with aclosing(self._broker.read(start | self._positions, end)) as pages:
            async for page in pages:
                workers.update(await asyncio.to_thread(list, self._apply_records(page.records)))
        self._positions = end
        return workers

    def _apply_records(self, records: Iterable[Any]) -> Iterator[str]:
        """Yield the worker of each change or tombstone in `records`, and skip invalid ones."""
        for record in records:
            try:
                worker = (record.key or b"").decode()
            except UnicodeDecodeError:
                continue
            change = parse_change(record.value) if record.value else None
            if not worker or (record.value and not change):
                continue
            if not change or change["cause"] == "erased" or worker in self.erased:
                self.erased[worker] = not change
            if change:
                self._apply_change(worker, change)
            yield worker

    def _apply_change(self, worker: str, change: _Change) -> None:
        state, previous = WorkerState.from_change(change), self.latest.get(worker)
        if previous and not state.is_newer_than(previous):
            return
        self.latest[worker] = state
        if change.get("is_recovery"):
            oldest = state if state.epoch < self._epoch else None
            self.announced.setdefault(worker, previous or oldest)
        else:
            self.announced.pop(worker, None)


def describe_purge(topic: str, epoch: int) -> str:
    """Explain what consumers of the changes topic `topic` must do after a loss before `epoch`."""
    return (
        f"data was lost, and Kafka had deleted records of {topic}, so consumers may "
        "hold lost workers whom no topic names. Once `renown verify` shows no other difference, "
        f"have them delete each worker whose last change has an epoch below {epoch}, and run "
        f"`renown verify --confirm-purge {epoch}`"
    )


async def read_highest_recent_epoch(broker: Broker, topic: str) -> int:
    """Return the highest epoch in the last records of the changes topic `topic`, or 0."""
    if not list_partitions(await broker.describe_topics([topic])):
        return 0
    consumer = ChangesConsumer(broker, topic)
    await consumer.catch_up(RECENT_RECORDS)
    return max((state.epoch for state in consumer.latest.values()), default=0)


async def compare_changes(broker: Broker, topic: str, store: Store, purge_epoch: int) -> Comparison:
    """Compare the changes topic `topic` with `store`. An in-flight change is not a difference.

    Every stored worker needs a change in `purge_epoch` or later.
    """
    shards = await asyncio.to_thread(read_shards, store)
    consumer = ChangesConsumer(broker, topic, shards[0].epoch)
    await consumer.catch_up()
    metadata = await asyncio.to_thread(StoreMetadata.read, store)
    result = await asyncio.to_thread(_compare_snapshot, consumer, metadata, purge_epoch)
    if result.differences or result.expired:
        await wait_for_outbox(store)
        updated = await consumer.catch_up()
        result.repeats -= updated
        result.expired = [worker for worker in result.expired if worker not in updated]
        result.differences = [
            difference
            for difference in result.differences
            if not (difference.worker_id in updated and _is_resolved(difference, consumer, result))
        ]
    for worker, _, stored in result.differences:
        published = consumer.latest.get(worker)
        if stored and published:
            epoch = published.epoch + published.is_newer_than(stored)
            result.min_epoch = max(result.min_epoch, epoch)
    return result


def _compare_snapshot(
    consumer: ChangesConsumer, metadata: StoreMetadata, purge_epoch: int
) -> Comparison:
    result = Comparison(purge_epoch=purge_epoch)
    # Without a lost worker, a change that retention has deleted had the score that the store has.
    is_expired_announced = not (consumer.has_whole_topic or purge_epoch)
    differences = {}
    epoch = metadata.epoch
    unmatched = consumer.latest.keys() | consumer.erased.keys()
    for page in scan_published_states(metadata):
        for state in page:
            worker, _, is_pending, task_count, *_ = state
            published = consumer.latest.get(worker)
            if worker in consumer.erased or (published and worker not in unmatched):
                continue  # a scan may yield a worker twice
            unmatched.discard(worker)
            result.worker_count += task_count > 0
            stored = WorkerState.from_store(state, epoch)
            is_expired = not (published or consumer.has_whole_topic) and task_count > 0
            if is_expired:
                result.expired.append(worker)
            elif problem := _describe_difference(published, stored, is_pending, purge_epoch):
                differences[worker] = Difference(worker, problem, stored)
            announced = consumer.announced.get(worker, published)
            if announced:
                is_announced = announced.has_score_of(stored) and not state.is_stale
            else:
                is_announced = (is_expired_announced and not is_pending) or not task_count
            if is_announced and (is_expired or worker in differences):
                result.repeats.add(worker)
            elif not is_announced and worker in consumer.announced:
                result.unannounced.add(worker)
    workers = sorted(unmatched)
    hashes = hash_worker_ids(workers)
    unerased = set(find_unerased_hashes(metadata.store, hashes))
    empty = WorkerState(epoch, 0, 0, ())
    for worker, worker_hash in zip(workers, hashes, strict=True):
        if worker_hash not in unerased:
            if not consumer.erased.get(worker):
                differences[worker] = Difference(worker, "is erased, and ends in no tombstone")
        elif worker in consumer.erased:
            result.to_erase.append(worker)
            differences[worker] = Difference(worker, "is erased on the topic, not in the store")
        elif problem := _describe_difference(consumer.latest[worker], empty):
            differences[worker] = Difference(worker, problem, empty)
    result.differences = list(differences.values())
    return result


def _describe_difference(
    published: WorkerState | None, stored: WorkerState, is_pending: bool = False, min_epoch: int = 0
) -> str:
    if published is None:
        return f"has no change on the topic, and {stored} in the store" if stored.task_count else ""
    is_purged = stored.task_count and published.epoch < min_epoch
    if not published.has_score_of(stored) or published.is_newer_than(stored) or is_purged:
        return f"has {published} on the topic, and {stored} in the store"
    return "has a change that is yet to be published" if is_pending and stored.task_count else ""


def _is_resolved(difference: Difference, consumer: ChangesConsumer, result: Comparison) -> bool:
    """Return whether records that arrived after the store was read resolve `difference`."""
    worker, _, stored = difference
    if stored is None or worker in consumer.erased:
        return consumer.erased.get(worker, False) and worker not in result.to_erase
    published = consumer.latest[worker]
    return published.is_newer_than(stored) or published == stored


async def wait_for_outbox(store: Store) -> bool:
    """Wait until the entries now in the outbox of `store` are sent. Return False on a timeout."""
    pending = set(await asyncio.to_thread(list_outbox_entries, store))
    for _ in range(10 * IN_FLIGHT_TIMEOUT_SECONDS):
        if not pending:
            break
        await asyncio.sleep(0.1)
        pending.intersection_update(await asyncio.to_thread(list_outbox_entries, store))
    return not pending
