"""Checking each topic's retention and replication against its role."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from math import inf

from renown_streams.doctor.findings import Finding, build_fault, build_ok_finding, build_warning
from renown_streams.kafka.cluster import Replication
from renown_streams.kafka.topic_settings import (
    CHANGES_SETTINGS,
    COMPACTED,
    DAY_MS,
    LONG_RETENTION,
    PROFILES_SETTINGS,
    Settings,
)

MIN_INPUT_DAYS = 1
RECOMMENDED_INPUT_DAYS = 7
MIN_DEAD_LETTER_DAYS = 30
RECOMMENDED_COMPACTION_LAG_DAYS = 1


class Role(Enum):
    INPUT = auto()
    CHANGES = auto()
    CONTROL = auto()
    DEAD_LETTERS = auto()
    PROFILES = auto()


SAFE_SETTINGS = {
    Role.INPUT: LONG_RETENTION,
    Role.CHANGES: CHANGES_SETTINGS[0],
    Role.CONTROL: COMPACTED,
    Role.DEAD_LETTERS: LONG_RETENTION,
    Role.PROFILES: PROFILES_SETTINGS[0],
}


def format_settings(settings: Settings) -> str:
    """Return `settings` as the value of `kafka-configs.sh --add-config`."""
    return ",".join(f"{key}={value}" for key, value in settings.items())


@dataclass(frozen=True)
class TopicState:
    """The topic `name` on the cluster at `servers`, with its `role` in the deployment."""

    servers: str
    name: str
    role: Role
    partition_count: int
    settings: Settings
    replication: Replication

    def check(self) -> Iterator[Finding]:
        """Yield a finding on the topic's retention, and one on any fault in its replication."""
        yield self._check_retention()
        if finding := self._check_replication():
            yield finding

    @property
    def _is_compacted(self) -> bool:
        return "compact" in self.settings["cleanup.policy"]

    def _get_deletion_limit(self, key: str) -> float:
        """Return the retention setting `key`, or infinity if it deletes nothing."""
        limit = int(self.settings.get(key, -1))
        return limit if limit >= 0 and "delete" in self.settings["cleanup.policy"] else inf

    def _check_retention(self) -> Finding:
        retention_days = self._get_deletion_limit("retention.ms") / DAY_MS
        max_bytes = self._get_deletion_limit("retention.bytes")
        lag_days = int(self.settings.get("min.compaction.lag.ms", 0)) / DAY_MS
        limits = [f"is compacted after {lag_days:.3g} days"] if self._is_compacted else []
        if retention_days < inf:
            limits.append(f"deletes records after {retention_days:.4g} days")
        if max_bytes < inf:
            limits.append(f"deletes records beyond {max_bytes:,} bytes a partition")
        summary = " and ".join(limits) or "keeps every record"
        detail = f"{self.name} {summary}, in {self.partition_count} partition(s)"
        remedy = self._build_command(SAFE_SETTINGS[self.role])

        if self.role in (Role.INPUT, Role.DEAD_LETTERS):
            if self._is_compacted:
                remedy = self._build_command({"cleanup.policy": "delete"} | LONG_RETENTION)
        elif min(retention_days, max_bytes) < inf:
            return build_fault(
                "topics", f"{self.name} would lose old records: it {summary}", remedy
            )

        match self.role:
            case Role.INPUT if retention_days < RECOMMENDED_INPUT_DAYS or max_bytes < inf:
                build_finding = build_fault if retention_days < MIN_INPUT_DAYS else build_warning
                consequence = "an outage or a restored backup that is older loses events"
                return build_finding("topics", f"{detail}: {consequence}", remedy)
            case Role.INPUT if self._is_compacted:
                detail += ": Kafka keeps only the last record of each key"
                return build_warning(
                    "topics", detail, f"unless each task has its own key, {remedy}"
                )
            case Role.DEAD_LETTERS if self._is_compacted:
                detail += ": it keeps one letter of each key, and rejects those with no key"
                return build_fault("topics", detail, remedy)
            case Role.DEAD_LETTERS if retention_days < MIN_DEAD_LETTER_DAYS:
                return build_fault("topics", f"{detail}: rejected events would be lost", remedy)
            case Role.DEAD_LETTERS if max_bytes < inf:
                return build_warning("topics", f"{detail}: rejected events can be lost", remedy)
            case Role.CHANGES if self._is_compacted and lag_days < RECOMMENDED_COMPACTION_LAG_DAYS:
                return build_warning("topics", f"{detail}: a slow consumer misses changes", remedy)
            case Role.CONTROL | Role.PROFILES if not self._is_compacted:
                return build_fault("topics", f"{detail}: the updater needs it compacted", remedy)
        return build_ok_finding("topics", detail)

    def _check_replication(self) -> Finding | None:
        replica_count, in_sync_count, broker_count = self.replication
        required_count = int(self.settings.get("min.insync.replicas", 1))
        detail = (
            f"{self.name} has {replica_count} replica(s) and min.insync.replicas={required_count}"
        )
        if required_count > replica_count:
            remedy = self._build_command({"min.insync.replicas": str(max(replica_count - 1, 1))})
            return build_fault("topics", f"{detail}: a broker may refuse every write", remedy)
        if required_count > in_sync_count:
            detail += f", but only {in_sync_count} in sync: writes are refused"
            return build_fault("topics", detail, "start the brokers that are down")
        if replica_count == 1 < broker_count:
            remedy = (
                "add replicas with kafka-reassign-partitions.sh, and raise the brokers' "
                "default.replication.factor"
            )
            return build_warning("topics", f"{detail}: it is lost with one broker's disk", remedy)
        if required_count == 1 < replica_count:
            remedy = self._build_command({"min.insync.replicas": "2"})
            return build_warning("topics", f"{detail}: an acknowledged write can be lost", remedy)
        return None

    def _build_command(self, settings: Settings) -> str:
        arguments = ["--bootstrap-server", self.servers, "--alter", "--entity-type", "topics"]
        arguments += ["--entity-name", self.name, "--add-config", format_settings(settings)]
        return f"run: kafka-configs.sh {shlex.join(arguments)}"
