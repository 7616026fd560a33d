"""Reporting the progress, rejected rows and rating conflicts of a log that is being read."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from renown_streams.cli.console import print_to_stderr
from renown_streams.events.fields import FIELDS
from renown_streams.events.rejections import Rejection, RejectionCode

if TYPE_CHECKING:
    from renown_streams.ingest.log_reader import EventChunk
    from renown_streams.ledger.conflicts import Conflict

_LOGS_HELP = "CSV, JSON Lines or Parquet files, gzipped or not; directories; - for standard input."
Logs = Annotated[list[Path] | None, typer.Argument(metavar="[LOG]...", help=_LOGS_HELP)]
SourceLogs = Annotated[
    list[str] | None,
    typer.Option("--source", metavar="NAME=LOG", help="A log of a source in the settings file."),
]
FromStore = Annotated[
    str | None, typer.Option(metavar="URL", help="Read this store's tasks, in place of logs.")
]

# The limit applies only on a terminal. Redirected output lists every row.
MAX_ROWS_PER_CAUSE = 20
# A rating still counts without these.
_OPTIONAL_FIELDS = (
    *("category", "skills", "text", "amount", "hours", "hourly_rate", "hiring_rate"),
    *("reason", "actor", "decided_at", "rated_at", "outcome", "currency"),
)


class ReadReporter:
    """Call it with each chunk, and call `finish` last.

    `show_progress` takes a stage and a fraction.
    """

    def __init__(
        self, show_progress: Callable[[str, float], None] = lambda stage, progress: None
    ) -> None:
        self._show_progress = show_progress
        self.rejection_counts: Counter[Rejection] = Counter()
        self.ignored_count = 0
        self._has_synthetic_ids = False
        self._printed = {""}

    def __call__(self, chunk: EventChunk) -> None:
        if chunk.detected_options not in self._printed:
            self._printed.add(chunk.detected_options)
            print_to_stderr(f"{chunk.file_name}: read with {chunk.detected_options}")
        for warning in chunk.warnings:
            if warning not in self._printed:
                self._printed.add(warning)
                print_to_stderr(f"Warning: {warning}")
        for location, rejection in chunk.rejected_rows:
            self.rejection_counts[rejection] += 1
            if self.rejection_counts[rejection] <= MAX_ROWS_PER_CAUSE or not sys.stderr.isatty():
                print_to_stderr(f"{location}: {rejection}")
        if chunk.has_synthetic_ids and not self._has_synthetic_ids:
            self._has_synthetic_ids = True
            print_to_stderr("A log has no task_id, so ids are made from the content of its rows.")
        self.ignored_count += chunk.ignored_count
        self._show_progress("reading", chunk.progress)

    @property
    def counts_by_reason(self) -> dict[str, int]:
        """The number of rejected rows by the text of their rejection."""
        return {str(rejection): count for rejection, count in self.rejection_counts.items()}

    def report_conflicts(self, conflicts: Sequence[Conflict]) -> None:
        """Print `conflicts`, and count those that have a rejection."""
        self.rejection_counts.update(c.rejection for c in conflicts if c.rejection)
        printed_counts: Counter[str] = Counter()
        for line, message in sorted({(str(c), c.message) for c in conflicts}):
            printed_counts[message] += 1
            if printed_counts[message] <= MAX_ROWS_PER_CAUSE or not sys.stderr.isatty():
                print_to_stderr(line)

    def finish(self, conflicts: Sequence[Conflict] = ()) -> None:
        """Report `conflicts`, print a summary, and exit with 1 if any row was rejected."""
        self.report_conflicts(conflicts)
        for rejection, count in self.rejection_counts.most_common():
            print_to_stderr(f"{count} refused for: {rejection}{_suggest_setting(rejection)}")
        if self.rejection_counts:
            raise typer.Exit(1)


def _suggest_setting(rejection: Rejection) -> str:
    """Name in parentheses the settings that could cure `rejection`, besides those in its text."""
    field, code = rejection.field, rejection.code
    hints = []
    if field in FIELDS and "--" not in rejection.message:
        if code is RejectionCode.MISSING_FIELD:
            hints.append(
                f"--field {field}=PATH says where it is, and --default {field}=VALUE sets it"
            )
        elif code is RejectionCode.OUTSIDE_SCALE:
            hints.append(f'[value_maps.{field}] maps a code such as 0 to "", which is null')
        elif code is RejectionCode.OUT_OF_RANGE and FIELDS[field].value_type == "time":
            hints.append("--time-format or --date-order says how to read it")
    if field in _OPTIONAL_FIELDS:
        hints.append(f"--field {field}= reads the rows without it")
    return f" ({'; '.join(hints)})" if hints else ""
