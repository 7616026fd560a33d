"""Exclusion of the latest tasks from training, so that models can be compared on them."""

from renown_models.errors import RenownError
from renown_models.history import History


def drop_latest_days(history: History, days: float) -> History:
    """Return `history` without its last `days` days. Raise RenownError if no task remains."""
    if not (days and len(history)):
        return history
    earlier = history.filter_rows(history.tasks.day <= history.tasks.day.max() - days)
    if not len(earlier):
        raise RenownError(f"--hold-out {days:g} leaves no task: all are that recent")
    return earlier
