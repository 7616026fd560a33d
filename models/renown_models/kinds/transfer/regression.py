"""The transfer regressions (equations 17 and 21): each rating on the state before it.

A pooled regression over all categories is fitted first. Each category's regression is shrunk
towards it, which regularizes rare categories and rare pairs of categories.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from renown_models.arrays import Floats, Ints, compute_offsets
from renown_models.compiled import kernel
from renown_models.history import History
from renown_models.kinds.transfer.belief import get_belief_size
from renown_models.kinds.transfer.filter import (
    apply_task,
    fill_terms,
    get_buffer_sizes,
    initialize_state,
)
from renown_models.kinds.transfer.parameters import (
    BELIEFS_END,
    CATEGORY_MEAN,
    HEADER_SIZE,
    INTERCEPT,
    LIFT,
    OTHER_CATEGORIES,
    ROW,
    TERMS,
    Parameters,
)
from renown_models.tasks import Tasks

_MIN_PAIR_TASKS = 20
_MAX_SOURCES = 64
_POOLED_PRIOR_STD = 1.0
_INTERCEPT_PRIOR_STD = 0.5
_MAX_NEWTON_STEPS = 50


class RegressionSettings(NamedTuple):
    """`prior_std` is the prior standard deviation of category coefficients about pooled ones."""

    on_logits: bool
    clip: float
    prior_std: float


class _Design(NamedTuple):
    """Each task's terms for its category and as a typical task, and the other categories' lifts."""

    terms: Floats
    typical_terms: Floats
    lift_start: Ints
    source: Ints
    lift: Floats


def fit_transfer(
    parameters: Parameters,
    history: History,
    targets: Ints,
    settings: RegressionSettings,
    progress: Callable[[float], None],
) -> Parameters:
    """Return `parameters` with transfer coefficients fitted on `history`.

    `targets` holds each task's row in the parameter tables. `progress` receives the completed
    fraction.
    """
    design = _build_design(parameters, history, targets)
    ratings = history.tasks.rating
    category_count = len(parameters.categories)
    row_count = len(parameters.coefficients)
    lifts = sparse.csr_array(
        (design.lift, design.source, design.lift_start), (len(history), row_count)
    )
    prior_mean = np.zeros(len(TERMS))
    prior_std = np.full(len(TERMS), _POOLED_PRIOR_STD)
    prior_mean[INTERCEPT] = special.logit(np.clip(ratings.mean(), settings.clip, 1 - settings.clip))
    values, errors = np.zeros((2, row_count, len(TERMS)))
    values[-1], errors[-1] = fit_regression(
        design.typical_terms, ratings, prior_mean, prior_std, settings
    )
    has_category = targets < category_count
    pooled, pooled_errors = fit_regression(
        design.terms[has_category], ratings[has_category], prior_mean, prior_std, settings
    )
    pairs, pair_values, pair_errors = [], [], []
    for target in range(category_count):
        progress(target / category_count)
        task_indices = np.flatnonzero(targets == target)
        sources, category_values, category_errors = _fit_category_regression(
            design.terms[task_indices], lifts[task_indices], ratings[task_indices], pooled, settings
        )
        values[target], errors[target] = (
            category_values[: len(TERMS)],
            category_errors[: len(TERMS)],
        )
        pairs += (target * row_count + sources).tolist()
        pair_values += category_values[len(TERMS) :].tolist()
        pair_errors += category_errors[len(TERMS) :].tolist()
    errors[:-1, CATEGORY_MEAN] = pooled_errors[CATEGORY_MEAN]
    return parameters._replace(
        mean_quality=_compute_mean_quality(parameters, design, targets),
        coefficients=values,
        coefficient_errors=errors,
        pairs=np.array(pairs, np.int64),
        pair_coefficients=np.array(pair_values),
        pair_errors=np.array(pair_errors),
    )


def fit_regression(
    terms: Floats,
    ratings: Floats,
    prior_mean: Floats,
    prior_std: Floats,
    settings: RegressionSettings,
) -> tuple[Floats, Floats]:
    """Regress `ratings` on `terms`, and return the coefficients and their standard errors.

    The coefficients have independent normal priors with `prior_mean` and `prior_std`.
    """
    observed = ratings
    if settings.on_logits:
        observed = special.logit(np.clip(ratings, settings.clip, 1 - settings.clip))
    coefficients = prior_mean.copy()
    precision = np.diag(prior_std**-2.0)
    for _ in range(_MAX_NEWTON_STEPS):
        expected = terms @ coefficients
        slope = np.ones(len(ratings))
        if not settings.on_logits:
            expected = special.expit(expected)
            slope = expected * (1 - expected)
        residuals = observed - expected
        # One pseudo-observation of maximal dispersion keeps a tiny sample's dispersion above zero.
        dispersion = (residuals @ residuals + 0.25) / (slope.sum() + 0.25)
        hessian = (terms.T * slope) @ terms / dispersion + precision
        gradient = terms.T @ residuals / dispersion - precision @ (coefficients - prior_mean)
        newton_step = np.linalg.solve(hessian, gradient)
        max_change = np.abs(newton_step).max()
        coefficients += newton_step / max(1.0, max_change)
        if max_change < 1e-8:
            break
    return coefficients, np.sqrt(np.diag(np.linalg.inv(hessian)))


def _fit_category_regression(
    terms: Floats,
    lifts: sparse.csr_array,
    ratings: Floats,
    pooled: Floats,
    settings: RegressionSettings,
) -> tuple[Ints, Floats, Floats]:
    """Return the sources with separate coefficients, the coefficients and their errors.

    The coefficients of those sources follow the coefficients of `terms`.
    """
    support = np.bincount(lifts.indices, minlength=lifts.shape[1])
    most_frequent = np.argsort(-support, kind="stable")[:_MAX_SOURCES]
    sources = np.sort(most_frequent[support[most_frequent] >= _MIN_PAIR_TASKS])
    terms = np.hstack([terms, lifts[:, sources].toarray()])
    terms[:, OTHER_CATEGORIES] -= terms[:, len(TERMS) :].sum(axis=1)
    prior_mean = np.append(pooled, np.full(len(sources), pooled[OTHER_CATEGORIES]))
    prior_std = np.full(len(prior_mean), settings.prior_std)
    prior_std[INTERCEPT] = max(_INTERCEPT_PRIOR_STD, settings.prior_std)
    # The category mean is constant within a category, so only the pooled fit identifies it.
    prior_std[CATEGORY_MEAN] = 1e-6
    return sources, *fit_regression(terms, ratings, prior_mean, prior_std, settings)


def _compute_mean_quality(parameters: Parameters, design: _Design, targets: Ints) -> Floats:
    """Return each category's quality at its mean lift, where equation 26 is evaluated."""
    row_count = len(parameters.coefficients)
    lifts = np.bincount(design.source, design.lift, row_count) / len(targets)
    prior = np.clip(parameters.mean_quality, parameters.clip, 1 - parameters.clip)
    return np.asarray(special.expit(special.logit(prior) + lifts))


def _build_design(parameters: Parameters, history: History, targets: Ints) -> _Design:
    has_category = targets < len(parameters.categories)
    is_new = np.zeros(len(history), np.int64)
    is_new[np.unique(history.worker * (targets.max() + 1) + targets, return_index=True)[1]] = 1
    cumulative_beliefs = compute_offsets(is_new * has_category)
    belief_counts = (
        cumulative_beliefs[:-1] - cumulative_beliefs[history.worker_start[history.worker]]
    )
    lift_start = compute_offsets((belief_counts - 1 + is_new) * has_category)
    terms, typical_terms = np.empty((2, len(history), len(TERMS)))
    lift_count = lift_start[-1]
    design = _Design(
        terms, typical_terms, lift_start, np.empty(lift_count, np.int64), np.empty(lift_count)
    )
    state = np.empty(get_buffer_sizes(parameters)[0])
    _fill_design(parameters, history.tasks, history.worker_start, targets, state, design)
    return design


@kernel
def _fill_design(
    parameters: Parameters,
    tasks: Tasks,
    worker_start: Ints,
    targets: Ints,
    state: Floats,
    design: _Design,
) -> None:
    category_count = len(parameters.categories)
    belief_length = get_belief_size(parameters)
    for worker in range(len(worker_start) - 1):
        state_size = initialize_state(parameters, state)
        for row in range(worker_start[worker], worker_start[worker + 1]):
            target = targets[row]
            employer = tasks.employer[row]
            lift_index = design.lift_start[row]
            fill_terms(parameters, state, state_size, target, employer, design.terms[row])
            fill_terms(
                parameters, state, state_size, category_count, employer, design.typical_terms[row]
            )
            for offset in range(
                HEADER_SIZE + belief_length, int(state[BELIEFS_END]), belief_length
            ):
                if target != category_count and state[offset + ROW] != target:
                    design.source[lift_index] = state[offset + ROW]
                    design.lift[lift_index] = state[offset + LIFT]
                    lift_index += 1
            state_size = apply_task(parameters, state, state_size, tasks, row, state[:0])
