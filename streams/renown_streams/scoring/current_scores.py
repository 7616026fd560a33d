"""Workers' scores under a model, even if their stored states are stale. Nothing is written."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Flags, Floats, Ints
from renown_models.fold import States
from renown_models.model import DECIMALS, Model
from renown_models.tasks import Tasks
from renown_models.tier_fold import fold_with_tiers
from renown_models.tier_rules import build_tier_rules
from renown_streams.ledger.format.heads import Heads, unpack_states
from renown_streams.ledger.ledgers import END_OF_TIME, Ledgers, to_datetimes
from renown_streams.ledger.sharded_reader import read_ledgers, scan_all_heads, split_workers
from renown_streams.native.byte_column import ByteColumn
from renown_streams.scoring.rating_summary import RatingSummary
from renown_streams.scoring.worker_update import is_stale
from renown_streams.store.base import Store
from renown_streams.store.metadata import StoreMetadata


class CurrentScores(NamedTuple):
    """Every array is indexed by worker."""

    worker_ids: ByteColumn
    tasks: Ints
    estimate: Floats  # (workers, 3): score, low and high
    average: Floats  # NaN with no public rating
    last_task_at: Ints
    tier_level: Ints

    def list_tiers(self, model: Model) -> list[str | None]:
        """Return the name of each worker's tier. The scores are those of `model`."""
        return list(map(build_tier_rules(model).names.__getitem__, self.tier_level.tolist()))

    def list_summary_fields(self, model: Model) -> list[dict[str, Any]]:
        """Return each worker's fields that are the same for every query, as Python values."""
        averages = [None if math.isnan(average) else average for average in self.average.tolist()]
        rows = zip(averages, to_datetimes(self.last_task_at), self.list_tiers(model), strict=True)
        return [
            {"average": average, "last_task_at": at, "tier": tier} for average, at, tier in rows
        ]

    def take(self, workers: Ints | Flags) -> CurrentScores:
        """Select `workers`, by index or by mask."""
        arrays: list[Any] = [array[workers] for array in self[1:]]
        return CurrentScores(self.worker_ids.take(workers), *arrays)


def fold_ledgers(model: Model, counted: Ledgers) -> States:
    """Return each worker's state under `model` after their tasks in `counted`."""
    return model.fold(counted.to_model_input(model.scales), counted.start)


def score_ledgers(model: Model, counted: Ledgers, query: Tasks | None = None) -> CurrentScores:
    """Score each worker under `model` for one `query`, from their tasks in `counted`."""
    tasks = counted.to_model_input(model.scales)
    run = fold_with_tiers(model, tasks, counted.start)
    summary = RatingSummary.from_ledgers(counted, tasks)
    return CurrentScores(
        counted.worker_ids,
        np.diff(counted.start),
        model.score(run.states, query)[:, 0].round(DECIMALS),
        summary.compute_averages(),
        summary.last_task_at,
        run.levels,
    )


def score_heads(
    store: Store, model: Model, heads: Heads, query: Tasks | None = None, until: int = END_OF_TIME
) -> CurrentScores:
    """Score `heads` under `model` for one `query`, from their tasks up to the time `until`.

    The default query gives the published scores. A ledger is read from `store` only for a stale
    state, a head of an older format or a task after `until`. A worker with no task gets the prior.
    """
    summary = RatingSummary.from_heads(heads)
    scores = CurrentScores(
        heads.worker_id,
        heads.get_integers("tasks"),
        heads.fixed["estimate"].copy(),
        summary.compute_averages(),
        summary.last_task_at,
        heads.get_integers("tier_level"),
    )
    is_rated = scores.tasks > 0
    # Under a new policy, a stale worker with no counted task may have some.
    needs_refold = is_stale(heads, model) | (is_rated & (heads.fixed["last_at"] > until))
    needs_refold |= heads.lack_summary
    needs_score = ~is_rated if query is None else ~needs_refold
    if needs_score.any():
        states = unpack_states(heads.state.keep_where(is_rated).take(needs_score))
        scores.estimate[needs_score] = model.score(states, query)[:, 0].round(DECIMALS)
    for workers in split_workers(heads, needs_refold) if needs_refold.any() else ():
        ledgers = read_ledgers(store, heads.worker_id.take(workers), model.policy)
        counted = ledgers.select_counted(until)
        columns: list[Any] = [*scores[1:]]
        for column, refolded in zip(columns, score_ledgers(model, counted, query)[1:], strict=True):
            column[workers] = refolded
    return scores


def scan_current_scores(metadata: StoreMetadata) -> Iterator[CurrentScores]:
    """Yield pages of every published score in the store of `metadata`. A worker may repeat."""
    for heads in scan_all_heads(metadata.store):
        yield score_heads(metadata.store, metadata.model, heads)
