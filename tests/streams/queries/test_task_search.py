"""Finding tasks that count and tasks that do not, and sampling a long career."""

import pytest

from renown_streams import Reputations
from renown_streams.queries.text_output import format_result
from tests.streams.examples import (
    SCALE,
    apply_events,
    build_dated_void,
    build_order,
    build_review,
    build_task,
    build_void,
    create_store_metadata,
)


def open_reputations(events):
    metadata = create_store_metadata()
    apply_events(metadata, events)
    return Reputations(metadata.store)


@pytest.fixture(scope="module")
def reputations():
    """Day 0 is 14 November 2023."""
    return open_reputations(
        [
            build_task("w", "plain", 5, 0, category="marketing"),
            build_task("w", "disputed", 1, 1, category="code", employer_id="Acme"),
            build_dated_void("w", "disputed"),
            build_task("w", "deleted", 2, 20, category="video"),
            build_void("w", "deleted"),
            build_order("w", "unreviewed", 21, category="video"),
            build_order("w", "parts", 22, category="audio"),
            build_review("parts", 4, 110),
            build_order("w", "withdrawn", 23, category="print"),
            build_review("withdrawn", 3, 24),
            build_dated_void("w", "withdrawn"),
            build_void("w", "early"),
        ]
    )


@pytest.mark.parametrize(
    ("search", "counted", "uncounted"),
    [
        ("DISPUTED", [], ["disputed"]),
        ("acme", [], ["disputed"]),
        ("video", [], ["deleted", "unreviewed"]),
        ("print", [], ["withdrawn"]),
        ("early", [], ["early"]),
        ("2023-11-14", ["plain"], []),
        ("15 Nov 2023", [], ["disputed"]),
        ("November 15, 2023", [], ["disputed"]),
        ("5 Nov 2023", [], []),
        ("2023-11", ["plain"], ["disputed"]),
        ("6 dec", ["parts"], []),
        ("March 2024", ["parts"], []),
        ("2024", ["parts"], []),
        ("mar", ["plain"], []),
        ("2023-13-45", [], []),
        (" ", ["parts", "plain"], []),
    ],
)
def test_search_finds_dates_and_tasks_that_do_not_count(reputations, search, counted, uncounted):
    result = reputations.explain("w", search=search)
    assert [task.task_id for task in result.effects] == counted
    assert sorted(task.task_id for task in result.uncounted) == uncounted
    assert ("Task that does not count" in format_result(result, SCALE)) == bool(uncounted)


def test_find_task_returns_the_data_of_a_task_of_any_status(reputations):
    expected = {
        "plain": ("counts", "marketing", 5),
        "disputed": ("voided", "code", 1),
        "deleted": ("voided", "video", 2),
        "unreviewed": ("unrated", "video", None),
        "parts": ("counts", "audio", 4),
        "withdrawn": ("voided", "print", 3),
        "early": ("voided", None, None),
    }
    tasks = [reputations.find_task("w", task_id) for task_id in expected]
    assert {task.task_id: (task.status, task.category, task.rating) for task in tasks} == expected
    assert reputations.find_task("w", "other") is None
    assert reputations.find_task("other", "plain") is None
    assert reputations.explain("other", search="2023").uncounted == []


@pytest.mark.parametrize(("task_count", "low_interval"), [(301, 7), (1500, 11), (1500, 2)])
def test_history_of_a_long_career_keeps_the_lowest_ratings(task_count, low_interval):
    ratings = [1 if n % 97 == 5 else 5 if n % low_interval else 3 for n in range(task_count)]
    events = [build_task("w", f"t{n}", rating, n / 2) for n, rating in enumerate(ratings)]
    result = open_reputations(events).explain("w")
    indices = [int(point.task_id[1:]) for point in result.history]
    assert indices == sorted(set(indices)) and len(indices) == 300
    assert {0, task_count - 1, int(result.costliest.task_id[1:])} <= set(indices)
    assert sorted(point.rating for point in result.history)[:100] == sorted(ratings)[:100]
    assert sum(point.rating == 5 for point in result.history) > 30
