"""The updater's Prometheus metrics."""

import time
from collections.abc import Mapping
from functools import partial

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from renown_models.model import Model
from renown_models.model_file import compute_model_id
from renown_models.names import hash_names
from renown_streams.engine.apply import ApplyResult
from renown_streams.kafka.interface import Partition
from renown_streams.ledger.versions import CAUSE_COMPLETED, OUTCOMES
from renown_streams.scoring.worker_update import WorkerUpdate

_BATCH_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_PARTITION_LABELS = ("topic", "partition")


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="renown", registry=self.registry)
        gauge = partial(Gauge, namespace="renown", registry=self.registry)
        self.events = counter("events", "Input records, by outcome.", ["outcome"])
        for outcome in (*OUTCOMES, "refused", "skipped"):
            self.events.labels(outcome)
        self.unsent = gauge("unsent_changes", "Changes that the broker has not acknowledged.")
        self.unmatched = gauge("unmatched_setting", "1 until the setting matches.", ["setting"])
        self.unmatched_ratings = gauge("unmatched_ratings", "Stored ratings that have no worker.")
        self.version_conflicts = counter("clashes", "Different versions with the same revision.")
        self._conflicts = counter("write_conflicts", "Workers read again after a conflict.")
        self._unknown_skills = counter("unknown_skills", "Skills that the model was not fitted on.")
        self._predictions = counter("predictions", "Ratings compared with the previous score.")
        self._squared_error = counter("prediction_squared_error", "Sum of their squared errors.")
        self._lag = gauge("lag_records", "Records not yet published.", _PARTITION_LABELS)
        self._progress = gauge(
            "last_progress_timestamp_seconds",
            "When it last advanced or had no lag.",
            _PARTITION_LABELS,
        )
        self._model = gauge("model_info", "The active model.", ["model"])
        self._epoch = gauge("epoch", "The store's epoch.")
        self._batch_seconds = Histogram(
            "renown_batch_seconds",
            "Time to decode, score and store a batch.",
            buckets=_BATCH_SECONDS_BUCKETS,
            registry=self.registry,
        )
        self._known_skills = np.empty(0, np.int64)
        self._published: dict[Partition, tuple[int, float]] = {}

    def start_session(self, model: Model, epoch: int) -> None:
        """Record `model` and `epoch`. Clear the lag of partitions that may have been reassigned."""
        self._lag.clear()
        self._progress.clear()
        self._published.clear()
        self._model.clear()
        self._model.labels(compute_model_id(model)).set(1)
        self._epoch.set(epoch)
        self._known_skills = np.sort(hash_names(model.skills))

    def record_batch(self, excluded_counts: Mapping[str, int], seconds: float) -> None:
        """Record a batch that took `seconds`, and the `excluded_counts` of its other records."""
        self._batch_seconds.observe(seconds)
        self._count_outcomes(excluded_counts)

    def record_sub_batch(self, result: ApplyResult) -> None:
        """Record the outcomes, write conflicts and prediction errors in `result`."""
        self._count_outcomes(result.outcomes)
        self._conflicts.inc(result.write_conflict_count)
        for update in result.updates[:1]:
            self._count_errors(update)
            self._count_unknown_skills(update)

    def record_lag(self, partition: Partition, published: int, end: int) -> None:
        """Record that `partition` is published up to the offset `published`, of `end`."""
        offset, advanced_at = self._published.get(partition, (-1, 0.0))
        if published != offset or published >= end:
            advanced_at = time.time()
            self._published[partition] = (published, advanced_at)
        self._lag.labels(*partition).set(max(end - published, 0))
        self._progress.labels(*partition).set(advanced_at)

    def _count_outcomes(self, outcomes: Mapping[str, int]) -> None:
        for outcome in filter(outcomes.get, outcomes):
            self.events.labels(outcome).inc(outcomes[outcome])

    def _count_errors(self, update: WorkerUpdate) -> None:
        changes = update.versions.changes
        is_completed = changes["cause"] == CAUSE_COMPLETED
        is_completed &= ~update.versions.entries.is_imputed[changes["about"]]
        ratings = update.versions.entries.rating[changes["about"][is_completed]]
        errors = ratings - update.get_previous_scores()[is_completed]
        errors = errors[~np.isnan(errors)]
        self._predictions.inc(len(errors))
        self._squared_error.inc(float(np.square(errors).sum()))

    def _count_unknown_skills(self, update: WorkerUpdate) -> None:
        """Count nothing if the model was fitted without skills."""
        known = self._known_skills
        if len(known):
            skills = update.tasks.skills[: update.tasks.skill_start[update.versions.event_count]]
            is_unknown = known[known[:-1].searchsorted(skills)] != skills
            self._unknown_skills.inc(int(np.count_nonzero(is_unknown)))
