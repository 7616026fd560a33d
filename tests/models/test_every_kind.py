"""The checks that every kind of model must pass."""

import os
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_models import model_file
from renown_models.arrays import compute_offsets, concatenate_ranges
from renown_models.competencies import CATEGORY, LATENT, SKILL, CompetencyTable, make_key
from renown_models.errors import RenownError
from renown_models.fitting import fit
from renown_models.fold import REPORT, STEP, Program, States
from renown_models.history import History
from renown_models.kinds import PACKAGES
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market
from renown_models.tasks import build_questions
from tests.models.logs import (
    QUICK_HMM_OPTIONS,
    START_TIME,
    VARIANTS,
    build_frame,
    build_history,
    fit_variant,
    fold_history,
    predict_history,
    simulate_frame,
    simulate_history,
)

for_each_kind = pytest.mark.parametrize("kind", PACKAGES)


@pytest.fixture(scope="module", params=VARIANTS)
def model(request):
    return fit_variant(request.param)


def fit_quickly(history, kind, **options):
    return fit(history, kind, (QUICK_HMM_OPTIONS if kind == "hmm" else {}) | options)


def assert_valid_intervals(estimates, scale=FIVE_STARS):
    score, low, high = estimates.reshape(-1, 3).T
    assert ((scale.lowest <= low) & (low <= score)).all()
    assert ((score <= high) & (high <= scale.highest)).all()
    assert (low < high).all()


def run_python(code, **environment):
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=root, env=os.environ | environment, text=True)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), chunk_count=st.integers(2, 6))
def test_folding_in_chunks_through_stored_states_equals_one_fold(model, seed, chunk_count):
    history = simulate_history()
    starts = history.worker_start[:-1]
    lengths = np.diff(history.worker_start)
    boundaries = np.random.default_rng(seed).integers(
        0, lengths + 1, (chunk_count - 1, len(lengths))
    )
    states = States.create_empty(len(lengths))
    applied_counts = np.zeros_like(lengths)
    for end_counts in [*np.sort(boundaries, axis=0), lengths]:
        rows = concatenate_ranges(starts + applied_counts, end_counts - applied_counts)
        states = model.fold(
            history.tasks.take(rows), compute_offsets(end_counts - applied_counts), states
        )
        applied_counts = end_counts
    expected = fold_history(model, history)
    assert states.start.tolist() == expected.start.tolist()
    assert states.values.tobytes() == expected.values[: expected.start[-1]].tobytes()


def test_a_workers_scores_ignore_other_workers(model):
    history = simulate_history()
    is_odd_worker = history.worker % 2 == 1
    assert np.array_equal(
        predict_history(model, history.filter_rows(is_odd_worker)),
        predict_history(model, history)[is_odd_worker],
    )


def test_all_six_orders_of_three_tasks_give_one_state(model):
    frame = build_frame([5, 1, 3], category=list(model.categories[:3]))
    frame = frame.with_columns(completed_at=frame["completed_at"].gather([0, 1, 1]))
    distinct_states = set()
    for order in permutations(range(3)):
        states = fold_history(
            model, History.from_frame(frame[list(order)], RatingScales(FIVE_STARS))
        )
        distinct_states.add(states.values[: states.start[-1]].tobytes())
    assert len(distinct_states) == 1


def test_task_outcome_affects_only_later_predictions(model):
    history = simulate_history()
    third_task_ids = history.task_ids.filter(history.earlier_task_counts == 2).to_list()
    changes = {
        "rating": 6 - pl.col("rating"),
        "text": pl.lit("Rated 1"),
        "hours": 99,
        "amount": 1e4,
    }
    altered = simulate_frame().with_columns(
        pl.when(pl.col("task_id").is_in(third_task_ids)).then(new).otherwise(name).alias(name)
        for name, new in changes.items()
    )
    before = predict_history(model, history)
    after = predict_history(model, History.from_frame(altered, RatingScales(FIVE_STARS)))
    assert np.array_equal(
        before[history.earlier_task_counts <= 2], after[history.earlier_task_counts <= 2]
    )
    assert not np.array_equal(
        before[history.earlier_task_counts == 3], after[history.earlier_task_counts == 3]
    )


def test_a_saved_model_scores_the_same(model, tmp_path):
    model_file.save(model, tmp_path / "model.json")
    loaded = model_file.load(tmp_path / "model.json")
    assert model_file.compute_model_id(loaded) == model_file.compute_model_id(model)
    assert (loaded.details, loaded.competencies) == (model.details, model.competencies)
    assert np.array_equal(
        predict_history(loaded, simulate_history()), predict_history(model, simulate_history())
    )


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data.replace(b'"scale": [1.0', b'"scale": [0.0'), "damaged"),
        (lambda data: b"[]", "not a Renown model"),
        (lambda data: data.replace(b'"renown_model": 3', b'"renown_model": 99'), "upgrade"),
    ],
)
def test_corrupt_or_newer_file_is_rejected_with_its_name(model, corrupt, cause, tmp_path):
    (tmp_path / "invalid.json").write_bytes(corrupt(model_file.dumps(model)))
    with pytest.raises(RenownError, match=rf"invalid\.json.*{cause}"):
        model_file.load(tmp_path / "invalid.json")


@for_each_kind
def test_the_order_of_a_logs_rows_does_not_change_the_fit(kind):
    frame = simulate_frame(600)
    logs = frame, frame.sample(fraction=1, shuffle=True, seed=1)
    first, second = (
        fit_quickly(History.from_frame(log, RatingScales(FIVE_STARS)), kind) for log in logs
    )
    assert model_file.compute_model_id(first) == model_file.compute_model_id(second)


def test_fits_in_processes_with_different_hash_seeds_give_one_model():
    code = """
from renown_models.fitting import fit
from renown_models.kinds import PACKAGES
from renown_models.model_file import compute_model_id
from tests.models.logs import QUICK_HMM_OPTIONS, simulate_history
for kind in PACKAGES:
    options = QUICK_HMM_OPTIONS | {"restarts": 3} if kind == "hmm" else {}
    print(compute_model_id(fit(simulate_history(300), kind, options)))
for embedding in "doc2vec", "gmm", "text-doc2vec":
    options = QUICK_HMM_OPTIONS | {"embedding": embedding}
    print(compute_model_id(fit(simulate_history(300), "hmm", options)))
"""
    first = run_python(code, PYTHONHASHSEED="1")
    assert len(set(first.split())) == len(PACKAGES) + 3
    assert run_python(code, PYTHONHASHSEED="2") == first


def test_the_live_filters_load_no_fitting_library():
    code = """
import sys
import numba
before = set(sys.modules)
from renown_models import model_file
from renown_models.kinds import PACKAGES, load_kind
list(map(load_kind, PACKAGES))
fitting_libraries = "polars", "gensim", "sklearn", "scipy"
print(sorted(name for name in set(sys.modules) - before if name.startswith(fitting_libraries)))
"""
    assert run_python(code).strip() == "[]"


def test_any_question_gets_a_score_within_its_interval(model):
    category = model.categories[0]
    skill = simulate_history().names[simulate_history().tasks.skills[0]]
    categories = ["", category, "never-seen", "", "", category]
    queries = build_questions(
        categories, [[], [], [], [skill], ["never-seen"], [skill, "never-seen"]]
    )
    assert_valid_intervals(model.score(fold_history(model, simulate_history()), queries))
    assert_valid_intervals(model.score(States.create_empty(1), queries))


def test_a_repeated_skill_counts_once(model):
    skill = simulate_history().names[simulate_history().tasks.skills[0]]
    scores = model.score(
        fold_history(model, simulate_history()),
        build_questions(["", ""], [[skill], [skill, skill]]),
    )
    assert np.array_equal(scores[:, 0], scores[:, 1])


def test_idle_time_never_narrows_the_interval(model):
    states = fold_history(model, simulate_history())
    last_day = simulate_history().tasks.day.max()
    recent_scores, idle_scores = (
        model.score(states, build_questions([""], [[]], last_day + idle_days))
        for idle_days in (0, 1000)
    )
    assert (np.diff(idle_scores[..., 1:]) >= np.diff(recent_scores[..., 1:]) - 1e-12).all()


@for_each_kind
def test_interval_coverage_of_true_quality_is_about_90_percent(kind):
    history = simulate_history(6000, 1)
    frame = simulate_frame(6000, 1)
    true_quality = history.task_ids.replace_strict(
        frame["task_id"], frame["true_quality"]
    ).to_numpy()
    _, low, high = predict_history(fit_variant(kind), history).T
    assert 0.8 < np.mean((low <= true_quality) & (true_quality <= high)) < 0.97


@for_each_kind
def test_predictions_beat_the_markets_mean_and_are_unbiased(kind):
    history = simulate_history(6000, 1)
    ratings = FIVE_STARS.from_unit(history.tasks.rating)
    errors = predict_history(fit_variant(kind), history)[:, 0] - ratings
    assert np.mean(errors**2) < 0.92 * ratings.var()
    assert abs(errors.mean()) < 0.1


def test_reports_list_every_changed_competency_and_do_not_modify_the_state(model):
    history = simulate_history().filter_rows(
        simulate_history().worker == np.diff(simulate_history().worker_start).argmax()
    )
    tasks = history.tasks
    count = len(history)
    keys = np.concatenate(
        [
            make_key(LATENT, np.arange(len(model.competencies))),
            make_key(CATEGORY, np.unique(tasks.category)),
            make_key(SKILL, np.unique(tasks.skills)),
        ]
    )
    actions = np.tile(np.array([STEP, REPORT], np.uint8), count)
    program = Program(np.array([0, 2 * count]), actions, np.arange(count).repeat(2))

    def list_scores(is_complete):
        bounds = (np.zeros(count, np.int64), np.full(count, len(keys)), np.full(count, is_complete))
        table = CompetencyTable(keys, np.full(len(keys), np.nan), *bounds)
        states, result = model.run(program, tasks, States.create_empty(1), None, table)
        assert np.array_equal(states.values, fold_history(model, history).values)
        scores = np.full((count, len(keys)), np.nan)
        answer = np.arange(count).repeat(np.diff(result.competency_start))
        scores[answer, result.competency_row] = result.competency_score
        return scores

    listed, current = list_scores(False), list_scores(True)
    last_listed = pl.DataFrame(listed).fill_nan(None).fill_null(strategy="forward").to_numpy()
    assert (~np.isnan(listed)).any(axis=1).all() and np.isnan(listed).any()
    assert np.nanmax(np.abs(last_listed - current)) < 0.01 * 4


def test_lowest_rating_is_not_treated_as_missing(model):
    score = model.score(fold_history(model, build_history([1] * 3, scale=FIVE_STARS)))
    assert score[0, 0, 0] < model.score(States.create_empty(1))[0, 0, 0] - 0.1


@pytest.mark.parametrize("ratings", [[5] * 100_000, [3] * 10_000, [5] * 500 + [1], [1] * 500 + [5]])
def test_long_runs_keep_the_state_finite_and_the_interval_nonempty(model, ratings):
    history = build_history(
        ratings, scale=FIVE_STARS, category=[model.categories[0]] * len(ratings)
    )
    states = fold_history(model, history)
    assert np.isfinite(states.values[: states.start[-1]]).all()
    assert_valid_intervals(
        model.score(states, build_questions(["", model.categories[0]], [[], []]))
    )


def test_extreme_covariates_give_valid_intervals(model):
    huge = [1e308, 1e308, 0.0, None]
    times = [START_TIME.replace(year=year) for year in (1, 1970, 2024, 9999)]
    columns = {"amount": huge, "hours": huge, "hourly_rate": huge, "completed_at": times}
    assert_valid_intervals(
        predict_history(model, build_history([5, 1, 3, 5], scale=FIVE_STARS, **columns))
    )


DEGENERATE_LOGS = {
    "all perfect": lambda: build_history(
        [1] * 200, np.arange(200) % 20, skills=[["a"], ["b"]] * 100
    ),
    "all lowest": lambda: build_history([0] * 50, np.arange(50) % 5, category=["c"] * 50),
    "one task each": lambda: build_history(np.arange(200) % 5 / 4, np.arange(200)),
    "one task in all": lambda: build_history([0.5], category=["c"], skills=[["a"]]),
}


@for_each_kind
@pytest.mark.parametrize("log", DEGENERATE_LOGS)
def test_a_degenerate_log_gives_a_finite_model(kind, log):
    history = DEGENERATE_LOGS[log]()
    model = fit_quickly(history, kind, **({"states": 4} if kind == "hmm" else {}))
    assert b"NaN" not in model_file.dumps(model)
    assert_valid_intervals(predict_history(model, history), history.scale)
    assert_valid_intervals(predict_history(model, build_history([0, 0.3, 1, 1])), history.scale)


@for_each_kind
def test_500_categories_and_10000_skills_fit_and_leave_states_small(kind):
    frame = simulate_market(6000, 1500, 0, category_count=500, skill_count=10_000, skew=0)
    history = History.from_frame(frame, RatingScales(FIVE_STARS))
    model = fit_quickly(history, kind)
    assert_valid_intervals(predict_history(model, history))
    assert 8 * np.diff(fold_history(model, history).start).mean() < 2000


@for_each_kind
def test_progress_rises_to_one(kind):
    fractions = []
    fit(
        simulate_history(300),
        kind,
        QUICK_HMM_OPTIONS if kind == "hmm" else {},
        lambda _, fraction: fractions.append(fraction),
    )
    assert all(0 <= fraction <= 1 for fraction in fractions)
    assert fractions[-1] == 1


def test_a_higher_rating_never_lowers_the_default_models_score():
    history = simulate_history()
    model = fit_variant("joint")
    scores = []
    for rating in np.linspace(0, 1, 9):
        ratings = history.tasks.rating.copy()
        ratings[history.worker_start[1:] - 1] = rating
        states = model.fold(history.tasks._replace(rating=ratings), history.worker_start)
        scores.append(model.score(states)[:, 0, 0])
    assert (np.diff(scores, axis=0) >= 0).all()
