"""Expectation maximisation for the `lds`, on ragged sequences (equations 8 to 16)."""

import math
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.compiled import allocating_kernel, kernel
from renown_models.kinds.bounded import clamp
from renown_models.kinds.transfer.belief import condition_on_rating, predict_next_quality
from renown_models.kinds.transfer.parameters import (
    INITIAL_MEAN,
    INITIAL_VARIANCE,
    OBSERVATION_VARIANCE,
    PROCESS_VARIANCE,
    TRANSITION,
)

_MIN_VARIANCE = 1e-6
_MAX_TRANSITION = 1.5
_TOLERANCE = 1e-7  # log-likelihood gain per rating


class Sequences(NamedTuple):
    """Sequence s is `ratings[start[s]:start[s + 1]]`. None is empty."""

    start: Ints
    ratings: Floats


def fit_dynamics(sequences: Sequences, max_iterations: int) -> tuple[Floats, list[float]]:
    """Run at most `max_iterations` EM steps on `sequences`.

    Return the dynamics, and the log-likelihood before each step.
    """
    ratings = sequences.ratings
    variance = max(float(ratings.var()), 100 * _MIN_VARIANCE)
    dynamics = np.array([1.0, variance / 100, variance * 2 / 3, ratings.mean(), variance / 3])
    log_likelihoods: list[float] = []
    for _ in range(max_iterations):
        dynamics, log_likelihood = run_em_step(sequences, dynamics)
        log_likelihoods.append(log_likelihood)
        if len(log_likelihoods) > 1 and log_likelihoods[-1] - log_likelihoods[
            -2
        ] < _TOLERANCE * len(ratings):
            break
    return dynamics, log_likelihoods


@allocating_kernel
def run_em_step(sequences: Sequences, dynamics: Floats) -> tuple[Floats, float]:
    """Return the updated dynamics, and the log-likelihood of `sequences` under `dynamics`."""
    ratings = sequences.ratings
    sequence_count = len(sequences.start) - 1
    mean, variance, lag_covariance = np.empty((3, len(ratings)))
    log_likelihood = initial_sum = initial_square_sum = squared_error_sum = 0.0
    current_square_sum = next_square_sum = cross_sum = 0.0
    for sequence in range(sequence_count):
        first, end = sequences.start[sequence], sequences.start[sequence + 1]
        log_likelihood += smooth_sequence(
            ratings[first:end],
            dynamics,
            mean[first:end],
            variance[first:end],
            lag_covariance[first:end],
        )
        initial_sum += mean[first]
        initial_square_sum += variance[first] + mean[first] ** 2
        for t in range(first, end):
            squared_error_sum += (ratings[t] - mean[t]) ** 2 + variance[t]
        for t in range(first, end - 1):
            current_square_sum += variance[t] + mean[t] ** 2
            next_square_sum += variance[t + 1] + mean[t + 1] ** 2
            cross_sum += lag_covariance[t] + mean[t] * mean[t + 1]
    updated = dynamics.copy()
    transition_count = len(ratings) - sequence_count
    updated[INITIAL_MEAN] = initial_sum / sequence_count
    updated[INITIAL_VARIANCE] = max(
        initial_square_sum / sequence_count - (initial_sum / sequence_count) ** 2, _MIN_VARIANCE
    )
    updated[OBSERVATION_VARIANCE] = max(squared_error_sum / len(ratings), _MIN_VARIANCE)
    if transition_count:
        transition = clamp(cross_sum / current_square_sum, 0.0, _MAX_TRANSITION)
        updated[TRANSITION] = transition
        process_variance = (
            next_square_sum - 2.0 * transition * cross_sum + transition**2 * current_square_sum
        ) / transition_count
        updated[PROCESS_VARIANCE] = max(process_variance, _MIN_VARIANCE)
    return updated, log_likelihood


@kernel
def smooth_sequence(
    ratings: Floats, dynamics: Floats, mean: Floats, variance: Floats, lag_covariance: Floats
) -> float:
    """Run the Rauch-Tung-Striebel smoother on `ratings`, and return their log-likelihood.

    Writes the smoothed moments of each quality to `mean` and `variance`, and its covariance with
    the next quality to `lag_covariance`.
    """
    predicted_mean = dynamics[INITIAL_MEAN]
    predicted_variance = dynamics[INITIAL_VARIANCE]
    deviance = 0.0
    for t, rating in enumerate(ratings):
        innovation_variance = predicted_variance + dynamics[OBSERVATION_VARIANCE]
        deviance += (
            math.log(2.0 * math.pi * innovation_variance)
            + (rating - predicted_mean) ** 2 / innovation_variance
        )
        mean[t], variance[t] = condition_on_rating(
            predicted_mean, predicted_variance, rating, dynamics[OBSERVATION_VARIANCE]
        )
        predicted_mean, predicted_variance = predict_next_quality(mean[t], variance[t], dynamics)
    for t in range(len(ratings) - 2, -1, -1):
        predicted_mean, predicted_variance = predict_next_quality(mean[t], variance[t], dynamics)
        gain = dynamics[TRANSITION] * variance[t] / predicted_variance
        lag_covariance[t] = gain * variance[t + 1]
        mean[t] += gain * (mean[t + 1] - predicted_mean)
        variance[t] += gain**2 * (variance[t + 1] - predicted_variance)
    return -deviance / 2.0
