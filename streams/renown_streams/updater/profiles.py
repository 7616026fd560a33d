"""The compacted profiles topic, in which each worker's last record is their current profile.

Only the leader writes it, so records cannot be reordered. It follows the changes topic and sends
the stored state of each worker that appears there. Its position is kept in the store, so a restore
rewinds it too, and every worker who has changed since is sent again. So is the worker of any
record that the position does not account for, such as a former leader's late one.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from functools import partial, reduce
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from renown_models.model_file import compute_state_code
from renown_streams.events.messages import Messages
from renown_streams.kafka.interface import DEFAULT_PARTITION_COUNT, Broker, list_partitions
from renown_streams.kafka.retained_records import (
    get_retained_range,
    may_be_compacted,
    read_last_values,
)
from renown_streams.kafka.topic_settings import PROFILES_SETTINGS
from renown_streams.native.byte_column import ByteColumn
from renown_streams.publish.profiles import build_profiles, scan_worker_ids
from renown_streams.store.base import Store
from renown_streams.store.metadata import StoreMetadata, generate_commit_name
from renown_streams.store.shard_metadata import PROFILES_PREFIX, ShardMetadata, read_shards
from renown_streams.updater.concurrency import run_in_thread_shielded
from renown_streams.updater.consumer_view import IN_FLIGHT_TIMEOUT_SECONDS, Difference
from renown_streams.updater.session import Session
from renown_streams.updater.truncation import TruncationDetector

log = logging.getLogger(__name__)

WORKERS_PER_SEND = 2_000
PROFILE_FORMAT = 2  # raise it with each new field of a profile, so that the topic is filled again


class ProfilePosition(BaseModel):
    """Offsets in the changes topic, by partition, as stored JSON. Empty means refill the topic."""

    source: str = ""  # the changes topic's id, the model's state code and PROFILE_FORMAT
    offsets: list[int] = []
    profile_offsets: list[int] = []  # in the profiles topic; earlier records are in order

    @staticmethod
    def read(shards: list[ShardMetadata], topic_id: str) -> ProfilePosition:
        """Return the earliest position that `shards` store for the profiles topic `topic_id`."""
        values = (shard.get_profile_position(topic_id) or "{}" for shard in shards)
        positions = map(ProfilePosition.model_validate_json, values)
        return reduce(ProfilePosition.get_earliest, positions)

    def get_earliest(self, other: ProfilePosition) -> ProfilePosition:
        """Return the minimum of this position and `other`, or an empty one if not comparable."""
        if (self.source, len(self.offsets)) != (other.source, len(other.offsets)):
            return ProfilePosition()
        return ProfilePosition(
            source=self.source,
            offsets=list(map(min, self.offsets, other.offsets)),
            profile_offsets=list(map(min, self.profile_offsets, other.profile_offsets)),
        )


class ProfileWriter:
    def __init__(self, broker: Broker, topic: str) -> None:
        self._broker = broker
        self._topic = topic

    async def catch_up(self, session: Session) -> None:
        """Send the profiles that changed since the stored position, if `session` is the leader."""
        if not (session.is_leader and session.has_recovered):
            return
        topic = await self._broker.ensure_topic(
            self._topic, DEFAULT_PARTITION_COUNT, *PROFILES_SETTINGS
        )
        metadata = session.metadata
        shards = await asyncio.to_thread(read_shards, metadata.store)
        position = ProfilePosition.read(shards, topic.id)
        partitions = list_partitions({self._topic: topic})
        profile_end = await self._broker.get_end_offsets(partitions)
        changes_topic = session.services.options.changes_topic
        start, end = await get_retained_range(self._broker, [changes_topic])
        state_code = compute_state_code(metadata.model)
        source = f"{session.progress.changes_topic_id} {state_code} {PROFILE_FORMAT}"
        reached = ProfilePosition(
            source=source, offsets=list(end.values()), profile_offsets=list(profile_end.values())
        )
        if position == reached:
            return
        offsets = dict(zip(end, position.offsets, strict=False))
        is_retained = all(start[p] <= offsets.get(p, -1) <= end[p] for p in end)
        detector = session.services.control.detector
        if position.source == source and is_retained:
            profile_start = profile_end | dict(
                zip(partitions, position.profile_offsets, strict=False)
            )
            workers = await read_last_values(
                self._broker, offsets | profile_start, end | profile_end, bool
            )
            sent_count = await send_profiles(detector, self._topic, metadata, workers)
        else:
            sent_count = await self._send_all_profiles(metadata, detector)
        later_offsets = list((await self._broker.get_end_offsets(partitions)).values())
        if sum(later_offsets) == sum(reached.profile_offsets) + sent_count:
            reached.profile_offsets = later_offsets
        await _save_position(metadata, shards, topic.id, reached)

    async def _send_all_profiles(
        self, metadata: StoreMetadata, detector: TruncationDetector
    ) -> int:
        """Send every stored worker's profile, and a tombstone for other keys. Return the count."""
        log.info("filling the topic %s with every worker's profile", self._topic)
        if not await may_be_compacted(self._broker, self._topic):
            log.warning("%s will lose idle workers: set its cleanup.policy=compact", self._topic)
        start, end = await get_retained_range(self._broker, [self._topic])
        remaining = set(await read_last_values(self._broker, start, end, bool))
        sent_count = 0
        pages = scan_worker_ids(metadata.store)
        while (workers := await asyncio.to_thread(next, pages, None)) is not None:
            remaining.difference_update(workers)
            sent_count += await send_profiles(detector, self._topic, metadata, workers)
        return sent_count + await send_profiles(detector, self._topic, metadata, remaining)


async def send_profiles(
    detector: TruncationDetector, topic: str, metadata: StoreMetadata, worker_ids: Iterable[str]
) -> int:
    """Send the profiles of `worker_ids` in `metadata` to `topic` via `detector`, and count them."""
    sent_count = 0
    async for profiles in _generate_profiles(metadata, list(worker_ids)):
        keys = ByteColumn.from_texts(list(profiles))
        values = ByteColumn.from_bytes(list(profiles.values()))
        await detector.send(topic, Messages(keys, values))
        sent_count += len(profiles)
    return sent_count


async def compare_profiles(broker: Broker, topic: str, store: Store) -> list[Difference]:
    """Return the workers whose last record on `topic` differs from `store` and is not updated."""
    start, end = await get_retained_range(broker, [topic])
    published_hashes = await read_last_values(broker, start, end, _hash_profile)
    metadata = await asyncio.to_thread(StoreMetadata.read, store)
    pages = scan_worker_ids(store)
    unseen = set(published_hashes)
    differing: set[str] = set()

    async def compare_workers(workers: list[str]) -> None:
        unseen.difference_update(workers)
        async for profiles in _generate_profiles(metadata, workers):
            differing.update(
                w for w, p in profiles.items() if _hash_profile(p) != published_hashes.get(w, 0)
            )

    while (workers := await asyncio.to_thread(next, pages, None)) is not None:
        await compare_workers(workers)
    await compare_workers(list(unseen))
    for _ in range(2 * IN_FLIGHT_TIMEOUT_SECONDS):
        if not differing:
            break
        await asyncio.sleep(0.5)
        start = end
        _, end = await get_retained_range(broker, [topic])
        updated = await read_last_values(broker, dict.fromkeys(end, 0) | start, end, bool)
        differing.difference_update(updated)
    return [Difference(worker, f"has an outdated profile on {topic}") for worker in differing]


async def _generate_profiles(
    metadata: StoreMetadata, workers: list[str]
) -> AsyncIterator[dict[str, bytes]]:
    for start in range(0, len(workers), WORKERS_PER_SEND):
        chunks = build_profiles(metadata, workers[start : start + WORKERS_PER_SEND])
        while profiles := await asyncio.to_thread(next, chunks, None):
            yield profiles


async def _save_position(
    metadata: StoreMetadata, shards: list[ShardMetadata], topic_id: str, position: ProfilePosition
) -> None:
    """Raise `StoreChangedError` if the position has changed since `shards` were read."""
    key = PROFILES_PREFIX + topic_id
    name = generate_commit_name()
    values = {key: position.model_dump_json()}
    commits = [
        metadata.build_commit(
            index, name, expected_values=shard.get_raw_values(key), set_values=values
        )
        for index, shard in enumerate(shards)
    ]
    await run_in_thread_shielded(partial(metadata.commit, commits))


def _hash_profile(value: bytes | None) -> int:
    """Return 0 for a tombstone. The epoch is ignored, as it alone does not outdate a profile."""
    if not value:
        return 0
    try:
        profile: Any = from_json(value)
        return hash(to_json(profile | {"epoch": 0}))
    except ValueError, TypeError:
        return hash(value)
