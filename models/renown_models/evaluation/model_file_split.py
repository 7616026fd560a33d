"""Selection of test tasks that a given model file cannot have been fitted on."""

from typing import NamedTuple

import numpy as np

from renown_models.errors import RenownError
from renown_models.evaluation import splits
from renown_models.fitting import get_training_cutoff
from renown_models.history import History
from renown_models.model import Model

_SECONDS_PER_DAY = 86_400
_ROUNDING_MARGIN_SECONDS = 0.001  # a task's time is a float of days


class Split(NamedTuple):
    """`folds` and their description. `is_in_sample` if the model file's period has tested tasks."""

    folds: list[splits.Fold]
    protocol: str
    caution: str = ""
    is_in_sample: bool = False


def build_split(
    history: History, method: str, fold_count: int, seed: int, model: Model | None
) -> Split:
    """Split `history` as `splits.build_folds` does, but test only after `model`'s training period.

    If too few tasks are later, keep the ordinary split and mark it as in-sample.
    """
    folds = splits.build_folds(history, method, fold_count, seed)
    split = Split(folds, splits.describe_split(method, fold_count))
    if not model or not model.details.get("fitted", True):
        return split
    cutoff = get_training_cutoff(model)
    if not cutoff:
        return split._replace(
            caution="The model file does not record when its tasks ended. If it was fitted on the "
            "tested tasks, its figures are too good."
        )
    cutoff_day = (cutoff.timestamp() + _ROUNDING_MARGIN_SECONDS) / _SECONDS_PER_DAY
    test_days = history.tasks.day[np.concatenate([fold.test_rows for fold in folds])]
    overlap_count = int(np.sum(test_days <= cutoff_day))
    if not overlap_count:
        return split
    time = f"{cutoff:%Y-%m-%d %H:%M} UTC"
    overlap = (
        f"The model file was fitted on tasks up to {time}, and {overlap_count:,} of the "
        f"{len(test_days):,} tasks to test on are from that period."
    )
    try:
        later_folds = splits.build_folds(history, method, fold_count, seed, cutoff_day)
    except RenownError:
        caution = (
            f"{overlap} Too few are later to test on those alone. If it was fitted on this market, "
            "its figures are too good: fit it again with --hold-out DAYS."
        )
        return split._replace(caution=caution, is_in_sample=True)
    protocol = (
        f"fitted on the tasks up to {time} and tested on the later ones"
        if method == "time"
        else f"{split.protocol}, using only their tasks after {time}"
    )
    return Split(
        later_folds, protocol, f"{overlap} So every model is tested only on the later ones."
    )
