"""Splitting a JSON array or object into its unparsed values, which take far less memory."""

import re
from itertools import pairwise
from typing import Any

import numpy as np

from renown_models.arrays import Bytes, Ints
from renown_models.compiled import kernel
from renown_models.errors import RenownError
from renown_streams.events.rejections import RejectionError
from renown_streams.ingest.envelopes.json_parser import NOT_JSON, parse_json

MAX_VALUE_COUNT = 2_000_000

_QUOTE, _BACKSLASH, _COMMA, _OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\,[]{}'
_MEMBER_KEY = re.compile(rb'("(?:[^"\\]++|\\.)*+")\s*:\s*')


def split_json(value: bytes) -> Any:
    """Return the array or object `value` as a list or dict of unparsed values, or parse a scalar.

    `value` has no whitespace around it. Raise RejectionError if it is malformed at its top level,
    and RenownError if it has more than MAX_VALUE_COUNT values.
    """
    if not value.startswith((b"[", b"{")):
        return parse_json(value)
    bounds = np.empty(min(len(value), MAX_VALUE_COUNT + 1), np.int64)
    bound_count = _find_value_bounds(np.frombuffer(value, np.uint8), bounds)
    if bound_count > len(bounds):
        raise RenownError(
            f"has a JSON array or object of over {MAX_VALUE_COUNT:,} values: write one record a "
            "line instead"
        )
    is_closed = bound_count > 1 and bounds[bound_count - 1] == len(value) - 1
    if not is_closed or value[:1] + value[-1:] not in (b"[]", b"{}"):
        raise RejectionError(NOT_JSON)
    offsets = map(int, bounds[:bound_count])
    items = [value[previous + 1 : end].strip() for previous, end in pairwise(offsets)]
    if items == [b""]:
        items = []
    return items if value.startswith(b"[") else dict(map(_split_member, items))


def _split_member(member: bytes) -> tuple[str, bytes]:
    if not (match := _MEMBER_KEY.match(member)):
        raise RejectionError(NOT_JSON)
    return parse_json(match[1]), member[match.end() :]


@kernel
def _find_value_bounds(data: Bytes, bounds: Ints) -> int:
    """Fill `bounds` with the offsets of the outer brackets and of the commas directly inside them.

    Return their count: 0 if the brackets do not close, and more than `len(bounds)` on overflow.
    """
    bounds[0] = 0
    count = 1
    depth = 1
    is_in_string = False
    offset = 1
    while offset < len(data):
        byte = data[offset]
        if byte == _QUOTE:
            is_in_string = not is_in_string
        elif is_in_string:
            offset += byte == _BACKSLASH
        else:
            depth += byte in (_OPEN_ARRAY, _OPEN_OBJECT)
            depth -= byte in (_CLOSE_ARRAY, _CLOSE_OBJECT)
            if depth == 0 or (depth == 1 and byte == _COMMA):
                if count == len(bounds):
                    return count + 1
                bounds[count] = offset
                count += 1
                if depth == 0:
                    return count
        offset += 1
    return 0
