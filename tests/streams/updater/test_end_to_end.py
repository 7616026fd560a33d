"""From Kafka to Redis to Kafka."""

import json
import random

from aiokafka.partitioner import DefaultPartitioner
from prometheus_client.parser import text_string_to_metric_families

from renown_streams.events.output_schema import Change
from scripts.harness.market import run_cli
from scripts.harness.servers import find_free_port, wait_until
from tests.streams.examples import build_task, generate_tasks, write_log
from tests.streams.updater.helpers import (
    SCALE_OPTIONS,
    assert_converges_to,
    get_probe,
    start_updater,
)


def test_live_and_both_replays_agree_on_shuffled_repeated_unkeyed_events(market, tmp_path):
    events = generate_tasks(3000, workers=40)
    rng = random.Random(1)
    sent = rng.sample(events + events[::3], 4000)
    second_topic = f"{market.topic}.more"
    market.create_topic(second_topic, 2)
    market.topics.append(second_topic)
    start_updater(market)
    for first in range(0, 4000, 400):
        market.send(sent[first : first + 400], keyed=False, topic=rng.choice(market.topics))
    assert_converges_to(market, events)
    log = write_log(tmp_path / "tasks.jsonl", events)
    for store in (f"{market.store}/1", tmp_path / "replayed.db"):
        run_cli("replay", log, "--store", store, *SCALE_OPTIONS)
        assert run_cli("scores", "--store", store).stdout == market.read_scores_csv()
    assert len(market.read_changes()) == len(events)


def test_changes_use_the_java_partitioner_and_sigterm_empties_the_outbox(market, redis_client):
    market.send(generate_tasks(200))
    updater = start_updater(market)
    market.drain()
    assert updater.stop() == 0
    assert not redis_client.keys("*outbox*")
    assert all(json.loads(line)["level"] != "error" for line in updater.output.splitlines())
    records = list(market.read_records(market.changes_topic))
    assert len(records) == 200
    for record in records:
        assert Change.model_validate_json(record.value()).worker_id.encode() == record.key()
        assert record.partition() == DefaultPartitioner()(record.key(), [0, 1, 2], [0, 1, 2])


def test_invalid_record_is_dead_lettered_intact_and_blocks_nothing(market):
    valid_events = [build_task(0, 0, 1), build_task(0, 1, day=1)]
    oversized = json.dumps(build_task(text="x" * 1_000_000)).encode()
    large_topic = f"{market.topic}.roomy"
    market.create_topic(large_topic, 1, max_message_bytes=5_000_000)
    market.topics.append(large_topic)
    values = [
        valid_events[0],
        None,
        b'{"worker_id": ',
        oversized,
        build_task(rating=6),
        valid_events[1],
    ]
    market.send(values, topic=large_topic, headers=[("trace", b"7")])
    start_updater(market)
    assert_converges_to(market, valid_events)
    letters = list(market.read_records(market.dead_letter_topic))
    assert [letter.value() for letter in letters[:2]] == values[2:4]
    headers = [dict(letter.headers()) for letter in letters]
    assert [h["renown.error.offset"] for h in headers] == [b"2", b"3", b"4"]
    assert b"scale 1:5" in headers[2]["renown.error.reason"] and headers[2]["trace"] == b"7"


def test_a_wrong_scale_stops_the_updater_before_it_dead_letters_a_topic(market):
    market.send([build_task(n, n, rating=80) for n in range(300)], partition=0)
    message = market.launch_updater(*SCALE_OPTIONS).wait_for_failure()
    assert "outside the scale 1:5" in message
    assert "--max-refused 1" in message and not list(market.read_records(market.dead_letter_topic))
    start_updater(market, "--max-refused", 1)
    market.drain()
    assert len(list(market.read_records(market.dead_letter_topic))) == 300


def test_a_rating_under_another_name_stops_the_updater_until_it_is_mapped(market):
    events = generate_tasks(600)
    renamed = [{"stars" if k == "rating" else k: v for k, v in e.items()} for e in events]
    market.send(renamed, partition=0)
    assert "--field rating=PATH" in market.launch_updater(*SCALE_OPTIONS).wait_for_failure()
    start_updater(market, "--field", "rating=stars")
    assert_converges_to(market, events)


def test_every_compression_is_read(market):
    events = generate_tasks(500)
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        market.send(events[number::5], producer=market.get_producer(compression_type=codec))
    compressed_topic = f"{market.topic}.zstd"
    market.create_topic(compressed_topic, 1, compression_type="zstd")
    market.topics.append(compressed_topic)
    market.send(events[4::5], topic=compressed_topic)
    start_updater(market)
    assert_converges_to(market, events)


def test_aborted_ratings_do_not_count_and_commits_pass_the_gaps(market):
    start_updater(market)
    producer = market.get_producer(transactional_id=market.group)
    events = generate_tasks(300)
    producer.init_transactions()
    for number in range(6):
        producer.begin_transaction()
        market.send(events[number::6], producer=producer)
        producer.abort_transaction() if number % 2 else producer.commit_transaction()
    assert_converges_to(market, events[::2])


def test_a_compacted_topic_is_read_through_its_gaps(market):
    compacted = f"{market.topic}.compacted"
    market.create_topic(
        compacted,
        1,
        cleanup_policy="compact",
        segment_ms=1,
        min_cleanable_dirty_ratio=0,
    )
    market.topics.append(compacted)
    events = generate_tasks(50)
    for _ in range(3):
        for event in events:
            market.get_producer().produce(compacted, json.dumps(event), event["task_id"])
        market.get_producer().flush()
    wait_until(lambda: len(list(market.read_records(compacted))) < 150, "compaction")
    start_updater(market)
    assert_converges_to(market, events)


def test_metrics_count_outcomes_and_readiness_follows_the_store(market, redis_server):
    port = find_free_port()
    updater = start_updater(market, "--metrics", port)
    market.send(
        [
            build_task(),
            build_task(),
            build_task(task_id=2, rating=None),
            b"{",
            build_task(task_id=3, day=1),
        ]
    )
    market.drain()

    def read_samples():
        families = text_string_to_metric_families(get_probe(port, "metrics")[1])
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    wait_until(lambda: sum(name[0] == "renown_lag_records" for name in read_samples()) == 3, "lag")
    metrics = read_samples()
    outcomes = {"applied": 2, "duplicate": 1, "unrated": 1, "refused": 1}
    assert {name: metrics["renown_events_total", name] for name in outcomes} == outcomes
    assert (
        metrics["renown_prediction_squared_error_total",]
        == (4 - market.read_changes()[0]["score"]) ** 2
    )
    assert get_probe(port, "ready")[0] == 200
    redis_server.kill()
    wait_until(lambda: get_probe(port, "ready")[0] == 503, "readiness to fail")
    assert get_probe(port, "live")[0] == 200 and updater.running
    redis_server.start()
    wait_until(lambda: get_probe(port, "ready")[0] == 200, "readiness to return")
