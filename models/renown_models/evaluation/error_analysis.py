"""Analysis of the conditions under which a prediction has a large error (first paper, 5.6)."""

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from renown_models.arrays import Flags, Floats, Ints
from renown_models.evaluation import bootstrap
from renown_models.evaluation.backtest import Backtest
from renown_models.evaluation.features import compute_history_features
from renown_models.evaluation.metrics import TAIL_FRACTION
from renown_models.evaluation.queries import build_task_queries
from renown_models.evaluation.results import ErrorAnalysis, Estimate
from renown_models.evaluation.sample_size import (
    MIN_TASKS,
    MIN_WORKERS,
    NotEnoughData,
    is_large_enough,
)
from renown_models.evaluation.splits import sample_rows

_FOLD_COUNT = 5
_MAX_TASKS = 5000
# The L2 penalty that LogisticRegression applies by default.
_L2_PENALTY = 1.0


def analyze_errors(result: Backtest, name: str, seed: int) -> ErrorAnalysis:
    """Regress the large errors of candidate `name` on history features, with held-out workers.

    The score is not a feature. Where most ratings are perfect, the error is the maximum rating
    minus the score, so the score would predict it trivially.
    """
    scale = result.history.scale
    workers = result.workers
    absolute_error = np.abs(result.runs[name].predicted - result.ratings) * (
        scale.highest - scale.lowest
    )
    threshold = np.sqrt(np.mean(absolute_error**2))
    is_large_error = absolute_error > threshold
    features = _build_features(result)
    if not is_large_enough(workers[is_large_error & (result.ratings < 1)]) or not is_large_enough(
        workers[~is_large_error]
    ):
        raise NotEnoughData(
            f"large misses on {MIN_TASKS} imperfect ratings of {MIN_WORKERS} workers, "
            "and as many small misses"
        )
    if not features.width:
        raise NotEnoughData("workers whose histories differ")
    table = features.to_numpy()
    classifier = LogisticRegression(max_iter=1000)
    risk = cross_val_predict(
        classifier,
        table,
        is_large_error,
        groups=workers,
        cv=GroupKFold(_FOLD_COUNT),
        method="predict_proba",
    )[:, 1]
    effects = _estimate_marginal_effects(
        classifier.fit(table, is_large_error), table, is_large_error, workers, seed
    )
    squared_errors = absolute_error[risk.argsort()] ** 2
    tail_size = int(TAIL_FRACTION * len(absolute_error))
    return ErrorAnalysis(
        threshold=threshold,
        auc=bootstrap.require_estimate(bootstrap.resample_auc(risk, is_large_error, workers, seed)),
        effects=dict(zip(features.columns, effects, strict=True)),
        safest_rmse=np.sqrt(squared_errors[:tail_size].mean()),
        riskiest_rmse=np.sqrt(squared_errors[-tail_size:].mean()),
    )


def _estimate_marginal_effects(
    classifier: LogisticRegression, table: Floats, is_large_error: Flags, workers: Ints, seed: int
) -> list[Estimate]:
    """Return the mean change in probability as each feature rises by 1, or from false to true.

    Intervals come from draws of the coefficients, with a sandwich covariance clustered by worker.
    """
    terms = np.column_stack([table, np.ones(len(table))])
    coefficients = np.append(classifier.coef_[0], classifier.intercept_)
    probability = expit(terms @ coefficients)
    hessian = (terms.T * probability * (1 - probability)) @ terms + _L2_PENALTY * np.eye(
        len(coefficients)
    )
    worker_gradients = np.array(
        [np.bincount(workers, term * (is_large_error - probability)) for term in terms.T]
    )
    covariance_factor = np.linalg.solve(hessian, worker_gradients)
    rng = np.random.default_rng(seed)
    draws = np.vstack(
        [
            coefficients,
            rng.multivariate_normal(
                coefficients, covariance_factor @ covariance_factor.T, bootstrap.RESAMPLE_COUNT
            ),
        ]
    )
    sample = terms[sample_rows(np.ones(len(terms), bool), _MAX_TASKS, seed)]
    log_odds = sample @ draws.T
    effects = []
    for column, slopes in enumerate(draws.T[:-1]):
        is_binary = np.isin(terms[:, column], (0, 1)).all()
        base_log_odds = log_odds - is_binary * sample[:, [column]] * slopes
        effects.append(
            bootstrap.require_estimate(
                (expit(base_log_odds + slopes) - expit(base_log_odds)).mean(axis=0)
            )
        )
    return effects


def _build_features(result: Backtest) -> pl.DataFrame:
    """Return the paper's three features and two more, scaled so that each name is one unit.

    A feature is kept if enough tasks differ from its mode.
    """
    history_features = compute_history_features(
        result.history, build_task_queries(result.history, result.rows)
    )
    features = pl.DataFrame(
        {
            "twice as many earlier tasks": history_features["tasks"].log(2),
            "work spread over twice as many categories": history_features["entropy"] / np.log(2),
            "the employer has hired the worker before": history_features["employer_tasks"] > 0,
            "the worker is new to the category": history_features["category_tasks"] == 0,
            "twice as long since the last task": (history_features["gap"] + 1).log(2),
        }
    ).cast(pl.Float64)
    return features.select(
        feature.name
        for feature in features
        if is_large_enough(result.workers[(feature != feature.mode().min()).to_numpy()])
    )
