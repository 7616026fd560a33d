"""Recovery and `verify` on a changes topic whose records retention or compaction has deleted."""

import asyncio
import json

import pytest

from renown_models.errors import RenownError
from renown_streams.store.shard_metadata import read_shards
from renown_streams.updater.last_records import LastRecordCheck
from renown_streams.updater.verify import verify_topics
from tests.streams.examples import build_erasure, generate_tasks
from tests.streams.updater.memory_market import CHANGES, run_in_memory

OLD = generate_tasks(150, workers=50)
NEW = generate_tasks(3, workers=1, first=150)


def compact_changes(market):
    assert market.kafka.settings[CHANGES]["cleanup.policy"] == "compact"
    for log in market.kafka.get_logs(CHANGES).values():
        log.compact(log.end)


def expire_changes(market):
    market.kafka.settings[CHANGES]["cleanup.policy"] = "delete"
    for log in market.kafka.get_logs(CHANGES).values():
        log.delete_before(log.end)


async def verify(market, **options):
    return await verify_topics(market.kafka, CHANGES, market.store, **{"repair": False} | options)


async def lose_old_events(market, delete_changes, backup_count=0):
    """Lose `OLD` after its first `backup_count` events, call `delete_changes`, and accept it."""
    updater = market.start()
    market.send(OLD[:backup_count])
    await market.wait_until_idle()
    backup = market.store.snapshot()
    market.send(OLD[backup_count:])
    await market.wait_until_idle()
    market.expire_input_records()
    delete_changes(market)
    market.send(NEW)
    await market.wait_until_idle()
    market.store.restore(backup if backup_count else None)
    market.start_accepting_loss(await updater.wait_for_failure())
    await market.wait_until_idle()


@pytest.mark.parametrize("backup_count", [0, 20])
@run_in_memory
async def test_lost_workers_are_withdrawn_from_a_compacted_topic(market, backup_count):
    await lose_old_events(market, compact_changes, backup_count)
    await market.assert_converges_to(OLD[:backup_count] + NEW)
    compact_changes(market)
    assert market.read_downstream(is_new=True)[0] == market.read_scores()
    comparison = await verify(market)
    assert not (comparison.workers_to_repair or comparison.purge_epoch)


@pytest.mark.parametrize("backup_count", [0, 20])
@run_in_memory
async def test_verify_fails_until_consumers_purge_workers_whom_no_topic_names(market, backup_count):
    await lose_old_events(market, expire_changes, backup_count)
    assert market.read_downstream()[0] != market.read_scores()
    epoch = (await verify(market)).purge_epoch
    assert epoch == 2 == (await verify(market, repair=True)).purge_epoch
    current = {change["worker_id"] for change in market.read_changes() if change["epoch"] >= epoch}
    purged = {worker: v for worker, v in market.read_downstream()[0].items() if worker in current}
    assert purged == market.read_scores()
    with pytest.raises(RenownError, match="the one that is due has epoch 2"):
        await verify(market, purged_epoch=1)
    await verify(market, purged_epoch=epoch)
    comparison = await verify(market)
    assert not (comparison.workers_to_repair or comparison.purge_epoch)


@run_in_memory
async def test_loss_of_records_that_were_never_read_needs_no_purge(market):
    market.start()
    market.send(OLD)
    await market.wait_until_idle()
    await market.kill_all()
    market.send(NEW)
    market.expire_input_records()
    expire_changes(market)
    market.start_accepting_loss(await market.start().wait_for_failure())
    await market.assert_converges_to(OLD)
    assert not (await verify(market)).purge_epoch


@run_in_memory
async def test_recovery_without_loss_needs_no_purge_and_tells_no_worker_again(market):
    market.start()
    market.send(OLD)
    await market.wait_until_idle()
    expire_changes(market)
    market.store.restore()
    await market.assert_converges_to(OLD)
    assert not (await verify(market)).purge_epoch
    assert all(change["is_recovery"] for change in market.read_changes() if change["epoch"] == 2)


@pytest.mark.parametrize("updater_count", [1, 2])
@pytest.mark.parametrize("is_compacted_first", [False, True])
@run_in_memory
async def test_late_repeat_of_an_older_change_does_not_outlast_compaction(
    market, is_compacted_first, updater_count
):
    for _ in range(updater_count):
        market.start()
    market.send(OLD)
    await market.wait_until_idle()
    market.send([build_erasure("w2")])
    await market.wait_until_idle()
    await asyncio.sleep(5)
    older, *_, newest = (r for r in market.kafka.get_records(CHANGES) if r.key == b"w1")
    erased = next(r for r in market.kafka.get_records(CHANGES) if r.key == b"w2")
    for record in (older, erased):
        market.kafka.produce(CHANGES, record.key, record.value)
    if is_compacted_first:
        compact_changes(market)
        assert (await verify(market)).workers_to_repair == {"w1", "w2"}
    await asyncio.sleep(7)
    compact_changes(market)
    assert market.read_downstream(is_new=True) == (market.read_scores(), {"w2"})
    [last] = (record for record in market.kafka.get_records(CHANGES) if record.key == b"w1")
    assert (last.value == newest.value) != is_compacted_first


@run_in_memory
async def test_only_updater_does_not_read_its_own_changes(market, monkeypatch):
    market.start()
    await asyncio.sleep(5)
    monkeypatch.delattr(LastRecordCheck, "_correct_range")
    market.send(OLD)
    await asyncio.sleep(7)
    await market.assert_converges_to(OLD)
    ends = [log.end for log in market.kafka.get_logs(CHANGES).values()]
    assert json.loads(read_shards(market.store)[0].last_records_position)["offsets"] == ends
