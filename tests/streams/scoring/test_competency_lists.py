"""An index built from the changes topic stays within a hundredth of the scale of the store."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_streams.queries.score_table import build_competency_table
from renown_streams.store.metadata import StoreMetadata
from renown_streams.store.shard_metadata import EPOCH_KEY
from tests.models.logs import fit_variant
from tests.streams.examples import (
    apply_events,
    build_dated_void,
    build_restore,
    build_task,
    create_store_metadata,
    parse_changes,
    publish_pending_changes,
)

MAX_DIFFERENCE = 0.04  # a hundredth of the scale 1:5


def generate_events(rng, categories, count):
    """Return tasks in runs of good and bad ratings, some late, amended, voided or restored."""
    events = []
    for number in range(count):
        worker = f"w{rng.randrange(2)}"
        is_bad_run = number // 12 % 3 == 2
        competencies = {
            "category": rng.choice(categories),
            "skills": [f"s{rng.randrange(40)}", "usual"],
        }
        rating = rng.choice([1, 2] if is_bad_run else [4, 5, 5])
        events.append(
            build_task(worker, number, rating, number - 30 * (rng.random() < 0.05), **competencies)
        )
        if rng.random() < 0.05:
            original = rng.choice([event for event in events if "rating" in event])
            ids = (original["worker_id"], original["task_id"])
            events.append(
                rng.choice(
                    [
                        original | competencies | {"revision": number + 1},
                        build_dated_void(*ids),
                        build_restore(*ids),
                    ]
                )
            )
    return events


def update_index(index, changes):
    for change in changes:
        index |= {
            (change["worker_id"], key): score for key, score in change["competencies"].items()
        }


def assert_index_is_current(index, metadata, kinds=("category", "skill")):
    for worker, kind, name, score, *_ in build_competency_table(metadata).rows():
        if kind in kinds:
            key = f"category:{name}" if kind == "category" else name
            assert abs(index[worker, key] - score) < MAX_DIFFERENCE


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(["joint", "lds"]), st.sampled_from([1, 7, 50]))
def test_an_index_of_changes_follows_every_competency(seed, kind, batch_size):
    rng = random.Random(seed)
    model = fit_variant(kind)
    metadata = create_store_metadata(model=model)
    events = generate_events(rng, model.categories[:4], 100)
    index = {}
    for start in range(0, len(events), batch_size):
        is_backfill = rng.random() < 0.1
        result = apply_events(metadata, events[start : start + batch_size], publish=not is_backfill)
        update_index(
            index, publish_pending_changes(metadata) if is_backfill else parse_changes(result)
        )
        assert_index_is_current(index, metadata, ("category", "skill")[: 1 + (kind == "joint")])


def test_a_change_lists_its_tasks_competencies_first_and_omits_what_has_not_moved():
    metadata = create_store_metadata()
    apply_events(metadata, [build_task("w", "first", 5, 0, skills=["sql"])])
    apply_events(
        metadata,
        [build_task("w", n, 5, n + 1, category="code", skills=["python"]) for n in range(200)],
    )
    events = [
        build_task("w", f"z{n}", n, 301 - n / 10, category="code", skills=["python"])
        for n in (5, 1)
    ]
    after_high_rating, after_low_rating = (
        list(change["competencies"]) for change in parse_changes(apply_events(metadata, events))
    )
    assert (after_high_rating, after_low_rating) == (
        ["category:code", "python"],
        ["category:code", "python", "sql"],
    )


def test_the_first_change_of_an_epoch_lists_every_competency():
    metadata = create_store_metadata()
    apply_events(
        metadata, [build_task("w", n, 5, n, skills=["python" if n else "sql"]) for n in range(200)]
    )
    metadata.update_metadata(set_values={EPOCH_KEY: "2"})
    metadata = StoreMetadata.read(metadata.store)
    for day, expected in ((300, {"python", "sql"}), (301, {"python"})):
        [change] = parse_changes(
            apply_events(metadata, [build_task("w", day, 5, day, skills=["python"])])
        )
        assert change["competencies"].keys() == expected


@pytest.mark.parametrize("name", ["s", '"' * 200])
def test_the_list_has_a_limit_so_that_a_change_fits_in_a_record(name):
    metadata = create_store_metadata()
    apply_events(
        metadata,
        [
            build_task("w", n, 5, n, skills=[f"{name}{n}-{k}" for k in range(100)])
            for n in range(50)
        ],
    )
    [line] = apply_events(metadata, [build_dated_void("w", 0)]).messages[0].values.to_bytes_list()
    assert 50_000 < len(line) < 500_000
