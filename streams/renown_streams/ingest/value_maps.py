"""Value maps and defaults. They replace a source's values before any format is detected."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any
from unicodedata import normalize

from renown_models.errors import RenownError
from renown_streams.ingest.field_paths import MISSING, parse_embedded_json
from renown_streams.ingest.filters import NULL_TEXTS, map_distinct
from renown_streams.ingest.mapping import SUB_SCORE_PREFIX, Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics
from renown_streams.ingest.validation.skills import split_skills

# Marks a row whose value is not replaced. A replacement of None is a null.
UNCHANGED: Any = object()

_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0+$")


class ValueMapper:
    """Applies `mapping.value_maps` and `mapping.defaults`, and reports matches to `diagnostics`."""

    def __init__(self, mapping: Mapping, diagnostics: MappingDiagnostics) -> None:
        self._mapping = mapping
        self._diagnostics = diagnostics
        self._tables = {name: _build_table(name, mapping) for name in mapping.value_maps}
        self.is_active = bool(mapping.value_maps or mapping.defaults)

    def reads_field(self, name: str) -> bool:
        """Return whether `find_replacements` needs the column `name`."""
        field = _get_field(name)
        is_configured = field in self._tables or field in self._mapping.defaults
        return is_configured or (field == "ratings" and "rating" in self._mapping.defaults)

    def find_replacements(
        self, columns: dict[str, list[Any]], row_count: int
    ) -> dict[str, list[Any]]:
        """Return each row's replacement or UNCHANGED, for each field that has a replacement.

        `columns` are keyed like `mapping.paths`. They have `row_count` values, MISSING if absent.
        """
        absent = [MISSING] * row_count
        names = [*columns, *self._mapping.paths, *self._mapping.defaults.keys() - {"ratings"}]
        replacements = {}
        for name in filter(self.reads_field, dict.fromkeys(names)):
            values = columns.get(name, absent)
            if name == "rating":
                values = _exclude_rows_with_sub_scores(values, columns)
            results = map_distinct(partial(self._replace_value, name), values)
            if results.count(UNCHANGED) < row_count:
                replacements[name] = results
        return replacements

    def _replace_value(self, name: str, value: Any) -> Any:
        field = _get_field(name)
        if value is MISSING and field in self._mapping.defaults and name != "ratings":
            self._diagnostics.observe_default(field)
            return self._mapping.defaults[field] or None
        if field not in self._tables or value is UNCHANGED:
            return UNCHANGED
        replacement = UNCHANGED if name == "ratings" else self._look_up(field, value)
        return self._replace_items(field, value) if replacement is UNCHANGED else replacement

    def _replace_items(self, field: str, value: Any) -> Any:
        """Map each skill or sub-score in `value`."""
        value_type = self._mapping.value_types[field]
        items: Any = None
        if value_type == "scores":
            items = parse_embedded_json(value) or value
        elif value_type == "names":
            with suppress(TypeError, ValueError):
                items = split_skills(value, self._mapping.skill_separator)
        if not isinstance(items, dict | list):
            return UNCHANGED
        originals = list(items.values()) if isinstance(items, dict) else items
        replacements = [self._look_up(field, item) for item in originals]
        if replacements.count(UNCHANGED) == len(originals):
            return UNCHANGED
        results = apply_replacements(originals, replacements)
        return dict(zip(items, results, strict=True)) if isinstance(items, dict) else results

    def _look_up(self, field: str, value: Any) -> Any:
        if isinstance(value, dict | list):
            return UNCHANGED
        table = self._tables[field]
        key = "" if value is None or value is MISSING else _to_key(field, value, self._mapping)
        if key not in table and value in NULL_TEXTS:
            key = ""
        if key not in table:
            return UNCHANGED
        self._diagnostics.observe_value_map(field)
        return table[key] or None


def apply_replacements(values: Collection[Any], replacements: list[Any]) -> list[Any]:
    """Return `values`, with each of `replacements` that is not UNCHANGED at its index."""
    return [old if new is UNCHANGED else new for old, new in zip(values, replacements, strict=True)]


def _get_field(name: str) -> str:
    return "ratings" if name.startswith(SUB_SCORE_PREFIX) else name


def _build_table(field: str, mapping: Mapping) -> dict[str, str]:
    table: dict[str, str] = {}
    for source, replacement in mapping.value_maps[field].items():
        if table.setdefault(_to_key(field, source, mapping), replacement) != replacement:
            raise RenownError(
                f"[value_maps.{field}] has two replacements for {source!r}: keys are compared "
                "without letter case, and 7.0 equals 7"
            )
    return table


def _to_key(field: str, value: Any, mapping: Mapping) -> str:
    text = normalize("NFC", str(value).strip().casefold())
    if mapping.value_types[field] in ("number", "scores"):
        with suppress(ValueError):
            return repr(float(text))
    return _WHOLE_NUMBER.sub(r"\1", text)


def _exclude_rows_with_sub_scores(ratings: list[Any], columns: dict[str, list[Any]]) -> list[Any]:
    """A row with sub-scores does not lack a rating, and a default would override their mean."""
    for name, scores in columns.items():
        if _get_field(name) == "ratings":
            ratings = [
                UNCHANGED if rating is MISSING and score not in (MISSING, None, {}, []) else rating
                for rating, score in zip(ratings, scores, strict=True)
            ]
    return ratings
