"""Paths into the JSON objects of a source.

A path is keys joined by dots. A number indexes a list, and `*` selects all of its items. A path
continues into a string that contains JSON, such as a database's JSON column or a CSV cell.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

Object = dict[str, Any]
Headers = Sequence[tuple[str, bytes | None]]

# An envelope sets a field, whatever its mapped path, under the key OVERRIDE_PREFIX + field name.
OVERRIDE_PREFIX = "\0"
WILDCARD = "*"
# Distinguishes an absent key from a null. Ellipsis is immortal, so it needs no reference counting.
MISSING: Any = ...

# The group has what must be kept: an escaped backslash, or a whole pair.
_SURROGATE_ESCAPE = re.compile(
    r"(\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
)


def get_value(body: Any, path: str, default: Any = None) -> Any:
    """Return the value at `path` in `body`, or `default`. A key may itself contain dots."""
    if isinstance(body, dict):
        if path in body:
            return body[path]
        key, _, subpath = path.partition(".")
        return get_value(body[key], subpath, default) if key in body else default
    if not isinstance(body, list):
        embedded = parse_embedded_json(body)
        return default if embedded is None else get_value(embedded, path, default)
    key, separator, subpath = path.partition(".")
    if key == WILDCARD:
        matches = [get_value(item, subpath, MISSING) for item in body] if separator else body
        items = [item for match in matches for item in (match if type(match) is list else [match])]
        return [item for item in items if item is not MISSING] or default
    if key.isdecimal() and int(key) < len(body):
        return get_value(body[int(key)], subpath, default) if separator else body[int(key)]
    return default


def get_values(bodies: list[Any], path: str, default: Any = None) -> list[Any]:
    """Return the value at `path`, or `default`, for each of `bodies`."""
    values = bodies
    with suppress(KeyError, TypeError):
        for key in path.split("."):
            values = list(map(itemgetter(key), values))
        return values
    return [get_value(body, path, default) for body in bodies]


def any_has_path(bodies: list[Any], path: str) -> bool:
    """Return whether any of `bodies` has a value, even null, at `path`."""
    return any(get_value(body, path, MISSING) is not MISSING for body in bodies)


def iter_paths(body: Any, max_depth: int = 6) -> Iterator[str]:
    """Yield the paths in `body` of up to `max_depth` keys, except an envelope's overrides."""
    body = parse_embedded_json(body) or body
    if isinstance(body, dict):
        children = [(key, value) for key, value in body.items() if key.isprintable()]
    else:
        children = [(WILDCARD, item) for item in body[:3]] if isinstance(body, list) else []
    for key, value in children if max_depth else ():
        yield key
        yield from (f"{key}.{path}" for path in iter_paths(value, max_depth - 1))


def simplify_name(name: str) -> str:
    """Drop case and punctuation from `name`, so that `Worker ID` equals `workerId`."""
    return re.sub(r"[\W_]", "", name.casefold())


def replace_lone_surrogates(json_text: str) -> str:
    """Replace each escape of half a surrogate pair in `json_text` by U+FFFD."""
    return _SURROGATE_ESCAPE.sub(lambda match: match[1] or "\ufffd", json_text)


def parse_embedded_json(value: Any) -> Any:
    """Return the object or list that the string `value` contains, or else None."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(replace_lone_surrogates(value))
    return None
