"""A worker's tier on the page, in Chromium, and over HTTP."""

from playwright.sync_api import expect

from tests.streams.examples import apply_events, create_store_metadata
from tests.streams.scoring.tier_examples import GOLD, add_tiers, build_career
from tests.streams.web.server_thread import run_server

MARKUP = "<img src=x onerror=window.hit=1>"


def test_the_page_shows_the_tier_as_text_and_what_the_next_needs(page):
    model = add_tiers(gold=GOLD, **{MARKUP: {"entry_threshold": 4}})
    metadata = create_store_metadata(model=model)
    apply_events(metadata, build_career([5] * 3))
    with run_server(metadata.store) as server:
        score = server.client.get("/api/score?worker=w").json()
        assert (score["tier"], score["average"]) == (MARKUP, 5)
        assert score["last_task_at"] == "2023-11-16T22:13:20Z"
        page.goto(f"{server.url}#worker=w")
        expect(page.locator("#worker h1")).to_contain_text(MARKUP)
        expect(page.get_by_text("The next tier, gold")).to_contain_text("3 of 5 so far")
