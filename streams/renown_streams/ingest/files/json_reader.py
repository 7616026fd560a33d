"""Reading JSON files. A line or a list's item is decoded like the value of a Kafka record."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from renown_models.errors import RenownError
from renown_streams.events.input_schema import MAX_RECORD_BYTES
from renown_streams.ingest.envelopes.decoder import EnvelopeDecoder
from renown_streams.ingest.envelopes.json_parser import parse_json
from renown_streams.ingest.field_extraction import ValueColumns
from renown_streams.ingest.field_paths import iter_paths
from renown_streams.ingest.files.cell_normalization import TIME_PATTERN, to_byte_column
from renown_streams.ingest.files.format_detection import detect_value_formats
from renown_streams.ingest.files.json_records import read_json_records
from renown_streams.ingest.files.log_files import LogFile
from renown_streams.ingest.files.row_blocks import RowBlock, require_fields
from renown_streams.ingest.files.time_normalization import normalize_times
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics
from renown_streams.ingest.records_path import find_records_path
from renown_streams.ingest.validation.raw_columns import RawColumn
from renown_streams.ingest.validation.time_formats import convert_java_time

_JSON_LINES_HINT = (
    "write one object a line, as pandas does with to_json(orient='records', lines=True)"
)
_MAX_OBJECTS_LISTED = 100


def read_json_blocks(
    file: LogFile, mapping: Mapping, diagnostics: MappingDiagnostics
) -> Iterator[RowBlock]:
    """Yield the blocks of `file` under `mapping`, reporting its objects to `diagnostics`."""
    decoder = EnvelopeDecoder(replace(mapping, records_path=None), diagnostics, file.partition)
    settings = mapping
    is_checked = False
    for records in read_json_records(file.open_text(mapping), mapping.records_path):
        values, numbers = records.values, records.numbers
        if not is_checked and len(values) == 1 and len(values[0]) > MAX_RECORD_BYTES:
            raise RenownError(
                f"starts with a JSON value of over {MAX_RECORD_BYTES:,} bytes: give "
                f"--records-path PATH if it holds a list of records, or {_JSON_LINES_HINT}"
            )
        extracted = decoder.extract_fields(values)
        if extracted.sample and not is_checked:
            bodies = [parse_json(b) if type(b) is bytes else b for b in extracted.sample]
            _check_first_objects(extracted.columns, bodies, mapping)
            is_checked = True
        columns, settings = _normalize_columns(extracted.columns, settings)
        rejections = {numbers[index]: cause for index, cause in extracted.rejections.items()}
        yield RowBlock(
            columns,
            np.array(numbers, np.int64)[extracted.record_indices],
            records.unit,
            records.rejections | rejections,
            extracted.count_ignored(len(values)),
            settings,
            records.locations,
        )


def _normalize_columns(
    columns: ValueColumns, settings: Mapping
) -> tuple[dict[str, RawColumn], Mapping]:
    """Return `columns` with their times in RFC 3339, and `settings` with the detected formats."""
    names = [name for name in columns if settings.get_value_type(name) in ("time", "revision")]
    times = {name: _to_time_texts(name, columns[name]) for name in names}
    skills = [value for value in columns.get("skills", ()) if type(value) is str]
    skill_texts = {"skills": pl.Series(skills, dtype=pl.String)} if skills else {}
    settings = detect_value_formats(times | skill_texts, settings)
    normalized: dict[str, RawColumn] = dict(columns)
    for name, texts in times.items():
        converted = normalize_times(texts, settings)
        if name != "revision" and set(map(type, columns[name])) == {str} and "" not in converted:
            normalized[name] = to_byte_column(converted)
            continue
        pairs = zip(columns[name], converted.to_list(), strict=True)
        normalized[name] = [
            v if text is None or type(v) in (int, float) else text for v, text in pairs
        ]
    return normalized, settings


def _check_first_objects(columns: ValueColumns, bodies: list[Any], mapping: Mapping) -> None:
    is_alone = len(bodies) == 1
    if is_alone and all(
        isinstance(value, dict | list)
        for value in (columns.get(mapping.id_field, [None])[0], *bodies[0].values())
    ):
        raise RenownError(f"holds a table by columns, or has no plain ids: {_JSON_LINES_HINT}")
    lacks_fields = not columns.keys() >= set(mapping.get_required_fields(columns))
    if lacks_fields and not mapping.records_path:
        path = find_records_path(bodies[0], mapping)
        if not path and is_alone and mapping.id_field not in columns:
            lists = (p.partition(".*.") for p in iter_paths(bodies[0]))
            path = next((prefix for prefix, separator, _ in lists if separator), None)
        if path:
            raise RenownError(
                f"seems to hold its rows in one object, at {path!r}: give --records-path "
                f"{shlex.quote(path)}"
            )
    names = sorted({path for body in bodies[:_MAX_OBJECTS_LISTED] for path in iter_paths(body, 3)})
    # Any other field may be absent. But task ids would be synthesized, and each of a database's
    # changes to a row would then count as another task.
    expects_ids = mapping.fields.get("task_id") or "log_position" in columns
    require_fields(
        columns, ["task_id"] if expects_ids and "completed_at" in columns else [], names, mapping
    )


def _to_time_texts(name: str, values: list[Any]) -> pl.Series:
    """Return as text the `values` that could be times, and null for the others."""
    if set(map(type, values)) != {str}:
        values = [
            str(v) if type(v) in (str, int, float) else None for v in map(convert_java_time, values)
        ]
    texts = pl.Series(values, dtype=pl.String).str.strip_chars()
    if name == "revision":
        return texts.set(~texts.str.contains(TIME_PATTERN).fill_null(False), None)
    return texts
