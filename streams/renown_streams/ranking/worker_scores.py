"""Stored workers' scores for one query, as arrays and as result rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_models.model import Model
from renown_models.population import Name
from renown_streams.events.output_limits import MIN_ESTABLISHED_TASKS
from renown_streams.ledger.format.heads import Heads
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader, scan_all_heads, split_workers
from renown_streams.ranking.competency_index import CompetencyIndex
from renown_streams.ranking.criteria import ScoreCriteria
from renown_streams.scoring.current_scores import CurrentScores, score_heads
from renown_streams.store.base import Store

# The fields of a `results.WorkerScore`.
Row = dict[str, Any]


class ScoredWorkers(NamedTuple):
    """Columns indexed by worker."""

    scores: CurrentScores
    matching_counts: Ints
    last_at: Ints

    @property
    def task_counts(self) -> Ints:
        return self.scores.tasks

    def take(self, workers: Ints | Flags) -> ScoredWorkers:
        """Return the rows that `workers` selects."""
        return ScoredWorkers(
            self.scores.take(workers), self.matching_counts[workers], self.last_at[workers]
        )


class Scorer:
    """Scores workers of `store` with `model` for `criteria`, one batch at a time.

    It reads ledgers if `criteria` has names, or if it is dated and `needs_last_at` requests the
    time of the last task before that date. `seen_names` collects the names in those ledgers.
    """

    def __init__(
        self, store: Store, model: Model, criteria: ScoreCriteria, needs_last_at: bool = False
    ) -> None:
        self._store = store
        self._model = model
        self._criteria = criteria
        self._needs_ledgers = bool(criteria.names) or (needs_last_at and criteria.is_dated)
        self.seen_names: set[Name] = set()

    def score_all(self) -> Iterator[ScoredWorkers]:
        """Score every worker in the store. A worker may be yielded more than once."""
        for heads in scan_all_heads(self._store):
            yield from self._score_in_batches(heads)

    def score_workers(self, workers: LoadedWorkers) -> Iterable[ScoredWorkers]:
        """Score `workers`, whose heads are already loaded."""
        if self._needs_ledgers and len(_split_into_batches(workers.heads)) == 1:
            return [self._score_ledgers(workers)]
        return self._score_in_batches(workers.heads_with_ids)

    def score_heads(self, heads: Heads) -> ScoredWorkers:
        """Score the workers of `heads`, counting every task as matching."""
        criteria = self._criteria
        # None selects the published score, which heads store.
        query = criteria.to_tasks() if criteria.names or criteria.is_dated else None
        scores = score_heads(self._store, self._model, heads, query, criteria.until)
        return ScoredWorkers(scores, scores.tasks, heads.get_integers("last_at"))

    def build_rows(self, scored: ScoredWorkers) -> list[Row]:
        """Return a result row for each worker in `scored`."""
        return build_rows(self._model, scored.scores, scored.matching_counts, self._criteria.names)

    def _score_in_batches(self, heads: Heads) -> Iterator[ScoredWorkers]:
        if not self._needs_ledgers:
            yield self.score_heads(heads)
            return
        for indices in _split_into_batches(heads):
            workers = LoadedWorkers(ShardedReader(self._store), heads.worker_id.take(indices))
            yield self._score_ledgers(workers)

    def _score_ledgers(self, workers: LoadedWorkers) -> ScoredWorkers:
        counted = workers.load_ledgers(self._model.policy).select_counted(self._criteria.until)
        scored = self.score_heads(workers.heads_with_ids)
        competencies = CompetencyIndex.from_ledgers(counted)
        self.seen_names.update(competencies.name_ids)
        start = counted.start
        has_tasks = np.diff(start) > 0
        scored.last_at[has_tasks] = counted.entries.at[start[1:][has_tasks] - 1]
        if not self._criteria.names:
            return scored
        matching_counts = competencies.count_matching_tasks(self._criteria.names)
        return scored._replace(matching_counts=matching_counts)


def build_rows(
    model: Model, scores: CurrentScores, matching_counts: Ints, names: Sequence[Name]
) -> list[Row]:
    """Return a result row for each of `scores`, which are those of `model` for `names`.

    `matching_counts` has each worker's number of tasks that match `names`.
    """
    rows = zip(
        scores.worker_ids.to_texts(),
        scores.tasks.tolist(),
        scores.estimate.tolist(),
        matching_counts.tolist(),
        model.compute_percentiles(scores.estimate[:, 0], matching_counts, names),
        scores.list_summary_fields(model),
        strict=True,
    )
    return [
        {
            "worker_id": worker_id,
            "score": score,
            "low": low,
            "high": high,
            "tasks": task_count,
            "known": task_count > 0,
            "provisional": matching_count < MIN_ESTABLISHED_TASKS,
            "matching_tasks": matching_count,
            "percentile": percentile,
            **summary,
        }
        for worker_id, task_count, (
            score,
            low,
            high,
        ), matching_count, percentile, summary in rows
    ]


def sort_rows(rows: Iterable[Row], is_cautious: bool) -> list[Row]:
    """Sort `rows` by descending score, or by its lower bound if `is_cautious`, then by id."""
    field = "low" if is_cautious else "score"
    return sorted(rows, key=lambda row: (-row[field], row["worker_id"]))


def _split_into_batches(heads: Heads) -> list[Ints]:
    return split_workers(heads, np.ones(len(heads.fixed), np.bool_))
