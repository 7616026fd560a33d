"""Parts of tasks, in any order and through crashes, give the scores of the joined rows."""

import json
import random
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_streams import Reputations
from renown_streams.engine.datasets.log_history import resolve_log, resolve_log_in_parts
from renown_streams.engine.join_store import purge_join_records, route_events
from renown_streams.engine.repair import erase_hashes, hash_worker_ids
from renown_streams.ingest.log_reader import EventChunk
from renown_streams.ledger.tables import build_task_frame
from renown_streams.routing.joins import TOO_MANY_WORKERS
from renown_streams.store.base import StoreUnavailableError
from renown_streams.store.keys import JOIN_PREFIX
from renown_streams.store.metadata import StoreChangedError, StoreMetadata
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    DECODER,
    PRIVATE_SCALE,
    SKILLS,
    START,
    apply_events,
    build_dated_void,
    build_erasure,
    build_order,
    build_record,
    build_restore,
    build_review,
    build_task,
    build_void,
    create_store_metadata,
    decode_events,
    parse_changes,
)
from tests.streams.ledger.test_order_independence import MODEL

DAY = 86_400


def create_store():
    metadata = create_store_metadata(model=MODEL)
    return metadata.switch_model(MODEL.__replace__(private_scale=PRIVATE_SCALE), [])


def generate_tables(rng):
    """Edit three tables at random. Return their change events, and their final rows."""
    tables = {"order": {}, "review": {}, "private": {}}
    events = []
    for revision in range(1, rng.randint(10, 70)):
        table = rng.choice(["order", "order", "review", "review", "private"])
        task_id = str(rng.randrange(8, 14))
        if table == "order":
            key = (task_id, rng.choice("abc"))
            number = rng.randrange(6)
            row = build_order(key[1], task_id, rng.randrange(3), category="xy"[number % 2])
            row |= {"skills": SKILLS[: number % 3], "amount": 10**number}
            row |= {"employer_id": f"e{number}"}
            deletion = build_void(key[1], task_id)
        else:
            key = (task_id, rng.randrange(3, 6))
            row = build_review(task_id, rng.choice([1, 3, 5, 5, None]), key[1], text="x" * revision)
            deletion = {"type": "task.rating_withdrawn"} | {
                k: row[k] for k in ("task_id", "rated_at")
            }
            if table == "private":
                row = deletion | {
                    "type": "task.rated_privately",
                    "private_rating": rng.randrange(11),
                }
                deletion["type"] = "task.private_rating_withdrawn"
        if key in tables[table] and rng.random() < 0.5:
            del tables[table][key]
            events.append(deletion | {"revision": revision})
        else:
            tables[table][key] = row
            events.append(row | {"revision": revision})
    return events, tables


def join_tables(tables, erased_workers):
    """Join each order to its latest review and private rating, as a marketplace's SQL would."""
    latest = defaultdict(dict)
    for table in ("review", "private"):
        for (task_id, _), row in sorted(tables[table].items()):
            latest[task_id][table] = row
    rows = []
    for (task_id, worker_id), order in tables["order"].items():
        review, private = (latest[task_id].get(table, {}) for table in ("review", "private"))
        dated = review if review.get("rating") else private
        if dated and worker_id not in erased_workers:
            row = {name: value for name, value in order.items() if name != "type"}
            row |= {"rating": review.get("rating"), "private_rating": private.get("private_rating")}
            rows.append(row | {"completed_at": dated["rated_at"], "text": review.get("text")})
    return rows


def compute_scores(events):
    metadata = create_store()
    apply_events(metadata, events, publish=False)
    return read_stored_scores(metadata)


def apply_with_crashes(metadata, events, rng):
    """Apply batches, each of which may fail before or after any commit, and is then repeated."""
    store_commit = metadata.store.commit

    def commit_or_crash(commits):
        if rng.random() < 0.1:
            raise StoreUnavailableError("before")
        results = store_commit(commits)
        if rng.random() < 0.1:
            raise StoreUnavailableError("after")
        return results

    metadata.store.commit = commit_or_crash
    remaining = list(events)
    while remaining:
        size = rng.choice([1, 1, 3, 20])
        with suppress(StoreUnavailableError):
            apply_events(StoreMetadata.read(metadata.store, metadata.model), remaining[:size])
            del remaining[:size]
    del metadata.store.commit
    return StoreMetadata.read(metadata.store, metadata.model)


def read_join_values(store):
    return b"".join(b"".join(values) for _, values in store.scan(0, JOIN_PREFIX))


def shuffle_with_repeats(events, rng):
    sent = events + rng.sample(events, len(events) // 3)
    rng.shuffle(sent)
    return sent


@settings(max_examples=120)
@given(st.integers(0, 2**32), st.booleans())
def test_parts_in_any_order_with_crashes_give_the_scores_of_the_joined_rows(seed, has_erasure):
    rng = random.Random(seed)
    events, tables = generate_tables(rng)
    sent = shuffle_with_repeats(events + [build_erasure("c")] * has_erasure, rng)
    metadata = apply_with_crashes(create_store(), sent, rng)
    assert read_stored_scores(metadata) == compute_scores(join_tables(tables, "c" * has_erasure))
    ordered_ids = {event["task_id"] for event in events if event["type"] == "task.described"}
    rated_ids = [task_id for task_id, _ in (*tables["review"], *tables["private"])]
    assert metadata.unmatched_count == sum(task_id not in ordered_ids for task_id in rated_ids)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_the_last_change_of_each_worker_has_their_stored_score(seed):
    rng = random.Random(seed)
    sent = shuffle_with_repeats(generate_tables(rng)[0], rng)
    metadata = create_store()
    last_changes = {}
    while sent:
        size = rng.choice([1, 4, 30])
        changes = parse_changes(apply_events(metadata, sent[:size]))
        last_changes |= {change["worker_id"]: change for change in changes}
        del sent[:size]
    fields = ("score", "low", "high", "tasks")
    published = {w: tuple(map(c.get, fields)) for w, c in last_changes.items() if c["tasks"]}
    assert published == read_stored_scores(metadata)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_fitting_and_predicting_see_the_joined_rows(seed):
    rng = random.Random(seed)
    events, tables = generate_tables(rng)
    sent = shuffle_with_repeats([*events, build_task("d")], rng)
    chunks = [EventChunk(decode_events(sent), [], 1, np.arange(len(sent)))]
    fields = ["worker_id", "task_id", "category", "amount", "rating", "private_rating"]
    joined = [*join_tables(tables, ""), build_task("d")]
    expected = sorted(tuple(map(row.get, fields)) for row in joined)
    for parts in ([resolve_log(chunks)], list(resolve_log_in_parts(chunks, lambda _: None))):
        rows = [row for part in parts for row in build_task_frame(part.tasks)[fields].rows()]
        assert sorted(rows) == expected
        sources = [sent[row]["task_id"] for part in parts for row in part.row]
        assert sources == [row[1] for row in rows]


def get_causes(metadata, *events):
    return [change["cause"] for change in parse_changes(apply_events(metadata, events))]


@pytest.mark.parametrize("review_is_first", [False, True])
def test_the_second_of_an_order_and_its_review_completes_the_task(review_is_first):
    order = build_order(category="plumbing", skills=["boilers"], amount=400, employer_id="c1")
    first, second = [order, build_review(rating=5, day=3)][:: -1 if review_is_first else 1]
    metadata = create_store()
    result = apply_events(metadata, [first])
    assert +result.outcomes == {"unmatched" if review_is_first else "applied": 1}
    assert not parse_changes(result)
    [change] = parse_changes(apply_events(metadata, [second]))
    assert (change["cause"], change["at"]) == ("completed", "2023-11-14T22:13:20Z")
    assert change["competencies"].keys() == {"category:plumbing", "boilers"}
    assert +apply_events(metadata, [first, second]).outcomes == {"duplicate": 2}
    assert StoreMetadata.read(metadata.store).unmatched_count == 0


def test_withdrawing_the_later_of_two_reviews_leaves_the_earlier():
    metadata = create_store()
    apply_events(metadata, [build_order(), build_review(rating=2, day=1)])
    scores = read_stored_scores(metadata)
    assert get_causes(metadata, build_review(rating=5, day=2)) == ["amended"]
    assert read_stored_scores(metadata) != scores
    withdrawal = {"type": "task.rating_withdrawn", "task_id": "t"}
    assert get_causes(metadata, withdrawal | {"rated_at": START + 2 * DAY}) == ["amended"]
    assert read_stored_scores(metadata) == scores
    assert get_causes(metadata, withdrawal | {"rated_at": START + DAY}) == ["voided"]
    assert read_stored_scores(metadata) == {}


def test_a_decision_covers_every_part_of_its_task():
    metadata = create_store()
    apply_events(metadata, [build_order(), build_review(day=1)])
    scores = read_stored_scores(metadata)
    assert get_causes(metadata, build_dated_void()) == ["voided"]
    assert get_causes(metadata, build_order(revision=1)) == []
    assert get_causes(metadata, build_restore()) == ["restored"]
    assert read_stored_scores(metadata) == scores


def test_a_part_overrides_the_same_fields_of_a_whole():
    whole = build_task(rating=2, category="old", skills=["sql"], amount=50, private_rating=3)
    parts = [build_order(category="new"), build_review(rating=5, day=4, worker_id="w")]
    joined = whole | {"category": "new", "rating": 5, "completed_at": START + 4 * DAY}
    assert compute_scores([*parts, whole]) == compute_scores([joined])


def test_a_withdrawal_removes_the_rating_of_a_whole_with_its_time_and_no_other():
    whole = build_task(rated_at=START + DAY)
    withdrawal = {"type": "task.rating_withdrawn", "task_id": "t", "rated_at": START + DAY}
    assert compute_scores([whole, withdrawal]) == {}
    assert compute_scores([whole, withdrawal | {"rated_at": START}]) == compute_scores([whole])


def test_a_late_review_of_an_old_job_is_the_newest_rating():
    recent = [build_task(task_id=str(day), rating=5, day=day) for day in range(100, 110)]
    expected = compute_scores([*recent, build_task(rating=1, day=400)])
    assert compute_scores([*recent, build_task(rating=1, rated_at=START + 400 * DAY)]) == expected
    assert compute_scores([*recent, build_order(), build_review(rating=1, day=400)]) == expected
    assert compute_scores([*recent, build_task(rating=1)]) != expected


def test_join_records_are_built_from_ledgers_when_the_first_unnamed_rating_arrives():
    metadata = create_store()
    apply_events(metadata, [build_order("a"), build_task("b", rating=None)])
    apply_events(metadata, [build_review(worker_id="a", task_id="other")])
    assert not read_join_values(metadata.store)
    earlier_writer = StoreMetadata.read(metadata.store)
    changes = parse_changes(apply_events(metadata, [build_review(day=1)]))
    assert sorted(change["worker_id"] for change in changes) == ["a", "b"]
    with pytest.raises(StoreChangedError):
        apply_events(earlier_writer, [build_order("c")])


def test_more_than_100_workers_of_a_task_reject_its_rating_or_the_excess_worker():
    orders = [build_order(f"w{number}") for number in range(101)]
    metadata = create_store()
    apply_events(metadata, [*orders[:100], build_review()])
    assert len(read_stored_scores(metadata)) == 100
    routed = route_events(metadata, decode_events(orders[99:]))
    assert routed.rejections == {1: TOO_MANY_WORKERS}
    assert "w100" not in routed.events.worker_id.to_texts()
    apply_events(metadata, [order | {"task_id": "u"} for order in orders])
    routed = route_events(metadata, decode_events([build_review("u"), build_review("v")]))
    assert (routed.rejections, routed.events.entry.size) == ({0: TOO_MANY_WORKERS}, 0)


def test_erasure_removes_the_worker_and_the_text_from_join_records_for_good():
    events = [build_order("secret-id", "order-1"), build_review("order-1", text="secret text")]
    metadata = create_store()
    apply_events(metadata, events)
    assert b"secret-id" in read_join_values(metadata.store)
    for repeated in ([build_erasure("secret-id")], events, events[1:], events[:1]):
        apply_events(metadata, repeated)
        values = read_join_values(metadata.store)
        assert b"secret" not in values and b"order-1" not in values
    assert StoreMetadata.read(metadata.store).unmatched_count == 0
    apply_events(metadata, [build_order("second-seller", "order-1")])
    assert read_stored_scores(metadata).keys() == {"second-seller"}


def test_a_purge_removes_workers_who_were_erased_by_hash():
    metadata = create_store()
    apply_events(metadata, [build_order("secret-id"), build_review(text="secret text")])
    erase_hashes(metadata, hash_worker_ids(["secret-id"]))
    list(purge_join_records(metadata))
    assert b"secret" not in read_join_values(metadata.store)


def test_an_export_has_the_parts_with_their_sub_scores_and_no_joined_row():
    metadata = create_store()
    review = build_review(rating=None, day=1, ratings={"speed": 3, "quality": 5, "style": None})
    apply_events(metadata, [build_order(outcome="Completed", currency="EUR"), review])
    order, rating = map(json.loads, Reputations(metadata.store).export("w").splitlines())
    assert (order["type"], order["outcome"], order["currency"]) == (
        "task.described",
        "completed",
        "eur",
    )
    assert (rating["rating"], rating["ratings"]) == (4, {"quality": 5, "speed": 3})
    assert compute_scores([order, rating]) == read_stored_scores(metadata)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"type": "task.rated", "task_id": "t", "rating": 4}, "rated_at: is missing"),
        ({"type": "task.rated", "rated_at": START}, "task_id: is missing"),
        (build_review() | {"type": "task.rated_privately"}, "private_rating: is missing"),
        (build_order() | {"worker_id": None}, "worker_id: is missing"),
    ],
)
def test_a_part_without_a_required_field_is_rejected(event, message):
    assert [*map(str, DECODER.decode([build_record(event)]).rejections.values())] == [message]
