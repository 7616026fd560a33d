"""Recommenders, with workers as the users (first paper, 5.2.1; second paper, 5.4.1).

The items are categories or skill sets, whichever predict better. Other workers' ratings are frozen
at training, and the queried worker's are as of the query. A rare item gets the running mean.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from renown_models.arrays import Floats
from renown_models.evaluation.alternatives.items import MAX_ITEMS, get_item_types, train_on_items
from renown_models.evaluation.features import (
    aggregate_by_category,
    compute_running_mean,
    find_indices,
    get_most_frequent,
)
from renown_models.evaluation.predictor import Predictor, format_sample_note, run_grid_search
from renown_models.evaluation.queries import Queries
from renown_models.evaluation.splits import Training, sample_rows
from renown_models.history import History

_MAX_WORKERS = 3000
_ALS_ITERATIONS = 12


class _RatingMatrix:
    """The mean rating and task count per category, for a sample of the training workers."""

    def __init__(self, training_history: History, seed: int) -> None:
        workers = len(training_history.worker_ids)
        last = (
            training_history.worker_start[1:][
                sample_rows(np.ones(workers, bool), _MAX_WORKERS, seed)
            ]
            - 1
        )
        self.categories = get_most_frequent(training_history.tasks.category, MAX_ITEMS)
        self.means, self.counts = aggregate_by_category(training_history, self.categories, last)
        self.market_mean = float(training_history.tasks.rating.mean())
        notes = [format_sample_note(_MAX_WORKERS, workers, "workers")]
        if len(self.categories) == MAX_ITEMS:
            notes.append(f"knows the {MAX_ITEMS} commonest items")
        self.note = ", ".join(filter(None, notes))


def train_collaborative_filtering(training: Training) -> Predictor:
    """Train a user-based nearest-neighbour recommender, tuned on `training`."""
    return _tune_recommender(
        training, _fit_neighbourhood, neighbours=(10, 30, 100), centred=(False, True)
    )


def train_matrix_factorization(training: Training) -> Predictor:
    """Train a matrix factorization of workers by items, tuned on `training`."""
    return _tune_recommender(training, _fit_factorization, factors=(1, 3, 8), ridge=(1, 3, 10))


def train_slope_one(training: Training) -> Predictor:
    """Train a weighted Slope One recommender, tuned on `training`."""
    return _tune_recommender(training, _fit_slope_one, shrinkage=(0, 10, 100))


def _tune_recommender(
    training: Training, train: Callable[..., Predictor], **grid: Any
) -> Predictor:
    train_any_item_type = partial(train_on_items, partial(train, seed=training.seed))
    return run_grid_search(
        training, train_any_item_type, items=get_item_types(training.history), **grid
    )


def _fit_slope_one(training_history: History, shrinkage: float, seed: int) -> Predictor:
    """Σ_k n_k (m_k + d_jk) / Σ_k n_k, where the worker has n_k tasks of mean m_k with item k.

    d_jk is how much better item j went than k for workers who have both, shrunk towards zero.
    """
    matrix = _RatingMatrix(training_history, seed)
    has_rating = (matrix.counts > 0).astype(np.float64)
    totals = matrix.means.T @ has_rating
    differences = (totals - totals.T) / np.maximum(has_rating.T @ has_rating + shrinkage, 1)

    def predict(history: History, queries: Queries) -> Floats:
        means, counts = aggregate_by_category(history, matrix.categories, queries.last_rows)
        item_index = find_indices(matrix.categories, queries.tasks.category)
        is_known = (item_index < len(differences)) & counts.any(axis=1)
        predicted = compute_running_mean(history, queries, matrix.market_mean)
        estimates = means[is_known] + differences[item_index[is_known]]
        predicted[is_known] = (estimates * counts[is_known]).sum(axis=1) / counts[is_known].sum(
            axis=1
        )
        return predicted

    return Predictor(predict, matrix.note)


def _fit_neighbourhood(
    training_history: History, neighbours: int, centred: bool, seed: int
) -> Predictor:
    """Predict the worker's mean plus the nearest workers' deviation from their means."""
    matrix = _RatingMatrix(training_history, seed)
    deviations = _compute_deviations(matrix.means, matrix.counts)

    def predict(history: History, queries: Queries) -> Floats:
        means, counts = aggregate_by_category(history, matrix.categories, queries.last_rows)
        item_index = find_indices(matrix.categories, queries.tasks.category)
        query_profiles, training_profiles = (
            (_compute_deviations(means, counts), deviations) if centred else (means, matrix.means)
        )
        predicted = compute_running_mean(history, queries, matrix.market_mean)
        for category in np.intersect1d(item_index, np.flatnonzero(matrix.counts.any(axis=0))):
            is_peer = matrix.counts[:, category] > 0
            is_queried = item_index == category
            search = NearestNeighbors(n_neighbors=min(neighbours, is_peer.sum()), algorithm="brute")
            distance, nearest = search.fit(normalize(training_profiles[is_peer])).kneighbors(
                normalize(query_profiles[is_queried])
            )
            cosine = np.maximum(1 - distance**2 / 2, 1e-9)
            predicted[is_queried] += np.average(
                deviations[is_peer, category][nearest], axis=1, weights=cosine
            )
        return predicted

    return Predictor(predict, matrix.note)


def _compute_deviations(means: Floats, counts: Floats) -> Floats:
    overall = (means * counts).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    return np.where(counts > 0, means - overall[:, None], 0.0)


def _fit_factorization(
    training_history: History, factors: int, ridge: float, seed: int
) -> Predictor:
    """Run alternating least squares with biases. A worker's factors are solved at each query."""
    matrix = _RatingMatrix(training_history, seed)
    market_mean = training_history.tasks.rating.mean()
    items = np.random.default_rng(seed).normal(0, 0.3, (len(matrix.categories), 1 + factors))
    items[:, 0] = 0
    for _ in range(_ALS_ITERATIONS):
        workers = _solve_factors(matrix.means - market_mean, matrix.counts, items, ridge)
        # Worker factors are in rating units, so item factors are near 1 and need a smaller ridge.
        items = _solve_factors(matrix.means.T - market_mean, matrix.counts.T, workers, ridge * 0.1)

    def predict(history: History, queries: Queries) -> Floats:
        means, counts = aggregate_by_category(history, matrix.categories, queries.last_rows)
        item_index = find_indices(matrix.categories, queries.tasks.category)
        is_known = item_index < len(items)
        predicted = compute_running_mean(history, queries, matrix.market_mean)
        worker_factors = _solve_factors(
            means[is_known] - market_mean, counts[is_known], items, ridge
        )
        item_factors = items[item_index[is_known]]
        predicted[is_known] = (
            market_mean
            + worker_factors[:, 0]
            + item_factors[:, 0]
            + (worker_factors * item_factors)[:, 1:].sum(axis=1)
        )
        return predicted

    return Predictor(predict, matrix.note)


def _solve_factors(ratings: Floats, counts: Floats, column_factors: Floats, ridge: float) -> Floats:
    """Return each row's bias and factors by ridge regression on `column_factors`."""
    size = column_factors.shape[1]
    terms = np.column_stack([np.ones(len(column_factors)), column_factors[:, 1:]])
    squares = (terms[:, :, None] * terms[:, None]).reshape(-1, size * size)
    gram = (counts @ squares).reshape(-1, size, size) + ridge * np.eye(size)
    moments = (counts * (ratings - column_factors[:, 0])) @ terms
    solved: Floats = np.linalg.solve(gram, moments[:, :, None])[:, :, 0]
    return solved
