"""Integer codes for names, so that kernels can compare categories, skills, employers and words."""

from collections.abc import Sequence

import numpy as np

from renown_models.arrays import Blobs, Bytes, Ints
from renown_models.compiled import kernel

NO_NAME = 0


@kernel
def hash_integer(value: int) -> int:
    """Hash `value` to a non-negative integer with the SplitMix64 finalizer."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1)))


@kernel
def hash_name(name: Bytes) -> int:
    """Hash `name` to at most 52 bits, which a float holds exactly.

    Only an empty name gives NO_NAME. Stored states and model files hold these codes, so the
    function can never change.
    """
    if len(name) == 0:
        return NO_NAME
    bits = np.uint64(0xCBF29CE484222325)
    for byte in name:
        bits = (bits ^ np.uint64(byte)) * np.uint64(0x100000001B3)
    return max(hash_integer(int(np.int64(bits))) >> 11, 1)


@kernel
def find_sorted_index(sorted_codes: Ints, code: int) -> int:
    """Return the index of `code` in `sorted_codes`, or -1 if it is absent."""
    low = 0
    count = len(sorted_codes)
    while count > 1:
        half = count >> 1
        low += half * (sorted_codes[low + half] <= code)
        count -= half
    return low if count and sorted_codes[low] == code else -1


@kernel
def _fill_codes(names: Blobs, codes: Ints) -> None:
    for i in range(len(codes)):
        codes[i] = hash_name(names.data[names.start[i] : names.start[i + 1]])


def hash_names(names: Sequence[str]) -> Ints:
    """Return the code of each of `names`."""
    codes = np.empty(len(names), np.int64)
    _fill_codes(Blobs.from_texts(names), codes)
    return codes
