"""Avro and JSON Schema records, whose schemas are in a Schema Registry."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from io import BytesIO
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId
from fastavro import parse_schema, schemaless_reader

from renown_models.errors import RenownError
from renown_streams.credentials import relax_verification
from renown_streams.events.rejections import Rejection, RejectionCode, RejectionError
from renown_streams.ingest.envelopes.avro_schemas import (
    VALUE_KEY,
    parse_value_schema,
    to_connect_schema,
)
from renown_streams.ingest.envelopes.avro_types import install_json_logical_readers
from renown_streams.ingest.envelopes.json_parser import parse_json
from renown_streams.ingest.field_paths import Headers, Object
from renown_streams.outage import OutageError
from renown_streams.urls import Url

TIMEOUT_SECONDS = 3
# How long a schema's rejection is cached. Replication may still bring the schema to this registry.
REJECTION_TTL_SECONDS = 60

_ID_HEADER = "__value_schema_id"
# The registry's codes for a missing subject, version and schema.
_NOT_FOUND_CODES = (40401, 40402, 40403)
# Redirects, which the client does not follow, and requests that the server does not understand.
_WRONG_URL_STATUSES = (
    *range(300, 400),
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.METHOD_NOT_ALLOWED,
)
# By a value's first byte: the length of a prefix with a schema's id, or with its GUID.
_PREFIX_BYTES = {b"\0": 5, b"\1": 17}
_UNREADABLE = Rejection(
    None, RejectionCode.MALFORMED_RECORD, "cannot be read with the schema that it names"
)
_UNSUPPORTED = Rejection(
    None, RejectionCode.UNSUPPORTED, "has a schema that is neither Avro nor JSON Schema"
)
_UNKNOWN = Rejection(
    None, RejectionCode.MALFORMED_RECORD, "names a schema that the registry does not have"
)


class SchemaRegistry:
    """A client for the registry at `url`, which may list several URLs separated by commas.

    With `adds_connect_schema`, an Avro value is returned in Kafka Connect's `schema` and `payload`.
    """

    def __init__(self, url: str, adds_connect_schema: bool = False) -> None:
        self._adds_connect_schema = adds_connect_schema
        # A comma that is not followed by a scheme is part of a password.
        parsed_urls = [Url.parse(part) for part in re.split(r",(?=\s*\w+://)", url)]
        urls = [url for url in parsed_urls if url and url.scheme in ("http", "https")]
        if len(urls) < len(parsed_urls):
            raise RenownError("the schema registry is not an http(s) URL")
        self._name = ",".join(map(str, urls))
        primary = urls[0]
        self._client: Any = SchemaRegistryClient(
            {
                "url": self._name,
                "basic.auth.user.info": f"{primary.username}:{primary.password}",
                # The updater retries by itself, and must not block for long.
                "timeout": TIMEOUT_SECONDS,
                "max.retries": 0,
            }
        )
        relax_verification(self._client._rest_client.verify)
        install_json_logical_readers()
        # By topic and schema key, since each of the registry's contexts numbers its own schemas.
        self._readers: dict[tuple[str, bytes], Callable[[bytes], Any]] = {}
        self._rejections: dict[tuple[str, bytes], Rejection] = {}
        self._rejections_expire_at = 0.0

    def parse_value(self, value: bytes, headers: Headers, topic: str) -> Any:
        """Parse `topic`'s `value` with the schema that its prefix or `headers` name, or as JSON.

        Raise RejectionError for a bad record, OutageError if the registry is unavailable, and
        RenownError if its URL is not that of a registry.
        """
        body = value
        schema_key = dict(headers).get(_ID_HEADER) if headers else None
        if schema_key is None:
            if not (length := _PREFIX_BYTES.get(value[:1])):
                return parse_json(value)
            schema_key, body = value[:length], value[length:]
        read = self._readers.get((topic, schema_key)) or self._load_reader(topic, schema_key)
        try:
            return read(body)
        except Exception:  # a corrupt body can raise any exception
            raise RejectionError(_UNREADABLE) from None

    def _load_reader(self, topic: str, schema_key: bytes) -> Callable[[bytes], Any]:
        key = (topic, schema_key)
        if time.monotonic() >= self._rejections_expire_at:
            self._rejections.clear()
            self._rejections_expire_at = time.monotonic() + REJECTION_TTL_SECONDS
        if key in self._rejections:
            raise RejectionError(self._rejections[key])
        try:
            self._readers[key] = self._build_reader(self._fetch_schema(topic, schema_key))
        except RejectionError as error:
            self._rejections[key] = error.rejection
            raise
        return self._readers[key]

    def _build_reader(self, schema: Any) -> Callable[[bytes], Any]:
        """Only the writer's `schema` is needed, because the fields are validated later."""
        if schema.schema_type == "JSON":
            return parse_json
        if schema.schema_type not in ("AVRO", None):
            raise RejectionError(_UNSUPPORTED)
        references = self._fetch_references(schema, "", set())
        named_types: Object = {}
        try:
            for reference in references:
                parse_schema(json.loads(reference.schema_str), named_types)
            parsed = parse_value_schema(json.loads(schema.schema_str), named_types)
            connect_schema = to_connect_schema(parsed["fields"][0]["type"], named_types)
        except Exception:  # an invalid schema can raise any exception
            raise RejectionError(_UNREADABLE) from None

        def read_avro(body: bytes) -> Any:
            stream = BytesIO(body)
            record: Any = schemaless_reader(stream, parsed)
            if stream.tell() < len(body):  # another schema wrote it
                raise RejectionError(_UNREADABLE)
            if self._adds_connect_schema:
                return {"schema": connect_schema, "payload": record[VALUE_KEY]}
            return record[VALUE_KEY]

        return read_avro

    def _fetch_references(self, schema: Any, context: str, seen: set[tuple[str, int]]) -> list[Any]:
        """Return the schemas that `schema` references, each after its own references.

        An unqualified subject is in its parent's `context`, such as ":.staging:".
        """
        schemas = []
        for reference in schema.references or ():
            is_qualified = reference.subject.startswith(":.")
            subject = reference.subject if is_qualified else context + reference.subject
            if (subject, reference.version) not in seen:
                seen.add((subject, reference.version))
                found = self._request(self._client.get_version, subject, reference.version, True)
                own_context = "".join(re.findall(r"^:\.[^:]*:", found.subject or subject))
                schemas += [*self._fetch_references(found.schema, own_context, seen), found.schema]
        return schemas

    def _fetch_schema(self, topic: str, schema_key: bytes) -> Any:
        schema_id = SchemaId("AVRO")
        try:
            schema_id.from_bytes(BytesIO(schema_key))
        except Exception:
            raise RejectionError(_UNREADABLE) from None
        if schema_id.id is None:
            return self._request(self._client.get_schema_by_guid, str(schema_id.guid))
        if topic:  # given a subject, the registry finds the context that has it
            with suppress(RejectionError):  # the producer may name its subjects in another way
                return self._request(self._client.get_schema, schema_id.id, f"{topic}-value")
        return self._request(self._client.get_schema, schema_id.id)

    def _request(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call the client's `method` with `arguments`, and raise the errors of `parse_value`."""
        try:
            result = method(*arguments)
            if getattr(result, "schema", result).schema_str:
                return result
            answer = "an empty schema"
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND_CODES:
                raise RejectionError(_UNKNOWN) from None
            if error.http_status_code not in _WRONG_URL_STATUSES:
                raise self._build_outage_error(error) from None
            answer = f"HTTP {error.http_status_code}, and none of a registry's error codes"
        except json.JSONDecodeError, AttributeError, KeyError, TypeError:
            answer = "something other than a schema"
        except Exception as error:  # from httpx or httpx2
            raise self._build_outage_error(error) from None
        raise RenownError(
            f"{self._name} does not seem to be a schema registry, as it answered with {answer}: "
            "check the host and path of --schema-registry"
        )

    def _build_outage_error(self, error: Exception) -> OutageError:
        return OutageError(f"cannot use the schema registry at {self._name}: {error}")
