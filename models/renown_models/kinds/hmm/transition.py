"""Transitions between hidden states (equations 13 to 15).

`weights` has a row per target state for the transitions from `source`, and `z` holds a leading 1
and the covariates. The multinomial logit's reference is the self-transition. An ordered logit
stores its slopes in `weights[0]`, and in `weights[l, 0]` the log of the gap between thresholds l -
1 and l.
"""

import math

from renown_models.arrays import Floats
from renown_models.compiled import kernel
from renown_models.kinds.bounded import logistic
from renown_models.kinds.hmm.parameters import CONSTRAINED, MULTINOMIAL, TRANSITION_SIZE


@kernel
def fill_transition_probabilities(
    family: int, weights: Floats, source: int, z: Floats, probabilities: Floats
) -> None:
    """Write P(l | k) for k = `source` to `probabilities`. Λ is the logistic function.

    multinomial: exp(g_kl · z) / Σ_m exp(g_km · z), with g_kk = 0
    ordered: Λ(a_kl - g_k · z) - Λ(a_k,l-1 - g_k · z); constrained keeps the mass of l < k at k
    """
    state_count = len(probabilities)
    if family == MULTINOMIAL:
        total = 0.0
        for target in range(state_count):
            probabilities[target] = (
                1.0 if target == source else math.exp(_compute_logit(weights, target, z))
            )
            total += probabilities[target]
        for target in range(state_count):
            probabilities[target] /= total
        return
    threshold = -_compute_logit(weights, 0, z)
    previous_cumulative = 0.0
    for target in range(state_count - 1):
        if target:
            threshold += math.exp(weights[target, 0])
        is_forbidden = family == CONSTRAINED and target < source
        cumulative = 0.0 if is_forbidden else logistic(threshold)
        probabilities[target] = cumulative - previous_cumulative
        previous_cumulative = cumulative
    probabilities[state_count - 1] = 1.0 - previous_cumulative


@kernel
def add_transition_gradient(
    family: int,
    weights: Floats,
    source: int,
    z: Floats,
    probabilities: Floats,
    d_probabilities: Floats,
    gradient: Floats,
) -> None:
    """Add the gradient of `probabilities @ d_probabilities` by `weights` to `gradient`."""
    state_count = len(probabilities)
    if family == MULTINOMIAL:
        mean = 0.0
        for target in range(state_count):
            mean += probabilities[target] * d_probabilities[target]
        for target in range(state_count):
            if target != source:
                _add_logit_gradient(
                    gradient, target, z, probabilities[target] * (d_probabilities[target] - mean)
                )
        return
    upper_tail = d_thresholds = 0.0
    for target in range(state_count - 2, -1, -1):
        upper_tail += probabilities[target + 1]
        d_thresholds += (
            upper_tail
            * (1.0 - upper_tail)
            * (d_probabilities[target] - d_probabilities[target + 1])
        )
        if target:
            gradient[target, 0] += d_thresholds * math.exp(weights[target, 0])
    _add_logit_gradient(gradient, 0, z, -d_thresholds)


@kernel
def _compute_logit(weights: Floats, target: int, z: Floats) -> float:
    """Return `weights[target] @ z`."""
    total = 0.0
    for i in range(TRANSITION_SIZE):
        total += weights[target, i] * z[i]
    return total


@kernel
def _add_logit_gradient(gradient: Floats, target: int, z: Floats, factor: float) -> None:
    for i in range(TRANSITION_SIZE):
        gradient[target, i] += factor * z[i]
