"""Redis restarts, failovers, resharding, and the limits of managed services."""

from contextlib import closing

import pytest
import redis
from redis.crc import key_slot

from renown_models.errors import RenownError
from renown_streams import Reputations
from renown_streams.doctor.store_checks import check_store
from renown_streams.store import redis_store
from renown_streams.store.base import StoreUnavailableError
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreChangedError, StoreMetadata, StoreSeed
from scripts.harness.proxy import Proxy
from scripts.harness.redis_replicas import (
    RedisSentinel,
    execute_command,
    find_slot_owner,
    migrate_slot,
)
from scripts.harness.servers import HOST, RedisCluster, find_free_port, wait_until
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    SCALE,
    apply_events,
    build_task,
    compute_replayed_scores,
    generate_tasks,
)


def open_metadata(url):
    return StoreMetadata.open(connect(url), StoreSeed(scale=SCALE))


def test_commit_sends_no_info_command_and_is_rejected_after_a_restart(redis_server):
    metadata = open_metadata(redis_server.url)
    with redis.Redis(port=redis_server.port).monitor() as monitor:
        apply_events(metadata, [build_task("before")])
        execute_command(redis_server, "ECHO", "end")
        commands = iter(lambda: monitor.next_command()["command"].split()[0], "ECHO")
        assert {"INFO", "EVAL"} & set(commands) == {"EVAL"}
    redis_server.stop()
    redis_server.start()
    with pytest.raises(StoreChangedError):
        apply_events(metadata, [build_task("after")])
    assert list(read_stored_scores(metadata)) == ["before"]


def test_missing_info_fields_are_tolerated_and_reported_by_doctor(redis_server):
    with Proxy(redis_server.port) as proxy:
        for field in (b"maxmemory_policy:", b"aof_enabled:", b"run_id:", b"master_replid2:"):
            proxy.rewrites[field] = b"x" + field[1:]
        url = f"redis://{HOST}:{proxy.port}"
        metadata = open_metadata(url)
        events = generate_tasks(20)
        apply_events(metadata, events)
        assert read_stored_scores(metadata) == compute_replayed_scores(events)
        findings = str(check_store(url, StoreSeed())[0])
    assert findings.count("does not report") == 3 and "eviction policy" in findings


def test_sentinel_failover_is_followed_and_detected(tmp_path, monkeypatch):
    with RedisSentinel(tmp_path) as servers:
        url = servers.url.replace("//", f"//{HOST}:{find_free_port()},") + "/2"
        metadata = open_metadata(url)
        replicated_events = generate_tasks(50)
        apply_events(metadata, replicated_events)
        servers.sync()
        servers.disconnect_replica()
        apply_events(metadata, [build_task("lost")])
        servers.fail_over()
        with pytest.raises(StoreChangedError):
            apply_events(metadata, [build_task("refused")])
        metadata = StoreMetadata.open(metadata.store, StoreSeed())
        later_events = generate_tasks(10, first=50)
        apply_events(metadata, later_events)
        assert read_stored_scores(metadata) == compute_replayed_scores(
            replicated_events + later_events
        )
        assert list(execute_command(servers.primary, "INFO", "keyspace")) == ["db2"]

        execute_command(servers.sentinel, "ACL", "SETUSER", "default", "resetpass", ">secret")
        with pytest.raises(RenownError, match="no sentinel names its primary"):
            open_metadata(url)
        monkeypatch.setenv("RENOWN_SENTINEL_PASSWORD", "secret")
        assert read_stored_scores(open_metadata(url)) == compute_replayed_scores(
            replicated_events + later_events
        )


def test_server_id_changes_after_demotion_and_promotion(tmp_path):
    with RedisSentinel(tmp_path) as servers, closing(connect(servers.primary.url)) as store:
        [before] = store.read_raw_metadata()
        for _ in range(2):
            execute_command(servers.replica, "REPLICAOF", "NO", "ONE")
            servers.nodes[0], servers.replica = servers.replica, servers.primary
            servers.sync()
        assert store.read_raw_metadata()[0].server_id != before.server_id


def test_scan_is_complete_or_raises_during_slot_migration(tmp_path, monkeypatch):
    monkeypatch.setattr(redis_store, "KEYS_PER_SCAN", 10)
    with RedisCluster(tmp_path) as cluster:
        metadata = open_metadata(cluster.url)
        events = generate_tasks(900, workers=300)
        apply_events(metadata, events)
        idle_reader = Reputations.open(cluster.url)
        slot = key_slot(redis_store._find_shard_prefix(0, 12))
        original_owner = find_slot_owner(cluster, slot)
        for _ in migrate_slot(cluster, slot, cluster.nodes[1], batch_size=5):
            with pytest.raises(StoreUnavailableError):
                list(metadata.store.scan(0, b"w:"))
        wait_until(cluster.is_healthy, "the cluster")
        assert len(idle_reader.top(limit=1000).workers) == len(compute_replayed_scores(events))

        pages = metadata.store.scan(0, b"w:")
        next(pages)
        list(migrate_slot(cluster, slot, original_owner, batch_size=1000))
        with pytest.raises(StoreUnavailableError):
            list(pages)
        assert read_stored_scores(metadata) == compute_replayed_scores(events)


def test_scan_raises_after_a_server_restart(redis_server, monkeypatch):
    monkeypatch.setattr(redis_store, "KEYS_PER_SCAN", 10)
    metadata = open_metadata(redis_server.url)
    apply_events(metadata, generate_tasks(300, workers=100))
    pages = metadata.store.scan(0, b"w:")
    next(pages)
    redis_server.stop()
    redis_server.start()
    with pytest.raises(StoreUnavailableError, match="changed servers"):
        list(pages)


def test_cluster_connects_while_its_first_startup_node_is_down(cluster):
    with closing(connect(cluster.url.replace("//", f"//{HOST}:{find_free_port()},"))) as store:
        assert len(store.read_raw_metadata()) == 12


def test_reservation_of_a_hung_holder_expires(redis_server):
    frozen = open_metadata(redis_server.url)
    other = open_metadata(redis_server.url)
    with frozen.store.reserve([0], "frozen", timeout=0.2):
        apply_events(other, [build_task()])
        assert not execute_command(redis_server, "KEYS", "*reserved")
    assert list(read_stored_scores(other)) == ["w"]
