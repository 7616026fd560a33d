"""Store keys of workers. A key contains a hash of the worker id, never the id itself."""

from hashlib import sha256
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from renown_models.arrays import Ints
from renown_streams.native.byte_column import ByteColumn

Keys = NDArray[np.bytes_]

HEAD_PREFIX = b"w:"
CHUNK_PREFIX = b"l:"
INDEX_PAGE_PREFIX = b"i:"
JOIN_PREFIX = b"j:"  # + the hash of a task id, computed like that of a worker id
KEY_HASH_DIGITS = 32  # hexadecimal digits of a worker's hash in a key
_DIGEST = np.dtype([("name", "V16"), ("shard", "<u4"), ("unused", "V12")])


class WorkerAddresses(NamedTuple):
    """For each worker, the hash in their keys and the hash that selects their shard."""

    key_hash: Keys
    shard_hash: Ints

    @staticmethod
    def from_worker_ids(worker_ids: ByteColumn) -> WorkerAddresses:
        """Compute the addresses of `worker_ids`."""
        digests = np.frombuffer(_compute_digests(worker_ids), _DIGEST)
        key_hashes = _encode_hex(digests["name"].tobytes(), KEY_HASH_DIGITS // 2)
        return WorkerAddresses(key_hashes, digests["shard"].astype(np.int64))

    def get_head_keys(self, workers: Ints) -> Keys:
        """Return the head keys of the workers at the indices `workers`."""
        return np.strings.add(HEAD_PREFIX, self.key_hash[workers])

    def get_part_keys(self, prefix: bytes, workers: Ints, numbers: Ints) -> Keys:
        """Return the keys of chunks or index pages (by `prefix`) `numbers` of `workers`."""
        suffix = _encode_hex(numbers.astype(">u4").tobytes(), 4)
        return np.strings.add(np.strings.add(prefix, self.key_hash[workers]), suffix)


def compute_hash_prefixes(worker_ids: ByteColumn, bits: int) -> Ints:
    """Return the leading `bits` bits of the hash of each of `worker_ids`, as integers."""
    words = np.frombuffer(_compute_digests(worker_ids), ">u8")[::4]
    return np.array(words >> (64 - bits), np.int64)


def _compute_digests(worker_ids: ByteColumn) -> bytes:
    return b"".join([sha256(worker_id).digest() for worker_id in worker_ids.to_bytes_list()])


def _encode_hex(data: bytes, width: int) -> Keys:
    return np.frombuffer(data.hex().encode(), f"S{2 * width}")
