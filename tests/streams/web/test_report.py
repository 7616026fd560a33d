"""The evaluation report in Chromium: on a desktop, on a phone and in print."""

import polars as pl
import pytest

from renown_models.applications import Applications
from renown_models.evaluation.report.page import render_page
from renown_models.evaluation.study import Plan, evaluate_log
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_models.simulation.applications import simulate_applications
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market

LONG_PREFIX = "professional-services/accounting-and-bookkeeping/"
NAMES = {
    "web-development": "تصميم المواقع",
    "mobile-apps": "برمجة التطبيقات",
    "data-science": f"{LONG_PREFIX}payroll",
    "graphic-design": f"{LONG_PREFIX}taxes",
}
GET_MIN_FONT_SIZE = """() => Math.min(
    ...[...document.querySelectorAll("body *")].map(e => parseFloat(getComputedStyle(e).fontSize)),
    ...[...document.images].map(image => 9.5 * 4 / 3 * image.width / image.naturalWidth))"""
FIND_OVERFLOWING = """selector => [...document.querySelectorAll(selector)]
    .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText.slice(0, 60))"""

GET_MIN_FIGURE_GAP = """() => Math.min(...[...document.querySelectorAll(".figures td + td + td")]
    .flatMap(cell => {
        const getLines = element => [element.firstChild, element.lastChild.firstChild]
            .filter(node => node?.nodeType == Node.TEXT_NODE).flatMap(node => {
                const range = new Range();
                range.selectNode(node);
                return [...range.getClientRects()];
            });
        return getLines(cell).flatMap(
            line => getLines(cell.previousSibling).map(other => line.left - other.right));
    }))"""


@pytest.fixture(scope="module")
def report():
    log = simulate_market(4000, 200, 0, category_count=12).with_columns(
        pl.col("category").replace(NAMES)
    )
    applications = Applications.from_frame(simulate_applications(log.gather_every(8), 0))
    history = History.from_frame(log, RatingScales(FIVE_STARS)).with_applications(applications)
    names = ["lds", "hmm:restarts=1:iterations=5:competencies=4", "slope-one"]
    groups = log.group_by("worker_id").agg(trade=pl.col("category").min())
    plan = Plan(names, market=True, groups=groups)
    return render_page(evaluate_log(history, plan), "tasks.csv")


@pytest.mark.parametrize(
    ("width", "media", "max_scrolling_tables"),
    [(1200, "screen", 0), (360, "screen", 2), (680, "print", 0)],
)
def test_report_is_legible_without_overflow(browser, report, width, media, max_scrolling_tables):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.emulate_media(media=media)
    page.set_content(report)
    assert page.evaluate(GET_MIN_FONT_SIZE) >= (9 if media == "print" else 11)
    assert page.evaluate(FIND_OVERFLOWING, "html, .scroll:not(:has(.heat)), .map span") == []
    assert len(page.evaluate(FIND_OVERFLOWING, ".scroll")) <= max_scrolling_tables
    assert page.evaluate(GET_MIN_FIGURE_GAP) >= 10
    tables = page.locator("table").all()
    assert len(tables) > 12 and all(table.is_visible() for table in tables)
    text = page.inner_text("body").replace("\u2068", "").replace("\u2069", "")
    assert all(name in text for name in NAMES.values())
    assert f"from {NAMES['web-development']}\nto {NAMES['mobile-apps']}" in text
    assert "Groups of workers" in text
    page.close()
