"""Following the erasures of a control topic, which a restored store may lack. It never writes."""

import asyncio
import logging
from typing import NoReturn

from renown_models.errors import RenownError
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.events.topic_names import CONTROL_SUFFIX
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.interface import Broker, Offsets, list_partitions
from renown_streams.kafka.retained_records import read_last_values
from renown_streams.ledger.erasure_filter import ErasureFilter
from renown_streams.outage import OutageError
from renown_streams.store.shard_metadata import ShardMetadata, has_server_changed
from renown_streams.updater.control_topic import (
    ERASED_PREFIX,
    IDENTITY_PREFIX,
    PROGRESS_PREFIX,
    REDACTION_PREFIX,
)
from renown_streams.updater.deployments import Identity

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1


class ErasureSource:
    """Adds the erasures in the control topic of `changes_topic` to `view`, a store with `shards`.

    Until that topic has been read once, `view` serves no worker, unless the store cannot have been
    restored: its Redis has not restarted since an updater last recovered it.
    """

    def __init__(
        self,
        connection: Connection,
        changes_topic: str,
        view: ErasureFilter,
        shards: list[ShardMetadata],
    ) -> None:
        self._connection = connection
        self._topic = changes_topic + CONTROL_SUFFIX
        self._view = view
        self._subject = shards[0].subject
        self._recorded_subject = DEFAULT_SUBJECT
        self._topic_id = ""
        self._positions: Offsets = {}
        self._last_error = ""
        is_intact = shards[0].has_checkpoints and shards[0].server_id
        if not is_intact or has_server_changed(shards):
            view.outage = f"the erasures in the topic {self._topic} have not been read yet"

    async def refresh(self) -> None:
        """Read the topic once. An outage is logged, and another subject raises."""
        await self._follow_topic(repeat=False)

    async def run(self) -> NoReturn:
        """Follow the topic, through outages."""
        while True:
            await self._follow_topic(repeat=True)
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def _follow_topic(self, *, repeat: bool) -> None:
        try:
            async with open_broker(self._connection) as broker:
                await self._read_new_records(broker)
                while repeat:
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)
                    await self._read_new_records(broker)
        except (OutageError, OSError) as error:
            if not self._last_error:
                log.warning("cannot read the erasures in the topic %s: %s", self._topic, error)
            self._last_error = str(error)

    async def _read_new_records(self, broker: Broker) -> None:
        topics = await broker.describe_topics([self._topic])
        if topics:
            if topics[self._topic].id != self._topic_id:
                self._topic_id, self._positions = topics[self._topic].id, {}
            end = await broker.get_end_offsets(list_partitions(topics))
            start = {p: min(self._positions.get(p, 0), end[p]) for p in end}
            self._apply_records(await read_last_values(broker, start, end, lambda value: value))
            self._positions = end
        self._view.outage = self._last_error = ""

    def _apply_records(self, values: dict[str, bytes | None]) -> None:
        for key, value in values.items():
            if value and key.startswith(IDENTITY_PREFIX):
                identity = Identity.model_validate_json(value)
                if identity.topics:
                    self._recorded_subject = identity.subject
        erased_keys = [key for key in values if key.startswith(ERASED_PREFIX)]
        has_updaters = any(key.startswith((PROGRESS_PREFIX, REDACTION_PREFIX)) for key in values)
        if (erased_keys or has_updaters) and self._recorded_subject != self._subject:
            raise RenownError(
                f"the topic {self._topic} has the subject {self._recorded_subject!r}, and the "
                f"store has {self._subject!r}: give the store's own --changes-topic"
            )
        self._view.add_hashes(key.removeprefix(ERASED_PREFIX) for key in erased_keys)
        self._view.redactions = self._view.redactions.union(
            bytes.fromhex(key.removeprefix(REDACTION_PREFIX))
            for key in values
            if key.startswith(REDACTION_PREFIX)
        )
