"""Finding the stored events that an erasure covers, for an export or a preview."""

from collections.abc import Iterator

import numpy as np

from renown_models.arrays import Flags
from renown_streams.events.batch import Events
from renown_streams.events.entries import unpack_entries
from renown_streams.ingest.validation.uuids import list_spellings
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.redaction import find_employer_rows
from renown_streams.ledger.sharded_reader import ShardedReader, scan_worker_batches
from renown_streams.native.byte_column import ByteColumn, concat_rows
from renown_streams.routing.join_records import Items, JoinRecords
from renown_streams.store.base import Store
from renown_streams.store.keys import JOIN_PREFIX
from renown_streams.store.shard_metadata import read_shards

NO_EVENTS = Events(ByteColumn.create_empty(0), ByteColumn.create_empty(0))


def find_employer_events(store: Store, employer_id: str) -> Events:
    """Return every event in `store` that has `employer_id` in any spelling, current or not.

    An event with no employer is included if another event of its task has that one.
    """
    employer_ids = list_spellings(ByteColumn.from_texts([employer_id]))
    parts = [NO_EVENTS]
    for worker_ids, (worker, packed) in _scan_entries(store):
        entries = unpack_entries(packed)
        has_employer = np.any([entries.employer_id.equals(name) for name in employer_ids], axis=0)
        mask = find_employer_rows(worker, entries, has_employer)
        parts.append(_copy_events(worker_ids.take(worker), packed, mask))
    return Events.concatenate(parts)


def find_worker_events(store: Store, worker_ids: list[str]) -> Events:
    """Return every event of the distinct `worker_ids` in `store`."""
    workers = LoadedWorkers.from_ids(ShardedReader(store), worker_ids)
    worker, packed = workers.load_entries()
    return Events(workers.worker_ids.take(worker), packed)


def find_task_events(store: Store, worker_ids: list[str], task_ids: list[str]) -> Events:
    """Return the events of `task_ids` in `store` that are those of `worker_ids`, or unmatched."""
    parts = [find_worker_events(store, worker_ids)]
    for no_ids, (record, packed) in _scan_unmatched_ratings(store):
        parts.append(_select_tasks(Events(no_ids.take(record), packed), task_ids))
    return _select_tasks(Events.concatenate(parts), task_ids)


def _select_tasks(events: Events, task_ids: list[str]) -> Events:
    stored_ids = unpack_entries(events.entry).task_id
    return _copy_events(*events, np.any([stored_ids.equals(name) for name in task_ids], axis=0))


def _copy_events(worker_ids: ByteColumn, packed: ByteColumn, mask: Flags) -> Events:
    """Copy the rows in `mask`, so that the buffers of the others can be freed."""
    return Events(concat_rows(worker_ids.take(mask)), concat_rows(packed.take(mask)))


def _scan_entries(store: Store) -> Iterator[tuple[ByteColumn, Items]]:
    """Yield worker ids and their entries, and then the pages of `_scan_unmatched_ratings`."""
    for workers in scan_worker_batches(store):
        yield workers.worker_ids, Items(*workers.load_entries())
    yield from _scan_unmatched_ratings(store)


def _scan_unmatched_ratings(store: Store) -> Iterator[tuple[ByteColumn, Items]]:
    """Yield an empty worker id for each join record, and the ratings that no ledger has."""
    has_joins = any(shard.has_joins for shard in read_shards(store))
    for shard in range(store.shard_count * has_joins):
        for keys, values in store.scan(shard, JOIN_PREFIX):
            fixed, _, ratings = JoinRecords.unpack(ByteColumn.from_bytes(values), keys)
            rows = np.flatnonzero(fixed["worker_count"][ratings.record] == 0)
            yield ByteColumn.create_empty(len(keys)), ratings.take(rows)
