"""Splits, features and the look-ahead check."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from renown_models.errors import RenownError
from renown_models.evaluation import features, registry, splits
from renown_models.evaluation.alternatives.recommenders import _fit_slope_one
from renown_models.evaluation.backtest import run_backtest
from renown_models.evaluation.look_ahead import has_look_ahead
from renown_models.evaluation.predictor import Predictor, compute_mean_squared_error
from renown_models.evaluation.queries import build_all_task_queries, build_task_queries
from renown_models.evaluation.registry import BASELINE, Candidate
from renown_models.history import History
from renown_models.scale import RatingScales, Scale
from renown_models.simulation.marketplace import FIVE_STARS
from tests.models.logs import (
    build_history,
    fit_variant,
    predict_history,
    simulate_frame,
    simulate_history,
)

ALTERNATIVES = [
    name
    for name in registry.get_default_names(simulate_history(600))
    if not registry.get_candidate(name).is_renown
]


def backtest_on(history, *candidates, split="time"):
    return run_backtest(history, splits.build_folds(history, split, 3, 0), candidates)


def compute_career_mean(history):
    totals = np.bincount(history.worker, history.tasks.rating)
    return (totals / np.diff(history.worker_start))[history.worker]


LEAKS = {
    "own rating": lambda history: history.tasks.rating,
    "next rating": lambda history: np.roll(history.tasks.rating, -1),
    "whole career": compute_career_mean,
    "whole market": lambda history: np.full(len(history), history.tasks.rating.mean()),
    "own hours": lambda history: history.tasks.hours,
    "own private rating": lambda history: history.tasks.private_rating,
    "own sub-score": lambda history: history.sub_scores.to_series().to_numpy(),
    "own review": lambda history: np.diff(history.tasks.text_start),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_small_injected_leak_stops_backtest(leak):
    def predict(history, queries):
        leak_free = features.compute_running_mean(history, queries, 0.5)
        return leak_free + 1e-4 * LEAKS[leak](history)[queries.last_rows + 1]

    frame = simulate_frame().with_columns(private_rating="rating", **{"ratings.speed": "rating"})
    history = History.from_frame(frame, RatingScales(FIVE_STARS, FIVE_STARS))
    with pytest.raises(RenownError, match="leaky looks ahead"):
        backtest_on(history, Candidate("leaky", "", lambda training: Predictor(predict)))


@pytest.mark.parametrize("name", [*ALTERNATIVES, "lstm", "cnn"])
def test_every_alternative_has_no_leak_and_is_near_baseline(name):
    result = backtest_on(
        simulate_history(), registry.get_candidate(name), registry.get_candidate(BASELINE)
    )
    assert not any(
        has_look_ahead(result.runs[name].first_predictor.predict, simulate_history(), seed)
        for seed in (1, 2)
    )
    error, baseline_error = (
        compute_mean_squared_error(result.runs[candidate_name].predicted, result.ratings)
        for candidate_name in (name, BASELINE)
    )
    assert name in ("median", "one-score") or error < 1.1 * baseline_error


def test_test_ratings_are_excluded_from_training_and_tuning():
    history = simulate_history()
    flipped = np.where(history.time_rank >= 1800, 1 - history.tasks.rating, history.tasks.rating)
    flipped_history = replace(history, tasks=history.tasks._replace(rating=flipped))
    [first], [second] = (
        splits.build_folds(item, "time", 3, 0) for item in (history, flipped_history)
    )
    assert np.array_equal(first.training.history.tasks.rating, second.training.history.tasks.rating)
    assert len(first.training.history) == 1800 == history.time_rank[first.test_rows].min()
    ranks, held_out = first.training.history.time_rank, first.training.held_out
    assert ranks[~held_out].max() < ranks[held_out].min()


@pytest.mark.parametrize(("split", "share"), [("workers", 0.3), ("folds", 1.0)])
def test_worker_splits_do_not_divide_careers(split, share):
    history = simulate_history()
    test_worker_ids = []
    for fold in splits.build_folds(history, split, 3, 0):
        ids = set(history.worker_ids.gather(history.worker[fold.test_rows]))
        assert not ids & set(fold.training.history.worker_ids)
        test_worker_ids += ids
    assert len(test_worker_ids) == len(set(test_worker_ids))
    assert len(test_worker_ids) / np.sum(np.diff(history.worker_start) > 1) == pytest.approx(
        share, abs=0.03
    )


@pytest.mark.parametrize("split", ["time", "folds"])
@pytest.mark.parametrize("kind", ["lds", "joint"])
def test_renown_models_are_evaluated_on_published_scores(kind, split):
    history = simulate_history()
    model = fit_variant(kind)
    result = backtest_on(history, registry.wrap_fitted_model(model), split=split)
    [model_run] = result.runs.values()
    published = model.predict_published(history.tasks, history.worker_start)[result.rows, 0]
    assert history.scale.from_unit(model_run.predicted) == pytest.approx(published)
    task_predictions = predict_history(model, history)[:, 0]
    assert history.scale.from_unit(model_run.task_predictions) == pytest.approx(
        task_predictions[result.rows]
    )
    assert np.abs(task_predictions[result.rows] - published).mean() > 0.01
    all_predictions = model_run.first_predictor.predict_for_task(
        history, build_all_task_queries(history)
    )
    assert history.scale.from_unit(all_predictions) == pytest.approx(task_predictions)


def test_private_only_tasks_are_excluded_from_testing_and_alternatives():
    is_private_only = pl.int_range(pl.len()) % 3 == 0
    frame = simulate_frame().with_columns(
        private_rating="rating", rating=pl.when(~is_private_only).then("rating")
    )
    candidates = [registry.get_candidate(name) for name in (BASELINE, "built-in", "linear")]
    result = backtest_on(
        History.from_frame(frame, RatingScales(FIVE_STARS, FIVE_STARS)), *candidates, split="folds"
    )
    public = History.from_frame(frame, RatingScales(FIVE_STARS))
    assert np.array_equal(result.rows, np.flatnonzero(public.earlier_task_counts > 0))
    means = features.compute_running_mean(public, build_task_queries(public, result.rows), np.nan)
    assert result.runs[BASELINE].predicted == pytest.approx(means)


@pytest.mark.parametrize("name", ["linear", "svr", "lightgbm", "lstm"])
def test_sub_scores_help_where_they_are_less_noisy_than_the_rating(name):
    rng = np.random.default_rng(0)
    workers = rng.integers(0, 250, 1200)
    quality = rng.uniform(2, 8, 250)[workers]
    ratings = (quality + rng.normal(0, 2.5, 1200)).clip(0, 10)
    speed = pl.Series(np.where(rng.random(1200) < 0.1, np.nan, quality))
    history = build_history(ratings, workers, Scale(0, 10), **{"ratings.speed": speed})
    result = backtest_on(
        history, registry.get_candidate(name), registry.get_candidate(f"{name}+sub-scores")
    )
    error_without, error_with = (
        compute_mean_squared_error(item.predicted, result.ratings) for item in result.runs.values()
    )
    assert error_with < 0.95 * error_without


def test_features_match_a_loop_over_each_career():
    history = simulate_history(600)
    tasks = history.tasks
    table = features.compute_history_features(history, build_all_task_queries(history))
    categories = np.unique(tasks.category)
    rows = np.flatnonzero(history.earlier_task_counts > 0)
    records = zip(rows, *features.aggregate_by_category(history, categories, rows - 1), strict=True)
    for row, means, counts in records:
        past = slice(history.worker_start[history.worker[row]], row)
        ratings = tasks.rating[past]
        actual = table.row(row, named=True)
        in_category = tasks.category[past] == categories[:, None]
        assert np.array_equal(counts, in_category.sum(axis=1))
        assert means * counts == pytest.approx(in_category @ ratings)
        is_same_employer = tasks.employer[past] == tasks.employer[row]
        expected = {
            "mean": ratings.mean(),
            "moving_0.2": np.average(ratings, weights=0.8 ** np.arange(len(ratings))[::-1]),
            "last": ratings[-1],
            "gap": tasks.day[row] - tasks.day[row - 1],
            "employer_mean": ratings[is_same_employer].mean() if is_same_employer.any() else None,
            "entropy": stats.entropy(counts),
        }
        assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-8)


def test_slope_one_applies_mean_difference_to_new_item():
    ratings = [0.5, 0.7, 0.2, 0.6, 0.1, 0.3]
    workers = [0, 0, 1, 1, 2, 2]
    history = build_history(ratings, workers, category=list("ababab"))
    predictor = _fit_slope_one(history.filter_rows(history.worker < 2), shrinkage=0, seed=0)
    queries = build_task_queries(history, np.array([5]))
    assert predictor.predict(history, queries) == pytest.approx([0.1 + (0.2 + 0.4) / 2])


@pytest.mark.parametrize(
    ("name", "item"),
    [("collaborative", "category"), ("factorisation", "category"), ("factorisation", "skills")],
)
def test_recommenders_learn_worker_item_interactions(name, item):
    rng = np.random.default_rng(0)
    workers = rng.integers(0, 150, 3000)
    category = rng.integers(0, 6, 3000)
    ratings = np.where(workers % 2 == category % 2, 0.8, 0.3) + rng.normal(0, 0.03, 3000)
    items = {"category": category.astype(str), "skills": [["x", str(c)] for c in category]}
    history = build_history(ratings, workers, **{item: items[item]})
    result = backtest_on(history, registry.get_candidate(name))
    assert compute_mean_squared_error(result.runs[name].predicted, result.ratings) ** 0.5 < 0.1


def test_worker_sample_truncates_at_most_one_career():
    history = simulate_history()
    sample = splits.sample_workers(history, 1000, 0)
    career_lengths = dict(zip(history.worker_ids, np.diff(history.worker_start), strict=True))
    sampled_lengths = zip(sample.worker_ids, np.diff(sample.worker_start), strict=True)
    assert (
        len(sample) == 1000
        and sum(count != career_lengths[worker] for worker, count in sampled_lengths) <= 1
    )
