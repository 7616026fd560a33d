"""One validator for each value type: from a reader's column to the column that is stored."""

import math
import re
import struct
from collections.abc import Callable
from collections.abc import Mapping as ReadOnlyDict
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from types import NoneType
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from msgspec.json import Encoder
from pydantic import TypeAdapter, ValidationError

from renown_streams.events.extra_fields import is_not_null
from renown_streams.events.fields import EVENT_TYPE_NAMES, ValueType
from renown_streams.events.input_schema import ANNOTATIONS, TYPE_ERRORS
from renown_streams.events.rejections import Rejection, RejectionCode, Rejections
from renown_streams.ingest.field_paths import WILDCARD, parse_embedded_json
from renown_streams.ingest.filters import map_distinct, to_match_text
from renown_streams.ingest.mapping import EXPORT_COLUMNS, SUB_SCORE_PREFIX, Mapping
from renown_streams.ingest.validation.ids import find_rounded_floats, normalize_ids
from renown_streams.ingest.validation.raw_columns import RawColumn, Timestamps, to_values
from renown_streams.ingest.validation.skills import join_skills
from renown_streams.ingest.validation.text import (
    encode_texts,
    normalize_names,
    normalize_non_ascii,
    trim_whitespace,
)
from renown_streams.ingest.validation.times import parse_event_times, parse_times
from renown_streams.native.byte_column import ByteColumn
from renown_streams.native.timestamps import NO_TIME

NO_REVISION = -1
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SUB_SCORE_SUMMARY = np.dtype([("mean", "<f8"), ("lowest", "<f8"), ("highest", "<f8")])
# Marks a row whose `Mapping.trigger_field` is null. It gives neither an event nor a rejection.
PENDING = Rejection(None, RejectionCode.MISSING_FIELD, "is not yet an event")

_pack_summary = struct.Struct("<3d").pack
_encode_sorted = Encoder(order="sorted").encode

_TYPE_CODES: dict[str | None, int] = {name: code for code, name in EVENT_TYPE_NAMES.items()}
_NUMERIC_TEXT = re.compile(r"\s*+[-+]?\d*+\.?\d*+([eE][-+]?\d+)?\s*", re.ASCII)

# Appended to a type's error. `name` is the field's.
_REMEDIES: dict[ValueType, str] = {
    "number": ": map other values with [value_maps.{name}]",
    "scores": ": map other values with [value_maps.{name}], or read a list with "
    "--sub-score PATH.*.KEY",
    "names": ": give --skill-separator for , or ; and --field {name}=PATH.*.KEY for objects",
}

# A stored column, which is null in invalid rows, and the indices of those rows.
type _Result = tuple[Any, list[int]]


class ParsedColumns(NamedTuple):
    """The stored column of each field that the input has, and rejections by row index."""

    columns: dict[str, Any]
    row_count: int
    rejections: Rejections


def parse_columns(
    raw_columns: ReadOnlyDict[str, RawColumn], row_count: int, mapping: Mapping
) -> ParsedColumns:
    """Validate `raw_columns`, which are keyed like `mapping.paths` and have `row_count` rows.

    A row is rejected for its first invalid field.
    """
    sub_score_names = [name for name in raw_columns if name.startswith(SUB_SCORE_PREFIX)]
    if sub_score_names:
        rows = zip(*(to_values(raw_columns[name]) for name in sub_score_names), strict=True)
        prefix = SUB_SCORE_PREFIX + ("" if mapping.sub_scores else f"{mapping.paths['ratings']}.")
        stored_names = [name.removeprefix(prefix) for name in sub_score_names]
        ratings = [dict(zip(stored_names, row, strict=True)) for row in rows]
        if any(WILDCARD in name for name in sub_score_names):
            ratings = list(map(_flatten_score_lists, ratings))
        raw_columns = {**raw_columns, "ratings": ratings}
    columns = {"type": np.full(row_count, mapping.type_code, np.uint8)} if mapping.type else {}
    rejections: Rejections = {}
    for name in mapping.value_types:
        if name in raw_columns and name not in EXPORT_COLUMNS:
            columns[name], field_rejections = _parse_column(name, raw_columns[name], mapping)
            rejections = field_rejections | rejections
            if name == mapping.trigger_field:
                is_pending = ~is_not_null(columns[name]) & (columns["type"] == mapping.type_code)
                is_pending[[*field_rejections, *_list_invalid_types(rejections)]] = False
                rejections |= dict.fromkeys(np.flatnonzero(is_pending).tolist(), PENDING)
    return ParsedColumns(columns, row_count, rejections)


def _list_invalid_types(rejections: Rejections) -> list[int]:
    return [row for row, rejection in rejections.items() if rejection.field == "type"]


def _parse_column(name: str, raw_column: RawColumn, mapping: Mapping) -> tuple[Any, Rejections]:
    value_type = mapping.value_types[name]
    column, invalid_rows = _VALIDATORS[value_type](raw_column, mapping)
    rejections: Rejections = {}
    if invalid_rows:
        message = TYPE_ERRORS[value_type] + _REMEDIES.get(value_type, "").format(name=name)
        rejection = Rejection(name, RejectionCode.INVALID_VALUE, message)
        rejections = dict.fromkeys(invalid_rows, rejection)
    if value_type in ("id", "name"):
        column, id_rejections = normalize_ids(name, column, mapping)
        column = normalize_names(column) if value_type == "name" else column
        rejections |= id_rejections
    if value_type == "id" and isinstance(raw_column, list):
        rejections |= find_rounded_floats(name, raw_column, mapping)
    return column, rejections


def _flatten_score_lists(scores: dict[str, Any]) -> dict[str, Any]:
    """A path with `*` gives a list. Each item is a sub-score, named with its index for the `*`."""
    flattened: dict[str, Any] = {}
    for name, value in scores.items():
        items = parse_embedded_json(value) or value
        if WILDCARD in name and type(items) is list:
            flattened |= {name.replace(WILDCARD, str(i), 1): item for i, item in enumerate(items)}
        else:
            flattened[name] = value
    return flattened


def _coerce_values(value_type: ValueType, values: list[Any]) -> tuple[list[Any], list[int]]:
    """Convert `values` as the input schema says. Return them, None if invalid, and those rows."""
    adapter = _build_adapter(value_type)
    try:
        return adapter.validate_python(values), []
    except ValidationError as error:
        failures = error.errors(include_url=False, include_context=False, include_input=False)
    invalid_rows = {int(failure["loc"][0]) for failure in failures}
    values = [None if row in invalid_rows else value for row, value in enumerate(values)]
    return adapter.validate_python(values), sorted(invalid_rows)


@cache
def _build_adapter(value_type: ValueType) -> TypeAdapter[list[Any]]:
    list_type: Any = list
    return TypeAdapter(list_type[ANNOTATIONS[value_type]], config={"cache_strings": False})


def _coerce_text(value_type: ValueType, column: RawColumn) -> tuple[ByteColumn, list[int]]:
    """Return `column` as trimmed text, and its invalid rows."""
    if isinstance(column, ByteColumn):
        return trim_whitespace(column), []
    values = to_values(column)
    try:
        return trim_whitespace(encode_texts(values)), []
    except TypeError:  # not all are strings
        invalid_rows: list[int] = []
    if not set(map(type, values)) <= {str, NoneType, str if value_type == "text" else int}:
        values, invalid_rows = _coerce_values(value_type, values)
    texts = ["" if value is None else f"{value}" for value in values]
    return trim_whitespace(encode_texts(texts)), invalid_rows


def _parse_event_types(column: RawColumn, mapping: Mapping) -> _Result:
    if isinstance(column, ByteColumn):
        distinct, indices = column.find_distinct()
        codes, invalid_rows = _parse_event_types(to_values(distinct), mapping)
        return codes[indices], np.flatnonzero(np.isin(indices, invalid_rows)).tolist()
    values = to_values(column)
    if mapping.types:
        names = {to_match_text(source): name for source, name in mapping.types.items()}
        values = map_distinct(lambda value: names.get(to_match_text(value), value), values)
    values, invalid_rows = _coerce_values("type", values)
    codes = _TYPE_CODES | {None: mapping.type_code}
    return np.frombuffer(bytearray(map(codes.__getitem__, values)), np.uint8), invalid_rows


def _parse_ids(column: RawColumn, _: Mapping) -> _Result:
    return _coerce_text("id", column)


def _parse_names(column: RawColumn, _: Mapping) -> _Result:
    return _coerce_text("name", column)


def _parse_texts(column: RawColumn, _: Mapping) -> _Result:
    texts, invalid_rows = _coerce_text("text", column)
    return normalize_non_ascii(texts, partial(normalize, "NFC")), invalid_rows


def _parse_skills(column: RawColumn, mapping: Mapping) -> _Result:
    values = column if isinstance(column, ByteColumn) else to_values(column)
    options = (mapping.skill_separator, mapping.id_types.get("skills") == "text")
    try:
        return join_skills(values, *options)
    except TypeError:  # not all are strings or lists of strings
        values, invalid_rows = _coerce_values("names", to_values(column))
    skills, ambiguous_rows = join_skills(values, *options)
    return skills, invalid_rows + ambiguous_rows


def _parse_numbers(column: RawColumn, _: Mapping) -> _Result:
    if isinstance(column, np.ndarray):
        return column, []
    values = to_values(column)
    if set(map(type, values)) <= {float, int}:
        with suppress(struct.error):  # an integer is too large
            numbers = np.frombuffer(bytearray(struct.pack(f"{len(values)}d", *values)))
            is_finite = np.isfinite(numbers)
            return np.where(is_finite, numbers, np.nan), (~is_finite).nonzero()[0].tolist()
    values, invalid_rows = _coerce_values("number", values)
    return np.array(
        [np.nan if v is None or v == "" else v for v in values], np.float64
    ), invalid_rows


def _parse_sub_scores(column: RawColumn, _: Mapping) -> _Result:
    """The stored column has each row's SUB_SCORE_SUMMARY, and then its sub-scores as JSON."""
    values, invalid_rows = _coerce_values("scores", to_values(column))
    encoded = [b""] * len(values)
    for row, values_by_name in enumerate(values if any(values) else ()):
        named = (values_by_name or {}).items()
        if scores := {name: score + 0.0 for name, score in named if type(score) is float}:
            lowest = min(scores.values())
            highest = max(scores.values())
            mean = math.fsum(score / len(scores) for score in scores.values())
            summary = _pack_summary(min(max(mean, lowest), highest), lowest, highest)
            encoded[row] = summary + _encode_sorted(scores)
    return ByteColumn.from_bytes(encoded), invalid_rows


def _parse_revisions(column: RawColumn, mapping: Mapping) -> _Result:
    """A time is converted to microseconds. A number is never interpreted as a time."""
    if isinstance(column, Timestamps):
        times, invalid_rows = parse_times(column, mapping)
        invalid_rows += np.flatnonzero((times < 0) & (times != NO_TIME)).tolist()
        return np.maximum(times, NO_REVISION), invalid_rows
    values = to_values(column)
    if not set(map(type, values)) <= {int, NoneType}:
        candidates = [None if _is_numeric(value) else value for value in values]
        pairs = zip(values, parse_times(candidates, mapping)[0].tolist(), strict=True)
        values = [value if time == NO_TIME else time for value, time in pairs]
    values, invalid_rows = _coerce_values("revision", values)
    return np.array([v if type(v) is int else NO_REVISION for v in values], np.int64), invalid_rows


def _is_numeric(value: Any) -> bool:
    return type(value) in (int, float, NoneType) or bool(_NUMERIC_TEXT.fullmatch(str(value)))


_VALIDATORS: dict[ValueType, Callable[[RawColumn, Mapping], _Result]] = {
    "type": _parse_event_types,
    "id": _parse_ids,
    "name": _parse_names,
    "names": _parse_skills,
    "text": _parse_texts,
    "number": _parse_numbers,
    "scores": _parse_sub_scores,
    "time": parse_event_times,
    "revision": _parse_revisions,
}
