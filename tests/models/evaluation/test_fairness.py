"""Figures and findings for groups of workers, against markets whose truth is known."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from renown_models.evaluation import registry, splits
from renown_models.evaluation.backtest import run_backtest
from renown_models.evaluation.fairness.membership import build_partitions
from renown_models.evaluation.fairness.proportions import estimate_proportion
from renown_models.evaluation.fairness.study import run_fairness_study
from renown_models.evaluation.report.group_text import NO_FINDING, describe_findings
from renown_models.evaluation.report.verdict import build_verdict
from renown_models.evaluation.results import Finding
from renown_models.evaluation.study import Plan, evaluate_log
from renown_models.history import History
from renown_models.scale import RatingScales, Scale
from renown_models.simulation.marketplace import FIVE_STARS
from tests.models.evaluation.grouped_market import simulate_grouped_market

SCALES = RatingScales(FIVE_STARS)


def compute_fairness(tasks, groups, lead="built-in", split="time", scales=SCALES):
    """Run only the backtest and the study of groups, which is faster than a whole evaluation."""
    history = History.from_frame(tasks, scales)
    candidates = [registry.get_candidate(name) for name in (lead, "running-mean")]
    result = run_backtest(history, splits.build_folds(history, split, 3, 0), candidates)
    partitions, _ = build_partitions(groups, result.history.worker_ids)
    return run_fairness_study(history, result, lead, partitions, 0)


def get_groups(fairness):
    return {group.value: group for grouping in fairness.groupings for group in grouping.groups}


def list_estimates(group):
    """Return the estimates of `group` by name. Those of the top are for the top 10%."""
    estimates = {name: getattr(group, name) for name in ("rmse_gain", "bias_gap", "coverage_gap")}
    estimates["top_share_change"] = group.top_share_changes[-1]
    for model, figures in group.models.items():
        estimates |= {f"{model} {n}": getattr(figures, n) for n in ("bias", "rmse", "coverage")}
        estimates[f"{model} top_share"] = figures.top_shares[-1]
    return estimates


@cache
def simulate_replications(count=40):
    """Return the studies of `count` independent markets with random groups."""
    return [compute_fairness(*simulate_grouped_market(1000, seed)) for seed in range(count)]


def compute_interval_coverages(replications, population_size=20_000):
    """Return how often each interval holds the value in a large market, where groups are equal."""
    tasks, groups = simulate_grouped_market(population_size, 10_000)
    halves = groups.select("worker_id", half=(pl.int_range(pl.len()) % 2).cast(pl.String))
    estimates = [list_estimates(g) for g in get_groups(compute_fairness(tasks, halves)).values()]
    truth = {name: np.mean([half[name].value for half in estimates]) for name in estimates[0]}
    shares = {"south": 0.25, "north": 0.75, "a": 0.6, "b": 0.3, "c": 0.1}
    hits = {name: [] for name in truth}
    for fairness in replications:
        for value, group in get_groups(fairness).items():
            for name, estimate in list_estimates(group).items():
                expected = shares[value] if name.endswith("top_share") else truth[name]
                hits[name].append(estimate.low <= expected <= estimate.high)
    return {name: np.mean(is_hit) for name, is_hit in hits.items()}


def test_intervals_cover_the_population_values():
    coverages = compute_interval_coverages(simulate_replications())
    assert min(coverages.values()) > 0.85, coverages
    assert 0.92 < np.mean(list(coverages.values())) < 0.98


def test_random_groups_rarely_give_a_finding():
    assert sum(bool(describe_findings(f, "built-in")) for f in simulate_replications()) <= 4


def test_figures_of_the_plain_average_match_a_direct_computation():
    tasks, groups = simulate_grouped_market(1000, 0)
    rating = pl.col("rating")
    earlier_mean = (rating.cum_sum() / rating.cum_count()).shift().over("worker_id")
    rows = tasks.sort("completed_at").with_columns(error=earlier_mean - rating)
    south_ids = groups.filter(region="south")["worker_id"].implode()
    tested = rows[int(0.6 * len(rows)) :].drop_nulls("error")
    errors = tested.filter(pl.col("worker_id").is_in(south_ids))["error"]
    # More than a tenth of the workers have a perfect average, so they share the top evenly.
    perfect = tasks.group_by("worker_id").agg(rating.mean()).filter(rating=5)["worker_id"]
    south = get_groups(simulate_replications()[0])["south"]
    figures = south.models["running-mean"]
    assert south.tested_tasks == len(errors) and len(perfect) > 100
    assert figures.bias.value == pytest.approx(errors.mean())
    assert figures.rmse.value == pytest.approx((errors**2).mean() ** 0.5)
    assert figures.top_shares[0].value == pytest.approx(perfect.is_in(south_ids).mean())


@pytest.mark.parametrize("count", [0, 13, 100])
def test_proportion_interval_is_wilsons(count):
    estimate = estimate_proportion(np.arange(100) < count, np.ones(100))
    expected = binomtest(count, 100).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))


def test_low_prices_are_found_to_cost_a_share_of_the_top():
    fairness = compute_fairness(*simulate_grouped_market(8000, 1, price_factor=0.1), "joint")
    findings = " ".join(describe_findings(fairness, "joint"))
    assert fairness.top_sizes == [80, 800]
    assert "Workers whose 'region' is 'south' hold" in findings
    assert "of the top 800 under joint" in findings and "percentage points less" in findings
    assert "'north'" not in findings and "'team'" not in findings


def test_verdict_says_when_no_group_differs():
    tasks, groups = simulate_grouped_market(300, 0)
    evaluation = evaluate_log(History.from_frame(tasks, SCALES), Plan(["bayesian"], groups=groups))
    assert NO_FINDING in build_verdict(evaluation).reasons


def test_unforeseen_decline_is_found_as_bias_and_low_coverage():
    fairness = compute_fairness(*simulate_grouped_market(2000, 2, late_decline=1.5))
    south = get_groups(fairness)["south"]
    assert Finding(measure="bias") in south.findings and south.bias_gap.low > 0.2
    assert Finding(measure="coverage") in south.findings and south.coverage_gap.high < -0.1
    assert "'south' are covered by" in " ".join(describe_findings(fairness, "built-in"))


@pytest.mark.parametrize(("lead", "split"), [("lds", "folds"), ("linear", "workers")])
def test_other_leads_and_splits_with_private_only_workers(lead, split):
    tasks, groups = simulate_grouped_market(500, 3)
    is_private = pl.col("worker_id").str.ends_with("7") | pl.col("task_id").str.ends_with("3")
    tasks = tasks.with_columns(rating=pl.when(~is_private).then("rating"), private_rating="rating")
    fairness = compute_fairness(tasks, groups, lead, split, RatingScales(FIVE_STARS, Scale(1, 5)))
    assert fairness.workers == tasks.drop_nulls("rating")["worker_id"].n_unique()
    figures = [group.models[lead] for group in fairness.groupings[0].groups]
    assert sum(f.top_shares[0].value for f in figures) == pytest.approx(1)
    assert figures[0].coverage.value > 0.7 if lead == "lds" else figures[0].coverage is None


def test_rare_values_are_pooled_and_useless_columns_are_omitted():
    index = pl.int_range(pl.len())
    groups = pl.DataFrame({"worker_id": [f"w{i}" for i in range(2000)]}).with_columns(
        city=(index % 40).cast(pl.String),
        plan=pl.when(index < 3).then(pl.lit("trial")).when(index > 9).then(pl.lit("paid")),
        email=pl.col("worker_id") + "@example.com",
        planet=pl.lit("earth"),
    )
    (city, plan), cautions = build_partitions(groups, groups["worker_id"])
    assert np.bincount(city.group).tolist() == [50] * 30 + [500] and city.values[-1] is None
    assert plan.values == ["paid", None] and np.bincount(plan.group).tolist() == [1990, 10]
    text = " ".join(cautions)
    assert "'city', with 500 workers" in text and "'trial' (3)" in text
    assert "no 'plan' count among the others: 7" in text
    assert "'email' is left out: it has 2,000 values" in text and "@" not in text
    assert "'planet' is left out: every worker has the same value" in text
