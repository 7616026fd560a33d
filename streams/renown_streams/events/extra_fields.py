"""An entry's extras: the fields that have a tag, so that a new field needs no new format.

Each non-null field is a one-byte tag, a two-byte length and the value, in order of tag.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from renown_models.arrays import Flags
from renown_models.compiled import kernel
from renown_streams.events.fields import FIELDS
from renown_streams.native.byte_column import ByteColumn, concat_rows
from renown_streams.native.timestamps import NO_TIME

_HEADER = np.dtype([("tag", "u1"), ("length", "<u2")])
HEADER_BYTES = _HEADER.itemsize
# The stored type and the null value of numbers and times.
_NUMERIC = {"number": (np.dtype("<f8"), np.nan), "time": (np.dtype("<i8"), NO_TIME)}


def pack_extras(columns: Mapping[str, Any], row_count: int) -> ByteColumn:
    """Serialize the tagged fields among `columns`, which have `row_count` rows."""
    parts = []
    for tag, name in sorted((FIELDS[name].tag, name) for name in columns if FIELDS[name].tag):
        values = _encode_column(columns[name])
        headers = np.empty(row_count, _HEADER)
        headers["tag"] = tag
        headers["length"] = values.lengths
        parts += [ByteColumn.from_records(headers).keep_where(values.lengths > 0), values]
    return concat_rows(*parts) if parts else ByteColumn.create_empty(row_count)


def read_extra_field(extras: ByteColumn, name: str) -> Any:
    """Return the column of the field `name` in `extras`: NaN, NO_TIME or empty where null."""
    field = FIELDS[name]
    values = ByteColumn.create_empty(extras.size)._replace(data=extras.data)
    has_any = _locate_values(extras, field.tag, values)
    if field.value_type not in _NUMERIC:
        return values
    layout, null = _NUMERIC[field.value_type]
    if not has_any:
        return np.full(extras.size, null)
    return np.where(values.lengths > 0, values.to_records(layout), null)


def clear_extra_field(extras: ByteColumn, name: str, mask: Flags) -> ByteColumn:
    """Return `extras` with the field `name` null in the rows of `mask`."""
    values = ByteColumn.create_empty(extras.size)._replace(data=extras.data)
    if not _locate_values(extras.keep_where(mask), FIELDS[name].tag, values):
        return extras
    is_present = values.lengths > 0
    return concat_rows(
        extras._replace(end=np.where(is_present, values.first - HEADER_BYTES, extras.end)),
        extras._replace(first=np.where(is_present, values.end, extras.end)),
    )


def is_not_null(column: Any) -> Flags:
    """Return whether each text, number or time in `column` is not null."""
    if isinstance(column, ByteColumn):
        return column.lengths > 0
    is_present: Flags = ~np.isnan(column) if column.dtype.kind == "f" else column != NO_TIME
    return is_present


def _encode_column(column: Any) -> ByteColumn:
    if isinstance(column, ByteColumn):
        return column
    return ByteColumn.from_records(column + 0).keep_where(is_not_null(column))  # -0.0 + 0 is 0.0


@kernel
def _locate_values(extras: ByteColumn, tag: int, values: ByteColumn) -> bool:
    data = extras.data
    has_any = False
    for row in range(len(extras.first)):
        offset = extras.first[row]
        while offset + HEADER_BYTES <= extras.end[row]:
            end = offset + HEADER_BYTES + int(data[offset + 1]) + 256 * int(data[offset + 2])
            if data[offset] == tag:
                values.first[row] = offset + HEADER_BYTES
                values.end[row] = end
                has_any = True
            offset = end
    return has_any
