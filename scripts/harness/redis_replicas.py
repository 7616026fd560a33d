"""Replicated Redis deployments, with failover and resharding."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

import redis

from scripts.harness.install import find_program
from scripts.harness.servers import HOST, Process, Redis, RedisCluster, find_free_port, wait_until

_NO_SYNC_DELAY = {"repl_diskless_sync_delay": 0}


def execute_command(node: Process, *command: object):
    """Send `command` to `node` on a new connection, and return the decoded reply."""
    with redis.Redis(port=node.port, protocol=2, decode_responses=True, retry=None) as client:
        return client.execute_command(*command)


class Sentinel(Process):
    def __init__(self, directory: Path, primary: Redis) -> None:
        self.port = find_free_port()
        super().__init__(directory, [find_program("redis-server"), "sentinel.conf", "--sentinel"])
        monitor = f"sentinel monitor {RedisSentinel.NAME} {HOST} {primary.port} 1"
        down_after = f"sentinel down-after-milliseconds {RedisSentinel.NAME} 3600000"
        settings = (f"bind {HOST}", f"port {self.port}", monitor, down_after)
        (directory / "sentinel.conf").write_text("\n".join(settings) + "\n")

    is_ready = Redis.is_ready


class ReplicatedRedis:
    """`nodes` are the primaries, and the first of them has a `replica`."""

    url: str
    nodes: list[Redis]
    replica: Redis

    @property
    def primary(self) -> Redis:
        return self.nodes[0]

    def sync(self) -> None:
        """Wait until the replica has caught up with the primary."""

        def is_caught_up() -> bool:
            with suppress(redis.RedisError):
                self._start_replication()
                primary_info = execute_command(self.primary, "INFO")
                replica_info = execute_command(self.replica, "INFO")
                return (
                    replica_info["master_replid"] == primary_info["master_replid"]
                    and replica_info["master_link_status"] == "up"
                    and replica_info["master_repl_offset"] >= primary_info["master_repl_offset"]
                    and not (
                        replica_info["aof_rewrite_in_progress"]
                        or replica_info["aof_rewrite_scheduled"]
                    )
                )
            return False

        wait_until(is_caught_up, "the replica to catch up")

    def disconnect_replica(self) -> None:
        """Stop replication, so that a failover loses all later writes."""
        execute_command(
            self.replica, "CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody"
        )
        execute_command(self.primary, "CLIENT", "KILL", "TYPE", "replica")

    def fail_over(self) -> None:
        """Kill the primary, promote the replica, and make the old primary follow it."""
        self.primary.kill()
        self._promote_replica()
        execute_command(self.replica, "CONFIG", "SET", "masterauth", "", "masteruser", "")
        self.nodes[0], self.replica = self.replica, self.primary
        self.replica.start()
        self.sync()

    def compact_if_large(self) -> None:
        """Rewrite each large append-only file, so that a restart does not replay every commit."""
        for node in (*self.nodes, self.replica):
            state = execute_command(node, "INFO", "persistence")
            if state.get("aof_current_size", 0) > 2 * state.get("aof_base_size", 0) + 2e7:
                with suppress(redis.ResponseError):  # a rewrite is already running
                    execute_command(node, "BGREWRITEAOF")
            wait_until(partial(_is_rewrite_finished, node), "the append-only file")

    def wait_until_ready(self) -> None:
        wait_until(lambda: all(node.is_ready() for node in self.nodes), "Redis")

    def _start_replication(self) -> None:
        raise NotImplementedError

    def _promote_replica(self) -> None:
        raise NotImplementedError


def _is_rewrite_finished(node: Redis) -> bool:
    state = execute_command(node, "INFO", "persistence")
    return not (state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"])


class RedisSentinel(ReplicatedRedis):
    """A primary, its replica and one sentinel, with manual failover only."""

    NAME = "scores"

    def __init__(self, directory: Path) -> None:
        primary = Redis(directory / "node0", **_NO_SYNC_DELAY)
        self.replica = Redis(directory / "node1", **_NO_SYNC_DELAY)
        self.nodes = [primary]
        self.sentinel = Sentinel(directory / "sentinel", primary)
        self.url = f"redis+sentinel://{HOST}:{self.sentinel.port}/{self.NAME}"

    def _start_replication(self) -> None:
        execute_command(self.replica, "REPLICAOF", HOST, self.primary.port)

    def _promote_replica(self) -> None:
        def is_promoted() -> bool:
            [state] = execute_command(self.sentinel, "SENTINEL MASTERS").values()
            if state["port"] != self.replica.port:
                with suppress(redis.ResponseError):  # in progress, or replica not discovered yet
                    execute_command(self.sentinel, "SENTINEL", "FAILOVER", self.NAME)
            return state["port"] == self.replica.port

        wait_until(is_promoted, "the failover")

    def __enter__(self) -> Self:
        self.primary.start()
        self.replica.start()
        self.sync()
        self.sentinel.start()
        wait_until(
            lambda: execute_command(self.sentinel, "SENTINEL", "REPLICAS", self.NAME),
            "the sentinel",
        )
        return self

    def __exit__(self, *_: object) -> None:
        for process in (self.sentinel, self.primary, self.replica):
            process.kill()


class ClusterWithReplica(RedisCluster, ReplicatedRedis):
    """Three primaries and one replica, with manual failover only."""

    def __init__(self, directory: Path) -> None:
        settings = _NO_SYNC_DELAY | {"cluster_replica_no_failover": "yes"}
        # Otherwise a primary that gives up its last slot becomes a replica.
        super().__init__(directory, 4, cluster_allow_replica_migration="no", **settings)
        addresses = ",".join(f"{HOST}:{node.port}" for node in self.nodes)
        self.url = f"redis+cluster://{addresses}"
        self.replica = self.nodes.pop()

    def wait_until_ready(self) -> None:
        wait_until(self.is_healthy, "the cluster")

    def _start_replication(self) -> None:
        if (
            execute_command(self.replica, "INFO", "replication").get("master_port")
            != self.primary.port
        ):
            execute_command(
                self.replica,
                "CLUSTER",
                "REPLICATE",
                execute_command(self.primary, "CLUSTER", "MYID"),
            )

    def _promote_replica(self) -> None:
        execute_command(self.replica, "CLUSTER", "FAILOVER", "TAKEOVER")

    def __enter__(self) -> Self:
        super().__enter__()
        [_, bus_port] = execute_command(self.replica.start(), "CONFIG", "GET", "cluster-port")
        for node in self.nodes:
            execute_command(node, "CLUSTER", "MEET", HOST, self.replica.port, bus_port)
        self.sync()
        return self

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.replica.kill()


def find_slot_owner(cluster: RedisCluster, slot: int) -> Redis:
    """Return the node of `cluster` that owns `slot`."""
    slot_ranges = execute_command(cluster.nodes[0], "CLUSTER", "SLOTS")
    port = next(owner[1] for first, last, owner, *_ in slot_ranges if first <= slot <= last)
    return next(node for node in cluster.nodes if node.port == port)


def migrate_slot(
    cluster: RedisCluster, slot: int, target: Redis, batch_size: int
) -> Iterator[None]:
    """Migrate `slot` to `target` as `redis-cli --cluster reshard` does.

    Yield after each batch of `batch_size` keys.
    """
    source = find_slot_owner(cluster, slot)
    source_id, target_id = (execute_command(node, "CLUSTER", "MYID") for node in (source, target))
    execute_command(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    execute_command(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    with redis.Redis(port=source.port) as client:
        while key_names := client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, batch_size):
            client.migrate(HOST, target.port, key_names, 0, 60_000)
            yield
    for node in dict.fromkeys((target, source, *cluster.nodes)):
        execute_command(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)
