"""The hiring studies of one backtest."""

import numpy as np

from renown_models.evaluation import sample_size
from renown_models.evaluation.backtest import Backtest
from renown_models.evaluation.hiring import ranking
from renown_models.evaluation.hiring.classifiers import (
    MAX_TRAINING_APPLICATIONS,
    evaluate_classifiers,
)
from renown_models.evaluation.hiring.openings import (
    count_late_openings,
    select_test_openings,
    select_training_openings,
)
from renown_models.evaluation.predictor import Predict
from renown_models.evaluation.registry import MEDIAN, ONE_SCORE
from renown_models.evaluation.results import Hiring
from renown_models.evaluation.sample_size import OmittedSections
from renown_models.history import History


def run_hiring_studies(
    history: History,
    result: Backtest,
    lead_name: str,
    cutoff_day: float,
    seed: int,
    omitted: OmittedSections,
) -> Hiring:
    """Run the ranking and classification studies on the applications in `history`.

    The candidates in `result` were trained up to `cutoff_day` and checked for look-ahead. The score
    of `lead_name` is conditioned on the opening where possible, as in a search for applicants.
    Sections without enough data are recorded in `omitted`.
    """
    applications = history.applications
    assert applications is not None
    if late_count := count_late_openings(history, applications):
        omitted["openings after the log's last task"] = (
            f"{late_count:,} have an application later than that, when the applicants' scores are "
            "unknown"
        )
    test_openings = select_test_openings(history, applications, cutoff_day, seed)
    predict_by_key: dict[ranking.RankerKey, Predict] = {}
    for name, run in result.runs.items():
        if name == lead_name or name not in (ONE_SCORE, MEDIAN):
            predict_by_key[name, run.candidate.is_task_aware] = run.first_predictor.predict
        if run.first_predictor.predict_for_task:
            predict_by_key[name, True] = run.first_predictor.predict_for_task
    scores = {
        key: predict(history, test_openings.queries) for key, predict in predict_by_key.items()
    }
    lead_key = lead_name, (lead_name, True) in predict_by_key
    hiring = Hiring(
        openings=int(test_openings.opening[-1]) + 1,
        applications=len(test_openings.rows),
        chance=ranking.compute_hire_first_probability(
            test_openings, np.zeros(len(test_openings.rows))
        ).mean(),
        rankers=ranking.evaluate_rankers(test_openings, scores, lead_key, history.scale, seed),
    )
    with omitted.omit_if_insufficient("the ratings of those hired from the top"):
        if not ranking.has_varied_ratings(test_openings):
            raise sample_size.NotEnoughData(
                f"{sample_size.MIN_TASKS} hires whose task_id names a rated task, with "
                f"{sample_size.MIN_NON_MODAL_RATINGS} ratings other than their commonest"
            )
    with omitted.omit_if_insufficient("predicting hires"):
        training = select_training_openings(
            history, applications, cutoff_day, MAX_TRAINING_APPLICATIONS, seed
        )
        hiring.features, hiring.classifiers = evaluate_classifiers(
            history, training, test_openings, predict_by_key[lead_key], seed, omitted
        )
    return hiring
