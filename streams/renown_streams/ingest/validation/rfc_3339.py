"""Parsing RFC 3339 times in a kernel.

The grammar is `YYYY-MM-DD[THH:MM[:SS[.fraction]][Z|+HH:MM]]`. It also allows `t`, `_` or a space
for `T`, a comma for the point, `z` for `Z`, U+2212 for the minus, and an offset with no colon
or no minutes. A leap second is read as the next minute's start, as in Unix time.
"""

import numpy as np

from renown_models.arrays import Bytes, Flags, Ints
from renown_models.compiled import inlined, kernel
from renown_streams.native.byte_column import ByteColumn
from renown_streams.native.timestamps import NO_TIME

_ZERO, _PLUS, _MINUS, _COLON = b"0+-:"
_TIME_SEPARATORS, _DECIMAL_MARKS, _UTC_MARKS = tuple(b"Tt_ "), tuple(b".,"), tuple(b"Zz")
_UNICODE_MINUS = tuple("\N{MINUS SIGN}".encode())
# Days from 1970 to each month of the years 0 to 400. The calendar repeats every 400 years.
_MONTH_STARTS = np.arange("0000-01", "0400-02", dtype="M8[M]").astype("M8[D]").astype(np.int64)
_DAYS_IN_400_YEARS = 146_097


def parse_rfc_3339(texts: ByteColumn) -> tuple[Ints, Flags]:
    """Return each of `texts` in microseconds, NO_TIME if malformed, and whether it lacks a zone."""
    times = np.empty(texts.size, np.int64)
    is_naive = np.empty(texts.size, np.bool_)
    _parse_items(texts, times, is_naive)
    return times, is_naive


@kernel
def _parse_items(texts: ByteColumn, times: Ints, is_naive: Flags) -> None:
    for row in range(len(times)):
        text = texts.data[texts.first[row] : texts.end[row]]
        days = _parse_date(text)
        microseconds, end = _parse_time_of_day(text)
        offset_minutes = _parse_offset(text[end:])
        if NO_TIME in (days, microseconds, offset_minutes):
            times[row] = NO_TIME
        else:
            times[row] = (days * 1440 - offset_minutes) * 60_000_000 + microseconds
        is_naive[row] = times[row] != NO_TIME and end == len(text)


@inlined
def _parse_date(text: Bytes) -> int:
    """Return the days since 1970 of the date that `text` starts with."""
    year, month, day = _read_digits(text, 0, 4), _read_digits(text, 5, 2), _read_digits(text, 8, 2)
    if not (year > 0 and 1 <= month <= 12 and day > 0 and text[4] == text[7] == _MINUS):
        return NO_TIME
    month_index = 12 * (year % 400) + month - 1
    days = int(_MONTH_STARTS[month_index]) + day - 1
    is_in_month = days < _MONTH_STARTS[month_index + 1]
    return days + year // 400 * _DAYS_IN_400_YEARS if is_in_month else NO_TIME


@inlined
def _parse_time_of_day(text: Bytes) -> tuple[int, int]:
    """Return the microseconds since midnight that follow the date, and the offset of their end."""
    if len(text) <= 10:
        return 0, len(text)
    minutes = _read_minutes(text, 11, 14)
    if minutes < 0 or text[10] not in _TIME_SEPARATORS or text[13] != _COLON:
        return NO_TIME, 0
    if len(text) == 16 or text[16] != _COLON:
        return minutes * 60_000_000, 16
    seconds = _read_digits(text, 17, 2)
    is_leap_second = seconds == 60 and minutes % 15 == 14  # offsets are multiples of 15 minutes
    if not (0 <= seconds < 60 or is_leap_second):
        return NO_TIME, 0
    microseconds = (minutes * 60 + seconds) * 1_000_000
    if _read_digits(text, 20, 1) < 0 or text[19] not in _DECIMAL_MARKS:
        return microseconds, 19
    end = 20
    unit = 100_000
    while _read_digits(text, end, 1) >= 0:
        microseconds += unit * _read_digits(text, end, 1)
        unit //= 10
        end += 1
    return microseconds, end


@inlined
def _parse_offset(text: Bytes) -> int:
    """Return the minutes east of UTC. `text` is all that follows the time of day."""
    if len(text) == 0 or (len(text) == 1 and text[0] in _UTC_MARKS):
        return 0
    start = 3 if len(text) > 3 and (text[0], text[1], text[2]) == _UNICODE_MINUS else 1
    has_sign = start == 3 or text[0] in (_PLUS, _MINUS)
    has_colon = len(text) == start + 5 and text[start + 2] == _COLON
    if has_sign and len(text) == start + 2:
        hours = _read_digits(text, start, 2)
        minutes = 60 * hours if hours < 24 else -1
    elif has_sign and (has_colon or len(text) == start + 4):
        minutes = _read_minutes(text, start, len(text) - 2)
    else:
        return NO_TIME
    if minutes < 0:
        return NO_TIME
    return minutes if text[0] == _PLUS else -minutes


@inlined
def _read_minutes(text: Bytes, hours_start: int, minutes_start: int) -> int:
    hours, minutes = _read_digits(text, hours_start, 2), _read_digits(text, minutes_start, 2)
    return 60 * hours + minutes if 0 <= hours < 24 and 0 <= minutes < 60 else -1


@inlined
def _read_digits(text: Bytes, start: int, count: int) -> int:
    """Return the number that has `count` digits at `start`, or -1 if there is none."""
    if start + count > len(text):
        return -1
    number = 0
    for index in range(start, start + count):
        digit = int(np.int64(text[index])) - _ZERO
        if not 0 <= digit <= 9:
            return -1
        number = 10 * number + digit
    return number
