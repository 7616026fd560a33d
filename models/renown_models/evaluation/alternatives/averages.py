"""Averages and constants. A worker with no task gets the market mean."""

from functools import partial

import numpy as np

from renown_models.arrays import Floats
from renown_models.evaluation import features
from renown_models.evaluation.predictor import Predictor, run_grid_search
from renown_models.evaluation.queries import Queries
from renown_models.evaluation.splits import Training
from renown_models.history import History


def train_running_mean(training: Training) -> Predictor:
    """Predict the worker's mean rating, or the mean of `training` for a new worker."""
    return Predictor(
        partial(features.compute_running_mean, default=_compute_mean_rating(training.history))
    )


def train_constant_mean(training: Training) -> Predictor:
    """Predict the mean rating of `training` for every query."""
    return _build_constant_predictor(training.history, _compute_mean_rating(training.history))


def train_constant_median(training: Training) -> Predictor:
    """Predict the median rating of `training` for every query."""
    return _build_constant_predictor(
        training.history, float(np.median(training.history.tasks.rating))
    )


def train_bayesian_average(training: Training) -> Predictor:
    """Shrink the worker's mean towards the market's, with a weight tuned on `training`."""

    def train(training_history: History, prior_tasks: float) -> Predictor:
        market_mean = _compute_mean_rating(training_history)

        def predict(history: History, queries: Queries) -> Floats:
            count = features.count_known_tasks(history, queries)
            worker_mean = features.compute_running_mean(history, queries, market_mean)
            return (count * worker_mean + prior_tasks * market_mean) / (count + prior_tasks)

        return Predictor(predict)

    return run_grid_search(training, train, prior_tasks=(0.25, 0.5, 1, 2, 3, 5, 10, 20, 50))


def train_moving_average(training: Training) -> Predictor:
    """Predict an exponential moving average, with a rate tuned on `training`."""

    def train(training_history: History, rate: float) -> Predictor:
        return Predictor(
            partial(
                features.compute_moving_average,
                rate=rate,
                default=_compute_mean_rating(training_history),
            )
        )

    return run_grid_search(training, train, rate=(0.005, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8))


def _build_constant_predictor(history: History, score: float) -> Predictor:
    note = f"always {history.scale.from_unit(score):.4g}"
    return Predictor(lambda history, queries: np.full(len(queries.last_rows), score), note)


def _compute_mean_rating(history: History) -> float:
    return float(history.tasks.rating.mean())
