"""The options, messages and exit codes of the commands that deliver correction events."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, NoReturn

import typer

from renown_models.errors import RenownError
from renown_streams.cli.console import print_to_stderr
from renown_streams.cli.deployments import fetch_deployments
from renown_streams.cli.options import DEFAULT_STORE, DEFAULT_TOPIC_HELP, open_metadata
from renown_streams.events.subjects import DEFAULT_SUBJECT, validate_subject
from renown_streams.ingest.config_file import load_config
from renown_streams.ingest.id_paths import validate_id_paths
from renown_streams.ingest.sources import get_default_topic

if TYPE_CHECKING:
    from renown_streams.events.batch import Events

KafkaOption = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Send events here. Needed once an updater has run."),
]
TopicOption = Annotated[str, typer.Option(help="The input topic.", show_default=DEFAULT_TOPIC_HELP)]
ConfigOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="For its subject and topics; by default ./renown.toml."),
]
WaitOption = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for an updater.")
]

DEFAULT_WAIT_SECONDS = 30
EXIT_UNCONFIRMED = 3  # an exit code


class DeliveryOptions(NamedTuple):
    """The values of `--store`, `--kafka`, `--topic` and `--wait`, and the subject, if known."""

    store: str
    kafka: str | None
    topic: str
    wait_seconds: float
    subject: str | None = None

    def resolve_subject(self, subject: str | None, config: Path | None) -> DeliveryOptions:
        """Return a copy with the store's subject, which `subject`, or else `config`, must match.

        Without `--topic`, the copy also has the default topic of `config`.
        """
        from renown_streams.store.metadata import StoreSeed

        store_settings, mapping = load_config(config)
        subject = subject or store_settings.get("subject")
        seed = StoreSeed(subject=subject and validate_subject(subject))
        if self.is_store_seeded():
            with open_metadata(self.store) as metadata:
                metadata.validate_seed(seed)
            subject = metadata.subject
        validate_id_paths(mapping, subject or DEFAULT_SUBJECT)
        return self._replace(subject=subject, topic=self.topic or get_default_topic(mapping))

    @property
    def has_store(self) -> bool:
        return self.store != DEFAULT_STORE or not self.kafka or Path(self.store).exists()

    def is_store_seeded(self) -> bool:
        """Return whether the store is seeded. Without `--kafka` it must be, so return True."""
        from renown_streams.store.connect import connect
        from renown_streams.store.shard_metadata import read_shards

        if not (self.kafka and self.has_store):
            return not self.kafka
        with closing(connect(self.store)) as store:
            return bool(read_shards(store)[0].model_id)


def deliver_and_confirm(events: Events, options: DeliveryOptions, command: str) -> str:
    """Deliver the `events` of `command` by `options`, and describe where they took effect.

    If that cannot be confirmed, print what is pending and exit.
    """
    import asyncio

    from renown_streams.engine.delivery import deliver_events, send_events, wait_until_applied
    from renown_streams.store.connect import connect

    prefix = f"Sent to the topic {options.topic}, but"
    if options.kafka and not options.is_store_seeded():
        _validate_destination(options.kafka, options)
        subject = options.subject or DEFAULT_SUBJECT
        asyncio.run(send_events(events, options.kafka, options.topic, subject))
        if options.has_store:
            print_to_stderr(
                f"{prefix} the store is empty: it takes effect when an updater has read it."
            )
            raise typer.Exit(EXIT_UNCONFIRMED)
        print(f"{prefix} not confirmed: give --store to see that it takes effect.")
        raise typer.Exit
    with closing(connect(options.store)) as store:
        if not deliver_events(events, store, options.kafka, options.topic, command):
            return f"in the store {store.name}"
        if wait_until_applied(events, store, options.wait_seconds):
            return f"in the store {store.name}, by way of the topic {options.topic}"
    print_to_stderr(
        f"{prefix} the store {store.name} does not show it after {options.wait_seconds:g} s. "
        "It takes effect when an updater has read it: check that one is running, and check its lag."
    )
    raise typer.Exit(EXIT_UNCONFIRMED)


def exit_with_unknown_id(missing: str, consequence: str) -> NoReturn:
    """Report that the store held `missing`, with the `consequence`, and exit."""
    print_to_stderr(f"The store held {missing}. Check the id: {consequence}.")
    raise typer.Exit(EXIT_UNCONFIRMED)


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun`, in the plural if necessary."""
    return f"{count} {noun}{'s' * (count != 1)}"


def _validate_destination(kafka: str, options: DeliveryOptions) -> None:
    """Check the topic and subject of `options` on `kafka`, as no seeded store vouches for them."""
    from renown_streams.updater.sharing_rules import find_readers, validate_output_topic

    deployments = fetch_deployments(kafka)
    validate_output_topic(deployments, options.topic, "input")
    subjects = {identity.subject for _, identity in find_readers(deployments, [options.topic])}
    if options.has_store and not options.subject and subjects - {DEFAULT_SUBJECT}:
        raise RenownError(
            f"nothing was sent, as the store is empty and its subject is unknown: give --subject. "
            f"The stores on the topic {options.topic} have: {', '.join(sorted(subjects))}"
        )
