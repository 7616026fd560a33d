"""Intervals from resampling workers, since one worker's tasks are not independent."""

from collections.abc import Iterator

import numpy as np

from renown_models.arrays import Flags, Floats, Ints
from renown_models.evaluation.metrics import MetricCalculator, compute_auc
from renown_models.evaluation.results import Estimate

RESAMPLE_COUNT = 200


def generate_resample_weights(group_count: int, seed: int) -> Iterator[Floats]:
    """Yield a weight for each of `group_count` groups: first all ones, then one per resample.

    The same `seed` gives every model the same resamples, so their differences are paired.
    """
    yield np.ones(group_count)
    rng = np.random.default_rng(seed)
    for _ in range(RESAMPLE_COUNT):
        yield np.bincount(rng.integers(0, group_count, group_count), minlength=group_count).astype(
            float
        )


def resample_metrics(
    predicted: Floats, ratings: Floats, workers: Ints, seed: int
) -> dict[str, Floats]:
    """Return each metric of `predicted` against `ratings`, on the sample and each resample.

    `workers` holds the worker of each task.
    """
    unique_groups, worker = np.unique(workers, return_inverse=True)
    outcomes = MetricCalculator(predicted, ratings, worker)
    draws = [
        outcomes.compute_metrics(weights)
        for weights in generate_resample_weights(len(unique_groups), seed)
    ]
    return {name: np.array([draw[name] for draw in draws]) for name in draws[0]}


def resample_means(values: Floats, groups: Ints, seed: int) -> Floats:
    """Return the mean of each row of `values`, with shape (rows, 1 + resamples).

    `groups` labels the columns that are resampled together, such as a worker's or an opening's.
    """
    group = np.unique(groups, return_inverse=True)[1]
    totals = np.array([np.bincount(group, row) for row in values])
    group_sizes = np.bincount(group)
    return np.transpose(
        [
            totals @ weights / (group_sizes @ weights)
            for weights in generate_resample_weights(len(group_sizes), seed)
        ]
    )


def resample_auc(scores: Floats, is_positive: Flags, groups: Ints, seed: int) -> Floats:
    """Return the AUC of `scores` for `is_positive`, on the sample and each resample of `groups`."""
    unique_groups, group = np.unique(groups, return_inverse=True)
    score_rank = np.unique(scores.round(12), return_inverse=True)[1]
    label = is_positive.astype(float)
    return np.array(
        [
            compute_auc(score_rank, label, weights[group])
            for weights in generate_resample_weights(len(unique_groups), seed)
        ]
    )


def require_estimate(draws: Floats) -> Estimate:
    """Return the estimate from `draws` of a statistic that is finite in every resample."""
    result = compute_estimate(draws)
    assert result is not None
    return result


def compute_estimate(draws: Floats) -> Estimate | None:
    """Return `draws[0]` with the central 95% of the other draws, widened to contain it.

    Return None if over 5% of the resamples are not finite, which indicates too few workers.
    """
    resampled = draws[1:][np.isfinite(draws[1:])]
    if not np.isfinite(draws[0]) or len(resampled) < 0.95 * (len(draws) - 1):
        return None
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Estimate(value=draws[0], low=min(low, draws[0]), high=max(high, draws[0]))


@np.errstate(invalid="ignore", divide="ignore")
def compute_gain(errors: Floats, baseline_errors: Floats) -> Estimate | None:
    """Return the percentage by which `errors` are below the paired `baseline_errors`."""
    return compute_estimate(100 * (1 - errors / baseline_errors))
