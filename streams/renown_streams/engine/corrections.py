"""Voids, restores and erasures: selection of their tasks, their events, and confirmation."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Flags
from renown_models.errors import RenownError
from renown_models.scale import RatingScales, Scale
from renown_streams.engine.redaction_sweep import needs_redaction_sweep
from renown_streams.events.batch import Batch, Events
from renown_streams.events.entries import unpack_entries
from renown_streams.events.fields import EVENT_TYPE_NAMES, RESTORED, VOIDED
from renown_streams.events.redactions import RedactionCollector
from renown_streams.events.rejections import Rejections
from renown_streams.ingest.decoder import Decoder
from renown_streams.ingest.mapping import CANONICAL
from renown_streams.ledger.conflicts import find_conflicts
from renown_streams.ledger.ledgers import (
    COUNTED,
    DELETED,
    HISTORY,
    UNRATED,
    VOIDED_STATUS,
    Ledgers,
    TaskHistory,
)
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader, read_ledgers, scan_ledgers
from renown_streams.scoring.worker_update import update_workers
from renown_streams.store.base import Store
from renown_streams.store.metadata import StoreMetadata
from renown_streams.store.shard_metadata import read_shards

EMPLOYER_SCOPE = "employer"


class StoredTask(NamedTuple):
    """A task's state. `status` is a constant of `ledger.ledgers`; the defaults mean not stored."""

    worker_id: str
    task_id: str
    status: int = UNRATED
    has_arrived: bool = False  # False if only a void or a restore refers to the task
    last_decided_at: datetime | None = None
    void_scope: str | None = None  # of the last decision

    def get_next_decision_time(self) -> datetime:
        """Return the current time, or a time just after `last_decided_at` if that is later."""
        now = datetime.now(UTC)
        return (
            max(now, self.last_decided_at + timedelta(microseconds=1))
            if self.last_decided_at
            else now
        )


def find_employer_tasks(store: Store, employer: str) -> list[StoredTask]:
    """Return the tasks in `store` whose current version has `employer`."""
    return [
        task
        for ledgers in scan_ledgers(store)
        for task in _collect_tasks(ledgers, ledgers.entries.employer_id.equals(employer))
    ]


def find_task(store: Store, worker_id: str, task_id: str) -> StoredTask:
    """Return the state of `task_id` of `worker_id` in `store`, even if it is not stored."""
    ledgers = LoadedWorkers.from_ids(ShardedReader(store), [worker_id]).load_ledgers()
    tasks = _collect_tasks(ledgers, ledgers.entries.task_id.equals(task_id))
    return tasks[0] if tasks else StoredTask(worker_id, task_id)


def select_voidable(tasks: list[StoredTask]) -> list[StoredTask]:
    """Return those of `tasks` that are not already voided."""
    return [task for task in tasks if task.status in (COUNTED, UNRATED)]


def select_restorable(tasks: list[StoredTask], employer: str | None) -> list[StoredTask]:
    """Return the reversibly voided `tasks`, or raise RenownError if there are none.

    `tasks` are a single task, or those of `employer`, of which only the ones that were voided as
    that employer's are restorable.
    """
    voided = [task for task in tasks if task.status == VOIDED_STATUS]
    if restorable := [t for t in voided if not employer or t.void_scope == EMPLOYER_SCOPE]:
        return restorable
    if voided:
        raise RenownError(
            f"`void --employer` has voided no task of the employer {employer!r}. Its "
            f"{len(voided)} voided tasks were voided one by one, or before release 0.3: restore "
            f"each, as with --worker {voided[0].worker_id!r} --task {voided[0].task_id!r}"
        )
    if employer:
        raise RenownError(f"the store holds no voided task of the employer {employer!r}")
    [task] = tasks
    if task.status == DELETED:
        raise RenownError(
            f"task {task.task_id!r} was voided without `decided_at`, which a restore cannot undo: "
            "send the task again with a higher revision, or if that void had none, a new id"
        )
    raise RenownError(
        f"the store holds no voided task {task.task_id!r} of the worker {task.worker_id!r}"
    )


def build_decisions(
    event_type: str,
    tasks: list[StoredTask],
    reason: str | None,
    actor: str | None,
    void_scope: str | None = None,
) -> Events:
    """Return an event of `event_type` for each of `tasks`, superseding its last decision.

    `reason`, `actor` and `void_scope` are the events' fields.
    """
    return _decode_events(
        [
            {
                "type": event_type,
                "reason": reason,
                "actor": actor,
                "void_scope": void_scope,
                "worker_id": task.worker_id,
                "task_id": task.task_id,
                "decided_at": task.get_next_decision_time().isoformat(),
            }
            for task in tasks
        ]
    )


def build_erasure(worker_id: str) -> Events:
    """Return the event that erases `worker_id`."""
    return _decode_events([{"type": "worker.erased", "worker_id": worker_id}])


def build_employer_erasure(employer_id: str) -> Events:
    """Return the event that erases `employer_id`."""
    return _decode_events([{"type": "employer.erased", "employer_id": employer_id}])


def build_text_erasure(worker_id: str, task_id: str) -> Events:
    """Return the event that erases the text of `task_id` of `worker_id`."""
    return _decode_events(
        [{"type": "task.text_erased", "worker_id": worker_id, "task_id": task_id}]
    )


def are_applied(metadata: StoreMetadata, events: Events) -> bool:
    """Return whether the store of `metadata` has `events`: applying them would change nothing."""
    collector = RedactionCollector()
    batch = Batch.from_events(collector.extract_events(events))
    if collector.event_count:
        current = StoreMetadata.read(metadata.store, metadata.model)
        missing_keys = collector.create_missing_keys(current.redactions)
        # The set is read after `current.shards`, and may be newer.
        if missing_keys or needs_redaction_sweep(read_shards(metadata.store)):
            return False
    stored = LoadedWorkers(ShardedReader(metadata.store), batch.worker_ids)
    update = update_workers(stored, batch, metadata.model, publish=False)
    return not (update.versions.workers["edited"] | update.is_newly_erased).any()


def find_outranked_events(metadata: StoreMetadata, events: Events) -> Rejections:
    """Reject the amendments in `events` that lose to a database's change in `metadata`'s store."""
    has_position = unpack_entries(events.entry).get_column("log_position").lengths > 0
    rows = np.flatnonzero(~has_position & (events.worker_id.lengths > 0))
    if not len(rows):
        return {}
    worker_ids, worker = events.worker_id.take(rows).find_distinct()
    batch = Batch(worker_ids, worker, events.entry.take(rows))
    stored = LoadedWorkers(ShardedReader(metadata.store), worker_ids)
    update = update_workers(stored, batch, metadata.model, False, redactions=metadata.redactions)
    histories = update.versions.histories
    conflicts = find_conflicts(histories, np.ones(len(rows), np.bool_), worker_ids, worker)
    return {int(rows[c.row]): c.rejection for c in conflicts if c.rejection}


def find_overruled_tasks(store: Store, events: Events) -> list[StoredTask]:
    """Return the tasks in `store` on which a later decision has the opposite effect to `events`."""
    entries = unpack_entries(events.entry)
    ids = zip(events.worker_id.to_texts(), entries.task_id.to_texts(), strict=True)
    kinds = dict(zip(ids, entries.kind.tolist(), strict=True))
    ledgers = read_ledgers(store, events.worker_id.find_distinct()[0])
    is_named = np.isin(ledgers.entries.task_id.compute_hashes(), entries.task_id.compute_hashes())
    return [
        task
        for task in _collect_tasks(ledgers, is_named)
        if task.status != DELETED
        and kinds.get(task[:2]) == (RESTORED if task.status == VOIDED_STATUS else VOIDED)
    ]


def _collect_tasks(ledgers: Ledgers, mask: Flags) -> list[StoredTask]:
    task_indices = np.unique(ledgers.task[mask & (ledgers.status != HISTORY)])
    return list(map(_summarize_task, ledgers.get_histories(task_indices)))


def _summarize_task(task: TaskHistory) -> StoredTask:
    last = task.events[-1]
    is_decision = last["type"] in (EVENT_TYPE_NAMES[VOIDED], EVENT_TYPE_NAMES[RESTORED])
    return StoredTask(
        last["worker_id"],
        last["task_id"],
        task.status,
        any(event["completed_at"] or event["rated_at"] for event in task.events),
        last["decided_at"] if is_decision else None,
        last["void_scope"],
    )


def _decode_events(objects: list[dict[str, Any]]) -> Events:
    records: list[Any] = [
        SimpleNamespace(value=json.dumps(fields).encode(), timestamp=-1, offset=0, headers=())
        for fields in objects
    ]
    # No correction has a rating, so the scale is arbitrary.
    events, rejections = Decoder(RatingScales(Scale(0, 1)), CANONICAL).decode(records)
    for reason in rejections.values():
        raise RenownError(str(reason))
    return events
