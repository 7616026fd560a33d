"""A store's set of redactions: one value on each shard, and its digest in the shard's metadata.

The value is the digest, which is also its stamp, and then the sorted keys.
"""

from hashlib import sha256
from typing import Any

import numpy as np

from renown_models.errors import RenownError
from renown_streams.events.redactions import NO_REDACTIONS, REDACTION_BYTES, Redactions
from renown_streams.native.byte_column import ByteColumn
from renown_streams.store.base import WRITE_UNIT_DTYPE, Store
from renown_streams.store.shard_metadata import REDACTIONS_KEY, ShardMetadata

_KEYS = np.array([b"redactions"])
_DIGEST_BYTES = 8


def read_redactions(store: Store, shards: list[ShardMetadata]) -> Redactions:
    """Return the union of the sets on the `shards` of `store`, which may have grown since."""
    by_digest = {
        s.redactions_digest: index for index, s in enumerate(shards) if s.redactions_digest
    }
    if not by_digest:
        return NO_REDACTIONS
    keys = []
    for _, [value] in store.read(dict.fromkeys(by_digest.values(), _KEYS), REDACTIONS_KEY).values():
        if value[:_DIGEST_BYTES] != _compute_digest(value[_DIGEST_BYTES:]):
            raise RenownError(
                f"the set of erased employers and texts in the store {store.name} is damaged: "
                "restore a backup, or rebuild the store"
            )
        starts = range(_DIGEST_BYTES, len(value), REDACTION_BYTES)
        keys += [value[start : start + REDACTION_BYTES] for start in starts]
    return Redactions(keys)


def build_redaction_writes(
    redactions: Redactions, shards: list[ShardMetadata]
) -> dict[int, dict[str, Any]]:
    """Return the `Commit` attributes that store `redactions`, for each of `shards` that differs."""
    if not redactions:
        return {}
    data = b"".join(sorted(redactions.keys))
    digest = _compute_digest(data)
    values = ByteColumn.from_bytes([digest + data])
    return {
        index: {
            "units": np.array([(_get_stamp(shard), 1, 0)], WRITE_UNIT_DTYPE).tobytes(),
            "keys": _KEYS,
            "values": values,
            "set_values": {REDACTIONS_KEY: digest.hex()},
            "purge_old_pages": True,  # so that a full store accepts it
        }
        for index, shard in enumerate(shards)
        if shard.redactions_digest != digest.hex()
    }


def _get_stamp(shard: ShardMetadata) -> int:
    return int.from_bytes(bytes.fromhex(shard.redactions_digest), "little", signed=True)


def _compute_digest(data: bytes) -> bytes:
    return sha256(data).digest()[:_DIGEST_BYTES]
