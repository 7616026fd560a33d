"""What a Kafka Connect schema says about the columns of a database's row."""

from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from renown_streams.ingest.envelopes.database_types import unscale_decimal
from renown_streams.ingest.field_paths import Object
from renown_streams.ingest.validation.columns import EPOCH

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
# The types of columns that have no time zone, with the nanoseconds in their unit.
_LOCAL_TIME_UNITS = {
    "io.debezium.time.Timestamp": 10**6,
    "io.debezium.time.MicroTimestamp": 10**3,
    "io.debezium.time.NanoTimestamp": 1,
    "io.debezium.time.IsoTimestamp": 1,
    "org.apache.kafka.connect.data.Timestamp": 10**6,
}


class RowSchema(NamedTuple):
    """By column: each decimal's scale, each zoneless time's unit, and each nullable's default."""

    decimal_scales: Object
    local_time_units: dict[str, int]
    nullable_defaults: Object

    @classmethod
    def from_struct(cls, struct: Any) -> RowSchema:
        """Read the Connect schema `struct` of a row."""
        columns = {column["field"]: column for column in struct.get("fields") or ()}
        types = {name: column.get("name") for name, column in columns.items()}
        scales = {n: columns[n]["parameters"]["scale"] for n in columns if types[n] == _DECIMAL}
        units = {n: _LOCAL_TIME_UNITS[types[n]] for n in columns if types[n] in _LOCAL_TIME_UNITS}
        defaults = {
            name: unscale_decimal(default, scales[name]) if name in scales else default
            for name, column in columns.items()
            if column.get("optional") and (default := column.get("default")) is not None
        }
        return cls(scales, units, defaults)


def read_row_schemas(schema: Any) -> dict[str | None, RowSchema]:
    """Return the row schemas in a change's `schema`: "before", "after", and None if flattened."""
    if not schema:
        return {}
    structs = {part.get("field"): part for part in schema["fields"]} | {None: schema}
    return {side: RowSchema.from_struct(struct) for side, struct in structs.items()}


def to_local_time(value: Any, unit_nanoseconds: int) -> Any:
    """Return a zoneless column's `value`, which Debezium encodes as if in UTC, without a zone.

    `value` is text or a count of `unit_nanoseconds`. Any other is left for its validator.
    """
    if type(value) is str:
        return value.removesuffix("Z").removesuffix("+00:00")
    if type(value) is not int:
        return value
    with suppress(OverflowError):
        elapsed = timedelta(microseconds=value * unit_nanoseconds // 1000)
        return (EPOCH.replace(tzinfo=None) + elapsed).isoformat()
    return value
