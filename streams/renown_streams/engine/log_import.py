"""Importing logs into a store, which is created only if their scale looks right."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from renown_models.errors import RenownError
from renown_streams.engine.policy_checks import PolicyUsage
from renown_streams.engine.repair import erase_hashes
from renown_streams.engine.replay import ReplayResult, replay_spool
from renown_streams.engine.uuid_spellings import SpellingGuard
from renown_streams.events.entries import unpack_entries
from renown_streams.events.redactions import RedactionCollector
from renown_streams.events.rejections import RejectionCode
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.ingest.log_reader import EventChunk
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.spool import Spool
from renown_streams.ingest.validation.rules import NO_PERIODS
from renown_streams.store.base import Store
from renown_streams.store.connect import connect_for_reading
from renown_streams.store.metadata import (
    StoreMetadata,
    StoreSeed,
    get_id_periods,
    validate_configuration,
)
from renown_streams.store.shard_metadata import read_shards


class LogImport:
    """Collects chunks for the store at `store_url`, which `seed` initializes if it is new.

    The logs must be read with `mapping` and the scales of `model`, and checked against
    `stored_periods`. `policy_usage` is None unless the import creates a store with a policy.
    """

    def __init__(self, store_url: str, seed: StoreSeed, mapping: Mapping) -> None:
        self._existing = existing = _read_existing_metadata(store_url, seed)
        self.model = existing.validate_seed(seed) if existing else seed.get_initial_model()
        if existing and (message := seed.describe_other_policy(existing)):
            raise RenownError(f"nothing was written, as {message}")
        has_new_policy = self.model.policy and not existing
        self.policy_usage = PolicyUsage(self.model.policy) if has_new_policy else None
        self.subject = existing.subject if existing else seed.subject or DEFAULT_SUBJECT
        self._seed = replace(seed, subject=self.subject)
        self.stored_periods = (
            get_id_periods(self._existing.shards) if self._existing else NO_PERIODS
        )
        self.erased_hashes: list[str] = []
        self._rejected_count = self._outside_scale_count = 0
        self._spool = Spool()
        self._redactions = RedactionCollector()
        self._spellings = SpellingGuard(mapping)

    @property
    def erasure_count(self) -> int:
        """The number of erasures that exports have supplied."""
        return len(self.erased_hashes) + len(self._redactions.keys)

    def add(self, chunk: EventChunk) -> None:
        """Collect the events and erasures of `chunk`."""
        events = self._redactions.extract_events(chunk.events)
        self._spool.add(events)
        self._spellings.observe(events)
        self._redactions.keys.update(chunk.erasures.redaction_keys)
        if self.policy_usage:
            self.policy_usage.observe(unpack_entries(chunk.events.entry))
        self.erased_hashes += chunk.erasures.hashes
        codes = [row.rejection.code for row in chunk.rejected_rows]
        self._rejected_count += len(codes)
        self._outside_scale_count += codes.count(RejectionCode.OUTSIDE_SCALE)

    def find_reason_to_skip(self) -> str | None:
        """Return why nothing should be written, if so. A new store's scale can never change."""
        accepted_count = self._spool.event_count + self._redactions.event_count + self.erasure_count
        if self._existing and (accepted_count or not self._rejected_count):
            return None
        if self._existing:
            return "The store is unchanged, as every row was refused."
        if self._outside_scale_count > accepted_count:
            return "No store was made, as most ratings are outside the scale: check --scale."
        return None if accepted_count else "No store was made, as there was nothing to put in it."

    def write(
        self, store: Store, name: str, on_progress: Callable[[float], None]
    ) -> tuple[StoreMetadata, ReplayResult]:
        """Apply what was collected to `store` as the backfill `name`, calling `on_progress`."""
        metadata = StoreMetadata.open(store, self._seed)
        self._spellings.restore(metadata.shards[0])
        self._spellings.check_spool(store, self._spool)
        if unsaved := self._spellings.get_unsaved_metadata(metadata.shards[0]):
            metadata.update_metadata(set_values=unsaved)
        if self.erased_hashes:
            erase_hashes(metadata, self.erased_hashes, notify_consumers=True)
        return metadata, replay_spool(metadata, self._spool, name, on_progress, self._redactions)

    def close(self) -> None:
        """Discard the collected events."""
        self._spool.close()


def _read_existing_metadata(store_url: str, seed: StoreSeed) -> StoreMetadata | None:
    """Read the store at `store_url` without creating or migrating it.

    A cluster that has lost its first shard is unreadable until `seed` has restored the model.
    """
    with closing(connect_for_reading(store_url)) as store:
        model_ids = [shard.model_id for shard in read_shards(store)]
        if not any(model_ids):
            return None
        validate_configuration(store)
        return StoreMetadata.read(store) if model_ids[0] else StoreMetadata.open(store, seed)
