"""The settings of the topics that Renown creates. A broker's defaults forget data after a week.

Each tuple lists alternatives for `Broker.ensure_topic`, as managed services reject some settings.
"""

DAY_MS = 24 * 60 * 60 * 1000

Settings = dict[str, str]

# Finite, because these topics keep the events of erased workers.
LONG_RETENTION: Settings = {"retention.ms": str(365 * DAY_MS), "retention.bytes": "-1"}
COMPACTED: Settings = {"cleanup.policy": "compact"}
# A consumer that is less than a week behind gets every change.
_DELAYED_COMPACTION = COMPACTED | {"min.compaction.lag.ms": str(7 * DAY_MS)}
# An erased worker's records expire even if the topic is idle, and late consumers get the tombstone.
_TIMELY_ERASURE: Settings = {
    "max.compaction.lag.ms": str(30 * DAY_MS),
    "delete.retention.ms": str(30 * DAY_MS),
}
# Managed services allow up to 8 MiB.
_LARGE_RECORDS: Settings = {"max.message.bytes": str(8 * 1024 * 1024)}

INPUT_SETTINGS: tuple[Settings, ...] = (LONG_RETENTION, {})
CHANGES_SETTINGS = (_DELAYED_COMPACTION | _TIMELY_ERASURE, _DELAYED_COMPACTION, COMPACTED)
PROFILES_SETTINGS = (COMPACTED | _TIMELY_ERASURE, COMPACTED)
DEAD_LETTER_SETTINGS: tuple[Settings, ...] = (
    LONG_RETENTION | _LARGE_RECORDS,
    LONG_RETENTION,
    _LARGE_RECORDS,
    {},
)
