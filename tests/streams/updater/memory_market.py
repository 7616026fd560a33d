"""Real updaters on an in-memory Kafka and store, with fault injection."""

import asyncio
import inspect
import json
import re
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path

from renown_models.fitting import fit
from renown_models.history import History
from renown_models.model_file import compute_state_code
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import simulate_market
from renown_streams.engine.join_store import needs_purge
from renown_streams.engine.redaction_sweep import needs_redaction_sweep
from renown_streams.engine.replay import replay_spool
from renown_streams.events.redactions import RedactionCollector
from renown_streams.ingest.spool import Spool
from renown_streams.kafka.interface import list_partitions
from renown_streams.store.base import StoreUnavailableError
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.store.shard_metadata import CHECKPOINT_PREFIX, get_min_checkpoint, read_shards
from renown_streams.store.sqlite_store import SqliteStore
from renown_streams.updater.control_topic import report_backfills
from renown_streams.updater.health import Health
from renown_streams.updater.options import UpdaterOptions
from renown_streams.updater.profiles import PROFILE_FORMAT, ProfilePosition
from renown_streams.updater.progress import build_input_key, index_latest_input_keys
from renown_streams.updater.updater import Updater, open_services
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    DECODER,
    SCALE,
    build_record,
    compute_replayed_scores,
)
from tests.streams.updater.memory_kafka import MemoryConsumer, MemoryKafka, run_with_virtual_clock

TOPIC = "tasks"
CHANGES = "changes"
CONTROL = "changes.control"
DEAD_LETTERS = "dead"
PROFILES = "profiles"


@cache
def fit_other_model(seed=0):
    return fit(History.from_frame(simulate_market(400, 20, seed), RatingScales(SCALE)), "lds")


class ShardedStore:
    """Like a Redis Cluster: each shard has its own server, and can be restored alone."""

    def __init__(self, shards=1, name="memory"):
        self.name = name
        self.shard_count = shards
        self._shard_stores = [SqliteStore(Path(":memory:"), create=True) for _ in range(shards)]
        self._empty = self.snapshot()
        self._restart_counts = [0] * shards
        self.commits_until_failure = None

    def snapshot(self):
        return [part._db.serialize() for part in self._shard_stores]

    def restore(self, snapshot=None, shards=None, restart=True):
        """Restore `shards` (default: all) from `snapshot`, or empty them if it is None."""
        for shard in shards or range(self.shard_count):
            self._shard_stores[shard]._db.deserialize((snapshot or self._empty)[shard])
            self._restart_counts[shard] += restart

    def read_raw_metadata(self):
        pairs = zip(self._shard_stores, self._restart_counts, strict=True)
        return [
            part.read_raw_metadata()[0]._replace(server_id=f"run{start}") for part, start in pairs
        ]

    def read(self, keys, metadata_key):
        return {
            shard: self._shard_stores[shard].read({0: shard_keys}, metadata_key)[0]
            for shard, shard_keys in keys.items()
        }

    def commit(self, commits):
        return [self._commit(commit) for commit in commits]

    def reserve(self, shards, name, timeout):
        return nullcontext()

    def scan(self, shard, prefix):
        return self._shard_stores[shard].scan(0, prefix)

    def list_outbox(self, shard):
        return self._shard_stores[shard].list_outbox(0)

    def read_outbox_entry(self, shard, name):
        return self._shard_stores[shard].read_outbox_entry(0, name)

    def clear_outbox(self, shard, names):
        self._shard_stores[shard].clear_outbox(0, names)

    def check_configuration(self):
        return []

    def _commit(self, commit):
        if commit.server_id not in ("", f"run{self._restart_counts[commit.shard]}"):
            return None
        [result] = self._shard_stores[commit.shard].commit([replace(commit, shard=0)])
        if self.commits_until_failure is not None:
            self.commits_until_failure -= 1
            if self.commits_until_failure < 0:
                self.commits_until_failure = None
                raise StoreUnavailableError("the reply was lost")
        return result


class Process:
    """An updater, as a task."""

    def __init__(self, market, options):
        self.options = options
        self.updater = None
        self.task = asyncio.create_task(self._run(market.kafka, market.store))

    async def _run(self, kafka, store):
        consumer = MemoryConsumer(kafka, self.options.group, self.options.topics)
        services = await open_services(self.options, store, kafka, consumer)
        self.updater = Updater(services, Health(kafka.simulate_round_trip))
        consumer.join()
        try:
            await self.updater.run()
        finally:
            consumer.leave()

    async def kill(self):
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)

    async def stop(self):
        self.updater.stop()
        await self.task

    async def wait_for_failure(self, timeout=30):
        """Wait up to `timeout` seconds for the updater to exit, and return its error message."""
        await asyncio.wait([self.task], timeout=timeout)
        assert self.task.done(), "it is still running"
        return str(self.task.exception())


class MemoryMarket:
    def __init__(self, shards=1, partitions=2):
        self.kafka = MemoryKafka()
        self.store = ShardedStore(shards)
        self.kafka.create_topic(TOPIC, partitions)
        self.options = UpdaterOptions(
            "", "", StoreSeed(scale=SCALE), (TOPIC,), CHANGES, DEAD_LETTERS
        )
        self.processes = []

    @property
    def running(self):
        return [process for process in self.processes if not process.task.done()]

    def start(self, **options):
        self.processes.append(Process(self, replace(self.options, **options)))
        return self.processes[-1]

    def start_accepting_loss(self, message):
        return self.start(accept_loss=True, loss_id=re.search(r"--loss-id (\w+)", message)[1])

    async def kill_all(self):
        for process in self.running:
            await process.kill()

    def send(self, events, topic=TOPIC, **options):
        for event in events:
            is_dict = isinstance(event, dict)
            key = (event.get("worker_id") or event.get("task_id", "")).encode() if is_dict else None
            self.kafka.produce(topic, key, build_record(event).value, **options)

    async def replay(self, events, name="log.csv", report=False, model=None):
        with closing(Spool()) as spool:
            collector = RedactionCollector()
            decoded = DECODER.decode([build_record(event, timestamp=-1) for event in events])
            spool.add(collector.extract_events(decoded.events))
            metadata = StoreMetadata.open(self.store, StoreSeed(model, SCALE))
            replay_spool(metadata, spool, name, collector=collector)
        if report:
            await report_backfills(self.kafka, CHANGES, self.store)

    def expire_input_records(self):
        for partition in list_partitions({TOPIC: self.kafka.topic_metadata[TOPIC]}):
            self.kafka.logs[partition].delete_before(self.kafka.logs[partition].end)

    def is_idle(self):
        """Return whether every updater has seen the current metadata and has no work left."""
        shards = read_shards(self.store)
        sessions = [p.updater and p.updater._session for p in self.running]
        if not sessions or not all(s and s.shards == shards for s in sessions):
            return False
        topics = {
            name: self.kafka.topic_metadata[name] for name in sessions[0].services.options.topics
        }
        keys = {p: build_input_key(topics[p.topic].id, p) for p in list_partitions(topics)}
        latest_keys = index_latest_input_keys(shards[0].list_keys(CHECKPOINT_PREFIX))
        return (
            all(
                get_min_checkpoint(shards, latest_keys.get(key, key), -1) == self.kafka.logs[p].end
                for p, key in keys.items()
            )
            and all(self._has_checked_fingerprints(session) for session in sessions)
            and all(shard.rebuild_count <= shard.swept_rebuild_count for shard in shards)
            and all(shard.repair_due_epoch <= shard.repaired_epoch for shard in shards)
            and not (needs_purge(shards) or needs_redaction_sweep(shards))
            and not any(map(self.store.list_outbox, range(self.store.shard_count)))
            and (not sessions[0].services.options.profiles_topic or self._has_profiles(shards))
        )

    def _has_checked_fingerprints(self, session):
        """Return whether `session` has seen every leader change."""
        checked = session.services.control.detector._topics
        return all(self.kafka.topic_metadata.get(name) == checked[name] for name in checked)

    def _has_profiles(self, shards):
        changes = self.kafka.topic_metadata[CHANGES]
        if not (topic := self.kafka.topic_metadata.get(PROFILES)):
            return False
        state_code = compute_state_code(StoreMetadata.read(self.store).model)
        return ProfilePosition.read(shards, topic.id) == ProfilePosition(
            source=f"{changes.id} {state_code} {PROFILE_FORMAT}",
            offsets=[log.end for log in self.kafka.get_logs(CHANGES).values()],
            profile_offsets=[log.end for log in self.kafka.get_logs(PROFILES).values()],
        )

    async def wait_until_idle(self):
        for _ in range(600):
            await asyncio.sleep(0.1)
            if not self.running:
                self.processes[-1].task.result()
            if self.is_idle():
                return await asyncio.sleep(0.02)  # for the last checkpoint's requests
        raise AssertionError("the updaters are not idle after 60 s")

    def read_profiles(self):
        """Return the state of a sink that keeps each key's last record."""
        last = {r.key.decode(): r.value for r in self.kafka.get_records(PROFILES)}
        return {worker: json.loads(value) for worker, value in last.items() if value}

    def read_scores(self):
        return read_stored_scores(StoreMetadata.read(self.store))

    def read_changes(self, worker=None):
        """Return the changes of `worker`, or of all workers, in order. A tombstone is None."""
        records = [r for r in self.kafka.get_history(CHANGES) if worker in (None, r.key.decode())]
        return [r.value and json.loads(r.value) for r in records]

    def read_downstream(self, is_new=False):
        """Return the scores and erased workers of a consumer that follows docs/guarantees.md.

        If it `is_new`, it gets only the records that retention and compaction have left.
        """
        seen = {}
        latest = {}
        last_is_tombstone = {}
        erased = set()
        for message in (self.kafka.get_records if is_new else self.kafka.get_history)(CHANGES):
            worker = message.key.decode()
            last_is_tombstone[worker] = message.value is None
            if message.value is None:
                erased.add(worker)
                continue
            change = json.loads(message.value)
            rank = (change["epoch"], change["version"])
            assert seen.setdefault((worker, rank), message.value) == message.value, (
                "a repeat differs"
            )
            if worker not in latest or rank > latest[worker][0]:
                latest[worker] = (rank, change)
        assert all(last_is_tombstone[worker] for worker in erased)
        return {
            worker: (change["score"], change["low"], change["high"], change["tasks"])
            for worker, (_, change) in latest.items()
            if change["tasks"] and worker not in erased
        }, erased

    async def assert_converges_to(self, events, model=None):
        await self.wait_until_idle()
        assert (
            self.read_downstream()[0]
            == self.read_scores()
            == compute_replayed_scores(events, model)
        )


def run_in_memory(test):
    """Wrap the coroutine function `test`, whose first parameter is a `MemoryMarket`."""

    async def run_with_market(**fixtures):
        market = MemoryMarket()
        await test(market, **fixtures)
        await market.kill_all()

    @wraps(test)
    def run(**fixtures):
        run_with_virtual_clock(run_with_market(**fixtures))

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run
