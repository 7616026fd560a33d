"""An employer's and a text's erasure under live updaters, and through restores and rebuilds."""

import asyncio

from renown_streams.engine import redaction_sweep
from renown_streams.updater import sweeper
from scripts.harness.stored_scores import read_stored_bytes
from tests.streams.examples import (
    build_employer_erasure,
    build_order,
    build_review,
    build_task,
    build_text_erasure,
    generate_tasks,
)
from tests.streams.updater.memory_market import ShardedStore, run_in_memory

EVENTS = [
    *generate_tasks(30, workers=3),
    *(build_task("w1", f"r{n}", 5, n, employer_id="rater", text="private") for n in range(3)),
    build_order("w2", "order", employer_id="rater"),
    build_review("order", text="private"),
    build_task("w0", "note", text="private"),
]
LATE_EVENTS = [build_task("w1", "late", 5, 9, employer_id="rater", text="private")]
ERASURES = [build_employer_erasure("rater"), build_text_erasure("w0", "note")]


def assert_redacted(store):
    stored = read_stored_bytes(store)
    assert b"rater" not in stored and b"private" not in stored and b"erased-" in stored


async def erase_after_backup(market):
    """Return the backup. Two updaters run on two shards."""
    market.store = ShardedStore(2)
    market.start()
    market.start()
    market.send(EVENTS)
    await market.wait_until_idle()
    backup = market.store.snapshot()
    changes = market.read_changes()
    market.send(ERASURES)
    await market.wait_until_idle()
    assert market.read_changes() == changes
    assert_redacted(market.store)
    return backup


@run_in_memory
async def test_erasure_publishes_nothing_and_survives_a_restore_of_one_shard(market):
    backup = await erase_after_backup(market)
    market.send(LATE_EVENTS)
    for shard in range(2):
        market.store.restore(backup, [shard])
        await market.assert_converges_to(EVENTS + LATE_EVENTS)
        assert_redacted(market.store)


@run_in_memory
async def test_restored_store_is_redacted_before_the_updater_stops_for_a_loss(market):
    backup = await erase_after_backup(market)
    await market.kill_all()
    market.expire_input_records()
    market.store.restore(backup)
    assert "--accept-loss" in await market.start().wait_for_failure()
    assert_redacted(market.store)


@run_in_memory
async def test_store_that_is_rebuilt_from_an_old_log_is_redacted(market):
    await erase_after_backup(market)
    await market.kill_all()
    market.expire_input_records()
    market.store = ShardedStore()
    await market.replay(EVENTS)
    market.start_accepting_loss(await market.start().wait_for_failure())
    market.send(LATE_EVENTS)
    await market.assert_converges_to(EVENTS + LATE_EVENTS)
    assert_redacted(market.store)


@run_in_memory
async def test_sweep_finishes_while_further_erasures_keep_ending_sessions(market, monkeypatch):
    async def run_steps_slowly(steps):
        while next(steps, False):
            await asyncio.sleep(0.5)

    def scan_after_empty_pages(metadata):
        yield from [True] * 20
        yield from redaction_sweep.sweep_redactions(metadata)

    market.start()
    market.send(EVENTS)
    await market.wait_until_idle()
    monkeypatch.setattr(sweeper, "run_steps_in_thread", run_steps_slowly)
    monkeypatch.setattr(sweeper, "sweep_redactions", scan_after_empty_pages)
    market.send(ERASURES)
    for number in range(10):
        await asyncio.sleep(2)
        market.send([build_employer_erasure(f"other{number}")])
    assert_redacted(market.store)


@run_in_memory
async def test_erasure_in_a_backfill_survives_a_restore(market):
    market.start()
    market.send(EVENTS)
    await market.wait_until_idle()
    await market.kill_all()
    backup = market.store.snapshot()
    await market.replay(ERASURES, report=True)
    market.store.restore(backup)
    market.start()
    await market.assert_converges_to(EVENTS)
    assert_redacted(market.store)
