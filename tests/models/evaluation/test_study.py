"""Complete evaluations: results, omitted sections, errors and reports."""

import re
from functools import cache
from html import escape

import numpy as np
import polars as pl
import pytest

from renown_models import extras
from renown_models.errors import RenownError
from renown_models.evaluation.market import compute_category_transitions, count_state_changes
from renown_models.evaluation.registry import REFERENCE_MODELS
from renown_models.evaluation.report.page import render_page
from renown_models.evaluation.report.verdict import build_verdict
from renown_models.evaluation.results import Estimate, Evaluation
from renown_models.evaluation.study import Plan, evaluate_log
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import FIVE_STARS
from tests.models.logs import (
    UNIT_SCALE,
    build_history,
    fit_variant,
    simulate_frame,
    simulate_history,
)

FAST_HMM = "hmm:restarts=1:iterations=10:competencies=4"
MARKUP = "<script>x()</script>&"
MATHS = r"$\frac{$ 日本"


@cache
def evaluate_log_with_special_characters():
    replacements = {"web-development": MARKUP, "mobile-apps": MATHS, "video": "a\x0bb"}
    frame = simulate_frame().with_columns(
        pl.col("category").replace(replacements),
        pl.col("skills").list.eval("$_<u>$" + pl.element()),
        pl.col("completed_at").dt.truncate("1w"),
    )
    plan = Plan(["built-in", FAST_HMM, "bayesian"], market=True)
    return evaluate_log(History.from_frame(frame, RatingScales(FIVE_STARS)), plan)


def test_page_escapes_names_and_has_no_external_resources():
    page = render_page(evaluate_log_with_special_characters(), "<u>log</u>")
    assert not re.search("<(script|u)>", page) and "$_&lt;u&gt;$" in page
    assert all(escape(name, quote=False) in page for name in (MARKUP, MATHS, "a b"))
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 3 and all(item.startswith("data:image/svg+xml") for item in sources)


def test_metrics_are_on_scale_and_consistent():
    evaluation = evaluate_log_with_special_characters()
    assert Evaluation.model_validate_json(evaluation.model_dump_json()) == evaluation
    lead = evaluation.overall.models["built-in"]
    baseline = evaluation.overall.models["running-mean"]
    assert 0.5 < lead.rmse.low < lead.rmse.value < lead.rmse.high < 1.5
    assert lead.rmse_gain.value == pytest.approx(100 * (1 - lead.rmse.value / baseline.rmse.value))
    assert baseline.lead_gain == lead.rmse_gain
    assert sum(group.tasks for group in evaluation.by_move[:2]) == evaluation.overall.tasks
    assert 0 < evaluation.strictly_later.tasks < evaluation.overall.tasks
    assert evaluation.mistakes.threshold == pytest.approx(lead.rmse.value)
    assert sum(item.demand for item in evaluation.market.competencies) == pytest.approx(1)


POSITIVE_GAIN, UNCLEAR_GAIN, NEGATIVE_GAIN = (
    Estimate(value=value, low=value - 1, high=value + 1) for value in (4, 0.5, -4)
)


@pytest.mark.parametrize(
    ("over_mean", "over_one_score", "over_bayesian", "outcome", "headline_end"),
    [
        (
            POSITIVE_GAIN,
            POSITIVE_GAIN,
            UNCLEAR_GAIN,
            "better",
            "better than the plain average and one score for everyone.",
        ),
        (
            POSITIVE_GAIN,
            POSITIVE_GAIN,
            NEGATIVE_GAIN,
            "unclear",
            "but a Bayesian average does better.",
        ),
        (
            UNCLEAR_GAIN,
            POSITIVE_GAIN,
            UNCLEAR_GAIN,
            "unclear",
            "not clearly better than the plain average.",
        ),
        (
            POSITIVE_GAIN,
            UNCLEAR_GAIN,
            POSITIVE_GAIN,
            "unclear",
            "not clearly better than one score for everyone.",
        ),
        (
            POSITIVE_GAIN,
            NEGATIVE_GAIN,
            NEGATIVE_GAIN,
            "worse",
            "worse than one score for everyone.",
        ),
        (NEGATIVE_GAIN, POSITIVE_GAIN, NEGATIVE_GAIN, "worse", "worse than the plain average."),
    ],
)
def test_the_verdict_follows_the_intervals(
    over_mean, over_one_score, over_bayesian, outcome, headline_end
):
    evaluation = evaluate_log_with_special_characters().model_copy(deep=True)
    gains = {"running-mean": over_mean, "one-score": over_one_score, "bayesian": over_bayesian}
    for name, model in evaluation.overall.models.items():
        model.lead_gain = gains.get(name)
    verdict = build_verdict(evaluation)
    assert verdict.outcome == outcome and verdict.headline.endswith(headline_end)
    phrases = {
        POSITIVE_GAIN.value: "4.0% smaller (very",
        UNCLEAR_GAIN.value: "0.5% smaller (within noise",
    }
    for reason, gain in zip(verdict.reasons[1:], gains.values(), strict=False):
        assert reason.startswith(f"Its error is {phrases.get(gain.value, '4.0% larger')}")


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_ratings_get_no_favourable_verdict(seed):
    frame = simulate_frame().with_columns(pl.col("rating").shuffle(seed))
    evaluation = evaluate_log(History.from_frame(frame, RatingScales(FIVE_STARS)), Plan(["joint"]))
    assert evaluation.overall.models["joint"].rmse_gain.low > 0
    assert build_verdict(evaluation).outcome != "better"


def test_minimal_log_omits_inapplicable_sections():
    rng = np.random.default_rng(0)
    history = build_history(rng.integers(0, 2, 200), rng.integers(0, 15, 200))
    names = ["built-in", FAST_HMM, "collaborative", "linear", "svr", "lightgbm"]
    evaluation = evaluate_log(history, Plan(names, market=True))
    assert set(evaluation.overall.models) == {*names, *REFERENCE_MODELS} - {"collaborative"}
    assert "two categories" in evaluation.left_out["collaborative"]
    assert evaluation.strictly_later is evaluation.market.moves is None and not evaluation.by_move
    page = render_page(evaluation, "bare")
    assert "Left out" in page and "intervals are rough" in page and "transfer</h3>" not in page


def test_a_large_log_is_sampled_and_a_model_file_is_flagged():
    evaluation = evaluate_log(simulate_history(), Plan([], fit_variant("lds"), max_tasks=1500))
    assert evaluation.lead.startswith("lds-") and evaluation.overall.tasks <= 600
    assert (
        "too good" in evaluation.cautions[0]
        and "1,500 of the log's 3,000" in evaluation.cautions[1]
    )


@pytest.mark.parametrize(
    ("ratings", "workers", "plan", "message"),
    [
        ([0.5, 1] * 20, range(40), {}, "too small"),
        ([0.5, 1] * 200, [0, 1] * 200, {}, "50 tasks and 10 workers .* leaves 160 and 2.*folds"),
        ([1] * 400, np.arange(400) % 20, {}, "same rating"),
        ([0.5, 1] * 200, np.arange(400) % 21, {"names": ["collaborative"]}, "two categories"),
        ([0.5, 1] * 200, np.arange(400) % 20, {"names": ["built-in"]}, "ever changes"),
        ([1], [0], {"names": ["xgboost"]}, "no model 'xgboost'"),
        ([1], [0], {"names": ["svr:C=1"]}, "take options"),
        ([1], [0], {"split": "random"}, "no split"),
        ([1], [0], {"split": "folds", "folds": 1}, "folds must be"),
    ],
)
def test_invalid_log_or_plan_is_rejected(ratings, workers, plan, message):
    with pytest.raises(RenownError, match=message):
        evaluate_log(build_history(ratings, workers, UNIT_SCALE), Plan(**plan))


@pytest.mark.parametrize("extra", ["evaluate", "lstm"])
def test_a_missing_library_names_its_extra(monkeypatch, extra):
    monkeypatch.setattr(extras, "find_spec", lambda library: None)
    with pytest.raises(RenownError, match=re.escape(f".[{extra}]")):
        extras.require_extra(extra)


def test_category_transitions_follow_equation_2():
    workers = np.tile([0, 0, 0, 1, 1, 2], 15) + 3 * np.arange(15).repeat(6)
    moves = compute_category_transitions(
        build_history([1] * 90, workers, category=list("abaaab") * 15)
    )
    assert (moves.categories, moves.shares) == (["a", "b"], [[1, 0.5], [0.5, 0]])


def test_state_changes_skip_untouched_tasks_and_worker_boundaries():
    path = np.array([2, -1, 1, 2, 0, 0, -1])
    worker = np.array([0, 0, 0, 0, 1, 1, 1])
    assert count_state_changes(path, worker, top_state=2) == (1, 2, 1)
