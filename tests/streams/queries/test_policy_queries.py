"""Queries, explanations and exports under a policy."""

import json
from dataclasses import replace

import pytest

from renown_models.policy_file import parse_policy
from renown_streams import Reputations
from renown_streams.queries.raters import find_raters
from renown_streams.queries.requests import ScoreQuery
from renown_streams.queries.score_table import build_score_table
from tests.streams.examples import apply_events, build_task, create_store_metadata
from tests.streams.ledger.test_order_independence import MODEL

POLICY = parse_policy(
    {
        "outcomes": {"no_show": {"imputed_rating": 1, "weight": 0.5}, "test_order": "ignore"},
        "aliases": {"categories": {"mobile": "apps"}, "skills": {"reactjs": "react"}},
        "amounts": {"exchange_rates": {"jpy": 0.0067}},
    }
)
WORK = {"category": "Mobile", "skills": ["ReactJS"], "amount": 30_000, "currency": "jpy"}
EVENTS = [
    *(build_task("w", f"t{day}", 5, day, employer_id=f"e{day}", **WORK) for day in range(4)),
    build_task("w", "missed", None, 5, outcome="no_show", employer_id="w", actor="sam", **WORK),
    build_task("w", "test", 2, 6, outcome="test_order", employer_id="w"),
    build_task("absent", "missed", None, 5, outcome="no_show"),
]


@pytest.fixture(scope="module")
def metadata():
    metadata = create_store_metadata(model=replace(MODEL, policy=POLICY))
    apply_events(metadata, EVENTS)
    return metadata


@pytest.fixture
def reputations(metadata):
    return Reputations(metadata.store)


def test_query_for_an_old_name_finds_the_new_one(metadata, reputations):
    old = {"category": "MOBILE", "skills": ["reactjs", "react"]}
    new = {"category": "apps", "skills": ["react"]}
    for query in (reputations.score, reputations.explain, reputations.explain_for_worker):
        result = query("w", **old)
        assert result == query("w", **new)
        assert (result.category, result.matching_tasks, result.unknown) == ("apps", 5, [])
    assert reputations.score("absent", **old).unknown == []
    assert reputations.rank(["w"], **old) == reputations.rank(["w"], **new)
    [top_worker] = reputations.top(**old).workers
    reputations.keep_index()
    assert reputations.top(**old).workers == [top_worker]
    tables = [build_score_table(metadata, ScoreQuery(**names))[0] for names in (old, new)]
    assert tables[0].equals(tables[1])
    assert [row.name for row in reputations.profile("w").competencies] == ["apps", "react"]


def test_staff_see_which_ratings_are_imputed_or_ignored(reputations):
    result = reputations.explain("w")
    assert (result.tasks, result.average, result.history[-1].average) == (5, 5, 5)
    assert [task.is_imputed for task in result.effects] == [True] + [False] * 4
    assert (result.costliest.rating, result.costliest.outcome) == (1, "no_show")
    effects = {part.cause: part.effect for part in result.gap}
    assert effects["imputed"] == pytest.approx(21 / 5 - 5)
    assert effects["job_sizes"] == 0
    assert effects["outcome_weights"] == pytest.approx(20.5 / 4.5 - 21 / 5, abs=1e-5)
    assert sum(effects.values()) == pytest.approx(result.score - 5, abs=1e-5)
    assert "imputed" in [sentence.code for sentence in result.coded_sentences]
    assert [step.rating for task in result.corrections for step in task.steps] == [None]
    assert reputations.find_task("w", "test").status == "ignored"


@pytest.mark.parametrize(("worker", "count_code"), [("w", "ratings"), ("absent", "no_ratings")])
def test_worker_is_told_of_an_imputed_rating(reputations, worker, count_code):
    result = reputations.explain_for_worker(worker)
    figures = {sentence.code: sentence.figures for sentence in result.coded_sentences}
    assert figures["one_imputed"] == {"rating": 1}
    assert figures[count_code].get("count", 0) == result.tasks - 1
    assert result.ratings_that_matter[0].is_imputed


def test_export_has_the_stored_events(reputations):
    events = {event["task_id"]: event for event in map(json.loads, reputations.export("w").split())}
    fields = ("rating", "category", "skills", "amount", "currency")
    assert list(map(events["missed"].get, fields)) == [None, "mobile", ["reactjs"], 30_000, "jpy"]
    assert events["test"]["rating"] == 2


def test_imputed_and_ignored_ratings_are_no_evidence_about_a_rater(metadata):
    assert not find_raters(metadata, 10, None).self_ratings
