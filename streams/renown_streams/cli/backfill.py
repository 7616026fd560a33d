"""`renown replay` and `publish`."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from renown_models.errors import RenownError
from renown_models.scale import RatingScales, Scale
from renown_streams.cli import options
from renown_streams.cli.console import (
    configure_logging,
    print_to_stderr,
    print_warnings,
    show_progress,
)
from renown_streams.cli.deployments import fetch_deployments
from renown_streams.cli.mapping_options import add_mapping_options, collect_logs, require_logs
from renown_streams.cli.read_progress import Logs, ReadReporter, SourceLogs
from renown_streams.events import topic_names
from renown_streams.events.rejections import Rejection, RejectionCode
from renown_streams.events.subjects import DEFAULT_SUBJECT, validate_subject
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.sources import get_default_topic

if TYPE_CHECKING:
    from renown_models.model import Model
    from renown_streams.events.batch import Events
    from renown_streams.events.id_periods import IdPeriods
    from renown_streams.ingest.log_reader import EventChunk
    from renown_streams.store.metadata import StoreMetadata

commands = typer.Typer()

_ERASURE_BY_HASH = Rejection(
    None,
    RejectionCode.UNSUPPORTED,
    "an erasure by worker_hash cannot go on a topic: use `renown replay`",
)
_ANY_SCALE = Scale(-1e9, 1e9)


@commands.command()
@add_mapping_options
def replay(
    mapping: Mapping,
    logs: Logs = None,
    source: SourceLogs = None,
    store: options.Store = options.DEFAULT_STORE,
    model: options.SeedModel = None,
    policy: options.SeedPolicy = None,
    allow_unused_outcomes: options.AllowUnusedOutcomes = False,
    scale: options.Scale = None,
    private_scale: options.PrivateScale = None,
    subject: options.Subject = None,
    from_topic: Annotated[
        list[str] | None, typer.Option(help="Read what this topic retains, in place of logs.")
    ] = None,
    kafka: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="For --from-topic, and to record the backfill."),
    ] = None,
    changes_topic: options.OptionalChangesTopic = None,
    skip_erasures: Annotated[
        bool,
        typer.Option("--skip-erasures", help="Go on if an export's erasures cannot be decrypted."),
    ] = False,
) -> None:
    """Backfill a store from logs of past events. It is safe to run again, and beside updaters."""
    from renown_streams.engine.log_import import LogImport
    from renown_streams.engine.policy_checks import list_currency_warnings
    from renown_streams.engine.replay import ReplayResult
    from renown_streams.engine.unmatched_ratings import describe_unmatched
    from renown_streams.ingest.erasure_tokens import SECRET_REMEDY
    from renown_streams.ingest.export_subject import filter_export_chunk
    from renown_streams.ingest.id_paths import validate_id_paths
    from renown_streams.ingest.log_reader import read_logs
    from renown_streams.store.connect import connect
    from renown_streams.store.metadata import StoreMetadata

    source_logs = collect_logs(logs, source, mapping)
    if bool(source_logs) == bool(from_topic) or (from_topic and not kafka):
        raise RenownError("give either logs, or --from-topic and --kafka")
    seed = options.parse_model_options(model, scale, private_scale, subject, policy)
    result = ReplayResult()
    unmatched_count = 0
    with closing(LogImport(store, seed, mapping)) as log_import, show_progress() as show:
        validate_id_paths(mapping, log_import.subject)
        if kafka and (from_topic or changes_topic):
            _validate_topics(kafka, from_topic or [], changes_topic, log_import.subject, mapping)
        reporter = ReadReporter(show)
        active, periods = log_import.model, log_import.stored_periods

        def add_chunk(chunk: EventChunk) -> None:
            chunk = filter_export_chunk(chunk, log_import.subject, mapping)
            if chunk.erasures.unreadable_count and not skip_erasures:
                raise RenownError(
                    f"nothing was written, as the erasures in {chunk.file_name} cannot be "
                    f"decrypted: {SECRET_REMEDY}. With --skip-erasures, erased workers can return"
                )
            reporter(chunk)
            log_import.add(chunk)

        for chunk in read_logs(source_logs, active.scales, mapping, periods):
            add_chunk(chunk)
        if from_topic and kafka:
            _read_topics(kafka, from_topic, active, mapping, log_import.subject, periods, add_chunk)
        if reason := log_import.find_reason_to_skip():
            print_to_stderr(reason)
        else:
            if usage := log_import.policy_usage:
                usage.validate_outcomes(active.policy.outcomes if allow_unused_outcomes else ())
                print_warnings(usage.list_warnings())
            name = " ".join(from_topic or [log.path.name for log in source_logs])
            with closing(connect(store, create=True)) as connection:
                metadata, result = log_import.write(connection, name, partial(show, "scoring"))
                metadata = StoreMetadata.read(connection, metadata.model)
                unmatched_count = metadata.unmatched_count
                print_warnings(
                    list_currency_warnings(metadata.currencies, active.policy, active.currency)
                )
                if kafka:
                    _record_backfill(metadata, kafka, changes_topic)
    counts = {name: result.outcomes[name] for name in ("applied", "duplicate", "unrated")}
    if unmatched_count:  # including those that the store already had
        counts["unmatched"] = unmatched_count
        print_to_stderr(
            f"Warning: {describe_unmatched(unmatched_count)}. Each is stored until its task "
            "arrives, and `renown doctor` lists some."
        )
    reporter.report_conflicts(result.conflicts)
    if log_import.erasure_count:
        counts["erased"] = log_import.erasure_count
    counts["refused"] = reporter.rejection_counts.total()
    if ignored_count := reporter.ignored_count + result.outcomes["ignored"]:
        counts["ignored"] = ignored_count
    print(", ".join(f"{count} {name}" for name, count in counts.items()))
    reporter.finish()


@commands.command()
@add_mapping_options
def publish(
    kafka: options.Kafka,
    mapping: Mapping,
    logs: Logs = None,
    source: SourceLogs = None,
    topic: Annotated[
        str | None,
        typer.Option(help="It is made if it is missing.", show_default=options.DEFAULT_TOPIC_HELP),
    ] = None,
    rate: Annotated[float | None, typer.Option(min=0.001, help="Events a second.")] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="LOW:HIGH", help="Refuse ratings outside this scale.")
    ] = None,
    private_scale: options.PrivateScale = None,
    subject: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Only its stores read the events.", show_default=DEFAULT_SUBJECT
        ),
    ] = None,
) -> None:
    """Send logs to the input topic as plain events, keyed by worker, or else by task."""
    import asyncio

    from renown_streams.ingest.export_subject import filter_export_chunk
    from renown_streams.ingest.id_paths import IdPaths, validate_id_paths
    from renown_streams.ingest.log_reader import read_logs
    from renown_streams.kafka.connection import Connection
    from renown_streams.publish.input_events import publish_events
    from renown_streams.updater.sharing_rules import validate_output_topic, validate_scored_party

    configure_logging("warning")
    source_logs = require_logs(logs, source, mapping)
    topic = topic or get_default_topic(mapping)
    public, private = (Scale.parse(text) if text else _ANY_SCALE for text in (scale, private_scale))
    subject = validate_subject(subject or DEFAULT_SUBJECT)
    validate_id_paths(mapping, subject)
    deployments = fetch_deployments(kafka)
    validate_output_topic(deployments, topic, "input")
    for id_paths in map(IdPaths.from_mapping, mapping.all_mappings):
        if id_paths.worker != "worker_id":  # the plain schema suits every subject
            validate_scored_party(deployments, {topic: id_paths}, subject)
    chunks = (
        filter_export_chunk(chunk, subject, mapping)
        for chunk in read_logs(source_logs, RatingScales(public, private), mapping)
    )
    with show_progress() as show:
        reporter = ReadReporter(show)

        def read_events() -> Iterator[Events]:
            for chunk in chunks:
                yield chunk.events
                reporter(chunk)
                reporter.rejection_counts.update([_ERASURE_BY_HASH] * chunk.erasures.total_count)

        sending = publish_events(Connection(kafka), topic, read_events(), rate, subject=subject)
        sent_count = asyncio.run(sending)
    ignored = f", {reporter.ignored_count} ignored" if reporter.ignored_count else ""
    print(f"{sent_count} published, {reporter.rejection_counts.total()} refused{ignored}")
    reporter.finish()


def _validate_topics(
    kafka: str, input_topics: list[str], changes_topic: str | None, subject: str, mapping: Mapping
) -> None:
    from renown_streams.ingest.id_paths import get_paths_by_topic
    from renown_streams.updater.sharing_rules import validate_output_topic, validate_scored_party

    configure_logging("warning")
    deployments = fetch_deployments(kafka)
    validate_scored_party(deployments, get_paths_by_topic(mapping, input_topics), subject)
    if changes_topic:
        validate_output_topic(deployments, changes_topic, "changes", changes_topic)


def _record_backfill(metadata: StoreMetadata, kafka: str, changes_topic: str | None) -> None:
    """Write the backfill to the control topic, as no updater may run before a restore."""
    import asyncio

    from renown_streams.kafka.broker import open_broker
    from renown_streams.kafka.connection import Connection
    from renown_streams.updater.control_topic import report_backfills

    async def report(topic: str) -> str:
        async with open_broker(Connection(kafka)) as broker:
            return await report_backfills(broker, topic, metadata.store)

    topic = changes_topic or metadata.shards[0].changes_topic
    if not (topic or "://" in metadata.store.name):
        return  # a file that no updater has used
    configure_logging("warning")
    try:
        control_topic = asyncio.run(report(topic or topic_names.CHANGES_TOPIC))
    except RenownError as error:
        print_to_stderr(
            f"The backfill is stored, but only an updater will record it in Kafka: {error}"
        )
    else:
        print_to_stderr(f"The backfill is recorded in the topic {control_topic}.")


def _read_topics(
    kafka: str,
    topics: list[str],
    model: Model,
    mapping: Mapping,
    subject: str,
    stored_periods: IdPeriods,
    on_chunk: Callable[[EventChunk], None],
) -> None:
    import asyncio

    from renown_streams.ingest.topic_reader import read_topics
    from renown_streams.kafka.connection import Connection

    configure_logging("warning")
    connection = Connection(kafka)
    asyncio.run(
        read_topics(connection, topics, model.scales, mapping, subject, stored_periods, on_chunk)
    )
