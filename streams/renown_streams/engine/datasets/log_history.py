"""A log as the tasks that a store would hold after replaying it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Ints
from renown_models.errors import RenownError
from renown_models.history import History
from renown_models.policy import NO_POLICY, Policy
from renown_models.scale import RatingScales
from renown_streams.engine.repair import hash_worker_ids
from renown_streams.engine.task_groups import group_by_task
from renown_streams.engine.unmatched_ratings import describe_unmatched
from renown_streams.events.batch import Batch, Events
from renown_streams.events.redactions import (
    NO_REDACTIONS,
    SUFFIX_BYTES,
    RedactionCollector,
    Redactions,
    find_redaction_events,
)
from renown_streams.ingest.log_reader import NO_EVENTS, EventChunk, read_logs
from renown_streams.ingest.mapping import PLAIN, Mapping
from renown_streams.ingest.spool import Spool
from renown_streams.ledger.conflicts import Conflict
from renown_streams.ledger.ledgers import Ledgers, resolve_ledgers_and_conflicts
from renown_streams.ledger.redaction import redact_entries
from renown_streams.ledger.tables import build_task_history
from renown_streams.native.byte_column import ByteColumn, concat_rows
from renown_streams.routing.joins import join_log
from renown_streams.store.keys import KEY_HASH_DIGITS

_ROW = np.dtype(np.int64)


class ResolvedLog(NamedTuple):
    """The tasks that count, the conflicts, and the number of ratings that have no worker.

    `row` increases with the position in the log of each task, or of its rating if it has parts.
    """

    tasks: Ledgers
    row: Ints
    conflicts: list[Conflict]
    unmatched_count: int = 0


class _LogErasures:
    """The hashes of an export's erased workers, and a log's redactions."""

    def __init__(self) -> None:
        self.worker_hashes: set[str] = set()
        self._collector = RedactionCollector()

    def extract(self, chunk: EventChunk) -> EventChunk:
        """Collect the erasures of `chunk`, and return it without its redaction events."""
        self.worker_hashes.update(chunk.erasures.hashes)
        self._collector.keys.update(chunk.erasures.redaction_keys)
        rows = chunk.rows[~find_redaction_events(chunk.events)]
        return chunk._replace(events=self._collector.extract_events(chunk.events), rows=rows)

    @cached_property
    def redactions(self) -> Redactions:
        """Those of the whole log. Pseudonyms are numbered, so that a fit is reproducible."""
        suffixes = (number.to_bytes(SUFFIX_BYTES) for number in count())
        new_keys = self._collector.create_missing_keys(NO_REDACTIONS, partial(next, suffixes))
        return Redactions(self._collector.keys | new_keys)


def load_history(
    paths: Sequence[Path],
    scales: RatingScales,
    mapping: Mapping = PLAIN,
    on_chunk: Callable[[EventChunk], None] | None = None,
) -> History:
    """Read the logs at `paths` as a history. `scales` and `mapping` are as in
    `read_logs`.

    `on_chunk` receives each chunk. Without it, a rejected row raises RenownError.
    """
    chunks = read_logs(paths, scales, mapping)
    return build_task_history(resolve_log(chunks, on_chunk).tasks, scales)


def resolve_log(
    chunks: Iterable[EventChunk],
    on_chunk: Callable[[EventChunk], None] | None = None,
    policy: Policy = NO_POLICY,
) -> ResolvedLog:
    """Resolve duplicates, revisions, voids, restores and erasures in `chunks` as a store would.

    `on_chunk` receives each chunk, and a warning of unmatched ratings. Without it, a rejected row
    raises RenownError. `policy`
    decides which tasks count.
    """
    erasures = _LogErasures()
    all_chunks = list(_observe_chunks(chunks, on_chunk, erasures))
    events = Events.concatenate([NO_EVENTS, *(chunk.events for chunk in all_chunks)])
    joined = join_log(events, erasures.redactions)
    if on_chunk:
        on_chunk(build_unmatched_warning(joined.unmatched_count))
    events = joined.events
    worker_ids, worker = events.worker_id.find_distinct()
    # A history has its workers in order of id.
    id_order = np.argsort(np.array(worker_ids.to_bytes_list(), object))
    batch = Batch(worker_ids.take(id_order), id_order.argsort()[worker], events.entry)
    rows = np.concatenate([np.empty(0, np.int64), *(chunk.rows for chunk in all_chunks)])
    resolved = _resolve_batch(batch, rows[joined.source], erasures, policy)
    return resolved._replace(
        conflicts=joined.conflicts + resolved.conflicts, unmatched_count=joined.unmatched_count
    )


def resolve_log_in_parts(
    chunks: Iterable[EventChunk], on_chunk: Callable[[EventChunk], None], policy: Policy = NO_POLICY
) -> Iterator[ResolvedLog]:
    """Like `resolve_log`, for a few workers at a time, in bounded memory."""
    erasures = _LogErasures()
    with closing(Spool()) as spool, closing(Spool()) as routed:
        for chunk in _observe_chunks(chunks, on_chunk, erasures):
            spool.add(_add_row_numbers(chunk.events, chunk.rows))
        task_groups = group_by_task(spool.read_batches(), _ROW.itemsize)
        unmatched_count = 0
        for events in task_groups if spool.has_unnamed_events else ():
            rows, entries = events.entry.split(_ROW.itemsize)
            joined = join_log(events._replace(entry=entries), erasures.redactions)
            routed.add(_add_row_numbers(joined.events, rows.to_records(_ROW)[joined.source]))
            unmatched_count += joined.unmatched_count
            no_tasks = _resolve_batch(Batch.from_events(NO_EVENTS), joined.source, erasures, policy)
            yield no_tasks._replace(
                conflicts=joined.conflicts, unmatched_count=joined.unmatched_count
            )
        on_chunk(build_unmatched_warning(unmatched_count))
        for batch in (routed if spool.has_unnamed_events else spool).read_batches():
            rows, entries = batch.entry.split(_ROW.itemsize)
            yield _resolve_batch(
                batch._replace(entry=entries), rows.to_records(_ROW), erasures, policy
            )


def build_unmatched_warning(count: int) -> EventChunk:
    """Return a chunk with no events, which warns of `count` unmatched ratings unless that is 0."""
    return EventChunk(NO_EVENTS, [], 1, warnings=[describe_unmatched(count)] if count else [])


def _add_row_numbers(events: Events, rows: Ints) -> Events:
    return events._replace(entry=concat_rows(ByteColumn.from_records(rows), events.entry))


def _observe_chunks(
    chunks: Iterable[EventChunk],
    on_chunk: Callable[[EventChunk], None] | None,
    erasures: _LogErasures,
) -> Iterator[EventChunk]:
    for chunk in chunks:
        (on_chunk or _raise_first_rejection)(chunk)
        yield erasures.extract(chunk)


def _resolve_batch(batch: Batch, rows: Ints, erasures: _LogErasures, policy: Policy) -> ResolvedLog:
    packed = redact_entries(erasures.redactions, batch.worker_ids, batch.worker, batch.entry).packed
    ledgers, conflicts = resolve_ledgers_and_conflicts(
        batch.worker_ids, batch.worker, packed, policy
    )
    counted = ledgers.select_counted()
    if erased_hashes := erasures.worker_hashes:
        hashes = hash_worker_ids(counted.worker_ids.to_texts())
        is_retained = np.array(
            [hashed[:KEY_HASH_DIGITS] not in erased_hashes for hashed in hashes], np.bool_
        )
        counted = counted.take(is_retained[counted.worker])
    return ResolvedLog(counted, rows[counted.source], conflicts)


def _raise_first_rejection(chunk: EventChunk) -> None:
    if chunk.rejected_rows:
        raise RenownError(str(chunk.rejected_rows[0]))
