"""Read a store's scores as plain values that tests can compare."""

from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader
from renown_streams.native.byte_column import ByteColumn
from renown_streams.routing.join_records import JoinRecords
from renown_streams.scoring.current_scores import scan_current_scores
from renown_streams.store.base import Store
from renown_streams.store.keys import CHUNK_PREFIX, HEAD_PREFIX, JOIN_PREFIX
from renown_streams.store.metadata import StoreMetadata


def read_stored_scores(metadata: StoreMetadata) -> dict[str, tuple]:
    """Return score, low, high and task count of each worker with tasks in `metadata`'s store."""
    return {
        worker: (*estimate, task_count)
        for page in scan_current_scores(metadata)
        for worker, estimate, task_count in zip(
            page.worker_ids.to_texts(), page.estimate.tolist(), page.tasks.tolist(), strict=True
        )
        if task_count
    }


def read_stored_bytes(store: Store) -> bytes:
    """Return the values of all heads, ledger chunks and join records in `store`, concatenated."""
    return b"".join(
        value
        for shard in range(store.shard_count)
        for prefix in (CHUNK_PREFIX, HEAD_PREFIX, JOIN_PREFIX)
        for _, values in store.scan(shard, prefix)
        for value in values
    )


def find_erased_workers_in_joins(store: Store) -> list[str]:
    """Return the erased workers whom a join record of `store` still lists."""
    listed = set()
    for shard in range(store.shard_count):
        for keys, values in store.scan(shard, JOIN_PREFIX):
            records = JoinRecords.unpack(ByteColumn.from_bytes(values), keys)
            listed.update(records.workers.values.to_texts())
    worker_ids = ByteColumn.from_texts(sorted(listed))
    is_erased = LoadedWorkers(ShardedReader(store), worker_ids).heads.fixed["erased"]
    return worker_ids.take(is_erased).to_texts()
