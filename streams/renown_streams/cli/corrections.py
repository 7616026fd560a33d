"""`renown void` and `restore`."""

from typing import TYPE_CHECKING, Annotated

import typer

from renown_models.errors import RenownError
from renown_streams.cli import options
from renown_streams.cli.console import print_to_stderr
from renown_streams.cli.csv_output import print_csv
from renown_streams.cli.delivery import (
    DEFAULT_WAIT_SECONDS,
    EXIT_UNCONFIRMED,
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
    from renown_streams.engine.corrections import StoredTask
    from renown_streams.events.batch import Events

commands = typer.Typer()

Employer = Annotated[str | None, typer.Option(metavar="ID", help="All of their ratings.")]
Worker = Annotated[str | None, typer.Option(metavar="ID", help="With --task: one rating.")]
Task = Annotated[str | None, typer.Option(metavar="ID", help="With --worker: one rating.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. Only staff see it.")]
Actor = Annotated[str | None, typer.Option(metavar="NAME", help="Who decided. Only staff see it.")]


@commands.command("void")
def void_tasks(
    employer: Employer = None,
    worker: Worker = None,
    task: Task = None,
    reason: Reason = None,
    actor: Actor = None,
    store: options.Store = options.DEFAULT_STORE,
    kafka: KafkaOption = None,
    topic: TopicOption = "",
    wait: WaitOption = DEFAULT_WAIT_SECONDS,
    subject: options.Subject = None,
    config: ConfigOption = None,
    dry_run: options.DryRun = False,
) -> None:
    """Withdraw an employer's ratings, or one task's, until `renown restore` puts them back."""
    from renown_streams.engine import corrections

    delivery = DeliveryOptions(store, kafka, topic, wait).resolve_subject(subject, config)
    tasks = _find_tasks(delivery, employer, worker, task)
    if employer:
        tasks = corrections.select_voidable(tasks)
    if dry_run:
        _preview_decisions(tasks, delivery)
    elif not tasks:
        print(f"The store holds no task of the employer {employer!r} that is not yet voided")
    else:
        scope = corrections.EMPLOYER_SCOPE if employer else None
        voids = corrections.build_decisions("task.voided", tasks, reason, actor, scope)
        destination = deliver_and_confirm(voids, delivery, "renown void")
        _require_effect(voids, delivery)
        _require_stored_task(tasks[0], "the void is kept, and applies if that task arrives")
        print(f"Voided {_format_counts(tasks)} {destination}")


@commands.command("restore")
def restore_tasks(
    employer: Employer = None,
    worker: Worker = None,
    task: Task = None,
    reason: Reason = None,
    actor: Actor = None,
    store: options.Store = options.DEFAULT_STORE,
    kafka: KafkaOption = None,
    topic: TopicOption = "",
    wait: WaitOption = DEFAULT_WAIT_SECONDS,
    subject: options.Subject = None,
    config: ConfigOption = None,
    dry_run: options.DryRun = False,
) -> None:
    """Put back an employer's voided ratings, or one task's."""
    from renown_streams.engine import corrections

    delivery = DeliveryOptions(store, kafka, topic, wait).resolve_subject(subject, config)
    tasks = _find_tasks(delivery, employer, worker, task)
    if employer or tasks[0].has_arrived:
        voided_count = len(tasks) - len(corrections.select_voidable(tasks))
        tasks = corrections.select_restorable(tasks, employer)
        if remaining_count := voided_count - len(tasks):
            print_to_stderr(f"{remaining_count} that `void --employer` did not void stay voided.")
    if dry_run:
        _preview_decisions(tasks, delivery)
        return
    restores = corrections.build_decisions("task.restored", tasks, reason, actor)
    destination = deliver_and_confirm(restores, delivery, "renown restore")
    _require_effect(restores, delivery)
    _require_stored_task(tasks[0], "the restore is kept, and applies if that task arrives")
    print(f"Restored {_format_counts(tasks)} {destination}")


def _find_tasks(
    delivery: DeliveryOptions, employer: str | None, worker: str | None, task: str | None
) -> list[StoredTask]:
    """Return the tasks of `employer`, or else the one `task`, even if it is not stored."""
    from renown_streams.engine.corrections import StoredTask, find_employer_tasks, find_task

    employer, worker, task = ((name or "").strip() for name in (employer, worker, task))
    if (worker or task) if employer else not (worker and task):
        raise RenownError("give either --employer, or --worker and --task")
    if not (employer or delivery.is_store_seeded()):
        return [StoredTask(worker, task)]
    with options.open_metadata(delivery.store) as metadata:
        if not employer:
            return [find_task(metadata.store, worker, task)]
        tasks = find_employer_tasks(metadata.store, employer)
    if not tasks:
        exit_with_unknown_id(f"no task of the employer {employer!r}", "nothing was sent")
    return tasks


def _require_effect(decisions: Events, delivery: DeliveryOptions) -> None:
    """Exit with EXIT_UNCONFIRMED if a later decision overrules any of the stored `decisions`."""
    from renown_streams.engine.corrections import find_overruled_tasks

    with options.open_metadata(delivery.store) as metadata:
        overruled = find_overruled_tasks(metadata.store, decisions)
    for task in overruled:
        print_to_stderr(
            f"Task {task.task_id!r} of the worker {task.worker_id!r} is unchanged, as it has a "
            f"later decision, of {task.last_decided_at:%Y-%m-%dT%H:%M:%SZ}. Run the command again."
        )
    if overruled:
        raise typer.Exit(EXIT_UNCONFIRMED)


def _require_stored_task(task: StoredTask, consequence: str) -> None:
    if not task.has_arrived:
        exit_with_unknown_id(
            f"no task {task.task_id!r} of the worker {task.worker_id!r}", consequence
        )


def _preview_decisions(tasks: list[StoredTask], delivery: DeliveryOptions) -> None:
    if tasks and delivery.is_store_seeded():
        _require_stored_task(tasks[0], "nothing was sent")
    print_csv(("worker_id", "task_id"), sorted((task.worker_id, task.task_id) for task in tasks))


def _format_counts(tasks: list[StoredTask]) -> str:
    counts = {"task": len(tasks), "worker": len({task.worker_id for task in tasks})}
    return " of ".join(format_count(count, name) for name, count in counts.items())
