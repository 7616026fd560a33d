"""The typed columns that readers yield."""

import math
from typing import Any, NamedTuple

from renown_models.arrays import Floats, Ints
from renown_streams.native.byte_column import ByteColumn


class Timestamps(NamedTuple):
    """Microseconds since 1970, NO_TIME if null. They are local times if `is_naive`, else UTC."""

    microseconds: Ints
    is_naive: bool


# JSON values; text, empty if null; finite numbers, NaN if null; or timestamps.
type RawColumn = list[Any] | ByteColumn | Floats | Timestamps


def to_values(column: RawColumn) -> list[Any]:
    """Return `column`, which does not hold timestamps, as JSON values."""
    assert not isinstance(column, Timestamps)
    if isinstance(column, list):
        return column
    if isinstance(column, ByteColumn):
        return [text or None for text in column.to_texts()]
    return [None if math.isnan(number) else number for number in column.tolist()]
