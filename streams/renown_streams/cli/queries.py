"""`renown scores`, `score`, `rank`, `top`, `explain` and `export`."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from renown_models.errors import RenownError
from renown_models.escaping import escape_json_controls
from renown_streams.cli import options
from renown_streams.cli.console import print_to_stderr
from renown_streams.queries import limits

if TYPE_CHECKING:
    from renown_streams.queries.reputations import Reputations
    from renown_streams.queries.results import Ranking, Score

commands = typer.Typer()

WorkerArgument = Annotated[str, typer.Argument(metavar="WORKER", help="The worker's id.")]
CategoryOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Score for this kind of work.")
]
SkillsOption = Annotated[
    str, typer.Option(metavar="A,B", help="Score for these skills, joined by commas or by |.")
]
AtOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="A date, an RFC 3339 time or `now`. Idle time adds doubt."),
]
ByOption = Annotated[
    limits.Order, typer.Option(help="`cautious` orders by the interval's lower end.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@commands.command("scores")
def write_all_scores(
    store: options.Store = options.DEFAULT_STORE,
    category: CategoryOption = None,
    skills: SkillsOption = "",
    by_competency: Annotated[
        bool, typer.Option("--by-competency", help="A row for each category and skill of theirs.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Ends in .csv, .jsonl or .parquet.")
    ] = None,
) -> None:
    """Print every worker's score as CSV, sorted by id, or write it to a file."""
    from renown_streams.cli.scores import write_scores
    from renown_streams.queries.requests import ScoreQuery

    write_scores(
        store, ScoreQuery.from_fields(category=category, skills=skills), by_competency, out
    )


@commands.command("score")
def show_score(
    worker: WorkerArgument,
    store: options.Store = options.DEFAULT_STORE,
    category: CategoryOption = None,
    skills: SkillsOption = "",
    at: AtOption = None,
    json: JsonOption = False,
) -> None:
    """Show a worker's score, its interval and the number of tasks behind it."""
    with _open_reputations(store) as reputations:
        score = reputations.score(worker, category=category, skills=skills, at=at)
        _print_result(score, json, reputations)


@commands.command("rank")
def rank_workers(
    workers: Annotated[list[str], typer.Argument(metavar="WORKER...", help="The applicants.")],
    store: options.Store = options.DEFAULT_STORE,
    category: CategoryOption = None,
    skills: SkillsOption = "",
    at: AtOption = None,
    by: ByOption = "expected",
    json: JsonOption = False,
) -> None:
    """Order an opening's applicants, the best first."""
    with _open_reputations(store) as reputations:
        ranking = reputations.rank(workers, category=category, skills=skills, at=at, by=by)
        _print_result(ranking, json, reputations)


@commands.command("top")
def list_top_workers(
    store: options.Store = options.DEFAULT_STORE,
    category: CategoryOption = None,
    skills: SkillsOption = "",
    at: AtOption = None,
    by: ByOption = "expected",
    limit: Annotated[int, typer.Option(help="How many workers.")] = limits.DEFAULT_TOP_LIMIT,
    min_tasks: Annotated[int, typer.Option(help="Leave out those with fewer rated tasks.")] = 1,
    min_matching: Annotated[
        int, typer.Option(help="The same for tasks in the category or with one of the skills.")
    ] = 1,
    active_since: Annotated[
        str | None, typer.Option(metavar="DATE", help="Leave out those with no rated task since.")
    ] = None,
    offset: Annotated[int, typer.Option(help="How many workers to pass over.")] = 0,
    json: JsonOption = False,
) -> None:
    """List the best workers in the store: for a category or skills, of those who have done it."""
    with _open_reputations(store) as reputations:
        ranking = reputations.top(
            category=category,
            skills=skills,
            at=at,
            by=by,
            limit=limit,
            min_tasks=min_tasks,
            min_matching=min_matching,
            active_since=active_since,
            offset=offset,
        )
        _print_result(ranking, json, reputations)


@commands.command("explain")
def explain_score(
    worker: WorkerArgument,
    store: options.Store = options.DEFAULT_STORE,
    category: CategoryOption = None,
    skills: SkillsOption = "",
    at: AtOption = None,
    limit: Annotated[int, typer.Option(help="How many tasks to list.")] = limits.DEFAULT_TASK_LIMIT,
    offset: Annotated[int, typer.Option(help="How many tasks to pass over.")] = 0,
    order: Annotated[limits.TaskOrder, typer.Option(help="Which tasks come first.")] = "latest",
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A date, or part of an id, employer or work.")
    ] = None,
    reader: Annotated[
        Literal["staff", "worker"],
        typer.Option("--for", help="`worker` leaves out all that is private."),
    ] = "staff",
    json: JsonOption = False,
) -> None:
    """Show what moved a worker's score, and what another rating would do."""
    has_staff_option = (
        at or offset or search or limit != limits.DEFAULT_TASK_LIMIT or order != "latest"
    )
    if reader == "worker" and has_staff_option:
        raise RenownError("--for worker takes no --at, --limit, --offset, --order or --search")
    explanation: Score
    with _open_reputations(store) as reputations:
        if reader == "worker":
            explanation = reputations.explain_for_worker(worker, category=category, skills=skills)
        else:
            explanation = reputations.explain(
                worker,
                category=category,
                skills=skills,
                at=at,
                limit=limit,
                offset=offset,
                order=order,
                search=search,
            )
        _print_result(explanation, json, reputations)


@commands.command("export")
def export_events(
    worker: Annotated[str | None, typer.Argument(metavar="[WORKER]", help="The id.")] = None,
    store: options.Store = options.DEFAULT_STORE,
    all_workers: Annotated[bool, typer.Option("--all", help="Every ledger and erasure.")] = False,
    employer: Annotated[
        str | None,
        typer.Option(
            metavar="ID", envvar=[], show_envvar=False, help="All that is held on a rater."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="LOG", help="For --all. Its ending sets the format.")
    ] = None,
) -> None:
    """Print all that is held on a worker or an employer, or write the store, as a log."""
    if employer is not None and not (all_workers or out or worker):
        from renown_streams.cli.export import export_employer

        return export_employer(store, employer)
    if all_workers and out and worker is None and employer is None:
        from renown_streams.cli.export import export_all

        return export_all(store, out)
    if all_workers or out or worker is None or employer is not None:
        raise RenownError("specify either a worker, or --employer, or --all with --out FILE")
    with _open_reputations(store) as reputations:
        log = reputations.export(worker)
    sys.stdout.buffer.write(escape_json_controls(log).encode())
    if not log:
        print_to_stderr(f"no events are stored for worker {worker!r}")


def _open_reputations(store: str) -> Reputations:
    from renown_streams.queries.reputations import Reputations

    return Reputations.open(store, max_name_scan_tasks=math.inf)


def _print_result(result: Score | Ranking, json: bool, reputations: Reputations) -> None:
    from renown_streams.queries.text_output import format_json, format_result

    print(format_json(result) if json else format_result(result, reputations.scale))
