"""Reapplying erasures by hash, and republishing workers, on every store."""

from dataclasses import replace

import pytest

from renown_streams.engine import repair
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    apply_events,
    build_erasure,
    build_task,
    compute_replayed_scores,
    create_store_metadata,
    generate_tasks,
    parse_changes,
    publish_pending_changes,
)


@pytest.mark.parametrize("scanned", [False, True])
def test_erasure_is_reapplied_from_its_hash_and_publishes_nothing(metadata, scanned):
    earlier = create_store_metadata()
    apply_events(earlier, [build_erasure("w0"), build_erasure("absent")])
    hashes = repair.hash_worker_ids(["w0", "absent"])
    hashes = list(repair.scan_erased_hashes(earlier.store)) if scanned else hashes
    apply_events(metadata, [*generate_tasks(300, workers=1), build_task("other")])
    assert repair.find_unerased_hashes(metadata.store, hashes) == hashes
    repair.erase_hashes(metadata, hashes)
    assert (
        repair.find_unerased_hashes(metadata.store, hashes)
        == repair.find_unerased_hashes(metadata.store, [])
        == []
    )
    assert not apply_events(
        metadata, [build_task("w0"), build_task("absent")]
    ).messages and not publish_pending_changes(metadata)
    assert read_stored_scores(metadata) == compute_replayed_scores([build_task("other")])
    shards = range(metadata.store.shard_count)
    assert not [page for s in shards for k in (b"l:", b"i:") for page in metadata.store.scan(s, k)]


def test_stored_erased_and_unknown_workers_can_be_republished(metadata):
    apply_events(metadata, [build_task("held"), build_erasure("gone")])
    changes = parse_changes(repair.republish_workers(metadata, ["held", "gone", "unknown", "held"]))
    assert [c and (c["worker_id"], c["cause"], c["version"], c["tasks"]) for c in changes] == [
        ("held", "rebuilt", 2, 1),
        ("gone", "erased", 2, 0),
        ("unknown", "rebuilt", 1, 0),
        None,
    ]
    states = sorted(state[:4] for page in repair.scan_published_states(metadata) for state in page)
    assert states == [("held", 2, False, 1), ("unknown", 1, False, 0)]
    model = replace(metadata.model, details={"other": 1})
    switched = metadata.switch_model(model, [])
    apply_events(switched, [build_task("unknown")])
    assert read_stored_scores(switched) == compute_replayed_scores(
        [build_task("held"), build_task("unknown")], model
    )
