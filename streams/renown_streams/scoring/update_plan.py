"""Planning the filter steps that score a batch's changes.

A task that is later than its worker's last costs one step. Any other change refolds the ledger.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_models.compiled import inlined, kernel
from renown_models.fold import ASK, NO_TASK, REPORT, STEP, Program
from renown_streams.ledger.precedence import NO_ROW
from renown_streams.ledger.versions import ResolvedVersions
from renown_streams.native.byte_column import Records

# A worker's first corrections in a batch are each scored separately. The rest share one fold, and
# so one score: otherwise the cost of a shuffled log would be quadratic in its length.
MAX_SEPARATE_FOLDS = 8

INITIAL_STATE = -1  # the origin of a run that starts with no tasks

_CURSOR = np.dtype([(name, np.int64) for name in ("run", "action", "answer", "change")])


class UpdatePlan(NamedTuple):
    """A program for the model, and the indices of its results."""

    program: Program
    run_origin: Ints  # by run: the worker whose stored state it starts from, or INITIAL_STATE
    change_answer: Ints  # by published change: the answer that has its score
    change_task_count: Ints  # by published change: the number of tasks behind that score
    final_run: Ints  # by worker: the run that ends in their new state
    final_answer: Ints  # by worker: the answer that has their new score
    task_count: Ints  # by worker: the number of counted tasks after the batch


class _Planner(NamedTuple):
    """`is_counted` is updated change by change. `cursor[0]` has the next index of each output."""

    order: Ints
    position: Ints  # by row: its index in `order`
    start: Ints
    changes: Records
    change_counts: Ints
    is_counted: Flags
    is_loaded: Flags
    is_stale: Flags
    publish: bool
    plan: UpdatePlan
    cursor: Records


def plan_updates(
    versions: ResolvedVersions, task_count: Ints, is_loaded: Flags, is_stale: Flags, publish: bool
) -> UpdatePlan:
    """Plan each worker's new state and score, and with `publish` a score for each change.

    By worker, `task_count` is the stored number of counted tasks, `is_loaded` is whether `versions`
    has their whole ledger, and `is_stale` is whether their stored state is unusable.
    """
    change_counts = versions.workers["change_count"].copy()
    max_runs = np.minimum(change_counts, MAX_SEPARATE_FOLDS * publish) + 2
    run_capacity = max_runs.sum()
    max_actions = max_runs * np.diff(versions.start) + 2 * change_counts + 1
    action_capacity = max_actions.sum()
    program = Program(
        np.empty(run_capacity + 1, np.int64),
        np.empty(action_capacity, np.uint8),
        np.empty(action_capacity, np.int64),
    )
    plan = UpdatePlan(
        program,
        np.empty(run_capacity, np.int64),
        np.empty(len(versions.changes) * publish, np.int64),
        np.empty(len(versions.changes) * publish, np.int64),
        np.empty_like(task_count),
        np.empty_like(task_count),
        task_count.copy(),
    )
    position = np.empty(len(versions.is_counted), np.int64)
    position[versions.order] = np.arange(len(versions.order))
    planner = _Planner(
        versions.order,
        position,
        versions.start,
        versions.changes,
        change_counts,
        versions.was_counted.copy(),
        is_loaded,
        is_stale,
        publish,
        plan,
        np.zeros(1, _CURSOR),
    )
    run_count, action_count = _plan_workers(planner)
    program.run_start[run_count] = action_count
    program = Program(
        program.run_start[: run_count + 1],
        program.action[:action_count],
        program.row[:action_count],
    )
    return plan._replace(program=program, run_origin=plan.run_origin[:run_count])


@kernel
def _plan_workers(planner: _Planner) -> tuple[int, int]:
    cursor = planner.cursor[0]
    first_change = 0
    for worker in range(len(planner.change_counts)):
        end_change = first_change + planner.change_counts[worker]
        first_answer = cursor["answer"]
        _plan_worker(planner, worker, first_change, end_change)
        if cursor["answer"] == first_answer:
            _append_action(planner, ASK, 0)
        planner.plan.final_run[worker] = cursor["run"] - 1
        planner.plan.final_answer[worker] = cursor["answer"] - 1
        first_change = end_change
    return cursor["run"], cursor["action"]


@inlined
def _plan_worker(planner: _Planner, worker: int, first_change: int, end_change: int) -> None:
    if planner.is_stale[worker]:
        _append_refold(planner, worker)
    else:
        _begin_run(planner, worker)
    last_counted = planner.start[worker + 1] - 1  # an index of `order`
    while last_counted >= planner.start[worker]:
        if planner.is_counted[planner.order[last_counted]]:
            break
        last_counted -= 1
    needs_refold = False
    refold_count = 0
    for index in range(first_change, end_change):
        change = planner.changes[index]
        before, after = change["counted_before"], change["counted_after"]
        if before != after:
            _replace_counted_row(planner, worker, before, after)
            needs_refold |= before != NO_ROW or planner.position[after] < last_counted
            if not needs_refold:
                _append_action(planner, STEP, after)
            if after != NO_ROW:
                last_counted = max(last_counted, planner.position[after])
        can_refold = planner.publish and refold_count < MAX_SEPARATE_FOLDS
        if needs_refold and (can_refold or index == end_change - 1):
            _append_refold(planner, worker)
            needs_refold = False
            refold_count += 1
        if planner.publish and not needs_refold:
            _append_reports(planner, worker, index + 1)


@inlined
def _replace_counted_row(planner: _Planner, worker: int, before: int, after: int) -> None:
    if before != NO_ROW:
        planner.is_counted[before] = False
        planner.plan.task_count[worker] -= 1
    if after != NO_ROW:
        planner.is_counted[after] = True
        planner.plan.task_count[worker] += 1


@inlined
def _append_refold(planner: _Planner, worker: int) -> None:
    # If the ledger is not loaded, every row is later than the stored state.
    _begin_run(planner, INITIAL_STATE if planner.is_loaded[worker] else worker)
    for row in planner.order[planner.start[worker] : planner.start[worker + 1]]:
        if planner.is_counted[row]:
            _append_action(planner, STEP, row)


@inlined
def _append_reports(planner: _Planner, worker: int, end_change: int) -> None:
    """Score each unscored change before `end_change` from the current state."""
    cursor, plan = planner.cursor[0], planner.plan
    for index in range(cursor["change"], end_change):
        plan.change_answer[index] = cursor["answer"]
        plan.change_task_count[index] = plan.task_count[worker]
        row = planner.changes[index]["about"]
        _append_action(planner, REPORT, NO_TASK if row == NO_ROW else row)
    cursor["change"] = end_change


@inlined
def _begin_run(planner: _Planner, origin: int) -> None:
    cursor, plan = planner.cursor[0], planner.plan
    plan.program.run_start[cursor["run"]] = cursor["action"]
    plan.run_origin[cursor["run"]] = origin
    cursor["run"] += 1


@inlined
def _append_action(planner: _Planner, action: int, row: int) -> None:
    cursor, program = planner.cursor[0], planner.plan.program
    program.action[cursor["action"]] = action
    program.row[cursor["action"]] = row
    cursor["action"] += 1
    cursor["answer"] += action != STEP
