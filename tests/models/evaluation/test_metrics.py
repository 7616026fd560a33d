"""The metrics and their intervals, against scipy, scikit-learn and brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from renown_models.evaluation import bootstrap
from renown_models.evaluation.metrics import MetricCalculator


def compute_unweighted_metrics(predicted, ratings):
    return MetricCalculator(predicted, ratings, np.zeros(len(ratings), int)).compute_metrics(
        np.ones(1)
    )


@given(st.integers(0, 10**6), st.sampled_from([1, 9]), st.sampled_from([4, 1000]))
def test_weighted_metrics_match_libraries_on_repeated_rows(seed, digits, levels):
    rng = np.random.default_rng(seed)
    predicted = rng.random(200).round(digits)
    workers = rng.integers(0, 30, 200)
    ratings = np.rint(levels * (predicted + rng.normal(0.2, 0.4, 200)).clip(0, 1)) / levels
    weights = rng.integers(0, 4, 30)
    actual = MetricCalculator(predicted, ratings, workers).compute_metrics(weights.astype(float))
    score = predicted.repeat(weights[workers])
    rating = ratings.repeat(weights[workers])
    bins = np.floor(np.abs(score - rating).round(10) * 100 + 1e-7)
    has_imperfect_rating = np.isin(workers, workers[ratings < 1]).repeat(weights[workers])
    edges = np.array([-np.inf, *np.arange(-3, 3.1, 0.5), np.inf])
    shares = np.histogram(stats.zscore(score), edges)[0] / len(score)
    expected = {
        "imperfect_spearman": stats.spearmanr(
            score[has_imperfect_rating], rating[has_imperfect_rating]
        ).statistic,
        "normal_variation": np.abs(shares - np.diff(stats.norm.cdf(edges))).sum() / 2,
        "rmse": metrics.root_mean_squared_error(rating, score),
        "mae": metrics.mean_absolute_error(rating, score),
        "spearman": stats.spearmanr(score, rating).statistic,
        "kendall": stats.kendalltau(score, rating).statistic,
        "imperfect_auc": metrics.roc_auc_score(rating < 1, -score),
        "error_entropy": stats.entropy(np.unique(bins, return_counts=True)[1]),
        "normal_distance": stats.kstest(score, stats.norm(score.mean(), score.std()).cdf).statistic,
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_lift_and_calibration_match_direct_computation():
    predicted, ratings = np.random.default_rng(0).random((2, 500))
    order = predicted.argsort()
    actual = compute_unweighted_metrics(predicted, ratings)
    assert actual["lift"] == pytest.approx(
        ratings[order[-100:]].mean() - ratings[order[:100]].mean()
    )
    gaps = (predicted - ratings)[order].reshape(10, 50).mean(axis=1)
    assert actual["calibration"] == pytest.approx(np.abs(gaps).mean())


def test_constant_score_has_undefined_rank_metrics():
    actual = compute_unweighted_metrics(np.full(100, 0.9), np.linspace(0, 1, 100))
    assert np.isnan([actual["spearman"], actual["kendall"], actual["normal_distance"]]).all()
    assert (actual["lift"], actual["imperfect_auc"]) == pytest.approx((0, 0.5))


def test_intervals_cover_true_mean_with_correlated_tasks():
    rng = np.random.default_rng(0)
    workers = np.arange(80).repeat(10)
    covered_count = 0
    for seed in range(100):
        values = rng.normal(0, 1, 80)[workers] + rng.normal(0, 0.1, 800)
        estimate = bootstrap.compute_estimate(
            bootstrap.resample_means(values[None], workers, seed)[0]
        )
        covered_count += estimate.low <= 0 <= estimate.high
    assert 88 <= covered_count <= 99


def test_gains_are_paired():
    ratings = np.random.default_rng(0).random(300)
    workers = np.arange(300) // 3
    lower_errors, higher_errors = (
        bootstrap.resample_metrics(ratings * share, ratings, workers, 0)["rmse"]
        for share in (0.51, 0.5)
    )
    gain = bootstrap.compute_gain(lower_errors, higher_errors)
    assert (gain.low, gain.value, gain.high) == pytest.approx((2, 2, 2))
    assert (
        bootstrap.compute_estimate(lower_errors).high
        > bootstrap.compute_estimate(higher_errors).low
    )
