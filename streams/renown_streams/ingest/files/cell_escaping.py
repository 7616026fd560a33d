"""Escaping the text columns of a frame, and the marker columns that identify an export."""

from collections.abc import Callable

import polars as pl

from renown_models.escaping import UNSAFE_CELL_PATTERN, escape_cell, unescape_cell

# In an exported CSV file, this column replaces VERBATIM_MARKER. The cells are also escaped.
ESCAPED_MARKER = "renown_escaped"


def escape_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Apply `escape_cell` to each text cell of `frame`."""
    return _convert_cells(frame, UNSAFE_CELL_PATTERN, escape_cell)


def unescape_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Apply `unescape_cell` to each text cell of `frame`."""
    return _convert_cells(frame, "^'", unescape_cell)


def _convert_cells(
    frame: pl.DataFrame, pattern: str, convert: Callable[[str], str]
) -> pl.DataFrame:
    for column in frame.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)):
        if texts := column.filter(column.str.contains(pattern)).unique().to_list():
            frame = frame.with_columns(column.replace(texts, list(map(convert, texts))))
    return frame
