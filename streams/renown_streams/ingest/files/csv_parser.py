"""Splitting CSV text into cells, and finding the line on which each row starts.

Polars reads standard CSV, in which quotes enclose whole cells. Anything else (a quote within a
cell, an escape, a multi-character delimiter) is first replaced with a Unicode noncharacter, and
restored in the cells.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from renown_models.arrays import Flags, Ints
from renown_streams.events.input_schema import MAX_RECORD_BYTES
from renown_streams.ingest.mapping import Mapping

MAX_COLUMNS = 10_000

_QUOTE, _DELIMITER, _BACKSLASH, _LINE_END, _NEWLINE, _TAB, _RETURN, _UNCLOSED = (
    chr(code) for code in range(0xFDD0, 0xFDD8)
)
_UNIT_SEPARATOR = "\x1f"
_CELL = r'"[^"]*+(?:""[^"]*+)*+"'


class CsvRows(NamedTuple):
    """`starts` are line indices in the text. A row's cell i ends at `cell_ends[first_cell + i]`."""

    data: bytes
    line_count: int
    starts: Ints
    cell_ends: Ints
    first_cell: Ints
    widths: Ints
    has_unclosed_quote: Flags  # the quote does not close at the end of a cell
    substitutions: dict[str, str]
    separator: str

    def get_tail(self, row: int, cell: int = 0) -> bytes:
        """Return the bytes of `row` from `cell` on, stripped of spaces, quotes and delimiters."""
        index = self.first_cell[row] + cell
        start = self.cell_ends[index - 1] + 1 if index else 0
        end = self.cell_ends[self.first_cell[row] + self.widths[row] - 1]
        return self.data[start:end].strip(b' \t"' + self.separator.encode())

    def read_cells(self, positions: Sequence[int]) -> pl.DataFrame:
        """Return the columns at `positions`, named by position."""
        frame = pl.read_csv(
            b"\n" + self.data,  # or Polars could take the first bytes for a compression header
            has_header=False,
            separator=self.separator,
            schema=dict.fromkeys(map(str, range(max(positions) + 1)), pl.String()),
            columns=list(positions),
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )[1:]
        return (
            frame.select(pl.all().str.replace_many(self.substitutions))
            if self.substitutions
            else frame
        )


def split_rows(text: str, settings: Mapping, read_line: Callable[[], str] = str) -> CsvRows:
    """Split `text`, which is whole lines, as `settings` says.

    If its last row is incomplete, `read_line` is called for the rest.
    """
    delimiter = settings.delimiter or ","
    separator = delimiter if len(delimiter.encode()) == 1 else _UNIT_SEPARATOR
    placeholders = {_QUOTE: '"', _DELIMITER: delimiter, _BACKSLASH: "\\", _LINE_END: "\n"}
    placeholders |= {_NEWLINE: "\n", _TAB: "\t", _RETURN: "\r"}

    def unescape(lines: str) -> str:
        if settings.escape == "backslash":
            escapes = dict(zip(('"', delimiter, *"\\\nntr"), placeholders, strict=True))
            pattern = re.compile(rf"\\({'|'.join(map(re.escape, escapes))})")
            parts = [pattern.sub(lambda match: escapes[match[1]], lines)]
            while parts[-1].endswith(_LINE_END) and len(parts) < MAX_COLUMNS:
                parts.append(pattern.sub(lambda match: escapes[match[1]], read_line()))
            lines = "".join(parts)
            lines += "\n" if lines and not lines.endswith("\n") else ""
        return lines if separator == delimiter else lines.replace(delimiter, separator)

    text = unescape(text)
    if settings.quoting == "none":
        text = text.replace('"', _QUOTE)
    elif '"' in text:
        text = _normalize_quotes(text, separator, lambda: unescape(read_line()))
    substitutions = {
        placeholder: original
        for placeholder, original in placeholders.items()
        if placeholder in text
    }
    if separator != delimiter:
        substitutions[separator] = delimiter
    return _index_rows(text, separator, substitutions)


def count_cells(text: str, settings: Mapping) -> Ints:
    """Return the number of cells in each row of `text` under `settings`."""
    return split_rows(text, settings).widths


def _normalize_quotes(text: str, separator: str, read_line: Callable[[], str]) -> str:
    """Replace each quote that does not enclose a whole cell."""
    regular, padded, unfinished = _compile_quote_patterns(separator)
    parts = []
    consumed = 0
    while (offset := regular.match(text, consumed).end()) < len(text):  # type: ignore[union-attr]
        before = text[consumed:offset].rstrip(" " if separator != " " else "")
        start = consumed + len(before)
        if start and text[start - 1] not in (separator, "\n"):  # as in 5" disk
            parts += [text[consumed:offset], _QUOTE]
            consumed = offset + 1
        elif cell := padded.match(text, offset):
            parts += [before, cell[1]]
            consumed = cell.end()
        elif unfinished.match(text, offset) and (
            more_lines := _read_to_closing_quote(read_line, len(text) - offset)
        ):
            parts.append(before)
            text = "\n" + text[offset:] + more_lines
            consumed = 1
        else:
            parts += [before, _UNCLOSED]
            consumed = offset + 1
    return "".join([*parts, text[consumed:]])


@cache
def _compile_quote_patterns(separator: str) -> list[re.Pattern[str]]:
    """Match text up to an irregular quote; a quoted cell and spaces; and an unclosed quote."""
    cell_character = rf"[^{re.escape(separator)}\n]"
    regular = rf'(?:[^"]++|(?<!{cell_character}){_CELL}(?!{cell_character}))*+'
    return [
        re.compile(p) for p in (regular, rf"({_CELL}) *(?!{cell_character})", _CELL[:-1] + r"\Z")
    ]


def _read_to_closing_quote(read_line: Callable[[], str], used_size: int) -> str:
    """Read up to the line that may close an open quote, within the record size limit."""
    lines = []
    remaining_size = MAX_RECORD_BYTES - used_size
    while remaining_size > 0 and (line := read_line()):
        lines.append(line)
        remaining_size = 0 if line.count('"') % 2 else remaining_size - len(line)
    return "".join(lines)


def _index_rows(text: str, separator: str, substitutions: dict[str, str]) -> CsvRows:
    encoded = text.encode()
    data = np.frombuffer(encoded, np.uint8)
    is_line_end = data == ord("\n")
    cell_ends = np.flatnonzero(is_line_end | (data == ord(separator)))
    if '"' in text:
        cell_ends = cell_ends[~np.logical_xor.accumulate(data == ord('"'))[cell_ends]]
    last_cells = np.flatnonzero(is_line_end[cell_ends])
    widths = np.diff(last_cells, prepend=-1)
    ends = cell_ends[last_cells]

    def find_offsets(placeholder: str) -> Ints:
        matches = re.finditer(placeholder.encode(), encoded) if placeholder in text else ()
        return np.array([match.start() for match in matches], np.int64)

    line_ends = np.sort(np.concatenate((np.flatnonzero(is_line_end), find_offsets(_LINE_END))))
    starts = np.concatenate(([0], line_ends.searchsorted(ends, "right")))[:-1]
    has_unclosed_quote = np.zeros(len(ends), np.bool_)
    has_unclosed_quote[ends.searchsorted(find_offsets(_UNCLOSED))] = True
    first_cells = last_cells - widths + 1
    return CsvRows(
        encoded,
        len(line_ends),
        starts,
        cell_ends,
        first_cells,
        widths,
        has_unclosed_quote,
        substitutions,
        separator,
    )
