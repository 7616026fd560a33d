"""A store's join records: routing events through them, building them, and erasure.

A store has none until it meets a rating that names no worker. From then on every writer adds its
tasks to them before it writes ledgers.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_streams.engine.commits import build_commits
from renown_streams.engine.writes import Writes
from renown_streams.events.batch import Batch, Events
from renown_streams.events.entries import unpack_entries
from renown_streams.events.redactions import find_redaction_events
from renown_streams.events.rejections import Rejections
from renown_streams.ledger.conflicts import Conflict
from renown_streams.ledger.format.checked_values import find_changed_values
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader, read_ledgers, scan_ledgers
from renown_streams.native.byte_column import ByteColumn
from renown_streams.publish.change_encoder import NO_LINES
from renown_streams.routing.join_records import Items, JoinRecords
from renown_streams.routing.joins import (
    JoinInput,
    concatenate_items,
    find_records_to_redact,
    index_workers,
    merge_events,
    redact_records,
    remove_workers,
)
from renown_streams.scoring.worker_update import WorkerUpdate
from renown_streams.store.base import Commit, Store
from renown_streams.store.keys import JOIN_PREFIX, Keys, WorkerAddresses
from renown_streams.store.metadata import StoreChangedError, StoreMetadata, generate_commit_name
from renown_streams.store.shard_metadata import (
    JOINS_BUILT_KEY,
    JOINS_KEY,
    JOINS_PURGED_EPOCH_KEY,
    UNMATCHED_COUNT_KEY,
    ShardMetadata,
    read_shards,
)


class JoinsNotBuiltError(StoreChangedError):
    """A rating names no worker, and `build_join_records` has not finished on the store."""


@dataclass
class RoutingResult:
    """`events` all name their worker. `outcomes` counts the accepted ratings that did not.

    `missing_redactions` are the keys that the store must gain before it applies `events`.
    """

    events: Events
    rejections: Rejections = field(default_factory=dict)  # by index among the input events
    outcomes: Counter[str] = field(default_factory=Counter)
    conflicts: list[Conflict] = field(default_factory=list)
    missing_redactions: set[bytes] = field(default_factory=set)


def route_events(metadata: StoreMetadata, events: Events) -> RoutingResult:
    """Add `events` to the join records of the store of `metadata`, and return those to apply.

    Raises:
        JoinsNotBuiltError: Before anything is written.
    """
    is_redaction = find_redaction_events(events)
    if not is_redaction.any():
        return _join_events(metadata, events)
    redaction_events = events.take(np.flatnonzero(is_redaction))
    rows = np.flatnonzero(~is_redaction)
    result = _join_events(metadata, events.take(rows))
    result.rejections = {int(rows[row]): cause for row, cause in result.rejections.items()}
    result.outcomes["applied"] += redaction_events.entry.size
    result.missing_redactions = metadata.redactions.create_missing_keys(redaction_events)
    return result


def _join_events(metadata: StoreMetadata, events: Events) -> RoutingResult:
    is_named = events.worker_id.lengths > 0
    if not (is_named.all() or metadata.are_joins_built):
        raise JoinsNotBuiltError("a rating names no worker, so the store needs join records")
    result = RoutingResult(events)
    if not metadata.has_joins:
        return result
    copies = []
    rows = np.arange(len(is_named))
    while len(rows):
        new = JoinInput.from_events(events.take(rows))
        stored = _StoredRecords(metadata, WorkerAddresses.from_worker_ids(new.task_ids))
        merged = merge_events(stored.records, new, metadata.redactions)
        is_committed = stored.commit(merged.records)
        # The copies of a record that conflicted are valid too, and are only made again.
        copies.append(merged.copies)
        result.outcomes.update(merged.count_outcomes(is_committed))
        result.rejections |= {int(rows[row]): cause for row, cause in merged.rejections.items()}
        result.conflicts += merged.conflicts
        failed_workers = new.worker_rows[~is_committed[new.workers.record]]
        failed_ratings = new.rating_rows[~is_committed[new.ratings.record]]
        rows = rows[np.union1d(failed_workers, failed_ratings)]
    is_named[list(result.rejections)] = False
    result.events = Events.concatenate([events.take(np.flatnonzero(is_named)), *copies])
    return result


def build_join_records(store: Store) -> Iterator[bool]:
    """Add the tasks in the ledgers of `store` to join records, yielding True after each batch.

    A writer that opened the store before this call has its next commit rejected.
    """
    metadata = StoreMetadata.read(store)
    if metadata.are_joins_built:
        return
    metadata.update_metadata(set_values={JOINS_KEY: "1"})
    for ledgers in scan_ledgers(store):
        route_events(metadata, ledgers.select_stored().events)
        yield True
    metadata.update_metadata(set_values={JOINS_BUILT_KEY: "1", JOINS_PURGED_EPOCH_KEY: ""})


@contextmanager
def remove_erased_workers(
    metadata: StoreMetadata, batch: Batch, update: WorkerUpdate
) -> Iterator[None]:
    """Remove the erased workers of `batch` from join records, around the commit of its `update`.

    The first removal precedes the checkpoint, so a crash repeats it. The second undoes any repeat
    that another writer routed before it could see the erasure.
    """
    is_erased = update.is_newly_erased | update.stored.heads.fixed["erased"]
    if not (metadata.has_joins and is_erased.any()):
        yield
        return
    ledgers = read_ledgers(metadata.store, batch.worker_ids.take(update.is_newly_erased))
    ignored = Events(batch.worker_ids.take(batch.worker), batch.entry).take(
        np.flatnonzero(is_erased[batch.worker])
    )
    events = Events.concatenate([ledgers.events, ignored])
    task_ids = unpack_entries(events.entry).task_id
    _remove_from_tasks(metadata, events.worker_id, task_ids)
    yield
    _remove_from_tasks(metadata, events.worker_id, task_ids)


def _remove_from_tasks(
    metadata: StoreMetadata, worker_ids: ByteColumn, task_ids: ByteColumn
) -> None:
    while worker_ids.size:
        distinct_ids, record = task_ids.find_distinct()
        stored = _StoredRecords(metadata, WorkerAddresses.from_worker_ids(distinct_ids))
        indices = index_workers(
            concatenate_items(Items(record, worker_ids), stored.records.workers)
        )
        is_erased = indices[len(record) :] <= indices[: len(record)].max()
        is_failed = ~stored.remove_workers(is_erased)[record]
        worker_ids, task_ids = worker_ids.take(is_failed), task_ids.take(is_failed)


def needs_purge(shards: list[ShardMetadata]) -> bool:
    """Return whether the join records of `shards` may list erased workers, as after a restore."""
    is_purged = all(shard.joins_purged_epoch == str(shard.epoch) for shard in shards)
    has_erasures = any(shard.erasure_count for shard in shards)
    return has_erasures and not is_purged and any(shard.has_joins for shard in shards)


def purge_join_records(metadata: StoreMetadata) -> Iterator[bool]:
    """Remove all erased workers from the join records of `metadata`, yielding True after a page."""
    store = metadata.store
    for shard in range(store.shard_count):
        for keys, _ in store.scan(shard, JOIN_PREFIX):
            key_hashes = np.strings.slice(keys, len(JOIN_PREFIX), None)
            while len(key_hashes):
                addresses = WorkerAddresses(key_hashes, np.full(len(key_hashes), shard))
                stored = _StoredRecords(metadata, addresses)
                worker_ids, worker = stored.records.workers.values.find_distinct()
                is_erased = LoadedWorkers(ShardedReader(store), worker_ids).heads.fixed["erased"]
                key_hashes = key_hashes[~stored.remove_workers(is_erased[worker])]
            yield True
    metadata.update_metadata(set_values={JOINS_PURGED_EPOCH_KEY: str(metadata.epoch)})


def redact_join_records(metadata: StoreMetadata) -> Iterator[bool]:
    """Apply the redactions of `metadata` to its join records, yielding True after each page."""
    store = metadata.store
    for shard in range(store.shard_count * metadata.has_joins):
        for keys, values in store.scan(shard, JOIN_PREFIX):
            records = JoinRecords.unpack(ByteColumn.from_bytes(values), keys)
            rows = find_records_to_redact(records, metadata.redactions)
            key_hashes = np.strings.slice(keys[rows], len(JOIN_PREFIX), None)
            metadata.run_with_latest_redactions(partial(_redact_keys, shard, key_hashes))
            yield True


def _redact_keys(shard: int, key_hashes: Keys, metadata: StoreMetadata) -> None:
    while len(key_hashes):
        addresses = WorkerAddresses(key_hashes, np.full(len(key_hashes), shard))
        stored = _StoredRecords(metadata, addresses)
        redacted = redact_records(stored.records, metadata.redactions)
        key_hashes = key_hashes[~stored.commit(redacted, np.ones(len(key_hashes), np.bool_))]


def scan_unnamed_ratings(store: Store) -> Iterator[Events]:
    """Yield the ratings in the join records of `store`, but for erased workers'. One may repeat."""
    has_joins = any(shard.has_joins for shard in read_shards(store))
    for shard in range(store.shard_count * has_joins):
        for keys, values in store.scan(shard, JOIN_PREFIX):
            ratings = JoinRecords.unpack(ByteColumn.from_bytes(values), keys).ratings.values
            ratings = ratings.take(unpack_entries(ratings).task_id.lengths > 0)
            yield Events(ByteColumn.create_empty(ratings.size), ratings)


class _StoredRecords:
    """The `records` at `addresses` in the store of `metadata`, and their compare-and-set."""

    def __init__(self, metadata: StoreMetadata, addresses: WorkerAddresses) -> None:
        self._metadata = metadata
        self._keys = np.strings.add(JOIN_PREFIX, addresses.key_hash)
        self._shards = addresses.shard_hash % metadata.store.shard_count
        self._packed = ByteColumn.from_bytes(
            ShardedReader(metadata.store)(self._keys, self._shards)
        )
        self.records = JoinRecords.unpack(self._packed, self._keys)

    def remove_workers(self, is_erased: Flags) -> Flags:
        """Commit the records without their workers that have `is_erased`, as `commit` does."""
        has_erasure = np.zeros(len(self._keys), np.bool_)
        has_erasure[self.records.workers.record[is_erased]] = True
        return self.commit(remove_workers(self.records, is_erased), has_erasure)

    def commit(self, records: JoinRecords, has_erasure: Flags | None = None) -> Flags:
        """Write the changed `records`, or those with `has_erasure`. Return which did not fail."""
        name = generate_commit_name()
        packed = records.pack(int(name, 16))
        is_written = (
            find_changed_values(self._packed, packed) if has_erasure is None else has_erasure
        )
        rows = np.flatnonzero(is_written)
        is_committed = np.ones(len(is_written), np.bool_)
        if not len(rows):
            return is_committed
        is_flagged = (
            records.fixed["has_erased_employer"] > self.records.fixed["has_erased_employer"]
        )
        is_erasure = has_erasure is not None or bool(is_flagged.any())
        sequence_numbers = count()

        def build_commit(shard: int) -> Commit:
            number = next(sequence_numbers)
            return self._metadata.build_commit(
                shard, name, sequence_number=number, purge_old_pages=is_erasure
            )

        writes = Writes(rows, self._keys[rows], packed.take(rows))
        stamps = self.records.fixed["stamp"]
        commits = list(build_commits(build_commit, stamps, writes, NO_LINES, self._shards))
        increments = _count_unmatched(records) - _count_unmatched(self.records)
        for commit, units in commits:
            if increments[units].any():
                commit.unit_increments = {UNMATCHED_COUNT_KEY: increments[units].tolist()}
        conflicts = self._metadata.commit([commit for commit, _ in commits])
        for (_, units), failed_units in zip(commits, conflicts, strict=True):
            is_committed[units[failed_units]] = False
        return is_committed


def _count_unmatched(records: JoinRecords) -> Ints:
    return records.fixed["unmatched_count"].astype(np.int64)
