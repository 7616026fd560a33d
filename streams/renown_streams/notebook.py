"""Fitting, predicting, evaluating and scoring, with a polars or pandas frame in and out.

A frame of tasks is read as a log is. `**mapping` takes the settings of `renown.toml`, such as
`fields={"worker_id": "seller"}`. A rejected row raises RenownError, or with `skip_refused` is
dropped with a warning. With the setting `sources`, `tasks` is a dict of frames by source.
`policy` is the path of a policy file, or its tables as a dict. It replaces that of `model`.

The examples use `import renown_streams as renown`, and as `tasks` a polars frame of the log
that `renown simulate --tasks 600 --workers 40 --out tasks.parquet` writes.
"""

import os
import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from renown_models import extras, fitting, model_file
from renown_models.errors import RenownError
from renown_models.files import write_output
from renown_models.kinds import DEFAULT_KIND
from renown_models.model import Model
from renown_models.policy import NO_POLICY, Policy
from renown_models.policy_file import load_policy, parse_policy
from renown_models.scale import Scale
from renown_streams.engine.datasets.groups import read_group_file, read_group_frame
from renown_streams.engine.datasets.log_history import ResolvedLog, resolve_log
from renown_streams.engine.policy_checks import check_chunks
from renown_streams.ingest.frame_reader import ScoreRequestMapping, read_frame, read_score_requests
from renown_streams.ingest.log_reader import EventChunk
from renown_streams.ingest.sources import build_mapping
from renown_streams.ledger.tables import build_task_frame, build_task_history
from renown_streams.scoring.historical_scores import (
    compute_historical_scores,
    compute_stored_historical_scores,
)
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed

Location = str | os.PathLike[str]
PolicySource = Location | dict[str, Any] | None

_FORMAT_SETTINGS = ("time_format", "time_zone", "date_order", "skill_separator")


def fit(
    tasks: Any,
    scale: str,
    *,
    kind: str = DEFAULT_KIND,
    options: dict[str, Any] | None = None,
    private_scale: str | None = None,
    policy: PolicySource = None,
    skip_refused: bool = False,
    **mapping: Any,
) -> Model:
    """Return the model that `renown fit` gives for the frame `tasks`.

    `scale` and `private_scale` are written like `"1:5"`. `kind` selects the kind of model, and
    `options` are that kind's.

    >>> renown.fit(tasks, "1:5", kind="binomial").kind
    'binomial'
    """
    fit_policy = _load_policy(policy)
    initial_model = _get_initial_model(None, scale, private_scale, fit_policy)
    resolved = _read_tasks(tasks, initial_model, skip_refused, mapping)
    history = build_task_history(resolved.tasks, initial_model.scales)
    return fitting.fit(replace(history, policy=fit_policy or NO_POLICY), kind, options)


def predict[Frame](
    tasks: Frame | dict[str, Frame],
    model: Model,
    *,
    policy: PolicySource = None,
    skip_refused: bool = False,
    **mapping: Any,
) -> Frame:
    """Return `tasks` with `predicted`, `low` and `high`, from each worker's earlier tasks.

    The predictions are by `model`. They are null in a row that does not count, such as a duplicate
    or a voided task. For a dict of frames, the result has a row for each rated task, with its
    `worker_id` and `task_id`.

    >>> model = renown.fit(tasks, "1:5", kind="binomial")
    >>> renown.predict(tasks, model).columns[-3:]
    ['predicted', 'low', 'high']
    """
    model = _get_initial_model(model, None, None, _load_policy(policy))
    counted, rows, *_ = _read_tasks(tasks, model, skip_refused, mapping)
    predicted = model.predict(counted.to_model_input(model.scales), counted.start)
    if isinstance(tasks, dict):
        order = rows.argsort(kind="stable")
        ids = build_task_frame(counted)[order, ["worker_id", "task_id"]]
        frame = _add_columns(_create_empty_frame(tasks), ids.to_dict(as_series=False))
        estimates = predicted[order]
    else:
        frame = tasks
        estimates = np.full((len(tasks), 3), np.nan)  # type: ignore[arg-type]
        estimates[rows] = predicted
    return _add_columns(frame, dict(zip(("predicted", "low", "high"), estimates.T, strict=True)))


def evaluate[Frame](
    tasks: Frame | dict[str, Frame],
    scale: str | None = None,
    *,
    model: Model | None = None,
    compare: Sequence[str] | None = None,
    groups: Any = None,
    split: str = "time",
    folds: int = 5,
    seed: int = 0,
    most_tasks: int = 500_000,
    report: Location | None = None,
    private_scale: str | None = None,
    policy: PolicySource = None,
    skip_refused: bool = False,
    **mapping: Any,
) -> Frame:
    """Backtest models on `tasks` as `renown evaluate` does. Return a row for each, by RMSE.

    `scale`, `private_scale`, `model`, `compare`, `split`, `folds`, `seed` and `most_tasks` are the
    command's options. `report` is a path for the HTML report. Each metric has its 95% interval in
    `NAME_low` and `NAME_high`.

    `groups` is a frame or a file, as for `--groups`. It adds a row for each `grouping`, `group` and
    compared model, and a warning for each finding.

    >>> results = renown.evaluate(tasks, "1:5", compare=["binomial"], folds=2)
    >>> "binomial" in results["model"], "rmse_high" in results.columns
    (True, True)
    """
    extras.require_extra("evaluate")
    from renown_models.evaluation import study
    from renown_models.evaluation.report import group_text, page
    from renown_models.evaluation.result_columns import build_result_columns

    initial_model = _get_initial_model(model, scale, private_scale, _load_policy(policy))
    resolved = _read_tasks(tasks, initial_model, skip_refused, mapping)
    history = build_task_history(resolved.tasks, initial_model.scales)
    plan = study.Plan(
        compare, model and initial_model, split, folds, seed, most_tasks, bool(report)
    )
    if groups is not None:
        plan = replace(plan, groups=_read_groups(groups, history.worker_ids, skip_refused, mapping))
    evaluation = study.evaluate_log(history, plan)
    fairness = evaluation.fairness
    findings = group_text.describe_findings(fairness, evaluation.lead) if fairness else []
    for warning in evaluation.cautions + findings:
        warnings.warn(warning, stacklevel=2)
    if report:
        write_output(Path(report), page.render_page(evaluation, "a frame").encode())
    return _add_columns(_create_empty_frame(tasks), build_result_columns(evaluation))


def score_as_of[Frame](
    rows: Frame,
    *,
    tasks: Any = None,
    model: Model | None = None,
    store: Location | None = None,
    policy: PolicySource = None,
    columns: dict[str, str] | None = None,
    strictly_before: bool = False,
    skip_refused: bool = False,
    **mapping: Any,
) -> Frame:
    """Return `rows` with `score`, `low`, `high` and `tasks`, each as of the row's own time.

    `rows` has `worker_id`, `at`, and optionally `category` and `skills`; `columns` maps these to
    other names. The history is a frame of `tasks` under `model`, or else a `store`, by default
    under its active model. `strictly_before` excludes a task that ended exactly at `at`.

    >>> model = renown.fit(tasks, "1:5", kind="binomial")
    >>> rows = tasks.head(1).select("worker_id", at="completed_at")
    >>> renown.score_as_of(rows, tasks=tasks, model=model)["tasks"].item()
    1
    >>> renown.score_as_of(rows, tasks=tasks, model=model, strictly_before=True)["tasks"].item()
    0
    """
    if (tasks is None) == (store is None) or not (store or model):
        raise RenownError("give either tasks and a model, or a store")
    formats = {name: mapping[name] for name in _FORMAT_SETTINGS if name in mapping}
    if store and (unused := mapping.keys() - formats):
        raise RenownError(f"{min(unused)} describes a frame of tasks: name the rows' with columns=")
    requests = read_score_requests(
        rows, ScoreRequestMapping.from_settings(formats | {"fields": columns or {}})
    )
    if model and not store:
        model = _get_initial_model(model, None, None, _load_policy(policy))
        counted = _read_tasks(tasks, model, skip_refused, mapping).tasks
        estimates, task_counts = compute_historical_scores(
            model, counted, requests, strictly_before
        )
    else:
        with closing(connect(os.fspath(store or ""))) as connection:
            metadata = StoreMetadata.read(connection)
            scoring_model = metadata.prepare_model(model, _load_policy(policy))
            estimates, task_counts = compute_stored_historical_scores(
                scoring_model, connection, requests, strictly_before
            )
    scores = dict(zip(("score", "low", "high"), estimates.T, strict=True))
    return _add_columns(rows, scores | {"tasks": task_counts})


def save_model(model: Model, path: Location) -> None:
    """Write `model` to `path`, as a file that `renown model activate` accepts.

    >>> renown.save_model(renown.fit(tasks, "1:5", kind="binomial"), "model.json")
    """
    model_file.save(model, Path(path))


def load_model(path: Location) -> Model:
    """Read the model file at `path`.

    >>> renown.save_model(renown.fit(tasks, "1:5", kind="binomial"), "model.json")
    >>> renown.load_model("model.json").kind
    'binomial'
    """
    return model_file.load(Path(path))


def _get_initial_model(
    model: Model | None, scale: str | None, private_scale: str | None, policy: Policy | None
) -> Model:
    """Return `model`, or else the built-in model on the given scales, with `policy`."""
    if not (model or scale):
        raise RenownError('give the rating scale, such as scale="1:5"')
    public, private = (Scale.parse(str(text)) if text else None for text in (scale, private_scale))
    return StoreSeed(model, public, private, policy=policy).get_scoring_model()


def _load_policy(policy: PolicySource) -> Policy | None:
    if policy is None:
        return None
    return parse_policy(policy) if isinstance(policy, dict) else load_policy(Path(policy))


def _read_tasks(
    frame: Any, model: Model, skip_refused: bool, settings: dict[str, Any]
) -> ResolvedLog:
    chunks = list(read_frame(frame, model.scales, build_mapping(settings)))
    messages = _collect_messages(chunks, skip_refused)
    resolved = resolve_log(
        check_chunks(chunks, model.policy, model.currency),
        lambda chunk: messages.update(dict.fromkeys(chunk.warnings)),
        model.policy,
    )
    for message, conflict in {c.message: c for c in reversed(resolved.conflicts)}.items():
        if conflict.rejection and not skip_refused:
            raise RenownError(f"{conflict}. To go on, give skip_refused=True")
        count = sum(other.message == message for other in resolved.conflicts)
        messages[f"{conflict}" + f" ({count:,} such conflicts)" * (count > 1)] = None
    for message in messages:
        warnings.warn(message, stacklevel=3)
    return resolved


def _read_groups(
    groups: Any, worker_ids: pl.Series, skip_refused: bool, settings: dict[str, Any]
) -> pl.DataFrame:
    chunks: list[EventChunk] = []
    mapping = build_mapping(settings).task_source
    if isinstance(groups, str | os.PathLike):
        table = read_group_file(Path(groups), mapping, worker_ids, chunks.append)
    else:
        table = read_group_frame(groups, mapping, worker_ids, chunks.append)
    for message in _collect_messages(chunks, skip_refused):
        warnings.warn(message, stacklevel=3)
    return table


def _collect_messages(chunks: list[EventChunk], skip_refused: bool) -> dict[str, None]:
    """Return the distinct warnings of `chunks`. A rejected row raises, unless `skip_refused`."""
    messages = dict.fromkeys(warning for chunk in chunks for warning in chunk.warnings)
    if rejected_rows := [row for chunk in chunks for row in chunk.rejected_rows]:
        problem = f"{len(rejected_rows):,} refused, first {rejected_rows[0]}"
        if not skip_refused:
            raise RenownError(f"{problem}. To go on without them, give skip_refused=True")
        messages[problem] = None
    return messages


def _create_empty_frame[Frame](frames: Frame | dict[str, Frame]) -> Frame:
    """Return an empty frame of the library of `frames`."""
    frame = next(iter(frames.values())) if isinstance(frames, dict) else frames
    return type(frame)()


def _add_columns[Frame](frame: Frame, columns: dict[str, Any]) -> Frame:
    """Add `columns` with the library of `frame`. A pandas frame keeps its index."""
    if isinstance(frame, pl.DataFrame):
        added = pl.DataFrame(columns, nan_to_null=True)
        return cast(Frame, frame.with_columns(added) if frame.width else added)
    return cast(Frame, cast(Any, frame).assign(**columns))
