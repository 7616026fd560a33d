"""Renown's live updater beside its peers, on the same Apache Kafka, Redis, events and model.

python -m scripts.benchmarks.streaming [PART]...
"""

import argparse
import gc
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from renown_models import model_file
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.scale import RatingScales, Scale
from renown_models.simulation.marketplace import simulate_market
from scripts.benchmarks.forms import open_record_formats
from scripts.benchmarks.rig import (
    DrainResult,
    Setup,
    measure_drain,
    measure_latency,
    measure_score_latency,
    prepare_peer,
)
from scripts.harness.servers import FULL_JVM, Kafka
from scripts.harness.traffic import disturb_events, simulate_events

SEED = 8
TASKS_PER_WORKER = 20
# A million events would take Faust over ten minutes a run.
FAUST_EVENT_COUNT = 20_000
FAUST_WARM_UP_COUNT = 2_000
LATENCY_SECONDS = 10
LATENCY_RATES = (1_000, 10_000)
# Quix Streams drains a backlog faster with 5 s between commits than with 1 s.
QUIX_COMMIT_SECONDS = 5
# Kafka Streams' output is visible only after a commit. 50 ms gives a higher latency than these.
KAFKA_STREAMS_COMMIT_MS = (10, 20)
PARTS = [
    "peers",
    "sparse",
    "python_peers",
    "latency",
    "forms",
    "parts",
    "reads",
    "conditions",
    "shapes",
]
SHAPES = {
    "100 workers": {"workers": 100},
    "even activity": {"skew": 0},
    "very skewed activity": {"skew": 3},
    "1 skill a task": {"skills_per_task": 1},
    "3 categories": {"category_count": 3},
    "500 categories": {"category_count": 500, "skill_count": 3_000},
}


@cache
def write_fitted_model(directory: Path, kind: str) -> Path:
    """Fit a model of `kind` to a simulated log, save it in `directory`, and return its path."""
    history = History.from_frame(
        simulate_market(20_000, 1_000, SEED + 1), RatingScales(Scale(1, 5))
    )
    options = {"competencies": 10} if kind == "hmm" else {}
    path = directory / f"{kind}.json"
    model_file.save(fit(history, kind, options), path)
    return path


@dataclass
class Benchmark:
    kafka: Kafka
    directory: Path
    events: list[bytes]
    runs: int
    baseline: Setup
    baseline_rate: float = 0

    def compare_setups(
        self, setups: dict[str, Setup], events: list[bytes] | None = None, read_scores: bool = False
    ) -> dict[str, DrainResult]:
        """Print and return the median result of each of `setups`, run in interleaved rounds."""
        rounds = [
            [
                measure_drain(
                    self.kafka,
                    self.directory,
                    setup,
                    events or self.events,
                    read_scores and run == 0,
                )
                for setup in setups.values()
            ]
            for run in range(self.runs)
        ]
        results = {}
        for name, runs in zip(setups, zip(*rounds, strict=True), strict=True):
            result = results[name] = DrainResult.median(runs)
            self.baseline_rate = self.baseline_rate or result.rate
            print(
                f"{name:38} {result.rate:9,.0f}/s {result.rate / self.baseline_rate:6.3f} of plain"
                f" {result.updater_cpu:7.1f} µs in it {result.redis_cpu:5.1f} µs in Redis"
                f"  runs: {', '.join(f'{run.rate:,.0f}' for run in runs)}",
                flush=True,
            )
        return results

    def run_peers(self) -> None:
        self._compare_with_kafka_streams("", self.events)

    def run_sparse(self) -> None:
        count = len(self.events)
        self._compare_with_kafka_streams(
            ", 2 to a worker", simulate_events(count, count // 2, SEED)
        )

    def run_python_peers(self) -> None:
        [renown_result] = self.compare_setups({"Renown": self.baseline}, read_scores=True).values()
        quix = replace(
            self._build_peer_setup("quix"), options=("--commit-interval", QUIX_COMMIT_SECONDS)
        )
        faust = replace(self._build_peer_setup("textbook_faust"), warm_up_count=FAUST_WARM_UP_COUNT)
        setups = {
            "Quix Streams": (quix, self.events),
            "textbook Faust": (faust, self.events[:FAUST_EVENT_COUNT]),
        }
        for name, (setup, events) in setups.items():
            peer_result = self.compare_setups({name: setup}, events, read_scores=True)[name]
            assert len(peer_result.scores) == len(events), f"{name} lost events"
            max_difference = max(
                abs(score - renown_result.scores[task])
                for task, score in peer_result.scores.items()
            )
            assert max_difference < 2e-6, f"the scores differ by {max_difference}"
            speedup = renown_result.rate / peer_result.rate
            print(f"    its scores agree; Renown is {speedup:.2f} times as fast")
        self.compare_setups({"bare confluent-kafka loop": self._build_peer_setup("bare_loop")})

    def run_latency(self) -> None:
        setups = {"Renown": self.baseline} | {
            f"Kafka Streams, a commit every {ms} ms": replace(
                self._build_peer_setup("kafka_streams"),
                options=("--commit-ms", ms, "--linger-ms", 0),
            )
            for ms in KAFKA_STREAMS_COMMIT_MS
        }
        rounds = [
            [
                measure_latency(
                    self.kafka, self.directory, setup, self.events, LATENCY_RATES, LATENCY_SECONDS
                )
                for setup in setups.values()
            ]
            for _ in range(self.runs)
        ]
        for name, runs in zip(setups, zip(*rounds, strict=True), strict=True):
            for rate in LATENCY_RATES:
                percentiles = np.array([np.percentile(run[rate], [50, 99]) for run in runs])
                p50, p99 = np.median(percentiles, axis=0)
                print(
                    f"{name:38} {rate:9,.0f}/s  p50 {p50:7.1f} ms  p99 {p99:7.1f} ms"
                    f"  runs: {percentiles[:, 1].round()}",
                    flush=True,
                )

    def run_forms(self) -> None:
        with open_record_formats() as record_formats:
            format_setups = {
                name: replace(self.baseline, options=options, encode=encode)
                for name, (encode, options) in record_formats.items()
            }
            self.compare_setups({"Renown": self.baseline} | format_setups)

    def run_parts(self) -> None:
        """Rates are in records. The parts of half of the events are as many records."""
        self.compare_setups({"Renown": self.baseline})
        parts = replace(self.baseline, parts=True, warm_up_count=self.baseline.warm_up_count // 2)
        self.compare_setups({"orders and reviews": parts}, self.events[: len(self.events) // 2])

    def run_reads(self) -> None:
        for _ in range(self.runs):
            for name, timings in measure_score_latency(
                self.kafka, self.directory, self.baseline, self.events
            ).items():
                (idle_p50, idle_p99), (p50, p99) = (
                    np.percentile(times, [50, 99]) for times in timings
                )
                print(
                    f"score, {name:7} idle: p50 {idle_p50:.2f} p99 {idle_p99:.2f} ms; draining: "
                    f"p50 {p50:.2f} p99 {p99:.2f} ms, {p99 / idle_p99:.1f} times",
                    flush=True,
                )

    def run_conditions(self) -> None:
        baseline = self.baseline
        count = len(self.events)
        self.compare_setups(
            {
                "Renown": baseline,
                "with profiles": replace(baseline, profiles=True),
                "unkeyed, two updaters": replace(baseline, keyed=False, updaters=2),
                "hmm, 10 competencies": replace(
                    baseline, model=write_fitted_model(self.directory, "hmm")
                ),
                "Redis Cluster of three": replace(baseline, store="cluster"),
                "1 ms more a Redis round trip": replace(baseline, store_delay=0.001),
                "SQLite": replace(baseline, store="sqlite"),
            }
        )
        disturbed_events = disturb_events(self.events, SEED, late=0.025, amended=0.025)
        self.compare_setups({"5% late or amended": baseline}, disturbed_events)
        many_skill_events = simulate_events(
            count, count // TASKS_PER_WORKER, SEED, skills_per_task=20, skill_count=10_000
        )
        self.compare_setups({"20 of 10,000 skills a task": baseline}, many_skill_events)

    def run_shapes(self) -> None:
        count = len(self.events)
        partition_setups = {
            f"partitions: {n}": replace(self.baseline, partitions=n) for n in (1, 64)
        }
        self.compare_setups({"Renown": self.baseline} | partition_setups)
        for name, shape in SHAPES.items():
            shape = {"workers": count // TASKS_PER_WORKER} | shape
            self.compare_setups(
                {name: self.baseline}, simulate_events(count, **shape, seed=SEED + 2)
            )

    def _compare_with_kafka_streams(self, label: str, events: list[bytes]) -> None:
        """Compare rates on `events`. The peer's filter is simpler, so scores are not compared."""
        setups = {
            "Renown": self.baseline,
            "Renown, two updaters": replace(self.baseline, updaters=2),
            "Kafka Streams": replace(
                self._build_peer_setup("kafka_streams"), options=("--threads", 2)
            ),
        }
        labeled = {name + label: setup for name, setup in setups.items()}
        one_updater, two_updaters, peer_result = self.compare_setups(labeled, events).values()
        print(
            f"    one updater is {one_updater.rate / peer_result.rate:.2f} times as fast, "
            f"and two {two_updaters.rate / peer_result.rate:.2f}"
        )

    def _build_peer_setup(self, name: str) -> Setup:
        return replace(self.baseline, command=prepare_peer(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    events = simulate_events(arguments.events, arguments.events // TASKS_PER_WORKER, SEED)
    gc.disable()  # a collection in this process would distort the timings
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Kafka(Path(temporary_directory, "kafka"), jvm=FULL_JVM) as kafka,
    ):
        directory = Path(temporary_directory)
        benchmark = Benchmark(
            kafka, directory, events, arguments.runs, Setup(write_fitted_model(directory, "joint"))
        )
        for part in arguments.parts:
            print(f"\n{part}")
            benchmark.baseline_rate = 0
            getattr(benchmark, f"run_{part}")()


if __name__ == "__main__":
    main()
