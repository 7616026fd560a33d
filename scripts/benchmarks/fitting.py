"""Time fitting beside simdkalman and hmmlearn, on the same sequences, once the results agree.

Run: python scripts/benchmarks/fitting.py
"""

import argparse
import os
import time
import timeit
from collections.abc import Callable

import numpy as np
import simdkalman
from hmmlearn.hmm import GaussianHMM
from scipy import special

from renown_models.arrays import compute_offsets
from renown_models.evaluation import registry, splits
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.kinds.hmm import parameters as hmm
from renown_models.kinds.hmm.likelihood import Chain, Observations, compute_log_likelihood
from renown_models.kinds.transfer.em import Sequences, run_em_step
from renown_models.kinds.transfer.parameters import (
    OBSERVATION_VARIANCE,
    PROCESS_VARIANCE,
    TRANSITION,
)
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market

Workload = Callable[[], object]


def measure_best_seconds(*workloads: Workload) -> list[float]:
    """Return the best of five timings of each of `workloads`, interleaved to spread the noise."""
    timings = [[timeit.timeit(workload, number=1) for workload in workloads] for _ in range(5)]
    return list(np.min(timings, axis=0))


def print_comparison(
    label: str, run_renown: Workload, reference_name: str, run_reference: Workload
) -> None:
    """Print the timings of `run_renown` and `run_reference` under `label`."""
    renown_seconds, reference_seconds = measure_best_seconds(run_renown, run_reference)
    print(
        f"{label}: {renown_seconds * 1e3:.1f} ms, "
        f"{reference_name} {reference_seconds * 1e3:.1f} ms, "
        f"{reference_seconds / renown_seconds:.1f} times as fast"
    )


def compare_lds_step(worker_count: int, length: int) -> None:
    """Compare one EM step with simdkalman. Equal-length sequences need no padding there."""
    rng = np.random.default_rng(0)
    dynamics = np.array([1, 0.002, 0.01, 0.7, 0.02])
    transition, process_variance, observation_variance, initial_mean, initial_variance = dynamics
    ratings = rng.normal(0.7 + rng.normal(0, 0.04, (worker_count, length)).cumsum(axis=1), 0.1)
    sequences = Sequences(compute_offsets(np.full(worker_count, length)), ratings.ravel())
    reference = simdkalman.KalmanFilter(
        [[transition]], [[process_variance]], [[1]], observation_variance
    )
    prior = {
        "initial_value": np.full((worker_count, 1, 1), initial_mean),
        "initial_covariance": np.full((worker_count, 1, 1), initial_variance),
    }

    def run_reference() -> simdkalman.KalmanFilter:
        return reference.em(ratings, n_iter=1, **prior)

    estimates = run_em_step(sequences, dynamics)[0]
    np.testing.assert_allclose(
        estimates[OBSERVATION_VARIANCE], run_reference().observation_noise.mean(), rtol=1e-9
    )
    # simdkalman's EM keeps the transition fixed, so derive both estimates from its smoother.
    result = reference.compute(ratings, 0, gains=True, **prior)
    mean = result.smoothed.states.mean[..., 0]
    second_moment = result.smoothed.states.cov[..., 0, 0] + mean**2
    cross_moment = (result.pairwise_covariances[:, :-1, 0, 0] + mean[:, :-1] * mean[:, 1:]).mean()
    expected_transition = cross_moment / second_moment[:, :-1].mean()
    expected_process_variance = second_moment[:, 1:].mean() - expected_transition * cross_moment
    np.testing.assert_allclose(
        estimates[[TRANSITION, PROCESS_VARIANCE]],
        [expected_transition, expected_process_variance],
        rtol=1e-8,
    )
    label = f"lds EM pass, {worker_count:,} sequences of {length}"
    print_comparison(label, lambda: run_em_step(sequences, dynamics), "simdkalman", run_reference)


def compare_hmm_step(worker_count: int, length: int) -> None:
    """Compare forward-backward with hmmlearn, on normal states far from the scale's bounds."""
    means = np.array([0.5, 0.42, 0.58])
    deviation = 0.05
    count = worker_count * length
    chain = Chain.from_vector(hmm.ChainShape(3, hmm.MULTINOMIAL, hmm.NORMAL))
    chain.emissions[:, [hmm.LOWEST, hmm.PERFECT]] = -40
    chain.emissions[:, hmm.LOCATION] = special.logit(means)
    chain.emissions[:, hmm.PRECISION] = 2 * np.log(0.5 / deviation)
    chain.moves[:, :, 0] = -2 * (1 - np.eye(3))
    reference = GaussianHMM(3, params="tmc", init_params="")
    reference.startprob_ = np.eye(3)[0]
    reference.transmat_ = special.softmax(chain.moves[:, :, 0], axis=1)
    reference.means_ = means[:, None]
    reference.covars_ = np.full((3, 1), deviation**2)
    reference.n_features = 1
    reference.implementation = "scaling"  # the faster of hmmlearn's two
    rng = np.random.default_rng(0)
    lengths = np.full(worker_count, length)
    ratings = rng.normal(rng.choice(means, count), deviation)
    covariates = np.zeros((count, 2))
    transition_covariates = np.tile(np.eye(hmm.TRANSITION_SIZE)[0], (count, 1))
    worker = np.arange(worker_count).repeat(length)
    observations = Observations(
        compute_offsets(lengths),
        worker,
        ratings,
        np.ones(count),
        covariates,
        transition_covariates,
        0.0,
        False,
    )

    def run_reference() -> tuple[dict, float]:
        return reference._do_estep(ratings[:, None], lengths)

    value, gradient = compute_log_likelihood(chain, observations)
    statistics, expected_value = run_reference()
    np.testing.assert_allclose(value, expected_value, rtol=1e-9)
    mean_gradient = (statistics["obs"].ravel() - statistics["post"] * means) / deviation**2
    location_gradient = Chain.from_vector(chain.shape, gradient).emissions[:, hmm.LOCATION]
    np.testing.assert_allclose(location_gradient, mean_gradient * means * (1 - means), rtol=1e-6)
    label = f"HMM pass, {worker_count:,} sequences of {length}"
    print_comparison(
        label, lambda: compute_log_likelihood(chain, observations), "hmmlearn", run_reference
    )


def measure_hmm_fit(task_count: int) -> None:
    """Time the default `hmm` fit on `task_count` tasks, and its live step."""
    fit(
        History.from_frame(simulate_market(500, 50, 0), RatingScales(FIVE_STARS)), "hmm"
    )  # compiles the kernels
    frame = simulate_market(task_count, task_count // 5, 0, category_count=12, skill_count=500)
    history = History.from_frame(frame, RatingScales(FIVE_STARS))
    start_time = time.perf_counter()
    model = fit(history, "hmm")
    print(
        f"default hmm fit, {task_count:,} tasks, {len(model.competencies)} competencies, "
        f"{os.cpu_count()} cores: {time.perf_counter() - start_time:.0f} s"
    )
    (seconds,) = measure_best_seconds(
        lambda: model.predict_published(history.tasks, history.worker_start)
    )
    print(f"live hmm, one step and its score: {seconds / task_count * 1e6:.1f} microseconds")


def compare_joint_fit(task_count: int) -> None:
    """Time the default fit beside building LightGBM's features and tuning it, and the step."""
    history = History.from_frame(
        simulate_market(task_count, task_count // 10, 0), RatingScales(FIVE_STARS)
    )
    training = splits.Training(history, history.time_rank >= 0.75 * task_count, 0)
    model = fit(history)
    lightgbm = registry.get_candidate("lightgbm")
    print_comparison(
        f"joint fit, {task_count:,} tasks",
        lambda: fit(history),
        "LightGBM",
        lambda: lightgbm.train(training),
    )
    (seconds,) = measure_best_seconds(lambda: model.fold(history.tasks, history.worker_start))
    print(f"joint, one step: {seconds / task_count * 1e6:.2f} microseconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=58_000)
    task_count = parser.parse_args().tasks
    for length in (5, 20, 200, 2000):
        compare_lds_step(task_count // length, length)
        compare_hmm_step(task_count // length, length)
    measure_hmm_fit(task_count)
    compare_joint_fit(task_count)


if __name__ == "__main__":
    main()
