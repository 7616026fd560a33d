"""The store in one SQLite file, for a single machine."""

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np

from renown_models.errors import RenownError
from renown_streams.store.base import (
    COMMIT_COUNT_KEY,
    LAST_COMMIT_KEY,
    WRITE_UNIT_DTYPE,
    Commit,
    CommitResult,
    ConfigurationIssue,
    RawShardMetadata,
    StoreUnavailableError,
)
from renown_streams.store.keys import Keys
from renown_streams.store.outbox import decode_outbox_entry, encode_outbox_entry

log = logging.getLogger(__name__)

IN_MEMORY = Path(":memory:")
_LOCK_TIMEOUT_SECONDS = 60
# How long `close` waits for readers that keep an erasure's old pages in use.
PURGE_TIMEOUT_SECONDS = 2
_APPLICATION_ID = int.from_bytes(b"Rnwn")
_KEYS_PER_QUERY = 10_000
_UPSERT_CLAUSE = "ON CONFLICT(key) DO UPDATE SET value = excluded.value"
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    PRAGMA application_id = {_APPLICATION_ID};
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS items (key BLOB PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS outbox (name TEXT PRIMARY KEY, changes BLOB NOT NULL);
    COMMIT;
"""


class SqliteStore:
    """A `Store` in the file `path`. If `create`, a missing file is created, with mode 0600."""

    shard_count = 1

    def __init__(self, path: Path, create: bool) -> None:
        self.name = str(path)
        if not (create or path.exists()):
            raise RenownError(f"there is no store at {path}: create one with `renown replay`")
        if path != IN_MEMORY and not path.exists():
            with suppress(OSError):  # SQLite reports it
                path.touch(0o600)
        self._lock = threading.RLock()
        # An earlier writer may have exited while a reader blocked the truncation.
        self._is_truncation_due = create
        self._has_unpurged_erasure = False
        with self._translate_errors():
            self._db = sqlite3.connect(
                path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            application_id, table_count = self._db.execute(
                "SELECT application_id, (SELECT count(*) FROM sqlite_master) "
                "FROM pragma_application_id"
            ).fetchone()
            if application_id != _APPLICATION_ID and table_count:
                raise RenownError(f"{path} is another program's database, not a Renown store")
            if not table_count:
                self._db.executescript(_SCHEMA)
            self._db.execute("PRAGMA secure_delete = ON")

    def read_raw_metadata(self) -> list[RawShardMetadata]:
        with self._translate_errors():
            return [RawShardMetadata(dict(self._db.execute("SELECT name, value FROM facts")), "")]

    def read(self, keys: dict[int, Keys], metadata_key: str) -> dict[int, tuple[str, list[bytes]]]:
        with self._open_transaction("DEFERRED"):
            rows = self._fetch_rows("SELECT value FROM facts WHERE name = ?", metadata_key)
            value = rows[0][0] if rows else ""
            return {shard: (value, self._read_values(keys[shard].tolist())) for shard in keys}

    def commit(self, commits: list[Commit]) -> list[CommitResult | None]:
        with self._translate_errors():
            if not self._db.in_transaction:  # a copy made by VACUUM INTO has a rollback journal
                self._db.execute("PRAGMA journal_mode = WAL")
        with self._open_transaction("IMMEDIATE"):
            results = [self._apply_commit(commit) for commit in commits]
            self._db.commit()  # also commits the transaction that `reserve` began
            if any(commit.purge_old_pages for commit in commits):
                self._is_truncation_due = self._has_unpurged_erasure = True
        self._truncate_wal_if_due()
        return results

    def reserve(self, shards: list[int], name: str, timeout: float) -> AbstractContextManager[None]:
        return self._open_transaction("IMMEDIATE")

    def scan(self, shard: int, prefix: bytes) -> Iterator[tuple[Keys, list[bytes]]]:
        query = "SELECT key, value FROM items WHERE key > ? AND key < ? ORDER BY key LIMIT ?"
        last_key = prefix
        while rows := self._fetch_rows(query, last_key, prefix + b"\xff", _KEYS_PER_QUERY):
            yield np.array([key for key, _ in rows]), [value for _, value in rows]
            last_key = rows[-1][0]

    def list_outbox(self, shard: int) -> list[str]:
        self._truncate_wal_if_due()  # an idle updater lists the outbox every few seconds
        return [name for (name,) in self._fetch_rows("SELECT name FROM outbox")]

    def read_outbox_entry(self, shard: int, name: str) -> bytes:
        rows = self._fetch_rows("SELECT changes FROM outbox WHERE name = ?", name)
        return b"".join(decode_outbox_entry(entry) for (entry,) in rows)

    def clear_outbox(self, shard: int, names: list[str]) -> None:
        with self._open_transaction("IMMEDIATE"):
            self._db.executemany("DELETE FROM outbox WHERE name = ?", zip(names))
            self._is_truncation_due = True
        self._truncate_wal_if_due()

    def check_configuration(self) -> list[ConfigurationIssue]:
        return []

    def close(self) -> None:
        with self._lock, closing(self._db):
            if self._has_unpurged_erasure:
                self._truncate_wal_if_due(PURGE_TIMEOUT_SECONDS)
            if self._has_unpurged_erasure:
                log.warning(
                    "another program is reading %s, so the file keeps old pages of erased data "
                    "until that program closes it, or `renown run` or `replay` writes to it",
                    self.name,
                )

    def _apply_commit(self, commit: Commit) -> CommitResult | None:
        metadata = self.read_raw_metadata()[0].values
        if any(metadata.get(key, "") != value for key, value in commit.expected_values.items()):
            return None
        if any(
            int(metadata.get(key, -1)) < minimum for key, minimum in commit.minimum_values.items()
        ):
            return None
        conflicts = self._write_units(commit)
        updates = commit.set_values | {LAST_COMMIT_KEY: commit.outbox_name}
        for key, value in (
            commit.raised_values | ({} if conflicts else commit.checkpoints)
        ).items():
            updates[key] = str(max(value, int(metadata.get(key, value))))
        increments = commit.increments | {COMMIT_COUNT_KEY: 1}
        for key, by_unit in commit.unit_increments.items():
            increments[key] = int(np.delete(by_unit, conflicts).sum())
        for key, increment in increments.items():
            updates[key] = str(int(metadata.get(key, 0)) + increment)
        self._db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", updates.items())
        return CommitResult(int(updates[COMMIT_COUNT_KEY]), conflicts)

    def _write_units(self, commit: Commit) -> list[int]:
        """Write the units whose head is unchanged, and return the indices of the others."""
        units = np.frombuffer(commit.units, WRITE_UNIT_DTYPE)
        changes = commit.changes
        items = list(zip(commit.keys.tolist(), commit.values.to_bytes_list(), strict=True))
        heads = commit.keys[units["keys"].cumsum() - units["keys"]].tolist()
        stamps = self._read_values(heads, "substr(value, 1, 8)")
        is_unchanged = units["stamp"] == np.array(stamps, "S8").view("<i8")
        if not is_unchanged.all():
            items = [items[i] for i in np.flatnonzero(is_unchanged.repeat(units["keys"]))]
            is_kept = is_unchanged.repeat(units["changes"])
            changes = np.frombuffer(changes, np.uint8)[is_kept].tobytes()
        items.sort()
        self._db.executemany("DELETE FROM items WHERE key = ?", [[k] for k, v in items if not v])
        # Each statement reacquires the GIL, so insert many rows per statement.
        for rows in batched((item for item in items if item[1]), _KEYS_PER_QUERY, strict=False):
            placeholders = ",".join(["(?, ?)"] * len(rows))
            statement = f"INSERT INTO items VALUES {placeholders} {_UPSERT_CLAUSE}"
            self._db.execute(statement, list(chain.from_iterable(rows)))
        if changes:
            entry = [commit.outbox_name, encode_outbox_entry(changes)]
            self._db.execute("INSERT INTO outbox VALUES (?, ?)", entry)
        return [int(unit) for unit in np.flatnonzero(~is_unchanged)]

    def _read_values(self, keys: list[bytes], expression: str = "value") -> list[bytes]:
        values: dict[bytes, bytes] = {}
        for chunk in batched(keys, _KEYS_PER_QUERY, strict=False):
            placeholders = ",".join("?" * len(chunk))
            query = f"SELECT key, {expression} FROM items WHERE key IN ({placeholders})"
            values.update(self._db.execute(query, chunk))
        return [values.get(key, b"") for key in keys]

    def _fetch_rows(self, query: str, *arguments: object) -> list[Any]:
        with self._translate_errors():
            return self._db.execute(query, arguments).fetchall()

    def _truncate_wal_if_due(self, timeout: float = 0) -> None:
        """Empty the write-ahead log, which contains old copies of deleted data.

        If another connection's transaction lasts over `timeout` seconds, a later call retries.
        """
        with self._translate_errors():
            if not self._is_truncation_due or self._db.in_transaction:
                return
            self._db.execute(f"PRAGMA busy_timeout = {1000 * timeout:.0f}")
            try:
                is_blocked, *_ = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            finally:
                self._db.execute(f"PRAGMA busy_timeout = {1000 * _LOCK_TIMEOUT_SECONDS}")
            if not is_blocked:
                self._is_truncation_due = self._has_unpurged_erasure = False

    @contextmanager
    def _open_transaction(self, mode: str) -> Iterator[None]:
        with self._translate_errors():
            if self._db.in_transaction:
                yield
                return
            with self._db:
                self._db.execute(f"BEGIN {mode}")
                yield

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.OperationalError as error:
            raise StoreUnavailableError(f"the store {self.name} is unavailable: {error}") from None
        except sqlite3.DatabaseError as error:
            raise RenownError(f"{self.name} is damaged, or not a Renown store: {error}") from None
