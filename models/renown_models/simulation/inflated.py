"""A freelance market in which about 85% of ratings are perfect, and more each year.

A worker's latent merit on a task is talent plus aptitude plus drift, minus penalties for work
outside their main category and for unfamiliar work. An employer's impression adds leniency, rapport
and noise. The public rating discretizes the impression at thresholds that fall over time. The
private rating is linear in the impression, so few private ratings are perfect.
"""

import math

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import ndtr

from renown_models.arrays import Floats, Ints
from renown_models.scale import Scale
from renown_models.simulation import abuse, defaults
from renown_models.simulation.careers import (
    CATEGORIES_PER_FIELD,
    DURATION_DAYS,
    TaskAssignments,
    build_skill_lists,
    create_rng,
    draw_assignments,
    draw_drift,
    draw_expertise,
)
from renown_models.simulation.marketplace import FIVE_STARS, build_log
from renown_models.simulation.vocabulary import get_category_names, get_skill_names

_LENIENCY_STD = 0.45
_RAPPORT_STD = 0.3
_NOISE_STD = 0.65
_SAME_FIELD_PENALTY = 0.25
_OTHER_FIELD_PENALTY = 0.6
_NOVELTY_PENALTY = 0.4
# At the midpoint in time. The lowest are close together, as dissatisfied employers give one star.
_THRESHOLDS = np.array([-2.8, -2.55, -2.2, -1.6])
_INFLATION = 0.4  # decrease of the thresholds from the first day to the last
_REHIRE_SHARE = 0.2
_TASKS_PER_EMPLOYER = 3
_PRIVATE_SHARE = 0.8
_PRIVATE_NOISE_STD = 0.4
_PRIVATE_STEPS = 10


def simulate_inflated_market(
    task_count: int,
    worker_count: int,
    seed: int,
    *,
    category_count: int = defaults.CATEGORY_COUNT,
    skill_count: int = defaults.SKILL_COUNT,
    skills_per_task: int = defaults.SKILLS_PER_TASK,
    skew: float = defaults.ACTIVITY_SKEW,
    collapse_share: float = defaults.COLLAPSE_SHARE,
    scale: Scale = FIVE_STARS,
    private_scale: Scale | None = None,
    ring_count: int = 0,
    spiteful_count: int = 0,
) -> pl.DataFrame:
    """Return a log with the columns of the plain market in `marketplace`, and `true_merit`.

    The parameters up to `scale` are as for the plain market. `true_quality` rises with rating
    inflation, and the latent `true_merit` does not. With `private_scale`, 80% of tasks have a
    `private_rating`. With `ring_count` or `spiteful_count`, `planted` marks the dishonest raters'
    tasks. Ring tasks are in addition to `task_count`.
    """
    rng = create_rng(seed)
    assignments = draw_assignments(
        rng,
        task_count,
        worker_count,
        category_count,
        skill_count,
        skills_per_task,
        skew,
        main_category_share=0.7,
    )
    talent = 1.2 - rng.gamma(4.0, 0.3, assignments.worker_count)
    merit = (
        talent[assignments.worker]
        + draw_expertise(rng, assignments)
        + draw_drift(rng, assignments, collapse_share)
    )
    merit -= _compute_category_penalty(assignments) + _NOVELTY_PENALTY * _compute_novelty(
        assignments
    )
    employer, employer_bias = _draw_employers(rng, assignments.worker)
    impression = merit + employer_bias + rng.normal(0, _NOISE_STD, task_count)
    inflation = _INFLATION * (assignments.day / DURATION_DAYS - 0.5)
    hourly_rate = np.exp(3.0 + 0.3 * talent + rng.normal(0, 0.4, assignments.worker_count)).round(2)
    coded_tasks = pl.DataFrame(
        {
            "worker_id": assignments.worker,
            "employer_id": employer,
            "category": assignments.category,
            "skills": build_skill_lists(assignments.skills, get_skill_names(skill_count)),
            "rating": _THRESHOLDS.searchsorted(impression + inflation) / len(_THRESHOLDS),
            "private_rating": _draw_private_ratings(rng, impression),
            "day": assignments.day,
            "hours": (0.5 + rng.lognormal(2.0, 1.0, task_count)).round(1),
            "hourly_rate": hourly_rate[assignments.worker],
            "true_quality": _compute_expected_rating(merit + inflation),
            "true_merit": merit,
        }
    )
    if ring_count or spiteful_count:
        coded_tasks = abuse.inject_dishonest_raters(rng, coded_tasks, ring_count, spiteful_count)
    coded_tasks = coded_tasks.sort("day", maintain_order=True)
    log = build_log(coded_tasks, get_category_names(category_count), scale)
    if private_scale:
        private_ratings = private_scale.from_unit(coded_tasks["private_rating"].to_numpy()).round(9)
        clipped = private_ratings.clip(private_scale.lowest, private_scale.highest)
        log = log.with_columns(private_rating=pl.Series(clipped).fill_nan(None))
    return log.hstack(coded_tasks.select(pl.col("^(true_merit|planted)$")))


def _compute_category_penalty(assignments: TaskAssignments) -> Floats:
    is_same_field = (
        assignments.category // CATEGORIES_PER_FIELD
        == assignments.main_category // CATEGORIES_PER_FIELD
    )
    penalty = np.where(is_same_field, _SAME_FIELD_PENALTY, _OTHER_FIELD_PENALTY)
    return np.where(assignments.category == assignments.main_category, 0.0, penalty)


def _compute_novelty(assignments: TaskAssignments) -> Floats:
    """Return the mean of 1 / n over a task's category and skills, at the worker's n-th use."""
    names = np.column_stack([-1 - assignments.category, assignments.skills])
    names_per_task = names.shape[1]
    use_numbers = pl.DataFrame(
        {
            "worker": assignments.worker.repeat(names_per_task),
            "day": assignments.day.repeat(names_per_task),
            "name": names.ravel(),
        }
    ).select(pl.col("day").rank("ordinal").over("worker", "name"))
    novelty: Floats = (1 / use_numbers.to_numpy().reshape(names.shape)).mean(axis=1)
    return novelty


def _draw_employers(rng: Generator, worker: Ints) -> tuple[Ints, Floats]:
    """Draw each task's employer and their bias. Employer activity is log-normal."""
    task_count = len(worker)
    activity = rng.lognormal(0, 1.2, max(task_count // _TASKS_PER_EMPLOYER, 100))
    # A rehire repeats the employer of the previous row, which belongs to the same worker.
    is_first_hire = (rng.random(task_count) >= _REHIRE_SHARE) | (np.diff(worker, prepend=-1) != 0)
    hire_index = is_first_hire.cumsum() - 1
    employer = rng.choice(len(activity), task_count, p=activity / activity.sum())[hire_index]
    leniency = rng.normal(0, _LENIENCY_STD, len(activity))
    return employer, leniency[employer] + rng.normal(0, _RAPPORT_STD, task_count)[hire_index]


def _draw_private_ratings(rng: Generator, impression: Floats) -> Floats:
    satisfaction = 0.78 + 0.17 * (impression + rng.normal(0, _PRIVATE_NOISE_STD, len(impression)))
    rating = np.rint(_PRIVATE_STEPS * satisfaction.clip(0, 1)) / _PRIVATE_STEPS
    return np.where(rng.random(len(rating)) < _PRIVATE_SHARE, rating, np.nan)


def _compute_expected_rating(merit: Floats) -> Floats:
    total_std = math.hypot(_LENIENCY_STD, _RAPPORT_STD, _NOISE_STD)
    expected: Floats = ndtr((merit[:, None] - _THRESHOLDS) / total_std).mean(axis=1)
    return expected
