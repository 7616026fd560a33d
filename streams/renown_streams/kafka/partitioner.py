"""Kafka's default partitioner, for a whole batch of keys."""

from itertools import repeat

import numpy as np
from murmurhash2 import murmurhash2

from renown_models.arrays import Ints
from renown_streams.native.byte_column import ByteColumn

_MURMUR2_SEED = 0x9747B28C


def compute_partitions(keys: ByteColumn, partition_count: int) -> Ints:
    """Return the partition of each of `keys` in a topic with `partition_count` partitions."""
    # aiokafka's own murmur2 is pure Python, and would take an eighth of the updater's time.
    distinct, inverse = keys.find_distinct()
    hashes = np.fromiter(
        map(murmurhash2, distinct.to_bytes_list(), repeat(_MURMUR2_SEED)), np.int64
    )
    partition: Ints = (hashes & 0x7FFFFFFF) % partition_count
    return partition[inverse]
