"""Keep every change with the time of its publication: python warehouse.py warehouse.db"""

import sqlite3

from consumer import Change, Sink

SCHEMA = """
CREATE TABLE IF NOT EXISTS changes (
    worker_id TEXT, epoch, version, published_at TEXT, cause, task_id, model, score, tier,
    PRIMARY KEY (worker_id, epoch, version)
);
"""
# A repeat has a later timestamp than the original, and may be read before it.
UPSERT_CHANGE = """
INSERT INTO changes VALUES (
    :worker_id, :epoch, :version, strftime('%Y-%m-%d %H:%M:%f', :timestamp, 'unixepoch'),
    :cause, :task_id, :model, :score, :tier
)
ON CONFLICT DO UPDATE SET published_at = min(published_at, excluded.published_at)
"""


def apply_change(database: sqlite3.Connection, change: Change, timestamp_ms: int) -> None:
    """Store `change` once, with its earliest `timestamp_ms` as a time in UTC."""
    database.execute(UPSERT_CHANGE, change | {"timestamp": timestamp_ms / 1000})


SINK = Sink(group="warehouse", schema=SCHEMA, worker_tables=("changes",), apply_change=apply_change)

if __name__ == "__main__":
    SINK.run_command()
