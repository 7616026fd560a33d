"""Making each worker's last record on a compacted changes topic their newest change.

Compaction keeps only the last record of a key. That can be an older change, if two updaters race
for one worker or send the same outbox entry. The leader finds such records before compaction does,
and sends the newest change, or an erased worker's tombstone, again.
"""

import asyncio
import time
from contextlib import aclosing
from functools import partial

from pydantic import BaseModel

from renown_streams.engine.repair import read_published_states, republish_workers
from renown_streams.events.messages import Messages
from renown_streams.kafka.interface import Offsets
from renown_streams.kafka.retained_records import (
    get_retained_range,
    may_be_compacted,
    read_last_values,
)
from renown_streams.native.byte_column import ByteColumn
from renown_streams.store.metadata import generate_commit_name
from renown_streams.store.shard_metadata import LAST_RECORDS_KEY, is_repair_due
from renown_streams.updater.concurrency import run_in_thread_shielded
from renown_streams.updater.consumer_view import WorkerState, parse_change, wait_for_outbox
from renown_streams.updater.publisher import ChangeBatch
from renown_streams.updater.session import Session

POLL_INTERVAL_SECONDS = 2
# The check waits for a pause in the traffic, but far less than `min.compaction.lag.ms`.
MAX_DELAY_SECONDS = 3600
_POLICY_INTERVAL_SECONDS = 60
_WORKERS_PER_READ = 5_000
_SEARCH_RECORD_COUNTS = (10_000, 1_000_000, None)


class _Position(BaseModel):
    """The checked offsets of the changes topic, by partition. The field names are JSON keys."""

    topic_id: str = ""
    offsets: list[int] = []
    checked_at: float = 0


class LastRecordCheck:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._broker = session.services.broker
        self._topic = session.services.options.changes_topic
        self._purge_epoch = session.services.control.purge_epoch
        self._previous_end: Offsets = {}
        self._other_count: int | None = None  # at this session's last check

    async def run(self) -> None:
        """Check the records since the stored position, if that is due and this is the leader."""
        session = self._session
        if not (session.is_leader and session.has_recovered) or is_repair_due(session.shards):
            return
        position = _Position.model_validate_json(session.shards[0].last_records_position or "{}")
        topic_id = session.progress.changes_topic_id
        if position.topic_id != topic_id:
            position = _Position()
        start, end = await get_retained_range(self._broker, [self._topic])
        is_idle, self._previous_end = end == self._previous_end, end
        is_overdue = time.time() - position.checked_at > MAX_DELAY_SECONDS
        if position.offsets == list(end.values()) or not (is_idle or is_overdue):
            return
        if not await may_be_compacted(self._broker, self._topic):
            await asyncio.sleep(_POLICY_INTERVAL_SECONDS)
            return
        end, other_count = await session.services.publisher.count_other_records(list(end))
        start |= {p: max(start[p], o) for p, o in zip(start, position.offsets, strict=False)}
        is_only_updater = len(session.checkpoints) == len(session.input_keys)
        is_in_order = is_only_updater and other_count == self._other_count
        if is_in_order or await self._correct_range(start, end):
            await self._save_position(
                _Position(topic_id=topic_id, offsets=list(end.values()), checked_at=time.time())
            )
            self._other_count = other_count

    async def _correct_range(self, start: Offsets, end: Offsets) -> bool:
        """Correct the last records from `start` to `end`. Return False if the outbox is stuck."""
        session = self._session
        erasure_count = session.erasure_count
        last_states = await read_last_values(self._broker, start, end, _parse_state)
        workers = list(last_states)
        outdated = {}
        erased = {worker for worker in workers if last_states[worker]}
        for first in range(0, len(workers), _WORKERS_PER_READ):
            page = workers[first : first + _WORKERS_PER_READ]
            for stored in await asyncio.to_thread(read_published_states, session.metadata, page):
                erased.discard(stored.worker_id)
                last = last_states[stored.worker_id]
                state = WorkerState.from_store(stored, session.metadata.epoch)
                if last and not (stored.is_pending or self._is_current(last, state)):
                    outdated[stored.worker_id] = state
        if not (outdated or erased):
            return True
        if not await wait_for_outbox(session.metadata.store):
            return False
        _, later_end = await get_retained_range(self._broker, [self._topic])
        later_start = dict.fromkeys(later_end, 0) | end
        # These workers' changes were in flight, and the next check covers them.
        updated = await read_last_values(self._broker, later_start, later_end, bool)
        outdated = {worker: outdated[worker] for worker in outdated.keys() - updated.keys()}
        changes = await self._find_changes(outdated)
        changes |= dict.fromkeys(sorted(erased - updated.keys()), b"")
        await session.checkpoint()  # raises if the heads were read from a restored store
        if changes:
            values = ByteColumn.from_bytes(list(changes.values()))
            messages = Messages(ByteColumn.from_texts(list(changes)), values)
            session.services.publisher.enqueue(ChangeBatch([messages], [], erasure_count))
        if compacted := list(outdated.keys() - changes.keys()):
            await session.write(partial(republish_workers, session.metadata, compacted))
        await session.services.publisher.flush()
        return True

    async def _find_changes(self, states: dict[str, WorkerState]) -> dict[str, bytes]:
        """Return the newest change with each of `states`, searching recent records first."""
        found: dict[str, tuple[WorkerState, bytes]] = {}
        for max_records in _SEARCH_RECORD_COUNTS:
            missing = {worker.encode(): states[worker] for worker in states.keys() - found.keys()}
            if not missing:
                break
            offsets = await get_retained_range(self._broker, [self._topic], max_records)
            async with aclosing(self._broker.read(*offsets)) as pages:
                async for page in pages:
                    for record in (record for record in page.records if record.key in missing):
                        worker, stored = record.key.decode(), missing[record.key]
                        state = _parse_state(record.value)
                        if state and self._is_current(state, stored):
                            change = (state, record.value)
                            found[worker] = max(found.get(worker, change), change)
        return {worker: value for worker, (_, value) in found.items()}

    def _is_current(self, published: WorkerState, stored: WorkerState) -> bool:
        """Return whether a consumer that has only `published` keeps the score of `stored`."""
        return (
            published.has_score_of(stored)
            and published.version >= stored.version
            and published.epoch >= self._purge_epoch
        )

    async def _save_position(self, position: _Position) -> None:
        metadata = self._session.metadata
        values = {LAST_RECORDS_KEY: position.model_dump_json()}
        commit = metadata.build_commit(0, generate_commit_name(), set_values=values)
        await run_in_thread_shielded(partial(metadata.commit, [commit]))


def _parse_state(value: bytes | None) -> WorkerState | None:
    change = parse_change(value)
    return WorkerState.from_change(change) if change else None
