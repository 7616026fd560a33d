"""Events in the formats that marketplaces send, each with the options that read it."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

import fastavro

from scripts.harness.schema_registry import add_wire_header, run_schema_registry

_NESTED_PATHS = {
    "worker_id": "seller.id",
    "task_id": "order.id",
    "completed_at": "order.closedAt",
    "rating": "review.stars",
    "employer_id": "buyer.id",
    "category": "order.category",
    "skills": "order.tags",
    "amount": "order.price.total",
    "hours": "order.hours",
    "hourly_rate": "order.price.hourly",
}
_AVRO = {
    "type": "record",
    "name": "Task",
    "fields": [
        *({"name": name, "type": "string"} for name in ("worker_id", "task_id", "employer_id")),
        {"name": "completed_at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "category", "type": ["null", "string"]},
        {"name": "skills", "type": {"type": "array", "items": "string"}},
        *(
            {"name": name, "type": ["null", "double"]}
            for name in ("rating", "amount", "hours", "hourly_rate")
        ),
    ],
}
_PARSED_AVRO = fastavro.parse_schema(_AVRO)


class RecordFormat(NamedTuple):
    """A record format.

    Its function takes an event and its number, and returns the record's value.
    """

    encode: Callable[[dict, int], bytes]
    options: tuple[str, ...]


def encode_nested(event: dict, _: int) -> bytes:
    source_event = {"kind": "order.reviewed", "channel": "web"}
    for name, path in _NESTED_PATHS.items():
        *steps, last = path.split(".")
        parent = source_event
        for key in steps:
            parent = parent.setdefault(key, {})
        parent[last] = event[name]
    return _encode_json(source_event)


def encode_cloud_event(event: dict, number: int) -> bytes:
    """Encode `event` in structured mode."""
    attributes = {"specversion": "1.0", "id": f"e{number}", "source": "/orders"}
    attributes |= {"type": "com.example.reviewed", "time": event["completed_at"]}
    return _encode_json(attributes | {"datacontenttype": "application/json", "data": event})


def encode_debezium(event: dict, number: int) -> bytes:
    """An insert into PostgreSQL, with the fields of Debezium 3 and no schema."""
    row = event | {"completed_at": _get_microseconds(event)}
    now = 1_760_000_000_000_000 + 20 * number
    lsn = 30_000_000 + 400 * number
    times = {"ts_ms": now // 1000, "ts_us": now, "ts_ns": now * 1000}
    source = {"version": "3.8.0.Final", "connector": "postgresql", "name": "shop"} | times
    source |= {"snapshot": "false", "db": "shop", "sequence": f'["{lsn - 48}","{lsn}"]'}
    source |= {"schema": "public", "table": "tasks", "txId": 700 + number, "lsn": lsn, "xmin": None}
    change = {"before": None, "after": row, "source": source, "transaction": None, "op": "c"}
    return _encode_json(change | times)


def encode_avro(event: dict, _: int) -> bytes:
    row = event | {"completed_at": _get_microseconds(event)}
    body = io.BytesIO()
    fastavro.schemaless_writer(body, _PARSED_AVRO, row)
    return add_wire_header(1, body.getvalue())


@contextmanager
def open_record_formats() -> Iterator[dict[str, RecordFormat]]:
    paths = [argument for pair in _NESTED_PATHS.items() for argument in ("--field", "=".join(pair))]
    types = ("--event-type", "com.example.reviewed=task.completed")
    with run_schema_registry({"ids/1": {"schema": json.dumps(_AVRO)}}) as registry:
        yield {
            "renamed and nested": RecordFormat(
                encode_nested, (*paths, "--only", "kind=order.reviewed")
            ),
            "CloudEvents": RecordFormat(encode_cloud_event, ("--envelope", "cloudevents", *types)),
            "Debezium": RecordFormat(encode_debezium, ("--envelope", "debezium")),
            "Avro": RecordFormat(encode_avro, ("--schema-registry", registry.url)),
        }


def _encode_json(value: dict) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _get_microseconds(event: dict) -> int:
    return round(datetime.fromisoformat(event["completed_at"]).timestamp() * 10**6)
