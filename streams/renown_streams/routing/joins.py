"""Merging events into join records, and copying each record's ratings to its workers.

Merging an event twice changes nothing, and gives the same copies, so a crash is only a repeat.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints, compute_offsets, concatenate_ranges
from renown_streams.events.batch import Events
from renown_streams.events.entries import Entries, mark_as_routed, pack_entries, unpack_entries
from renown_streams.events.fields import MAX_WORKERS_PER_TASK, STORED_FIELDS
from renown_streams.events.redactions import NO_REDACTIONS, Redactions
from renown_streams.events.rejections import Rejection, RejectionCode, Rejections
from renown_streams.ledger.conflicts import Conflict, find_conflicts, list_rejected_rows
from renown_streams.ledger.precedence import NO_ROW
from renown_streams.ledger.redaction import (
    DIGEST_FIELD,
    RedactedEntries,
    find_erased_employers,
    redact_entries,
)
from renown_streams.ledger.task_edits import EditedTasks, edit_tasks
from renown_streams.ledger.versions import APPLIED, DUPLICATE, IGNORED, OUTCOMES, UNMATCHED
from renown_streams.native.byte_column import (
    ByteColumn,
    Records,
    concat_rows,
    group_rows,
    stack_columns,
)
from renown_streams.routing.join_records import Items, JoinRecords

STORED = -1  # the source of a copy whose rating is not among the events

TOO_MANY_WORKERS = Rejection(
    "task_id",
    RejectionCode.TOO_LARGE,
    f"more than {MAX_WORKERS_PER_TASK} workers have it, so each of its ratings needs a worker_id",
)
# What a rating loses when every worker of its task is erased. The rest is kept for any other
# worker of that task who has yet to arrive.
_IDENTIFYING_FIELDS = ("task_id", "text", DIGEST_FIELD, "reason", "actor")


class JoinInput(NamedTuple):
    """The events that concern the distinct `task_ids`: ratings, and events that name a worker."""

    task_ids: ByteColumn
    workers: Items
    worker_rows: Ints  # the index of each of `workers` among the events
    ratings: Items
    rating_rows: Ints
    employers: Items  # of each event

    @staticmethod
    def from_events(events: Events) -> JoinInput:
        """Select from `events`. A correction does not make a task its worker's."""
        entries = unpack_entries(events.entry)
        is_unnamed = events.worker_id.lengths == 0
        rows = np.flatnonzero(is_unnamed | ~entries.is_correction)
        task_ids, record = entries.task_id.take(rows).find_distinct()
        is_rating = is_unnamed[rows]
        worker_rows, rating_rows = rows[~is_rating], rows[is_rating]
        return JoinInput(
            task_ids,
            Items(record[~is_rating], events.worker_id.take(worker_rows)),
            worker_rows,
            Items(record[is_rating], events.entry.take(rating_rows)),
            rating_rows,
            Items(record, entries.employer_id.take(rows)),
        )


class JoinResult(NamedTuple):
    """The merged `records`, and the `copies` of their ratings for their workers.

    `outcome` is an index of OUTCOMES for each accepted rating, and `outcome_record` its record.
    """

    records: JoinRecords
    copies: Events
    source: Ints  # by copy: the index of its rating among the events, or STORED
    outcome: Ints
    outcome_record: Ints
    rejections: Rejections  # by index among the events
    conflicts: list[Conflict]

    def count_outcomes(self, is_included: Flags) -> dict[str, int]:
        """Count the outcomes of the ratings whose record `is_included`."""
        outcomes = self.outcome[is_included[self.outcome_record]]
        counts = np.bincount(outcomes, minlength=len(OUTCOMES))
        return dict(zip(OUTCOMES, counts.tolist(), strict=True))


def merge_events(stored: JoinRecords, new: JoinInput, redactions: Redactions) -> JoinResult:
    """Merge `new` into `stored`, which has a record for each of its task ids, with `redactions`."""
    records, is_worker_rejected = _add_workers(stored, new.workers)
    is_erased = find_erased_employers(redactions, new.employers.values)
    records.fixed["has_erased_employer"][new.employers.record[is_erased]] = True
    is_rating_rejected = records.fixed["has_too_many_workers"][new.ratings.record]
    rejected_rows = [*new.worker_rows[is_worker_rejected], *new.rating_rows[is_rating_rejected]]
    accepted = np.flatnonzero(~is_rating_rejected)
    ratings = new.ratings.take(accepted)
    records, tasks, kept_rows = _add_ratings(records, ratings, new.task_ids, redactions)

    worker_counts = np.bincount(records.workers.record, minlength=new.task_ids.size)
    copy_counts = worker_counts[records.ratings.record]
    first_workers = compute_offsets(worker_counts)[records.ratings.record]
    copied = np.arange(len(copy_counts)).repeat(copy_counts)
    copies = Events(
        records.workers.values.take(concatenate_ranges(first_workers, copy_counts)),
        mark_as_routed(records.ratings.values.take(copied)),
    )
    row_source = np.append(new.rating_rows[accepted], np.full(stored.ratings.values.size, STORED))

    histories = tasks.histories
    rows = np.arange(len(accepted))
    is_new = histories.is_kept[rows] & (histories.original[rows] == rows)
    is_new[tasks.edits["event"]] = True
    outcome = np.where(is_new, APPLIED, DUPLICATE)
    has_no_worker = worker_counts[ratings.record] == 0
    outcome[has_no_worker & ~histories.is_correction[rows]] = UNMATCHED
    is_ignored = has_no_worker & records.fixed["has_erased_worker"][ratings.record]
    outcome[is_ignored] = IGNORED
    no_worker = ByteColumn.create_empty(1)
    conflicts = find_conflicts(histories, ~is_ignored, no_worker, np.zeros_like(rows))
    counted = np.delete(rows, list_rejected_rows(conflicts))
    return JoinResult(
        records,
        copies,
        row_source[kept_rows[copied]],
        outcome[counted],
        ratings.record[counted],
        dict.fromkeys(map(int, rejected_rows), TOO_MANY_WORKERS),
        conflicts,
    )


class JoinedLog(NamedTuple):
    """Events that all name their worker, each with the index of its `source` in the log."""

    events: Events
    source: Ints
    unmatched_count: int
    conflicts: list[Conflict]


def join_log(events: Events, redactions: Redactions) -> JoinedLog:
    """Route `events` as a store with only `redactions` would.

    They include all of the log's events for their task ids.
    """
    is_named = events.worker_id.lengths > 0
    if is_named.all():
        return JoinedLog(events, np.arange(len(is_named)), 0, [])
    new = JoinInput.from_events(events)
    merged = merge_events(JoinRecords.create_empty(new.task_ids.size), new, redactions)
    rows = np.flatnonzero(is_named)
    return JoinedLog(
        Events.concatenate([events.take(rows), merged.copies]),
        np.concatenate((rows, merged.source)),
        int(merged.records.fixed["unmatched_count"].sum()),
        merged.conflicts + describe_rejections(events, merged.rejections),
    )


def describe_rejections(events: Events, rejections: Rejections) -> list[Conflict]:
    """Name the task of each of the `rejections` of `events`, for a log that has no row numbers."""
    rejected = events.take(np.array(list(rejections), np.int64))
    ids = (rejected.worker_id.to_texts(), unpack_entries(rejected.entry).task_id.to_texts())
    return [
        Conflict(worker_id, task_id, f"was refused: {rejection}", rejection)
        for worker_id, task_id, rejection in zip(*ids, rejections.values(), strict=True)
    ]


def remove_workers(stored: JoinRecords, is_erased: Flags) -> JoinRecords:
    """Return `stored` without its `workers` that have `is_erased`."""
    fixed = stored.fixed.copy()
    fixed["has_erased_worker"][stored.workers.record[is_erased]] = True
    records = JoinRecords(fixed, stored.workers.take(np.flatnonzero(~is_erased)), stored.ratings)
    return _add_ratings(records, Items.create_empty(), None, NO_REDACTIONS)[0]


def find_records_to_redact(stored: JoinRecords, redactions: Redactions) -> Ints:
    """Return the indices of the records in `stored` that `redactions` change."""
    is_changed = _redact_ratings(stored.fixed, stored.ratings, redactions).is_changed
    return np.unique(stored.ratings.record[is_changed])


def redact_records(stored: JoinRecords, redactions: Redactions) -> JoinRecords:
    """Return `stored` with `redactions` applied to its ratings."""
    records = stored._replace(fixed=stored.fixed.copy())
    return _add_ratings(records, Items.create_empty(), None, redactions)[0]


def index_workers(workers: Items) -> Ints:
    """Return an index for each distinct record and id in `workers`, by first occurrence."""
    records = ByteColumn.from_records(workers.record)
    return concat_rows(records, workers.values).find_distinct()[1]


def concatenate_items(a: Items, b: Items) -> Items:
    """Return `a` followed by `b`."""
    return Items(np.concatenate((a.record, b.record)), stack_columns(a.values, b.values))


def _add_workers(stored: JoinRecords, added: Items) -> tuple[JoinRecords, Flags]:
    """Also return which of `added` exceed the limit of a record that has ratings."""
    record_count = len(stored.fixed)
    workers = concatenate_items(stored.workers, added)
    worker_index = index_workers(workers)
    is_first = np.diff(np.maximum.accumulate(worker_index), prepend=-1) > 0
    distinct = workers.take(np.flatnonzero(is_first))
    order, start = group_rows(distinct.record, record_count)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - start[distinct.record[order]]

    has_ratings = stored.fixed["rating_count"] > 0
    fixed = stored.fixed.copy()
    fixed["has_too_many_workers"] |= (np.diff(start) > MAX_WORKERS_PER_TASK) & ~has_ratings
    is_excess = rank >= MAX_WORKERS_PER_TASK
    is_listed = ~is_excess & ~fixed["has_too_many_workers"][distinct.record]
    is_rejected = is_excess[worker_index[stored.workers.values.size :]] & has_ratings[added.record]
    return JoinRecords(fixed, distinct.take(order[is_listed[order]]), stored.ratings), is_rejected


def _add_ratings(
    records: JoinRecords, added: Items, task_ids: ByteColumn | None, redactions: Redactions
) -> tuple[JoinRecords, EditedTasks, Ints]:
    """Keep the ratings that a ledger would. Also return their histories, and the kept rows."""
    fixed = records.fixed
    record, packed = concatenate_items(added, records.ratings)
    entries = unpack_entries(packed)
    has_no_worker = np.bincount(records.workers.record, minlength=len(fixed)) == 0
    if fixed["has_erased_worker"][record].any():
        is_anonymous = (fixed["has_erased_worker"] & has_no_worker)[record]
        known_ids = task_ids.take(record) if task_ids else entries.task_id
        packed = _anonymize(entries._replace(task_id=known_ids), is_anonymous)
        entries = unpack_entries(packed)
    if redactions:
        packed = _redact_ratings(fixed, Items(record, packed), redactions).packed
        entries = unpack_entries(packed)
    tasks = edit_tasks(packed, entries, record, added.values.size, len(fixed))
    rows = tasks.order[tasks.order < packed.size]
    rows = rows[tasks.histories.is_kept[rows]]
    rating_counts = np.bincount(record[_select_current(tasks, rows)], minlength=len(fixed))
    fixed["unmatched_count"] = rating_counts * (has_no_worker & ~fixed["has_erased_worker"])
    return records._replace(ratings=Items(record[rows], packed.take(rows))), tasks, rows


def _select_current(tasks: EditedTasks, rows: Ints) -> Ints:
    """Return the current version of each rating in the kept `rows` of `tasks`, unless withdrawn."""
    histories = tasks.histories
    higher = rows[histories.next_row[rows] != NO_ROW]
    lower = histories.next_row[higher]
    is_current = ~histories.is_correction
    is_current[lower[histories.entries.at[lower] == histories.entries.at[higher]]] = False
    return rows[is_current[rows]]


def _redact_ratings(fixed: Records, ratings: Items, redactions: Redactions) -> RedactedEntries:
    no_workers = ByteColumn.create_empty(len(fixed))
    has_erased_employer = fixed["has_erased_employer"][ratings.record]
    return redact_entries(redactions, no_workers, *ratings, has_erased_employer)


def _anonymize(entries: Entries, mask: Flags) -> ByteColumn:
    columns = {name: entries.get_column(name) for name in STORED_FIELDS}
    columns |= {name: columns[name].keep_where(~mask) for name in _IDENTIFYING_FIELDS}
    return pack_entries(Entries.from_columns(columns))
