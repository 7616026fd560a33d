"""A set of redactions: the erased employers, and the tasks whose text is erased.

A redaction is a *key* of REDACTION_BYTES that contains no id: an event type's code, the hash of an
id, and a suffix.

| Event type | Hash of | Suffix |
|---|---|---|
| `employer.erased` | the employer id | the random digits of its pseudonym |
| `task.text_erased` | the task id | part of the hash of the worker id |

Sets only grow, and merge by union. If two writers give one employer different pseudonyms, the
smallest replaces the others.
"""

import re
import secrets
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from hashlib import sha256

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_streams.events.batch import Events
from renown_streams.events.entries import HAS_EXTRAS, LAYOUT, split_prefixes, unpack_entries
from renown_streams.events.fields import EMPLOYER_ERASED, TEXT_ERASED
from renown_streams.native.byte_column import ByteColumn, concat_rows

# A hash is the low bytes of the id's `hash_name`, which a batch is filtered by, and then SHA-256.
_CODE_BYTES = 4
_HASH_BYTES = 16
SUFFIX_BYTES = 8
REDACTION_BYTES = 1 + _HASH_BYTES + SUFFIX_BYTES

_PSEUDONYM_PREFIX = b"erased-"
_PSEUDONYM_BYTES = len(_PSEUDONYM_PREFIX) + 2 * SUFFIX_BYTES
_PSEUDONYM_PATTERN = re.compile(_PSEUDONYM_PREFIX + b"[0-9a-f]{%d}" % (2 * SUFFIX_BYTES))

_generate_random_suffix = partial(secrets.token_bytes, SUFFIX_BYTES)


class Redactions:
    """An immutable set of `keys`."""

    def __init__(self, keys: Iterable[bytes] = ()) -> None:
        self.keys = frozenset(keys)

    def __bool__(self) -> bool:
        return bool(self.keys)

    def union(self, keys: Iterable[bytes]) -> Redactions:
        """Return a set that also has `keys`."""
        merged = self.keys.union(keys)
        return self if len(merged) == len(self.keys) else Redactions(merged)

    def create_missing_keys(
        self, events: Events, generate_suffix: Callable[[], bytes] = _generate_random_suffix
    ) -> set[bytes]:
        """Return a key for each of the redaction `events` that this set does not cover.

        `generate_suffix` returns the digits of a new pseudonym. A pseudonym is never replaced.
        """
        entries = unpack_entries(events.entry)
        ids = entries.employer_id.take(entries.kind == EMPLOYER_ERASED).find_distinct()[0]
        hashes = _hash_ids(ids.take(~find_pseudonyms(ids)))
        keys = {
            bytes([EMPLOYER_ERASED]) + id_hash + generate_suffix()
            for id_hash in hashes
            if id_hash not in self._pseudonyms.values
        }
        is_text = entries.kind == TEXT_ERASED
        text_keys = _build_text_keys(events.worker_id.take(is_text), entries.task_id.take(is_text))
        return keys | set(text_keys).difference(self.keys)

    def find_pseudonym_replacements(self, employer_ids: ByteColumn) -> tuple[Ints, list[bytes]]:
        """Return the indices of the `employer_ids` to replace, and their pseudonyms."""
        return self._pseudonyms.look_up(employer_ids)

    def find_erased_texts(
        self, worker_ids: ByteColumn, task_ids: ByteColumn, is_shared: Flags
    ) -> Flags:
        """Return which of `task_ids` have their text erased for their one of `worker_ids`.

        A row with `is_shared` belongs to every worker of its task, so any worker's erasure applies.
        """
        is_erased = np.zeros(task_ids.size, np.bool_)
        rows, _ = self._erased_tasks.look_up(task_ids)
        keys = _build_text_keys(worker_ids.take(rows), task_ids.take(rows))
        is_erased[rows] = is_shared[rows] | np.array([key in self.keys for key in keys], np.bool_)
        return is_erased

    @cached_property
    def _pseudonyms(self) -> _IdIndex:
        """The smallest pseudonym of each employer, by their id and by their other pseudonyms."""
        pseudonyms: dict[bytes, bytes] = {}
        aliases = {}
        for id_hash, suffix in self._list_keys(EMPLOYER_ERASED):
            pseudonym = _PSEUDONYM_PREFIX + suffix.hex().encode()
            if pseudonyms.setdefault(id_hash, pseudonym) != pseudonym:
                aliases[pseudonym] = pseudonyms[id_hash]
        alias_hashes = _hash_ids(ByteColumn.from_bytes(list(aliases)))
        return _IdIndex(pseudonyms | dict(zip(alias_hashes, aliases.values(), strict=True)))

    @cached_property
    def _erased_tasks(self) -> _IdIndex:
        return _IdIndex(dict(self._list_keys(TEXT_ERASED)))

    def _list_keys(self, kind: int) -> list[tuple[bytes, bytes]]:
        """Return the hash and suffix of each key of the event type `kind`, in ascending order."""
        keys = sorted(key for key in self.keys if key[0] == kind)
        return [(key[1:-SUFFIX_BYTES], key[-SUFFIX_BYTES:]) for key in keys]


NO_REDACTIONS = Redactions()


class _IdIndex:
    """`values` by the hash of an id. Only an id whose code matches is hashed in Python."""

    def __init__(self, values: dict[bytes, bytes]) -> None:
        self.values = values
        self._codes = np.sort(np.frombuffer(b"".join(key[:_CODE_BYTES] for key in values), "<u4"))

    def look_up(self, ids: ByteColumn) -> tuple[Ints, list[bytes]]:
        """Return the indices of the `ids` that have a value, and those values."""
        if not self.values:
            return np.empty(0, np.int64), []
        codes = ids.compute_hashes().astype("<u4")
        rows = np.flatnonzero(self._codes[self._codes[:-1].searchsorted(codes)] == codes)
        distinct_ids, index = ids.take(rows).find_distinct()
        values = np.array([self.values.get(key) for key in _hash_ids(distinct_ids)], object)[index]
        is_found = values.astype(np.bool_)
        return rows[is_found], values[is_found].tolist()


class RedactionCollector:
    """The redactions of a log: its redaction events, and the `keys` of an export."""

    def __init__(self) -> None:
        self.keys: set[bytes] = set()
        self._parts: list[Events] = []

    @property
    def event_count(self) -> int:
        return sum(events.entry.size for events in self._parts)

    def extract_events(self, events: Events) -> Events:
        """Collect the redactions among `events`, and return the other events."""
        is_redaction = find_redaction_events(events)
        if not is_redaction.any():
            return events
        self._parts.append(Events(*(concat_rows(column.take(is_redaction)) for column in events)))
        return events.take(np.flatnonzero(~is_redaction))

    def create_missing_keys(
        self, known: Redactions, generate_suffix: Callable[[], bytes] = _generate_random_suffix
    ) -> set[bytes]:
        """Return the result of `Redactions.create_missing_keys` for `known` with `keys` added."""
        if not self._parts:
            return set()
        events = Events.concatenate(self._parts)
        return known.union(self.keys).create_missing_keys(events, generate_suffix)


def find_redaction_events(events: Events) -> Flags:
    """Return which `events` are redactions. No ledger or join record stores one."""
    content = split_prefixes(events.entry)[2]
    kinds = content.data[content.first + LAYOUT["size"].itemsize] % HAS_EXTRAS
    is_redaction: Flags = (kinds == EMPLOYER_ERASED) | (kinds == TEXT_ERASED)
    return is_redaction


def find_pseudonyms(employer_ids: ByteColumn) -> Flags:
    """Return which `employer_ids` have the form of a pseudonym."""
    is_pseudonym: Flags = employer_ids.lengths == _PSEUDONYM_BYTES
    if is_pseudonym.any():
        prefixes = employer_ids.to_records(np.dtype(f"S{len(_PSEUDONYM_PREFIX)}"))
        rows = np.flatnonzero(is_pseudonym & (prefixes == _PSEUDONYM_PREFIX))
        is_pseudonym[:] = False
        candidates = employer_ids.take(rows).to_bytes_list()
        is_pseudonym[rows] = [bool(_PSEUDONYM_PATTERN.fullmatch(text)) for text in candidates]
    return is_pseudonym


def _hash_ids(ids: ByteColumn) -> list[bytes]:
    """Stores contain these hashes, so this function must never change."""
    codes = ByteColumn.from_records(ids.compute_hashes().astype("<u4")).to_bytes_list()
    return [
        code + sha256(value).digest()[: _HASH_BYTES - _CODE_BYTES]
        for code, value in zip(codes, ids.to_bytes_list(), strict=True)
    ]


def _build_text_keys(worker_ids: ByteColumn, task_ids: ByteColumn) -> list[bytes]:
    return [
        bytes([TEXT_ERASED]) + task_hash + worker_hash[-SUFFIX_BYTES:]
        for task_hash, worker_hash in zip(_hash_ids(task_ids), _hash_ids(worker_ids), strict=True)
    ]
