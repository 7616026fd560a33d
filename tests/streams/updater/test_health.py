"""Readiness and liveness, on a virtual clock."""

import asyncio
import logging

import pytest

from renown_streams.kafka.interface import (
    KafkaReadOnlyError,
    KafkaUnavailableError,
    Partition,
    PositionLostError,
)
from renown_streams.outage import OutageError
from renown_streams.updater.health import LIVE_TIMEOUT_SECONDS, READY_TIMEOUT_SECONDS, Health
from renown_streams.updater.recovery import Recovery
from renown_streams.updater.session import Session
from tests.streams.examples import generate_tasks
from tests.streams.updater.memory_kafka import MemoryConsumer
from tests.streams.updater.memory_market import TOPIC, run_in_memory

EVENTS = generate_tasks(20, workers=5)


async def wait_forever(*_):
    await asyncio.Event().wait()


async def start_health(market):
    process = market.start()
    await asyncio.sleep(1)
    return process.updater.health


async def sample_readiness(health, seconds):
    """Return the distinct results of the readiness check over `seconds`."""
    results = set()
    for _ in range(100 * seconds):
        results.add(health.check_readiness())
        await asyncio.sleep(0.01)
    return results


@run_in_memory
async def test_an_updater_with_no_assignment_is_not_ready_and_then_not_live(
    market, monkeypatch, caplog
):
    monkeypatch.setattr(MemoryConsumer, "wait_for_assignment", wait_forever)
    health = await start_health(market)
    assert "assignment" in health.check_readiness() and not health.check_liveness()
    await asyncio.sleep(LIVE_TIMEOUT_SECONDS)
    assert "assignment" in health.check_liveness()
    assert caplog.text.count("paused: waiting for a partition assignment") == 1


@pytest.mark.parametrize(
    ("error", "is_live"),
    [
        (PositionLostError("the fault"), False),
        (KafkaUnavailableError("the fault"), False),
        (KafkaReadOnlyError("the fault"), True),
        (OutageError("the fault"), True),
    ],
)
@pytest.mark.parametrize("events", [[], EVENTS])
@run_in_memory
async def test_a_session_that_fails_in_a_loop_is_never_ready(
    market, monkeypatch, caplog, error, is_live, events
):
    async def fail(_):
        await asyncio.sleep(3 if events else 1)
        raise error

    caplog.set_level(logging.INFO)
    market.send(events)
    monkeypatch.setattr(MemoryConsumer, "fetch", fail)
    health = await start_health(market)
    await asyncio.sleep(4)
    assert all("the fault" in cause for cause in await sample_readiness(health, 10))
    await asyncio.sleep(LIVE_TIMEOUT_SECONDS)
    assert (not health.check_liveness()) == is_live
    assert 1 <= caplog.text.count("the fault") <= 2
    monkeypatch.undo()
    await market.assert_converges_to(events)
    await asyncio.sleep(3)
    assert health.check_readiness() == health.check_liveness() == ""


@run_in_memory
async def test_each_new_cause_of_a_pause_is_logged(market, caplog):
    health = await start_health(market)
    for cause in ("connection refused", "certificate expired"):
        market.kafka.error = KafkaUnavailableError(cause)
        await asyncio.sleep(LIVE_TIMEOUT_SECONDS + 10)
        assert health.check_readiness() == cause and not health.check_liveness()
        assert caplog.text.count(f"paused: {cause}") == 1


@run_in_memory
async def test_a_stalled_partition_fails_both_checks_until_it_is_reassigned(market, monkeypatch):
    monkeypatch.setattr(Session, "store_batch", wait_forever)
    market.kafka.create_topic(TOPIC, 1)
    health = await start_health(market)
    market.send(EVENTS)
    await asyncio.sleep(READY_TIMEOUT_SECONDS + 3)
    assert f"{TOPIC} partition 0" in health.check_readiness() and not health.check_liveness()
    await asyncio.sleep(LIVE_TIMEOUT_SECONDS)
    assert "has not advanced" in health.check_liveness()
    market.start()
    await asyncio.sleep(1)
    market.kafka.members["renown"].reverse()
    market.kafka.members["renown"][0]._rebalance()
    await asyncio.sleep(5)
    assert health.check_readiness() == health.check_liveness() == ""


@run_in_memory
async def test_a_request_that_hangs_on_an_idle_topic_fails_both_checks(market):
    health = await start_health(market)
    assert await sample_readiness(health, 2 * READY_TIMEOUT_SECONDS) == {""}
    market.kafka.get_end_offsets = wait_forever
    await asyncio.sleep(LIVE_TIMEOUT_SECONDS + 3)
    assert "no response" in health.check_readiness() and health.check_liveness()


@run_in_memory
async def test_a_long_recovery_is_live_and_not_ready(market, monkeypatch):
    run_recovery = Recovery.run

    async def run_slowly(recovery):
        await asyncio.sleep(3 * LIVE_TIMEOUT_SECONDS)
        return await run_recovery(recovery)

    monkeypatch.setattr(Recovery, "run", run_slowly)
    health = await start_health(market)
    await asyncio.sleep(2 * LIVE_TIMEOUT_SECONDS)
    assert health.check_readiness() and not health.check_liveness()


@pytest.mark.parametrize("has_backlog", [False, True])
@run_in_memory
async def test_a_partition_may_wait_only_for_the_backlog_of_another(market, has_backlog):
    active, waiting = Partition(TOPIC, 0), Partition(TOPIC, 1)
    health = Health(market.kafka.simulate_round_trip)
    health.record_session_start({active: 0, waiting: 0})
    for offset in range(1, LIVE_TIMEOUT_SECONDS):
        await asyncio.sleep(2)
        ends = {active: 1000 if has_backlog else offset + 1, waiting: 1}
        health.record_progress({active: offset, waiting: 0}, ends)
    assert (str(waiting) in health.check_liveness()) != has_backlog
