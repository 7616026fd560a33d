"""Routing each shard's commands to its Redis node, and identifying the server that replies."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import redis
from redis import exceptions
from redis.sentinel import MasterNotFoundError

from renown_models.errors import RenownError
from renown_streams.store.base import StoreFullError, StoreUnavailableError
from renown_streams.store.redis_client import ClientFactory
from renown_streams.store.redis_protocol import Command, coalesce_frames, encode_command

ShardCommands = dict[int, list[Command]]

_SERVER_ID_COMMANDS = [encode_command("INFO", "server"), encode_command("INFO", "replication")]


class SlotMovedError(StoreUnavailableError):
    """The client's slot map was out of date. The next call reloads it."""


class NodeRouter:
    """Thread-safe routing. `slot_keys` has one key of each shard. All errors are `RenownError`."""

    def __init__(self, name: str, clients: ClientFactory, slot_keys: list[bytes]) -> None:
        self._name = name
        self._clients = clients
        self._slot_keys = slot_keys
        self._client: Any = None
        self._server_ids: WeakKeyDictionary[Any, str] = WeakKeyDictionary()

    def execute(
        self, commands: ShardCommands, expected_servers: Mapping[int, str] | None = None
    ) -> dict[int, list[Any]]:
        """Pipeline each shard's `commands` in one round trip, and return the replies by shard.

        A shard is skipped if its server id differs from its entry in `expected_servers`. A
        connection cannot outlive its server, so the id is cached per connection.
        """
        with self._borrow_connections(commands) as links:
            for shard, server in (expected_servers or {}).items():
                if server and shard in links and server != self._get_server_id(links[shard]):
                    del links[shard]
            _send_commands(links, commands)
            return {shard: link.read_replies(commands[shard]) for shard, link in links.items()}

    def execute_and_identify(self, commands: ShardCommands) -> dict[int, tuple[str, list[Any]]]:
        """Like `execute`, but also query each server's id. A proxy can hide a failover."""
        with self._borrow_connections(commands) as links:
            distinct = set(links.values())
            for link in distinct:
                link.send(_SERVER_ID_COMMANDS)
            _send_commands(links, commands)
            server_ids = {link: self._read_server_id(link) for link in distinct}
            return {
                s: (server_ids[link], link.read_replies(commands[s])) for s, link in links.items()
            }

    def close(self) -> None:
        client = self._client
        self._client = None
        if client is not None:
            client.close()

    def _get_server_id(self, connection: _NodeConnection) -> str:
        if connection.raw in self._server_ids:
            return self._server_ids[connection.raw]
        connection.send(_SERVER_ID_COMMANDS)
        return self._read_server_id(connection)

    def _read_server_id(self, connection: _NodeConnection) -> str:
        """A restart changes `run_id`, and each promotion changes `master_replid2`."""
        server, replication = connection.read_replies(_SERVER_ID_COMMANDS)
        previous_replication_id = str(replication.get("master_replid2", "")).strip("0")
        server_id = str(server.get("run_id", "")) + previous_replication_id
        connection.raw.register_connect_callback(self._forget_server_id)
        self._server_ids[connection.raw] = server_id
        return server_id

    def _forget_server_id(self, connection: Any) -> None:
        self._server_ids.pop(connection, None)

    @contextmanager
    def _borrow_connections(self, shards: Iterable[int]) -> Iterator[dict[int, _NodeConnection]]:
        with self._translate_errors(), ExitStack() as stack:
            client = self._client = self._client or self._clients.create_client()
            nodes = {shard: self._get_node(client, shard) for shard in shards}
            links = {
                node: stack.enter_context(_borrow_connection(node)) for node in {*nodes.values()}
            }
            yield {shard: links[node] for shard, node in nodes.items()}

    def _get_node(self, client: Any, shard: int) -> Any:
        if self._clients.deployment != "cluster":
            return client
        return client.get_redis_connection(client.get_node_from_key(self._slot_keys[shard]))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
            raise RenownError(f"the store {self._name} rejected the credentials: {error}") from None
        except (redis.RedisError, exceptions.RedisClusterException, OSError) as error:
            if "'maxmemory'" in str(error):  # the reply is OOM, EXECABORT or a script's error
                raise StoreFullError(
                    f"the store {self._name} is full: raise Redis's maxmemory"
                ) from None
            # The next call reconnects, and so discovers a new primary or slot map.
            self._client = None
            message = f"the store {self._name} is unavailable: {_describe_error(error)}"
            if isinstance(error, exceptions.MovedError):
                raise SlotMovedError(message) from None
            raise StoreUnavailableError(message) from None


class _NodeConnection(NamedTuple):
    """A node, and a connection borrowed from its pool."""

    node: Any
    raw: Any

    def send(self, commands: list[Command]) -> None:
        self.raw.send_packed_command(coalesce_frames(commands))

    def read_replies(self, commands: list[Command]) -> list[Any]:
        replies = [self.node.parse_response(self.raw, command.name) for command in commands]
        for command, reply in zip(commands, replies, strict=True):
            for result in reply if command.name == "EXEC" else ():
                if isinstance(result, Exception):
                    raise result
        return replies


@contextmanager
def _borrow_connection(node: Any) -> Iterator[_NodeConnection]:
    connection = node.connection_pool.get_connection()
    try:
        yield _NodeConnection(node, connection)
    except BaseException:
        # Otherwise the next borrower could read this caller's unread replies.
        connection.disconnect()
        raise
    finally:
        node.connection_pool.release(connection)


def _send_commands(links: dict[int, _NodeConnection], commands: ShardCommands) -> None:
    for link in set(links.values()):
        link.send(
            [command for shard in links if links[shard] is link for command in commands[shard]]
        )


def _describe_error(error: Exception) -> str:
    if isinstance(error, exceptions.AskError | exceptions.TryAgainError):
        return "the cluster is migrating the store's slot to another node"
    if isinstance(error, MasterNotFoundError):
        return "no sentinel names its primary: check the URL, and RENOWN_SENTINEL_PASSWORD"
    return str(error)
