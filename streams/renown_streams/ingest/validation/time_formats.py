"""Converting times in a `--time-format` to RFC 3339."""

import re
from typing import Any

import polars as pl

from renown_models.errors import RenownError
from renown_models.tasks import MICROSECONDS_PER_DAY
from renown_streams.native.timestamps import MAX_TIME, MIN_TIME

_MICROSECONDS_PER_UNIT = {"seconds": 10**6, "milliseconds": 10**3, "microseconds": 1}
INVALID_TIME = "?"
_SPREADSHEET_DAYS_TO_1970 = 25_569
_TIME_WITH_ZONE_NAME = re.compile(r"(.*(?:Z|[-+]\d\d:\d\d))\[[^\]]*\]")
# Patterns that fix the zone without a directive for it.
_LITERAL_OFFSET = re.compile(r"(?<!%)(Z|[-+]\d\d:?\d\d)$")
_UTC_PATTERN = re.compile(r"%s|\b(UTC|GMT)\b")


def apply_time_format(values: list[Any], time_format: str) -> list[Any]:
    """Convert `values` in `time_format`. RFC 3339 is kept, and other text becomes INVALID_TIME."""
    if time_format == "java":
        return list(map(convert_java_time, values))
    texts = pl.Series([None if v is None else str(v).strip() for v in values], dtype=pl.String)
    times = (
        parse_with_pattern(texts, time_format)
        if "%" in time_format
        else _convert_counts(texts, time_format)
    )
    text = pl.lit(texts)
    fallback = (
        pl.when(~text.str.contains(r"^\d{4}-\d\d-")).then(pl.lit(INVALID_TIME)).otherwise(text)
    )
    return pl.select(pl.coalesce(format_rfc_3339(times), fallback)).to_series().to_list()


def convert_java_time(value: Any) -> Any:
    """Convert `value` if it is Jackson's list of year to nanoseconds, or ends `OFFSET[zone]`."""
    if type(value) is str and (match := _TIME_WITH_ZONE_NAME.fullmatch(value)):
        return match[1]
    if type(value) is list and 3 <= len(value) <= 7 and all(type(part) is int for part in value):
        parts = [*value, 0, 0, 0, 0]
        return "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}".format(*parts[:6], parts[6] // 1000)
    return value


def parse_with_pattern(texts: pl.Series, pattern: str) -> pl.Series:
    """Parse `texts` with the strftime `pattern`. The result is null where it does not match."""
    directives = _LITERAL_OFFSET.sub("%#z", pattern.replace(".%f", "%.f"))
    try:
        times = texts.str.to_datetime(directives, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise RenownError(f"the time format {pattern!r} cannot be used: {error}") from None
    if _UTC_PATTERN.search(pattern) and not getattr(times.dtype, "time_zone", None):
        times = times.dt.replace_time_zone("UTC")
    # %Y would read the 24 of 03/04/24 as a year.
    return _null_unless(times, times.dt.year() >= 1000)


def format_rfc_3339(times: pl.Series) -> pl.Series:
    """Format microsecond `times`. One outside the years 1 to 9999 becomes INVALID_TIME."""
    if getattr(times.dtype, "time_zone", None):
        times = times.dt.convert_time_zone("UTC")
    is_in_range = times.to_physical().is_between(MIN_TIME, MAX_TIME)
    texts = _null_unless(times, is_in_range).dt.to_string("iso:strict")
    return texts if is_in_range.all() else texts.scatter((~is_in_range).arg_true(), INVALID_TIME)


def _convert_counts(texts: pl.Series, unit: str) -> pl.Series:
    """Days give local times, in the mapping's zone. The other units give UTC."""
    counts = texts.cast(pl.Float64, strict=False)
    if unit == "nanoseconds":
        microseconds = texts.cast(pl.Int64, strict=False) // 1000
    elif unit in _MICROSECONDS_PER_UNIT:
        microseconds = (counts * _MICROSECONDS_PER_UNIT[unit]).round()
    else:
        days = counts - _SPREADSHEET_DAYS_TO_1970 * (unit == "spreadsheet")
        # A spreadsheet's fraction of a day is inexact, and it displays whole seconds.
        microseconds = (days * MICROSECONDS_PER_DAY / 10**6).round() * 10**6
    in_range = _null_unless(microseconds, microseconds.abs() <= MAX_TIME).cast(pl.Int64)
    return in_range.cast(pl.Datetime("us", None if unit in ("days", "spreadsheet") else "UTC"))


def _null_unless(values: pl.Series, mask: pl.Series) -> pl.Series:
    return pl.select(pl.when(mask).then(values)).to_series()
