"""Redis at `maxmemory`: one pause, one dead letter, and writes that free memory."""

import time
from contextlib import closing

import pytest

from renown_streams.store.base import StoreFullError
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.store.outbox import list_outbox_entries
from renown_streams.updater.updater import RETRY_DELAY_SECONDS
from scripts.harness.servers import wait_until
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import SCALE, apply_events, build_erasure, build_task, generate_tasks
from tests.streams.ingest.helpers import run_command
from tests.streams.updater.helpers import assert_converges_to, start_updater, wait_for_log


def test_full_redis_accepts_only_writes_that_free_memory(redis_server, redis_client):
    with closing(connect(redis_server.url)) as store:
        metadata = StoreMetadata.open(store, StoreSeed(scale=SCALE))
        apply_events(metadata, generate_tasks(2000))
        expected = read_stored_scores(metadata)
        redis_client.config_set("maxmemory", 1)
        store.clear_outbox(0, [name for _, name in list_outbox_entries(store)])
        assert not redis_client.keys("*outbox*")
        keys = set(redis_client.keys())
        for events in ([build_task()], [build_erasure("w1"), build_task(text="x" * 100_000)]):
            with pytest.raises(StoreFullError, match="maxmemory"):
                apply_events(metadata, events)
        assert set(redis_client.keys()) == keys
        assert run_command("erase", "w1", "--store", redis_server.url).code == 0
        del expected["w1"]
        assert read_stored_scores(metadata) == expected and set(redis_client.keys()) < keys


def test_full_redis_gives_one_pause_and_one_dead_letter_and_applies_erasures(market, redis_client):
    stored = [build_task("erased")]
    market.send(stored)
    updater = start_updater(market)
    market.drain()
    redis_client.config_set("maxmemory", 1)
    blocked = [task | {"text": "x" * 1000} for task in generate_tasks(100)]
    market.send([*blocked, build_task(rating=9)])
    wait_for_log(updater, "maxmemory")
    market.send([build_erasure("erased")])
    wait_until(lambda: "erased" not in market.read_scores_csv(), "the erasure")
    time.sleep(3 * RETRY_DELAY_SECONDS)
    redis_client.config_set("maxmemory", 0)
    assert_converges_to(market, blocked)
    assert len(list(market.read_records(market.dead_letter_topic))) == 1
    assert updater.output.count("paused") == 1
