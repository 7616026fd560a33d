"""The validator for times: RFC 3339 text, Unix time, or a reader's timestamps."""

import re
from datetime import UTC, datetime
from typing import Any

import numpy as np

from renown_models.arrays import Ints
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.validation.raw_columns import RawColumn, Timestamps, to_values
from renown_streams.ingest.validation.rfc_3339 import parse_rfc_3339
from renown_streams.ingest.validation.text import encode_texts
from renown_streams.native.byte_column import ByteColumn
from renown_streams.native.timestamps import MAX_TIME, MIN_TIME, NO_TIME

# A Unix time of greater magnitude is in milliseconds.
_MAX_UNIX_SECONDS = 2e10
_UNIX_TIME = re.compile(r"[-+]?(\d++|(\d++\.\d*+|\.\d++)([eE][-+]?\d++)?)", re.ASCII)
_TWELVE_DIGITS = range(10**14, 7 * 10**14)  # the microseconds of 1973 to 1992
_MONTH_TO_MINUTE = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])[0-5]\d"
_DATE_DIGITS = re.compile(rf"((19|20)\d\d{_MONTH_TO_MINUTE}|\d\d{_MONTH_TO_MINUTE}[0-5]\d)(\.0)?")
# Marks a value that is neither a time nor null.
_INVALID = MAX_TIME + 1


def parse_event_times(column: RawColumn, mapping: Mapping) -> tuple[Ints, list[int]]:
    """Return what `parse_times` does, but treat a number that is also a date's digits as invalid.

    As Unix milliseconds, 202401121030 and 240112103000 are in the 1970s.
    """
    times, invalid_rows = parse_times(column, mapping)
    if mapping.time_format or isinstance(column, Timestamps):
        return times, invalid_rows
    rows = np.flatnonzero((times >= _TWELVE_DIGITS.start) & (times < _TWELVE_DIGITS.stop)).tolist()
    values = to_values(column) if rows else []
    ambiguous_rows = [row for row in rows if _DATE_DIGITS.fullmatch(str(values[row]))]
    times[ambiguous_rows] = NO_TIME
    return times, invalid_rows + ambiguous_rows


def parse_times(column: RawColumn, mapping: Mapping) -> tuple[Ints, list[int]]:
    """Convert `column` to UTC microseconds by the format, date order and zone of `mapping`.

    Return the times, NO_TIME where null or invalid, and the indices of the invalid rows.
    """
    if isinstance(column, Timestamps):
        times = column.microseconds.copy()
        is_naive = np.full(len(times), column.is_naive)
    else:
        if mapping.time_format:
            from renown_streams.ingest.validation.time_formats import apply_time_format

            column = apply_time_format(to_values(column), mapping.time_format)
        elif mapping.date_order and isinstance(column, list):
            from renown_streams.ingest.files.time_normalization import normalize_time_values

            column = normalize_time_values(column, mapping)
        times, is_naive = _parse_values(column)
    is_valid = (times >= MIN_TIME) & (times <= MAX_TIME)
    invalid_rows = (~is_valid & (times != NO_TIME)).nonzero()[0]
    times[invalid_rows] = NO_TIME
    if mapping.zone is not UTC:
        is_local = is_naive & is_valid
        offsets = map(mapping.zone.utcoffset, times[is_local].astype("M8[us]").tolist())
        seconds = [offset.total_seconds() if offset else 0 for offset in offsets]
        times[is_local] -= np.array(seconds, np.int64) * 10**6
    return times, invalid_rows.tolist()


def _parse_values(column: RawColumn) -> tuple[Ints, Any]:
    """Return the times, _INVALID where there is none, and whether each lacks a zone."""
    if isinstance(column, ByteColumn):
        times, is_naive = parse_rfc_3339(column)
        rows = ((times == NO_TIME) & (column.lengths > 0)).nonzero()[0]
        if len(rows):
            times[rows] = _convert_unix_times(list(map(_to_number, column.take(rows).to_texts())))
        return times, is_naive
    values = to_values(column)
    value_types = set(map(type, values))
    if value_types <= {int, float}:
        return _convert_unix_times(values), np.zeros(len(values), np.bool_)
    texts = values if value_types == {str} else list(map(_to_text, values))
    times, is_naive = parse_rfc_3339(encode_texts(texts))
    unparsed_rows = (times == NO_TIME).nonzero()[0].tolist()
    if indices := [row for row in unparsed_rows if values[row] is not None]:
        times[indices] = _convert_unix_times([_to_number(values[row]) for row in indices])
    return times, is_naive


def _to_text(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    return value if type(value) is str else ""


def _convert_unix_times(values: list[Any]) -> Ints:
    """Convert numbers of seconds or milliseconds. NaN becomes _INVALID."""
    try:
        counts = np.fromiter(values, np.float64, len(values))
    except OverflowError:
        counts = np.array(list(map(_to_number, values)), np.float64)
    is_in_range = np.abs(counts) < MAX_TIME / 1000
    counts = np.where(is_in_range, counts, 0)
    unit = np.where(np.abs(counts) > _MAX_UNIX_SECONDS, 10**3, 10**6)
    integer_part = np.floor(counts)
    fraction = np.floor((counts - integer_part) * unit + 0.5)
    return np.where(
        is_in_range, integer_part.astype(np.int64) * unit + fraction.astype(np.int64), _INVALID
    )


def _to_number(value: Any) -> float:
    if type(value) is str and _UNIX_TIME.fullmatch(value):
        return float(value)
    return value if type(value) in (int, float) and abs(value) < MAX_TIME else np.nan
