"""The encoding of an outbox entry. Changes are compressed, as they are most of a commit's bytes.

An entry is `_HEADER` followed by the changes as an LZ4 block. commit.lua appends one
`_CONFLICT_RANGE` for each worker whose write conflicted. Format 1 stored uncompressed changes.
"""

from struct import Struct

from cramjam import lz4

from renown_streams.store.base import Store

OutboxEntry = tuple[int, str]  # a shard and the entry's name

_MAGIC = b"z"
_HEADER = Struct("<cI")  # the magic byte and the compressed length
_CONFLICT_RANGE = Struct("<II")


def list_outbox_entries(store: Store) -> list[OutboxEntry]:
    """Return the outbox entries of `store`, the oldest of each shard first."""
    return sorted(
        (shard, name) for shard in range(store.shard_count) for name in store.list_outbox(shard)
    )


def encode_outbox_entry(changes: bytes | memoryview) -> bytes:
    """Return the outbox entry for `changes`."""
    compressed = bytes(lz4.compress_block(changes))
    return _HEADER.pack(_MAGIC, len(compressed)) + compressed


def decode_outbox_entry(entry: bytes) -> bytes:
    """Return the changes in `entry`, without those of workers whose write conflicted."""
    if not entry.startswith(_MAGIC):
        return entry
    end = _HEADER.size + _HEADER.unpack_from(entry)[1]
    changes = bytes(lz4.decompress_block(entry[_HEADER.size : end]))
    parts = []
    start = 0
    for conflict_start, conflict_end in _CONFLICT_RANGE.iter_unpack(entry[end:]):
        parts.append(changes[start:conflict_start])
        start = conflict_end
    return b"".join([*parts, changes[start:]])
