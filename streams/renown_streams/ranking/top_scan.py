"""`top` by one scan of the store, with only one page and the current top workers in memory."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Floats
from renown_models.model import Model
from renown_models.population import Name
from renown_streams.ranking.criteria import TopCriteria
from renown_streams.ranking.worker_scores import Row, Scorer, sort_rows
from renown_streams.store.base import Store


class TopWorkers(NamedTuple):
    """The top workers' `rows` under `model`, and enough `seen_names` to detect unknown ones."""

    model: Model
    rows: list[Row]
    seen_names: Collection[Name]


def scan_top_workers(store: Store, model: Model, criteria: TopCriteria) -> TopWorkers:
    """Score every worker in `store` with `model`, and return those that `criteria` select."""
    scorer = Scorer(store, model, criteria, needs_last_at=criteria.active_since is not None)
    top_rows: list[Row] = []
    for page in scorer.score_all():
        is_eligible = criteria.is_eligible(page.task_counts, page.matching_counts, page.last_at)
        eligible = page.take(is_eligible)
        rank_values = criteria.get_rank_values(eligible.scores.estimate)
        candidates = eligible.take(rank_values >= find_top_threshold(rank_values, criteria.count))
        rows_by_id = {row["worker_id"]: row for row in top_rows + scorer.build_rows(candidates)}
        top_rows = sort_rows(rows_by_id.values(), criteria.is_cautious)[: criteria.count]
    return TopWorkers(model, top_rows, scorer.seen_names)


def find_top_threshold(values: Floats, count: int) -> float:
    """Return the lowest of the top `count` of `values`, or -inf if that would exclude none."""
    return float(np.partition(values, -count)[-count]) if len(values) > count else -np.inf
