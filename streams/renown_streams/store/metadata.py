"""A store's metadata and active model: reading, seeding, migrating and updating them."""

import json
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from renown_models import model_file
from renown_models.errors import RenownError
from renown_models.kinds import load_kind
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.model import Model
from renown_models.policy import Policy
from renown_models.scale import RatingScales, Scale
from renown_streams.events.id_periods import IdPeriods
from renown_streams.events.redactions import Redactions
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.native.byte_column import ByteColumn
from renown_streams.store.base import COMMIT_COUNT_KEY, WRITE_UNIT_DTYPE, Commit, Store
from renown_streams.store.keys import Keys
from renown_streams.store.redaction_store import build_redaction_writes, read_redactions
from renown_streams.store.shard_metadata import (
    CURRENCY_PREFIX,
    EPOCH_KEY,
    FILTER_VERSION_PREFIX,
    FORMAT_1_EPOCH_KEY,
    FORMAT_KEY,
    GENERATION_KEY,
    JOINS_KEY,
    MODEL_HISTORY_KEY,
    MODEL_KEY,
    NEEDS_REFOLD_KEY,
    REBUILD_COUNT_KEY,
    REDACTIONS_KEY,
    SERVER_ID_KEY,
    SHARD_COUNT_KEY,
    SUBJECT_KEY,
    ShardMetadata,
    read_shards,
)

STORE_FORMAT = 4


class StoreChangedError(RenownError):
    """The store's model, epoch or server has changed since it was read, or it has lost writes."""


@dataclass(frozen=True)
class StoreSeed:
    """The model, scales, subject and policy of a new store.

    An existing one must match the scales and the subject. `policy` replaces that of `model`.
    """

    model: Model | None = None
    scale: Scale | None = None
    private_scale: Scale | None = None
    subject: str | None = None
    policy: Policy | None = None

    @property
    def scales(self) -> RatingScales | None:
        """`scale` and `private_scale` as one value, or None if `scale` is not set."""
        return RatingScales(self.scale, self.private_scale) if self.scale else None

    def get_initial_model(self) -> Model:
        """Return `model`, or else the built-in model for `scale`, with `policy`."""
        return set_policy(self._get_base_model(), self.policy)

    def get_scoring_model(self) -> Model:
        """Return the initial model for work on logs, where a built-in model needs no tiers."""
        model = self._get_base_model()
        if self.policy and not model.population:
            return set_policy(model, replace(self.policy, tiers=()))
        return set_policy(model, self.policy)

    def describe_other_policy(self, metadata: StoreMetadata) -> str | None:
        """Return a message if `policy` is set, and is not that of the store of `metadata`."""
        active_policy = metadata.model.policy
        if self.policy in (None, active_policy):
            return None
        return (
            f"the store {metadata.store.name} has {'another' if active_policy else 'no'} policy, "
            "and --policy only seeds a new store: use `renown model activate --policy`"
        )

    def _get_base_model(self) -> Model:
        if self.model:
            self.validate_scale(self.model.scale, "the model")
            return _add_private_scale(self.model, self.private_scale, "the model")
        if self.scales:
            return create_built_in_model(self.scales)
        raise RenownError(
            "a new store needs the rating scale: give --scale, such as --scale 1:5, or a --model"
        )

    def validate_scale(self, scale: Scale, owner: str) -> None:
        """Raise if the seed's scale differs from `scale`. `owner` names its source in the error."""
        for seed_scale in (self.scale, self.model and self.model.scale):
            if seed_scale and seed_scale != scale:
                raise RenownError(f"{owner} is on the scale {scale}, and cannot take {seed_scale}")

    def validate_subject(self, store: Store, shards: list[ShardMetadata]) -> None:
        """Raise if a seeded one of the `shards` of `store` has another subject."""
        for shard in shards:
            if shard.model_id and self.subject not in (None, shard.subject):
                raise RenownError(
                    f"the store {store.name} has the subject {shard.subject!r}, and cannot take "
                    f"{self.subject!r}: correct --subject or --store"
                )


@dataclass
class StoreMetadata:
    """A snapshot of a store's metadata. Commits built from it fail once it is out of date."""

    store: Store
    model: Model
    shards: list[ShardMetadata]
    _successor: StoreMetadata | None = field(default=None, init=False, repr=False, compare=False)

    @staticmethod
    def read(store: Store, cached_model: Model | None = None) -> StoreMetadata:
        """Read the metadata of `store` without writing. Reuse `cached_model` if it is active."""
        shards = _read_validated_shards(store)
        model_id = shards[0].model_id
        if not model_id:
            raise RenownError(f"the store {store.name} is empty: fill it with `renown replay`")
        if cached_model and model_file.compute_model_id(cached_model) == model_id:
            return StoreMetadata(store, cached_model, shards)
        return StoreMetadata(store, load_model(store, model_id), shards)

    @staticmethod
    def open(store: Store, seed: StoreSeed, cached_model: Model | None = None) -> StoreMetadata:
        """Prepare `store` for writing, and return its metadata.

        A new store is initialized from `seed`. For an existing store, this finishes an interrupted
        model switch, migrates an older format, marks the states of an older filter version for
        refolding, and adds the private scale of `seed` if the store has none. Each step is atomic
        per shard and idempotent. `cached_model` is as in `read`.
        """
        validate_configuration(store)
        _synchronize_model(store, seed)
        metadata = StoreMetadata.read(store, cached_model)
        metadata.validate_seed(seed)
        while commits := metadata._build_migrations():
            store.commit(commits)
            metadata = StoreMetadata.read(store, metadata.model)
        model = metadata.validate_seed(seed)
        if model is metadata.model:
            return metadata
        with suppress(StoreChangedError):  # a concurrent writer may make the same switch
            metadata.switch_model(model, metadata.model_history)
        return StoreMetadata.open(store, seed, model)

    def validate_seed(self, seed: StoreSeed) -> Model:
        """Raise if `seed` conflicts with the store. Return the model that `open` leaves active."""
        owner = f"the store {self.store.name}"
        seed.validate_subject(self.store, self.shards)
        seed.validate_scale(self.model.scale, owner)
        return _add_private_scale(self.model, seed.private_scale, owner)

    @property
    def subject(self) -> str:
        return self.shards[0].subject

    @property
    def model_id(self) -> str:
        return model_file.compute_model_id(self.model)

    @property
    def epoch(self) -> int:
        return max(shard.epoch for shard in self.shards)

    @property
    def has_updaters(self) -> bool:
        """Whether an updater has ever used the store."""
        return self.shards[0].has_checkpoints

    @property
    def has_joins(self) -> bool:
        return any(shard.has_joins for shard in self.shards)

    @property
    def are_joins_built(self) -> bool:
        return all(shard.are_joins_built for shard in self.shards)

    @property
    def unmatched_count(self) -> int:
        return sum(shard.unmatched_count for shard in self.shards)

    @property
    def currencies(self) -> set[str]:
        """Some of the currencies that events have had while the policy had no rate for them."""
        return {name for shard in self.shards for name in shard.list_keys(CURRENCY_PREFIX)}

    @property
    def model_history(self) -> list[str]:
        return self.shards[0].model_history

    @cached_property
    def redactions(self) -> Redactions:
        """The erased employers and texts, which are read on first use."""
        return read_redactions(self.store, self.shards)

    def add_redactions(self, keys: Iterable[bytes]) -> None:
        """Give every shard the redactions `keys`, and those that any other shard has.

        No other thread may be writing with this snapshot, as it would apply the older set.
        """
        self.redactions = self.redactions.union(keys)
        name = generate_commit_name()
        if writes := build_redaction_writes(self.redactions, self.shards):
            self.commit([self.build_commit(shard, name, **writes[shard]) for shard in writes])

    def run_with_latest_redactions[Result](
        self, write: Callable[[StoreMetadata], Result]
    ) -> Result:
        """Call the idempotent `write` with a snapshot, and again if the redactions have grown.

        The snapshot differs from this one only in its redactions, so any other change still raises.
        """
        while True:
            snapshot = self._successor or self
            try:
                return write(snapshot)
            except StoreChangedError:
                shards = [
                    ShardMetadata(old.values | new.get_raw_values(REDACTIONS_KEY), old.server_id)
                    for old, new in zip(snapshot.shards, read_shards(self.store), strict=True)
                ]
                pairs = zip(shards, snapshot.shards, strict=True)
                if all(new.redactions_digest == old.redactions_digest for new, old in pairs):
                    raise
                self._successor = StoreMetadata(self.store, self.model, shards)

    def build_commit(self, shard: int, name: str, **fields: Any) -> Commit:
        """Build a commit to `shard` with `name` and the `Commit` attributes in `fields`.

        It requires an unchanged server, format, model, filter version, epoch, set of redactions
        and use of join records, and no lost write.
        """
        snapshot = self.shards[shard]
        commit = Commit(shard, name, snapshot.server_id, **fields)
        expected = {MODEL_KEY: self.model_id, EPOCH_KEY: str(snapshot.epoch)}
        expected |= snapshot.get_raw_values(JOINS_KEY, REDACTIONS_KEY)
        commit.expected_values = expected | _get_versions(self.model.kind) | commit.expected_values
        commit.minimum_values = {COMMIT_COUNT_KEY: snapshot.commit_count} | commit.minimum_values
        return commit

    def commit(self, commits: list[Commit]) -> list[list[int]]:
        """Apply `commits`, update the snapshot, and return each commit's conflicting units.

        Raises:
            StoreChangedError: If the store rejected any of them.
        """
        conflicts = []
        for commit, result in zip(commits, self.store.commit(commits), strict=True):
            if result:
                shard = self.shards[commit.shard]
                commit_count = max(shard.commit_count, result.commit_count)
                shard.values.update(commit.set_values | {COMMIT_COUNT_KEY: str(commit_count)})
                conflicts.append(result.conflicts)
        if len(conflicts) < len(commits):
            raise StoreChangedError(f"the store {self.store.name} changed while it was in use")
        return conflicts

    def update_metadata(self, **fields: Any) -> None:
        """Commit the same metadata update, the `Commit` attributes in `fields`, to every shard."""
        name = generate_commit_name()
        self.commit(
            [self.build_commit(shard, name, **fields) for shard in range(self.store.shard_count)]
        )

    def adapt_model(self, model: Model) -> Model:
        """Return `model` with the store's private scale. Raise if their scales conflict."""
        owner = f"the store {self.store.name}"
        StoreSeed(model).validate_scale(self.model.scale, owner)
        _add_private_scale(self.model, model.private_scale, owner)
        return _add_private_scale(model, self.model.private_scale, owner)

    def prepare_model(self, model: Model | None, policy: Policy | None) -> Model:
        """Return what activating `model` and `policy` gives. The store supplies a missing one."""
        model = self.adapt_model(model or self.model)
        return set_policy(model, (model.policy or self.model.policy) if policy is None else policy)

    def switch_model(self, model: Model, model_history: list[str]) -> StoreMetadata:
        """Activate `model`, with `model_history` for rollbacks, and return the new metadata.

        The commit to shard 0 is the switch. If this call is interrupted after it, the next writer
        to open the store updates the other shards.
        """
        model = self.adapt_model(model)
        generation = self.shards[0].model_generation
        values = _encode_model_values(model, model_history, generation + 1)
        expected = {GENERATION_KEY: str(generation)}
        commit = self.build_commit(
            0,
            generate_commit_name(),
            expected_values=expected,
            set_values=values,
            increments={REBUILD_COUNT_KEY: 1},
        )
        save_model(self.store, model)
        self.commit([commit])
        return StoreMetadata.open(self.store, StoreSeed(), model)

    def _build_migrations(self) -> list[Commit]:
        """Build the commits that move each shard to this release's format and filter version."""
        versions = _get_versions(self.model.kind)
        supported_version = load_kind(self.model.kind).filter_version
        commits = []
        for index, shard in enumerate(self.shards):
            filter_version = shard.get_filter_version(self.model.kind)
            if filter_version > supported_version:
                raise RenownError(
                    f"the store {self.store.name} has states of a newer filter: upgrade Renown"
                )
            stored_versions = shard.get_raw_values(*versions)
            if stored_versions == versions:
                continue
            # Every format 1 commit requires an unchanged FORMAT_1_EPOCH. Zeroing it fences off a
            # running format 1 updater, which then reads the new format and stops.
            values = versions | {FORMAT_1_EPOCH_KEY: "0"}
            commit = Commit(
                index, generate_commit_name(), expected_values=stored_versions, set_values=values
            )
            if shard.format == 1:
                commit.expected_values[FORMAT_1_EPOCH_KEY] = commit.set_values[EPOCH_KEY] = str(
                    shard.epoch
                )
            if filter_version != supported_version:
                commit.set_values[NEEDS_REFOLD_KEY] = "1"
                commit.increments[REBUILD_COUNT_KEY] = 1
            commits.append(commit)
        return commits


def set_policy(model: Model, policy: Policy | None) -> Model:
    """Return `model` with `policy`, unless that is None. An unchanged model keeps its id."""
    return model if policy is None or policy == model.policy else replace(model, policy=policy)


def get_id_periods(shards: list[ShardMetadata]) -> IdPeriods:
    """Return the periods in which the tasks in `shards` have real and synthetic ids."""
    return reduce(IdPeriods.union, (IdPeriods.from_metadata(shard.values) for shard in shards))


def generate_commit_name() -> str:
    """Return a unique, non-zero commit name, which is also the stamp of the heads it writes.

    It starts with the time, so that orphaned outbox entries sort roughly in order of creation.
    """
    return f"{time.time_ns() // 1_000_000 % 2**31:08x}{secrets.randbits(32) | 1:08x}"


def validate_configuration(store: Store) -> None:
    """Raise if the server of `store` may evict keys."""
    for issue in store.check_configuration():
        if issue.is_fatal:
            raise RenownError(f"{issue.problem}: {issue.remedy}")


def save_model(store: Store, model: Model) -> None:
    """Write the file of `model` to `store`. If it exists, the write conflicts and has no effect."""
    key = _get_model_key(model_file.compute_model_id(model))
    unit = np.array([(0, 1, 0)], WRITE_UNIT_DTYPE).tobytes()
    value = ByteColumn.from_bytes([model_file.dumps(model)])
    store.commit([Commit(0, generate_commit_name(), units=unit, keys=key, values=value)])


def load_model(store: Store, model_id: str) -> Model:
    """Load the model `model_id` from `store`."""
    _, [data] = store.read({0: _get_model_key(model_id)}, MODEL_KEY)[0]
    if not data:
        raise RenownError(
            f"the store {store.name} has lost the model {model_id}: give its file as --model"
        )
    return model_file.loads(data, f"the model {model_id} in the store {store.name}")


def _read_validated_shards(store: Store) -> list[ShardMetadata]:
    shards = read_shards(store)
    for shard in shards:
        if shard.format == 1:
            shard.values[EPOCH_KEY] = shard.values[FORMAT_1_EPOCH_KEY]
        if shard.format > STORE_FORMAT:
            raise RenownError(f"the store {store.name} has format {shard.format}: upgrade Renown")
        if shard.shard_count not in (0, store.shard_count):
            raise RenownError(
                f"the store {store.name} has {shard.shard_count} shards, but its URL implies "
                f"{store.shard_count}: use redis+cluster:// for a cluster and redis:// "
                "for one server"
            )
    return shards


def _synchronize_model(store: Store, seed: StoreSeed) -> None:
    """Set every shard to the newest model that any shard has, or else to the model of `seed`.

    The subject is written with it.
    """
    while True:
        shards = _read_validated_shards(store)
        seed.validate_subject(store, shards)
        seeded = [shard for shard in shards if shard.model_id]
        if seeded:
            newest = max(seeded, key=lambda shard: shard.model_generation)
            values = newest.get_raw_values(
                MODEL_KEY, MODEL_HISTORY_KEY, GENERATION_KEY, SUBJECT_KEY
            )
        else:
            values = _encode_model_values(seed.get_initial_model(), [], 0)
            values[SUBJECT_KEY] = seed.subject or DEFAULT_SUBJECT
        outdated = [i for i, shard in enumerate(shards) if shard.get_raw_values(*values) != values]
        if not outdated:
            return
        if 0 in outdated:
            has_seed = seed.model or seed.scale
            if (
                has_seed
                and model_file.compute_model_id(seed.get_initial_model()) == values[MODEL_KEY]
            ):
                save_model(store, seed.get_initial_model())
            load_model(store, values[MODEL_KEY])  # raises if shard 0 has lost the file
        # Shard 0 is seeded first, so that concurrent writers agree on one model.
        indices = outdated if seeded else [0]
        store.commit([_build_model_commit(shards, index, values) for index in indices])


def _build_model_commit(shards: list[ShardMetadata], index: int, values: dict[str, str]) -> Commit:
    shard = shards[index]
    commit = Commit(
        index,
        generate_commit_name(),
        expected_values=shard.get_raw_values(GENERATION_KEY),
        set_values=values,
    )
    if shard.model_id:
        return replace(commit, increments={REBUILD_COUNT_KEY: 1})
    initial_values = {
        SHARD_COUNT_KEY: str(len(shards)),
        EPOCH_KEY: "1",
        SERVER_ID_KEY: shard.server_id,
    }
    model_kind = values[MODEL_KEY].rpartition("-")[0]
    return replace(commit, set_values=values | _get_versions(model_kind) | initial_values)


def _get_versions(model_kind: str) -> dict[str, str]:
    """Return the format and filter version that this release writes, by metadata key."""
    filter_version = load_kind(model_kind).filter_version
    return {FORMAT_KEY: str(STORE_FORMAT), FILTER_VERSION_PREFIX + model_kind: str(filter_version)}


def _add_private_scale(model: Model, scale: Scale | None, owner: str) -> Model:
    if scale in (None, model.private_scale):
        return model
    if model.private_scale:
        raise RenownError(
            f"{owner} is on the private scale {model.private_scale}, and cannot take {scale}"
        )
    return replace(model, private_scale=scale)


def _encode_model_values(model: Model, history: list[str], generation: int) -> dict[str, str]:
    model_id = model_file.compute_model_id(model)
    return {
        MODEL_KEY: model_id,
        MODEL_HISTORY_KEY: json.dumps(history),
        GENERATION_KEY: str(generation),
    }


def _get_model_key(model_id: str) -> Keys:
    return np.array([f"m:{model_id}".encode()])
