"""Whole ledgers, with each task's status: for queries, corrections and fitting."""

import json
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Bytes, Flags, Floats, Ints, compute_offsets
from renown_models.compiled import inlined, kernel
from renown_models.policy import NO_POLICY, Policy
from renown_models.scale import RatingScales
from renown_models.tasks import Tasks
from renown_streams.events.batch import Events
from renown_streams.events.entries import FINAL_REVISION, NO_ORDER, Entries, unpack_entries
from renown_streams.events.extra_fields import is_not_null
from renown_streams.events.fields import ERASED, EVENT_TYPE_NAMES, FIELDS, STORED_FIELDS
from renown_streams.ledger.conflicts import Conflict, find_conflicts
from renown_streams.ledger.model_input import build_model_input
from renown_streams.ledger.precedence import HISTORY_COUNT, NO_ROW, Histories, find_erased_workers
from renown_streams.ledger.task_edits import EditedTasks, edit_tasks
from renown_streams.ledger.task_parts import is_deleted, is_voided
from renown_streams.ledger.versions import find_countable_rows
from renown_streams.native.byte_column import ByteColumn

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
END_OF_TIME = 2**63 - 1

# One row of each task has the task's status: its current row, or else its latest correction. The
# others are its HISTORY. A restore undoes VOIDED_STATUS, and only a higher revision undoes DELETED.
# A policy ignores the outcome of a task with IGNORED_STATUS.
HISTORY, COUNTED, UNRATED, VOIDED_STATUS, DELETED, IGNORED_STATUS = range(6)


class TaskHistory(NamedTuple):
    """A task's status, and its events as `Ledgers` orders them, each with every stored field."""

    status: int
    events: list[dict[str, Any]]


class Ledgers(NamedTuple):
    """Rows are sorted by worker, and then by task in the order in which tasks fold.

    A task's rows are its joined row, if it has parts, and then each of its histories in ascending
    order of precedence. Every array but `worker_ids` is indexed by row. `packed` has the stored
    bytes, and `entries` and `status` are as `policy` interprets them.
    """

    worker_ids: ByteColumn
    worker: Ints
    packed: ByteColumn
    entries: Entries
    task: Ints  # an id that the rows of one task share
    status: Bytes
    source: Ints  # the row's index among the input entries; of a joined row, that of its rating
    is_joined: Flags  # the row is a completion derived from parts, and not a stored event
    policy: Policy

    @property
    def start(self) -> Ints:
        """Worker w has the rows `start[w]:start[w + 1]`."""
        return compute_offsets(np.bincount(self.worker, minlength=self.worker_ids.size))

    @property
    def events(self) -> Events:
        """Each row's worker id and serialized entry."""
        return Events(self.worker_ids.take(self.worker), self.packed)

    def take(self, rows: Ints | Flags) -> Ledgers:
        """Select `rows`, by index or by mask."""
        packed, entries = self.packed.take(rows), self.entries.take(rows)
        columns = (self.task[rows], self.status[rows], self.source[rows], self.is_joined[rows])
        return Ledgers(self.worker_ids, self.worker[rows], packed, entries, *columns, self.policy)

    def select_counted(self, until: int = END_OF_TIME) -> Ledgers:
        """Select the tasks that a model learns from, up to the time `until` in microseconds."""
        is_counted = (self.status == COUNTED) & (self.entries.at <= until)
        return self if is_counted.all() else self.take(is_counted)

    def select_stored(self) -> Ledgers:
        """Select the rows that are stored events."""
        return self.take(~self.is_joined) if self.is_joined.any() else self

    def select_publicly_rated(self) -> Ledgers:
        """Select the rows that have a public or an imputed rating."""
        return self.take(self.has_field("rating"))

    def find_public_ratings(self) -> Flags:
        """Return which rows have a public rating that is not imputed."""
        return self.has_field("rating") & ~self.entries.is_imputed

    def find_revised_rows(self) -> Flags:
        """Return which rows are corrections, or follow an event of the same task and type."""
        kind = np.where(self.is_joined, ERASED, self.entries.kind)  # no ledger has an erasure
        is_revised = self.entries.is_correction
        is_revised[1:] |= (self.task[1:] == self.task[:-1]) & (kind[1:] == kind[:-1])
        return is_revised

    def to_model_input(self, scales: RatingScales) -> Tasks:
        """Return the rows as model input, normalized by `scales`."""
        return build_model_input(self.entries, scales)

    def get_values(self, field: str) -> list[Any]:
        """Return each row's `field` as a Python value, or None."""
        if field == "worker_id":
            return self.worker_ids.take(self.worker).to_texts()
        return get_field_values(self.entries, field)

    def get_numbers(self, field: str) -> Floats:
        """Return each row's numeric `field`, with NaN for null."""
        column: Floats = self.entries.get_column(field)
        return column

    def has_field(self, field: str) -> Flags:
        """Return which rows have a non-null `field`."""
        return is_not_null(self.entries.get_column(field))

    def to_records(self) -> list[dict[str, Any]]:
        """Return each row as an event with every stored field."""
        fields = ["worker_id", *STORED_FIELDS]
        rows = zip(*map(self.get_values, fields), strict=True)
        return [dict(zip(fields, row, strict=True)) for row in rows]

    def to_task_records(self) -> list[dict[str, Any]]:
        """Return `to_records`, each also with `is_imputed`."""
        pairs = zip(self.to_records(), self.entries.is_imputed.tolist(), strict=True)
        return [record | {"is_imputed": is_imputed} for record, is_imputed in pairs]

    def get_public_ratings(self) -> Floats:
        """Return each row's public rating, or NaN if it has none or an imputed one."""
        return np.where(self.entries.is_imputed, np.nan, self.entries.rating)

    def get_histories(self, tasks: Ints) -> list[TaskHistory]:
        """Return the history of each of `tasks`, which are values of `task`, in row order."""
        selected = self.take(np.isin(self.task, tasks))
        events = selected._replace(entries=unpack_entries(selected.packed)).to_records()
        is_joined = selected.is_joined.tolist()
        boundaries = np.flatnonzero(np.diff(selected.task, prepend=-1, append=-1)).tolist()
        return [
            TaskHistory(
                int(selected.status[first:end].max()), events[first + is_joined[first] : end]
            )
            for first, end in pairwise(boundaries)
        ]


def resolve_ledgers(
    worker_ids: ByteColumn, worker: Ints, packed: ByteColumn, policy: Policy = NO_POLICY
) -> Ledgers:
    """Return the ledgers that `packed` would produce under `policy`.

    Entry i belongs to `worker_ids[worker[i]]`. Entries may be duplicated, and in any order.
    """
    return _list_ledgers(
        worker_ids, worker, _edit_tasks(worker_ids, worker, packed, policy), policy
    )


def resolve_ledgers_and_conflicts(
    worker_ids: ByteColumn, worker: Ints, packed: ByteColumn, policy: Policy = NO_POLICY
) -> tuple[Ledgers, list[Conflict]]:
    """Return the result of `resolve_ledgers`, and the conflicts among `packed`."""
    tasks = _edit_tasks(worker_ids, worker, packed, policy)
    conflicts = find_conflicts(tasks.histories, np.ones(packed.size, np.bool_), worker_ids, worker)
    return _list_ledgers(worker_ids, worker, tasks, policy), conflicts


def get_field_values(entries: Entries, field: str) -> list[Any]:
    """Return `field` of `entries` as Python values, with None for a null or the default."""
    column = entries.get_column(field)
    value_type = FIELDS[field].value_type
    if value_type == "type":
        return list(map(EVENT_TYPE_NAMES.__getitem__, column.tolist()))
    if value_type == "time":
        return to_datetimes(column)
    if value_type == "number":
        return _to_nullable_list(column, np.isnan(column))
    if field == "record_order":
        return _to_nullable_list(column, column == NO_ORDER)
    if value_type == "revision":
        default = np.where(entries.is_correction, FINAL_REVISION, 0)
        return _to_nullable_list(column, column == default)
    if not column.lengths.any():
        return [None] * column.size
    if value_type == "names":
        return [joined.split("|") if joined else None for joined in column.to_texts()]
    if value_type == "scores":
        return [json.loads(text) if text else None for text in column.to_texts()]
    return [text or None for text in column.to_texts()]


def to_datetimes(times: Ints) -> list[Any]:
    """Convert `times` in microseconds to datetimes in UTC, and NO_TIME to None."""
    offsets = times.astype("m8[us]").tolist()  # NO_TIME is also numpy's NaT
    return [None if offset is None else _UNIX_EPOCH + offset for offset in offsets]


def _to_nullable_list(numbers: Floats | Ints, is_null: Flags) -> list[Any]:
    values = np.full(len(numbers), None)
    values[~is_null] = numbers[~is_null]
    return list(values.tolist())


def _edit_tasks(
    worker_ids: ByteColumn, worker: Ints, packed: ByteColumn, policy: Policy
) -> EditedTasks:
    entries = unpack_entries(packed)
    worker_count = worker_ids.size
    is_erased = find_erased_workers(entries, worker, worker_count)[worker]
    worker = np.where(is_erased, worker_count, worker)
    return edit_tasks(packed, entries, worker, 0, worker_count, policy)


def _list_ledgers(
    worker_ids: ByteColumn, worker: Ints, tasks: EditedTasks, policy: Policy
) -> Ledgers:
    joins = tasks.rows.joins
    input_count = len(worker)
    task = np.concatenate((tasks.histories.task, joins["task"]))
    joined_source = joins["rating"]
    for part in ("private_rating", "whole", "description"):
        joined_source = np.where(joined_source == NO_ROW, joins[part], joined_source)
    source = np.concatenate((np.arange(input_count), joined_source))
    rows = np.empty(len(task), np.int64)
    status = np.full(len(task), HISTORY, np.uint8)
    can_count = find_countable_rows(tasks.entries)
    row_count = _list_rows(
        tasks.histories, tasks.rows.current, tasks.order, task, can_count, rows, status
    )
    status[(status == UNRATED) & (tasks.entries.weight == 0)] = IGNORED_STATUS
    is_joined = np.arange(len(task)) >= input_count
    columns = (tasks.packed, tasks.entries, task, status, source, is_joined, policy)
    return Ledgers(worker_ids, worker[source], *columns).take(rows[:row_count])


@kernel
def _list_rows(
    histories: Histories,
    current: Ints,
    order: Ints,
    row_task: Ints,
    can_count: Flags,
    rows: Ints,
    status: Bytes,
) -> int:
    """Fill `rows` in the order of `Ledgers`, and `status` by row. Return the number of rows."""
    row_count = 0
    for row in order:
        task = row_task[row]
        is_joined = row >= len(current)
        if not (is_joined or histories.is_kept[row]):
            continue
        status_row = _get_status_row(histories, current, task)
        if status_row != (row if is_joined else histories.original[row]):
            continue
        status[row] = _get_status(histories, task, can_count[row])
        if is_joined:
            rows[row_count] = row
            row_count += 1
        for history in range(HISTORY_COUNT):
            row_count = _append_history(histories, histories.first[task, history], rows, row_count)
    return row_count


@inlined
def _get_status_row(histories: Histories, current: Ints, task: int) -> int:
    if current[task] != NO_ROW:
        return int(current[task])
    history = HISTORY_COUNT - 1
    while histories.first[task, history] == NO_ROW:
        history -= 1
    return int(histories.original[histories.first[task, history]])


@inlined
def _get_status(histories: Histories, task: int, can_count: bool) -> int:
    if is_deleted(histories, task):
        return DELETED
    if is_voided(histories, task):
        return VOIDED_STATUS
    return COUNTED if can_count else UNRATED


@inlined
def _append_history(histories: Histories, first: int, rows: Ints, row_count: int) -> int:
    """Append the history that starts at `first` to `rows`, reversed. Return the new count."""
    row = first
    while row != NO_ROW:
        row = histories.next_row[row]
        row_count += 1
    row = first
    index = row_count
    while row != NO_ROW:
        index -= 1
        rows[index] = row
        row = histories.next_row[row]
    return row_count
