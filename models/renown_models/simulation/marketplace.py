"""A marketplace with skills, drift, quality collapses, inflated ratings and repeat employers.

Its generative process matches none of the models. Latent merit is skewed talent plus expertise,
learning and slow sinusoids. Some workers' quality drops abruptly. Employers differ in leniency, and
ratings are discrete and capped, so most are perfect.
"""

import math
from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import ndtr

from renown_models.arrays import Floats, Ints
from renown_models.scale import Scale
from renown_models.simulation import defaults
from renown_models.simulation.careers import (
    build_skill_lists,
    create_rng,
    draw_assignments,
    draw_drift,
    draw_expertise,
    validate_range,
)
from renown_models.simulation.vocabulary import get_category_names, get_skill_names
from renown_models.tasks import MICROSECONDS_PER_DAY

FIVE_STARS = Scale(1, 5)
START_TIME = datetime(2023, 1, 1, tzinfo=UTC)

_REGULAR_EMPLOYERS_PER_WORKER = 3
_LENIENCY_STD = 0.3
_RAPPORT_STD = 0.3
_NOISE_STD = 0.75
# Each threshold that an impression exceeds raises the rating by one of four steps.
_THRESHOLDS = np.array([-1.3, -0.8, -0.2, 0.6])


def simulate_market(
    task_count: int,
    worker_count: int,
    seed: int,
    *,
    category_count: int = defaults.CATEGORY_COUNT,
    skill_count: int = defaults.SKILL_COUNT,
    skills_per_task: int = defaults.SKILLS_PER_TASK,
    skew: float = defaults.ACTIVITY_SKEW,
    collapse_share: float = defaults.COLLAPSE_SHARE,
    rehire_share: float = 0.25,
    scale: Scale = FIVE_STARS,
) -> pl.DataFrame:
    """Return a log of `task_count` tasks by `worker_count` workers, in time order.

    The log is determined by `seed`, and rated on `scale`. `true_quality` is the expected rating of
    a task from a new employer. `skew` is the standard deviation of workers' log activity: 0 is
    uniform. `collapse_share` is the fraction of workers whose quality collapses, and `rehire_share`
    the fraction of tasks from a worker's regular employers.
    """
    validate_range("rehire_share", rehire_share, 0, 1)
    rng = create_rng(seed)
    assignments = draw_assignments(
        rng,
        task_count,
        worker_count,
        category_count,
        skill_count,
        skills_per_task,
        skew,
        main_category_share=0.5,
    )
    worker = assignments.worker
    worker_count = assignments.worker_count
    talent = 1.9 - rng.gamma(4.0, 0.22, worker_count)
    merit = (
        talent[worker]
        + draw_expertise(rng, assignments)
        + draw_drift(rng, assignments, collapse_share)
    )
    employer, employer_bias = _draw_employers(rng, worker, rehire_share)
    steps = _THRESHOLDS.searchsorted(merit + employer_bias + rng.normal(0, _NOISE_STD, task_count))
    hourly_rate = np.exp(2.6 + 0.4 * talent + rng.normal(0, 0.4, worker_count)).round(2)[worker]
    hours = (0.5 + rng.lognormal(2.0, 1.0, task_count)).round(1)
    order = assignments.day.argsort()
    columns = {
        "worker_id": worker,
        "employer_id": employer,
        "category": assignments.category,
        "rating": steps / len(_THRESHOLDS),
        "day": assignments.day,
        "hours": hours,
        "hourly_rate": hourly_rate,
        "true_quality": _compute_expected_rating(merit),
    }
    coded_tasks = pl.DataFrame({name: values[order] for name, values in columns.items()})
    task_skills = build_skill_lists(assignments.skills[order], get_skill_names(skill_count))
    return build_log(
        coded_tasks.with_columns(skills=task_skills), get_category_names(category_count), scale
    )


def build_log(coded_tasks: pl.DataFrame, categories: list[str], scale: Scale) -> pl.DataFrame:
    """Convert `coded_tasks`, in time order, to a log with names, timestamps and `scale`.

    `coded_tasks` has integer ids, indices into `categories`, days and ratings on [0, 1].
    """
    start_microseconds = int(START_TIME.timestamp()) * 1_000_000
    microseconds = (pl.col("day") * MICROSECONDS_PER_DAY).cast(pl.Int64) + start_microseconds

    def rescale(name: str) -> pl.Expr:
        rescaled = pl.col(name) * float(scale.highest - scale.lowest) + scale.lowest
        return rescaled.clip(scale.lowest, scale.highest)

    return coded_tasks.select(
        task_id=pl.format("t{}", pl.int_range(1, pl.len() + 1)),
        worker_id=pl.format("w{}", pl.col("worker_id") + 1),
        employer_id=pl.format("e{}", pl.col("employer_id") + 1),
        category=pl.Series(categories).gather(coded_tasks["category"]),
        skills="skills",
        rating=rescale("rating"),
        completed_at=microseconds.cast(pl.Datetime("us", "UTC")),
        amount=(pl.col("hours") * pl.col("hourly_rate")).round(2),
        hours="hours",
        hourly_rate="hourly_rate",
        true_quality=rescale("true_quality"),
    )


def _draw_employers(rng: Generator, worker: Ints, rehire_share: float) -> tuple[Ints, Floats]:
    """Draw each task's employer, and that employer's bias about the task's worker."""
    task_count = len(worker)
    regular_count = _REGULAR_EMPLOYERS_PER_WORKER * (worker[-1] + 1)
    employer_count = max(task_count // 4, 100)
    regular_index = _REGULAR_EMPLOYERS_PER_WORKER * worker + (
        _REGULAR_EMPLOYERS_PER_WORKER * rng.random(task_count) ** 2
    ).astype(np.int64)
    is_rehire = rng.random(task_count) < rehire_share
    regular_employer = rng.integers(0, employer_count, regular_count)[regular_index]
    employer = np.where(is_rehire, regular_employer, rng.integers(0, employer_count, task_count))
    lasting_rapport = rng.normal(0, _RAPPORT_STD, regular_count)[regular_index]
    rapport = np.where(is_rehire, lasting_rapport, rng.normal(0, _RAPPORT_STD, task_count))
    return employer, rapport + rng.normal(0, _LENIENCY_STD, employer_count)[employer]


def _compute_expected_rating(merit: Floats) -> Floats:
    """Return the mean rating at `merit` over employers and noise, from a lookup table."""
    grid = np.arange(-12_000, 12_001) / 1000
    total_std = math.hypot(_LENIENCY_STD, _RAPPORT_STD, _NOISE_STD)
    expected: Floats = ndtr((grid[:, None] - _THRESHOLDS) / total_std).mean(axis=1)
    nearest: Ints = np.rint(1000 * (merit - grid[0])).astype(np.int64)
    return expected.take(nearest, mode="clip")
