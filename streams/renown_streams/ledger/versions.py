"""Which task versions count after a batch, and the changes that the batch causes.

`task_edits` applies the events. This stage depends on the policy, and not on the filter.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Bytes, Flags, Ints, compute_offsets
from renown_models.compiled import inlined, kernel
from renown_models.policy import Policy
from renown_streams.events.entries import Entries
from renown_streams.events.extra_fields import is_not_null
from renown_streams.events.fields import COMPLETED, DESCRIBED, RESTORED
from renown_streams.events.output_schema import CAUSES
from renown_streams.ledger.precedence import (
    DESCRIPTIONS,
    NO_ROW,
    PRIVATE_RATINGS,
    RATINGS,
    Histories,
)
from renown_streams.ledger.task_edits import edit_tasks
from renown_streams.native.byte_column import ByteColumn, Records
from renown_streams.native.timestamps import NO_TIME

OUTCOMES = ("ignored", "applied", "unrated", "duplicate", "unmatched")
IGNORED, APPLIED, UNRATED, DUPLICATE, UNMATCHED = range(len(OUTCOMES))

CAUSE_COMPLETED, CAUSE_AMENDED, CAUSE_VOIDED, CAUSE_REBUILT, CAUSE_RESTORED = map(
    CAUSES.index, ("completed", "amended", "voided", "rebuilt", "restored")
)
_NO_CHANGE = -1

CHANGE = np.dtype(
    [
        ("worker", np.int64),
        ("cause", np.int64),  # an index of CAUSES
        ("about", np.int64),  # the row whose task the change names, or NO_ROW
        ("counted_before", np.int64),  # the task's counted row before the event, or NO_ROW
        ("counted_after", np.int64),
        ("is_from_event", np.bool_),  # and not pending
    ],
    align=True,
)
_WORKER = np.dtype([("edited", np.bool_), ("change_count", np.int64)], align=True)


class ResolvedVersions(NamedTuple):
    """The ledgers after a batch. Rows are those of `EditedTasks`: `event_count` events first."""

    histories: Histories
    entries: Entries
    event_count: int
    order: Ints  # rows, by worker and then in fold order
    start: Ints  # worker w has `order[start[w]:start[w + 1]]`
    can_count: Flags  # by row: the model learns from it while it is its task's active row
    was_counted: Flags  # by row: the model learned from it before the batch
    is_counted: Flags  # by row: the model learns from it after the batch
    outcome: Bytes  # by event: an index of OUTCOMES
    changes: Records  # of CHANGE, by worker and version
    workers: Records  # by worker: whether the ledger was edited, and the number of changes

    @property
    def is_kept(self) -> Flags:
        """Which rows the ledgers hold. Joined rows are not stored."""
        is_kept = np.zeros(len(self.can_count), np.bool_)
        is_kept[: len(self.histories.is_kept)] = self.histories.is_kept
        return is_kept

    def summarize_stored_tasks(self) -> tuple[Ints, Ints]:
        """Return each worker's count of `was_counted` rows, and the last one's time or NO_TIME."""
        was_counted = self.was_counted[self.order]
        ends = compute_offsets(was_counted.astype(np.int64))[self.start]
        times = np.append(NO_TIME, self.entries.at[self.order[was_counted]])
        counts = np.diff(ends)
        return counts, times[ends[1:] * (counts > 0)]

    def find_rated_rows(self) -> Flags:
        """Return which rows have, or once had, a rating for their category and skills."""
        histories = self.histories
        is_rated = self.can_count.copy()
        is_rated[: len(histories.is_kept)] &= histories.is_kept
        rows = np.flatnonzero(histories.is_kept & (histories.history == DESCRIPTIONS))
        heads = histories.first[histories.task[rows]]
        is_rated[rows] |= (heads[:, RATINGS] != NO_ROW) | (heads[:, PRIVATE_RATINGS] != NO_ROW)
        return is_rated & (self.entries.weight > 0)


def resolve_versions(
    packed: ByteColumn,
    entries: Entries,
    worker: Ints,
    event_count: int,
    is_pending: Flags,
    is_stale: Flags,
    policy: Policy,
) -> ResolvedVersions:
    """Insert the first `event_count` rows of `packed` into the ledgers that the other rows form.

    `entries` is `packed` deserialized. `worker` has each row's worker, or `len(is_pending)` to
    ignore the row. A worker with `is_pending` first gets a change for their stored ledger, and so
    does one with `is_stale` if any of it counts under `policy`.
    """
    worker_count = len(is_pending)
    tasks = edit_tasks(packed, entries, worker, event_count, worker_count, policy)
    can_count = find_countable_rows(tasks.entries)
    was_counted = tasks.was_active & can_count
    versions = ResolvedVersions(
        tasks.histories,
        tasks.entries,
        event_count,
        tasks.order,
        tasks.start,
        can_count,
        was_counted,
        was_counted.copy(),
        np.where(worker[:event_count] < worker_count, DUPLICATE, IGNORED).astype(np.uint8),
        np.empty(len(tasks.edits) + worker_count, CHANGE),
        np.zeros(worker_count, _WORKER),
    )
    versions.workers["edited"] = tasks.workers["is_edited"]
    if is_stale.any():
        is_pending = is_pending | (is_stale & (versions.summarize_stored_tasks()[0] > 0))
    change_count = _list_changes(versions, tasks.edits, tasks.workers, is_pending)
    return versions._replace(changes=versions.changes[:change_count])


def find_countable_rows(entries: Entries) -> Flags:
    """Return which `entries` have a public or a private rating, and are not ignored."""
    is_rated = is_not_null(entries.rating) | is_not_null(entries.get_column("private_rating"))
    return is_rated & (entries.weight > 0)


@kernel
def _list_changes(
    versions: ResolvedVersions, edits: Records, workers: Records, is_pending: Flags
) -> int:
    change_count = edit_index = 0
    for worker in range(len(is_pending)):
        first_change = change_count
        if is_pending[worker]:
            _fill_pending_change(versions, worker, workers[worker]["withdrawn_row"], change_count)
            change_count += 1
        while edit_index < len(edits) and edits[edit_index]["worker"] == worker:
            change_count += _fill_change(versions, edits[edit_index], change_count)
            edit_index += 1
        versions.workers[worker]["change_count"] = change_count - first_change
    return change_count


@inlined
def _fill_pending_change(
    versions: ResolvedVersions, worker: int, withdrawn_row: int, change_index: int
) -> None:
    """The cause is `voided` if voids have left no counted task, and otherwise `rebuilt`."""
    for row in versions.order[versions.start[worker] : versions.start[worker + 1]]:
        if versions.was_counted[row]:
            withdrawn_row = NO_ROW
            break
    change = versions.changes[change_index]
    change["worker"] = worker
    change["cause"] = CAUSE_REBUILT if withdrawn_row == NO_ROW else CAUSE_VOIDED
    change["about"] = withdrawn_row
    change["is_from_event"] = False
    change["counted_before"] = change["counted_after"] = NO_ROW


@inlined
def _fill_change(versions: ResolvedVersions, edit: Records, change_index: int) -> bool:
    """Apply `edit` to `is_counted`. Return whether it filled `changes[change_index]`."""
    row = int(edit["event"])
    before = _get_counted_row(versions, int(edit["before"]))
    after = _get_counted_row(versions, int(edit["after"]))
    about = row
    if before != NO_ROW:
        versions.is_counted[before] = False
        about = before
    if after != NO_ROW:
        versions.is_counted[after] = True
        about = after
    if not edit["is_outranked"]:
        versions.outcome[row] = _get_outcome(versions, row)
    change = versions.changes[change_index]
    change["worker"] = edit["worker"]
    change["cause"] = _get_cause(versions, edit, before != NO_ROW, after != NO_ROW)
    change["about"] = about
    change["is_from_event"] = True
    change["counted_before"] = before
    change["counted_after"] = after
    return bool(change["cause"] != _NO_CHANGE)


@inlined
def _get_outcome(versions: ResolvedVersions, row: int) -> int:
    if versions.entries.weight[row] == 0:
        return IGNORED
    is_applied = versions.can_count[row] or versions.histories.is_correction[row]
    return APPLIED if is_applied or versions.entries.kind[row] == DESCRIBED else UNRATED


@inlined
def _get_counted_row(versions: ResolvedVersions, active_row: int) -> int:
    return active_row if active_row != NO_ROW and versions.can_count[active_row] else NO_ROW


@inlined
def _get_cause(
    versions: ResolvedVersions, edit: Records, was_counted: bool, is_counted: bool
) -> int:
    # A withdrawal is published even if the ledger lacks its rating: the rating may have been
    # published before the store lost writes, and will not be published again. So is a version of
    # an uncounted task that may have counted under the policy, even if that version loses.
    if edit["is_outranked"]:
        return _NO_CHANGE if is_counted or edit["is_withdrawn"] else CAUSE_AMENDED
    row = int(edit["event"])
    kind = versions.entries.kind[row]
    if kind == RESTORED:
        return CAUSE_RESTORED
    if versions.histories.is_correction[row]:
        return CAUSE_AMENDED if is_counted else CAUSE_VOIDED
    is_original = kind == DESCRIBED or (kind == COMPLETED and versions.entries.revision[row] == 0)
    has_counted = was_counted or is_counted or edit["may_have_counted"]
    if edit["is_withdrawn"] or (is_original and not has_counted):
        return _NO_CHANGE
    is_new = edit["is_first"] and is_counted and not was_counted
    return CAUSE_COMPLETED if is_new else CAUSE_AMENDED
