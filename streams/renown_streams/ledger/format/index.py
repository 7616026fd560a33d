"""The index of a worker's task ids, which shows that a task is new without reading the ledger.

It holds a four-byte fingerprint of each id. A short index is in the head. A long one is partitioned
into pages by hash, so that an update reads one page regardless of the number of tasks. A lookup can
give a false positive, so a match is checked against the ledger.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_models.compiled import kernel
from renown_streams.native.byte_column import ByteColumn, concat_rows, group_rows

IDS_PER_PAGE = 256
_CHECKSUM = np.dtype("<i8")
_PAGE_BITS = 24


class Pages(NamedTuple):
    """Index pages, sorted by `page_id`."""

    page_id: Ints
    fingerprints: ByteColumn

    @staticmethod
    def unpack(page_ids: Ints, values: list[bytes]) -> tuple[Pages, Flags]:
        """Deserialize the `values` of `page_ids`. Also return which pages pass their checksum."""
        packed = ByteColumn.from_bytes(values)
        is_present = packed.lengths > _CHECKSUM.itemsize
        fingerprints = packed.keep_where(is_present).split(_CHECKSUM.itemsize * is_present)[1]
        is_intact = is_present & (fingerprints.compute_checksums() == packed.to_records(_CHECKSUM))
        return Pages(page_ids, fingerprints.keep_where(is_intact)), is_intact

    def pack(self) -> ByteColumn:
        """Serialize each page, with its checksum."""
        return concat_rows(
            ByteColumn.from_records(self.fingerprints.compute_checksums()), self.fingerprints
        )


def count_pages(entry_counts: Ints) -> Ints:
    """Return a power of two for each of `entry_counts`, or 0 if the index fits in the head."""
    _, exponent = np.frexp(np.maximum(entry_counts - 1, 0) // IDS_PER_PAGE)
    return np.where(entry_counts > IDS_PER_PAGE, 1 << exponent.astype(np.int64), 0)


def compute_page_ids(worker: Ints, hashes: Ints, page_counts: Ints) -> Ints:
    """Combine each `worker` with the page, out of `page_counts`, of each task id in `hashes`."""
    return (worker << _PAGE_BITS) | ((hashes >> 32) & (page_counts - 1))


def split_page_ids(page_ids: Ints) -> tuple[Ints, Ints]:
    """Return the worker and the page number of each of `page_ids`."""
    return page_ids >> _PAGE_BITS, page_ids & ((1 << _PAGE_BITS) - 1)


def append_fingerprints(fingerprints: ByteColumn, rows: Ints, hashes: Ints) -> ByteColumn:
    """Append the fingerprint of each `hashes[i]` to the list `fingerprints[rows[i]]`."""
    order, starts = group_rows(rows, fingerprints.size)
    appended = ByteColumn.from_records(hashes[order].astype("<u4")).merge_groups(starts)
    return concat_rows(fingerprints, appended)


def match_fingerprints(fingerprints: ByteColumn, rows: Ints, hashes: Ints) -> Flags:
    """Return whether the fingerprint of each `hashes[i]` is in the list `fingerprints[rows[i]]`."""
    aligned = concat_rows(fingerprints)
    has_match = np.empty(len(hashes), np.bool_)
    first, end = aligned.first[rows] // 4, aligned.end[rows] // 4
    _fill_matches(aligned.data.view("<u4"), first, end, hashes.astype("<u4"), has_match)
    return has_match


@kernel
def _fill_matches(
    fingerprints: Ints, first: Ints, end: Ints, targets: Ints, has_match: Flags
) -> None:
    for i in range(len(targets)):
        candidates = fingerprints[first[i] : end[i]]
        is_match = False
        for j in range(len(candidates)):
            is_match |= candidates[j] == targets[i]
        has_match[i] = is_match
