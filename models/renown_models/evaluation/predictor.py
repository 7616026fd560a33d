"""The result of training a candidate, and the grid search that tunes the alternatives."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Floats
from renown_models.evaluation.queries import Queries, build_task_queries
from renown_models.evaluation.splits import Training
from renown_models.history import History
from renown_models.model import Model

# Returns the expected rating on [0, 1] for each query. It is unclipped, to preserve the ranking.
Predict = Callable[[History, Queries], Floats]

_MAX_TUNING_TASKS = 10_000


class Predictor(NamedTuple):
    """A trained candidate. `note` reports the selected hyperparameters and any subsampling.

    For a Renown model, `predict` returns the published score, and `predict_for_task` conditions on
    the query's task.
    """

    predict: Predict
    note: str = ""
    model: Model | None = None
    predict_for_task: Predict | None = None


def run_grid_search(training: Training, train: Callable[..., Predictor], **grid: Any) -> Predictor:
    """Call `train` with the settings in `grid` that best predict the held-out `training` tasks."""
    history = training.history
    rows = training.sample_tuning_rows(_MAX_TUNING_TASKS)
    training_history = history.filter_rows(~training.held_out)
    queries = build_task_queries(history, rows)

    def compute_error(settings: dict[str, Any]) -> float:
        predicted = train(training_history, **settings).predict(history, queries)
        return compute_mean_squared_error(predicted, history.tasks.rating[rows])

    candidates = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    best = min(candidates, key=compute_error)
    final = train(history, **best)
    descriptions = [
        f"{name.replace('_', ' ')} {best[name]}" for name in grid if len(grid[name]) > 1
    ]
    return final._replace(note=", ".join(filter(None, [*descriptions, final.note])))


def compute_mean_squared_error(predicted: Floats, ratings: Floats) -> float:
    """Return the mean squared error of `predicted`, clipped to [0, 1], against `ratings`."""
    return float(np.mean((predicted.clip(0, 1) - ratings) ** 2))


def format_sample_note(max_count: int, available: int, unit: str = "training tasks") -> str:
    """Describe a sample of `max_count` from `available`, or return "" if none was needed."""
    return (
        f"fitted on a sample of {max_count:,} of {available:,} {unit}"
        if available > max_count
        else ""
    )
