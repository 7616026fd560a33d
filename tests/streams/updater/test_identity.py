"""Stores that share a Kafka cluster, in memory. test_several_stores.py uses a real one."""

import asyncio

import pytest

from renown_streams.ingest.mapping import Mapping
from renown_streams.kafka.interface import KafkaRejectedError
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.store.shard_metadata import read_shards
from renown_streams.updater.control_topic import IDENTITY_PREFIX
from renown_streams.updater.deployments import find_deployments
from renown_streams.updater.verify import verify_topics
from tests.streams.examples import SCALE, generate_tasks
from tests.streams.updater.memory_kafka import MemoryConsumer
from tests.streams.updater.memory_market import (
    CHANGES,
    CONTROL,
    DEAD_LETTERS,
    PROFILES,
    TOPIC,
    ShardedStore,
    run_in_memory,
)

OLD = generate_tasks(30, workers=4)
NEW = generate_tasks(30, workers=6, first=30)
SEPARATE = {"group": "second", "changes_topic": "second.changes"}
SWAPPED = Mapping({"worker_id": "employer_id", "employer_id": "worker_id"})
CLIENTS = {"mapping": SWAPPED, "seed": StoreSeed(scale=SCALE, subject="client")}


async def start_production(market, **options):
    process = market.start(**options)
    market.send(OLD)
    await market.wait_until_idle()
    return process


def start_on_store(market, store, **options):
    """Start an updater on `store`, which the market's own assertions do not wait for."""
    production_store, market.store = market.store, store
    process = market.start(**options)
    market.store = production_store
    market.processes.remove(process)
    return process


async def assert_runs(process):
    await asyncio.sleep(30)
    assert not process.task.done(), process.task.exception()
    await process.kill()


def get_record_counts(market):
    return {name: len(market.kafka.get_records(name)) for name in market.kafka.topic_metadata}


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"group": "renown"}, "another --group"),
        ({"profiles_topic": PROFILES}, "profiles is the profiles topic of"),
        ({"profiles_topic": CHANGES}, "changes is the changes topic of"),
        ({"dead_letter_topic": CONTROL}, "control topic"),
        ({"dead_letter_topic": PROFILES}, "another --dead-letter-topic"),
        ({"changes_topic": DEAD_LETTERS, "dead_letter_topic": "d"}, "another --changes-topic"),
        ({"changes_topic": TOPIC, "topics": ("other",)}, "tasks is the input topic of"),
        ({"mapping": SWAPPED}, "--subject client"),
        ({"mapping": Mapping({"worker_id": "author"})}, "reads it from 'worker_id'"),
        (CLIENTS | {"changes_topic": CHANGES}, "has the subject 'worker'"),
    ],
)
@run_in_memory
async def test_second_store_is_refused_and_writes_nothing(market, options, expected, is_running):
    production = await start_production(market, profiles_topic=PROFILES)
    if not is_running:
        await production.stop()
        market.kafka.offsets.clear()
    await asyncio.sleep(1)
    session = production.updater._session
    record_counts = get_record_counts(market)
    store = ShardedStore(1, "second")
    assert expected in await start_on_store(market, store, **SEPARATE | options).wait_for_failure()
    assert not read_shards(store)[0].values and get_record_counts(market) == record_counts
    assert production.updater._session is session


@pytest.mark.parametrize("name", ["memory", "second"])
@pytest.mark.parametrize("group", ["renown", "second"])
@run_in_memory
async def test_second_store_cannot_take_a_live_changes_topic(market, group, name):
    await start_production(market)
    process = start_on_store(market, ShardedStore(1, name), group=group)
    assert "its own --changes-topic" in await process.wait_for_failure()
    market.send(NEW)
    await market.assert_converges_to(OLD + NEW)


@run_in_memory
async def test_copy_of_a_store_is_another_store(market):
    production = await start_production(market)
    copy = ShardedStore(1, "copy")
    copy.restore(market.store.snapshot())
    assert "its own --changes-topic" in await start_on_store(market, copy).wait_for_failure()
    await assert_runs(start_on_store(market, copy, **SEPARATE))
    await production.stop()
    process = start_on_store(market, copy, changes_topic="second.changes")
    assert "another --group" in await process.wait_for_failure()


@run_in_memory
async def test_group_of_release_0_2_is_known_from_its_progress(market):
    await (await start_production(market)).stop()
    for log in market.kafka.logs.values():
        log.records = [r for r in log.records if not r.key.startswith(IDENTITY_PREFIX.encode())]
    process = start_on_store(market, ShardedStore(1, "second"), changes_topic="second.changes")
    assert "belongs to the store" in await process.wait_for_failure()
    market.start()
    market.send(NEW)
    await market.assert_converges_to(OLD + NEW)


@run_in_memory
async def test_group_with_unknown_members_is_refused(market):
    MemoryConsumer(market.kafka, "renown", [TOPIC]).join()
    assert "not this store's updaters" in await market.start().wait_for_failure()


@pytest.mark.parametrize("seed", range(5))
@run_in_memory
async def test_stores_that_start_at_once_never_share_a_group(market, seed):
    asyncio.get_running_loop().rng.seed(seed)
    stores = {name: ShardedStore(1, name) for name in ("a", "b")}
    processes = [start_on_store(market, s, changes_topic=name) for name, s in stores.items()]
    await asyncio.sleep(30)
    assert len(market.kafka.members["renown"]) < 2
    survivor = "b" if processes[0].task.done() else "a"
    for process in processes:
        await process.kill()
    await assert_runs(start_on_store(market, stores[survivor], changes_topic=survivor))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"changes_topic": "other"}, "publish to changes"),
        (SEPARATE, "publish to changes"),
        ({"topics": (TOPIC, "more")}, "the same --topic"),
    ],
)
@run_in_memory
async def test_updaters_of_one_store_change_topics_only_when_stopped(market, options, expected):
    production = await start_production(market)
    assert expected in await market.start(**options).wait_for_failure()
    await production.stop()
    await assert_runs(market.start(**options))
    market.start()
    market.send(NEW)
    await market.assert_converges_to(OLD + NEW)


@pytest.mark.parametrize("options", [SEPARATE, {"topics": (TOPIC, "more")}])
@run_in_memory
async def test_one_of_two_differing_updaters_that_start_at_once_stops(market, options):
    processes = [market.start(), market.start(**options)]
    await asyncio.sleep(30)
    [stopped] = [process for process in processes if process.task.done()]
    assert "the same --" in await stopped.wait_for_failure()


@run_in_memory
async def test_changed_group_releases_the_old_one(market):
    await (await start_production(market)).stop()
    market.start(group="new")
    market.send(NEW)
    await market.assert_converges_to(OLD + NEW)
    await assert_runs(start_on_store(market, ShardedStore(1, "b"), changes_topic="second.changes"))
    await market.kill_all()
    assert "belongs to the store" in await market.start().wait_for_failure()


@run_in_memory
async def test_store_may_rename_its_id_path_but_not_swap_it(market):
    await (await start_production(market)).stop()
    await assert_runs(market.start(mapping=Mapping({"worker_id": "to", "employer_id": "by"})))
    process = market.start(mapping=Mapping({"worker_id": "by", "employer_id": "to"}))
    assert "--subject" in await process.wait_for_failure()


@run_in_memory
async def test_emptied_store_keeps_its_subject(market):
    process = market.start(**CLIENTS)
    await market.wait_until_idle()
    market.store.restore()
    await asyncio.sleep(1)
    await market.wait_until_idle()
    assert StoreMetadata.read(market.store).subject == "client"
    await process.stop()
    market.store.restore()
    await assert_runs(market.start(mapping=SWAPPED))
    assert StoreMetadata.read(market.store).subject == "client"
    process = market.start(seed=StoreSeed(subject="worker"))
    assert "has the subject 'client'" in await process.wait_for_failure()


@pytest.mark.parametrize("topic", [TOPIC, CHANGES, CONTROL, DEAD_LETTERS, "second.profiles"])
@run_in_memory
async def test_repair_refuses_a_profiles_topic_with_another_role(market, topic):
    options = SEPARATE | {"profiles_topic": "second.profiles"}
    await assert_runs(start_on_store(market, ShardedStore(1, "second"), **options))
    await (await start_production(market)).stop()
    record_counts = get_record_counts(market)
    with pytest.raises(Exception, match="another --profiles-topic"):
        await verify_topics(market.kafka, CHANGES, market.store, topic, repair=True)
    assert get_record_counts(market) == record_counts


@run_in_memory
async def test_forbidden_control_topic_hides_no_other(market, monkeypatch, caplog):
    await assert_runs(start_on_store(market, ShardedStore(1, "second"), **SEPARATE))
    await (await start_production(market)).stop()
    get_end_offsets = market.kafka.get_end_offsets

    async def get_permitted_end_offsets(partitions):
        if any(partition.topic == "second.changes.control" for partition in partitions):
            raise KafkaRejectedError("TopicAuthorizationFailedError")
        return await get_end_offsets(partitions)

    monkeypatch.setattr(market.kafka, "get_end_offsets", get_permitted_end_offsets)
    [deployment] = await find_deployments(market.kafka)
    assert deployment.changes_topic == CHANGES and "second.changes.control" in caplog.text
