"""Columns of byte strings, so that a batch is sliced and joined with no object for each event."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from renown_models.arrays import Blobs, Bytes, Flags, Ints, compute_offsets
from renown_models.compiled import inlined, kernel
from renown_models.names import hash_name
from renown_streams.native.intrinsics import copy_bytes, load_int64

Records = NDArray[Any]

_NO_LENGTHS = np.empty(0, np.int64)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class ByteColumn(NamedTuple):
    """Item i is `data[first[i]:end[i]]`. Items may be in any order, and may overlap."""

    data: Bytes
    first: Ints
    end: Ints

    @staticmethod
    def from_bytes(items: Sequence[bytes]) -> ByteColumn:
        """Copy `items` into a contiguous column."""
        return ByteColumn.from_blobs(Blobs.from_bytes(items))

    @staticmethod
    def from_texts(items: Sequence[str]) -> ByteColumn:
        """Encode `items` as UTF-8 into a contiguous column."""
        return ByteColumn.from_blobs(Blobs.from_texts(items))

    @staticmethod
    def from_blobs(blobs: Blobs) -> ByteColumn:
        """Return a view of `blobs`."""
        return ByteColumn(blobs.data, blobs.start[:-1], blobs.start[1:])

    @staticmethod
    def from_records(records: Records) -> ByteColumn:
        """View the bytes of each element of contiguous `records`, or of each row of a matrix."""
        width = records.itemsize * (records.shape[1] if records.ndim == 2 else 1)
        starts = np.arange(len(records) + 1) * width
        return ByteColumn(records.reshape(-1).view(np.uint8), starts[:-1], starts[1:])

    @staticmethod
    def create_empty(size: int) -> ByteColumn:
        """Return `size` empty items."""
        return ByteColumn(np.empty(0, np.uint8), np.zeros(size, np.int64), np.zeros(size, np.int64))

    @property
    def size(self) -> int:
        """The number of items."""
        return len(self.first)

    @property
    def lengths(self) -> Ints:
        """Each item's length in bytes."""
        return self.end - self.first

    def take(self, rows: Ints | Flags) -> ByteColumn:
        """Select `rows`, by index or by mask, without copying data."""
        return ByteColumn(self.data, self.first[rows], self.end[rows])

    def take_or_empty(self, rows: Ints, mask: Flags) -> ByteColumn:
        """Return `rows` at the true indices of `mask`, and empty items elsewhere."""
        first, end = np.zeros((2, len(mask)), np.int64)
        first[mask] = self.first[rows]
        end[mask] = self.end[rows]
        return ByteColumn(self.data, first, end)

    def keep_where(self, mask: Flags) -> ByteColumn:
        """Empty the items where `mask` is false."""
        return ByteColumn(self.data, self.first, np.where(mask, self.end, self.first))

    def split(self, *lengths: Any) -> list[ByteColumn]:
        """Split each item into leading parts of these `lengths`, and the remainder."""
        parts = []
        first = self.first
        for length in lengths:
            end = first + length
            parts.append(ByteColumn(self.data, first, end))
            first = end
        return [*parts, ByteColumn(self.data, first, self.end)]

    def merge_groups(self, group_start: Ints) -> ByteColumn:
        """Merge the items between each two of `group_start`.

        They must be contiguous from byte 0.
        """
        boundaries = np.concatenate(([0], self.end))[group_start]
        return ByteColumn(self.data, boundaries[:-1], boundaries[1:])

    def to_buffer(self) -> Bytes:
        """Return the items' bytes concatenated, without a copy if they are contiguous."""
        if self.size and (self.first[1:] == self.end[:-1]).all():
            return self.data[self.first[0] : self.end[-1]]
        return concat_rows(self).data

    def to_bytes_list(self) -> list[bytes]:
        """Return the items as bytes."""
        return Blobs(compute_offsets(self.lengths), self.to_buffer()).to_bytes_list()

    def to_texts(self) -> list[str]:
        """Return the items decoded as UTF-8."""
        return list(map(bytes.decode, self.to_bytes_list()))

    def to_records(self, layout: np.dtype[Any]) -> Records:
        """Copy each item's leading bytes into a record of `layout`, padded with zeros."""
        records = np.zeros(self.size, layout)
        leading = self._replace(end=np.minimum(self.end, self.first + layout.itemsize))
        _scatter(leading, records.view(np.uint8), np.arange(self.size) * layout.itemsize)
        return records

    def compute_hashes(self) -> Ints:
        """Return each item's hash, as `hash_name` computes it."""
        codes = np.empty(self.size, np.int64)
        _fill_codes(self, codes)
        return codes

    def compute_checksums(self) -> Ints:
        """Return each item's checksum."""
        checksums = np.empty(self.size, np.int64)
        _fill_checksums(self, checksums)
        return checksums

    def compare_with(self, other: ByteColumn) -> Ints:
        """Return a negative, zero or positive number as each item sorts relative to that of
        `other`.
        """
        signs = np.empty(self.size, np.int64)
        _fill_comparisons(self, other, signs)
        return signs

    def equals(self, text: str) -> Flags:
        """Return whether each item equals `text`."""
        is_equal: Flags = self.compare_with(ByteColumn.from_texts([text]).take(0 * self.first)) == 0
        return is_equal

    def find_distinct(self) -> tuple[ByteColumn, Ints]:
        """Return the distinct items in order of first occurrence, and each item's index in them."""
        indices = np.empty(self.size, np.int64)
        first_rows = np.empty(self.size, np.int64)
        table = np.full(compute_table_size(self.size), -1)
        count = _index_distinct_items(self, self.compute_hashes(), table, indices, first_rows)
        return self.take(first_rows[:count]), indices


def concat_rows(*columns: ByteColumn) -> ByteColumn:
    """Concatenate `columns` item by item, into a contiguous column."""
    lengths = columns[0].lengths
    for column in columns[1:]:
        lengths += column.lengths
    starts = compute_offsets(lengths)
    data = np.empty(starts[-1], np.uint8)
    cursor = starts[:-1].copy()
    for column in columns:
        _scatter(column, data, cursor)
    return ByteColumn(data, starts[:-1], starts[1:])


def stack_columns(*columns: ByteColumn) -> ByteColumn:
    """Append `columns` to one another, into a contiguous column."""
    starts = compute_offsets(np.concatenate([_NO_LENGTHS, *(column.lengths for column in columns)]))
    data = np.empty(starts[-1], np.uint8)
    row = 0
    for column in columns:
        _scatter(column, data, starts[row : row + column.size].copy())
        row += column.size
    return ByteColumn(data, starts[:-1], starts[1:])


def group_rows(groups: Ints, count: int) -> tuple[Ints, Ints]:
    """Return the stable sort order of `groups`, which are below `count`, and each group's start."""
    starts = compute_offsets(np.bincount(groups, minlength=count))
    order = np.empty(len(groups), np.int64)
    _fill_group_order(groups, starts[:-1].copy(), order)
    return order, starts


def split_by_weight(weights: Ints, max_weight: int) -> list[Ints]:
    """Split row indices into runs whose `weights` total about `max_weight`, or one heavier row."""
    chunk_index = (weights.cumsum() - weights) // max_weight
    rows = np.arange(len(weights))
    boundaries = [0, *rows[1:][chunk_index[1:] != chunk_index[:-1]].tolist(), len(rows)]
    return [rows[first:end] for first, end in pairwise(boundaries) if end]


@inlined
def compare_bytes(a: Bytes, a_first: int, a_end: int, b: Bytes, b_first: int, b_end: int) -> int:
    """Compare `a[a_first:a_end]` with `b[b_first:b_end]`, as `memcmp` does."""
    common_length = min(a_end - a_first, b_end - b_first)
    i = 0
    while i + 8 <= common_length and load_int64(a, a_first + i) == load_int64(b, b_first + i):
        i += 8
    while i < common_length:
        if a[a_first + i] != b[b_first + i]:
            return -1 if a[a_first + i] < b[b_first + i] else 1
        i += 1
    return (a_end - a_first) - (b_end - b_first)


@inlined
def compare_items(items: ByteColumn, a: int, b: int) -> int:
    """Compare the rows `a` and `b` of `items`."""
    data, first, end = items
    return compare_bytes(data, first[a], end[a], data, first[b], end[b])


@inlined
def compute_table_size(items: int) -> int:
    """Return a power of two that keeps a hash table of `items` entries at most half full."""
    size = 2
    while size < 2 * items:
        size *= 2
    return size


@inlined
def find_slot(items: ByteColumn, codes: Ints, table: Ints, row: int) -> int:
    """Probe `table` for the item at `row` of `items`, whose hashes are `codes`.

    Return the slot of an equal item, or else the free slot (-1) where it belongs.
    """
    slot = codes[row] & (len(table) - 1)
    while table[slot] >= 0:
        if codes[table[slot]] == codes[row] and compare_items(items, table[slot], row) == 0:
            break
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)


@kernel
def _index_distinct_items(
    items: ByteColumn, codes: Ints, table: Ints, indices: Ints, first_rows: Ints
) -> int:
    count = 0
    for row in range(len(codes)):
        slot = find_slot(items, codes, table, row)
        if table[slot] < 0:
            table[slot], first_rows[count], indices[row] = row, row, count
            count += 1
        else:
            indices[row] = indices[table[slot]]
    return count


@kernel
def _fill_group_order(groups: Ints, cursor: Ints, order: Ints) -> None:
    for row in range(len(groups)):
        order[cursor[groups[row]]] = row
        cursor[groups[row]] += 1


@kernel
def _scatter(items: ByteColumn, target: Bytes, cursor: Ints) -> None:
    for i in range(len(cursor)):
        length = items.end[i] - items.first[i]
        if length > 0:
            copy_bytes(target, cursor[i], items.data, items.first[i], length)
            cursor[i] += length


@kernel
def _fill_codes(items: ByteColumn, codes: Ints) -> None:
    for i in range(len(codes)):
        codes[i] = hash_name(items.data[items.first[i] : items.end[i]])


@kernel
def _fill_comparisons(a: ByteColumn, b: ByteColumn, signs: Ints) -> None:
    for i in range(len(signs)):
        signs[i] = compare_bytes(a.data, a.first[i], a.end[i], b.data, b.first[i], b.end[i])


@kernel
def _fill_checksums(items: ByteColumn, checksums: Ints) -> None:
    """Stored values contain these checksums, so this function must never change."""
    for i in range(len(checksums)):
        offset, end = items.first[i], items.end[i]
        total = np.uint64(end - offset)
        weight = np.uint64(1)
        while offset + 8 <= end:
            # Words are mixed independently, so that the CPU can pipeline them.
            bits = (np.uint64(load_int64(items.data, offset)) + weight) * _HASH_MULTIPLIER
            total += (bits ^ (bits >> np.uint64(32))) * _HASH_MULTIPLIER
            weight += _HASH_MULTIPLIER
            offset += 8
        for byte in items.data[offset:end]:
            total = total * _HASH_MULTIPLIER + np.uint64(byte)
        checksums[i] = np.int64(total)
