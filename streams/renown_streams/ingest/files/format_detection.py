"""Detecting a file's format, as the settings that a user could have given instead.

Only unset settings are filled in, and an ambiguous file raises an error. So what is detected in one
block of rows holds for the rest of the file.
"""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from renown_models.errors import RenownError
from renown_streams.ingest.field_paths import simplify_name
from renown_streams.ingest.files.cell_normalization import (
    NULL_TEXTS,
    TIME_PATTERN,
    format_floats,
)
from renown_streams.ingest.files.csv_parser import MAX_COLUMNS, count_cells
from renown_streams.ingest.files.time_normalization import detect_date_order, take_sample
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.validation.ids import GROUPED_NUMBER_PATTERN, NULL_WORDS

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 50

_AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_DECIMALS = {
    ",": r"^[-+]?(\d*|\d{1,3}([.\s']\d{3})+),\d+$|^[-+]?\d{1,3}(\.\d{3}){2,}$",
    ".": r"^[-+]?(\d*|\d{1,3}([,\s']\d{3})+)\.\d+$|^[-+]?\d{1,3}(,\d{3}){2,}$",
}
_DIGITS_ONLY = {
    r"^(19|20)\d{6}$": "%Y%m%d",
    r"^(19|20)\d{10}$": "%Y%m%d%H%M",
    r"^(19|20)\d{12}$": "%Y%m%d%H%M%S",
}
# As Unix seconds, these would all be on 1970-01-01.
_DAY_COUNT = r"^[1-7]\d{4}(\.\d+)?$"
# Detected values that are not printed.
_DEFAULTS = {"header_line": 1, "delimiter": ",", "decimal_mark": ".", "skill_separator": "|"}


def detect_layout(first_lines: list[str], mapping: Mapping) -> Mapping:
    """Return `mapping` with the delimiter and header line of a CSV file's `first_lines`."""
    if (mapping.header_line or 0) > len(first_lines):
        raise RenownError(f"has no line {mapping.header_line} for --header-line")
    delimiters = [mapping.delimiter] if mapping.delimiter else DELIMITERS
    if mapping.columns:
        for settings in (replace(mapping, delimiter=delimiter) for delimiter in delimiters):
            if len(mapping.columns) in count_cells("\n".join(first_lines) + "\n", settings):
                return settings
        raise RenownError(
            f"its first rows do not have the {len(mapping.columns)} cells of --columns: check "
            f"them, or give --delimiter. It starts {first_lines[0][:200]!r}"
        )
    expected_names = {simplify_name(path) for path in mapping.paths.values()}

    def count_known_names(candidate: tuple[int, str]) -> int:
        cells = first_lines[candidate[0] - 1].split(candidate[1], MAX_COLUMNS)[:MAX_COLUMNS]
        return len(expected_names.intersection(map(simplify_name, cells)))

    lines = [n for n in range(1, len(first_lines) + 1) if mapping.header_line in (n, None)]
    line, delimiter = max(((n, d) for n in lines for d in delimiters), key=count_known_names)
    if not count_known_names((line, delimiter)) and not mapping.header_line:
        raise RenownError(
            f"has no header with a column {mapping.paths[mapping.id_field]!r}: name its columns "
            f"with {mapping.get_option(mapping.id_field)}=NAME and so on, or with --columns if it "
            "has no header; give "
            f"--delimiter unless that is one of , ; | or a tab. It starts {first_lines[0][:200]!r}"
        )
    return replace(mapping, delimiter=delimiter, header_line=line)


def detect_value_formats(columns: dict[str, pl.Series], settings: Mapping) -> Mapping:
    """Return `settings` with the formats of `columns`, which are keyed like `settings.paths`."""

    def select_columns(*value_types: str) -> list[pl.Series]:
        return [
            cells
            for name, cells in columns.items()
            if settings.get_value_type(name) in value_types and not cells.dtype.is_temporal()
        ]

    detected: dict[str, Any] = {
        "id_types": dict(_detect_id_types(columns, settings)) | settings.id_types
    }
    numbers = select_columns("number", "revision")
    if not settings.decimal_mark and any(_may_have_comma(n, settings.delimiter) for n in numbers):
        texts = pl.concat(n if n.dtype == pl.String else format_floats(n) for n in numbers)
        detected["decimal_mark"] = _detect_decimal_mark(texts, settings.delimiter)
    times = select_columns("time") + [
        r.filter(r.str.contains(TIME_PATTERN)) for r in select_columns("revision")
    ]
    if not settings.time_format and times:
        texts = pl.concat(times).drop_nulls()
        detected["time_format"] = _detect_time_format(take_sample(texts).str.strip_chars())
        detected["date_order"] = settings.date_order or detect_date_order(texts)
    if not settings.skill_separator and (skills := select_columns("names")):
        detected["skill_separator"] = _detect_skill_separator(pl.concat(skills))
    return replace(settings, **detected)


def format_detected_options(settings: Mapping, mapping: Mapping) -> str:
    """Format the `settings` that are neither in `mapping` nor defaults as command-line options."""
    arguments = []
    for name in (*_DEFAULTS, "date_order", "time_format"):
        value = getattr(settings, name)
        if value not in (getattr(mapping, name), _DEFAULTS.get(name)):
            arguments += [f"--{name.replace('_', '-')}", str(value).replace("\t", r"\t")]
    for name, id_type in settings.id_types.items():
        if id_type == "number" and name not in mapping.id_types:
            arguments += ["--id-type", f"{name}=number"]
    return shlex.join(arguments)


def _detect_id_types(columns: dict[str, pl.Series], settings: Mapping) -> Iterator[tuple[str, str]]:
    """A program that stores integers as floats or decimals writes `7.0` for the id 7."""
    for name, texts in columns.items():
        if settings.get_value_type(name) not in ("id", "name") or name in settings.id_types:
            continue
        if texts.dtype != pl.String or not _contains_any(texts, r"[0-9]\.[0-9]"):
            continue
        texts = texts.str.strip_chars()
        texts = texts.filter(~texts.is_in(["", *NULL_WORDS]))
        is_whole = texts.str.contains(r"^-?\d+(\.0+)?$")
        is_grouped = texts.str.contains(f"^{GROUPED_NUMBER_PATTERN}$")
        if is_whole.all():
            yield name, "number"
        elif (texts.str.contains(r"^\d+(\.\d+)+$") & ~is_whole & ~is_grouped).any():
            yield name, "dotted"


def _may_have_comma(cells: pl.Series, delimiter: str | None) -> bool:
    """Return whether there is evidence against the decimal point."""
    return cells.dtype == pl.String and (
        delimiter == ";" or _contains_any(cells, r",|\.[0-9]{3}\.")
    )


def _detect_decimal_mark(texts: pl.Series, delimiter: str | None) -> str | None:
    texts = texts.unique(maintain_order=True).str.strip_chars()
    is_ambiguous = texts.str.contains(_AMBIGUOUS_NUMBER)
    votes = {
        mark: texts.filter(~is_ambiguous).str.contains(p).sum() for mark, p in _DECIMALS.items()
    }
    if votes[","] != votes["."]:
        return max(votes, key=votes.__getitem__)
    for text in texts.filter(is_ambiguous):
        if "," in text or delimiter == ";":
            raise RenownError(
                f"the number {text} could have a decimal mark or a thousands separator: give "
                "--decimal-mark , or --decimal-mark ."
            )
    return None


def _contains_any(texts: pl.Series, pattern: str) -> bool:
    """One search of the joined `texts` is faster than a search of each."""
    return bool(texts.str.join(" ").str.contains(pattern).item())


def _detect_time_format(sample: pl.Series) -> str | None:
    def matches_most(pattern: str) -> bool:
        return 2 * sample.str.contains(pattern).sum() > len(sample)

    if matches_most(_DAY_COUNT):
        raise RenownError(
            f"the time {sample[0]} could be a spreadsheet's day or a count from 1970: give "
            "--time-format spreadsheet, days or seconds"
        )
    return next((pattern for digits, pattern in _DIGITS_ONLY.items() if matches_most(digits)), None)


def _detect_skill_separator(texts: pl.Series) -> str | None:
    """Only `|` is ever assumed. A printed list, such as `[sql, c]`, needs none."""
    texts = texts.str.strip_chars()
    texts = texts.filter(
        ~texts.is_in(["", *NULL_TEXTS]) & ~texts.str.contains(r"""^([\[{]|\(\s*['"])""")
    )
    if texts.str.contains("|", literal=True).any():
        return "|"
    for separator in ",;":
        if texts.str.contains(separator, literal=True).any():
            raise RenownError(
                f"its skills hold {separator!r} and never '|': give --skill-separator "
                f"'{separator}', or --skill-separator '|' if each cell is one skill"
            )
    return None
