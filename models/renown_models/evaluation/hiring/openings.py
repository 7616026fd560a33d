"""Selection of the training and test openings for the hiring studies."""

from typing import NamedTuple

import numpy as np
import polars as pl

from renown_models.applications import HIRED, Applications
from renown_models.arrays import Flags, Floats, Ints
from renown_models.evaluation.queries import Queries, build_applicant_queries, build_task_index
from renown_models.evaluation.sample_size import NotEnoughData
from renown_models.history import History

MIN_OPENINGS = 50
MAX_APPLICATIONS = 200_000


class Openings(NamedTuple):
    """Applications grouped by `opening`, numbered from 0. `rows` indexes the applications log.

    `rating` is the rating of the resulting task, or NaN.
    """

    rows: Ints
    opening: Ints
    hired: Flags
    rating: Floats
    queries: Queries


def select_test_openings(
    history: History, applications: Applications, cutoff_day: float, seed: int
) -> Openings:
    """Return the openings with all applications between `cutoff_day` and the end of `history`."""
    began_later = pl.col("day").min().over("opening") > cutoff_day
    period = began_later & ~_is_after_last_task(history)
    description = "began after the end of training and had no application after the log's last task"
    return _select_contested(history, applications, period, description, MAX_APPLICATIONS, seed)


def count_late_openings(history: History, applications: Applications) -> int:
    """Count the openings that have one of `applications` after the last task of `history`."""
    return applications.rows.filter(_is_after_last_task(history))["opening"].n_unique()


def select_training_openings(
    history: History, applications: Applications, cutoff_day: float, max_count: int, seed: int
) -> Openings:
    """Return openings closed by `cutoff_day`, sampled to about `max_count` applications."""
    return _select_contested(
        history,
        applications,
        pl.col("closed") <= cutoff_day,
        "closed before the end of training",
        max_count,
        seed,
    )


def _is_after_last_task(history: History) -> pl.Expr:
    """Select the openings in which an applicant may have tasks that `history` lacks."""
    return pl.col("day").max().over("opening") > float(history.tasks.day.max())


def _select_contested(
    history: History,
    applications: Applications,
    period: pl.Expr,
    period_description: str,
    max_count: int,
    seed: int,
) -> Openings:
    """Return the openings in `period` with a hire and a non-hire, in about `max_count` rows."""
    hired = pl.col("outcome") == HIRED
    contested = (hired.any() & ~hired.all()).over("opening")
    selected = applications.rows.with_row_index().filter(period & contested)
    count = selected["opening"].n_unique()
    if count < MIN_OPENINGS:
        raise NotEnoughData(
            f"{MIN_OPENINGS} openings that {period_description}, each with a hire "
            f"and someone who was not hired, and the log has {count}"
        )
    is_sampled = np.random.default_rng(seed).random(count) < max_count / len(selected)
    selected = selected.filter(is_sampled[selected["opening"].rle_id().to_numpy()])
    rated = build_task_index(history).with_columns(rating=history.tasks.rating)
    selected = selected.join(rated, ["worker_id", "task_id"], "left", maintain_order="left")
    rows = selected["index"].cast(pl.Int64).to_numpy()
    opening = selected["opening"].rle_id().cast(pl.Int64).to_numpy()
    queries = build_applicant_queries(history, applications, rows)
    is_hire = selected["outcome"].to_numpy() == HIRED
    return Openings(rows, opening, is_hire, selected["rating"].to_numpy(), queries)
