"""Every reader gets past emptied transaction markers, and is bounded by decompressed bytes."""

import asyncio
import json
import random
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from renown_streams.events.headers import OMITTED
from renown_streams.kafka import record_batches
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.consumer import MAX_READ_BYTES, Consumer
from renown_streams.kafka.interface import OmittedValue
from renown_streams.kafka.record_batches import (
    MAX_DECOMPRESSED_RECORD_BYTES,
    PART_BYTES,
    parse_batch,
    split_batches,
)
from renown_streams.kafka.retained_records import get_retained_range
from scripts.harness.servers import wait_until
from tests.streams.examples import generate_tasks
from tests.streams.updater.helpers import assert_converges_to, start_updater

CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def build_batch(codec, values):
    builder = DefaultRecordBatchBuilder(2, CODECS[codec], 0, -1, -1, -1, 2**31 - 1)
    for offset, value in enumerate(values):
        builder.append(offset, 1000 + offset, b"%d" % offset, value, [("name", b"value")])
    return bytes(builder.build())


def summarize_pages(market, summarize):
    async def read_pages():
        async with open_broker(Connection(market.kafka)) as broker:
            pages = broker.read(*await get_retained_range(broker, [market.topic]))
            return [summarize(page.records) async for page in pages]

    return asyncio.run(read_pages())


@pytest.mark.parametrize("codec", CODECS)
def test_parts_hold_the_records_of_their_batch(codec, monkeypatch):
    monkeypatch.setattr(record_batches, "PART_BYTES", 1000)
    monkeypatch.setattr(record_batches, "MAX_DECOMPRESSED_RECORD_BYTES", 100_000)
    rng = random.Random(0)
    for _ in range(30):
        sizes = rng.choices([0, 1, 300, rng.randrange(950, 1000), 70_000, 150_000], k=12)
        values = [rng.randbytes(size) if rng.random() < 0.5 else bytes(size) for size in sizes]
        data = build_batch(codec, values)
        records = [r for part, _ in parse_batch(DefaultRecordBatch(data), data) for r in part]
        assert [(r.offset, r.timestamp) for r in records] == [(i, 1000 + i) for i in range(12)]
        assert [None if isinstance(r.value, OmittedValue) else r.value for r in records] == [
            value if len(value) < 100_000 else None for value in values
        ]


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_one_large_batch_is_not_decompressed_at_once(codec):
    data = build_batch(codec, [bytes(1_000_000)] * 40 + [bytes(40_000_000)])
    tracemalloc.start()
    record_count = sum(len(part) for part, _ in parse_batch(DefaultRecordBatch(data), data))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert record_count == 41 and peak_bytes < 10 * PART_BYTES


@pytest.mark.parametrize("codec", CODECS)
def test_a_page_is_bounded_by_decompressed_bytes(market, codec):
    producer = market.get_producer(compression_type=codec, batch_size=10**7, linger_ms=100)
    market.send([b"x" * 1_000_000] * 80, producer=producer)
    sizes = summarize_pages(market, lambda records: sum(len(r.value) for r in records))
    assert sum(sizes) == 80_000_000 and max(sizes) <= MAX_READ_BYTES + PART_BYTES


def get_peak_memory(process):
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def test_a_compressible_backlog_takes_bounded_memory_in_the_updater(market):
    updater = start_updater(market)
    idle_bytes = get_peak_memory(updater)
    updater.suspend()
    events = generate_tasks(500)
    producer = market.get_producer(compression_type="zstd", **{"message.max.bytes": 10**8})
    market.send([bytes(MAX_DECOMPRESSED_RECORD_BYTES)], producer=producer, partition=0)
    padding = b" " * 990_000
    market.send((json.dumps(event).encode() + padding for event in events), producer=producer)
    updater.resume()
    assert_converges_to(market, events)
    assert get_peak_memory(updater) - idle_bytes < 8 * MAX_READ_BYTES
    [letter] = market.read_records(market.dead_letter_topic)
    assert int(dict(letter.headers())[OMITTED]) >= MAX_DECOMPRESSED_RECORD_BYTES


def test_a_consumer_stops_although_its_fetch_task_swallows_a_cancellation(kafka):
    async def swallow_one_cancellation():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    async def start_and_stop():
        consumer = Consumer(bootstrap_servers=kafka.address)
        await consumer.start()
        consumer._fetcher._fetch_task.cancel()
        consumer._fetcher._fetch_task = asyncio.create_task(swallow_one_cancellation())
        await asyncio.sleep(0.01)
        done, _ = await asyncio.wait([asyncio.create_task(consumer.stop())], timeout=20)
        return [task.result() for task in done]

    assert asyncio.run(start_and_stop()) == [None]


def test_an_emptied_transaction_marker_is_skipped(market, kafka):
    market.topic = f"{market.group}.compacted"
    market.topics = [market.topic]
    cleaning = {"segment_ms": 100, "delete_retention_ms": 1, "min_cleanable_dirty_ratio": 0}
    market.create_topic(market.topic, 1, cleanup_policy="compact", **cleaning)
    *events, aborted = generate_tasks(3, workers=1)
    producer = market.get_producer(transactional_id=market.group)
    producer.init_transactions()
    producer.begin_transaction()
    market.send([aborted], producer=producer)
    # A new epoch aborts the transaction. The cleaner keeps that marker's header for the epoch.
    producer = market.get_producer(transactional_id=market.group, client_id="restarted")
    producer.init_transactions()
    directory = kafka.directory / "data" / f"{market.topic}-0"

    def has_emptied_marker():
        # The cleaner runs only after a new segment, and needs several passes to empty a marker.
        market.send(events[:1])
        time.sleep(0.15)
        with suppress(FileNotFoundError):
            batches = split_batches(min(directory.glob("*.log")).read_bytes())
            return any(b.is_control_batch and not list(b) for b, _ in batches)

    wait_until(has_emptied_marker, "the cleaner to empty the marker", 30)
    # The same producer's next transaction is committed.
    producer.begin_transaction()
    producer.produce(market.topic, json.dumps(events[1]), "another key")
    producer.commit_transaction()
    pages = summarize_pages(market, lambda records: [json.loads(r.value) for r in records])
    assert {e["task_id"] for page in pages for e in page} == {e["task_id"] for e in events}
    start_updater(market)
    assert_converges_to(market, events)
