"""Selecting the records of a JSON document, such as a page from an API, by `--records-path`."""

from collections.abc import Callable, Iterator
from typing import Any

from renown_streams.events.rejections import Rejection, RejectionCode, RejectionError
from renown_streams.ingest.field_paths import WILDCARD, iter_paths
from renown_streams.ingest.mapping import IDENTITY_FIELDS, Mapping


def iter_records(
    document: Any, records_path: str, expand: Callable[[Any], Any] = lambda value: value
) -> Iterator[Any]:
    """Yield the items of the list at `records_path` in `document`, or raise RejectionError.

    A null is an empty list. After a `*`, the path may lead to one record of each item.
    `expand` is applied to each value that the path enters, for a document that is not yet parsed.
    """

    def visit(unexpanded: Any, path: str, is_in_item: bool) -> Iterator[Any]:
        value = expand(unexpanded)
        key, _, subpath = path.partition(".")
        if type(value) is dict and path in value:
            yield from visit(value[path], "", is_in_item)
        elif type(value) is dict and key in value:
            yield from visit(value[key], subpath, is_in_item)
        elif path in ("", WILDCARD) and type(value) is list:
            yield from value
        elif key == WILDCARD and type(value) is list:
            for item in value:
                yield from visit(item, subpath, True)
        elif key.isdecimal() and type(value) is list and int(key) < len(value):
            yield from visit(value[int(key)], subpath, is_in_item)
        elif not path and is_in_item and value is not None:
            yield unexpanded
        elif value is not None or key not in ("", WILDCARD):
            message = f"has no list at {records_path!r}, which --records-path names"
            raise RejectionError(Rejection(None, RejectionCode.MALFORMED_RECORD, message))

    return visit(document, records_path, False)


def find_records_path(document: Any, mapping: Mapping) -> str | None:
    """Return the path of a list in `document` whose items have an id or the time of `mapping`."""
    suffixes = [f".{mapping.paths[name]}" for name in IDENTITY_FIELDS if name in mapping.paths]
    for path in iter_paths(document):
        for suffix in suffixes:
            if WILDCARD in path and path.endswith(suffix):
                return path.removesuffix(suffix).removesuffix(f".{WILDCARD}")
    return None
