"""Corrections and private ratings are visible to staff, and hidden from workers."""

import json
import random
from dataclasses import replace

import pytest

from renown_models.errors import RenownError
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales, Scale
from renown_streams import Reputations
from renown_streams.events.fields import EVENT_TYPES, FIELDS
from renown_streams.ingest.decoder import Decoder
from renown_streams.queries.text_output import format_result
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    DECODER,
    PRIVATE_SCALE,
    SCALE,
    START,
    apply_events,
    build_dated_void,
    build_record,
    build_restore,
    build_task,
    build_void,
    compute_replayed_scores,
    create_store_metadata,
    generate_tasks,
    parse_changes,
)

MODEL = create_built_in_model(RatingScales(SCALE, PRIVATE_SCALE))
AUDIT_FIELDS = {"reason": "SECRET-reason", "actor": "SECRET-actor"}
SECRETS = ("SECRET", "7.3125")


def build_events(get_private_rating):
    """Return every kind of correction, and a task with only a private rating."""
    rated = [
        event
        | {
            "employer_id": f"SECRET-{n % 4}",
            "private_rating": get_private_rating(),
            "text": "SECRET",
        }
        for n, event in enumerate(generate_tasks(12, workers=1))
    ]
    return [
        *rated,
        rated[2] | AUDIT_FIELDS | {"revision": 1, "rating": 2, "decided_at": START + 10**6},
        build_dated_void("w0", "t2", **AUDIT_FIELDS),
        build_restore("w0", "t2", **AUDIT_FIELDS),
        build_dated_void("w0", "t5", **AUDIT_FIELDS),
        build_void("w0", "t7"),
        rated[9] | {"revision": 5},
        build_task(
            "w0", "private-only", None, 1, private_rating=get_private_rating(), hiring_rate=0.25
        ),
    ]


def build_store(events):
    metadata = create_store_metadata(model=MODEL)
    changes = parse_changes(apply_events(metadata, events))
    return Reputations(metadata.store), changes


def test_worker_view_and_changes_omit_private_values_and_audit_fields():
    reputations, changes = build_store(build_events(lambda: 7.3125))
    worker_view = reputations.explain_for_worker("w0")
    staff = reputations.explain("w0")
    output = worker_view.model_dump_json() + format_result(worker_view, SCALE)
    for secret in SECRETS:
        assert secret in staff.model_dump_json() and secret in format_result(staff, SCALE)
        assert secret not in output + json.dumps(changes)
    assert "private-only" not in output and worker_view.score == staff.score == changes[-1]["score"]
    assert "One more rating has been withdrawn" in output


def test_private_ratings_change_the_score_but_not_per_task_statements():
    rng = random.Random(0)
    low, mixed, high = (
        build_store(build_events(get_rating))[0].explain_for_worker("w0")
        for get_rating in (lambda: 1, lambda: rng.randint(0, 10), lambda: 10)
    )
    assert low.score < high.score
    for worker_view in (low, mixed):
        assert worker_view.ratings_that_matter == high.ratings_that_matter != []
        assert get_public_sentences(worker_view) == get_public_sentences(high)


def get_public_sentences(worker_view):
    """Return the sentences that depend on neither the score nor its private component."""
    return [s for s in worker_view.coded_sentences[1:-1] if s.code not in ("private", "remainder")]


def test_worker_explanation_predicts_voids_and_the_next_rating():
    events = generate_tasks(30, workers=1)
    worker_view = build_store(events)[0].explain_for_worker("w0")
    for rating in worker_view.ratings_that_matter:
        without = compute_replayed_scores([*events, build_void("w0", rating.task_id)], MODEL)["w0"][
            0
        ]
        assert (without > worker_view.score) == (rating.direction == "lowers")
    after = compute_replayed_scores([*events, build_task("w0", "z", 5, 0.29)], MODEL)["w0"][0]
    assert worker_view.sentences[-1].endswith(f"about {after:.2f}.") and after >= worker_view.score
    assert "no public ratings" in " ".join(build_store([])[0].explain_for_worker("w").sentences)


def test_staff_see_corrections_and_the_export_round_trips():
    reputations, _ = build_store(build_events(lambda: 3))
    explanation = reputations.explain("w0")
    export = reputations.export("w0")
    steps = {c.task_id: (c.status, [s.action for s in c.steps]) for c in explanation.corrections}
    assert steps == {
        "t2": ("counts", ["completed", "amended", "voided", "restored"]),
        "t5": ("voided", ["completed", "voided"]),
        "t7": ("voided", ["completed", "voided"]),
    }
    replayed, _ = build_store([json.loads(line) for line in reversed(export.splitlines())])
    assert (replayed.export("w0"), replayed.explain("w0")) == (export, explanation)
    assert explanation.tasks == 11 and explanation.effects[0].rating is None
    gap = sum(part.effect for part in explanation.gap)
    assert gap == pytest.approx(explanation.score - explanation.average, abs=1e-5)


def test_tasks_are_sorted_by_cost_and_searched():
    events = generate_tasks(40, workers=1)
    reputations, _ = build_store(events)
    without = {
        e["task_id"]: compute_replayed_scores([*events, build_void("w0", e["task_id"])], MODEL)
        for e in events
    }
    expected = sorted((scores["w0"][0] for scores in without.values()), reverse=True)
    costliest = reputations.explain("w0", order="costliest", limit=40)
    best = reputations.explain("w0", order="best", limit=40)
    assert [effect.without for effect in costliest.effects] == expected
    assert best.effects == costliest.effects[::-1] and best.costliest == costliest.effects[0]
    search_result = reputations.explain("w0", search=" SEO", limit=2)
    expected_ids = [event["task_id"] for event in reversed(events) if "seo" in event["skills"]]
    assert [effect.task_id for effect in search_result.effects] == expected_ids[:2]
    assert search_result.matching == len(expected_ids)


@pytest.mark.parametrize("name", [name for name, field in FIELDS.items() if field.tag])
def test_each_tagged_field_is_stored_and_exported(name):
    values = {"number": 0.0, "time": "2024-01-31T09:30:00.000001Z", "scores": {"é": 2}}
    value = values.get(FIELDS[name].value_type, "é")
    event_type = next(t for t in EVENT_TYPES.values() if name in t.fields)
    event = build_task(type=event_type.name, **{name: value})
    assert json.loads(build_store([event])[0].export("w"))[name] == value
    assert [field.tag for field in FIELDS.values()].count(FIELDS[name].tag) == 1


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (build_task(private_rating=10.5), "private_rating: is outside the scale 0:10"),
        (build_task(hiring_rate=35), "hiring_rate: must be from 0 to 1"),
        (build_void(type="task.restored"), "decided_at: is missing"),
        (build_dated_void(day=10**4), "decided_at: is more than a day ahead"),
        (build_dated_void(reason="x" * 70_000), "reason: is longer than 2,000 bytes"),
    ],
)
def test_rejection_message_omits_the_invalid_value(event, reason):
    decoded = DECODER.decode([build_record(event), build_record(build_task(**AUDIT_FIELDS))])
    assert {index: str(rejection) for index, rejection in decoded.rejections.items()} == {0: reason}
    assert decoded.events.entry.size == 1


def test_private_scale_is_set_once_and_survives_a_model_switch():
    decoded = Decoder(RatingScales(SCALE)).decode([build_record(build_task(private_rating=1))])
    assert "--private-scale" in str(decoded.rejections[0])
    metadata = create_store_metadata()
    events = generate_tasks(20)
    apply_events(metadata, events)
    before = read_stored_scores(metadata)
    metadata = StoreMetadata.open(metadata.store, StoreSeed(private_scale=PRIVATE_SCALE))
    assert read_stored_scores(metadata) == before
    private_events = [build_task("w1", "p", None, 9, private_rating=0)]
    apply_events(metadata, private_events)
    assert (
        read_stored_scores(metadata)
        == compute_replayed_scores(events + private_events, MODEL)
        != before
    )
    other_model = replace(create_built_in_model(RatingScales(SCALE)), details={"other": True})
    assert metadata.switch_model(other_model, []).model.private_scale == PRIVATE_SCALE
    with pytest.raises(RenownError, match="private scale 0:10, and cannot take 1:5"):
        StoreMetadata.open(metadata.store, StoreSeed(private_scale=Scale(1, 5)))
