"""Operator actions on real brokers and stores. test_recovery.py has more cases, in memory."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition

from renown_streams.kafka.broker import KafkaBroker
from renown_streams.kafka.interface import KafkaUnavailableError
from scripts.harness.market import run_cli
from scripts.harness.servers import wait_until
from tests.streams.examples import build_erasure, generate_tasks, write_log
from tests.streams.updater.helpers import (
    assert_converges_to,
    parse_scores,
    start_updater,
    wait_for_log,
)


def run_verify(market, *options):
    services = ("--kafka", market.kafka, "--store", market.store)
    return run_cli("verify", *services, *options, check=False)


def test_a_restore_after_retention_a_new_group_and_a_broker_restart(
    market, kafka, redis_server, tmp_path
):
    retained_events = generate_tasks(100)
    lost = generate_tasks(100, workers=20, first=100)
    updater = start_updater(market)
    market.send(retained_events)
    market.drain()
    backup = redis_server.snapshot()
    market.send([*lost, build_erasure("w1")])
    market.drain()
    updater.stop()
    log = write_log(tmp_path / "unseen.jsonl", generate_tasks(10, first=300))
    replayed = run_cli("replay", log, "--store", market.store, "--kafka", market.kafka)
    assert f"{market.changes_topic}.control" in replayed.stderr
    ends = [TopicPartition(*p, end) for p, end in market.fetch_end_offsets(market.topic).items()]
    for deleted in market.admin.delete_records(ends).values():
        deleted.result()
    redis_server.restore(backup)
    result = run_verify(market)
    assert result.returncode == 3 and "w15 has" in result.stdout
    assert "nothing was repaired" in run_verify(market, "--repair").stderr
    kafka.stop()
    kafka.start()
    message = market.launch_updater("--group", "another", "--accept-loss").wait_for_failure()
    assert "which Kafka has deleted" in message and "(unseen.jsonl)" in message
    assert "w1" not in parse_scores(market.read_scores_csv())
    updater = start_updater(market, "--accept-loss", "--loss-id", message.split()[-1])
    wait_for_log(updater, "compared the changes topic")
    assert_converges_to(market, [*retained_events, build_erasure("w1")])
    assert run_verify(market).returncode == 0

    forged = next(c for c in market.read_changes() if c["worker_id"] == "w2") | {"epoch": 7}
    market.get_producer().produce(market.changes_topic, json.dumps(forged), "w2")
    market.get_producer().flush()
    [difference] = json.loads(run_verify(market, "--json").stdout)["differences"]
    assert (
        difference["worker_id"] == "w2" and "Published 1" in run_verify(market, "--repair").stdout
    )
    assert run_verify(market).returncode == 0


def test_compacted_input_is_reported_as_lost_when_redis_is_emptied(market, redis_client):
    settings = {"cleanup_policy": "compact", "segment_ms": 1, "min_cleanable_dirty_ratio": 0}
    compacted = f"{market.topic}.compacted"
    market.create_topic(compacted, 1, **settings)
    market.topics[:] = [compacted]
    updater = start_updater(market)
    events = generate_tasks(200)
    market.send(events, topic=compacted)
    market.drain()

    def is_compacted():
        market.send(events[-1:], topic=compacted)
        return next(iter(market.read_records(compacted))).offset() > 0

    wait_until(is_compacted, "compaction")
    redis_client.flushall()
    assert "of which compaction has left" in updater.wait_for_failure()


def test_loading_coordinator_is_not_mistaken_for_a_group_without_offsets():
    async def respond(*_):
        return SimpleNamespace(error_code=14, topics=[])

    admin = SimpleNamespace(find_coordinator=respond, _send_request=respond)
    with pytest.raises(KafkaUnavailableError, match="LoadInProgress"):
        asyncio.run(
            KafkaBroker(SimpleNamespace(servers=""), admin, None).get_committed_offsets("renown")
        )
