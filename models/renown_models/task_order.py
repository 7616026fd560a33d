"""The order in which tasks are folded: by time, and then by id with digits in numeric order."""

from typing import NamedTuple, Protocol

import numpy as np

from renown_models.arrays import Blobs, Bytes, Flags, Ints
from renown_models.compiled import inlined, kernel

_ZERO, _NINE = b"09"


class TaskIds(Protocol):
    """Id i is `data[first[i]:end[i]]`."""

    @property
    def data(self) -> Bytes: ...
    @property
    def first(self) -> Ints: ...
    @property
    def end(self) -> Ints: ...


class _BlobIds(NamedTuple):
    data: Bytes
    first: Ints
    end: Ints


def compute_time_order(at: Ints, task_ids: Blobs) -> Ints:
    """Return the stable sort order of the tasks with the times `at` and `task_ids`."""
    order = at.argsort(kind="stable")
    ids = _BlobIds(task_ids.data, task_ids.start[:-1], task_ids.start[1:])
    sort_groups(at, ids, order, np.array([0, len(at)]), np.empty_like(order))
    return order


def are_ids_before(a: TaskIds, b: TaskIds) -> Flags:
    """Return whether each id of `a` is before that of `b`."""
    is_before = np.empty(len(a.first), np.bool_)
    _fill_comparisons(a, b, is_before)
    return is_before


@kernel
def sort_groups(at: Ints, task_ids: TaskIds, rows: Ints, start: Ints, scratch: Ints) -> None:
    """Sort each group `rows[start[g]:start[g + 1]]` in place by `at` and `task_ids`.

    `scratch` is as long as the largest group.
    """
    for group in range(len(start) - 1):
        _sort_rows(at, task_ids, rows[start[group] : start[group + 1]], scratch)


@kernel
def _fill_comparisons(a: TaskIds, b: TaskIds, is_before: Flags) -> None:
    for row in range(len(is_before)):
        is_before[row] = _compare_ids(a, row, b, row) < 0


@inlined
def _compare_ids(a_ids: TaskIds, a_row: int, b_ids: TaskIds, b_row: int) -> int:
    """Return a negative number if the first id is before the second, as `t9` is before `t10`.

    Ids that differ only in leading zeros are ordered by the first run of digits that differs.
    """
    a = a_ids.data[a_ids.first[a_row] : a_ids.end[a_row]]
    b = b_ids.data[b_ids.first[b_row] : b_ids.end[b_row]]
    i = j = zeros_sign = 0
    while i < len(a) and j < len(b):
        if not (_is_digit(a, i) and _is_digit(b, j)):
            if a[i] != b[j]:
                return -1 if a[i] < b[j] else 1
            i += 1
            j += 1
            continue
        a_first, a_end = _locate_number(a, i)
        b_first, b_end = _locate_number(b, j)
        if a_end - a_first != b_end - b_first:
            return (a_end - a_first) - (b_end - b_first)
        for offset in range(a_end - a_first):
            if a[a_first + offset] != b[b_first + offset]:
                return -1 if a[a_first + offset] < b[b_first + offset] else 1
        zeros_sign = zeros_sign or (b_first - j) - (a_first - i)
        i, j = a_end, b_end
    return (len(a) - i) - (len(b) - j) or zeros_sign


@inlined
def _locate_number(text: Bytes, first: int) -> tuple[int, int]:
    """Return the bounds of the run of digits at `first`, without its leading zeros."""
    while first < len(text) and text[first] == _ZERO:
        first += 1
    end = first
    while end < len(text) and _is_digit(text, end):
        end += 1
    return first, end


@inlined
def _is_digit(text: Bytes, index: int) -> bool:
    return bool(_ZERO <= text[index] <= _NINE)


@inlined
def _sort_rows(at: Ints, task_ids: TaskIds, rows: Ints, scratch: Ints) -> None:
    """This is a stable merge sort that skips sorted ranges."""
    width = 1
    while width < len(rows):
        for middle in range(width, len(rows), 2 * width):
            if not _is_before(at, task_ids, rows[middle], rows[middle - 1]):
                continue
            first = middle - width
            end = min(middle + width, len(rows))
            for i in range(width):
                scratch[i] = rows[first + i]
            left, right = 0, middle
            while left < width:
                if right < end and _is_before(at, task_ids, rows[right], scratch[left]):
                    rows[first] = rows[right]
                    right += 1
                else:
                    rows[first] = scratch[left]
                    left += 1
                first += 1
        width *= 2


@inlined
def _is_before(at: Ints, task_ids: TaskIds, a: int, b: int) -> bool:
    if at[a] != at[b]:
        return bool(at[a] < at[b])
    return _compare_ids(task_ids, a, task_ids, b) < 0
