"""Which of a task's versions counts when revisions do not say, and what is reported."""

import itertools
import json
import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from renown_models.arrays import Blobs
from renown_models.task_order import compute_time_order
from renown_streams import Reputations
from renown_streams.engine.apply import apply_batch
from renown_streams.events.batch import Batch
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    DECODER,
    NOW_MS,
    apply_events,
    build_record,
    build_task,
    build_void,
    compute_replayed_scores,
    create_store_metadata,
    parse_changes,
)


def apply_records(metadata, records):
    return apply_batch(metadata, Batch.from_events(DECODER.decode(records).events), publish=True)


def list_ratings(metadata):
    [task] = Reputations(metadata.store).explain("w").corrections
    return [step.rating for step in task.steps]


@pytest.mark.parametrize("interval_ms", [0, 1000])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_version_that_first_appeared_later_on_a_topic_counts(order, interval_ms):
    records = [
        build_record(build_task(rating=rating), NOW_MS + offset * interval_ms, offset=offset)
        for offset, rating in enumerate([5, 1, 5])
    ]
    metadata = create_store_metadata()
    changes = [
        c for index in order for c in parse_changes(apply_records(metadata, [records[index]]))
    ]
    expected = compute_replayed_scores([build_task(rating=1)])
    assert read_stored_scores(metadata) == expected
    assert changes[-1]["score"] == expected["w"][0]
    assert list_ratings(metadata) == [5, 1]


def test_a_backfill_that_overlaps_the_topic_and_an_export_keep_its_order():
    metadata = create_store_metadata()
    records = [build_record(build_task(rating=r), offset=i) for i, r in enumerate([5, 1])]
    apply_records(metadata, records)
    for rating in (1, 5):
        assert not apply_events(metadata, [build_task(rating=rating)]).version_conflicts
    exported = [json.loads(line) for line in Reputations(metadata.store).export("w").splitlines()]
    expected = compute_replayed_scores([build_task(rating=1)])
    assert read_stored_scores(metadata) == compute_replayed_scores(exported[::-1]) == expected
    [conflict] = apply_events(metadata, [build_task(rating=3)]).version_conflicts
    assert conflict.rejection and read_stored_scores(metadata) == expected


def test_a_later_version_without_a_rating_does_not_remove_one():
    metadata = create_store_metadata()
    records = [build_record(build_task(rating=r), offset=i) for i, r in enumerate([5, None])]
    assert not apply_records(metadata, records).version_conflicts
    assert read_stored_scores(metadata) == compute_replayed_scores([build_task(rating=5)])


def build_change(number, rating=4):
    return build_task(rating=rating, revision=2**60 + number, log_position=f"{number:04}")


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_snapshots_add_no_version_and_publish_nothing(batch_size):
    ratings = [5] * 120 + [1] * 120 + [5] * 120
    events = [build_change(number, rating) for number, rating in enumerate(ratings)]
    metadata = create_store_metadata()
    changes = []
    for batch in itertools.batched(events * 2, batch_size, strict=False):
        changes += parse_changes(apply_events(metadata, batch))
    assert [change["cause"] for change in changes] == ["completed", "amended", "amended"]
    assert list_ratings(metadata) == [5, 1, 5]
    assert len(Reputations(metadata.store).export("w").splitlines()) == 3


def test_a_snapshot_outranks_an_earlier_change_that_arrives_after_it():
    rng = random.Random(0)
    events = [build_change(1, 5), build_change(2, 1), build_change(3, 5), build_change(4, 5)]
    for _ in range(24):
        metadata = create_store_metadata()
        for event in rng.sample(events, len(events)):
            apply_events(metadata, [event])
        assert read_stored_scores(metadata) == compute_replayed_scores([build_task(rating=5)])


def test_a_row_that_is_deleted_and_inserted_unchanged_in_one_batch_is_published():
    metadata = create_store_metadata()
    apply_events(metadata, [build_change(1)])
    events = [build_void(revision=2**60 + 2, log_position="0002"), build_change(3)]
    assert [c["tasks"] for c in parse_changes(apply_events(metadata, events))] == [1]


@pytest.mark.parametrize(
    ("first", "second", "expected", "is_rejected"),
    [
        ({"rating": 5}, {"rating": 1}, "differ in rating, and nothing orders them", True),
        ({"amount": 300}, {"amount": 20}, "differ in amount, and nothing", False),
        (
            {"category": "a", "hours": 1},
            {"category": "b", "hours": 2},
            "in category, hours,",
            False,
        ),
        (
            {"rating": None, "category": "plumbing", "amount": 400},
            {"day": 3},
            "lacks category, amount: to add a review to an order, send them as task.described",
            False,
        ),
        ({"rating": None, "skills": ["sql"]}, {"revision": 1}, "lacks skills: to add", False),
        (build_change(7), {"rating": 1, "revision": 1}, f"is not above {2**60 + 7}", True),
    ],
)
def test_a_conflict_names_the_fields_and_the_remedy(first, second, expected, is_rejected):
    metadata = create_store_metadata()
    apply_events(metadata, [build_task(**first)])
    result = apply_events(metadata, [build_task(**second)])
    [conflict] = result.version_conflicts
    assert str(conflict).startswith("task 't' of worker 'w' ") and expected in str(conflict)
    assert (bool(conflict.rejection), result.outcomes.total()) == (is_rejected, not is_rejected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"category": "more fields are mapped", "private_rating": 3}),
        ({"rating": None, "amount": 5}, {"amount": 5, "day": 2}),
        ({"amount": 5}, {"rating": 1, "revision": 1}),
        (build_change(7), {"rating": 1}),
        (build_change(7), {"rating": 1, "revision": 2**60 + 8}),
    ],
)
def test_versions_that_lose_nothing_or_are_ordered_are_no_conflict(first, second):
    metadata = create_store_metadata()
    apply_events(metadata, [build_task(**first)])
    assert not apply_events(metadata, [build_task(**second)]).version_conflicts


def get_natural_key(task_id):
    runs = re.findall(r"\d+|\D", task_id)
    values = [("0", int(run)) if run.isdigit() else (run, 0) for run in runs]
    return values, [-len(run) for run in runs]


@given(st.lists(st.tuples(st.integers(0, 1), st.text("0019a-", max_size=5)), max_size=40))
def test_ties_in_time_are_ordered_by_id_with_digits_in_numeric_order(tasks):
    times = np.array([time for time, _ in tasks], np.int64)
    order = compute_time_order(times, Blobs.from_texts([task_id for _, task_id in tasks]))
    expected = sorted(tasks, key=lambda task: (task[0], get_natural_key(task[1])))
    assert [tasks[row] for row in order] == expected


@pytest.mark.parametrize("batch_size", [1, 10])
def test_a_day_of_tasks_scores_alike_whatever_their_first_id(batch_size):
    scores = set()
    for first_id in (10, 95, 5):
        events = [
            build_task(task_id=f"o{first_id + i}", rating=5 if i < 5 else 1) for i in range(10)
        ]
        metadata = create_store_metadata()
        for batch in itertools.batched(events, batch_size, strict=True):
            apply_events(metadata, batch)
        scores.add(read_stored_scores(metadata)["w"])
    assert len(scores) == 1
