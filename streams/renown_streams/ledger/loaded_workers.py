"""Reading the minimum that a batch needs: heads, then index pages, then ledgers."""

from itertools import pairwise
from typing import Protocol

import numpy as np

from renown_models.arrays import Flags, Ints, compute_offsets
from renown_models.policy import NO_POLICY, Policy
from renown_models.task_order import are_ids_before
from renown_streams.events.entries import split_entries
from renown_streams.events.redactions import Redactions
from renown_streams.ledger.format import index
from renown_streams.ledger.format.checked_values import DAMAGE_REMEDY, DamagedStateError
from renown_streams.ledger.format.chunks import Chunks, enumerate_parts
from renown_streams.ledger.format.heads import Heads
from renown_streams.ledger.ledgers import Ledgers, resolve_ledgers
from renown_streams.ledger.redaction import redact_entries
from renown_streams.native.byte_column import ByteColumn, concat_rows
from renown_streams.store.keys import CHUNK_PREFIX, INDEX_PAGE_PREFIX, Keys, WorkerAddresses


class ReadFunction(Protocol):
    """Reads from a store, which may lack `redactions`."""

    redactions: Redactions

    def __call__(self, keys: Keys, shard_hashes: Ints) -> list[bytes]:
        """Return the values of `keys`, or b"" if missing. One shard's keys are read in order."""


class LoadedWorkers:
    """The values of `worker_ids` that `read` has fetched, initially only their heads.

    `is_loaded` marks the workers whose whole ledger is in `chunk_data` and their head's tail.
    """

    def __init__(self, read: ReadFunction, worker_ids: ByteColumn) -> None:
        self._read = read
        self.worker_ids = worker_ids
        self.addresses = WorkerAddresses.from_worker_ids(worker_ids)
        self._head_keys = self.addresses.get_head_keys(np.arange(worker_ids.size))
        self._head_values = read(self._head_keys, self.addresses.shard_hash)
        self.heads = Heads.unpack(self._head_values, self._head_keys)
        self.is_loaded = np.zeros(worker_ids.size, np.bool_)
        self.pages = index.Pages(np.empty(0, np.int64), ByteColumn.from_bytes([]))
        self.chunk_data = self.heads.tail.keep_where(self.is_loaded)

    @staticmethod
    def from_ids(read: ReadFunction, worker_ids: list[str]) -> LoadedWorkers:
        """Fetch the heads of `worker_ids` with `read`."""
        return LoadedWorkers(read, ByteColumn.from_texts(worker_ids))

    @property
    def heads_with_ids(self) -> Heads:
        """The heads with the requested ids, which the head of an unknown worker lacks."""
        return self.heads._replace(worker_id=self.worker_ids)

    def find_appendable_events(self, worker: Ints, at: Ints, task_id: ByteColumn) -> Flags:
        """Return which events are certainly new tasks that sort after every counted task.

        `worker`, `at` and `task_id` are indexed by event.
        """
        hashes = task_id.compute_hashes()
        last_at = self.heads.fixed["last_at"][worker]
        is_appendable: Flags = at > last_at
        ties = np.flatnonzero(at == last_at)
        if len(ties):
            last_tasks = self.heads.last_task.take(worker[ties])
            is_appendable[ties] = are_ids_before(last_tasks, task_id.take(ties))
        is_appendable &= ~index.match_fingerprints(self.heads.fingerprints, worker, hashes)
        page_counts = index.count_pages(self.heads.get_integers("entry_count"))[worker]
        paged = np.flatnonzero(is_appendable & (page_counts > 0))
        if len(paged):
            page_ids = index.compute_page_ids(worker[paged], hashes[paged], page_counts[paged])
            is_appendable[paged] = self._find_unindexed_tasks(page_ids, hashes[paged])
        return is_appendable

    def load_chunks(self, mask: Flags) -> None:
        """Read the ledgers of the workers in `mask`, and any head that has since changed."""
        self.is_loaded = mask
        if not (mask & (self.heads.fixed["chunk_count"] > 0)).any():
            return
        chunk_data = [b""] * len(mask)
        self._read_chunks(mask, chunk_data, with_heads=False)
        while (is_torn := self._find_checksum_mismatches()).any():
            stamps = self.heads.fixed["stamp"]
            self._read_chunks(is_torn, chunk_data, with_heads=True)
            self.heads = Heads.unpack(self._head_values, self._head_keys)
            is_damaged = self._find_checksum_mismatches() & (self.heads.fixed["stamp"] == stamps)
            for worker_id in self.worker_ids.take(is_damaged).to_texts():
                raise DamagedStateError(
                    f"the ledger of worker {worker_id!r} is damaged. {DAMAGE_REMEDY}"
                )

    def get_entries(self) -> tuple[Ints, ByteColumn]:
        """Return the worker of each loaded entry, and the entries, in stored order."""
        counts = self.heads.get_integers("entry_count") * self.is_loaded
        ledgers = concat_rows(self.chunk_data, self.heads.tail.keep_where(self.is_loaded))
        return np.arange(len(counts)).repeat(counts), split_entries(ledgers, counts)

    def load_entries(self) -> tuple[Ints, ByteColumn]:
        """Load every worker's ledger, and return the result of `get_entries`."""
        self.load_chunks(np.ones(self.worker_ids.size, np.bool_))
        worker, packed = self.get_entries()
        return worker, redact_entries(self._read.redactions, self.worker_ids, worker, packed).packed

    def load_ledgers(self, policy: Policy = NO_POLICY) -> Ledgers:
        """Load every worker's ledger, and resolve it under `policy`."""
        return resolve_ledgers(self.worker_ids, *self.load_entries(), policy)

    def _find_unindexed_tasks(self, page_ids: Ints, hashes: Ints) -> Flags:
        distinct_ids, rows = np.unique(page_ids, return_inverse=True)
        worker, number = index.split_page_ids(distinct_ids)
        keys = self.addresses.get_part_keys(INDEX_PAGE_PREFIX, worker, number)
        values = self._read(keys, self.addresses.shard_hash[worker])
        self.pages, is_intact = index.Pages.unpack(distinct_ids, values)
        return is_intact[rows] & ~index.match_fingerprints(self.pages.fingerprints, rows, hashes)

    def _read_chunks(self, mask: Flags, chunk_data: list[bytes], with_heads: bool) -> None:
        workers = np.flatnonzero(mask)
        counts = self.heads.get_integers("chunk_count")[workers]
        rows, number = enumerate_parts(np.zeros_like(counts), counts)
        head_workers = workers if with_heads else workers[:0]
        keys = [
            self.addresses.get_part_keys(CHUNK_PREFIX, workers[rows], number),
            self._head_keys[head_workers],
        ]
        shard_hashes = self.addresses.shard_hash[np.concatenate((workers[rows], head_workers))]
        values = self._read(np.concatenate(keys), shard_hashes)
        bounds = pairwise(compute_offsets(counts).tolist())
        for worker, (first, end) in zip(workers.tolist(), bounds, strict=True):
            chunk_data[worker] = b"".join(values[first:end])
        for worker, head in zip(head_workers.tolist(), values[len(rows) :], strict=True):
            self._head_values[worker] = head
        self.chunk_data = ByteColumn.from_bytes(chunk_data)

    def _find_checksum_mismatches(self) -> Flags:
        chunks = Chunks.from_ledgers(self.chunk_data, np.zeros(self.worker_ids.size, np.int64))
        is_match = chunks.compute_checksums() == self.heads.fixed["chunks_checksum"]
        is_intact: Flags = is_match & (chunks.tail.lengths == 0)
        return self.is_loaded & ~is_intact
