"""Finding the workers to update after a backfill or a change of model or filter version."""

from collections.abc import Iterator

from renown_streams.events.batch import Batch
from renown_streams.ledger.sharded_reader import scan_heads, split_workers
from renown_streams.native.byte_column import ByteColumn
from renown_streams.scoring.worker_update import is_stale
from renown_streams.store.metadata import StoreMetadata


def scan_outdated_workers(
    metadata: StoreMetadata, shard: int, *, include_pending: bool
) -> Iterator[Batch]:
    """Yield event-free batches of the workers in `shard` whose state is stale for `metadata`.

    If `include_pending`, include workers with a pending change. Each scanned page also yields an
    empty batch, so that the caller regains control during a long scan.
    """
    for heads in scan_heads(metadata.store, shard):
        yield Batch.from_worker_ids(ByteColumn.from_bytes([]))
        is_outdated = is_stale(heads, metadata.model) | (heads.fixed["pending"] & include_pending)
        for workers in split_workers(heads, is_outdated):
            yield Batch.from_worker_ids(heads.worker_id.take(workers))
