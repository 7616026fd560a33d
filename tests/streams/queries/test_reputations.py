"""Query results, checked against reference stores that have only the relevant tasks."""

import json
from datetime import UTC, date, datetime

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from renown_models.kinds import PACKAGES
from renown_models.model_file import compute_model_id
from renown_streams import RenownError, Reputations
from renown_streams.ingest.validation.skills import FRAGMENT_CHARACTER
from renown_streams.queries import explain
from renown_streams.store import sqlite_store
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from scripts.harness.servers import RedisCluster
from scripts.harness.stored_scores import read_stored_scores
from tests.models.logs import fit_variant
from tests.streams.examples import (
    SCALE,
    START,
    apply_events,
    build_erasure,
    build_task,
    build_void,
    create_store_metadata,
    generate_tasks,
)
from tests.streams.queries.helpers import build_reputations

# Names that the fitted models know.
CATEGORIES = {"code": "data-science", "design": "graphic-design", "writing": "writing"}
QUERY = {"category": "data-science", "skills": ["python", "sql"]}
ROUNDING_TOLERANCE = 2e-6


def generate_detailed_tasks(*arguments, **options):
    events = generate_tasks(*arguments, **options)
    return [event | {"category": CATEGORIES[event["category"]]} for event in events]


def get_estimate(result):
    return result.score, result.low, result.high


@pytest.fixture(scope="module", params=PACKAGES)
def model(request):
    return fit_variant(request.param)


def test_default_score_equals_the_stored_score_by_every_path(model):
    metadata = create_store_metadata(model=model)
    events = generate_detailed_tasks(200)
    apply_events(metadata, events)
    reputations = Reputations(metadata.store)
    for worker, stored in read_stored_scores(metadata).items():
        latest = max(event["completed_at"] for event in events if event["worker_id"] == worker)
        for result in (
            reputations.score(worker),
            reputations.score(worker, at=latest),
            reputations.explain(worker),
        ):
            assert (*get_estimate(result), result.tasks) == stored


@pytest.mark.parametrize("query", [{}, QUERY])
def test_past_score_equals_that_of_a_store_without_later_tasks(model, query):
    events = generate_detailed_tasks(400)
    at = events[150]["completed_at"]
    current = build_reputations(events, model)
    past = build_reputations(events[:151], model)
    workers = [f"w{n}" for n in range(11)]
    assert current.rank(workers, at=at, **query) == past.rank(workers, at=at, **query)
    assert current.top(at=at, **query) == past.top(at=at, **query)
    assert current.explain("w1", at=at, **query) == past.explain("w1", at=at, **query)
    assert not current.score("w1", at=START - 1).known
    assert current.top(at=START - 1).workers == []


def test_idle_time_widens_the_interval():
    reputations = build_reputations(generate_tasks(200))
    fresh = reputations.score("w1")
    idle = reputations.score("w1", at=date(2026, 1, 1))
    assert idle.high - idle.low > fresh.high - fresh.low
    assert idle.at == datetime(2026, 1, 1, tzinfo=UTC)
    assert reputations.score("w1", at="now").at > idle.at


def test_unknown_erased_unrated_and_voided_workers_get_the_prior(model):
    events = [
        build_task("erased"),
        build_task("unrated", rating=None),
        build_task("voided"),
        build_void("voided"),
    ]
    metadata = create_store_metadata(model=model)
    apply_events(metadata, events)
    apply_events(metadata, [build_erasure("erased")])
    reputations = Reputations(metadata.store)
    for query in ({}, QUERY):
        prior = reputations.score("nobody", **query)
        assert (prior.tasks, prior.known, prior.provisional) == (0, False, True)
        for worker in ("erased", "unrated", "voided"):
            expected = prior.model_copy(update={"worker_id": worker})
            assert reputations.score(worker, **query) == expected
            explanation = reputations.explain(worker, **query)
            assert get_estimate(explanation) == get_estimate(prior)
            assert explanation.effects == explanation.history == explanation.competencies == []
    assert reputations.top().workers == []
    assert reputations.export("erased") == reputations.export("nobody") == ""


def test_fewer_than_five_ratings_are_provisional():
    events = [build_task(count, n, day=n) for count in (4, 5) for n in range(count)]
    assert [build_reputations(events).score(count).provisional for count in (4, 5)] == [True, False]


def test_names_are_normalized_as_in_events():
    reputations = build_reputations(
        [build_task(7, rating=1, category=" Écriture", skills=["SQL ", "a, b"])]
    )
    normalized = reputations.score("7", category="écriture", skills=["a, b", "sql"])
    unmatched = reputations.score("7", category="ecriture", skills=["a", "sq"])
    assert normalized.known and normalized.high < unmatched.high
    assert reputations.score(7, category="ÉCRITURE ", skills={"Sql", "sql", " A, B"}) == normalized
    assert reputations.score(" 7 ", category="écriture", skills="sql|a, b") == normalized
    assert reputations.score(7, skills="SQL, python,").skills == ["python", "sql"]
    assert not reputations.score("007").known


@settings(max_examples=50)
@example("Zoe\u0308", "\uff37EB\xa0Dev", "Cafe\u0301 etc.")
@given(*[st.text(min_size=1, max_size=12).filter(lambda text: text.strip("|").strip())] * 3)
def test_any_name_in_an_event_can_be_queried(worker, category, skill):
    assume(not FRAGMENT_CHARACTER.search(skill))  # an event with a fragment of a list is rejected
    reputations = build_reputations([build_task(worker, category=category, skills=[skill])])
    explanation = reputations.explain(worker, category=category, skills=[skill])
    [effect] = explanation.effects
    assert (explanation.category, explanation.skills) == (effect.category, effect.skills)
    normalized = {"category": explanation.category, "skills": explanation.skills}
    assert reputations.explain(explanation.worker_id, **normalized) == explanation


@pytest.mark.parametrize(
    ("method", "fields", "message"),
    [
        ("score", {"worker": " "}, "worker: is empty"),
        ("score", {"worker": True}, "worker: must be a string or an integer"),
        ("score", {"worker": "é" * 128}, "worker: is longer than 255 bytes"),
        ("score", {"worker": "w", "at": "soon"}, "at: .*datetime"),
        ("score", {"worker": "w", "skills": ["x" * 256]}, "skills: one is longer than 255"),
        ("top", {"skills": list(map(str, range(101)))}, "skills: there are more than 100"),
        ("top", {"limit": 0}, "limit: "),
        ("rank", {"workers": "w1"}, "workers: .*list"),
        ("rank", {"workers": range(10_001)}, "workers: .*at most 10000"),
        ("rank", {"workers": ["w"], "by": "luck"}, "by: .*cautious"),
        ("explain", {"worker": "w", "offset": -1}, "offset: "),
    ],
)
def test_invalid_query_error_names_the_field(method, fields, message):
    with pytest.raises(RenownError, match=message):
        getattr(build_reputations([]), method)(**fields)


@pytest.mark.parametrize(("by", "field"), [("expected", "score"), ("cautious", "low")])
def test_rank_and_top_are_the_sorted_scores(model, monkeypatch, by, field):
    monkeypatch.setattr(sqlite_store, "_KEYS_PER_QUERY", 7)
    tied_events = [build_task(f"twin{n}", t, 5, t) for n in range(9) for t in range(8)]
    events = generate_detailed_tasks(300, workers=40) + tied_events
    reputations = build_reputations(events, model)
    workers = sorted({event["worker_id"] for event in events})
    scores = [reputations.score(worker, **QUERY) for worker in workers]
    scores.sort(key=lambda score: -getattr(score, field))
    options = {"by": by, "min_matching": 0, **QUERY}
    ranked = reputations.rank(workers[::-1] + workers, by=by, **QUERY).workers
    assert [(w.worker_id, get_estimate(w)) for w in ranked] == [
        (s.worker_id, get_estimate(s)) for s in scores
    ]
    for limit in (1, 5, 20, 100):
        assert reputations.top(limit=limit, **options).workers == ranked[:limit]
    experienced = [worker for worker in ranked if worker.tasks >= 9]
    assert reputations.top(min_tasks=9, **options).workers == experienced[:10]
    assert reputations.rank([]).workers == []


def test_top_deduplicates_workers_that_a_scan_repeats(monkeypatch):
    metadata = create_store_metadata()
    apply_events(metadata, generate_detailed_tasks(100))
    expected = Reputations(metadata.store).top()
    scan = metadata.store.scan
    monkeypatch.setattr(
        metadata.store, "scan", lambda *arguments: [*scan(*arguments), *scan(*arguments)]
    )
    assert Reputations(metadata.store).top() == expected


def test_redis_cluster_results_equal_sqlite_results(tmp_path):
    events = generate_detailed_tasks(1500, workers=40)
    other_model = fit_variant("lds")
    with RedisCluster(tmp_path) as cluster:
        metadata = StoreMetadata.open(connect(cluster.url), StoreSeed(scale=SCALE))
        apply_events(metadata, events)
        with Reputations.open(cluster.url) as reputations:
            metadata.switch_model(other_model, [])
            reference = build_reputations(events, other_model)
            workers = [f"w{n}" for n in range(50)]
            assert reputations.rank(workers, **QUERY) == reference.rank(workers, **QUERY)
            assert reputations.top(**QUERY) == reference.top(**QUERY)
            assert reputations.explain("w1") == reference.explain("w1")


@pytest.mark.parametrize(("query", "read_count"), [({}, 1), (QUERY, 2)])
def test_rank_reads_redis_once_or_twice_with_competencies(
    redis_server, redis_client, query, read_count
):
    apply_events(
        StoreMetadata.open(connect(redis_server.url), StoreSeed(scale=SCALE)),
        generate_detailed_tasks(2000, workers=100),
    )
    with Reputations.open(redis_server.url) as reputations:
        redis_client.config_resetstat()
        ranking = reputations.rank([f"w{n}" for n in range(100)], at="now", **query)
    calls = {name: stat["calls"] for name, stat in redis_client.info("commandstats").items()}
    assert calls == {
        "cmdstat_mget": read_count,
        "cmdstat_hget": read_count,
        "cmdstat_config|resetstat": 1,
    }
    assert sum(worker.tasks for worker in ranking.workers) == 2000


@pytest.mark.parametrize(
    "run_query",
    [
        lambda reputations: reputations.score("w1"),
        lambda reputations: reputations.rank(["w1", "w2", "w3", "nobody"], **QUERY),
        lambda reputations: reputations.top(**QUERY),
        lambda reputations: reputations.explain("w1"),
    ],
)
def test_open_reader_uses_a_new_model_immediately(run_query):
    metadata = create_store_metadata()
    other_model = fit_variant("lds")
    events = generate_detailed_tasks(200)
    apply_events(metadata, events)
    reputations = Reputations(metadata.store)
    before = run_query(reputations)
    switched = metadata.switch_model(other_model, [])
    assert run_query(reputations) == run_query(build_reputations(events, other_model))
    assert run_query(reputations).model == compute_model_id(other_model)
    # After this write, the store has states of both models.
    apply_events(switched, [build_task("w1", "unrated", None)])
    switched.switch_model(metadata.model, [])
    assert run_query(reputations) == before


@pytest.mark.parametrize("query", [{}, QUERY])
def test_explanation_matches_counterfactual_stores(model, query):
    events = generate_detailed_tasks(25, workers=1, seed=3)
    at = START + 30 * 86_400

    def score_with(events, at=at, **overrides):
        return build_reputations(events, model).score("w0", at=at, **(overrides or query)).score

    result = build_reputations(events, model).explain("w0", at=at, limit=100, **query)
    assert (result.score, result.prior) == (score_with(events), score_with([], at=None))
    assert result.average == pytest.approx(sum(e["rating"] for e in events) / 25)
    total = result.prior + sum(effect.effect for effect in result.effects) + result.idle
    assert total == pytest.approx(result.score, abs=1e-9)
    assert [effect.task_id for effect in result.effects] == [e["task_id"] for e in events[::-1]]
    for row in (0, 11, 24):
        effect = result.effects[-1 - row]
        point = result.history[row]
        assert effect.score == point.score == score_with(events[: row + 1], at=None)
        assert effect.without == score_with([*events, build_void("w0", effect.task_id)])
    for source in result.sources:
        other_events = [event for event in events if event["category"] != source.category]
        assert source.tasks == 25 - len(other_events)
        assert source.effect == pytest.approx(
            result.score - score_with(other_events), abs=ROUNDING_TOLERANCE
        )
    assert {competency.kind for competency in result.competencies} == {"category", "skill"}
    for competency in result.competencies:
        competency_query = (
            {"category": competency.name}
            if competency.kind == "category"
            else {"skills": [competency.name]}
        )
        group_events = [
            event for event in events if competency.name in (event["category"], *event["skills"])
        ]
        assert (competency.tasks, competency.score) == (
            len(group_events),
            score_with(events, **competency_query),
        )
        assert competency.from_related == pytest.approx(
            competency.score - score_with(group_events, **competency_query), abs=ROUNDING_TOLERANCE
        )
    assert [step.rating for step in result.next_rating] == [1, 2, 3, 4, 5]
    for step in result.next_rating:
        assert step.score == score_with(
            [*events, build_task("w0", "next", step.rating, 30, **query)]
        )


def test_split_separates_matching_from_related_tasks():
    matching = [
        build_task("w", 1, 5, category="a"),
        build_task("w", 2, 5, 1, category="b", skills=["s", "t"]),
    ]
    related = [build_task("w", n, 1, n, category="b", skills=["t"]) for n in (3, 4, 5)]
    result = build_reputations(matching + related).explain("w", category="a", skills=["s"])
    matching_score = build_reputations(matching).score("w", category="a", skills=["s"]).score
    assert result.split.matching_tasks == 2
    assert result.prior + result.split.from_matching == pytest.approx(matching_score)
    assert matching_score + result.split.from_related == pytest.approx(result.score)
    assert result.split.from_related < 0 < result.split.from_matching


def test_truncated_pages_list_every_task_once(monkeypatch):
    reputations = build_reputations(generate_tasks(700, workers=1))
    full_page = reputations.explain("w0", limit=1000)
    assert len(full_page.history) == 300 and get_estimate(full_page.history[-1]) == get_estimate(
        full_page
    )
    monkeypatch.setattr(explain, "MAX_FOLD_STEPS_PER_PAGE", 40_000)
    pages = []
    offset = 0
    while offset is not None:
        page = reputations.explain("w0", limit=150, offset=offset)
        pages.append(page.effects)
        offset = page.next_offset
    assert len(pages[0]) == 150 and len(pages[-2]) < 60
    assert [effect for page in pages for effect in page] == full_page.effects
    assert reputations.explain("w0", offset=10**30).effects == []


def test_export_round_trips():
    full_event = build_task(
        "w0", "full_event", 4.5, 9, text="naïve\n“text”", amount=10, hours=2, revision=3
    )
    events = [
        *generate_tasks(600, workers=2),
        full_event,
        build_task("w0", "open", None),
        build_void("w0", "not yet"),
    ]
    original = build_reputations(events)
    log = original.export("w0")
    exported = [json.loads(line) for line in log.split("\n")[:-1]]
    assert len(exported) == sum(event["worker_id"] == "w0" for event in events)
    copy = build_reputations(exported)
    assert (copy.export("w0"), copy.explain("w0")) == (log, original.explain("w0"))
    assert not copy.score("w1").known
