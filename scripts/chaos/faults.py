"""The faults. Each is injected while events are being sent, and leaves the servers running."""

import json
import random
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

from redis.crc import key_slot

from renown_streams.store.connect import connect
from renown_streams.store.shard_metadata import read_shards
from scripts.chaos import changes_topic
from scripts.chaos.checks import Checks
from scripts.chaos.operator import Operator
from scripts.chaos.second_stores import run_second_stores
from scripts.harness.kafka_cluster import KafkaCluster
from scripts.harness.log_segments import LogSnapshot
from scripts.harness.market import RENOWN, build_environment, run_cli
from scripts.harness.redis_replicas import ReplicatedRedis, execute_command, migrate_slot
from scripts.harness.servers import Process, wait_until

FAULT_NAMES: list[str] = []


def register_fault(method):
    FAULT_NAMES.append(method.__name__)
    return method


class Faults:
    def __init__(
        self,
        operator: Operator,
        checks: Checks,
        brokers: KafkaCluster,
        redis: ReplicatedRedis,
        model: Path,
        rng: random.Random,
    ) -> None:
        self.operator = operator
        self.checks = checks
        self.market = operator.market
        self.sender = operator.sender
        self.brokers = brokers
        self.redis = redis
        self.rng = rng
        self._model = model
        self.active_model = None
        self._backup: list[Path] = []
        self._events: list[bytes] = []
        self._unsent: list[bytes] = []

    def inject(self, kind: str, events: list[bytes]) -> None:
        """Inject the fault `kind` while the first half of `events` is sent, then send the rest."""
        self.operator.allows_data_loss = False
        self.redis.compact_if_large()
        half = len(events) // 2
        self._events, self._unsent = events, events[half:]
        if kind == "none":
            wait_until(
                lambda: self.operator.restart_stopped_updaters() or self.operator.are_all_ready,
                "updaters",
                300,
            )
        self.sender.start(events[:half])
        time.sleep(self.rng.uniform(0.2, 0.7))
        if kind == "none" or self.rng.random() < 0.3:
            self._back_up()
        time.sleep(self.rng.uniform(0.2, 0.7))
        if kind != "none":
            getattr(self, kind)()
        self.operator.start_updaters()
        self.sender.send(self._unsent)

    @register_fault
    def kill_updater(self) -> None:
        self.rng.choice(self.operator.updaters).kill()

    @register_fault
    def restart_updater(self) -> None:
        assert self.rng.choice(self.operator.updaters).stop() == 0

    @register_fault
    def freeze_updater(self) -> None:
        self._freeze(self.rng.choice(self.operator.updaters), 3.5, 6)

    @register_fault
    def kill_redis(self) -> None:
        node = self.rng.choice(self.redis.nodes)
        node.kill()
        time.sleep(self.rng.uniform(0, 1))
        node.start()

    @register_fault
    def freeze_redis(self) -> None:
        self._freeze(self.rng.choice(self.redis.nodes), 0.5, 3)

    @register_fault
    def restore_a_node(self) -> None:
        self._restore(self.rng.randrange(len(self._backup)))

    @register_fault
    def restore_twice(self) -> None:
        """Restore again during the recovery from the first restore."""
        self._restore()
        self.redis.wait_until_ready()
        time.sleep(self.rng.uniform(0.3, 1.5))
        self._restore()

    @register_fault
    def kill_updaters_and_restore(self) -> None:
        self.operator.kill_updaters()
        self._restore()

    @register_fault
    def empty_redis(self) -> None:
        self.operator.allows_data_loss = True
        for node in self.redis.nodes:
            execute_command(node, "FLUSHALL")

    @register_fault
    def fail_over_redis(self) -> None:
        """Fail over to a replica that lacks the last writes."""
        self.redis.sync()
        self.redis.disconnect_replica()
        self.sender.send(self._take_unsent())
        time.sleep(self.rng.uniform(0.2, 1))
        self.redis.fail_over()

    @register_fault
    def reshard(self) -> None:
        source, target = self.rng.sample(self.redis.nodes, 2)
        if keys := execute_command(source, "KEYS", "*:facts"):
            slot = key_slot(self.rng.choice(sorted(keys)).encode())
            for _ in migrate_slot(self.redis, slot, target, batch_size=50):
                pass
            # An older backup has the slot's keys on the wrong node.
            self._back_up()

    @register_fault
    def kill_leader(self) -> None:
        """Kill a partition leader. The updaters must drain the topic while it is down."""
        topic = self.rng.choice(
            [self.market.topic, self.market.changes_topic, "__consumer_offsets"]
        )
        leader = self.brokers.get_broker(self.market.get_leader(topic))
        leader.kill()
        self.sender.send(self._take_unsent())
        self.market.drain(240)
        leader.start()
        wait_until(self.market.are_replicas_in_sync, "the broker to catch up", 240)

    @register_fault
    def freeze_broker(self) -> None:
        self._freeze(self.rng.choice(self.brokers.brokers), 1, 5)

    @register_fault
    def reset_offsets(self) -> None:
        self.operator.stop_updaters()
        self.sender.wait()
        fraction = self.rng.choice([0, 0.5, 1])
        ends = self.market.fetch_end_offsets(self.market.topic)
        self.market.reset_offsets(
            {partition: round(fraction * end) for partition, end in ends.items()}
        )
        self._maybe_restore()

    @register_fault
    def change_group(self) -> None:
        self.operator.stop_updaters()
        self.market.change_group()
        self._maybe_restore()

    @register_fault
    def recreate_topic(self) -> None:
        """Drain the topic first, because the loss of unobserved records is undetectable."""
        self.sender.wait()
        self.market.drain(240)
        self.market.recreate_topic()
        self._maybe_restore()

    @register_fault
    def expire_records(self) -> None:
        """Delete the input records while the updaters are stopped, before a restore, or both."""
        self.operator.allows_data_loss = True
        is_stopped = self.rng.random() < 0.5
        if is_stopped:
            self.operator.kill_updaters()
        self.sender.wait()
        self.market.delete_records(self.market.fetch_end_offsets(self.market.topic))
        if is_stopped:
            self._maybe_restore()
        else:
            self._restore()

    @register_fault
    def truncate_input(self) -> None:
        self._truncate(self.market.topic)
        self._maybe_restore()

    @register_fault
    def truncate_all_topics(self) -> None:
        self._truncate(self.market.topic.partition(".")[0] + ".*")
        self.checks.rewind_consumer()
        self._wait_for_agreement()
        self.checks.verify()

    @register_fault
    def expire_changes(self) -> None:
        """Delete the changes that the consumer has read, and then lose the store's last writes."""
        self._wait_for_agreement()
        changes_topic.expire_records(self.market)
        self.rng.choice([self.empty_redis, self.kill_updaters_and_restore, self.expire_records])()

    @register_fault
    def compact_changes(self) -> None:
        """Compact the changes topic, check what a new consumer gets, and maybe restore."""
        self._wait_for_agreement()
        wait_until(
            lambda: changes_topic.is_safe_to_compact(self.market, self.checks.read_shards()[0]),
            "the leader to check the last records",
            300,
        )
        self._wait_for_agreement()
        changes_topic.compact_records(self.market)
        self.checks.verify()
        self._maybe_restore()

    @register_fault
    def start_second_stores(self) -> None:
        self._wait_for_agreement()
        self.sender.start(self._take_unsent())
        run_second_stores(self.market, json.loads(self._find_task()))

    @register_fault
    def backfill(self) -> None:
        """Replay a log that overlaps the stream."""
        log_only_events = self._take_unsent()
        self._interrupt_then_finish(
            *self.operator.build_replay_command(log_only_events + self._unsent)
        )

    @register_fault
    def change_model(self) -> None:
        store = ("--store", self.market.store)
        if self.active_model:
            run_cli("model", "rollback", *store, "--yes")
        else:
            self._interrupt_then_finish("model", "activate", self._model, *store, "--yes")
        self.active_model = None if self.active_model else self._model

    def _take_unsent(self) -> list[bytes]:
        half = len(self._unsent) // 2
        taken = self._unsent[:half]
        self._unsent = self._unsent[half:]
        return taken

    def _find_task(self) -> bytes:
        return next(e for e in self._events[::-1][len(self._unsent) :] if b'"employer_id"' in e)

    def _wait_for_agreement(self) -> None:
        self.sender.wait()
        sent = self._events[: len(self._events) - len(self._unsent)]
        self.checks.wait_for_agreement(sent, self.active_model)

    def _truncate(self, topics: str) -> None:
        """Lose the processed tails of `topics`, a glob. The input then grows past its old end."""
        self._wait_for_agreement()
        snapshot = LogSnapshot(self.brokers.brokers, topics)
        lost_count = len(self._unsent) // 4
        self.sender.send(self._unsent[:lost_count])
        del self._unsent[:lost_count]
        self._wait_for_agreement()
        is_frozen = self.rng.random() < 0.5
        for updater in self.operator.updaters:
            updater.suspend() if is_frozen else updater.kill()
        snapshot.truncate()
        wait_until(self.market.are_replicas_in_sync, "the brokers to recover", 240)
        self.market.discard_producers()
        self.sender.send(self._take_unsent())
        if is_frozen:
            for updater in self.operator.updaters:
                updater.resume()
        self.operator.start_updaters()

    def _back_up(self) -> None:
        for snapshot in self._backup:
            shutil.rmtree(snapshot)
        self._backup = [node.snapshot() for node in self.redis.nodes]

    def _restore(self, only: int | None = None) -> None:
        self.operator.allows_data_loss = True
        for number, (node, snapshot) in enumerate(zip(self.redis.nodes, self._backup, strict=True)):
            if only in (None, number):
                node.restore(snapshot)

    def _maybe_restore(self) -> None:
        if self.rng.random() < 0.6:
            self._restore()
            self.redis.wait_until_ready()

    def _freeze(self, process: Process, min_seconds: float, max_seconds: float) -> None:
        process.suspend()
        time.sleep(self.rng.uniform(min_seconds, max_seconds))
        process.resume()

    def _interrupt_then_finish(self, *arguments: object) -> None:
        """Kill the command after its first write, and run it again."""
        command = [*RENOWN, *map(str, arguments)]
        devnull = subprocess.DEVNULL
        with closing(connect(self.market.store)) as store:

            def count_rebuilds() -> int:
                return sum(shard.rebuild_count for shard in read_shards(store))

            before = count_rebuilds()
            with subprocess.Popen(
                command, stdout=devnull, stderr=devnull, env=build_environment()
            ) as first:
                wait_until(
                    lambda: count_rebuilds() > before or first.poll() is not None, "a write", 300
                )
                first.kill()
        run_cli(*arguments)
