"""Reading a topic's retained records as a log."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing

from renown_models.scale import RatingScales
from renown_streams.events.id_periods import IdPeriods
from renown_streams.ingest.decoder import Decoder, group_by_topic
from renown_streams.ingest.id_checks import IdChecks
from renown_streams.ingest.log_reader import NO_EVENTS, EventChunk, RejectedRow, report_diagnostics
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.synthetic_task_ids import OverlapGuard
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.retained_records import read_retained_records


async def read_topics(
    connection: Connection,
    topics: Sequence[str],
    scales: RatingScales,
    mapping: Mapping,
    subject: str,
    stored_periods: IdPeriods,
    on_chunk: Callable[[EventChunk], None],
) -> None:
    """Read `topics` through `connection` for a store of `subject`, in chunks.

    `on_chunk` receives each. The other parameters and the errors are those of `read_logs`.
    """
    decoder = Decoder(scales, mapping, subject)
    guard = OverlapGuard(stored_periods)
    id_checks = IdChecks(mapping)
    async with AsyncExitStack() as stack:
        stack.callback(id_checks.close)
        pages = await stack.enter_async_context(aclosing(read_retained_records(connection, topics)))
        async for page_records, _, progress in pages:
            for topic, records in group_by_topic(page_records).items():
                events, rejections = decoder.decode(records, topic)
                guard.observe(events)
                id_checks.observe(events)
                rejected_rows = [
                    RejectedRow(f"{topic} partition {r.partition} offset {r.offset}", rejections[i])
                    for i, r in enumerate(records if rejections else ())
                    if i in rejections
                ]
                ignored_count = max(len(records) - events.entry.size - len(rejected_rows), 0)
                on_chunk(EventChunk(events, rejected_rows, progress, ignored_count=ignored_count))
        on_chunk(EventChunk(NO_EVENTS, [], 1, warnings=id_checks.finish()))
    for diagnostics in dict.fromkeys(map(decoder.get_diagnostics, topics)):
        on_chunk(report_diagnostics(diagnostics))
