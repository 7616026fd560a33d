"""The updater's main loop: consecutive sessions, each with periodic sweeps and checks."""

import asyncio
import gc
import logging
import signal
import sys
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from prometheus_client import CollectorRegistry

from renown_models.errors import RenownError
from renown_models.scale import RatingScales
from renown_streams.engine.join_store import (
    JoinsNotBuiltError,
    build_join_records,
)
from renown_streams.events.topic_names import CONTROL_SUFFIX
from renown_streams.ingest.decoder import Decoder
from renown_streams.kafka.broker import KafkaBroker, open_broker, probe_cluster
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.faust_consumer import FaustConsumer
from renown_streams.kafka.interface import (
    DEFAULT_PARTITION_COUNT,
    Broker,
    GroupConsumer,
    KafkaRejectedError,
    KafkaUnavailableError,
    PositionLostError,
)
from renown_streams.kafka.topic_settings import (
    CHANGES_SETTINGS,
    DEAD_LETTER_SETTINGS,
    INPUT_SETTINGS,
)
from renown_streams.outage import OutageError
from renown_streams.store.base import Store
from renown_streams.store.connect import connect, connect_for_reading, is_missing_file
from renown_streams.store.metadata import StoreChangedError, StoreMetadata, validate_configuration
from renown_streams.store.shard_metadata import read_shards
from renown_streams.updater.concurrency import (
    run_periodically,
    run_steps_in_thread,
    run_until_first_completes,
)
from renown_streams.updater.control_topic import ControlTopic
from renown_streams.updater.data_loss import DataLostError
from renown_streams.updater.health import DIAGNOSIS_INTERVAL_SECONDS, Health
from renown_streams.updater.identity import IdentityCheck, raise_if_superseded
from renown_streams.updater.last_records import POLL_INTERVAL_SECONDS, LastRecordCheck
from renown_streams.updater.metrics import Metrics
from renown_streams.updater.options import UpdaterOptions
from renown_streams.updater.preflight import validate_settings
from renown_streams.updater.probes import serve_probes
from renown_streams.updater.profiles import ProfileWriter
from renown_streams.updater.progress import build_input_key, split_input_key
from renown_streams.updater.publisher import Publisher
from renown_streams.updater.recovery import Recovery, open_metadata
from renown_streams.updater.rejection_guard import RejectionGuard
from renown_streams.updater.session import Services, Session
from renown_streams.updater.sweeper import RedactionSweeper, run_sweep
from renown_streams.updater.unmatched_settings import UnmatchedSettings
from renown_streams.updater.warm_up import warm_up_kernels

log = logging.getLogger(__name__)

RETRY_DELAY_SECONDS = 0.5
# A new permission or setting takes time to propagate to every broker.
REJECTION_TIMEOUT_SECONDS = 60
# Kubernetes sends SIGKILL 30 s after SIGTERM. Unsent changes remain in the outbox.
SHUTDOWN_TIMEOUT_SECONDS = 10
# More objects than the decoder holds at once. It creates no cycles, so collecting is wasted work.
_GC_THRESHOLD = 100_000
# The store's threads acquire the GIL hundreds of times per batch, and by default wait 5 ms each.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0005


class Updater:
    def __init__(self, services: Services, health: Health) -> None:
        self.services = services
        self.health = health
        self._recovery = Recovery(
            services.options, services.store, services.broker, services.control
        )
        topic = services.options.profiles_topic
        self._profile_writers = [ProfileWriter(services.broker, topic)] if topic else []
        self._redaction_sweeper = RedactionSweeper()
        self._session: Session | None = None
        self._may_retry = False
        self._first_rejected_at = self._last_rejected_at = -float("inf")
        self._stopping = asyncio.Event()

    def stop(self) -> None:
        """Request a graceful shutdown."""
        self._stopping.set()

    async def run(self) -> None:
        """Run until `stop` or a fatal error. An outage pauses the updater until it ends."""
        await run_until_first_completes(
            self._run_sessions(),
            run_periodically(DIAGNOSIS_INTERVAL_SECONDS, self.health.diagnose),
            self._finish_when_stopped(),
        )

    async def start_session(self) -> Session:
        """Wait for a partition assignment, run recovery, and start a session."""
        services = self.services
        self.health.record_activity("waiting for a partition assignment")
        partitions = await services.consumer.wait_for_assignment()
        with self.health.track_step("comparing the store with the control topic"):
            await self._check_identity()
            await _ensure_dead_letter_topic(services.broker, services.options)
            session = Session(services, await self._recovery.run(), partitions)
            await session.start()
        self.health.record_session_start(session.checkpoints)
        metadata = session.metadata
        services.decoder.scales = replace(
            services.decoder.scales, private=metadata.model.private_scale
        )
        services.metrics.start_session(metadata.model, metadata.epoch)
        message = "updating %d partitions with the model %s in epoch %d"
        log.info(message, len(partitions), metadata.model_id, metadata.epoch)
        return session

    async def _check_identity(self) -> None:
        services = self.services
        if recovered := self._recovery.last_result:
            shards = await asyncio.to_thread(read_shards, services.store)
            raise_if_superseded(
                services.options, services.control, recovered.metadata.shards[0], shards[0]
            )

    async def _check_topics(self, session: Session) -> None:
        """Raise if a topic was deleted or recreated, and record the lag."""
        services = self.services
        names = (*services.options.topics, services.options.changes_topic)
        topics = await services.broker.describe_topics(names)
        changes = topics.get(services.options.changes_topic)
        if not changes or changes.id != session.progress.changes_topic_id:
            raise KafkaUnavailableError(f"the topic {services.options.changes_topic} was deleted")
        for partition, key in session.input_keys.items():
            topic = topics.get(partition.topic)
            if not topic or build_input_key(topic.id, partition) != split_input_key(key)[0]:
                raise KafkaUnavailableError(f"the topic {partition.topic} was deleted")
        ends = await services.broker.get_end_offsets(list(session.checkpoints))
        session.record_end_offsets(ends)
        self.health.record_open_transactions(await services.consumer.get_open_transactions())
        self.health.record_progress(services.publisher.published, ends)
        for partition, end in ends.items():
            services.metrics.record_lag(partition, services.publisher.published[partition], end)

    async def _run_sessions(self) -> None:
        while True:
            try:
                await self._run_session()
            except (StoreChangedError, PositionLostError) as error:
                self.health.record_restart(error)
                await asyncio.sleep(0.05)
            except OutageError as error:
                await self._pause(error)

    async def _run_session(self) -> None:
        try:
            self._session = session = await self.start_session()
            self._may_retry = True
            await self._run_session_tasks(session)
        except OutageError, StoreChangedError, PositionLostError, DataLostError:
            raise
        except RenownError as error:
            # A store that is restored during a read can appear empty or corrupt, so retry once.
            shards = await asyncio.to_thread(read_shards, self.services.store)
            if not (self._may_retry and self.services.control.progress.is_ahead_of(shards)):
                raise
            self._may_retry = False
            raise StoreChangedError(str(error)) from None
        finally:
            self._session = None

    async def _run_session_tasks(self, session: Session) -> None:
        try:
            await run_until_first_completes(
                session.run(),
                run_periodically(0.25, partial(run_sweep, session, self._redaction_sweeper)),
                *(
                    run_periodically(0.25, partial(w.catch_up, session))
                    for w in self._profile_writers
                ),
                run_periodically(2, partial(self._check_topics, session)),
                run_periodically(2, self._check_identity),
                run_periodically(POLL_INTERVAL_SECONDS, LastRecordCheck(session).run),
                run_periodically(10, self._check_settings),
            )
        except JoinsNotBuiltError:
            self._session = None
            with self.health.track_step("adding the stored tasks to join records"):
                await run_steps_in_thread(build_join_records(self.services.store))
            raise

    async def _pause(self, error: OutageError) -> None:
        now = asyncio.get_running_loop().time()
        if isinstance(error, KafkaRejectedError):
            if now - self._last_rejected_at > REJECTION_TIMEOUT_SECONDS / 2:
                self._first_rejected_at = now
            self._last_rejected_at = now
            if now - self._first_rejected_at >= REJECTION_TIMEOUT_SECONDS:
                raise RenownError(
                    f"stopped after {REJECTION_TIMEOUT_SECONDS} s. Nothing is lost. {error}"
                )
        self.health.record_outage(error)
        await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def _check_settings(self) -> None:
        await asyncio.to_thread(validate_configuration, self.services.store)
        await self.services.control.ensure_topic()
        await self.services.control.refresh()

    async def _finish_when_stopped(self) -> None:
        await self._stopping.wait()
        if self._session:
            with suppress(OutageError, StoreChangedError, PositionLostError, TimeoutError):
                await asyncio.wait_for(self._session.finish(), SHUTDOWN_TIMEOUT_SECONDS)


async def open_services(
    options: UpdaterOptions, store: Store, broker: Broker, consumer: GroupConsumer
) -> Services:
    """Check `options`, create their missing topics on `broker`, and seed or migrate `store`."""
    control = ControlTopic(broker, options.changes_topic)
    identity = await validate_settings(options, store, broker, control)
    options = replace(options, seed=replace(options.seed, subject=identity.subject))
    for topic in options.topics:
        await broker.ensure_topic(topic, DEFAULT_PARTITION_COUNT, *INPUT_SETTINGS)
    await broker.ensure_topic(options.changes_topic, DEFAULT_PARTITION_COUNT, *CHANGES_SETTINGS)
    await _ensure_dead_letter_topic(broker, options)
    await control.ensure_topic()
    await IdentityCheck(options, store, broker, control).record(identity)
    model = open_metadata(store, options.seed, control).model
    publisher = Publisher(broker, options.changes_topic, store, control)
    metrics = Metrics()
    metrics.unsent.set_function(lambda: publisher.unsent_count)
    decoder = Decoder(RatingScales(model.scale), options.mapping, identity.subject)
    guard = RejectionGuard(options)
    unmatched = UnmatchedSettings(metrics.unmatched)
    return Services(
        options, store, broker, consumer, control, publisher, decoder, guard, metrics, unmatched
    )


async def _ensure_dead_letter_topic(broker: Broker, options: UpdaterOptions) -> None:
    await broker.ensure_topic(options.dead_letter_topic, 1, *DEAD_LETTER_SETTINGS)


async def _wait_for_coordinator(broker: KafkaBroker, group: str, health: Health) -> None:
    """A new cluster has no coordinator until enough of its brokers have started."""
    while True:
        try:
            await broker.cluster.find_coordinator(group)
            return
        except KafkaRejectedError:
            raise
        except KafkaUnavailableError as error:
            health.record_outage(error)
            await asyncio.sleep(RETRY_DELAY_SECONDS)


async def run_updater(options: UpdaterOptions) -> None:
    """Run an updater with `options` until SIGTERM, SIGINT or a fatal error."""
    async with AsyncExitStack() as resources:
        connection = Connection(options.kafka)
        topics = (*options.topics, options.changes_topic, options.dead_letter_topic)
        topics += (options.changes_topic + CONTROL_SUFFIX,)
        health = Health(partial(probe_cluster, connection, options.group, topics))
        registry = CollectorRegistry()
        if options.metrics:
            checks = {"live": health.check_liveness, "ready": health.check_readiness}
            await resources.enter_async_context(serve_probes(options.metrics, registry, checks))
        with health.track_step("starting"):
            store = resources.enter_context(closing(connect_for_reading(options.store)))
            validate_configuration(store)
            broker = await resources.enter_async_context(open_broker(connection))
            await _wait_for_coordinator(broker, options.group, health)
            if is_missing_file(options.store):  # a refused updater must not leave a new file
                control = ControlTopic(broker, options.changes_topic)
                await validate_settings(options, store, broker, control)
                store = resources.enter_context(closing(connect(options.store, create=True)))
            consumer = FaustConsumer(connection, options.group, options.session_timeout)
            services = await open_services(options, store, broker, consumer)
            registry.register(services.metrics.registry)
            await asyncio.to_thread(warm_up_kernels, StoreMetadata.read(store).model)
        updater = Updater(services, health)
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, updater.stop)
        await resources.enter_async_context(consumer.join_group(options.topics))
        gc.freeze()
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
        gc.set_threshold(_GC_THRESHOLD)
        await updater.run()
    log.info("stopped")
