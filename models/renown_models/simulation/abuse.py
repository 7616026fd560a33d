"""Injection of dishonest raters into a simulated market, as ground truth for the detectors."""

import numpy as np
import polars as pl
from numpy.random import Generator

from renown_models.errors import RenownError
from renown_models.simulation.careers import DURATION_DAYS, MAX_NAMES, validate_range

RING, SPITE = "ring", "spite"

_MIN_SPITEFUL_TASKS = 5


def inject_dishonest_raters(
    rng: Generator, coded_tasks: pl.DataFrame, ring_count: int, spiteful_count: int
) -> pl.DataFrame:
    """Add `ring_count` rings and `spiteful_count` spiteful raters to `coded_tasks`.

    The new column `planted` is RING or SPITE on every task of a dishonest rater, and otherwise
    null.
    """
    validate_range("rings", ring_count, 0, MAX_NAMES)
    validate_range("spiteful raters", spiteful_count, 0, MAX_NAMES)
    return pl.concat(
        [
            _make_raters_spiteful(rng, coded_tasks, spiteful_count),
            _generate_ring_tasks(rng, coded_tasks, ring_count),
        ]
    )


def _make_raters_spiteful(rng: Generator, coded_tasks: pl.DataFrame, count: int) -> pl.DataFrame:
    """Make `count` employers give one of the two lowest ratings on 40 to 100% of their tasks."""
    employer = coded_tasks["employer_id"].to_numpy()
    task_counts = np.bincount(employer)
    eligible = np.flatnonzero(task_counts >= _MIN_SPITEFUL_TASKS)
    if count > len(eligible):
        raise RenownError(
            f"a spiteful rater needs {_MIN_SPITEFUL_TASKS} tasks, and only {len(eligible):,} "
            f"employers have that many: increase --tasks, or use fewer than {count:,} such raters"
        )
    spite_probability = np.zeros(len(task_counts))
    spite_probability[rng.choice(eligible, count, replace=False)] = rng.uniform(0.4, 1, count)
    is_spiteful = pl.Series(rng.random(len(employer)) < spite_probability[employer])
    low_rating = pl.Series(rng.random(len(employer)) < 0.3) / 4
    return coded_tasks.with_columns(
        rating=pl.when(is_spiteful).then(low_rating).otherwise("rating"),
        private_rating=pl.when(is_spiteful).then(0.0).otherwise("private_rating"),
        planted=pl.when(pl.Series(spite_probability[employer] > 0)).then(pl.lit(SPITE)),
    )


def _generate_ring_tasks(rng: Generator, coded_tasks: pl.DataFrame, count: int) -> pl.DataFrame:
    """Return the tasks of `count` rings.

    In each, a below-median worker buys 4 to 15 perfect ratings, on short jobs from new accounts,
    within 1 to 21 days. Each job copies the category, skills and true quality of one of the
    worker's tasks.
    """
    below_median = coded_tasks.filter(pl.col("true_merit") <= pl.col("true_merit").median())
    buyers = below_median[rng.permutation(len(below_median))].unique(
        "worker_id", keep="first", maintain_order=True
    )
    if count > len(buyers):
        raise RenownError(f"rings must be at most {len(buyers):,} in this market, not {count:,}")
    ring = np.arange(count).repeat(rng.integers(4, 16, count))
    durations = rng.uniform(1, 21, count)[ring]
    # One job in five comes from the account before it, if that is in the same ring.
    is_new_account = (rng.random(len(ring)) < 0.8) | (np.diff(ring, prepend=-1) != 0)
    jobs = buyers[ring]
    return jobs.with_columns(
        employer_id=coded_tasks["employer_id"].to_numpy().max() + is_new_account.cumsum(),
        day=np.minimum(jobs["day"].to_numpy(), DURATION_DAYS - durations)
        + durations * rng.random(len(ring)),
        rating=pl.lit(1.0),
        private_rating=pl.lit(1.0),
        hours=rng.uniform(0.2, 2.5, len(ring)).round(1),
        planted=pl.lit(RING),
    )
