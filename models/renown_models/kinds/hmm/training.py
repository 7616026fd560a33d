"""Fitting chains by L-BFGS from seeded starts, and choosing their shape (appendices B and C.5)."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from renown_models.arrays import Floats, Ints
from renown_models.kinds.hmm.emission import END_TOLERANCE
from renown_models.kinds.hmm.likelihood import Chain, Observations, compute_log_likelihood
from renown_models.kinds.hmm.parameters import (
    CONSTRAINED,
    EXPONENTIAL,
    LOCATION,
    LOCATION_SLOPES,
    LOWEST,
    MASS_SLOPES,
    MULTINOMIAL,
    PERFECT,
    PRECISION,
    ChainShape,
)

_TRIAL_ITERATIONS = 15  # per starting point; only the best is optimized further
_MARKET_PRIOR_STD = 3.0  # of the market's parameters about their initial values
_COMPETENCY_PRIOR_STD = 0.2  # of a competency's parameters about the market's


class OptimizerSettings(NamedTuple):
    seed: int
    restarts: int
    iterations: int


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Apply `function` to `items` in parallel, preserving order. Kernels release the GIL."""
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def fit_market_chain(
    observations: Observations, shape: ChainShape, settings: OptimizerSettings
) -> Chain:
    """Fit one chain of `shape` to all `observations`, from `settings.restarts` starting points."""
    prior_mean = _build_initial_chain(observations, shape, 0)
    rng = np.random.default_rng([settings.seed, *shape])
    free_mask = _build_free_mask(observations, shape)
    starts = [prior_mean.vector] + [
        _build_initial_chain(observations, shape, restart).vector
        + free_mask * rng.normal(0, _build_bounds(shape) / 16)
        for restart in range(1, settings.restarts)
    ]
    trial_iterations = min(_TRIAL_ITERATIONS, settings.iterations)
    trials = map_in_threads(
        lambda start: _optimize_chain(
            observations, prior_mean, _MARKET_PRIOR_STD, start, trial_iterations
        ),
        starts,
    )
    best = min(trials, key=lambda trial: trial[0])[1]
    return _optimize_chain(
        observations, prior_mean, _MARKET_PRIOR_STD, best.vector, settings.iterations
    )[1]


def fit_competency_chain(
    observations: Observations, market: Chain, settings: OptimizerSettings
) -> Chain:
    """Fit a chain to one competency's `observations`, with a prior centred on `market`."""
    return _optimize_chain(
        observations, market, _COMPETENCY_PRIOR_STD, market.vector, settings.iterations // 3 + 1
    )[1]


def compute_cross_validated_bic(
    market: Observations,
    competencies: Sequence[Observations],
    shape: ChainShape,
    fold: Ints,
    settings: OptimizerSettings,
) -> Floats:
    """Return the BIC of `shape` on held-out workers, for each of `competencies`.

    `market` holds all observations, and `fold` each worker's fold number.
    """
    held_out_likelihood = np.zeros(len(competencies))
    for test_fold in np.unique(fold):
        chain = fit_market_chain(market.where(fold[market.worker] != test_fold), shape, settings)

        def evaluate_fold(
            observations: Observations, chain: Chain = chain, test_fold: int = test_fold
        ) -> float:
            is_test = fold[observations.worker] == test_fold
            fitted_chain = fit_competency_chain(observations.where(~is_test), chain, settings)
            return compute_log_likelihood(fitted_chain, observations.where(is_test))[0]

        held_out_likelihood += map_in_threads(evaluate_fold, competencies)
    task_counts = np.array([observations.relevance.sum() for observations in competencies])
    return np.asarray(
        _build_free_mask(market, shape).sum() * np.log1p(task_counts) - 2 * held_out_likelihood
    )


def _optimize_chain(
    observations: Observations, prior_mean: Chain, prior_std: float, start: Floats, iterations: int
) -> tuple[float, Chain]:
    """Return the loss and chain at a posterior mode, under a normal prior about `prior_mean`."""
    task_count = 1.0 + observations.relevance.sum()

    def compute_loss(vector: Floats) -> tuple[float, Floats]:
        value, gradient = compute_log_likelihood(
            Chain.from_vector(prior_mean.shape, vector), observations
        )
        prior_gradient = (vector - prior_mean.vector) / prior_std**2
        penalty = float(prior_gradient @ (vector - prior_mean.vector)) / 2
        return (penalty - value) / task_count, (prior_gradient - gradient) / task_count

    bounds = _build_bounds(prior_mean.shape)
    result = optimize.minimize(
        compute_loss,
        np.clip(start, -bounds, bounds),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(-bounds, bounds),
        options={"maxiter": iterations, "maxcor": 30, "ftol": 1e-7},
    )
    return result.fun, Chain.from_vector(prior_mean.shape, result.x)


def _build_bounds(shape: ChainShape) -> Floats:
    """Return bounds that keep every density and probability finite for all covariates."""
    bounds = Chain.from_vector(shape)
    bounds.vector[:] = 3.0
    bounds.emissions[:, :MASS_SLOPES] = bounds.moves[:, :, 0] = 12.0
    bounds.emissions[:, PRECISION] = 9.0
    return bounds.vector


def _build_free_mask(observations: Observations, shape: ChainShape) -> Floats:
    """Return a vector with 1 for each parameter that the likelihood depends on."""
    free = Chain.from_vector(shape)
    state_indices = np.arange(shape.states)
    x = observations.x.any(axis=0)
    z = observations.z.any(axis=0)
    free.emissions[:, :MASS_SLOPES] = 1
    free.emissions[:, PRECISION] = shape.emission != EXPONENTIAL
    free.emissions[:, MASS_SLOPES:LOCATION_SLOPES] = free.emissions[:, LOCATION_SLOPES:] = x
    if shape.transition == MULTINOMIAL:
        free.moves[:] = z
        free.moves[state_indices, state_indices] = 0
    else:
        sources = state_indices[:-1] if shape.transition == CONSTRAINED else state_indices
        for source in sources:
            free.moves[source, 0] = z
            first_gap = source + 1 if shape.transition == CONSTRAINED else 1
            free.moves[source, first_gap:-1, 0] = 1
    return free.vector


def _build_initial_chain(observations: Observations, shape: ChainShape, restart: int) -> Chain:
    """Return a chain of persistent states, spaced around the mean rating of `observations`."""
    chain = Chain.from_vector(shape)
    ratings = observations.rating
    state_count = shape.states
    is_lowest = ratings <= END_TOLERANCE
    is_perfect = ratings >= 1 - END_TOLERANCE
    inner = np.append(ratings[~is_lowest & ~is_perfect], [0.25, 0.75])
    offsets = np.linspace(-1, 1, state_count)
    if shape.transition == MULTINOMIAL:
        # Every sequence starts in state 0. Restart 0 puts the median state there; others rotate.
        offsets = np.roll(offsets, -(state_count // 2 + restart))
        chain.moves[:, :, 0] = -3.0 * (1 - np.eye(state_count))
        chain.moves[0, 1:, 0] = -1.0
    else:
        chain.moves[:, 1:-1, 0] = np.log(4.0)
        chain.moves[:, 0, 0] = np.minimum(4.0 * np.arange(state_count) - 2.0, 12.0)
    chain.emissions[:, LOWEST] = np.log((is_lowest.sum() + 0.5) / len(inner)) - offsets
    chain.emissions[:, PERFECT] = np.log((is_perfect.sum() + 0.5) / len(inner)) + offsets
    chain.emissions[:, LOCATION] = special.logit(inner.mean()) + offsets / 2
    if shape.emission != EXPONENTIAL:
        chain.emissions[:, PRECISION] = np.log(inner.mean() * (1 - inner.mean()) / inner.var())
    return chain
