"""Flagged employers, with the evidence and the effect that voiding their tasks would have."""

from datetime import datetime
from typing import Any

import polars as pl
from pydantic import BaseModel

from renown_models.errors import RenownError
from renown_models.raters.outliers import MIN_GAP, find_outliers
from renown_models.raters.rings import find_rings
from renown_models.tasks import MICROSECONDS_PER_DAY
from renown_streams.ledger.sharded_reader import scan_ledgers
from renown_streams.ledger.tables import build_task_frame
from renown_streams.scoring.void_preview import preview_voids
from renown_streams.store.metadata import StoreMetadata

_COLUMNS = ("worker_id", "employer_id", "category", "completed_at", "rating", "amount")


class ScoreChange(BaseModel):
    """A worker's score, and what it would be without the flagged employers' tasks."""

    worker_id: str
    tasks: int
    score: float
    if_voided: float


class Outlier(BaseModel):
    """`rating` and `others` are means over the `workers` whom other employers have rated too.

    `chance` is the p-value of their gap. `moves` is sorted by descending magnitude.
    """

    employer_id: str
    workers: int
    rating: float
    others: float
    chance: float
    moves: list[ScoreChange]


class Ring(BaseModel):
    """`others` is the mean of the worker's other ratings, and the amounts are medians.

    `chance` is the p-value of so many such accounts in so short a period for this worker.
    """

    employer_ids: list[str]
    first_at: datetime
    last_at: datetime
    rating: float
    others: float | None
    amount: float | None
    usual_amount: float | None
    chance: float
    move: ScoreChange


class SelfRating(BaseModel):
    """A worker's `tasks` whose employer has the worker's id, and their mean `rating`.

    `others` is the mean of the worker's other ratings. Workers and employers may be numbered apart.
    """

    tasks: int
    rating: float
    others: float | None
    move: ScoreChange


class RaterReport(BaseModel):
    """`tasks` counts tasks with a public rating and an employer.

    `outliers` and `rings` ascend by p-value, and `self_ratings` descend by their number of tasks.
    """

    tasks: int
    employers: int
    outliers_found: int
    rings_found: int
    self_ratings_found: int
    outliers: list[Outlier]
    rings: list[Ring]
    self_ratings: list[SelfRating]


def find_raters(metadata: StoreMetadata, limit: int, min_gap: float | None) -> RaterReport:
    """Scan the store of `metadata`, and return up to `limit` findings of each kind.

    `min_gap` is an outlier's minimum gap in rating points, or None for the default.
    """
    scale = metadata.model.scale
    span = scale.highest - scale.lowest
    if min_gap is not None and not 0 <= min_gap <= span:
        raise RenownError(f"--min-gap must be from 0 to {span:g}, the length of the scale")
    frames = [
        build_task_frame(ledgers.take(ledgers.find_public_ratings()))
        .select(_COLUMNS)
        .drop_nulls("employer_id")
        for ledgers in scan_ledgers(metadata.store, metadata.model.policy)
    ]
    if not any(map(len, frames)):
        raise RenownError("no rated task in the store has an employer_id, so there are no raters")
    tasks = pl.concat(frames)
    normalized = tasks.with_columns(
        rating=scale.to_unit(tasks["rating"].to_numpy()),
        day=pl.col("completed_at").dt.epoch("us") / MICROSECONDS_PER_DAY,
    )
    outlier_rows = find_outliers(normalized, MIN_GAP if min_gap is None else min_gap / span)
    ring_rows = find_rings(normalized)
    self_rating_rows = _find_self_ratings(tasks)
    return RaterReport(
        tasks=len(tasks),
        employers=tasks["employer_id"].n_unique(),
        outliers_found=len(outlier_rows),
        rings_found=len(ring_rows),
        outliers=[
            _build_outlier(metadata, tasks, row) for row in outlier_rows.head(limit).to_dicts()
        ],
        rings=[
            ring
            for row in ring_rows.head(limit).to_dicts()
            for ring in _build_ring(metadata, tasks, row)
        ],
        self_ratings_found=len(self_rating_rows),
        self_ratings=[
            SelfRating(**row, move=change)
            for row in self_rating_rows.head(limit).to_dicts()
            for change in _preview_void(metadata, [row["worker_id"]], [row["worker_id"]])
        ],
    )


def _find_self_ratings(tasks: pl.DataFrame) -> pl.DataFrame:
    is_own = pl.col("employer_id") == pl.col("worker_id")
    return (
        tasks.filter(is_own.any().over("worker_id"))
        .group_by("worker_id")
        .agg(
            tasks=is_own.sum(),
            rating=pl.col("rating").filter(is_own).mean(),
            others=pl.col("rating").filter(~is_own).mean(),
        )
        .sort("tasks", "worker_id", descending=[True, False])
    )


def _build_outlier(metadata: StoreMetadata, tasks: pl.DataFrame, row: dict[str, Any]) -> Outlier:
    worker_ids = tasks.filter(employer_id=row["employer_id"])["worker_id"].unique().to_list()
    means = {name: metadata.model.scale.from_unit(row[name]) for name in ("rating", "others")}
    return Outlier(**row | means, moves=_preview_void(metadata, worker_ids, [row["employer_id"]]))


def _build_ring(metadata: StoreMetadata, tasks: pl.DataFrame, row: dict[str, Any]) -> list[Ring]:
    """Return the ring in a list, which is empty if its tasks were since voided or erased."""
    worker_id = row["worker_id"]
    employer_ids = row["employer_ids"]
    career = tasks.filter(worker_id=worker_id)
    is_in_ring = pl.col("employer_id").is_in(employer_ids)
    evidence = career.select(
        first_at=pl.col("completed_at").filter(is_in_ring).min(),
        last_at=pl.col("completed_at").filter(is_in_ring).max(),
        rating=pl.col("rating").filter(is_in_ring).mean(),
        others=pl.col("rating").filter(~is_in_ring).mean(),
        amount=pl.col("amount").filter(is_in_ring).median(),
    ).row(0, named=True)
    categories = career.filter(is_in_ring)["category"].implode()
    same_category_tasks = tasks.filter(pl.col("category").is_in(categories, nulls_equal=True))
    evidence |= {"usual_amount": same_category_tasks["amount"].median(), "chance": row["chance"]}
    changes = _preview_void(metadata, [worker_id], employer_ids)
    return [Ring(employer_ids=employer_ids, move=change, **evidence) for change in changes]


def _preview_void(
    metadata: StoreMetadata, worker_ids: list[str], employer_ids: list[str]
) -> list[ScoreChange]:
    changes = [
        ScoreChange(**result._asdict())
        for result in preview_voids(metadata, worker_ids, employer_ids)
    ]
    return sorted(
        changes, key=lambda change: (-abs(change.if_voided - change.score), change.worker_id)
    )
