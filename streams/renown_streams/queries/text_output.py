"""Query results as terminal text. No markup is interpreted, and control characters are escaped."""

import json
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from pydantic import BaseModel
from rich.cells import cell_len

from renown_models.escaping import escape_unprintable
from renown_models.scale import Scale
from renown_streams.queries.results import (
    CorrectionStep,
    Estimate,
    Explanation,
    Imputation,
    PublicRating,
    QueryResult,
    Ranking,
    Score,
    TaskEffect,
    TaskSummary,
    WorkerExplanation,
    WorkerScore,
)

# A heading that starts with the alignment, `<` or `>`, and the function that gives a row's cell.
type _Column[Row] = tuple[str, Callable[[Row], object]]


def format_json(result: BaseModel) -> str:
    """Return `result` as ASCII-only JSON, which is safe for any terminal."""
    return json.dumps(result.model_dump(mode="json"))


def get_decimal_places(scale: Scale) -> int:
    """Return the decimal places that resolve 1/4000 of `scale`: three for 1:5."""
    return min(max(math.ceil(math.log10(4000 / (scale.highest - scale.lowest))), 0), 6)


def format_result(result: Score | Ranking, scale: Scale) -> str:
    """Return `result` as text, with scores at the precision that suits `scale`."""
    return "\n".join(
        map(escape_unprintable, _Formatter(get_decimal_places(scale)).format_lines(result))
    )


def describe_unknown_names(unknown: list[str] | None, nearest: dict[str, str]) -> Iterator[str]:
    """Yield a sentence for each name in `unknown`, with its suggestion from `nearest`."""
    for name in unknown or ():
        suggestion = f' Did you mean "{nearest[name]}"?' if name in nearest else ""
        yield f'Nobody is known to have worked in "{name}".{suggestion}'


class _Formatter:
    def __init__(self, decimal_places: int) -> None:
        self._format_score = f"{{:.{decimal_places}f}}".format
        self._format_effect = f"{{:+z.{decimal_places}f}}".format
        self._estimate_columns: list[_Column[Estimate]] = [
            (">Score", lambda estimate: self._format_score(estimate.score)),
            (">90% interval", self._format_interval),
        ]

    def format_lines(self, result: Score | Ranking) -> Iterator[str]:
        yield from describe_unknown_names(result.unknown, result.nearest)
        if isinstance(result, Ranking):
            yield from self._format_ranking(result)
            return
        if isinstance(result, WorkerExplanation):
            yield from _format_worker_explanation(result)
            return
        yield f"{result.worker_id}: {self._format_score(result.score)} {_format_query(result)}"
        remark = f" ({_format_remark(result)})" if result.provisional else ""
        task_count = _format_task_count(result.tasks)
        yield f"90% interval {self._format_interval(result)}, from {task_count}{remark}"
        if _format_competencies(result):
            yield f"Of this kind of work: {_format_task_count(result.matching_tasks)}"
        if result.known and result.percentile is not None:
            yield f"Percentile {result.percentile:.1f}"
        if result.tier:
            yield f"Tier {result.tier}"
        if result.average is not None and not isinstance(result, Explanation):
            yield f"Plain average {self._format_score(result.average)}"
        if result.last_task_at:
            yield f"Last task on {result.last_task_at.date()}"
        if isinstance(result, Explanation):
            yield from self._format_summary(result)
            yield from self._format_causes(result)
            yield from self._format_tasks(result)
            yield from _format_corrections(result)

    def _format_ranking(self, ranking: Ranking) -> Iterator[str]:
        yield f"By {ranking.by} score {_format_query(ranking)}"
        workers = ranking.workers
        ranks = {worker.worker_id: rank for rank, worker in enumerate(workers, ranking.offset + 1)}
        columns: list[_Column[WorkerScore]] = [
            (">", lambda worker: ranks[worker.worker_id]),
            ("<Worker", lambda worker: worker.worker_id),
            *self._estimate_columns,
            (">Tasks", lambda worker: worker.tasks),
        ]
        if _format_competencies(ranking):
            columns.append((">Matching", lambda worker: worker.matching_tasks))
        if any(worker.percentile is not None for worker in workers):
            columns.append((">Percentile", _format_percentile))
        if any(worker.tier for worker in workers):
            columns.append(("<Tier", lambda worker: worker.tier or ""))
        yield from _format_table(workers, *columns, ("<", _format_remark))
        if not workers:
            yield "No worker matches."
        if ranking.next_offset:
            yield f"For more workers, add --offset {ranking.next_offset}"

    def _format_summary(self, result: Explanation) -> Iterator[str]:
        yield ""
        yield f"A newcomer starts at {self._format_score(result.prior)}."
        if result.average is not None:
            average = self._format_score(result.average)
            yield f"The plain average of this worker's ratings is {average}."
            if result.sentences:
                yield "The score differs from it because:"
                yield from (f"  {sentence}" for sentence in result.sentences)
        yield from (sentence.text for sentence in result.tier_sentences)
        if task := result.costliest:
            yield (
                f"The costliest task is {task.task_id} of {task.at.date()}: without it, the score "
                f"would be {self._format_score(task.without)}."
            )
        if split := result.split:
            yield (
                f"Work of this kind ({_format_task_count(split.matching_tasks)}) adds "
                f"{self._format_effect(split.from_matching)}, and related work adds "
                f"{self._format_effect(split.from_related)}."
            )
        if result.idle:
            yield f"Time since the latest task accounts for {self._format_effect(result.idle)}."

    def _format_causes(self, result: Explanation) -> Iterator[str]:
        yield from _format_table(
            result.sources,
            ("<Tasks in", lambda source: source.category or "(no category)"),
            (">Tasks", lambda source: source.tasks),
            (">Effect on this score", lambda source: self._format_effect(source.effect)),
        )
        yield from _format_table(
            result.competencies,
            ("<Competency", lambda row: row.name),
            ("<", lambda row: row.kind),
            (">Tasks", lambda row: row.tasks),
            (
                ">Average",
                lambda row: "" if row.average is None else self._format_score(row.average),
            ),
            *self._estimate_columns,
            (">From related", lambda row: self._format_effect(row.from_related)),
        )
        yield from _format_table(
            result.next_rating,
            (">Next rating", lambda row: f"{row.rating:g}"),
            (">Effect", lambda row: self._format_effect(row.effect)),
            *self._estimate_columns,
        )

    def _format_tasks(self, result: Explanation) -> Iterator[str]:
        yield from _format_table(
            result.effects,
            ("<Date", lambda task: task.at.date()),
            ("<Task", lambda task: task.task_id),
            (">Rating", _format_ratings),
            (">Effect", lambda task: self._format_effect(task.effect)),
            (">Score after", lambda task: self._format_score(task.score)),
            (">If voided", lambda task: self._format_score(task.without)),
            ("<Work", _format_competencies),
        )
        if result.next_offset:
            yield f"For more tasks, add --offset {result.next_offset}"
        yield from _format_table(
            result.uncounted,
            ("<Date", lambda task: task.at.date() if task.at else ""),
            ("<Task that does not count", lambda task: task.task_id),
            ("<Status", lambda task: task.status),
            (">Rating", _format_ratings),
            ("<Work", _format_competencies),
        )

    def _format_interval(self, estimate: Estimate) -> str:
        return f"{self._format_score(estimate.low)} to {self._format_score(estimate.high)}"


def _format_worker_explanation(result: WorkerExplanation) -> Iterator[str]:
    for sentence in result.sentences:
        yield from textwrap.wrap(sentence, 100, subsequent_indent="  ")
    yield from _format_table(
        result.ratings_that_matter,
        ("<Ratings that matter most", lambda task: f"{task.direction} your score"),
        ("<Date", lambda task: task.at.date()),
        ("<Task", lambda task: task.task_id),
        (">Rating", _format_public_rating),
        ("<Work", _format_competencies),
    )


def _format_corrections(result: Explanation) -> Iterator[str]:
    rows = [
        (
            task.task_id if index == 0 else "",
            task.status if index == 0 else "",
            step.action.replace("_", " "),
            _format_ratings(step),
            step.decided_at.isoformat(timespec="seconds") if step.decided_at else "",
            step.actor or "",
            step.reason or "",
        )
        for task in result.corrections
        for index, step in enumerate(task.steps)
    ]
    headings = ("<Corrected task", "<Now", "<Step", ">Rating", "<Decided", "<By", "<Reason")
    columns = [(heading, itemgetter(index)) for index, heading in enumerate(headings)]
    return _format_table(rows, *columns)


def _format_ratings(task: TaskEffect | TaskSummary | CorrectionStep) -> str:
    private = "" if task.private_rating is None else f" (private {task.private_rating:g})"
    return (_format_public_rating(task) + private).strip()


def _format_public_rating(task: TaskEffect | TaskSummary | CorrectionStep | PublicRating) -> str:
    if isinstance(task, Imputation) and task.is_imputed:
        return f"{task.rating:g} (imputed for {task.outcome})"
    return "" if task.rating is None else f"{task.rating:g}"


def _format_query(result: QueryResult) -> str:
    time = f" at {result.at.isoformat(timespec='seconds')}" if result.at else ""
    competencies = _format_competencies(result)
    return (f"for {competencies}" if competencies else "overall") + time


def _format_competencies(task: QueryResult | TaskEffect | TaskSummary | PublicRating) -> str:
    return ": ".join(filter(None, (task.category, ", ".join(task.skills))))


def _format_task_count(count: int) -> str:
    return f"{count:,} rated task{'' if count == 1 else 's'}"


def _format_percentile(worker: WorkerScore) -> str:
    return "" if worker.percentile is None else f"{worker.percentile:.1f}"


def _format_remark(worker: WorkerScore) -> str:
    if not worker.known:
        return "unknown worker: this is the prior"
    return "provisional" if worker.provisional else ""


def _format_table[Row](rows: Sequence[Row], *columns: _Column[Row]) -> Iterator[str]:
    """Yield a blank line and the lines of a table, or nothing if `rows` is empty."""
    if not rows:
        return
    padded_columns = []
    for heading, get_cell in columns:
        cells = [heading[1:], *(escape_unprintable(str(get_cell(row))) for row in rows)]
        width = max(map(cell_len, cells))
        pad = str.ljust if heading[0] == "<" else str.rjust
        # A character can be zero or two terminal cells wide.
        padded_columns.append([pad(cell, width + len(cell) - cell_len(cell)) for cell in cells])
    yield ""
    for line_cells in zip(*padded_columns, strict=True):
        yield "  ".join(line_cells).rstrip()
