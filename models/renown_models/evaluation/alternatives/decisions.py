"""Scores derived from employers' hiring decisions instead of ratings."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from renown_models.applications import Applications
from renown_models.arrays import Floats, Ints, compute_offsets
from renown_models.compiled import allocating_kernel
from renown_models.evaluation.predictor import Predictor, run_grid_search
from renown_models.evaluation.queries import Queries, build_all_task_queries
from renown_models.evaluation.splits import Training
from renown_models.history import History

ScoreFunction = Callable[[Applications, Queries], Floats]

_MIN_SLOPE = 1e-3
_NEW_WORKER_RIDGE = 10


def train_worker_rank(training: Training) -> Predictor:
    """Predict from an Elo rating over applications, with a step size tuned on `training`."""

    def train(training_history: History, step: float) -> Predictor:
        return _calibrate_to_ratings(training_history, partial(_compute_elo_scores, step))

    return run_grid_search(training, train, step=(0.03, 0.1, 0.3, 1))


def train_hire_rate(training: Training) -> Predictor:
    """Predict from the worker's hiring rate, calibrated on `training`."""

    def compute_score(applications: Applications, queries: Queries) -> Floats:
        return applications.compute_hiring_rates(queries.worker_ids, queries.tasks.day)

    return _calibrate_to_ratings(training.history, compute_score)


def _calibrate_to_ratings(training_history: History, compute_score: ScoreFunction) -> Predictor:
    """Fit an increasing linear map from score to rating, with an offset for unscored workers."""
    assert training_history.applications is not None
    training_scores = compute_score(
        training_history.applications, build_all_task_queries(training_history)
    )
    ratings = training_history.tasks.rating
    is_new = np.isnan(training_scores)
    terms = np.column_stack([np.ones(len(training_scores)), np.nan_to_num(training_scores), is_new])
    ridge = np.diag([1e-9, 1e-9, _NEW_WORKER_RIDGE])
    intercept, slope, new_worker_offset = np.linalg.solve(
        terms.T @ terms + ridge, terms.T @ ratings
    )

    def predict(history: History, queries: Queries) -> Floats:
        assert history.applications is not None
        scores = compute_score(history.applications, queries)
        offsets = np.where(np.isnan(scores), new_worker_offset, max(slope, _MIN_SLOPE) * scores)
        return offsets + float(intercept)

    return Predictor(predict)


def _compute_elo_scores(step: float, applications: Applications, queries: Queries) -> Floats:
    rows = applications.rows
    worker = (rows["worker_id"].rank("dense").to_numpy() - 1).astype(np.int64)
    starts = compute_offsets(np.bincount(rows["opening"]))
    strengths = run_elo(starts, worker, rows["outcome"].to_numpy(writable=True), step)
    return applications.get_latest_values(strengths, queries.worker_ids, queries.tasks.day)


@allocating_kernel
def run_elo(opening_start: Ints, worker: Ints, outcome: Ints, step: float) -> Floats:
    """Return each applicant's strength r after their opening. Strengths start at 0.

    Opening k is rows `opening_start[k]:opening_start[k + 1]` of `worker` and `outcome`. r_i += step
    * Σ_j (won_ij - logistic(r_i - r_j)) / (applicants - 1), over the applicants j with a different
    outcome, where won_ij is 1 if i's outcome is better and otherwise 0.
    """
    strength = np.zeros(worker.max() + 1)
    updated = np.empty(len(worker))
    for opening in range(len(opening_start) - 1):
        first, end = opening_start[opening], opening_start[opening + 1]
        for i in range(first, end):
            current = strength[worker[i]]
            residual = 0.0
            for j in range(first, end):
                if outcome[j] != outcome[i]:
                    expected = 1 / (1 + math.exp(strength[worker[j]] - current))
                    residual += (outcome[i] > outcome[j]) - expected
            updated[i] = current + step * residual / max(end - first - 1, 1)
        for i in range(first, end):
            strength[worker[i]] = updated[i]
    return updated
