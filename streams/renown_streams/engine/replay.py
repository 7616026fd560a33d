"""Applying a spooled log to a store, by the same code as the live updater."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from renown_streams.engine.apply import ApplyResult, apply_batch
from renown_streams.engine.backfills import BackfillBuilder
from renown_streams.engine.join_store import (
    build_join_records,
    needs_purge,
    purge_join_records,
    route_events,
)
from renown_streams.engine.rebuild import scan_outdated_workers
from renown_streams.engine.redaction_sweep import needs_redaction_sweep, sweep_redactions
from renown_streams.engine.task_groups import group_by_task
from renown_streams.events.batch import Batch
from renown_streams.events.redactions import RedactionCollector
from renown_streams.ingest.spool import Spool
from renown_streams.ledger.conflicts import Conflict
from renown_streams.routing.joins import describe_rejections
from renown_streams.store.metadata import StoreChangedError, StoreMetadata, StoreSeed
from renown_streams.store.shard_metadata import BACKFILL_PREFIX, NEEDS_REFOLD_KEY, get_backfills

MAX_ATTEMPTS = 5
# While one batch waits for the store, another is scored.
THREADS = 3


@dataclass
class ReplayResult:
    """The event count by outcome, and the conflicts, whose rejected events it does not count."""

    outcomes: Counter[str] = field(default_factory=Counter)
    conflicts: list[Conflict] = field(default_factory=list)


def replay_spool(
    metadata: StoreMetadata,
    spool: Spool,
    name: str,
    on_progress: Callable[[float], None] = lambda _: None,
    collector: RedactionCollector | None = None,
) -> ReplayResult:
    """Apply `spool` to the store of `metadata`, and record it as the backfill `name`.

    `collector` has the log's redactions, which `spool` must not have.

    `on_progress` receives the fraction done. If the store restarts or changes its model, the replay
    starts again, which is safe because it is idempotent.
    """
    collector = collector or RedactionCollector()
    for _ in range(MAX_ATTEMPTS - 1):
        try:
            return _replay_once(metadata, spool, collector, name, on_progress)
        except StoreChangedError:
            seed = StoreSeed(scale=metadata.model.scale, subject=metadata.subject)
            metadata = StoreMetadata.open(metadata.store, seed, metadata.model)
    return _replay_once(metadata, spool, collector, name, on_progress)


def recompute_outdated_workers(
    metadata: StoreMetadata, on_progress: Callable[[int], None] = lambda _: None
) -> int:
    """Recompute every outdated worker in `metadata` under the active model, and return their count.

    `on_progress` receives the count so far. This is an optimization: updaters and readers recompute
    any outdated worker themselves.
    """
    worker_count = 0

    def read_batches() -> Iterator[Batch]:
        nonlocal worker_count
        for shard in range(metadata.store.shard_count):
            for batch in scan_outdated_workers(metadata, shard, include_pending=False):
                worker_count += batch.worker_ids.size
                yield batch

    for _ in apply_unpublished(metadata, read_batches()):
        on_progress(worker_count)
    _set_values(metadata, {NEEDS_REFOLD_KEY: ""})
    return worker_count


def apply_unpublished(metadata: StoreMetadata, batches: Iterable[Batch]) -> Iterator[ApplyResult]:
    """Apply `batches` of distinct workers to `metadata`, leaving their changes for an updater."""
    with ThreadPoolExecutor(THREADS) as pool:
        running: deque[Future[ApplyResult]] = deque()
        for batch in batches:
            write = partial(apply_batch, batch=batch, publish=False)
            running.append(pool.submit(metadata.run_with_latest_redactions, write))
            if len(running) > THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _replay_once(
    metadata: StoreMetadata,
    spool: Spool,
    collector: RedactionCollector,
    name: str,
    on_progress: Callable[[float], None],
) -> ReplayResult:
    result = ReplayResult()
    new_keys = collector.create_missing_keys(metadata.redactions)
    metadata.add_redactions(collector.keys | new_keys)
    builder = BackfillBuilder(name, get_backfills(metadata.shards))
    batches: Iterable[Batch] = map(builder.add_batch, spool.read_batches())
    if spool.has_unnamed_events:
        all(build_join_records(metadata.store))
        metadata = StoreMetadata.read(metadata.store, metadata.model)
    if metadata.has_joins:
        batches = _route_batches(metadata, batches, result)
    for batch_result in apply_unpublished(metadata, batches):
        result.outcomes += batch_result.outcomes
        result.conflicts += batch_result.version_conflicts
        on_progress(result.outcomes.total() / spool.event_count)
    backfill = builder.build()
    if backfill.sample:
        # Updaters stop if a restored store lacks this record. They redo erasures by themselves.
        _set_values(metadata, {BACKFILL_PREFIX + spool.digest: backfill.model_dump_json()})
    if any(shard.needs_refold for shard in metadata.shards):
        recompute_outdated_workers(metadata)
    if needs_purge(metadata.shards):
        metadata.run_with_latest_redactions(lambda latest: all(purge_join_records(latest)))
    if needs_redaction_sweep(metadata.shards):
        metadata.run_with_latest_redactions(_complete_redactions)
    result.outcomes += Counter(
        applied=len(new_keys), duplicate=collector.event_count - len(new_keys)
    )
    return result


def _set_values(metadata: StoreMetadata, values: dict[str, str]) -> None:
    metadata.run_with_latest_redactions(lambda latest: latest.update_metadata(set_values=values))


def _complete_redactions(metadata: StoreMetadata) -> None:
    metadata.add_redactions(())  # another writer may have updated only some shards
    all(sweep_redactions(metadata))


def _route_batches(
    metadata: StoreMetadata, batches: Iterable[Batch], result: ReplayResult
) -> Iterator[Batch]:
    """Route all `batches`, adding to `result`, and then yield their events by worker."""
    with closing(Spool()) as routed:
        for events in group_by_task(batches):
            routing = metadata.run_with_latest_redactions(partial(route_events, events=events))
            routed.add(routing.events)
            result.outcomes += routing.outcomes
            result.conflicts += routing.conflicts + describe_rejections(events, routing.rejections)
        yield from routed.read_batches()
