"""Erasures that reach a live store by hash, from another store's export."""

import pytest

from renown_streams.engine.repair import erase_hashes, hash_worker_ids
from renown_streams.store.metadata import StoreMetadata
from tests.streams.examples import build_erasure, build_task, generate_tasks
from tests.streams.updater.memory_market import ShardedStore, run_in_memory

TASKS = generate_tasks(30, workers=4)


@pytest.mark.parametrize("shard_count", [1, 3])
@run_in_memory
async def test_imported_erasures_are_published_and_outlive_a_restore(market, shard_count):
    market.store = ShardedStore(shard_count)
    market.start()
    market.send(TASKS)
    await market.wait_until_idle()
    backup = market.store.snapshot()
    hashes = [name[:32] for name in hash_worker_ids(["w1", "unseen"])]
    erase_hashes(StoreMetadata.read(market.store), hashes, notify_consumers=True)
    await market.assert_converges_to([*TASKS, build_erasure("w1")])
    *_, change, tombstone = market.read_changes("w1")
    assert (change["cause"], change["epoch"], tombstone) == ("erased", 1, None)
    market.store.restore(backup)
    market.send([build_task("unseen", "late")])
    await market.assert_converges_to([*TASKS, build_erasure("w1")])
