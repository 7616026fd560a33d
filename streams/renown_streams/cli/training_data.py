"""Reading the training data of `fit` and `evaluate`, and reporting on it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from renown_models.errors import RenownError
from renown_models.history import History
from renown_models.policy import Policy
from renown_models.scale import RatingScales
from renown_models.scale_change import find_scale_change
from renown_streams.cli.console import print_to_stderr
from renown_streams.cli.mapping_options import parse_pairs
from renown_streams.cli.read_progress import ReadReporter
from renown_streams.engine.datasets.applications import attach_applications, read_applications
from renown_streams.engine.datasets.training_history import (
    load_log_history,
    load_store_history,
    resolve_store_scales,
)
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.sources import SourceLog
from renown_streams.ledger.conflicts import Conflict
from renown_streams.store.metadata import StoreSeed


class TrainingData(NamedTuple):
    """A history, and the reporter that has printed its rejected rows. Call `finish` last."""

    history: History
    reporter: ReadReporter
    conflicts: list[Conflict]

    def finish(self) -> None:
        """Print the summary, and exit with 1 if any row was rejected."""
        self.reporter.finish(self.conflicts)

    def with_applications(
        self, path: Path | None, fields: list[str] | None, mapping: Mapping
    ) -> TrainingData:
        """Add the applications at `path`, with their own `fields` and `mapping`'s formats."""
        if not path:
            if fields:
                raise RenownError("--application-field needs --applications")
            return self
        field_paths = dict(parse_pairs(fields or [], "--application-field"))
        applications = read_applications(path, field_paths, mapping.task_source, self.reporter)
        return self._replace(history=attach_applications(self.history, applications, path))


def resolve_scales(store: str | None, logs: Sequence[SourceLog], seed: StoreSeed) -> StoreSeed:
    """Return `seed` for `logs`, or checked and completed for `store`. Exactly one must be given."""
    if bool(store) == bool(logs):
        raise RenownError("give either logs or --from-store")
    return resolve_store_scales(store, seed) if store else seed


def read_stored_history(
    store: str, scales: RatingScales, policy: Policy, show: Callable[[str, float], None]
) -> TrainingData:
    """Read the tasks of `store` on its `scales`, under `policy`. `show` displays progress."""
    show("reading", 0)
    reporter = ReadReporter()
    history = load_store_history(store, scales, policy, reporter)
    _warn_of_scale_change(history)
    return TrainingData(history, reporter, [])


def read_history(
    logs: Sequence[SourceLog],
    scales: RatingScales,
    policy: Policy,
    mapping: Mapping,
    show: Callable[[str, float], None],
    with_sub_scores: bool = False,
) -> TrainingData:
    """Read `logs` as `load_log_history` does, printing rejections. `show` displays progress."""
    reporter = ReadReporter()
    history, conflicts = load_log_history(
        logs, scales, policy, mapping, partial(show, "reading"), reporter, with_sub_scores
    )
    _warn_of_scale_change(history)
    return TrainingData(history, reporter, conflicts)


def _warn_of_scale_change(history: History) -> None:
    if change := find_scale_change(history):
        print_to_stderr(f"Warning: {change}")
