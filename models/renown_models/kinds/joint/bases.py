"""Estimating each category's and skill's base: how far its ratings lie from the market's mean."""

from typing import cast

import numpy as np
import polars as pl

from renown_models.arrays import Floats, Ints
from renown_models.competencies import CATEGORY, SKILL, make_key
from renown_models.history import History
from renown_models.kinds.joint.parameters import Parameters
from renown_models.names import NO_NAME

_ITERATION_COUNT = 6
# Ridge penalties, in ratings.
_WORKER_PENALTY = 3.0
_COMPETENCY_PENALTY = 30.0


def estimate_bases(history: History, recency: float) -> Parameters:
    """Return the built-in parameters, with the bases and the usual amounts of `history`."""
    tasks, worker = history.tasks, history.worker
    weights = np.where(np.isnan(tasks.rating), 0.0, history.weigh_by_time(recency))
    ratings = np.nan_to_num(tasks.rating)
    ratings -= weights @ ratings / max(weights.sum(), 1e-9)
    categories, category = np.unique(tasks.category, return_inverse=True)
    category_bases = np.zeros(len(categories))
    for _ in range(_ITERATION_COUNT):
        effects = _shrink_means(
            worker, ratings - category_bases[category], weights, _WORKER_PENALTY
        )
        residuals = ratings - effects[worker]
        category_bases = _shrink_means(category, residuals, weights, _COMPETENCY_PENALTY)

    # A skill's base is that of the categories that it occurs with, plus its own residual.
    skills, skill = np.unique(tasks.skills, return_inverse=True)
    rows = np.arange(len(history)).repeat(np.diff(tasks.skill_start))
    inherited = category_bases[category[rows]]
    skill_bases = _shrink_means(skill, inherited, weights[rows], 1e-9)
    skill_bases += _shrink_means(
        skill, residuals[rows] - inherited, weights[rows], _COMPETENCY_PENALTY
    )

    paid = pl.DataFrame({"category": category, "amount": tasks.amount}).filter(tasks.amount > 0)
    usual_amount = cast(float, paid["amount"].median() or 0.0)
    usual_amounts = np.full(len(categories) + len(skills), usual_amount)
    common = paid.filter(pl.len().over("category") >= 30).group_by("category").median()
    usual_amounts[common["category"]] = common["amount"]

    keys = np.concatenate([make_key(CATEGORY, categories), make_key(SKILL, skills)])
    order = keys.argsort()
    order = order[keys[order] != make_key(CATEGORY, NO_NAME)]
    return Parameters(
        usual_amount=usual_amount,
        keys=keys[order],
        bases=np.concatenate([category_bases, skill_bases])[order],
        rating_counts=np.concatenate([np.bincount(category), np.bincount(skill)])[order] * 1.0,
        usual_amounts=usual_amounts[order],
    )


def _shrink_means(groups: Ints, values: Floats, weights: Floats, penalty: float) -> Floats:
    means: Floats = np.bincount(groups, weights * values) / (np.bincount(groups, weights) + penalty)
    return means
