"""The second paper's neural networks, each over a worker's last ten tasks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import autograd.numpy as ag
import numpy as np
from autograd import grad
from autograd.misc.optimizers import adam
from numpy.random import Generator
from sklearn.preprocessing import StandardScaler

from renown_models.arrays import Flags, Floats, Ints
from renown_models.evaluation.alternatives.feature_encoder import FeatureEncoder
from renown_models.evaluation.alternatives.items import MAX_ITEMS, get_item_types, train_on_items
from renown_models.evaluation.features import count_known_tasks, find_indices, get_most_frequent
from renown_models.evaluation.predictor import (
    Predictor,
    compute_mean_squared_error,
    format_sample_note,
)
from renown_models.evaluation.queries import Queries, build_all_task_queries, build_task_queries
from renown_models.evaluation.splits import Training, sample_rows
from renown_models.history import History

Weights = dict[str, Any]

_WINDOW_SIZE = 10
_BATCH_SIZE = 128
_MAX_TASKS = 20_000
_MAX_EPOCHS = 20
_EARLY_STOPPING_EPOCHS = 3
_LEARNING_RATE = 0.003
_HIDDEN_SIZES = (20, 40)
_RATING_LEVELS = 5
_EMBEDDING_SIZE = 16
_FILTER_WIDTH = 3


class _Network(NamedTuple):
    """`encode` returns one row per query, the input of `predict` and `compute_loss`."""

    encode: Callable[[History, Queries], Any]
    init_weights: Callable[[Generator, int], Weights]
    predict: Callable[[Weights, Any], Any]
    compute_loss: Callable[[Weights, Any, Floats], Any]


def train_lstm(training: Training, sub_scores: bool = False) -> Predictor:
    """Train an LSTM on the features of the last tasks and the query's task (appendix F).

    `sub_scores` adds the running mean of each sub-score to the features.
    """
    training_history = training.history
    encoder = FeatureEncoder(training_history, training.seed, sub_scores)
    fit_history = training_history.filter_rows(~training.held_out)
    scaler = StandardScaler().fit(
        encoder.encode_dense(fit_history, build_all_task_queries(fit_history), fit_history)
    )

    def build_features(history: History, queries: Queries) -> Floats:
        scaled: Floats = scaler.transform(encoder.encode_dense(history, queries, fit_history))
        return scaled

    def encode(history: History, queries: Queries) -> Any:
        rows, is_valid = _get_window_rows(history, queries, _WINDOW_SIZE - 1)
        past = build_features(history, build_all_task_queries(history)).astype(np.float32)[rows]
        current = build_features(history, queries).astype(np.float32)
        return np.concatenate([past * is_valid[:, :, None], current[:, None]], axis=1)

    def init_weights(rng: Generator, units: int) -> Weights:
        gates = _init_layer(rng, scaler.n_features_in_ + units, 4 * units)
        return {"gates": gates, "out": _init_layer(rng, units, 1)}

    def predict(weights: Weights, steps: Any) -> Any:
        hidden = cell = np.zeros((len(steps), len(weights["out"][0])))
        for t in range(_WINDOW_SIZE):
            combined = ag.concatenate([steps[:, t], hidden], axis=1)
            gates = ag.split(ag.tanh(_apply_layer(weights["gates"], combined)), 4, axis=1)
            forget_gate, input_gate, output_gate = ((1 + gate) / 2 for gate in gates[:3])
            cell = forget_gate * cell + input_gate * gates[3]
            hidden = output_gate * ag.tanh(cell)
        return fit_history.tasks.rating.mean() + _apply_layer(weights["out"], hidden)[:, 0] / 10

    def compute_loss(weights: Weights, steps: Any, ratings: Floats) -> Any:
        return ag.mean((predict(weights, steps) - ratings) ** 2)

    return _train_network(training, _Network(encode, init_weights, predict, compute_loss))


def train_cnn(training: Training) -> Predictor:
    """Train a next-item recommender whose tokens are (item, rating level) pairs (section 5.4.1)."""
    train = partial(_train_next_token_model, held_out=training.held_out, seed=training.seed)
    return train_on_items(train, training.history, get_item_types(training.history)[-1])


def _train_next_token_model(training_history: History, held_out: Flags, seed: int) -> Predictor:
    """The score is the expected rating under the probabilities of the query item's tokens."""
    items = get_most_frequent(training_history.tasks.category, MAX_ITEMS)
    ratings = training_history.tasks.rating
    padding = (len(items) + 1) * _RATING_LEVELS
    level_means = np.linspace(0, 1, _RATING_LEVELS)
    for level in np.unique(_quantize_ratings(ratings)):
        level_means[level] = ratings[_quantize_ratings(ratings) == level].mean()

    def encode(history: History, queries: Queries) -> Any:
        """Return the tokens of the last tasks, then the first token of the query's item."""
        rows, is_valid = _get_window_rows(history, queries, _WINDOW_SIZE)
        tokens = _RATING_LEVELS * find_indices(items, history.tasks.category) + _quantize_ratings(
            history.tasks.rating
        )
        query_tokens = _RATING_LEVELS * find_indices(items, queries.tasks.category)
        return np.column_stack([np.where(is_valid, tokens[rows], padding), query_tokens])

    def init_weights(rng: Generator, units: int) -> Weights:
        return {
            # A token's vector and logit each include a term shared by its rating level.
            "tokens": rng.normal(0, 0.05, (padding + 1, _EMBEDDING_SIZE)),
            "levels": rng.normal(0, 0.5, (_RATING_LEVELS + 1, _EMBEDDING_SIZE)),
            "filters": _init_layer(rng, _FILTER_WIDTH * _EMBEDDING_SIZE, units),
            "next_token": _init_layer(rng, 2 * units, padding, gain=0.1),
            "next_level": _init_layer(rng, 2 * units, _RATING_LEVELS),
        }

    def compute_logits(weights: Weights, encoded: Ints) -> Any:
        tokens = encoded[:, :-1]
        window_count = _WINDOW_SIZE - _FILTER_WIDTH + 1
        levels = np.where(tokens == padding, _RATING_LEVELS, tokens % _RATING_LEVELS)
        vectors = weights["tokens"][tokens] + weights["levels"][levels]
        windows = ag.concatenate(
            [vectors[:, i : i + window_count] for i in range(_FILTER_WIDTH)], axis=2
        )
        activations = ag.maximum(_apply_layer(weights["filters"], windows), 0)
        pooled = ag.concatenate([ag.mean(activations, axis=1), activations[:, -1]], axis=1)
        shared = ag.tile(_apply_layer(weights["next_level"], pooled), (1, len(items) + 1))
        odds = _apply_layer(weights["next_token"], pooled) + shared
        return odds - ag.max(odds, axis=1, keepdims=True)

    def predict(weights: Weights, encoded: Ints) -> Any:
        item_tokens = encoded[:, -1:] + np.arange(_RATING_LEVELS)
        odds = np.exp(np.take_along_axis(compute_logits(weights, encoded), item_tokens, axis=1))
        return odds @ level_means / odds.sum(axis=1)

    def compute_loss(weights: Weights, encoded: Ints, ratings: Floats) -> Any:
        odds = compute_logits(weights, encoded)
        target_logits = odds[np.arange(len(ratings)), encoded[:, -1] + _quantize_ratings(ratings)]
        return ag.mean(ag.log(ag.sum(ag.exp(odds), axis=1)) - target_logits)

    return _train_network(
        Training(training_history, held_out, seed),
        _Network(encode, init_weights, predict, compute_loss),
    )


def _train_network(training: Training, network: _Network) -> Predictor:
    """Train with Adam. The held-out tasks select the hidden size and the epoch."""
    training_history = training.history
    rng = np.random.default_rng(training.seed)
    rows = sample_rows(~training.held_out, _MAX_TASKS, training.seed)
    held_out = training.sample_tuning_rows(_MAX_TASKS)
    training_inputs, validation_inputs = (
        network.encode(training_history, build_task_queries(training_history, subset))
        for subset in (rows, held_out)
    )
    ratings = training_history.tasks.rating

    def run_epoch(weights: Weights) -> Weights:
        batches = np.array_split(rng.permutation(len(rows)), -(-len(rows) // _BATCH_SIZE))

        def compute_loss(weights: Weights, step: int) -> Any:
            return network.compute_loss(
                weights, training_inputs[batches[step]], ratings[rows[batches[step]]]
            )

        updated: Weights = adam(
            grad(compute_loss), weights, num_iters=len(batches), step_size=_LEARNING_RATE
        )
        return updated

    trials = []
    for units in _HIDDEN_SIZES:
        weights = network.init_weights(rng, units)
        errors: list[float] = []
        while (
            len(errors) < _MAX_EPOCHS
            and len(errors) - np.argmin(errors or [0]) <= _EARLY_STOPPING_EPOCHS
        ):
            weights = run_epoch(weights)
            errors.append(
                compute_mean_squared_error(
                    network.predict(weights, validation_inputs), ratings[held_out]
                )
            )
            trials.append((errors[-1], weights, f"{units} units, {len(errors)} epochs"))
    _, best, description = min(trials, key=lambda trial: trial[0])

    def predict(history: History, queries: Queries) -> Floats:
        encoded = network.encode(history, queries)
        chunks = np.array_split(encoded, len(encoded) // 4096 + 1)
        return np.concatenate([network.predict(best, chunk) for chunk in chunks], dtype=np.float64)

    sampling_note = format_sample_note(_MAX_TASKS, int(np.sum(~training.held_out)))
    return Predictor(predict, ", ".join(filter(None, [description, sampling_note])))


def _get_window_rows(history: History, queries: Queries, size: int) -> tuple[Ints, Flags]:
    """Return the rows of each query's last `size` tasks, oldest first, and a validity mask."""
    lags = np.arange(size)[::-1]
    is_valid = lags < count_known_tasks(history, queries)[:, None]
    return (queries.last_rows[:, None] - lags) * is_valid, is_valid


def _quantize_ratings(ratings: Floats) -> Ints:
    return np.rint(ratings * (_RATING_LEVELS - 1)).astype(np.int64)


def _init_layer(rng: Generator, input_size: int, output_size: int, gain: float = 1) -> list[Floats]:
    return [
        rng.normal(0, gain / np.sqrt(input_size), (input_size, output_size)),
        np.zeros(output_size),
    ]


def _apply_layer(layer: Any, values: Any) -> Any:
    return values @ layer[0] + layer[1]
