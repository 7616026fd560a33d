"""Reading Avro's logical types as the equivalent JSON values."""

from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from fastavro.read import LOGICAL_READERS

from renown_streams.ingest.envelopes.database_types import decimal_to_json
from renown_streams.ingest.validation.columns import EPOCH

# No validator accepts this, so it rejects a record only if the mapping reads its column.
_UNREADABLE = object()
# Converting a decimal takes time that is quadratic in its size.
_MAX_DECIMAL_BYTES = 1000


@cache
def install_json_logical_readers() -> None:
    """Replace the readers in fastavro's process-wide table. Only the first call has an effect."""
    readers: dict[str, Any] = LOGICAL_READERS
    for name, start in (("timestamp", EPOCH), ("local-timestamp", EPOCH.replace(tzinfo=None))):
        readers[f"long-{name}-nanos"] = lambda count, *_, start=start: (
            start + timedelta(microseconds=count // 1000)
        )
    readers.update({name: _wrap_reader(read) for name, read in readers.items()})


def _wrap_reader(read: Callable[..., Any]) -> Callable[..., Any]:
    def read_as_json(data: Any, *schemas: Any) -> Any:
        if type(data) is bytes and len(data) > _MAX_DECIMAL_BYTES:
            return _UNREADABLE
        try:
            value = read(data, *schemas)
        except ArithmeticError, ValueError:
            return data if isinstance(data, str) else _UNREADABLE
        if isinstance(value, Decimal):
            return decimal_to_json(value)
        if isinstance(value, date | time):
            return value.isoformat()
        return str(value) if isinstance(value, UUID) else value

    return read_as_json
