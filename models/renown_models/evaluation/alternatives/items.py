"""The item of a task for the recommenders: its category, or its set of skills."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.evaluation.features import get_most_frequent
from renown_models.evaluation.predictor import Predictor
from renown_models.evaluation.queries import Queries
from renown_models.history import History
from renown_models.tasks import Tasks

CATEGORIES, SKILL_SETS = "categories", "skill sets"
MAX_ITEMS = 64


def get_item_types(history: History) -> list[str]:
    """Return the item types for which `history` has at least two distinct items."""
    return [
        items
        for items in (CATEGORIES, SKILL_SETS)
        if len(get_most_frequent(_replace_category_with_item(history.tasks, items).category, 2))
        == 2
    ]


def train_on_items(
    train: Callable[..., Predictor], training_history: History, items: str, **settings: Any
) -> Predictor:
    """Call `train` with each task's category replaced by its item, also when predicting."""
    predictor = train(
        replace(training_history, tasks=_replace_category_with_item(training_history.tasks, items)),
        **settings,
    )

    def predict(history: History, queries: Queries) -> Floats:
        return predictor.predict(
            replace(history, tasks=_replace_category_with_item(history.tasks, items)),
            queries._replace(tasks=_replace_category_with_item(queries.tasks, items)),
        )

    return predictor._replace(predict=predict)


def _replace_category_with_item(tasks: Tasks, items: str) -> Tasks:
    if items == CATEGORIES:
        return tasks
    # Codes are hashes, so their XOR identifies the set. The empty set gives NO_NAME.
    prefix_xor: Ints = np.bitwise_xor.accumulate(np.append(0, tasks.skills))[tasks.skill_start]
    return tasks._replace(category=prefix_xor[1:] ^ prefix_xor[:-1])
