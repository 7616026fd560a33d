"""Writing JSON values inside a kernel.

Each function writes to `out` at `offset`, and returns the offset after what it wrote.
"""

import numpy as np

from renown_models.arrays import Bytes
from renown_models.compiled import inlined
from renown_streams.native.byte_column import ByteColumn
from renown_streams.native.intrinsics import copy_bytes
from renown_streams.native.timestamps import NO_TIME

QUOTE, BACKSLASH, ZERO, MINUS, POINT, COLON, COMMA = b'"\\0-.:,'
_TIME, _UTC = b"TZ"


def encode_literal(text: str) -> Bytes:
    """Return `text` as bytes that a kernel can use as a constant."""
    return np.frombuffer(text.encode(), np.uint8)


NULL, _ESCAPE, _HEX = (
    encode_literal("null"),
    encode_literal("\\u00"),
    encode_literal("0123456789abcdef"),
)


@inlined
def write_bytes(out: Bytes, offset: int, text: Bytes) -> int:
    """Write the bytes `text`."""
    copy_bytes(out, offset, text, 0, len(text))
    return offset + len(text)


@inlined
def write_byte(out: Bytes, offset: int, byte: int) -> int:
    """Write one `byte`."""
    out[offset] = byte
    return offset + 1


@inlined
def write_string(out: Bytes, offset: int, strings: ByteColumn, row: int) -> int:
    """Write the item at `row` of `strings`, quoted. It takes up to 2 + 6 * length bytes."""
    offset = write_byte(out, offset, QUOTE)
    for byte in strings.data[strings.first[row] : strings.end[row]]:
        if byte < 0x20 or byte in (QUOTE, BACKSLASH):
            offset = write_bytes(out, offset, _ESCAPE)
            out[offset], out[offset + 1] = _HEX[byte >> 4], _HEX[byte & 15]
            offset += 2
        else:
            out[offset] = byte
            offset += 1
    return write_byte(out, offset, QUOTE)


@inlined
def write_digits(out: Bytes, offset: int, value: int, width: int) -> int:
    """Write `value` in decimal, padded with zeros to `width`."""
    remaining = np.uint64(value)
    for index in range(offset + width - 1, offset - 1, -1):
        out[index] = np.uint64(ZERO) + remaining % np.uint64(10)
        remaining //= np.uint64(10)
    return offset + width


@inlined
def write_integer(out: Bytes, offset: int, value: int) -> int:
    """Write the non-negative integer `value`."""
    width = 1
    limit = np.uint64(10)
    while np.uint64(value) >= limit:
        width = width + 1
        limit = limit * np.uint64(10)
    return write_digits(out, offset, value, width)


@inlined
def write_score(out: Bytes, offset: int, value: float) -> int:
    """Write `value` with six decimals, or null for NaN."""
    if np.isnan(value):
        return write_bytes(out, offset, NULL)
    millionths = int(np.rint(value * 1e6))
    if millionths < 0:
        offset = write_byte(out, offset, MINUS)
    offset = write_integer(out, offset, abs(millionths) // 1_000_000)
    return write_digits(out, write_byte(out, offset, POINT), abs(millionths) % 1_000_000, 6)


@inlined
def write_time(out: Bytes, offset: int, microseconds: int) -> int:
    """Write `microseconds` as RFC 3339 in UTC, or null for NO_TIME."""
    if microseconds == NO_TIME:
        return write_bytes(out, offset, NULL)
    seconds, fraction = divmod(microseconds, 1_000_000)
    days, second = divmod(seconds, 86_400)
    year, month, day = _to_civil_date(days)
    offset = write_digits(out, write_byte(out, offset, QUOTE), year, 4)
    offset = write_digits(out, write_byte(out, offset, MINUS), month, 2)
    offset = write_digits(out, write_byte(out, offset, MINUS), day, 2)
    offset = write_digits(out, write_byte(out, offset, _TIME), second // 3600, 2)
    offset = write_digits(out, write_byte(out, offset, COLON), second // 60 % 60, 2)
    offset = write_digits(out, write_byte(out, offset, COLON), second % 60, 2)
    if fraction:
        offset = write_digits(out, write_byte(out, offset, POINT), fraction, 6)
    return write_byte(out, write_byte(out, offset, _UTC), QUOTE)


@inlined
def _to_civil_date(days_since_1970: int) -> tuple[int, int, int]:
    """Return year, month and day. Years are counted from March, so a leap day comes last."""
    quarter_days = 4 * (days_since_1970 + 719_468) + 3
    century, in_century = divmod(quarter_days, 146_097)
    year, in_year = divmod(in_century | 3, 1461)
    month, in_month = divmod(5 * (in_year // 4) + 2, 153)
    return 100 * century + year + (month >= 10), (month + 2) % 12 + 1, in_month // 5 + 1
