"""A store's progress, which the control topic records and recovery compares with the store."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from renown_streams.kafka.interface import Partition
from renown_streams.store.shard_metadata import (
    CHECKED_FINGERPRINT_PREFIX,
    FINGERPRINT_PREFIX,
    PUBLISHED_PREFIX,
    ShardMetadata,
    get_min_checkpoint,
    has_store_id,
)


def build_input_key(topic_id: str, partition: Partition) -> str:
    """Return the key of `partition`. Its `topic_id` changes if the topic is recreated."""
    return f"{topic_id}:{partition.partition}"


def split_input_key(key: str) -> tuple[str, int]:
    """Return the result of `build_input_key` that `key` starts with, and its truncation count.

    A truncated partition reuses offsets, so it continues under a new key, as a recreated one does.
    """
    first_key, _, count = key.partition("+")
    return first_key, int(count or 0)


def get_next_input_key(key: str) -> str:
    """Return the key that replaces `key` when its partition is truncated."""
    first_key, count = split_input_key(key)
    return f"{first_key}+{count + 1}"


def index_latest_input_keys(keys: Iterable[str]) -> dict[str, str]:
    """Return the latest of `keys` for each partition, by the result of `build_input_key`."""
    return {split_input_key(key)[0]: key for key in sorted(keys, key=split_input_key)}


class InputProgress(NamedTuple):
    """The progress of one input partition. It is stored as a JSON array, in this order."""

    topic: str
    partition: int
    group: str
    origin: int  # the first offset whose event the store should have
    checkpoint: int = 0  # the store's checkpoint in this epoch
    max_checkpoint: int = 0  # the highest checkpoint in any epoch
    end: int = 0  # the highest end offset observed
    is_deleted: bool = False

    def advance(self, checkpoint: int = 0, max_checkpoint: int = 0, end: int = 0) -> InputProgress:
        """Return a copy with at least the offsets `checkpoint`, `max_checkpoint` and `end`."""
        checkpoint = max(self.checkpoint, checkpoint)
        max_checkpoint = max(self.max_checkpoint, max_checkpoint, checkpoint)
        end = max(self.end, end, max_checkpoint)
        return self._replace(checkpoint=checkpoint, max_checkpoint=max_checkpoint, end=end)


class Progress(BaseModel):
    """The progress of one store in one epoch. The field names are stored JSON keys."""

    model_config = ConfigDict(frozen=True)

    epoch: int = 0
    store: str = ""  # the store's id
    location: str = ""  # the store's URL or path
    changes_topic_id: str = ""
    commits: list[int] = []  # the commit count of each shard
    sweeps: list[int] = []  # the sweep count of each shard
    model: str = ""
    earlier_models: list[str] = []
    generation: int = 0
    inputs: dict[str, InputProgress] = {}
    # These are by input key, and are the maxima of all epochs.
    fingerprints: dict[str, int] = {}  # the encoded `Fingerprint` at `max_checkpoint`
    checked_fingerprints: dict[str, int] = {}  # the last that `TruncationDetector` has checked
    published: dict[str, int] = {}  # the offset below which all changes were acknowledged

    def update_from(self, shards: list[ShardMetadata]) -> Progress:
        """Return a copy with the same topics and location, and the current state of `shards`."""

        def read_minima(prefix: str, sources: list[ShardMetadata]) -> dict[str, int]:
            return {key: min(s.get_integer(prefix + key) for s in sources) for key in self.inputs}

        fingerprints = read_minima(FINGERPRINT_PREFIX, shards)
        checked = read_minima(CHECKED_FINGERPRINT_PREFIX, shards)
        return Progress(
            fingerprints=_merge_maxima(self.fingerprints, fingerprints),
            checked_fingerprints=_merge_maxima(self.checked_fingerprints, checked),
            published=_merge_maxima(self.published, read_minima(PUBLISHED_PREFIX, shards[:1])),
            epoch=shards[0].epoch,
            store=shards[0].store_id,
            location=self.location,
            changes_topic_id=self.changes_topic_id,
            commits=[shard.commit_count for shard in shards],
            sweeps=[shard.sweep_count for shard in shards],
            model=shards[0].model_id,
            earlier_models=shards[0].model_history,
            generation=shards[0].model_generation,
            inputs={
                key: recorded.advance(get_min_checkpoint(shards, key, recorded.origin))
                for key, recorded in self.inputs.items()
            },
        )

    def merge(self, other: Progress) -> Progress:
        """Return the maximum of this and `other`. A later epoch supersedes an earlier one."""
        maxima: dict[str, object] = {
            name: _merge_maxima(getattr(self, name), getattr(other, name))
            for name in ("fingerprints", "checked_fingerprints", "published")
        }
        if (self.epoch, self.store) != (other.epoch, other.store):
            later = max(self, other, key=lambda progress: (progress.epoch, progress.store))
            return later.model_copy(update=maxima)
        inputs = dict(self.inputs)
        for key, new in other.inputs.items():
            inputs[key] = inputs.get(key, new).advance(new.checkpoint, new.max_checkpoint, new.end)
        maxima |= {
            "commits": list(map(max, self.commits, other.commits)),
            "sweeps": list(map(max, self.sweeps, other.sweeps)),
            "inputs": inputs,
        }
        newer = max(self, other, key=lambda progress: progress.generation)
        return newer.model_copy(update=maxima)

    def has_lost_only_input(self, shards: list[ShardMetadata]) -> bool:
        """Return whether `shards` are this store, and can lack only input of this epoch."""
        return (
            has_store_id(shards, self.store)
            and len(shards) == len(self.sweeps)
            and all(shard.epoch >= self.epoch for shard in shards)
            and all(
                shard.sweep_count >= count for shard, count in zip(shards, self.sweeps, strict=True)
            )
        )

    def is_ahead_of(self, shards: list[ShardMetadata]) -> bool:
        """Return whether `shards` lack a recorded write, or are another store or epoch."""
        return (
            not self.has_lost_only_input(shards)
            or any(shard.epoch != self.epoch for shard in shards)
            or any(
                shard.commit_count < count
                for shard, count in zip(shards, self.commits, strict=True)
            )
            or any(
                get_min_checkpoint(shards, key, recorded.origin) < recorded.checkpoint
                for key, recorded in self.inputs.items()
            )
        )


def _merge_maxima(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return first | {key: value for key, value in second.items() if value > first.get(key, 0)}
