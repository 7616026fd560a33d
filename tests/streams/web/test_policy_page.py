"""The page under a policy, in Chromium."""

from dataclasses import replace

from playwright.sync_api import expect

from renown_models.policy_file import parse_policy
from tests.streams.examples import apply_events, build_task, create_store_metadata
from tests.streams.ledger.test_order_independence import MODEL
from tests.streams.web.server_thread import run_server


def test_imputed_rating_is_marked_and_its_outcome_stays_text(page):
    outcome = "<b>no show</b>"
    policy = parse_policy({"outcomes": {outcome: {"imputed_rating": 1}}})
    metadata = create_store_metadata(model=replace(MODEL, policy=policy))
    apply_events(metadata, [build_task(rating=5), build_task("w", "missed", None, outcome=outcome)])
    with run_server(metadata.store) as server:
        page.goto(f"{server.url}#worker=w")
        page.get_by_role("button", name="Read it").click()
        for selector in ("#task-list", "#costliest", ".worker-view"):
            expect(page.locator(selector)).to_contain_text(f"1 (imputed for {outcome})")
