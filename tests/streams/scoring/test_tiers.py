"""Tiers, against a plain-Python oracle of the hysteresis and the evidence."""

import json
import random
from dataclasses import replace
from functools import cache
from itertools import batched, pairwise
from statistics import median

import pytest

from renown_models import model_file
from renown_models.errors import RenownError
from renown_models.fitting import fit
from renown_models.names import hash_names
from renown_models.policy_file import parse_policy
from renown_models.tier_rules import build_tier_rules
from renown_streams import Reputations
from renown_streams.engine.redaction_sweep import sweep_redactions
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader
from renown_streams.publish.profiles import build_profiles
from tests.models.logs import build_history, fit_variant, simulate_frame
from tests.streams.examples import (
    SCALE,
    START,
    apply_events,
    build_employer_erasure,
    build_erasure,
    build_task,
    build_void,
    create_store_metadata,
    parse_changes,
    publish_pending_changes,
)
from tests.streams.scoring.tier_examples import BUILT_IN, GOLD, add_tiers, build_career

# `priority` is the index, so that the oracle needs no rule for the order.
MIXED_TIERS = {
    "bronze": {"metric": "low", "entry_threshold": 3.0, "exit_threshold": 2.7, "priority": 0},
    "silver": {"entry_threshold": 4.0, "exit_threshold": 3.8, "min_evidence": 3, "priority": 1},
    "gold": {
        "metric": "percentile",
        "entry_threshold": 60,
        "exit_threshold": 40,
        "min_evidence": 6,
        "priority": 2,
    },
}


def compute_tier(model, events):
    metadata = create_store_metadata(model=model)
    apply_events(metadata, events)
    return Reputations(metadata.store).score("w").tier


def read_heads(metadata, worker="w"):
    return LoadedWorkers.from_ids(ShardedReader(metadata.store), [worker]).heads


def list_expected_tiers(model, tasks):
    """Return the tier after each of one worker's `tasks`, from a store with no tiers."""
    full_size_amount = 0.2 * median(a for a in simulate_frame()["amount"] if a)
    metadata = create_store_metadata(model=model)
    apply_events(metadata, tasks)
    reputations = Reputations(metadata.store)
    employers, held, tiers = set(), set(), []
    for task in tasks:
        score = reputations.score(task["worker_id"], at=task["completed_at"])
        if not 0 < (task["amount"] or 0) < full_size_amount:
            employers.add(task["employer_id"] or task["task_id"])
        held = {
            name
            for name, tier in MIXED_TIERS.items()
            if len(employers) >= tier.get("min_evidence", 0)
            and getattr(score, tier.get("metric", "score"))
            >= tier["exit_threshold" if name in held else "entry_threshold"]
        }
        tiers.append(max(held, key=list(MIXED_TIERS).index, default=None))
    return tiers


def generate_career(rng, worker):
    """Return a career with good and bad periods: its events, and the tasks that count."""
    events, counted = [], []
    for day in range(40):
        ratings = [5, 5, 5, 4] if day // 8 % 2 == 0 else [5, 4, 3, 1]
        task = build_task(
            worker,
            f"t{day}",
            rng.choice(ratings),
            day,
            employer_id=rng.choice([None, *(f"e{number}" for number in range(9))]),
            amount=rng.choice([None, 0, 1, 1, 300, 900]),
        )
        events.append(task)
        if rng.random() < 0.1:
            events.append(build_void(worker, task["task_id"]))
            continue
        if rng.random() < 0.15:
            task = task | {"revision": 1, "rating": rng.choice([1, 5]), "amount": 2}
            events.append(task)
        counted.append(task)
    return events, counted


@pytest.mark.parametrize("kind", ["joint", "lds", "binomial"])
def test_tiers_match_the_oracle_in_any_order_and_batching(kind):
    rng = random.Random(kind)
    model = fit_variant(kind)
    careers = {f"w{number}": generate_career(rng, f"w{number}") for number in range(5)}
    events = [event for career, _ in careers.values() for event in career]
    expected = {worker: list_expected_tiers(model, tasks) for worker, (_, tasks) in careers.items()}
    assert len({tier for tiers in expected.values() for tier in tiers}) >= 3
    tier_states = set()
    for batch_size, is_shuffled in ((1, False), (17, False), (5, True), (1000, True)):
        metadata = create_store_metadata(model=add_tiers(model, **MIXED_TIERS))
        ordered = rng.sample(events, len(events)) if is_shuffled else events
        changes = []
        for batch in batched(ordered, batch_size, strict=False):
            changes += parse_changes(apply_events(metadata, batch, publish=rng.random() < 0.8))
        changes += publish_pending_changes(metadata)
        reputations = Reputations(metadata.store)
        for worker, tiers in expected.items():
            own = [change for change in changes if change["worker_id"] == worker]
            assert [c["previous_tier"] for c in own] == [None, *(c["tier"] for c in own[:-1])]
            profile = json.loads(next(build_profiles(metadata, [worker]))[worker])
            assert own[-1]["tier"] == profile["tier"] == reputations.score(worker).tier == tiers[-1]
        tier_states.add(
            tuple(read_heads(metadata, w).tier_state.to_bytes_list()[0] for w in careers)
        )
    assert len(tier_states) == 1
    for worker, (_, tasks) in careers.items():
        past_tiers = [reputations.score(worker, at=task["completed_at"]).tier for task in tasks]
        assert past_tiers == expected[worker]


@pytest.mark.parametrize("kind", ["joint", "hmm"])
@pytest.mark.parametrize("batch_size", [1, 100])
def test_each_change_has_its_own_tier_and_is_otherwise_unchanged(kind, batch_size):
    model = fit_variant(kind)
    tasks = [task | {"skills": ["sql"]} for task in generate_career(random.Random(1), "w")[1]]
    tiered, plain = [], []
    for changes, each in ((tiered, add_tiers(model, **MIXED_TIERS)), (plain, model)):
        metadata = create_store_metadata(model=each)
        for batch in [*batched(tasks, batch_size, strict=False), [build_void("w", "t3")]]:
            changes += parse_changes(apply_events(metadata, batch))
    assert [change["tier"] for change in tiered[:-1]] == list_expected_tiers(model, tasks)
    nulls = dict.fromkeys(("tier", "previous_tier", "model"))
    assert [change | nulls for change in tiered] == [c | {"model": None} for c in plain]
    assert not read_heads(metadata).tier_state.lengths.any()


def test_a_score_that_oscillates_between_the_thresholds_does_not_flap():
    tasks = build_career([5] * 10 + [3, 3, 5, 5, 5, 5, 5] * 6)

    def count_transitions(**tier):
        metadata = create_store_metadata(model=add_tiers(gold=GOLD | tier))
        changes = parse_changes(apply_events(metadata, tasks))
        return sum(change["tier"] != change["previous_tier"] for change in changes)

    assert count_transitions(exit_threshold=4.5) > 5
    assert count_transitions(exit_threshold=3.5) == 1


def test_an_in_order_task_and_a_score_read_no_ledger(monkeypatch):
    metadata = create_store_metadata(model=add_tiers(gold=GOLD | {"min_evidence": 101}))
    apply_events(metadata, build_career([5] * 100))
    monkeypatch.delattr(LoadedWorkers, "_read_chunks")
    [change] = parse_changes(apply_events(metadata, build_career([5], first_day=100)))
    assert (change["previous_tier"], change["tier"]) == (None, "gold")
    assert Reputations(metadata.store).score("w").tier == "gold"
    assert read_heads(metadata).tier_state.lengths == 16


@cache
def fit_priced_model():
    """Return a model whose usual amounts are 1,000 in `code` and 10 in `survey`."""
    rng = random.Random(0)
    categories = ["code", "code", "survey"] * 100
    history = build_history(
        [rng.choice([3, 4, 5, 5]) for _ in categories],
        [rng.randrange(50) for _ in categories],
        SCALE,
        category=categories,
        amount=[1000.0 if category == "code" else 10.0 for category in categories],
    )
    return model_file.loads(model_file.dumps(fit(history, "binomial")), "test")


@pytest.mark.parametrize(
    ("is_fitted", "fields", "expected"),
    [
        (False, {"amount": 50}, "gold"),
        (False, {"amount": 1}, None),
        (False, {"amount": 50, "employer_id": "friend"}, None),
        (False, {"employer_id": None}, "gold"),
        (True, {"amount": 200, "category": "code"}, "gold"),
        (True, {"amount": 199, "category": "code"}, None),
        (True, {"amount": 2, "category": "survey"}, "gold"),
        (True, {"amount": 1, "category": "survey"}, None),
        (True, {"amount": 10, "category": "invented"}, None),
    ],
)
def test_small_jobs_and_one_employer_are_not_enough_evidence(is_fitted, fields, expected):
    model = fit_priced_model() if is_fitted else BUILT_IN
    model = add_tiers(model, gold={"entry_threshold": 1, "min_evidence": 2})
    assert compute_tier(model, build_career([5] * 300, **fields)) == expected


def test_private_imputed_and_downweighted_ratings_are_not_evidence():
    tiers = {"gold": {"entry_threshold": 1, "min_evidence": 1}}
    outcomes = {"auto": {"imputed_rating": 5}, "sample": {"weight": 0.5}}
    model = replace(BUILT_IN, policy=parse_policy({"tiers": tiers, "outcomes": outcomes}))
    assert compute_tier(model, build_career([5] * 9, outcome="sample")) is None
    assert compute_tier(model, build_career([None] * 9, private_rating=10)) is None
    assert compute_tier(model, build_career([None] * 9, outcome="auto")) is None
    assert compute_tier(model, build_career([5], outcome="auto")) == "gold"


def test_amounts_are_converted_before_they_are_compared():
    amounts = {"exchange_rates": {"USD": 1, "JPY": 0.0067}}
    tiers = {"gold": {"entry_threshold": 1, "min_evidence": 1}}
    model = replace(BUILT_IN, policy=parse_policy({"tiers": tiers, "amounts": amounts}))
    assert compute_tier(model, build_career([5], amount=150, currency="JPY")) is None
    assert compute_tier(model, build_career([5], amount=150, currency="USD")) == "gold"


def test_an_employers_erasure_keeps_the_evidence_and_removes_their_code():
    metadata = create_store_metadata(model=add_tiers(gold=GOLD))
    apply_events(metadata, build_career([5] * 8, employer_id="erased"))
    apply_events(metadata, build_career([5] * 3, first_day=8))
    code = hash_names(["erased"]).astype(float).tobytes()
    assert code in read_heads(metadata).tier_state.to_bytes_list()[0]
    apply_events(metadata, [build_employer_erasure("erased")])
    all(sweep_redactions(metadata))
    assert code not in read_heads(metadata).tier_state.to_bytes_list()[0]
    apply_events(metadata, build_career([5], first_day=11, employer_id="erased"))
    explanation = Reputations(metadata.store).explain("w")
    assert (explanation.tier, explanation.next_tier.evidence) == (None, 4)


def test_a_worker_with_no_task_has_no_tier():
    metadata = create_store_metadata(model=add_tiers(any={"entry_threshold": 1}))
    apply_events(metadata, [build_task("voided"), build_task("erased")])
    events = [build_void("voided"), build_erasure("erased")]
    changes = {c["cause"]: c for c in parse_changes(apply_events(metadata, events)) if c}
    assert (changes["voided"]["previous_tier"], changes["voided"]["tier"]) == ("any", None)
    ranking = Reputations(metadata.store).rank(["unknown", "voided", "erased"])
    assert [worker.tier for worker in ranking.workers] == [None] * 3
    erased = read_heads(metadata, "erased")
    assert erased.tier_state.lengths == erased.published_tier.lengths == 0


def test_idle_time_and_the_kind_of_work_do_not_change_the_tier():
    tier = {"metric": "low", "entry_threshold": 4.5}
    metadata = create_store_metadata(model=add_tiers(gold=tier))
    apply_events(metadata, build_career([5] * 25))
    score = Reputations(metadata.store).score("w", skills=["new"], at=START + 10**9)
    assert score.low < 4.5 and score.tier == "gold"


def test_tiers_are_ordered_on_the_rating_scale_unless_they_have_a_priority():
    def list_names(**tiers):
        return build_tier_rules(add_tiers(fit_variant("joint"), **tiers)).names[1:]

    tiers = {
        "top": {"metric": "percentile", "entry_threshold": 99},
        "certain": {"metric": "low", "entry_threshold": 4},
        "proven": {"entry_threshold": 4, "min_evidence": 9},
        "good": {"entry_threshold": 4},
        "basic": {"metric": "percentile", "entry_threshold": 1},
    }
    assert list_names(**tiers) == list(reversed(tiers))
    tiers["good"]["priority"] = 1
    assert list_names(**tiers)[-2:] == ["top", "good"]


def test_a_percentile_tier_needs_a_fitted_model():
    with pytest.raises(RenownError, match=r"'gold' goes by percentile.*renown fit"):
        add_tiers(**MIXED_TIERS)


def test_activation_and_rollback_publish_each_tier_and_the_previous_one():
    models = [add_tiers(gold=GOLD), add_tiers(star=GOLD | {"entry_threshold": 4.0}), BUILT_IN]
    metadata = create_store_metadata(model=models[0])
    apply_events(metadata, [*build_career([5] * 9 + [4] * 3), *build_career([4, 5] * 6, "v")])
    expected = [("gold", None), ("star", "star"), (None, None), ("star", "star"), ("gold", None)]
    for model, (before, after) in zip(
        [*models[1:], *models[1::-1]], pairwise(expected), strict=True
    ):
        metadata = metadata.switch_model(model, [])
        reputations = Reputations(metadata.store)
        assert tuple(reputations.score(worker).tier for worker in "wv") == after
        changes = {change["worker_id"]: change for change in publish_pending_changes(metadata)}
        assert tuple(changes[worker]["previous_tier"] for worker in "wv") == before
        assert tuple(changes[worker]["tier"] for worker in "wv") == after
        assert tuple(reputations.score(worker).tier for worker in "wv") == after
