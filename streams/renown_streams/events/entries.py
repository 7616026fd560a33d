"""A ledger entry: one event about one task, with every field that it has, as bytes.

An entry is LAYOUT, then the covariates (three floats, or nothing), the task id, the employer, the
category, the skills (distinct, sorted and joined by `|`) and the text. With the bit HAS_EXTRAS in
its kind, the length of its extras and the extras come first, just after LAYOUT. Format 1 had none,
so its entries are read as they are. Equal content gives equal bytes.

Since format 4, an entry may follow a prefix that says how it arrived, which is not its content.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Bytes, Flags, Floats, Ints, compute_offsets
from renown_models.compiled import kernel
from renown_streams.events.extra_fields import pack_extras, read_extra_field
from renown_streams.events.fields import EVENT_TYPES, FIELDS
from renown_streams.native.byte_column import ByteColumn, concat_rows
from renown_streams.native.intrinsics import load_int64
from renown_streams.native.timestamps import NO_TIME

FINAL_REVISION = 2**63 - 1
NO_ORDER = -1
SKILL_SEPARATOR = ord("|")
HAS_EXTRAS = 0x80

LAYOUT = np.dtype(
    [
        ("size", "<u4"),
        ("kind", "u1"),
        ("revision", "<i8"),
        ("completed_at", "<i8"),
        ("rating", "<f8"),
        ("covariates", "u1"),
        ("task_id", "u1"),
        ("employer_id", "u1"),
        ("category", "u1"),
        ("skills", "<u2"),
    ]
)
_LENGTH_FIELDS = ("covariates", "task_id", "employer_id", "category", "skills")
_COVARIATES = ("amount", "hours", "hourly_rate")
_COVARIATE_VALUES = np.dtype([("values", "<f8", len(_COVARIATES))])
_EXTRAS_LENGTH = np.dtype("<u4")
# `marker` is in the position of an entry's size, which is always greater.
_PREFIX = np.dtype([("marker", "<u4"), ("record_order", "<i8")])
_PREFIX_BYTES = _PREFIX.itemsize
_ROUTED_MARKER = 1
_IS_CORRECTION = np.array([event_type.is_correction for event_type in EVENT_TYPES.values()])


class Entries(NamedTuple):
    """Entries as columns. `kind` is the event type's code. Times are microseconds since 1970.

    A null is NaN in a number, NO_TIME in a time, NO_ORDER in `record_order`, and empty in a text.
    The last two columns are not stored: a policy sets them.
    """

    kind: Bytes
    revision: Ints
    record_order: Ints
    is_routed: Flags  # it is a worker's copy of a rating that named no worker
    at: Ints  # the time at which it is folded: `rated_at`, or else `completed_at`
    completed_at: Ints
    rating: Floats
    covariates: Floats  # (rows, 3): amount, hours and hourly rate
    task_id: ByteColumn
    employer_id: ByteColumn
    category: ByteColumn
    skills: ByteColumn
    text: ByteColumn
    extras: ByteColumn
    weight: Floats  # 0 if the task is ignored
    is_imputed: Flags  # `rating` is the policy's

    @staticmethod
    def from_columns(columns: Mapping[str, Any]) -> Entries:
        """Build entries from `columns` by field name. Fields that have a tag are optional."""
        extras = pack_extras(columns, len(columns["type"]))
        return Entries(
            columns["type"],
            columns["revision"],
            columns["record_order"],
            np.zeros(extras.size, np.bool_),
            _compute_fold_times(columns["completed_at"], extras),
            columns["completed_at"],
            columns["rating"],
            np.column_stack([columns[name] for name in _COVARIATES]),
            columns["task_id"],
            columns["employer_id"],
            columns["category"],
            columns["skills"],
            columns["text"],
            extras,
            *_create_policy_columns(extras.size),
        )

    def take(self, rows: Ints | Flags) -> Entries:
        """Select `rows`, by index or by mask."""
        columns: list[Any] = [
            column.take(rows) if isinstance(column, ByteColumn) else column[rows] for column in self
        ]
        return Entries(*columns)

    @property
    def is_correction(self) -> Flags:
        """Which entries are voids, restores, withdrawals or erasures."""
        return _IS_CORRECTION[self.kind]

    def get_column(self, name: str) -> Any:
        """Return the column of the stored field `name`."""
        if FIELDS[name].tag:
            return read_extra_field(self.extras, name)
        if name in _COVARIATES:
            return self.covariates[:, _COVARIATES.index(name)].copy()
        return self.kind if name == "type" else getattr(self, name)

    def drop_extras(self) -> Entries:
        """Return these entries with every tagged field null."""
        return self._replace(extras=ByteColumn.create_empty(len(self.kind)))


def pack_entries(entries: Entries) -> ByteColumn:
    """Serialize each of `entries`."""
    is_present = ~np.isnan(entries.covariates)
    has_covariates: Flags = is_present[:, 0] | is_present[:, 1] | is_present[:, 2]
    parts = [
        ByteColumn.from_records(_canonicalize_floats(entries.covariates)).keep_where(
            has_covariates
        ),
        *(getattr(entries, name) for name in (*_LENGTH_FIELDS[1:], "text")),
    ]
    headers = np.empty(len(has_covariates), LAYOUT)
    for name in ("kind", "revision", "completed_at"):
        headers[name] = getattr(entries, name)
    headers["rating"] = _canonicalize_floats(entries.rating)
    for name, part in zip(_LENGTH_FIELDS, parts, strict=False):
        headers[name] = part.lengths
    has_extras = entries.extras.lengths > 0
    if has_extras.any():
        headers["kind"][has_extras] |= HAS_EXTRAS
        length = ByteColumn.from_records(entries.extras.lengths.astype(_EXTRAS_LENGTH))
        parts = [length.keep_where(has_extras), entries.extras, *parts]
    headers["size"] = sum((part.lengths for part in parts), start=LAYOUT.itemsize)
    prefixes = _pack_prefixes(entries.record_order, entries.is_routed)
    return concat_rows(prefixes, ByteColumn.from_records(headers), *parts)


def mark_as_routed(packed: ByteColumn) -> ByteColumn:
    """Return the entries in `packed` with `is_routed` set."""
    record_order, _, content = split_prefixes(packed)
    return concat_rows(_pack_prefixes(record_order, np.ones(packed.size, np.bool_)), content)


def split_prefixes(packed: ByteColumn) -> tuple[Ints, Flags, ByteColumn]:
    """Return `record_order`, `is_routed` and the content of each entry in `packed`."""
    prefixes = packed.to_records(_PREFIX)
    has_prefix = prefixes["marker"] <= _ROUTED_MARKER
    record_order = np.where(has_prefix, prefixes["record_order"], NO_ORDER)
    content = packed._replace(first=packed.first + _PREFIX_BYTES * has_prefix)
    return record_order, prefixes["marker"] == _ROUTED_MARKER, content


def unpack_entries(packed: ByteColumn) -> Entries:
    """Deserialize the entries in `packed`. Text columns share its buffer."""
    record_order, is_routed, content = split_prefixes(packed)
    headers = content.to_records(LAYOUT)
    kind, revision, completed_at, rating = (
        headers[name].copy() for name in ("kind", "revision", "completed_at", "rating")
    )
    rest = content.split(LAYOUT.itemsize)[1]
    extras = rest._replace(end=rest.first)
    has_extras = kind >= HAS_EXTRAS
    if has_extras.any():
        kind[has_extras] -= HAS_EXTRAS
        length = rest.keep_where(has_extras).to_records(_EXTRAS_LENGTH)
        _, extras, rest = rest.split(_EXTRAS_LENGTH.itemsize * has_extras, length)
    numbers, task_id, employer, category, skills, text = rest.split(
        *(headers[n] for n in _LENGTH_FIELDS)
    )
    covariates = numbers.to_records(_COVARIATE_VALUES)["values"]
    covariates[headers["covariates"] == 0] = np.nan
    texts = (task_id, employer, category, skills, text, extras)
    times = (_compute_fold_times(completed_at, extras), completed_at)
    numeric = (kind, revision, record_order, is_routed, *times, rating, covariates)
    return Entries(*numeric, *texts, *_create_policy_columns(packed.size))


def split_entries(ledgers: ByteColumn, counts: Ints) -> ByteColumn:
    """Split `ledgers`, which hold `counts` entries each, into entries."""
    first = np.empty(counts.sum(), np.int64)
    entries = ByteColumn(ledgers.data, first, np.empty_like(first))
    _locate_entries(ledgers, counts, entries)
    return entries


def split_skill_lists(joined: ByteColumn) -> tuple[Ints, ByteColumn]:
    """Split the `joined` skills. Return the index of each row's first skill, and the skills."""
    counts = np.empty(joined.size, np.int64)
    _count_skills(joined, counts)
    starts = compute_offsets(counts)
    skills = ByteColumn(joined.data, np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int64))
    _locate_skills(joined, skills)
    return starts, skills


def _create_policy_columns(row_count: int) -> tuple[Floats, Flags]:
    return np.ones(row_count), np.zeros(row_count, np.bool_)


def _compute_fold_times(completed_at: Ints, extras: ByteColumn) -> Ints:
    if not extras.lengths.any():
        return completed_at
    rated_at = read_extra_field(extras, "rated_at")
    return np.where(rated_at == NO_TIME, completed_at, rated_at)


def _pack_prefixes(record_order: Ints, is_routed: Flags) -> ByteColumn:
    prefixes = np.empty(len(record_order), _PREFIX)
    prefixes["marker"] = is_routed * _ROUTED_MARKER
    prefixes["record_order"] = record_order
    return ByteColumn.from_records(prefixes).keep_where(is_routed | (record_order != NO_ORDER))


def _canonicalize_floats(numbers: Floats) -> Floats:
    """Give zero and NaN one bit pattern each."""
    return np.where(np.isnan(numbers), np.nan, numbers + 0.0)


@kernel
def _locate_entries(ledgers: ByteColumn, counts: Ints, entries: ByteColumn) -> None:
    row = 0
    for ledger in range(len(counts)):
        offset = ledgers.first[ledger]
        for _ in range(counts[ledger]):
            entries.first[row] = offset
            if load_int64(ledgers.data, offset) & 0xFFFFFFFF <= _ROUTED_MARKER:
                offset += _PREFIX_BYTES
            offset += load_int64(ledgers.data, offset) & 0xFFFFFFFF
            entries.end[row] = offset
            row += 1


@kernel
def _count_skills(joined: ByteColumn, counts: Ints) -> None:
    for row in range(len(counts)):
        names = joined.data[joined.first[row] : joined.end[row]]
        count = 1 if len(names) else 0
        for byte in names:
            count += byte == SKILL_SEPARATOR
        counts[row] = count


@kernel
def _locate_skills(joined: ByteColumn, skills: ByteColumn) -> None:
    skill = 0
    for row in range(len(joined.first)):
        first, end = joined.first[row], joined.end[row]
        for offset in range(first, end + 1 if end > first else end):
            if offset == end or joined.data[offset] == SKILL_SEPARATOR:
                skills.first[skill], skills.end[skill] = first, offset
                skill = skill + 1
                first = offset + 1
