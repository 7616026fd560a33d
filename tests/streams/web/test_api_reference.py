"""Swagger UI in Chromium."""

import re

from playwright.sync_api import expect

from tests.streams.examples import apply_events, create_store_metadata, generate_tasks
from tests.streams.web.server_thread import run_server

TOKEN = "a-long+token/of=ours"


def open_operation(page, operation_id):
    route = page.locator(f"#operations-queries-{operation_id}")
    route.locator(".opblock-summary-control").click()
    expect(route.get_by_role("button", name="Execute")).to_be_visible()
    return route


def execute_operation(route):
    route.get_by_role("button", name="Execute").click()
    return route.locator(".live-responses-table")


def test_a_token_in_the_fragment_is_used_and_removed(page):
    metadata = create_store_metadata()
    apply_events(metadata, generate_tasks(100))
    with run_server(metadata.store, TOKEN) as server:
        page.goto(f"{server.url}#token={TOKEN}&worker=w1")
        expect(page.locator("h1")).to_have_text("w1")
        assert page.url == f"{server.url}#worker=w1"

        page.get_by_role("link", name="API").click()
        route = open_operation(page, "get_score")
        route.get_by_placeholder("worker", exact=True).fill("w2")
        expect(execute_operation(route)).to_contain_text('"worker_id": "w2"')
        route = open_operation(page, "rank_workers")
        for index, worker in enumerate(("w1", "w2")):
            parameter = route.locator('tr[data-param-name="workers"]')
            if parameter.get_by_role("textbox").count() == index:
                parameter.get_by_role("button", name="Add").click()
            parameter.get_by_role("textbox").nth(index).fill(worker)
        expect(execute_operation(route)).to_contain_text(
            re.compile('("worker_id": "w[12]".*){2}', re.S)
        )
        route = open_operation(page, "rank_posted_workers")
        route.locator("textarea").fill('{"workers": ["w1", "w2"]}')
        expect(execute_operation(route)).to_contain_text('"worker_id": "w2"')
        page.get_by_role("button", name="Explanation", exact=True).click()
        expect(page.locator(".models")).to_contain_text("next_rating")
