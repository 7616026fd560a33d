"""Applying a batch to a store: read, update, commit, and retry the workers whose write failed."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_streams.engine.commits import build_commits
from renown_streams.engine.join_store import remove_erased_workers
from renown_streams.engine.writes import build_writes
from renown_streams.events.batch import Batch
from renown_streams.events.fields import ERASED
from renown_streams.events.id_periods import IdPeriods
from renown_streams.events.messages import Messages
from renown_streams.ledger.conflicts import Conflict, find_conflicts, list_rejected_rows
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.policy import list_currencies
from renown_streams.ledger.sharded_reader import ShardedReader
from renown_streams.ledger.versions import APPLIED, OUTCOMES
from renown_streams.publish.change_encoder import ChangeLines, encode_changes
from renown_streams.scoring.worker_update import WorkerUpdate, update_workers
from renown_streams.store.base import Commit, Store
from renown_streams.store.keys import WorkerAddresses
from renown_streams.store.metadata import StoreMetadata, generate_commit_name
from renown_streams.store.shard_metadata import (
    CURRENCY_PREFIX,
    ERASURE_COUNT_KEY,
    REBUILD_COUNT_KEY,
)

# Without a reservation, a worker's live events could starve the refold of a long ledger.
ATTEMPTS_BEFORE_RESERVING = 2
# Enough for a warning. It bounds the metadata if `currency` is mapped to the wrong field.
MAX_RECORDED_CURRENCIES = 20


class OffsetRange(NamedTuple):
    """The offsets of one partition that a batch covers."""

    first: int
    end: int


class _Positions(NamedTuple):
    """The metadata that each commit of a batch requires, and that a shard's last commit raises."""

    minimums: dict[str, int]
    checkpoints: dict[str, int]


@dataclass
class ApplyResult:
    """The result of a batch. `outbox` has the shard and name of each entry with its `messages`."""

    outcomes: Counter[str] = field(default_factory=Counter)
    version_conflicts: list[Conflict] = field(default_factory=list)
    messages: list[Messages] = field(default_factory=list)
    outbox: list[tuple[int, str]] = field(default_factory=list)
    write_conflict_count: int = 0  # failed compare-and-sets
    currencies: set[str] = field(default_factory=set)  # some of those that have no rate
    updates: list[WorkerUpdate] = field(default_factory=list)


def apply_batch(
    metadata: StoreMetadata,
    batch: Batch,
    *,
    publish: bool,
    spans: Mapping[str, OffsetRange] | None = None,
    checkpoint_values: Mapping[str, int] | None = None,
) -> ApplyResult:
    """Apply `batch`, which is from the result of `route_events`, to the store of `metadata`.

    With `publish`, changes go to the outbox; without, they are left pending for an updater.
    `spans` maps checkpoint keys to the batch's offsets. A shard's checkpoint advances once its last
    worker is written, and every commit is rejected if the checkpoint is before the batch.
    `checkpoint_values` are metadata that are raised with the checkpoints.
    """
    if not batch.worker_ids.lengths.all():
        raise ValueError("`batch` has a rating that names no worker, and was not routed")
    spans = spans or {}
    positions = _Positions(
        {key: span.first for key, span in spans.items()},
        {key: span.end for key, span in spans.items()} | dict(checkpoint_values or {}),
    )
    result = ApplyResult()
    has_offsets = any(span.end > span.first for span in spans.values())
    pending_shards = set(range(metadata.store.shard_count)) if has_offsets else set()
    durations: list[float] = []
    while batch.worker_ids.size or pending_shards:
        name = generate_commit_name()
        with _reserve_if_starved(metadata.store, batch, name, durations):
            started_at = time.monotonic()
            failed = _attempt_batch(
                metadata, batch, name, publish, positions, pending_shards, result
            )
            durations.append(time.monotonic() - started_at)
        if not (len(failed) or pending_shards):
            break
        result.write_conflict_count += len(failed)
        batch = batch.select_workers(failed)
    return result


def _reserve_if_starved(
    store: Store, batch: Batch, name: str, durations: list[float]
) -> AbstractContextManager[None]:
    """Block other writers after repeated conflicts. `durations` has each attempt's seconds."""
    if len(durations) < ATTEMPTS_BEFORE_RESERVING:
        return nullcontext()
    shard_hashes = WorkerAddresses.from_worker_ids(batch.worker_ids).shard_hash
    shards = np.unique(shard_hashes % store.shard_count).tolist()
    return store.reserve(shards, name, timeout=1 + 3 * durations[-1])


def _attempt_batch(
    metadata: StoreMetadata,
    batch: Batch,
    name: str,
    publish: bool,
    positions: _Positions,
    pending_shards: set[int],
    result: ApplyResult,
) -> Ints:
    """Commit `batch` under `name`, and return the workers whose compare-and-set failed.

    Update `result`, and remove from `pending_shards` each shard whose checkpoints advanced.
    """
    stored = LoadedWorkers(ShardedReader(metadata.store), batch.worker_ids)
    update = update_workers(
        stored, batch, metadata.model, publish, metadata.epoch, metadata.redactions
    )
    lines = encode_changes(update, metadata, batch.is_recovery)
    currencies = _list_unconverted_currencies(metadata, update)
    result.currencies.update(currencies)
    commits = _build_batch_commits(
        metadata, update, lines, name, positions, pending_shards, currencies
    )
    with remove_erased_workers(metadata, batch, update):
        conflicts_by_commit = metadata.commit([commit for commit, _ in commits])

    is_committed = np.ones(batch.worker_ids.size, np.bool_)
    for (commit, workers), conflicts in zip(commits, conflicts_by_commit, strict=True):
        is_committed[workers[conflicts]] = False
        if commit.checkpoints and not conflicts:
            pending_shards.remove(commit.shard)
        if commit.changes:
            result.outbox.append((commit.shard, commit.outbox_name))
    if is_committed.any():
        _record_outcomes(result, batch, update, is_committed)
        _record_messages(result, update, lines, is_committed)
        result.updates.append(update)
    return np.flatnonzero(~is_committed)


def _list_unconverted_currencies(metadata: StoreMetadata, update: WorkerUpdate) -> list[str]:
    """Return the currencies of `update` that have no exchange rate, up to the limit on records."""
    names = list_currencies(update.versions.histories.entries)
    if not names:
        return []
    rates, recorded = metadata.model.policy.exchange_rates, metadata.currencies
    new_names = sorted(name for name in names if name not in rates and name not in recorded)
    return new_names[: max(MAX_RECORDED_CURRENCIES - len(recorded - rates.keys()), 0)]


def _build_batch_commits(
    metadata: StoreMetadata,
    update: WorkerUpdate,
    lines: ChangeLines,
    name: str,
    positions: _Positions,
    pending_shards: set[int],
    currencies: list[str],
) -> list[tuple[Commit, Ints]]:
    """Return the commits of `update`, each with its workers. Every pending shard has one.

    Each records `currencies` in the metadata.
    """
    writes = build_writes(update, metadata.model, int(name, 16), metadata.has_updaters)
    id_periods = IdPeriods.from_entries(update.versions.entries).to_metadata()
    raised_values = id_periods | {CURRENCY_PREFIX + currency: 1 for currency in currencies}
    sequence_numbers = count()

    def build_commit(shard: int) -> Commit:
        number = next(sequence_numbers)
        return metadata.build_commit(
            shard,
            name,
            sequence_number=number,
            raised_values=raised_values,
            minimum_values=positions.minimums,
        )

    worker_shards = update.stored.addresses.shard_hash % metadata.store.shard_count
    stamps = update.stored.heads.fixed["stamp"]
    commits = list(build_commits(build_commit, stamps, writes, lines, worker_shards))
    commit_counts = Counter(commit.shard for commit, _ in commits)
    for shard in sorted(pending_shards - commit_counts.keys()):
        commits.append((build_commit(shard), writes.worker[:0]))
    is_rescored = update.find_rescored_by_redaction()
    for commit, workers in commits:
        commit.purge_old_pages = bool(update.is_redacted[workers].any())
        if update.has_unpublished_erasure[workers].any():
            commit.increments[ERASURE_COUNT_KEY] = 1
            commit.purge_old_pages = True
        if (len(workers) and not update.publish) or is_rescored[workers].any():
            commit.increments[REBUILD_COUNT_KEY] = 1
        # A commit cannot detect a conflict in another commit to its shard.
        if commit.shard in pending_shards and commit_counts[commit.shard] <= 1:
            commit.checkpoints = positions.checkpoints
    return commits


def _record_outcomes(
    result: ApplyResult, batch: Batch, update: WorkerUpdate, is_committed: Flags
) -> None:
    versions = update.versions
    events = slice(versions.event_count)
    is_committed_event = is_committed[batch.worker]
    is_erasure = versions.entries.kind[events] == ERASED
    is_new_erasure = is_erasure & update.is_newly_erased[batch.worker]
    # A routed rating was counted, and its conflicts were reported, when it was joined.
    is_reported = is_committed_event & ~versions.entries.is_routed[events]
    conflicts = find_conflicts(versions.histories, is_reported, batch.worker_ids, batch.worker)
    result.version_conflicts += conflicts
    is_reported[list_rejected_rows(conflicts)] = False
    outcomes = np.where(is_new_erasure, APPLIED, versions.outcome)[is_reported]
    counts = np.bincount(outcomes, minlength=len(OUTCOMES))
    result.outcomes.update(dict(zip(OUTCOMES, counts.tolist(), strict=True)))


def _record_messages(
    result: ApplyResult, update: WorkerUpdate, lines: ChangeLines, is_committed: Flags
) -> None:
    worker_ids = update.stored.worker_ids
    is_committed_line = is_committed[lines.worker]
    worker = lines.worker[is_committed_line]
    if len(worker):
        text = lines.text.take(is_committed_line)
        result.messages.append(Messages.from_lines(worker_ids.take(worker), text))
    erased = worker[update.has_unpublished_erasure[worker]]
    if len(erased):
        result.messages.append(Messages.create_tombstones(worker_ids.take(erased)))
