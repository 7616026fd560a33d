"""Converting a table's columns to the typed columns that the validators take.

No cell depends on other rows: what was detected in the file is in the settings.
"""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from renown_models.arrays import compute_offsets
from renown_streams.ingest.field_paths import MISSING
from renown_streams.ingest.files.time_normalization import normalize_times
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.validation.raw_columns import RawColumn, Timestamps
from renown_streams.ingest.validation.text import trim_whitespace
from renown_streams.ingest.validation.time_formats import format_rfc_3339
from renown_streams.native.byte_column import ByteColumn
from renown_streams.native.timestamps import NO_TIME

# What databases write for a null. NaN is not a null: it is rejected.
NULL_TEXTS = ["NULL", r"\N"]
# A revision is a time if it has a time of day, a month's name, or three numeric parts.
TIME_PATTERN = r":|[A-Za-z]{3}.*\d|\d[-/.]\d\d?[-/.]\d"

_NULL_NUMBERS = [*NULL_TEXTS, "", "null", "NA", "N/A", "n/a"]


def to_raw_column(
    name: str, cells: pl.Series, settings: Mapping, is_export: bool = False
) -> RawColumn:
    """Convert the `cells` of the field `name`, which are written as `settings` says.

    They are text, or else the numbers or the timestamps of a typed file. If `is_export`,
    no text means null.
    """
    value_type = settings.get_value_type(name)
    if isinstance(cells.dtype, pl.Datetime):
        microseconds = cells.to_physical().fill_null(NO_TIME).to_numpy()
        return Timestamps(microseconds, is_naive=cells.dtype.time_zone is None)
    if value_type == "number":
        return _to_numbers(cells, settings)
    if value_type == "revision":
        cells = _replace_with_null(cells.str.strip_chars(), _NULL_NUMBERS)
        is_time = cells.str.contains(TIME_PATTERN).fill_null(False)
        times = normalize_times(cells.set(~is_time, None), settings)
        return times.zip_with(is_time, _normalize_numbers(cells, settings)).to_list()
    if value_type in ("scores", "time"):
        cells = _replace_with_null(cells.str.strip_chars(), ["", *NULL_TEXTS])
        if value_type == "scores":
            return list(map(_parse_json_cell, cells))
        return to_byte_column(normalize_times(cells, settings))
    if cells.dtype.is_float():  # ids, which the validator checks for rounding
        return _to_float_ids(cells)
    texts = to_byte_column(cells)
    if value_type != "id":
        texts = trim_whitespace(texts)
    for null_text in () if is_export or settings.rejects_null_words(name) else NULL_TEXTS:
        rows = np.flatnonzero(texts.lengths == len(null_text))
        is_present = np.ones(texts.size, np.bool_)
        is_present[rows] = ~texts.take(rows).equals(null_text)
        texts = texts.keep_where(is_present)
    return texts


def to_cell_values(cells: pl.Series) -> list[Any]:
    """Return `cells` as JSON values. A table marks an absent value by an empty or null cell."""
    cells = format_timestamps(cells)
    if cells.dtype == pl.String:
        cells = _replace_with_null(cells.str.strip_chars(), [""])
    elif cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return [MISSING if value is None else value for value in cells.to_list()]


def format_timestamps(cells: pl.Series) -> pl.Series:
    """Return `cells` as RFC 3339 text if they are timestamps, and otherwise unchanged."""
    return format_rfc_3339(cells) if isinstance(cells.dtype, pl.Datetime) else cells


def to_byte_column(texts: pl.Series) -> ByteColumn:
    """Copy `texts` to a byte column, in which a null is empty."""
    starts = compute_offsets(texts.str.len_bytes().fill_null(0).cast(pl.Int64).to_numpy())
    data = bytearray(texts.str.join("").cast(pl.Binary).item())
    return ByteColumn(np.frombuffer(data, np.uint8), starts[:-1], starts[1:])


def join_name_lists(lists: pl.Series) -> pl.Series:
    """Join each of `lists` by `|`. A single name that looks like several gets a trailing `|`."""
    return lists.list.join("|").str.replace(r"^([\[{][^|]*|[^|]*[,;][^|]*)$", "$1|")


def format_floats(numbers: pl.Series) -> pl.Series:
    """Format `numbers`, with no `.0` on those that are exact integers."""
    return numbers.cast(pl.String).str.replace(r"^(-?\d{1,15})\.0$", "$1")


def _to_float_ids(numbers: pl.Series) -> list[Any]:
    """A fraction becomes text. So does an integer past the type's precision, to be rejected."""
    exact_limit = (
        2**53 if numbers.dtype == pl.Float64 else 2**24 if numbers.dtype == pl.Float32 else 2**11
    )
    numbers = numbers.fill_nan(None)
    if ((numbers.abs() < exact_limit) & (numbers.floor() == numbers)).all():
        return numbers.to_list()
    return [
        f"{number:.17e}" if abs(number or 0) >= exact_limit else text
        for number, text in zip(numbers, format_floats(numbers), strict=True)
    ]


def _to_numbers(cells: pl.Series, settings: Mapping) -> RawColumn:
    """Return floats, or if some cell is not a finite number, the values for the validator."""
    numbers = cells.cast(pl.Float64, strict=False)
    has_unparsed = numbers.null_count() > cells.null_count()
    if cells.dtype == pl.String and (has_unparsed or settings.decimal_mark == ","):
        cells = _replace_with_null(cells.str.strip_chars(), _NULL_NUMBERS)
        cells = _normalize_numbers(cells, settings)
        numbers = cells.cast(pl.Float64, strict=False)
    is_valid = numbers.is_finite().sum() == cells.count()
    return numbers.to_numpy(writable=True) if is_valid else cells.to_list()


def _normalize_numbers(texts: pl.Series, settings: Mapping) -> pl.Series:
    """Remove thousands separators, and make the decimal mark a point."""
    if settings.decimal_mark != "," and not texts.str.contains(r"[^-0-9.]").any():
        return texts
    mark, separator = (",", r"[.\s']") if settings.decimal_mark == "," else (r"\.", r"[,\s']")
    text = pl.lit(texts).str.normalize("NFKC")
    is_grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+({mark}\d*)?$")
    ungrouped = pl.when(is_grouped).then(text.str.replace_all(separator, "")).otherwise(text)
    return pl.select(ungrouped.str.replace(mark, ".")).to_series()


def _replace_with_null(texts: pl.Series, null_texts: list[str]) -> pl.Series:
    is_null = texts.is_in(null_texts)
    return texts.set(is_null, None) if is_null.any() else texts


def _parse_json_cell(text: str | None) -> Any:
    with suppress(ValueError, RecursionError):
        return text and json.loads(text)
    return text
