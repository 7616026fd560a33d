"""Updaters that read several sources, and the order of versions on a real topic."""

import json
import random
from contextlib import ExitStack
from hashlib import sha256

import pytest

from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.sources import build_mapping
from renown_streams.store.shard_metadata import read_shards
from scripts.harness.market import Market
from scripts.harness.servers import RedisCluster
from tests.streams.examples import (
    START,
    build_task,
    compute_replayed_scores,
    generate_tasks,
)
from tests.streams.ingest.envelopes.test_debezium import make_change
from tests.streams.ingest.helpers import run_command
from tests.streams.shop import (
    REVIEW_FIELDS,
    SOURCES,
    generate_tables,
    join_tables,
    write_csv,
    write_settings,
)
from tests.streams.updater.helpers import assert_converges_to, parse_scores, start_updater
from tests.streams.updater.memory_market import DEAD_LETTERS, TOPIC, run_in_memory

ORDERS, REVIEWS = generate_tables(300)
JOINED = join_tables(ORDERS, REVIEWS)


def read_reasons(market):
    records = market.read_records(market.dead_letter_topic)
    return [dict(record.headers())["renown.error.reason"].decode() for record in records]


@pytest.mark.parametrize("is_cluster", [False, True])
def test_two_updaters_join_topics_with_different_partition_counts(
    kafka, redis_server, tmp_path, is_cluster
):
    with ExitStack() as stack:
        server = stack.enter_context(RedisCluster(tmp_path)) if is_cluster else redis_server
        market = stack.enter_context(Market(kafka.address, server.url, tmp_path))
        orders_topic, reviews_topic = market.topic, f"{market.group}.reviews"
        market.create_topic(reviews_topic, 5)
        orders = {"topics": [orders_topic], "envelope": "debezium"}
        path = write_settings(tmp_path / "shop.toml", orders, {"topics": [reviews_topic]})
        config = ("--config", path)
        market.topics = []
        updaters = [market.launch_updater(*config) for _ in range(2)]
        market.topics = [orders_topic, reviews_topic]
        for updater in updaters:
            updater.start()
        changes = [make_change("c", lsn, None, row) for lsn, row in enumerate(ORDERS, 1)]
        random.Random(0).shuffle(changes)
        for part in range(4):
            market.send(REVIEWS[part::4], topic=reviews_topic)
            market.send(changes[part::4])
        assert_converges_to(market, JOINED)
        assert all(updater.running for updater in updaters) and not read_reasons(market)
        if not is_cluster:
            assert_commands_use_the_sources(market, config)


def assert_commands_use_the_sources(market, config):
    services = ("--kafka", market.kafka, "--store", market.store, *config)
    outputs = ("--changes-topic", market.changes_topic)
    outputs += ("--dead-letter-topic", market.dead_letter_topic)
    report = json.loads(run_command("doctor", *services, *outputs, "--json").out)
    details = [finding["detail"] for finding in report["findings"]]
    assert report["healthy"] and "such as '1', '2', '3'" in str(details)
    assert sum("are valid events" in detail for detail in details) == 2
    assert "value_maps" not in str(details) + market.updaters[0].output

    task = JOINED[0]
    ids = ("--worker", task["worker_id"], "--task", task["task_id"])
    assert run_command("void", *ids, *services).code == 0
    copy = ("--store", market.directory / "copy.db")
    topics = [f"--from-topic={topic}" for topic in market.topics]
    assert "3 unmatched" in run_command("replay", *topics, *services, *copy).out
    assert parse_scores(run_command("scores", *copy).out) == compute_replayed_scores(JOINED[1:])

    review = REVIEWS[0] | {"order_id": "late"}
    log = write_csv(market.directory / "reviews.csv", [review])
    result = run_command("publish", f"--source=reviews={log}", "--kafka", market.kafka, *config)
    assert result.out == "1 published, 0 refused\n"
    assert b"late" in [record.key() for record in market.read_records(market.topic)]


def test_the_version_that_first_appeared_last_wins(market):
    """The third version is rejected at first, and returns after the fourth."""
    first = start_updater(market)
    versions = [build_task(rating=5), build_task(rating=2)]
    market.send(versions)
    assert_converges_to(market, versions[1:])
    rejected, latest = build_task(rating=4, private_rating=1), build_task(rating=1)
    market.send([rejected, latest])
    market.drain()
    first.stop()
    start_updater(market, "--private-scale", "0:10")
    topics = ("--kafka", market.kafka, "--dead-letter-topic", market.dead_letter_topic)
    assert run_command("dead-letters", "redrive", *topics).out == "1 redriven\n"
    market.drain()
    *_, redriven = market.read_records(market.topic)
    assert "renown.first-position" in dict(redriven.headers()) and len(read_reasons(market)) == 1
    assert parse_scores(market.read_scores_csv()) == compute_replayed_scores([latest])


def test_an_amendment_below_a_databases_revision_is_dead_lettered(market):
    start_updater(market, "--envelope", "debezium")
    market.send([make_change("c", 1, None, build_task(rating=5)) | {"ts_ms": START * 1000}])
    market.drain()
    canonical = {"headers": [("renown.canonical", b"1")]}
    market.send([build_task(rating=1, revision=1)], **canonical)
    assert_converges_to(market, [build_task(rating=5)])
    [reason] = read_reasons(market)
    revision = max(int(word) for word in reason.replace(",", "").split() if word.isdecimal())
    market.send([build_task(rating=1, revision=revision + 1)], **canonical)
    assert_converges_to(market, [build_task(rating=1)])


def start_shop_updater(market, **review_settings):
    sources = {name: source | {"topics": [name]} for name, source in SOURCES.items()}
    sources["reviews"] |= review_settings
    for name in sources:
        market.kafka.create_topic(name, 1)
    mapping = build_mapping({"sources": sources, "value_maps": {"employer_id": {0: ""}}})
    return market.start(mapping=mapping, topics=(*sources, TOPIC))


def send_rows(market, topic, rows):
    market.send([json.dumps(row).encode() for row in rows], topic)


@run_in_memory
async def test_a_working_source_does_not_hide_one_that_is_rejected(market):
    process = start_shop_updater(market, fields=REVIEW_FIELDS | {"task_id": "order"})
    send_rows(market, "orders", ORDERS * 10)
    await market.wait_until_idle()
    send_rows(market, "reviews", REVIEWS)
    assert "of the source reviews were refused" in await process.wait_for_failure()
    assert not market.kafka.get_records(DEAD_LETTERS)


@run_in_memory
async def test_a_source_of_reviews_must_have_a_rating_field(market):
    process = start_shop_updater(market, fields={"task_id": "order_id", "rated_at": "created_at"})
    market.send(generate_tasks(20))
    send_rows(market, "reviews", REVIEWS * 2)
    assert "--field reviews.rating=PATH" in await process.wait_for_failure()


@run_in_memory
async def test_a_topic_of_no_source_keeps_its_mapping_and_its_stored_keys(market, caplog):
    start_shop_updater(market)
    tasks = generate_tasks(20)
    market.send(tasks)
    send_rows(market, "orders", ORDERS)
    send_rows(market, "reviews", REVIEWS)
    await market.wait_until_idle()
    assert market.read_scores() == compute_replayed_scores(tasks + JOINED)
    assert "value_maps" not in caplog.text
    digest = sha256(
        repr(([TOPIC], Mapping(value_maps={"employer_id": {"0": ""}}))).encode()
    ).hexdigest()[:12]
    assert read_shards(market.store)[0].has_key(f"reads_ratings:{digest}")
