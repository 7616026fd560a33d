"""Finding the mapping's fields among a table's columns, and filtering its rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic_core import to_json

from renown_models.arrays import Ints
from renown_models.errors import RenownError
from renown_streams.events.rejections import Rejections
from renown_streams.ingest.envelopes.column_checks import PLACEHOLDER
from renown_streams.ingest.envelopes.debezium import DELETED_KEY, METADATA_PREFIX
from renown_streams.ingest.envelopes.decoder import EnvelopeDecoder
from renown_streams.ingest.field_paths import MISSING, get_value, simplify_name
from renown_streams.ingest.files.cell_escaping import (
    ESCAPED_MARKER,
    unescape_cells,
)
from renown_streams.ingest.files.cell_normalization import (
    format_timestamps,
    to_cell_values,
    to_raw_column,
)
from renown_streams.ingest.files.format_detection import detect_value_formats
from renown_streams.ingest.files.row_blocks import RowBlock, describe_columns, require_fields
from renown_streams.ingest.filters import Filter
from renown_streams.ingest.mapping import (
    IDENTITY_FIELDS,
    SUB_SCORE_PREFIX,
    VERBATIM_MARKER,
    Mapping,
)
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics
from renown_streams.ingest.validation.raw_columns import RawColumn, to_values
from renown_streams.ingest.value_maps import UNCHANGED, ValueMapper, apply_replacements


class ColumnPath(NamedTuple):
    """A `path` resolved to the column at `position`, and a `subpath` into its cells' JSON."""

    path: str
    position: int
    subpath: str


class ColumnSelector:
    """Builds row blocks for a table with this `header`. `partition` adds constant columns.

    `positions` are the columns to read, and `fields` and `filter_paths` say what they are for.
    """

    def __init__(
        self,
        header: Sequence[str],
        mapping: Mapping,
        diagnostics: MappingDiagnostics,
        partition: dict[str, str | None] | None = None,
    ) -> None:
        self._settings = mapping
        self._diagnostics = diagnostics
        self._filter = Filter(mapping)
        self._mapper = ValueMapper(mapping, diagnostics)
        names = [name.strip() for name in header]
        self._constants = {}
        for name, value in (partition or {}).items():
            if simplify_name(name) not in map(simplify_name, header):
                self._constants[str(len(names))] = pl.lit(value, pl.String)
                names.append(name)
        self.fields = _resolve_fields(names, mapping)
        self._is_escaped = ESCAPED_MARKER in names
        self.is_export = self._is_escaped or VERBATIM_MARKER in names
        if self.is_export:
            self._settings = mapping.with_text_ids()
        self.filter_paths = []
        for path in mapping.only:
            if not (source := _resolve_path(names, path)):
                raise RenownError(f"has no {path!r} for --only. {describe_columns(path, names)}")
            self.filter_paths.append(source)
        explicit_fields = list(filter(mapping.is_expected, mapping.paths))
        constant_fields = mapping.defaults.keys() - explicit_fields
        require_fields({*self.fields, *constant_fields}, explicit_fields, names, mapping)
        # The columns that Debezium adds to flattened changes.
        self.change_columns = {
            name: position
            for position, name in enumerate(names if DELETED_KEY in names else ())
            if name.startswith(METADATA_PREFIX)
        }
        positions = {source.position for source in (*self.fields.values(), *self.filter_paths)}
        positions.update(self.change_columns.values())
        self.positions = sorted(p for p in positions if p < len(header)) or [0]

    def build_block(
        self, frame: pl.DataFrame, numbers: Ints, unit: str, rejections: Rejections
    ) -> RowBlock:
        """Convert `frame`, whose columns are named by position. See RowBlock for the others."""
        row_count = frame.height
        frame = unescape_cells(frame) if self._is_escaped else frame
        frame = frame.with_columns(**self._constants)
        if self.filter_paths and not self.change_columns:
            mask = self._match_rows(frame)
            frame = frame.filter(mask)
            numbers = numbers[mask]
        cells = {name: self._get_cells(frame, source) for name, source in self.fields.items()}
        columns = self._convert_cells(cells, frame.height)
        ignored_count = row_count - frame.height
        block = RowBlock(columns, numbers, unit, rejections, ignored_count, self._settings)
        block = self._convert_changes(block, frame) if self.change_columns else block
        self._diagnostics.observe_fields(block.columns)
        return block

    def _convert_cells(self, cells: dict[str, pl.Series], row_count: int) -> dict[str, RawColumn]:
        """Replaced cells are in Renown's own format, so detection and conversion skip them."""
        values = {
            name: to_cell_values(cells[name]) for name in filter(self._mapper.reads_field, cells)
        }
        replacements = self._mapper.find_replacements(values, row_count)
        for name in replacements.keys() & cells:
            is_replaced = pl.Series([value is not UNCHANGED for value in replacements[name]])
            cells[name] = format_timestamps(cells[name]).set(is_replaced, None)
        self._settings = detect_value_formats(cells, self._settings)
        columns = {
            name: to_raw_column(name, cells[name], self._settings, self.is_export) for name in cells
        }
        for name, replacement in replacements.items():
            originals = to_values(columns[name]) if name in columns else [None] * row_count
            columns[name] = apply_replacements(originals, replacement)
        return columns

    def _match_rows(self, frame: pl.DataFrame) -> Any:
        mask = np.ones(frame.height, np.bool_)
        for source in self.filter_paths:
            column = frame[str(source.position)].fill_null("")
            cells = column.unique(maintain_order=True)
            values = self._get_values(cells, source)
            self._diagnostics.observe_filter_values(source.path, values)
            is_allowed = pl.Series(
                [self._filter.matches(source.path, v) for v in values], dtype=pl.Boolean
            )
            mask &= column.is_in(cells.filter(is_allowed).implode()).to_numpy()
        self._diagnostics.tested_count += frame.height
        self._diagnostics.passed_count += int(mask.sum())
        return mask

    def _get_cells(self, frame: pl.DataFrame, source: ColumnPath) -> pl.Series:
        column = frame[str(source.position)]
        if not source.subpath:
            self._diagnostics.observe_column(source.path)
            return column
        values = self._get_values(column, source)
        texts = [v if isinstance(v, str | None) else to_json(v).decode() for v in values]
        return pl.Series(texts, dtype=pl.String)

    def _get_values(self, column: pl.Series, source: ColumnPath) -> list[Any]:
        cells = column.to_list()
        if not source.subpath:
            self._diagnostics.observe_column(source.path)
            return cells
        values = [
            cell if cell == PLACEHOLDER else get_value(cell, source.subpath, MISSING)
            for cell in cells
        ]
        name = source.path.removesuffix(f".{source.subpath}")
        has_path = values.count(MISSING) < len(values)
        bodies = None if has_path else [{name: cell} for cell in cells]
        self._diagnostics.observe_column(source.path, bodies)
        return [None if value is MISSING else value for value in values]

    def _convert_changes(self, block: RowBlock, frame: pl.DataFrame) -> RowBlock:
        """Interpret the rows as Debezium's flattened changes, as on a topic."""
        columns = {f"#{name}": to_values(column) for name, column in block.columns.items()}
        sub_scores = [name for name in block.columns if name.startswith(SUB_SCORE_PREFIX)]
        mapping = Mapping(
            fields={name: f"#{name}" for name in block.columns if name not in sub_scores},
            sub_scores=tuple(f"#{name}" for name in sub_scores),
            type=self._settings.type,
            only=self._settings.only,
            time_format=self._settings.time_format,
            time_zone=self._settings.time_zone,
        )
        columns |= {name: frame[str(p)].to_list() for name, p in self.change_columns.items()}
        for source in self.filter_paths:
            columns[source.path] = self._get_values(frame[str(source.position)], source)
            self._diagnostics.observe_filter_values(source.path, columns[source.path])
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        diagnostics = MappingDiagnostics(mapping)
        extracted = EnvelopeDecoder(mapping, diagnostics).extract_fields(rows, are_parsed=True)
        self._diagnostics.envelope_warnings |= diagnostics.envelope_warnings
        self._diagnostics.tested_count += diagnostics.tested_count
        self._diagnostics.passed_count += diagnostics.passed_count
        rejections = {int(block.numbers[i]): cause for i, cause in extracted.rejections.items()}
        return block._replace(
            columns={
                name.removeprefix(f"{SUB_SCORE_PREFIX}#"): column
                for name, column in extracted.columns.items()
            },
            numbers=block.numbers[extracted.record_indices],
            rejections=block.rejections | rejections,
            ignored_count=extracted.count_ignored(len(rows)),
        )


def _resolve_fields(names: list[str], mapping: Mapping) -> dict[str, ColumnPath]:
    paths = dict(mapping.paths)
    if not mapping.sub_scores and "ratings" in paths:
        paths |= {SUB_SCORE_PREFIX + n: n for n in names if n.startswith(f"{paths['ratings']}.")}
    sources = {name: source for name in paths if (source := _resolve_path(names, paths[name]))}
    mapped = {source.position for name, source in sources.items() if name in mapping.fields}
    return {
        name: source
        for name, source in sources.items()
        if mapping.is_explicit(name) or name in IDENTITY_FIELDS or source.position not in mapped
    }


def _resolve_path(names: list[str], path: str) -> ColumnPath | None:
    """Find the column whose name is the longest prefix of `path`."""
    keys = path.split(".")
    for length in range(len(keys), 0, -1):
        prefix = ".".join(keys[:length])
        positions = [index for index, name in enumerate(names) if name == prefix]
        simplified = simplify_name(prefix)
        if not positions and simplified and "*" not in keys[:length]:
            positions = [i for i, name in enumerate(names) if simplify_name(name) == simplified]
        if len(positions) > 1:
            raise RenownError(f"has {len(positions)} columns named {prefix!r}: rename all but one")
        if positions:
            return ColumnPath(path, positions[0], ".".join(keys[length:]))
    return None
