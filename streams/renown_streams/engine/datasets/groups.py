"""Reading the groups of workers for an evaluation, from a frame or from any format of log."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar
from unicodedata import normalize

import numpy as np
import polars as pl
from pydantic_core import to_json

from renown_models.errors import RenownError
from renown_streams.events.fields import ValueType
from renown_streams.events.rejections import Rejection, RejectionCode
from renown_streams.ingest.field_paths import simplify_name
from renown_streams.ingest.files.column_names import read_column_names
from renown_streams.ingest.files.format_detection import DELIMITERS, format_detected_options
from renown_streams.ingest.files.log_files import find_log_files, get_display_name
from renown_streams.ingest.files.row_blocks import RowBlock, describe_columns
from renown_streams.ingest.frame_reader import get_column_names, read_frame_blocks
from renown_streams.ingest.log_reader import (
    NO_EVENTS,
    EventChunk,
    locate_rejections,
    read_row_blocks,
)
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics
from renown_streams.ingest.validation.columns import parse_columns
from renown_streams.ingest.validation.raw_columns import to_values
from renown_streams.ledger.tables import build_series

MAX_GROUPINGS = 20

_GROUP_FIELDS = [f"grouping_{index}" for index in range(MAX_GROUPINGS)]
_MISSING_ID = Rejection("worker_id", RejectionCode.MISSING_FIELD, "is missing")
_MAX_IDS_SHOWN = 3

type OnChunk = Callable[[EventChunk], None]


class GroupMapping(Mapping):
    """The mapping for a table of groups. Each of its other columns is mapped to a text field."""

    value_types: ClassVar[dict[str, ValueType]] = {
        "worker_id": "id",
        **dict.fromkeys(_GROUP_FIELDS, "text"),
    }

    def get_required_fields(self, present_fields: Collection[str]) -> list[str]:
        return ["worker_id"]


def read_group_file(
    path: Path, task_mapping: Mapping, worker_ids: pl.Series, on_chunk: OnChunk
) -> pl.DataFrame:
    """Return the groups at `path`: a unique `worker_id`, and a text column for each grouping.

    Ids are read as under `task_mapping`. Raise RenownError if none is in `worker_ids`, or a worker
    has two values in one column. `on_chunk` receives the rejected rows and the warnings.
    """
    if not (path.is_file() or path.is_dir()):
        raise RenownError(f"--groups must be an existing file or directory, and not a pipe: {path}")
    frames = []
    for file in find_log_files(path)[0]:
        name = get_display_name(file)
        mapping = _inherit_settings(task_mapping)
        mapping = _map_columns(mapping, read_column_names(file, mapping), name, on_chunk)
        blocks = read_row_blocks(file, mapping, MappingDiagnostics(mapping))
        frames += [_parse_block(block, mapping, name, on_chunk) for block, _ in blocks]
    return _merge_rows(frames, worker_ids, get_display_name(path), on_chunk)


def read_group_frame(
    frame: Any, task_mapping: Mapping, worker_ids: pl.Series, on_chunk: OnChunk
) -> pl.DataFrame:
    """As `read_group_file`, for a polars or pandas `frame`."""
    name = "the frame of groups"
    mapping = _map_columns(_inherit_settings(task_mapping), get_column_names(frame), name, on_chunk)
    blocks = read_frame_blocks(frame, mapping, MappingDiagnostics(mapping))
    frames = [_parse_block(block, mapping, name, on_chunk) for block in blocks]
    return _merge_rows(frames, worker_ids, name, on_chunk)


def _inherit_settings(task_mapping: Mapping) -> GroupMapping:
    """The log's path for `worker_id` is mapped too, so that it can identify a CSV header."""

    def select_worker_id[Value](settings: dict[str, Value]) -> dict[str, Value]:
        return {name: value for name, value in settings.items() if name == "worker_id"}

    return GroupMapping(
        fields={_GROUP_FIELDS[0]: task_mapping.paths["worker_id"]},
        id_types=select_worker_id(task_mapping.id_types),
        value_maps=select_worker_id(task_mapping.value_maps),
        delimiter=None if task_mapping.delimiter in set(DELIMITERS) else task_mapping.delimiter,
        quoting=task_mapping.quoting,
        escape=task_mapping.escape,
        decimal_mark=task_mapping.decimal_mark,
        encoding=task_mapping.encoding,
    )


def _map_columns(
    mapping: GroupMapping, names: list[str], source: str, on_chunk: OnChunk
) -> GroupMapping:
    """Return `mapping` with a field for each of `names`, the columns of `source`."""
    id_columns = [
        name
        for path in ("worker_id", mapping.fields[_GROUP_FIELDS[0]])
        for name in names
        if simplify_name(name) == simplify_name(path)
    ]
    if not id_columns:
        raise RenownError(f"{source} has no 'worker_id'. {describe_columns('worker_id', names)}")
    if "" in names:
        _warn(on_chunk, f"{source}: a column with no name is not a grouping")
    columns = [name for name in names if name not in ("", id_columns[0], "worker_id")]
    if not 1 <= len(columns) <= MAX_GROUPINGS:
        raise RenownError(
            f"{source} has {len(columns):,} columns besides {id_columns[0]!r}, and must have 1 to "
            f"{MAX_GROUPINGS}: one for each way of grouping workers"
        )
    fields = dict.fromkeys(_GROUP_FIELDS, "") | dict(zip(_GROUP_FIELDS, columns, strict=False))
    return replace(mapping, fields=fields | {"worker_id": id_columns[0]})


def _parse_block(block: RowBlock, mapping: Mapping, source: str, on_chunk: OnChunk) -> pl.DataFrame:
    """Return the valid rows of `block`, and report the others."""
    row_count = len(block.numbers)
    raw_ids = block.columns.get("worker_id", [None] * row_count)
    parsed = parse_columns({"worker_id": raw_ids}, row_count, block.settings)
    ids = build_series("employer_id", parsed.columns["worker_id"])
    rejections = dict.fromkeys(ids.is_null().arg_true(), _MISSING_ID) | parsed.rejections
    rejected_rows = [
        row._replace(rejection=Rejection("groups", row.rejection.code, str(row.rejection)))
        for row in locate_rejections(source, block, rejections)
    ]
    options = format_detected_options(block.settings, mapping)
    on_chunk(EventChunk(NO_EVENTS, rejected_rows, 1, file_name=source, detected_options=options))
    columns = {
        mapping.paths[field]: pl.Series(map(_format_value, to_values(column)), dtype=pl.String)
        for field, column in block.columns.items()
        if field != "worker_id"
    }
    frame = pl.DataFrame({"worker_id": ids} | columns)
    return frame.filter(~np.isin(np.arange(row_count), list(rejections)))


def _format_value(value: Any) -> str | None:
    """Return the JSON `value` as the name of a group, or None if it is null or blank."""
    if value is None:
        return None
    text = value if isinstance(value, str) else to_json(value).decode().removesuffix(".0")
    return normalize("NFC", text.strip()) or None


def _merge_rows(
    frames: list[pl.DataFrame], worker_ids: pl.Series, source: str, on_chunk: OnChunk
) -> pl.DataFrame:
    """Return one row for each worker in `frames`, with their non-null value in each column."""
    if not any(map(len, frames)):
        raise RenownError(f"{source} has no row that can be read")
    rows = pl.concat(frames, how="diagonal")
    if rows.width - 1 > MAX_GROUPINGS:
        raise RenownError(f"{source} has more than {MAX_GROUPINGS} columns besides 'worker_id'")
    repeated = rows.filter(pl.col("worker_id").is_duplicated())
    values_by_worker = repeated.group_by("worker_id", maintain_order=True).agg(
        pl.all().drop_nulls().unique(maintain_order=True)
    )
    for column in values_by_worker.drop("worker_id"):
        for row in (column.list.len() > 1).arg_true()[:1]:
            raise RenownError(
                f"{source} lists worker {values_by_worker['worker_id'][row]!r} with different "
                f"values of {column.name!r}, {_format_examples(column[row])}: keep one"
            )
    if len(repeated):
        examples = _format_examples(values_by_worker["worker_id"])
        _warn(on_chunk, f"{source} lists workers more than once, and each counts once: {examples}")
    groups = rows.group_by("worker_id", maintain_order=True).agg(pl.all().drop_nulls().first())
    unmatched_ids = groups["worker_id"].filter(~groups["worker_id"].is_in(worker_ids.implode()))
    if len(unmatched_ids) == len(groups):
        raise RenownError(
            f"no worker_id in {source} has a rated task in the log. It has "
            f"{_format_examples(unmatched_ids)}, and the log has {_format_examples(worker_ids)}"
        )
    if len(unmatched_ids):
        examples = _format_examples(unmatched_ids)
        _warn(on_chunk, f"{source} has ids that match no worker with a rated task: {examples}")
    return groups


def _format_examples(values: pl.Series) -> str:
    examples: Iterable[str] = values.head(_MAX_IDS_SHOWN)
    remaining_count = len(values) - _MAX_IDS_SHOWN
    suffix = f" and {remaining_count:,} more" if remaining_count > 0 else ""
    return ", ".join(repr(example[:80]) for example in examples) + suffix


def _warn(on_chunk: OnChunk, warning: str) -> None:
    on_chunk(EventChunk(NO_EVENTS, [], 1, warnings=[warning]))
