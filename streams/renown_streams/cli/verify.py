"""`renown verify`."""

from typing import Annotated

import typer

from renown_streams.cli import options
from renown_streams.cli.console import configure_logging
from renown_streams.cli.queries import JsonOption

commands = typer.Typer()

EXIT_DIFFERENCES = 3
MAX_DIFFERENCES_SHOWN = 20


@commands.command("verify")
def verify_changes(
    kafka: options.Kafka,
    store: options.Store,
    changes_topic: options.OptionalChangesTopic = None,
    profiles_topic: options.ProfilesTopic = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Publish what differs, as the store has it.")
    ] = False,
    confirm_purge: Annotated[
        int | None,
        typer.Option(
            metavar="EPOCH",
            min=1,
            help="Record that consumers have deleted the workers last changed before this epoch.",
        ),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Read the changes topic as a consumer would, and compare it with the store."""
    import asyncio
    from contextlib import closing
    from json import dumps

    from renown_models.escaping import escape_unprintable
    from renown_streams.store.connect import connect
    from renown_streams.updater.consumer_view import describe_purge
    from renown_streams.updater.verify import verify_deployment

    configure_logging("warning")
    with closing(connect(store)) as opened_store:
        verification = verify_deployment(
            kafka,
            opened_store,
            changes_topic,
            profiles_topic,
            repair=repair,
            purged_epoch=confirm_purge,
        )
        topic, comparison = asyncio.run(verification)
    differences = sorted((worker, problem) for worker, problem, _ in comparison.differences)
    expired_count = len(comparison.expired)
    repaired_count = len(comparison.workers_to_repair) if repair else 0
    if json:
        rows = [{"worker_id": worker, "problem": problem} for worker, problem in differences]
        counts = {
            "workers": comparison.worker_count,
            "expired": expired_count,
            "repaired": repaired_count,
            "purge_epoch": comparison.purge_epoch or None,
        }
        print(dumps({"topic": topic, **counts, "differences": rows}))
    else:
        for worker, problem in differences[:MAX_DIFFERENCES_SHOWN]:
            print(f"{escape_unprintable(worker)} {problem}")
        differing_count = len({worker for worker, _ in differences})
        print(
            f"{comparison.worker_count} scored workers in the store; "
            f"{differing_count} differ downstream"
        )
        if expired_count:
            print(f"{expired_count} cannot be checked, as Kafka has deleted their changes")
        if repaired_count:
            print(f"Published {repaired_count} as the store now has them")
        if comparison.purge_epoch:
            print(f"Not verified: {describe_purge(topic, comparison.purge_epoch)}")
    has_failed = comparison.purge_epoch or (differences and not repair)
    raise typer.Exit(EXIT_DIFFERENCES if has_failed else 0)
