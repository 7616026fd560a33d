"""The store on Redis: one server, a primary behind Sentinel, or a cluster."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from importlib.resources import files
from itertools import count
from typing import Any

import numpy as np
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from renown_streams.credentials import Credentials
from renown_streams.native.byte_column import ByteColumn, split_by_weight
from renown_streams.store.base import (
    Commit,
    CommitResult,
    ConfigurationIssue,
    RawShardMetadata,
    StoreUnavailableError,
)
from renown_streams.store.keys import Keys
from renown_streams.store.outbox import decode_outbox_entry, encode_outbox_entry
from renown_streams.store.redis_client import ClientFactory
from renown_streams.store.redis_nodes import NodeRouter, ShardCommands, SlotMovedError
from renown_streams.store.redis_protocol import Argument, Command, KeyValuePairs, encode_command
from renown_streams.urls import Url

# Divides evenly among 2, 3, 4, 6 or 12 primaries. One server needs one shard.
CLUSTER_SHARDS = 12
KEYS_PER_SCAN = 20_000
# Small, because Redis serves other clients only between commands.
KEYS_PER_READ = 256

_COMMIT_SCRIPT = files(__package__).joinpath("commit.lua").read_bytes()
_STAGE_AND_COMMIT_SCRIPT = files(__package__).joinpath("stage.lua").read_bytes() + _COMMIT_SCRIPT
_RELEASE_SCRIPT = b"if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"
_MULTI = encode_command("MULTI")
_EXEC = encode_command("EXEC")
_RESERVED = b"reserved"  # a reservation's key, and the script's reply to a blocked commit
_POLL_SECONDS = 0.005


class _ShardKeys:
    """The full names of a shard's fixed keys."""

    def __init__(self, prefix: bytes) -> None:
        self.prefix = prefix
        self.metadata = prefix + b"facts"
        self.outbox = prefix + b"outbox"
        self.reservation = prefix + _RESERVED

    def get_entry(self, name: str) -> bytes:
        return b"%b:%b" % (self.outbox, name.encode())

    def add_prefix(self, keys: Keys) -> ByteColumn:
        prefixed = np.strings.add(self.prefix, keys)
        return ByteColumn.from_records(prefixed).split(np.strings.str_len(prefixed))[0]


class RedisStore:
    """A `Store` on the Redis deployment at `url`, using the passwords in `credentials`."""

    def __init__(self, url: Url, credentials: Credentials) -> None:
        clients = ClientFactory(url, credentials)
        self.name = str(url)
        self.shard_count = CLUSTER_SHARDS if clients.deployment == "cluster" else 1
        prefixes = [
            _find_shard_prefix(shard, self.shard_count) for shard in range(self.shard_count)
        ]
        self._keys = list(map(_ShardKeys, prefixes))
        self._nodes = NodeRouter(self.name, clients, prefixes)

    def read_raw_metadata(self) -> list[RawShardMetadata]:
        commands = {i: [encode_command("HGETALL", k.metadata)] for i, k in enumerate(self._keys)}
        replies = _retry_if_moved(self._nodes.execute_and_identify, commands)
        return [
            RawShardMetadata(
                {key.decode(): value.decode() for key, value in metadata.items()}, server
            )
            for server, [metadata] in replies.values()
        ]

    def read(self, keys: dict[int, Keys], metadata_key: str) -> dict[int, tuple[str, list[bytes]]]:
        commands = {}
        for shard in keys:
            read_values = _encode_reads(self._keys[shard].add_prefix(keys[shard]))
            read_metadata = encode_command("HGET", self._keys[shard].metadata, metadata_key)
            commands[shard] = [read_metadata, *read_values]
        return {
            shard: ((value or b"").decode(), _flatten_values(replies))
            for shard, (value, *replies) in _retry_if_moved(self._nodes.execute, commands).items()
        }

    def commit(self, commits: list[Commit]) -> list[CommitResult | None]:
        transactions = list(map(self._encode_transaction, commits))
        servers = {commit.shard: commit.server_id for commit in commits}
        results: list[Any] = [None] * len(commits)
        pending = list(range(len(commits)))
        while pending:
            commands: ShardCommands = {}
            for index in pending:
                commands.setdefault(commits[index].shard, []).extend(transactions[index])
            replies = self._nodes.execute(commands, expected_servers=servers)
            script_results = {
                shard: _select_script_results(commands[shard], replies.get(shard))
                for shard in commands
            }
            for index in pending:
                results[index] = next(script_results[commits[index].shard], None)
            pending = [index for index in pending if results[index] == _RESERVED]
            for shard in {commits[index].shard for index in pending}:
                while self._execute_one(shard, "EXISTS", self._keys[shard].reservation):
                    time.sleep(_POLL_SECONDS)
        return [CommitResult(*result) if result else None for result in results]

    @contextmanager
    def reserve(self, shards: list[int], name: str, timeout: float) -> Iterator[None]:
        try:
            for shard in sorted(shards):
                lease = (self._keys[shard].reservation, name, "NX", "PX", round(1000 * timeout))
                while not self._execute_one(shard, "SET", *lease):
                    time.sleep(_POLL_SECONDS)
            yield
        finally:
            release = partial(encode_command, "EVAL", _RELEASE_SCRIPT, 1)
            commands = {shard: [release(self._keys[shard].reservation, name)] for shard in shards}
            with suppress(StoreUnavailableError):
                self._nodes.execute(commands)

    def scan(self, shard: int, prefix: bytes) -> Iterator[tuple[Keys, list[bytes]]]:
        """SCAN covers one node, and its cursor is valid only on the same server process."""
        cursor = 0
        shard_prefix = self._keys[shard].prefix
        pattern = shard_prefix + prefix + b"*"
        server = self.read_raw_metadata()[shard].server_id
        # A node redirects a read of a missing key as soon as migration of its slot has begun.
        migration_check = encode_command("EXISTS", shard_prefix + b"absent")
        while True:
            scan = encode_command("SCAN", cursor, "MATCH", pattern, "COUNT", KEYS_PER_SCAN)
            replies = self._nodes.execute({shard: [scan, migration_check]}, {shard: server})
            if not replies:
                raise StoreUnavailableError(
                    f"the store {self.name} is unavailable: it changed servers while it was read"
                )
            (cursor, keys), _ = replies[shard]
            if keys:
                values = self._nodes.execute({shard: _encode_reads(ByteColumn.from_bytes(keys))})[
                    shard
                ]
                yield np.array([key[len(shard_prefix) :] for key in keys]), _flatten_values(values)
            if cursor == 0:
                return

    def list_outbox(self, shard: int) -> list[str]:
        names = self._execute_one(shard, "SMEMBERS", self._keys[shard].outbox)
        return [name.decode() for name in names]

    def read_outbox_entry(self, shard: int, name: str) -> bytes:
        entry = self._execute_one(shard, "GET", self._keys[shard].get_entry(name))
        return decode_outbox_entry(entry or b"")

    def clear_outbox(self, shard: int, names: list[str]) -> None:
        delete_entries = encode_command("DEL", *map(self._keys[shard].get_entry, names))
        remove_names = encode_command("SREM", self._keys[shard].outbox, *names)
        # Redis rejects a transaction at maxmemory. A name without an entry is read as empty.
        self._nodes.execute({shard: [delete_entries, remove_names]})

    def check_configuration(self) -> list[ConfigurationIssue]:
        replies = self._nodes.execute(
            {i: [encode_command("INFO")] for i in range(self.shard_count)}
        )
        issues = (
            issue for [info] in replies.values() for issue in _find_configuration_issues(info)
        )
        return list(dict.fromkeys(issues))

    def close(self) -> None:
        self._nodes.close()

    def _encode_transaction(self, commit: Commit) -> list[Command]:
        updates: dict[str, Mapping[str, str | int]] = {
            "expected_values": commit.expected_values,
            "minimum_values": commit.minimum_values,
            "set_values": commit.set_values,
            "increments": commit.increments,
            "raised_values": commit.raised_values,
            "checkpoints": commit.checkpoints,
        }
        fields: dict[str, object] = {"name": commit.name, "outbox_name": commit.outbox_name}
        fields["unit_increments"] = commit.unit_increments
        for field, values in updates.items():
            # Lua's JSON numbers lose precision, so send them as strings.
            fields[field] = {key: str(value) for key, value in values.items()}
        keys = self._keys[commit.shard]
        entry = keys.get_entry(commit.outbox_name)
        written = keys.add_prefix(commit.keys)
        staged = _build_staging_keys(keys.prefix, written.size)
        changes = encode_outbox_entry(commit.changes) if commit.changes else b""
        script_keys = (keys.metadata, keys.outbox, entry, keys.reservation, written, staged)
        key_count = 4 + 2 * written.size
        is_written = (commit.values.lengths > 0).tobytes()
        arguments = (key_count, *script_keys, json.dumps(fields), commit.units, is_written)
        if commit.purge_old_pages or not written.size:
            script = _STAGE_AND_COMMIT_SCRIPT
            return [encode_command("EVAL", script, *arguments, changes, commit.values)]
        commands = [_MULTI, encode_command("MSET", KeyValuePairs(staged, commit.values))]
        if changes:
            commands.append(encode_command("SET", entry, changes))
        # EVAL and not EVALSHA, because a restart or failover clears the script cache.
        commands.append(encode_command("EVAL", _COMMIT_SCRIPT, *arguments))
        return [*commands, _EXEC]

    def _execute_one(self, shard: int, name: str, *arguments: Argument) -> Any:
        return self._nodes.execute({shard: [encode_command(name, *arguments)]})[shard][0]


def _select_script_results(commands: list[Command], replies: list[Any] | None) -> Iterator[Any]:
    """Yield the result of each commit in `commands`. `replies` is None if they were not sent."""
    for command, reply in zip(commands, replies or (), strict=False):
        if command.name == "EXEC":
            yield reply[-1]
        elif command.name == "EVAL" and reply != b"QUEUED":
            yield reply


def _build_staging_keys(prefix: bytes, count: int) -> ByteColumn:
    keys = np.empty(count, [("prefix", f"S{len(prefix) + 1}"), ("number", ">u4")])
    keys["prefix"] = prefix + b"+"
    keys["number"] = np.arange(count)
    return ByteColumn.from_records(keys)


def _encode_reads(keys: ByteColumn) -> list[Command]:
    parts = split_by_weight(np.ones(keys.size, np.int64), KEYS_PER_READ)
    return [encode_command("MGET", keys.take(part)) for part in parts]


def _flatten_values(replies: list[list[bytes | None]]) -> list[bytes]:
    return [value or b"" for reply in replies for value in reply]


def _retry_if_moved[T](read: Callable[[ShardCommands], T], commands: ShardCommands) -> T:
    """Retry `read` once, so that a slot map made stale by resharding does not fail a reader."""
    try:
        return read(commands)
    except SlotMovedError:
        return read(commands)


def _find_configuration_issues(info: dict[str, Any]) -> Iterator[ConfigurationIssue]:
    """Managed services report fewer fields than Redis does."""
    policy = info.get("maxmemory_policy")
    if policy is None:
        problem = "Redis does not report its eviction policy, so that cannot be checked"
        yield ConfigurationIssue(False, problem, "check that your service does not evict keys")
    elif policy.startswith("allkeys"):
        problem = f"Redis's eviction policy {policy} would silently delete workers"
        yield ConfigurationIssue(True, problem, "set maxmemory-policy noeviction")
    if "aof_enabled" not in info:
        problem = "Redis does not report an append-only file, so that cannot be checked"
        yield ConfigurationIssue(False, problem, "check that your service persists every write")
    elif not info["aof_enabled"]:
        problem = "Redis has no append-only file, so a restart loses recent writes"
        yield ConfigurationIssue(False, problem, "set appendonly yes")
    if "run_id" not in info:
        problem = "Redis does not report its run_id, so a failover may go undetected"
        yield ConfigurationIssue(False, problem, "run `renown verify --repair` after each failover")


def _find_shard_prefix(shard: int, shard_count: int) -> bytes:
    """Return a key prefix whose hash tag maps to the `shard`th range of the cluster's slots."""
    tags = (b"{%d}" % number for number in count())
    tag = next(t for t in tags if key_slot(t) * shard_count // REDIS_CLUSTER_HASH_SLOTS == shard)
    return b"renown:%b:" % tag
