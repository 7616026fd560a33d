"""CloudEvents, in structured or binary mode."""

from base64 import b64decode
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from renown_streams.events.fields import EVENT_TYPE_NAMES
from renown_streams.events.rejections import RejectionError, Rejections
from renown_streams.ingest.envelopes.json_parser import NOT_AN_OBJECT, parse_json
from renown_streams.ingest.field_paths import OVERRIDE_PREFIX, Headers, Object
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics

_PREFIX = "ce_"
_TYPE = OVERRIDE_PREFIX + "type"
_CONTENT_TYPE = "content-type"


class CloudEvents:
    """Converts CloudEvents to objects with the data, and the attributes that `mapping` reads."""

    def __init__(self, mapping: Mapping, diagnostics: MappingDiagnostics) -> None:
        self._mapping = mapping
        self._diagnostics = diagnostics
        keys = {key for path in mapping.all_paths for key in (path, path.partition(".")[0])}
        self._used_names = [key.removeprefix(_PREFIX) for key in keys if key.startswith(_PREFIX)]

    def is_binary_mode(self, headers: Headers) -> bool:
        """Return whether CloudEvents are expected, and `headers` contain attributes."""
        return self._mapping.envelope == "cloudevents" and bool(_read_headers(headers)[0])

    def unwrap(
        self,
        indices: Sequence[int],
        values: list[Any],
        headers: Sequence[Headers],
        rejections: Rejections,
    ) -> list[Any]:
        """Return the data of each of `values`, with its attributes under `ce_` keys.

        `indices` are the records' keys in `headers` and `rejections`. Unused attributes are added
        only while the diagnostics need them to suggest a path.
        """
        adds_all = self._diagnostics.needs_all_keys
        sets_type = "type" in self._mapping.field_names and not self._mapping.fields.get("type")
        bodies = []
        for index, value in zip(indices, values, strict=True):
            attributes, is_structured = (
                _read_headers(headers[index]) if headers[index] else ({}, False)
            )
            data = value
            if type(value) is not dict:
                if not attributes:
                    bodies.append(value)
                    continue
            elif is_structured or (not attributes and "specversion" in value):
                attributes = value
                encoded = value.get("data_base64")
                data = value.get("data") if encoded is None else _decode_base64_data(encoded)
            if type(data) is not dict:
                if data is not None:
                    rejections[index] = replace(NOT_AN_OBJECT, field="data")
                data = {}
            for name in attributes if adds_all else self._used_names:
                if name in attributes:
                    attribute = attributes[name]
                    # `data` is an attribute too, and must not contain itself.
                    data[_PREFIX + name] = dict(attribute) if attribute is data else attribute
            event_type = attributes.get("type", data.get("ce_type"))
            if sets_type and (self._mapping.types or event_type in EVENT_TYPE_NAMES.values()):
                data[_TYPE] = event_type
            bodies.append(data)
        return bodies


def decode_header(value: bytes | None) -> str | bytes:
    """Return a header's `value` as text. If it is not UTF-8 it stays bytes, which fields reject."""
    try:
        return (value or b"").decode()
    except UnicodeDecodeError:
        return value or b""


def _read_headers(headers: Headers) -> tuple[Object, bool]:
    """Return the attributes in `headers`, and whether the value is in structured mode."""
    values = dict(headers)
    attribute_names, content_type_key = _classify_header_keys(tuple(values))
    attributes = {name: decode_header(values[key]) for key, name in attribute_names.items()}
    content_type = (values.get(content_type_key) or b"").lower()
    return attributes, content_type.startswith(b"application/cloudevents")


@lru_cache(64)
def _classify_header_keys(keys: tuple[str, ...]) -> tuple[dict[str, str], str]:
    """Return the attribute name for each `ce_` key, and the key of Content-Type in any case."""
    attribute_names = {key: key.removeprefix(_PREFIX) for key in keys if key.startswith(_PREFIX)}
    return attribute_names, next((k for k in keys if k.lower() == _CONTENT_TYPE), _CONTENT_TYPE)


def _decode_base64_data(encoded: Any) -> Any:
    try:
        return parse_json(b64decode(encoded))
    except RejectionError, TypeError, ValueError:
        return ""
