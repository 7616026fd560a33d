"""Kafka's IncrementalAlterConfigs request. aiokafka's AlterConfigs resets every other setting."""

from typing import Any

from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import AlterConfigsResponse_v0
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int8, Schema, String

_STRING = String("utf-8")
_SET_OPERATION = 0


class _Response(Response):  # type: ignore[misc]
    API_KEY = 44
    API_VERSION = 0
    SCHEMA = AlterConfigsResponse_v0.SCHEMA


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 44
    API_VERSION = 0
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(
        (
            "resources",
            Array(
                ("type", Int8),
                ("name", _STRING),
                ("settings", Array(("name", _STRING), ("operation", Int8), ("value", _STRING))),
            ),
        ),
        ("validate_only", Boolean),
    )


class SetTopicSettingsRequest(Request[_Request]):  # type: ignore[misc]
    API_KEY = 44

    def __init__(self, topic: str, settings: dict[str, str]) -> None:
        self._topic = topic
        self._settings = settings

    def build(self, request_struct_class: Any) -> Any:
        settings = [(name, _SET_OPERATION, value) for name, value in self._settings.items()]
        return _Request([(ConfigResourceType.TOPIC, self._topic, settings)], False)
