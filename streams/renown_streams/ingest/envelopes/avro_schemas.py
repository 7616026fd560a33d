"""Preparing an Avro writer's schema for reading, and describing it as Kafka Connect does."""

from typing import Any

from fastavro import parse_schema

from renown_streams.events.input_schema import MAX_RECORD_BYTES
from renown_streams.ingest.envelopes.database_types import unscale_decimal
from renown_streams.ingest.field_paths import Object

VALUE_KEY = "value"

# No record is large enough to hold one of these.
_UNREADABLE_ITEM = {"type": "fixed", "name": "RenownUnreadable", "size": MAX_RECORD_BYTES + 1}


def parse_value_schema(schema: Any, named_types: Object) -> Any:
    """Parse `schema`, which may use `named_types`, as the field VALUE_KEY of a record.

    The encoding is the same, and fastavro resolves references only within a record.
    """
    field = {"name": VALUE_KEY, "type": schema}
    parsed = parse_schema({"type": "record", "name": "RenownValue", "fields": [field]}, named_types)
    for definition in (parsed, *named_types.values()):
        _forbid_zero_size_items(definition, named_types)
    return parsed


def to_connect_schema(
    schema: Any, named_types: Object, depth: int = 2, default: Any = None
) -> Object:
    """Describe the parsed `schema`, its `default` and `depth` levels of fields as in Connect."""
    branches = schema if type(schema) is list else [schema]
    types = [_resolve(branch, named_types) for branch in branches if branch != "null"]
    if len(types) != 1:
        return {}
    [definition] = types
    fields = [
        to_connect_schema(field["type"], named_types, depth - 1, field.get("default"))
        | {"field": field["name"]}
        for field in (definition.get("fields", ()) if depth else ())
    ]
    name = definition.get("connect.name")
    if definition.get("logicalType") == "decimal":  # its values are read with their scale
        name = None
        default = default and unscale_decimal(default.encode("latin-1"), definition.get("scale", 0))
    return {"name": name, "optional": "null" in branches, "default": default, "fields": fields}


def _resolve(schema: Any, named_types: Object) -> Any:
    return named_types.get(schema, {"type": schema}) if type(schema) is str else schema


def _forbid_zero_size_items(schema: Any, named_types: Object) -> None:
    """Make an array of zero-size items readable only if it is empty.

    Otherwise a few bytes could declare any number of them, and exhaust memory.
    """
    if type(schema) is list:
        children = schema
    elif type(schema) is dict:
        if schema["type"] == "array" and _has_zero_size(schema["items"], named_types):
            schema["items"] = _UNREADABLE_ITEM
        children = [schema.get("items"), schema.get("values")]
        children += [field["type"] for field in schema.get("fields", ())]
    else:
        return
    for child in children:
        _forbid_zero_size_items(child, named_types)


def _has_zero_size(schema: Any, named_types: Object) -> bool:
    definition = _resolve(schema, named_types)
    if type(definition) is list:
        return False
    if "fields" in definition:
        return all(_has_zero_size(field["type"], named_types) for field in definition["fields"])
    return bool(definition["type"] == "null")
