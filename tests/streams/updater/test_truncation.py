"""Partitions that lose their tail, in memory. test_broker_data_loss.py has a real broker."""

import asyncio

import pytest

from renown_streams.kafka.interface import Partition
from renown_streams.updater.fingerprints import Fingerprint
from tests.streams.examples import build_erasure, generate_tasks
from tests.streams.updater.memory_market import CHANGES, CONTROL, PROFILES, TOPIC, run_in_memory

INPUT = Partition(TOPIC, 0)
KEPT = generate_tasks(50)
LOST = generate_tasks(100, workers=14, first=50)


def generate_later_tasks(count):
    return generate_tasks(count, first=150)


async def process(market, events):
    market.send(events, partition=0)
    await market.wait_until_idle()


def get_end_offsets(market, *topics):
    return {p: log.end for topic in topics for p, log in market.kafka.get_logs(topic).items()}


def repeat_records(market, partition):
    """Make `partition` longer than it ever was, without changing what a consumer holds."""
    record = market.kafka.logs[partition].records[-1]
    for _ in range(200):
        market.kafka.produce(record.topic, record.key, record.value, partition=record.partition)


def get_epochs(market):
    return {change["epoch"] for change in market.read_changes() if change}


@pytest.mark.parametrize("later_count", [0, 10, 100, 120])
@pytest.mark.parametrize("state", ["running", "stopped", "killed", "same leader epoch"])
@run_in_memory
async def test_no_event_at_a_reused_offset_is_skipped(market, state, later_count, caplog):
    updater = market.start()
    await process(market, KEPT + LOST)
    if state != "running":
        await (updater.stop() if state == "stopped" else updater.kill())
    market.kafka.truncate(INPUT, 50, changes_leader=state != "same leader epoch")
    later = generate_later_tasks(later_count)
    market.send(later, partition=0)
    if state != "running":
        market.start()
    await market.assert_converges_to(KEPT + LOST + later)
    assert caplog.text.count("lost the last records of tasks partition 0") == 1


@pytest.mark.parametrize("delay", [0.01, 0.02, 0.04, 0.3])
@run_in_memory
async def test_updater_killed_after_reading_past_a_truncation_skips_nothing(market, delay):
    market.start()
    await process(market, KEPT + LOST)
    await asyncio.sleep(1)
    market.kafka.truncate(INPUT, 140)
    market.send(later := generate_later_tasks(20), partition=0)
    await asyncio.sleep(delay)
    await market.kill_all()
    market.start()
    await market.assert_converges_to(KEPT + LOST + later)


@run_in_memory
async def test_records_that_replace_aborted_ones_are_read(market):
    market.send(KEPT, partition=0)
    market.kafka.skip_offsets(INPUT, 10)
    market.start()
    await process(market, [])
    market.kafka.truncate(INPUT, 50)
    await process(market, later := generate_later_tasks(12))
    await market.assert_converges_to(KEPT + later)


@pytest.mark.parametrize("is_noticed_first", [False, True])
@run_in_memory
async def test_store_that_loses_a_truncated_tail_too_reports_it(market, is_noticed_first):
    updater = market.start()
    await process(market, KEPT)
    backup = market.store.snapshot()
    await process(market, LOST)
    market.kafka.truncate(INPUT, 50)
    market.send(later := generate_later_tasks(120), partition=0)
    if is_noticed_first:
        await market.wait_until_idle()
    await updater.kill()
    market.store.restore(backup)
    message = await market.start().wait_for_failure()
    last = 169 if is_noticed_first else 149  # a running updater reads on until its next check
    assert f"offsets 50 to {last} of tasks partition 0, the last of which the brokers" in message
    market.start_accepting_loss(message)
    await market.assert_converges_to(KEPT + later)


@run_in_memory
async def test_backup_from_before_a_truncation_reads_the_reused_offsets(market):
    market.start()
    await process(market, KEPT + LOST)
    await market.kill_all()
    backup = market.store.snapshot()
    market.kafka.truncate(INPUT, 50)
    market.start()
    await process(market, later := generate_later_tasks(120))
    market.store.restore(backup)
    await market.assert_converges_to(KEPT + LOST + later)


@pytest.mark.parametrize(("is_running", "has_regrown"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(
    "topics", [[CHANGES], [PROFILES], [CONTROL], [TOPIC, CHANGES, PROFILES, CONTROL]], ids="+".join
)
@run_in_memory
async def test_truncated_output_topics_are_filled_again(market, topics, is_running, has_regrown):
    market.start(profiles_topic=PROFILES)
    await process(market, KEPT)
    ends = get_end_offsets(market, *topics)
    await process(market, [*LOST, build_erasure("w1")])
    if not is_running:
        await market.kill_all()
    for partition, end in ends.items():
        market.kafka.truncate(partition, end)
        if has_regrown and partition.topic != TOPIC:
            repeat_records(market, partition)
    if not is_running:
        market.start(profiles_topic=PROFILES)
    await market.assert_converges_to([*KEPT, *LOST, build_erasure("w1")])
    scores = {worker: profile["score"] for worker, profile in market.read_profiles().items()}
    assert scores == {worker: values[0] for worker, values in market.read_scores().items()}
    assert market.read_downstream()[1] == {"w1"}
    assert any(record.key.startswith(b"erased:") for record in market.kafka.get_records(CONTROL))


@run_in_memory
async def test_leader_changes_compaction_and_retention_are_no_truncation(market):
    market.kafka.create_topic(TOPIC, 2, {"cleanup.policy": "compact"})
    for _ in range(2):
        market.start(profiles_topic=PROFILES)
    await process(market, KEPT)
    for event in LOST[:20]:
        market.send([event])
        for topic in (TOPIC, CHANGES, PROFILES, CONTROL):
            market.kafka.change_leader(topic)
        await asyncio.sleep(0.1)
    await market.wait_until_idle()
    await market.kill_all()
    market.send(LOST[20:])
    market.kafka.logs[INPUT].compact(50)
    del market.kafka.logs[Partition(CHANGES, 0)].records[-1]
    market.kafka.settings[CHANGES]["cleanup.policy"] = "compact"
    log = market.kafka.logs[Partition(CHANGES, 1)]
    log.delete_before(log.end)
    market.start(profiles_topic=PROFILES)
    await market.assert_converges_to(KEPT + LOST)
    assert get_epochs(market) == {1}


def test_encoded_fingerprints_are_ordered_by_offset_even_as_doubles():
    earlier = Fingerprint(2**50, 2**50, 2**32 - 1, 2**32 - 1, 2**32 - 1)
    assert Fingerprint.decode(earlier.encode()) == earlier
    assert float(earlier.encode()) < float(Fingerprint(2**50 + 1).encode())
