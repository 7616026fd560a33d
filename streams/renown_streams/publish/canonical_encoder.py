"""Encoding ledger entries as JSON events in the plain schema."""

from functools import cache
from itertools import repeat
from typing import Any

from msgspec import defstruct
from msgspec.json import encode

from renown_streams.events.batch import Events
from renown_streams.events.entries import unpack_entries
from renown_streams.events.fields import FIELDS, STORED_FIELDS
from renown_streams.events.subjects import DEFAULT_SUBJECT, get_id_key
from renown_streams.ledger.ledgers import get_field_values


def encode_canonical_json(events: Events, subject: str = DEFAULT_SUBJECT) -> list[bytes]:
    """Encode `events` for `subject`, omitting defaults. They decode to identical entries."""
    entries = unpack_entries(events.entry)
    columns: dict[str, list[Any]] = {
        name: get_field_values(entries, name) for name in STORED_FIELDS
    }
    columns["worker_id"] = [worker_id or None for worker_id in events.worker_id.to_texts()]
    ordered = (columns.get(name, repeat(None)) for name in FIELDS)
    return list(map(encode, map(_define_event_type(get_id_key(subject)), *ordered)))


@cache
def _define_event_type(id_key: str) -> Any:
    fields = [(name, Any, None) for name in FIELDS]
    return defstruct("Event", fields, rename={"worker_id": id_key}, omit_defaults=True, gc=False)
