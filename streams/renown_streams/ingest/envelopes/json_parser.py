"""Parsing the JSON of records. Each is parsed alone, so a malformed one cannot affect the next."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec import DecodeError
from msgspec.json import Decoder
from pydantic_core import from_json

from renown_streams.events.input_schema import MAX_RECORD_BYTES
from renown_streams.events.rejections import Rejection, RejectionCode, RejectionError
from renown_streams.ingest.field_paths import replace_lone_surrogates

NOT_JSON = Rejection(None, RejectionCode.MALFORMED_RECORD, "is not valid JSON")
NOT_AN_OBJECT = Rejection(None, RejectionCode.MALFORMED_RECORD, "is not a JSON object")
UNTYPED_DECODER = Decoder()

# msgspec nests as deep as Python's stack allows, which would overflow code that reads the value.
_MAX_DEPTH = 500
_SCHEMA_PREFIX = b'{"schema":'
_DECODE_ERRORS = (DecodeError, RecursionError, ValueError)


def parse_json_batch(values: list[Any], decoder: Decoder[Any]) -> list[Any] | None:
    """Decode all `values` with `decoder`. Return None if any is null, invalid or deeply nested."""
    with suppress(TypeError, *_DECODE_ERRORS):
        if max(map(len, values)) <= 2 * _MAX_DEPTH or all(map(_is_batchable, values)):
            b" ".join(values).decode()  # msgspec does not check the UTF-8 of values that it skips
            return list(map(decoder.decode, values))
    return None


def parse_json(value: bytes) -> Any:
    """Parse `value`, or raise RejectionError.

    Kafka Connect repeats a long schema before each payload. It is parsed once and then shared.
    """
    if value.startswith(_SCHEMA_PREFIX) and value.endswith(b"}"):
        schema, _, payload = value[len(_SCHEMA_PREFIX) : -1].partition(b',"payload":')
        with suppress(RejectionError):
            return {"payload": _parse_value(payload), "schema": _parse_schema(schema)}
    return _parse_value(value)


def _is_batchable(value: bytes) -> bool:
    has_schema = value[: len(_SCHEMA_PREFIX)] == _SCHEMA_PREFIX
    return len(value) <= MAX_RECORD_BYTES and not has_schema and _is_shallow(value)


def _is_shallow(value: bytes) -> bool:
    return len(value) <= 2 * _MAX_DEPTH or value.count(b"{") + value.count(b"[") <= _MAX_DEPTH


def _parse_value(value: bytes) -> Any:
    """Fall back on pydantic, which limits the depth and accepts Python's NaN and Infinity.

    The fallback also accepts a byte-order mark, and text that was cut within a surrogate pair.
    """
    if _is_shallow(value):
        try:
            return UNTYPED_DECODER.decode(value)
        except _DECODE_ERRORS:
            pass
    try:
        return from_json(replace_lone_surrogates(value.decode("utf-8-sig")))
    except ValueError:
        raise RejectionError(NOT_JSON) from None


_parse_schema = lru_cache(32)(_parse_value)
