"""An SQLite store that another program reads or backs up while it is written."""

import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from renown_streams.store import sqlite_store
from renown_streams.store.outbox import list_outbox_entries
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    apply_events,
    build_erasure,
    build_task,
    compute_replayed_scores,
    create_store_metadata,
    generate_tasks,
)

OPERATIONS_PAGE = Path(__file__).parents[3] / "docs" / "operations.md"
REVIEW = "a review that must be erased"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "renown.db"


@pytest.fixture
def writer(path):
    metadata = create_store_metadata(path)
    apply_events(metadata, [*generate_tasks(100), build_task("erased", text=REVIEW)], publish=False)
    with closing(metadata.store):
        yield metadata


@pytest.fixture
def reader(path, writer):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM items").fetchall()
        yield connection


def has_review(path):
    """Search in another process: closing a descriptor would release this one's POSIX locks."""
    return not subprocess.run(["grep", "-rq", REVIEW, path.parent]).returncode


def test_reader_does_not_block_writes_and_erased_pages_are_purged_after_it(path, writer, reader):
    started_at = time.monotonic()
    result = apply_events(writer, [build_erasure("erased"), build_task("other")])
    writer.store.clear_outbox(0, [name for _, name in result.outbox])
    assert time.monotonic() - started_at < 30 and has_review(path)
    reader.execute("COMMIT")
    assert list_outbox_entries(writer.store) == []
    assert not has_review(path)


def test_writer_that_exits_under_a_reader_warns_and_the_next_purges(
    path, writer, reader, monkeypatch, caplog
):
    monkeypatch.setattr(sqlite_store, "PURGE_TIMEOUT_SECONDS", 0.01)
    command = create_store_metadata(path)
    apply_events(command, [build_erasure("erased")], publish=False)
    command.store.close()
    assert "keeps old pages of erased data" in caplog.text
    reader.execute("COMMIT")
    with closing(sqlite_store.SqliteStore(path, create=True)) as store:
        list_outbox_entries(store)
        assert not has_review(path)


def test_documented_backup_ends_under_traffic_and_is_a_consistent_store(tmp_path, path):
    metadata = create_store_metadata(path)
    events = [task | {"text": "x" * 20_000} for task in generate_tasks(500, workers=100)]
    apply_events(metadata, events)
    [command] = re.findall(r"^.*VACUUM INTO.*$", OPERATIONS_PAGE.read_text(), re.MULTILINE)
    command = command.replace("python", sys.executable)
    with subprocess.Popen(command, shell=True, cwd=tmp_path) as backup:
        for index in count(len(events)):
            events += generate_tasks(1, workers=100, seed=index, first=index)
            apply_events(metadata, events[-1:])
            if backup.poll() is not None:
                break
    assert backup.returncode == 0 and (tmp_path / "backup.db").stat().st_mode & 0o077 == 0
    copy = create_store_metadata(tmp_path / "backup.db")
    scores = read_stored_scores(copy)
    task_count = sum(score[-1] for score in scores.values())
    assert task_count >= 500 and scores == compute_replayed_scores(events[:task_count])
    apply_events(copy, [build_task()])
    with closing(sqlite3.connect(tmp_path / "backup.db")) as restored:
        assert restored.execute("PRAGMA journal_mode").fetchone() == ("wal",)
