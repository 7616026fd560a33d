"""One run: for each fault, send some events, inject it and check. End with `verify`."""

import random
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from renown_streams.kafka.topic_settings import CHANGES_SETTINGS
from scripts.chaos.checks import Checks
from scripts.chaos.faults import FAULT_NAMES, Faults
from scripts.chaos.kafka_admin import AdministeredMarket
from scripts.chaos.operator import SCALE_OPTIONS, Operator
from scripts.chaos.sender import Sender
from scripts.harness.kafka_cluster import KafkaCluster
from scripts.harness.market import run_cli
from scripts.harness.redis_replicas import ClusterWithReplica, RedisSentinel
from scripts.harness.traffic import disturb_events, simulate_events, split_into_parts, write_log

STORES = {"cluster": ClusterWithReplica, "sentinel": RedisSentinel}
DISTURBANCE_RATES = {
    "late": 0.02,
    "amended": 0.02,
    "repeated": 0.03,
    "unrated": 0.003,
    "voided": 0.005,
    "disputed": 0.01,
}
PARTS_RATE = 0.1


class Plan(NamedTuple):
    events: int
    faults: list[str]
    seed: int
    store: str

    @staticmethod
    def generate(events: int, faults: int, seed: int, store: str, only: list[str] | None) -> Plan:
        """Draw `faults` faults from `only` or all. None repeats until all have been used."""
        kinds = only or [kind for kind in FAULT_NAMES if kind != "reshard" or store == "cluster"]
        rng = random.Random(seed)
        sequence = []
        while len(sequence) < faults:
            sequence += rng.sample(kinds, len(kinds))
        return Plan(events, sequence[:faults], seed, store)


def create_kafka_cluster(directory: Path) -> KafkaCluster:
    return KafkaCluster(directory, auto_create_topics_enable="false", min_insync_replicas=2)


def fit_model(directory: Path) -> Path:
    log = write_log(directory / "fit.jsonl", simulate_events(2000, 100, 0))
    run_cli("fit", log, "--out", directory / "model.json", *SCALE_OPTIONS)
    return directory / "model.json"


def run_plan(plan: Plan, brokers: KafkaCluster, model: Path, directory: Path) -> str:
    """Run `plan` and return a summary. Raise AssertionError at the first violated guarantee."""
    history = simulate_events(plan.events, max(plan.events // 20, 10), plan.seed)
    erased = 3 * len(plan.faults) / plan.events
    events = disturb_events(history, plan.seed, erased=erased, **DISTURBANCE_RATES)
    # The first parts arrive mid-run, so that the join records are built from stored ledgers.
    events = split_into_parts(events, plan.seed, PARTS_RATE, first_index=len(events) // 3)
    rng = random.Random(plan.seed)
    boundaries = [
        len(events) * part // (len(plan.faults) + 1) for part in range(len(plan.faults) + 2)
    ]
    with ExitStack() as resources:
        redis = resources.enter_context(STORES[plan.store](directory / "redis"))
        market = resources.enter_context(
            AdministeredMarket(brokers.address, redis.url, directory, 4)
        )
        market.configure_changes_topic(CHANGES_SETTINGS[0])
        sender = Sender(market, plan.seed)
        operator = Operator(market, sender)
        checks = resources.enter_context(Checks(market, operator))
        faults = Faults(operator, checks, brokers, redis, model, rng)
        for number, kind in enumerate(["none", *plan.faults]):
            started_at = time.monotonic()
            part = events[boundaries[number] : boundaries[number + 1]]
            print(f"{number:3} {kind}", end="", file=sys.stderr, flush=True)
            faults.inject(kind, part)
            checks.wait_for_agreement(part, faults.active_model)
            print(f" ({time.monotonic() - started_at:.0f} s)", file=sys.stderr, flush=True)
        workers, records = checks.finish(events, faults.active_model)
        operator.stop_updaters()
        market.delete_topics(market.topic.partition(".")[0])
    return (
        f"{plan.store}, {len(events):,} events, {workers:,} workers, {len(plan.faults)} faults, "
        f"{operator.stop_count} stops followed, {records:,} records published"
    )
