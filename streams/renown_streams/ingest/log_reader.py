"""Reading logs into valid events, one chunk at a time."""

import pickle
import time
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unicodedata import is_normalized

import numpy as np

from renown_models.arrays import Ints
from renown_models.errors import RenownError
from renown_models.files import create_temporary_file
from renown_models.scale import RatingScales
from renown_streams.events.batch import Events
from renown_streams.events.fields import ERASURE_TYPES
from renown_streams.events.id_periods import IdPeriods
from renown_streams.events.rejections import Rejection, RejectionCode, Rejections
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.ingest.erasure_tokens import (
    SECRET_REMEDY,
    Erasures,
    decrypt_tokens,
    is_erasure_token,
)
from renown_streams.ingest.files.csv_reader import read_csv_blocks
from renown_streams.ingest.files.format_detection import format_detected_options
from renown_streams.ingest.files.json_reader import read_json_blocks
from renown_streams.ingest.files.log_files import (
    FORMATS,
    find_log_files,
    get_display_name,
    open_log,
)
from renown_streams.ingest.files.row_blocks import RowBlock
from renown_streams.ingest.id_checks import IdChecks
from renown_streams.ingest.mapping import (
    EXPORT_COLUMNS,
    EXPORT_SUBJECT,
    PLAIN,
    VERBATIM_MARKER,
    WORKER_HASH,
    Mapping,
)
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics, create_source_diagnostics
from renown_streams.ingest.sources import SourceLog, select_source
from renown_streams.ingest.spool import Spool
from renown_streams.ingest.synthetic_task_ids import (
    OverlapGuard,
    add_row_numbers,
    assign_synthetic_ids,
)
from renown_streams.ingest.validation.columns import ParsedColumns, parse_columns
from renown_streams.ingest.validation.raw_columns import to_values
from renown_streams.ingest.validation.rules import NO_PERIODS, build_events
from renown_streams.native.byte_column import ByteColumn

Blocks = Generator[tuple[RowBlock, float]]  # each with the fraction of the file read so far

NO_EVENTS = Events(ByteColumn.from_bytes([]), ByteColumn.from_bytes([]))
_NO_ROWS = np.empty(0, np.int64)
# The higher bits of an event's row number are the index of its file.
_ROW_BITS = 40
_OVERLAP_WARNING = (
    "identical rows without task ids are in several files of one directory, and each counts as a "
    "task: if the files are overlapping exports, name each file instead of the directory"
)


class RejectedRow(NamedTuple):
    """A `rejection` and its `location`, such as "tasks.csv line 7"."""

    location: str
    rejection: Rejection

    def __str__(self) -> str:
        return f"{self.location}: {self.rejection}"


class EventChunk(NamedTuple):
    """A chunk of the input. `progress` is the fraction of all input that has been read.

    `rows` increases with each event's position in the input. `ignored_count` rows are pending or
    excluded by the filter. `erasures` are those of an export, which no event can represent.
    """

    events: Events
    rejected_rows: list[RejectedRow]
    progress: float
    rows: Ints = _NO_ROWS
    ignored_count: int = 0
    has_synthetic_ids: bool = False
    file_name: str = ""
    detected_options: str = ""
    warnings: Sequence[str] = ()
    erasures: Erasures = Erasures()


def read_logs(
    logs: Sequence[Path | SourceLog],
    scales: RatingScales,
    mapping: Mapping = PLAIN,
    stored_periods: IdPeriods = NO_PERIODS,
) -> Iterator[EventChunk]:
    """Read `logs`, each with its source in `mapping`, checking ratings on `scales`.

    The files of a directory are one log, so their identical rows without task ids all count.

    Raise RenownError if synthetic and real task ids overlap in time, within the logs or with
    `stored_periods`. Also raise, before any event, if the filter excludes all or a path has a typo.
    """
    source_logs = [log if isinstance(log, SourceLog) else SourceLog(log) for log in logs]
    sources = [select_source(mapping, name, get_display_name(path)) for path, name in source_logs]
    listings = [find_log_files(log.path) for log in source_logs]
    skipped_files = [file for _, other_files in listings for file in other_files]
    by_source = create_source_diagnostics(mapping)

    def read_files() -> Iterator[EventChunk]:
        guard = OverlapGuard(stored_periods)
        total_size = sum(_get_size(file) for files, _ in listings for file in files)
        bytes_read = 0
        first_rows = count(step=1 << _ROW_BITS)
        for source, (files, _) in zip(sources, listings, strict=True):
            with closing(Spool()) as events_without_ids:
                for file, first_row in zip(files, first_rows, strict=False):
                    blocks = read_row_blocks(file, source, by_source[source.source_name])
                    name, size = get_display_name(file), _get_size(file)
                    for chunk in _validate_file(
                        blocks, name, first_row, scales, source, events_without_ids
                    ):
                        guard.observe(chunk.events)
                        progress = (bytes_read + chunk.progress * size) / total_size
                        yield chunk._replace(progress=progress)
                    bytes_read += size
                for chunk in _identify_events(events_without_ids):
                    guard.observe(chunk.events)
                    yield chunk._replace(progress=bytes_read / total_size)

    yield from _defer_while_path_is_suspect(by_source.values(), check_ids(read_files(), mapping))
    if skipped_files:
        others = f" and {len(skipped_files) - 1} more" if len(skipped_files) > 1 else ""
        warning = f"skipped {skipped_files[0]}{others}: a log ends in {', '.join(FORMATS)}"
        yield EventChunk(NO_EVENTS, [], 1, warnings=[warning])


def check_ids(chunks: Iterable[EventChunk], mapping: Mapping) -> Iterator[EventChunk]:
    """Yield `chunks`, and then raise or warn as `IdChecks` does under `mapping`."""
    with closing(IdChecks(mapping)) as checks:
        for chunk in chunks:
            checks.observe(chunk.events)
            yield chunk
        if warnings := checks.finish():
            yield EventChunk(NO_EVENTS, [], 1, warnings=warnings)


def report_diagnostics(diagnostics: MappingDiagnostics) -> EventChunk:
    """After all input, raise for a wrong setting in `diagnostics`, or return its warnings."""
    if diagnostics.filter_excludes_all:
        raise RenownError(diagnostics.describe_filter_problem(with_values=True))
    unmatched = diagnostics.find_unmatched_paths()
    if typos := [str(path) for path in unmatched if path.suggestion]:
        raise RenownError(" ".join(typos))
    warnings = [*map(str, unmatched), *map(str, diagnostics.find_warnings())]
    return EventChunk(NO_EVENTS, [], 1, warnings=warnings)


def read_row_blocks(path: Path, mapping: Mapping, diagnostics: MappingDiagnostics) -> Blocks:
    """Read the unvalidated fields of `mapping` from `path`, reporting to `diagnostics`."""
    with open_log(path, mapping) as file:
        diagnostics.observe_format(file.format)
        if file.format == "parquet":
            from renown_streams.ingest.files.arrow_reader import read_parquet_blocks

            yield from read_parquet_blocks(file, mapping, diagnostics)
            return
        read_blocks = read_csv_blocks if file.format == "csv" else read_json_blocks
        for block in read_blocks(file, mapping, diagnostics):
            yield block, min(file.raw.tell() / _get_size(path), 1) if file.raw.seekable() else 0


def validate_blocks(
    blocks: Blocks,
    file_name: str,
    first_row: int,
    scales: RatingScales,
    mapping: Mapping,
) -> Iterator[EventChunk]:
    """Validate the `blocks` of the log `file_name`, numbering its events from `first_row`.

    Events without task ids come last. See `read_logs` for the other parameters.
    """
    with closing(Spool()) as events_without_ids:
        yield from _validate_file(blocks, file_name, first_row, scales, mapping, events_without_ids)
        yield from _identify_events(events_without_ids)


def locate_rejections(file_name: str, block: RowBlock, rejections: Rejections) -> list[RejectedRow]:
    """List the rejections of `block` in `file_name`, and further `rejections` by row index."""
    by_number = block.rejections | {int(block.numbers[row]): rejections[row] for row in rejections}
    return [
        RejectedRow(f"{file_name} {block.format_location(number)}", by_number[number])
        for number in sorted(by_number)
    ]


def _validate_file(
    blocks: Blocks,
    file_name: str,
    first_row: int,
    scales: RatingScales,
    mapping: Mapping,
    events_without_ids: Spool,
) -> Iterator[EventChunk]:
    """As `validate_blocks`, but add the events without task ids to `events_without_ids`."""
    has_ids = False
    now = time.time_ns() // 1000
    for block, parsed, progress in _prefetch(_parse_blocks(blocks, file_name)):
        has_ids |= "task_id" in parsed.columns
        numbered = parsed if has_ids else add_row_numbers(parsed, first_row)
        events, rows, rejections = build_events(numbered, scales, now, NO_PERIODS)
        pending_count = parsed.row_count - len(rows) - len(rejections)
        tokens = _find_erasure_tokens(block, parsed, rejections)
        erasures = decrypt_tokens(list(tokens.values()), _get_export_subject(block))
        rejections = {row: cause for row, cause in rejections.items() if row not in tokens}
        if not has_ids:
            events_without_ids.add(events)
            events, rows = NO_EVENTS, _NO_ROWS
        yield EventChunk(
            events,
            locate_rejections(file_name, block, rejections),
            progress,
            rows + first_row,
            block.ignored_count + pending_count,
            file_name=file_name,
            detected_options=format_detected_options(block.settings, mapping),
            warnings=_warn_of_decomposed_ids(parsed) + _warn_of_unreadable(erasures, file_name),
            erasures=erasures,
        )
        first_row += parsed.row_count


def _identify_events(events_without_ids: Spool) -> Iterator[EventChunk]:
    """Yield `events_without_ids` with synthetic ids, and warn if their files may overlap."""
    for events, rows, first_identical_rows in assign_synthetic_ids(events_without_ids):
        may_overlap = (rows >> _ROW_BITS != first_identical_rows >> _ROW_BITS).any()
        warnings = [_OVERLAP_WARNING] if may_overlap else []
        yield EventChunk(events, [], 1, rows, has_synthetic_ids=True, warnings=warnings)


def _defer_while_path_is_suspect(
    all_diagnostics: Collection[MappingDiagnostics], chunks: Iterable[EventChunk]
) -> Iterator[EventChunk]:
    """Buffer `chunks` in a file once a path looks like a typo, as a later record may have it."""
    with create_temporary_file() as file:
        deferred_count = 0
        for chunk in chunks:
            unmatched = (path for d in all_diagnostics for path in d.find_unmatched_paths())
            if deferred_count or any(path.suggestion for path in unmatched):
                pickle.dump(chunk, file)
                deferred_count += 1
            else:
                yield chunk
        reports = list(map(report_diagnostics, all_diagnostics))
        file.seek(0)
        yield from (pickle.load(file) for _ in range(deferred_count))
    yield from (report for report in reports if report.warnings)


def _find_erasure_tokens(
    block: RowBlock, parsed: ParsedColumns, rejections: Rejections
) -> dict[int, str]:
    """Return an export's erasures by row. They are in `rejections`, as they have no id."""
    if not (rejections and WORKER_HASH in block.columns and "type" in parsed.columns):
        return {}
    hashes = to_values(block.columns[WORKER_HASH])
    erasures = (row for row in rejections if parsed.columns["type"][row] in ERASURE_TYPES)
    return {row: hashes[row] for row in erasures if is_erasure_token(str(hashes[row]))}


def _get_export_subject(block: RowBlock) -> str:
    subjects = to_values(block.columns[EXPORT_SUBJECT]) if EXPORT_SUBJECT in block.columns else ()
    default_subject = DEFAULT_SUBJECT if VERBATIM_MARKER in block.columns else ""
    return str(next(filter(None, subjects), default_subject))


def _warn_of_unreadable(erasures: Erasures, file_name: str) -> list[str]:
    warning = f"the erasures in {file_name} cannot be decrypted, and do not apply: {SECRET_REMEDY}"
    return [warning] if erasures.unreadable_count else []


def _warn_of_decomposed_ids(parsed: ParsedColumns) -> list[str]:
    """Ids are compared byte by byte, and macOS writes `é` as two characters."""
    ids = {name: parsed.columns.get(name) for name in ("worker_id", "task_id", "employer_id")}
    return [
        f"some values of {name} have accents as separate characters (Unicode's NFD), so they "
        "differ from the same ids as they are usually typed"
        for name, column in ids.items()
        if column is not None
        and column.data.max(initial=0) > 127
        and not is_normalized("NFC", "\n".join(column.to_texts()))
    ]


def _parse_blocks(
    blocks: Blocks, file_name: str
) -> Generator[tuple[RowBlock, ParsedColumns, float]]:
    for block, progress in _prefetch(blocks):
        if block.settings.type and not block.columns.keys().isdisjoint(EXPORT_COLUMNS):
            raise RenownError(
                f"{file_name} is an export, which has events of every type and needs no mapping: "
                "give --config /dev/null, and no --type"
            )
        is_export = VERBATIM_MARKER in block.columns
        settings = block.settings.with_text_ids() if is_export else block.settings
        parsed = parse_columns(block.columns, len(block.numbers), settings)
        _raise_if_id_is_ambiguous(file_name, block, parsed.rejections)
        # Release the raw columns that no later step reads.
        columns = {name: column for name, column in block.columns.items() if name in EXPORT_COLUMNS}
        yield block._replace(columns=columns), parsed, progress


def _raise_if_id_is_ambiguous(file_name: str, block: RowBlock, rejections: Rejections) -> None:
    """An export that has reformatted one id may have changed others beyond recognition."""
    rows = [row for row, cause in rejections.items() if cause.code is RejectionCode.AMBIGUOUS_ID]
    for row in sorted(rows)[:1]:
        cause = rejections[row]
        value = to_values(block.columns[cause.field or ""])[row]
        location = f"{file_name} {block.unit} {block.numbers[row]}"
        raise RenownError(f"{location}: {cause.field} {value!r}: {cause.message}")


def _get_size(path: Path) -> int:
    return max(path.stat().st_size if path.is_file() else 0, 1)


def _prefetch[Item](items: Generator[Item]) -> Iterator[Item]:
    """Produce the next of `items` in another thread. Polars and the kernels release the GIL."""
    with closing(items), ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: next(items, None))
        while (item := future.result()) is not None:
            future = pool.submit(lambda: next(items, None))
            yield item
