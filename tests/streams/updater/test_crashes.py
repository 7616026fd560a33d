"""Updaters crash, hang, join and leave."""

import pytest

from scripts.harness.servers import wait_until
from tests.streams.examples import generate_tasks
from tests.streams.updater.helpers import (
    SCALE_OPTIONS,
    assert_converges_to,
    build_patched_command,
    start_updater,
)

CRASH_PATCH = """
import os
from renown_streams.store.redis_store import RedisStore
from renown_streams.updater.publisher import Publisher
commit, send = RedisStore.commit, Publisher._send

def die_around_commit(store, commits):
    writes = any(c.changes for c in commits)
    if writes and {point!r} == "before the write":
        os.kill(os.getpid(), 9)
    receipts = commit(store, commits)
    if writes and {point!r} == "after the write":
        os.kill(os.getpid(), 9)
    return receipts

async def die_after_send(publisher, messages):
    await send(publisher, messages)
    os.kill(os.getpid(), 9)

RedisStore.commit, Publisher._send = die_around_commit, die_after_send
"""


def run_until_crash(market, point):
    assert (
        market.launch_updater(
            *SCALE_OPTIONS, command=build_patched_command(CRASH_PATCH.format(point=point))
        ).child.wait(90)
        == -9
    )


@pytest.mark.parametrize("point", ["before the write", "after the write", "after the publish"])
def test_sigkill_at_any_point_does_not_change_the_result(market, point):
    events = generate_tasks(300)
    market.send(events)
    run_until_crash(market, point)
    assert bool(market.read_changes()) == (point == "after the publish")
    start_updater(market)
    assert_converges_to(market, events)
    assert {change["epoch"] for change in market.read_changes()} == {1}


def test_updaters_join_freeze_wake_and_leave_mid_stream(market):
    events = generate_tasks(5000, workers=15)
    parts = iter(events[first : first + 1000] for first in range(0, 5000, 1000))
    first = start_updater(market)
    second = market.launch_updater(*SCALE_OPTIONS)
    market.send(next(parts), keyed=False)
    second.start()
    market.send(next(parts), keyed=False)
    first.suspend()
    market.send(next(parts), keyed=False)
    market.drain()
    first.resume()
    sessions = first.output.count("updating")
    market.send(next(parts), keyed=False)
    wait_until(lambda: first.output.count("updating") > sessions, "the woken updater to rejoin")
    assert second.stop() == 0
    market.send(next(parts), keyed=False)
    assert_converges_to(market, events)
