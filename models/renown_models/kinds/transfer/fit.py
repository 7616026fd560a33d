"""Fitting `binomial`, `multinomial` and `lds`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from renown_models.arrays import Floats, Ints, compute_offsets
from renown_models.history import History
from renown_models.kinds.transfer.belief import EDGE_TOLERANCE, get_prior_quality
from renown_models.kinds.transfer.em import Sequences, fit_dynamics
from renown_models.kinds.transfer.options import (
    BinomialOptions,
    BucketOptions,
    LdsOptions,
    MultinomialOptions,
    Options,
)
from renown_models.kinds.transfer.parameters import NO_TRANSFER, TERMS, Parameters
from renown_models.kinds.transfer.regression import RegressionSettings, fit_transfer
from renown_models.model import Model
from renown_models.names import NO_NAME

OPTIONS_BY_KIND = {
    options_class.kind: options_class
    for options_class in (BinomialOptions, MultinomialOptions, LdsOptions)
}

# A category needs this many workers, and this many non-initial tasks, for separate dynamics.
_MIN_DYNAMICS_SAMPLE_SIZE = 200
_PRIOR_TASK_COUNT = 10  # pseudo-observations at the market mean, added to each category's mean


def fit(history: History, options: Options, progress: Callable[[str, float], None]) -> Model:
    """Fit the kind that `options` belongs to on `history`.

    `progress` receives the name of the stage and the completed fraction.
    """
    tasks = history.tasks
    categories = np.unique(tasks.category[tasks.category != NO_NAME])
    targets = np.searchsorted(categories, tasks.category)
    targets[tasks.category == NO_NAME] = len(categories)
    progress("fitting the filters", 0.0)
    dynamics = _fit_dynamics_table(history, targets, len(categories), options.passes)
    means = _compute_category_means(tasks.rating, targets, categories)
    parameters = _build_base_parameters(categories, dynamics, means, options)
    if isinstance(options, BucketOptions):
        parameters = _add_buckets(parameters, tasks.rating, options)
    priors = [get_prior_quality(parameters, row) for row in range(len(categories) + 1)]
    parameters = parameters._replace(mean_quality=np.array(priors))
    if parameters.transfer != NO_TRANSFER:
        method = RegressionSettings(options.regression == "logits", options.clip, options.spread)
        parameters = fit_transfer(
            parameters,
            history,
            targets,
            method,
            lambda fraction: progress("fitting the transfer", (1 + fraction) / 2),
        )
    progress("done", 1.0)
    names = [history.names[code] for code in categories.tolist()]
    details = _build_details(parameters, names, options) | {"tasks": len(history)}
    return Model(
        options.kind, history.scale, parameters, categories=tuple(sorted(names)), details=details
    )


def _build_base_parameters(
    categories: Ints, dynamics: Floats, category_mean: Floats, options: Options
) -> Parameters:
    empty = np.empty(0)
    zeros = np.zeros((len(categories) + 1, len(TERMS)))
    return Parameters(
        categories=categories,
        dynamics=dynamics,
        bucket_edges=empty,
        bucket_values=empty,
        bucket_prior=empty,
        draws=options.draws if options.estimate == "sampling" else 0,
        seed=options.seed,
        clip=options.clip,
        transfer=("none", "basic", "extended").index(options.transfer),
        category_mean=category_mean,
        mean_quality=empty,
        coefficients=zeros,
        coefficient_errors=zeros,
        pairs=np.empty(0, np.int64),
        pair_coefficients=empty,
        pair_errors=empty,
    )


def _compute_category_means(ratings: Floats, targets: Ints, categories: Ints) -> Floats:
    row_count = len(categories) + 1
    market_mean = ratings.mean()
    sums = np.bincount(targets, ratings, row_count) + _PRIOR_TASK_COUNT * market_mean
    means = sums / (np.bincount(targets, minlength=row_count) + _PRIOR_TASK_COUNT)
    return np.append(means[:-1], market_mean)


def _add_buckets(parameters: Parameters, ratings: Floats, options: BucketOptions) -> Parameters:
    """The binomial is the multinomial with two buckets, bad and good."""
    if isinstance(options, BinomialOptions):
        prior = options.prior[::-1]
        edges = np.array([options.threshold])
        values = np.arange(2.0)
    else:
        prior = options.prior
        values = np.arange(1, len(prior) + 1) / len(prior)
        edges = values[:-1]
    if options.worth == "fitted":
        buckets = np.searchsorted(edges + EDGE_TOLERANCE, ratings)
        counts = np.bincount(buckets, minlength=len(prior))
        midpoints = (np.append(0, edges) + np.append(edges, 1)) / 2
        means = np.bincount(buckets, ratings, len(prior)) / np.maximum(counts, 1)
        values = np.where(counts > 0, means, midpoints)
    return parameters._replace(
        bucket_edges=edges, bucket_values=values, bucket_prior=np.array(prior)
    )


def _fit_dynamics_table(
    history: History, targets: Ints, category_count: int, max_iterations: int
) -> Floats:
    ratings, workers = history.tasks.rating, history.worker

    def build_sequences(rows: Ints) -> Sequences:
        keys = workers[rows] * category_count + targets[rows]
        lengths = np.unique(keys, return_counts=True)[1]
        return Sequences(compute_offsets(lengths), ratings[rows[np.argsort(keys, kind="stable")]])

    dynamics = np.empty((category_count + 1, 5))
    dynamics[-1] = fit_dynamics(Sequences(history.worker_start, ratings), max_iterations)[0]
    if category_count:
        dynamics[:-1] = fit_dynamics(
            build_sequences(np.flatnonzero(targets < category_count)), max_iterations
        )[0]
    for target in range(category_count):
        category_sequences = build_sequences(np.flatnonzero(targets == target))
        sequence_count = len(category_sequences.start) - 1
        if (
            min(sequence_count, len(category_sequences.ratings) - sequence_count)
            >= _MIN_DYNAMICS_SAMPLE_SIZE
        ):
            dynamics[target] = fit_dynamics(category_sequences, max_iterations)[0]
    return dynamics


def _build_details(parameters: Parameters, names: list[str], options: Options) -> dict[str, Any]:
    def describe_row(row: int) -> dict[str, float]:
        values = {"mean": parameters.category_mean[row]}
        values.update(zip(("a", "g", "r", "mu0", "p0"), parameters.dynamics[row], strict=True))
        if parameters.transfer != NO_TRANSFER:
            values.update(zip(TERMS, parameters.coefficients[row], strict=True))
        return {name: float(f"{value:.4g}") for name, value in values.items() if value}

    return {
        "options": options.model_dump(mode="json"),
        "bucket_values": parameters.bucket_values.round(4).tolist(),
        "typical_task": describe_row(len(names)),
        "categories": dict(sorted((name, describe_row(row)) for row, name in enumerate(names))),
    }
