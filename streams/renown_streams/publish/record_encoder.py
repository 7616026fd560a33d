"""Encoding columns as JSON objects. A pydantic model gives the keys, formats and size bound.

JSON libraries need a Python object for each record: msgspec took four times as long on profiles'
competencies, and orjson and pydantic-core at least eight times as long on changes.
"""

from datetime import datetime
from typing import Any, Literal, get_args, get_origin

import numpy as np
from pydantic import BaseModel

from renown_models.arrays import Bytes, Floats, Ints
from renown_models.compiled import kernel
from renown_streams.native.byte_column import ByteColumn, stack_columns
from renown_streams.native.json_writer import (
    NULL,
    encode_literal,
    write_bytes,
    write_integer,
    write_score,
    write_string,
    write_time,
)

MAX_ESCAPED_SIZE = len(r"\u0000")  # of one byte of a string

_TRUE, _FALSE = encode_literal("true"), encode_literal("false")
_INTEGER, _SCORE, _TIME, _STRING, _OBJECT, _BOOLEAN = range(6)
# Each Python type's format, and its longest JSON apart from the bytes of its `ByteColumn` item.
_FORMATS: dict[Any, tuple[int, str]] = {
    int: (_INTEGER, str(2**63)),
    float: (_SCORE, f"-{2**63}."),
    datetime: (_TIME, '"9999-12-31T23:59:59.999999Z"'),
    str: (_STRING, "null"),
    Literal: (_STRING, "null"),
    dict: (_OBJECT, ""),
    bool: (_BOOLEAN, "false"),
}


class RecordEncoder:
    """An encoder of objects with the fields of `schema`, each followed by `terminator`."""

    def __init__(self, schema: type[BaseModel], terminator: str) -> None:
        formats = {name: _get_format(f.annotation) for name, f in schema.model_fields.items()}
        self._formats = {name: code for name, (code, _) in formats.items()}
        self._format_codes = np.array(list(self._formats.values()))
        first_key, *keys = (f'"{name}":' for name in formats)
        literals = ["{" + first_key, *("," + key for key in keys), "}" + terminator]
        self._literals = ByteColumn.from_texts(literals)
        self._fixed_size = len(self._literals.data) + sum(len(text) for _, text in formats.values())

    def encode(self, row_count: int, **columns: Any) -> ByteColumn:
        """Encode `row_count` objects from `columns`, which has a column or a scalar for each field.

        A string is a `ByteColumn` item, as is a dict, which is already JSON. A time is in
        microseconds. A null is an empty string, NaN or NO_TIME.
        """
        integers = np.empty((len(self._formats), row_count), np.int64)
        floats = integers.view(np.float64)
        text_columns: list[ByteColumn] = []
        for index, (name, code) in enumerate(self._formats.items()):
            if code in (_STRING, _OBJECT):
                text_columns.append(columns[name])
            else:
                (floats if code == _SCORE else integers)[index] = columns[name]
        texts = stack_columns(*text_columns)
        out = np.empty(row_count * self._fixed_size + MAX_ESCAPED_SIZE * len(texts.data), np.uint8)
        offsets = np.zeros(row_count + 1, np.int64)
        _write_records(self._literals, self._format_codes, integers, floats, texts, out, offsets)
        return ByteColumn(out[: offsets[-1]], offsets[:-1], offsets[1:])


def _get_format(annotation: Any) -> tuple[int, str]:
    """Return the item of `_FORMATS` for `annotation`, which may be `T | None`."""
    if type(None) in get_args(annotation):
        annotation = get_args(annotation)[0]
    return _FORMATS[get_origin(annotation) or annotation]


@kernel
def _write_records(
    literals: ByteColumn,
    formats: Ints,
    integers: Ints,
    floats: Floats,
    texts: ByteColumn,
    out: Bytes,
    offsets: Ints,
) -> None:
    row_count = len(offsets) - 1
    offset = 0
    for row in range(row_count):
        text_row = row
        for field in range(len(formats)):
            offset = write_bytes(
                out, offset, literals.data[literals.first[field] : literals.end[field]]
            )
            if formats[field] == _INTEGER:
                offset = write_integer(out, offset, integers[field, row])
            elif formats[field] == _SCORE:
                offset = write_score(out, offset, floats[field, row])
            elif formats[field] == _TIME:
                offset = write_time(out, offset, integers[field, row])
            elif formats[field] == _BOOLEAN:
                offset = write_bytes(out, offset, _TRUE if integers[field, row] else _FALSE)
            else:
                text = texts.data[texts.first[text_row] : texts.end[text_row]]
                if formats[field] == _OBJECT:
                    offset = write_bytes(out, offset, text)
                elif len(text):
                    offset = write_string(out, offset, texts, text_row)
                else:
                    offset = write_bytes(out, offset, NULL)
                text_row += row_count
        offset = write_bytes(out, offset, literals.data[literals.first[-1] :])
        offsets[row + 1] = offset
