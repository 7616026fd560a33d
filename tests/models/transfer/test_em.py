import numpy as np
import pytest
from pykalman import KalmanFilter

from renown_models.arrays import compute_offsets
from renown_models.fitting import fit
from renown_models.kinds.transfer.em import Sequences, fit_dynamics, run_em_step, smooth_sequence
from tests.models.logs import build_history, predict_history, simulate_history

TRUE_DYNAMICS = np.array([0.98, 0.002, 0.01, 0.7, 0.02])


def build_reference_filter(dynamics):
    a, g, r, mu0, p0 = dynamics
    return KalmanFilter([[a]], [[1]], [[g]], [[r]], [0], [0], [mu0], [[p0]])


def simulate_sequences(worker_count, seed=0):
    """Simulate ragged sequences, of which a fifth have length 1."""
    rng = np.random.default_rng(seed)
    a, g, r, mu0, p0 = TRUE_DYNAMICS
    lengths = rng.geometric(0.2, worker_count)
    quality = [rng.normal(mu0, p0**0.5, worker_count)]
    for _ in range(lengths.max() - 1):
        quality.append(rng.normal(a * quality[-1], g**0.5))
    ratings = rng.normal(np.transpose(quality), r**0.5)
    return Sequences(compute_offsets(lengths), ratings[np.arange(lengths.max()) < lengths[:, None]])


def test_the_smoother_matches_pykalman():
    ratings = np.random.default_rng(0).random(30)
    mean, variance, lag_covariance = np.empty((3, 30))
    likelihood = smooth_sequence(ratings, TRUE_DYNAMICS, mean, variance, lag_covariance)
    expected_mean, expected_variance = build_reference_filter(TRUE_DYNAMICS).smooth(ratings)
    assert mean == pytest.approx(expected_mean.ravel())
    assert variance == pytest.approx(expected_variance.ravel())
    assert likelihood == pytest.approx(build_reference_filter(TRUE_DYNAMICS).loglikelihood(ratings))


def test_em_step_matches_pykalman():
    ratings = np.random.default_rng(1).random(40)
    names = "transition_matrices transition_covariance observation_covariance initial_state_mean"
    names = [*names.split(), "initial_state_covariance"]
    reference = build_reference_filter(TRUE_DYNAMICS).em(ratings, n_iter=1, em_vars=names)
    actual = run_em_step(Sequences(np.array([0, 40]), ratings), TRUE_DYNAMICS)[0]
    assert actual == pytest.approx([getattr(reference, name).item() for name in names])


def test_the_live_filter_matches_pykalman():
    model = fit(simulate_history(), "lds", {"transfer": "none"})
    dynamics = model.parameters.dynamics[-1]
    ratings = np.random.default_rng(2).random(25)
    predicted_mean = dynamics[0] * build_reference_filter(dynamics).filter(ratings)[0].ravel()
    expected = model.scale.from_unit(np.append(dynamics[3], predicted_mean[:-1]))
    assert predict_history(model, build_history(ratings))[:, 0] == pytest.approx(expected)


def test_em_recovers_the_dynamics_of_ragged_sequences():
    assert fit_dynamics(simulate_sequences(8000), 1000)[0] == pytest.approx(TRUE_DYNAMICS, rel=0.08)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("workers", [3, 300])
def test_em_likelihood_never_decreases(workers, seed):
    log_likelihoods = fit_dynamics(simulate_sequences(workers, seed), 200)[1]
    assert len(log_likelihoods) > 5
    assert np.diff(log_likelihoods).min() > -1e-9
