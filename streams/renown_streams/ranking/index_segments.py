"""The storage of the top index: workers' states and competencies, in immutable segments.

A worker who changes is marked as deleted in their segment and added to a new one. Segments of
similar size are merged, so there are few, and each caches its sort order for recent queries.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from renown_models.arrays import Floats, Ints
from renown_models.model import DECIMALS, Model
from renown_models.population import Name
from renown_streams.ledger.format.heads import pack_states, unpack_states
from renown_streams.ledger.ledgers import END_OF_TIME
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.native.byte_column import ByteColumn, stack_columns
from renown_streams.publish.profiles import load_tasks_and_states
from renown_streams.ranking.competency_index import CompetencyIndex
from renown_streams.ranking.criteria import TopCriteria
from renown_streams.ranking.top_scan import find_top_threshold
from renown_streams.store.keys import Keys

MAX_SEGMENT_WORKERS = 131_072  # a merge blocks requests
# Limits of each segment's LRU cache of sort orders.
MAX_CACHED_ORDERS = 2_000
MAX_CACHED_ROWS_PER_WORKER = 16
# A name's sort order is precomputed if at least this many workers of a segment have it.
MIN_PRECOMPUTE_WORKERS = 500

_WORKER_DTYPE = np.dtype([("key", "<i8"), ("stamp", "<i8"), ("tasks", "<i8"), ("last_at", "<i8")])


class Candidate(NamedTuple):
    """A worker selected by the index. Candidates sort in ranking order."""

    negated_rank_value: float
    worker_id: bytes
    stamp: int
    matching_count: int


class _SortOrder(NamedTuple):
    """Rows of a segment, in ranking order."""

    rows: NDArray[np.int32]
    matching_counts: NDArray[np.int32]
    rank_values: Floats


def compute_index_keys(key_hashes: Keys) -> Ints:
    """Return the first 64 bits of each of `key_hashes`, the workers' hexadecimal SHA-256."""
    return np.frombuffer(bytes.fromhex(key_hashes.astype("S16").tobytes().decode()), np.int64)


class Segment:
    """Workers by row. `is_live` is false for a deleted row, and `size` counts the live ones."""

    def __init__(
        self,
        worker_ids: ByteColumn,
        records: np.ndarray,
        states: ByteColumn,
        competencies: CompetencyIndex,
    ) -> None:
        self.worker_ids = worker_ids
        self.records = records
        self.states = states
        self.competencies = competencies
        self.last_task_time = int(records["last_at"].max())
        self.is_live = np.ones(len(records), np.bool_)
        self.size = len(records)
        self._rows_by_key = records["key"].argsort()
        self._sorted_keys = records["key"][self._rows_by_key]
        ids = worker_ids.to_bytes_list()
        self._id_ranks = np.argsort(sorted(range(len(ids)), key=ids.__getitem__))
        self._order_cache: OrderedDict[tuple[object, ...], _SortOrder] = OrderedDict()
        self._cached_row_count = 0
        self._max_cached_rows = MAX_CACHED_ROWS_PER_WORKER * len(records)
        self._names_to_precompute = _find_common_names(competencies, self._max_cached_rows)

    @staticmethod
    def from_workers(model: Model, workers: LoadedWorkers) -> Segment:
        """Index `workers` under `model`. Erased and missing workers are marked as deleted."""
        counted, states = load_tasks_and_states(model, workers)
        records = np.empty(workers.worker_ids.size, _WORKER_DTYPE)
        records["key"] = compute_index_keys(workers.addresses.key_hash)
        for field in ("stamp", "tasks", "last_at"):
            records[field] = workers.heads.fixed[field]
        # Stacking copies a column into a compact buffer.
        segment = Segment(
            stack_columns(workers.worker_ids),
            records,
            stack_columns(pack_states(states)),
            CompetencyIndex.from_ledgers(counted),
        )
        segment.delete_rows(np.flatnonzero(workers.heads.fixed["erased"] | (records["stamp"] == 0)))
        return segment

    @staticmethod
    def merge(*segments: Segment) -> Segment:
        """Return one segment with the live rows of `segments`."""
        return Segment(
            stack_columns(*(segment.worker_ids.take(segment.is_live) for segment in segments)),
            np.concatenate([segment.records[segment.is_live] for segment in segments]),
            stack_columns(*(segment.states.take(segment.is_live) for segment in segments)),
            CompetencyIndex.concatenate([(s.competencies, s.is_live) for s in segments]),
        )

    def find_keys(self, keys: Ints) -> tuple[Ints, Ints]:
        """Return the indices of the `keys` that have a live row, and those rows."""
        positions = self._sorted_keys.searchsorted(keys).clip(max=len(self._sorted_keys) - 1)
        indices = np.flatnonzero(self._sorted_keys[positions] == keys)
        rows = self._rows_by_key[positions[indices]]
        is_live = self.is_live[rows]
        return indices[is_live], rows[is_live]

    def delete_rows(self, rows: Ints) -> None:
        """Mark `rows` as deleted."""
        if len(rows):
            self.is_live[rows] = False
            self.size = int(np.count_nonzero(self.is_live))

    def find_top(self, model: Model, criteria: TopCriteria) -> _SortOrder:
        """Return the top `criteria.count` live, eligible rows under `model`."""
        order = self._get_order(model, criteria)
        depth = 2 * criteria.count
        while True:
            rows = order.rows[:depth]
            counts = order.matching_counts[:depth]
            is_eligible = criteria.is_eligible(
                self.records["tasks"][rows], counts, self.records["last_at"][rows]
            )
            indices = np.flatnonzero(self.is_live[rows] & is_eligible)[: criteria.count]
            if len(indices) == criteria.count or depth >= len(order.rows):
                return _SortOrder(rows[indices], counts[indices], order.rank_values[indices])
            depth *= 8

    def precompute_next_order(self, model: Model) -> bool:
        """Cache one common name's default order under `model`. Return False if none is left."""
        if not self._names_to_precompute:
            return False
        self._get_order(model, TopCriteria((self._names_to_precompute.pop(),), END_OF_TIME))
        return True

    def _get_order(self, model: Model, criteria: TopCriteria) -> _SortOrder:
        if criteria.is_dated:
            return self._sort_rows(model, criteria)
        cache = self._order_cache
        key = (criteria.is_cautious, criteria.min_matching > 0, *criteria.names)
        if key not in cache:
            cache[key] = self._sort_rows(model, criteria)
            self._cached_row_count += len(cache[key].rows)
        cache.move_to_end(key)
        while len(cache) > MAX_CACHED_ORDERS or self._cached_row_count > self._max_cached_rows:
            _, evicted = cache.popitem(last=False)
            self._cached_row_count -= len(evicted.rows)
        return cache[key]

    def _sort_rows(self, model: Model, criteria: TopCriteria) -> _SortOrder:
        names = criteria.names
        counts = self.competencies.count_matching_tasks(names) if names else self.records["tasks"]
        rows = np.flatnonzero(self.is_live & (counts >= min(criteria.min_matching, 1)))
        estimates = model.score(unpack_states(self.states.take(rows)), criteria.to_tasks())[:, 0]
        rank_values = criteria.get_rank_values(estimates).round(DECIMALS)
        order = np.lexsort((self._id_ranks[rows], -rank_values))
        rows = rows[order]
        return _SortOrder(rows.astype(np.int32), counts[rows].astype(np.int32), rank_values[order])


class SegmentSet:
    """The segments for one `model`. Each worker is live in at most one. Not thread-safe."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._segments: Sequence[Segment] = ()

    def __iter__(self) -> Iterator[Segment]:
        return iter(self._segments)

    @property
    def worker_count(self) -> int:
        return sum(segment.size for segment in self)

    def get_stamps(self, keys: Ints) -> Ints:
        """Return the indexed stamp for each of `keys`, or 0 if the worker is not indexed."""
        stamps = np.zeros(len(keys), np.int64)
        for segment in self:
            indices, rows = segment.find_keys(keys)
            stamps[indices] = segment.records["stamp"][rows]
        return stamps

    def upsert_workers(self, workers: LoadedWorkers) -> None:
        """Add `workers`, replacing their earlier rows."""
        segment = Segment.from_workers(self.model, workers)
        self.replace_keys(segment.records["key"], segment)

    def replace_keys(self, keys: Ints, *new_segments: Segment) -> None:
        """Delete the rows of `keys`, add `new_segments`, then compact and merge segments."""
        for segment in self:
            _, rows = segment.find_keys(keys)
            segment.delete_rows(rows)
        compacted = [
            Segment.merge(segment) if 2 * segment.size < len(segment.records) else segment
            for segment in (*self, *new_segments)
            if segment.size
        ]
        merged: list[Segment] = []
        for segment in sorted(compacted, key=lambda segment: -segment.size):
            merged.append(segment)
            while len(merged) > 1 and _should_merge(*merged[-2:]):
                merged[-2:] = [Segment.merge(*merged[-2:])]
        self._segments = merged

    def find_top(self, criteria: TopCriteria) -> list[Candidate]:
        """Return the top `criteria.count` eligible workers of all segments, in ranking order."""
        orders = [segment.find_top(self.model, criteria) for segment in self]
        rank_values = np.concatenate([np.empty(0), *(order.rank_values for order in orders)])
        threshold = find_top_threshold(rank_values, criteria.count)
        candidates: list[Candidate] = []
        for segment, order in zip(self, orders, strict=True):
            count = np.count_nonzero(order.rank_values >= threshold)
            if count:
                rows = order.rows[:count].astype(np.int64)
                candidates += map(
                    Candidate,
                    (-order.rank_values[:count]).tolist(),
                    segment.worker_ids.take(rows).to_bytes_list(),
                    segment.records["stamp"][rows].tolist(),
                    order.matching_counts[:count].tolist(),
                )
        return sorted(candidates)[: criteria.count]


def _find_common_names(competencies: CompetencyIndex, max_rows: int) -> list[Name]:
    """Return the names to precompute whose orders fit in `max_rows`, the most common last."""
    worker_counts = competencies.count_workers_by_name()
    name_ids = np.argsort(-worker_counts)
    sorted_counts = worker_counts[name_ids]
    is_selected = (sorted_counts >= MIN_PRECOMPUTE_WORKERS) & (sorted_counts.cumsum() <= max_rows)
    names = list(competencies.name_ids)
    return [names[name_id] for name_id in name_ids[is_selected][::-1].tolist()]


def _should_merge(larger: Segment, smaller: Segment) -> bool:
    return larger.size <= 2 * smaller.size and larger.size + smaller.size <= MAX_SEGMENT_WORKERS
