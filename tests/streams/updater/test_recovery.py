"""Restores, resets and lost records, in memory. test_fault_sequences.py draws them at random."""

import asyncio
import json

import pytest

from renown_models.model_file import compute_model_id
from renown_streams.engine.backfills import Backfill
from renown_streams.kafka.interface import KafkaRejectedError, Partition
from renown_streams.store.metadata import StoreMetadata, StoreSeed, load_model
from renown_streams.store.shard_metadata import get_backfills, read_shards
from renown_streams.updater import control_topic
from tests.streams.examples import (
    build_erasure,
    build_task,
    build_void,
    compute_replayed_scores,
    generate_tasks,
)
from tests.streams.updater.memory_market import (
    CHANGES,
    CONTROL,
    TOPIC,
    ShardedStore,
    fit_other_model,
    run_in_memory,
)

OLD = generate_tasks(30, workers=4)
NEW = generate_tasks(30, workers=6, first=30)


async def run_with_backup(market, later):
    """Process `OLD`, take a backup, process `later`, and stop. Return the backup."""
    updater = market.start()
    market.send(OLD)
    await market.wait_until_idle()
    backup = market.store.snapshot()
    market.send(later)
    await market.wait_until_idle()
    await updater.stop()
    return backup


def get_max_epoch(market):
    return max(change["epoch"] for change in market.read_changes() if change)


@pytest.mark.parametrize("emptied", [False, True])
@run_in_memory
async def test_recreated_topic_and_restore_report_the_loss_and_keep_an_erasure(market, emptied):
    backup = await run_with_backup(market, [*NEW, build_erasure("w1")])
    market.kafka.create_topic(TOPIC, 2)
    market.store.restore(None if emptied else backup)
    message = await market.start().wait_for_failure()
    assert "of tasks partition 0, whose topic was deleted" in message and "backfill" not in message
    assert "w1" not in market.read_scores()
    await market.replay(OLD + NEW)
    market.start_accepting_loss(message)
    await market.assert_converges_to([*OLD, *NEW, build_erasure("w1")])


@run_in_memory
async def test_unread_records_are_reported_when_their_topic_is_deleted(market):
    updater = market.start()
    await market.wait_until_idle()
    updater.updater.services.consumer._positions = {}  # stop it from consuming
    market.send(OLD, partition=0)
    await asyncio.sleep(3)
    market.kafka.create_topic(TOPIC, 2)
    assert "offsets 0 to 29 of tasks partition 0" in await updater.wait_for_failure()


@run_in_memory
async def test_recovery_from_a_compacted_topic_requires_every_record(market):
    market.kafka.create_topic(TOPIC, 1, {"cleanup.policy": "compact"})
    await run_with_backup(market, NEW)
    market.store.restore()
    market.start()
    await market.assert_converges_to(OLD + NEW)
    market.kafka.logs[Partition(TOPIC, 0)].compact(60)
    market.store.restore()
    message = await market.processes[-1].wait_for_failure()
    assert "offsets 0 to 59 of tasks partition 0, of which compaction has left 6" in message
    market.start_accepting_loss(message)
    await market.assert_converges_to({event["worker_id"]: event for event in OLD + NEW}.values())


@pytest.mark.parametrize("emptied", [False, True])
@run_in_memory
async def test_transaction_markers_on_a_compacted_topic_are_no_loss(market, emptied):
    market.kafka.create_topic(TOPIC, 1, {"cleanup.policy": "compact"})
    partition = Partition(TOPIC, 0)
    market.kafka.skip_offsets(partition, 5)
    backup = await run_with_backup(market, [])
    market.start()
    for event in NEW:
        market.send([event])
        market.kafka.skip_offsets(partition, 1)
        await asyncio.sleep(0.005)
    await market.wait_until_idle()
    market.store.restore(None if emptied else backup)
    await market.assert_converges_to(OLD + NEW)
    del market.kafka.logs[partition].records[40]
    market.store.restore(None if emptied else backup)
    assert "of which compaction has left" in await market.processes[-1].wait_for_failure()


@pytest.mark.parametrize("restart", [True, False])
@run_in_memory
async def test_a_restore_and_a_reset_of_offsets_still_raise_the_epoch(market, restart):
    backup = await run_with_backup(market, NEW[:10])
    market.start()
    for number in (10, 11):
        market.store.restore(market.store.snapshot())
        market.send([NEW[number]])
        await market.wait_until_idle()
    assert get_max_epoch(market) == 3
    await market.kill_all()
    market.store.restore(backup, restart=restart)
    market.kafka.offsets.clear()
    market.send(NEW[12:])
    market.start()
    await market.assert_converges_to(OLD + NEW)
    assert get_max_epoch(market) == 4


@pytest.mark.parametrize("control_survives", [True, False])
@run_in_memory
async def test_new_store_and_group_continue_in_a_higher_epoch(market, control_survives):
    await run_with_backup(market, [*NEW, build_erasure("w1")])
    market.store = ShardedStore(3, "cluster")
    if not control_survives:
        del market.kafka.topic_metadata[CONTROL]
    market.start(group="second")
    more = generate_tasks(10, first=60)
    market.send(more)
    await market.assert_converges_to([*OLD, *NEW, *more, build_erasure("w1")])
    assert get_max_epoch(market) == 2


@run_in_memory
async def test_the_old_stores_frozen_updater_stops_when_a_new_store_takes_the_topic(market):
    old = market.start()
    market.send(OLD)
    await market.wait_until_idle()
    market.kafka.members["renown"] = []  # as after its session timeout
    market.store = ShardedStore(1, "the-new-store")
    market.start(group="second")
    assert "the updaters of the-new-store now publish to changes" in await old.wait_for_failure()
    market.send(NEW)
    await market.assert_converges_to(OLD + NEW)


@run_in_memory
async def test_current_state_is_republished_after_an_accepted_loss(market):
    backup = await run_with_backup(market, [*NEW, build_erasure("w1")])
    market.expire_input_records()
    market.store.restore(backup)
    assert "which Kafka has deleted" in await market.start().wait_for_failure()
    market.start(accept_loss=True)
    await market.assert_converges_to([*OLD, build_erasure("w1")])
    assert (market.read_changes("w5")[-1]["cause"], market.read_changes("w5")[-1]["tasks"]) == (
        "rebuilt",
        0,
    )
    market.send([build_task("w5", "later", day=9)])
    await market.assert_converges_to([*OLD, build_erasure("w1"), build_task("w5", "later", day=9)])


@run_in_memory
async def test_accept_loss_covers_only_the_reported_loss(market):
    backup = await run_with_backup(market, NEW)
    market.expire_input_records()
    market.store.restore(backup)
    first = await market.start().wait_for_failure()
    market.send(generate_tasks(5, first=60))
    market.expire_input_records()
    second_message = await market.start_accepting_loss(first).wait_for_failure()
    assert "does not cover" in second_message
    persistent_options = market.start_accepting_loss(second_message).options
    await market.assert_converges_to(OLD)
    await market.kill_all()
    market.store.restore(backup)
    for loss_id in (persistent_options.loss_id, None, None):
        assert (
            "does not cover"
            in await market.start(accept_loss=True, loss_id=loss_id).wait_for_failure()
        )


@pytest.mark.parametrize("emptied", [False, True])
@run_in_memory
async def test_nothing_follows_a_tombstone_after_a_restore(market, emptied):
    market.start()
    market.send(OLD)
    while not market.store.list_outbox(0):
        await asyncio.sleep(0.001)
    backup = market.store.snapshot()  # with the worker's scores in its outbox
    market.send([*NEW, build_erasure("w1")])
    await market.wait_until_idle()
    before = market.read_changes("w1")
    market.store.restore(None if emptied else backup)
    await market.assert_converges_to([*OLD, *NEW, build_erasure("w1")])
    assert market.read_changes("w1") == before and before[-1] is None


@run_in_memory
async def test_an_erasure_from_before_the_first_updater_outlives_the_store(market):
    await market.replay([build_erasure("w1")], "renown erase")
    await run_with_backup(market, NEW)
    market.store = ShardedStore(3)
    market.start()
    await market.assert_converges_to([*OLD, *NEW, build_erasure("w1")])


@pytest.mark.parametrize("correction", ["a rating", "a refused row"])
@run_in_memory
async def test_corrected_log_supersedes_the_original(market, correction):
    backup = await run_with_backup(market, [])
    original_log = [*NEW[:5], NEW[5] | {"rating": 1 if correction == "a rating" else 99}, *NEW[6:]]
    market.start()
    for log in (original_log, NEW):
        await market.replay(log)
        await market.wait_until_idle()
    market.store.restore(backup)
    assert (await market.processes[-1].wait_for_failure()).count(
        "(log.csv): run `renown replay`"
    ) == 1
    await market.replay(NEW)
    market.start()
    await market.assert_converges_to(OLD + NEW)


@run_in_memory
async def test_different_log_with_the_same_name_does_not_supersede(market):
    backup = await run_with_backup(market, [])
    others = [event | {"task_id": f"other-{event['task_id']}"} for event in NEW]
    await market.replay(NEW, report=True)
    market.store.restore(backup)
    for log in (others, NEW[1:] + generate_tasks(5, first=60)):
        await market.replay(log)
        assert "the backfill of" in await market.start().wait_for_failure()


@pytest.mark.parametrize("shared_count", [0, 4])
@run_in_memory
async def test_larger_log_with_the_same_name_supersedes_only_with_every_task(market, shared_count):
    small = [build_task("w1", f"small{day}", day=day) for day in range(1, 6)]
    large = [*small[:shared_count], *generate_tasks(2000, first=60)]
    for log in (small, large):
        await market.replay(log, "tasks.csv")
        await run_with_backup(market, [])
    backfills = map(Backfill.parse, get_backfills(read_shards(market.store)).values())
    first = min(backfills, key=lambda backfill: backfill.at)
    market.store.restore()
    await market.replay(large, "tasks.csv")
    message = await market.start().wait_for_failure()
    assert message.count("the backfill of") == 1 and str(first) in message
    await market.replay(small, "tasks.csv")
    market.start()
    await market.assert_converges_to(OLD + small + large)


@run_in_memory
async def test_much_extended_log_supersedes_the_original_after_each_loss(market):
    small = [build_task("w1", f"small{day}", day=day) for day in range(1, 6)]
    large = [*small, *generate_tasks(2000)]
    await market.replay(small)
    for _ in range(3):
        await market.replay(large)
        market.start()
        await market.assert_converges_to(large)
        await market.kill_all()
        market.store.restore()


@run_in_memory
async def test_lost_backfill_is_detected_if_replay_reported_it_to_kafka(market):
    backup = await run_with_backup(market, [])
    await market.replay(NEW, "2024.csv", report=True)
    live = market.store
    market.store = ShardedStore(1, "scratch")
    for log in (generate_tasks(5, first=90), NEW):
        await market.replay(log, "trial.csv", report=True)
    market.store = live
    market.store.restore(backup)
    message = await market.start().wait_for_failure()
    assert "(2024.csv)" in message and "trial" not in message


@pytest.mark.parametrize("name", ["memory", "copy"])
@run_in_memory
async def test_erasure_that_replay_reported_outlives_a_restore_unless_from_a_copy(market, name):
    backup = await run_with_backup(market, [])
    market.store.name = name
    await market.replay([build_erasure("w1")], report=True)
    market.store.name = "memory"
    market.store.restore(backup)
    market.start()
    await market.assert_converges_to(OLD + [build_erasure("w1")] * (name == "memory"))
    assert market.read_downstream()[1] == ({"w1"} if name == "memory" else set())


@run_in_memory
async def test_lost_void_is_reported_by_its_command(market):
    backup = market.store.snapshot()
    await market.replay([build_void("w1", "t1")], "renown void")
    await run_with_backup(market, [])
    market.store.restore(backup)
    assert "missing what `renown void` did at" in await market.start().wait_for_failure()


@pytest.mark.parametrize("emptied", [False, True])
@run_in_memory
async def test_lost_model_is_restored_and_can_be_rolled_back(market, emptied, monkeypatch):
    monkeypatch.setattr(control_topic, "MODEL_PART_BYTES", 100)
    backup = await run_with_backup(market, NEW)
    first = StoreMetadata.read(market.store)
    first.switch_model(fit_other_model(), [first.model_id])
    market.start()
    await market.assert_converges_to(OLD + NEW, fit_other_model())
    await market.kill_all()
    market.store.restore(None if emptied else backup)
    market.start(seed=StoreSeed())
    await market.assert_converges_to(OLD + NEW, fit_other_model())
    assert StoreMetadata.read(market.store).model_history == [first.model_id]
    assert load_model(market.store, first.model_id)


@run_in_memory
async def test_a_new_model_that_seeds_a_new_store_is_kept(market):
    await run_with_backup(market, NEW)
    market.store.restore()
    market.start(seed=StoreSeed(fit_other_model()))
    await market.assert_converges_to(OLD + NEW, fit_other_model())
    assert StoreMetadata.read(market.store).model_id == compute_model_id(fit_other_model())


@run_in_memory
async def test_unsubscribed_topic_is_reported_after_a_restore(market):
    backup = await run_with_backup(market, NEW)
    market.store.restore(backup)
    assert "add it as a --topic" in await market.start(topics=("renamed",)).wait_for_failure()
    market.start(topics=("renamed", TOPIC))
    await market.assert_converges_to(OLD + NEW)


@pytest.mark.parametrize("topic", [CONTROL, CHANGES])
@run_in_memory
async def test_deleted_output_topic_is_recreated_and_refilled(market, topic):
    market.start()
    market.send([*OLD, build_erasure("w1")])
    await market.wait_until_idle()
    del market.kafka.topic_metadata[topic]
    await asyncio.sleep(15)
    await market.assert_converges_to([*OLD, build_erasure("w1")])
    await market.kill_all()
    market.expire_input_records()
    market.store.restore()
    market.start_accepting_loss(await market.start().wait_for_failure())
    market.send(NEW)
    await market.wait_until_idle()
    assert market.read_scores() == compute_replayed_scores([*NEW, build_erasure("w1")])


@run_in_memory
async def test_control_topic_with_a_fixed_delete_policy_or_newer_format_is_rejected(market):
    async def reject_request(*_):
        raise KafkaRejectedError("TopicAuthorizationFailedError")

    market.kafka.set_topic_settings = reject_request
    market.kafka.create_topic(CONTROL, 1, {"cleanup.policy": "compact,delete"})
    assert "cleanup.policy=compact" in await market.start().wait_for_failure()
    market.kafka.produce(CONTROL, b"progress:1", json.dumps({"format": 2}).encode())
    assert "upgrade Renown" in await market.start().wait_for_failure()


@run_in_memory
async def test_zero_topic_ids_are_rejected_before_anything_is_read(market):
    for name in (TOPIC, "more"):
        market.kafka.create_topic(name, 1, topic_id="0" * 32)
    market.send(OLD)
    assert (
        "inter.broker.protocol.version"
        in await market.start(topics=(TOPIC, "more")).wait_for_failure()
    )
    assert not market.read_scores()


@run_in_memory
async def test_format_1_commit_metadata_names_what_a_store_lacks(market):
    label = {"backfill:0": "2026-01-02T03:04:05Z (log.csv)"}
    memory = {"epoch": 3, "commits": [7], "model": "lds-1", "generation": 1, "backfills": label}
    commit_metadata = {"renown": 1, "topic_id": market.kafka.topic_metadata[TOPIC].id, "origin": 0}
    metadata = json.dumps(commit_metadata | {"memory": memory}, separators=(",", ":"))
    market.kafka.offsets["renown"] = {Partition(TOPIC, 0): (30, metadata)}
    market.send(OLD, partition=0)
    market.expire_input_records()
    message = await market.start().wait_for_failure()
    assert all(lost in message for lost in ("(log.csv)", "offsets 0 to 29", "the model lds-1"))
    await market.replay(OLD)
    assert "(log.csv)" not in await market.start().wait_for_failure()
    market.start_accepting_loss(message)
    await market.assert_converges_to(OLD)
    assert get_max_epoch(market) == 4


@run_in_memory
async def test_store_emptied_during_a_repair_recovers(market, monkeypatch):
    async def empty_store_then_read(*arguments):
        monkeypatch.undo()
        market.store.restore()
        return StoreMetadata.read(market.store)

    await run_with_backup(market, NEW)
    monkeypatch.setattr("renown_streams.updater.sweeper.compare_changes", empty_store_then_read)
    market.store.restore()
    market.start()
    await market.assert_converges_to(OLD + NEW)
    assert get_max_epoch(market) == 3
