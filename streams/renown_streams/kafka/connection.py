"""Connecting to a Kafka cluster, with the TLS and SASL settings of the environment."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any

from aiokafka import errors

from renown_models.errors import RenownError
from renown_streams.credentials import Credentials
from renown_streams.kafka.client import extend_client
from renown_streams.kafka.error_codes import INVALID_RECORD
from renown_streams.kafka.interface import (
    KafkaReadOnlyError,
    KafkaRejectedError,
    KafkaUnavailableError,
    PositionLostError,
    RecordTooLargeError,
)
from renown_streams.kafka.oauth import TokenProvider

REQUEST_TIMEOUT_MS = 15_000

_POSITION_LOST = (
    errors.CommitFailedError,
    errors.IllegalStateError,
    errors.NoOffsetForPartitionError,
    errors.OffsetOutOfRangeError,
)
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_READ_ONLY = (
    errors.NotEnoughReplicasError,
    errors.NotEnoughReplicasAfterAppendError,
    errors.KafkaStorageError,
)

# All connections of a process share one token.
_get_token_provider = cache(TokenProvider)


@contextmanager
def translate_kafka_errors(context: str) -> Iterator[None]:
    """Convert aiokafka's errors to those of `interface.py`. `context` starts the message."""
    try:
        yield
    except _POSITION_LOST as error:
        raise PositionLostError(
            f"{context}: the consumer position was lost ({type(error).__name__})"
        ) from None
    except _TOO_LARGE:
        raise RecordTooLargeError(f"{context}: raise the topic's max.message.bytes") from None
    except _READ_ONLY as error:
        raise KafkaReadOnlyError(f"{context}: {error}") from None
    except errors.for_code(INVALID_RECORD) as error:
        hint = "a compacted topic rejects a record that has no key"
        raise KafkaRejectedError(f"{context}: {error} ({hint})") from None
    except (errors.KafkaError, TimeoutError) as error:
        is_response = isinstance(error, errors.BrokerResponseError | errors.CorruptRecordException)
        is_permanent = is_response and not getattr(error, "retriable", False)
        error_class = KafkaRejectedError if is_permanent else KafkaUnavailableError
        raise error_class(f"{context}: {str(error) or repr(error)}") from None


class Connection:
    """The settings for the comma-separated bootstrap `servers`, as aiokafka `options`."""

    def __init__(self, servers: str) -> None:
        if "@" in servers:
            raise RenownError(
                "--kafka takes HOST:PORT: a login goes in RENOWN_KAFKA_USERNAME and "
                "RENOWN_KAFKA_PASSWORD"
            )
        credentials = Credentials.from_environment()
        tls = credentials.create_kafka_tls_context()
        protocol = "SSL" if tls else "PLAINTEXT"
        self.servers = servers
        self.options: dict[str, Any] = {
            "bootstrap_servers": [server.strip() for server in servers.split(",")],
            "client_id": "renown",
            "request_timeout_ms": REQUEST_TIMEOUT_MS,
            "security_protocol": protocol,
            "ssl_context": tls,
        }
        sasl = {"security_protocol": f"SASL_{protocol}", "sasl_mechanism": credentials.kafka_sasl}
        if credentials.kafka_sasl == "OAUTHBEARER":
            self.options |= sasl | {"sasl_oauth_token_provider": _get_token_provider(credentials)}
        elif credentials.kafka_username:
            self.options |= sasl | {
                "sasl_plain_username": credentials.kafka_username,
                "sasl_plain_password": credentials.require_kafka_password(),
            }

    @asynccontextmanager
    async def open_client(self, client_class: Any, **options: Any) -> AsyncIterator[Any]:
        """Start an aiokafka `client_class` with the extra `options`, and stop it on exit."""
        client = client_class(**self.options, **options)
        extend_client(client)
        try:
            try:
                await client.start()
            except (errors.KafkaError, ValueError) as error:
                raise self.build_connect_error(error) from None
            with translate_kafka_errors(f"Kafka at {self.servers}"):
                yield client
        finally:
            # Stopping a consumer during an outage raises CancelledError, which `gather` absorbs.
            stopping = client.stop() if hasattr(client, "stop") else client.close()
            await asyncio.gather(stopping, return_exceptions=True)

    def build_connect_error(self, cause: Exception) -> KafkaUnavailableError:
        """Return the error for a connection that failed with `cause`."""
        return KafkaUnavailableError(
            f"cannot connect to Kafka at {self.servers}: check the address, and the "
            f"RENOWN_KAFKA_* variables for TLS and SASL ({cause})"
        )


def raise_for_error_code(code: int, context: str) -> None:
    """Raise the error for a response's non-zero `code`. `context` starts the message."""
    if code:
        error = errors.for_code(code)
        error_class = KafkaUnavailableError if error.retriable else KafkaRejectedError
        raise error_class(f"{context}: {error.__name__}")
