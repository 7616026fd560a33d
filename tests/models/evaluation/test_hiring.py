"""Applications, applicant features, and the hiring studies."""

from datetime import timedelta
from functools import cache
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from renown_models.applications import HIRED, Applications
from renown_models.errors import RenownError
from renown_models.evaluation import bootstrap, features, look_ahead, splits
from renown_models.evaluation.alternatives.decisions import run_elo
from renown_models.evaluation.backtest import run_backtest
from renown_models.evaluation.hiring import classifiers
from renown_models.evaluation.hiring.features import (
    compute_declared_features,
    compute_record_features,
)
from renown_models.evaluation.hiring.ranking import compute_top_n_probability
from renown_models.evaluation.predictor import Predictor
from renown_models.evaluation.queries import build_applicant_queries
from renown_models.evaluation.registry import Candidate
from renown_models.evaluation.report.page import render_page
from renown_models.evaluation.study import Plan, evaluate_log
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_models.simulation.applications import simulate_applications
from renown_models.simulation.marketplace import FIVE_STARS
from tests.models.logs import START_TIME, build_history, simulate_frame, simulate_history


@pytest.fixture(autouse=True)
def reduce_resample_count(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLE_COUNT", 50)


@cache
def build_history_with_applications():
    return simulate_history().with_applications(
        Applications.from_frame(simulate_applications(simulate_frame(), 0))
    )


def build_applications(*rows, **columns):
    """Build applications from `rows` of (opening, worker, hour, outcome)."""
    opening, worker, hour, outcome = zip(*rows, strict=True)
    times = [START_TIME + timedelta(hours=offset) for offset in hour]
    required_columns = {
        "opening_id": opening,
        "worker_id": worker,
        "applied_at": times,
        "outcome": outcome,
    }
    return Applications.from_frame(pl.DataFrame(required_columns | columns))


def test_a_hiring_rate_counts_only_the_openings_that_had_closed():
    applications = build_applications(
        ("a", "w", -9, "ignored"),
        ("a", "w", -8, "hired"),
        ("b", "w", -7, "rejected"),
        ("b", "rival", 1, "hired"),
        ("c", "w", 0.5, "hired"),
        task_id=[None, "t000000", None, None, "t000003"],
    )
    history = build_history([1] * 5, hiring_rate=[None] * 4 + [0.1]).with_applications(applications)
    # The first and fourth tasks use their application times. The last has an explicit rate.
    assert history.tasks.hiring_rate == pytest.approx([np.nan, 1, 2 / 3, 1, 0.1], nan_ok=True)


def test_applicant_history_has_only_tasks_completed_before_application():
    history = build_history([0, 1, 1, 1])
    applications = build_applications(
        ("a", "w", 0, "hired"),
        ("b", "w", 2, "hired"),
        ("c", "w", 2.5, "hired"),
        ("d", "w", 9, "hired"),
        ("e", "stranger", 10, "hired"),
        task_id=[None, None, None, "t000001", None],
    )
    assert build_applicant_queries(history, applications, np.arange(5)).last_rows.tolist() == [
        -1,
        1,
        2,
        0,
        -1,
    ]


def test_elo_follows_its_equation():
    strengths = run_elo(
        np.array([0, 3, 5]), np.array([0, 1, 2, 1, 0]), np.array([5, 2, 2, 5, 0]), 0.4
    )
    change = 0.4 * (1 - 1 / (1 + np.exp(0.3)))
    assert strengths == pytest.approx([0.2, -0.1, -0.1, -0.1 + change, 0.2 - change])


@settings(max_examples=30)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=5))
def test_tie_handling_matches_mean_over_permutations(scores):
    scores = np.array(scores, float)
    top_n = np.arange(1.0, 4)
    orders = [np.lexsort((order, -scores)).argsort() for order in permutations(range(len(scores)))]
    actual = compute_top_n_probability(np.zeros(len(scores), int), scores, top_n)
    assert actual == pytest.approx(np.mean([order < top_n[:, None] for order in orders], axis=0))


def test_auc_matches_scikit_learn():
    scores, draws = np.random.default_rng(0).random((2, 300)).round(1)
    actual = bootstrap.resample_auc(scores, draws < scores, np.arange(300) // 3, 0)
    assert actual[0] == pytest.approx(roc_auc_score(draws < scores, scores))


def test_declared_features_follow_the_appendix():
    rows = build_applications(
        *((f"o{i}", "w", i, "hired") for i in range(4)),
        country=list("aaab"),
        employer_country=list("xxyy"),
        education=["school", "school", None, "degree"],
        skills=[["css", "sql"]] * 4,
        certified_skills=[["css"], [], None, ["css", "sql", "go"]],
    ).rows
    actual = compute_declared_features(rows, rows)
    assert actual["countries"].exp().to_list() == pytest.approx([4 / 3, 4 / 3, 2 / 3, 2])
    assert actual["certified"].to_list() == [1, 0, None, 2]
    assert actual["education 2"].to_list() == [True, True, None, False]


def get_future_hiring_rates(history, queries, days_ahead):
    rates = history.applications.compute_hiring_rates
    return np.nan_to_num(rates(queries.worker_ids, queries.tasks.day + days_ahead))


def get_current_outcome(history, queries):
    keys = pl.DataFrame({"worker_id": queries.worker_ids, "day": queries.tasks.day})
    rows = history.applications.rows.unique(["worker_id", "day"])
    joined = keys.join(rows, ["worker_id", "day"], "left", maintain_order="left")
    return (joined["outcome"] == HIRED).fill_null(False).to_numpy()


LEAKS = {
    "own outcome": get_current_outcome,
    "the next days' decisions": lambda *args: get_future_hiring_rates(*args, 3),
    "every decision": lambda *args: get_future_hiring_rates(*args, 1e6),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_small_leak_of_decisions_stops_backtest(leak):
    def predict(history, queries):
        return get_future_hiring_rates(history, queries, 0) + 1e-4 * LEAKS[leak](history, queries)

    leaky = Candidate("leaky", "", lambda training: Predictor(predict))
    with pytest.raises(RenownError, match="leaky looks ahead"):
        run_backtest(
            build_history_with_applications(),
            splits.build_folds(build_history_with_applications(), "time", 1, 0),
            [leaky],
        )


def test_task_completed_after_application_is_detected_as_leak(monkeypatch):
    def build_leaky_queries(history, applications, rows):
        queries = build_applicant_queries(history, applications, rows)
        return queries._replace(last_rows=np.minimum(queries.last_rows + 1, len(history) - 1))

    def predict(history, queries):
        return features.compute_running_mean(history, queries, 0.5)

    assert not look_ahead.has_look_ahead(predict, build_history_with_applications(), 0)
    monkeypatch.setattr(look_ahead, "build_applicant_queries", build_leaky_queries)
    assert look_ahead.has_look_ahead(predict, build_history_with_applications(), 0)


def test_leaky_classifier_feature_is_detected(monkeypatch):
    def compute_leaky_features(*args):
        return compute_record_features(*args).with_columns(leak=get_current_outcome(*args))

    monkeypatch.setattr(classifiers, "compute_record_features", compute_leaky_features)
    with pytest.raises(RenownError, match="hiring feature looks ahead"):
        evaluate_log(build_history_with_applications(), Plan(["bayesian"]))


def test_the_studies_find_that_employers_hire_the_better_workers():
    evaluation = evaluate_log(
        build_history_with_applications(), Plan(["lds", "workerrank", "hire-rate"])
    )
    hiring = evaluation.hiring
    rankers = {(entry.name, entry.told): entry for entry in hiring.rankers}
    assert {name for name, _ in rankers} == {
        "lds",
        "workerrank",
        "hire-rate",
        "running-mean",
        "bayesian",
    }
    assert all(entry.hire_first.low > hiring.chance for entry in hiring.rankers)
    lead = rankers["lds", True]
    assert lead.lead_over.high == 0 and lead.top_ratings[0].value > lead.top_ratings[4].value
    assert len(hiring.classifiers) == 5 and "bid" in hiring.features
    assert all(entry.score.low > 0.55 for entry in hiring.classifiers.values())
    assert "Predicting hires" in render_page(evaluation, "")


def test_random_decisions_rank_like_chance_and_unlinked_hires_have_no_ratings():
    frame = simulate_applications(simulate_frame(), 0).drop("task_id", "bid")
    frame = frame.with_columns(pl.col("outcome").shuffle(0))
    history = History.from_frame(simulate_frame(), RatingScales(FIVE_STARS))
    history = history.with_applications(Applications.from_frame(frame))
    evaluation = evaluate_log(history, Plan(["bayesian", "workerrank"]))
    for entry in evaluation.hiring.rankers:
        assert entry.hire_first.value == pytest.approx(evaluation.hiring.chance, abs=0.05)
    for entry in evaluation.hiring.classifiers.values():
        assert entry.features_and_score.value == pytest.approx(0.5, abs=0.05)
    assert "task_id" in evaluation.left_out["the ratings of those hired from the top"]
    assert (
        "split by time"
        in evaluate_log(history, Plan(["bayesian"], split="workers")).left_out["hiring"]
    )
