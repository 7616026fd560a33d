"""Brokers that move, lack a coordinator or return recent error codes."""

import asyncio
import json
import struct

import confluent_kafka
import pytest
from aiokafka import errors
from typer.testing import CliRunner

from renown_streams.cli.main import app
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.interface import KafkaRejectedError, OutgoingRecord, Partition
from scripts.harness.market import RENOWN, Updater, build_environment
from scripts.harness.proxy import Proxy
from scripts.harness.servers import HOST, Kafka, find_free_port, wait_until
from tests.streams.examples import generate_tasks
from tests.streams.updater.helpers import (
    SCALE_OPTIONS,
    assert_converges_to,
    build_patched_command,
    get_probe,
    start_updater,
    wait_for_log,
)


def advertise_port(kafka, port, *proxies):
    """Make `proxies` replace the advertised port of `kafka` by `port` in its responses."""
    actual, advertised = (HOST.encode() + struct.pack(">i", p) for p in (kafka.port, port))
    for proxy in proxies:
        proxy.rewrites = {actual: advertised}


def test_the_updater_follows_a_broker_that_moves_behind_the_bootstrap_address(market, kafka):
    events = generate_tasks(60)
    port = find_free_port()
    with Proxy(kafka.port) as bootstrap, Proxy(kafka.port) as new_listener:
        with Proxy(kafka.port) as old_listener:
            advertise_port(kafka, old_listener.port, bootstrap, old_listener)
            options = ("--kafka", f"{HOST}:{bootstrap.port}", "--metrics", port)
            updater = start_updater(market, *options)
            market.send(events[:30])
            market.drain()
        wait_for_log(updater, f"advertised address {HOST}:{old_listener.port}")
        assert get_probe(port, "ready")[0] == 503
        advertise_port(kafka, new_listener.port, bootstrap, new_listener)
        market.send(events[30:])
        assert_converges_to(market, events)
        wait_until(lambda: get_probe(port, "ready")[0] == 200, "the updater to be ready")


def test_a_connection_to_a_former_address_is_replaced(kafka):
    async def get_connected_port(client):
        await client.force_metadata_update()
        return (await client._get_conn(kafka.node_id)).port

    async def move_broker(old_listener):
        async with open_broker(Connection(f"{HOST}:{old_listener.port}")) as broker:
            assert await get_connected_port(broker._admin._client) == old_listener.port
            old_listener.rewrites = {}
            assert await get_connected_port(broker._admin._client) == kafka.port

    with Proxy(kafka.port) as old_listener:
        advertise_port(kafka, old_listener.port, old_listener)
        asyncio.run(move_broker(old_listener))


def test_a_missing_coordinator_is_named_by_the_log_readiness_and_doctor(tmp_path):
    cause = "offsets.topic.replication.factor is 3, and it has 1 broker"
    port = find_free_port()
    with Kafka(tmp_path / "kafka", {"offsets.topic.replication.factor": 3}) as kafka:
        options = ["--kafka", kafka.address, "--store", str(tmp_path / "store.db"), *SCALE_OPTIONS]
        command = [*RENOWN, "run", *options, "--metrics", str(port)]
        updater = Updater(tmp_path / "updater", command, build_environment())
        updater.launch()
        try:
            wait_for_log(updater, cause)
            status, text = get_probe(port, "ready")
            assert status == 503 and cause in text and get_probe(port, "live")[0] == 200
        finally:
            updater.kill()
        result = CliRunner().invoke(app, ["doctor", "--json", *options])
    [fault] = (f for f in json.loads(result.stdout)["findings"] if f["verdict"] == "fault")
    assert result.exit_code == 1 and cause in fault["detail"]


def test_a_transaction_that_stays_open_is_named_until_it_ends(market):
    port = find_free_port()
    patch = "from renown_streams.updater import health; health.TRANSACTION_TIMEOUT_SECONDS = 0"
    events = generate_tasks(5)
    producer = market.get_producer(transactional_id=market.group)
    producer.init_transactions()
    producer.begin_transaction()
    market.send(events, producer=producer, partition=1)
    updater = start_updater(market, "--metrics", port, command=build_patched_command(patch))
    cause = f"{market.topic} partition 1 is blocked at offset 0"
    wait_for_log(updater, cause)
    assert cause in get_probe(port, "ready")[1] and get_probe(port, "live")[0] == 200
    producer.commit_transaction()
    wait_until(lambda: get_probe(port, "ready")[0] == 200, "the updater to be ready")
    assert_converges_to(market, events)


def test_a_keyless_record_on_a_compacted_topic_is_rejected_by_name(market):
    market.create_topic(market.dead_letter_topic, 1, cleanup_policy="compact")

    async def send_keyless_record():
        async with open_broker(Connection(market.kafka)) as broker:
            await broker.send_records(market.dead_letter_topic, [OutgoingRecord(None, b"{", [])])

    with pytest.raises(KafkaRejectedError, match=r"INVALID_RECORD.*no key"):
        asyncio.run(send_keyless_record())


def test_error_codes_have_the_names_that_librdkafka_gives_them():
    for code in (*range(73, 79), 80, 81, *range(83, 98), 100, *range(110, 114), 117, 118, 129):
        assert errors.for_code(code).__name__ == confluent_kafka.KafkaError(code).name()
    assert "200" in str(errors.for_code(200)())


def test_a_retriable_error_code_above_72_is_retried(market, kafka):
    async def query_offsets(proxy):
        async with open_broker(Connection(f"{HOST}:{proxy.port}")) as broker:
            rewrites = proxy.rewrites
            # A ListOffsets response for partition 0 gets the code OFFSET_NOT_AVAILABLE.
            prefix = market.topic.encode() + struct.pack(">ii", 1, 0)
            proxy.rewrites = rewrites | {prefix + b"\0\0": prefix + struct.pack(">h", 78)}
            query = asyncio.create_task(broker.get_end_offsets([Partition(market.topic, 0)]))
            await asyncio.sleep(0.7)
            assert not query.done()
            proxy.rewrites = rewrites
            return await query

    market.send([b"{"], partition=0)
    with Proxy(kafka.port) as proxy:
        advertise_port(kafka, proxy.port, proxy)
        assert asyncio.run(query_offsets(proxy)) == {(market.topic, 0): 1}
