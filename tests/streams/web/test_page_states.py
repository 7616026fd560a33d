"""The page's history, input handling, loading states and live corrections, in Chromium."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from renown_streams import Reputations
from renown_streams.kafka.connection import Connection
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.web.topic_source import TopicSource
from scripts.harness.market import RENOWN, build_environment
from tests.streams.examples import (
    SCALE,
    apply_events,
    build_dated_void,
    build_erasure,
    build_order,
    build_review,
    build_task,
    create_store_metadata,
    generate_tasks,
)
from tests.streams.web.server_thread import run_server

PHONE = {"viewport": {"width": 320, "height": 700}, "has_touch": True, "is_mobile": True}
LOW_RATING_INDICES = range(13, 1000, 41)


@pytest.fixture(scope="module")
def server():
    """A server of a store that no test changes."""
    work = {"category": "translation", "skills": ["proofreading"]}
    career = [
        build_task("veteran-1234", f"job-{n}", 1 if n in LOW_RATING_INDICES else 5, n, **work)
        for n in range(1000)
    ]
    parts = [
        build_order("seller", "first", 0, category="audio"),
        build_review("first", 4, 2),
        build_order("seller", "second", 1, category="print"),
        build_review("second", 1, 3),
        build_dated_void("seller", "second", reason="disputed"),
    ]
    metadata = create_store_metadata()
    apply_events(metadata, generate_tasks(300, workers=30) + career + parts)
    with run_server(metadata.store) as server:
        server.api = Reputations(metadata.store)
        yield server


def list_top_ids(server, **query):
    return [worker.worker_id for worker in server.api.top(limit=8, **query).workers]


def test_back_undoes_one_step_of_a_ranking(page, server):
    ranked = page.locator("#ranking bdi")
    page.goto(f"{server.url}#worker=w1")
    page.get_by_label("Skills").fill("sql")
    page.keyboard.press("Enter")
    page.get_by_label("Cautious").check()
    expect(ranked).to_have_text(list_top_ids(server, skills="sql", by="cautious"))
    page.get_by_role("button", name="Lower").click()
    expect(ranked).to_have_text(list_top_ids(server, skills="sql", by="cautious", offset=8))
    ranked.first.click()

    for query in ({"by": "cautious", "offset": 8}, {"by": "cautious"}, {}):
        page.go_back()
        expect(ranked).to_have_text(list_top_ids(server, skills="sql", **query))
        expect(page.get_by_label("Skills")).to_have_value("sql")
        expect(page.locator("h1")).to_have_text(re.compile("^w1(Provisional)?$"))


def test_pasted_applicants_are_split_and_ranked_for_an_unsubmitted_skill(page, server):
    page.goto(f"{server.url}#worker=w1")
    page.get_by_text("Rank applicants only").click()
    page.get_by_label("Applicants").fill('w1, w2\tw3;\r\n"Lee, ""Al""" ,w4,')
    page.get_by_label("Skills").fill("sql, proofreading, proofraeding")
    page.get_by_role("button", name="Rank", exact=True).click()
    workers = ["w1", "w2", "w3", 'Lee, "Al"', "w4"]
    expected = server.api.rank(workers, skills="sql, proofreading, proofraeding").workers
    expect(page.locator("#ranking bdi")).to_have_text([worker.worker_id for worker in expected])
    expect(page.locator("#ranking-note .unknown")).to_have_text(
        ["Nobody is known to have worked in “proofraeding”. Did you mean “proofreading”?"]
    )


def test_a_date_means_the_same_instant_as_in_the_command(page, server):
    page.goto(f"{server.url}#worker=veteran-1234")
    page.get_by_label("As of").fill("2023-11-20")
    expect(page.locator(".overview")).to_contain_text("as of 20 Nov 2023 at 00:00 UTC")
    task_count = server.api.score("veteran-1234", at="2023-11-20").tasks
    expect(page.locator(".figures")).to_contain_text(f"Rated tasks{task_count}")


def test_a_slow_response_shows_the_loading_state_and_a_failure_is_named(page, server):
    page.goto(f"{server.url}#worker=w1")
    expect(page.locator("h1")).to_have_text("w1")
    pending = []
    page.route(re.compile("/api/(explain|top)"), lambda route: pending.append(route))
    page.goto(f"{server.url}#worker=w2&by=cautious")
    expect(page.locator("#worker")).to_contain_text("Waiting for the record of w2")
    expect(page.locator("#tasks")).to_be_hidden()
    expect(page.locator(".loading:visible")).to_have_count(2)

    for route in pending:
        route.fulfill(status=502, body="Bad Gateway")
    expect(page.get_by_role("alert")).to_have_text("The server answered with status 502.")
    expect(page.locator("#ranking-note")).to_have_text("The server answered with status 502.")
    page.unroute_all()
    expect(page.locator("h1")).to_have_text("w2")
    expect(page.locator(".loading:visible")).to_have_count(0)


def test_search_finds_dates_and_voided_tasks_that_arrived_in_parts(page, server):
    page.goto(f"{server.url}#worker=seller")
    expect(page.locator("#record .decisions > li li")).to_have_text(
        ["Task recorded", "Review received, rated 1", re.compile("Voided.*disputed")]
    )
    page.get_by_label("Search the tasks").fill("print")
    expect(page.locator("#task-list li")).to_have_text(["second Voided17 Nov 2023, rated 1print"])
    page.get_by_label("Search the tasks").fill("16 Nov 2023")
    expect(page.locator("#task-list tbody tr")).to_have_text([re.compile("^16 Nov 2023first")])


@pytest.mark.parametrize("page", [PHONE], indirect=True)
def test_chart_keeps_low_ratings_and_is_read_by_touch_and_keyboard(page, server):
    page.goto(f"{server.url}#worker=veteran-1234")
    expect(page.locator(".legend")).to_contain_text("300 of 1,000 tasks")
    history = server.api.explain("veteran-1234").history
    low_indices = [index for index, point in enumerate(history) if point.rating == 1]
    assert [history[i].task_id for i in low_indices] == [f"job-{n}" for n in LOW_RATING_INDICES]

    index = low_indices[10]
    tooltip = page.locator(".tip")
    expect(tooltip).to_be_hidden()
    page.locator(".chart circle.rating").nth(index).tap(force=True)
    expect(tooltip).to_be_visible()
    expect(tooltip).to_contain_text(re.compile(f"Task {history[index].task_id}.*rated 1"))
    for key, expected_index in (("ArrowRight", index + 1), ("Home", 0), ("End", -1)):
        page.keyboard.press(key)
        title = f"Task {history[expected_index].task_id}"
        expect(tooltip.locator("strong")).to_have_text(title)
        expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", re.compile(title))


@pytest.mark.parametrize("page", [PHONE], indirect=True)
def test_ids_and_names_stay_on_one_line_at_320_pixels(page, server):
    page.goto(f"{server.url}#worker=veteran-1234&skills=proofreading,sql")
    for view, selector in (("Record", ".competencies bdi"), ("Ranking", "#ranking bdi")):
        page.get_by_label(view, exact=True).check()
        expect(page.locator(selector).first).to_be_visible()
        heights = page.locator(selector).evaluate_all("all => all.map(node => node.offsetHeight)")
        assert max(heights) < 24
        assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("#ranking")).to_contain_text("veteran-12341,000 of 1,000 tasks")


def test_void_restore_and_erasure_reach_the_page_through_kafka_and_redis(page, market):
    store = StoreMetadata.open(connect(market.store), StoreSeed(scale=SCALE)).store
    market.launch_updater()
    tasks = [build_task("ana", f"t{n}", 5, n, category="art", skills=["ink"]) for n in range(6)]
    market.send([*tasks, build_task("ana", "bad", 1, 7, category="writing"), build_task("bo")])
    market.drain()
    source = TopicSource(Connection(market.kafka), market.changes_topic)
    score = page.locator(".figures .main dd")
    with run_server(store, source=source) as server:
        page.goto(f"{server.url}#worker=ana&applicant=ana&applicant=bo")
        expect(page.locator("#feed-state")).to_have_text("Live")
        before = Reputations(store).explain("ana")
        expect(score).to_have_text(f"{before.score:.2f}")

        options = [
            "--worker",
            "ana",
            "--task",
            "bad",
            "--reason",
            "case 7",
            "--store",
            market.store,
        ]
        options += ["--kafka", market.kafka, "--topic", market.topic]
        for command, cause, status, expected_score in (
            ("void", "voided", "Voided", before.costliest.without),
            ("restore", "restored", "Counts", before.score),
        ):
            subprocess.run([*RENOWN, command, *options], env=build_environment(), check=True)
            expect(page.locator("#feed li .clip").first).to_have_text(f"{cause} writing")
            expect(score).to_have_text(f"{expected_score:.2f}")
            expect(page.locator(".decisions .pill")).to_have_text(status)
            expect(page.locator(".decisions li li").last).to_contain_text("case 7")

        page.get_by_label("Costliest").check()
        market.send([build_erasure("ana")])
        expect(page.locator("#feed li")).to_have_text(["A worker was erased"])
        for _ in range(2):
            expect(page.get_by_text("Worker erased")).to_be_visible()
            expect(page.locator("#ranking bdi")).to_have_text(["bo"])
            expect(page.get_by_label("Worker", exact=True)).to_have_value("")
            expect(page.get_by_label("Applicants")).to_have_value("bo")
            assert "ana" not in page.evaluate("location.href + document.body.innerText")
            if page.get_by_label("Costliest").is_checked():
                page.go_back()
                expect(page.get_by_label("Latest")).to_be_checked()
