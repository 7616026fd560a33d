"""The `--only` filter. A value matches in the same way in every file format."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from operator import and_
from types import EllipsisType, NoneType
from typing import Any

from renown_streams.ingest.field_paths import MISSING, WILDCARD, Object, get_value
from renown_streams.ingest.mapping import Mapping

NULL_TEXTS = ("NULL", "null", r"\N")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_CASELESS = re.compile(r"true|false|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# PostgreSQL exports a boolean as a letter, and MySQL and SQL Server as a digit.
_SYNONYMS = {
    "true": ("t", "1"),
    "false": ("f", "0"),
    **dict.fromkeys("t1", ("true",)),
    **dict.fromkeys("f0", ("false",)),
}
_MAX_NORMALIZED_LENGTH = 64


def to_match_text(value: Any) -> str:
    """Return the text by which `value` is compared with settings. It is empty for a null."""
    text = "" if value is None or value is MISSING else str(value).strip()
    return _normalize_text(text) if len(text) <= _MAX_NORMALIZED_LENGTH else text


@lru_cache(4096)
def _normalize_text(text: str) -> str:
    if match := _WHOLE_NUMBER.fullmatch(text):
        return match[1]
    if text in NULL_TEXTS:
        return ""
    return text.lower() if _CASELESS.fullmatch(text) else text


def map_distinct(function: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    """Apply `function` to each of `values`, only once for a repeated string."""
    if not set(map(type, values)) <= {str, NoneType, EllipsisType}:
        # True equals 1, and lists are unhashable.
        return list(map(function, values))
    results = {value: function(value) for value in set(values)}
    return list(map(results.__getitem__, values))


class Filter:
    """Tests records against `mapping.only`. An absent path counts as null."""

    def __init__(self, mapping: Mapping) -> None:
        self._allowed: dict[str, set[str]] = {}
        for path, values in mapping.only.items():
            texts = set(map(to_match_text, values))
            self._allowed[path] = texts.union(*(_SYNONYMS.get(text, ()) for text in texts))

    def matches(self, path: str, value: Any) -> bool:
        """Return whether `value` is allowed at `path`. With a `*`, one item must be."""
        if type(value) is list and WILDCARD in path:
            return not self._allowed[path].isdisjoint(map(to_match_text, value))
        return to_match_text(value) in self._allowed[path]

    def match_rows(self, columns: dict[str, Any], row_count: int) -> list[bool]:
        """Return whether each of `row_count` rows passes. `columns` has a list or None by path."""
        mask = [True] * row_count
        for path, values in columns.items():
            results = map_distinct(partial(self.matches, path), values or [None] * row_count)
            mask = list(map(and_, mask, results))
        return mask

    def find_failed_paths(self, body: Object) -> list[str]:
        """Return the paths at which `body` has no allowed value."""
        return [path for path in self._allowed if not self.matches(path, get_value(body, path))]
