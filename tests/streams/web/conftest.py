import pytest
from playwright.sync_api import expect, sync_playwright

from scripts.harness.install import find_program


@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium")
    with sync_playwright() as driver:
        expect.set_options(timeout=30_000)
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser, request):
    """A page that fails the test on a script error, a CSP violation or a cross-origin request.

    An indirect parameter gives the options of its browser context.
    """
    page = browser.new_page(**getattr(request, "param", {}))
    problems = []
    page.urls = []
    page.on("request", lambda sent: page.urls.append(sent.url))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    yield page
    assert page.evaluate("window.hit") is None
    page.close()
    assert all(problem.startswith("Failed to load resource") for problem in problems), problems
    assert len({url.split("/")[2] for url in page.urls if url.startswith("http")}) == 1
