"""Unwrapping records (JSON, Avro, CloudEvents, Debezium), filtering them, and extracting fields."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, repeat
from operator import contains, itemgetter
from typing import Any, NamedTuple

from renown_models import extras
from renown_streams.events.input_schema import MAX_RECORD_BYTES
from renown_streams.events.rejections import Rejection, RejectionCode, RejectionError, Rejections
from renown_streams.ingest.envelopes import json_parser
from renown_streams.ingest.envelopes.cloud_events import CloudEvents, decode_header
from renown_streams.ingest.envelopes.database_types import (
    may_have_extended_json,
    unwrap_extended_json,
)
from renown_streams.ingest.envelopes.debezium import DELETED_KEY, Debezium
from renown_streams.ingest.field_extraction import FieldExtractor, ValueColumns, get_path_column
from renown_streams.ingest.field_paths import Headers, Object
from renown_streams.ingest.filters import Filter
from renown_streams.ingest.mapping import IDENTITY_FIELDS, Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics
from renown_streams.ingest.records_path import find_records_path, iter_records

# Few enough that the parsed records are still in the CPU cache when they are transposed.
_CHUNK_RECORDS = 512
_HEADER_PREFIX = "headers."
_TOO_LARGE = Rejection(None, RejectionCode.TOO_LARGE, f"is larger than {MAX_RECORD_BYTES:,} bytes")
_PAGE_HINT = "the record holds a list of tasks, so give --records-path PATH"
_IS_A_LIST = replace(
    json_parser.NOT_AN_OBJECT,
    message="is not a JSON object: give --records-path '*' for a list of records",
)


class ExtractedFields(NamedTuple):
    """One row for each event. A record gives no event, one, or several (a change or a page).

    `rejections` is keyed by record index. `sample` has the first events, as objects or as JSON.
    """

    columns: ValueColumns
    record_indices: list[int]
    rejections: Rejections
    sample: list[Any]

    def count_ignored(self, record_count: int) -> int:
        """Return how many of the `record_count` records gave neither an event nor a rejection."""
        return record_count - len({*self.record_indices, *self.rejections})


class _Rows(NamedTuple):
    """Values, each with the index of its record."""

    indices: Sequence[int]
    values: list[Any]

    def select(self, mask: Sequence[bool]) -> _Rows:
        return _Rows(list(compress(self.indices, mask)), list(compress(self.values, mask)))

    def merge(self, other: _Rows) -> _Rows:
        pairs = sorted([*zip(*self, strict=True), *zip(*other, strict=True)], key=itemgetter(0))
        return _Rows([index for index, _ in pairs], [value for _, value in pairs])


class EnvelopeDecoder:
    """Extracts the fields of `mapping` from records, and reports what it sees to `diagnostics`.

    `defaults` are keys that every record is assumed to have, such as Hive partition columns.
    """

    def __init__(
        self, mapping: Mapping, diagnostics: MappingDiagnostics, defaults: Object | None = None
    ) -> None:
        self.mapping = mapping
        self._diagnostics = diagnostics
        self._defaults = defaults or {}
        self._extractor = FieldExtractor(mapping, diagnostics, [DELETED_KEY])
        self._filter = Filter(mapping)
        self._debezium = Debezium(mapping, diagnostics)
        self._cloud_events = CloudEvents(mapping, diagnostics)
        self._has_header_paths = any(path.startswith(_HEADER_PREFIX) for path in mapping.all_paths)
        self.reads_headers = bool(
            self._has_header_paths or mapping.envelope == "cloudevents" or mapping.schema_registry
        )
        self._is_bare_json = mapping.envelope == "plain" and not (self.reads_headers or defaults)
        self._may_have_wrappers = False
        self._topic = ""
        self._registry = None
        if mapping.schema_registry:
            extras.require_extra("registry")
            from renown_streams.ingest.envelopes.schema_registry import SchemaRegistry

            self._registry = SchemaRegistry(mapping.schema_registry, mapping.envelope == "debezium")

    def extract_fields(
        self,
        values: list[Any],
        headers: Sequence[Headers] | None = None,
        are_parsed: bool = False,
        topic: str = "",
    ) -> ExtractedFields:
        """Extract the fields of records with these `values` and `headers`.

        Each value is bytes or None, or a parsed JSON value if `are_parsed`. `topic` is the
        records' topic, by which a schema registry finds their context.
        """
        headers = headers or [()] * len(values)
        self._topic = topic
        if not self.mapping.records_path:
            return self._extract_records(values, headers, are_parsed)
        rejections: Rejections = {}
        pages = _Rows(range(len(values)), values)
        pages = pages if are_parsed else self._parse_rows(pages, headers, rejections)
        items: list[Any] = []
        indices: list[int] = []
        for index, page in zip(*pages, strict=True):
            try:
                items += list(iter_records(page, self.mapping.records_path))
            except RejectionError as error:
                rejections[index] = error.rejection
            indices += [index] * (len(items) - len(indices))
        extracted = self._extract_records(items, [headers[index] for index in indices], True)
        return extracted._replace(
            record_indices=[indices[item] for item in extracted.record_indices],
            rejections=rejections | {indices[i]: r for i, r in extracted.rejections.items()},
        )

    def add_records_path_hint(self, value: bytes | None, rejection: Rejection) -> Rejection:
        """Return `rejection`, naming `--records-path` if the JSON `value` has a list of records."""
        lacks_id = (
            rejection.code is RejectionCode.MISSING_FIELD and rejection.field in IDENTITY_FIELDS
        )
        if (
            lacks_id
            and value
            and not self.mapping.records_path
            and self.mapping.envelope == "plain"
        ):
            with suppress(RejectionError):
                if find_records_path(json_parser.parse_json(value), self.mapping):
                    return replace(rejection, message=f"{rejection.message}: {_PAGE_HINT}")
        return rejection

    def _extract_records(
        self, values: list[Any], headers: Sequence[Headers], are_parsed: bool
    ) -> ExtractedFields:
        columns: ValueColumns = {}
        indices: list[int] = []
        rejections: Rejections = {}
        sample: list[Any] = []
        for start in range(0, len(values), _CHUNK_RECORDS):
            chunk = values[start : start + _CHUNK_RECORDS]
            rows = _Rows(range(start, start + len(chunk)), chunk)
            # Debezium's MongoDB documents are converted when they are unwrapped.
            self._may_have_wrappers = self.mapping.envelope != "debezium" and (
                are_parsed or may_have_extended_json(chunk)
            )
            rows, key_columns = self._decode_chunk(rows, headers, are_parsed, rejections)
            self._diagnostics.observe_events(rows.values)
            chunk_columns = self._extractor.get_field_columns(
                key_columns, len(rows.values), self._unwrap_types
            )
            columns |= {n: [None] * len(indices) for n in chunk_columns if n not in columns}
            for name, column in columns.items():
                column += chunk_columns.get(name) or [None] * len(rows.values)
            indices += rows.indices
            sample = sample or rows.values
        # A producer may omit a null. Until one record has the field, its path may be wrong.
        if self._diagnostics.has_seen_field(self.mapping.trigger_field):
            columns.setdefault(self.mapping.trigger_field, [None] * len(indices))
        return ExtractedFields(columns, indices, rejections, sample)

    def _decode_chunk(
        self, rows: _Rows, headers: Sequence[Headers], are_parsed: bool, rejections: Rejections
    ) -> tuple[_Rows, ValueColumns]:
        """Return the events that pass the filter, and their key columns."""
        if self._is_bare_json and not are_parsed and not self._diagnostics.needs_all_keys:
            columns = self._extractor.decode_key_columns(rows.values)
            if columns is not None and DELETED_KEY not in columns:
                return self._filter_rows(rows, columns, rejections)
        if not are_parsed:
            rows = self._parse_rows(rows, headers, rejections)
        if self.mapping.envelope == "cloudevents":
            rows = rows._replace(values=self._cloud_events.unwrap(*rows, headers, rejections))
        rows = self._select_objects(rows, rejections)
        if self.mapping.envelope == "debezium":
            rows = self._unwrap_changes(rows, headers, rejections)
            return rows, self._extractor.get_key_columns(rows.values)
        changes = None
        if self.mapping.envelope == "plain" and any(
            map(contains, rows.values, repeat(DELETED_KEY))
        ):
            is_change = [DELETED_KEY in body for body in rows.values]
            changes = self._unwrap_changes(rows.select(is_change), headers, rejections)
            rows = rows.select([not flag for flag in is_change])
        if self._has_header_paths or self._defaults:
            pairs = zip(self._get_contexts(rows, headers), rows.values, strict=True)
            rows = rows._replace(values=[context | body for context, body in pairs])
        columns = self._extractor.get_key_columns(rows.values)
        rows, columns = self._filter_rows(rows, columns, rejections)
        if changes is None:
            return rows, columns
        rows = rows.merge(changes)
        return rows, self._extractor.get_key_columns(rows.values)

    def _parse_rows(self, rows: _Rows, headers: Sequence[Headers], rejections: Rejections) -> _Rows:
        """Parse the values, and drop tombstones and those that cannot be parsed."""
        if not self._registry:
            objects = self._debezium.parse_changes(rows.values)
            objects = objects or json_parser.parse_json_batch(
                rows.values, json_parser.UNTYPED_DECODER
            )
            if objects:
                return rows._replace(values=objects)
        parsed: dict[int, Any] = {}
        for index, value in zip(*rows, strict=True):
            try:
                if not value and self._cloud_events.is_binary_mode(headers[index]):
                    parsed[index] = {}  # an event with no data
                elif value is not None:
                    parsed[index] = self._parse_value(value, headers[index])
            except RejectionError as error:
                rejections[index] = error.rejection
        return _Rows(list(parsed), list(parsed.values()))

    def _parse_value(self, value: bytes, headers: Headers) -> Any:
        if len(value) > MAX_RECORD_BYTES:
            raise RejectionError(_TOO_LARGE)
        if self._registry:
            return self._registry.parse_value(value, headers, self._topic)
        return json_parser.parse_json(value)

    def _unwrap_types(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Replace MongoDB's wrappers, such as `{"$oid": …}`, in the current chunk's `columns`."""
        if not self._may_have_wrappers:
            return columns
        return {
            name: column
            if {dict, list}.isdisjoint(map(type, column or ()))
            else list(map(unwrap_extended_json, column))
            for name, column in columns.items()
        }

    def _select_objects(self, rows: _Rows, rejections: Rejections) -> _Rows:
        if set(map(type, rows.values)) <= {dict}:
            return rows
        for index, value in zip(*rows, strict=True):
            # Kafka's console consumer prints Debezium's tombstones as `null`.
            is_tombstone = value is None and self.mapping.envelope == "debezium"
            if type(value) is not dict and not is_tombstone:
                rejections[index] = _IS_A_LIST if type(value) is list else json_parser.NOT_AN_OBJECT
        return rows.select([type(value) is dict for value in rows.values])

    def _unwrap_changes(
        self, rows: _Rows, headers: Sequence[Headers], rejections: Rejections
    ) -> _Rows:
        return _Rows(*self._debezium.unwrap(*rows, self._get_contexts(rows, headers), rejections))

    def _get_contexts(self, rows: _Rows, headers: Sequence[Headers]) -> list[Object]:
        """Return each row's paths from outside its value: the defaults and its headers."""
        if not self._has_header_paths:
            return [self._defaults] * len(rows.values)
        return [
            self._defaults | {_HEADER_PREFIX + key: decode_header(raw) for key, raw in headers[i]}
            for i in rows.indices
        ]

    def _filter_rows(
        self, rows: _Rows, columns: ValueColumns, rejections: Rejections
    ) -> tuple[_Rows, ValueColumns]:
        """Drop excluded and rejected rows. An excluded row is ignored even if it was rejected."""
        if not (self.mapping.only or rejections):
            return rows, columns
        path_columns = {path: get_path_column(columns, path) for path in self.mapping.only}
        mask = self._filter.match_rows(self._unwrap_types(path_columns), len(rows.values))
        self._diagnostics.observe_filter(rows.values, sum(mask))
        for row, index in enumerate(rows.indices if rejections else ()):
            if index in rejections:
                if not mask[row]:
                    del rejections[index]
                mask[row] = False
        if all(mask):
            return rows, columns
        return rows.select(mask), {key: list(compress(columns[key], mask)) for key in columns}
