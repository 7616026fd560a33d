"""A view of a store in which further workers, employers and texts are erased."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from renown_streams.events.redactions import NO_REDACTIONS
from renown_streams.ledger.format.heads import Heads
from renown_streams.outage import OutageError
from renown_streams.store.base import RawShardMetadata, Store
from renown_streams.store.keys import HEAD_PREFIX, KEY_HASH_DIGITS, Keys


class ErasureFilter:
    """A `Store` that reads `store`, with an erased head for each worker given to `add_hashes`.

    Every query reaches a worker through their head. `redactions` apply to the ledgers that a
    `ShardedReader` loads. While `outage` is set, every read raises.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._erased_keys: set[bytes] = set()
        self.outage = ""
        self.redactions = NO_REDACTIONS
        heads = Heads.unpack([b""], np.array([HEAD_PREFIX]))
        heads.fixed["erased"] = True
        [self._erased_head] = heads.pack(stamp=1).to_bytes_list()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def add_hashes(self, hashes: Iterable[str]) -> None:
        """Hide the workers with `hashes` from now on."""
        self._erased_keys.update([HEAD_PREFIX + name[:KEY_HASH_DIGITS].encode() for name in hashes])

    def read_raw_metadata(self) -> list[RawShardMetadata]:
        self._raise_during_outage()
        return self._store.read_raw_metadata()

    def read(self, keys: dict[int, Keys], metadata_key: str) -> dict[int, tuple[str, list[bytes]]]:
        return {
            shard: (metadata_value, self._filter_values(keys[shard], values))
            for shard, (metadata_value, values) in self._store.read(keys, metadata_key).items()
        }

    def scan(self, shard: int, prefix: bytes) -> Iterator[tuple[Keys, list[bytes]]]:
        for keys, values in self._store.scan(shard, prefix):
            yield keys, self._filter_values(keys, values)

    def _raise_during_outage(self) -> None:
        if self.outage:
            raise OutageError(self.outage)

    def _filter_values(self, keys: Keys, values: list[bytes]) -> list[bytes]:
        self._raise_during_outage()
        if not self._erased_keys:
            return values
        pairs = zip(keys.tolist(), values, strict=True)
        return [self._erased_head if key in self._erased_keys else value for key, value in pairs]
