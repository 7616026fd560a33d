"""Recognizing the ids that are UUIDs, and their spelling: letter case, hyphens and braces."""

from uuid import UUID

import numpy as np

from renown_models.arrays import Bytes, Ints
from renown_models.compiled import kernel
from renown_streams.ingest.validation.text import encode_texts
from renown_streams.native.byte_column import ByteColumn, Records

# `spelling` indexes SPELLINGS.
UUID_RECORD = np.dtype([("value", "V16"), ("spelling", "u1")])
_CASES = ("lower case", "upper case", "mixed case")
SPELLINGS = [case + form for form in ("", " with no hyphens", " in braces") for case in _CASES]

_LENGTHS = (36, 32, 38)  # of each form in SPELLINGS
_LOWER, _UPPER, _MIXED = range(3)
_NOT_A_UUID = 255
_HYPHEN_OFFSETS = (8, 13, 18, 23)
_HYPHEN, _OPENING_BRACE, _CLOSING_BRACE = b"-{}"
# For each byte: a digit's value, plus 16 for a lower-case letter or 32 for an upper-case one.
_DIGIT_CODES = np.full(256, 64, np.uint8)
_DIGIT_CODES[list(b"0123456789abcdefABCDEF")] = [*range(10), *range(26, 32), *range(42, 48)]


def parse_uuids(ids: ByteColumn) -> tuple[Ints, Records]:
    """Return the rows of `ids` that are UUIDs, and a UUID_RECORD for each."""
    rows = np.flatnonzero(ids.lengths >= min(_LENGTHS))
    if not len(rows):
        return rows, np.empty(0, UUID_RECORD)
    output = np.zeros((len(rows), UUID_RECORD.itemsize), np.uint8)
    _parse_items(ids.take(rows), output)
    records = output.view(UUID_RECORD)[:, 0]
    is_uuid = records["spelling"] != _NOT_A_UUID
    return rows[is_uuid], records[is_uuid]


def format_uuid(value: bytes, spelling: int) -> str:
    """Write the 16 bytes of `value` in `spelling`. Mixed case is shown in title case."""
    form, case = divmod(spelling, len(_CASES))
    text = (str(UUID(bytes=value)), value.hex(), f"{{{UUID(bytes=value)}}}")[form]
    return (text, text.upper(), text.title())[case]


def list_spellings(ids: ByteColumn) -> list[str]:
    """Return each of `ids`, and each UUID among them in every form and in both letter cases."""
    values = dict.fromkeys(parse_uuids(ids)[1]["value"].tolist())
    spellings = [index for index in range(len(SPELLINGS)) if index % len(_CASES) != _MIXED]
    others = [format_uuid(value, spelling) for value in values for spelling in spellings]
    return list(dict.fromkeys([*ids.to_texts(), *others]))


def normalize_uuids(ids: ByteColumn) -> ByteColumn:
    """Return `ids` with each UUID in lower case, with hyphens and without braces."""
    rows, records = parse_uuids(ids)
    if not records["spelling"].any():
        return ids
    texts = ids.to_texts()
    for row, value in zip(rows.tolist(), records["value"].tolist(), strict=True):
        texts[row] = format_uuid(value, 0)
    return encode_texts(texts)


@kernel
def _parse_items(ids: ByteColumn, output: Bytes) -> None:
    data, first, end = ids
    for row in range(len(first)):
        output[row, 16] = _NOT_A_UUID
        start, length = first[row], end[row] - first[row]
        if length not in _LENGTHS:
            continue
        form = 0 if length == _LENGTHS[0] else 1 if length == _LENGTHS[1] else 2
        if form == 2:
            if data[start] != _OPENING_BRACE or data[end[row] - 1] != _CLOSING_BRACE:
                continue
            start += 1
        flags = offset = 0
        for digit in range(32):
            if form != 1 and offset in _HYPHEN_OFFSETS:
                flags |= 64 * (data[start + offset] != _HYPHEN)
                offset += 1
            code = np.int64(_DIGIT_CODES[data[start + offset]])
            flags |= int(code)
            output[row, digit >> 1] |= (code & 15) << (4 - 4 * (digit & 1))
            offset += 1
        if not flags & 64:
            case = _LOWER if not flags & 32 else _MIXED if flags & 16 else _UPPER
            output[row, 16] = 3 * form + case
