"""Publishing the outbox to Kafka: in order, at least once, and no change after a tombstone."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from renown_streams.engine.repair import hash_worker_ids
from renown_streams.events.messages import Messages
from renown_streams.kafka.interface import Broker, Offsets, Partition
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader
from renown_streams.native.byte_column import ByteColumn, split_by_weight
from renown_streams.store.base import Store
from renown_streams.store.outbox import OutboxEntry, list_outbox_entries
from renown_streams.store.shard_metadata import read_shards
from renown_streams.updater.control_topic import ControlTopic

# Above these limits the updater waits, which bounds its memory while the broker is slow.
MAX_UNSENT_BYTES = 32 * 1024 * 1024
MAX_UNSENT_BATCHES = 64
# Parts are joined up to this size to save round trips. Larger ones are sent without a copy.
_JOINED_BYTES = 1024 * 1024


@dataclass
class ChangeBatch:
    """One batch's messages, their outbox entries, and the input offsets that they cover."""

    messages: list[Messages]
    outbox: list[OutboxEntry]
    erasure_count: int  # the store's erasure count before the commit
    offsets: Offsets = field(default_factory=dict)
    is_adopted: bool = False  # from another writer, so later changes may have been sent

    @property
    def size(self) -> int:
        return sum(len(messages.values.data) for messages in self.messages)


class Publisher:
    """Sends changes from `store` to `topic`, and records erasures in `control` first.

    `published` has, for each input partition, the offset below which all changes are acknowledged.
    """

    def __init__(self, broker: Broker, topic: str, store: Store, control: ControlTopic) -> None:
        self._broker = broker
        self._topic = topic
        self._store = store
        self._control = control
        self.published: Offsets = {}
        self._ordered_count = 0
        self._unsent: list[ChangeBatch] = []
        self._sent: list[ChangeBatch] = []
        self._unclaimed: set[OutboxEntry] = set()
        self._added = asyncio.Event()
        self._send_lock = asyncio.Lock()
        self._clear_lock = asyncio.Lock()

    @property
    def unsent_count(self) -> int:
        return sum(messages.keys.size for batch in self._unsent for messages in batch.messages)

    async def restart(self, offsets: Offsets) -> None:
        """Send the whole outbox, and set `published` to the store's checkpoints, `offsets`.

        An earlier session's unsent changes are sent only if the store still has them. They may have
        been partly sent, so they are still checked for erasures.
        """
        self._sent += [
            ChangeBatch(batch.messages, [], batch.erasure_count) for batch in self._unsent
        ]
        self._unsent = []
        await self.clear_sent()
        await self.recover_outbox_entries(immediately=True)
        await self.flush()
        self.published = dict(offsets)

    def enqueue(self, changes: ChangeBatch) -> None:
        """Queue `changes` to be sent."""
        self._unsent.append(changes)
        self._added.set()

    async def wait_for_capacity(self) -> None:
        """Flush until the queue is within its limits."""
        while (
            len(self._unsent) > MAX_UNSENT_BATCHES
            or sum(c.size for c in self._unsent) > MAX_UNSENT_BYTES
        ):
            await self.flush()

    async def run(self) -> None:
        """Send queued changes until cancelled."""
        while True:
            await self._added.wait()
            self._added.clear()
            await self.flush()

    async def flush(self) -> None:
        """Return when the broker has acknowledged every queued change."""
        async with self._send_lock:
            batches = list(self._unsent)
            parts = [messages for batch in batches for messages in batch.messages]
            sizes = np.array([len(messages.values.data) for messages in parts], np.int64)
            for indices in split_by_weight(sizes, _JOINED_BYTES):
                await self._send(Messages.concatenate([parts[index] for index in indices]))
            del self._unsent[: len(batches)]
            self._sent += [batch for batch in batches if batch.outbox or batch.messages]
            for batch in batches:
                self.published.update(batch.offsets)
                if not batch.is_adopted:
                    self._ordered_count += sum(messages.keys.size for messages in batch.messages)

    async def count_other_records(self, partitions: list[Partition]) -> tuple[Offsets, int]:
        """Return the end offsets of `partitions`, and a counter of the records below them.

        The counter excludes the records that this publisher has sent in the order of their commits.
        """
        async with self._send_lock:
            end = await self._broker.get_end_offsets(partitions)
            return end, sum(end.values()) - self._ordered_count

    async def clear_sent(self) -> None:
        """Delete the acknowledged changes from the outbox."""
        async with self._clear_lock:
            batches = list(self._sent)
            if not batches:
                return
            erasure_count = await asyncio.to_thread(self._read_erasure_count)
            await self._resend_tombstones([b for b in batches if b.erasure_count != erasure_count])
            names = defaultdict(list)
            for shard, name in (entry for batch in batches for entry in batch.outbox):
                names[shard].append(name)
            for shard, entries in names.items():
                await asyncio.to_thread(self._store.clear_outbox, shard, entries)
            del self._sent[: len(batches)]

    async def recover_outbox_entries(self, *, immediately: bool = False) -> None:
        """Queue other writers' entries that were also listed last time, or all if `immediately`."""
        entries = await asyncio.to_thread(list_outbox_entries, self._store)
        claimed = {entry for batch in self._unsent + self._sent for entry in batch.outbox}
        unclaimed = [entry for entry in entries if entry not in claimed]
        orphaned = [entry for entry in unclaimed if immediately or entry in self._unclaimed]
        self._unclaimed = set(unclaimed)
        for entry in orphaned:
            await self.wait_for_capacity()
            self.enqueue(await asyncio.to_thread(self._load_orphaned_entry, entry))

    async def _send(self, messages: Messages) -> None:
        erased = messages.keys.take(messages.values.lengths == 0)
        if erased.size:
            await self._control.record_erasures(hash_worker_ids(erased.to_texts()))
        await self._control.detector.send(self._topic, messages)

    async def _resend_tombstones(self, batches: list[ChangeBatch]) -> None:
        """Resend the tombstones of workers erased by another updater while `batches` were sent."""
        parts = [messages for batch in batches for messages in batch.messages]
        if not parts:
            return
        sent = Messages.concatenate(parts)
        last_lengths = dict(
            zip(sent.keys.to_bytes_list(), sent.values.lengths.tolist(), strict=True)
        )
        workers = ByteColumn.from_bytes(
            [worker for worker, length in last_lengths.items() if length]
        )
        erased = workers.take(await asyncio.to_thread(self._are_erased, workers))
        if erased.size:
            await self._send(Messages.create_tombstones(erased))

    def _load_orphaned_entry(self, entry: OutboxEntry) -> ChangeBatch:
        """Load `entry`, without the scores of workers who have since been erased."""
        erasure_count = self._read_erasure_count()
        messages = Messages.from_outbox(self._store.read_outbox_entry(*entry))
        tombstoned = set(messages.keys.take(messages.values.lengths == 0).to_bytes_list())
        is_erasure_message = [
            key in tombstoned and (not value or b',"cause":"erased",' in value)
            for key, value in zip(
                messages.keys.to_bytes_list(), messages.values.to_bytes_list(), strict=True
            )
        ]
        is_erased = self._are_erased(messages.keys)
        retained_rows = np.flatnonzero(~is_erased | np.array(is_erasure_message, np.bool_))
        return ChangeBatch(
            [messages.take(retained_rows)] if len(retained_rows) else [],
            [entry],
            erasure_count,
            is_adopted=True,
        )

    def _are_erased(self, workers: ByteColumn) -> np.ndarray:
        distinct, index = workers.find_distinct()
        erased: np.ndarray = LoadedWorkers(ShardedReader(self._store), distinct).heads.fixed[
            "erased"
        ]
        return erased[index]

    def _read_erasure_count(self) -> int:
        return sum(shard.erasure_count for shard in read_shards(self._store))
