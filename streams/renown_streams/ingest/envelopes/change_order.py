"""The order of a database's changes, as a revision and a log position that breaks ties.

A connector sends each row's changes in order, and after a restart resends them in order. So the
latest send time always belongs to the row's final state. The database's positions and clocks do not
guarantee that:

- MySQL's binlog numbers belong to one server, and its times are those at which statements began.
- All of a MongoDB transaction's changes share one position.
- An incremental snapshot's `source` has the connector's clock, and other changes the database's.

PostgreSQL's and SQL Server's positions are exact within one log. They decide the order within each
hour of send time, so a resent change is a duplicate and the connector's clock hardly matters, while
a failover to a server with lower positions can hide changes for at most that hour.
"""

import re
from collections.abc import Callable
from struct import Struct

from renown_streams.events.rejections import Rejection, RejectionCode, RejectionError
from renown_streams.ingest.field_paths import Object

# Nanoseconds per unit.
CLOCK_KEYS = {"ts_ns": 1, "ts_us": 10**3, "ts_ms": 10**6}
# A flattened change has only the configured keys of `source`, so these identify the connector.
_POSITION_KEYS = {
    "lsn": "postgresql",
    "commit_lsn": "sqlserver",
    "pos": "mysql",
    "ord": "mongodb",
    "sequence": "postgresql",
}
# Every key of `source` that this module reads.
SOURCE_KEYS = (
    *("connector", "change_lsn", "event_serial_no", "file", "row"),
    *_POSITION_KEYS,
    *CLOCK_KEYS,
)

# Above what release 0.1 stored: log positions, binlog numbers and microseconds.
_FIRST_REVISION = 2**60
_HOUR_NANOSECONDS = 3600 * 10**9
_pack_two_positions = Struct(">QQ").pack
# A change of primary key is a delete and then an insert at one position.
_OPERATION_SUFFIXES = {"r": ".0", "d": ".1", "c": ".2", "u": ".2"}


def compute_order(change: Object, source: Object, operation: str) -> tuple[int, str] | None:
    """Return the revision and the log position of `change`, or None if it has no order.

    `source` and `operation` are the change's. Raise RejectionError for an unknown connector.
    """
    connector = source.get("connector")
    if connector and connector not in _CONNECTORS:
        name = re.sub(r"\W", "", str(connector))[:30]
        message = (
            f"the order of {name}'s changes is not known: name a column or a path that rises "
            "with each change, with --field revision=PATH"
        )
        raise RejectionError(Rejection("source.connector", RejectionCode.UNSUPPORTED, message))
    position = ""
    resolution = 1
    for key, inferred_connector in _POSITION_KEYS.items():
        if key in source:
            format_position, resolution = _CONNECTORS[connector or inferred_connector]
            position = format_position(source, operation)
            break
    sent_at = _read_nanoseconds(change) or _read_nanoseconds(source)
    if not (position or sent_at):
        return None
    revision = _FIRST_REVISION + sent_at - sent_at % resolution
    return revision, (position or "0") + _OPERATION_SUFFIXES[operation]


def precede_write(position: str) -> str:
    """Return the log position of a delete that immediately precedes the change at `position`."""
    return position.rpartition(".")[0] + _OPERATION_SUFFIXES["d"]


def identify_connector(source: Object) -> str | None:
    """Return the connector that `source` names, or that its keys imply."""
    implied = (connector for key, connector in _POSITION_KEYS.items() if key in source)
    return source.get("connector") or next(implied, None)


def _read_nanoseconds(metadata: Object) -> int:
    for key in CLOCK_KEYS:
        if count := metadata.get(key):
            return int(count) * CLOCK_KEYS[key]
    return 0


def _format_postgresql_position(source: Object, operation: str) -> str:
    """`sequence` has the LSN at which the previous transaction ended, and the change's own.

    The greater of the two follows commit order, and the change's own LSN does not: a transaction
    can write before a snapshot is read, and commit after it.
    """
    sequence = (source.get("sequence") or "").split('"')[1::2]
    lsn = source.get("lsn")
    if lsn is None or lsn == "":  # an incremental snapshot's read has only the sequence
        return f"{max(map(int, sequence)):016x}" if sequence else ""
    lsn = int(lsn)
    previous_lsn = int(sequence[0]) if len(sequence) == 2 else 0
    if operation == "r":  # after a blocking snapshot, the stream resumes where it was
        return f"{previous_lsn or lsn:016x}"
    return _pack_two_positions(previous_lsn if previous_lsn > lsn else lsn, lsn).hex()


def _format_sql_server_position(source: Object, _: str) -> str:
    if not source.get("commit_lsn"):
        return ""
    commit_lsn = int(source["commit_lsn"].replace(":", ""), 16)
    change_lsn = int((source.get("change_lsn") or "0").replace(":", ""), 16)
    return f"{commit_lsn:020x}{change_lsn:020x}{int(source.get('event_serial_no') or 0):08x}"


def _format_binlog_position(source: Object, _: str) -> str:
    if not source.get("file"):
        return ""
    file_number = int(source["file"].rpartition(".")[2])
    return f"{file_number:08x}{int(source.get('pos') or 0):016x}{int(source.get('row') or 0):08x}"


def _format_mongodb_position(source: Object, _: str) -> str:
    return f"{max(_read_nanoseconds(source), 0):016x}{max(int(source.get('ord') or 0), 0):08x}"


# Each connector's position format, and the nanoseconds of send time within which it decides.
_CONNECTORS: dict[str, tuple[Callable[[Object, str], str], int]] = {
    "postgresql": (_format_postgresql_position, _HOUR_NANOSECONDS),
    "sqlserver": (_format_sql_server_position, _HOUR_NANOSECONDS),
    "mysql": (_format_binlog_position, 1),
    "mariadb": (_format_binlog_position, 1),
    "mongodb": (_format_mongodb_position, 1),
}
