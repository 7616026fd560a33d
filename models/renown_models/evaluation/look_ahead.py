"""Leakage checks: no prediction may depend on data from after its query."""

from dataclasses import replace

import numpy as np
import polars as pl

from renown_models.applications import HIRED, Applications
from renown_models.arrays import Blobs, Flags, Floats, Ints
from renown_models.evaluation.predictor import Predict
from renown_models.evaluation.queries import build_applicant_queries, build_task_queries
from renown_models.evaluation.splits import sample_workers
from renown_models.history import History

_MAX_TASKS = 5000
_CHECKPOINT_COUNT = 3
_APPLICATIONS_PER_CHECKPOINT = 200


def has_look_ahead(predict: Predict, history: History, seed: int, keep_text: bool = False) -> bool:
    """Return whether perturbing the future of `history` changes the output of `predict`.

    `predict` may return several values per query. With `keep_text`, task text is not perturbed.
    """
    return _leaks_later_tasks(predict, history, seed, keep_text) or (
        history.applications is not None
        and _leaks_later_decisions(predict, history, history.applications, seed)
    )


def _leaks_later_tasks(predict: Predict, history: History, seed: int, keep_text: bool) -> bool:
    """Perturb each career from a random task on, and compare the predictions up to that task."""
    has_multiple_tasks = np.diff(history.worker_start)[history.worker] > 1
    history = sample_workers(history.filter_rows(has_multiple_tasks), _MAX_TASKS, seed)
    lengths = np.diff(history.worker_start)
    position = history.earlier_task_counts
    cutoff = np.random.default_rng(seed).integers(1, np.maximum(lengths, 2))[history.worker]
    rows = np.flatnonzero((position > 0) & (position <= cutoff))
    logs = history, _perturb_future(history, position >= cutoff, keep_text)
    return _has_changed(*(predict(log, build_task_queries(log, rows)) for log in logs))


def _leaks_later_decisions(
    predict: Predict, history: History, applications: Applications, seed: int
) -> bool:
    """Perturb all tasks and outcomes after a hired applicant's application.

    Return whether a prediction for that applicant, or for the preceding ones, changes.
    """
    day, outcome = (applications.rows[name].to_numpy() for name in ("day", "outcome"))
    by_time = day.argsort(kind="stable")
    is_known = applications.rows["worker_id"].is_in(history.worker_ids.implode()).to_numpy()
    # Prefer hires, since only they are certain to have a task whose rating could leak.
    indices = np.random.default_rng(seed).permutation(np.flatnonzero(is_known[by_time]))
    for index in indices[np.argsort(outcome[by_time][indices] != HIRED, kind="stable")][
        :_CHECKPOINT_COUNT
    ]:
        rows = by_time[: index + 1][-_APPLICATIONS_PER_CHECKPOINT:]
        now = day[by_time[index]]
        applicant_history = _select_applicant_history(history, applications, rows)
        reversed_outcome = pl.when(pl.col("closed") >= now).then(HIRED - pl.col("outcome"))
        perturbed_applications = Applications(
            applications.rows.with_columns(outcome=reversed_outcome.otherwise("outcome"))
        )
        perturbed_history = replace(
            _perturb_future(applicant_history, applicant_history.tasks.day >= now, False),
            applications=perturbed_applications,
        )
        before = predict(
            applicant_history, build_applicant_queries(applicant_history, applications, rows)
        )
        if _has_changed(
            before,
            predict(
                perturbed_history,
                build_applicant_queries(perturbed_history, perturbed_applications, rows),
            ),
        ):
            return True
    return False


def _select_applicant_history(history: History, applications: Applications, rows: Ints) -> History:
    applicants = applications.rows["worker_id"].gather(rows).implode()
    return history.filter_rows(history.worker_ids.is_in(applicants).to_numpy()[history.worker])


def _has_changed(before: Floats, after: Floats) -> bool:
    return not np.allclose(before, after, rtol=0, atol=1e-9, equal_nan=True)


def _perturb_future(history: History, is_future: Flags, keep_text: bool) -> History:
    tasks = history.tasks
    scale = history.scale
    texts = Blobs(tasks.text_start, tasks.text).to_bytes_list()
    is_hidden = is_future & (not keep_text)
    text = Blobs.from_bytes(
        [
            b"" if should_hide else task_text
            for task_text, should_hide in zip(texts, is_hidden, strict=True)
        ]
    )
    changed = tasks._replace(
        rating=np.where(is_future, (tasks.rating + 0.5) % 1, tasks.rating),
        private_rating=np.where(is_future, (tasks.private_rating + 0.5) % 1, tasks.private_rating),
        amount=np.where(is_future, 1 + 3 * tasks.amount, tasks.amount),
        hours=np.where(is_future, 1 + 3 * tasks.hours, tasks.hours),
        text_start=text.start,
        text=text.data,
    )
    sub_scores = history.sub_scores
    if sub_scores is not None:
        sub_scores = sub_scores.select(
            pl.all() + pl.Series(is_future * (scale.highest - scale.lowest) / 2)
        )
    return replace(history, tasks=changed, sub_scores=sub_scores)
