"""Transposing JSON records into one column for each field of the mapping."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import reduce
from itertools import repeat
from operator import iadd, itemgetter
from typing import Any

from msgspec import defstruct, json
from msgspec.structs import astuple

from renown_streams.ingest.envelopes.json_parser import parse_json_batch
from renown_streams.ingest.field_paths import MISSING, OVERRIDE_PREFIX, Object, get_values
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics
from renown_streams.ingest.value_maps import ValueMapper, apply_replacements

type ValueColumns = dict[str, list[Any]]


class FieldExtractor:
    """Reads the top-level keys that `mapping` uses, and `extra_keys`, and skips all others.

    The fields that it finds are reported to `diagnostics`.
    Its "key columns" have MISSING where a record lacks the key, and omit keys that none has.
    """

    def __init__(
        self, mapping: Mapping, diagnostics: MappingDiagnostics, extra_keys: Collection[str] = ()
    ) -> None:
        self._diagnostics = diagnostics
        self._mapper = ValueMapper(mapping, diagnostics)
        self._paths = mapping.paths
        keys = [key for path in mapping.all_paths for key in (path, path.partition(".")[0])]
        self._keys = list(dict.fromkeys([*keys, *extra_keys]))
        self._object_keys = {*self._keys, *(OVERRIDE_PREFIX + name for name in mapping.value_types)}
        self._decoder: json.Decoder[Any] | None = None

    def decode_key_columns(self, values: list[Any]) -> ValueColumns | None:
        """Decode JSON `values` into key columns. Return None unless all are valid objects."""
        self._decoder = self._decoder or self._build_decoder(values[0] or b"")
        records = parse_json_batch(values, self._decoder) if self._decoder else None
        if records is None:
            return None
        columns = _transpose(map(astuple, records), self._keys)
        return {key: column for key, column in columns.items() if _has_values(column)}

    def get_key_columns(self, objects: list[Object]) -> ValueColumns:
        """Return the key columns of parsed `objects`."""
        if len(set(map(len, objects))) == 1 and len(objects[0]) > 1:
            with suppress(KeyError):  # usually all have the same keys
                all_keys = list(objects[0])
                columns = _transpose(map(itemgetter(*all_keys), objects), all_keys)
                return {key: columns[key] for key in self._object_keys.intersection(columns)}
        keys = self._object_keys.intersection(set[str]().union(*objects))
        return {key: list(map(dict.get, objects, repeat(key), repeat(MISSING))) for key in keys}

    def get_field_columns(
        self,
        key_columns: ValueColumns,
        row_count: int,
        unwrap: Callable[[ValueColumns], ValueColumns],
    ) -> ValueColumns:
        """Return the `row_count` mapped values of each field in `key_columns`, None if absent.

        `unwrap` converts an envelope's types to JSON values, before the value maps apply.
        """
        columns = {name: get_path_column(key_columns, path) for name, path in self._paths.items()}
        for key, overrides in key_columns.items():
            if key.startswith(OVERRIDE_PREFIX):
                name = key.removeprefix(OVERRIDE_PREFIX)
                columns[name] = _coalesce(overrides, columns.get(name))
        present = {
            name: column for name, column in columns.items() if column and _has_values(column)
        }
        present = unwrap(present)
        if self._mapper.is_active:
            for name, replacements in self._mapper.find_replacements(present, row_count).items():
                originals = present.get(name, [None] * row_count)
                present[name] = apply_replacements(originals, replacements)
        self._diagnostics.observe_fields(present)
        return {name: _coalesce(column, repeat(None)) for name, column in present.items()}

    def _build_decoder(self, example: bytes) -> json.Decoder[Any] | None:
        """Generate the record type. msgspec is fastest if its fields are in the keys' order."""
        self._keys.sort(key=lambda key: example.find(json.encode(key)) % (len(example) + 1))
        names = {f"key_{index}": key for index, key in enumerate(self._keys)}
        fields = [(name, Any, MISSING) for name in names]
        with suppress(ValueError):  # msgspec supports no key that JSON has to escape
            return json.Decoder(defstruct("Record", fields, rename=names, gc=False))
        return None


def get_path_column(key_columns: ValueColumns, path: str) -> list[Any] | None:
    """Return each record's value at `path`, or None if `key_columns` lacks the path's key."""
    column = key_columns.get(path)
    key, separator, subpath = path.partition(".")
    if not (separator and key in key_columns):
        return column
    nested = get_values(key_columns[key], subpath, MISSING)
    return _coalesce(column, nested) if column else nested


def _transpose(rows: Iterable[tuple[Any, ...]], keys: list[str]) -> ValueColumns:
    cells: list[Any] = reduce(iadd, rows, [])
    return {key: cells[index :: len(keys)] for index, key in enumerate(keys)}


def _has_values(column: list[Any]) -> bool:
    return bool(column) and (column[0] is not MISSING or column.count(MISSING) < len(column))


def _coalesce(column: list[Any], defaults: Any) -> list[Any]:
    if not defaults or MISSING not in column:
        return column
    pairs = zip(column, defaults, strict=False)
    return [default if value is MISSING else value for value, default in pairs]
