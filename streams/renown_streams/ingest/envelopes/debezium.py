"""Debezium's changes to a table: an insert adds, an update amends, a delete voids or withdraws."""

import struct
from collections.abc import Sequence
from datetime import UTC, timedelta
from itertools import repeat
from operator import contains
from typing import Any, Required, TypedDict

from msgspec.json import Decoder

from renown_streams.events.rejections import Rejection, RejectionError, Rejections
from renown_streams.events.rejections import RejectionCode as Code
from renown_streams.ingest.envelopes.change_order import (
    CLOCK_KEYS,
    SOURCE_KEYS,
    compute_order,
    identify_connector,
)
from renown_streams.ingest.envelopes.column_checks import (
    CONTEXT_PREFIXES,
    ColumnChecker,
    get_full_row_remedy,
)
from renown_streams.ingest.envelopes.connect_schemas import (
    RowSchema,
    read_row_schemas,
    to_local_time,
)
from renown_streams.ingest.envelopes.database_types import parse_extended_json, unscale_decimal
from renown_streams.ingest.envelopes.json_parser import parse_json_batch
from renown_streams.ingest.envelopes.row_states import POSITION_KEY, REVISION_KEY, RowStates
from renown_streams.ingest.field_paths import (
    MISSING,
    OVERRIDE_PREFIX,
    Object,
    any_has_path,
    get_value,
    get_values,
)
from renown_streams.ingest.filters import Filter, to_match_text
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics, MappingWarning
from renown_streams.ingest.validation.columns import EPOCH

# ExtractNewRecordState flattens a change to its row, and adds keys with this prefix.
METADATA_PREFIX = "__"
DELETED_KEY = "__deleted"

_NO_ORDER = "changes have no order, so an update can lose to an older version and a delete is final"
_NO_ROW_ORDER = MappingWarning(
    _NO_ORDER, "flatten them with add.fields=op,ts_ns, or give --field revision=PATH"
)
_NO_DOCUMENT_ORDER = MappingWarning(
    _NO_ORDER,
    "flatten them with add.fields=op,ts_ms,source.ts_ms,source.ord, or give --field revision=PATH",
)
_NO_DELETES = MappingWarning(
    "flattened rows have no __deleted, so deletes are missed",
    "flatten them with delete.tombstone.handling.mode=rewrite",
)
_MALFORMED_CHANGE_ERRORS = (
    *(ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError),
    struct.error,
)
_NOT_A_CHANGE = Rejection(
    None, Code.MALFORMED_RECORD, "is not a Debezium change with `op`, `source` and a row"
)
_TRUNCATION = Rejection("op", Code.UNSUPPORTED, "a truncation names no tasks to void")
_NO_ROW = Rejection(
    "after", Code.MISSING_FIELD, f"is missing from a change: {get_full_row_remedy('mongodb')}"
)
# Later than any accepted time, and still interpreted as seconds.
_FAR_FUTURE_SECONDS = 10**10

_NO_SCHEMAS: dict[str | None, RowSchema] = {}


class Debezium:
    """Converts changes to the objects of events, applying the filter of `mapping`."""

    def __init__(self, mapping: Mapping, diagnostics: MappingDiagnostics) -> None:
        self._mapping = mapping
        self._diagnostics = diagnostics
        self._filter = Filter(mapping)
        paths = mapping.paths
        self._columns = ColumnChecker(mapping, diagnostics)
        self._source_paths = [path for path in mapping.all_paths if path.startswith("source.")]
        self._states = RowStates(mapping)
        self._time_fields = [name for name in paths if mapping.get_value_type(name) == "time"]
        self._maps_revision = bool(mapping.fields.get("revision"))
        self._schema: Any = None
        self._row_schemas = _NO_SCHEMAS
        self._has_zone = mapping.zone is not UTC
        self._reads_source = any(path.partition(".")[0] == "source" for path in mapping.all_paths)
        self._adds_source = True
        self._decoder = (
            _build_decoder(self._reads_source) if mapping.envelope == "debezium" else None
        )

    def parse_changes(self, values: list[Any]) -> list[Object] | None:
        """Parse the used keys of JSON `values`. Return None unless all are schemaless envelopes."""
        if not self._decoder or self._diagnostics.needs_all_keys:
            return None
        changes = parse_json_batch(values, self._decoder)
        return None if any(map(contains, changes or (), repeat(DELETED_KEY))) else changes

    def unwrap(
        self,
        indices: Sequence[int],
        changes: list[Object],
        contexts: list[Object],
        rejections: Rejections,
    ) -> tuple[list[int], list[Object]]:
        """Return the events that `changes` produce, after the record index of each.

        `indices` are those of the changes' records, and key the `rejections` that this adds.
        `contexts` has each change's paths from outside its value, such as headers.
        """
        self._adds_source = self._reads_source or self._diagnostics.needs_all_keys
        event_indices = []
        events = []
        for index, change, context in zip(indices, changes, contexts, strict=True):
            try:
                for event in self._convert_change(change, context):
                    event_indices.append(index)
                    events.append(event)
            except RejectionError as error:
                rejections[index] = error.rejection
            except _MALFORMED_CHANGE_ERRORS:
                rejections[index] = _NOT_A_CHANGE
        if not self._mapping.time_format:
            self._convert_times(events)
        return event_indices, events

    def _convert_change(self, change: Object, context: Object) -> list[Object]:
        schemas = _NO_SCHEMAS
        if "payload" in change and change.keys() <= {"schema", "payload"}:
            if change["payload"] is None:  # a tombstone
                return []
            schemas = self._get_row_schemas(change.get("schema"))
            change = change["payload"]
        if DELETED_KEY in change or "op" not in change:
            return self._convert_flattened(change, schemas.get(None), context)
        operation, source = change["op"], change["source"]
        if self._adds_source:
            context = {**context, "source": source}
        if operation == "m":  # a logical decoding message
            return []
        if operation == "t":
            if any(get_value(context, path) for path in self._filter.find_failed_paths(context)):
                return []
            raise RejectionError(_TRUNCATION)
        before = change.get("before")
        after = change.get("after")
        before = before and self._decode_row(before, schemas.get("before"), context)
        after = after and self._decode_row(after, schemas.get("after"), context)
        if operation == "d":
            order = self._get_order_fields(change, source, operation)
            return self._convert_delete(before or context, order, source, schemas.get("before"))
        if not after:
            if self._is_other_table(context):
                return []
            raise RejectionError(_NO_ROW)
        order = self._get_order_fields(change, source, operation)
        return self._convert_write(operation, before, after, order, source, schemas.get("after"))

    def _get_row_schemas(self, schema: Any) -> dict[str | None, RowSchema]:
        if schema is not self._schema:
            self._row_schemas = read_row_schemas(schema)
            self._schema = schema
        return self._row_schemas

    def _convert_flattened(
        self, row: Object, schema: RowSchema | None, context: Object
    ) -> list[Object]:
        metadata = {key[2:]: value for key, value in row.items() if key.startswith(METADATA_PREFIX)}
        if not metadata:
            raise RejectionError(_NOT_A_CHANGE)
        if DELETED_KEY not in row:
            self._diagnostics.envelope_warnings.add(_NO_DELETES)
        is_deleted = to_match_text(metadata.get("deleted")) in ("true", "t", "1")
        operation = "d" if is_deleted else metadata.get("op") or "u"
        source = {key.removeprefix("source_"): metadata[key] for key in sorted(metadata, key=len)}
        if "_id" in row and not identify_connector(source):
            source["connector"] = "mongodb"
        row = self._decode_row(row, schema, context)
        # Without `--envelope debezium`, a column named `revision` is the event's field.
        reads_revision = self._mapping.envelope != "debezium" and "revision" in self._mapping.paths
        has_revision = reads_revision and "revision" in row
        order = self._get_order_fields(metadata, source, operation, has_revision)
        if operation == "d":
            return self._convert_delete(row, order, source, schema)
        return self._convert_write(operation, None, row, order, source, schema)

    def _get_order_fields(
        self, change: Object, source: Object, operation: str, has_revision: bool = False
    ) -> Object:
        """Return overrides for `log_position`, and for `revision` unless the row has one."""
        has_revision |= self._maps_revision
        try:
            order = compute_order(change, source, operation)
        except RejectionError:
            if has_revision or self._is_other_table({"source": source}):
                return {}
            raise
        if order is None:
            if not has_revision:
                is_document = identify_connector(source) == "mongodb"
                warning = _NO_DOCUMENT_ORDER if is_document else _NO_ROW_ORDER
                self._diagnostics.envelope_warnings.add(warning)
            return {}
        revision, position = order
        if has_revision:
            return {POSITION_KEY: position}
        return {REVISION_KEY: revision, POSITION_KEY: position}

    def _decode_row(self, encoded: Any, schema: RowSchema | None, context: Object) -> Object:
        """Convert database types to plain JSON values, and add the paths in `context`."""
        row: Object = parse_extended_json(encoded) if type(encoded) is str else encoded
        for name, scale in schema.decimal_scales.items() if schema else ():
            if isinstance(row.get(name), str):
                row[name] = unscale_decimal(row[name], scale)
        for value in row.values():
            if type(value) is dict:
                row |= {name: _unwrap_decimal(row[name]) for name in row}
                break
        for name in context:
            if name not in row:
                row[name] = context[name]
        for path in self._source_paths:  # the row may have a column named `source` too
            if get_value(row, path, MISSING) is MISSING and any_has_path([context], path):
                row[path] = get_value(context, path)
        return row

    def _convert_write(
        self,
        operation: str,
        before: Object | None,
        row: Object,
        order: Object,
        source: Object,
        schema: RowSchema | None,
    ) -> list[Object]:
        """Convert an insert, an update or a snapshot read. `schema` is that of `row`."""
        states = self._states
        was_pending = states.can_be_pending and before and states.is_pending(before)
        if before and states.find_missing_field(before):
            before = None  # it has only the primary key
        unavailable = self._columns.replace_placeholders(row, before) if operation != "r" else None
        failed_paths = self._filter.find_failed_paths(row) if self._mapping.only else ()
        self._columns.check_row(row, operation, source, failed_paths, unavailable)
        is_event = not (failed_paths or (states.can_be_pending and states.is_pending(row)))
        events = []
        if is_event:
            if schema:
                self._columns.check_defaults(row, schema)
            if self._has_zone:
                self._localize_times(row, source, schema)
            row |= order
            events.append(row)
        was_included = False
        deleted_row = None
        if before:
            was_included = not self._filter.find_failed_paths(before)
            if was_included and (not is_event or states.get_key(before) != states.get_key(row)):
                deleted_row = before
        elif not is_event and operation == "u" and self._may_have_counted(row, failed_paths):
            deleted_row = row
        if deleted_row and not was_pending:
            if self._has_zone:
                self._localize_times(deleted_row, source, schema)
            events.append(states.build_deletion(deleted_row, row, order))
        if self._mapping.only:
            self._diagnostics.observe_filter([row], was_included or not failed_paths)
        return events

    def _convert_delete(
        self, row: Object, order: Object, source: Object, schema: RowSchema | None
    ) -> list[Object]:
        """A deleted row may have only its key, so only its non-null columns are filtered."""
        failed_paths = self._filter.find_failed_paths(row)
        is_excluded = any(to_match_text(get_value(row, path)) for path in failed_paths)
        self._diagnostics.observe_filter([row], not is_excluded)
        if is_excluded:
            return []
        if field := self._states.find_missing_field(row):
            message = f"is missing from a delete: {get_full_row_remedy(identify_connector(source))}"
            raise RejectionError(Rejection(field, Code.MISSING_FIELD, message))
        if self._has_zone:
            self._localize_times(row, source, schema)
        return [self._states.build_deletion(row, row, order)]

    def _is_other_table(self, context: Object) -> bool:
        return any(path.startswith("source.") for path in self._filter.find_failed_paths(context))

    def _may_have_counted(self, row: Object, failed_paths: Sequence[str]) -> bool:
        """Return whether an excluded `row`, whose previous state is unknown, needs a deletion."""
        is_other_table = any(path.startswith(CONTEXT_PREFIXES) for path in failed_paths)
        return not is_other_table and self._states.can_delete(row)

    def _localize_times(self, row: Object, source: Object, schema: RowSchema | None) -> None:
        """Mark the times in zoneless columns of `row` as local, so that `time_zone` applies.

        Debezium sends a time with a zone as text. So without a `schema`, a count of milliseconds
        or of a smaller unit is taken as zoneless, unless `time_format` names its unit.
        """
        for name in self._time_fields:
            column = self._mapping.paths[name]
            value = row.get(column)
            if schema:
                unit = schema.local_time_units.get(column)
            elif self._mapping.time_format or identify_connector(source) == "mongodb":
                unit = None
            else:
                value = int(value) if type(value) is str and value.isdecimal() else value
                unit = _infer_subsecond_unit(value)
            if unit:
                row[OVERRIDE_PREFIX + name] = to_local_time(value, unit)

    def _convert_times(self, rows: list[Object]) -> None:
        """Infer each integer time's unit from its magnitude, which is exact from 1974 to 2243."""
        for name in self._time_fields:
            key = OVERRIDE_PREFIX + name
            path = self._mapping.paths[name]
            counts = get_values(rows, path) if "." in path else [row.get(path) for row in rows]
            for row, count in zip(rows, counts, strict=True) if any(counts) else ():
                if type(count) is not int or not 0 < count < 2**63 or key in row:
                    continue
                if count >= 10**14:
                    seconds = (count if count < 10**17 else count // 1000) / 10**6
                    row[key] = seconds if seconds < _FAR_FUTURE_SECONDS else _FAR_FUTURE_SECONDS
                elif count < 10**5:
                    row[key] = EPOCH.replace(tzinfo=None) + timedelta(days=count)


def _infer_subsecond_unit(count: Any) -> int | None:
    """Return the nanoseconds in the unit of `count`, if it is an integer too large for seconds."""
    if type(count) is not int or count < 10**11:
        return None
    return 10**6 if count < 10**14 else 10**3 if count < 10**17 else 1


def _build_decoder(reads_source: bool) -> Decoder[Any]:
    """Generate a decoder that skips the keys of the envelope that are not needed."""
    define_type: Any = TypedDict
    source_type = define_type("Source", dict.fromkeys(SOURCE_KEYS, Any), total=False)
    if reads_source:
        source_type = dict
    keys: Object = dict.fromkeys(("before", "after", DELETED_KEY, *CLOCK_KEYS), Any)
    keys |= {"op": Required[str], "source": Required[source_type]}
    return Decoder(define_type("Change", keys, total=False))


def _unwrap_decimal(value: Any) -> Any:
    is_decimal = type(value) is dict and value.keys() == {"scale", "value"}
    return unscale_decimal(value["value"], value["scale"]) if is_decimal else value
