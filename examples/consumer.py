"""Consume Renown's changes into an SQLite database. The other examples share this module."""

import argparse
import asyncio
import hashlib
import json
import os
import signal
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from aiokafka import AIOKafkaConsumer

type Change = dict[str, Any]


@dataclass(frozen=True)
class Sink:
    """A database that a consumer group keeps current.

    Each of `worker_tables` has a column `worker_id`. `apply_change` gets a change and its record's
    timestamp in milliseconds. It must be idempotent, as changes are delivered at least once.
    """

    group: str
    schema: str
    worker_tables: tuple[str, ...]
    apply_change: Callable[[sqlite3.Connection, Change, int], None]

    def open_database(self, path: str) -> sqlite3.Connection:
        """Open the database at `path`, and create its missing tables."""
        database = sqlite3.connect(path)
        database.execute("PRAGMA secure_delete = ON")
        database.execute("CREATE TABLE IF NOT EXISTS erased (id_hash BLOB PRIMARY KEY)")
        database.executescript(self.schema)
        return database

    def apply_record(
        self, database: sqlite3.Connection, key: bytes, value: bytes | None, timestamp_ms: int
    ) -> None:
        """Apply one record of the changes topic. Its `key` is the worker's id."""
        id_hash = hashlib.sha256(key).digest()
        change = json.loads(value) if value else None
        if change is None or change["cause"] == "erased":
            database.execute("INSERT OR IGNORE INTO erased VALUES (?)", [id_hash])
            for table in self.worker_tables:
                database.execute(f"DELETE FROM {table} WHERE worker_id = ?", [key.decode()])
        elif not database.execute("SELECT 1 FROM erased WHERE id_hash = ?", [id_hash]).fetchone():
            self.apply_change(database, change, timestamp_ms)

    async def consume_topic(self, database: sqlite3.Connection, kafka: str, topic: str) -> None:
        """Apply the records of `topic` on the brokers `kafka`, until the task is cancelled."""
        async with AIOKafkaConsumer(
            topic,
            bootstrap_servers=kafka,
            group_id=self.group,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
        ) as consumer:
            while True:
                batches = await consumer.getmany(timeout_ms=1000)
                with database:
                    for records in batches.values():
                        for record in records:
                            self.apply_record(database, record.key, record.value, record.timestamp)
                # Offsets are committed after the transaction, so a crash only repeats records.
                if batches:
                    await consumer.commit()

    def run_command(self) -> None:
        """Parse the command line, and consume until SIGINT or SIGTERM."""
        parser = argparse.ArgumentParser()
        parser.add_argument("database", help="an SQLite file")
        parser.add_argument("--kafka", default=os.environ.get("RENOWN_KAFKA", "localhost:9092"))
        parser.add_argument("--topic", default="reputation.changes")
        arguments = parser.parse_args()

        async def consume_until_signal() -> None:
            with closing(self.open_database(arguments.database)) as database:
                task = asyncio.create_task(
                    self.consume_topic(database, arguments.kafka, arguments.topic)
                )
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
                with suppress(asyncio.CancelledError):
                    await task

        asyncio.run(consume_until_signal())
