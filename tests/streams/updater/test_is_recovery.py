"""A notifier that skips changes with `is_recovery` tells each worker everything, once."""

import asyncio

import pytest

from renown_streams.kafka.interface import KafkaUnavailableError, Partition
from renown_streams.store.metadata import StoreSeed
from tests.streams.examples import build_order, build_review, build_task, generate_tasks
from tests.streams.updater.memory_market import CHANGES, TOPIC, fit_other_model, run_in_memory

OLD = generate_tasks(30, workers=4)
NEW = generate_tasks(30, workers=6, first=30)
LATER = generate_tasks(30, workers=8, first=60)


def read_notifications(market):
    """Return the distinct changes without `is_recovery`, in order of version."""
    changes = {(c["epoch"], c["version"], c["worker_id"]): c for c in market.read_changes() if c}
    return [changes[key] for key in sorted(changes) if not changes[key]["is_recovery"]]


def assert_notified(market, events, rebuilt_workers=()):
    """Assert one notification for each of `events` and `rebuilt_workers`, and the last scores."""
    notifications = read_notifications(market)
    actual = sorted(c["task_id"] or c["worker_id"] for c in notifications)
    assert actual == sorted([*(event["task_id"] for event in events), *rebuilt_workers])
    last_scores = {c["worker_id"]: c["score"] for c in notifications if c["tasks"]}
    scores = {worker: values[0] for worker, values in market.read_scores().items()}
    assert last_scores.items() >= scores.items()


def list_workers(events):
    return sorted({event["worker_id"] for event in events})


@pytest.mark.parametrize("updater_count", [1, 2])
@pytest.mark.parametrize("is_emptied", [False, True])
@run_in_memory
async def test_repeats_are_marked_and_new_events_in_their_batch_are_not(
    market, is_emptied, updater_count
):
    backup = None
    for events in (OLD, NEW):
        backup = market.store.snapshot()
        for _ in range(updater_count):
            market.start()
        market.send(events)
        await market.wait_until_idle()
        await asyncio.sleep(0.3)
        await market.kill_all()
    market.store.restore(None if is_emptied else backup)
    market.send(LATER)
    market.start()
    await market.assert_converges_to(OLD + NEW + LATER)
    assert sum(change["is_recovery"] for change in market.read_changes()) == 30 + 30 * is_emptied
    assert_notified(market, OLD + NEW + LATER)


@run_in_memory
async def test_change_that_was_lost_in_the_outbox_is_not_marked(market):
    async def fail_to_send_changes(topic, messages):
        if topic == CHANGES:
            await asyncio.sleep(1)  # while checkpoints are recorded
            raise KafkaUnavailableError("the changes topic has no leader")
        return await send(topic, messages)

    market.start()
    market.send(OLD)
    await market.wait_until_idle()
    send, market.kafka.send = market.kafka.send, fail_to_send_changes
    market.send(NEW)
    await asyncio.sleep(2)
    await market.kill_all()
    market.kafka.send = send
    market.store.restore()
    market.start()
    await market.assert_converges_to(OLD + NEW)
    assert_notified(market, OLD + NEW)


@run_in_memory
async def test_backfill_that_is_replayed_after_a_loss_is_marked_and_a_new_one_is_not(market):
    backfill = [*OLD, build_task("idle", "t")]
    await market.replay(backfill)
    market.start()
    await market.wait_until_idle()
    market.send(NEW)
    await market.wait_until_idle()
    await market.kill_all()
    market.store.restore()
    await market.replay(backfill)
    await market.replay(new_backfill := [build_task("w0", "t"), build_task("new", "t")], "new.csv")
    market.start()
    await market.assert_converges_to(backfill + NEW + new_backfill)
    assert market.read_changes("idle")[-1]["is_recovery"]
    assert_notified(market, NEW, list_workers(backfill) + list_workers(new_backfill))


@run_in_memory
async def test_new_rating_that_is_read_before_its_repeated_order_is_announced(market):
    market.start()
    market.send([build_order("w", "1"), build_review("1")], partition=0)
    await market.wait_until_idle()
    backup = market.store.snapshot()
    market.send([build_order("w", "2")], partition=0)
    await market.wait_until_idle()
    await market.kill_all()
    market.store.restore(backup)
    market.send([build_review("2", 1)], partition=1)
    log = market.kafka.logs[Partition(TOPIC, 0)]
    updater = market.start()
    while not (updater.updater and updater.updater.services.consumer._positions):
        await asyncio.sleep(0.0001)
    log.end -= 1  # the order's partition is fetched late
    await asyncio.sleep(0.1)
    market.kafka.skip_offsets(Partition(TOPIC, 0), 1)
    await market.wait_until_idle()
    assert market.read_scores()["w"][3] == 2
    assert_notified(market, [build_order("w", "1")], ["w"])


@run_in_memory
async def test_score_that_a_loss_has_changed_is_not_marked(market):
    market.start()
    market.send(OLD)
    await market.wait_until_idle()
    market.expire_input_records()
    market.send(NEW)
    await market.wait_until_idle()
    market.store.restore()
    market.start_accepting_loss(await market.processes[0].wait_for_failure())
    await market.assert_converges_to(NEW)
    assert_notified(market, OLD + NEW, list_workers(OLD))


@run_in_memory
async def test_score_that_a_new_stores_model_has_changed_is_not_marked(market):
    market.start()
    market.send(OLD)
    await market.wait_until_idle()
    await market.kill_all()
    market.store.restore()
    market.start(seed=StoreSeed(fit_other_model()))
    await market.assert_converges_to(OLD, fit_other_model())
    assert_notified(market, OLD, list_workers(OLD))
