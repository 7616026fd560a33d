"""Time and peak memory of each command that scans a whole log or store, at two sizes.

Run from the checkout: python -m scripts.benchmarks.bulk [store] [kafka] [migration] [compiling]
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from scripts.benchmarks.storage import time_command, write_simulated_log
from scripts.benchmarks.streaming import write_fitted_model
from scripts.harness.market import RENOWN, Market, run_cli
from scripts.harness.released import prepare_release
from scripts.harness.servers import FULL_JVM, Kafka, Redis

WARM_UP_TASKS = 5_000  # an unreported run that compiles the kernels
# The order matters: later commands use the output of earlier ones.
STORE_COMMANDS = (
    "replay {log} --store {store} --model {model}",
    "predict {log} --model {model}",
    "scores --store {store}",
    "scores --store {store} --skills python --out scores.parquet",
    "scores --store {store} --by-competency --out scores.parquet",
    "top --store {store}",
    "top --store {store} --skills python",
    "export --store {store} --all --out log.parquet",
    "raters --store {store}",
    "void --store {store} --worker {worker} --task {task}",
    "restore --store {store} --worker {worker} --task {task}",
    "void --store {store} --employer {employer}",
    "restore --store {store} --employer {employer}",
    "fit --from-store {store} --hold-out 30 --out new.json",
    "model activate new.json --store {store} --dry-run",
    "model activate new.json --store {store}",
    "evaluate --from-store {store} --compare joint",
)

Timings = Iterator[tuple[str, tuple[float, float, float]]]


def time_renown(
    command: str, directory: Path, **placeholders: object
) -> tuple[str, tuple[float, float, float]]:
    """Time `command`, formatted with `placeholders`. Return its label and its measurements."""
    name = command.replace(" --store {store}", "").replace(" --kafka {kafka}", "")
    return name, time_command(*RENOWN, *command.format(**placeholders).split(), cwd=directory)


def measure_store_commands(directory: Path, log: Path) -> Timings:
    """Time each of STORE_COMMANDS on a Redis store of `log`."""
    first_task = pl.read_csv(log, n_rows=1).row(0, named=True)
    placeholders = {name: first_task[f"{name}_id"] for name in ("worker", "task", "employer")}
    with Redis(directory / f"store{log.stem}") as redis:
        for command in STORE_COMMANDS:
            model = write_fitted_model(directory, "joint")
            yield time_renown(
                command, directory, log=log, store=redis.url, model=model, **placeholders
            )


def measure_kafka_commands(directory: Path, log: Path) -> Timings:
    """Time `publish` and `verify` on `log`."""
    with (
        Kafka(directory / f"kafka{log.stem}", jvm=FULL_JVM) as broker,
        Redis(directory / f"live{log.stem}") as redis,
        Market(broker.address, redis.url, directory, 6) as market,
    ):
        placeholders = {"kafka": broker.address, "store": redis.url, "topic": market.topic}
        yield time_renown(
            "publish {log} --kafka {kafka} --topic {topic}", directory, log=log, **placeholders
        )
        market.launch_updater("--model", write_fitted_model(directory, "joint"))
        market.drain(600)
        yield time_renown("verify --store {store} --kafka {kafka}", directory, **placeholders)


def measure_migration(directory: Path, log: Path) -> Timings:
    """Time the first write to a format 1 store of `log`, which refolds every worker."""
    with Redis(directory / f"old{log.stem}") as redis:
        run_cli("replay", log, "--store", redis.url, "--scale", "1:5", env=prepare_release(1))
        pl.read_csv(log, n_rows=1).write_csv(directory / "one-task.csv")
        name, timings = time_renown(
            "replay one-task.csv --store {store}", directory, store=redis.url
        )
        yield f"{name}, on a store of format 1", timings


def measure_compilation(directory: Path) -> None:
    """Time the first replay with an empty kernel cache, and then a second one."""
    replay = (
        "replay",
        write_simulated_log(directory, 100),
        "--store",
        directory / "first.db",
        "--scale=1:5",
    )
    for ordinal in ("first", "second"):
        start_time = time.perf_counter()
        run_cli(*replay, env={"NUMBA_CACHE_DIR": str(directory / "kernels")})
        print(f"the {ordinal} replay after installing: {time.perf_counter() - start_time:.1f} s")


def main() -> None:
    parts = {
        "store": measure_store_commands,
        "kafka": measure_kafka_commands,
        "migration": measure_migration,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=[*parts, "compiling"])
    parser.add_argument("--tasks", type=int, nargs="+", default=[200_000, 2_000_000])
    options = parser.parse_args()
    print("| Command | Tasks | Seconds | CPU seconds | Peak MB |\n|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for task_count in (WARM_UP_TASKS, *options.tasks):
            log = write_simulated_log(directory, task_count)
            for part in (parts[name] for name in options.parts if name != "compiling"):
                for name, (seconds, peak_megabytes, cpu_seconds) in part(directory, log):
                    if task_count != WARM_UP_TASKS:
                        cells = f"{seconds:.1f} | {cpu_seconds:.1f} | {peak_megabytes:,.0f}"
                        print(f"| {name} | {task_count:,} | {cells} |", flush=True)
        if "compiling" in options.parts:
            measure_compilation(directory)


if __name__ == "__main__":
    main()
