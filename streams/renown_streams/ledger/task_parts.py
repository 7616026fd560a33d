"""Selecting the rows that currently make up a task, and joining them into one completion."""

from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Ints
from renown_models.compiled import inlined
from renown_streams.events.entries import NO_ORDER, Entries, pack_entries
from renown_streams.events.extra_fields import is_not_null
from renown_streams.events.fields import COMPLETED, DESCRIPTION_FIELDS, VOIDED
from renown_streams.ledger.precedence import (
    DECISIONS,
    DESCRIPTIONS,
    NO_ROW,
    PRIVATE_RATINGS,
    RATINGS,
    VERSIONS,
    Histories,
    compare_revisions,
    is_employer_ambiguous,
)
from renown_streams.native.byte_column import ByteColumn, Records
from renown_streams.native.timestamps import NO_TIME

_PARTS = ("whole", "description", "rating", "private_rating")
_JOIN = np.dtype([(name, np.int64) for name in ("task", *_PARTS, "is_employer_ambiguous")])


class TaskRows(NamedTuple):
    """The row that holds each task's current data.

    A task with parts or an ambiguous employer has a *joined row*: `joins[j]` describes the row
    `len(current) + j`.
    """

    current: Ints  # by task: a completion, a joined row, the void that deleted it, or NO_ROW
    joins: Records  # of _JOIN: the rows of the parts, each of which may be NO_ROW
    join_count: Ints  # one element: the number of `joins` in use

    @staticmethod
    def create_empty(histories: Histories) -> TaskRows:
        """Allocate for `histories`, in which each row causes at most one join."""
        row_count = len(histories.history)
        joins = np.empty(row_count, _JOIN)
        return TaskRows(np.full(row_count, NO_ROW), joins, np.zeros(1, np.int64))


@inlined
def select_current_row(histories: Histories, rows: TaskRows, task: int) -> None:
    """Update `rows.current[task]` from `histories`. A row with unchanged parts is not replaced."""
    whole = _get_head(histories, task, VERSIONS)
    if is_deleted(histories, task):
        rows.current[task] = whole
        return
    if whole != NO_ROW and histories.is_correction[whole]:
        whole = NO_ROW
    description = _get_head(histories, task, DESCRIPTIONS)
    rating = _select_rating(histories, task, RATINGS, whole)
    private_rating = _select_rating(histories, task, PRIVATE_RATINGS, whole)
    is_ambiguous = _has_ambiguous_employer(histories, task, whole, description, rating)
    if description == rating == private_rating == NO_ROW and not is_ambiguous:
        rows.current[task] = whole
        return
    if rows.current[task] >= len(rows.current):
        join = rows.joins[rows.current[task] - len(rows.current)]
        has_same_ratings = join["rating"] == rating and join["private_rating"] == private_rating
        has_same_task = join["whole"] == whole and join["description"] == description
        if has_same_ratings and has_same_task and join["is_employer_ambiguous"] == is_ambiguous:
            return
    join = rows.joins[rows.join_count[0]]
    join["task"] = task
    join["whole"] = whole
    join["description"] = description
    join["rating"] = rating
    join["private_rating"] = private_rating
    join["is_employer_ambiguous"] = is_ambiguous
    rows.current[task] = len(rows.current) + rows.join_count[0]
    rows.join_count[0] += 1


@inlined
def get_active_row(histories: Histories, rows: TaskRows, task: int) -> int:
    """Return the current row of `task`, or NO_ROW if it is voided or deleted."""
    return NO_ROW if is_withdrawn(histories, task) else int(rows.current[task])


@inlined
def is_withdrawn(histories: Histories, task: int) -> bool:
    """Return whether `task` is voided or deleted."""
    return is_voided(histories, task) or is_deleted(histories, task)


@inlined
def is_voided(histories: Histories, task: int) -> bool:
    """Return whether the latest decision on `task` is a void, which a restore can undo."""
    decision = histories.first[task, DECISIONS]
    return bool(decision != NO_ROW and histories.entries.kind[decision] == VOIDED)


@inlined
def is_deleted(histories: Histories, task: int) -> bool:
    """Return whether a void has the highest revision of `task`'s versions and descriptions."""
    version = histories.first[task, VERSIONS]
    if version == NO_ROW or histories.entries.kind[version] != VOIDED:
        return False
    description = histories.first[task, DESCRIPTIONS]
    return bool(description == NO_ROW or compare_revisions(histories, version, description) >= 0)


def join_task_parts(entries: Entries, joins: Records) -> ByteColumn:
    """Return a serialized completion for each of `joins`, whose parts are rows of `entries`.

    A rating replaces the whole's rating, even with null. Any other field of a part replaces the
    whole's unless it is null.
    """
    whole, description, rating, private = (joins[name] for name in _PARTS)
    columns = {
        name: _coalesce(entries.get_column(name), description, whole) for name in DESCRIPTION_FIELDS
    }
    columns["task_id"] = entries.task_id.take(joins["task"])
    employer_ids = _coalesce(entries.employer_id, rating, description, whole)
    columns["employer_id"] = employer_ids.keep_where(joins["is_employer_ambiguous"] == 0)
    columns["text"] = _coalesce(entries.text, rating, whole)
    public_source = np.where(rating == NO_ROW, whole, rating)
    private_source = np.where(private == NO_ROW, whole, private)
    columns["rating"] = _coalesce(entries.rating, public_source)
    columns["ratings"] = _coalesce(entries.get_column("ratings"), public_source)
    columns["private_rating"] = _coalesce(entries.get_column("private_rating"), private_source)

    # A private rating does not move a public one in time.
    rated_at = entries.get_column("rated_at")
    time_source = np.where(np.isnan(columns["private_rating"]), NO_ROW, private_source)
    time_source = np.where(np.isnan(columns["rating"]), time_source, public_source)
    columns["rated_at"] = _coalesce(rated_at, time_source)
    is_undated = columns["completed_at"] == NO_TIME
    columns["completed_at"][is_undated] = _coalesce(rated_at, rating, private)[is_undated]
    columns["type"] = np.full(len(joins), COMPLETED, np.uint8)
    columns["revision"] = np.zeros(len(joins), np.int64)
    columns["record_order"] = np.full(len(joins), NO_ORDER)
    return pack_entries(Entries.from_columns(columns))


def _coalesce(column: Any, *candidates: Ints) -> Any:
    """Return the first non-null value of `column` among each output row's `candidates`."""
    has_value = np.append(is_not_null(column), False)  # the last element is for NO_ROW
    rows = candidates[-1]
    for preferred in reversed(candidates[:-1]):
        rows = np.where(has_value[preferred], preferred, rows)
    if isinstance(column, ByteColumn):
        return column.take(rows).keep_where(has_value[rows])
    return np.where(has_value[rows], column[rows], np.nan if column.dtype.kind == "f" else NO_TIME)


@inlined
def _has_ambiguous_employer(
    histories: Histories, task: int, whole: int, description: int, rating: int
) -> bool:
    """Check the histories of `task` from which `whole`, `description` and `rating` are selected."""
    for history, selected in ((VERSIONS, whole), (DESCRIPTIONS, description), (RATINGS, rating)):
        if selected == NO_ROW:
            continue
        row = histories.first[task, history]
        while histories.original[row] != selected:
            row = histories.next_row[row]
        if is_employer_ambiguous(histories, row):
            return True
    return False


@inlined
def _get_head(histories: Histories, task: int, history: int) -> int:
    row = histories.first[task, history]
    return NO_ROW if row == NO_ROW else int(histories.original[row])


@inlined
def _select_rating(histories: Histories, task: int, history: int, whole: int) -> int:
    """Return the first version of the latest rating that is not withdrawn.

    If there is none, return a withdrawal that has the time of `whole`, and so removes its rating.
    """
    at = histories.entries.at
    selected = NO_ROW
    row = histories.first[task, history]
    while row != NO_ROW:
        if not histories.is_correction[row]:
            return int(histories.original[row])
        withdrawn_at = at[row]
        if whole != NO_ROW and at[whole] == withdrawn_at:
            selected = histories.original[row]
        while row != NO_ROW and at[row] == withdrawn_at:
            row = histories.next_row[row]
    return int(selected)
