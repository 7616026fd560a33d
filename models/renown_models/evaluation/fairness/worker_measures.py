"""What one candidate's score did for each worker: its errors, its interval and the final rank."""

from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from renown_models.arrays import Floats
from renown_models.evaluation.backtest import Backtest
from renown_models.evaluation.hiring.ranking import compute_top_n_probability
from renown_models.evaluation.queries import Queries
from renown_models.evaluation.registry import BASELINE
from renown_models.history import History

COVERAGE_RATING_COUNT = 10

_TOP_FRACTIONS = (0.01, 0.1)
_MIN_SIZE_OF_SMALLEST_TOP = 20
_INTERVAL_DEVIATIONS = norm.ppf(0.95)  # a published interval covers 90%


class WorkerMeasures(NamedTuple):
    """Each array has an element for each worker of a backtest, on the rating scale.

    `error` and `squared_error` are sums over the tested tasks. `is_covered` is 0 or 1, and None
    for a score with no interval. `in_top[i]` is the probability of a rank within top i.
    """

    error: Floats
    squared_error: Floats
    is_covered: Floats | None
    in_top: Floats


def get_top_sizes(worker_count: int) -> list[int]:
    """Return the sizes of the top 1%, unless it is too small, and the top 10% of `worker_count`."""
    *smaller, largest = (max(round(fraction * worker_count), 1) for fraction in _TOP_FRACTIONS)
    return [*(size for size in smaller if size >= _MIN_SIZE_OF_SMALLEST_TOP), largest]


def measure_workers(history: History, result: Backtest, name: str) -> WorkerMeasures:
    """Measure candidate `name` of `result`, a backtest of `history`, on each worker."""
    worker_count = len(result.history.worker_ids)
    scale = history.scale
    errors = (result.runs[name].predicted - result.ratings) * (scale.highest - scale.lowest)
    return WorkerMeasures(
        np.bincount(result.workers, errors, worker_count).astype(np.float64),
        np.bincount(result.workers, errors**2, worker_count).astype(np.float64),
        _find_covered_workers(history, result, name),
        compute_top_n_probability(
            np.zeros(worker_count, np.int64),
            _compute_final_scores(history, result, name),
            np.array(get_top_sizes(worker_count), float),
        ),
    )


def _compute_final_scores(history: History, result: Backtest, name: str) -> Floats:
    """Score each worker after their last task. A task-aware candidate is told that task again."""
    is_rated = history.worker_ids.is_in(result.history.worker_ids.implode())
    last_rows = history.worker_start[1:][is_rated.to_numpy()] - 1
    tasks = history.tasks.take(last_rows).mask_outcomes(keep_text=True)
    queries = Queries(result.history.worker_ids, last_rows, tasks)
    return result.runs[name].first_predictor.predict(history, queries)


def _find_covered_workers(history: History, result: Backtest, name: str) -> Floats | None:
    """Test the interval before each worker's first tested task on the mean of their next ratings.

    The interval is for the expected rating, so each side is widened by the sampling error of that
    mean. The running mean's interval is the normal one, from the same pooled variance.
    """
    run = result.runs[name]
    workers, first, counts = np.unique(result.workers, return_index=True, return_counts=True)
    variance = _compute_within_worker_variance(result.history)
    score = run.predicted[first]
    if name == BASELINE:
        earlier_counts = result.history.earlier_task_counts[result.rows[first]]
        below = above = _INTERVAL_DEVIATIONS * np.sqrt(variance / earlier_counts)
    elif run.first_predictor.model:
        rows = np.flatnonzero(~np.isnan(history.tasks.rating))[result.rows[first]]
        estimates = np.empty((len(rows), 3))
        for fold, predictor in enumerate(run.predictors):
            assert predictor.model is not None
            in_fold = result.folds[first] == fold
            estimates[in_fold] = predictor.model.score_after_rows(
                history.tasks, history.worker_start, rows[in_fold] - 1
            )
        _, low, high = history.scale.to_unit(estimates).T
        below, above = score - low, high - score
    else:
        return None
    counts = counts.clip(max=COVERAGE_RATING_COUNT)
    cumulative_ratings = np.append(0, result.ratings.cumsum())
    gap = (cumulative_ratings[first + counts] - cumulative_ratings[first]) / counts - score
    sampling_margin = _INTERVAL_DEVIATIONS * np.sqrt(variance / counts)
    is_covered = np.zeros(len(result.history.worker_ids))
    is_covered[workers] = np.abs(gap) <= np.hypot(np.where(gap < 0, below, above), sampling_margin)
    return is_covered


def _compute_within_worker_variance(history: History) -> float:
    worker, ratings = history.worker, history.tasks.rating
    means = np.bincount(worker, ratings) / np.bincount(worker)
    return float(np.sum((ratings - means[worker]) ** 2) / (len(ratings) - len(means)))
