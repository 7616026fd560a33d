"""aiokafka's network client, extended with the connection handling of the Java client."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from aiokafka import conn, errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.metadata import MetadataRequest

from renown_streams.kafka.error_codes import register_error_codes

RENEWAL_FRACTION = 0.75  # of a SASL session's lifetime

register_error_codes()


def replace_globals(function: Any, **replacements: Any) -> Callable[..., Any]:
    """Return a copy of `function` that resolves the global names in `replacements` to their values.

    aiokafka hard-codes the classes that it instantiates. A copy leaves its other users unaffected.
    """
    return FunctionType(
        function.__code__,
        function.__globals__ | replacements,
        argdefs=function.__defaults__,
        kwdefaults=function.__kwdefaults__,
    )


def extend_client(owner: Any) -> None:
    """Extend the network client of `owner`, an aiokafka consumer, producer or admin client."""
    client = owner.client if hasattr(owner, "client") else owner._client
    client.__class__ = _Client


class _Connection(conn.AIOKafkaConnection):  # type: ignore[misc]
    """Tracks its SASL session. The broker closes a connection that sends a request after expiry."""

    _renew_at = float("inf")
    _is_draining = False

    def send(self, request: Any, expect_response: bool = True) -> Any:
        response = super().send(request, expect_response)
        is_login = isinstance(request, SaslAuthenticateRequest)
        return self._record_session_lifetime(response) if is_login else response

    def is_outdated(self, broker: Any) -> bool:
        """Return whether to replace this connection to the node with the metadata `broker`."""
        has_moved = broker is not None and (broker.host, broker.port) != (self.host, self.port)
        return has_moved or time.monotonic() >= self._renew_at

    def close_when_idle(self) -> None:
        """Close once the requests in flight have their responses, or have timed out."""
        self._is_draining = True
        self._loop.call_later(self._request_timeout if self._requests else 0, self.close)

    async def _record_session_lifetime(self, pending_response: Any) -> Any:
        sent_at = time.monotonic()
        response = await pending_response
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self._renew_at = sent_at + RENEWAL_FRACTION * lifetime_ms / 1000
        return response

    def _handle_frame(self, frame: bytes) -> None:
        super()._handle_frame(frame)
        if self._is_draining and not self._requests:
            self._loop.call_soon(self.close)


_create_connection = replace_globals(conn.create_conn, AIOKafkaConnection=_Connection)
_get_connection = replace_globals(AIOKafkaClient._get_conn, create_conn=_create_connection)
# A topic that the broker creates on first use would have its default retention.
_update_metadata = replace_globals(
    AIOKafkaClient._metadata_update,
    MetadataRequest=partial(MetadataRequest, allow_auto_topic_creation=False),
)


class _Client(AIOKafkaClient):  # type: ignore[misc]
    async def bootstrap(self) -> None:
        """Raise with each address's cause, such as a rejected certificate. aiokafka drops them."""
        causes = []

        async def create_connection(host: str, port: int, **options: Any) -> Any:
            try:
                return await _create_connection(host, port, **options)
            except (OSError, errors.KafkaError) as error:
                causes.append(f"{host}:{port}: {str(error) or repr(error)}")
                raise

        try:
            await replace_globals(AIOKafkaClient.bootstrap, create_conn=create_connection)(self)
        except errors.KafkaConnectionError:
            raise errors.KafkaConnectionError("; ".join(causes) or "no metadata") from None

    async def _metadata_update(self, cluster_metadata: Any, topics: Any) -> bool:
        """If no known broker responds, get the brokers' addresses from the bootstrap servers."""
        if await _update_metadata(self, cluster_metadata, topics):
            return True
        with suppress(errors.KafkaConnectionError):
            await self.bootstrap()
            return bool(await _update_metadata(self, cluster_metadata, topics))
        return False

    async def _get_conn(
        self, node_id: Any, *, group: int = ConnectionGroup.DEFAULT, no_hint: bool = False
    ) -> Any:
        """Replace a connection whose SASL session is about to expire, or whose broker has moved."""
        connection = self._conns.get((node_id, group))
        if connection and connection.is_outdated(self.cluster.broker_metadata(node_id)):
            del self._conns[node_id, group]
            connection.close_when_idle()
        return await _get_connection(self, node_id, group=group)

    async def send(
        self, node_id: Any, request: Any, *, group: int = ConnectionGroup.DEFAULT
    ) -> Any:
        """Send `request`. On a timeout, close its own connection, which may have been replaced."""
        connection = await self._get_conn(node_id, group=group)
        if connection is None:
            broker = self.cluster.broker_metadata(node_id)
            address = f" at its advertised address {broker.host}:{broker.port}" if broker else ""
            raise errors.NodeNotReadyError(f"cannot connect to the broker {node_id}{address}")
        try:
            return await connection.send(request)
        except TimeoutError:
            connection.close(reason=conn.CloseReason.CONNECTION_TIMEOUT)
            raise errors.RequestTimedOutError from None
