"""Converting database decimals and MongoDB's extended JSON to plain JSON values.

A value that cannot be converted is left unchanged, for its field's validator to reject.
"""

from base64 import b64decode
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic_core import from_json

from renown_streams.ingest.field_paths import Object
from renown_streams.ingest.validation.columns import EPOCH

_CONVERSION_ERRORS = (ArithmeticError, LookupError, TypeError, ValueError)
_MAX_DIGITS = 100
_MAX_DOCUMENT_DEPTH = 200


def decimal_to_json(number: Decimal) -> int | str:
    """Return `number` as an integer if it is whole, and otherwise as text with every digit."""
    if not number.is_finite() or abs(number.adjusted()) > _MAX_DIGITS:
        return str(number)
    return int(number) if number == int(number) else f"{number:f}"


def unscale_decimal(encoded: Any, scale: Any) -> Any:
    """Convert a Kafka Connect decimal with `scale` decimal places.

    `encoded` is a two's-complement integer: bytes from Avro, or base64 from JSON.
    """
    with suppress(*_CONVERSION_ERRORS):
        unscaled = encoded if isinstance(encoded, bytes) else b64decode(encoded, validate=True)
        return decimal_to_json(Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-int(scale)}"))
    return encoded


def parse_extended_json(document: str) -> Any:
    """Parse a MongoDB `document`, and unwrap its typed values."""
    return unwrap_extended_json(from_json(document))


def may_have_extended_json(values: list[bytes | None]) -> bool:
    """Return whether any of the JSON `values` may have a key that starts with `$`."""
    joined = b"".join(filter(None, values))
    return b"$" in joined and b'"$' in joined  # the search for one byte is far faster


def unwrap_extended_json(value: Any, max_depth: int = _MAX_DOCUMENT_DEPTH) -> Any:
    """Replace MongoDB's typed wrappers in `value` by their plain values, down to `max_depth`."""
    if max_depth and type(value) is dict:
        return _unwrap_extended_type(
            {key: unwrap_extended_json(item, max_depth - 1) for key, item in value.items()}
        )
    if max_depth and type(value) is list:
        return [unwrap_extended_json(item, max_depth - 1) for item in value]
    return value


def _unwrap_extended_type(wrapper: Object) -> Any:
    with suppress(*_CONVERSION_ERRORS):
        match wrapper:
            case {"$oid": text} | {"$uuid": text}:
                return text
            case {"$numberDouble": str(digits)}:
                return float(digits)
            case {"$numberLong": digits} | {"$numberInt": digits}:
                return int(digits)
            case {"$numberDecimal": digits}:
                return decimal_to_json(Decimal(digits))
            case {"$date": str(time)}:
                return time
            case {"$date": count}:
                return EPOCH + timedelta(milliseconds=count)
            case {"$timestamp": {"t": seconds}}:
                return EPOCH + timedelta(seconds=seconds)
            case {"$binary": data, "$type": "04"} | {"$binary": {"base64": data, "subType": "04"}}:
                return str(UUID(bytes=b64decode(data)))
    return wrapper
