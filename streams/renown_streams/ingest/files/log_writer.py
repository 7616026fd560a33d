"""Writing a log, in the format that its extension gives."""

import gzip
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import polars as pl

from renown_models.errors import RenownError
from renown_models.escaping import escape_json_controls
from renown_models.files import STDOUT_DESCRIPTOR, is_same_file, is_special_file, open_output
from renown_streams.ingest.files.cell_escaping import ESCAPED_MARKER, escape_cells
from renown_streams.ingest.files.cell_normalization import join_name_lists, to_byte_column
from renown_streams.ingest.files.log_files import FORMATS, get_extension
from renown_streams.ingest.mapping import VERBATIM_MARKER, LogFormat, Mapping
from renown_streams.ingest.validation.ids import find_candidates
from renown_streams.ingest.validation.skills import FRAGMENT_CHARACTER

_RFC_3339 = "%Y-%m-%dT%H:%M:%S%.fZ"
_ROWS_PER_WRITE = 100_000


def get_log_format(path: Path) -> LogFormat:
    """Return the format for the extension of `path`. A pipe or a device without one gets CSV."""
    if get_extension(path) in FORMATS:
        return FORMATS[get_extension(path)]
    if is_special_file(path) or is_same_file(path, STDOUT_DESCRIPTOR):
        return "csv"
    raise RenownError(f"{path} must end in one of {', '.join(FORMATS)}, with or without .gz")


def write_log(frame: pl.DataFrame, path: Path) -> None:
    """Write `frame`, of synthetic events with times in UTC, to `path`."""
    write_table([_prepare_frame(get_log_format(path), frame)], path, is_private=False)


def write_export(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Write `frames` of stored events to `path`, marked so that their text is read back exactly."""
    log_format = get_log_format(path)
    marker = ESCAPED_MARKER if log_format == "csv" else VERBATIM_MARKER

    def prepare_frame(frame: pl.DataFrame) -> pl.DataFrame:
        is_marked = log_format != "jsonl" or _has_ambiguous_text(frame)
        return _prepare_frame(log_format, frame).with_columns([pl.lit(1).alias(marker)] * is_marked)

    write_table(map(prepare_frame, frames), path)


def write_table(
    frames: Iterable[pl.DataFrame],
    path: Path,
    decimals: int | None = None,
    *,
    is_private: bool = True,
) -> None:
    """Write `frames` to `path`, as `open_output` does with `is_private`.

    In CSV, text is escaped and `decimals` is the precision of floats.
    """
    log_format = get_log_format(path)
    separator = "\t" if get_extension(path) == ".tsv" else ","
    with ExitStack() as stack:
        file: Any = stack.enter_context(open_output(path, is_private=is_private))
        if path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile(path.name, "wb", 3, file, mtime=0))
        if log_format == "parquet":
            _write_parquet(frames, file)
            return
        slices = (part for frame in frames for part in split_frame(frame))
        for index, frame in enumerate(slices):
            if log_format == "jsonl":
                text = escape_json_controls(_format_json_lines(frame))
            else:
                text = escape_cells(frame).write_csv(
                    include_header=not index,
                    separator=separator,
                    datetime_format=_RFC_3339,
                    float_precision=decimals,
                )
            file.write(text.encode())


def split_frame(frame: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """Split `frame` into slices that are formatted one at a time. An empty frame is one slice."""
    return frame.iter_slices(_ROWS_PER_WRITE) if frame.height else [frame]


def _format_json_lines(frame: pl.DataFrame) -> str:
    """A text column `ratings` holds JSON, which is written as it is."""
    if frame.schema.get("ratings") != pl.String:
        return frame.write_ndjson()
    others = pl.struct(pl.exclude("ratings")).struct.json_encode().str.strip_suffix("}")
    lines = pl.concat_str(others, pl.lit(',"ratings":'), pl.col("ratings").fill_null("null"))
    return str(frame.select((lines + "}\n").str.join()).item())


def _write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    with ExitStack() as stack:
        for index, frame in enumerate(frames):
            table = frame.to_arrow()
            if not index:
                writer = pq.ParquetWriter(file, table.schema, compression="zstd")
                stack.enter_context(writer)
            writer.write_table(table)


def _has_ambiguous_text(frame: pl.DataFrame) -> bool:
    """Return whether validation could change or reject an id, a name or a skill in `frame`."""
    skills = frame["skills"].list.join("|")
    ids = (frame[name] for name in frame.columns if Mapping.value_types.get(name) in ("id", "name"))
    return skills.str.contains(FRAGMENT_CHARACTER.pattern).any() or any(
        find_candidates(to_byte_column(column)).any() for column in ids
    )


def _prepare_frame(log_format: LogFormat, frame: pl.DataFrame) -> pl.DataFrame:
    if log_format == "csv":
        return frame.with_columns(join_name_lists(frame["skills"]))
    if log_format != "jsonl":
        return frame
    required = ("worker_id", "task_id", "rating")
    non_empty = frame.select(
        column.name for column in frame if column.count() or column.name in required
    )
    return non_empty.with_columns(pl.col(pl.Datetime).dt.to_string(_RFC_3339))
