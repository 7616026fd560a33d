from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from renown_models.errors import RenownError
from renown_models.scale import Scale
from renown_models.simulation.applications import simulate_applications
from renown_models.simulation.inflated import simulate_inflated_market
from renown_models.simulation.marketplace import simulate_market
from renown_models.simulation.scenarios import SCENARIOS, simulate_scenario

SIMULATORS = {
    "marketplace": lambda seed, **options: simulate_market(40_000, 2000, seed, **options),
    "inflated": lambda seed, **options: simulate_inflated_market(40_000, 2000, seed, **options),
} | {
    name: lambda seed, name=name, **options: simulate_scenario(name, 2000, seed, **options)
    for name in SCENARIOS
}
RESIDUAL = pl.col("rating") - pl.col("true_quality")


@pytest.fixture(params=SIMULATORS)
def log(request):
    return SIMULATORS[request.param]


def test_a_log_is_in_time_order_in_the_past_and_on_its_scale(log):
    frame = log(0, scale=Scale(-10, 0.3))
    assert frame.drop("true_merit", strict=False).schema == simulate_market(1, 1, 0).schema
    assert frame["completed_at"].is_sorted()
    assert frame["completed_at"].max() < datetime(2026, 1, 1, tzinfo=UTC)
    assert frame["task_id"].is_unique().all()
    assert frame["rating"].is_between(-10, 0.3).all()
    assert frame["true_quality"].is_between(-10, 0.3).all()


def test_log_is_determined_by_seed(log):
    assert log(1).equals(log(1))
    assert not log(1).equals(log(2))


def test_true_quality_is_mean_rating_in_every_quintile(log):
    quintile = pl.col("true_quality").rank("ordinal") * 5 // (pl.len() + 1)
    assert log(0).group_by(quintile).agg(RESIDUAL.mean())["rating"].abs().max() < 0.05


def test_ratings_are_inflated_whole_stars():
    ratings = simulate_market(20_000, 1000, 0)["rating"]
    assert set(ratings) == {1, 2, 3, 4, 5}
    assert 0.55 < (ratings == 5).mean() < 0.75


def test_repeat_ratings_by_one_employer_are_correlated():
    pairs = (
        simulate_market(40_000, 1000, 0)
        .select(now=RESIDUAL, before=RESIDUAL.shift().over("worker_id", "employer_id"))
        .drop_nulls()
    )
    assert len(pairs) > 5000
    assert pairs.select(pl.corr("now", "before")).item() > 0.1


def test_some_workers_quality_collapses():
    def measure_collapse_share(share):
        quality = pl.col("true_quality")
        decrease = quality.head(5).mean() - quality.tail(3).mean()
        frame = simulate_market(40_000, 400, 0, skew=0, collapse_share=share)
        return (frame.group_by("worker_id").agg(decrease)["true_quality"] > 1).mean()

    assert measure_collapse_share(0) < 0.03
    assert measure_collapse_share(0.5) > 0.25


@pytest.mark.parametrize(
    ("categories", "skills", "skills_per_task"),
    [(3, 54, 1), (9, 54, 20), (500, 10_000, 5), (500, 4, 4), (1, 1, 0)],
)
def test_tasks_have_requested_number_of_distinct_skills(categories, skills, skills_per_task):
    frame = simulate_market(
        20_000,
        4000,
        0,
        category_count=categories,
        skill_count=skills,
        skills_per_task=skills_per_task,
    )
    assert (frame["skills"].list.unique().list.len() == skills_per_task).all()
    assert frame["category"].n_unique() == categories
    assert frame["worker_id"].n_unique() == 4000


def test_skew_concentrates_the_work():
    even, skewed = (
        simulate_market(20_000, 200, 0, skew=s)["worker_id"].unique_counts() for s in (0, 2)
    )
    assert even.max() < 150
    assert skewed.max() > 1000


@pytest.mark.parametrize(
    "invalid",
    [
        {"task_count": 0},
        {"worker_count": 0},
        {"seed": -1},
        {"skills_per_task": 55},
        {"skew": np.nan},
    ],
)
def test_out_of_range_arguments_are_rejected(invalid):
    with pytest.raises(RenownError, match="must be from"):
        simulate_market(**{"task_count": 10, "worker_count": 2, "seed": 0} | invalid)


def test_scenario_category_transitions_match_paper():
    def compute_transition_shares(name):
        frame = simulate_scenario(name, 3000, 0).with_columns(
            to=pl.col("category").shift(-1).over("worker_id")
        )
        counts = frame.drop_nulls("to").group_by("category", "to").len()
        return counts.select(pl.col("len") / pl.col("len").sum().over("category"))["len"]

    assert compute_transition_shares("uniform").to_numpy() == pytest.approx(0.125, abs=0.02)
    assert (compute_transition_shares("clustered") > 0.05).sum() == 3 * 3 + 3 * 3 + 2 * 2
    assert simulate_scenario("random", 3000, 0)["worker_id"].unique_counts().max() == 40


def test_the_inflated_market_is_as_described():
    log = simulate_inflated_market(40_000, 2000, 0, private_scale=Scale(0, 10)).with_columns(
        perfect=pl.col("rating") == 5,
        year=pl.col("completed_at").dt.year(),
        relative_merit=pl.col("true_merit") - pl.col("true_merit").mean().over("worker_id"),
        uses=pl.int_range(pl.len()).over("worker_id", "category"),
        is_main_category=pl.col("category") == pl.col("category").mode().min().over("worker_id"),
    )
    by_year = log.group_by("year").agg(pl.col("perfect").mean()).sort("year")["perfect"]
    assert 0.82 < log["perfect"].mean() < 0.9 and (by_year.diff().drop_nulls() > 0.005).all()
    assert (log["private_rating"] == 10).mean() < 0.25
    assert log.select(pl.corr("private_rating", "true_merit")).item() > 0.5
    main_category_tasks = log.filter("is_main_category")
    other_tasks = log.filter(~pl.col("is_main_category"))
    assert other_tasks["relative_merit"].mean() < main_category_tasks["relative_merit"].mean() - 0.3
    assert (
        main_category_tasks.filter(uses=0)["relative_merit"].mean()
        < main_category_tasks.filter(uses=5)["relative_merit"].mean() - 0.2
    )


def test_injected_raters_are_marked_and_leave_other_tasks_unchanged():
    honest, log = (
        simulate_inflated_market(9000, 600, 0, ring_count=n, spiteful_count=n) for n in (0, 20)
    )
    rings, spite = (log.filter(planted=kind) for kind in ("ring", "spite"))
    assert rings["worker_id"].n_unique() == spite["employer_id"].n_unique() == 20
    assert not set(rings["employer_id"]) & set(honest["employer_id"])
    assert (rings["rating"] == 5).all() and spite["rating"].mean() < 3.2
    unmarked = log.filter(pl.col("planted").is_null()).drop("task_id", "planted")
    assert unmarked.equals(honest.join(spite, "employer_id", "anti").drop("task_id"))
    with pytest.raises(RenownError, match="fewer than 500"):
        simulate_inflated_market(300, 20, 0, spiteful_count=500)


def test_each_task_has_one_hire_and_mostly_weaker_applicants(log):
    tasks = log(0).head(5000)
    applications = simulate_applications(tasks, 0)
    hires = applications.filter(outcome="hired").join(tasks, ["task_id", "worker_id", "category"])
    assert len(hires) == len(tasks) == applications["opening_id"].n_unique()
    assert (hires["applied_at"] < hires["completed_at"]).all()
    assert applications.select("opening_id", "worker_id").is_unique().all()
    truth = tasks.group_by("worker_id").agg(pl.col("true_quality").mean())
    by_outcome = applications.join(truth, "worker_id").group_by("outcome")
    means = dict(by_outcome.agg(pl.col("true_quality").mean()).rows())
    assert means["hired"] > means["ignored"] > means["rejected"]
