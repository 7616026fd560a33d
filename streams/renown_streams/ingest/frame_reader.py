"""Reading a polars or pandas frame as a log, by the same steps as a Parquet file."""

from collections.abc import Collection, Iterator
from typing import Any, ClassVar

import numpy as np
import polars as pl
import pyarrow as pa

from renown_models.arrays import Ints
from renown_models.errors import RenownError
from renown_models.scale import RatingScales
from renown_streams.events.fields import ValueType
from renown_streams.events.id_periods import IdPeriods
from renown_streams.events.rejections import RejectionCode
from renown_streams.events.score_requests import ScoreRequests
from renown_streams.ingest.files.arrow_reader import (
    BATCH_ROWS,
    list_column_names,
    read_arrow_blocks,
)
from renown_streams.ingest.files.row_blocks import RowBlock
from renown_streams.ingest.log_reader import (
    Blocks,
    EventChunk,
    check_ids,
    report_diagnostics,
    validate_blocks,
)
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics, create_source_diagnostics
from renown_streams.ingest.sources import select_source
from renown_streams.ingest.synthetic_task_ids import OverlapGuard
from renown_streams.ingest.validation.columns import parse_columns
from renown_streams.ingest.validation.rules import (
    MIN_EVENT_TIME,
    Violations,
    check_skill_limits,
    collect_rejections,
)
from renown_streams.ingest.validation.skills import sort_skills
from renown_streams.native.byte_column import ByteColumn, stack_columns

_FRAME_NAME = "the frame"


class ScoreRequestMapping(Mapping):
    """The mapping for the rows that `score_as_of` scores."""

    value_types: ClassVar[dict[str, ValueType]] = {
        "worker_id": "id",
        "at": "time",
        "category": "name",
        "skills": "names",
    }

    def get_required_fields(self, present_fields: Collection[str]) -> list[str]:
        return ["worker_id", "at"]


def read_frame(frame: Any, scales: RatingScales, mapping: Mapping) -> Iterator[EventChunk]:
    """Read `frame` as `read_logs` reads a file, with the same `scales` and `mapping`.

    `frame` may be a dict of frames by source. The rows that rejections name are positions in their
    frame from 0, and the chunks' `rows` are positions in all the frames.
    """
    frames = frame if isinstance(frame, dict) else {"": frame}
    if not frames:
        raise RenownError("expected a frame for at least one source")
    if len(mapping.sources) > 1 and "" in frames:
        raise RenownError(f"give a dict of frames by source: {', '.join(mapping.sources)}")
    by_source = create_source_diagnostics(mapping)
    guard = OverlapGuard(IdPeriods())
    chunks: list[EventChunk] = []
    first_row = 0
    for name, source_frame in frames.items():
        source = select_source(mapping, name, _FRAME_NAME)
        for chunk in _read_chunks(source_frame, scales, source, by_source[source.source_name]):
            chunks.append(chunk._replace(rows=chunk.rows + first_row))
        first_row += len(source_frame)
    for chunk in check_ids(chunks, mapping):
        guard.observe(chunk.events)
        yield chunk
    yield from map(report_diagnostics, by_source.values())


def _read_chunks(
    frame: Any, scales: RatingScales, mapping: Mapping, diagnostics: MappingDiagnostics
) -> list[EventChunk]:
    diagnostics.observe_format("frame")
    numbers = [np.empty(0, np.int64)]

    def read_blocks() -> Blocks:
        for block in read_frame_blocks(frame, mapping, diagnostics):
            numbers.append(block.numbers)
            yield block, 0

    chunks = list(validate_blocks(read_blocks(), _get_frame_name(mapping), 0, scales, mapping))
    positions: Ints = np.concatenate(numbers)
    return [chunk._replace(rows=positions[chunk.rows]) for chunk in chunks]


def _get_frame_name(mapping: Mapping) -> str:
    return f"{_FRAME_NAME} {mapping.source_name}".strip()


def read_score_requests(frame: Any, mapping: ScoreRequestMapping) -> ScoreRequests:
    """Return a request for each row of `frame` under `mapping`. Raise for the first invalid row."""
    diagnostics = MappingDiagnostics(mapping)
    parts = list(map(_parse_score_requests, read_frame_blocks(frame, mapping, diagnostics)))
    for warning in report_diagnostics(diagnostics).warnings:
        raise RenownError(warning)
    worker_id, at, category, skills = zip(*parts, strict=True)
    return ScoreRequests(
        stack_columns(*worker_id),
        np.concatenate(at),
        stack_columns(*category),
        stack_columns(*skills),
    )


def _parse_score_requests(block: RowBlock) -> ScoreRequests:
    row_count = len(block.numbers)
    nulls = dict.fromkeys(("category", "skills"), ByteColumn.create_empty(row_count))
    columns, _, rejections = parse_columns(nulls | block.columns, row_count, block.settings)
    skills, skill_counts, max_skill_lengths = sort_skills(columns["skills"])

    def check_rows() -> Violations:
        yield (
            columns["worker_id"].lengths == 0,
            "worker_id",
            RejectionCode.MISSING_FIELD,
            "is missing",
        )
        is_early = columns["at"] < MIN_EVENT_TIME
        yield is_early, "at", RejectionCode.OUT_OF_RANGE, "is missing, or before 1971"
        yield from check_skill_limits(skill_counts, max_skill_lengths)

    rejections = collect_rejections(check_rows()) | rejections
    if rejections:
        row = min(rejections)
        raise RenownError(f"row {block.numbers[row]} of those to score: {rejections[row]}")
    return ScoreRequests(columns["worker_id"], columns["at"], columns["category"], skills)


def get_column_names(frame: Any) -> list[str]:
    """Return the names by which a mapping can select the columns of `frame`."""
    return [name.strip() for name in list_column_names(_to_arrow(frame).schema)]


def read_frame_blocks(
    frame: Any, mapping: Mapping, diagnostics: MappingDiagnostics
) -> Iterator[RowBlock]:
    """Read the unvalidated fields of `mapping` from `frame`, reporting to `diagnostics`."""
    if mapping.records_path:
        raise RenownError("records_path applies to JSON, and not to a frame")
    table = _to_arrow(frame)

    def read_batches(names: list[str]) -> Any:
        return table.to_batches(BATCH_ROWS) or [pa.RecordBatch.from_pylist([], table.schema)]

    try:
        for block, _ in read_arrow_blocks(table.schema, read_batches, mapping, diagnostics):
            rejections = {number - 1: cause for number, cause in block.rejections.items()}
            yield block._replace(numbers=block.numbers - 1, rejections=rejections)
    except RenownError as error:
        raise RenownError(f"{_get_frame_name(mapping)}: {error}") from None


def _to_arrow(frame: Any) -> Any:
    """A named pandas index becomes a column."""
    if isinstance(frame, pl.DataFrame):
        objects = pl.col(pl.Object).map_elements(str, pl.String)
        return frame.with_columns(objects).to_arrow().combine_chunks()
    if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
        raise RenownError(f"expected a polars or pandas DataFrame, not {type(frame).__name__}")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [*frame.items(), *((name, frame.index.get_level_values(name)) for name in levels)]
    names = [str(name) for name, _ in columns]
    return pa.table(
        [_convert_pandas_column(column) for _, column in columns], names
    ).combine_chunks()


def _convert_pandas_column(column: Any) -> Any:
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # objects of mixed types are converted to text
        cells = zip(column, column.isna(), strict=True)
        return pa.array(
            [None if is_null else _format_value(v) for v, is_null in cells], pa.large_string()
        )


def _format_value(value: Any) -> str:
    is_list = isinstance(value, list | tuple | set | np.ndarray)
    return "".join(f"{item}|" for item in value if item is not None) if is_list else str(value)
