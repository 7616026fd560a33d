"""Every release must read the stores of earlier ones. Never regenerate the dump files."""

import gzip
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from renown_models.errors import RenownError
from renown_models.kinds import load_kind
from renown_models.kinds.joint import filter as joint
from renown_streams import Reputations
from renown_streams.engine.replay import replay_spool
from renown_streams.events.messages import Messages
from renown_streams.ingest.spool import Spool
from renown_streams.native.byte_column import ByteColumn
from renown_streams.store.base import WRITE_UNIT_DTYPE, Commit
from renown_streams.store.connect import connect
from renown_streams.store.metadata import (
    STORE_FORMAT,
    StoreChangedError,
    StoreMetadata,
    StoreSeed,
    generate_commit_name,
)
from renown_streams.store.shard_metadata import read_shards
from renown_streams.updater.commit_metadata import CommitMetadata
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    apply_events,
    build_dated_void,
    build_restore,
    build_task,
    compute_replayed_scores,
    create_store_metadata,
    generate_tasks,
    parse_changes,
    publish_pending_changes,
)

WORKERS = ("full", "long", "gone")


def get_shard(key, shards):
    digests = (sha256(worker.encode()).digest() for worker in WORKERS)
    owners = [digest for digest in digests if digest[:16].hex().encode() in key]
    return int.from_bytes(owners[0][16:20], "little") % shards if owners else 0


@pytest.fixture
def released_store(location, request):
    """Load a dump into SQLite, or into the Redis shards that its release would have used."""
    is_redis = "://" in location
    dump = Path(__file__).with_name(f"{getattr(request, 'param', 'format_1')}.sql.gz").read_bytes()
    with closing(sqlite3.connect(":memory:" if is_redis else location)) as database:
        database.executescript(gzip.decompress(dump).decode())
        stored_metadata = dict(database.execute("SELECT * FROM facts"))
        items = dict(database.execute("SELECT * FROM items"))
        [(_, changes)] = database.execute("SELECT * FROM outbox")
    with closing(connect(location)) as store:
        for shard, raw_metadata in enumerate(store.read_raw_metadata() if is_redis else ()):
            values = stored_metadata | {
                "shards": str(store.shard_count),
                "server": raw_metadata.server_id,
            }
            keys = [key for key in items if get_shard(key, store.shard_count) == shard]
            commit = Commit(
                shard, generate_commit_name(), set_values=values, changes=changes * (shard == 0)
            )
            if keys:
                commit.units = np.array(
                    [(0, len(keys), len(commit.changes))], WRITE_UNIT_DTYPE
                ).tobytes()
                commit.keys = np.array(keys)
                commit.values = ByteColumn.from_bytes([items[key] for key in keys])
            store.commit([commit])
        yield store


def export_events(store):
    logs = (Reputations(store).export(worker) for worker in WORKERS)
    return [json.loads(line) for log in logs for line in log.splitlines()]


def commit_as_format_1(store):
    """Commit to each shard of `store` with the preconditions of a format 1 updater."""
    expected = {"model": "joint-b0c0c48830e0", "epoch": "1"}
    return store.commit(
        [
            Commit(s, generate_commit_name(), expected_values=expected)
            for s in range(store.shard_count)
        ]
    )


def test_format_1_is_read_without_a_write_and_scores_as_a_fresh_replay(released_store):
    before = released_store.read_raw_metadata()
    metadata = StoreMetadata.read(released_store)
    events = export_events(released_store)
    scores = read_stored_scores(metadata)
    assert {worker: row[3] for worker, row in scores.items()} == {"full": 1, "long": 300}
    assert scores == compute_replayed_scores(events, metadata.model)
    assert metadata.epoch == 1 and released_store.read_raw_metadata() == before
    assert (
        read_stored_scores(StoreMetadata.open(released_store, StoreSeed())) == scores
        and export_events(released_store) == events
    )
    [name] = released_store.list_outbox(0)
    assert (
        Messages.from_outbox(released_store.read_outbox_entry(0, name)).keys.to_texts()
        == ["gone"] * 2
    )


def test_format_1_keeps_its_tasks_versions_and_erasures(released_store):
    metadata = StoreMetadata.open(released_store, StoreSeed())
    events = export_events(released_store)
    rebuilt_count = sum(
        change["worker_id"] == "long" for change in publish_pending_changes(metadata)
    )
    assert not apply_events(
        metadata, [build_task("long", 7, rating=3, day=7), build_task("gone")]
    ).messages
    new_events = [build_task("long", "next", rating=5, day=400)]
    [change] = parse_changes(apply_events(metadata, new_events))
    assert (change["epoch"], change["version"], change["tasks"]) == (1, 301 + rebuilt_count, 301)
    apply_events(
        metadata,
        [build_dated_void("long", 7), build_dated_void("long", 8), build_restore("long", 7)],
    )
    assert read_stored_scores(metadata) == compute_replayed_scores(
        [*events, *new_events, build_dated_void("long", 8)], metadata.model
    )


def test_an_interrupted_migration_resumes_and_fences_the_old_release(released_store, monkeypatch):
    def commit_first_shard(commits):
        commit(commits[:1])
        raise KeyboardInterrupt

    scores = read_stored_scores(StoreMetadata.read(released_store))
    commit = released_store.commit
    assert all(commit_as_format_1(released_store))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(released_store, "commit", commit_first_shard)
        StoreMetadata.open(released_store, StoreSeed())
    assert read_stored_scores(StoreMetadata.read(released_store)) == scores
    metadata = StoreMetadata.open(released_store, StoreSeed())
    assert {shard.format for shard in read_shards(released_store)} == {STORE_FORMAT}
    assert (read_stored_scores(metadata), metadata.epoch) == (scores, 1)
    assert not any(commit_as_format_1(released_store))


@pytest.mark.parametrize("released_store", ["format_2", "format_2_lds"], indirect=True)
def test_format_2_keeps_every_event_and_its_next_changes_list_every_competency(released_store):
    before = released_store.read_raw_metadata()
    metadata = StoreMetadata.read(released_store)
    events = export_events(released_store)
    assert len(events) == 303 and released_store.read_raw_metadata() == before
    assert read_stored_scores(metadata) == compute_replayed_scores(events, metadata.model)
    expected = {"format": "2"}
    metadata = StoreMetadata.open(released_store, StoreSeed())
    commits = [
        Commit(shard, generate_commit_name(), expected_values=expected)
        for shard in range(released_store.shard_count)
    ]
    assert not any(released_store.commit(commits)) and export_events(released_store) == events

    new_events = [
        build_task("long", "next", rating=5, day=400),
        build_restore("full", 2),
        build_task("gone", 9),
    ]
    changes = parse_changes(apply_events(metadata, new_events))
    assert read_stored_scores(metadata) == compute_replayed_scores(
        [*events, *new_events[:2]], metadata.model
    )
    change = [change for change in changes if change["worker_id"] == "long"][-1]
    is_joint = metadata.model.kind == "joint"
    assert (change["version"], change["tasks"]) == (302, 301)
    assert len(change["competencies"]) == 3 + 4 * is_joint


@pytest.mark.parametrize("by_replay", [False, True])
def test_a_new_filter_refolds_every_ledger_and_an_older_one_may_not_write(monkeypatch, by_replay):
    old_metadata = create_store_metadata()
    kind = load_kind("joint")
    apply_events(old_metadata, generate_tasks(50, workers=3))
    with monkeypatch.context() as patch:
        patch.setattr(joint, "KIND", replace(kind, filter_version=kind.filter_version + 1))
        new_metadata = StoreMetadata.open(old_metadata.store, StoreSeed())
        assert new_metadata.shards[0].rebuild_count == 1
        if by_replay:
            replay_spool(new_metadata, Spool(), "nothing")
        # The equations are unchanged, so a replay changes no score.
        assert [change["cause"] for change in publish_pending_changes(new_metadata)] == [
            "rebuilt"
        ] * 3 * (not by_replay)
    with pytest.raises(StoreChangedError):
        apply_events(old_metadata, [build_task()])
    with pytest.raises(RenownError, match="newer filter: upgrade"):
        StoreMetadata.open(old_metadata.store, StoreSeed())


def test_format_1_of_the_commit_metadata_is_read():
    state = '{"epoch":2,"commits":[7],"model":"joint-0","generation":0,"backfills":{}}'
    commit_metadata = CommitMetadata.parse(
        f'{{"renown":1,"topic_id":"ab","origin":5,"memory":{state}}}'
    )
    assert (commit_metadata.origin, commit_metadata.memory.epoch) == (5, 2)


@pytest.mark.parametrize("released_store", ["format_1", "format_2_lds"], indirect=True)
def test_released_heads_give_the_average_before_and_after_a_write(released_store):
    def assert_summary_matches_the_ledger():
        score, explanation = reputations.score("long"), reputations.explain("long", limit=1000)
        ratings = [task.rating for task in explanation.effects]
        assert score.average == pytest.approx(sum(ratings) / len(ratings), abs=1e-6)
        assert score.last_task_at == explanation.effects[0].at

    reputations = Reputations(released_store)
    assert_summary_matches_the_ledger()
    metadata = StoreMetadata.open(released_store, StoreSeed())
    apply_events(metadata, [build_task("long", "next", rating=1, day=400)], publish=False)
    assert_summary_matches_the_ledger()
