"""Detecting events with a UUID that the store has in another spelling.

Ids are stored as they arrive, so two spellings would be two workers, tasks or employers. The
store's metadata lists the spellings that each field has had. While a field has had only one, no
id is looked up.
"""

from collections import deque
from itertools import islice
from typing import NamedTuple

import numpy as np

from renown_models.errors import RenownError
from renown_streams.events.batch import Events
from renown_streams.events.entries import Entries, unpack_entries
from renown_streams.events.fields import ERASURE_TYPES
from renown_streams.events.rejections import Rejection, RejectionCode, Rejections
from renown_streams.ingest.id_checks import (
    ID_FIELDS,
    get_ids,
    list_checked_fields,
    list_distinct_spellings,
)
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.spool import Spool
from renown_streams.ingest.validation.uuids import (
    SPELLINGS,
    format_uuid,
    list_spellings,
    parse_uuids,
)
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader, read_ledgers, scan_all_heads
from renown_streams.native.byte_column import ByteColumn, Records
from renown_streams.store.base import Store
from renown_streams.store.shard_metadata import ShardMetadata

_KEYS = {
    (name, spelling): f"uuid_spelling:{name}:{spelling}"
    for name in ID_FIELDS
    for spelling in range(len(SPELLINGS))
}
_SAMPLED_KEY = "uuid_spelling:sampled"
_SAMPLE_WORKER_COUNT = 200
# More than the events of the two batches that an updater may have read and not yet stored.
_MAX_RECENT_UUIDS = 500_000
_MIN_RECENT_ARRAY_SIZE = 200


class SpellingConflict(NamedTuple):
    """The UUID `value` of `field` arrived in `spelling`, and is known in `known_spelling`."""

    field: str
    value: bytes
    spelling: int
    known_spelling: int

    @property
    def rejection(self) -> Rejection:
        """The rejection of the event, which has no value from it."""
        message = (
            f"is a UUID in {SPELLINGS[self.spelling]} that the store has in "
            f"{SPELLINGS[self.known_spelling]}: {self._remedy}"
        )
        return Rejection(self.field, RejectionCode.AMBIGUOUS_ID, message)

    @property
    def _remedy(self) -> str:
        option = f"--id-type {self.field}"
        if self.known_spelling:
            return f"write it as the store does, or give {option}=text if they are two ids"
        return f"give {option}=uuid to read it in lower case, or {option}=text if they are two ids"

    def __str__(self) -> str:
        given, known = (format_uuid(self.value, s) for s in (self.spelling, self.known_spelling))
        return f"the {self.field} {given} is a UUID that the store has as {known}: {self._remedy}"


class SpellingGuard:
    """Compares events with a store and with recent events, in the fields that `mapping` checks."""

    def __init__(self, mapping: Mapping) -> None:
        self._checked_fields = list_checked_fields(mapping)
        self._spellings: dict[str, set[int]] = {name: set() for name in ID_FIELDS}
        self._is_sampled = False
        self._recent: dict[str, deque[Records]] = {name: deque() for name in ID_FIELDS}
        self._recent_counts = dict.fromkeys(ID_FIELDS, 0)

    @property
    def is_mixed(self) -> bool:
        """Whether a checked field has had several spellings, so that checks read the store."""
        return any(len(self._spellings[name]) > 1 for name in self._checked_fields)

    def restore(self, shard: ShardMetadata) -> None:
        """Load the spellings that any writer has saved in `shard`."""
        self._is_sampled |= shard.has_key(_SAMPLED_KEY)
        for (name, spelling), key in _KEYS.items():
            if shard.has_key(key):
                self._spellings[name].add(spelling)

    def get_unsaved_metadata(self, shard: ShardMetadata) -> dict[str, str]:
        """Return the metadata values for the spellings that `shard` lacks."""
        keys = [key for (name, index), key in _KEYS.items() if index in self._spellings[name]]
        keys += [_SAMPLED_KEY] * self._is_sampled
        return {key: "1" for key in keys if not shard.has_key(key)}

    def observe(self, events: Events) -> None:
        """Add the spellings in `events`, without checking them."""
        self._add_spellings(events.worker_id, unpack_entries(events.entry))

    def find_rejections(self, store: Store, events: Events) -> Rejections:
        """Return the result of `find_conflicts` for `store` and `events` as rejections."""
        conflicts = self.find_conflicts(store, events)
        return {row: conflict.rejection for row, conflict in conflicts.items()}

    def find_conflicts(self, store: Store, events: Events) -> dict[int, SpellingConflict]:
        """Return the conflicts of `events` with `store` by row. An erasure has none."""
        entries = unpack_entries(events.entry)
        conflicts: dict[int, SpellingConflict] = {}
        for name in ID_FIELDS:
            rows, records = parse_uuids(get_ids(name, events.worker_id, entries))
            if not len(rows):
                continue
            self._sample_store(store)
            spellings = self._spellings[name].union(list_distinct_spellings(records))
            if name in self._checked_fields and len(spellings) > 1:
                stored = _read_uuids(store, name, events.worker_id.take(rows).find_distinct()[0])
                found = _compare_uuids(name, records, np.concatenate([stored, *self._recent[name]]))
                indices = [i for i in found if entries.kind[rows[i]] not in ERASURE_TYPES]
                conflicts = {int(rows[index]): found[index] for index in indices} | conflicts
                records = np.delete(records, indices)
            self._spellings[name].update(list_distinct_spellings(records))
            self._add_recent(name, records)
        return conflicts

    def check_spool(self, store: Store, spool: Spool) -> None:
        """Raise RenownError for a conflict with `store` in `spool`, whose events were observed."""
        if any(self._spellings.values()):
            self._sample_store(store)
        for batch in spool.read_batches() if self.is_mixed else ():
            events = Events(batch.worker_ids.take(batch.worker), batch.entry)
            for conflict in self.find_conflicts(store, events).values():
                raise RenownError(str(conflict))

    def _add_spellings(self, worker_ids: ByteColumn, entries: Entries) -> None:
        for name in ID_FIELDS:
            _, records = parse_uuids(get_ids(name, worker_ids, entries))
            self._spellings[name].update(list_distinct_spellings(records))

    def _sample_store(self, store: Store) -> None:
        """Learn the spellings of a store that an earlier release wrote, once."""
        if self._is_sampled:
            return
        for heads in islice((page for page in scan_all_heads(store) if page.worker_id.size), 1):
            workers = heads.worker_id.find_distinct()[0]
            sample = workers.take(np.arange(min(workers.size, _SAMPLE_WORKER_COUNT)))
            self._add_spellings(workers, read_ledgers(store, sample).entries)
        self._is_sampled = True

    def _add_recent(self, name: str, records: Records) -> None:
        recent = self._recent[name]
        while self._recent_counts[name] > _MAX_RECENT_UUIDS:
            self._recent_counts[name] -= len(recent.popleft())
        # Merging small arrays bounds their number.
        is_small = bool(recent) and len(recent[-1]) < _MIN_RECENT_ARRAY_SIZE
        recent.append(np.concatenate([recent.pop(), records]) if is_small else records)
        self._recent_counts[name] += len(records)


def find_stored_spellings(store: Store, worker_ids: ByteColumn) -> list[str]:
    """Return the spellings of `worker_ids` of which `store` has an event or an erasure."""
    loaded = LoadedWorkers.from_ids(ShardedReader(store), list_spellings(worker_ids))
    return loaded.worker_ids.take(loaded.heads.fixed["stamp"] != 0).to_texts()


def _read_uuids(store: Store, name: str, worker_ids: ByteColumn) -> Records:
    """Return the stored UUIDs of the field `name` that could affect the `worker_ids`."""
    if name == "worker_id":
        return parse_uuids(ByteColumn.from_texts(find_stored_spellings(store, worker_ids)))[1]
    return parse_uuids(read_ledgers(store, worker_ids).entries.get_column(name))[1]


def _compare_uuids(name: str, records: Records, known: Records) -> dict[int, SpellingConflict]:
    """Return the conflicts of `records` with `known` and with earlier `records`, by index."""
    halves = np.dtype([("high", "i8"), ("low", "i8"), ("spelling", "u1")])
    known = known[np.isin(known.view(halves)["low"], records.view(halves)["low"])]
    spellings: dict[bytes, set[int]] = {}
    for value, spelling in set(known.tolist()):
        spellings.setdefault(value, set()).add(spelling)
    return {
        index: SpellingConflict(name, value, spelling, min(spellings[value]))
        for index, (value, spelling) in enumerate(records.tolist())
        if spelling not in spellings.setdefault(value, {spelling})
    }
