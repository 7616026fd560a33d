"""Values that are written by compare-and-set: heads and join records.

In every format, each starts with `stamp` (of the commit that wrote it), `checksum` (of all
subsequent bytes) and `format`.
"""

from typing import Any

import numpy as np

from renown_models.arrays import Flags
from renown_models.errors import RenownError
from renown_streams.native.byte_column import ByteColumn, Records, concat_rows
from renown_streams.store.keys import Keys

DAMAGE_REMEDY = "It was not modified. Restore the store from a backup, or replay into a new one."

_CHECKSUM_START, _CHECKSUM_END = 8, 16


class DamagedStateError(RenownError):
    """A stored value failed validation. It is never overwritten."""


def pack_values(headers: Records, stamp: int, *parts: ByteColumn) -> ByteColumn:
    """Concatenate each of `headers`, which get `stamp` and a checksum, with its `parts`."""
    headers["stamp"] = stamp
    packed = concat_rows(ByteColumn.from_records(headers), *parts)
    checksums = _get_payloads(packed).compute_checksums()
    offsets = packed.first[:, None] + np.arange(_CHECKSUM_START, _CHECKSUM_END)
    packed.data[offsets] = checksums.view(np.uint8).reshape(-1, 8)
    return packed


def unpack_headers(
    packed: ByteColumn, keys: Keys, layout: np.dtype[Any], max_format: int
) -> Records:
    """Return the `layout` of the `packed` values of `keys`, with zeros for an empty value.

    Raises:
        DamagedStateError: If a value fails its checksum, or is newer than `max_format`.
    """
    headers = packed.to_records(layout)
    is_intact = _get_payloads(packed).compute_checksums() == headers["checksum"]
    is_supported = (headers["format"] >= 1) & (headers["format"] <= max_format)
    for row in np.flatnonzero((packed.lengths > 0) & ~(is_intact & is_supported)):
        key = keys[row].decode()
        value_format = headers["format"][row]
        if is_intact[row] and value_format > max_format:
            raise DamagedStateError(f"the state {key} has format {value_format}: upgrade Renown")
        raise DamagedStateError(
            f"the state {key} is damaged, or has a newer format. {DAMAGE_REMEDY}"
        )
    return headers


def find_changed_values(old: ByteColumn, new: ByteColumn) -> Flags:
    """Return which values of `new` differ from those of `old` in more than their stamp."""
    return _get_payloads(old).compare_with(_get_payloads(new)).astype(np.bool_)


def _get_payloads(packed: ByteColumn) -> ByteColumn:
    return packed.split(np.minimum(packed.lengths, _CHECKSUM_END))[1]
