"""The rules that span fields or depend on the store, and the conversion of valid rows to events."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Flags, Floats, Ints
from renown_models.scale import RatingScales, Scale
from renown_models.tasks import MICROSECONDS_PER_DAY
from renown_streams.events.batch import Events
from renown_streams.events.entries import FINAL_REVISION, Entries, pack_entries
from renown_streams.events.extra_fields import is_not_null
from renown_streams.events.fields import COMPLETED, EVENT_TYPES, FIELDS, MAX_NAME_BYTES, MAX_SKILLS
from renown_streams.events.id_periods import IdPeriods, is_synthetic
from renown_streams.events.rejections import Rejection, Rejections
from renown_streams.events.rejections import RejectionCode as Code
from renown_streams.ingest.validation.columns import (
    NO_REVISION,
    PENDING,
    SUB_SCORE_SUMMARY,
    ParsedColumns,
)
from renown_streams.ingest.validation.skills import sort_skills
from renown_streams.native.byte_column import ByteColumn, Records
from renown_streams.native.timestamps import NO_TIME

NO_PERIODS = IdPeriods()
# Default dates are earlier than this. So are 0, a bare year and 20240131, read as Unix time.
MIN_EVENT_TIME = int(np.datetime64("1971-01-01", "us").astype(np.int64))

# For each rule: the rows that violate it, and the field, code and message of their rejection.
type Violations = Iterator[tuple[Flags, str, Code, str]]
type _Columns = dict[str, Any]

# For each field, a column with one null row.
_NULLS_BY_TYPE: _Columns = {
    "type": np.array([COMPLETED], np.uint8),
    "number": np.array([np.nan]),
    "time": np.array([NO_TIME]),
    "revision": np.array([NO_REVISION]),
}
_NULLS = {
    name: _NULLS_BY_TYPE.get(f.value_type, ByteColumn.create_empty(1)) for name, f in FIELDS.items()
}
# For each field, arrays indexed by event type code.
_IS_ALLOWED = {n: np.array([n in t.fields for t in EVENT_TYPES.values()]) for n in FIELDS}
_IS_CORRECTION = np.array([event_type.is_correction for event_type in EVENT_TYPES.values()])
_IS_REQUIRED = {
    name: np.array([name in event_type.required_fields for event_type in EVENT_TYPES.values()])
    for name in FIELDS
    if any(name in event_type.required_fields for event_type in EVENT_TYPES.values())
}


class ValidationResult(NamedTuple):
    """The valid events, their row indices, and the rejections. Any other row is pending."""

    events: Events
    rows: Ints
    rejections: Rejections


def build_events(
    parsed: ParsedColumns,
    scales: RatingScales,
    now: Ints | int,
    periods: IdPeriods = NO_PERIODS,
) -> ValidationResult:
    """Reject each row of `parsed` for the first rule that it violates, and pack the others.

    `now` is in microseconds and may differ by row. `scales` and `periods` are the
    store's.
    """
    columns = _fill_nulls(parsed)
    columns["skills"], skill_counts, max_skill_lengths = sort_skills(columns["skills"])
    sub_scores = _split_sub_scores(columns)
    entries = _build_entries(columns, sub_scores)
    present_fields = parsed.columns.keys() & columns
    violations = chain(
        _check_required_fields(columns),
        *(_check_limits(name, columns[name], now) for name in FIELDS if name in present_fields),
        _check_scales(columns, sub_scores, scales),
        check_skill_limits(skill_counts, max_skill_lengths),
        _check_id_periods(entries, periods),
    )
    rejections = collect_rejections(violations) | parsed.rejections
    events = Events(columns["worker_id"], pack_entries(entries))
    rows = np.arange(parsed.row_count)
    if rejections:
        rows = np.delete(rows, list(rejections))
        events = events.take(rows)
        rejections = {row: cause for row, cause in rejections.items() if cause is not PENDING}
    return ValidationResult(events, rows, rejections)


def collect_rejections(violations: Violations) -> Rejections:
    """Return the first of `violations` for each row that has one."""
    rejections: Rejections = {}
    for mask, field, code, message in violations:
        if np.count_nonzero(mask):
            rows = np.flatnonzero(mask).tolist()
            rejections = dict.fromkeys(rows, Rejection(field, code, message)) | rejections
    return rejections


def check_skill_limits(counts: Ints, max_lengths: Ints) -> Violations:
    """Check the `counts` and `max_lengths` that `sort_skills` returns."""
    yield counts > MAX_SKILLS, "skills", Code.TOO_LARGE, f"there are more than {MAX_SKILLS}"
    message = f"one is longer than {MAX_NAME_BYTES} bytes"
    yield max_lengths > MAX_NAME_BYTES, "skills", Code.TOO_LARGE, message


def _fill_nulls(parsed: ParsedColumns) -> _Columns:
    """Add absent columns, and set to null the fields that a row's event type does not have."""
    zeros = np.zeros(parsed.row_count, np.int64)
    columns = dict(parsed.columns)
    for name, null in _NULLS.items():
        if name not in columns and not FIELDS[name].tag:
            columns[name] = null.take(zeros) if isinstance(null, ByteColumn) else null[zeros]
    if (columns["type"] == COMPLETED).all():
        columns.pop("void_scope", None)
        return columns
    for name in parsed.columns.keys() & FIELDS:
        is_allowed = _IS_ALLOWED[name][columns["type"]]
        if isinstance(columns[name], ByteColumn):
            columns[name] = columns[name].keep_where(is_allowed)
        else:
            columns[name] = np.where(is_allowed, columns[name], _NULLS[name])
    return columns


def _split_sub_scores(columns: _Columns) -> Records:
    """Remove each row's SUB_SCORE_SUMMARY from `ratings`, and return them, with NaN for null."""
    summaries = np.full(len(columns["type"]), np.nan).repeat(3).view(SUB_SCORE_SUMMARY)
    if "ratings" in columns:
        has_scores = columns["ratings"].lengths > 0
        summaries[has_scores] = columns["ratings"].take(has_scores).to_records(SUB_SCORE_SUMMARY)
        columns["ratings"] = columns["ratings"].split(SUB_SCORE_SUMMARY.itemsize * has_scores)[1]
    return summaries


def _build_entries(columns: _Columns, sub_scores: Records) -> Entries:
    revision, rating = columns["revision"], columns["rating"]
    default_revision = np.where(_IS_CORRECTION[columns["type"]], FINAL_REVISION, 0)
    defaults = {
        "revision": np.where(revision == NO_REVISION, default_revision, revision),
        "rating": np.where(np.isnan(rating), sub_scores["mean"], rating),
    }
    return Entries.from_columns(columns | defaults)


def _check_required_fields(columns: _Columns) -> Violations:
    for name, is_required in _IS_REQUIRED.items():
        is_null = ~is_not_null(columns.get(name, _NULLS[name]))
        yield is_null & is_required[columns["type"]], name, Code.MISSING_FIELD, "is missing"


def _check_limits(name: str, column: Any, now: Ints | int) -> Violations:
    field = FIELDS[name]
    if field.value_type == "time":
        yield (
            column > now + MICROSECONDS_PER_DAY,
            name,
            Code.OUT_OF_RANGE,
            "is more than a day ahead",
        )
        message = "is before 1971, so it is a placeholder or needs --time-format"
        yield (column < MIN_EVENT_TIME) & (column != NO_TIME), name, Code.OUT_OF_RANGE, message
    elif field.value_type in ("id", "name", "text", "scores"):
        message = f"is longer than {field.max_bytes:,} bytes"
        yield column.lengths > field.max_bytes, name, Code.TOO_LARGE, message
    elif field.bounds:
        lowest, highest = field.bounds
        allowed = f"from {lowest} to {highest}" if highest < np.inf else f"{lowest} or more"
        message = f"must be {allowed}"
        yield (column < lowest) | (column > highest), name, Code.OUT_OF_RANGE, message


def _check_scales(columns: _Columns, sub_scores: Records, scales: RatingScales) -> Violations:
    rating = columns["rating"]
    lowest, highest = sub_scores["lowest"], sub_scores["highest"]
    message = f"is outside the scale {scales.public}"
    is_outside = np.isnan(rating) & (
        (lowest < scales.public.lowest) | (highest > scales.public.highest)
    )
    yield is_outside, "ratings", Code.OUTSIDE_SCALE, f"one {message}"
    yield _is_outside(rating, scales.public), "rating", Code.OUTSIDE_SCALE, message
    name = "private_rating"
    if name in columns and scales.private:
        message = f"is outside the scale {scales.private}"
        yield _is_outside(columns[name], scales.private), name, Code.OUTSIDE_SCALE, message
    elif name in columns:
        message = "has no scale: give --private-scale, or ignore it with --field private_rating="
        yield ~np.isnan(columns[name]), name, Code.NO_SCALE, message


def _is_outside(ratings: Floats, scale: Scale) -> Flags:
    return (ratings < scale.lowest) | (ratings > scale.highest)


def _check_id_periods(entries: Entries, periods: IdPeriods) -> Violations:
    if periods == NO_PERIODS:
        return
    has_synthetic_id = is_synthetic(entries.task_id)
    for has_other_id, period, description in (
        (~has_synthetic_id, periods.synthetic, "without task ids"),
        (has_synthetic_id, periods.real, "with real task ids"),
    ):
        overlaps = has_other_id & period.contains(entries.completed_at)
        message = (
            f"is in a period that the store holds {description}, so the task could count twice"
        )
        yield overlaps, "completed_at", Code.ID_PERIOD_OVERLAP, message
