from itertools import pairwise, product

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from scipy import integrate, optimize, special, stats

from renown_models.arrays import compute_offsets
from renown_models.kinds.hmm.emission import (
    COEFFICIENT_COUNT,
    STATISTIC_COUNT,
    compute_density,
    compute_expected_rating,
    fill_emission_coefficients,
    fill_rating_statistics,
)
from renown_models.kinds.hmm.insight import find_viterbi_path
from renown_models.kinds.hmm.likelihood import Chain, Observations, compute_log_likelihood
from renown_models.kinds.hmm.parameters import (
    BETA,
    CONSTRAINED,
    EXPONENTIAL,
    LOCATION,
    LOWEST,
    MULTINOMIAL,
    NORMAL,
    ORDERED,
    PERFECT,
    PRECISION,
    TRANSITION_SIZE,
    ChainShape,
)
from renown_models.kinds.hmm.training import (
    OptimizerSettings,
    compute_cross_validated_bic,
    fit_market_chain,
)
from renown_models.kinds.hmm.transition import fill_transition_probabilities

parametrize_families = pytest.mark.parametrize(
    ("transition", "emission"), list(product(range(3), range(3)))
)
AVERAGE_COVARIATES = np.eye(TRANSITION_SIZE)[0]


def build_random_chain(shape, seed=0):
    chain = Chain.from_vector(shape)
    chain.vector[:] = np.random.default_rng(seed).normal(0, 0.6, len(chain.vector))
    return chain


def build_observations_without_covariates(ratings, lengths):
    count = len(ratings)
    worker = np.arange(len(lengths)).repeat(lengths)
    x = np.zeros((count, 2))
    z = np.tile(AVERAGE_COVARIATES, (count, 1))
    return Observations(
        compute_offsets(np.array(lengths)), worker, ratings, np.ones(count), x, z, 0.0, False
    )


def build_random_observations(lengths):
    rng = np.random.default_rng(1)
    count = sum(lengths)
    observations = build_observations_without_covariates(
        np.clip(rng.uniform(-0.2, 1.3, count), 0, 1), lengths
    )
    observations.x[:] = rng.normal(size=observations.x.shape)
    observations.z[:, 1:] = rng.normal(size=(count, TRANSITION_SIZE - 1))
    return observations._replace(has_covariates=True)


def compute_transition_matrix(chain, z):
    probabilities = np.empty((chain.shape.states,) * 2)
    for source, row in enumerate(probabilities):
        fill_transition_probabilities(chain.shape.transition, chain.moves[source], source, z, row)
    return probabilities


def compute_densities(chain, rating, x=(0.0, 0.0)):
    family = chain.shape.emission
    statistics = np.empty(STATISTIC_COUNT)
    emission_coefficients = np.empty((chain.shape.states, COEFFICIENT_COUNT))
    fill_rating_statistics(rating, 0.0, True, statistics)
    for weights, coefficients in zip(chain.emissions, emission_coefficients, strict=True):
        fill_emission_coefficients(family, weights, tuple(x), True, coefficients)
    return np.array(
        [
            compute_density(family, coefficients, statistics)
            for coefficients in emission_coefficients
        ]
    )


@pytest.mark.parametrize(
    ("family", "inner"),
    [
        (BETA, stats.beta(np.e**2 * special.expit(0.5), np.e**2 * special.expit(-0.5))),
        (NORMAL, stats.truncate(stats.Normal(mu=special.expit(0.5), sigma=0.5 / np.e), 0, 1)),
        (EXPONENTIAL, stats.truncate(1 - stats.make_distribution(stats.expon)() / 1.5, 0, 1)),
    ],
)
def test_emissions_match_scipy(family, inner):
    chain = Chain.from_vector(ChainShape(1, MULTINOMIAL, family))
    chain.emissions[0, [LOWEST, PERFECT, LOCATION, PRECISION]] = np.log(0.2), np.log(2.8), 0.5, 2
    actual = [compute_densities(chain, rating)[0] for rating in (0.0, 0.3, 1.0)]
    assert actual == pytest.approx([0.05, inner.pdf(0.3) / 4, 0.7])
    assert compute_expected_rating(family, chain.emissions[0], (0.0, 0.0)) == pytest.approx(
        0.7 + inner.mean() / 4
    )


@pytest.mark.parametrize("family", range(3))
def test_an_emission_with_covariates_sums_to_one_and_has_its_quality_as_mean(family):
    chain = build_random_chain(ChainShape(1, MULTINOMIAL, family))
    x = (-1.5, 0.4)
    chain.emissions[0, PRECISION] = 2.0

    def compute_moment(power):
        inner = integrate.quad(lambda y: y**power * compute_densities(chain, y, x)[0], 0, 1)[0]
        return (
            inner
            + 0**power * compute_densities(chain, 0.0, x)[0]
            + compute_densities(chain, 1.0, x)[0]
        )

    assert [compute_moment(0), compute_moment(1)] == pytest.approx(
        [1, compute_expected_rating(family, chain.emissions[0], x)]
    )


def test_transitions_are_equations_13_to_15():
    z = np.array([1, 0.3, -1, 0.5, 2, 0.1, -0.7])
    transitions = build_random_chain(ChainShape(4, MULTINOMIAL, BETA)).moves
    actual = [
        compute_transition_matrix(build_random_chain(ChainShape(4, family, BETA)), z)
        for family in range(3)
    ]
    assert actual[MULTINOMIAL] == pytest.approx(
        special.softmax(transitions @ z * (1 - np.eye(4)), axis=1)
    )
    thresholds = np.column_stack([np.zeros(4), np.exp(transitions[:, 1:3, 0]).cumsum(axis=1)])
    ordered = np.diff(
        special.expit(thresholds - (transitions[:, 0] @ z)[:, None]), prepend=0, append=1
    )
    assert actual[ORDERED] == pytest.approx(ordered)
    forbidden_mass = np.tril(ordered, -1).sum(axis=1)
    assert actual[CONSTRAINED] == pytest.approx(np.triu(ordered) + np.diag(forbidden_mass))


@parametrize_families
def test_likelihood_and_viterbi_match_a_sum_over_every_path(transition, emission):
    chain = build_random_chain(ChainShape(3, transition, emission))
    observations = build_random_observations([6])
    emission_densities = [
        compute_densities(chain, y, x)
        for y, x in zip(observations.rating, observations.x, strict=True)
    ]
    transitions = [compute_transition_matrix(chain, z) for z in observations.z]
    probabilities = {
        path: np.prod([emission_densities[t][state] for t, state in enumerate(path)])
        * np.prod([transitions[t][pair] for t, pair in enumerate(pairwise(path))])
        for path in product([0], *[range(3)] * 5)
    }
    assert compute_log_likelihood(chain, observations)[0] == pytest.approx(
        np.log(sum(probabilities.values()))
    )
    assert tuple(find_viterbi_path(chain, observations)) == max(
        probabilities, key=probabilities.get
    )


def test_likelihood_and_viterbi_match_hmmlearn():
    chain = build_random_chain(ChainShape(4, MULTINOMIAL, EXPONENTIAL))
    lengths = [1, 300, 40, 2]
    chain.emissions[:, LOCATION] = 0
    symbols = np.random.default_rng(0).integers(3, size=(sum(lengths), 1))
    reference = CategoricalHMM(4)
    reference.startprob_ = np.eye(4)[0]
    reference.transmat_ = compute_transition_matrix(chain, AVERAGE_COVARIATES)
    reference.emissionprob_ = np.column_stack(
        [compute_densities(chain, y) for y in (0.0, 0.5, 1.0)]
    )
    observations = build_observations_without_covariates(symbols.ravel() / 2, lengths)
    assert compute_log_likelihood(chain, observations)[0] == pytest.approx(
        reference.score(symbols, lengths)
    )
    # Paths through three symbols can tie, so compare their probabilities.
    path = find_viterbi_path(chain, observations)
    is_transition = np.diff(observations.worker) == 0
    emission_log_probability = np.log(reference.emissionprob_[path, symbols.ravel()]).sum()
    transition_log_probability = np.log(
        reference.transmat_[path[:-1], path[1:]][is_transition]
    ).sum()
    assert emission_log_probability + transition_log_probability == pytest.approx(
        reference.decode(symbols, lengths)[0], rel=1e-12
    )


@parametrize_families
def test_gradients_match_finite_differences(transition, emission):
    chain = build_random_chain(ChainShape(4, transition, emission))
    observations = build_random_observations([1, 9, 5, 12])
    relevance = np.minimum(np.random.default_rng(2).uniform(0.2, 1.4, 27), 1)
    observations = observations._replace(relevance=relevance, resolution=0.1)
    numeric = optimize.approx_fprime(
        chain.vector,
        lambda vector: compute_log_likelihood(Chain.from_vector(chain.shape, vector), observations)[
            0
        ],
        1e-7,
    )
    assert compute_log_likelihood(chain, observations)[1] == pytest.approx(
        numeric, abs=2e-5, rel=1e-4
    )


@parametrize_families
def test_constant_covariate_fast_path_matches_general_path(transition, emission):
    chain = build_random_chain(ChainShape(3, transition, emission))
    lengths = [4, 1, 20]
    observations = build_observations_without_covariates(
        build_random_observations(lengths).rating, lengths
    )
    fast, general = (
        compute_log_likelihood(chain, observations._replace(has_covariates=flag))
        for flag in (False, True)
    )
    assert fast[0] == pytest.approx(general[0])
    assert fast[1] == pytest.approx(general[1])


def simulate_two_state_chain(worker_count=500, task_count=12):
    """Simulate good and poor states, where the first covariate of Z drives good to poor."""
    rng = np.random.default_rng(0)
    covariate = rng.normal(size=(worker_count, task_count))
    is_poor = np.zeros(worker_count, bool)
    ratings = []
    for t in range(task_count):
        inner = rng.beta(np.where(is_poor, 3, 8), np.where(is_poor, 7, 2))
        ratings.append(np.where(rng.random(worker_count) < np.where(is_poor, 0.05, 0.6), 1, inner))
        is_poor ^= rng.random(worker_count) < special.expit(
            np.where(is_poor, -1, -2 + covariate[:, t])
        )
    observations = build_observations_without_covariates(
        np.transpose(ratings).ravel(), [task_count] * worker_count
    )
    observations.z[:, 1] = covariate.ravel()
    return observations._replace(has_covariates=True)


def test_fitting_recovers_known_parameters():
    chain = fit_market_chain(
        simulate_two_state_chain(), ChainShape(2, MULTINOMIAL, BETA), OptimizerSettings(0, 3, 150)
    )
    assert special.expit(chain.emissions[:, PERFECT]) == pytest.approx([0.6, 0.05], abs=0.03)
    assert special.expit(chain.emissions[:, LOCATION]) == pytest.approx([0.8, 0.3], abs=0.02)
    assert np.exp(chain.emissions[:, PRECISION]) == pytest.approx([10, 10], rel=0.15)
    assert chain.moves[0, 1, :2] == pytest.approx([-2, 1], abs=0.15)
    assert chain.moves[1, 0, :2] == pytest.approx([-1, 0], abs=0.15)


def test_cross_validated_bic_picks_the_true_shape():
    observations = simulate_two_state_chain(200)
    fold = np.arange(200) % 2
    shapes = [(2, MULTINOMIAL, BETA), (4, MULTINOMIAL, BETA), (2, CONSTRAINED, BETA)]
    shapes.append((2, MULTINOMIAL, EXPONENTIAL))
    settings = OptimizerSettings(0, 2, 60)
    bic = [
        compute_cross_validated_bic(
            observations, [observations], ChainShape(*shape), fold, settings
        )
        for shape in shapes
    ]
    assert np.argmin(bic) == 0
