"""The belief about a worker's quality on their next task in a category (sections 4.2 and 4.4).

Every kind runs the Kalman filter. The bucket kinds use it only for their interval: their own
posterior assumes a fixed prior and a constant quality, and underestimates the variance.
"""

import math

from renown_models.arrays import Floats
from renown_models.compiled import kernel
from renown_models.kinds.bounded import clamp, logit
from renown_models.kinds.transfer.parameters import (
    BUCKETS,
    COUNT,
    INITIAL_MEAN,
    INITIAL_VARIANCE,
    LIFT,
    MEAN,
    OBSERVATION_VARIANCE,
    PROCESS_VARIANCE,
    QUALITY,
    ROW,
    TRANSITION,
    VARIANCE,
    Parameters,
)
from renown_models.kinds.transfer.sampling import draw_gamma, draw_normal
from renown_models.names import hash_integer

# Scaling a rating to [0, 1] must not round it over the edge of its bucket.
EDGE_TOLERANCE = 1e-9


@kernel
def condition_on_rating(
    mean: float, variance: float, rating: float, noise: float
) -> tuple[float, float]:
    """Return `mean` and `variance` (p) after observing `rating` (y) with variance `noise` (r).

    K = p / (p + r),   mean ← mean + K (y - mean),   p ← K r
    """
    gain = variance / (variance + noise)
    return mean + gain * (rating - mean), gain * noise


@kernel
def predict_next_quality(mean: float, variance: float, dynamics: Floats) -> tuple[float, float]:
    """Return `mean` and `variance` (p) one task later, under one row of `dynamics`.

    mean ← a mean,   p ← a² p + g
    """
    return dynamics[TRANSITION] * mean, dynamics[TRANSITION] ** 2 * variance + dynamics[
        PROCESS_VARIANCE
    ]


@kernel
def get_belief_size(parameters: Parameters) -> int:
    """Return the length of one belief vector under `parameters`."""
    return BUCKETS + len(parameters.bucket_prior)


@kernel
def get_prior_quality(parameters: Parameters, row: int) -> float:
    """Return the quality of a worker with no task in the category at `row` of `parameters`."""
    if len(parameters.bucket_prior):
        return _compute_dirichlet_mean(parameters.bucket_prior, parameters.bucket_values)
    return float(parameters.dynamics[row, INITIAL_MEAN])


@kernel
def init_belief(parameters: Parameters, belief: Floats, row: int) -> None:
    """Fill `belief` with the prior of the category at `row` of `parameters`."""
    belief[ROW] = row
    belief[COUNT] = 0.0
    belief[LIFT] = 0.0
    belief[MEAN] = parameters.dynamics[row, INITIAL_MEAN]
    belief[VARIANCE] = parameters.dynamics[row, INITIAL_VARIANCE]
    belief[QUALITY] = get_prior_quality(parameters, row)
    for bucket, weight in enumerate(parameters.bucket_prior):
        belief[BUCKETS + bucket] = weight


@kernel
def update_belief(parameters: Parameters, belief: Floats, rating: float) -> None:
    """Update `belief` in place with `rating`, on [0, 1].

    Runs a Kalman step, increments the rating's bucket, and sets lift = logit q - logit prior.
    """
    row = int(belief[ROW])
    dynamics = parameters.dynamics[row]
    mean, variance = condition_on_rating(
        belief[MEAN], belief[VARIANCE], rating, dynamics[OBSERVATION_VARIANCE]
    )
    belief[MEAN], belief[VARIANCE] = predict_next_quality(mean, variance, dynamics)
    belief[COUNT] += 1.0
    quality = belief[MEAN]
    if len(parameters.bucket_prior):
        bucket = 0
        for edge in parameters.bucket_edges:
            bucket += rating > edge + EDGE_TOLERANCE
        belief[BUCKETS + bucket] += 1.0
        quality = _compute_dirichlet_mean(belief[BUCKETS:], parameters.bucket_values)
    if parameters.draws:
        quality, log_odds = _estimate_by_sampling(parameters, belief)
    else:
        log_odds = logit(quality, parameters.clip)
    belief[QUALITY] = quality
    belief[LIFT] = log_odds - logit(get_prior_quality(parameters, row), parameters.clip)


@kernel
def _compute_dirichlet_mean(weights: Floats, values: Floats) -> float:
    """q = Σ_k v_k w_k / Σ_k w_k"""
    total_weight = weighted_sum = 0.0
    for bucket, value in enumerate(values):
        total_weight += weights[bucket]
        weighted_sum += weights[bucket] * value
    return weighted_sum / total_weight


@kernel
def _estimate_by_sampling(parameters: Parameters, belief: Floats) -> tuple[float, float]:
    """Return the mean of seeded draws of the quality, and the mean of their logits."""
    key = hash_integer(hash_integer(parameters.seed + 1) + int(belief[ROW]))
    key = hash_integer(hash_integer(key + int(belief[COUNT])) + int(belief[MEAN] * 2.0**30)) >> 1
    quality_sum = log_odds_sum = 0.0
    for _ in range(parameters.draws):
        quality, key = _draw_quality(parameters, belief, key)
        quality_sum += quality
        log_odds_sum += logit(quality, parameters.clip)
    return quality_sum / parameters.draws, log_odds_sum / parameters.draws


@kernel
def _draw_quality(parameters: Parameters, belief: Floats, key: int) -> tuple[float, int]:
    if not len(parameters.bucket_prior):
        deviate, key = draw_normal(key)
        return clamp(belief[MEAN] + deviate * math.sqrt(belief[VARIANCE]), 0.0, 1.0), key
    total = quality = 0.0
    for bucket, value in enumerate(parameters.bucket_values):
        weight, key = draw_gamma(belief[BUCKETS + bucket], key)
        total += weight
        quality += weight * value
    return quality / total, key
