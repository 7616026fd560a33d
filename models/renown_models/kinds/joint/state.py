"""The layout of a state: a HEADER, COMPETENCY entries sorted by tag, then EMPLOYER entries."""

from typing import Any

import numpy as np

from renown_models.arrays import Floats
from renown_models.compiled import inlined
from renown_models.intrinsics import move_floats, view_record

# A structured array, or one element of it. Kernels access its fields in place, as attributes.
type Record = Any

MAX_COMPETENCIES = 4096
MAX_EMPLOYERS = 64

# The sums of ratings are kept in two views: with job sizes compared within the career alone, and
# also with the market's. Each view has a lifetime, a slow and a fast term.
CAREER, MARKET = range(2)
HEADER = np.dtype(
    [(name, "f8") for name in ("day", "score", "low", "variance_ratio", "evidence")]
    + [(name, "f8") for name in ("slump_probability", "failure_sum", "log_amount", "paid_weight")]
    + [(name, "f8") for name in ("base", "new_category_share", "base_weight", "group_size")]
    + [(name, "f8") for name in ("group_sum", "group_weight", "private_sum", "private_weight")]
    + [("sums", "f8", (2, 3)), ("weights", "f8", (2, 3)), ("competency_count", "i8")]
    + [("currency", "f8")]  # the code of the worker's first, which `log_amount` is in
)
_COMPETENCY_FIELDS = ("mean", "evidence", "market_evidence", "score_offset", "low_offset")
_EMPLOYER_FIELDS = ("weight", "mean", "movement", "movement_day", "group_share")
COMPETENCY = np.dtype([("tag", "u4"), *((name, "f4") for name in _COMPETENCY_FIELDS)])
EMPLOYER = np.dtype([("tag", "u4"), *((name, "f4") for name in _EMPLOYER_FIELDS)])

# Sizes in floats. During a step there can be one employer entry more than the maximum.
HEADER_SIZE = HEADER.itemsize // 8
ENTRY_SIZE = COMPETENCY.itemsize // 8
MAX_STATE_SIZE = HEADER_SIZE + ENTRY_SIZE * (MAX_COMPETENCIES + MAX_EMPLOYERS + 1)


@inlined
def get_header(state: Floats) -> Record:
    return view_record(state, 0, HEADER)


@inlined
def get_competency(state: Floats, index: int) -> Record:
    return view_record(state, HEADER_SIZE + ENTRY_SIZE * index, COMPETENCY)


@inlined
def get_employer(state: Floats, end: int) -> Record:
    """Return the employer entry that ends at `end`. The most recent one ends the state."""
    return view_record(state, end - ENTRY_SIZE, EMPLOYER)


@inlined
def list_employer_ends(state: Floats, size: int) -> range:
    first_end = HEADER_SIZE + ENTRY_SIZE * (get_header(state).competency_count + 1)
    return range(first_end, size + 1, ENTRY_SIZE)


@inlined
def find_competency(state: Floats, key: int) -> tuple[int, bool]:
    """Return the index at which the entry of `key` is or belongs, and whether it is there."""
    index, count, tag = 0, get_header(state).competency_count, np.uint32(key)
    if count == 0:
        return 0, False
    while count > 1:
        index += (count >> 1) * (get_competency(state, index + (count >> 1)).tag <= tag)
        count -= count >> 1
    found_tag = get_competency(state, index).tag
    return index + (found_tag < tag), found_tag == tag


@inlined
def insert_competency(state: Floats, size: int, index: int, key: int) -> tuple[int, int]:
    """Add a zeroed entry, evicting the least rated if full. Return its index and the new size."""
    header = get_header(state)
    if header.competency_count == MAX_COMPETENCIES:
        entries = state[HEADER_SIZE:][: ENTRY_SIZE * MAX_COMPETENCIES].view(COMPETENCY)
        evicted = entries.evidence.argmin()  # type: ignore[attr-defined]
        size = _remove_entry(state, size, HEADER_SIZE + ENTRY_SIZE * (evicted + 1))
        header.competency_count -= 1
        index -= evicted < index
    start = HEADER_SIZE + ENTRY_SIZE * index
    move_floats(state, start + ENTRY_SIZE, start, size - start)
    state[start] = state[start + 1] = state[start + 2] = 0.0
    get_competency(state, index).tag = key
    header.competency_count += 1
    return index, size + ENTRY_SIZE


@inlined
def promote_employer(state: Floats, size: int, code: int) -> int:
    """Make the entry of employer `code` the last one, and return the state's size.

    The entry is zeroed if the employer is new or has no id. A full table evicts its first.
    """
    state[size] = state[size + 1] = state[size + 2] = 0.0
    get_employer(state, size + ENTRY_SIZE).tag = code
    ends = list_employer_ends(state, size)
    for end in ends:
        if get_employer(state, end).tag == np.uint32(code):
            move_floats(state, size, end - ENTRY_SIZE, ENTRY_SIZE if code else 0)
            return _remove_entry(state, size + ENTRY_SIZE, end)
    size += ENTRY_SIZE
    return _remove_entry(state, size, ends.start) if len(ends) == MAX_EMPLOYERS else size


@inlined
def _remove_entry(state: Floats, size: int, end: int) -> int:
    move_floats(state, end - ENTRY_SIZE, end, size - end)
    return size - ENTRY_SIZE
