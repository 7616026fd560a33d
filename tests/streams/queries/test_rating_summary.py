"""`average` and `last_task_at` of a score and of a profile."""

import json
import random
from datetime import UTC, datetime
from itertools import batched

import pytest

from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales
from renown_streams import Reputations
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader
from renown_streams.publish.profiles import build_profiles
from tests.streams.examples import (
    PRIVATE_SCALE,
    SCALE,
    START,
    apply_events,
    build_erasure,
    build_order,
    build_review,
    build_task,
    build_void,
    create_store_metadata,
)

MODEL = create_built_in_model(RatingScales(SCALE, PRIVATE_SCALE))


def to_datetime(day):
    return datetime.fromtimestamp(START + day * 86_400, UTC)


def read_summary(metadata, worker="w"):
    """Return `average` and `last_task_at`, after asserting that every query agrees on them."""
    reputations = Reputations(metadata.store)
    score = reputations.score(worker)
    results = [
        reputations.score(worker, skills=["sql"]),
        reputations.rank([worker]).workers[0],
        reputations.explain(worker),
        reputations.explain_for_worker(worker),
        *(row for row in reputations.top().workers if row.worker_id == worker),
    ]
    assert {(r.average, r.last_task_at) for r in results} == {(score.average, score.last_task_at)}
    if profile := next(build_profiles(metadata, [worker]))[worker]:
        expected = score.model_dump(mode="json", include={"average", "last_task_at"})
        assert json.loads(profile).items() >= expected.items()
    return score.average, score.last_task_at


@pytest.mark.parametrize("seed", range(4))
def test_the_rating_sum_is_identical_in_any_order_and_batching(seed):
    rng = random.Random(seed)
    tasks = [build_task("w", f"t{day}", rng.uniform(1, 5), day) for day in range(60)]
    amended = tasks[7] | {"rating": 1.1, "revision": 1}
    events = [*tasks, amended, build_void("w", "t59"), build_task("w", "unrated", None, 70)]
    ratings = [task["rating"] for task in (*tasks[:7], amended, *tasks[8:59])]
    sums = set()
    for ordered in (events, rng.sample(events, len(events))):
        metadata = create_store_metadata()
        for batch in batched(ordered, rng.choice([1, 7, 100]), strict=False):
            apply_events(metadata, batch, publish=rng.random() < 0.5)
        assert read_summary(metadata) == (round(sum(ratings) / 59, 6), to_datetime(58))
        heads = LoadedWorkers.from_ids(ShardedReader(metadata.store), ["w"]).heads
        sums.add(heads.fixed["rating_sum"][0])
    assert len(sums) == 1


def test_a_score_reads_no_ledger(monkeypatch):
    metadata = create_store_metadata()
    apply_events(metadata, [build_task("w", f"t{day}", 4 + day % 2, day) for day in range(100)])
    monkeypatch.delattr(LoadedWorkers, "load_chunks")
    score = Reputations(metadata.store).score("w")
    assert (score.average, score.last_task_at) == (4.5, to_datetime(99))


def test_private_ratings_change_neither_field():
    metadata = create_store_metadata(model=MODEL)
    apply_events(metadata, [build_task("w", "t1", None, 1, private_rating=0)])
    assert read_summary(metadata) == (None, None)
    apply_events(metadata, [build_task("w", "t2", 4, 2, private_rating=0)])
    apply_events(metadata, [build_task("w", "t3", None, 3, private_rating=10)])
    assert read_summary(metadata) == (4, to_datetime(2))


def test_last_task_at_is_the_latest_completion_and_both_fields_follow_at():
    metadata = create_store_metadata()
    apply_events(metadata, [build_order("w", "t1", 1), build_order("w", "t2", 2)])
    apply_events(metadata, [build_review("t2", 5, 3)])
    apply_events(metadata, [build_review("t1", 2, 9)])
    assert read_summary(metadata) == (3.5, to_datetime(2))
    past = Reputations(metadata.store).score("w", at=to_datetime(4))
    assert (past.average, past.last_task_at) == (5, to_datetime(2))


def test_unknown_voided_and_erased_workers_have_neither_field():
    metadata = create_store_metadata()
    apply_events(metadata, [build_task("voided"), build_task("erased")])
    apply_events(metadata, [build_void("voided"), build_erasure("erased")])
    for worker in ("unknown", "voided", "erased"):
        assert read_summary(metadata, worker) == (None, None)
