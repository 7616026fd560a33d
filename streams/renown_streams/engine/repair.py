"""Store operations of recovery: reapplying erasures, and republishing workers' current state.

A *hash* identifies a worker without their id: the 32 hexadecimal digits of their key, then 8 that
select their shard. Keys omit those 8, so a hash without them applies to every shard.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Ints
from renown_models.tier_rules import build_tier_rules
from renown_streams.engine.apply import ApplyResult, apply_batch
from renown_streams.engine.commits import build_commits
from renown_streams.engine.corrections import build_erasure
from renown_streams.engine.writes import build_erasure_writes
from renown_streams.events.batch import Batch
from renown_streams.ledger.format.heads import Heads
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader, scan_all_heads
from renown_streams.native.byte_column import ByteColumn
from renown_streams.publish.change_encoder import NO_LINES
from renown_streams.scoring.worker_update import is_stale
from renown_streams.store.base import Store
from renown_streams.store.keys import HEAD_PREFIX, KEY_HASH_DIGITS, WorkerAddresses
from renown_streams.store.metadata import StoreMetadata, generate_commit_name
from renown_streams.store.shard_metadata import (
    ERASURE_COUNT_KEY,
    JOINS_PURGED_EPOCH_KEY,
    REBUILD_COUNT_KEY,
)


class PublishedState(NamedTuple):
    """The version and score that consumers should have, unless a change `is_pending`.

    If the state `is_stale`, that change will have another score, and `tier` is None.
    """

    worker_id: str
    version: int
    is_pending: bool
    task_count: int
    score: float
    low: float
    high: float
    is_stale: bool
    tier: str | None


def hash_worker_ids(worker_ids: list[str]) -> list[str]:
    """Return the 40-digit hash of each of `worker_ids`."""
    key_hashes, shard_hashes = WorkerAddresses.from_worker_ids(ByteColumn.from_texts(worker_ids))
    pairs = zip(key_hashes.tolist(), shard_hashes.tolist(), strict=True)
    return [f"{name.decode()}{shard_hash:08x}" for name, shard_hash in pairs]


def scan_erased_hashes(store: Store) -> Iterator[str]:
    """Yield the 32-digit hash of every erased worker in `store`, possibly more than once."""
    for shard in range(store.shard_count):
        for keys, values in store.scan(shard, HEAD_PREFIX):
            erased = keys[Heads.unpack(values, keys).fixed["erased"]]
            yield from (key.removeprefix(HEAD_PREFIX).decode() for key in erased.tolist())


def scan_unpublished_erasures(store: Store) -> Iterator[str]:
    """Yield the hash of each erased worker whose id `store` keeps for an `erased` change."""
    for heads in scan_all_heads(store):
        is_due = heads.fixed["erased"] & (heads.worker_id.lengths > 0)
        yield from hash_worker_ids(heads.worker_id.take(is_due).to_texts())


def find_unerased_hashes(store: Store, hashes: list[str]) -> list[str]:
    """Return the `hashes` that `store` does not mark as erased on every applicable shard."""
    hash_indices, _, heads = _read_heads(store, hashes)
    return [hashes[index] for index in np.unique(hash_indices[~heads.fixed["erased"]]).tolist()]


def erase_hashes(
    metadata: StoreMetadata, hashes: list[str], *, notify_consumers: bool = False
) -> None:
    """Mark `hashes` as erased in the store of `metadata`, whether or not the workers exist.

    Nothing is published, because consumers received the original erasure. If they have not,
    `notify_consumers` leaves a pending `erased` change for each worker that the store has.
    """
    while True:
        _, addresses, heads = _read_heads(metadata.store, hashes)
        if heads.fixed["erased"].all():
            return
        is_stored = ~heads.fixed["erased"] & (heads.worker_id.lengths > 0)
        if notify_consumers and is_stored.any():
            _erase_workers(metadata, heads.worker_id.take(is_stored))
            continue
        name = generate_commit_name()
        build_commit = partial(
            metadata.build_commit,
            name=name,
            increments={ERASURE_COUNT_KEY: 1}
            | ({REBUILD_COUNT_KEY: 1} if notify_consumers else {}),
            set_values={JOINS_PURGED_EPOCH_KEY: ""},
            purge_old_pages=True,
        )
        writes = build_erasure_writes(addresses, heads, int(name, 16))
        commits = build_commits(
            build_commit, heads.fixed["stamp"], writes, NO_LINES, addresses.shard_hash
        )
        metadata.commit([commit for commit, _ in commits])


def republish_workers(
    metadata: StoreMetadata, worker_ids: list[str], *, is_recovery: bool = False
) -> ApplyResult:
    """Write a new version of each of `worker_ids` to the outbox of the store of `metadata`.

    An unknown worker is published with the prior and no tasks. `is_recovery` marks the changes.
    """
    batch = Batch.from_worker_ids(ByteColumn.from_texts(list(dict.fromkeys(worker_ids))))
    return apply_batch(
        metadata, batch._replace(republish=True, is_recovery=is_recovery), publish=True
    )


def scan_published_states(metadata: StoreMetadata) -> Iterator[list[PublishedState]]:
    """Yield pages of the unerased workers in the store of `metadata`, possibly with repeats."""
    for page in scan_all_heads(metadata.store):
        yield _list_published_states(page, metadata)


def read_published_states(metadata: StoreMetadata, worker_ids: list[str]) -> list[PublishedState]:
    """Return the state of each unerased one of `worker_ids` in the store of `metadata`."""
    ids = ByteColumn.from_texts(worker_ids)
    heads = LoadedWorkers(ShardedReader(metadata.store), ids).heads
    return _list_published_states(heads._replace(worker_id=ids), metadata)


def _list_published_states(page: Heads, metadata: StoreMetadata) -> list[PublishedState]:
    heads = page.take(~page.fixed["erased"])
    fixed = heads.fixed
    has_stale_score = is_stale(heads, metadata.model) & (fixed["tasks"] > 0)
    is_pending = fixed["pending"] | has_stale_score
    columns = (fixed["version"], is_pending, fixed["tasks"], *fixed["estimate"].T, has_stale_score)
    values = (column.tolist() for column in columns)
    names = build_tier_rules(metadata.model).names
    tiers = map(names.__getitem__, (fixed["tier_level"] * ~has_stale_score).tolist())
    return list(map(PublishedState, heads.worker_id.to_texts(), *values, tiers))


def _erase_workers(metadata: StoreMetadata, worker_ids: ByteColumn) -> None:
    erasures = build_erasure("any").take(np.zeros(worker_ids.size, np.int64))
    apply_batch(metadata, Batch.from_events(erasures._replace(worker_id=worker_ids)), publish=False)


def _read_heads(store: Store, hashes: list[str]) -> tuple[Ints, WorkerAddresses, Heads]:
    """Read the heads of `hashes`. Return each head's index in `hashes`, address and value."""
    candidates = [
        (index, shard)
        for index, worker_hash in enumerate(hashes)
        for shard in _get_shards(worker_hash, store.shard_count)
    ]
    hash_indices, shards = np.array(candidates, np.int64).reshape(-1, 2).T.copy()
    key_hashes = np.array(
        [worker_hash[:KEY_HASH_DIGITS] for worker_hash in hashes], f"S{KEY_HASH_DIGITS}"
    )
    addresses = WorkerAddresses(key_hashes[hash_indices], shards)
    keys = addresses.get_head_keys(np.arange(len(candidates)))
    return hash_indices, addresses, Heads.unpack(ShardedReader(store)(keys, shards), keys)


def _get_shards(worker_hash: str, shard_count: int) -> list[int]:
    shard_hash = worker_hash[KEY_HASH_DIGITS:]
    return [int(shard_hash, 16) % shard_count] if shard_hash else list(range(shard_count))
