"""The page in Chromium."""

import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from renown_streams import Reputations
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from scripts.harness.servers import find_free_port
from tests.streams.examples import (
    SCALE,
    apply_events,
    build_dated_void,
    build_erasure,
    build_restore,
    build_task,
    build_void,
    create_store_metadata,
    generate_tasks,
)
from tests.streams.web.server_thread import apply_and_publish, run_server

WORKER = '<img src=x onerror="window.hit=1">/?#&\'名'
SKILL = "<script>window.hit=1</script>"
CATEGORY = "</td><marquee>" + "long" * 50
TOKEN = "a-long+token/of=ours"


@pytest.fixture
def metadata():
    metadata = create_store_metadata()
    markup_tasks = [
        build_task(WORKER, f"<b>{n}", 5, n, category=CATEGORY, skills=[SKILL]) for n in range(12)
    ]
    apply_events(metadata, generate_tasks(100) + markup_tasks)
    return metadata


def test_the_ranking_counts_matching_tasks_filters_pages_and_names_a_typo(page, metadata):
    api = Reputations(metadata.store)
    ranked = page.locator("#ranking bdi")
    with run_server(metadata.store) as server:
        page.goto(f"{server.url}#worker=w1&skills=pyhton")
        expect(page.locator("#ranking-note")).to_contain_text("“pyhton”. Did you mean “python”?")
        page.get_by_label("Fewest matching tasks").fill("0")
        page.keyboard.press("Enter")
        expect(page.locator("#ranking li").first).to_contain_text("0 of 12 tasks")
        page.get_by_role("button", name="Lower").click()
        lower = api.top(skills="pyhton", min_matching=0, offset=8).workers
        expect(ranked).to_have_text([worker.worker_id for worker in lower])
        expect(page.locator("#ranking li span").first).to_have_text("9")
        page.get_by_label("Active since").fill("2023-11-20")
        expect(ranked).to_have_text([WORKER])
        page.get_by_label("Skills").fill("sql")
        page.keyboard.press("Enter")
        matching = api.score("w1", skills="sql").matching_tasks
        expect(page.locator(".figures")).to_contain_text(f"Of this kind{matching}")


def test_a_worker_is_explained_ranked_and_followed_with_markup_kept_as_text(page, metadata):
    api = Reputations(metadata.store)
    score = page.locator(".figures .main dd")
    with run_server(metadata.store) as server:
        policy = page.goto(server.url).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        expect(page.locator("h1")).to_have_text(WORKER)
        expect(page.locator(".chart circle.rating")).to_have_count(12)
        expect(page.locator(".chart polyline")).to_have_count(2)

        page.get_by_role("button", name=SKILL).click()
        expect(page.locator("#ranking-note")).to_contain_text(SKILL)
        expect(page.get_by_text("12 tasks of this kind")).to_be_visible()
        expect(score).to_have_text(f"{api.score(WORKER, skills=[SKILL]).score:.2f}")
        page.get_by_role("button", name="Next").click()
        expect(page.locator("#task-list").get_by_text("<b>0", exact=True)).to_be_visible()

        expect(page.locator("#feed-state")).to_have_text("Live")
        apply_and_publish(server, metadata, [build_task(WORKER, "bad", 1, 20, skills=[SKILL])])
        expect(page.locator("#feed li")).to_contain_text([WORKER])
        expect(score).to_have_text(f"{api.score(WORKER, skills=[SKILL]).score:.2f}")
        assert page.locator("main img, main script, main marquee, main b").count() == 0

        page.get_by_label("Skills").fill("SQL, python")
        page.keyboard.press("Enter")
        page.get_by_label("Cautious").check()
        best = api.top(skills=["sql", "python"], by="cautious", limit=8).workers
        expect(page.locator("#ranking bdi")).to_have_text([worker.worker_id for worker in best])
        page.get_by_text("Rank applicants only").click()
        page.get_by_label("Applicants").fill("w1\nstranger")
        page.get_by_role("button", name="Rank", exact=True).click()
        expect(page.locator("#ranking li")).to_have_count(2)

        apply_and_publish(server, metadata, [build_erasure(WORKER)])
        expect(page.get_by_text("Worker erased")).to_be_visible()
        expect(page.locator("#feed li")).to_have_text(["A worker was erased"])

        page.get_by_label("Worker", exact=True).fill("x" * 300)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("longer than 255 bytes")


def test_the_costliest_task_is_named_and_tasks_are_sorted_and_searched(page, metadata):
    career = [build_task("ana", f"job-{n}", 1 if n == 37 else 5, n) for n in range(50)]
    apply_events(metadata, [*career, build_task("ana", "other", 5, 51, employer_id="Acme")])
    explanation = Reputations(metadata.store).explain("ana")
    rows = page.locator("#task-list tbody tr")
    with run_server(metadata.store) as server:
        page.goto(f"{server.url}#worker=ana")
        expect(page.locator("#costliest")).to_contain_text("job-37")
        expect(page.locator("#costliest")).to_contain_text(
            f"be {explanation.costliest.without:.2f}"
        )
        expect(page.locator(".card", has_text="Why this score")).to_contain_text(
            f"The plain average is{explanation.average:.2f}"
        )
        page.get_by_label("Costliest").check()
        expect(rows.first).to_contain_text("job-37")
        page.get_by_label("Search the tasks").fill("acme")
        expect(rows).to_have_text([re.compile("other.*for Acme")])
        page.get_by_label("Search the tasks").fill("nothing")
        expect(page.get_by_text("No task matches")).to_be_visible()


def test_decisions_are_shown_to_staff_and_left_out_of_the_workers_view(page, metadata):
    notes = {"reason": SKILL, "actor": "sam"}
    apply_events(
        metadata,
        [
            build_dated_void(WORKER, "<b>3", **notes),
            build_restore(WORKER, "<b>3"),
            build_dated_void(WORKER, "<b>4"),
        ],
    )
    apply_events(metadata, [build_task("gone"), build_void("gone")])
    with run_server(metadata.store) as server:
        page.goto(f"{server.url}#worker={quote(WORKER)}")
        expect(page.locator(".decisions > li", has_text="<b>3").locator("li")).to_have_text(
            [
                "Completed, rated 5",
                re.compile(f"Voided, on 3 Jan 2024.*by sam: {SKILL}"),
                re.compile("Restored"),
            ]
        )
        expect(page.locator(".decisions > li", has_text="<b>4")).to_contain_text("<b>4 Voided")
        page.get_by_role("button", name="Read it").click()
        expect(page.locator(".worker-view")).to_contain_text("Your score is")
        expect(page.locator(".worker-view")).not_to_contain_text("by sam")

        for fragment, remark in [
            ("worker=gone", "No task counts"),
            ("worker=w1&at=2020-01-01", "No tasks yet"),
            ("worker=nobody&at=2020-01-01", "Unknown worker"),
        ]:
            page.goto(f"{server.url}#{fragment}")
            expect(page.locator("h1 .pill")).to_have_text(remark)


def test_url_restores_view_and_closed_applicant_list_does_not_filter(page, metadata):
    ranked = page.locator("#ranking li")
    with run_server(metadata.store) as server:
        page.goto(f"{server.url}#worker=w1")
        page.get_by_label("Cautious").check()
        page.get_by_label("Most helpful").check()
        page.get_by_text("Rank applicants only").click()
        page.get_by_label("Applicants").fill('w2\n"a&b=c, d"')
        page.get_by_role("button", name="Rank", exact=True).click()
        expect(ranked).to_have_count(2)
        link = page.url
        texts = ranked.all_text_contents()

        page.goto("about:blank")
        page.goto(link)
        expect(ranked).to_have_text(texts)
        expect(page.locator("#ranking-note")).to_contain_text("Your 2 applicants")
        expect(page.get_by_label("Applicants")).to_have_value('w2\n"a&b=c, d"')
        expect(page.get_by_label("Cautious")).to_be_checked()
        expect(page.locator("#task-list")).to_contain_text("the most helpful first")

        page.get_by_text("Rank applicants only").click()
        expect(ranked).to_have_count(8)
        expect(page.locator("#ranking-note")).to_contain_text("The best for")
        page.go_back()
        expect(ranked).to_have_text(texts)


def test_keyboard_focus_survives_redraws(page, metadata):
    with run_server(metadata.store) as server:
        page.goto(f"{server.url}#worker=w1")
        expect(page.locator("#feed-state")).to_have_text("Live")
        before = Reputations(metadata.store).score("w1").tasks
        controls = [
            page.get_by_label("Search the tasks"),
            page.get_by_role("button", name="code", exact=True),
            page.get_by_role("button", name="Read it"),
        ]
        for number, control in enumerate(controls, 1):
            control.focus()
            apply_and_publish(server, metadata, [build_task("w1", f"new{number}", 5, 30 + number)])
            expect(page.locator(".figures dd").last).to_have_text(str(before + number))
            expect(control).to_be_focused()

        best = page.locator("#ranking button", has_text=WORKER)
        best.focus()
        apply_and_publish(server, metadata, [build_task(WORKER, "more", 5, 40)])
        expect(best).to_contain_text("13 tasks")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(WORKER)

        page.get_by_role("button", name="Next").press("Enter")
        expect(page.locator("#task-list")).to_contain_text("11\N{EN DASH}13 of 13")
        page.keyboard.press("Tab")
        expect(page.get_by_role("button", name="Previous")).to_be_focused()


# Returns the texts that are clipped or overflow the viewport.
FIND_CLIPPED_TEXT = """() => [...document.querySelectorAll("main :is(bdi, td, dd, strong)")]
    .filter((node) => !node.closest(".clip"))
    .filter((node) => node.getBoundingClientRect().right > innerWidth
        || node.clientWidth && node.scrollWidth > node.clientWidth + 1)
    .map((node) => node.textContent)"""


def test_phone_layout_has_no_overflow_and_explains_missing_feed(page, metadata):
    page.set_viewport_size({"width": 360, "height": 740})
    with run_server(metadata.store, source=None) as server:
        page.goto(f"{server.url}#worker={quote(WORKER)}&category={quote(CATEGORY)}&matching=0")
        expect(page.locator(".chart svg")).to_be_visible()
        expect(page.locator('td[data-label="If voided"]')).to_have_count(10)
        assert page.evaluate(FIND_CLIPPED_TEXT) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        page.get_by_label("Changes").check()
        expect(page.get_by_text("with --kafka")).to_be_in_viewport()
        page.get_by_label("Ranking").check()
        expect(page.locator("#ranking li").first).to_be_in_viewport()
        assert page.evaluate(FIND_CLIPPED_TEXT) == []
        page.locator("#ranking button", has_text=re.compile(r"^\dw")).first.click()
        expect(page.locator("h1")).to_have_text(re.compile(r"w\d"))


def test_token_is_requested_once(page, metadata):
    with run_server(metadata.store, TOKEN, public_token="public") as server:
        page.goto(server.url)
        for note, attempt in (
            ("needs its access token", "mistyped"),
            ("does not know that token", "public"),
            ("That is the public token", TOKEN),
        ):
            expect(page.get_by_text(note)).to_be_visible()
            page.get_by_label("Token").fill(attempt)
            page.keyboard.press("Enter")
        expect(page.locator("#feed-state")).to_have_text("Live")
        page.reload()
        expect(page.locator("h1")).to_have_text(WORKER)
    assert not any("long" in url and "token" in url for url in page.urls)


def test_store_outage_is_shown_and_clears_after_recovery(page, redis_server):
    metadata = StoreMetadata.open(connect(redis_server.url), StoreSeed(scale=SCALE))
    apply_events(metadata, generate_tasks(50))
    with run_server(metadata.store) as server:
        page.goto(f"{server.url}#worker=w1")
        expect(page.locator("#feed-state")).to_have_text("Live")
        redis_server.stop()
        expect(page.locator("#feed-state")).to_have_text("Offline")
        expect(page.locator("#outage")).to_contain_text("The store is unavailable.")
        expect(page.get_by_role("alert")).to_have_text("The store is unavailable.")
        redis_server.start()
        expect(page.locator("h1")).to_have_text("w1")
        expect(page.locator("#ranking li")).to_have_count(8)
        expect(page.locator("#feed-state")).to_have_text("Live")
        expect(page.locator("#outage")).to_be_hidden()

        redis_server.suspend()
        try:
            expect(page.locator("#outage")).to_contain_text("its store is not responding")
            # This change arrives before the page has seen the outage end.
            change = {"worker_id": "w2", "cause": "rebuilt", "task_id": None, "score": 4}
            server.publish([json.dumps(change).encode()])
        finally:
            redis_server.resume()
        expect(page.locator("#outage")).to_be_hidden()
        expect(page.locator("#feed li")).to_have_text([re.compile("w2rebuilt")])


def test_worker_erased_during_server_restart_disappears_from_page(page, metadata):
    port = find_free_port()
    with run_server(metadata.store, port=port) as server:
        page.goto(server.url)
        expect(page.locator("#feed-state")).to_have_text("Live")
        apply_and_publish(server, metadata, [build_task(WORKER, "last", 5, 30)])
        expect(page.locator("#feed li")).to_contain_text([WORKER])
        expect(page.locator("#task-list")).to_contain_text("last")
    apply_events(metadata, [build_erasure(WORKER)])
    with run_server(metadata.store, port=port):
        expect(page.get_by_text("Worker erased")).to_be_visible()
        expect(page.locator("#feed li")).to_have_text([re.compile("changes may be missing")])
        expect(page.locator("#ranking li")).to_have_count(8)
        expect(page.locator("main")).not_to_contain_text(WORKER)
        assert page.url == f"{server.url}#erased=1"
        expect(page.locator("main")).not_to_contain_text("<b>")
