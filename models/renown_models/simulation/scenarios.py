"""The three synthetic scenarios of Kokkodis and Ipeirotis, section 6.1.

There are eight categories. A worker has a quality in each, does 1 to 40 tasks, and moves between
categories by a Markov chain. A rating is normal about the quality, and clipped to the scale.
"""

from typing import Literal, get_args

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.stats import norm

from renown_models.arrays import Floats, Ints
from renown_models.errors import RenownError
from renown_models.scale import Scale
from renown_models.simulation.careers import DURATION_DAYS, MAX_TASKS, validate_range
from renown_models.simulation.marketplace import FIVE_STARS, build_log
from renown_models.simulation.vocabulary import get_category_names

Scenario = Literal["clustered", "uniform", "random"]
SCENARIOS: tuple[Scenario, ...] = get_args(Scenario)

_CLUSTER = np.array([0, 0, 0, 1, 1, 1, 2, 2])
_CATEGORY_COUNT = len(_CLUSTER)
_MAX_CAREER_LENGTH = 40
_MAX_VARIANCE = 0.2


def simulate_scenario(
    name: Scenario, worker_count: int, seed: int, *, scale: Scale = FIVE_STARS
) -> pl.DataFrame:
    """Return the log of scenario `name` with `worker_count` workers, determined by `seed`.

    The columns are those of the plain market in `marketplace`, and ratings are on `scale`.
    `clustered` is the paper's oDesk-like scenario. There are no skills or amounts, and every task
    has a new employer.
    """
    if name not in SCENARIOS:
        raise RenownError(f"unknown scenario {name!r}: choose {', '.join(SCENARIOS)}")
    validate_range("workers", worker_count, 1, MAX_TASKS // _MAX_CAREER_LENGTH)
    rng = np.random.default_rng(seed)
    paths = _draw_category_paths(rng, name, worker_count)
    qualities = _draw_qualities(rng, name, paths[:, 0])
    stds = np.sqrt(_MAX_VARIANCE * (1 - rng.random(qualities.shape)))
    days = np.sort(rng.uniform(0, DURATION_DAYS, paths.shape))
    lengths = rng.integers(1, _MAX_CAREER_LENGTH + 1, (worker_count, 1))
    worker, step = np.nonzero(np.arange(_MAX_CAREER_LENGTH) < lengths)
    category = paths[worker, step]
    quality = qualities[worker, category]
    std = stds[worker, category]
    coded_tasks = pl.DataFrame(
        {
            "worker_id": worker,
            "employer_id": np.arange(len(worker)),
            "category": category,
            "rating": rng.normal(quality, std).clip(0, 1),
            "day": days[worker, step],
            "true_quality": _compute_rectified_mean(quality, std)
            - _compute_rectified_mean(quality - 1, std),
        }
    ).with_columns(
        skills=pl.lit([], pl.List(pl.String)),
        hours=pl.lit(None, pl.Float64),
        hourly_rate=pl.lit(None, pl.Float64),
    )
    return build_log(coded_tasks.sort("day"), get_category_names(_CATEGORY_COUNT), scale)


def _draw_category_paths(rng: Generator, name: Scenario, worker_count: int) -> Ints:
    """Draw each worker's sequence of categories, at the maximum career length."""
    # The last row is the initial distribution.
    probabilities = rng.random((_CATEGORY_COUNT + 1, _CATEGORY_COUNT))
    if name == "uniform":
        probabilities[:] = 1
    if name == "clustered":
        is_same_cluster = _CLUSTER[:, None] == _CLUSTER
        probabilities[:-1] = np.where(
            is_same_cluster, 1 + probabilities[:-1], 0.1 * probabilities[:-1]
        )
    cumulative = (probabilities / probabilities.sum(axis=1, keepdims=True)).cumsum(axis=1)[:, :-1]
    paths = np.full((worker_count, _MAX_CAREER_LENGTH + 1), _CATEGORY_COUNT)
    for step in range(_MAX_CAREER_LENGTH):
        paths[:, step + 1] = (cumulative[paths[:, step]] < rng.random((worker_count, 1))).sum(
            axis=1
        )
    return paths[:, 1:]


def _draw_qualities(rng: Generator, name: Scenario, main_category: Ints) -> Floats:
    """In `clustered`, a worker is best in a main category and nearly as good in its cluster."""
    draws = rng.random((len(main_category), _CATEGORY_COUNT))
    if name != "clustered":
        return draws
    best = rng.uniform(0.6, 1, (len(main_category), 1))
    shortfall = np.where(_CLUSTER[main_category, None] == _CLUSTER, 0.1 * draws, 0.2 + 0.4 * draws)
    shortfall[np.arange(len(main_category)), main_category] = 0
    return best - shortfall


def _compute_rectified_mean(mean: Floats, std: Floats) -> Floats:
    """Return E[max(x, 0)] for x ~ Normal(`mean`, `std`)."""
    rectified_mean: Floats = mean * norm.cdf(mean / std) + std * norm.pdf(mean / std)
    return rectified_mean
