"""The metadata of one shard: the stored keys, and typed access to their values."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.store.base import COMMIT_COUNT_KEY, LAST_COMMIT_KEY, RawShardMetadata, Store

FORMAT_KEY = "format"
SHARD_COUNT_KEY = "shards"
MODEL_KEY = "model"
MODEL_HISTORY_KEY = "model_history"
GENERATION_KEY = "generation"
EPOCH_KEY = "current_epoch"
FORMAT_1_EPOCH_KEY = "epoch"
SERVER_ID_KEY = "server"  # the server process on which the epoch began
STORE_ID_KEY = "id"
SUBJECT_KEY = "subject"
CHANGES_TOPIC_KEY = "changes_topic"
NEEDS_REFOLD_KEY = "unfolded"
ERASURE_COUNT_KEY = "erasures"
REBUILD_COUNT_KEY = "rebuilds"
SWEPT_REBUILD_COUNT_KEY = "swept"
SWEEP_COUNT_KEY = "sweeps"
REPAIR_DUE_EPOCH_KEY = "repair_due"
REPAIRED_EPOCH_KEY = "repaired"
JOINS_KEY = "joins"
JOINS_BUILT_KEY = "joins_built"
JOINS_PURGED_EPOCH_KEY = "joins_purged"
UNMATCHED_COUNT_KEY = "unmatched"
REDACTIONS_KEY = "redactions"
SWEPT_REDACTIONS_KEY = "redactions_swept"
LAST_RECORDS_KEY = "last_records"

# Key prefixes.
FILTER_VERSION_PREFIX = "equations:"  # + model kind
BACKFILL_PREFIX = "backfill:"  # + digest of the backfill's events
CHECKPOINT_PREFIX = "offset:"  # + input key
ACCEPTED_LOSS_PREFIX = "accepted:"  # + input key
PUBLISHED_PREFIX = "published:"  # + input key
FINGERPRINT_PREFIX = "fingerprint:"  # + input key, or output key
CHECKED_FINGERPRINT_PREFIX = "checked:"  # + input key, or output key
CURRENCY_PREFIX = "currency:"  # + a currency that had no exchange rate
PROFILES_PREFIX = "profiles:"  # + id of the profiles topic


@dataclass
class _Field[T]:
    """A read-only attribute: the stored value of `key`, or `default`, converted by `parse`."""

    key: str
    parse: Callable[[str], T]
    default: str = ""

    def __get__(self, shard: RawShardMetadata, owner: type) -> T:
        return self.parse(shard.values.get(self.key, self.default))


class ShardMetadata(RawShardMetadata):
    """Typed access to a shard's metadata. A missing value is 0 or empty.

    Attributes:
        model_id: The active model. It is empty until the shard is seeded.
        model_history: The ids of the models that a rollback returns to, the most recent last.
        model_generation: How many times the model has changed.
        store_id: Assigned by the first updater, so an emptied store gets a new one.
        needs_refold: Whether states of an older filter version may remain.
        rebuild_count: Incremented whenever workers may have been left with a pending change.
        swept_rebuild_count: The `rebuild_count` up to which pending changes are published.
        sweep_count: Incremented before and after publishing changes that no input record caused.
        repair_due_epoch: The last epoch that required a repair of the changes topic.
        repaired_epoch: The last epoch whose repair has finished.
        has_joins: Whether writers must add their tasks to join records.
        are_joins_built: Whether the tasks that were stored before that have been added too.
        joins_purged_epoch: The last epoch in which erased workers were removed from all of them.
        unmatched_count: The number of ratings that wait for a worker of their task.
        redactions_digest: That of the shard's set of redactions, which every writer must apply.
        swept_redactions_digest: That of the last set that was applied to the whole store.
        last_records_position: How far the changes topic is known to be safe to compact, as JSON.
    """

    format = _Field(FORMAT_KEY, int, "0")
    shard_count = _Field(SHARD_COUNT_KEY, int, "0")
    commit_count = _Field(COMMIT_COUNT_KEY, int, "0")
    last_commit = _Field(LAST_COMMIT_KEY, str)
    model_id = _Field(MODEL_KEY, str)
    model_history = _Field[list[str]](MODEL_HISTORY_KEY, json.loads, "[]")
    model_generation = _Field(GENERATION_KEY, int, "0")
    epoch = _Field(EPOCH_KEY, int, "0")
    store_id = _Field(STORE_ID_KEY, str)
    changes_topic = _Field(CHANGES_TOPIC_KEY, str)
    needs_refold = _Field(NEEDS_REFOLD_KEY, bool)
    erasure_count = _Field(ERASURE_COUNT_KEY, int, "0")
    rebuild_count = _Field(REBUILD_COUNT_KEY, int, "0")
    swept_rebuild_count = _Field(SWEPT_REBUILD_COUNT_KEY, int, "0")
    sweep_count = _Field(SWEEP_COUNT_KEY, int, "0")
    repair_due_epoch = _Field(REPAIR_DUE_EPOCH_KEY, int, "0")
    repaired_epoch = _Field(REPAIRED_EPOCH_KEY, int, "0")
    has_joins = _Field(JOINS_KEY, bool)
    are_joins_built = _Field(JOINS_BUILT_KEY, bool)
    joins_purged_epoch = _Field(JOINS_PURGED_EPOCH_KEY, str)
    unmatched_count = _Field(UNMATCHED_COUNT_KEY, int, "0")
    redactions_digest = _Field(REDACTIONS_KEY, str)
    swept_redactions_digest = _Field(SWEPT_REDACTIONS_KEY, str)
    last_records_position = _Field(LAST_RECORDS_KEY, str)

    @property
    def subject(self) -> str:
        return self.values.get(SUBJECT_KEY) or DEFAULT_SUBJECT

    @property
    def has_checkpoints(self) -> bool:
        return any(key.startswith(CHECKPOINT_PREFIX) for key in self.values)

    def has_key(self, key: str) -> bool:
        """Return whether the metadata has a value for `key`."""
        return key in self.values

    def get_integer(self, key: str) -> int:
        """Return the value of `key` as an integer, or 0."""
        return int(self.values.get(key, 0))

    def list_keys(self, prefix: str) -> list[str]:
        """Return the keys that start with `prefix`, without it."""
        return [key.removeprefix(prefix) for key in self.values if key.startswith(prefix)]

    def has_checkpoint(self, input_key: str) -> bool:
        """Return whether an updater has started on the input partition `input_key`."""
        return self.has_key(CHECKPOINT_PREFIX + input_key)

    def get_checkpoint(self, input_key: str, default: int = 0) -> int:
        """Return the offset below which the shard has all events of `input_key`, or `default`."""
        return int(self.values.get(CHECKPOINT_PREFIX + input_key, default))

    def get_accepted_offset(self, input_key: str) -> int:
        """Return the offset of `input_key` below which the operator has accepted data loss."""
        return self.get_integer(ACCEPTED_LOSS_PREFIX + input_key)

    def get_filter_version(self, model_kind: str) -> int:
        """Return the newest filter version of `model_kind` that has written to the shard."""
        return int(self.values.get(FILTER_VERSION_PREFIX + model_kind, 1))

    def get_profile_position(self, topic_id: str) -> str:
        """Return the serialized position of the profiles topic `topic_id`, or ""."""
        return self.values.get(PROFILES_PREFIX + topic_id, "")

    def get_raw_values(self, *keys: str) -> dict[str, str]:
        """Return the stored values of `keys`, in the form of a commit's precondition."""
        return {key: self.values.get(key, "") for key in keys}

    def raise_values(self, minimums: dict[str, int]) -> None:
        """Raise this snapshot's values to `minimums`, after a commit that raised the store's."""
        for key, minimum in minimums.items():
            self.values[key] = str(max(self.get_integer(key), minimum))


def read_shards(store: Store) -> list[ShardMetadata]:
    """Read the metadata of every shard of `store`, without validating it."""
    return [ShardMetadata(*raw_metadata) for raw_metadata in store.read_raw_metadata()]


def get_min_checkpoint(shards: list[ShardMetadata], input_key: str, default: int = 0) -> int:
    """Return the lowest checkpoint of `input_key` in `shards`. A missing one is `default`."""
    return min(shard.get_checkpoint(input_key, default) for shard in shards)


def get_backfills(shards: list[ShardMetadata]) -> dict[str, str]:
    """Return the serialized backfills that all `shards` have, by metadata key."""
    return {
        key: value
        for key, value in shards[0].values.items()
        if key.startswith(BACKFILL_PREFIX) and all(shard.has_key(key) for shard in shards)
    }


def has_store_id(shards: list[ShardMetadata], store_id: str) -> bool:
    """Return whether all `shards` have the non-empty id `store_id`."""
    return bool(store_id) and all(shard.store_id == store_id for shard in shards)


def is_repair_due(shards: list[ShardMetadata]) -> bool:
    """Return whether the changes topic has yet to be compared with `shards` after a loss."""
    due_epoch = max(shard.repair_due_epoch for shard in shards)
    return any(shard.repaired_epoch < due_epoch for shard in shards)


def has_server_changed(shards: list[ShardMetadata]) -> bool:
    """Return whether any of `shards` has restarted or failed over, and so may have lost writes."""
    return any(shard.values.get(SERVER_ID_KEY) != shard.server_id for shard in shards)
