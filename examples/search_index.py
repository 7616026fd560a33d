"""Keep a search index of workers by competency: python search_index.py index.db"""

import sqlite3

from consumer import Change, Sink

SCHEMA = """
CREATE TABLE IF NOT EXISTS workers (worker_id TEXT PRIMARY KEY, epoch, version, score, tasks);
CREATE TABLE IF NOT EXISTS competencies (
    worker_id TEXT, competency TEXT, epoch, version, score, PRIMARY KEY (worker_id, competency)
);
CREATE INDEX IF NOT EXISTS competencies_by_score ON competencies (competency, score);
CREATE TABLE IF NOT EXISTS rebuilds (
    worker_id TEXT, epoch, version, PRIMARY KEY (worker_id, epoch, version)
);
CREATE TABLE IF NOT EXISTS notifications (worker_id TEXT, cause, score);

-- A new epoch and a rebuild list all of a worker's competencies, so any older row is obsolete.
CREATE VIEW IF NOT EXISTS search AS
SELECT competency, worker_id, c.score
FROM competencies AS c JOIN workers USING (worker_id, epoch)
WHERE NOT EXISTS (
    SELECT 1 FROM rebuilds AS r
    WHERE r.worker_id = c.worker_id AND r.epoch = c.epoch AND r.version > c.version
);
"""
UPSERT_WORKER = """
INSERT INTO workers VALUES (:worker_id, :epoch, :version, :score, :tasks)
ON CONFLICT DO UPDATE SET epoch = :epoch, version = :version, score = :score, tasks = :tasks
WHERE (:epoch, :version) > (epoch, version)
"""
UPSERT_COMPETENCY = """
INSERT INTO competencies VALUES (:worker_id, :competency, :epoch, :version, :score)
ON CONFLICT DO UPDATE SET epoch = :epoch, version = :version, score = :score
WHERE (:epoch, :version) > (epoch, version)
"""
INSERT_REBUILD = "INSERT OR IGNORE INTO rebuilds VALUES (:worker_id, :epoch, :version)"
INSERT_NOTIFICATION = "INSERT INTO notifications VALUES (:worker_id, :cause, :score)"


def apply_change(database: sqlite3.Connection, change: Change, timestamp_ms: int) -> None:
    """Merge `change` into the index, and queue a notification if it is new to the worker."""
    is_newest = database.execute(UPSERT_WORKER, change).rowcount == 1
    if is_newest and not change["is_recovery"]:
        database.execute(INSERT_NOTIFICATION, change)
    # A late change may list a competency that the newer ones omit, so each has its own version.
    for competency, score in change["competencies"].items():
        database.execute(UPSERT_COMPETENCY, change | {"competency": competency, "score": score})
    if change["cause"] == "rebuilt":
        database.execute(INSERT_REBUILD, change)


SINK = Sink(
    group="search-index",
    schema=SCHEMA,
    worker_tables=("workers", "competencies", "rebuilds", "notifications"),
    apply_change=apply_change,
)

if __name__ == "__main__":
    SINK.run_command()
