"""Grouping the events of a log of any size by worker, in bounded memory."""

import io
from collections.abc import Iterator
from typing import IO

import numpy as np

from renown_models.arrays import Ints, compute_offsets
from renown_models.files import create_temporary_file
from renown_streams.events.batch import Batch, Events
from renown_streams.native.byte_column import ByteColumn, concat_rows, group_rows, split_by_weight
from renown_streams.store.keys import compute_hash_prefixes

_BUCKET_BITS = 10
BUCKETS = 2**_BUCKET_BITS
_CACHE_SIZE = 2**21
MEMORY_BYTES = 64 * 1024 * 1024
READ_BYTES = 16 * 1024 * 1024

_ROW = np.dtype([("worker_id", "u1"), ("entry", "<u4")])


class Spool:
    """Partitions events into buckets by worker.

    Past MEMORY_BYTES they spill to a temporary file.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] = io.BytesIO()
        # For each call of `add`: its file offset, and where each bucket's rows and bytes start.
        self._segments: list[tuple[int, np.ndarray, np.ndarray]] = []
        self._bucket_bytes = np.zeros(BUCKETS, np.int64)
        self._bucket_cache = np.zeros(_CACHE_SIZE, np.int64)  # id hash and bucket
        self._digest = 0
        self.event_count = 0
        self.has_unnamed_events = False  # with an empty worker id

    @property
    def digest(self) -> str:
        """A hash of the events that is independent of their order and file format."""
        return f"{self._digest % 2**64:016x}"

    def add(self, events: Events) -> None:
        """Append `events`."""
        if not events.entry.size:
            return
        buckets = self._get_buckets(events.worker_id)
        is_unnamed = events.worker_id.lengths == 0
        if is_unnamed.any():
            self.has_unnamed_events = True
            buckets[is_unnamed] = events.entry.take(is_unnamed).compute_checksums() % BUCKETS
        order, row_start = group_rows(buckets, BUCKETS)
        events = events.take(order)
        sizes = np.empty(len(order), _ROW)
        sizes["worker_id"], sizes["entry"] = events.worker_id.lengths, events.entry.lengths
        rows = concat_rows(*events)
        byte_start = compute_offsets(rows.lengths)[row_start]
        self._segments.append((self._file.seek(0, 2), row_start, byte_start))
        self._file.writelines([sizes.view(np.uint8).data, rows.data.data])
        if isinstance(self._file, io.BytesIO) and self._file.tell() > MEMORY_BYTES:
            buffer, self._file = self._file, create_temporary_file()
            self._file.write(buffer.getbuffer())
        self._bucket_bytes += np.diff(byte_start)
        self._digest += int(rows.compute_checksums().sum())
        self.event_count += len(order)

    def read_batches(self) -> Iterator[Batch]:
        """Yield every event, with all of a named worker's events in one batch."""
        for buckets in split_by_weight(self._bucket_bytes, READ_BYTES):
            yield from Batch.from_events(
                self._read_buckets(buckets[0], buckets[-1] + 1)
            ).split_by_size()

    def close(self) -> None:
        """Delete the temporary file."""
        self._file.close()

    def _get_buckets(self, worker_ids: ByteColumn) -> Ints:
        """Buckets follow the store's key order, so that SQLite writes each index page once."""
        codes = worker_ids.compute_hashes()
        cached = self._bucket_cache[codes % _CACHE_SIZE]
        if (is_new := cached >> _BUCKET_BITS != codes).any():
            new_ids, indices = worker_ids.take(is_new).find_distinct()
            cached[is_new] = (
                codes[is_new] << _BUCKET_BITS
                | compute_hash_prefixes(new_ids, _BUCKET_BITS)[indices]
            )
            self._bucket_cache[codes[is_new] % _CACHE_SIZE] = cached[is_new]
        buckets: Ints = cached % BUCKETS
        return buckets

    def _read_buckets(self, first: int, end: int) -> Events:
        sizes, data = bytearray(), bytearray()
        for offset, row_start, byte_start in self._segments:
            self._file.seek(offset + row_start[first] * _ROW.itemsize)
            sizes += self._file.read((row_start[end] - row_start[first]) * _ROW.itemsize)
            self._file.seek(offset + row_start[-1] * _ROW.itemsize + byte_start[first])
            data += self._file.read(byte_start[end] - byte_start[first])
        lengths = np.frombuffer(sizes, _ROW)
        offsets = compute_offsets(lengths["entry"].astype(np.int64) + lengths["worker_id"])
        rows = ByteColumn(np.frombuffer(data, np.uint8), offsets[:-1], offsets[1:])
        return Events(*rows.split(lengths["worker_id"]))
