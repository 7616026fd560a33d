"""Version 10 of Kafka's Metadata request, the first with topic ids. aiokafka stops at 5."""

from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
)


def _define_struct(*fields: tuple[str, Any]) -> Schema:
    """Return the schema of a flexible-version struct, which ends with its tagged fields."""
    return Schema(*fields, tagged_fields=())


_STRING = CompactString("utf-8")
_TOPIC_ID = (("id_high", Int64), ("id_low", Int64))
_BROKER = _define_struct(("node", Int32), ("host", _STRING), ("port", Int32), ("rack", _STRING))
_PARTITION = _define_struct(
    ("error_code", Int16),
    *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
    *((name, CompactArray(Int32)) for name in ("replicas", "in_sync", "offline")),
)
_TOPIC = _define_struct(
    ("error_code", Int16),
    ("name", _STRING),
    *_TOPIC_ID,
    ("internal", Boolean),
    ("partitions", CompactArray(_PARTITION)),
    ("operations", Int32),
)


class _Response(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = _define_struct(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(_BROKER)),
        ("cluster_id", _STRING),
        ("controller", Int32),
        ("topics", CompactArray(_TOPIC)),
        ("operations", Int32),
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    RESPONSE_TYPE = _Response
    SCHEMA = _define_struct(
        ("topics", CompactArray(_define_struct(*_TOPIC_ID, ("name", _STRING)))),
        *((name, Boolean) for name in ("create", "cluster_operations", "topic_operations")),
    )


class TopicIdsRequest(Request[_Request]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def build(self, request_struct_class: Any) -> Any:
        return _Request([(0, 0, name) for name in self._names], False, False, False)
