"""Stopping the updater when settings that have never worked reject nearly every record."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from renown_models.errors import RenownError
from renown_streams.events.batch import Events
from renown_streams.events.entries import unpack_entries
from renown_streams.events.fields import COMPLETED, RATED
from renown_streams.events.headers import REDRIVEN
from renown_streams.events.rejections import Rejection, Rejections
from renown_streams.ingest.mapping import Mapping
from renown_streams.kafka.interface import Record
from renown_streams.store.shard_metadata import ShardMetadata
from renown_streams.updater.options import UpdaterOptions

log = logging.getLogger(__name__)

MIN_RECORDS = 100
WINDOW_RECORDS = 2_000
MIN_ACCEPTED_RECORDS = 10
MAX_TASKS_WITHOUT_RATING_FIELD = 500
WARNING_INTERVAL_SECONDS = 60


class RejectionGuard:
    """Tracks each source's fraction of rejections among roughly its last `WINDOW_RECORDS` records.

    The store's metadata records which settings have decoded records and which have found a rating
    field. Under those settings, invalid records are dead-lettered and the updater continues.
    """

    def __init__(self, options: UpdaterOptions) -> None:
        self._guards: dict[str, _SourceGuard] = {}  # by topic
        for source in options.mapping.all_mappings:
            topics = [t for t in options.topics if options.mapping.get_topic_mapping(t) is source]
            self._guards |= dict.fromkeys(topics, _SourceGuard(source, topics, options.max_refused))

    def restore(self, shard: ShardMetadata) -> None:
        """Load from `shard` what these settings have read in earlier sessions."""
        for guard in self._guards.values():
            guard.verified_keys.update(filter(shard.has_key, guard.keys))

    def get_unsaved_metadata(self, shard: ShardMetadata) -> dict[str, str]:
        """Return the metadata values that record successful reads and are missing from `shard`."""
        keys = (key for guard in self._guards.values() for key in guard.verified_keys)
        return {key: "1" for key in keys if not shard.has_key(key)}

    def observe(
        self,
        topic: str,
        records: Sequence[Record],
        events: Events,
        rejections: Rejections,
        has_rating_field: bool,
    ) -> None:
        """Raise if the settings of `topic` appear wrong. Call this before any write.

        `records` were decoded to `events` and to `rejections`, which are keyed by record index.
        `has_rating_field` is whether any record of `topic` so far has had a rating field.
        """
        self._guards[topic].observe(records, events, rejections, has_rating_field)


class _SourceGuard:
    """The state for the `topics` that `source` reads."""

    def __init__(self, source: Mapping, topics: list[str], max_fraction: float) -> None:
        self._source = source
        self._suffix = f" of the source {source.source_name}" if source.source_name else ""
        self._max_fraction = max_fraction
        digest = hashlib.sha256(repr((sorted(topics), source)).encode()).hexdigest()[:12]
        self._records_key = f"reads_records:{digest}"
        self._ratings_key = f"reads_ratings:{digest}"
        self.keys = (self._records_key, self._ratings_key)
        self.verified_keys: set[str] = set()
        self._record_count = self._rejected_count = self._next_warning_at = 0.0
        self._unrated_count = 0

    def observe(
        self,
        records: Sequence[Record],
        events: Events,
        rejections: Rejections,
        has_rating_field: bool,
    ) -> None:
        reasons = [
            reason for index, reason in rejections.items() if REDRIVEN not in records[index].headers
        ]
        self._observe_rejections(events.entry.size, Counter(reasons))
        if has_rating_field:
            self.verified_keys.add(self._ratings_key)
        elif self._ratings_key not in self.verified_keys:
            self._observe_without_rating_field(events)

    def _observe_rejections(self, accepted_count: int, causes: Counter[Rejection]) -> None:
        count = accepted_count + causes.total()
        decay = min(1.0, max(WINDOW_RECORDS - count, 0) / max(self._record_count, 1))
        self._record_count = self._record_count * decay + count
        self._rejected_count = self._rejected_count * decay + causes.total()
        if self._record_count - self._rejected_count >= max(
            self._rejected_count, MIN_ACCEPTED_RECORDS
        ):
            self.verified_keys.add(self._records_key)
        is_over_limit = self._rejected_count > self._max_fraction * self._record_count
        if not (causes and self._record_count >= MIN_RECORDS and is_over_limit):
            return
        summary = (
            f"{self._rejected_count:.0f} of the last {self._record_count:.0f} records"
            f"{self._suffix} were refused, most for: {causes.most_common(1)[0][0]}"
        )
        if self._records_key not in self.verified_keys:
            raise RenownError(
                f"stopped, as {summary}. Nothing is lost. Check the field mapping, the envelope "
                "and --scale. If the records are invalid, continue with --max-refused 1"
            )
        if time.monotonic() >= self._next_warning_at:
            self._next_warning_at = time.monotonic() + WARNING_INTERVAL_SECONDS
            log.error("%s. They are in the dead-letter topic: has a producer changed?", summary)

    def _observe_without_rating_field(self, events: Events) -> None:
        """Detect a wrong rating path, which would leave every task unrated."""
        kinds = unpack_entries(events.entry).kind
        self._unrated_count += int(np.count_nonzero((kinds == COMPLETED) | (kinds == RATED)))
        if self._unrated_count >= MAX_TASKS_WITHOUT_RATING_FIELD and self._max_fraction < 1:
            raise RenownError(
                f"stopped, as none of the first {self._unrated_count} tasks{self._suffix} has a "
                f"rating field. Name it with {self._source.get_option('rating')}=PATH, then run "
                "`renown replay --from-topic` to rate the stored tasks. If they have no ratings, "
                "continue with --max-refused 1"
            )
