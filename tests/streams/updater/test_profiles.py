"""An index that keeps each key's last profile, and one that follows the changes topic."""

import asyncio
import csv
import io
import json

import pytest

from renown_streams.events.output_schema import Profile
from renown_streams.publish.profiles import build_profiles
from renown_streams.queries.reputations import Reputations
from renown_streams.queries.score_table import build_competency_table
from renown_streams.store.metadata import StoreMetadata
from renown_streams.updater.verify import verify_topics
from scripts.harness.market import run_cli
from scripts.harness.servers import wait_until
from tests.models.logs import fit_variant
from tests.streams.examples import (
    apply_events,
    build_erasure,
    build_task,
    build_void,
    create_store_metadata,
    generate_tasks,
    parse_changes,
    write_log,
)
from tests.streams.updater.helpers import SCALE_OPTIONS, start_updater
from tests.streams.updater.memory_market import CHANGES, PROFILES, fit_other_model, run_in_memory

OLD = generate_tasks(60, workers=8)
NEW = generate_tasks(60, workers=10, first=60)
FIELDS = ("kind", "name", "score", "low", "high", "tasks")


def get_competency_rows(profiles):
    return sorted(
        (worker, *(competency[field] for field in FIELDS))
        for worker, profile in profiles.items()
        for competency in profile["competencies"]
    )


async def assert_index_is_current(market):
    await market.wait_until_idle()
    expected = build_competency_table(StoreMetadata.read(market.store)).rows()
    assert get_competency_rows(market.read_profiles()) == expected and expected
    assert market.read_scores().keys() == {
        w for w, p in market.read_profiles().items() if p["tasks"]
    }


@run_in_memory
async def test_last_records_are_current_after_each_kind_of_change_and_fault(market):
    await market.replay(OLD)
    market.start()
    await market.wait_until_idle()
    await market.kill_all()
    market.start(profiles_topic=PROFILES)
    market.start(profiles_topic=PROFILES)
    await assert_index_is_current(market)
    assert market.kafka.settings[PROFILES]["cleanup.policy"] == "compact"
    backup = market.store.snapshot()
    for number, event in enumerate(
        [*NEW, build_void("w2", OLD[0]["task_id"]), build_erasure("w3")]
    ):
        market.send([event], partition=number % 2)
        await asyncio.sleep(0.02)
    await assert_index_is_current(market)
    assert "w3" not in market.read_profiles()
    first = StoreMetadata.read(market.store)
    first.switch_model(fit_other_model(), [first.model_id])
    await assert_index_is_current(market)
    market.store.restore(backup)
    await assert_index_is_current(market)
    market.kafka.create_topic(PROFILES, 3, {"cleanup.policy": "compact"})
    await assert_index_is_current(market)
    market.expire_input_records()
    market.store.restore(backup)
    message = await market.processes[-1].wait_for_failure()
    await market.kill_all()
    market.start(profiles_topic=PROFILES, accept_loss=True, loss_id=message.split()[-1])
    await assert_index_is_current(market)


@run_in_memory
async def test_profile_that_arrives_after_its_successor_is_replaced(market):
    send = market.kafka.send
    delayed = []

    async def send_late(topic, messages):
        if topic == PROFILES and not delayed:
            delayed.append(messages)
            await asyncio.Event().wait()
        return await send(topic, messages)

    market.start(profiles_topic=PROFILES)
    market.start(profiles_topic=PROFILES)
    await market.wait_until_idle()
    members = market.kafka.members["renown"]
    [frozen] = [p for p in market.running if p.updater._session.is_leader]
    market.kafka.send = send_late
    market.send([build_task(category="code")])
    await asyncio.sleep(1)
    # It stays frozen while the other takes over and publishes a newer profile.
    resumed = asyncio.Event()
    wait_for_assignment = frozen.updater.services.consumer.wait_for_assignment

    async def wait_until_resumed():
        await resumed.wait()
        return await wait_for_assignment()

    frozen.updater.services.consumer.wait_for_assignment = wait_until_resumed
    members.reverse()
    members[0]._rebalance()
    market.send([build_task(task_id="u", rating=1, day=1, category="code")], partition=0)
    await asyncio.sleep(2)
    assert market.read_profiles()["w"]["tasks"] == 2
    await send(PROFILES, delayed[0])
    assert market.read_profiles()["w"]["tasks"] == 1
    await frozen.kill()
    await assert_index_is_current(market)


@run_in_memory
async def test_verify_finds_and_repairs_profiles(market):
    async def find_differing_workers(repair=False):
        comparison = await verify_topics(
            market.kafka, CHANGES, market.store, PROFILES, repair=repair
        )
        return {difference.worker_id for difference in comparison.differences}

    market.send([*OLD, build_erasure("w3")])
    updater = market.start(profiles_topic=PROFILES)
    await market.wait_until_idle()
    await updater.stop()
    assert await find_differing_workers() == set()
    for worker in (b"w1", b"w3", b"stranger"):
        market.kafka.produce(PROFILES, worker, json.dumps(market.read_profiles()["w2"]).encode())
    assert await find_differing_workers(repair=True) == {"w1", "w3", "stranger"}
    assert await find_differing_workers() == set()


@pytest.mark.parametrize("kind", [None, "lds"])
def test_profile_matches_the_score_and_explain_queries(kind):
    metadata = create_store_metadata(model=kind and fit_variant(kind))
    apply_events(
        metadata,
        [
            *OLD,
            build_task("w1", "both", category="seo", skills=["seo", "é\n"]),
            build_task("plain"),
        ],
    )
    [profiles] = build_profiles(metadata, ["w1", "plain", "nobody"])
    profile = Profile.model_validate_json(profiles["w1"])
    reputations = Reputations(metadata.store)
    assert profiles["nobody"] == b"" and json.loads(profiles["plain"])["competencies"] == []
    score = reputations.score("w1")
    assert (profile.score, profile.percentile) == (score.score, score.percentile)
    explained = reputations.explain("w1").competencies
    assert [c.model_dump() for c in profile.competencies] == sorted(
        (c.model_dump(include=set(FIELDS)) for c in explained), key=lambda c: (c["kind"], c["name"])
    )


def test_corrections_and_rebuilds_list_every_competency_that_a_consumer_may_hold():
    metadata = create_store_metadata()
    reputations = Reputations(metadata.store)
    first = build_task(category="code", skills=["sql"])
    second = build_task("w", "u", 2, 1, skills=["seo"])
    apply_events(metadata, [first, second, build_task("other", category="design")], publish=False)
    moved = first | {"revision": 1, "category": "design", "rating": 1}
    expected = ["category:code", "sql", "seo"]
    for events, cause in (
        ([build_task("w", "x", None)], "rebuilt"),
        ([moved], "amended"),
        ([build_void()], "voided"),
    ):
        [change] = parse_changes(apply_events(metadata, events))
        queries = {
            n: {"category": n.removeprefix("category:")} if ":" in n else {"skills": [n]}
            for n in expected
        }
        assert change["cause"] == cause
        assert change["competencies"] == pytest.approx(
            {name: reputations.score("w", **queries[name]).score for name in queries}, abs=1e-6
        )
        expected.append("category:design")


def test_a_worker_with_very_many_skills_still_fits_in_a_record():
    metadata = create_store_metadata()
    events = [
        build_task("w", n, day=n, skills=[f"{n}-{k}" * 20 for k in range(20)]) for n in range(400)
    ]
    apply_events(
        metadata,
        [*events, build_task("w", "usual", skills=events[-1]["skills"][:1])],
        publish=False,
    )
    [change] = parse_changes(apply_events(metadata, [build_task("w", "x", None)]))
    [profiles] = build_profiles(metadata, ["w"])
    assert len(json.dumps(change)) < 500_000 and 100_000 < len(profiles["w"]) <= 500_000
    assert max(competency["tasks"] for competency in json.loads(profiles["w"])["competencies"]) == 2


def test_a_real_topic_equals_scores_by_competency(market, tmp_path):
    topic = f"{market.group}.profiles"
    run_cli(
        "replay", write_log(tmp_path / "old.jsonl", OLD), "--store", market.store, *SCALE_OPTIONS
    )
    start_updater(market, "--profiles-topic", topic)
    market.send([*NEW, build_void("w2", OLD[0]["task_id"]), build_erasure("w3")], keyed=False)
    market.drain()
    _, *rows = csv.reader(
        io.StringIO(run_cli("scores", "--by-competency", "--store", market.store).stdout)
    )
    expected = [(*row[:3], *map(float, row[3:])) for row in rows]

    def read_indexed_rows():
        last = {r.key().decode(): r.value() for r in market.read_records(topic)}
        return get_competency_rows(
            {worker: json.loads(value) for worker, value in last.items() if value}
        )

    wait_until(lambda: read_indexed_rows() == expected, "the profiles", 20)
    services = ("--kafka", market.kafka, "--store", market.store, "--profiles-topic", topic)
    assert "0 differ" in run_cli("verify", *services).stdout and len(expected) > 50
