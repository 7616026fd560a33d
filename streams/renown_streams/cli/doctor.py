"""`renown doctor`."""

from typing import Annotated

import typer

from renown_streams.cli import options
from renown_streams.cli.mapping_options import add_mapping_options
from renown_streams.cli.queries import JsonOption
from renown_streams.events import topic_names
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.sources import list_input_topics

commands = typer.Typer()


@commands.command("doctor")
@add_mapping_options
def run_doctor(
    mapping: Mapping,
    kafka: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Without it, Kafka is not checked.")
    ] = None,
    store: options.Store = options.DEFAULT_STORE,
    topic: options.Topics = None,
    changes_topic: options.ChangesTopic = topic_names.CHANGES_TOPIC,
    dead_letter_topic: options.DeadLetterTopic = topic_names.DEAD_LETTER_TOPIC,
    profiles_topic: options.ProfilesTopic = None,
    group: Annotated[
        str | None, typer.Option(help="The updaters' consumer group; by default the store's.")
    ] = None,
    model: options.SeedModel = None,
    scale: options.Scale = None,
    private_scale: options.PrivateScale = None,
    subject: options.Subject = None,
    json: JsonOption = False,
) -> None:
    """Check the store, the model, the broker, the topics and sample records. It changes nothing."""
    from renown_streams.cli.console import configure_logging
    from renown_streams.doctor.kafka_checks import TopicNames
    from renown_streams.doctor.report import build_report
    from renown_streams.queries.text_output import format_json

    configure_logging("error")
    seed = options.parse_model_options(model, scale, private_scale, subject)
    topics = TopicNames(
        list_input_topics(mapping, topic) if kafka else [],
        changes_topic,
        dead_letter_topic,
        profiles_topic,
        group or topic_names.GROUP,
    )
    report = build_report(store, seed, kafka, topics, mapping, has_group=bool(group))
    print(format_json(report) if json else "\n".join(map(str, report.findings)))
    raise typer.Exit(0 if report.healthy else 1)
