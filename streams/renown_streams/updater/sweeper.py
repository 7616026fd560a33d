"""Publishing changes that no input record causes: backfills, model switches and repairs."""

import asyncio
import logging
from collections.abc import Iterator
from functools import partial

from renown_streams.engine.apply import apply_batch
from renown_streams.engine.join_store import needs_purge, purge_join_records
from renown_streams.engine.rebuild import scan_outdated_workers
from renown_streams.engine.redaction_sweep import needs_redaction_sweep, sweep_redactions
from renown_streams.engine.repair import find_unerased_hashes, scan_erased_hashes
from renown_streams.store.keys import KEY_HASH_DIGITS
from renown_streams.store.metadata import StoreChangedError, generate_commit_name
from renown_streams.store.shard_metadata import (
    EPOCH_KEY,
    REPAIRED_EPOCH_KEY,
    SWEEP_COUNT_KEY,
    SWEPT_REBUILD_COUNT_KEY,
    is_repair_due,
)
from renown_streams.updater.concurrency import run_in_thread_shielded, run_steps_in_thread
from renown_streams.updater.consumer_view import compare_changes
from renown_streams.updater.session import Session
from renown_streams.updater.verify import generate_repairs

log = logging.getLogger(__name__)


class RedactionSweeper:
    """Continues a sweep across sessions. Each new erasure ends one, and would starve the sweep."""

    def __init__(self) -> None:
        self._steps: Iterator[bool] | None = None

    async def run(self, session: Session) -> None:
        """Continue or start a sweep, if one was due at the last checkpoint of `session`."""
        shards = session.shards
        if len({shard.redactions_digest for shard in (*shards, *session.metadata.shards)}) > 1:
            raise StoreChangedError("the store has new erasures of an employer or a text")
        if needs_redaction_sweep(shards):
            self._steps = self._steps or sweep_redactions(session.metadata)
            await run_steps_in_thread(self._steps)
            await session.checkpoint()
        self._steps = None


async def run_sweep(session: Session, redaction_sweeper: RedactionSweeper) -> None:
    """If `session` is the leader, do the work that was due at its last checkpoint."""
    if not session.is_leader:
        return
    await redaction_sweeper.run(session)
    shards = session.shards
    if needs_purge(shards) and session.has_recovered:
        await run_steps_in_thread(purge_join_records(session.metadata))
        await session.checkpoint()
    pending = [
        i for i, shard in enumerate(shards) if shard.rebuild_count > shard.swept_rebuild_count
    ]
    needs_repair = is_repair_due(shards)
    # Until the store has recovered, a repair would publish scores that are about to change.
    if not (session.has_recovered if needs_repair else pending):
        return
    await _increment_sweep_count(session)
    if needs_repair:  # first, as only the repair knows which pending changes are repeats
        await _repair_changes_topic(session, max(shard.repair_due_epoch for shard in shards))
    else:
        for index in pending:
            await _publish_pending(session, index, shards[index].rebuild_count)
        if any(shards[index].erasure_count for index in pending):
            await _record_imported_erasures(session)
    await _increment_sweep_count(session)


async def _increment_sweep_count(session: Session) -> None:
    """Make older backups detectable: they lack changes that no input would republish."""
    await run_in_thread_shielded(
        partial(session.metadata.update_metadata, increments={SWEEP_COUNT_KEY: 1})
    )
    await session.checkpoint()


async def _publish_pending(session: Session, shard: int, rebuild_count: int) -> None:
    metadata = session.metadata
    batches = scan_outdated_workers(metadata, shard, include_pending=True)
    while batch := await asyncio.to_thread(next, batches, None):
        await session.write(partial(apply_batch, metadata, batch, publish=True))
    commit = metadata.build_commit(
        shard, generate_commit_name(), raised_values={SWEPT_REBUILD_COUNT_KEY: rebuild_count}
    )
    await run_in_thread_shielded(partial(metadata.commit, [commit]))


async def _record_imported_erasures(session: Session) -> None:
    """Record an export's erasures, which every shard has. One of an unknown id has no change."""
    store = session.services.store
    control = session.services.control
    hashes = await asyncio.to_thread(set, scan_erased_hashes(store))
    hashes -= {name[:KEY_HASH_DIGITS] for name in control.erased_hashes}
    partial_hashes = await asyncio.to_thread(find_unerased_hashes, store, list(hashes))
    await control.record_erasures(hashes.difference(partial_hashes))


async def _repair_changes_topic(session: Session, epoch: int) -> None:
    """Republish the workers whose state on the changes topic differs from the store."""
    services = session.services
    metadata = session.metadata
    await services.publisher.flush()
    await session.checkpoint()
    await services.control.refresh()
    comparison = await compare_changes(
        services.broker,
        services.options.changes_topic,
        services.store,
        services.control.purge_epoch,
    )
    if comparison.min_epoch > metadata.epoch:
        # The next checkpoint ends the session, and the next session finds the repair still due.
        await run_in_thread_shielded(
            partial(metadata.update_metadata, raised_values={EPOCH_KEY: comparison.min_epoch})
        )
        return
    async for work in generate_repairs(comparison, metadata, services.control):
        await session.write(work)
    await run_in_thread_shielded(
        partial(metadata.update_metadata, raised_values={REPAIRED_EPOCH_KEY: epoch})
    )
    log.info("compared the changes topic with the store: %d differed", len(comparison.differences))
