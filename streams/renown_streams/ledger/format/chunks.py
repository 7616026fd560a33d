"""A ledger is its entries concatenated, split into fixed-size chunks and a shorter tail."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Ints, compute_offsets, concatenate_ranges
from renown_streams.native.byte_column import ByteColumn

# With Redis's six bytes of overhead, this fills an allocation of 1 kB exactly.
CHUNK_BYTES = 1018


class Chunks(NamedTuple):
    """`worker`, `number` and `content` are indexed by chunk, and `counts` and `tail` by worker."""

    worker: Ints
    number: Ints
    content: ByteColumn
    counts: Ints
    tail: ByteColumn

    @staticmethod
    def from_ledgers(ledgers: ByteColumn, first_number: Ints) -> Chunks:
        """Split each worker's bytes in `ledgers` into chunks, numbered from `first_number`."""
        counts = ledgers.lengths // CHUNK_BYTES
        worker, number = enumerate_parts(first_number, counts)
        first = ledgers.first[worker] + (number - first_number[worker]) * CHUNK_BYTES
        content = ByteColumn(ledgers.data, first, first + CHUNK_BYTES)
        return Chunks(worker, number, content, counts, ledgers.split(counts * CHUNK_BYTES)[1])

    def compute_checksums(self) -> Ints:
        """Return each worker's checksum. It is a sum, so appending a chunk reads no other."""
        cumulative = compute_offsets(self.content.compute_checksums() * (2 * self.number + 1))
        return np.diff(cumulative[compute_offsets(self.counts)])


def enumerate_parts(first_number: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Return the worker and number of `counts[w]` chunks or pages from `first_number[w]` up."""
    return np.arange(len(counts)).repeat(counts), concatenate_ranges(first_number, counts)
