"""Every worker's score, or their score for each competency, as one table."""

from typing import Any

import polars as pl

from renown_models.tier_rules import build_tier_rules
from renown_streams.ledger.sharded_reader import scan_worker_batches
from renown_streams.publish.profile_encoder import COMPETENCY_KINDS
from renown_streams.publish.profiles import load_tasks_and_states, score_competencies
from renown_streams.queries.requests import ScoreQuery
from renown_streams.queries.unknown_names import find_unknown_names
from renown_streams.ranking.store_names import SeenNames
from renown_streams.ranking.worker_scores import Scorer
from renown_streams.store.metadata import StoreMetadata

_SCORE_SCHEMA = {
    "worker_id": pl.String(),
    **dict.fromkeys(("score", "low", "high"), pl.Float64()),
    "tasks": pl.Int64(),
}


def build_score_table(
    metadata: StoreMetadata, query: ScoreQuery
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Score every worker with a rated task in the store of `metadata` for `query`.

    Return a table sorted by id, and the result fields `unknown` and `nearest`. If `query` has a
    category or skills, the table also has the columns `matching_tasks` and `percentile`.
    If the policy has tiers, the last column is `tier`.
    """
    model = metadata.model
    query = query.resolve_aliases(model.policy)
    scorer = Scorer(metadata.store, model, query.criteria)
    schema = _SCORE_SCHEMA | {"matching_tasks": pl.Int64()}
    schema |= {"tier_level": pl.Int64()}
    pages = [pl.DataFrame(schema=schema)]
    for scores, matching_counts, _ in scorer.score_all():
        counts = (scores.tasks, matching_counts, scores.tier_level)
        columns = (scores.worker_ids.to_texts(), *scores.estimate.T, *counts)
        pages.append(pl.DataFrame(dict(zip(schema, columns, strict=True)), schema))
    table = pl.concat(pages, rechunk=True).filter(pl.col("tasks") > 0).sort("worker_id")
    # A scan can return a worker twice.
    table = table.filter(pl.col("worker_id").ne_missing(pl.col("worker_id").shift()))
    unknown = find_unknown_names(
        query.names, model, SeenNames(scorer.seen_names, is_conclusive=True)
    )
    if query.has_names:
        percentiles = model.compute_percentiles(
            table["score"].to_numpy(), table["matching_tasks"].to_numpy(), query.names
        )
        table = table.with_columns(pl.Series("percentile", percentiles, pl.Float64))
    else:
        table = table.drop("matching_tasks")
    if model.policy.tiers:
        names = pl.Series("tier", build_tier_rules(model).names, pl.String)
        table = table.with_columns(names.gather(table["tier_level"]))
    return table.drop("tier_level"), unknown


def build_competency_table(metadata: StoreMetadata) -> pl.DataFrame:
    """Return a sorted row for each worker and rated competency in the store of `metadata`."""
    schema = dict.fromkeys(("worker_id", "kind", "name"), pl.String()) | _SCORE_SCHEMA
    pages = [pl.DataFrame(schema=schema)]
    for workers in scan_worker_batches(metadata.store):
        rows = score_competencies(metadata.model, *load_tasks_and_states(metadata.model, workers))
        columns = (
            pl.Series(workers.worker_ids.to_texts(), dtype=pl.String).gather(rows.worker),
            pl.Series(COMPETENCY_KINDS).gather(rows.is_skill.astype(int)),
            pl.Series(rows.names.to_texts(), dtype=pl.String).gather(rows.name),
            *rows.estimate.T,
            rows.tasks,
        )
        pages.append(pl.DataFrame(dict(zip(schema, columns, strict=True)), schema))
    # Each worker's rows are already sorted.
    return pl.concat(pages, rechunk=True).sort("worker_id", maintain_order=True)
