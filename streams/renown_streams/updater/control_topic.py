"""The control topic: a compacted topic for the state that must outlive the store.

| Key | Value |
|---|---|
| `progress:EPOCH` | the store's `Progress` in that epoch |
| `model:ID:PART` | one part of a gzipped model file |
| `backfill:DIGEST` | a serialized backfill, and the store that received it |
| `erased:HASH` | only the format |
| `redaction:KEY` | only the format |
| `loss:ID` | the losses that an updater reported when it stopped |
| `purge:EPOCH` | whether consumers have deleted the workers whose last change is from before it |
| `identity:GROUP` | the `Identity` of the store's updaters in that consumer group |

A value is JSON with a `format`. Each is written before any change that depends on it is published.
No key is ever deleted, and a late record from an old epoch cannot displace a newer one's.
"""

import asyncio
import base64
import gzip
import json
import logging
from collections.abc import Iterable, Set
from contextlib import aclosing
from typing import Any

from renown_models import model_file
from renown_models.errors import RenownError
from renown_models.model import Model
from renown_streams.engine.backfills import merge_backfill_records
from renown_streams.engine.repair import scan_unpublished_erasures
from renown_streams.events.messages import Messages
from renown_streams.events.topic_names import CONTROL_SUFFIX
from renown_streams.kafka.interface import (
    Broker,
    KafkaRejectedError,
    Offsets,
    Partition,
    list_partitions,
)
from renown_streams.native.byte_column import ByteColumn
from renown_streams.store.base import Store
from renown_streams.store.metadata import load_model
from renown_streams.store.redaction_store import read_redactions
from renown_streams.store.shard_metadata import (
    BACKFILL_PREFIX,
    ShardMetadata,
    get_backfills,
    has_store_id,
    read_shards,
)
from renown_streams.updater.fingerprints import Fingerprint
from renown_streams.updater.progress import Progress
from renown_streams.updater.truncation import TruncationDetector

log = logging.getLogger(__name__)

FORMAT = 1

PROGRESS_PREFIX = "progress:"
MODEL_PREFIX = "model:"
ERASED_PREFIX = "erased:"
REDACTION_PREFIX = "redaction:"
LOSS_PREFIX = "loss:"
PURGE_PREFIX = "purge:"
IDENTITY_PREFIX = "identity:"
MODEL_PART_BYTES = 256 * 1024
_COMPACTED = {"cleanup.policy": "compact"}
# Kafka never compacts the active segment, and every start reads all of it.
_SETTINGS = (_COMPACTED | {"segment.ms": "600000"}, _COMPACTED)


class ControlTopic:
    """The control topic of `changes_topic`: its state at the last `refresh`, plus local writes.

    Attributes:
        progress: That of the highest epoch. Its epoch is 0 if nothing is recorded.
        detector: This process's fingerprints, of this topic and of those that depend on it.
        may_lack_erasures: Whether retention may have deleted records that only the store has.
    """

    def __init__(self, broker: Broker, changes_topic: str) -> None:
        self._broker = broker
        self.name = changes_topic + CONTROL_SUFFIX
        self.progress = Progress()
        self.detector = TruncationDetector(broker)
        self.may_lack_erasures = False
        self._values: dict[str, bytes] = {}
        self.erased_hashes: set[str] = set()
        self.redaction_keys: set[bytes] = set()
        self._store_ids: set[str] = set()
        self._topic_id = ""
        self._positions: Offsets = {}

    @property
    def model_ids(self) -> set[str]:
        """The ids of the completely recorded models."""
        keys = (key for key in self._values if key.startswith(MODEL_PREFIX) and key.endswith(":0"))
        return {key.split(":")[1] for key in keys}

    @property
    def purge_epoch(self) -> int:
        """The epoch below which consumers may hold lost workers whom no topic names, or 0."""
        keys = [key for key in self._values if key.startswith(PURGE_PREFIX)]
        epoch = max((int(key.removeprefix(PURGE_PREFIX)) for key in keys), default=0)
        return 0 if epoch and self._parse_value(f"{PURGE_PREFIX}{epoch}")["is_done"] else epoch

    def load_model(self, model_id: str) -> Model | None:
        """Return the model `model_id`, or None if it is not recorded."""
        if not self.has_model(model_id):
            return None
        prefix = f"{MODEL_PREFIX}{model_id}:"
        part_count = self._parse_value(f"{prefix}0")["parts"]
        parts = (self._parse_value(f"{prefix}{part}")["data"] for part in range(part_count))
        data = gzip.decompress(b"".join(map(base64.b64decode, parts)))
        return model_file.loads(data, f"the model {model_id} in the topic {self.name}")

    def has_model(self, model_id: str) -> bool:
        """Return whether the model `model_id` is completely recorded."""
        return f"{MODEL_PREFIX}{model_id}:0" in self._values

    def get_backfills(self, store: Store) -> dict[str, str]:
        """Return the serialized backfills that `store` should have, by metadata key."""
        records = {
            key: self._parse_value(key) for key in self._values if key.startswith(BACKFILL_PREFIX)
        }
        return {
            key: record["fact"]
            for key, record in records.items()
            if record["store"] in self._store_ids or record["location"] == store.name
        }

    def get_loss_reports(self) -> dict[str, Any]:
        """Return the recorded loss reports, by loss id."""
        keys = [key for key in self._values if key.startswith(LOSS_PREFIX)]
        return {key.removeprefix(LOSS_PREFIX): self._parse_value(key) for key in keys}

    def get_identities(self) -> list[Any]:
        """Return the recorded identities, one for each consumer group."""
        return [self._parse_value(key) for key in self._values if key.startswith(IDENTITY_PREFIX)]

    async def ensure_topic(self) -> None:
        """Create the topic if it is missing. Correct a cleanup policy that would delete records.

        Any client's request can create a deleted topic again, with the broker's default policy.
        """
        await self._broker.ensure_topic(self.name, 1, *_SETTINGS)
        if await self._broker.get_cleanup_policy(self.name) in ("compact", None):
            return
        try:
            await self._broker.set_topic_settings(self.name, *_SETTINGS)
        except KafkaRejectedError as error:
            raise RenownError(
                f"Kafka would delete old records of {self.name}: set its cleanup.policy=compact "
                f"({error})"
            ) from None
        log.warning("set cleanup.policy=compact on %s, which would have lost records", self.name)
        self.may_lack_erasures = True
        await self.refresh(refill=True)

    async def refresh(self, *, refill: bool = False) -> None:
        """Read new records. If `refill` or the topic was recreated, also resend what it lacks."""
        topics = await self._broker.describe_topics([self.name])
        if not topics:
            return
        refill |= topics[self.name].id != self._topic_id
        partitions = list_partitions(topics)
        start = {p: 0 if refill else self._positions.get(p, 0) for p in partitions}
        end = await self._broker.get_end_offsets(partitions)
        new_values = await self._read_values(start, end)
        if refill:
            erasures = [ERASED_PREFIX + name for name in self.erased_hashes]
            erasures += [REDACTION_PREFIX + key.hex() for key in self.redaction_keys]
            known = self._values | dict.fromkeys(erasures, _encode_value({}))
            await self._send({key: value for key, value in known.items() if key not in new_values})
        self._cache_values(new_values)
        self._topic_id = topics[self.name].id
        self._positions = end

    async def record_progress(
        self, progress: Progress, store: Store, shards: list[ShardMetadata]
    ) -> None:
        """Record the new models and backfills of `store` and `shards`, and `progress` last."""
        self.progress = progress = self.progress.merge(progress)
        for model_id in (*progress.earlier_models, progress.model):
            if not self.has_model(model_id):
                await self._record_model(store, model_id, progress.model)
        await self.record_backfills(store, shards)
        key = f"{PROGRESS_PREFIX}{progress.epoch}"
        await self._write_changed({key: progress.model_dump(mode="json")})

    async def record_backfills(self, store: Store, shards: list[ShardMetadata]) -> None:
        """Record the backfills in `shards` as belonging to `store`."""
        owner = {"store": shards[0].store_id or None, "location": store.name}
        self._store_ids.add(self.progress.store)
        known = self.get_backfills(store)
        # Replaying the same log into a scratch store must not replace the live store's record.
        may_replace = owner["store"] in self._store_ids
        new = {
            name: merge_backfill_records(known[name], value) if name in known else value
            for name, value in get_backfills(shards).items()
            if name not in known or (may_replace and known[name] != value)
        }
        await self._write_changed({name: {"fact": value} | owner for name, value in new.items()})

    async def record_erasures(self, hashes: Iterable[str]) -> None:
        """Record the worker `hashes` as erased."""
        new_hashes = (name for name in hashes if name not in self.erased_hashes)
        await self._write_changed({ERASED_PREFIX + name: {} for name in new_hashes})

    async def record_redactions(self, keys: Set[bytes]) -> None:
        """Record the redactions `keys`."""
        new_keys = sorted(keys - self.redaction_keys)
        await self._write_changed({REDACTION_PREFIX + key.hex(): {} for key in new_keys})

    async def record_loss(self, loss_id: str, report: dict[str, Any]) -> None:
        """Record the loss `report` under `loss_id`."""
        await self._write_changed({LOSS_PREFIX + loss_id: report})

    async def record_purge(self, epoch: int, *, is_done: bool) -> None:
        """Record whether consumers have deleted the workers last changed before `epoch`."""
        await self._write_changed({f"{PURGE_PREFIX}{epoch}": {"is_done": is_done}})

    async def record_identity(self, group: str, identity: dict[str, Any]) -> None:
        """Record the `identity` of the updaters in `group`."""
        await self._write_changed({IDENTITY_PREFIX + group: identity})

    async def _read_values(self, start: Offsets, end: Offsets) -> dict[str, bytes]:
        """Return each key's last value from `start` to `end`, and fingerprint the last records."""
        values: dict[bytes | None, bytes | None] = {}
        async with aclosing(self._broker.read(start, end)) as pages:
            async for page in pages:
                values |= {record.key: record.value for record in page.records}
                last_records = {(record.topic, record.partition): record for record in page.records}
                for partition, record in last_records.items():
                    self.detector.add(Partition(*partition), Fingerprint.from_record(record))
        return {key.decode(errors="replace"): v for key, v in values.items() if key and v}

    async def _record_model(self, store: Store, model_id: str, active_model_id: str) -> None:
        try:
            model = await asyncio.to_thread(load_model, store, model_id)
        except RenownError as error:
            # A lost earlier model only prevents a rollback to it.
            if model_id == active_model_id or type(error) is not RenownError:
                raise
            return
        data = gzip.compress(model_file.dumps(model), 1, mtime=0)
        starts = range(0, len(data), MODEL_PART_BYTES)
        # Write part 0 last, so that its presence means the model is complete.
        for part, start in reversed(list(enumerate(starts))):
            text = base64.b64encode(data[start : start + MODEL_PART_BYTES]).decode()
            value = {"parts": len(starts), "data": text}
            await self._write_changed({f"{MODEL_PREFIX}{model_id}:{part}": value})

    async def _write_changed(self, values: dict[str, dict[str, Any]]) -> None:
        encoded = {key: _encode_value(value) for key, value in values.items()}
        new = {key: value for key, value in encoded.items() if self._values.get(key) != value}
        await self._send(new)
        self._cache_values(new)

    async def _send(self, values: dict[str, bytes]) -> None:
        if values:
            keys = ByteColumn.from_texts(list(values))
            texts = ByteColumn.from_bytes(list(values.values()))
            # Storing the fingerprint of a progress record would change the progress again.
            is_progress = all(key.startswith(PROGRESS_PREFIX) for key in values)
            sender = self._broker if is_progress else self.detector
            await sender.send(self.name, Messages(keys, texts))

    def _cache_values(self, values: dict[str, bytes]) -> None:
        for key, value in values.items():
            if key.startswith(ERASED_PREFIX):
                self.erased_hashes.add(key.removeprefix(ERASED_PREFIX))
                continue
            if key.startswith(REDACTION_PREFIX):
                self.redaction_keys.add(bytes.fromhex(key.removeprefix(REDACTION_PREFIX)))
                continue
            self._values[key] = value
            if key.startswith(PROGRESS_PREFIX):
                progress = Progress.model_validate(self._parse_value(key))
                self.progress = self.progress.merge(progress)
                self._store_ids.add(progress.store)

    def _parse_value(self, key: str) -> Any:
        try:
            value = json.loads(self._values[key])
            is_newer = value["format"] > FORMAT
        except ValueError, KeyError, TypeError:
            raise RenownError(
                f"the record {key!r} of the topic {self.name} is missing or invalid. Delete that "
                "topic while the store is intact, and an updater refills it"
            ) from None
        if is_newer:
            raise RenownError(f"the topic {self.name} has a newer format: upgrade Renown")
        return value


async def report_backfills(broker: Broker, changes_topic: str, store: Store) -> str:
    """Record the backfills of `store` in the control topic of `changes_topic`. Return its name.

    `replay` calls this, so that a lost backfill is detected even if no updater saw it. A log's
    erasures are recorded too, unless `store` is a copy or another store.
    """
    control = ControlTopic(broker, changes_topic)
    await control.ensure_topic()
    await control.refresh()
    shards = await asyncio.to_thread(read_shards, store)
    await control.record_backfills(store, shards)
    if has_store_id(shards, control.progress.store) and store.name == control.progress.location:
        hashes = await asyncio.to_thread(list, scan_unpublished_erasures(store))
        await control.record_erasures(hashes)
        redactions = await asyncio.to_thread(read_redactions, store, shards)
        await control.record_redactions(redactions.keys)
    return control.name


def _encode_value(value: dict[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT} | value, separators=(",", ":"), sort_keys=True).encode()
