"""`renown dead-letters list` and `redrive`."""

from typing import Annotated

import typer

from renown_streams.cli import options
from renown_streams.cli.console import configure_logging
from renown_streams.cli.csv_output import print_csv
from renown_streams.events import topic_names

commands = typer.Typer()
dead_letter_commands = typer.Typer(help="Records that an updater refused.", no_args_is_help=True)
commands.add_typer(dead_letter_commands, name="dead-letters")

DeadLetterTopic = Annotated[str, typer.Option(help="The updater's topic for refused records.")]


@dead_letter_commands.command("list")
def list_causes(
    kafka: options.Kafka, dead_letter_topic: DeadLetterTopic = topic_names.DEAD_LETTER_TOPIC
) -> None:
    """Print as CSV the records that have not been redriven, grouped by cause."""
    import asyncio

    from renown_streams.kafka.connection import Connection
    from renown_streams.kafka.redrive import summarize_dead_letters

    configure_logging("warning")
    causes = asyncio.run(summarize_dead_letters(Connection(kafka), dead_letter_topic))
    rows = ((cause.reason, cause.record_count, cause.example) for cause in causes)
    print_csv(("cause", "records", "example"), rows)


@dead_letter_commands.command("redrive")
def redrive_records(
    kafka: options.Kafka, dead_letter_topic: DeadLetterTopic = topic_names.DEAD_LETTER_TOPIC
) -> None:
    """Send refused records back to their topics, after a fix. It is safe to run again."""
    import asyncio

    from renown_streams.kafka.connection import Connection
    from renown_streams.kafka.redrive import redrive_dead_letters

    configure_logging("warning")
    connection = Connection(kafka)
    sent_count, oversized_count = asyncio.run(redrive_dead_letters(connection, dead_letter_topic))
    suffix = f", {oversized_count} too large ever to be accepted" if oversized_count else ""
    print(f"{sent_count} redriven{suffix}")
