"""Checking that a change has the value of each column that the mapping reads.

A relational row has every column, so an absent one is unknown, and not null. In a MongoDB document,
absent and null are alike.
"""

from base64 import b64encode
from collections.abc import Collection, Sequence
from typing import Any

from renown_streams.events.rejections import Rejection, RejectionCode, RejectionError
from renown_streams.ingest.envelopes.change_order import identify_connector
from renown_streams.ingest.envelopes.connect_schemas import RowSchema
from renown_streams.ingest.field_paths import Object
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics, MappingWarning

# Paths with these prefixes come from outside the row.
CONTEXT_PREFIXES = ("source.", "headers.", "__")
# Debezium sends this for a large value that an update left unchanged.
PLACEHOLDER = "__debezium_unavailable_value"

_SCALAR_PLACEHOLDERS = {PLACEHOLDER, PLACEHOLDER.encode(), b64encode(PLACEHOLDER.encode()).decode()}
_PLACEHOLDERS: dict[type, Collection[Any]] = {
    str: {*_SCALAR_PLACEHOLDERS, f'{{"{PLACEHOLDER}":"{PLACEHOLDER}"}}'},
    bytes: _SCALAR_PLACEHOLDERS,
    list: [
        *([scalar] for scalar in _SCALAR_PLACEHOLDERS),
        list(PLACEHOLDER.encode()),
        ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
    ],
    dict: [{PLACEHOLDER: PLACEHOLDER}],
}
_LARGE_VALUE_TYPES = ("id", "name", "names", "text", "scores")
_FULL_ROW_REMEDIES: dict[str | None, str] = {
    **dict.fromkeys(("mysql", "mariadb"), "set binlog_row_image=FULL"),
    "mongodb": "set capture.mode=change_streams_update_full_with_pre_image",
    "sqlserver": (
        "capture the column with a type of bounded length, such as nvarchar(4000), or select it "
        "again with Debezium's ReselectColumnsPostProcessor"
    ),
}
_ABSENT_REMEDY = (
    "check its name and the connector's column lists. PostgreSQL's stream omits a generated "
    "column: map the columns that it is computed from"
)


def get_full_row_remedy(connector: str | None) -> str:
    """Return how to make `connector` send the values that a change left out."""
    return _FULL_ROW_REMEDIES.get(connector, "set REPLICA IDENTITY FULL")


class ColumnChecker:
    """Checks rows against `mapping`, and adds its warnings to `diagnostics`."""

    def __init__(self, mapping: Mapping, diagnostics: MappingDiagnostics) -> None:
        self._mapping = mapping
        self._diagnostics = diagnostics
        self._paths = {
            name: path
            for name, path in mapping.paths.items()
            if not path.startswith(CONTEXT_PREFIXES)
        }
        large_paths = [
            path
            for name, path in mapping.paths.items()
            if mapping.get_value_type(name) in _LARGE_VALUE_TYPES or "." in path
        ]
        self._large_columns = sorted(set(map(_get_column, (*large_paths, *mapping.only))))
        self._filter_paths = [p for p in mapping.only if not p.startswith(CONTEXT_PREFIXES)]
        self._read_columns = set(map(_get_column, mapping.all_paths))
        # The columns of the last row that passed `_check_absent_columns`.
        self._checked_columns: Collection[str] = ()
        self._snapshot_fields: set[str] = set()
        self._columns_with_nulls: set[str] = set()

    def replace_placeholders(self, row: Object, before: Object | None) -> str | None:
        """Fill `row`'s placeholders from `before`. Return the first column that it lacks too."""
        for name in self._large_columns:
            if name in row and row[name] in _PLACEHOLDERS.get(type(row[name]), ()):
                value = before.get(name) if before else None
                if value is None or value in _PLACEHOLDERS.get(type(value), ()):
                    return name
                row[name] = value
        return None

    def check_row(
        self,
        row: Object,
        operation: str,
        source: Object,
        failed_paths: Sequence[str],
        unavailable_column: str | None,
    ) -> None:
        """Raise RejectionError if a change's result depends on a value that `row` lacks.

        `operation` and `source` are the change's, `failed_paths` the filter's, and
        `unavailable_column` is the result of `replace_placeholders`.
        """
        if unavailable_column and all(_get_column(p) == unavailable_column for p in failed_paths):
            remedy = get_full_row_remedy(identify_connector(source))
            message = f"a change left it out as unchanged: {remedy}, or do not read it"
            raise RejectionError(
                Rejection(unavailable_column, RejectionCode.MISSING_FIELD, message)
            )
        if row.keys() == self._checked_columns or identify_connector(source) == "mongodb":
            return
        is_excluded = any(_has_column(row, p) or p not in self._filter_paths for p in failed_paths)
        # A row without the id's column is from another table, if the filter excludes it.
        id_path = self._mapping.paths[self._mapping.id_field]
        if is_excluded or (failed_paths and not _has_column(row, id_path)):
            return
        self._check_absent_columns(row, operation)
        self._checked_columns = set(row)

    def check_defaults(self, row: Object, schema: RowSchema) -> None:
        """Warn if a value of `row` is its nullable column's default in `schema`.

        Kafka Connect substitutes that for a null by default, and the two cannot be told apart. One
        null in the column proves that it does not.
        """
        for column, default in schema.nullable_defaults.items():
            if column in self._columns_with_nulls or column not in self._read_columns:
                continue
            if row.get(column) == default:
                self._diagnostics.envelope_warnings.add(_build_default_warning(column))
            elif column in row and row[column] is None:
                self._columns_with_nulls.add(column)
                self._diagnostics.envelope_warnings.discard(_build_default_warning(column))

    def _check_absent_columns(self, row: Object, operation: str) -> None:
        mapping = self._mapping
        present = {name for name, path in mapping.paths.items() if _has_column(row, path)}
        present.update(mapping.defaults)
        required = [
            *filter(mapping.is_expected, self._paths),
            *mapping.get_required_fields(present),
        ]
        absent = [self._paths[n] for n in required if n in self._paths and n not in present]
        for path in (*absent, *(p for p in self._filter_paths if not _has_column(row, p))):
            # The diagnostics suggest a column for a mistyped path.
            self._diagnostics.observe_filter([row], True)
            self._diagnostics.observe_events([row])
            message = f"is absent from a change, which is not the same as null: {_ABSENT_REMEDY}"
            raise RejectionError(Rejection(_get_column(path), RejectionCode.MISSING_FIELD, message))
        if operation == "r":
            self._snapshot_fields |= present
        for name in self._snapshot_fields - present if operation != "r" else ():
            self._diagnostics.envelope_warnings.add(
                MappingWarning(
                    f"the column {name!r} is in a snapshot and absent from later changes",
                    f"give {mapping.get_option(name)}= to ignore it, or {_ABSENT_REMEDY}",
                )
            )


def _get_column(path: str) -> str:
    return path.partition(".")[0]


def _has_column(row: Object, path: str) -> bool:
    return path in row or _get_column(path) in row


def _build_default_warning(column: str) -> MappingWarning:
    return MappingWarning(
        f"the nullable column {column!r} has its default value, which Kafka Connect may have "
        "substituted for a NULL",
        "set replace.null.with.default=false on JsonConverter and on the flattening transform "
        "(with Avro, ignore.default.for.nullables=true on the converter), and take a new snapshot",
    )
