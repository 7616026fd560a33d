"""A running deployment of each earlier release is migrated automatically."""

import subprocess
import sys

import pytest

from scripts.harness.market import build_environment, run_cli
from scripts.harness.released import RELEASE_COMMITS, prepare_release
from scripts.harness.servers import wait_until
from tests.streams.examples import build_erasure, compute_replayed_scores, generate_tasks, write_log
from tests.streams.updater.helpers import SCALE_OPTIONS, parse_scores, start_updater, wait_for_log


@pytest.mark.parametrize("store_format", RELEASE_COMMITS)
def test_a_released_deployment_upgrades_and_its_updater_stops_without_writing(
    market, redis_client, tmp_path, store_format
):
    released = prepare_release(store_format)
    old = generate_tasks(100)
    live = generate_tasks(100, first=100)
    later = generate_tasks(100, first=200)
    replay = (
        "replay",
        write_log(tmp_path / "2023.jsonl", old),
        "--store",
        market.store,
        *SCALE_OPTIONS,
    )
    locate_command = [sys.executable, "-c", "import renown_streams; print(renown_streams.__file__)"]
    assert b"released" in subprocess.check_output(locate_command, env=build_environment(**released))
    run_cli(*replay, env=released)
    older = start_updater(market, env=released)
    market.send([*live, build_erasure("w1")])
    market.drain()
    services = ("--kafka", market.kafka, "--store", market.store)

    def is_consistent_with(events):
        market.drain()
        assert parse_scores(market.read_scores_csv()) == compute_replayed_scores(
            [*events, build_erasure("w1")]
        )
        return run_cli("verify", *services, check=False).returncode == 0

    newer = start_updater(market)
    assert "upgrade Renown" in older.wait_for_failure()
    market.send(later)
    wait_until(lambda: is_consistent_with(old + live + later), "the changes topic to agree", 30)
    assert newer.stop() == 0

    stored = dump_keys(redis_client)
    published = market.fetch_end_offsets(market.changes_topic)
    older.launch()
    assert "upgrade Renown" in older.wait_for_failure()
    assert (dump_keys(redis_client), market.fetch_end_offsets(market.changes_topic)) == (
        stored,
        published,
    )

    # The release's commit metadata and erasures have been migrated to the control topic.
    before = [r.value() for r in market.read_records(market.changes_topic) if r.key() == b"w1"]
    redis_client.flushall()
    newer.launch()
    assert "(2023.jsonl)" in newer.wait_for_failure()
    run_cli(*replay)
    newer.start()
    # The recovery starts an epoch, and so did the migration from format 1.
    wait_for_log(newer, f"in epoch {2 + (store_format == 1)}")
    wait_until(lambda: is_consistent_with(old + live + later), "the changes topic to agree", 30)
    assert [
        r.value() for r in market.read_records(market.changes_topic) if r.key() == b"w1"
    ] == before


def dump_keys(client):
    return {key: client.dump(key) for key in client.keys("*")}
