"""One competency's step, which the live filter and fitting share.

A task of `relevance` r counts as r of a step: the belief moves that share of the way to its
posterior, and that share of it makes a transition. At r = 1 this is the forward algorithm.
"""

from renown_models.arrays import Floats
from renown_models.compiled import kernel
from renown_models.kinds.hmm.emission import (
    COEFFICIENT_COUNT,
    Pair,
    compute_density,
    fill_emission_coefficients,
)
from renown_models.kinds.hmm.transition import fill_transition_probabilities


@kernel
def fill_emission_table(
    family: int,
    emissions: Floats,
    state_count: int,
    x: Pair,
    with_inner: bool,
    emission_coefficients: Floats,
) -> None:
    """Write each state's emission coefficients at covariates `x` to `emission_coefficients`.

    The states are concatenated. `with_inner` also computes the density between the scale's ends.
    """
    for state in range(state_count):
        fill_emission_coefficients(
            family,
            emissions[state],
            x,
            with_inner,
            emission_coefficients[state * COEFFICIENT_COUNT :],
        )


@kernel
def fill_transition_matrix(
    family: int, transition_weights: Floats, state_count: int, z: Floats, matrix: Floats
) -> None:
    """Write the transition matrix at covariates `z` to `matrix`, in row-major order."""
    for source in range(state_count):
        row = matrix[source * state_count : (source + 1) * state_count]
        fill_transition_probabilities(family, transition_weights[source], source, z, row)


@kernel
def condition_on_rating(
    family: int,
    emission_coefficients: Floats,
    statistics: Floats,
    relevance: float,
    belief: Floats,
    likelihood_ratios: Floats,
) -> float:
    """Update `belief` in place with a rating's `statistics`, and return its predictive density.

    b_k ← b_k (1 - r + r f_k / Σ_l b_l f_l), where r is `relevance` and f_k is state k's density of
    the rating. `likelihood_ratios` receives f_k divided by the predictive density.
    """
    predictive_density = 0.0
    for state in range(len(belief)):
        likelihood_ratios[state] = compute_density(
            family, emission_coefficients[state * COEFFICIENT_COUNT :], statistics
        )
        predictive_density += belief[state] * likelihood_ratios[state]
    for state in range(len(belief)):
        likelihood_ratios[state] /= predictive_density
        belief[state] *= 1.0 - relevance + relevance * likelihood_ratios[state]
    return predictive_density


@kernel
def predict_next_state(matrix: Floats, relevance: float, belief: Floats, predicted: Floats) -> None:
    """Write `belief` (b) after a transition by `matrix` (P) at `relevance` (r) to `predicted`.

    predicted = (1 - r) b + r b P
    """
    state_count = len(belief)
    for target in range(state_count):
        inflow = 0.0
        for source in range(state_count):
            inflow += belief[source] * matrix[source * state_count + target]
        predicted[target] = (1.0 - relevance) * belief[target] + relevance * inflow
