"""Measure a stream processor externally: its backlog throughput, CPU time and latency."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from confluent_kafka import Consumer, TopicPartition

from renown_streams import Reputations
from scripts.benchmarks.queries import run_server
from scripts.harness.install import CACHE_DIRECTORY
from scripts.harness.market import RENOWN, Market
from scripts.harness.proxy import Proxy
from scripts.harness.servers import HOST, Kafka, Process, Redis, RedisCluster
from scripts.harness.traffic import extract_worker_id, split_event

ROOT = Path(__file__).resolve().parents[2]
QUIX = "quixstreams==3.28.1"
KAFKA_STREAMS = Path(__file__).with_name("peers") / "kafka-streams" / "run"
_PROFILES_SETTINGS = {"cleanup_policy": "compact", "message_timestamp_type": "LogAppendTime"}
_PAUSE_SECONDS = 0.005  # between queries
_PARTS_SETTINGS = """
sources.orders = {{ type = "task.described", topics = ["{0}"] }}
sources.reviews = {{ type = "task.rated", topics = ["{1}"] }}
"""


@dataclass
class Setup:
    """A stream processor and the configuration that it runs with."""

    model: Path
    command: Sequence[str] = tuple(RENOWN)
    options: Sequence[object] = ()
    store: str = "redis"  # or "cluster" or "sqlite"
    store_delay: float = 0
    partitions: int = 6
    updaters: int = 1
    keyed: bool = True
    profiles: bool = False
    parts: bool = False  # each event is an order and a review with no worker, on two topics
    encode: Callable[[dict, int], bytes] | None = None  # re-encodes an event; see forms.py
    # A JVM needs this many events to compile its hot path.
    warm_up_count: int = 300_000


class DrainResult(NamedTuple):
    """The measurements of draining one backlog."""

    rate: float
    updater_cpu: float  # microseconds a record
    redis_cpu: float
    scores: dict[str, float]

    @staticmethod
    def median(runs: list[DrainResult]) -> DrainResult:
        """Return the median of each measurement in `runs`, with the first run's scores."""
        return DrainResult(
            statistics.median(run.rate for run in runs),
            statistics.median(run.updater_cpu for run in runs),
            statistics.median(run.redis_cpu for run in runs),
            runs[0].scores,
        )


@dataclass
class Deployment:
    market: Market
    stores: list[Process] = field(default_factory=list)


def prepare_peer(name: str) -> list[str]:
    """Install the peer `name` if necessary, and return its command.

    Quix Streams pins other versions of Renown's dependencies, so it gets its own virtualenv.
    """
    if name == "kafka_streams":
        subprocess.run([KAFKA_STREAMS], check=True)
        return [str(KAFKA_STREAMS)]
    python = Path(sys.executable)
    if name == "quix":
        requirements = [
            QUIX,
            "msgspec",
            *(f"{package}=={version(package)}" for package in ("numba", "numpy")),
        ]
        virtualenv = CACHE_DIRECTORY / f"peer-{QUIX.replace('==', '-')}"
        python = virtualenv / "bin/python"
        if not (virtualenv / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", virtualenv], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True)
            (virtualenv / "ready").touch()
    return [str(python), "-m", f"scripts.benchmarks.peers.{name}"]


def read_cpu_seconds(processes: Sequence[Process]) -> float:
    """Return the total CPU seconds that `processes` have used."""
    ticks = 0
    for process in processes:
        stat = Path(f"/proc/{process.child.pid}/stat").read_text()
        user_ticks, system_ticks = stat.rpartition(")")[2].split()[11:13]
        ticks += int(user_ticks) + int(system_ticks)
    return ticks / os.sysconf("SC_CLK_TCK")


def build_records(events: Sequence[bytes], setup: Setup) -> list[tuple[bytes, bytes | None]]:
    """Return the record value and key of each of `events`, as `setup` encodes them."""
    return [
        (
            setup.encode(json.loads(event), index) if setup.encode else event,
            extract_worker_id(event) if setup.keyed else None,
        )
        for index, event in enumerate(events)
    ]


_PLAIN = Setup(Path())


def produce_events(market: Market, events: Sequence[bytes], setup: Setup = _PLAIN) -> None:
    """Produce `events` to the input topics of `market` as `setup` says, and wait for delivery."""
    producer = market.get_producer(linger_ms=50)
    parts = zip(*map(split_event, events), strict=True) if setup.parts else [events]
    for topic, values in zip(market.topics, parts, strict=True):
        for index, record in enumerate(build_records(values, setup)):
            producer.produce(topic, *record)
            if index % 10_000 == 0:
                producer.poll(0)
    assert producer.flush(600) == 0


def count_changes(market: Market) -> int:
    """Return the number of records in the changes topic of `market`."""
    return sum(market.fetch_end_offsets(market.changes_topic).values())


@contextmanager
def run_deployment(
    kafka: Kafka, directory: Path, setup: Setup, sample: Sequence[bytes]
) -> Iterator[Deployment]:
    """Start `setup` on new topics and a new store, and warm it up on renamed `sample` events."""
    directory = directory / f"run{time.monotonic_ns()}"
    with ExitStack() as stack:
        stores, url = _start_store(stack, directory, setup)
        market = stack.enter_context(Market(kafka.address, url, directory, setup.partitions))
        market.changes_topic += ".timed"
        market.create_topic(
            market.changes_topic, setup.partitions, message_timestamp_type="LogAppendTime"
        )
        options = ("--model", setup.model, "--session-timeout", 60, *setup.options)
        if setup.parts:
            market.topics.append(f"{market.topic}.reviews")
            market.create_topic(market.topics[1], setup.partitions)
            (directory / "parts.toml").write_text(_PARTS_SETTINGS.format(*market.topics))
            options += ("--config", directory / "parts.toml")
        if setup.profiles:
            market.create_topic(_get_profiles_topic(market), setup.partitions, **_PROFILES_SETTINGS)
            options += ("--profiles-topic", _get_profiles_topic(market))
        variables = {"PYTHONPATH": f"{ROOT}:{ROOT / 'models'}:{ROOT / 'streams'}"}
        for _ in range(setup.updaters):
            updater = market.launch_updater(*options, command=setup.command, env=variables)
            if list(setup.command) == RENOWN:
                updater.start()
        warm_up_events = [
            re.sub(rb'("(worker|task)_id":")', rb"\1warm-up-", event)
            for event in sample[: setup.warm_up_count]
        ]
        produce_events(market, warm_up_events, replace(setup, keyed=True))
        _wait_for_output(market, len(warm_up_events))
        time.sleep(2)
        _wait_until_idle(market)
        yield Deployment(market, stores)
    shutil.rmtree(directory)
    topics = [name for name in market.admin.list_topics().topics if market.group in name]
    for deletion in market.admin.delete_topics(topics).values():
        deletion.result()


def measure_drain(
    kafka: Kafka, directory: Path, setup: Setup, events: Sequence[bytes], read_scores: bool = False
) -> DrainResult:
    """Suspend the processor, produce `events`, resume it, and time it until its last output."""
    with run_deployment(kafka, directory, setup, events) as run:
        market = run.market
        expected_count = _produce_while_suspended(market, events, setup)
        groups = (market.updaters, run.stores)
        initial_cpu = [read_cpu_seconds(group) for group in groups]
        start_time = time.time()
        for updater in market.updaters:
            updater.resume()
        _wait_for_output(market, expected_count)
        if setup.profiles:
            _wait_until_idle(market)
        cpu_used = [
            read_cpu_seconds(group) - before
            for group, before in zip(groups, initial_cpu, strict=True)
        ]
        time.sleep(2)
        outputs = [market.changes_topic] + [_get_profiles_topic(market)] * setup.profiles
        record_count = len(events) * len(market.topics)
        rate = record_count / (
            max(_read_last_output_time(market, topic) for topic in outputs) - start_time
        )
        changes = market.read_changes() if read_scores else []
        scores = {
            change["task_id"]: change["score"]
            for change in changes
            if "warm-up" not in change["worker_id"]
        }
    return DrainResult(rate, *(1e6 * seconds / record_count for seconds in cpu_used), scores)


def measure_score_latency(
    kafka: Kafka, directory: Path, setup: Setup, events: Sequence[bytes]
) -> dict[str, tuple[list[float], list[float]]]:
    """Return `score` latencies in ms by interface: on an idle store, and while `events` drain."""
    with (
        run_deployment(kafka, directory, setup, events) as run,
        Reputations.open(run.market.store) as api,
        run_server(run.market.store, directory) as (fetch, _),
    ):
        market = run.market
        workers = cycle(f"warm-up-{extract_worker_id(event).decode()}" for event in events[:1000])
        queries = {"Python": api.score, "HTTP": lambda worker: fetch("/api/score", worker=worker)}

        def query_until(is_done: Callable[[], bool]) -> list[list[float]]:
            times = [[] for _ in queries]
            while not is_done():
                for query, query_times in [*zip(queries.values(), times, strict=True)] * 25:
                    time.sleep(_PAUSE_SECONDS)
                    start_time = time.perf_counter()
                    query(next(workers))
                    query_times.append(1000 * (time.perf_counter() - start_time))
            return times

        def query_for(seconds: float) -> list[list[float]]:
            end = time.monotonic() + seconds
            return query_until(lambda: time.monotonic() > end)

        query_for(1)  # loads the kernels
        idle = query_for(10)
        expected_count = _produce_while_suspended(market, events, setup)
        for updater in market.updaters:
            updater.resume()
        draining = query_until(lambda: _has_published(market, expected_count))
    return dict(zip(queries, zip(idle, draining, strict=True), strict=True))


def measure_latency(
    kafka: Kafka,
    directory: Path,
    setup: Setup,
    events: Sequence[bytes],
    rates: Sequence[int],
    seconds: int,
) -> dict[int, np.ndarray]:
    """Return, for each of `rates`, the ms from `produce` until a consumer reads the change."""
    unsent = iter(events)
    with run_deployment(kafka, directory, setup, events) as run:
        # Small batches take other code paths than a backlog does, so they too are warmed up.
        _measure_latency_at_rate(run.market, list(islice(unsent, 3 * rates[0])), rates[0])
        return {
            rate: _measure_latency_at_rate(run.market, list(islice(unsent, rate * seconds)), rate)
            for rate in rates
        }


def _measure_latency_at_rate(market: Market, events: Sequence[bytes], rate: float) -> np.ndarray:
    burst_size = max(round(rate / 1000), 1)
    send_times: dict[bytes, float] = {}
    receive_times: dict[bytes, float] = {}
    settings = {"group.id": "timer", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
    consumer = Consumer(market.client_settings | settings | {"fetch.queue.backoff.ms": 1})
    end_offsets = market.fetch_end_offsets(market.changes_topic)
    consumer.assign([TopicPartition(*partition, end) for partition, end in end_offsets.items()])
    consumer.poll(1)
    sender = threading.Thread(
        target=_send_at_rate, args=(market, events, rate, burst_size, send_times)
    )
    sender.start()
    while len(receive_times) < len(events):
        first_record = consumer.poll(60)
        assert first_record is not None, market.updaters[0].output
        records = [first_record, *consumer.consume(10_000, 0)]
        now = time.perf_counter()
        receive_times.update((_extract_task_id(record.value()), now) for record in records)
    sender.join()
    consumer.close()
    return 1000 * np.array([receive_times[task] - sent_at for task, sent_at in send_times.items()])


def _produce_while_suspended(market: Market, events: Sequence[bytes], setup: Setup) -> int:
    """Suspend the updaters and produce `events`. Return the expected final change count."""
    for updater in market.updaters:
        updater.suspend()
    produce_events(market, events, setup)
    return count_changes(market) + len(events)


def _wait_for_output(market: Market, change_count: int) -> None:
    """Wait for `change_count` changes, or until all input is committed.

    A correction that arrives before its task yields one change for the two events.
    """
    end_offsets = {
        partition: end
        for topic in market.topics
        for partition, end in market.fetch_end_offsets(topic).items()
    }
    while (
        not _has_published(market, change_count) and market.fetch_committed_offsets() != end_offsets
    ):
        time.sleep(0.25)


def _wait_until_idle(market: Market) -> None:
    """Wait until the processor uses less than a fifth of a core."""
    previous_cpu = -1.0
    while (current_cpu := read_cpu_seconds(market.updaters)) - previous_cpu > 0.2:
        previous_cpu = current_cpu
        time.sleep(1)


def _get_profiles_topic(market: Market) -> str:
    return f"{market.group}.profiles"


def _has_published(market: Market, count: int) -> bool:
    assert all(updater.running for updater in market.updaters), market.updaters[0].output[-3000:]
    return count_changes(market) >= count


def _send_at_rate(
    market: Market, events: Sequence[bytes], rate: float, burst_size: int, send_times
) -> None:
    # An idempotent producer would delay its first events until it has a producer id.
    producer = market.get_producer(linger_ms=0 if burst_size == 1 else 10, enable_idempotence=False)
    producer.list_topics(market.topic)
    start_time = time.perf_counter()
    for first in range(0, len(events), burst_size):
        scheduled_time = start_time + first / rate
        time.sleep(max(scheduled_time - time.perf_counter(), 0))
        # Measure from the scheduled time, to avoid coordinated omission.
        send_times[_extract_task_id(events[first])] = scheduled_time
        for event in events[first : first + burst_size]:
            producer.produce(market.topic, event, extract_worker_id(event))
        producer.poll(0)
    producer.flush()


def _extract_task_id(value: bytes) -> bytes:
    return value.partition(b'"task_id":"')[2].partition(b'"')[0]


def _read_last_output_time(market: Market, topic: str) -> float:
    partitions = market.fetch_end_offsets(topic)
    settings = {"group.id": "timer", "isolation.level": "read_uncommitted"}
    consumer = Consumer(market.client_settings | settings)
    consumer.assign(
        [TopicPartition(*partition, max(end - 5, 0)) for partition, end in partitions.items()]
    )
    latest = max(record.timestamp()[1] for record in consumer.consume(10_000, 1))
    consumer.close()
    return latest / 1000


def _start_store(stack: ExitStack, directory: Path, setup: Setup) -> tuple[list[Process], str]:
    if setup.store == "sqlite":
        directory.mkdir()
        return [], str(directory / "renown.db")
    if setup.store == "cluster":
        cluster = stack.enter_context(RedisCluster(directory))
        return cluster.nodes, cluster.url
    server = stack.enter_context(Redis(directory / "redis"))
    if not setup.store_delay:
        return [server], server.url
    proxy = stack.enter_context(Proxy(server.port, setup.store_delay))
    return [server], f"redis://{HOST}:{proxy.port}"
