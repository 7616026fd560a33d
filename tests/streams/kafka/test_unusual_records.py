"""Records that a real broker accepts and ordinary clients do not write."""

import asyncio
import json

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.util import calc_crc32c

from renown_streams.events.messages import Messages
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.interface import KafkaRejectedError
from renown_streams.kafka.topic_settings import DEAD_LETTER_SETTINGS
from renown_streams.native.byte_column import ByteColumn
from scripts.harness.market import run_cli
from tests.streams.examples import NOW_MS, build_task, generate_tasks
from tests.streams.updater.helpers import SCALE_OPTIONS, assert_converges_to, start_updater


def send_raw_batch(market, values, timestamp, header):
    """Send `values` as one batch. A `?` in the name `header` becomes a Latin-1 byte."""
    batch = BatchBuilder(10**6, 0)
    for value in values:
        batch.append(timestamp=timestamp, key=None, value=value, headers=[(header, b"1")])
    data = bytearray(batch._build())
    data[61:] = data[61:].replace(header.encode(), header.replace("?", "é").encode("latin-1"))
    data[17:21] = calc_crc32c(bytes(data[21:])).to_bytes(4)
    batch._buffer = data

    async def send():
        async with Connection(market.kafka).open_client(AIOKafkaProducer) as producer:
            await (await producer.send_batch(batch, market.topic, partition=0))

    asyncio.run(send())


def test_no_header_timestamp_or_size_blocks_the_updater_replay_or_redrive(market, tmp_path):
    events = generate_tasks(60)
    values = [json.dumps(event).encode() for event in events]
    # The documented size: just above the input topic's limit, which applies after compression.
    market.create_topic(market.dead_letter_topic, 1, max_message_bytes=1_100_000)
    market.send(events[:15], partition=0)
    send_raw_batch(market, [*values[15:30], b"{"], NOW_MS, "caf?")
    send_raw_batch(market, [*values[30:45], b"["], -1, "plain")
    large = json.dumps(build_task(text="x" * 1_500_000)).encode()
    market.send([large], partition=0, producer=market.get_producer(compression_type="gzip"))
    market.send(events[45:], partition=0)
    start_updater(market)
    assert_converges_to(market, events)
    assert [r.value() for r in market.read_records(market.dead_letter_topic)] == [b"{", b"[", large]
    store = ("--store", tmp_path / "replayed.db")
    broker = ("--kafka", market.kafka)
    replayed = run_cli(
        "replay", "--from-topic", market.topic, *store, *broker, *SCALE_OPTIONS, check=False
    )
    assert "60 applied" in replayed.stdout and "3 refused" in replayed.stdout
    letters = ("--dead-letter-topic", market.dead_letter_topic)
    assert "2 redriven, 1 too large" in run_cli("dead-letters", "redrive", *broker, *letters).stdout
    assert_converges_to(market, events)


def test_a_topic_with_a_small_limit_gets_smaller_batches_in_order(market):
    small_topic = f"{market.topic}.small"
    market.create_topic(small_topic, 1, max_message_bytes=5_000)
    values = [b"%0100d" % number for number in range(2000)]

    async def send():
        async with open_broker(Connection(market.kafka)) as broker:
            await broker.send(
                small_topic,
                Messages(ByteColumn.from_bytes([b"k"] * 2000), ByteColumn.from_bytes(values)),
            )

    asyncio.run(send())
    assert [record.value() for record in market.read_records(small_topic)] == values


def test_topic_is_created_with_the_first_accepted_settings(market):
    async def create_topics():
        async with open_broker(Connection(market.kafka)) as broker:
            invalid_settings = {"segment.ms": "-5"}
            valid_settings = {"cleanup.policy": "compact"}
            name = f"{market.topic}.created"
            await broker.ensure_topic(name, 1, invalid_settings, valid_settings)
            assert await broker.get_cleanup_policy(name) == "compact"
            with pytest.raises(KafkaRejectedError, match="cannot be created"):
                await broker.ensure_topic(f"{name}.not", 1, invalid_settings)

    asyncio.run(create_topics())
    assert int(DEAD_LETTER_SETTINGS[0]["max.message.bytes"]) <= 8 * 1024 * 1024
