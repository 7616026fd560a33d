"""Redis crashes, runs out of memory, is restored from a backup, and is emptied."""

import pytest
import redis

from renown_models import model_file
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import simulate_market
from scripts.harness.market import Market, run_cli
from scripts.harness.proxy import Proxy
from scripts.harness.servers import HOST, Redis, RedisCluster, wait_until
from tests.streams.examples import SCALE, build_task, generate_tasks, write_log
from tests.streams.updater.helpers import (
    SCALE_OPTIONS,
    assert_converges_to,
    start_updater,
    wait_for_log,
)


def read_epochs(market):
    return {change["epoch"] for change in market.read_changes()}


def test_redis_fails_on_the_fifth_of_nine_events(market, redis_server):
    events = generate_tasks(9, workers=2)
    updater = start_updater(market)
    market.send(events[:4])
    market.drain()
    redis_server.kill()
    market.send(events[4:])
    wait_for_log(updater, "paused")
    assert sum(market.fetch_committed_offsets().values()) == 4
    redis_server.start()
    assert_converges_to(market, events)
    assert not list(market.read_records(market.dead_letter_topic))


def test_a_write_whose_reply_is_lost_counts_once_and_is_published(market, redis_server):
    with Proxy(redis_server.port) as proxy:
        start_updater(market, "--store", f"redis://{HOST}:{proxy.port}")
        proxy.drop_reply_to = b"unlucky"
        events = [build_task("unlucky")]
        market.send(events)
        assert_converges_to(market, events)
        assert proxy.drop_reply_to is None
    assert [change["version"] for change in market.read_changes()] == [1]


def test_work_resumes_after_a_script_flush_cut_connections_and_a_demotion(
    market, redis_client, tmp_path
):
    events = generate_tasks(900)
    updater = start_updater(market)
    for first in range(0, 600, 100):
        market.send(events[first : first + 100])
        redis_client.script_flush()
        redis_client.client_kill_filter(_type="normal")
    market.drain()
    # Replication fails without the primary's password, so the replica keeps its data.
    with Redis(tmp_path / "primary", requirepass="unknown") as primary:
        redis_client.replicaof(HOST, primary.port)
        market.send(events[600:])
        wait_for_log(updater, "read only")
        redis_client.replicaof("NO", "ONE")
    assert_converges_to(market, events)


def test_full_redis_pauses_and_an_eviction_policy_is_rejected(market, redis_client):
    redis_client.config_set("maxmemory-policy", "allkeys-lru")
    assert "allkeys-lru" in market.launch_updater(*SCALE_OPTIONS).wait_for_failure()
    redis_client.config_set("maxmemory-policy", "noeviction")
    updater = start_updater(market)
    redis_client.config_set("maxmemory", 1)
    events = generate_tasks(200)
    market.send(events)
    wait_for_log(updater, "maxmemory")
    assert sum(market.fetch_committed_offsets().values()) == 0
    redis_client.config_set("maxmemory", 0)
    assert_converges_to(market, events)


@pytest.mark.parametrize("updater_survives", [True, False])
def test_older_snapshot_recovers_in_a_new_epoch(market, redis_server, updater_survives):
    events = generate_tasks(600)
    updater = start_updater(market)
    market.send(events[:200])
    market.drain()
    snapshot = redis_server.snapshot()
    market.send(events[200:])
    market.drain()
    if not updater_survives:
        updater.kill()
    redis_server.restore(snapshot)
    updater.start()
    wait_until(lambda: 2 in read_epochs(market), "a new epoch")
    more = generate_tasks(50, first=600)
    market.send(more)
    assert_converges_to(market, events + more)


def test_emptied_redis_recovers_while_the_topic_is_idle(market, redis_client):
    events = generate_tasks(300)
    market.send(events)
    start_updater(market)
    market.drain()
    redis_client.flushall()
    wait_until(
        lambda: sum(c["epoch"] == 2 for c in market.read_changes()) == 300, "every change again"
    )
    assert_converges_to(market, events)


def test_a_lost_backfill_stops_the_updater_until_it_is_replayed(market, redis_client, tmp_path):
    old = generate_tasks(100)
    new = generate_tasks(100, first=100)
    replay = (
        "replay",
        write_log(tmp_path / "2023.jsonl", old),
        "--store",
        market.store,
        *SCALE_OPTIONS,
    )
    run_cli(*replay)
    updater = start_updater(market)
    market.send(new)
    assert_converges_to(market, old + new)
    redis_client.flushall()
    assert "2023.jsonl" in updater.wait_for_failure()
    updater.launch()
    assert "renown replay" in updater.wait_for_failure()
    run_cli(*replay)
    updater.start()
    assert_converges_to(market, old + new)


def test_models_switch_live_and_a_lost_one_is_restored(market, redis_client, tmp_path):
    model = fit(History.from_frame(simulate_market(800, 40, 1), RatingScales(SCALE)), "lds")
    path = tmp_path / "lds.json"
    model_file.save(model, path)
    events = generate_tasks(900)
    updater = start_updater(market)
    market.send(events[:300])
    market.drain()
    assert "ranks move" in run_cli("model", "activate", path, "--store", market.store).stdout
    assert_converges_to(market, events[:300], model)
    assert sum(change["cause"] == "rebuilt" for change in market.read_changes()) == 10
    market.send(events[300:600])
    run_cli("model", "rollback", "--store", market.store)
    assert_converges_to(market, events[:600])
    run_cli("model", "activate", path, "--store", market.store)
    market.send(events[600:])
    assert_converges_to(market, events, model)
    redis_client.flushall()
    wait_for_log(updater, f"reactivating the model {model_file.compute_model_id(model)}")
    more = generate_tasks(50, first=900)
    market.send(more)
    assert_converges_to(market, events + more, model)


def test_one_cluster_node_is_restored_alone(kafka, tmp_path):
    events = [build_task("a}b{c"), *generate_tasks(1000, workers=60)]
    with RedisCluster(tmp_path) as cluster, Market(kafka.address, cluster.url, tmp_path) as market:
        start_updater(market)
        market.send(events[:400], keyed=False)
        market.drain()
        assert all(redis.Redis(port=node.port).dbsize() > 5 for node in cluster.nodes)
        snapshot = cluster.nodes[1].snapshot()
        market.send(events[400:900], keyed=False)
        market.drain()
        cluster.nodes[1].restore(snapshot)
        market.send(events[900:], keyed=False)
        assert_converges_to(market, events)
        assert max(read_epochs(market)) > 1
