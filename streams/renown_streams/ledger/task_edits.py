"""Inserting entries into their tasks' histories, and recording how each event edits its task."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_models.compiled import inlined, kernel
from renown_models.policy import NO_POLICY, Policy
from renown_models.task_order import sort_groups
from renown_streams.events.entries import Entries, unpack_entries
from renown_streams.events.fields import VOIDED
from renown_streams.ledger.policy import apply_policy, find_decisive_outcomes
from renown_streams.ledger.precedence import (
    DECISIONS,
    DESCRIPTIONS,
    NO_ROW,
    RATINGS,
    Histories,
    clear_task_table,
    insert_row,
    register_task,
)
from renown_streams.ledger.task_parts import (
    TaskRows,
    get_active_row,
    is_withdrawn,
    join_task_parts,
    select_current_row,
)
from renown_streams.native.byte_column import (
    ByteColumn,
    Records,
    compute_table_size,
    group_rows,
    stack_columns,
)

EDIT = np.dtype(
    [
        ("worker", np.int64),
        ("event", np.int64),  # its row
        ("before", np.int64),  # the task's active row before the event, or NO_ROW
        ("after", np.int64),
        ("is_first", np.bool_),  # the event's history was empty
        ("is_withdrawn", np.bool_),  # after the event, the task is voided or deleted
        ("is_outranked", np.bool_),  # the event lost to another version, and changed nothing
        ("may_have_counted", np.bool_),  # under the policy, had its entries come in another order
    ],
    align=True,
)
_WORKER = np.dtype(
    [
        ("is_edited", np.bool_),  # an event was kept
        ("withdrawn_row", np.int64),  # a stored row of their last withdrawn task, or NO_ROW
    ],
    align=True,
)
_DESCRIPTION_PHASE, _MAIN_PHASE, _CORRECTION_PHASE = _PHASES = range(3)
_PHASE_COUNT = len(_PHASES)


class EditedTasks(NamedTuple):
    """Tasks after a batch. The rows are its events, the stored entries, and then joined rows.

    `histories` has no joined rows. A task's *active* row is its current one, unless it is
    withdrawn. `entries` is `packed` as the policy interprets it.
    """

    histories: Histories
    rows: TaskRows
    packed: ByteColumn
    entries: Entries
    order: Ints  # rows, by worker and then in fold order
    start: Ints  # worker w has `order[start[w]:start[w + 1]]`
    was_active: Flags  # by row, before the batch
    edits: Records  # of EDIT, by worker and in the order of their effect
    workers: Records  # of _WORKER


class _Editor(NamedTuple):
    histories: Histories
    rows: TaskRows
    event_count: int
    was_active: Flags
    is_refreshed: Flags  # by task: an unchanged database row replaced one of its heads
    is_decisive: Flags  # by row: `find_decisive_outcomes`. A task's first row has that of any row.
    edits: Records
    workers: Records


def edit_tasks(
    packed: ByteColumn,
    entries: Entries,
    worker: Ints,
    event_count: int,
    worker_count: int,
    policy: Policy = NO_POLICY,
) -> EditedTasks:
    """Insert the first `event_count` rows of `packed` into the tasks that the other rows form.

    `entries` is `packed` deserialized. `worker` has each row's worker, or `worker_count` to ignore
    the row. `policy` applies after the parts are joined, and never to precedence.
    """
    order, start, scratch = _sort_by_worker(entries, worker, worker_count)
    histories = Histories.create_empty(packed, entries)
    rows = TaskRows.create_empty(histories)
    editor = _Editor(
        histories,
        rows,
        event_count,
        np.zeros(packed.size + len(rows.joins), np.bool_),
        np.zeros(packed.size, np.bool_),
        find_decisive_outcomes(entries, policy),
        np.empty(event_count, EDIT),
        np.zeros(worker_count, _WORKER),
    )
    edits = editor.edits[: _edit_workers(editor, order, start, scratch)]
    rows = rows._replace(joins=rows.joins[: rows.join_count[0]])
    if len(rows.joins):
        packed = stack_columns(packed, join_task_parts(entries, rows.joins))
        entries = unpack_entries(packed)
        worker = np.concatenate((worker, worker[rows.joins["task"]]))
    entries = apply_policy(entries, policy)
    if len(rows.joins) or entries.is_imputed.any():
        order, start, _ = _sort_by_worker(entries, worker, worker_count)
    was_active = editor.was_active[: packed.size]
    return EditedTasks(
        histories, rows, packed, entries, order, start, was_active, edits, editor.workers
    )


def _sort_by_worker(entries: Entries, worker: Ints, worker_count: int) -> tuple[Ints, Ints, Ints]:
    """Return `order` and `start` as in `EditedTasks`, and a scratch array for one worker."""
    order, start = group_rows(worker, worker_count + 1)
    order, start = order[: start[-2]], start[:-1]
    scratch = np.empty(compute_table_size(np.diff(start).max(initial=0)), np.int64)
    sort_groups(entries.at, entries.task_id, order, start, scratch)
    return order, start, scratch


@kernel
def _edit_workers(editor: _Editor, order: Ints, start: Ints, scratch: Ints) -> int:
    edit_count = 0
    for worker in range(len(start) - 1):
        rows = order[start[worker] : start[worker + 1]]
        table = scratch[: compute_table_size(len(rows))]
        clear_task_table(table)
        _insert_stored_rows(editor, worker, rows, table)
        for phase in range(_PHASE_COUNT):
            for row in rows:
                if row < editor.event_count and _get_phase(editor.histories, row) == phase:
                    register_task(editor.histories, table, row)
                    edit_count += _insert_event(editor, worker, row, edit_count)
    return edit_count


@inlined
def _get_phase(histories: Histories, row: int) -> int:
    """Most ratings are produced after their description, and most corrections after both."""
    if histories.is_correction[row]:
        return _CORRECTION_PHASE
    return _DESCRIPTION_PHASE if histories.history[row] == DESCRIPTIONS else _MAIN_PHASE


@inlined
def _insert_stored_rows(editor: _Editor, worker: int, rows: Ints, table: Ints) -> None:
    histories = editor.histories
    for row in rows:
        if row >= editor.event_count:
            register_task(histories, table, row)
            insert_row(histories, row, False)
            editor.is_decisive[histories.task[row]] |= editor.is_decisive[row]
    editor.workers[worker]["withdrawn_row"] = NO_ROW
    for row in rows:
        if row < editor.event_count:
            continue
        task = histories.task[row]
        if row == task:
            select_current_row(histories, editor.rows, task)
        if is_withdrawn(histories, task):
            editor.workers[worker]["withdrawn_row"] = row
        elif editor.rows.current[task] != NO_ROW:
            editor.was_active[editor.rows.current[task]] = True


@inlined
def _insert_event(editor: _Editor, worker: int, row: int, edit_index: int) -> bool:
    """Insert `row`. Return whether it may need a change, and so filled `edits[edit_index]`."""
    histories = editor.histories
    task = histories.task[row]
    edit = editor.edits[edit_index]
    edit["before"] = get_active_row(histories, editor.rows, task)
    edit["is_first"] = histories.first[task, histories.history[row]] == NO_ROW
    insert_row(histories, row, True)
    if not histories.is_kept[row]:
        return False
    editor.workers[worker]["is_edited"] = True
    select_current_row(histories, editor.rows, task)
    edit["worker"] = worker
    edit["event"] = row
    edit["after"] = get_active_row(histories, editor.rows, task)
    edit["is_withdrawn"] = is_withdrawn(histories, task)
    editor.is_decisive[task] |= editor.is_decisive[row]
    edit["may_have_counted"] = editor.is_decisive[task] and row != task
    edit["is_outranked"] = False
    if edit["before"] != edit["after"]:
        return True
    if histories.original[row] != row:
        editor.is_refreshed[task] = True
        return False
    # A row that an unchanged row outranks may have been published before the store lost writes.
    edit["is_outranked"] = not (editor.is_refreshed[task] or _takes_precedence(histories, row))
    return bool(edit["may_have_counted"] or not edit["is_outranked"])


@inlined
def _takes_precedence(histories: Histories, row: int) -> bool:
    task = histories.task[row]
    history = histories.history[row]
    if histories.is_correction[row] and RATINGS <= history < DECISIONS:
        return True  # the rating that it withdraws may not have arrived
    if histories.entries.kind[row] == VOIDED and not is_withdrawn(histories, task):
        return False
    return bool(histories.first[task, history] == row)
