"""`top` over HTTP on a large store: its time, its delay, and its cost to an updater.

Run from the checkout: python -m scripts.benchmarks.top
"""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from renown_models.fitting import fit
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market
from renown_models.simulation.vocabulary import get_skill_names
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata
from scripts.benchmarks.queries import Fetch, measure_milliseconds, run_server
from scripts.benchmarks.rig import count_changes, produce_events, read_cpu_seconds
from scripts.benchmarks.streaming import SEED, write_fitted_model
from scripts.harness.market import RENOWN, Market, build_environment, run_cli
from scripts.harness.servers import FULL_JVM, Kafka, Process, Redis, wait_until
from scripts.harness.traffic import encode_json_events, write_log

TASKS_PER_WORKER = 2
TOP_LIMIT = 50
EVENTS_PER_SECOND = 1_000
SKILLS = get_skill_names(54)
TIMEOUT_SECONDS = 1_800


@dataclass
class Benchmark:
    market: Market
    redis: Process
    server: Process
    fetch: Fetch
    workers: int

    def fetch_top(self, skill: str) -> list[dict]:
        return json.loads(self.fetch("/api/top", skills=skill, limit=TOP_LIMIT))["workers"]

    def time_first_request(self, name: str) -> None:
        cpu = read_cpu_seconds([self.server])
        start_time = time.perf_counter()
        self.fetch_top(SKILLS[0])
        seconds = time.perf_counter() - start_time
        cpu = read_cpu_seconds([self.server]) - cpu
        status = Path(f"/proc/{self.server.child.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
        memory = f"the server's peak is {peak:,.0f} MB"
        print_result(f"{name}: {seconds:.1f} s, {cpu:.1f} s of CPU; {memory}")

    def time_requests(self, name: str, seconds: float) -> None:
        """Time `score` and `top` for `seconds`, alternating so that conditions are equal."""
        rng = random.Random(0)
        times = []
        deadline = time.perf_counter() + seconds
        queries = (
            lambda: self.fetch("/api/score", worker=f"w{rng.randrange(self.workers) + 1}"),
            lambda: self.fetch("/api/top", skills=rng.choice(SKILLS), limit=TOP_LIMIT),
        )
        while time.perf_counter() < deadline:
            times.append([measure_milliseconds(query, 0, 1)[0] for query in queries])
        score, top = map(statistics.median, zip(*times, strict=True))
        top_p99 = statistics.quantiles((top for _, top in times), n=100)[-1]
        print_result(
            f"{name}: score {score:.1f} ms, top {top:.1f} ms"
            f" ({top / score:.1f} times; p99 {top_p99:.0f} ms)"
        )

    def time_until(self, name: str, condition: Callable[[set[str]], bool]) -> None:
        """Print the time until the ids that `top` lists satisfy `condition`."""
        start_time = time.perf_counter()
        wait_until(
            lambda: condition({row["worker_id"] for row in self.fetch_top(SKILLS[0])}),
            name,
            TIMEOUT_SECONDS,
        )
        print_result(f"{name} shows after {time.perf_counter() - start_time:.1f} s")

    def time_backlog(self, name: str, events: list[bytes]) -> None:
        """Time the updater on `events`. The server's CPU is counted until it is idle."""
        market = self.market
        [updater] = market.updaters
        self.wait_until_idle()
        updater.suspend()
        produce_events(market, events)
        processes = (updater, self.redis, self.server)
        expected_count = count_changes(market) + len(events)
        initial_cpu = [read_cpu_seconds([process]) for process in processes]
        start_time = time.perf_counter()
        updater.resume()
        while count_changes(market) < expected_count:
            time.sleep(0.1)
        rate = len(events) / (time.perf_counter() - start_time)
        self.wait_until_idle()
        updater_cpu, redis, server = (
            1e6 * (read_cpu_seconds([process]) - cpu) / len(events)
            for process, cpu in zip(processes, initial_cpu, strict=True)
        )
        print_result(
            f"the updater {name}: {rate:,.0f} events a second."
            f" CPU an event: its own {updater_cpu:.1f} µs,"
            f" Redis's {redis:.1f} µs, the server's {server:.1f} µs"
        )

    def wait_until_idle(self) -> None:
        """Wait until the server and the updater are idle."""
        previous_cpu = -1.0
        while (
            current_cpu := read_cpu_seconds([self.server, *self.market.updaters])
        ) - previous_cpu > 0.15:
            previous_cpu = current_cpu
            time.sleep(3)


def print_result(line: str) -> None:
    print(line, flush=True)


def build_top_worker_events(worker: str) -> list[dict]:
    """Return events that rank `worker` first."""
    common_fields = {"worker_id": worker, "rating": 5, "skills": SKILLS[:1]}
    return [
        common_fields
        | {"task_id": index, "employer_id": index, "completed_at": 1_700_000_000 + 86_400 * index}
        for index in range(200)
    ]


def run_measurements(
    benchmark: Benchmark, later_log: pl.DataFrame, directory: Path, options: argparse.Namespace
) -> None:
    """Run every measurement, using `later_log` for the backlogs and the live load."""
    market = benchmark.market
    store = ("--store", benchmark.market.store)
    first, second, live = (
        later_log.slice(index * options.backlog, options.backlog) for index in range(3)
    )
    benchmark.time_backlog("before there is an index", encode_json_events(first))
    benchmark.time_first_request("the first top")
    benchmark.wait_until_idle()
    skill_times = [
        measure_milliseconds(partial(benchmark.fetch_top, skill), 0, 1)[0] for skill in SKILLS[1:]
    ]
    print_result(
        f"then the first top for each other skill: {statistics.median(skill_times):.1f} ms"
    )
    pair_times = [
        measure_milliseconds(partial(benchmark.fetch_top, ",".join(pair)), 0, 1)[0]
        for pair in pairwise(SKILLS)
    ]
    print_result(f"the first top for a pair of skills: {statistics.median(pair_times):.0f} ms")
    benchmark.time_requests("idle", options.seconds)
    benchmark.time_backlog("beside the index", encode_json_events(second))

    publish = [
        "publish",
        write_log(directory / "live.jsonl", encode_json_events(live)),
        "--rate",
        EVENTS_PER_SECOND,
    ]
    publish += ["--kafka", market.kafka, "--topic", market.topic]
    with Process(directory / "load", [*RENOWN, *map(str, publish)], build_environment()):
        expected_count = count_changes(market) + EVENTS_PER_SECOND
        wait_until(lambda: count_changes(market) > expected_count, "the load")
        benchmark.time_requests(f"under {EVENTS_PER_SECOND:,} events a second", options.seconds)
    market.drain()

    market.send(build_top_worker_events("live"))
    benchmark.time_until("a live event", lambda worker_ids: "live" in worker_ids)
    market.send([{"type": "worker.erased", "worker_id": "live"}])
    benchmark.time_until("an erasure", lambda worker_ids: "live" not in worker_ids)
    backfill_events = [json.dumps(event).encode() for event in build_top_worker_events("old")]
    run_cli("replay", write_log(directory / "old.jsonl", backfill_events), *store)
    benchmark.time_until("a backfill", lambda worker_ids: "old" in worker_ids)

    scan = run_cli("top", "--skills", SKILLS[0], "--limit", TOP_LIMIT, "--json", *store)
    assert json.loads(scan.stdout)["workers"] == benchmark.fetch_top(SKILLS[0])
    print_result("a scan gives the same list")

    market.updaters[0].stop()
    other_model = fit(
        History.from_frame(simulate_market(20_000, 1_000, SEED + 2), RatingScales(FIVE_STARS))
    )
    with closing(connect(market.store)) as connection:
        StoreMetadata.read(connection).switch_model(other_model, [])
    benchmark.time_first_request("the first top under a new model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=1_000_000)
    parser.add_argument("--backlog", type=int, default=100_000, help="events for the updater")
    parser.add_argument("--seconds", type=float, default=10, help="of requests")
    options = parser.parse_args()
    log = simulate_market(TASKS_PER_WORKER * options.workers, options.workers, SEED)
    later_log = simulate_market(3 * options.backlog, options.workers, SEED + 1).with_columns(
        task_id=pl.format("later-{}", "task_id"),
        completed_at=pl.lit(log["completed_at"].max())
        + pl.duration(seconds=pl.int_range(pl.len())),
    )
    with (
        TemporaryDirectory() as temporary_directory,
        Kafka(Path(temporary_directory, "kafka"), jvm=FULL_JVM) as kafka,
        Redis(Path(temporary_directory, "redis")) as redis,
        Market(kafka.address, redis.url, Path(temporary_directory), partitions=6) as market,
    ):
        directory = Path(temporary_directory)
        backfill_log = directory / "past.parquet"
        log.write_parquet(backfill_log)
        run_cli(
            "replay",
            backfill_log,
            "--store",
            redis.url,
            "--model",
            write_fitted_model(directory, "joint"),
        )
        workers = log["worker_id"].n_unique()
        market.launch_updater("--session-timeout", 60).start()
        wait_until(
            lambda: count_changes(market) >= workers, "the backfill's changes", TIMEOUT_SECONDS
        )
        print_result(f"{workers:,} workers with {len(log):,} tasks")
        feed_options = ("--kafka", kafka.address, "--changes-topic", market.changes_topic)
        with run_server(redis.url, directory, *feed_options) as (fetch, server):
            wait_until(lambda: json.loads(fetch("/api/about"))["feed"]["live"], "the feed")
            run_measurements(
                Benchmark(market, redis, server, fetch, workers), later_log, directory, options
            )


if __name__ == "__main__":
    main()
