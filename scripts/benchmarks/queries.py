"""Time the queries: latency under a live load, then each route and command on two sizes of store.

Run from the checkout: python -m scripts.benchmarks.queries
"""

import argparse
import http.client
import json
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import numpy as np
import polars as pl

from renown_models import model_file
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market
from renown_streams import Reputations
from scripts.harness.market import RENOWN, Market, build_environment, run_cli
from scripts.harness.servers import (
    FULL_JVM,
    HOST,
    Kafka,
    Process,
    Redis,
    find_free_port,
    wait_until,
)

SMALL_WORKER_COUNT = 1_000
TASKS_PER_WORKER = 5
APPLICANT_COUNT = 100
TYPICAL_TASK_COUNT = 30
LONG_TASK_COUNT = 100_000
SKILLS = "python,sql"
PAST_DATE = "2024-06-01"

Fetch = Callable[..., bytes]


def write_logs(directory: Path, worker_count: int, live_task_count: int) -> tuple[Path, Path]:
    """Write a backfill log, with one typical and one very long career, and a live log.

    Return the two paths. The live log has the last `live_task_count` tasks.
    """
    log = simulate_market(TASKS_PER_WORKER * worker_count + live_task_count, worker_count, seed=0)
    careers = [
        simulate_market(tasks, 1, seed=1).with_columns(worker_id=pl.lit(name))
        for name, tasks in (("usual", TYPICAL_TASK_COUNT), ("long", LONG_TASK_COUNT))
    ]
    backfill_log = directory / f"past{worker_count}.parquet"
    live_log = directory / f"live{worker_count}.parquet"
    pl.concat([log.head(len(log) - live_task_count), *careers]).write_parquet(backfill_log)
    log.tail(live_task_count).write_parquet(live_log)
    return backfill_log, live_log


@contextmanager
def run_server(store: str, directory: Path, *options: str) -> Iterator[tuple[Fetch, Process]]:
    """Run `renown serve` on `store`. Yield a function that sends a request, and the process."""
    port = find_free_port()
    command = [*RENOWN, "serve", "--store", store, "--port", str(port), *options]
    connection = http.client.HTTPConnection(HOST, port)
    last_used = time.monotonic()

    def fetch(path: str, body: dict | None = None, **query: object) -> bytes:
        nonlocal last_used
        if time.monotonic() - last_used > 60:  # the server closes an idle connection
            connection.close()
        url = f"{path}?{urlencode(query, True)}"
        headers = {"Content-Type": "application/json"}
        connection.request("POST" if body else "GET", url, body and json.dumps(body), headers)
        response = connection.getresponse()
        content = response.read()
        assert response.status == 200, content
        last_used = time.monotonic()
        return content

    with (
        Process(directory / f"serve{port}", command, build_environment()) as server,
        closing(connection),
    ):
        wait_until(lambda: "serving on" in server.log.read_text(), "the server", 300)
        yield fetch, server


def measure_milliseconds(
    workload: Callable[[], object], seconds: float, min_runs: int = 3
) -> list[float]:
    """Return timings of `workload` in ms, repeated for `seconds` and at least `min_runs` times."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < min_runs or time.perf_counter() < deadline:
        start_time = time.perf_counter()
        workload()
        times.append(1e3 * (time.perf_counter() - start_time))
    return times


def build_frequent_queries(
    api: Reputations, fetch: Fetch, worker_count: int
) -> dict[str, Callable[[], object]]:
    """Return the most frequent queries by label, each for random workers."""
    rng = random.Random(0)

    def sample_worker_ids(count: int) -> list[str]:
        return [f"w{number}" for number in rng.sample(range(1, worker_count + 1), count)]

    rank_request = {"workers": sample_worker_ids(APPLICANT_COUNT), "skills": SKILLS}
    assert json.loads(fetch("/api/rank", rank_request)) == api.rank(**rank_request).model_dump(
        mode="json"
    )
    return {
        "score, HTTP": lambda: fetch("/api/score", worker=sample_worker_ids(1)),
        "score for skills, HTTP": lambda: fetch(
            "/api/score", worker=sample_worker_ids(1), skills=SKILLS
        ),
        "rank of 100, HTTP": lambda: fetch(
            "/api/rank", rank_request | {"workers": sample_worker_ids(APPLICANT_COUNT)}
        ),
        "score, Python": lambda: api.score(*sample_worker_ids(1)),
        "score for skills, Python": lambda: api.score(*sample_worker_ids(1), skills=SKILLS),
        "rank of 100, Python": lambda: api.rank(sample_worker_ids(APPLICANT_COUNT), skills=SKILLS),
    }


def measure_under_load(
    store: str, live_log: Path, directory: Path, options: argparse.Namespace
) -> None:
    """Print the latency of the frequent queries while `live_log` is published."""
    with (
        Kafka(directory / "kafka", jvm=FULL_JVM) as kafka,
        Market(kafka.address, store, directory) as market,
        Reputations.open(store) as api,
        run_server(store, directory) as (fetch, _),
    ):

        def count_changes() -> int:
            return sum(market.fetch_end_offsets(market.changes_topic).values())

        backfilled = market.read_scores_csv().count("\n") - 1
        market.launch_updater().start()
        wait_until(lambda: count_changes() >= backfilled, "the backfill's changes", 600)
        publish = ["publish", live_log, "--kafka", kafka.address, "--topic", market.topic]
        publish += ["--rate", options.rate, "--scale", FIVE_STARS]
        queries = build_frequent_queries(api, fetch, options.workers)
        with Process(directory / "load", [*RENOWN, *map(str, publish)], build_environment()):
            wait_until(lambda: count_changes() > backfilled + options.rate, "the load")
            print(f"\nOn Redis with {backfilled:,} workers, one query at a time, under load\n")
            print("| Query | p50 ms | p99 ms | Queries | Changes a second |\n|---|--:|--:|--:|--:|")
            for name, query in queries.items():
                initial_count = count_changes()
                start_time = time.perf_counter()
                times = measure_milliseconds(query, options.seconds)
                rate = (count_changes() - initial_count) / (time.perf_counter() - start_time)
                p50, p99 = np.percentile(times, [50, 99])
                print(f"| {name} | {p50:.2f} | {p99:.2f} | {len(times):,} | {rate:,.0f} |")


def measure_routes_and_commands(store: str, directory: Path) -> dict[str, float]:
    """Return the median ms of each route and command. Commands include interpreter startup."""

    def run_command(*arguments: str) -> None:
        variables = build_environment(RENOWN_STORE=store)
        subprocess.run([*RENOWN, *arguments], env=variables, stdout=subprocess.DEVNULL, check=True)

    applicants = [f"w{number + 1}" for number in range(APPLICANT_COUNT)]
    with run_server(store, directory) as (fetch, _):
        bind_route = partial(partial, fetch)
        workloads = {
            "GET /": bind_route("/"),
            "GET /ready": bind_route("/ready"),
            "GET /api/about": bind_route("/api/about"),
            "GET /api/score": bind_route("/api/score", worker="usual"),
            "GET /api/score, past": bind_route("/api/score", worker="usual", at=PAST_DATE),
            "GET /api/score, past, long career": bind_route(
                "/api/score", worker="long", at=PAST_DATE
            ),
            "GET /api/rank": bind_route("/api/rank", workers=applicants, skills=SKILLS),
            "GET /api/rank, past": bind_route("/api/rank", workers=applicants, at=PAST_DATE),
            "GET /api/top": bind_route("/api/top"),
            "GET /api/top, skills": bind_route("/api/top", skills=SKILLS),
            "GET /api/top, past": bind_route("/api/top", at=PAST_DATE),
            "GET /api/explain": bind_route("/api/explain", worker="usual", skills=SKILLS),
            "GET /api/explain, long career": bind_route(
                "/api/explain", worker="long", skills=SKILLS
            ),
            "GET /api/explain, its first tasks": bind_route(
                "/api/explain", worker="long", offset=LONG_TASK_COUNT - 20
            ),
            "GET /api/export": bind_route("/api/export", worker="usual"),
            "GET /api/export, long career": bind_route("/api/export", worker="long"),
        }
        medians = {
            name: np.median(measure_milliseconds(workload, 0.3))
            for name, workload in workloads.items()
        }
    commands = ["--help", "score usual", f"score usual --skills {SKILLS}", "rank w1 w2 w3"]
    for arguments in [*commands, "top", "explain usual", "export usual", "scores"]:
        medians[f"renown {arguments}"] = np.median(
            measure_milliseconds(partial(run_command, *arguments.split()), 0)
        )
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=200_000, help="in the large store")
    parser.add_argument("--rate", type=int, default=1_000, help="events a second of live load")
    parser.add_argument("--seconds", type=float, default=5, help="for each query under load")
    options = parser.parse_args()
    columns = {}
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        model = directory / "model.json"
        model_file.save(
            fit(History.from_frame(simulate_market(50_000, 2_000, 0), RatingScales(FIVE_STARS))),
            model,
        )
        live_task_count = int(options.rate * (6 * options.seconds + 15))
        for worker_count, later_task_count in (
            (SMALL_WORKER_COUNT, 0),
            (options.workers, live_task_count),
        ):
            backfill_log, live_log = write_logs(directory, worker_count, later_task_count)
            with Redis(directory / f"redis{worker_count}") as redis:
                stores = {"SQLite": str(directory / f"{worker_count}.db"), "Redis": redis.url}
                for kind, store in stores.items():
                    run_cli("replay", backfill_log, "--store", store, "--model", model)
                    columns[f"{kind}, {worker_count:,} workers"] = measure_routes_and_commands(
                        store, directory
                    )
                if later_task_count:
                    measure_under_load(redis.url, live_log, directory, options)
    careers = f"A career has {TYPICAL_TASK_COUNT} tasks, a long one {LONG_TASK_COUNT:,}."
    print(f"\nMedian ms, no load. {careers}\n")
    print(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(f'{times[name]:,.1f}' for times in columns.values())} |")


if __name__ == "__main__":
    main()
