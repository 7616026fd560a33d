"""The changes that each event type publishes, and the values that it stores."""

import json
import random

import numpy as np
import pytest

from renown_streams import Reputations
from renown_streams.engine.apply import apply_batch
from renown_streams.events.batch import Batch
from renown_streams.ledger.format.heads import LAYOUT
from renown_streams.ledger.precedence import MAX_HISTORY_LENGTH
from renown_streams.native.byte_column import ByteColumn
from renown_streams.store.metadata import StoreMetadata
from renown_streams.store.shard_metadata import CHECKPOINT_PREFIX, EPOCH_KEY
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    apply_events,
    build_dated_void,
    build_erasure,
    build_restore,
    build_task,
    build_void,
    compute_replayed_scores,
    create_store_metadata,
    generate_tasks,
    parse_changes,
    publish_pending_changes,
)


def apply_and_get_causes(metadata, *events):
    return [change and change["cause"] for change in parse_changes(apply_events(metadata, events))]


def read_values(metadata):
    [(keys, values)] = metadata.store.scan(0, b"")
    return dict(zip(keys.tolist(), values, strict=True))


def test_each_correction_is_published_with_its_cause():
    metadata = create_store_metadata()
    assert apply_and_get_causes(metadata, build_task()) == ["completed"]
    assert apply_and_get_causes(metadata, build_task()) == []
    assert apply_and_get_causes(metadata, build_task(rating=2, revision=1)) == ["amended"]
    assert apply_and_get_causes(metadata, build_task(rating=5)) == []
    assert apply_and_get_causes(metadata, build_task(rating=None, revision=2)) == ["amended"]
    assert apply_and_get_causes(metadata, build_task(rating=3, revision=3), build_void()) == [
        "amended",
        "voided",
    ]
    assert apply_and_get_causes(metadata, build_task(revision=99), build_void()) == []
    assert apply_and_get_causes(metadata, build_erasure()) == ["erased", None]
    assert apply_and_get_causes(metadata, build_erasure(), build_task(task_id="later", day=9)) == []


def test_an_unrated_task_and_an_early_void_change_no_score_and_only_the_void_is_published():
    metadata = create_store_metadata()
    result = apply_events(metadata, [build_task(rating=None), build_void(task_id="early")])
    assert +result.outcomes == {"unrated": 1, "applied": 1}
    [change] = parse_changes(result)
    assert (change["cause"], change["at"], change["tasks"]) == ("voided", None, 0)
    assert apply_and_get_causes(metadata, build_task(task_id="early")) == []
    assert read_stored_scores(metadata) == {}


def test_a_void_with_a_revision_is_superseded_by_a_higher_revision():
    assert compute_replayed_scores([build_task(revision=1), build_void(revision=1)]) == {}
    assert compute_replayed_scores(
        [build_void(revision=1), build_task(revision=2)]
    ) == compute_replayed_scores([build_task()])


def test_corrections_in_one_batch_each_carry_their_own_score():
    events = generate_tasks(30, workers=1)
    metadata = create_store_metadata()
    apply_events(metadata, events)
    changes = parse_changes(
        apply_events(metadata, [build_void("w0", "t28"), build_void("w0", "t29")])
    )
    without_one = events[:28] + events[29:]
    expected = [
        compute_replayed_scores(without_one)["w0"][0],
        compute_replayed_scores(events[:28])["w0"][0],
    ]
    assert [change["score"] for change in changes] == expected
    assert [change["tasks"] for change in changes] == [29, 28]


def test_backfills_leave_one_rebuilt_change_that_comes_before_the_next_live_one():
    metadata = create_store_metadata()
    [first] = parse_changes(apply_events(metadata, [build_task()]))
    for number in (1, 2):
        assert not apply_events(
            metadata, [build_task(task_id=number, rating=1, day=-number)], False
        ).messages
    rebuilt, live = parse_changes(apply_events(metadata, [build_task(task_id="new", day=1)]))
    assert (rebuilt["cause"], rebuilt["version"], rebuilt["tasks"]) == ("rebuilt", 2, 3)
    assert (rebuilt["previous"], live["previous"]) == (first["score"], rebuilt["score"])
    assert not apply_batch(
        metadata, Batch.from_worker_ids(ByteColumn.from_bytes([b"w"])), publish=True
    ).messages


@pytest.mark.parametrize("publish", [True, False])
def test_erasure_leaves_only_a_hash_and_a_version(tmp_path, publish):
    metadata = create_store_metadata(tmp_path / "store.db")
    private = [event | {"worker_id": "alice-77", "text": "secret"} for event in generate_tasks(600)]
    apply_events(metadata, private)
    apply_events(metadata, [build_dated_void("alice-77", "t1", reason="secret", actor="secret")])
    changes = parse_changes(apply_events(metadata, [build_erasure("alice-77")], publish))
    [change, tombstone] = changes + publish_pending_changes(metadata)
    assert (change["version"], change["score"], tombstone) == (602, None, None)
    metadata.store.clear_outbox(0, metadata.store.list_outbox(0))
    [head] = [value for key, value in read_values(metadata).items() if not key.startswith(b"m:")]
    fixed = np.frombuffer(head, LAYOUT)[0]
    nonzero_fields = {name for name in LAYOUT.names if np.any(fixed[name])}
    assert nonzero_fields == {"stamp", "checksum", "format", "erased", "version"}
    for file in tmp_path.iterdir():
        assert b"alice" not in file.read_bytes() and b"secret" not in file.read_bytes()


def test_a_store_without_updaters_keeps_no_erased_id_and_publishes_on_the_next_event():
    metadata = create_store_metadata()
    apply_events(metadata, [build_task("alice-77"), build_erasure("alice-77")], publish=False)
    assert metadata.store.list_outbox(0) == publish_pending_changes(metadata) == []
    assert not any(b"alice" in value for value in read_values(metadata).values())
    assert apply_and_get_causes(metadata, build_task("alice-77")) == ["erased", None]
    assert apply_and_get_causes(metadata, build_erasure("alice-77")) == []


@pytest.mark.parametrize("with_its_task", [True, False])
@pytest.mark.parametrize(
    ("withdrawal", "cause"),
    [
        (build_erasure(), "erased"),
        (build_void(), "voided"),
        (build_dated_void(), "voided"),
        (build_task(rating=None, revision=1), "rebuilt"),
    ],
)
def test_a_backfilled_withdrawal_is_published_although_the_store_has_no_version(
    withdrawal, cause, with_its_task
):
    """The store may have lost writes, so consumers may hold a score that it has no record of."""
    metadata = create_store_metadata()
    metadata.update_metadata(raised_values={CHECKPOINT_PREFIX + "t:0": 0})
    metadata = StoreMetadata.read(metadata.store)
    apply_events(metadata, [build_task()] * with_its_task + [withdrawal], False)
    metadata.update_metadata(set_values={EPOCH_KEY: "2"})
    change, *tombstones = publish_pending_changes(metadata)
    assert [change[name] for name in ("cause", "epoch", "version", "tasks")] == [cause, 2, 1, 0]
    assert tombstones == [None] * (cause == "erased") and publish_pending_changes(metadata) == []


def test_a_restore_undoes_a_dated_void_exactly_and_an_amendment_waits_for_it():
    events = generate_tasks(30, workers=1)
    metadata = create_store_metadata()
    apply_events(metadata, events)
    assert apply_and_get_causes(metadata, build_dated_void("w0", "t3")) == ["voided"]
    assert read_stored_scores(metadata) == compute_replayed_scores(events[:3] + events[4:])
    [change] = parse_changes(apply_events(metadata, [build_restore("w0", "t3")]))
    assert (change["cause"], change["task_id"], change["tasks"]) == ("restored", "t3", 30)
    assert read_stored_scores(metadata) == compute_replayed_scores(events)
    assert (
        apply_and_get_causes(metadata, build_dated_void("w0", "t3"), build_restore("w0", "t3"))
        == []
    )
    assert apply_and_get_causes(metadata, build_dated_void("w0", "t3", day=51)) == [
        "voided"
    ]  # a tie
    amended = events[3] | {"rating": 2, "revision": 9}
    assert apply_and_get_causes(metadata, amended) == []
    assert apply_and_get_causes(metadata, build_restore("w0", "t3", day=52)) == ["restored"]
    assert read_stored_scores(metadata) == compute_replayed_scores([*events, amended])


def test_a_restore_does_not_undo_a_void_without_a_time():
    assert compute_replayed_scores([build_task(), build_void(), build_restore()]) == {}


def test_a_task_keeps_its_latest_versions_in_any_order_and_unused_chunks_are_deleted():
    long = build_task(text="secret " * 2000)
    short = [build_task(revision=n + 1) for n in range(MAX_HISTORY_LENGTH + 20)]
    random.Random(0).shuffle(short)
    metadata = create_store_metadata()
    for events in ([long], short[:70], short[70:], [long]):
        apply_events(metadata, events)
    exported = [json.loads(line) for line in Reputations(metadata.store).export("w").splitlines()]
    assert [event["revision"] for event in exported] == list(range(21, MAX_HISTORY_LENGTH + 21))
    assert not any(b"secret" in value for value in read_values(metadata).values())


def test_an_in_order_update_has_bounded_io_for_a_long_ledger(monkeypatch):
    metadata = create_store_metadata()
    transferred = []
    apply_events(metadata, generate_tasks(19_999, workers=1), publish=False)
    apply_events(
        metadata, generate_tasks(1, workers=1, first=19_999)
    )  # which also publishes the backfill
    read, commit = metadata.store.read, metadata.store.commit

    def record_read(*arguments):
        results = read(*arguments)
        transferred.extend(results[0][1])
        return results

    def record_commit(commits):
        transferred.extend(commits[0].values.to_bytes_list())
        return commit(commits)

    monkeypatch.setattr(metadata.store, "read", record_read)
    monkeypatch.setattr(metadata.store, "commit", record_commit)
    apply_events(metadata, generate_tasks(1, workers=1, first=20_000))
    assert 4 <= len(transferred) <= 5 and sum(map(len, transferred)) < 8000
