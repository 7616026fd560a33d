"""The top index returns the same results as a scan, without scanning."""

import random
from contextlib import closing

import pytest

from renown_streams import RenownError, Reputations
from renown_streams.ranking import index_segments, top_index
from renown_streams.store import sqlite_store
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from scripts.harness.servers import wait_until
from tests.models.logs import fit_variant
from tests.streams.examples import (
    SCALE,
    SKILLS,
    START,
    apply_events,
    build_erasure,
    build_task,
    build_void,
    create_store_metadata,
    generate_tasks,
)
from tests.streams.web.server_thread import apply_and_publish, run_server


@pytest.fixture(autouse=True)
def lower_size_limits(monkeypatch):
    monkeypatch.setattr(top_index, "MAX_INLINE_WORKERS", -1)
    monkeypatch.setattr(top_index, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(index_segments, "MAX_SEGMENT_WORKERS", 40)
    monkeypatch.setattr(index_segments, "MAX_CACHED_ORDERS", 3)
    monkeypatch.setattr(index_segments, "MIN_PRECOMPUTE_WORKERS", 5)
    monkeypatch.setattr(sqlite_store, "_KEYS_PER_QUERY", 17)


@pytest.fixture
def paused_refresh(monkeypatch):
    """Keep the index's refresh thread from polling."""
    monkeypatch.setattr(top_index, "POLL_SECONDS", 3600)


def open_with_index(store):
    reputations = Reputations(store)
    return reputations, reputations.keep_index()


def build_top_rated_tasks(worker_id):
    return [build_task(worker_id, n, 5, n, employer_id=n, skills=["sql"]) for n in range(30)]


def generate_query(rng):
    return {
        "category": rng.choice([None, None, "code", "dezign"]),
        "skills": rng.sample([*SKILLS, "rare"], rng.randrange(3)),
        "by": rng.choice(["expected", "cautious"]),
        "limit": rng.choice([1, 5, 500]),
        "offset": rng.choice([0, 0, 4]),
        "min_tasks": rng.choice([1, 1, 4]),
        "min_matching": rng.choice([0, 1, 1, 3]),
        "active_since": rng.choice([None, None, START + 3 * 86_400]),
        "at": rng.choice([None] * 6 + [START + 86_400, 2 * START]),
    }


@pytest.mark.parametrize("kind", [None, "hmm"])
def test_index_matches_a_scan_after_random_notified_changes(paused_refresh, kind):
    metadata = create_store_metadata(model=kind and fit_variant(kind))
    rng = random.Random(0)
    tied_events = [build_task(f"twin{n}", rating=5, skills=["sql"]) for n in range(30)]
    events = generate_tasks(300, workers=100)
    apply_events(metadata, events + tied_events)
    reputations, index = open_with_index(metadata.store)
    reference = Reputations(metadata.store)
    with closing(index):
        for step in range(40):
            for query in (generate_query(rng), generate_query(rng), {"skills": "sql"}):
                assert reputations.top(**query) == reference.top(**query), query
            new_events = generate_tasks(rng.choice([1, 3, 40]), 130, step, first=300 + 40 * step)
            voided = rng.choice(events)
            amended = rng.choice(events)
            new_events += [
                build_void(voided["worker_id"], voided["task_id"]),
                build_erasure(f"w{rng.randrange(200)}"),
            ]
            new_events += [amended | {"revision": step + 1, "skills": ["rare"]}]
            for messages in apply_events(metadata, new_events).messages:
                index.notify_changes(
                    [*messages.values.to_bytes_list(), b"[]", b"\xff", b'{"worker_id": 1}']
                )


def test_request_reads_only_listed_workers_and_omits_erased_ones(paused_refresh, monkeypatch):
    metadata = create_store_metadata()
    apply_events(
        metadata,
        generate_tasks(300, workers=100)
        + build_top_rated_tasks("a")
        + build_top_rated_tasks("b")
        + build_top_rated_tasks("c"),
    )
    reputations, index = open_with_index(metadata.store)
    with closing(index):
        assert [w.worker_id for w in reputations.top(skills="sql", limit=3).workers] == list("abc")
        apply_events(
            metadata, [build_erasure("a"), *(build_task("b", f"bad{n}", 1, 40) for n in range(20))]
        )
        expected = Reputations(metadata.store).top(skills="sql", limit=3)
        monkeypatch.setattr(metadata.store, "scan", None)
        assert reputations.top(skills="sql", limit=3) == expected
        assert expected.workers[0].worker_id == "c"


def test_index_without_a_feed_follows_a_backfill_erasure_model_switch_and_restore(redis_server):
    metadata = StoreMetadata.open(connect(redis_server.url), StoreSeed(scale=SCALE))
    apply_events(
        metadata, [*generate_tasks(300, workers=100), build_task("sole", skills=["cobol"])]
    )
    backup = redis_server.snapshot()
    reference = Reputations(metadata.store)
    reputations, _ = open_with_index(connect(redis_server.url))

    def matches_scan():
        try:
            return reputations.top(skills="sql,cobal") == reference.top(skills="sql,cobal")
        except RenownError:
            return False

    with reputations:
        assert matches_scan()
        apply_events(metadata, build_top_rated_tasks("new"), publish=False)
        wait_until(matches_scan, "the backfill")
        apply_events(metadata, [build_erasure("sole")])
        wait_until(matches_scan, "the erased worker's skill to leave the index")
        metadata.switch_model(fit_variant("lds"), [])
        assert matches_scan()
        redis_server.restore(backup)
        wait_until(matches_scan, "the restored store")


def test_orders_of_common_names_are_precomputed(monkeypatch):
    monkeypatch.setattr(index_segments, "MAX_CACHED_ORDERS", 100)
    metadata = create_store_metadata()
    apply_events(metadata, generate_tasks(300, workers=15))
    reputations, index = open_with_index(metadata.store)
    with closing(index):
        reputations.top()
        [segment] = index._segments
        wait_until(lambda: len(segment._order_cache) == 1 + 3 + len(SKILLS), "the orders", 20)
        monkeypatch.setattr(segment, "_sort_rows", None)
        assert reputations.top(skills="seo") == Reputations(metadata.store).top(skills="seo")


def test_backlog_of_changes_is_read_in_batches_until_complete(monkeypatch):
    monkeypatch.setattr(top_index, "WORKERS_PER_READ", 7)
    monkeypatch.setattr(top_index, "BACKLOG_THRESHOLD", 20)
    monkeypatch.setattr(top_index, "MAX_INLINE_CHANGES", 0)
    metadata = create_store_metadata()
    apply_events(metadata, generate_tasks(50))
    reputations, index = open_with_index(metadata.store)
    with closing(index):
        reputations.top()
        monkeypatch.setattr(index, "_is_reconcile_due", lambda _: False)
        for messages in apply_events(metadata, generate_tasks(300, workers=100, first=50)).messages:
            index.notify_changes(messages.values.to_bytes_list())
        expected = Reputations(metadata.store).top(limit=500)
        wait_until(lambda: reputations.top(limit=500) == expected, "every change", 20)


def test_refresh_error_is_reported_until_a_refresh_succeeds(monkeypatch):
    metadata = create_store_metadata()
    apply_events(metadata, generate_tasks(50))
    reputations, index = open_with_index(metadata.store)

    def raise_error(*_):
        raise RenownError("a state is damaged")

    def get_error():
        try:
            reputations.top()
        except RenownError as error:
            return str(error)

    with closing(index):
        assert not get_error()
        with monkeypatch.context() as patch:
            patch.setattr(metadata.store, "scan", raise_error)
            apply_events(metadata, build_top_rated_tasks("new"))
            wait_until(get_error, "the refresh error")
            assert "refresh failed: a state is damaged" in get_error()
        wait_until(lambda: not get_error(), "a successful refresh")
        assert reputations.top().workers[0].worker_id == "new"


def test_server_notifies_its_index_of_changes(paused_refresh, monkeypatch):
    metadata = create_store_metadata()
    apply_events(metadata, generate_tasks(100))
    with run_server(metadata.store) as server:

        def get_top_worker_id():
            response = server.client.get("/api/top?skills=sql&limit=1")
            return response.json()["workers"][0]["worker_id"]

        assert get_top_worker_id() != "new"
        monkeypatch.setattr(metadata.store, "scan", None)
        apply_and_publish(server, metadata, build_top_rated_tasks("new"))
        wait_until(lambda: get_top_worker_id() == "new", "the change", 20)
