"""`renown run`."""

from typing import Annotated, Literal

import typer

from renown_streams.cli import options
from renown_streams.cli.console import configure_logging
from renown_streams.cli.mapping_options import add_mapping_options
from renown_streams.events import topic_names
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.sources import list_input_topics

commands = typer.Typer()


@commands.command("run")
@add_mapping_options
def start_updater(
    kafka: options.Kafka,
    store: options.Store,
    mapping: Mapping,
    topic: options.Topics = None,
    changes_topic: options.ChangesTopic = topic_names.CHANGES_TOPIC,
    dead_letter_topic: options.DeadLetterTopic = topic_names.DEAD_LETTER_TOPIC,
    profiles_topic: options.ProfilesTopic = None,
    group: Annotated[str, typer.Option(help="The consumer group.")] = topic_names.GROUP,
    model: options.SeedModel = None,
    policy: options.SeedPolicy = None,
    scale: options.Scale = None,
    private_scale: options.PrivateScale = None,
    subject: options.Subject = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve /metrics, /live and /ready.")
    ] = None,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Continue without the data reported missing.")
    ] = False,
    loss_id: Annotated[
        str | None, typer.Option(metavar="ID", help="With --accept-loss: the id in that report.")
    ] = None,
    max_refused: Annotated[
        float, typer.Option(min=0, max=1, help="Stop if a larger fraction of records is refused.")
    ] = 0.95,
    session_timeout: Annotated[
        float, typer.Option(min=1, max=60, help="Seconds until a dead updater is replaced.")
    ] = 10,
    log_level: Literal["debug", "info", "warning", "error"] = "info",
) -> None:
    """Keep scores current: read events from Kafka, update the store, publish each change."""
    import asyncio

    from renown_streams.updater.options import UpdaterOptions
    from renown_streams.updater.updater import run_updater

    configure_logging(log_level)
    settings = UpdaterOptions(
        kafka=kafka,
        store=store,
        seed=options.parse_model_options(model, scale, private_scale, subject, policy),
        topics=tuple(list_input_topics(mapping, topic)),
        changes_topic=changes_topic,
        dead_letter_topic=dead_letter_topic,
        profiles_topic=profiles_topic,
        group=group,
        mapping=mapping,
        accept_loss=accept_loss,
        loss_id=loss_id,
        max_refused=max_refused,
        session_timeout=session_timeout,
        metrics=metrics,
    )
    asyncio.run(run_updater(settings))
