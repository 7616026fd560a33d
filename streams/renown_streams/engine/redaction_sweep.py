"""Applying a store's redactions to what it held before them.

Every commit expects the digest of the set that its writer applies, so one scan of the store after
the set has grown is sufficient.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from renown_streams.engine.apply import apply_batch
from renown_streams.engine.join_store import redact_join_records, route_events
from renown_streams.events.batch import Batch, Events
from renown_streams.events.entries import unpack_entries
from renown_streams.events.redactions import find_pseudonyms
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.redaction import redact_entries
from renown_streams.ledger.sharded_reader import scan_worker_batches
from renown_streams.store.metadata import StoreMetadata
from renown_streams.store.shard_metadata import SWEPT_REDACTIONS_KEY, ShardMetadata


def needs_redaction_sweep(shards: list[ShardMetadata]) -> bool:
    """Return whether a ledger or a join record on `shards` may lack a redaction."""
    digests = {shard.redactions_digest for shard in shards}
    return len(digests | {shard.swept_redactions_digest for shard in shards}) > 1


def sweep_redactions(metadata: StoreMetadata) -> Iterator[bool]:
    """Redact the ledgers and join records of `metadata`, yielding True after each batch.

    `metadata.add_redactions` must have given every shard the same set. If it grows meanwhile, the
    sweep continues, and another is then due. A worker whose score moves, as under a model that
    reads text, is left pending.
    """
    values = {SWEPT_REDACTIONS_KEY: metadata.shards[0].redactions_digest}
    for workers in scan_worker_batches(metadata.store):
        events = _select_affected_events(metadata, workers)
        if events.entry.size:
            metadata.run_with_latest_redactions(partial(_repeat_events, events))
        yield True
    yield from redact_join_records(metadata)
    metadata.run_with_latest_redactions(
        lambda latest: latest.update_metadata(set_values=values, purge_old_pages=True)
    )


def _repeat_events(events: Events, metadata: StoreMetadata) -> None:
    """A writer redacts each ledger that it loads, and it loads that of a repeated event."""
    events = Events.concatenate([events, route_events(metadata, events).events])
    apply_batch(metadata, Batch.from_events(events), publish=False)


def _select_affected_events(metadata: StoreMetadata, workers: LoadedWorkers) -> Events:
    """Return the stored events of `workers` that redaction changes, or that a join record needs."""
    worker, packed = workers.load_entries()
    packed, is_affected = redact_entries(metadata.redactions, workers.worker_ids, worker, packed)
    if metadata.has_joins:
        is_affected |= find_pseudonyms(unpack_entries(packed).employer_id)
    return Events(workers.worker_ids.take(worker), packed).take(np.flatnonzero(is_affected))
