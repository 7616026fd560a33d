"""The rules that order the events of a task. They are independent of arrival order.

A task has five histories, each kept in order of precedence:

- its *versions*: completions, and voids without `decided_at`;
- its *descriptions*;
- its *ratings* and its *private ratings*, with their withdrawals. `rated_at` identifies each;
- its *decisions*: voids and restores with `decided_at`.

`task_parts` selects the rows that currently make up the task.

`redaction` replaces employer ids and removes texts, so those are compared last.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Bytes, Flags, Floats, Ints
from renown_models.compiled import inlined, kernel
from renown_streams.events import fields
from renown_streams.events.entries import LAYOUT, NO_ORDER, Entries, split_prefixes
from renown_streams.events.extra_fields import HEADER_BYTES
from renown_streams.events.fields import ERASED, RESTORED, VOIDED
from renown_streams.native.byte_column import ByteColumn, compare_bytes, compare_items, find_slot
from renown_streams.native.timestamps import NO_TIME

HISTORY_COUNT = 5
VERSIONS, DESCRIPTIONS, RATINGS, PRIVATE_RATINGS, DECISIONS = range(HISTORY_COUNT)
# Bounds the storage of a task that is updated indefinitely.
MAX_HISTORY_LENGTH = 100
NO_ROW = -1

_PART_HISTORIES = {
    fields.DESCRIBED: DESCRIPTIONS,
    fields.RATED: RATINGS,
    fields.RATING_WITHDRAWN: RATINGS,
    fields.RATED_PRIVATELY: PRIVATE_RATINGS,
    fields.PRIVATE_RATING_WITHDRAWN: PRIVATE_RATINGS,
}
_HISTORY_BY_KIND = np.array([_PART_HISTORIES.get(k, VERSIONS) for k in fields.EVENT_TYPES], "u1")
# The part of LAYOUT that follows the revision.
_AFTER_REVISION = sum(LAYOUT[name].itemsize for name in ("size", "kind", "revision"))
_LAYOUT_BYTES = LAYOUT.itemsize


class Histories(NamedTuple):
    """Entries, linked into their tasks' histories by `insert_row`. Every array is indexed by row.

    A task is identified by its first inserted row.
    """

    packed: ByteColumn
    content: ByteColumn  # `packed` without prefixes
    entries: Entries
    is_correction: Flags
    history: Bytes  # the one that the row belongs to
    task_hashes: Ints
    log_position: ByteColumn
    private_rating: Floats
    decided_at: Ints
    text_digest: ByteColumn
    task: Ints
    first: Ints  # (rows, HISTORY_COUNT): for a task, the head of each history
    next_row: Ints  # the next row in the same history
    is_kept: Flags  # the row is in a history
    original: Ints  # the row itself, or the first row with its task data if it replaced that
    rival: Ints  # the head of its history that it contended with, or NO_ROW

    @staticmethod
    def create_empty(packed: ByteColumn, entries: Entries) -> Histories:
        """Return histories with no row of `packed` inserted. `entries` is `packed` deserialized."""
        row_count = packed.size
        decided_at = entries.get_column("decided_at")
        history = _HISTORY_BY_KIND[entries.kind]
        is_void_or_restore = (entries.kind == VOIDED) | (entries.kind == RESTORED)
        history[is_void_or_restore & (decided_at != NO_TIME)] = DECISIONS
        return Histories(
            packed,
            split_prefixes(packed)[2],
            entries,
            entries.is_correction,
            history,
            entries.task_id.compute_hashes(),
            entries.get_column("log_position"),
            entries.get_column("private_rating"),
            decided_at,
            entries.get_column("erased_text_digest"),
            np.empty(row_count, np.int64),
            np.empty((row_count, HISTORY_COUNT), np.int64),
            np.empty(row_count, np.int64),
            np.zeros(row_count, np.bool_),
            np.arange(row_count),
            np.full(row_count, NO_ROW),
        )


def find_erased_workers(entries: Entries, worker: Ints, worker_count: int) -> Flags:
    """Return which of `worker_count` workers have an erasure, which overrides their other events.

    `worker` has the worker of each of `entries`.
    """
    is_erased = np.zeros(worker_count, np.bool_)
    is_erased[worker[entries.kind == ERASED]] = True
    return is_erased


@inlined
def clear_task_table(table: Ints) -> None:
    """Empty the hash `table` of one worker's tasks."""
    for slot in range(len(table)):
        table[slot] = NO_ROW


@inlined
def register_task(histories: Histories, table: Ints, row: int) -> int:
    """Return the task of `row`, adding it if necessary to `table`, which is for one worker."""
    slot = find_slot(histories.entries.task_id, histories.task_hashes, table, row)
    if table[slot] == NO_ROW:
        table[slot] = row
        for history in range(HISTORY_COUNT):
            histories.first[row, history] = NO_ROW
    histories.task[row] = table[slot]
    return int(table[slot])


@inlined
def insert_row(histories: Histories, row: int, merges_unchanged: bool) -> None:
    """Link `row` into a history of its registered task, unless it is a repeat.

    With `merges_unchanged`, of two adjacent database changes with equal task data, such as a row
    and its snapshot, only the later is kept.
    """
    heads = histories.first[histories.task[row]]
    history = histories.history[row]
    if heads[history] == NO_ROW:
        _link_row(histories, NO_ROW, row)
        return
    histories.rival[row] = heads[history]
    repeated = _find_equal_row(histories, row)
    if repeated != NO_ROW:
        order = histories.entries.record_order
        if order[heads[history]] != NO_ORDER:
            histories.rival[row] = NO_ROW
        if order[row] == NO_ORDER or NO_ORDER != order[repeated] <= order[row]:
            return
        _replace_row(histories, repeated, row)
    above = NO_ROW
    below = heads[history]
    while below != NO_ROW and _compare_precedence(histories, row, below) < 0:
        above = below
        below = histories.next_row[below]
    if merges_unchanged and repeated == NO_ROW:
        if _has_same_database_row(histories, row, above):
            return
        if _has_same_database_row(histories, row, below):
            _replace_row(histories, below, row)
    _link_row(histories, above, row)
    _truncate_history(histories, heads[history])


def take_precedence(histories: Histories, rows: Ints, rivals: Ints) -> Flags:
    """Return whether each of `rows` takes precedence over its one of `rivals`."""
    is_above = np.empty(len(rows), np.bool_)
    _fill_precedence(histories, rows, rivals, is_above)
    return is_above


@kernel
def _fill_precedence(histories: Histories, rows: Ints, rivals: Ints, is_above: Flags) -> None:
    for index in range(len(rows)):
        is_above[index] = _compare_precedence(histories, rows[index], rivals[index]) > 0


@inlined
def compare_revisions(histories: Histories, a: int, b: int) -> int:
    """Return a positive number if row `a` has a higher revision or position than `b`."""
    revision = histories.entries.revision
    return _compare_numbers(revision[a], revision[b]) or compare_items(histories.log_position, a, b)


@inlined
def _compare_precedence(histories: Histories, a: int, b: int) -> int:
    """Return a positive number if row `a` takes precedence over `b`, whose content differs."""
    sign = _compare_unredacted_fields(histories, a, b)
    return sign or compare_items(histories.content, a, b)


@inlined
def is_employer_ambiguous(histories: Histories, row: int) -> bool:
    """Return whether a row below `row` has another employer, and no other field orders them.

    Which of the two ids is greater changes when one is erased.
    """
    other = histories.next_row[row]
    while other != NO_ROW and _compare_unredacted_fields(histories, row, other) == 0:
        if compare_items(histories.entries.employer_id, row, other) != 0:
            return True
        other = histories.next_row[other]
    return False


@kernel
def _compare_unredacted_fields(histories: Histories, a: int, b: int) -> int:
    """Compare rows `a` and `b` of one history in everything that redaction preserves."""
    entries = histories.entries
    history = histories.history[a]
    if history == DECISIONS:
        sign = _compare_numbers(histories.decided_at[a], histories.decided_at[b])
    elif history >= RATINGS and entries.at[a] != entries.at[b]:
        sign = _compare_numbers(entries.at[a], entries.at[b])
    else:
        sign = compare_revisions(histories, a, b)
    sign = sign or int(_is_withdrawal(histories, a)) - int(_is_withdrawal(histories, b))
    sign = sign or int(np.isnan(entries.rating[b])) - int(np.isnan(entries.rating[a]))
    sign = sign or int(_has_rating(histories, a)) - int(_has_rating(histories, b))
    sign = sign or _compare_numbers(entries.record_order[a], entries.record_order[b])
    sign = sign or _compare_numbers(entries.at[a], entries.at[b])
    sign = sign or _compare_numbers(entries.rating[a], entries.rating[b])
    sign = sign or _compare_nullable(histories.private_rating[a], histories.private_rating[b])
    return sign or _compare_remaining_fields(histories, a, b)


@inlined
def _compare_remaining_fields(histories: Histories, a: int, b: int) -> int:
    """A null loses, so a log that is replayed with more fields mapped replaces the stored one."""
    entries = histories.entries
    data, first, _ = entries.extras
    a_end, b_end = _get_extras_end(histories, a), _get_extras_end(histories, b)
    sign = _compare_numbers(a_end - first[a], b_end - first[b])
    sign = sign or int(_has_item(entries.employer_id, a)) - int(_has_item(entries.employer_id, b))
    sign = sign or int(_has_text(histories, a)) - int(_has_text(histories, b))
    for index in range(entries.covariates.shape[1]):
        sign = sign or _compare_nullable(entries.covariates[a, index], entries.covariates[b, index])
    sign = sign or compare_items(entries.category, a, b) or compare_items(entries.skills, a, b)
    sign = sign or _compare_numbers(entries.completed_at[a], entries.completed_at[b])
    sign = sign or compare_revisions(histories, a, b)
    return sign or compare_bytes(data, first[a], a_end, data, first[b], b_end)


@inlined
def _get_extras_end(histories: Histories, row: int) -> int:
    """Return the end of the extras of `row` without its `text_digest`, which is the last."""
    if _has_item(histories.text_digest, row):
        return int(histories.text_digest.first[row] - HEADER_BYTES)
    return int(histories.entries.extras.end[row])


@inlined
def _has_text(histories: Histories, row: int) -> bool:
    return _has_item(histories.entries.text, row) or _has_item(histories.text_digest, row)


@inlined
def _has_item(column: ByteColumn, row: int) -> bool:
    return bool(column.end[row] > column.first[row])


@inlined
def _compare_nullable(a: float, b: float) -> int:
    """Return the sign of `a - b`, where NaN is the lowest."""
    return int(np.isnan(b)) - int(np.isnan(a)) or _compare_numbers(a, b)


@inlined
def _is_withdrawal(histories: Histories, row: int) -> bool:
    return bool(histories.is_correction[row] and histories.entries.kind[row] != RESTORED)


@inlined
def _has_rating(histories: Histories, row: int) -> bool:
    return not (np.isnan(histories.entries.rating[row]) and np.isnan(histories.private_rating[row]))


@inlined
def _compare_numbers(a: float, b: float) -> int:
    """Return the sign of `a - b`, or zero if either is NaN."""
    return int(a > b) - int(a < b)


@inlined
def _find_equal_row(histories: Histories, row: int) -> int:
    other = histories.first[histories.task[row], histories.history[row]]
    while other != NO_ROW and compare_items(histories.content, row, other) != 0:
        other = histories.next_row[other]
    return int(other)


@inlined
def _has_same_database_row(histories: Histories, a: int, b: int) -> bool:
    """Return whether `a` and `b` have log positions, and differ only in those and in revision."""
    position = histories.log_position
    if b == NO_ROW or position.first[a] == position.end[a] or position.first[b] == position.end[b]:
        return False
    data, first, end = histories.content
    a_fixed = data[first[a] + _AFTER_REVISION : first[a] + _LAYOUT_BYTES]
    b_fixed = data[first[b] + _AFTER_REVISION : first[b] + _LAYOUT_BYTES]
    # The position is the first of the extras, so every other value follows it.
    return bool(
        histories.entries.kind[a] == histories.entries.kind[b]
        and compare_bytes(a_fixed, 0, len(a_fixed), b_fixed, 0, len(b_fixed)) == 0
        and compare_bytes(data, position.end[a], end[a], data, position.end[b], end[b]) == 0
    )


@inlined
def _link_row(histories: Histories, above: int, row: int) -> None:
    """Insert `row` after `above`, or at the head of its history if `above` is NO_ROW."""
    histories.is_kept[row] = True
    if above == NO_ROW:
        heads = histories.first[histories.task[row]]
        histories.next_row[row] = heads[histories.history[row]]
        heads[histories.history[row]] = row
    else:
        histories.next_row[row] = histories.next_row[above]
        histories.next_row[above] = row


@inlined
def _replace_row(histories: Histories, old: int, new: int) -> None:
    """Unlink `old`, and make `new`, which has the same task data, stand for it."""
    histories.original[new] = histories.original[old]
    histories.is_kept[old] = False
    next_row = histories.next_row
    heads = histories.first[histories.task[old]]
    above = heads[histories.history[old]]
    if above == old:
        heads[histories.history[old]] = next_row[old]
        return
    while next_row[above] != old:
        above = next_row[above]
    next_row[above] = next_row[old]


@inlined
def _truncate_history(histories: Histories, row: int) -> None:
    """Keep MAX_HISTORY_LENGTH rows of the history that starts at `row`. At most one is extra."""
    next_row = histories.next_row
    length = 1
    while length < MAX_HISTORY_LENGTH and next_row[row] != NO_ROW:
        row = next_row[row]
        length += 1
    if next_row[row] != NO_ROW:
        histories.is_kept[next_row[row]] = False
        next_row[row] = NO_ROW
