"""Linear regression, support-vector regression and gradient boosting on history features."""

from collections.abc import Callable
from itertools import product
from typing import Any

import lightgbm
import numpy as np
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVR

from renown_models.arrays import Floats, Ints
from renown_models.evaluation.alternatives.feature_encoder import FeatureEncoder
from renown_models.evaluation.predictor import (
    Predictor,
    compute_mean_squared_error,
    format_sample_note,
)
from renown_models.evaluation.queries import Queries, build_all_task_queries
from renown_models.evaluation.splits import Training, sample_rows
from renown_models.history import History

_MAX_TASKS = 300_000
_MAX_KERNEL_TASKS = 15_000
_LANDMARK_COUNT = 200
_MAX_TREES = 1000
_EARLY_STOPPING_ROUNDS = 30
_BOOSTING_SETTINGS = {
    "objective": "l2",
    "learning_rate": 0.05,
    "feature_fraction": 0.8,
    "deterministic": True,
    "force_row_wise": True,
    # Its threads spin while they wait, so several are slower than one on a busy machine.
    "num_threads": 1,
    "verbosity": -1,
}


def train_linear(training: Training, sub_scores: bool = False) -> Predictor:
    """Train a ridge regression on `training`. `sub_scores` adds their running means."""
    ridges = {f"ridge {ridge}": [Ridge(ridge)] for ridge in (1, 30, 300, 3000)}
    return _select_pipeline(training, ridges, _MAX_TASKS, sub_scores)


def train_svr(training: Training, sub_scores: bool = False) -> Predictor:
    """Train support-vector regression on `training`. `sub_scores` adds their running means.

    The RBF kernel uses the Nyström approximation, since the exact one is quadratic in the tasks.
    """
    landmarks = min(
        _LANDMARK_COUNT, np.sum(~training.held_out & (training.history.earlier_task_counts > 0))
    )
    candidates = {
        f"gamma {gamma}, C {cost}": [
            Nystroem(gamma=gamma, n_components=landmarks, random_state=training.seed),
            LinearSVR(C=cost, epsilon=0.01, loss="squared_epsilon_insensitive", dual=False),
        ]
        for gamma, cost in product((0.003, 0.02), (0.1, 1))
    }
    return _select_pipeline(training, candidates, _MAX_KERNEL_TASKS, sub_scores)


def train_boosting(training: Training, sub_scores: bool = False) -> Predictor:
    """Train gradient boosting on `training`. `sub_scores` adds their running means.

    Early stopping selects the tree count for each tree size. The best is refitted on all tasks.
    """
    training_history = training.history
    seed = training.seed
    encoder = FeatureEncoder(training_history, seed, sub_scores)
    table = encoder.encode_for_trees(training_history, build_all_task_queries(training_history))

    def build_dataset(rows: Ints, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            table[rows],
            training_history.tasks.rating[rows],
            reference=reference,
            categorical_feature=[0],
        )

    def run_trial(leaves: int, min_leaf_size: int) -> tuple[float, int, dict[str, Any]]:
        settings = _BOOSTING_SETTINGS | {
            "seed": seed,
            "num_leaves": leaves,
            "min_data_in_leaf": min_leaf_size,
        }
        training_set = build_dataset(sample_rows(~training.held_out, _MAX_TASKS, seed))
        validation_set = build_dataset(training.sample_tuning_rows(_MAX_TASKS), training_set)
        callbacks: list[Callable[..., Any]] = [
            lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)
        ]
        booster = lightgbm.train(
            settings, training_set, _MAX_TREES, [validation_set], callbacks=callbacks
        )
        return booster.best_score["valid_0"]["l2"], booster.best_iteration, settings

    trials = (run_trial(*shape) for shape in product((4, 15, 63), (20, 100)))
    _, tree_count, settings = min(trials, key=lambda trial_result: trial_result[0])
    all_rows = sample_rows(np.ones(len(training_history), bool), _MAX_TASKS, seed)
    booster = lightgbm.train(settings, build_dataset(all_rows), tree_count)

    def predict(history: History, queries: Queries) -> Floats:
        return np.asarray(
            booster.predict(encoder.encode_for_trees(history, queries), num_threads=1)
        )

    description = f"{tree_count} trees of {settings['num_leaves']} leaves"
    note = ", ".join(
        filter(None, [description, format_sample_note(_MAX_TASKS, len(training_history))])
    )
    return Predictor(predict, note)


def _select_pipeline(
    training: Training, candidates: dict[str, list[Any]], max_count: int, sub_scores: bool
) -> Predictor:
    training_history = training.history
    seed = training.seed
    encoder = FeatureEncoder(training_history, seed, sub_scores)
    has_earlier_task = training_history.earlier_task_counts > 0
    ratings = training_history.tasks.rating

    def fit_pipeline(name: str, table: Floats, rows: Ints) -> Any:
        pipeline = clone(make_pipeline(StandardScaler(), *candidates[name]))
        return pipeline.fit(table[rows], ratings[rows])

    all_queries = build_all_task_queries(training_history)
    tuning_table = encoder.encode_dense(
        training_history, all_queries, training_history.filter_rows(~training.held_out)
    )
    fit_rows = sample_rows(has_earlier_task & ~training.held_out, max_count, seed)
    held_out = training.sample_tuning_rows(max_count)

    def compute_error(name: str) -> float:
        return compute_mean_squared_error(
            fit_pipeline(name, tuning_table, fit_rows).predict(tuning_table[held_out]),
            ratings[held_out],
        )

    best = min(candidates, key=compute_error)
    final = fit_pipeline(
        best,
        encoder.encode_dense(training_history, all_queries, training_history),
        sample_rows(has_earlier_task, max_count, seed),
    )

    def predict(history: History, queries: Queries) -> Floats:
        return np.asarray(final.predict(encoder.encode_dense(history, queries, training_history)))

    return Predictor(
        predict,
        ", ".join(filter(None, [best, format_sample_note(max_count, int(has_earlier_task.sum()))])),
    )
