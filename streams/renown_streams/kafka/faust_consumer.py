"""The `GroupConsumer` protocol, implemented with Faust. All uses of Faust's private API are here.

Faust manages group membership and fetches on its consumer thread. Its per-message path is bypassed:
that costs 50 µs per event, reads uncommitted records, and commits offsets whether or not the record
was processed.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

import faust
from aiokafka import TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver

from renown_streams.kafka.client import extend_client
from renown_streams.kafka.connection import REQUEST_TIMEOUT_MS, Connection, translate_kafka_errors
from renown_streams.kafka.consumer import BareConsumer
from renown_streams.kafka.interface import FetchResult, Offsets, Partition, PositionLostError

# One partition may fill a fetch. Its events share workers, who are then read and written once.
MAX_FETCH_BYTES = 32 * 1024 * 1024
# Small enough that the records are still in the CPU cache when they are decoded.
MAX_FETCH_RECORDS = 4096
IDLE_TIMEOUT_SECONDS = 0.25
REFILL_TIMEOUT_MS = 3
LEAVE_TIMEOUT_SECONDS = 5
_MAX_TIMEOUT_MS = 2**31 - 1


class FaustConsumer:
    """A member of `group`, with a `session_timeout` in seconds. Call `join_group` first."""

    def __init__(self, connection: Connection, group: str, session_timeout: float) -> None:
        self._app = _App(connection, group, session_timeout, self._on_rebalance)
        self._context = f"Kafka at {connection.servers}"
        self._assigned: frozenset[Partition] | None = None
        self._revoked = asyncio.Event()
        self._cursor = _Cursor({})
        self._pending_fetch: Future[FetchResult] | None = None

    async def wait_for_assignment(self) -> frozenset[Partition]:
        while self._assigned is None:
            self._raise_if_crashed()
            await self._await_result(self._submit(_raise_group_errors(self._client)))
            await asyncio.sleep(0.05)
        self._revoked.clear()
        return self._assigned

    async def raise_when_revoked(self) -> NoReturn:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._revoked.wait()
            self._raise_if_crashed()
            self._raise_if_revoked()

    async def seek(self, offsets: Offsets) -> None:
        if self._pending_fetch:
            self._pending_fetch.cancel()
        self._cursor = _Cursor(offsets)
        self._pending_fetch = None
        await self._await_result(self._submit(self._cursor.seek(self._client)))

    async def fetch(self) -> FetchResult:
        """Under a backlog, prefetch the next records while the caller decodes these."""
        self._pending_fetch = self._pending_fetch or self._submit(self._cursor.fetch(self._client))
        fetched = await self._await_result(self._pending_fetch)
        # After a rebalance, the client resumes from the group's offsets, not the store's.
        self._raise_if_revoked()
        self._pending_fetch = None
        if fetched.has_more:
            self._pending_fetch = self._submit(self._cursor.fetch(self._client))
        return fetched

    async def get_open_transactions(self) -> Offsets:
        return await self._await_result(self._submit(_get_open_transactions(self._client)))

    async def commit(self, offsets: Offsets) -> None:
        client_offsets = {TopicPartition(*p): offset for p, offset in offsets.items()}
        # aiokafka retries for as long as the group has no coordinator.
        commit = asyncio.wait_for(self._client.commit(client_offsets), REQUEST_TIMEOUT_MS / 1000)
        with translate_kafka_errors(f"{self._context}: cannot commit the group's offsets"):
            await asyncio.wrap_future(self._submit(commit))

    @asynccontextmanager
    async def join_group(self, topics: Iterable[str]) -> AsyncIterator[FaustConsumer]:
        """Start Faust and subscribe to `topics`. Leave the group on exit."""
        try:
            with translate_kafka_errors(self._context):
                await self._app.start()
                await self._app.consumer.subscribe(list(topics))
            yield self
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._app.stop(), LEAVE_TIMEOUT_SECONDS)

    @property
    def _thread(self) -> Any:
        consumer: Any = self._app.consumer
        return consumer._thread

    @property
    def _client(self) -> Any:
        """aiokafka's consumer, which only Faust's thread may use."""
        return self._thread._ensure_consumer()

    def _submit[Result](self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(work, self._thread.thread_loop)

    async def _await_result[Result](self, work: Future[Result]) -> Result:
        with translate_kafka_errors(self._context):
            return await asyncio.wrap_future(work)

    def _on_rebalance(self, assigned: frozenset[Partition] | None) -> None:
        self._assigned = assigned
        self._revoked.set()

    def _raise_if_revoked(self) -> None:
        if self._revoked.is_set():
            raise PositionLostError("the group is rebalancing")

    def _raise_if_crashed(self) -> None:
        if self._app._crashed.is_set():
            raise RuntimeError("Faust crashed") from self._app._crash_reason


class _Cursor:
    """The fetch positions since the last seek. Its methods run on Faust's thread."""

    def __init__(self, offsets: Offsets) -> None:
        self._positions = {TopicPartition(*p): offset for p, offset in offsets.items()}
        self._last_full_check = 0.0

    async def seek(self, client: Any) -> None:
        for partition, offset in self._positions.items():
            client.seek(partition, offset)

    async def fetch(self, client: Any) -> FetchResult:
        records = await client.getmany(max_records=MAX_FETCH_RECORDS)
        # The prefetched records are one batch old, so append those that arrived since.
        capacity = MAX_FETCH_RECORDS - sum(map(len, records.values()))
        if capacity and client.remaining_bytes > 0:
            timeout_ms = REFILL_TIMEOUT_MS if records else 1000 * IDLE_TIMEOUT_SECONDS
            latest = await client.getmany(
                timeout_ms=timeout_ms, max_records=capacity, max_bytes=client.remaining_bytes
            )
            for partition, new_records in latest.items():
                records.setdefault(partition, []).extend(new_records)
        return FetchResult(
            {
                Partition(*partition): partition_records
                for partition, partition_records in records.items()
            },
            await self._update_positions(client, list(records)),
            has_more=sum(map(len, records.values())) == MAX_FETCH_RECORDS,
        )

    async def _update_positions(self, client: Any, partitions: list[Any]) -> Offsets:
        """Return the changed positions. Aborted batches and markers advance one with no records."""
        if time.monotonic() > self._last_full_check + IDLE_TIMEOUT_SECONDS:
            partitions = list(self._positions)
            self._last_full_check = time.monotonic()
        advanced = {}
        for partition in partitions:
            position = await client.position(partition)
            if position != self._positions.get(partition):
                advanced[Partition(*partition)] = self._positions[partition] = position
        return advanced


async def _get_open_transactions(client: Any) -> Offsets:
    """Compare the two end offsets in each partition's latest fetch response."""
    stable = {Partition(*p): client.last_stable_offset(p) for p in client.assignment()}
    return {p: end for p, end in stable.items() if end is not None and end < client.highwater(p)}


async def _raise_group_errors(client: Any) -> None:
    """Raise errors, such as a missing permission, that aiokafka defers until the next fetch."""
    client._coordinator.check_errors()


class _ConsumerOnlyBoot(BootStrategy):
    def server(self) -> Iterable[Any]:
        """No tables, agents, web server or producer."""
        return [self.app.consumer]


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        app: Any = self.app
        session_ms = int(app.conf.broker_session_timeout * 1000)
        consumer = BareConsumer(
            **app.connection.options,
            group_id=app.group,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            auto_offset_reset="none",
            max_partition_fetch_bytes=MAX_FETCH_BYTES,
            fetch_max_bytes=MAX_FETCH_BYTES,
            fetch_max_wait_ms=100,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=session_ms // 10,
            metadata_max_age_ms=5_000,
            # Keep the partitions during an outage, which would block any other updater too.
            max_poll_interval_ms=_MAX_TIMEOUT_MS,
        )
        extend_client(consumer)
        return consumer


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Suppress Faust's warning that its per-message path is idle."""


class _App(faust.App):
    BootStrategy = _ConsumerOnlyBoot

    def __init__(
        self,
        connection: Connection,
        group: str,
        session_timeout: float,
        on_rebalance: Callable[[frozenset[Partition] | None], None],
    ) -> None:
        super().__init__(
            "renown",
            broker=[f"kafka://{server}" for server in connection.options["bootstrap_servers"]],
            broker_session_timeout=session_timeout,
            stream_wait_empty=False,
            web_enabled=False,
            loop=asyncio.get_running_loop(),
        )
        self.connection = connection
        self.group = group
        self._on_rebalance = on_rebalance

    def _new_consumer(self) -> _Consumer:
        async def on_revoked(partitions: Any) -> None:
            self._on_rebalance(None)

        async def on_assigned(partitions: Any, generation: int = 0) -> None:
            self._on_rebalance(frozenset(Partition(*partition) for partition in partitions))

        return _Consumer(
            self.transport, self.topics.on_message, on_revoked, on_assigned, beacon=self.beacon
        )

    async def _stop_consumer(self) -> None:
        """There are no tables to stop and no messages to wait for."""

    async def _wait_for_table_recovery_completed(self) -> bool:
        return False

    def _create_directories(self) -> None:
        """Nothing is kept on disk."""
