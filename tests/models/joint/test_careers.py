"""Careers whose order anyone would agree on, under the built-in model and fitted ones."""

from itertools import pairwise

import numpy as np
import pytest

from renown_models.kinds.joint.state import MAX_STATE_SIZE
from tests.models.joint.helpers import (
    create_career,
    create_model,
    fit_market,
    get_bounds,
    score_career,
)

POOR = [2, 3, 1] * 3


@pytest.fixture(params=["built-in", "marketplace", "inflated"])
def model(request):
    return fit_market(request.param)


def score_stars(model, stars, amounts=None, days=None, employers=None):
    """Return score and low, on the scale 1:5, after jobs in one trade."""
    count = len(stars)
    tasks = create_career(
        (np.array(stars) - 1) / 4,
        days,
        employers,
        ["data-science"] * count,
        [["python", "sql"]] * count,
        amounts or [200] * count,
    )
    return 1 + 4 * score_career(model, tasks)[:2]


def test_careers_are_in_order_by_score_and_by_low(model):
    def score(*arguments):
        return score_stars(model, *arguments)

    ring = score(POOR + [5] * 40, [200] * 9 + [5] * 40, [*range(0, 63, 7), *[64] * 40])
    orders = [
        [score([5] * count) for count in (0, 1, 3, 10, 100)],
        [score([5]), score([5, 5, 5, 4, 5, 5, 5, 5, 5, 5] * 20)],
        [score([5] * 5 + [1]), score([5] * 5)],
        [score([5] * 6 + [3] + [5] * 3), score([5] * 10)],
        [score([5] * 10 + [1], [5] * 10 + [9000]), score([5] * 10 + [1], [9000] * 10 + [5])],
        [ring, score(POOR + [5] * 3)],
        [score([1] * 20, [5] * 20), score([4] * 50)],
    ]
    for order in orders:
        assert all((worse < better).all() for worse, better in pairwise(order)), order


def test_bad_records_score_low(model):
    assert score_stars(model, [4] * 30 + [1] * 30)[0] < 2.5
    assert score_stars(model, [5] * 100 + [1] * 6)[0] < 3.5
    assert score_stars(model, [1] * 20, [5] * 20)[0] < 3


def test_one_employer_lowers_a_score_over_months_but_not_in_one(model):
    def score_with_gap(gap):
        days = np.append(np.zeros(100), gap * np.arange(10))
        return score_stars(model, [5] * 100 + [1] * 10, None, days, [""] * 100 + ["one"] * 10)[0]

    assert score_with_gap(31) < 4.3
    assert score_with_gap(3) > score_stars(model, [5] * 100)[0] - 0.4


@pytest.mark.parametrize("market", ["marketplace", "inflated"])
def test_a_fitted_model_discounts_a_career_of_tiny_jobs(market):
    model = fit_market(market)
    assert (score_stars(model, [5] * 40, [5] * 40) < score_stars(model, [5] * 3)).all()
    employers = ["friend"] * 20 + [""] * 3
    padded = score_stars(model, [5] * 20 + [1] * 3, [1] * 20 + [200] * 3, None, employers)
    assert padded[0] == pytest.approx(score_stars(model, [1] * 3)[0], abs=0.5)


def test_one_bad_rating_does_not_ruin_a_long_record(model):
    assert score_career(model, create_career([1] * 500 + [0]))[0] > 0.8


def test_a_slump_is_seen_sooner_than_the_averages_alone_would_show_it(model):
    tasks = create_career([1] * 200 + [0] * 5)
    without_slumps = create_model(model.parameters, slump_depth=0.0)
    assert score_career(model, tasks)[0] < 0.7 < score_career(without_slumps, tasks)[0]


def test_a_slump_lowers_the_skill_it_shows_in_and_skills_with_few_ratings(model):
    tasks = create_career([1] * 100 + [0] * 6, skills=[["sql"]] + [["python"]] * 105)
    assert score_career(model, tasks, skills=["python"])[0] < 0.65
    assert score_career(model, tasks, skills=["sql"])[0] < 0.75


def test_a_sole_employer_can_revise_their_view(model):
    tasks = create_career([1] * 100 + [0.25] * 30, employers=["sole"] * 130)
    from_the_start = create_career([0.25] * 30, employers=["sole"] * 30)
    assert score_career(model, tasks)[0] < score_career(model, from_the_start)[0] + 0.15


def test_a_regular_employer_is_remembered_among_many_strangers():
    def score(get_employer):
        employers = [get_employer(row) if row % 8 == 0 else f"stranger{row}" for row in range(400)]
        return score_career(create_model(), create_career(([1] + [0.5] * 7) * 50, None, employers))

    assert score(lambda row: "friend")[0] < score(lambda row: f"fan{row}")[0] - 0.03


@pytest.mark.parametrize("rating", [0, 0.6, 1])
@pytest.mark.parametrize("employer", ["", "the same"])
def test_100000_equal_ratings_at_one_instant_leave_an_interval(model, rating, employer):
    count = 100_000
    tasks = create_career([rating] * count, [0] * count, [employer] * count, ["video"] * count)
    for category in ("", "video"):
        score, low, high = score_career(model, tasks, category)
        assert 0 <= low <= score <= high <= 1 and high - low > 0.005
        assert employer or score == pytest.approx(rating, abs=0.15)


def test_skills_that_no_fit_has_seen_are_told_apart(model):
    tasks = create_career([1, 0.5] * 15, skills=[["juggling"], ["yodelling"]] * 15)
    good, unknown, poor = (
        score_career(model, tasks, "", [s]) for s in ("juggling", "x", "yodelling")
    )
    assert good[0] - 0.05 > unknown[0] > poor[0] + 0.05


def test_new_work_scores_lower_with_a_wider_interval(model):
    tasks = create_career([0.9] * 20, categories=["video"] * 20, skills=[["juggling"]] * 20)
    usual = score_career(model, tasks, "video", ["juggling"])
    assert score_career(model, tasks)[0] == pytest.approx(usual[0], abs=0.02)
    for new in (score_career(model, tasks, "never-seen"), score_career(model, tasks, "", ["x"])):
        assert new[0] < usual[0] and np.ptp(new) > np.ptp(usual)


def test_the_general_score_is_the_mean_over_uneven_work(model):
    tasks = create_career([1, 0.4] * 100, categories=["video", "audio"] * 100)
    assert score_career(model, tasks)[0] == pytest.approx(0.7, abs=0.08)


def test_a_category_and_a_skill_of_one_name_are_distinct():
    tasks = create_career([1, 0.5] * 10, categories=["seo", ""] * 10, skills=[[], ["seo"]] * 10)
    model = create_model()
    assert score_career(model, tasks, "seo")[0] > score_career(model, tasks, "", ["seo"])[0] + 0.1


def test_the_state_is_bounded_and_keeps_the_most_rated_competencies(model):
    count = 2000
    tasks = create_career(
        [1, 0.5] * (count // 2),
        employers=[f"e{row}" for row in range(count)],
        categories=[f"c{row}" if row % 2 else "home" for row in range(count)],
        skills=[[f"s{row}-{index}" for index in range(3)] for row in range(count)],
    )
    state = model.fold(tasks, get_bounds(tasks)).values
    assert len(state) == MAX_STATE_SIZE - 3 and np.isfinite(state).all()
    assert score_career(model, tasks, "home")[0] > score_career(model, tasks)[0] + 0.1


@pytest.mark.parametrize("mean", [0.1, 0.5, 0.95])
@pytest.mark.parametrize("shape", ["thumbs", "smooth"])
def test_the_built_in_model_matches_the_running_mean_where_that_is_optimal(mean, shape):
    random = np.random.default_rng(0)
    quality = random.beta(6 * mean, 6 * (1 - mean), (300, 1)).clip(0.01, 0.99).repeat(60, axis=1)
    is_thumbs = shape == "thumbs"
    ratings = (
        random.random((300, 60)) < quality
        if is_thumbs
        else random.beta(3 * quality, 3 - 3 * quality)
    )
    tasks = create_career(ratings.ravel(), np.tile(7 * np.arange(60), 300))
    scores = create_model().predict_published(tasks, 60 * np.arange(301))[:, 0].reshape(300, 60)
    running_means = ratings.cumsum(axis=1) / np.arange(1, 61)
    forecasts = (scores[:, 20:], running_means[:, 19:-1])
    rmse, running_mean_rmse = (np.sqrt(np.square(f - ratings[:, 20:]).mean()) for f in forecasts)
    assert rmse < 1.01 * running_mean_rmse
