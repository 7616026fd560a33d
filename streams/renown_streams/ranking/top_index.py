"""`top` from an in-memory index, which tracks the store and never writes to it.

The index detects a change in three ways:

1. Notification: it receives records of the changes topic, and reloads those workers.
2. Reconciliation: after commits that it may not have been notified of, it compares every head's
   stamp with the indexed one.
3. Verification: before it responds, it reads the heads of the selected workers. So every value in
   a result is current, and no worker is listed after an erasure or a score decrease. Only an
   increase can be detected late.
"""

import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from renown_models.arrays import Ints
from renown_models.errors import RenownError
from renown_models.population import Name
from renown_streams.ledger.format.heads import Heads
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader, split_workers
from renown_streams.native.byte_column import ByteColumn
from renown_streams.outage import OutageError
from renown_streams.ranking.criteria import TopCriteria
from renown_streams.ranking.index_segments import SegmentSet, compute_index_keys
from renown_streams.ranking.top_scan import TopWorkers, scan_top_workers
from renown_streams.ranking.worker_scores import Scorer, sort_rows
from renown_streams.store.base import Store
from renown_streams.store.keys import HEAD_PREFIX
from renown_streams.store.metadata import StoreMetadata

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
# A request updates the index itself if there are at most so many pending changes, or workers.
MAX_INLINE_CHANGES = 200
MAX_INLINE_WORKERS = 5_000
WORKERS_PER_READ = 5_000
# More notifications than this in one poll mean that the updaters have a backlog. The index then
# makes only one read per poll, to limit its load on the store.
BACKLOG_THRESHOLD = 10_000
# The delay between reconciliations while updaters use the store, as a multiple of their duration.
# With an uninterrupted feed they only guard against a misconfigured changes topic.
RECONCILE_DELAY_FACTOR = 10
RECONCILE_DELAY_FACTOR_WITH_FEED = 100


class _StoreVersion(NamedTuple):
    """The state of the store at the start of a reconciliation."""

    last_commits: list[str]
    # Differs whenever workers may change, or have changed, without a notification.
    continuity_token: list[object]


class TopIndex:
    """A thread-safe index of `store`. The first request builds it and starts its refresh thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._segments = SegmentSet(StoreMetadata.read(store).model)
        self._version: _StoreVersion | None = None  # None until every worker is indexed
        self._reconciled_at = 0.0
        self._reconcile_seconds = 0.0
        self._is_following = False
        self._feed_transition_count = 0
        self._pending_ids: OrderedDict[bytes, None] = OrderedDict()  # the oldest first
        self._notification_count = 0  # since the last poll
        self._refresh_error: Exception | None = None
        # Held from a store read until it is indexed, so that an older read cannot overwrite it.
        self._segments_lock = threading.Lock()
        self._reconcile_lock = threading.Lock()
        self._pending_lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run_refresh, name="top index", daemon=True)

    def notify_changes(self, changes: Iterable[bytes]) -> None:
        """Queue a reload of the workers in `changes`, which are records of the changes topic."""
        if self._thread.ident:
            self._enqueue_workers(list(filter(None, map(_parse_worker_id, changes))))

    def set_following(self, is_following: bool) -> None:
        """Set `is_following`: whether the index will be notified of every change from now on."""
        self._feed_transition_count += is_following != self._is_following
        self._is_following = is_following

    def find_top(self, criteria: TopCriteria) -> TopWorkers:
        """Return the workers that `criteria` select. Scan if it is dated before the last task."""
        self._start_thread()
        while True:
            self._catch_up(self._read_metadata())
            with self._segments_lock:
                if self._version is None:
                    continue
                model = self._segments.model
                if all(segment.last_task_time <= criteria.until for segment in self._segments):
                    return self._find_verified_top(criteria)
            return scan_top_workers(self._store, model, criteria)

    def find_names(self, names: Collection[Name]) -> Collection[Name] | None:
        """Return the names that `find_top` would see for `names`, or None if that needs a build."""
        metadata = self._read_metadata()
        if self._version is None or metadata.model is not self._segments.model:
            return None
        self._catch_up(metadata)
        with self._segments_lock:
            return None if self._version is None else self._find_seen_names(names)

    def close(self) -> None:
        """Stop the refresh thread. The store stays open."""
        self._closed.set()
        if self._thread.ident:
            self._thread.join()

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise OutageError("top index is closed")

    def _start_thread(self) -> None:
        self._check_open()
        with self._pending_lock:
            if not self._thread.ident:
                self._thread.start()

    def _read_metadata(self) -> StoreMetadata:
        return StoreMetadata.read(self._store, self._segments.model)

    def _load_workers(self, worker_ids: ByteColumn) -> LoadedWorkers:
        return LoadedWorkers(ShardedReader(self._store), worker_ids)

    def _catch_up(self, metadata: StoreMetadata) -> None:
        """Make the updates that a request does not leave to the refresh thread."""
        if self._needs_inline_reconcile(metadata):
            self._reconcile()
        elif self._refresh_error:
            raise RenownError(f"top index refresh failed: {self._refresh_error}")
        if len(self._pending_ids) <= MAX_INLINE_CHANGES:
            self._reload_pending()

    def _find_verified_top(self, criteria: TopCriteria) -> TopWorkers:
        """Reload each stale candidate at most once, so that frequent writes cannot block this."""
        reloaded_ids: set[bytes] = set()
        while True:
            candidates = self._segments.find_top(criteria)
            worker_ids = ByteColumn.from_bytes([candidate.worker_id for candidate in candidates])
            heads = self._load_workers(worker_ids).heads_with_ids
            stale_ids = {
                candidate.worker_id
                for candidate, stamp in zip(
                    candidates, heads.get_integers("stamp").tolist(), strict=True
                )
                if candidate.stamp != stamp and candidate.worker_id not in reloaded_ids
            }
            if not stale_ids:
                break
            self._reload_workers(ByteColumn.from_bytes(list(stale_ids)))
            reloaded_ids |= stale_ids
        scorer = Scorer(self._store, self._segments.model, criteria)
        scored = scorer.score_heads(heads)
        if criteria.names:
            counts = [candidate.matching_count for candidate in candidates]
            scored = scored._replace(matching_counts=np.array(counts, np.int64))
        mask = criteria.is_eligible(scored.task_counts, scored.matching_counts, scored.last_at)
        rows = sort_rows(scorer.build_rows(scored.take(mask)), criteria.is_cautious)
        return TopWorkers(self._segments.model, rows, self._find_seen_names(criteria.names))

    def _find_seen_names(self, query_names: Collection[Name]) -> Collection[Name]:
        """Return `query_names` if all are known. Otherwise return every indexed name."""
        indexes = [(segment.competencies, segment.is_live) for segment in self._segments]
        if all(
            name in self._segments.model.known_names
            or any(index.has_name(name, is_live) for index, is_live in indexes)
            for name in query_names
        ):
            return query_names
        return {name for index, is_live in indexes for name in index.list_names(is_live)}

    def _run_refresh(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            try:
                self._reload_pending()
                if self._is_reconcile_due(self._read_metadata()):
                    self._reconcile()
                self._precompute_orders()
                self._refresh_error = None
                self._notification_count = 0
            except OutageError:
                pass  # requests get the same error, and report it
            except Exception as error:
                if not self._refresh_error:
                    log.warning("top index refresh failed: %s", error)
                self._refresh_error = error

    def _precompute_orders(self) -> None:
        """Sort for common names while idle, so that the first request for one does not wait."""
        deadline = time.monotonic() + POLL_SECONDS
        while self._notification_count <= BACKLOG_THRESHOLD and time.monotonic() < deadline:
            with self._segments_lock:
                model = self._segments.model
                if not any(segment.precompute_next_order(model) for segment in self._segments):
                    return
            time.sleep(0.001)  # locks are unfair, so yield to a waiting request

    def _needs_inline_reconcile(self, metadata: StoreMetadata) -> bool:
        if self._version is None or metadata.model is not self._segments.model:
            return True
        is_small = self._segments.worker_count <= MAX_INLINE_WORKERS
        return is_small and self._version != self._get_version(metadata)

    def _is_reconcile_due(self, metadata: StoreMetadata) -> bool:
        if self._version is None or metadata.model is not self._segments.model:
            return True
        version = self._get_version(metadata)
        if self._is_following and version.continuity_token == self._version.continuity_token:
            delay_factor = RECONCILE_DELAY_FACTOR_WITH_FEED
        else:
            delay_factor = RECONCILE_DELAY_FACTOR if metadata.has_updaters else 0
        due_at = self._reconciled_at + delay_factor * self._reconcile_seconds
        return version != self._version and time.monotonic() >= due_at

    def _get_version(self, metadata: StoreMetadata) -> _StoreVersion:
        last_commits = [shard.last_commit for shard in metadata.shards]
        tokens = [(shard.server_id, shard.epoch, shard.rebuild_count) for shard in metadata.shards]
        return _StoreVersion(last_commits, [*tokens, self._feed_transition_count])

    def _reconcile(self) -> None:
        """Reload every worker whose stamp differs. If the model has changed, rebuild the index."""
        with self._reconcile_lock:
            metadata = self._read_metadata()
            started_at = time.monotonic()
            if metadata.model is not self._segments.model:
                with self._segments_lock:
                    self._version = None
                    self._segments = SegmentSet(metadata.model)
            version = self._get_version(metadata)
            if version == self._version:
                return
            reload_seconds = 0.0
            for shard in range(self._store.shard_count):
                for keys, values in self._store.scan(shard, HEAD_PREFIX):
                    self._check_open()
                    index_keys = compute_index_keys(np.strings.replace(keys, HEAD_PREFIX, b""))
                    reload_seconds += self._reconcile_page(index_keys, Heads.unpack(values, keys))
            self._version = version
            self._reconciled_at = time.monotonic()
            self._reconcile_seconds = self._reconciled_at - started_at - reload_seconds

    def _reconcile_page(self, index_keys: Ints, heads: Heads) -> float:
        """Update the index from one page of `heads`. Return the seconds spent on reloads."""
        is_erased = heads.fixed["erased"]
        with self._segments_lock:
            indexed_stamps = self._segments.get_stamps(index_keys)
            self._segments.replace_keys(index_keys[is_erased & (indexed_stamps != 0)])
        started_at = time.monotonic()
        has_id = heads.worker_id.lengths > 0
        is_stale = has_id & ~is_erased & (indexed_stamps != heads.fixed["stamp"])
        for indices in split_workers(heads, is_stale):
            worker_ids, _ = heads.worker_id.take(indices).find_distinct()
            with self._segments_lock:
                self._segments.upsert_workers(self._load_workers(worker_ids))
        self._reload_pending()
        return time.monotonic() - started_at

    def _reload_pending(self) -> None:
        for _ in range(math.ceil(len(self._pending_ids) / WORKERS_PER_READ)):
            with self._segments_lock:
                with self._pending_lock:
                    count = min(len(self._pending_ids), WORKERS_PER_READ)
                    worker_ids = [self._pending_ids.popitem(last=False)[0] for _ in range(count)]
                if not worker_ids:
                    return
                try:
                    self._reload_workers(ByteColumn.from_bytes(worker_ids))
                except Exception:
                    self._enqueue_workers(worker_ids)
                    raise
            if self._notification_count > BACKLOG_THRESHOLD or self._closed.is_set():
                return

    def _enqueue_workers(self, worker_ids: list[bytes]) -> None:
        with self._pending_lock:
            self._pending_ids.update(dict.fromkeys(worker_ids))
            self._notification_count += len(worker_ids)

    def _reload_workers(self, worker_ids: ByteColumn) -> None:
        workers = self._load_workers(worker_ids)
        indexed_stamps = self._segments.get_stamps(compute_index_keys(workers.addresses.key_hash))
        for indices in split_workers(workers.heads, indexed_stamps != workers.heads.fixed["stamp"]):
            is_all = len(indices) == worker_ids.size
            batch = workers if is_all else self._load_workers(worker_ids.take(indices))
            self._segments.upsert_workers(batch)


def _parse_worker_id(change: bytes) -> bytes | None:
    """Return None for a tombstone, which follows an `erased` change, or for a foreign record."""
    try:
        return bytes(from_json(change)["worker_id"].encode())
    except ValueError, TypeError, LookupError, AttributeError:
        return None
