"""Broker restarts, topic changes and deleted records."""

import time

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from scripts.harness.market import run_cli
from scripts.harness.servers import find_free_port, wait_until
from tests.streams.examples import generate_tasks, write_log
from tests.streams.updater.helpers import (
    assert_converges_to,
    get_probe,
    start_updater,
    wait_for_log,
)


def limit_change_size(market, max_bytes):
    change = {"incremental_operation": AlterConfigOpType.SET}
    entry = ConfigEntry("max.message.bytes", str(max_bytes), **change)
    resource = ConfigResource("topic", market.changes_topic, incremental_configs=[entry])
    market.admin.incremental_alter_configs([resource])[resource].result()


def test_reading_resumes_on_every_partition_after_the_broker_restarts(market, kafka):
    events = generate_tasks(600)
    port = find_free_port()
    updater = start_updater(market, "--metrics", port)
    market.send(events[:300])
    kafka.kill()
    wait_for_log(updater, "paused")
    kafka.start()
    wait_until(lambda: get_probe(port, "ready")[0] == 200, "the idle updater to be ready")
    assert get_probe(port, "live")[0] == 200
    market.send(events[300:], keyed=False)
    assert_converges_to(market, events)


def test_records_deleted_unread_stop_the_updater_and_a_backfill_fills_the_gap(market, tmp_path):
    events = generate_tasks(300)
    updater = start_updater(market)
    market.send(events[:100], partition=0)
    market.drain()
    updater.stop()
    market.send(events[100:], partition=0)
    for deleted in market.admin.delete_records([TopicPartition(market.topic, 0, 200)]).values():
        deleted.result()
    updater.launch()
    message = updater.wait_for_failure()
    assert f"offsets 100 to 199 of {market.topic} partition 0" in message
    assert "--accept-loss" in message
    run_cli("replay", write_log(tmp_path / "gap.jsonl", events[50:250]), "--store", market.store)
    start_updater(market, "--accept-loss")
    assert_converges_to(market, events)


def test_no_event_is_skipped_when_a_topic_is_recreated_or_gains_partitions(market):
    events = generate_tasks(700)
    updater = start_updater(market)
    market.send(events[:100], partition=0)
    market.drain()
    # The frozen updater sees no gap: when it resumes, the new topic is past its old offset.
    updater.suspend()
    market.admin.delete_topics([market.topic])[market.topic].result()
    wait_until(lambda: not market.list_partitions(market.topic), "the topic to go")
    market.create_topic(market.topic, 3)
    market.send(events[100:500], partition=0, producer=market.get_producer(client_id="second"))
    updater.resume()
    market.admin.create_partitions([NewPartitions(market.topic, 5)])[market.topic].result()
    wait_until(lambda: len(market.list_partitions(market.topic)) == 5, "the new partitions")
    market.send(events[500:], partition=4, producer=market.get_producer(client_id="third"))
    assert_converges_to(market, events)


def test_rejected_changes_block_commits_bound_memory_and_are_sent_later(market, redis_client):
    limit_change_size(market, 10)
    events = generate_tasks(8000, workers=200)
    updater = start_updater(market)
    for first in range(0, 8000, 50):
        market.send(events[first : first + 50])
        time.sleep(0.02)
    wait_for_log(updater, "cannot send to the Kafka topic")
    assert sum(market.fetch_committed_offsets().values()) == 0
    assert len(redis_client.keys("*outbox:*")) <= 65
    limit_change_size(market, 1_000_000)
    assert_converges_to(market, events)
