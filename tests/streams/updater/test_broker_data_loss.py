"""Truncated partitions, transaction markers, a deleted control topic and retention, on Kafka."""

import json

from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource

from scripts.harness.log_segments import LogSnapshot
from scripts.harness.market import Market, run_cli
from scripts.harness.servers import wait_until
from tests.streams.examples import build_erasure, generate_tasks
from tests.streams.updater.helpers import (
    SCALE_OPTIONS,
    assert_converges_to,
    start_updater,
    wait_for_log,
)


def run_verify(market, *options):
    arguments = ("--kafka", market.kafka, "--store", market.store, *options)
    return run_cli("verify", *arguments, check=False)


def has_erasure_record(market):
    records = market.read_records(f"{market.changes_topic}.control")
    return any(record.key().startswith(b"erased:") for record in records)


def test_truncated_partitions_are_noticed_by_a_frozen_and_a_stopped_updater(
    market, kafka, tmp_path
):
    kept, later = generate_tasks(50), generate_tasks(120, first=150)
    lost = [*generate_tasks(99, workers=14, first=50), build_erasure("w1")]
    with Market(kafka.address, str(tmp_path / "store.db"), tmp_path) as other:
        # The stopped updater's broker loses its output too, as in a power failure.
        profiles = ("--profiles-topic", f"{other.group}.profiles")
        frozen = market.launch_updater(*SCALE_OPTIONS)
        stopped = other.launch_updater(*SCALE_OPTIONS, *profiles)
        for deployment in (market, other):
            deployment.send(kept, partition=0)
            deployment.drain()
        snapshot = LogSnapshot([kafka], market.topic, f"{other.group}.*")
        for deployment in (market, other):
            deployment.send(lost, partition=0)
            deployment.drain()
        frozen.suspend()
        stopped.kill()
        snapshot.truncate()
        for deployment in (market, other):
            deployment.send(later, partition=0, producer=deployment.get_producer(client_id="new"))
            assert deployment.fetch_end_offsets(deployment.topic)[deployment.topic, 0] == 170
        assert not has_erasure_record(other)
        frozen.resume()
        stopped.launch()
        for deployment, updater in ((market, frozen), (other, stopped)):
            wait_for_log(updater, f"lost the last records of {deployment.topic} partition 0")
            wait_for_log(updater, "compared the changes topic")
        assert_converges_to(market, kept + lost + later)
        assert other.read_scores_csv() == market.read_scores_csv()
        assert run_verify(other, *profiles).returncode == 0
        assert has_erasure_record(other)


def test_compacted_transactional_input_and_a_recreated_control_topic_recover(
    kafka, redis_server, redis_client, tmp_path
):
    events = [*generate_tasks(60), build_erasure("w1")]
    control_topic = ConfigResource("topic", "")
    with Market(kafka.address, redis_server.url, tmp_path, cleanup_policy="compact") as market:
        updater = market.launch_updater(*SCALE_OPTIONS)
        producer = market.get_producer(transactional_id=market.group)
        producer.init_transactions()
        for part in (events[:30], generate_tasks(9, first=60), events[30:]):
            producer.begin_transaction()
            for event in part:
                producer.produce(market.topic, json.dumps(event), json.dumps(event))
            producer.flush()
            producer.commit_transaction() if part[0] in events else producer.abort_transaction()
        assert_converges_to(market, events)

        control_topic.name = f"{market.changes_topic}.control"
        updater.suspend()
        market.admin.delete_topics([control_topic.name])[control_topic.name].result()
        wait_until(lambda: not market.list_partitions(control_topic.name), "the topic's deletion")
        # This broker creates a topic, with its default settings, for a producer's request.
        wait_until(
            lambda: producer.list_topics(control_topic.name).topics[control_topic.name].partitions,
            "the topic's creation",
        )
        updater.resume()
        wait_for_log(updater, "compared the changes topic")
        [settings] = market.admin.describe_configs([control_topic]).values()
        assert settings.result()["cleanup.policy"].value == "compact"
        assert has_erasure_record(market)

        redis_client.flushall()
        wait_until(lambda: updater.output.count("compared the changes") == 2, "the recovery")
        assert_converges_to(market, events)
        assert {(c["epoch"], c["is_recovery"]) for c in market.read_changes()} == {
            (1, False),
            (3, True),
        }


def test_verify_fails_after_a_loss_that_an_expired_changes_topic_cannot_name(market, redis_client):
    updater = start_updater(market)
    market.send(generate_tasks(150, workers=50))
    market.drain()
    ends = market.fetch_end_offsets(market.topic, market.changes_topic)
    partitions = [TopicPartition(*partition, end) for partition, end in ends.items()]
    for deletion in market.admin.delete_records(partitions).values():
        deletion.result()
    redis_client.flushall()
    assert "which Kafka has deleted" in updater.wait_for_failure()
    wait_for_log(start_updater(market, "--accept-loss"), "compared the changes topic")
    result = run_verify(market)
    assert result.returncode == 3 and "`renown verify --confirm-purge 2`" in result.stdout
    assert run_verify(market, "--confirm-purge", 2).returncode == 0
