"""The eight laws, under the built-in model, models fitted to random logs, and extreme ones."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_models.names import hash_names
from renown_models.tasks import build_questions
from tests.models.joint.helpers import (
    CATEGORIES,
    SKILLS,
    create_career,
    create_model,
    draw_career,
    draw_extreme_model,
    fit_market,
    fit_random_log,
    get_bounds,
    score_career,
    score_path,
)

# A competency's entry holds 32-bit floats.
TOLERANCE = 1e-7
MANY_EXAMPLES = settings(max_examples=200)
WORK = [("", ()), *((name, ()) for name in CATEGORIES), *(("", [name]) for name in SKILLS)]

seeds = st.integers(0, 10**6)
usual_models = st.just("built-in").map(fit_market) | st.integers(0, 7).map(fit_random_log)
models = usual_models | seeds.map(draw_extreme_model)
careers = st.builds(draw_career, seeds, st.integers(1, 80))
private_careers = st.builds(draw_career, seeds, st.integers(1, 80), st.just(True))
every_market = pytest.mark.parametrize("market", ["built-in", "marketplace", "inflated"])


def find_matching_rows(tasks, category, skills):
    if category:
        return tasks.category == hash_names([category])[0]
    [code] = hash_names(skills or [""])
    return np.array(
        [not skills or code in tasks.skills[a:b] for a, b in pairwise(tasks.skill_start)]
    )


def replace_last_rating(tasks, rating):
    return tasks._replace(rating=np.append(tasks.rating[:-1], rating))


def draw_established_career(seed, employers, gaps, has_private_ratings=False):
    """Return 20 full-weight ratings of one trade by strangers, then random ones by `employers`."""
    random, count = np.random.default_rng(seed), 20 + len(employers)
    earlier = random.normal(random.choice([0, 0.5, 1]), 0.1, 20)
    later = random.normal(random.choice([-1, 0.5, 2]), 0.7, len(employers))
    ratings = np.append(earlier, later).clip(0, 1)
    return create_career(
        ratings,
        np.append(np.zeros(20), random.choice(gaps, len(employers))).cumsum(),
        [*map(str, range(20)), *employers],
        ["video"] * count,
        [["python"]] * count,
        np.append(np.full(20, 200), random.choice([5, 200, 20_000], len(employers))),
        ratings if has_private_ratings else None,
    )


@MANY_EXAMPLES
@given(models, careers)
def test_law_1_a_rating_moves_a_score_toward_itself_and_never_past_it(model, tasks):
    for work in WORK:
        rows = find_matching_rows(tasks, *work)
        path, ratings = score_path(model, tasks, *work), tasks.rating[rows]
        before, after = path[:-1][rows], path[1:][rows]
        assert (after[:, 0] >= np.minimum(before[:, 0], ratings) - TOLERANCE).all()
        assert (after[:, 0] <= np.maximum(before[:, 0], ratings) + TOLERANCE).all()
        assert ((after - before)[ratings == 1, 1] >= -TOLERANCE).all()
        assert ((after - before)[ratings == 0, 1] <= TOLERANCE).all()


@MANY_EXAMPLES
@given(models, careers, st.sampled_from([0, 1]))
def test_law_1_holds_against_the_same_day_and_for_all_the_tasks_names_together(
    model, tasks, rating
):
    tasks, last = replace_last_rating(tasks, rating), len(tasks.day) - 1
    for question in (tasks.take(np.array([last])), build_questions([""], [[]], tasks.day[-1])):
        rows = np.array([last - 1, last])
        before, after = model.score_after_rows(tasks, get_bounds(tasks), rows, question)
        assert ((after - before)[:2] * (2 * rating - 1) >= -TOLERANCE).all()


@MANY_EXAMPLES
@given(models, private_careers)
def test_a_higher_rating_never_gives_a_lower_score(model, tasks):
    for work in WORK[:2]:
        variants = (replace_last_rating(tasks, rating) for rating in np.linspace(0, 1, 9))
        scores = [score_career(model, variant, *work)[0] for variant in variants]
        assert (np.diff(scores) >= -TOLERANCE).all()


@MANY_EXAMPLES
@given(models, seeds, st.booleans())
def test_law_2_from_an_evidence_of_20_no_rating_moves_a_score_by_a_tenth(model, seed, is_private):
    employers = [f"e{index % 30}" for index in range(60)]
    tasks = draw_established_career(seed, employers, [0, 1, 40, 2000], is_private)
    for work in (("", ()), ("video", ()), ("", ["python"])):
        assert (np.abs(np.diff(score_path(model, tasks, *work)[20:, :2], axis=0)) <= 0.1).all()


@every_market
def test_law_2_tiny_jobs_and_repeat_employers_do_not_buy_its_protection(market):
    model = fit_market(market)
    by_one_employer = create_career([1] * 30 + [0], employers=["friend"] * 30 + ["stranger"])
    tiny_jobs = create_career([1] * 33 + [0], np.zeros(34), amounts=[200] * 3 + [1] * 30 + [200])
    for tasks in (by_one_employer, tiny_jobs):
        assert np.diff(score_path(model, tasks)[-2:, 0]) < -0.1


@MANY_EXAMPLES
@given(models, st.lists(st.floats(0.4, 0.6), min_size=3, max_size=15), st.sampled_from([0, 1]))
def test_law_3_a_job_that_is_small_for_the_worker_counts_for_less(model, earlier, rating):
    def measure_influence(amount):
        amounts = [1500] * len(earlier) + [amount]
        careers = (create_career([*earlier, last], amounts=amounts) for last in (rating, 0.5))
        return abs(np.subtract(*(score_career(model, tasks)[0] for tasks in careers)))

    assert measure_influence(15) <= measure_influence(100) + TOLERANCE
    assert measure_influence(100) <= measure_influence(1500) + TOLERANCE


@pytest.mark.parametrize("market", ["marketplace", "inflated"])
@pytest.mark.parametrize("skills", [(), ["python"]])
def test_law_3_a_career_of_small_jobs_rises_slowly_and_falls_at_the_usual_rate(market, skills):
    def score_jobs(rating, amount):
        tasks = create_career([rating] * 20, skills=[["python"]] * 20, amounts=[amount] * 20)
        return score_career(fit_market(market), tasks, skills=skills)[0]

    newcomer = score_career(fit_market(market), create_career([]), skills=skills)[0]
    assert score_jobs(1, 2) - newcomer < (score_jobs(1, 200) - newcomer) / 3
    assert score_jobs(0.25, 2) == pytest.approx(score_jobs(0.25, 200), abs=0.05)


@given(models, careers)
def test_law_3_an_amount_of_zero_is_unknown(model, tasks):
    unknown = tasks._replace(amount=np.where(tasks.amount == 0, np.nan, tasks.amount))
    assert np.array_equal(score_path(model, tasks), score_path(model, unknown))


@MANY_EXAMPLES
@given(usual_models, seeds, st.sampled_from([0, 1]), st.sampled_from([0, 1, 7, 40]), st.booleans())
def test_law_4_one_employer_counts_for_ten_strangers_at_most(model, seed, extreme, gap, is_mixed):
    random = np.random.default_rng(seed)
    earlier, count = random.random(random.integers(0, 30)).tolist(), random.integers(11, 300)
    is_same_skill = np.where(
        random.random(count) < 0.2 * is_mixed, random.random(count), extreme
    ).tolist()
    days = gap * np.arange(len(earlier) + count)
    strangers, skills = (
        [f"e{index}" for index in range(len(earlier) + 10)],
        [["python"]] * len(days),
    )
    by_one = create_career(
        earlier + is_same_skill, days, strangers[:-10] + ["one"] * count, None, skills
    )
    ten = slice(len(strangers))
    by_ten = create_career(earlier + [extreme] * 10, days[ten], strangers, None, skills[ten])
    for work in (("", ()), ("", ["python"])):
        excess = score_career(model, by_one, *work)[0] - score_career(model, by_ten, *work)[0]
        assert (2 * extreme - 1) * excess <= TOLERANCE


@MANY_EXAMPLES
@given(models, seeds, st.booleans())
def test_law_5_one_employer_moves_a_score_by_a_tenth_at_most_in_30_days(model, seed, is_private):
    employers = np.random.default_rng(seed).choice(["one", "one", "other", ""], 80).tolist()
    tasks = draw_established_career(seed, employers, [0, 1, 5, 29], is_private)
    rows = np.flatnonzero(tasks.employer == hash_names(["one"])[0])
    elapsed = tasks.day[rows] - tasks.day[rows, None]
    for work in (("", ()), ("video", ()), ("", ["python"])):
        moves = np.abs(np.diff(score_path(model, tasks, *work)[:, :2], axis=0))[rows]
        assert (((elapsed >= 0) & (elapsed <= 30)) @ moves <= 0.1).all()


@given(models, seeds, st.sampled_from([0, 1]), st.integers(8, 40), st.booleans())
def test_law_6_a_competency_rests_on_its_own_ratings(model, seed, rating, count, is_interleaved):
    is_own = np.arange(400) < count
    if is_interleaved:
        np.random.default_rng(seed).shuffle(is_own)
    skills = [
        ["law"] if is_same_skill else [f"other-{row}"] for row, is_same_skill in enumerate(is_own)
    ]
    tasks = create_career(np.where(is_own, rating, 1 - rating), skills=skills)
    assert abs(score_career(model, tasks, skills=["law"])[0] - rating) < 0.5


@given(models, st.integers(1, 500))
def test_law_6_the_number_of_other_skills_does_not_matter(model, skill_count):
    def score_php(count):
        skills = [["php"]] * 3 + [[f"other-{row % count}"] for row in range(500)]
        return score_career(model, create_career([0] * 3 + [1] * 500, skills=skills), "", ["php"])

    assert np.array_equal(score_php(skill_count), score_php(1))


@MANY_EXAMPLES
@given(models, private_careers, st.sampled_from(WORK))
def test_law_7_idle_time_lowers_low_and_widens_the_interval(model, tasks, work):
    idle_days = [np.nan, -5, 0, 0.01, 1, 10, 100, 1000, 1e6]
    score, low, high = np.array([score_career(model, tasks, *work, d) for d in idle_days]).T
    assert np.all((low >= 0) & (low <= score) & (score <= high) & (high <= 1) & (low < high))
    assert np.ptp(score) == 0 and np.all(np.diff(high) >= 0)
    assert np.all(np.diff(low[2:]) < 0) or low[0] == 0


@given(models, private_careers, st.sampled_from(WORK), st.sampled_from([64, 2048]))
def test_law_7_the_older_of_two_equal_careers_never_has_the_higher_low(model, tasks, work, age):
    older = tasks._replace(day=tasks.day - age)
    low = score_career(model, tasks, *work)[1]
    assert score_career(model, older, *work)[1] == pytest.approx(low, abs=TOLERANCE)
    assert score_career(model, older, *work, idle_days=age)[1] <= low


@MANY_EXAMPLES
@given(models, private_careers, st.integers(2, 5), seeds)
def test_law_8_scores_change_only_when_a_group_of_distinct_employers_completes(
    model, tasks, size, seed
):
    model = create_model(model.parameters, private_group_size=size)
    rows = np.flatnonzero(~np.isnan(tasks.private_rating))
    if not len(rows):
        return
    changed_row = np.random.default_rng(seed).choice(rows)
    private = tasks.private_rating.copy()
    private[changed_row] = private[changed_row] < 0.5
    paths = (score_path(model, each) for each in (tasks, tasks._replace(private_rating=private)))
    differs = np.flatnonzero(np.subtract(*paths).any(axis=1))
    if len(differs):
        employers = tasks.employer[rows[rows < differs[0]]]
        assert differs[0] - 1 in rows
        assert len(set(employers) - {0}) + np.sum(employers == 0) >= size


@given(models, seeds)
def test_law_8_only_the_mean_of_each_group_reaches_any_score(model, seed):
    random = np.random.default_rng(seed)
    public, private = random.random(14), random.random((5, 3))
    # The last group is incomplete, so its values are arbitrary.
    averaged = np.append(private[:4].mean(axis=1).repeat(3), [0, 1])
    for work in WORK[:2]:
        first, second = (
            score_path(
                model, create_career(public, categories=["video"] * 14, private=values), *work
            )
            for values in (private.ravel()[:14], averaged)
        )
        assert first == pytest.approx(second, abs=TOLERANCE)


def test_law_8_one_employers_private_ratings_never_form_a_group():
    model, employers = create_model(), ["a", "b"] * 50
    low, high = (create_career([1] * 100, None, employers, private=[v] * 100) for v in (0, 1))
    assert np.array_equal(score_path(model, low), score_path(model, high))
