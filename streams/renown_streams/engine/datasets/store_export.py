"""A store as a log: its tasks for fitting, and all that it holds for an export."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from renown_streams.engine.join_store import scan_unnamed_ratings
from renown_streams.engine.repair import scan_erased_hashes
from renown_streams.events.entries import unpack_entries
from renown_streams.events.fields import (
    ERASED,
    ERASURE_TYPES,
    EVENT_TYPE_NAMES,
    FIELDS,
    STORED_FIELDS,
)
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.ingest.erasure_tokens import encrypt_hashes
from renown_streams.ingest.log_reader import NO_EVENTS, EventChunk
from renown_streams.ingest.mapping import EXPORT_SUBJECT, WORKER_HASH
from renown_streams.ledger.ledgers import COUNTED, UNRATED, get_field_values
from renown_streams.ledger.sharded_reader import scan_ledgers
from renown_streams.ledger.tables import build_series
from renown_streams.store.base import Store
from renown_streams.store.redaction_store import read_redactions
from renown_streams.store.shard_metadata import read_shards

_DTYPES: dict[str, pl.DataType] = {
    "time": pl.Datetime("us", "UTC"),
    "number": pl.Float64(),
    "revision": pl.Int64(),
    "names": pl.List(pl.String),
}


def read_store(store: Store) -> Iterator[EventChunk]:
    """Yield the tasks in `store` that can count under some policy, as the chunks of a log."""
    row = 0
    for ledgers in scan_ledgers(store):
        events = ledgers.take(np.isin(ledgers.status, (COUNTED, UNRATED))).events
        yield EventChunk(events, [], 0, np.arange(events.entry.size) + row)
        row += events.entry.size
    yield EventChunk(NO_EVENTS, [], 1)


def read_event_frames(store: Store, subject: str) -> Iterator[pl.DataFrame]:
    """Yield every event in `store`, and then its erasures, as frames with one schema.

    Erasures come last, so that one which happens during the export is included. Every row names
    `subject`, unless it is the default.
    """
    names = ("type", "worker_id", *STORED_FIELDS)
    schema = {name: _DTYPES.get(FIELDS[name].value_type, pl.String()) for name in names}
    schema[WORKER_HASH] = pl.String()
    labels = [] if subject == DEFAULT_SUBJECT else [pl.lit(subject).alias(EXPORT_SUBJECT)]
    stored_events = (ledgers.select_stored().events for ledgers in scan_ledgers(store))
    for events in chain(stored_events, scan_unnamed_ratings(store)):
        entries = unpack_entries(events.entry)
        columns = {name: build_series(name, entries.get_column(name)) for name in STORED_FIELDS}
        columns["worker_id"] = build_series("task_id", events.worker_id)
        for name in ("type", "revision", "record_order"):
            columns[name] = pl.Series(get_field_values(entries, name), dtype=schema[name])
        frame = pl.DataFrame(columns).match_to_schema(schema, missing_columns="insert")
        yield frame.with_columns(labels)
    hashes_by_type: dict[int, set[str]] = {kind: set() for kind in ERASURE_TYPES}
    hashes_by_type[ERASED].update(scan_erased_hashes(store))
    for key in read_redactions(store, read_shards(store)).keys:
        hashes_by_type[key[0]].add(key.hex())
    for kind, hashes in hashes_by_type.items():
        tokens = pl.Series(
            WORKER_HASH, encrypt_hashes(hashes, subject) if hashes else [], pl.String
        )
        erasures = tokens.to_frame().with_columns(type=pl.lit(EVENT_TYPE_NAMES[kind]))
        yield erasures.match_to_schema(schema, missing_columns="insert").with_columns(labels)
