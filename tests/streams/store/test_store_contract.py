"""The store contract on SQLite, standalone Redis and a three-node cluster."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from renown_models.errors import RenownError
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales, Scale
from renown_models.simulation.marketplace import simulate_market
from renown_streams.engine import commits
from renown_streams.engine.apply import OffsetRange, apply_batch
from renown_streams.engine.model_preview import preview_scores
from renown_streams.engine.replay import recompute_outdated_workers
from renown_streams.ledger.format.checked_values import DamagedStateError
from renown_streams.ledger.format.heads import LAYOUT
from renown_streams.native.byte_column import ByteColumn
from renown_streams.store.base import WRITE_UNIT_DTYPE, Commit
from renown_streams.store.metadata import (
    STORE_FORMAT,
    StoreChangedError,
    StoreMetadata,
    StoreSeed,
    generate_commit_name,
)
from renown_streams.store.shard_metadata import read_shards
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    SCALE,
    apply_events,
    build_task,
    build_void,
    compute_replayed_scores,
    decode_batch,
    generate_tasks,
    parse_changes,
)


@pytest.fixture(scope="module")
def other_model():
    return fit(History.from_frame(simulate_market(600, 40, 1), RatingScales(SCALE)), "binomial")


def read_outbox_changes(store):
    entries = [
        store.read_outbox_entry(s, name)
        for s in range(store.shard_count)
        for name in store.list_outbox(s)
    ]
    return [json.loads(line) for entry in entries for line in entry.splitlines()]


def read_staged_values(store):
    return [page for shard in range(store.shard_count) for page in store.scan(shard, b"+")]


def inject_before_call(monkeypatch, store, method, call_number, callback):
    """Run `callback` just before call `call_number` (from 1) to `method` of `store`."""
    original = getattr(store, method)
    calls = iter(range(1, 10**6))

    def wrapper(*arguments):
        if next(calls) == call_number:
            callback()
        return original(*arguments)

    monkeypatch.setattr(store, method, wrapper)


def read_first_value(store, prefix):
    pages = (
        (shard, *page) for shard in range(store.shard_count) for page in store.scan(shard, prefix)
    )
    shard, keys, values = next(pages)
    return shard, keys[:1], values[0]


def overwrite_value(store, shard, key, old, new):
    unit = np.array(
        [(int.from_bytes(old[:8], "little", signed=True), 1, 0)], WRITE_UNIT_DTYPE
    ).tobytes()
    [result] = store.commit(
        [
            Commit(
                shard,
                generate_commit_name(),
                units=unit,
                keys=key,
                values=ByteColumn.from_bytes([new]),
            )
        ]
    )
    assert not result.conflicts


def test_scores_do_not_depend_on_the_store_or_on_special_characters_in_ids(metadata):
    events = generate_tasks(900, workers=3) + [
        build_task(w) for w in ("a}b{c", "{0}", "0", "*", "名前", "a\0b")
    ]
    for first in range(0, len(events), 100):
        apply_events(metadata, events[first : first + 100])
    assert read_stored_scores(metadata) == compute_replayed_scores(events)


@pytest.fixture(params=[commits.COMMIT_BYTES, 3000], ids=["one commit", "many commits"])
def commit_bytes(request, monkeypatch):
    monkeypatch.setattr(commits, "COMMIT_BYTES", request.param)


@pytest.mark.usefixtures("commit_bytes")
def test_only_the_conflicting_worker_is_retried(metadata, other_writer, monkeypatch):
    events = generate_tasks(60)
    concurrent_events = [build_task("w3", "theirs", 1, -1)]
    inject_before_call(
        monkeypatch,
        metadata.store,
        "commit",
        1,
        lambda: apply_events(other_writer, concurrent_events),
    )
    metadata.update_metadata(raised_values={"offset:t": 0})
    inject_before_call(
        monkeypatch,
        metadata.store,
        "commit",
        1,
        lambda: apply_events(other_writer, [build_task("w4", "x")]),
    )
    result = apply_batch(
        metadata, decode_batch(events), publish=True, spans={"offset:t": OffsetRange(0, 60)}
    )
    assert (result.write_conflict_count, result.outcomes["applied"]) == (1, 60)
    assert read_stored_scores(metadata) == compute_replayed_scores(
        [*events, *concurrent_events, build_task("w4", "x")]
    )
    outbox = read_outbox_changes(metadata.store)
    assert len(outbox) == len({(c["worker_id"], c["version"]) for c in outbox}) == 62
    assert all(change in outbox for change in parse_changes(result))
    assert {shard.get_checkpoint("t") for shard in read_shards(metadata.store)} == {60}
    assert not read_staged_values(metadata.store)


@pytest.mark.usefixtures("commit_bytes")
def test_checkpoint_does_not_advance_while_a_conflict_is_unresolved(
    metadata, other_writer, monkeypatch
):
    def crash():
        raise KeyboardInterrupt

    metadata.update_metadata(raised_values={"offset:t": 0})
    inject_before_call(
        monkeypatch,
        metadata.store,
        "commit",
        1,
        lambda: apply_events(other_writer, [build_task("w3", "x")]),
    )
    inject_before_call(monkeypatch, metadata.store, "commit", 2, crash)
    with pytest.raises(KeyboardInterrupt):
        apply_batch(
            metadata,
            decode_batch(generate_tasks(60)),
            publish=True,
            spans={"offset:t": OffsetRange(0, 60)},
        )
    assert min(shard.get_checkpoint("t") for shard in read_shards(metadata.store)) == 0


def test_batch_that_starts_after_the_checkpoint_is_rejected(metadata):
    metadata.update_metadata(raised_values={"offset:t": 5})
    with pytest.raises(StoreChangedError):
        apply_batch(
            metadata,
            decode_batch([build_task()]),
            publish=True,
            spans={"offset:t": OffsetRange(6, 7)},
        )
    assert read_stored_scores(metadata) == {}
    assert not read_staged_values(metadata.store) and not read_outbox_changes(metadata.store)


def test_a_ledger_rewritten_between_two_reads_is_read_again(metadata, other_writer, monkeypatch):
    events = generate_tasks(200, workers=1)
    voids = [build_void("w0", "t0"), build_void("w0", "t100")]
    apply_events(metadata, events)
    inject_before_call(
        monkeypatch, metadata.store, "read", 2, lambda: apply_events(other_writer, voids[:1])
    )
    apply_events(metadata, voids[1:])
    assert read_stored_scores(metadata) == compute_replayed_scores(events + voids)


@pytest.mark.usefixtures("commit_bytes")
def test_writers_racing_on_the_same_workers_lose_nothing(metadata, other_writer):
    events = generate_tasks(1200, workers=4)

    def write(writer, writer_events):
        for first in range(0, len(writer_events), 20):
            apply_events(writer, writer_events[first : first + 20])

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, (metadata, other_writer), (events[::2], events[1::2])))
    assert read_stored_scores(metadata) == compute_replayed_scores(events)
    assert (
        len({(c["worker_id"], c["version"]) for c in read_outbox_changes(metadata.store)}) == 1200
    )


@pytest.mark.parametrize("prefix", [b"w:", b"l:"])
@pytest.mark.parametrize("damage", [lambda v: v[:-1] + b"\xff", lambda v: v[:50], lambda v: b"?"])
def test_corrupt_value_raises_and_is_not_modified(metadata, prefix, damage):
    apply_events(metadata, generate_tasks(100, workers=1))
    shard, key, value = read_first_value(metadata.store, prefix)
    overwrite_value(metadata.store, shard, key, value, damage(value))
    with pytest.raises(DamagedStateError, match=r"(w:[0-9a-f]{32}|'w0') is damaged"):
        apply_events(metadata, [build_void("w0", "t5")])
    assert metadata.store.read({shard: key}, "")[shard][1] == [damage(value)]


def test_lost_index_page_does_not_duplicate_a_task(metadata):
    events = generate_tasks(300, workers=1)
    apply_events(metadata, events)
    for _ in range(2):
        shard, key, value = read_first_value(metadata.store, b"i:")
        overwrite_value(metadata.store, shard, key, value, b"")
    moved = build_task("w0", "t7", 1, day=99, revision=1)
    apply_events(metadata, [moved])
    assert read_stored_scores(metadata) == compute_replayed_scores([*events, moved])


def test_head_or_store_of_a_newer_format_is_rejected(metadata):
    apply_events(metadata, [build_task()])
    shard, key, value = read_first_value(metadata.store, b"w:")
    offset = LAYOUT.fields["format"][1]
    head_format = int.from_bytes(value[offset : offset + 2], "little") + 1
    body = head_format.to_bytes(2, "little") + value[offset + 2 :]
    newer = value[:8] + ByteColumn.from_bytes([body]).compute_checksums().tobytes() + body
    overwrite_value(metadata.store, shard, key, value, newer)
    with pytest.raises(DamagedStateError, match=f"has format {head_format}: upgrade"):
        apply_events(metadata, [build_task(task_id="next")])
    metadata.update_metadata(set_values={"format": str(STORE_FORMAT + 1)})
    with pytest.raises(RenownError, match=f"has format {STORE_FORMAT + 1}: upgrade"):
        StoreMetadata.read(metadata.store)


def test_the_scale_never_changes_and_a_model_only_seeds(metadata, other_model):
    with pytest.raises(RenownError, match="on the scale 1:5, and cannot take 0:10"):
        StoreMetadata.open(metadata.store, StoreSeed(scale=Scale(0, 10)))
    with pytest.raises(RenownError, match="on the scale 1:5, and cannot take 0:10"):
        metadata.switch_model(create_built_in_model(RatingScales(Scale(0, 10))), [])
    assert StoreMetadata.open(metadata.store, StoreSeed(other_model)).model_id == metadata.model_id


def test_model_switch_is_immediate_and_rejects_writers_of_the_old_model(
    metadata, other_writer, other_model
):
    events = generate_tasks(400)
    apply_events(metadata, events)
    expected = compute_replayed_scores(events, other_model)
    model_preview = preview_scores(metadata, other_model)
    assert dict(zip(model_preview.worker_ids, model_preview.after, strict=True)) == {
        worker: row[0] for worker, row in expected.items()
    }
    switched = metadata.switch_model(other_model, [metadata.model_id])
    assert read_stored_scores(StoreMetadata.read(other_writer.store)) == expected
    with pytest.raises(StoreChangedError):
        apply_events(other_writer, [build_task()])
    assert [recompute_outdated_workers(switched, lambda _: None) for _ in range(2)] == [10, 0]
    assert read_stored_scores(switched) == expected


def test_interrupted_model_switch_is_finished_by_the_next_writer(
    metadata, other_writer, other_model, monkeypatch
):
    monkeypatch.setattr(StoreMetadata, "open", lambda *_: None)
    metadata.switch_model(other_model, [])
    monkeypatch.undo()
    reopened = StoreMetadata.open(other_writer.store, StoreSeed())
    assert reopened.model.kind == "binomial"
    assert {shard.model_id for shard in reopened.shards} == {reopened.model_id}


def test_commit_is_rejected_after_the_store_has_lost_writes(metadata):
    ahead = [s._replace(values=s.values | {"commits": "999"}) for s in metadata.shards]
    with pytest.raises(StoreChangedError):
        apply_events(replace(metadata, shards=ahead), [build_task()])
