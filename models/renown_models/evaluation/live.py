"""Evaluate a Renown model with the same fold that the live updater runs."""

from functools import partial

from renown_models.arrays import Floats
from renown_models.evaluation.predictor import Predictor
from renown_models.evaluation.queries import Queries
from renown_models.history import History
from renown_models.model import Model


def build_live_predictor(model: Model, note: str = "") -> Predictor:
    """Return a predictor of `model`'s published score, and of its score for the named task."""
    return Predictor(
        partial(_score_queries, model, False), note, model, partial(_score_queries, model, True)
    )


def _score_queries(model: Model, is_task_aware: bool, history: History, queries: Queries) -> Floats:
    tasks = queries.tasks.mask_outcomes(model.text_is_description) if is_task_aware else None
    estimates = model.score_after_rows(
        history.tasks, history.worker_start, queries.last_rows, tasks
    )
    return model.scale.to_unit(estimates[:, 0])
