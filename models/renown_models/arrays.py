"""Array type aliases, and ragged arrays stored as flat values with start offsets."""

from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]


def compute_offsets(lengths: Ints) -> Ints:
    """Return the start offset of each item with these `lengths`, followed by the total length."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:], dtype=np.int64)
    return starts


def concatenate_ranges(first: Ints, lengths: Ints) -> Ints:
    """Return the concatenation of `arange(first[i], first[i] + lengths[i])` over all i."""
    starts = compute_offsets(lengths)
    indices: Ints = np.arange(starts[-1]) + (first - starts[:-1]).repeat(lengths)
    return indices


def select_ragged_rows(starts: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Select `rows` of the ragged array with offsets `starts`.

    Return the offsets of the selection, and the indices of its values in the original array.
    """
    lengths = starts[rows + 1] - starts[rows]
    return compute_offsets(lengths), concatenate_ranges(starts[rows], lengths)


class Blobs(NamedTuple):
    """A list of byte strings that kernels can read: item i is `data[start[i]:start[i + 1]]`."""

    start: Ints
    data: Bytes

    @staticmethod
    def from_bytes(items: Sequence[bytes]) -> Blobs:
        """Pack `items` into one buffer."""
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        # Always writable: numba would compile each kernel again for a read-only array.
        return Blobs(compute_offsets(lengths), np.frombuffer(bytearray().join(items), np.uint8))

    @staticmethod
    def from_texts(items: Sequence[str]) -> Blobs:
        """Pack `items` into one buffer, encoded as UTF-8."""
        joined = "".join(items)
        if not joined.isascii():
            return Blobs.from_bytes([item.encode() for item in items])
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return Blobs(compute_offsets(lengths), np.frombuffer(bytearray(joined, "ascii"), np.uint8))

    @staticmethod
    def create_empty(count: int) -> Blobs:
        """Return `count` empty byte strings."""
        return Blobs(np.zeros(count + 1, np.int64), np.empty(0, np.uint8))

    def to_bytes_list(self) -> list[bytes]:
        """Return the items as `bytes`."""
        read = BytesIO(self.data[self.start[0] : self.start[-1]].tobytes()).read
        return list(map(read, (self.start[1:] - self.start[:-1]).tolist()))

    def to_texts(self) -> list[str]:
        """Return the items, decoded as UTF-8."""
        return list(map(bytes.decode, self.to_bytes_list()))
