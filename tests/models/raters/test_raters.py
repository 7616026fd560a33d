"""The dishonest-rater detectors, on markets with and without injected raters."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from renown_models.raters.outliers import find_outliers
from renown_models.raters.rings import find_rings
from renown_models.simulation.inflated import simulate_inflated_market
from renown_models.simulation.marketplace import simulate_market
from scripts.benchmarks.raters import prepare_tasks, run_detectors

COLUMNS = {"worker_id": str, "employer_id": str, "day": float, "rating": float, "amount": float}


def build_tasks(rows):
    return pl.DataFrame(rows, COLUMNS, orient="row").with_columns(category=pl.lit(None, pl.String))


def build_market(*extra_rows):
    """Each of 40 workers is rated once by each of 40 employers, one a day."""
    rng = np.random.default_rng(0)
    base_rows = [
        (f"w{w}", f"e{e}", (w + e) % 40, rng.choice([0.5, 0.75, 1, 1]), rng.uniform(50, 500))
        for w in range(40)
        for e in range(40)
    ]
    return build_tasks([*base_rows, *extra_rows])


def test_injected_raters_are_detected_with_high_precision():
    detections = run_detectors(
        simulate_inflated_market(30_000, 3000, 0, ring_count=30, spiteful_count=30)
    )
    for name, min_recall in {"Spiteful raters": 0.5, "The rings' accounts": 0.8}.items():
        flagged, planted = detections[name]
        assert len(flagged & planted) >= max(0.8 * len(flagged), min_recall * len(planted))


@pytest.mark.parametrize("market", [simulate_market, simulate_inflated_market])
def test_identical_employers_are_not_flagged(market):
    tasks = prepare_tasks(market(30_000, 2000, 0)).with_columns(pl.col("employer_id").shuffle(0))
    assert find_outliers(tasks, min_gap=0).is_empty() and find_rings(tasks).is_empty()


def test_an_outlier_is_measured_by_worker_and_not_by_task():
    one_worker_rows = [("w0", "grudge", day, 0, 100) for day in range(30)]
    many_worker_rows = [(f"w{w}", "spite", 20, 0, 100) for w in range(1, 9)]
    [outlier] = find_outliers(build_market(*one_worker_rows, *many_worker_rows)).to_dicts()
    assert (outlier["employer_id"], outlier["workers"], outlier["rating"]) == ("spite", 8, 0)
    assert outlier["others"] == pytest.approx(0.81, abs=0.04)


def test_low_ratings_after_quality_collapse_are_not_outliers():
    later = [(f"w{w}", f"late{e}", 100 + e, 0, 100) for w in range(8) for e in range(25)]
    assert not {f"late{e}" for e in range(10, 25)} & set(
        find_outliers(build_market(*later))["employer_id"]
    )


@pytest.mark.parametrize("rating", [0, 1])
def test_ring_requires_small_jobs_single_worker_accounts_and_burst(rating):
    def detect_ring(amount=5, days=0.01, other_worker=False):
        ring_rows = [("w0", f"r{i}", 18.1 + i * days, rating, amount) for i in range(6)]
        return find_rings(
            build_market(*ring_rows, *(("w1", *row[1:]) for row in ring_rows if other_worker))
        )

    [detected] = detect_ring().to_dicts()
    assert (detected["worker_id"], detected["employer_ids"]) == ("w0", [f"r{i}" for i in range(6)])
    # The suspect rate is highest in the ring's decile of the log, which has 126 arrivals.
    assert detected["chance"] == pytest.approx(stats.binom.sf(4, 5, 6 / 126))
    assert all(
        result.is_empty()
        for result in (detect_ring(400), detect_ring(days=40), detect_ring(other_worker=True))
    )


def test_worker_with_only_one_time_employers_has_no_ring():
    gigs = [("gigs", f"g{i}", i * 2.5, 1, 5) for i in range(100)]
    assert find_rings(build_market(*gigs)).is_empty()


ROWS = st.tuples(
    st.sampled_from("abc"),
    st.integers(0, 12).map(str),
    st.integers(0, 3),
    st.sampled_from([0, 1, 1]),
    st.sampled_from([None, 0, 5]),
)


@settings(max_examples=30)
@given(st.lists(ROWS, min_size=1, max_size=40))
def test_tiny_logs_give_the_same_findings_in_any_order(rows):
    for search in (find_outliers, find_rings):
        actual = search(build_tasks(rows))
        assert (
            actual.equals(search(build_tasks(rows[::-1])))
            and actual["chance"].is_between(0, 1).all()
        )
