"""Fitting the `joint` model by penalized least squares on each next rating."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy.special import logit

from renown_models.arrays import Floats, Ints
from renown_models.compiled import kernel
from renown_models.history import History
from renown_models.kinds.joint.bases import estimate_bases
from renown_models.kinds.joint.filter import initialize_state
from renown_models.kinds.joint.observation import observe_tasks
from renown_models.kinds.joint.parameters import Parameters
from renown_models.kinds.joint.publication import MAX_MOVEMENT, step_general
from renown_models.kinds.joint.state import HEADER_SIZE, Record, get_header
from renown_models.model import Model
from renown_models.optimization import Prior, find_posterior_mode
from renown_models.scale import Scale

_FOLD_COUNT = 3
_MAX_BASE_TASKS = 400_000

# The slump's bounds leave a model that notices a worker who turns bad, even if the log has none.
GENERAL_PRIORS = {
    "prior_weight": Prior(0.05, 4, 100),
    "new_category_prior_weight": Prior(0.05, 1, 100),
    "early_experience_gain": Prior(0, 0.02, 0.3, 1.2),
    "late_experience_gain": Prior(0, 0.02, 0.3, 1.2),
    "base_coefficient": Prior(0, 0.8, 1.5),
    "base_decay": Prior(0.02, 0.15, 0.7),
    "lifetime_decay": Prior(0, 0.002, 0.02, 1.2),
    "slow_weight": Prior(0, 0.6, 10, 1),
    "fast_weight": Prior(0, 0.4, 50, 1),
    "fast_decay_days": Prior(0.1, 60, 10_000, 1.2),
    "failure_width": Prior(0.02, 0.3, 1, 1.2),
    "initial_slump_probability": Prior(1e-4, 0.01, 0.3),
    "slump_start_probability": Prior(1e-3, 0.003, 0.1),
    "slump_end_probability": Prior(1e-3, 0.05, 0.5),
    "slump_failure_rate": Prior(0.7, 0.8, 0.999),
    "usual_failure_coefficient": Prior(0, 0.7, 1.5),
    "slump_depth": Prior(0.5, 0.65, 0.99),
}
PRIVATE_PRIORS = {
    "private_slope": Prior(0.1, 5, 30),
    "private_share": Prior(0, 0.6, 1),
    "private_prior_weight": Prior(0.1, 2, 50),
}
COMPETENCY_PRIORS = {
    "category_prior_weight": Prior(0.3, 8, 60),
    "skill_prior_weight": Prior(0.3, 8, 60),
    "new_work_penalty": Prior(0.002, 0.02, 0.3),
}


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int = Field(0, ge=0, description="Seeds the sample of workers.")
    sample: int = Field(120_000, ge=1000, le=2_000_000, description="Most tasks to optimize on.")
    passes: int = Field(12, ge=1, le=1000, description="Most iterations of the optimizer.")
    recency: float = Field(
        3, ge=0, le=20, description="Log of the last task's weight to the first's."
    )
    private_group_size: int = Field(3, ge=1, le=20, description="Employers in a private group.")


def fit(history: History, options: Options, progress: Callable[[str, float], None]) -> Model:
    base_sample = history.sample_workers(max(_MAX_BASE_TASKS, options.sample), options.seed)
    sample = base_sample.sample_workers(options.sample, options.seed)
    progress("general score", 0.1)
    params = _fit_general(_estimate_bases(base_sample, options), sample, options)
    progress("categories and skills", 0.8)
    competency_sample = sample.sample_workers(max(len(sample) // 4, 5000), options.seed)
    params = _fit_competencies(params, competency_sample, options)
    progress("categories and skills", 1.0)
    numbers = {k: float(f"{v:.4g}") for k, v in params._asdict().items() if isinstance(v, float)}
    details: dict[str, Any] = {
        "fitted": True,
        "tasks": len(history),
        "workers": len(history.worker_ids),
    }
    details |= {
        "tasks_in_likelihood": len(sample),
        "options": options.model_dump(),
        "parameters": numbers,
    }
    categories, skills = map(
        history.get_names, (base_sample.tasks.category, base_sample.tasks.skills)
    )
    return Model("joint", history.scale, params, (), categories, skills, details=details)


def _estimate_bases(history: History, options: Options) -> Parameters:
    # A base follows the market's recent standard more closely than the other parameters do.
    params = estimate_bases(history, 2 * options.recency)
    return params._replace(private_group_size=options.private_group_size)


def _fit_general(params: Parameters, sample: History, options: Options) -> Parameters:
    # Bases always suit the tasks that they came from, so each worker gets those of other workers.
    observations = observe_tasks(params, sample.tasks, sample.worker_start)
    for fold in range(_FOLD_COUNT if len(params.keys) else 0):
        inside = sample.filter_rows(is_inside := sample.worker % _FOLD_COUNT == fold)
        outside = _estimate_bases(sample.filter_rows(~is_inside), options)
        observations[is_inside] = observe_tasks(outside, inside.tasks, inside.worker_start)
    scores, state = np.empty(len(sample)), np.empty(HEADER_SIZE)
    compare_public = _create_comparison(sample, sample.tasks.rating, options)

    def compute_residuals(candidate: Parameters) -> Floats:
        _fill_scores(candidate, observations, sample.worker_start, state, scores)
        if not candidate.private_share:
            return compare_public(scores)
        levels = logit(scores.clip(1e-6, 1 - 1e-6)) - logit(candidate.newcomer_mean)
        expected_private = candidate.private_mean + levels / candidate.private_slope
        return np.concatenate([compare_public(scores), compare_private(expected_private)])

    # Two typical ratings keep the moments of a tiny or constant log away from the bounds.
    ratings = np.append(sample.tasks.rating, [0.5, 1.0])
    mean, deviation = float(np.nanmean(ratings)), float(np.nanstd(ratings))
    threshold = Prior(0.05, np.clip(mean - 0.3 * deviation, 0.2, 0.65), 0.75)
    priors = GENERAL_PRIORS | {
        "newcomer_mean": Prior(0, mean, 1, 0.3),
        "failure_threshold": threshold,
    }
    fitted = _optimize(params._replace(private_share=0.0), priors, compute_residuals, options)
    if not observations["group_weight"].any():
        return fitted._replace(private_share=params.private_share, private_mean=0.85 * mean)
    compare_private = _create_comparison(sample, sample.tasks.private_rating, options)
    fitted = fitted._replace(private_mean=float(np.nanmean(sample.tasks.private_rating)))
    return _optimize(fitted, PRIVATE_PRIORS, compute_residuals, options)


def _fit_competencies(params: Parameters, sample: History, options: Options) -> Parameters:
    def predict(candidate: Parameters) -> Floats:
        return Model("joint", Scale(0, 1), candidate).predict(sample.tasks, sample.worker_start).T

    if len(params.keys):
        compare = _create_comparison(sample, sample.tasks.rating, options)
        params = _optimize(params, COMPETENCY_PRIORS, lambda p: compare(predict(p)[0]), options)
    # The squared error is the noise plus the variance of the estimate. Remove the second part.
    scores = predict(params)[0]
    weights = sample.weigh_by_time(options.recency) * ~np.isnan(sample.tasks.rating)
    error = weights @ np.nan_to_num(scores - sample.tasks.rating) ** 2 + 0.5
    dispersion = float(error / (weights @ (scores * (1 - scores)) + 1.0))
    _, low, high = predict(params._replace(dispersion=dispersion))
    variance = weights @ ((high - low) / 3.29) ** 2
    return params._replace(dispersion=float(dispersion * error / (error + variance)))


def _create_comparison(
    sample: History, ratings: Floats, options: Options
) -> Callable[[Floats], Floats]:
    """Return a function from forecasts to weighted, standardized errors. NaN `ratings` give 0."""
    is_rated, targets = ~np.isnan(ratings), np.nan_to_num(ratings)
    deviation = max(ratings[is_rated].std() if is_rated.any() else 0.0, 0.05)
    row_scale = is_rated * np.sqrt(sample.weigh_by_time(options.recency)) / deviation
    return lambda forecasts: (forecasts - targets) * row_scale


def _optimize(
    params: Parameters,
    priors: dict[str, Prior],
    compute: Callable[[Parameters], Floats],
    options: Options,
) -> Parameters:
    def apply_values(values: dict[str, Any]) -> Parameters:
        return params._replace(**values)

    return apply_values(
        find_posterior_mode(priors, lambda v: compute(apply_values(v)), options.passes)
    )


@kernel
def _fill_scores(
    params: Parameters, observations: Record, worker_start: Ints, state: Floats, scores: Floats
) -> None:
    """Write the general score before each task, giving every employer a full allowance."""
    for worker in range(len(worker_start) - 1):
        initialize_state(params, state)
        for row in range(worker_start[worker], worker_start[worker + 1]):
            scores[row] = get_header(state).score
            step_general(params, get_header(state), observations[row], MAX_MOVEMENT)
