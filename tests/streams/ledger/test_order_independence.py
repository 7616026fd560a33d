"""For any order and batching, a worker's score is one fold over their current task versions."""

import itertools
import random
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_models.history import History
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales
from renown_streams import Reputations
from renown_streams.engine.datasets.log_history import resolve_log
from renown_streams.engine.redaction_sweep import sweep_redactions
from renown_streams.ingest.log_reader import EventChunk
from renown_streams.ledger.tables import build_task_frame, build_task_history
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    DECODER,
    SCALE,
    SKILLS,
    apply_events,
    build_dated_void,
    build_employer_erasure,
    build_erasure,
    build_record,
    build_restore,
    build_task,
    build_void,
    create_store_metadata,
    generate_tasks,
    parse_changes,
)

MODEL = create_built_in_model(RatingScales(SCALE))


def get_precedence(event):
    is_void = event.get("type") == "task.voided"
    revision = event.get("revision", float("inf") if is_void else 0)
    rating = event.get("rating")
    position = event.get("log_position") or ""
    return (
        revision,
        position,
        is_void,
        rating is not None,
        event.get("completed_at", 0),
        rating or 0,
    )


def compute_expected_scores(events):
    """Score `events` by the documented rules in plain Python, with no ledger and no store."""
    erased = {event["worker_id"] for event in events if event.get("type") == "worker.erased"}
    current_versions = {}
    events = [event for event in events if event["worker_id"] not in erased]
    decisions = [event for event in events if "type" in event and "decided_at" in event]
    for event in sorted((e for e in events if e not in decisions), key=get_precedence):
        current_versions[event["worker_id"], event["task_id"]] = event
    decisions.sort(key=lambda event: (event["decided_at"], event["type"] == "task.voided"))
    for key, kind in {(e["worker_id"], e["task_id"]): e["type"] for e in decisions}.items():
        if kind == "task.voided":
            current_versions.pop(key, None)
    rated = [
        event | {"completed_at": datetime.fromtimestamp(event["completed_at"], UTC)}
        for event in current_versions.values()
        if event.get("rating") is not None
    ]
    if not rated:
        return {}
    types = {"rating": pl.Float64, "skills": pl.List(pl.String), "category": pl.String}
    frame = pl.DataFrame(rated, schema_overrides=types, infer_schema_length=None)
    return score_history(History.from_frame(frame, RatingScales(SCALE)))


def score_history(history):
    estimates = MODEL.score(MODEL.fold(history.tasks, history.worker_start))[:, 0].round(6)
    counts = history.worker_start[1:] - history.worker_start[:-1]
    rows = zip(history.worker_ids, estimates.tolist(), counts.tolist(), strict=True)
    return {worker: (*estimate, count) for worker, estimate, count in rows}


def apply_in_batches(events, rng, max_batch_size, publish=True):
    metadata = create_store_metadata(model=MODEL)
    changes = []
    remaining = list(events)
    while remaining:
        size = rng.randint(1, max_batch_size)
        changes += parse_changes(apply_events(metadata, remaining[:size], publish))
        del remaining[:size]
    return metadata, changes


def export_workers(metadata):
    return [Reputations(metadata.store).export(worker) for worker in "abc"]


def build_completion(worker, task_id, rating, day, revision, position):
    # Other fields follow from these, so that `get_precedence` alone orders any two versions.
    number = int(task_id) + day
    extras = {"category": "ab"[number % 2], "skills": SKILLS[: number % 3]}
    extras |= {"text": "long " * 90 * (number % 4), "employer_id": str(number % 3)}
    return build_task(
        worker, task_id, rating, day, revision=revision, log_position=position, **extras
    )


WORKERS = st.sampled_from("abc")
TASK_IDS = st.integers(0, 6).map(str)
RATINGS = st.sampled_from([1, 2.5, 5, None])
REVISIONS = st.integers(0, 2)
POSITIONS = st.sampled_from([None, "a", "b"])
DAYS = st.integers(0, 4)
COMPLETIONS = st.builds(build_completion, WORKERS, TASK_IDS, RATINGS, DAYS, REVISIONS, POSITIONS)
VOIDS = st.builds(build_void, WORKERS, TASK_IDS) | st.builds(
    build_void, WORKERS, TASK_IDS, revision=REVISIONS, log_position=POSITIONS
)
DECISION_FIELDS = {"reason": st.sampled_from([None, "why"]), "revision": REVISIONS}
DECISIONS = st.one_of(
    st.builds(kind, WORKERS, TASK_IDS, DAYS, **DECISION_FIELDS)
    for kind in (build_dated_void, build_restore)
)


@st.composite
def draw_event(draw):
    return draw(draw(st.sampled_from([*[COMPLETIONS] * 5, VOIDS, DECISIONS, DECISIONS])))


EVENTS = st.lists(draw_event(), min_size=15, max_size=60)


@settings(max_examples=100)
@given(EVENTS, st.booleans(), st.integers(0, 2**32), st.integers(1, 40), st.booleans())
def test_any_order_and_batching_gives_the_scores_of_one_fold(
    events, has_erasure, seed, size, publish
):
    rng = random.Random(seed)
    events = [*events, *[build_erasure("c")] * has_erasure]
    sent = events + rng.sample(events, len(events) // 3)
    rng.shuffle(sent)
    if has_redaction := rng.random() < 0.4:
        sent.insert(rng.randrange(len(sent)), build_employer_erasure("1"))
    metadata, changes = apply_in_batches(sent, rng, size, publish)
    assert read_stored_scores(metadata) == compute_expected_scores(events)
    in_order, _ = apply_in_batches(events, rng, 1000)
    if has_redaction:
        in_order.add_redactions(metadata.redactions.keys)
        for store_metadata in (metadata, in_order):
            all(sweep_redactions(store_metadata))
    assert export_workers(metadata) == export_workers(in_order)
    for worker in "abc" * publish:
        worker_changes = [change for change in changes if change and change["worker_id"] == worker]
        assert [change["version"] for change in worker_changes] == list(
            range(1, len(worker_changes) + 1)
        )
        for before, after in itertools.pairwise(worker_changes):
            assert after["previous"] == before["score"] or after["cause"] == "erased"
        if worker not in read_stored_scores(metadata):
            assert not worker_changes or worker_changes[-1]["tasks"] == 0
        else:
            last = tuple(worker_changes[-1][name] for name in ("score", "low", "high", "tasks"))
            assert last == read_stored_scores(metadata)[worker]


@settings(max_examples=100)
@given(EVENTS, st.booleans(), st.randoms())
def test_fitting_sees_exactly_the_tasks_that_a_store_holds(events, has_erasure, rng):
    events = [build_task("d"), *events, *[build_erasure("c")] * has_erasure]
    sent = events + rng.sample(events, len(events) // 3)
    rng.shuffle(sent)
    decoded = DECODER.decode([build_record(event) for event in sent]).events
    counted, rows, *_ = resolve_log([EventChunk(decoded, [], 1, np.arange(len(sent)))])
    history = build_task_history(counted, RatingScales(SCALE))
    frame = build_task_frame(counted)
    assert score_history(history) == compute_expected_scores(events)
    fields = ("worker_id", "task_id", "rating")
    assert frame[fields].rows() == [tuple(map(sent[row].get, fields)) for row in rows]
    from_frame = History.from_frame(frame, RatingScales(SCALE))
    np.testing.assert_equal(history.tasks, from_frame.tasks)
    assert (list(history.time_rank), history.names) == (
        list(from_frame.time_rank),
        from_frame.names,
    )


def test_all_six_orders_of_three_tasks_with_two_at_one_instant_leave_one_state():
    events = [build_task("w", "a", 1, 0), build_task("w", "b", 5, 1), build_task("w", "c", 3, 1)]
    for order in itertools.permutations(events):
        metadata, _ = apply_in_batches(order, random.Random(0), 1)
        assert read_stored_scores(metadata) == compute_expected_scores(events)


@pytest.mark.parametrize("max_batch_size", [7, 150, 3000])
def test_long_ledgers_accept_duplicates_amendments_and_voids_at_any_depth(max_batch_size):
    rng = random.Random(max_batch_size)
    events = generate_tasks(2500, workers=2)
    for original in rng.sample(events, 60):
        # An amendment that is also the worker's latest task is found only through the index.
        amendment = {"rating": 2, "revision": 1, "completed_at": original["completed_at"] + 10**5}
        extra = rng.choice(
            [original, original | amendment, build_void(original["worker_id"], original["task_id"])]
        )
        events.insert(min(events.index(original) + rng.randrange(-50, 600), len(events)), extra)
    metadata, _ = apply_in_batches(events, rng, max_batch_size)
    assert read_stored_scores(metadata) == compute_expected_scores(events)


def test_versions_that_differ_only_in_text_or_skills_resolve_identically_in_either_order():
    first = build_task(skills=["sql"], text="a")
    second = build_task(skills=["seo"], text="b")
    competency_keys = []
    for order in ([first, second], [second, first]):
        metadata = create_store_metadata()
        apply_events(metadata, order[:1])
        [conflict] = apply_events(metadata, order[1:]).version_conflicts
        assert "differ in text, skills" in conflict.message
        competency_keys.append(
            parse_changes(apply_events(metadata, [build_void()]))[0]["competencies"].keys()
        )
    assert competency_keys[0] == competency_keys[1]
