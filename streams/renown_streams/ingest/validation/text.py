"""Encoding, trimming and Unicode normalization of text columns."""

from collections.abc import Callable

import numpy as np

from renown_models.arrays import Bytes
from renown_models.compiled import inlined, kernel
from renown_models.name_form import normalize_name
from renown_streams.native.byte_column import ByteColumn

# Unicode's White_Space property. `str.strip` would also remove U+001C to U+001F.
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_WHITESPACE_CODES = tuple(int.from_bytes(character.encode()) for character in WHITESPACE)
_SPACE = 0x20
_MAX_ASCII = 0x7F


def encode_texts(texts: list[str]) -> ByteColumn:
    """Encode `texts` as UTF-8, all in one call. Raise TypeError if one is not a string."""
    data = np.frombuffer(bytearray("\0".join(texts) + "\0", "utf-8"), np.uint8)
    ends = (data == 0).nonzero()[0]
    if len(ends) != len(texts):  # one contains the separator
        return ByteColumn.from_texts(texts)
    return ByteColumn(data, np.concatenate(([0], ends[:-1] + 1)), ends)


def trim_whitespace(texts: ByteColumn) -> ByteColumn:
    """Return `texts` without leading and trailing WHITESPACE."""
    trimmed = ByteColumn(texts.data, texts.first.copy(), texts.end.copy())
    _trim_items(trimmed)
    return trimmed


def normalize_names(names: ByteColumn) -> ByteColumn:
    """Return `names` in lower case and NFKC, the form in which categories and skills are stored."""
    lowered = np.frombuffer(bytearray(names.data.data).lower(), np.uint8)
    return normalize_non_ascii(names._replace(data=lowered), normalize_name)


def normalize_non_ascii(texts: ByteColumn, normalize_text: Callable[[str], str]) -> ByteColumn:
    """Apply `normalize_text` to each distinct item of `texts` that is not ASCII."""
    if texts.data.max(initial=0) <= _MAX_ASCII:
        return texts
    distinct, indices = texts.find_distinct()
    normalized = [text if text.isascii() else normalize_text(text) for text in distinct.to_texts()]
    return encode_texts(normalized).take(indices)


@kernel
def _trim_items(texts: ByteColumn) -> None:
    data, first, end = texts
    for row in range(len(first)):
        first[row] += _count_whitespace_bytes(data[first[row] : end[row]], False)
        end[row] -= _count_whitespace_bytes(data[first[row] : end[row]], True)


@inlined
def _count_whitespace_bytes(text: Bytes, from_end: bool) -> int:
    count = code = 0  # `code` has the bytes of the current character, as a big-endian number
    for index in range(len(text)):
        byte = np.int64(text[len(text) - 1 - index if from_end else index])
        width = index - count + 1
        if _SPACE < byte <= _MAX_ASCII or byte == 0 or width > 3:
            break
        code = code | int(byte) << 8 * (width - 1) if from_end else code << 8 | int(byte)
        if code in _WHITESPACE_CODES:
            count = index + 1
            code = 0
    return count
