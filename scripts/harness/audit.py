"""Check a changes topic against the delivery guarantees, as a downstream consumer sees it."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterable

SCORE_FIELDS = ("score", "low", "high", "tasks")
Scores = dict[str, tuple[float, ...]]  # each worker's FIGURES


class DownstreamConsumer:
    """A consumer that keeps each worker's change with the highest epoch and version.

    A violation of a guarantee is permanent. Differences from the store are transient, and must
    disappear once the updaters are idle.
    """

    def __init__(self) -> None:
        self.record_count = 0
        self.violations: list[str] = []
        self._content_hashes: dict[int, int] = {}
        self._latest: dict[str, tuple] = {}
        self._ends_in_tombstone: dict[str, bool] = {}
        self._versions: dict[str, set[int]] = defaultdict(set)
        self._erased_at: dict[str, tuple[int, int]] = {}

    def read(self, records: Iterable) -> None:
        """Consume `records` of the changes topic, and record any violation of a guarantee."""
        for record in records:
            self.record_count += 1
            worker = record.key().decode()
            value = record.value()
            self._ends_in_tombstone[worker] = value is None
            if value is not None:
                self._apply_change(worker, json.loads(value), hash(value))

    def find_differences(self, stored: Scores) -> list[str]:
        """Describe each difference between the consumed changes and the `stored` scores."""
        problems = [
            f"{worker} has a score and no change" for worker in stored.keys() - self._latest.keys()
        ]
        for worker, (revision, cause, score_values) in self._latest.items():
            # Scores that were still unsent at an erasure are withheld.
            missing = set(range(1, revision[1])) - self._versions[worker]
            if missing and cause != "erased":
                problems.append(f"{worker} lacks the versions {sorted(missing)[:5]}")
            if (cause == "erased") != self._ends_in_tombstone[worker]:
                problems.append(f"{worker} does not end in both an erasure and a tombstone")
            if score_values != stored.get(worker) and (worker in stored or score_values[-1]):
                problems.append(
                    f"{worker}: last change is {cause} at {revision} with {score_values}, "
                    f"but the store has {stored.get(worker)}"
                )
        return problems

    def _apply_change(self, worker: str, change: dict, content_hash: int) -> None:
        revision = (change["epoch"], change["version"])
        cause = change["cause"]
        if self._content_hashes.setdefault(hash((worker, revision)), content_hash) != content_hash:
            self.violations.append(f"{worker} has two different changes for {revision}")
        if cause == "erased":
            self._erased_at.setdefault(worker, revision)
        elif revision > self._erased_at.get(worker, revision):
            self.violations.append(f"{worker} is {cause} at {revision}, after their erasure")
        self._versions[worker].add(change["version"])
        if worker not in self._latest or revision > self._latest[worker][0]:
            self._latest[worker] = (revision, cause, tuple(change[name] for name in SCORE_FIELDS))


def audit_changes(records: Iterable, scores_csv: str) -> list[str]:
    """Return the problems in a topic's `records`, given `scores_csv` from `renown scores`."""
    consumer = DownstreamConsumer()
    consumer.read(records)
    rows = csv.DictReader(io.StringIO(scores_csv))
    stored = {row["worker_id"]: tuple(float(row[name]) for name in SCORE_FIELDS) for row in rows}
    return consumer.violations + consumer.find_differences(stored)
