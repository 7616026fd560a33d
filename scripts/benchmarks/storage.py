"""Replay beside polars, the cost of a long ledger, and Redis's memory.

python -m scripts.benchmarks.storage [replay] [ledger] [memory]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import redis

from renown_models import model_file
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import simulate_market
from renown_streams.engine.apply import apply_batch
from renown_streams.events.batch import Batch
from renown_streams.ingest.decoder import Decoder
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from scripts.benchmarks.streaming import SEED, TASKS_PER_WORKER, write_fitted_model
from scripts.harness.market import RENOWN, build_environment, run_cli
from scripts.harness.servers import Redis
from scripts.harness.traffic import encode_json_events

POLARS_SCRIPT = """
import sys, polars as pl
rating = pl.col("rating")
(
    pl.read_csv(sys.argv[1], schema_overrides={"completed_at": pl.Datetime("us", "UTC")})
    .unique(["worker_id", "task_id"])
    .sort("worker_id", "completed_at", "task_id")
    .with_columns(mean=(rating.cum_sum() / rating.cum_count()).over("worker_id"))
)
"""
# A child's peak memory starts at its parent's, so a small process starts the command.
_LAUNCHER = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start_time, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)
"""


def time_command(*command: object, cwd: Path | None = None) -> tuple[float, float, float]:
    """Run `command` in `cwd`. Return its wall seconds, peak memory in MB, and CPU seconds."""
    arguments = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    output = subprocess.check_output(arguments, env=build_environment(), cwd=cwd)
    seconds, peak_megabytes, cpu_seconds = map(float, output.split())
    return seconds, peak_megabytes, cpu_seconds


def write_simulated_log(directory: Path, row_count: int) -> Path:
    """Write a simulated CSV log with `row_count` rows in `directory`, and return its path."""
    log = directory / f"{row_count}.csv"
    size = ("--tasks", row_count, "--workers", row_count // TASKS_PER_WORKER)
    run_cli("simulate", *size, "--seed", SEED, "--out", log)
    return log


def measure_replay(directory: Path, options: argparse.Namespace) -> None:
    """Compare `renown replay` into Redis and SQLite with a cumulative mean in polars."""
    model = ("--model", write_fitted_model(directory, "joint"))
    run_cli(
        "replay", write_simulated_log(directory, 1000), "--store", directory / "warm.db", *model
    )
    for row_count in (options.rows // 10, options.rows):
        log = write_simulated_log(directory, row_count)
        results = {"polars": [], "Redis": [], "SQLite": []}
        for _ in range(options.runs):
            results["polars"].append(time_command(sys.executable, "-c", POLARS_SCRIPT, log))
            with (
                tempfile.TemporaryDirectory(dir=directory) as store_directory,
                Redis(Path(store_directory)) as server,
            ):
                for name, store in (
                    ("Redis", server.url),
                    ("SQLite", Path(store_directory, "renown.db")),
                ):
                    results[name].append(
                        time_command(*RENOWN, "replay", log, "--store", store, *model)
                    )
        medians = {
            name: statistics.median(run[0] for run in runs) for name, runs in results.items()
        }
        for name, seconds in medians.items():
            print(
                f"{row_count:11,} rows {name:7} {seconds:6.1f} s {row_count / seconds:10,.0f}/s"
                f" {seconds / medians['polars']:5.2f} times polars"
                f" {max(peak_megabytes for _, peak_megabytes, _ in results[name]):6,.0f} MB",
                flush=True,
            )


def measure_ledger_length(directory: Path, options: argparse.Namespace) -> None:
    """Time single-event batches on Redis, alternating a long ledger with ledgers of ten tasks."""
    model = model_file.load(write_fitted_model(directory, "joint"))
    update_count = 500
    long_events = encode_json_events(
        simulate_market(100_000 + update_count, 1, SEED).with_columns(worker_id=pl.lit("long"))
    )
    short_log = simulate_market(11 * update_count, 1, SEED)
    short_events = encode_json_events(
        short_log.with_columns(worker_id=(pl.int_range(pl.len()) % update_count).cast(str))
    )
    decoder = Decoder(RatingScales(model.scale))
    now = int(time.time() * 1000)

    def build_batch(events: list[bytes]) -> Batch:
        records = [
            SimpleNamespace(value=event, timestamp=now, offset=0, headers=()) for event in events
        ]
        return Batch.from_events(decoder.decode(records).events)

    with Redis(directory / "ledger") as server:
        metadata = StoreMetadata.open(connect(server.url), StoreSeed(model))
        apply_batch(
            metadata,
            build_batch(long_events[:-update_count] + short_events[:-update_count]),
            publish=True,
        )

        def time_update(event: bytes) -> float:
            event_batch = build_batch([event])
            start_time = time.perf_counter()
            apply_batch(metadata, event_batch, publish=True)
            return 1000 * (time.perf_counter() - start_time)

        pairs = zip(short_events[-update_count:], long_events[-update_count:], strict=True)
        timings = [tuple(map(time_update, pair)) for pair in pairs]
    short_ms, long_ms = map(statistics.median, zip(*timings, strict=True))
    print(
        f"an update: {short_ms:.2f} ms at 10 tasks, {long_ms:.2f} ms at 100,000; "
        f"{long_ms / short_ms:.2f} times"
    )


def measure_memory(directory: Path, options: argparse.Namespace) -> None:
    """Print the Redis memory that two sizes of log take."""
    default_log = directory / "default.csv"
    run_cli("simulate", "--out", default_log)
    for log in (default_log, write_simulated_log(directory, 1_000_000)):
        ids = pl.read_csv(log)["worker_id"]
        with (
            tempfile.TemporaryDirectory(dir=directory) as store_directory,
            Redis(Path(store_directory)) as server,
        ):
            client = redis.Redis(port=server.port)
            baseline_bytes = client.info("memory")["used_memory"]
            run_cli(
                "replay",
                log,
                "--store",
                server.url,
                "--model",
                write_fitted_model(directory, "joint"),
            )
            used_bytes = client.info("memory")["used_memory"] - baseline_bytes
        print(f"{len(ids):,} tasks of {ids.n_unique():,} workers: {used_bytes / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["replay", "ledger", "memory"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    parts = {"replay": measure_replay, "ledger": measure_ledger_length, "memory": measure_memory}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in options.parts:
            parts[part](Path(temporary_directory), options)


if __name__ == "__main__":
    main()
