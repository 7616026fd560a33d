"""The categories and skills of a store's counted tasks, from the index or from a scan."""

import time
from collections.abc import Collection
from typing import NamedTuple

from renown_models.model import Model
from renown_models.population import Name
from renown_streams.ledger.sharded_reader import scan_ledgers
from renown_streams.ranking.competency_index import CompetencyIndex
from renown_streams.ranking.top_index import TopIndex
from renown_streams.store.base import Store
from renown_streams.store.metadata import StoreMetadata

# How long a name that was found counts as in use without another lookup.
NAME_TTL_SECONDS = 10


class SeenNames(NamedTuple):
    """`names` are in use. If `is_conclusive`, a requested name that they lack is not."""

    names: Collection[Name]
    is_conclusive: bool


class NameFinder:
    """Finds names in `store`, as the policy of `model` spells them.

    After a scan that exceeds `max_tasks`, it makes no further one.
    """

    def __init__(self, store: Store, model: Model, max_tasks: float) -> None:
        self.model = model
        self._store = store
        self._max_tasks = max_tasks
        self._expiry_times: dict[Name, float] = {}
        self._full_scan: tuple[list[str], SeenNames] | None = None  # with the shards' last commits
        self._truncated_scan: SeenNames | None = None

    def find_names(self, requested: Collection[Name], index: TopIndex | None) -> SeenNames:
        """Return names that include those of `requested` that are in use. Use `index` if built."""
        now = time.monotonic()
        if all(now < self._expiry_times.get(name, 0) for name in requested):
            return SeenNames(requested, is_conclusive=True)
        names = index.find_names(requested) if index else None
        seen = self._scan_names(requested) if names is None else SeenNames(names, True)
        found = [name for name in requested if name in seen.names]
        self._expiry_times.update(dict.fromkeys(found, now + NAME_TTL_SECONDS))
        return seen

    def _scan_names(self, requested: Collection[Name]) -> SeenNames:
        """Scan until all of `requested` are found. A full scan is reused until the next commit."""
        if self._truncated_scan:
            return self._truncated_scan
        metadata = StoreMetadata.read(self._store, self.model)
        last_commits = [shard.last_commit for shard in metadata.shards]
        full_scan = self._full_scan
        if full_scan and full_scan[0] == last_commits:
            return full_scan[1]
        names: set[Name] = set()
        task_count = 0
        for ledgers in scan_ledgers(self._store, self.model.policy):
            names.update(CompetencyIndex.from_ledgers(ledgers.select_counted()).name_ids)
            task_count += len(ledgers.worker)
            if names.issuperset(requested):
                return SeenNames(names, is_conclusive=True)
            if task_count > self._max_tasks:
                self._truncated_scan = SeenNames(names, is_conclusive=False)
                return self._truncated_scan
        seen = SeenNames(names, is_conclusive=True)
        self._full_scan = (last_commits, seen)
        return seen
