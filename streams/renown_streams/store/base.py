"""The store interface: key-value data, shard metadata, an outbox and one atomic commit.

A store does not interpret workers or models. Operations are atomic within one shard only.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from renown_streams.native.byte_column import ByteColumn
from renown_streams.outage import OutageError
from renown_streams.store.keys import Keys

# One worker's part of a commit: the expected stamp of the head (0 if there is no head), the number
# of keys (the head is the first) and the length of the changes in bytes.
WRITE_UNIT_DTYPE = np.dtype([("stamp", "<i8"), ("keys", "<u4"), ("changes", "<u4")])

# Metadata keys that the store itself updates on every commit.
COMMIT_COUNT_KEY = "commits"
LAST_COMMIT_KEY = "last_commit"


class StoreUnavailableError(OutageError):
    """The store is unreachable or read-only. A commit may or may not have been applied."""


class StoreFullError(StoreUnavailableError):
    """The store has reached its memory limit. It still accepts erasures and metadata updates."""


class RawShardMetadata(NamedTuple):
    """A shard's raw metadata and the id of its server process. See `ShardMetadata`."""

    values: dict[str, str]
    server_id: str


@dataclass
class Commit:
    """An atomic, conditional write to one shard.

    The commit is rejected unless the server id equals `server_id` (if set), the metadata equals
    `expected_values`, and it is no lower than `minimum_values`. Otherwise each of `units` whose
    head is unchanged is written, and its `changes` go to the outbox. The other units are conflicts.
    Then `set_values`, `increments` and `raised_values` are applied to the metadata. `checkpoints`
    are raised only if there was no conflict. `unit_increments` have a number for each unit, and
    those of the written units are added.
    """

    shard: int
    name: str
    server_id: str = ""
    sequence_number: int = 0  # distinguishes commits with the same `name`
    expected_values: dict[str, str] = field(default_factory=dict)
    minimum_values: dict[str, int] = field(default_factory=dict)
    set_values: dict[str, str] = field(default_factory=dict)
    increments: dict[str, int] = field(default_factory=dict)
    raised_values: dict[str, int] = field(default_factory=dict)
    checkpoints: dict[str, int] = field(default_factory=dict)
    unit_increments: dict[str, list[int]] = field(default_factory=dict)
    units: bytes = b""
    keys: Keys = field(default_factory=lambda: np.empty(0, np.bytes_))
    values: ByteColumn = field(default_factory=lambda: ByteColumn.from_bytes([]))
    changes: bytes | memoryview = b""
    # Set for an erasure: the store must also discard old copies of the deleted pages.
    purge_old_pages: bool = False

    @property
    def outbox_name(self) -> str:
        return f"{self.name}.{self.sequence_number}"


class CommitResult(NamedTuple):
    """The shard's total `commit_count`, and the indices of the units that conflicted."""

    commit_count: int
    conflicts: list[int]


class Store(Protocol):
    """Sharded storage. Methods raise `StoreUnavailableError` during an outage."""

    name: str  # the URL or path without credentials, for messages
    shard_count: int

    def read_raw_metadata(self) -> list[RawShardMetadata]:
        """Return the raw metadata and server id of each shard."""

    def read(self, keys: dict[int, Keys], metadata_key: str) -> dict[int, tuple[str, list[bytes]]]:
        """Return, by shard, the value of `metadata_key` and then the values of `keys`.

        Values are read in that order. A missing value is empty.
        """

    def commit(self, commits: list[Commit]) -> list[CommitResult | None]:
        """Apply each of `commits` atomically. The result of a rejected commit is None."""

    def reserve(self, shards: list[int], name: str, timeout: float) -> AbstractContextManager[None]:
        """Block commits to `shards` until the context exits, except commits called `name`.

        The reservation expires after `timeout`, in case its holder crashes or hangs.
        """

    def scan(self, shard: int, prefix: bytes) -> Iterator[tuple[Keys, list[bytes]]]:
        """Yield pages of the keys in `shard` that start with `prefix`, with their values.

        The scan is complete unless it raises. A key may be yielded twice.
        """

    def list_outbox(self, shard: int) -> list[str]:
        """Return the names of the outbox entries of `shard`."""

    def read_outbox_entry(self, shard: int, name: str) -> bytes:
        """Return the changes in the outbox entry `name` of `shard`, as JSON Lines."""

    def clear_outbox(self, shard: int, names: list[str]) -> None:
        """Delete the outbox entries `names` from `shard`."""

    def check_configuration(self) -> list[ConfigurationIssue]:
        """Return the server settings under which the store can lose data."""

    def close(self) -> None:
        """Close the store's connections."""


class ConfigurationIssue(NamedTuple):
    """An unsafe server setting. Writers do not start if it `is_fatal`."""

    is_fatal: bool
    problem: str
    remedy: str
