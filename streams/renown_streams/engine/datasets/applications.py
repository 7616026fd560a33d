"""Reading an applications log, in any format that a log of tasks may have."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl

from renown_models.applications import NUMERIC_COLUMNS, OUTCOMES, REQUIRED_COLUMNS, Applications
from renown_models.errors import RenownError
from renown_models.history import History
from renown_streams.events.fields import ValueType
from renown_streams.events.rejections import Rejection, RejectionCode, Rejections
from renown_streams.ingest.files.format_detection import format_detected_options
from renown_streams.ingest.files.log_files import find_log_files, get_display_name
from renown_streams.ingest.files.row_blocks import RowBlock
from renown_streams.ingest.log_reader import (
    NO_EVENTS,
    EventChunk,
    locate_rejections,
    read_row_blocks,
    report_diagnostics,
)
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics
from renown_streams.ingest.validation.columns import parse_columns
from renown_streams.ingest.validation.rules import Violations, collect_rejections
from renown_streams.ledger.tables import build_series

MAX_APPLICANTS = 5000

# An event field of each value type, for `build_series`.
_EVENT_FIELDS: dict[ValueType, str] = {
    "id": "employer_id",
    "name": "category",
    "names": "skills",
    "time": "completed_at",
    "number": "amount",
}
_INHERITED_SETTINGS = (
    *("time_format", "time_zone", "skill_separator"),
    *("date_order", "decimal_mark", "delimiter", "quoting", "escape", "encoding"),
)


class ApplicationMapping(Mapping):
    """The mapping for a log of job applications."""

    field_option: ClassVar[str] = "--application-field"
    value_types: ClassVar[dict[str, ValueType]] = {
        **dict.fromkeys(("opening_id", "worker_id", "employer_id", "task_id"), "id"),
        **dict.fromkeys(("applied_at", "decided_at"), "time"),
        **dict.fromkeys(
            ("outcome", "category", "education", "country", "employer_country"), "name"
        ),
        **dict.fromkeys(("skills", "certified_skills"), "names"),
        **dict.fromkeys(NUMERIC_COLUMNS, "number"),
    }

    def get_required_fields(self, present_fields: Collection[str]) -> list[str]:
        return list(REQUIRED_COLUMNS)


def read_applications(
    path: Path,
    fields: dict[str, str],
    task_mapping: Mapping,
    on_chunk: Callable[[EventChunk], None],
) -> Applications:
    """Read the log at `path`, which has its own `fields` and the formats of `task_mapping`.

    `on_chunk` receives the rejected rows and the warnings.
    """
    id_types = {
        n: t for n, t in task_mapping.id_types.items() if n in ApplicationMapping.value_types
    }
    settings = {name: getattr(task_mapping, name) for name in _INHERITED_SETTINGS}
    mapping = ApplicationMapping(fields=fields, id_types=id_types, **settings)
    diagnostics = MappingDiagnostics(mapping)
    frames = []
    for file in find_log_files(path)[0]:
        name = get_display_name(file)
        for block, progress in read_row_blocks(file, mapping, diagnostics):
            frame, rejections = _validate_block(block)
            frames.append(frame)
            rejected_rows = [
                row._replace(
                    rejection=Rejection("applications", row.rejection.code, str(row.rejection))
                )
                for row in locate_rejections(name, block, rejections)
            ]
            options = format_detected_options(block.settings, mapping)
            on_chunk(
                EventChunk(
                    NO_EVENTS, rejected_rows, progress, file_name=name, detected_options=options
                )
            )
    on_chunk(report_diagnostics(diagnostics))
    if not any(map(len, frames)):
        raise RenownError(f"{get_display_name(path)} has no application that can be read")
    applications = Applications.from_frame(pl.concat(frames, how="diagonal"))
    applicant_count = np.bincount(applications.rows["opening"]).max()
    if applicant_count > MAX_APPLICANTS:
        raise RenownError(
            f"{get_display_name(path)} has an opening with {applicant_count:,} applicants, and "
            f"the maximum is {MAX_APPLICANTS:,}: check opening_id"
        )
    return applications


def attach_applications(history: History, applications: Applications, path: Path) -> History:
    """Add `applications`, read from `path`, to `history`. Raise if they share no worker.

    Their names get the aliases of the history's policy.
    """
    if not applications.rows["worker_id"].is_in(history.worker_ids.implode()).any():
        raise RenownError(f"no applicant in {path} has a task in the log: check worker_id")
    policy = history.policy
    skills = pl.element().replace(dict(policy.skill_aliases)).unique().sort()
    rows = applications.rows.with_columns(
        pl.col("category").replace(dict(policy.category_aliases)),
        *[pl.col("skills", "certified_skills").list.eval(skills)] * bool(policy.skill_aliases),
    )
    return history.with_applications(Applications(rows))


def _validate_block(block: RowBlock) -> tuple[pl.DataFrame, Rejections]:
    """Return the valid rows, and the rejections of the others by row index."""
    parsed = parse_columns(block.columns, len(block.numbers), block.settings)
    columns = {
        name: build_series(_EVENT_FIELDS[ApplicationMapping.value_types[name]], column)
        for name, column in parsed.columns.items()
    }
    nulls = pl.repeat(None, parsed.row_count, dtype=pl.String, eager=True)
    frame = pl.DataFrame(dict.fromkeys(REQUIRED_COLUMNS, nulls) | columns)
    rejections = collect_rejections(_check_rows(frame)) | parsed.rejections
    return frame.filter(~np.isin(np.arange(parsed.row_count), list(rejections))), rejections


def _check_rows(frame: pl.DataFrame) -> Violations:
    for name in REQUIRED_COLUMNS:
        yield frame[name].is_null().to_numpy(), name, RejectionCode.MISSING_FIELD, "is missing"
    is_unknown = ~frame["outcome"].fill_null("").is_in(OUTCOMES).to_numpy()
    message = f"is not one of {', '.join(OUTCOMES[::-1])}"
    yield is_unknown, "outcome", RejectionCode.INVALID_VALUE, message
    for name in filter(frame.columns.__contains__, NUMERIC_COLUMNS):
        yield frame[name].to_numpy() < 0, name, RejectionCode.OUT_OF_RANGE, "is negative"
