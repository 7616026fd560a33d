"""The audit trail of a worker's amended, voided and restored tasks, for staff."""

from datetime import UTC, datetime
from itertools import islice
from typing import Any

import numpy as np

from renown_streams.events.fields import EVENT_TYPES
from renown_streams.ledger.ledgers import (
    COUNTED,
    DELETED,
    IGNORED_STATUS,
    UNRATED,
    VOIDED_STATUS,
    Ledgers,
)
from renown_streams.queries.limits import MAX_CORRECTIONS
from renown_streams.queries.results import Correction, CorrectionStep

STATUS_NAMES = {
    COUNTED: "counts",
    UNRATED: "unrated",
    VOIDED_STATUS: "voided",
    DELETED: "voided",
    IGNORED_STATUS: "ignored",
}
# The action of the first event of each type that has task data.
_FIRST_ACTIONS = {
    event_type.name: event_type.name.removeprefix("task.")
    for event_type in EVENT_TYPES.values()
    if not event_type.is_correction
}
_MIN_TIME = datetime.min.replace(tzinfo=UTC)


def list_corrections(ledger: Ledgers) -> list[Correction]:
    """Return the tasks in `ledger` that were corrected, or have audit fields, the latest first."""
    has_audit_field = (
        ledger.has_field("reason") | ledger.has_field("actor") | ledger.has_field("decided_at")
    )
    is_withdrawn = np.isin(ledger.status, (VOIDED_STATUS, DELETED))
    tasks = ledger.task[has_audit_field | is_withdrawn | ledger.find_revised_rows()]
    corrections = (
        Correction.model_validate(
            {
                "task_id": events[0]["task_id"],
                "status": STATUS_NAMES[status],
                "steps": _build_steps(events),
            }
        )
        for status, events in reversed(ledger.get_histories(tasks))
    )
    return list(islice(filter(_is_corrected, corrections), MAX_CORRECTIONS))


def _is_corrected(task: Correction) -> bool:
    return task.status == "voided" or any(
        step.action not in _FIRST_ACTIONS.values() or step.decided_at or step.reason or step.actor
        for step in task.steps
    )


def _build_steps(events: list[dict[str, Any]]) -> list[CorrectionStep]:
    """Return one task's `events` sorted by decision time, with its versions in their order."""
    timed_steps = []
    version_time = _MIN_TIME
    seen_types = set()
    previous_content = None
    for event in events:
        # A database snapshot resends every row with only a new revision.
        content = event | dict.fromkeys(("revision", "log_position", "record_order"))
        if content == previous_content:
            continue
        previous_content = content
        event_type = event["type"]
        is_version = event_type in _FIRST_ACTIONS
        is_amendment = is_version and event_type in seen_types
        action = "amended" if is_amendment else event_type.removeprefix("task.")
        seen_types.add(event_type)
        sort_time = event["decided_at"]
        if is_version or not sort_time:
            version_time = max(version_time, sort_time or _MIN_TIME)
            sort_time = version_time
        timed_steps.append((sort_time, CorrectionStep.model_validate(event | {"action": action})))
    return [step for _, step in sorted(timed_steps, key=lambda pair: pair[0])]
