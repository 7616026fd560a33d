"""Reading workers across shards."""

from collections.abc import Iterator

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_models.policy import NO_POLICY, Policy
from renown_streams.events.redactions import NO_REDACTIONS
from renown_streams.ledger.erasure_filter import ErasureFilter
from renown_streams.ledger.format.heads import Heads
from renown_streams.ledger.ledgers import Ledgers
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.native.byte_column import ByteColumn, group_rows, split_by_weight
from renown_streams.store.base import Store
from renown_streams.store.keys import HEAD_PREFIX, Keys
from renown_streams.store.shard_metadata import MODEL_KEY

_MAX_BATCH_ENTRIES = 100_000


class ShardedReader:
    """A `ReadFunction` for `store`. `model_ids` collects the active model id of each shard read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.model_ids: set[str] = set()
        self.redactions = store.redactions if isinstance(store, ErasureFilter) else NO_REDACTIONS

    def __call__(self, keys: Keys, shard_hashes: Ints) -> list[bytes]:
        order, start = group_rows(shard_hashes % self._store.shard_count, self._store.shard_count)
        shards = np.flatnonzero(np.diff(start)).tolist()
        keys_by_shard = {shard: keys[order[start[shard] : start[shard + 1]]] for shard in shards}
        results = self._store.read(keys_by_shard, MODEL_KEY)
        self.model_ids.update(model for model, _ in results.values())
        if len(shards) == 1:
            return results[shards[0]][1]
        by_shard = [value for shard in shards for value in results[shard][1]]
        return [by_shard[index] for index in order.argsort().tolist()]


def scan_heads(store: Store, shard: int) -> Iterator[Heads]:
    """Yield pages of the heads in `shard` of `store` that have a worker id. A head may repeat."""
    for keys, values in store.scan(shard, HEAD_PREFIX):
        heads = Heads.unpack(values, keys)
        yield heads.take(heads.worker_id.lengths > 0)


def scan_all_heads(store: Store) -> Iterator[Heads]:
    """Yield the pages of `scan_heads` for every shard of `store`."""
    for shard in range(store.shard_count):
        yield from scan_heads(store, shard)


def split_workers(heads: Heads, mask: Flags) -> list[Ints]:
    """Split the indices of `heads` in `mask` into batches whose ledgers fit in memory."""
    workers = np.flatnonzero(mask)
    entry_counts = heads.get_integers("entry_count")[workers]
    return [workers[rows] for rows in split_by_weight(entry_counts, _MAX_BATCH_ENTRIES)]


def read_ledgers(store: Store, worker_ids: ByteColumn, policy: Policy = NO_POLICY) -> Ledgers:
    """Read the ledgers of distinct `worker_ids` from `store`, under `policy`.

    That of an unknown or erased worker is empty.
    """
    return LoadedWorkers(ShardedReader(store), worker_ids).load_ledgers(policy)


def scan_ledgers(store: Store, policy: Policy = NO_POLICY) -> Iterator[Ledgers]:
    """Yield every ledger in `store` once, under `policy`, in batches."""
    return (loaded.load_ledgers(policy) for loaded in scan_worker_batches(store))


def scan_worker_batches(store: Store) -> Iterator[LoadedWorkers]:
    """Yield every worker in `store` once, in batches whose ledgers fit in memory."""
    seen_ids: set[bytes] = set()
    for heads in scan_all_heads(store):
        indices = dict(
            zip(heads.worker_id.to_bytes_list(), range(heads.worker_id.size), strict=True)
        )
        is_unseen = np.zeros(heads.worker_id.size, np.bool_)
        is_unseen[[index for worker, index in indices.items() if worker not in seen_ids]] = True
        seen_ids.update(indices)
        for workers in split_workers(heads, is_unseen):
            yield LoadedWorkers(ShardedReader(store), heads.worker_id.take(workers))
