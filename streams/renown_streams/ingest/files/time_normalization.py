"""Converting the common date formats of files to RFC 3339. Other text is left to be rejected."""

from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from renown_models.errors import RenownError
from renown_streams.ingest.mapping import DateOrder, Mapping
from renown_streams.ingest.validation.time_formats import (
    INVALID_TIME,
    format_rfc_3339,
    parse_with_pattern,
)

_STANDARD_TIME = (
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]{5,}(Z|[-+][0-9]{2}:?[0-9]{2})?)?"
    r"|-?[0-9]+(\.[0-9]*)?)$"
)
# A spreadsheet writes Unix milliseconds as 1.70669E+12, which may be hours off.
_ROUNDED = r"^\d(\.\d{1,8})?E\+\d\d$"
# The patterns of the dates whose meaning depends on `date_order`. `.` or `-` may replace `/`.
_ORDERS: dict[DateOrder, tuple[str, ...]] = {
    "day-first": ("%d/%m/%Y", "%d/%m/%y"),
    "month-first": ("%m/%d/%Y", "%m/%d/%y"),
    "year-first": ("%y/%m/%d",),
}
_UNAMBIGUOUS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d %Y", "%a %d %B %Y", "%a %B %d %Y"),
)
_NUMERIC_DATE = r"^\s*([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})(?:[^0-9]|$)"
# The parser reads a two-digit year below this as 20YY.
_CENTURY_PIVOT = 70
_TIMES_OF_DAY = (
    "",
    " %H:%M:%S%.f",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %H:%M:%S%.f%#z",
    " %H:%M%#z",
)
_SAMPLE_SIZE = 500


def normalize_times(texts: pl.Series, settings: Mapping) -> pl.Series:
    """Convert `texts`. If `settings` has no `date_order`, no cell was found to need one."""
    rows = (~texts.str.contains(_STANDARD_TIME)).arg_true()
    if not len(rows):
        return texts
    nonstandard = texts.gather(rows)
    distinct = nonstandard.unique(maintain_order=True)
    normalized = distinct.set(distinct.str.contains(_ROUNDED), INVALID_TIME)
    if not settings.time_format:
        normalized = _convert_to_rfc_3339(normalized, settings)
    return texts.clone().scatter(rows, nonstandard.replace_strict(distinct, normalized))


def normalize_time_values(values: list[Any], settings: Mapping) -> list[Any]:
    """Apply `normalize_times` with `settings` to the strings among the JSON `values`."""
    texts = pl.Series([value if type(value) is str else None for value in values], dtype=pl.String)
    pairs = zip(values, normalize_times(texts, settings), strict=True)
    return [value if text is None else text for value, text in pairs]


def detect_date_order(texts: pl.Series) -> DateOrder | None:
    """Return the only order in which all dates in `texts` are valid.

    If there is no such order, raise RenownError for a date with two readings, or return None.
    """
    texts = texts.filter(texts.str.contains(_NUMERIC_DATE)).unique(maintain_order=True)
    if not len(texts):
        return None
    readings = _read_in_each_order(texts)
    valid_count = readings.select(pl.any_horizontal(pl.all().is_not_null())).to_series().sum()
    orders = [order for order in _ORDERS if 0 < readings[order].count() == valid_count]
    if len(orders) == 1:
        return orders[0]
    readings = readings.select(orders or list(_ORDERS))
    is_ambiguous = readings.select(pl.min_horizontal(pl.all()) != pl.max_horizontal(pl.all()))
    for row in is_ambiguous.to_series().arg_true().head(1):
        choices = " or ".join(order for order in readings.columns if readings[row, order])
        raise RenownError(
            f"cannot detect the order of the day, the month and the year in {texts[row]}: give "
            f"--time-format, such as '%d/%m/%Y %H:%M', or --date-order {choices}"
        )
    # The remaining orders agree on these dates, but the others may not.
    return None if "day-first" in orders or not orders else orders[0]


def _read_in_each_order(texts: pl.Series) -> pl.DataFrame:
    """Return a column for each order, with the date of each of `texts` or null."""
    first, second, third = (pl.lit(texts.str.extract(_NUMERIC_DATE, index)) for index in (1, 2, 3))

    def build_date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
        century = pl.when(year.cast(pl.Int16) < _CENTURY_PIVOT).then(20).otherwise(19)
        full_year = pl.when(year.str.len_bytes() == 2).then(pl.concat_str(century, year))
        text = pl.concat_str(full_year.otherwise(year), month, day, separator="-")
        return text.str.to_date("%Y-%m-%d", strict=False)

    year_first = build_date(first, second, third)
    # Without this limit, the 31 of 31/01/24 could always be a year.
    tomorrow = datetime.now(UTC).date() + timedelta(days=1)
    is_plausible = (first.str.len_bytes() == 2) & (year_first <= tomorrow)
    return pl.select(
        build_date(third, second, first).alias("day-first"),
        build_date(third, first, second).alias("month-first"),
        pl.when(is_plausible).then(year_first).alias("year-first"),
    )


def _convert_to_rfc_3339(texts: pl.Series, settings: Mapping) -> pl.Series:
    cleaned = (
        texts.str.replace(r"(\d)T(\d)", "$1 $2")
        .str.replace(r"([-+]\d\d:?\d\d|Z)(\[[^\]]*\]| \([^)]*\)| [A-Z]{3,5})$", "$1")
        .str.replace(r"\s*(UTC|GMT|Z)$", "+00:00")
        .str.replace(r"\s+(GMT)?([-+]\d)", "$2")
        .str.replace_all(r",?\s+", " ")
    )
    orders = [settings.date_order] if settings.date_order else _ORDERS
    patterns = [p.replace("/", mark) for order in orders for p in _ORDERS[order] for mark in "/.-"]
    if settings.date_order == "year-first":  # otherwise 24-Jan-12 is day-first, as in Oracle
        patterns.append("%y-%B-%d")
    times = _parse_with_patterns(cleaned, [*patterns, *_UNAMBIGUOUS])
    return times.fill_null(texts)


def _parse_with_patterns(texts: pl.Series, date_patterns: list[str]) -> pl.Series:
    """Apply each pattern that matches some of the cells that are still unparsed."""
    times = pl.Series([None], dtype=pl.String).new_from_index(0, len(texts))
    untried = [date + time_of_day for date in date_patterns for time_of_day in _TIMES_OF_DAY]
    while len(sample := take_sample(texts.filter(times.is_null()))):
        pattern = next((p for p in untried if parse_with_pattern(sample, p).count()), None)
        if not pattern:
            break
        untried.remove(pattern)
        times = times.fill_null(format_rfc_3339(parse_with_pattern(texts, pattern)))
    return times


def take_sample(texts: pl.Series) -> pl.Series:
    """Return up to 500 evenly spaced items of `texts`."""
    return texts.gather_every(len(texts) // _SAMPLE_SIZE + 1)
