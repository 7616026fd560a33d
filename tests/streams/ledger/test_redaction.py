"""An employer's or a text's erasure, at any position among the events, moves no score."""

import json
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_models.scale import RatingScales
from renown_streams import Reputations
from renown_streams.engine import replay
from renown_streams.engine.datasets.log_history import resolve_log, resolve_log_in_parts
from renown_streams.engine.redaction_sweep import needs_redaction_sweep, sweep_redactions
from renown_streams.events.redactions import NO_REDACTIONS
from renown_streams.ingest.log_reader import EventChunk
from renown_streams.ingest.spool import Spool
from renown_streams.ledger.tables import build_task_history
from renown_streams.store.metadata import StoreChangedError, StoreMetadata
from scripts.harness.stored_scores import read_stored_bytes, read_stored_scores
from tests.streams.examples import (
    SCALE,
    apply_events,
    build_employer_erasure,
    build_order,
    build_review,
    build_task,
    build_text_erasure,
    build_void,
    compute_replayed_scores,
    create_store_metadata,
    decode_events,
    generate_tasks,
    parse_changes,
)
from tests.streams.ledger.test_order_independence import score_history

# A pseudonym sorts between the first two, and is shorter than the third.
EMPLOYERS = ["ann", "zoe", "a-very-long-employer-id-of-a-company", None]
ERASED = ["ann", "zoe"]


def generate_event(rng):
    """Few distinct values, so that many versions differ only in their employer or their text."""
    worker, task_id = rng.choice("ab"), f"t{rng.randrange(5)}"
    employer = rng.choice(EMPLOYERS)
    text = rng.choice(
        [None, f"text of {employer} on {task_id}", f"more of {employer} on {task_id}"]
    )
    rating = rng.choice([1, 5, 5, 5])
    fields = {"employer_id": employer, "record_order": rng.choice([None, None, None, 1, 2, 3])}
    fields |= rng.choice([{}, {}, {}, {"revision": 1, "log_position": rng.choice("ab")}])
    kinds = [
        build_task(worker, task_id, rating, text=text, **fields),
        build_order(worker, task_id, **fields),
        build_review(task_id, rating, text=text, **fields),
        build_void(worker, task_id, revision=0),
    ]
    return rng.choices(kinds, [12, 3, 3, 0.3])[0]


def complete_sweep(metadata):
    if needs_redaction_sweep(metadata.shards):
        all(sweep_redactions(metadata))


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 12), st.booleans())
def test_erasure_at_any_position_gives_the_scores_of_the_events_without_it(seed, size, publish):
    rng = random.Random(seed)
    events = [generate_event(rng) for _ in range(rng.randint(10, 50))]
    erasures = [*map(build_employer_erasure, ERASED), build_text_erasure("a", "t0")]
    sent = events + rng.sample(events, len(events) // 3) + erasures
    rng.shuffle(sent)
    metadata = create_store_metadata()
    published = {}
    for first in range(0, len(sent), size):
        changes = parse_changes(apply_events(metadata, sent[first : first + size], publish))
        published |= {change["worker_id"]: change["score"] for change in changes}
        if rng.random() < 0.3:
            complete_sweep(metadata)
    complete_sweep(metadata)
    expected = compute_replayed_scores(events)
    assert read_stored_scores(metadata) == expected
    assert not publish or all(published[worker] == expected[worker][0] for worker in expected)
    stored = read_stored_bytes(metadata.store)
    assert not re.search(b"of ann|of zoe|t[0-9](ann|zoe)", stored)
    exported = [json.loads(line) for line in Reputations(metadata.store).export("a").splitlines()]
    assert not any("text" in event for event in exported if event["task_id"] == "t0")

    chunks = [EventChunk(decode_events(sent), [], 1, np.arange(len(sent)))]
    tasks = resolve_log(chunks).tasks
    assert score_history(build_task_history(tasks, RatingScales(SCALE))) == expected
    parts = resolve_log_in_parts(chunks, lambda _: None)
    records = [record for part in parts for record in part.tasks.to_records()]
    assert sorted(map(str, records)) == sorted(map(str, tasks.to_records()))
    assert not re.search("ann|zoe", str(records))


def test_versions_that_differ_only_in_an_erased_text_stay_two():
    versions = [(5, "first"), (1, "first"), (5, "second")]
    events = [
        build_task(rating=rating, text=text, employer_id="ann", record_order=order)
        for order, (rating, text) in enumerate(versions)
    ]
    metadata = create_store_metadata()
    apply_events(metadata, [build_employer_erasure("ann"), *events])
    assert read_stored_scores(metadata) == compute_replayed_scores([build_task(rating=5)])


def test_task_whose_versions_differ_only_in_the_employer_has_no_known_employer():
    metadata = create_store_metadata()
    apply_events(metadata, [build_task(employer_id=name) for name in ERASED])
    assert [task.employer_id for task in Reputations(metadata.store).explain("w").effects] == [None]


def test_sweep_publishes_nothing_and_leaves_the_state_of_a_redacted_log():
    events = [event | {"text": f"by {event['employer_id']}."} for event in generate_tasks(900, 3)]
    swept, redacted = create_store_metadata(), create_store_metadata()
    apply_events(swept, events)
    apply_events(swept, [build_employer_erasure("e7")])
    complete_sweep(swept)
    redacted.add_redactions(swept.redactions.keys)
    apply_events(redacted, events)
    heads = [
        Reputations(m.store)._load_workers(["w0", "w1", "w2"])[1].heads for m in (swept, redacted)
    ]
    assert heads[0].state.to_bytes_list() == heads[1].state.to_bytes_list()
    assert heads[0].fixed["version"].sum() == 900 and not heads[0].fixed["pending"].any()
    stored = read_stored_bytes(swept.store)
    assert b"by e7." not in stored and b"by e8." in stored
    assert not parse_changes(apply_events(swept, events))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (0, 2, 1)])
def test_review_that_names_no_employer_loses_its_text_with_the_employer_of_its_order(order):
    steps = [
        [build_order("a", employer_id="ann"), build_order("b")],
        [build_review(text="a secret"), build_review("u", text="an opinion")],
        [build_employer_erasure("ann")],
    ]
    metadata = create_store_metadata()
    for index in order:
        apply_events(metadata, steps[index])
        complete_sweep(metadata)
    stored = read_stored_bytes(metadata.store)
    assert b"a secret" not in stored and b"an opinion" in stored


def test_text_erasure_spares_another_worker_with_the_same_task_id():
    metadata = create_store_metadata()
    events = [build_task(worker, text=f"about {worker}") for worker in "ab"]
    apply_events(metadata, [build_text_erasure("a", "t"), *events])
    assert re.findall(b"about .", read_stored_bytes(metadata.store)) == [b"about b"]


def test_two_pseudonyms_of_one_employer_become_one():
    events = [build_task(task_id=f"t{n}", day=n, rating=5, employer_id="ann") for n in range(6)]
    first, second = create_store_metadata(), create_store_metadata()
    apply_events(first, [build_employer_erasure("ann"), *events[:3]])
    apply_events(second, [build_employer_erasure("ann"), *events[2:]])
    first.add_redactions(second.redactions.keys)
    apply_events(first, list(map(json.loads, Reputations(second.store).export("w").splitlines())))
    complete_sweep(first)
    assert read_stored_scores(first) == compute_replayed_scores(events)
    assert len(set(re.findall(b"erased-[0-9a-f]{16}", read_stored_bytes(first.store)))) == 1


def test_writer_with_an_older_set_cannot_commit():
    metadata = create_store_metadata()
    older = StoreMetadata.read(metadata.store)
    apply_events(metadata, [build_employer_erasure("ann")])
    with pytest.raises(StoreChangedError):
        apply_events(older, [build_task(employer_id="ann")])


def test_replay_continues_through_any_number_of_concurrent_erasures(monkeypatch):
    monkeypatch.setattr("renown_streams.events.batch.MAX_BATCH_BYTES", 1000)
    monkeypatch.setattr(replay, "MAX_ATTEMPTS", 1)
    monkeypatch.setattr(replay, "THREADS", 1)
    events = [event | {"text": f"by {event['employer_id']}."} for event in generate_tasks(200)]
    metadata = create_store_metadata()
    spool = Spool()
    spool.add(decode_events(events))
    erased = []

    def erase_next_employer(_):
        erased.append(f"e{len(erased)}")
        erasure = decode_events([build_employer_erasure(erased[-1])])
        StoreMetadata.read(metadata.store).add_redactions(
            NO_REDACTIONS.create_missing_keys(erasure)
        )

    replay.replay_spool(metadata, spool, "log", erase_next_employer)
    complete_sweep(StoreMetadata.read(metadata.store))
    assert len(erased) > 5 and read_stored_scores(metadata) == compute_replayed_scores(events)
    assert not re.search(f"by ({'|'.join(erased)})[.]".encode(), read_stored_bytes(metadata.store))
