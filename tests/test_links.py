"""Every relative link and anchor in the Markdown files resolves."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    [
        *ROOT.glob("*.md"),
        *(p for d in ("docs", "deploy", "examples", "scripts") for p in (ROOT / d).rglob("*.md")),
    ]
)


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    """Return the anchors that GitHub gives to the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    repeat_counts = (slugs[:index].count(slug) for index, slug in enumerate(slugs))
    return [
        f"{slug}-{count}" if count else slug
        for slug, count in zip(slugs, repeat_counts, strict=True)
    ]


def find_broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", read_prose(page))
    broken_links = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert find_broken_links(page) == []


def test_missing_files_and_anchors_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# A `b`, c\n## A b c\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](#top) [b](other.md#a-b-c) [c](other.md#a-b-c-1) `[d](code)` [e](https://x.test)\n"
        "[f](missing.md) [`g`](other.md#comment) ![h](#bottom)\n"
    )
    assert find_broken_links(page) == ["missing.md", "other.md#comment", "#bottom"]
