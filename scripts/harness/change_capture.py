"""PostgreSQL and Kafka Connect with Debezium, as child processes on loopback."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from scripts.harness.install import fetch_kafka_jars, find_postgresql_directory, find_program
from scripts.harness.servers import HOST, LIGHT_JVM, Process, find_free_port, wait_until

POM = Path(__file__).with_name("debezium.pom.xml")
# PostgreSQL refuses to run as root.
_UNPRIVILEGED_PREFIX = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * (
    os.geteuid() == 0
)


class Postgres(Process):
    """A new database, or a streaming standby of `primary`."""

    def __init__(self, directory: Path, primary: Postgres | None = None) -> None:
        self.port = find_free_port()
        bin_directory = find_postgresql_directory()
        settings = ["wal_level=logical", "fsync=off", "deadlock_timeout=50ms"]
        settings += [f"listen_addresses={HOST}", f"port={self.port}", "unix_socket_directories="]
        server = [*_UNPRIVILEGED_PREFIX, str(bin_directory / "postgres"), "-D", "data"]
        super().__init__(
            directory, server + [argument for setting in settings for argument in ("-c", setting)]
        )
        if _UNPRIVILEGED_PREFIX:
            shutil.chown(directory, 65534)
        init_command = ["initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        if primary:
            init_command = ["pg_basebackup", *primary.connection_options, "-R", "-c", "fast"]
        command = [
            *_UNPRIVILEGED_PREFIX,
            bin_directory / init_command[0],
            *init_command[1:],
            "-D",
            "data",
        ]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    @property
    def connection_options(self) -> list[str]:
        return ["-h", HOST, "-p", str(self.port), "-U", "postgres"]

    def run_sql(self, statements: str, stop_on_error: bool = True) -> str:
        """Run `statements` with psql and return the output. `stop_on_error` makes errors fatal."""
        command = [find_postgresql_directory() / "psql", *self.connection_options, "-XqAt"]
        command += ["-v", f"ON_ERROR_STOP={int(stop_on_error)}"]
        result = subprocess.run(command, input=statements, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def is_ready(self) -> bool:
        return not subprocess.run(
            [find_postgresql_directory() / "pg_isready", "-q", *self.connection_options]
        ).returncode

    def kill(self) -> None:
        self.stop(signal.SIGQUIT)  # immediate shutdown, including child processes

    def promote_and_replace(self, primary: Postgres) -> None:
        """Wait until this standby has caught up with `primary`, kill that, and promote this one."""
        primary_lsn = primary.run_sql("select pg_current_wal_lsn()")
        caught_up_query = f"select pg_last_wal_replay_lsn() >= '{primary_lsn}'"
        wait_until(lambda: self.run_sql(caught_up_query) == "t", "the standby to catch up")
        primary.kill()
        self.run_sql("select pg_promote()")


class Connect(Process):
    """A standalone Kafka Connect worker. `connectors` maps each topic prefix to its settings."""

    def __init__(
        self, directory: Path, kafka: str, database: Postgres, connectors: dict[str, dict[str, str]]
    ) -> None:
        worker_settings = {
            "bootstrap.servers": kafka,
            "listeners": f"http://{HOST}:{find_free_port()}",
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "offset.storage.file.filename": "offsets",
            "offset.flush.interval.ms": 5000,
            "plugin.discovery": "service_load",
        }
        common_settings = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": HOST,
            "database.port": database.port,
            "database.user": "postgres",
            "database.dbname": "postgres",
        }
        files = {"worker": worker_settings}
        for name, connector_settings in connectors.items():
            identity = dict.fromkeys(("name", "topic.prefix", "slot.name"), name)
            files[name] = common_settings | identity | connector_settings
        java = [find_program("java"), *LIGHT_JVM, "-cp", f"{fetch_kafka_jars(POM)}/*"]
        main_class = "org.apache.kafka.connect.cli.ConnectStandalone"
        super().__init__(directory, [*java, main_class, *(f"{name}.properties" for name in files)])
        for name, settings in files.items():
            lines = (f"{key}={value}\n" for key, value in settings.items())
            (directory / f"{name}.properties").write_text("".join(lines))
