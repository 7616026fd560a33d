"""The report defines what it shows, and shows only findings that have the evidence."""

import re
from dataclasses import replace
from functools import cache
from html import unescape

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from renown_models.applications import Applications
from renown_models.evaluation.hiring import classifiers
from renown_models.evaluation.report.hiring_text import build_hiring_tables
from renown_models.evaluation.report.page import render_page
from renown_models.evaluation.report.terminal import print_evaluation
from renown_models.evaluation.report.verdict import build_verdict
from renown_models.evaluation.study import Plan, evaluate_log
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales
from renown_models.simulation.applications import simulate_applications
from renown_models.simulation.marketplace import FIVE_STARS
from tests.models.logs import simulate_frame, simulate_history

SCALES = RatingScales(FIVE_STARS)


class InvertedClassifier(LogisticRegression):
    """Stands for a fit that has failed: with one input, it ranks applications in reverse."""

    def predict_proba(self, inputs):
        probabilities = super().predict_proba(inputs)
        return 1 - probabilities if inputs.shape[1] == 1 else probabilities


@cache
def simulate_application_frame():
    return simulate_applications(simulate_frame(), 0)


def evaluate_hiring(tasks, applications):
    history = History.from_frame(tasks, SCALES)
    history = history.with_applications(Applications.from_frame(applications))
    with pytest.MonkeyPatch.context() as patch:
        estimators = {"sound": LogisticRegression(), "inverted": InvertedClassifier()}
        patch.setattr(classifiers, "_build_estimators", lambda seed: estimators)
        return evaluate_log(history, Plan(["built-in"]))


@cache
def evaluate_whole_market():
    return evaluate_hiring(simulate_frame(), simulate_application_frame())


def fit_on_first(fraction):
    history = simulate_history()
    return fit(history.filter_rows(history.time_rank < fraction * len(history)), "binomial")


def test_verdict_defines_the_lead_the_error_and_the_tasks():
    evaluation = evaluate_whole_market()
    section = re.search('<section class="verdict.*?</section>', render_page(evaluation, ""), re.S)
    for phrase in (
        "Renown's built-in model",
        "built-in, is Renown's default before any fit",
        "fitted on the first 60% of tasks",
        f"{evaluation.overall.tasks:,} held-out tasks",
        "root mean square error (RMSE)",
        "plain average of the worker's earlier ratings",
        "95% interval",
    ):
        assert phrase in unescape(section[0])


def test_hiring_tables_have_captions_and_columns_that_read_one_way(capsys):
    evaluation = evaluate_whole_market()
    tables = list(build_hiring_tables(evaluation.hiring, "built-in"))
    rows = {row[0].value: [float(cell.value) for cell in row[1:]] for row in tables[0].rows}
    for hire_first, against_average, against_lead in rows.values():
        assert against_average == pytest.approx(hire_first - rows["running-mean"][0], abs=0.11)
        assert against_lead == pytest.approx(hire_first - rows["built-in\u00a0†"][0], abs=0.11)
    print_evaluation(evaluation)
    for output in (capsys.readouterr().out, unescape(render_page(evaluation, ""))):
        text = " ".join(output.split())
        assert f"{evaluation.hiring.applications:,} applications to" in text
        for table in tables:
            assert all(" ".join(part.split()) in text for part in (table.caption, table.legend))
    assert len(tables) == 4
    for table in tables:
        assert table.caption
        assert all(re.match(r"\w+", title)[0] in table.legend for title in table.header[1:])


def test_classifier_below_chance_has_no_auc_and_no_gain():
    evaluation = evaluate_whole_market()
    sound, inverted = evaluation.hiring.classifiers.values()
    assert sound.gain_for_average and inverted.gain_when_added
    assert inverted.average is inverted.score is inverted.gain_for_average is None
    [reason] = [text for name, text in evaluation.left_out.items() if "predicting hires" in name]
    assert "not clearly better than chance with the average alone" in reason


def test_openings_after_the_last_task_are_left_out():
    applications = simulate_application_frame()
    tasks = simulate_frame().filter(pl.col("completed_at") < pl.col("completed_at").quantile(0.7))
    is_late = (pl.col("applied_at").max() > tasks["completed_at"].max()).over("opening_id")
    actual = evaluate_hiring(tasks, applications)
    expected = evaluate_hiring(tasks, applications.filter(~is_late))
    late_count = applications.filter(is_late)["opening_id"].n_unique()
    assert actual.hiring.rankers == expected.hiring.rankers and late_count > 100
    [section] = actual.left_out.keys() - expected.left_out
    assert actual.left_out[section].startswith(f"{late_count:,} have an application later")


def test_shuffled_ratings_give_no_findings_on_scarce_workers():
    frame = simulate_frame().with_columns(pl.col("rating").shuffle(0))
    plan = Plan(["hmm:restarts=1:iterations=10:competencies=4"], market=True)
    evaluation = evaluate_log(History.from_frame(frame, SCALES), plan)
    assert "predict held-out ratings" in evaluation.left_out["competencies and the map of skills"]
    assert not evaluation.market.competencies and "scarce" not in render_page(evaluation, "")


@pytest.mark.parametrize("split", ["time", "folds"])
def test_model_file_is_tested_only_after_its_training_period(split):
    history = simulate_history()
    evaluation = evaluate_log(history, Plan([], fit_on_first(0.8), split, folds=2))
    is_later = history.time_rank >= 0.8 * len(history)
    assert evaluation.overall.tasks == np.sum(is_later & (history.earlier_task_counts > 0))
    assert "only on the later ones" in evaluation.cautions[0] and "UTC" in evaluation.protocol
    assert not evaluation.is_in_sample


def test_model_file_fitted_on_every_task_gets_no_favourable_verdict():
    evaluation = evaluate_log(simulate_history(), Plan([], fit(simulate_history())))
    count = evaluation.overall.tasks
    assert f"{count:,} of the {count:,} tasks" in evaluation.cautions[0]
    verdict = build_verdict(evaluation)
    assert verdict.outcome == "unclear" and "may have been fitted on" in verdict.headline
    assert build_verdict(evaluation.model_copy(update={"is_in_sample": False})).outcome == "better"


def test_model_file_has_a_caution_only_if_it_may_know_the_tested_tasks():
    early_model = fit_on_first(0.6)
    for model in (early_model, create_built_in_model(SCALES)):
        assert evaluate_log(simulate_history(), Plan([], model)).cautions == []
    [caution] = evaluate_log(
        simulate_history(), Plan([], replace(early_model, details={}))
    ).cautions
    assert "does not record when" in caution
