"""Tiers on the changes and profiles topics, through recovery and `verify`."""

import json

from renown_streams import Reputations
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.updater.verify import verify_topics
from tests.streams.scoring.tier_examples import GOLD, add_tiers, build_career
from tests.streams.updater.memory_market import CHANGES, PROFILES, run_in_memory

MODEL = add_tiers(gold=GOLD)
# After these tasks, the score is between the thresholds.
GAINING, KEEPING = build_career([5] * 12), build_career([4] * 8, first_day=12)


def list_notified_transitions(market):
    changes = [change for change in market.read_changes() if not change["is_recovery"]]
    return [(c["previous_tier"], c["tier"]) for c in changes if c["previous_tier"] != c["tier"]]


async def list_differences(market, repair=False):
    result = await verify_topics(market.kafka, CHANGES, market.store, PROFILES, repair=repair)
    return [difference.problem for difference in result.differences]


async def start_with_events(market, events):
    market.start(seed=StoreSeed(MODEL), profiles_topic=PROFILES)
    market.send(events)
    await market.wait_until_idle()


@run_in_memory
async def test_a_restored_store_regains_the_tier_without_a_second_notification(market):
    await start_with_events(market, GAINING[:2])
    backup = market.store.snapshot()
    market.send(GAINING[2:] + KEEPING)
    await market.wait_until_idle()
    market.store.restore(backup)
    await market.assert_converges_to(GAINING + KEEPING, MODEL)
    score = Reputations(market.store).score("w")
    assert GOLD["exit_threshold"] < score.score < GOLD["entry_threshold"]
    assert score.tier == market.read_changes()[-1]["tier"] == market.read_profiles()["w"]["tier"]
    assert list_notified_transitions(market) == [(None, "gold")]
    assert not await list_differences(market)


@run_in_memory
async def test_an_activation_that_changes_only_the_tier_is_notified_after_a_restore(market):
    await start_with_events(market, GAINING)
    await market.kill_all()
    StoreMetadata.read(market.store).switch_model(add_tiers(star=GOLD), [])
    market.store.restore(market.store.snapshot())
    market.start(profiles_topic=PROFILES)
    await market.wait_until_idle()
    assert list_notified_transitions(market) == [(None, "gold"), ("gold", "star")]
    assert market.read_profiles()["w"]["tier"] == "star" and not await list_differences(market)


@run_in_memory
async def test_verify_reports_and_repairs_a_tier_that_differs(market):
    await start_with_events(market, GAINING)
    await market.kill_all()
    last = market.read_changes()[-1]
    wrong = last | {"version": last["version"] + 1, "tier": None}
    market.kafka.produce(CHANGES, b"w", json.dumps(wrong).encode())
    [problem] = await list_differences(market, repair=True)
    assert "tier 'gold'" in problem
    assert market.read_changes()[-1]["tier"] == "gold" and not await list_differences(market)
