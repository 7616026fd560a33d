"""An inverted index from categories and skills to the tasks that have them."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from renown_models.arrays import Flags, Ints
from renown_models.population import Name
from renown_streams.events.entries import split_skill_lists
from renown_streams.ledger.ledgers import Ledgers
from renown_streams.native.byte_column import group_rows


class CompetencyIndex(NamedTuple):
    """The name with id n has the postings `start[n]:start[n + 1]`, sorted by worker.

    A posting is the index of a `worker`, and the index of a `task` among that worker's.
    """

    worker_count: int
    name_ids: dict[Name, int]
    start: Ints
    worker: NDArray[np.int32]
    task: NDArray[np.int32]

    @staticmethod
    def from_ledgers(counted: Ledgers) -> CompetencyIndex:
        """Index the tasks of `counted`, which must hold only tasks that count."""
        entries = counted.entries
        category_rows = np.flatnonzero(entries.category.lengths > 0)
        categories, category_ids = entries.category.take(category_rows).find_distinct()
        skill_start, all_skills = split_skill_lists(entries.skills)
        skill_rows = np.arange(len(counted.worker)).repeat(np.diff(skill_start))
        skills, skill_ids = all_skills.find_distinct()

        names: list[Name] = [("category", text) for text in categories.to_texts()]
        names += [("skill", text) for text in skills.to_texts()]
        name_ids = np.concatenate((category_ids, skill_ids + categories.size))
        rows = np.concatenate((category_rows, skill_rows))
        workers = counted.worker[rows]
        tasks = rows - counted.start[workers]
        return _build_index(counted.worker_ids.size, names, name_ids, workers, tasks)

    @staticmethod
    def concatenate(parts: Sequence[tuple[CompetencyIndex, Flags]]) -> CompetencyIndex:
        """Concatenate `parts`, each an index and a mask of the workers to keep from it."""
        name_ids: dict[Name, int] = {}
        postings = []
        worker_count = 0
        for part, worker_mask in parts:
            new_ids = [name_ids.setdefault(name, len(name_ids)) for name in part.name_ids]
            posting_ids = np.array(new_ids, np.int64).repeat(np.diff(part.start))
            new_workers = worker_count + worker_mask.cumsum() - 1
            mask = worker_mask[part.worker]
            postings.append((posting_ids[mask], new_workers[part.worker[mask]], part.task[mask]))
            worker_count += int(worker_mask.sum())
        columns = map(np.concatenate, zip(*postings, strict=True))
        return _build_index(worker_count, list(name_ids), *columns)

    def count_matching_tasks(self, names: Sequence[Name]) -> Ints:
        """Return how many of each worker's tasks have any of `names`."""
        spans = [self._get_span(name) for name in names if name in self.name_ids]
        if len(spans) < 2:
            workers = self.worker[spans[0] if spans else slice(0)]
            return np.bincount(workers, minlength=self.worker_count)
        # A task with several of the names counts once.
        keys = [self.worker[span].astype(np.int64) << 32 | self.task[span] for span in spans]
        sorted_keys = np.sort(np.concatenate(keys))
        distinct_keys = sorted_keys[np.diff(sorted_keys, prepend=-1) > 0]
        return np.bincount(distinct_keys >> 32, minlength=self.worker_count)

    def count_workers_by_name(self) -> Ints:
        """Return how many workers have each name, by name id."""
        is_first = np.diff(self.worker, prepend=-1) != 0
        is_first[self.start[:-1]] = True
        return np.add.reduceat(is_first, self.start[:-1], dtype=np.int64)

    def has_name(self, name: Name, worker_mask: Flags) -> bool:
        """Return whether any worker in `worker_mask` has a task with `name`."""
        return name in self.name_ids and bool(worker_mask[self.worker[self._get_span(name)]].any())

    def list_names(self, worker_mask: Flags) -> list[Name]:
        """Return the names on the tasks of the workers in `worker_mask`."""
        is_used = np.logical_or.reduceat(worker_mask[self.worker], self.start[:-1])
        return list(compress(self.name_ids, is_used.tolist()))

    def _get_span(self, name: Name) -> slice:
        name_id = self.name_ids[name]
        return slice(self.start[name_id], self.start[name_id + 1])


def _build_index(
    worker_count: int, names: list[Name], name_ids: Ints, workers: Ints, tasks: Ints
) -> CompetencyIndex:
    """Group the postings by `name_ids`, which index `names`. Drop names with no posting."""
    order, start = group_rows(name_ids, len(names))
    used_ids = np.flatnonzero(np.diff(start))
    return CompetencyIndex(
        worker_count,
        {names[old_id]: new_id for new_id, old_id in enumerate(used_ids.tolist())},
        np.append(start[used_ids], len(order)),
        workers[order].astype(np.int32),
        tasks[order].astype(np.int32),
    )
