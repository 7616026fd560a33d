"""`renown erase`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from renown_models.errors import RenownError
from renown_streams.cli import options
from renown_streams.cli.console import print_to_stderr
from renown_streams.cli.csv_output import print_csv
from renown_streams.cli.delivery import (
    DEFAULT_WAIT_SECONDS,
    ConfigOption,
    DeliveryOptions,
    KafkaOption,
    TopicOption,
    WaitOption,
    deliver_and_confirm,
    exit_with_unknown_id,
    format_count,
)

if TYPE_CHECKING:
    from renown_streams.engine.erasure_requests import ErasureRequest, TaskCounts

commands = typer.Typer()


def _declare_option(*names: str, **settings: Any) -> Any:
    """Return an option that no environment variable sets, as an erasure cannot be undone."""
    return typer.Option(*names, envvar=[], show_envvar=False, **settings)


@commands.command("erase")
def erase_data(
    erased_worker: Annotated[
        str | None, typer.Argument(metavar="[WORKER]", help="Erase all that is held on them.")
    ] = None,
    employer: Annotated[
        str | None, _declare_option(metavar="ID", help="Erase their id and texts. Ratings stay.")
    ] = None,
    worker: Annotated[str | None, _declare_option(metavar="ID", help="For --text-only.")] = None,
    task: Annotated[str | None, _declare_option(metavar="ID", help="For --text-only.")] = None,
    text_only: Annotated[
        bool, _declare_option("--text-only", help="Erase one task's text, in every version.")
    ] = False,
    dry_run: options.DryRun = False,
    yes: Annotated[bool, _declare_option("--yes", help="Do not ask at a terminal.")] = False,
    store: options.Store = options.DEFAULT_STORE,
    kafka: KafkaOption = None,
    topic: TopicOption = "",
    wait: WaitOption = DEFAULT_WAIT_SECONDS,
    subject: options.Subject = None,
    config: ConfigOption = None,
) -> None:
    """Erase a worker, an employer or one review's text for good, from later events too."""
    request = _parse_request(erased_worker, employer, worker, task, text_only)
    delivery = DeliveryOptions(store, kafka, topic, wait).resolve_subject(subject, config)
    stored = None
    if delivery.is_store_seeded():
        with options.open_metadata(store) as metadata:
            stored = request.find_stored_data(metadata)
    if dry_run and stored and not stored.is_known:
        exit_with_unknown_id(f"nothing of {request.target}", "nothing was sent")
    counts = stored.count_by_task() if stored else []
    summary = request.description + (f" ({_summarize_counts(counts)})" if stored else "")
    if stored and stored.may_move_scores:
        print_to_stderr("The store's model reads text, so the scores of these workers can move.")
    if dry_run:
        print_csv(("worker_id", "task_id", "events", "texts"), counts)
        print_to_stderr(f"This would erase {summary}. Nothing was changed.")
        return
    if not yes and sys.stdin and sys.stdin.isatty():
        typer.confirm(f"Erase {summary}? It cannot be undone", abort=True, err=True)
    erasures = stored.erasures if stored else request.erasure
    destination = deliver_and_confirm(erasures, delivery, "renown erase")
    if not (stored and stored.is_known):
        exit_with_unknown_id(
            f"nothing of {request.target}", f"the erasure is kept, and {request.later_effect}"
        )
    print(f"Erased {stored.description} {destination}")


def _parse_request(
    erased_worker: str | None,
    employer: str | None,
    worker: str | None,
    task: str | None,
    text_only: bool,
) -> ErasureRequest:
    from renown_streams.engine.erasure_requests import EmployerErasure, TextErasure, WorkerErasure

    match erased_worker, employer, worker, task, text_only:
        case str(worker_id), None, None, None, False:
            return WorkerErasure(worker_id)
        case None, str(employer_id), None, None, False:
            return EmployerErasure(employer_id)
        case None, None, str(worker_id), str(task_id), True:
            return TextErasure(worker_id, task_id)
    raise RenownError("give either a worker, or --employer, or --worker, --task and --text-only")


def _summarize_counts(counts: list[TaskCounts]) -> str:
    texts = format_count(sum(task.text_count for task in counts), "text")
    workers = format_count(len({task.worker_id for task in counts} - {""}), "worker")
    return f"{format_count(len(counts), 'task')} of {workers}, with {texts}"
