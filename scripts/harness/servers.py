"""Apache Kafka and Redis as child processes on loopback. Only the standard library is needed."""

import base64
import random
import shutil
import signal
import socket
import struct
import subprocess
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from scripts.harness.install import UnavailableError, fetch_kafka_jars, find_program

HOST = "127.0.0.1"
_ALLOCATED_PORTS: set[int] = set()


def find_free_port() -> int:
    """Return an unused port below the ephemeral range, so that it stays free across a restart."""
    while True:
        port = random.SystemRandom().randrange(15_000, 30_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            if port not in _ALLOCATED_PORTS:
                _ALLOCATED_PORTS.add(port)
                return port


def wait_until(condition: Callable[[], object], description: str, timeout: float = 90) -> None:
    """Poll until `condition` is true, or raise `TimeoutError` after `timeout` seconds.

    `description` names the awaited event in the error.
    """
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout} s waiting for {description}")
        time.sleep(0.05)


class Process:
    """A subprocess that can be stopped, killed, suspended and restarted. It logs to `log`."""

    def __init__(
        self, directory: Path, command: list[str], environment: dict | None = None
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.command = command
        self.environment = environment
        self.log = directory / "log"
        self.child: subprocess.Popen | None = None

    @property
    def running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def launch(self) -> None:
        """Spawn the process without waiting for it."""
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=self.environment,
                start_new_session=True,
            )

    def start(self) -> Self:
        """Spawn the process unless it is running, and wait until it is ready."""
        if not self.running:
            self.launch()
        try:
            wait_until(lambda: not self.running or self.is_ready(), f"{self.log} to start")
        except BaseException:
            self.kill()
            raise
        if not self.running:
            raise UnavailableError(f"{self.command[0]} stopped:\n{self.log.read_text()[-3000:]}")
        return self

    def is_ready(self) -> bool:
        """Return whether the process is ready for requests."""
        return True

    def stop(self, signal_number: int = signal.SIGTERM) -> int | None:
        """Send `signal_number`, wait for the process to exit, and return its exit code."""
        if self.running:
            self.child.send_signal(signal_number)
            self.resume()
        return self.child and self.child.wait(60)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def suspend(self) -> None:
        self.child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.child.send_signal(signal.SIGCONT)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


def _send_request(port: int, request: bytes) -> bytes:
    with suppress(OSError), socket.create_connection((HOST, port), 2) as connection:
        connection.sendall(request)
        return connection.recv(4096)
    return b""


class Redis(Process):
    """A Redis server. Keys of `settings` are configuration directives, with `_` for `-`."""

    def __init__(self, directory: Path, **settings: object) -> None:
        self.port = find_free_port()
        self.url = f"redis://{HOST}:{self.port}"
        defaults = {"bind": HOST, "port": self.port, "appendonly": "yes", "save": ""}
        # A rewrite runs in a child process, which would outlive a kill and disturb a snapshot.
        defaults["auto_aof_rewrite_percentage"] = 0
        command = [find_program("redis-server")]
        for name, value in (defaults | settings).items():
            command += [f"--{name.replace('_', '-')}", *str(value).split(" ")]
        super().__init__(directory, command)

    def is_ready(self) -> bool:
        return _send_request(self.port, b"PING\r\n").startswith((b"+PONG", b"-NOAUTH"))

    def snapshot(self) -> Path:
        """Copy the append-only files, and return the directory of the copy."""
        self.suspend()
        try:
            snapshot_directory = self.directory / f"snapshot-{uuid.uuid4().hex}"
            return shutil.copytree(self.directory / "appendonlydir", snapshot_directory)
        finally:
            self.resume()

    def restore(self, snapshot: Path) -> None:
        """Restart the server from the files in `snapshot`."""
        self.kill()
        shutil.rmtree(self.directory / "appendonlydir")
        shutil.copytree(snapshot, self.directory / "appendonlydir")
        self.start()


class RedisCluster:
    """A Redis Cluster of `node_count` primaries."""

    def __init__(self, directory: Path, node_count: int = 3, **settings: object) -> None:
        self.nodes = [
            Redis(
                directory / f"node{index}",
                cluster_enabled="yes",
                cluster_port=find_free_port(),
                **settings,
            )
            for index in range(node_count)
        ]
        self.url = f"redis+cluster://{HOST}:{self.nodes[0].port}"

    def is_healthy(self) -> bool:
        """Return whether every node reports the cluster state as ok."""
        states = (_send_request(node.port, b"CLUSTER INFO\r\n") for node in self.nodes)
        return all(b"cluster_state:ok" in state for state in states)

    def __enter__(self) -> Self:
        addresses = [f"{HOST}:{node.start().port}" for node in self.nodes]
        create_command = [
            find_program("redis-cli"),
            "--cluster",
            "create",
            *addresses,
            "--cluster-yes",
        ]
        subprocess.run(create_command, check=True, capture_output=True)
        wait_until(self.is_healthy, "the cluster to form")
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()


# These flags reduce the CPU time of a short-lived broker with little traffic.
LIGHT_JVM = ("-Xmx400m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
FULL_JVM = ("-Xmx1g",)


class Kafka(Process):
    """One KRaft node. `listeners` maps the protocols of additional listeners to their ports.

    It is its own controller, unless it joins the cluster of `controller`.
    """

    def __init__(
        self,
        directory: Path,
        settings: dict[str, object] | None = None,
        listeners: dict[str, int] | None = None,
        format_options: tuple[str, ...] = (),
        *,
        controller: Kafka | None = None,
        broker: bool = True,
        jvm: tuple[str, ...] = LIGHT_JVM,
    ) -> None:
        self.port = find_free_port()
        self.address = f"{HOST}:{self.port}"
        self.node_id = self.port if controller else 1
        self.quorum = controller.quorum if controller else f"{HOST}:{find_free_port()}"
        self.cluster_id = controller.cluster_id if controller else _generate_cluster_id()
        ports = {"PLAINTEXT": self.port, **(listeners or {})}
        roles = {}
        if broker:
            roles["broker"] = ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items())
        if not controller:
            roles["controller"] = f"CONTROLLER://{self.quorum}"
        properties = {
            "node.id": self.node_id,
            "process.roles": ",".join(roles),
            "listeners": ",".join(roles.values()),
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ports)]
            ),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{self.quorum}",
            "log.dirs": "data",
            "num.partitions": 6,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 16 * 2**20,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            **(settings or {}),
        }
        java = [find_program("java"), *jvm, "-cp", f"{fetch_kafka_jars()}/*"]
        java.append("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        super().__init__(directory, [*java, "kafka.Kafka", "server.properties"])
        lines = (f"{name}={value}\n" for name, value in properties.items())
        (directory / "server.properties").write_text("".join(lines))
        format_command = ["kafka.tools.StorageTool", "format", "-c", "server.properties"]
        format_command += [f"--cluster-id={self.cluster_id}", *format_options]
        result = subprocess.run(
            [*java, *format_command], cwd=directory, capture_output=True, text=True
        )
        if result.returncode:
            raise UnavailableError(f"Kafka cannot format its storage:\n{result.stderr[-2000:]}")

    def is_ready(self) -> bool:
        """Return whether the response to a Metadata request lists this broker."""
        request = struct.pack(">hhihi", 3, 1, 0, 0, 0)
        encoded_address = HOST.encode() + struct.pack(">i", self.port)
        return encoded_address in _send_request(
            self.port, struct.pack(">i", len(request)) + request
        )


def _generate_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
