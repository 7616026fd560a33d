"""Versions of a task that their revisions do not order as their sender probably intended."""

from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_streams.events.entries import FINAL_REVISION, NO_ORDER
from renown_streams.events.extra_fields import is_not_null
from renown_streams.events.fields import COMPLETED, DESCRIPTION_FIELDS
from renown_streams.events.rejections import Rejection, RejectionCode
from renown_streams.ledger.precedence import NO_ROW, RATINGS, Histories, take_precedence
from renown_streams.native.byte_column import ByteColumn

# Revisions that a change stream derives start here.
MIN_DATABASE_REVISION = 2**60

_RATING_FIELDS = ("rating", "private_rating")
_TASK_FIELDS = (*_RATING_FIELDS, "ratings", "rated_at", "text", *DESCRIPTION_FIELDS)
_RATING_BITS = 2 ** len(_RATING_FIELDS) - 1


class Conflict(NamedTuple):
    """A problem with two versions of a task. `message` has no value of any field.

    With a `rejection`, the event at `row` did not have the effect that it asked for.
    """

    worker_id: str
    task_id: str
    message: str
    rejection: Rejection | None = None
    row: int = NO_ROW

    def __str__(self) -> str:
        worker = f" of worker {self.worker_id!r}" if self.worker_id else ""
        return f"task {self.task_id!r}{worker} {self.message}"


def find_conflicts(
    histories: Histories, mask: Flags, worker_ids: ByteColumn, worker: Ints
) -> list[Conflict]:
    """Compare each row of `histories` in `mask` with its rival.

    `mask` and `worker`, which indexes `worker_ids`, cover the first rows.
    """
    rows = np.flatnonzero(mask & (histories.rival[: len(mask)] != NO_ROW))
    if not len(rows):
        return []
    rows = _select_comparable(histories, rows)
    rivals = histories.rival[rows]
    entries = histories.entries
    is_winner = take_precedence(histories, rows, rivals)
    winners, losers = np.where(is_winner, (rows, rivals), (rivals, rows))
    differing, lost = _compare_fields(histories, winners, losers)

    position = histories.log_position
    has_position = position.lengths > 0
    is_tied = entries.revision[rows] == entries.revision[rivals]
    is_tied &= position.take(rows).compare_with(position.take(rivals)) == 0
    is_unrated = np.isnan(entries.rating) & np.isnan(histories.private_rating)
    looks_like_parts = (entries.kind[rows] == COMPLETED) & is_unrated[losers] & ~is_unrated[winners]
    looks_like_parts &= (lost > 0) & ~has_position[winners]
    is_amendment = (entries.revision[rows] > 0) | (entries.record_order[rows] != NO_ORDER)
    is_outranked = ~is_winner & is_amendment & ~has_position[rows] & has_position[rivals]
    is_outranked &= (entries.revision[rivals] >= MIN_DATABASE_REVISION) & (differing > 0)
    is_outranked &= entries.revision[rivals] != FINAL_REVISION
    is_reported = looks_like_parts | is_outranked | (is_tied & ((differing | lost) > 0))
    is_reported &= ~(is_tied & is_unrated[losers] & ~looks_like_parts & ~is_unrated[winners])
    order = entries.record_order
    is_ordered = (order[rows] != order[rivals]) & ((order[rows] != NO_ORDER) | (rivals < len(mask)))

    conflicts = []
    reported = np.flatnonzero(is_reported)
    conflict_workers = worker_ids.take(worker[rows[reported]]).to_texts()
    conflict_tasks = entries.task_id.take(rows[reported]).to_texts()
    for index, worker_id, task_id in zip(reported, conflict_workers, conflict_tasks, strict=True):
        if is_outranked[index]:
            details = _describe_outranked(int(entries.revision[rivals[index]]))
        elif looks_like_parts[index]:
            details = _describe_lost_fields(int(lost[index]))
        else:
            details = _describe_tie(int(differing[index]), int(lost[index]), is_ordered[index])
        conflicts.append(Conflict(worker_id, task_id, *details, int(rows[index])))
    return conflicts


def list_rejected_rows(conflicts: list[Conflict]) -> list[int]:
    """Return the row of each of `conflicts` that has a rejection."""
    return [conflict.row for conflict in conflicts if conflict.rejection]


def _select_comparable(histories: Histories, rows: Ints) -> Ints:
    """Drop corrections, repeats, and ratings whose rival is another rating of the task."""
    rivals = histories.rival[rows]
    at = histories.entries.at
    is_comparable = ~histories.is_correction[rows] & ~histories.is_correction[rivals]
    is_comparable &= (histories.history[rows] < RATINGS) | (at[rows] == at[rivals])
    is_comparable &= histories.content.take(rows).compare_with(histories.content.take(rivals)) != 0
    return rows[is_comparable]


def _compare_fields(histories: Histories, winners: Ints, losers: Ints) -> tuple[Ints, Ints]:
    """Return bit sets of _TASK_FIELDS: those with two values, and those that only `losers` have."""
    differing, lost = np.zeros((2, len(winners)), np.int64)
    for bit, name in enumerate(_TASK_FIELDS if len(winners) else ()):
        column = histories.entries.get_column(name)
        has_value = is_not_null(column)
        is_different = has_value[winners] & has_value[losers] & _differ(column, winners, losers)
        differing |= is_different.astype(np.int64) << bit
        lost |= (has_value[losers] & ~has_value[winners]).astype(np.int64) << bit
    return differing, lost


def _differ(column: Any, a: Ints, b: Ints) -> Any:
    if isinstance(column, ByteColumn):
        return column.take(a).compare_with(column.take(b)) != 0
    return column[a] != column[b]


def _list_fields(bits: int) -> str:
    return ", ".join(name for bit, name in enumerate(_TASK_FIELDS) if bits >> bit & 1)


def _describe_outranked(revision: int) -> tuple[str, Rejection | None]:
    message = (
        f"is not above {revision}, which a database's change gave the task: correct the row in "
        "the database, or send a higher revision, which later changes of the row will exceed"
    )
    rejection = Rejection("revision", RejectionCode.CONFLICT, message)
    return f"was not amended, as the revision {message}", rejection


def _describe_lost_fields(lost: int) -> tuple[str, None]:
    message = (
        f"was completed twice, and the version that counts lacks {_list_fields(lost)}: to add a "
        "review to an order, send them as task.described and task.rated (see docs/parts.md)"
    )
    return message, None


def _describe_tie(differing: int, lost: int, is_ordered: bool) -> tuple[str, Rejection | None]:
    if lost and not differing & _RATING_BITS:
        return _describe_lost_fields(lost)
    message = f"has two versions with one revision that differ in {_list_fields(differing | lost)}"
    if is_ordered:
        return f"{message}: the one that first appeared later counts", None
    message += ", and nothing orders them: give the right one a higher revision"
    if not differing & _RATING_BITS:
        return message, None
    cause = "cannot tell which of two ratings of a task is the later: give --field revision=PATH"
    rejection = Rejection(None, RejectionCode.CONFLICT, cause)
    return f"{message}. Until then, one from a topic counts, or else the later or higher", rejection
