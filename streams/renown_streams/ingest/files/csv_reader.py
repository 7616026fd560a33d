"""Reading CSV in blocks, and rejecting rows whose cells may be misaligned."""

from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
import polars as pl

from renown_models.arrays import Flags
from renown_models.errors import RenownError
from renown_streams.events.rejections import Rejection, RejectionCode
from renown_streams.ingest.files.column_selection import ColumnSelector
from renown_streams.ingest.files.csv_parser import MAX_COLUMNS, CsvRows, split_rows
from renown_streams.ingest.files.format_detection import MAX_HEADER_LINE, detect_layout
from renown_streams.ingest.files.log_files import LogFile, read_block
from renown_streams.ingest.files.row_blocks import RowBlock
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics

MAX_ROW_CHARACTERS = 8 * 1024 * 1024

_QUOTING_HINT = r"give --quoting none if quotes are plain text, or --escape backslash for \""
_UNCLOSED = Rejection(
    None,
    RejectionCode.MALFORMED_RECORD,
    f"has a quote that does not close at the end of its cell: {_QUOTING_HINT}",
)
_TOO_MANY_CELLS = Rejection(
    None,
    RejectionCode.MALFORMED_RECORD,
    "has more cells than the header: put quotes around a cell that holds the delimiter, "
    "or give --escape backslash if that is how it is marked",
)
_CELL_PATTERNS = {
    "completed_at": r"\d{4}|\d[-/.]\d\d?[-/.]\d",
    "rating": r"^[-+\d.,\s\"]*$|^NULL$|^\\N$|^NA$",
}


def read_csv_blocks(
    file: LogFile, mapping: Mapping, diagnostics: MappingDiagnostics
) -> Iterator[RowBlock]:
    """Yield the blocks of `file` under `mapping`, reporting its columns to `diagnostics`."""
    text = file.open_text(mapping)
    header, settings, block = read_header(text, mapping)
    line = settings.header_line or 0
    selector = ColumnSelector(header, settings, diagnostics, file.partition)
    block = block or read_block(text, MAX_ROW_CHARACTERS)
    while block:
        rows = split_rows(block, settings, _create_continuation_reader(text))
        if rows.line_count > len(rows.starts) and not (settings.quoting or selector.is_export):
            _check_multiline_rows(rows, selector, line + 1)
        frame = rows.read_cells(selector.positions)
        numbers = rows.starts + line + 1
        is_blank = _find_blank_rows(rows, frame)
        is_overlong = _find_overlong_rows(rows, len(header)) & ~is_blank
        rejections = dict.fromkeys(numbers[is_overlong].tolist(), _TOO_MANY_CELLS)
        rejections |= dict.fromkeys(numbers[rows.has_unclosed_quote].tolist(), _UNCLOSED)
        is_valid = ~(is_blank | is_overlong | rows.has_unclosed_quote)
        if not is_valid.all():
            frame = frame.filter(is_valid)
            numbers = numbers[is_valid]
        yield selector.build_block(frame, numbers, "line", rejections)
        block = read_block(text, MAX_ROW_CHARACTERS)
        line = line + rows.line_count


def read_header(text: IO[str], mapping: Mapping) -> tuple[list[str], Mapping, str]:
    """Return the column names of `text`, `mapping` with its layout, and the rows read so far."""
    block = read_block(text, MAX_ROW_CHARACTERS).removeprefix("\ufeff")
    max_lines = mapping.header_line or MAX_HEADER_LINE
    settings = detect_layout(block[:-1].split("\n", max_lines)[:max_lines], mapping)
    *skipped_lines, block = block.split("\n", settings.header_line or 0)
    return list(settings.columns) or _parse_header(skipped_lines[-1], settings), settings, block


def _create_continuation_reader(text: IO[str]) -> Callable[[], str]:
    """Return a function that reads one more line of a block's last row from `text`, or ""."""
    remaining_length = MAX_ROW_CHARACTERS

    def read_line() -> str:
        nonlocal remaining_length
        line = text.readline(remaining_length + 1)
        remaining_length -= len(line)
        if remaining_length < 0:
            raise RenownError(f"has a row of over {MAX_ROW_CHARACTERS:,} characters")
        return line if line.endswith("\n") or not line else line + "\n"

    return read_line


def _parse_header(line: str, settings: Mapping) -> list[str]:
    rows = split_rows(line + "\n", settings)
    width = int(rows.widths[0])
    if width > MAX_COLUMNS:
        raise RenownError(f"has more than {MAX_COLUMNS:,} columns")
    if rows.has_unclosed_quote[0]:
        raise RenownError(f"its header {_UNCLOSED}")
    return [name or "" for name in rows.read_cells(range(width)).row(0)]


def _find_blank_rows(rows: CsvRows, frame: pl.DataFrame) -> Flags:
    is_blank: Flags = (frame[:, 0].str.strip_chars().fill_null("") == "").to_numpy(writable=True)
    is_blank[is_blank] = [not rows.get_tail(row) for row in np.flatnonzero(is_blank).tolist()]
    return is_blank


def _find_overlong_rows(rows: CsvRows, width: int) -> Flags:
    """Allow empty cells past the header's `width` only if most rows have them.

    In a single row they may have been shifted there by a delimiter within a cell.
    """
    is_overlong: Flags = rows.widths > width
    if (
        is_overlong.any()
        and (common_width := np.bincount(rows.widths[rows.widths > 1]).argmax()) > width
    ):
        common_rows = np.flatnonzero(rows.widths == common_width)
        is_overlong[common_rows] = [bool(rows.get_tail(row, width)) for row in common_rows.tolist()]
    return is_overlong


def _check_multiline_rows(rows: CsvRows, selector: ColumnSelector, first_line: int) -> None:
    """Raise if a stray quote seems to have paired with a later one and enclosed other rows.

    The evidence is a multi-line row whose first line and another both look like whole rows.
    """
    lines = pl.Series(rows.data.decode().split("\n")[:-1])
    if len(lines) != rows.line_count:  # line ends are escaped, so quotes are not what joins them
        return
    spans = np.diff(rows.starts, append=rows.line_count)
    row_by_line = np.arange(len(spans)).repeat(spans)
    joined_lines = np.flatnonzero(spans[row_by_line] > 1)
    cells = lines.gather(joined_lines).str.split(rows.separator)
    matches = [
        cells.list.get(source.position, null_on_oob=True).str.contains(_CELL_PATTERNS[name])
        for name, source in selector.fields.items()
        if name in _CELL_PATTERNS and not source.subpath and source.position in selector.positions
    ]
    if not matches:
        return
    row_like_lines = joined_lines[
        np.all([match.fill_null(False).to_numpy() for match in matches], axis=0)
    ]
    first_lines = rows.starts[row_by_line[row_like_lines]]
    for line in row_like_lines[
        (row_like_lines != first_lines) & np.isin(first_lines, row_like_lines)
    ][:1]:
        raise RenownError(
            f"a quote on line {rows.starts[row_by_line[line]] + first_line} takes in line "
            f"{line + first_line}, which looks like a row of its own: {_QUOTING_HINT}; or "
            "--quoting double if the cell does contain that line"
        )
