"""The consumers in examples/, and the code that docs/how-to.md quotes."""

import json
import random
import runpy
import sqlite3
import sys
import textwrap
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from scripts.harness.pages import read_code_blocks
from scripts.harness.servers import Process, wait_until

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
PAGE = ROOT / "docs/how-to.md"
UPSERT, HISTORY_QUERY = read_code_blocks(PAGE, "sql")


@pytest.fixture
def load_sink(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))["SINK"]


def build_record(worker_id, epoch, version, time="2026-03-01T00:00:00Z", **fields):
    """Return the key, value and timestamp of a change whose score is EPOCH.VERSION."""
    change = {"worker_id": worker_id, "epoch": epoch, "version": version, "cause": "completed"}
    change |= {"score": epoch + version / 10, "tasks": 1, "task_id": "t", "model": "m"}
    change |= {"tier": None, "is_recovery": False, "competencies": {}} | fields
    timestamp_ms = round(datetime.fromisoformat(time).timestamp() * 1000)
    return worker_id.encode(), json.dumps(change).encode(), timestamp_ms


def query_after_records(sink, records, query, parameters=()):
    with closing(sink.open_database(":memory:")) as database:
        for record in records:
            sink.apply_record(database, *record)
        return database.execute(query, parameters).fetchall()


def query_file(path, query, parameters=()):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query, parameters).fetchall()


def test_page_quotes_the_examples_verbatim():
    source = "".join(path.read_text() for path in EXAMPLES.glob("*.py"))
    for block in [UPSERT, *read_code_blocks(PAGE, "python")]:
        assert any(textwrap.indent(block, " " * width) in source for width in (0, 4, 8)), block


def test_index_is_independent_of_order_and_repeats(load_sink):
    records = [
        build_record("merged", 1, 1, competencies={"sql": 1, "python": 1}),
        build_record("merged", 1, 2, competencies={"python": 2}),
        build_record("restored", 1, 9, competencies={"sql": 1, "lost": 1}),
        build_record("restored", 2, 7, competencies={"sql": 2}, is_recovery=True),
        build_record("renamed", 1, 1, competencies={"reactjs": 1}),
        build_record("renamed", 1, 2, competencies={"react": 2}, cause="rebuilt"),
        build_record("erased", 1, 1, competencies={"sql": 1}),
        (b"erased", None, 0),
    ]
    query = """
        SELECT worker_id, workers.score, competency, search.score
        FROM workers LEFT JOIN search USING (worker_id) ORDER BY 1, 3
    """
    sink = load_sink("search_index")
    for seed in range(50):
        shuffled = random.Random(seed).sample(records * 2, len(records) * 2)
        assert query_after_records(sink, shuffled, query) == [
            ("merged", 1.2, "python", 2),
            ("merged", 1.2, "sql", 1),
            ("renamed", 1.2, "react", 2),
            ("restored", 2.7, "sql", 2),
        ], seed


def test_index_notifies_of_no_repeat_late_change_or_recovery(load_sink):
    records = [
        build_record("w1", 1, 2),
        build_record("w1", 1, 2),
        build_record("w1", 1, 1),
        build_record("w1", 2, 2, is_recovery=True),
        build_record("w1", 2, 3),
    ]
    query = "SELECT score FROM notifications"
    assert query_after_records(load_sink("search_index"), records, query) == [(1.2,), (2.3,)]


@pytest.mark.parametrize(
    ("day", "expected"),
    [("2026-02-28", []), ("2026-03-01", [1.8]), ("2026-03-02", [1.9]), ("2026-03-03", [2.7])],
)
def test_warehouse_returns_the_score_at_the_end_of_a_day(load_sink, day, expected):
    records = [
        build_record("w1", 1, 8, "2026-03-04T00:00:00Z"),
        build_record("w1", 1, 8, "2026-03-01T23:59:59.999Z"),
        build_record("w1", 1, 9, "2026-03-02T00:00:00Z"),
        build_record("w1", 2, 7, "2026-03-03T12:00:00Z", is_recovery=True),
        build_record("w2", 1, 1),
        build_record("w2", 1, 2, cause="erased", score=None),
    ]
    for ordered in (records, records[::-1]):
        rows = query_after_records(load_sink("warehouse"), ordered, HISTORY_QUERY, {"day": day})
        assert [score for _, score, _, _ in rows] == expected


def test_consumers_follow_an_erasure_and_a_recovery(market, redis_client, load_sink, tmp_path):
    def send_task(worker_id, day, rating):
        task = {"worker_id": worker_id, "task_id": f"t{day}", "rating": rating, "skills": ["sql"]}
        market.send([task | {"completed_at": f"2026-01-{day:02}T00:00:00Z"}])
        market.drain()

    updater = market.launch_updater("--scale", "1:5")
    for day, (worker_id, rating) in enumerate([("w1", 5), ("w2", 4), ("w1", 2), ("w3", 3)], 1):
        send_task(worker_id, day, rating)
    market.send([{"type": "worker.erased", "worker_id": "w3"}])
    market.drain()
    updater.stop()
    redis_client.flushall()
    market.launch_updater("--scale", "1:5")
    send_task("w2", 5, 1)
    rows = [line.split(",") for line in market.read_scores_csv().splitlines()[1:]]
    expected = [(row[0], float(row[1])) for row in rows]
    assert [worker_id for worker_id, _ in expected] == ["w1", "w2"]
    assert any(change["is_recovery"] for change in market.read_changes())

    options = ["--kafka", market.kafka, "--topic", market.changes_topic]
    consumers = [
        Process(tmp_path / name, [sys.executable, EXAMPLES / f"{name}.py", "sink.db", *options])
        for name in ("search_index", "warehouse")
    ]
    index, warehouse = (consumer.directory / "sink.db" for consumer in consumers)
    for name, path in (("search_index", index), ("warehouse", warehouse)):
        load_sink(name).open_database(path).close()
    today = datetime.now(UTC).date()

    def query_history(day):
        return [row[:2] for row in query_file(warehouse, HISTORY_QUERY, {"day": str(day)})]

    try:
        for consumer in consumers:
            consumer.launch()
        query = "SELECT worker_id, score FROM workers ORDER BY 1"
        wait_until(lambda: query_file(index, query) == expected, "the index to equal the store")
        wait_until(lambda: query_history(today) == expected, "the warehouse to equal the store")
    finally:
        for consumer in consumers:
            consumer.stop()
    assert [consumer.child.returncode for consumer in consumers] == [0, 0]
    assert query_history(today - timedelta(days=2)) == []
    query = "SELECT worker_id, count(*) FROM notifications GROUP BY 1"
    assert query_file(index, query) == [("w1", 2), ("w2", 2)]
