"""On uninformative logs, every metric is within its valid range or is omitted."""

import re
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from renown_models.applications import Applications
from renown_models.errors import RenownError
from renown_models.evaluation import bootstrap
from renown_models.evaluation.report import terminal
from renown_models.evaluation.report.page import render_page
from renown_models.evaluation.report.verdict import build_verdict
from renown_models.evaluation.study import Plan, evaluate_log
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_models.simulation.applications import simulate_applications
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market

RATING = pl.col("rating")
ROW = pl.int_range(pl.len())
RATING_TRANSFORMS = {
    "as it is": RATING,
    "constant": pl.lit(4.0),
    "constant for each worker": RATING.first().over("worker_id"),
    "shuffled": RATING.shuffle(0),
    "nearly all perfect": pl.when(RATING > 2).then(5.0).otherwise(RATING),
    "perfect but for a few at random": pl.when(ROW.shuffle(0) % 25 > 0).then(5.0).otherwise(1.0),
}
RANGES = {
    (0, 4): "rmse mae calibration threshold safest_rmse riskiest_rmse",
    (-4, 4): "lift",
    (1, 5): "predicted rated top_ratings",
    (-np.inf, 100): "rmse_gain mae_gain lead_gain",
    (-100, np.inf): "gain_for_average gain_when_added",
    (-1, 1): "spearman imperfect_spearman kendall effects marginal_effect over_average lead_over",
    (0, 1): "imperfect_auc auc normal_distance normal_variation histogram shares p_value demand "
    "supply chance hire_first average score features features_and_score",
    (0, np.log(101)): "error_entropy",
    (-np.inf, np.inf): "scale seconds x y",
}
RANGE_BY_FIELD = {name: ends for ends, names in RANGES.items() for name in names.split()}


def assert_in_range(value, field=None):
    """Check every float in `value` against the range of the innermost field that has one."""
    if isinstance(value, dict):
        assert "low" not in value or value["low"] <= value["value"] <= value["high"]
        for name, child in value.items():
            assert_in_range(child, name if name in RANGE_BY_FIELD else field)
    elif isinstance(value, list | tuple):
        for child in value:
            assert_in_range(child, field)
    elif isinstance(value, float):
        lowest, highest = RANGE_BY_FIELD[field]
        assert np.isfinite(value) and lowest - 1e-9 <= value <= highest + 1e-9, field


@pytest.fixture(autouse=True, scope="module")
def reduce_resample_count():
    with patch.object(bootstrap, "RESAMPLE_COUNT", 40):
        yield


@pytest.mark.parametrize("kind", RATING_TRANSFORMS)
@settings(max_examples=4)
@example(tasks=800, tasks_per_worker=10, split="time", with_applications=True, seed=0)
@given(
    tasks=st.sampled_from([300, 1500, 150, 40]),
    tasks_per_worker=st.sampled_from([8, 3, 25]),
    split=st.sampled_from(["time", "workers", "folds"]),
    with_applications=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_every_metric_is_in_range(kind, tasks, tasks_per_worker, split, with_applications, seed):
    log = simulate_market(tasks, tasks // tasks_per_worker, seed, category_count=4).with_columns(
        rating=RATING_TRANSFORMS[kind]
    )
    history = History.from_frame(log, RatingScales(FIVE_STARS))
    if with_applications:
        history = history.with_applications(
            Applications.from_frame(simulate_applications(log, seed))
        )
    names = ["lds", "hmm:restarts=1:iterations=3:competencies=2:embedding=categories", "slope-one"]
    try:
        evaluation = evaluate_log(history, Plan(names, split=split, folds=2, market=True))
    except RenownError as error:
        assert re.search("Give a longer log|rating ever changes", str(error))
        return
    assert_in_range(evaluation.model_dump())
    assert "constant" not in kind
    assert build_verdict(evaluation).outcome != "better" or kind in (
        "as it is",
        "nearly all perfect",
    )
    sections = {
        "new workers and veterans": evaluation.by_history,
        "workers who change category": evaluation.by_move,
        "when a prediction is likely to be wrong": evaluation.mistakes,
        "hiring": evaluation.hiring,
        "who moves between categories": evaluation.market.moves,
        "which reputations transfer": evaluation.market.transfers,
        "competencies and the map of skills": evaluation.market.competencies,
    }
    assert {
        name for name in sections if not sections[name]
    } == sections.keys() & evaluation.left_out
    assert not re.search(
        r"\b(nan|inf|None)\b", re.sub('src="[^"]*"', "", render_page(evaluation, ""))
    )
    terminal.print_evaluation(evaluation)
