"""Training of each candidate on each fold, and collection of its test predictions."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.errors import RenownError
from renown_models.evaluation.look_ahead import has_look_ahead
from renown_models.evaluation.predictor import Predict, Predictor
from renown_models.evaluation.queries import build_task_queries
from renown_models.evaluation.registry import Candidate
from renown_models.evaluation.splits import Fold
from renown_models.history import History

Progress = Callable[[str, float], None]


class Run(NamedTuple):
    """One candidate's predictions on [0, 1] for the backtest's rows.

    For a Renown model, `predicted` is the score published after the worker's previous task, and
    `task_predictions` is conditioned on the test task. `predictors` has one for each fold.
    """

    candidate: Candidate
    predicted: Floats
    task_predictions: Floats | None
    predictors: list[Predictor]
    seconds: float

    @property
    def first_predictor(self) -> Predictor:
        return self.predictors[0]


class Backtest(NamedTuple):
    """The runs of a backtest. `history` has only publicly rated tasks; `rows` indexes it.

    `folds` has the index of the fold that tested each of `rows`.
    """

    history: History
    rows: Ints
    folds: Ints
    runs: dict[str, Run]
    omitted: dict[str, str]

    @property
    def ratings(self) -> Floats:
        return self.history.tasks.rating[self.rows]

    @property
    def workers(self) -> Ints:
        return self.history.worker[self.rows]


def run_backtest(
    history: History,
    folds: Sequence[Fold],
    candidates: Sequence[Candidate],
    progress: Progress = lambda stage, index: None,
) -> Backtest:
    """Train and test each of `candidates` on the `folds` of `history`.

    A candidate that cannot run is listed in `omitted` with the reason. `progress` receives the name
    of the stage and the completed fraction.
    """
    folds = [fold for fold in folds if len(fold.test_rows)]
    rows, order = np.unique(np.concatenate([fold.test_rows for fold in folds]), return_index=True)
    fold_indices = np.arange(len(folds)).repeat([len(fold.test_rows) for fold in folds])[order]
    runs = {}
    omitted = {}
    for index, candidate in enumerate(candidates):
        progress(f"backtesting {candidate.name}", index / len(candidates))
        training_histories = (fold.training.history.drop_private_only() for fold in folds)
        reason = max(map(candidate.get_skip_reason, training_histories))
        if reason:
            omitted[candidate.name] = reason
        else:
            runs[candidate.name] = _run_candidate(candidate, history, folds, rows)
    public_row = np.cumsum(~np.isnan(history.tasks.rating)) - 1
    return Backtest(history.drop_private_only(), public_row[rows], fold_indices, runs, omitted)


def _run_candidate(
    candidate: Candidate, history: History, folds: Sequence[Fold], rows: Ints
) -> Run:
    start_time = time.perf_counter()
    predictors = [candidate.train(fold.training) for fold in folds]
    first_predictor = predictors[0]
    text_is_description = (
        first_predictor.model is not None and first_predictor.model.text_is_description
    )

    def collect_predictions(predict_by_fold: list[Predict]) -> Floats:
        predicted = np.empty(len(history))
        for predict, fold in zip(predict_by_fold, folds, strict=True):
            predicted[fold.test_rows] = predict(
                history, build_task_queries(history, fold.test_rows)
            )
        if not np.isfinite(predicted[rows]).all():
            raise RenownError(f"{candidate.name} returned a non-finite prediction")
        if has_look_ahead(predict_by_fold[0], history, folds[0].training.seed, text_is_description):
            raise RenownError(f"{candidate.name} looks ahead: a later outcome changed a prediction")
        return predicted[rows].clip(0, 1)

    predicted = collect_predictions([predictor.predict for predictor in predictors])
    task_predictions = (
        collect_predictions(
            [predictor.predict_for_task for predictor in predictors if predictor.predict_for_task]
        )
        if first_predictor.predict_for_task
        else None
    )
    return Run(candidate, predicted, task_predictions, predictors, time.perf_counter() - start_time)
