"""The contract of the topics: JSON Schemas and an AsyncAPI document, made from the models.

`python -m renown_streams.events.contract docs/contract` writes them.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from renown_models.files import write_output
from renown_streams.events import topic_names
from renown_streams.events.fields import COMPLETED, EVENT_TYPES, FIELDS
from renown_streams.events.headers import CANONICAL_HEADERS, SUBJECT, ErrorHeaders
from renown_streams.events.input_schema import Event
from renown_streams.events.output_schema import Change, Profile

VERSION = "1.1.0"

_DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}
_KEYED_BY_WORKER = {"kafka": {"key": {"type": "string", "description": "The worker's id."}}}


def build_documents() -> dict[str, str]:
    """Return the text of each file, by file name."""
    schemas = {
        "event.schema.json": _DRAFT | _build_event_schema(),
        "change.schema.json": _DRAFT | Change.model_json_schema(mode="serialization"),
        "profile.schema.json": _DRAFT | Profile.model_json_schema(mode="serialization"),
        "dead-letter.schema.json": _DRAFT | TypeAdapter(ErrorHeaders).json_schema(),
        "asyncapi.json": _build_asyncapi(),
    }
    return {name: json.dumps(document, indent=2) + "\n" for name, document in schemas.items()}


def _build_event_schema() -> dict[str, Any]:
    schema = TypeAdapter(Event).json_schema()
    for name, field in FIELDS.items():
        bounds = zip(("minimum", "maximum"), field.bounds or (), strict=False)
        schema["properties"][name] |= {key: bound for key, bound in bounds if math.isfinite(bound)}
    return schema | _build_requirements()


def _build_requirements() -> dict[str, Any]:
    """Require each field, unless the event has a type that does not need it."""
    always_required = []
    conditions = []
    for name in FIELDS:
        exempt_types = [t.name for t in EVENT_TYPES.values() if name not in t.required_fields]
        if not exempt_types:
            always_required.append(name)
        elif len(exempt_types) < len(EVENT_TYPES):
            exemption: dict[str, Any] = {"properties": {"type": {"enum": [*exempt_types, None]}}}
            if name in EVENT_TYPES[COMPLETED].required_fields:  # the default type
                exemption = {"required": ["type"], "properties": {"type": {"enum": exempt_types}}}
            conditions.append({"anyOf": [{"required": [name]}, exemption]})
    return {"required": always_required, "allOf": conditions}


def _build_asyncapi() -> dict[str, Any]:
    canonical = {"type": "string", "description": "1 on an event to which no mapping applies."}
    subject = {"type": "string", "description": "Only stores of this subject read the event."}
    headers = {CANONICAL_HEADERS[0][0]: canonical, SUBJECT: subject}
    event = {
        "summary": "A task's end, a void, a restore or an erasure. Any key will do.",
        "payload": {"$ref": "event.schema.json"},
        "headers": {"type": "object", "properties": headers},
    }
    change = {
        "summary": "A change of score. A null value follows that of an erasure.",
        "payload": {"$ref": "change.schema.json"},
        "bindings": _KEYED_BY_WORKER,
    }
    profile = {
        "summary": "With --profiles-topic: a worker's whole standing, or null once erased.",
        "payload": {"$ref": "profile.schema.json"},
        "bindings": _KEYED_BY_WORKER,
    }
    dead_letter = {
        "summary": "A refused record with its key, value and headers, and these headers more.",
        "contentType": "application/octet-stream",
        "headers": {"$ref": "dead-letter.schema.json"},
    }
    topics = {
        "event": (topic_names.INPUT_TOPIC, "receive", event),
        "change": (topic_names.CHANGES_TOPIC, "send", change),
        "profile": (None, "send", profile),
        "deadLetter": (topic_names.DEAD_LETTER_TOPIC, "send", dead_letter),
    }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Renown", "version": VERSION, "description": "The updater's topics."},
        "defaultContentType": "application/json",
        "channels": {
            name: {"address": topic, "messages": {name: message}}
            for name, (topic, _, message) in topics.items()
        },
        "operations": {
            name: {"action": action, "channel": {"$ref": f"#/channels/{name}"}}
            for name, (_, action, _) in topics.items()
        },
    }


if __name__ == "__main__":
    for file_name, text in build_documents().items():
        write_output(Path(sys.argv[1]) / file_name, text.encode(), is_private=False)
