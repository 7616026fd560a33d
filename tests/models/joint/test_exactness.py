"""The filter against closed forms, pykalman, hmmlearn and the quantiles of a Beta distribution."""

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from pykalman import KalmanFilter
from scipy.stats import beta

from renown_models.kinds.bounded import compute_arcsine_interval
from renown_models.kinds.joint.general import BASE_FAILURE_RATE, FAST_DECAY, SLOW_DECAY
from renown_models.kinds.joint.state import HEADER, HEADER_SIZE
from renown_models.tasks import build_questions
from tests.models.joint.helpers import (
    create_career,
    create_model,
    get_bounds,
    score_career,
    score_path,
)

NO_SLUMPS = {"initial_slump_probability": 0.0, "slump_start_probability": 0.0}
NO_DECAY = {"lifetime_decay": 0.0, "slow_weight": 0.0, "fast_weight": 0.0}


def trace_stages(model, tasks):
    no_rows = np.zeros(len(tasks.day), bool)
    return {
        s.cause: s.value for s in model.trace_score(tasks, build_questions([""], [[]]), no_rows)
    }


@pytest.mark.parametrize("seed", range(3))
def test_without_decay_or_slumps_the_score_is_a_kalman_filters_mean(seed):
    ratings = np.random.default_rng(seed).random(60)
    model = create_model(**NO_SLUMPS, **NO_DECAY, prior_weight=2.0, newcomer_mean=0.6)
    reference = KalmanFilter(
        transition_covariance=0, observation_covariance=2, initial_state_mean=0.6
    )
    expected = reference.filter(ratings)[0].ravel()
    assert score_path(model, create_career(ratings))[1:, 0] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_recent_average_has_the_documented_weights(seed):
    random = np.random.default_rng(seed)
    ratings, gaps = random.random(50), random.exponential(20, 50)
    model = create_model(
        lifetime_decay=0.01, slow_weight=2.0, fast_weight=5.0, fast_decay_days=30.0
    )
    later_count = np.arange(50)[::-1]
    fast_retention = (1 - FAST_DECAY) * 30 / (30 + gaps)
    fast = np.array([fast_retention[row + 1 :].prod() for row in range(50)])
    weights = 0.99**later_count + 2 * (1 - SLOW_DECAY) ** later_count + 5 * fast
    stages = trace_stages(model, create_career(ratings, gaps.cumsum()))
    assert stages["recency"] == pytest.approx(np.average(ratings, weights=weights))


@pytest.mark.parametrize("seed", range(3))
def test_the_slump_probability_is_that_of_a_two_state_hmm(seed):
    is_failure = np.random.default_rng(seed).random(40) < np.repeat([0.05, 0.7, 0.1, 0.6], 10)
    model = create_model(usual_failure_coefficient=0.0)
    parameters = model.parameters
    start, end = parameters.slump_start_probability, parameters.slump_end_probability
    reference = CategoricalHMM(2, n_features=2)
    reference.transmat_ = np.array([[1 - start, start], [end, 1 - end]])
    initial = parameters.initial_slump_probability
    reference.startprob_ = np.array([1 - initial, initial]) @ reference.transmat_
    rates = np.array([BASE_FAILURE_RATE, parameters.slump_failure_rate])
    reference.emissionprob_ = np.column_stack([1 - rates, rates])
    for count in range(1, 41):
        tasks = create_career(1.0 - is_failure[:count])
        [header] = model.fold(tasks, get_bounds(tasks)).values[:HEADER_SIZE].view(HEADER)
        expected = reference.predict_proba(is_failure[:count, None].astype(int))[-1, 1]
        assert header["slump_probability"] == pytest.approx(expected)


def test_an_employers_weights_are_a_geometric_series():
    model = create_model(**NO_SLUMPS, **NO_DECAY, prior_weight=2.0, newcomer_mean=0.6)
    scores = score_path(model, create_career([0.9] * 30, employers=["one"] * 30))[:, 0]
    evidence = 4 * (1 - 0.75 ** np.arange(31))
    assert scores == pytest.approx((2 * 0.6 + 0.9 * evidence) / (2 + evidence))


def test_a_competencys_score_is_its_mean_shrunk_toward_the_general_score():
    model = create_model(**NO_SLUMPS, new_work_penalty=0.0, skill_prior_weight=4.0)
    tasks = create_career([0.7, 0.5, 0.6] + [0.9] * 20, skills=[["a"]] * 3 + [["b"]] * 20)
    expected = (3 * 0.6 + 4 * score_career(model, tasks)[0]) / 7
    assert score_career(model, tasks, skills=["a"])[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("mean", [0.05, 0.3, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("count", [10, 30, 1000])
def test_the_interval_is_close_to_the_quantiles_of_a_beta_distribution(mean, count):
    low, high = compute_arcsine_interval(mean, 1 / (count + 1))
    distribution = beta(mean * count, (1 - mean) * count)
    assert [low, high] == pytest.approx(distribution.ppf([0.05, 0.95]), abs=0.7 / count)
