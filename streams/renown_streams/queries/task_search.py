"""Finding a worker's tasks by text, date or id, whether or not they count."""

import calendar
import re
from datetime import datetime

import numpy as np

from renown_models.arrays import Flags
from renown_streams.ledger.ledgers import COUNTED, HISTORY, Ledgers
from renown_streams.queries.corrections import STATUS_NAMES
from renown_streams.queries.limits import MAX_CORRECTIONS
from renown_streams.queries.results import TaskSummary

_DATE_PATTERNS = (
    re.compile(r"(?P<year>\d{4})(?:-(?P<month>\d\d)(?:-(?P<day>\d\d))?)?"),
    re.compile(r"(?:(?P<day>\d\d?) +)?(?P<month>[a-z]{3,9})(?: +(?P<year>\d{4}))?"),
    re.compile(r"(?P<month>[a-z]{3,9}) +(?P<day>\d\d?)(?:,? +(?P<year>\d{4}))?"),
)
_MONTHS = {
    month.name[:length].lower(): month.value for month in calendar.Month for length in range(3, 10)
}


def match_tasks(tasks: Ledgers, search: str) -> Flags:
    """Return which rows of `tasks` match `search`.

    It matches part of an id, an employer, a category or a skill, or else names the UTC day, month
    or year of `completed_at` or `rated_at`.
    """
    search = search.strip().casefold()
    columns = map(tasks.get_values, ("skills", "task_id", "employer_id", "category"))
    is_match = np.array(
        [
            any(search in text.casefold() for text in (*(skills or ()), *texts) if text)
            for skills, *texts in zip(*columns, strict=True)
        ],
        np.bool_,
    )
    if date_parts := _parse_date_parts(search):
        for field in ("completed_at", "rated_at"):
            times = tasks.get_values(field)
            is_match |= np.array([_has_date_parts(time, date_parts) for time in times], np.bool_)
    return is_match


def search_uncounted_tasks(ledger: Ledgers, search: str) -> list[TaskSummary]:
    """Return the uncounted tasks of `ledger` that match `search`, the latest first."""
    tasks = _select_task_rows(ledger)
    tasks = tasks.take(tasks.status != COUNTED)
    rows = np.flatnonzero(match_tasks(tasks, search))
    return _summarize_tasks(tasks.take(rows[::-1][:MAX_CORRECTIONS]))


def find_task(ledger: Ledgers, task_id: str) -> TaskSummary | None:
    """Return the task `task_id` of `ledger`, or None if it has no such task."""
    is_task = np.array([value == task_id for value in ledger.get_values("task_id")], np.bool_)
    return next(iter(_summarize_tasks(_select_task_rows(ledger.take(is_task)))), None)


def _select_task_rows(ledger: Ledgers) -> Ledgers:
    """Return one row for each task, with its status: the current row, or the last with task data.

    The current row of a deleted task is the deletion, which has no task data.
    """
    has_data = ~ledger.entries.is_correction
    is_current = ledger.status != HISTORY
    has_completion = has_data & ledger.has_field("completed_at")
    task_index = np.cumsum(np.diff(ledger.task, prepend=-1) != 0)
    order = np.lexsort((is_current, has_data, has_completion, task_index))
    rows = order[np.diff(task_index, append=0) != 0]
    return ledger.take(rows)._replace(status=ledger.status[is_current])


def _summarize_tasks(tasks: Ledgers) -> list[TaskSummary]:
    return [
        TaskSummary.model_validate(
            task
            | {
                "status": STATUS_NAMES[status],
                "at": task["rated_at"] or task["completed_at"],
                "skills": task["skills"] or [],
            }
        )
        for task, status in zip(tasks.to_task_records(), tasks.status.tolist(), strict=True)
    ]


def _parse_date_parts(text: str) -> dict[str, int]:
    """Return the year, month and day that `text` names, or none if it is not a date."""
    for pattern in _DATE_PATTERNS:
        match = pattern.fullmatch(text)
        # A month alone is more likely the start of a name, as "mar" is of "marketing".
        if match and not text.isalpha():
            parts = {name: value for name, value in match.groupdict().items() if value}
            return {
                name: int(value) if value.isdecimal() else _MONTHS.get(value, 0)
                for name, value in parts.items()
            }
    return {}


def _has_date_parts(time: datetime | None, date_parts: dict[str, int]) -> bool:
    return bool(time) and all(getattr(time, name) == value for name, value in date_parts.items())
