"""A policy on stored tasks gives the scores of a log that was rewritten to match."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_models.errors import RenownError
from renown_models.policy_file import parse_policy
from renown_streams.engine.replay import recompute_outdated_workers
from renown_streams.queries.score_table import build_competency_table
from renown_streams.scoring.current_scores import scan_current_scores
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    PRIVATE_SCALE,
    SKILLS,
    START,
    apply_events,
    build_order,
    build_review,
    build_task,
    build_void,
    create_store_metadata,
    parse_changes,
    publish_pending_changes,
)
from tests.streams.ledger.test_order_independence import MODEL

SINCE = START + 4 * 86_400
RATES = {"usd": 1, "jpy": 0.0067}
SETTINGS = {
    "outcomes": {
        "no_show": {"imputed_rating": 1, "since": datetime.fromtimestamp(SINCE, UTC)},
        "cancelled": {"imputed_rating": 2.5},
        "test_order": "ignore",
    },
    "aliases": {"categories": {"mobile": "code"}, "skills": {"python": "sql", "seo": "a"}},
    "amounts": {"exchange_rates": RATES},
}
UNWEIGHTED = SETTINGS | {"amounts": {"weighting": False}}
PLAIN_MODEL = replace(MODEL, private_scale=PRIVATE_SCALE)


@cache
def get_model(is_weighted=True):
    return replace(PLAIN_MODEL, policy=parse_policy(SETTINGS if is_weighted else UNWEIGHTED))


def rewrite_task(task, is_weighted):
    """Return the joined row `task` as a marketplace would rewrite it by hand, or None."""
    task = dict(task)
    outcome, currency = task.pop("outcome"), task.pop("currency")
    if outcome == "test_order":
        return None
    rating = {"cancelled": 2.5, "no_show": 1 if task["completed_at"] >= SINCE else None}.get(
        outcome
    )
    if task["rating"] is None and rating:
        task |= {"rating": rating, "rated_at": None}
    task["category"] = task["category"].replace("mobile", "code")
    task["skills"] = [name.replace("python", "sql").replace("seo", "a") for name in task["skills"]]
    rate = {None: 1, **RATES}.get(currency)
    return task | {"amount": task["amount"] * rate if rate and is_weighted else None}


def generate_description(rng):
    return {
        "day": rng.randrange(8),
        "outcome": rng.choice([None, "done", "no_show", "no_show", "cancelled", "test_order"]),
        "category": rng.choice(["code", "mobile", "design"]),
        "skills": rng.sample(SKILLS, rng.randrange(4)),
        "amount": rng.choice([0, 1, 200, 30_000]),
        "currency": rng.choice([None, "usd", "jpy", "eur"]),
        "employer_id": f"e{rng.randrange(4)}",
    }


def generate_log(rng):
    """Return events with revisions, as wholes and as parts, and the final joined rows."""
    events, rows = [], []
    for number in range(rng.randint(1, 14)):
        worker, task_id = rng.choice("abc"), f"t{number}"
        rating, day = rng.choice([None, None, 2, 5]), rng.randrange(8, 12)
        ratings = {"rating": rating, "private_rating": rng.choice([None, None, 3])}
        rated_at = START + day * 86_400 if any(ratings.values()) or number % 2 else None
        has_parts = rng.random() < 0.5
        for revision in range(rng.randint(1, 3)):
            description = generate_description(rng)
            row = build_task(worker, task_id, rated_at=rated_at, **ratings, **description)
            event = build_order(worker, task_id, **description) if has_parts else row
            events.append(event | {"revision": revision})
        review = build_review(task_id, rating, day)
        events += [review] * bool(has_parts and rating)
        if has_parts and ratings["private_rating"]:
            events.append(review | {"type": "task.rated_privately", "private_rating": 3})
        if rng.random() < 0.1:
            events.append(build_void(worker, task_id))
        else:
            rows.append(row)
    return events, rows


def create_store(model, events=()):
    metadata = create_store_metadata(model=model)
    if events:
        apply_events(metadata, events, publish=False)
    return metadata


def apply_in_batches(metadata, events, rng):
    """Apply `events` in any order or by time, with repeats, and return the changes."""
    remaining = events + rng.sample(events, len(events) // 4)
    rng.shuffle(remaining)
    if rng.random() < 0.5:
        remaining.sort(key=lambda event: event.get("rated_at") or event.get("completed_at", 0))
    changes = []
    while remaining:
        size = rng.choice([1, 1, 3, 20])
        changes += parse_changes(apply_events(metadata, remaining[:size]))
        del remaining[:size]
    return changes


def get_published_scores(changes):
    last_changes = {change["worker_id"]: change for change in changes}
    fields = ("score", "low", "high", "tasks")
    return {worker: tuple(map(c.get, fields)) for worker, c in last_changes.items() if c["tasks"]}


def read_current_scores(metadata):
    return {
        worker_id: (*estimate, task_count)
        for page in scan_current_scores(metadata)
        for worker_id, estimate, task_count in zip(
            page.worker_ids.to_texts(), page.estimate.tolist(), page.tasks.tolist(), strict=True
        )
        if task_count
    }


def create_rewritten_store(rows, is_weighted=True):
    rewritten = [task for row in rows if (task := rewrite_task(row, is_weighted))]
    return create_store(PLAIN_MODEL, rewritten)


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.booleans())
def test_policy_gives_the_scores_of_the_rewritten_log_in_any_order(seed, is_weighted):
    rng = random.Random(seed)
    events, rows = generate_log(rng)
    metadata = create_store(get_model(is_weighted))
    changes = apply_in_batches(metadata, events, rng)
    expected = create_rewritten_store(rows, is_weighted)
    assert read_stored_scores(metadata) == read_stored_scores(expected)
    assert get_published_scores(changes) == read_stored_scores(expected)
    assert build_competency_table(metadata).equals(build_competency_table(expected))
    listed_names = {name for change in changes for name in change["competencies"]}
    assert not listed_names & {"category:mobile", "python", "seo"}


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.booleans())
def test_activation_matches_the_rewritten_log_and_rollback_restores_every_digit(seed, is_refolded):
    rng = random.Random(seed)
    events, rows = generate_log(rng)
    metadata = create_store(PLAIN_MODEL)
    changes = apply_in_batches(metadata, events, rng)
    original_scores = read_stored_scores(metadata)
    rewritten_scores = read_stored_scores(create_rewritten_store(rows))
    for model, expected in (get_model(), rewritten_scores), (PLAIN_MODEL, original_scores):
        metadata = metadata.switch_model(model, [])
        assert read_current_scores(metadata) == expected
        if is_refolded:
            recompute_outdated_workers(metadata)
        changes += publish_pending_changes(metadata)
        assert read_stored_scores(metadata) == expected
        assert get_published_scores(changes) == expected


def test_activation_publishes_a_worker_who_had_no_counted_task():
    metadata = create_store(PLAIN_MODEL, [build_task(rating=None, outcome="cancelled")])
    [change] = publish_pending_changes(metadata.switch_model(get_model(), []))
    assert (change["cause"], change["tasks"]) == ("rebuilt", 1)
    assert change["at"] == "2023-11-14T22:13:20Z"


def test_activation_publishes_new_names_although_the_score_is_unchanged():
    metadata = create_store(PLAIN_MODEL)
    apply_events(metadata, [build_task(skills=["seo"])])
    metadata = metadata.switch_model(get_model(), [])
    recompute_outdated_workers(metadata)
    [change] = publish_pending_changes(metadata)
    assert (change["score"], list(change["competencies"])) == (change["previous"], ["a"])


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (build_order(outcome="cancelled", revision=1), build_order(outcome="done", revision=2)),
        (build_task(record_order=1), build_task(outcome="test_order", record_order=2)),
        (build_task(), build_order(outcome="test_order")),
        (build_task(rating=None, outcome="cancelled"), build_order(outcome="done")),
    ],
)
def test_task_that_stops_counting_is_published_in_either_order(earlier, later):
    for events in (earlier, later), (later, earlier):
        metadata = create_store(get_model())
        changes = [c for event in events for c in parse_changes(apply_events(metadata, [event]))]
        assert changes[-1]["tasks"] == 0
        assert not parse_changes(apply_events(metadata, events))


def test_ignored_task_is_counted_as_such_and_publishes_nothing():
    result = apply_events(create_store(get_model()), [build_task(outcome="Test_Order")])
    assert (+result.outcomes, parse_changes(result)) == ({"ignored": 1}, [])


def test_score_falls_with_the_weight_of_an_imputed_rating():
    events = [build_task(task_id=f"t{day}", rating=5, day=day) for day in range(6)]
    scores = [read_stored_scores(create_store(PLAIN_MODEL, events))["w"][0]]
    events.append(build_task(rating=None, day=7, outcome="late"))
    for weight in (0.001, 0.25, 0.5, 1):
        policy = parse_policy({"outcomes": {"late": {"imputed_rating": 1, "weight": weight}}})
        metadata = create_store(replace(PLAIN_MODEL, policy=policy), events)
        scores.append(read_stored_scores(metadata)["w"][0])
    assert scores == sorted(set(scores), reverse=True)
    assert scores[1] == pytest.approx(scores[0], abs=0.02)


def score_career(model, good_price, bad_price):
    """Return the score after eight good tasks and three bad ones, at (amount, currency) each."""
    prices = [good_price] * 8 + [bad_price] * 3
    events = [
        build_task("w", f"t{day}", 5 if day < 8 else 1, day, amount=amount, currency=currency)
        for day, (amount, currency) in enumerate(prices)
    ]
    return read_stored_scores(create_store(model, events))["w"]


@pytest.mark.parametrize("model_currency", [None, "usd", "jpy"])
def test_amounts_in_different_currencies_are_never_compared(model_currency):
    model = replace(PLAIN_MODEL, currency=model_currency)
    expected = score_career(model, (200, None), (200, None))
    assert score_career(model, (30_000, None), (200, None))[0] > expected[0] + 0.5
    assert score_career(model, (30_000, "JPY"), (200, "USD")) == expected


def test_one_currency_needs_no_rates():
    expected = score_career(PLAIN_MODEL, (30_000, None), (200, None))
    assert score_career(PLAIN_MODEL, (30_000, "JPY"), (200, "JPY")) == expected


def test_rates_convert_to_the_currency_that_the_model_was_fitted_on():
    parameters = PLAIN_MODEL.parameters._replace(usual_amount=25_600.0)
    model = replace(PLAIN_MODEL, parameters=parameters, currency="jpy")
    rates = {"amounts": {"exchange_rates": {"usd": 1, "jpy": 1 / 128}}}
    converting = replace(model, policy=parse_policy(rates))
    expected = score_career(model, (25_600, "jpy"), (128, "jpy"))
    assert score_career(converting, (200, "usd"), (1, "usd")) == expected
    with pytest.raises(RenownError, match="fitted on amounts in 'eur'"):
        replace(converting, currency="eur")
