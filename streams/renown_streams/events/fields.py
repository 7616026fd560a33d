"""The tables of input fields and of event types.

Validation, mapping, size limits, the ledger's bytes, `export` and the published JSON Schema are all
derived from these two tables. docs/internals.md explains how to extend them.
"""

import math
from typing import Literal, NamedTuple

MAX_NAME_BYTES = 255
MAX_SKILLS = 100
MAX_WORKERS_PER_TASK = 100  # of a task with a rating that names no worker

ValueType = Literal["type", "id", "name", "names", "text", "number", "scores", "time", "revision"]


class Field(NamedTuple):
    """One input field. `value_type` selects its validator, and `bounds` are inclusive.

    `tag` identifies the field among an entry's extras, and must never change or be reused. A field
    without a tag has a fixed position in the entry, or is not stored in it.
    """

    value_type: ValueType
    description: str
    max_bytes: int = MAX_NAME_BYTES
    bounds: tuple[float, float] | None = None
    tag: int = 0


FIELDS = {
    "type": Field("type", "By default `task.completed`."),
    "worker_id": Field("id", '7 and "7" are one id; "007" is another.'),
    "task_id": Field("id", "With `worker_id`, identifies the task."),
    "completed_at": Field("time", "RFC 3339, or Unix seconds or milliseconds."),
    "rating": Field("number", "On the store's scale. Null for an unrated task."),
    "ratings": Field(
        "scores", "Named sub-scores, averaged if there is no `rating`.", max_bytes=10_000, tag=10
    ),
    "employer_id": Field("id", "Who gave the rating."),
    "category": Field("name", "The kind of work. Letter case is ignored."),
    "skills": Field("names", "Letter case, order and repeats are ignored."),
    "text": Field("text", "The review, or the job's description.", max_bytes=100_000),
    "amount": Field("number", "What was paid.", bounds=(0, math.inf)),
    "hours": Field("number", "Hours worked."),
    "hourly_rate": Field("number", "The rate agreed."),
    "revision": Field(
        "revision", "The highest wins; by default 0. A void without one beats them all."
    ),
    "log_position": Field(
        "text",
        "Orders versions with one revision, byte by byte. Debezium's envelope sets it.",
        max_bytes=64,
        tag=1,
    ),
    "private_rating": Field(
        "number", "A rating that the worker never sees, on the store's private scale.", tag=2
    ),
    "hiring_rate": Field(
        "number",
        "The share of the worker's earlier applications that led to a hire.",
        bounds=(0, 1),
        tag=3,
    ),
    "decided_at": Field(
        "time",
        "When a void, a restore or an amendment was decided. Of the voids and restores of a task "
        "that have one, the latest stands.",
        tag=4,
    ),
    "reason": Field(
        "text", "Why it was voided, restored or amended. For staff only.", max_bytes=2_000, tag=5
    ),
    "actor": Field("id", "Who decided that. For staff only.", tag=6),
    "rated_at": Field(
        "time", "When the rating was given. Ratings are folded in this order.", tag=7
    ),
    "outcome": Field("name", "How the task ended. Letter case is ignored.", tag=8),
    "currency": Field("name", "Of `amount` and `hourly_rate`. Letter case is ignored.", tag=9),
    "void_scope": Field("name", "`employer` in the voids of `renown void --employer`.", tag=11),
    # Precedence ignores it, and so relies on its being the last of an entry's extras.
    "erased_text_digest": Field(
        "text",
        "In an export, 16 bits of the hash of a `text` that was erased.",
        max_bytes=8,
        tag=255,
    ),
    "record_order": Field(
        "revision",
        "Orders versions with one revision and position. On a topic it defaults to Kafka's "
        "timestamp in milliseconds, followed by the last six digits of the offset.",
    ),
}

# The fields of a ledger entry. `worker_id` is in the worker's head.
STORED_FIELDS = [name for name in FIELDS if name != "worker_id"]


class EventType(NamedTuple):
    """One type of input event. A field that is not among its `fields` is ignored.

    A correction refers to a task, a rating or a person, and has no task data of its own.
    """

    name: str
    required_fields: tuple[str, ...]
    fields: tuple[str, ...]
    is_correction: bool = False


DESCRIPTION_FIELDS = (
    *("completed_at", "employer_id", "category", "skills", "amount", "currency"),
    *("hours", "hourly_rate", "hiring_rate", "outcome"),
)
_IDS = ("worker_id", "task_id")
_RATING_KEY = ("task_id", "rated_at")
_COMMON_FIELDS = (
    *("type", *_IDS, "revision", "log_position", "record_order"),
    *("decided_at", "reason", "actor"),
)
_RATING_FIELDS = ("rated_at", "employer_id", "rating", "ratings", "text", "erased_text_digest")
_PRIVATE_RATING_FIELDS = ("rated_at", "private_rating")

# Ledger entries store these codes, so they must never change.
COMPLETED, VOIDED, ERASED, RESTORED, DESCRIBED, RATED, RATED_PRIVATELY = range(7)
RATING_WITHDRAWN, PRIVATE_RATING_WITHDRAWN, EMPLOYER_ERASED, TEXT_ERASED = range(7, 11)
EVENT_TYPES = {
    COMPLETED: EventType(
        "task.completed",
        (*_IDS, "completed_at"),
        (*_COMMON_FIELDS, *DESCRIPTION_FIELDS, *_RATING_FIELDS, *_PRIVATE_RATING_FIELDS),
    ),
    VOIDED: EventType("task.voided", _IDS, (*_COMMON_FIELDS, "void_scope"), is_correction=True),
    ERASED: EventType("worker.erased", ("worker_id",), ("type", "worker_id"), is_correction=True),
    RESTORED: EventType("task.restored", (*_IDS, "decided_at"), _COMMON_FIELDS, is_correction=True),
    DESCRIBED: EventType(
        "task.described", (*_IDS, "completed_at"), (*_COMMON_FIELDS, *DESCRIPTION_FIELDS)
    ),
    RATED: EventType("task.rated", _RATING_KEY, (*_COMMON_FIELDS, *_RATING_FIELDS)),
    RATED_PRIVATELY: EventType(
        "task.rated_privately",
        (*_RATING_KEY, "private_rating"),
        (*_COMMON_FIELDS, *_PRIVATE_RATING_FIELDS),
    ),
    RATING_WITHDRAWN: EventType(
        "task.rating_withdrawn", _RATING_KEY, (*_COMMON_FIELDS, "rated_at"), is_correction=True
    ),
    PRIVATE_RATING_WITHDRAWN: EventType(
        "task.private_rating_withdrawn",
        _RATING_KEY,
        (*_COMMON_FIELDS, "rated_at"),
        is_correction=True,
    ),
    EMPLOYER_ERASED: EventType(
        "employer.erased", ("employer_id",), ("type", "employer_id"), is_correction=True
    ),
    TEXT_ERASED: EventType("task.text_erased", _IDS, ("type", *_IDS), is_correction=True),
}
ERASURE_TYPES = (ERASED, EMPLOYER_ERASED, TEXT_ERASED)
EVENT_TYPE_NAMES = {code: event_type.name for code, event_type in EVENT_TYPES.items()}
# The type of the event that a deleted database row of each type becomes.
DELETION_TYPES = {
    COMPLETED: VOIDED,
    DESCRIBED: VOIDED,
    RATED: RATING_WITHDRAWN,
    RATED_PRIVATELY: PRIVATE_RATING_WITHDRAWN,
}
