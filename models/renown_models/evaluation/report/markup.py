"""HTML element builders. The serializer escapes all text.

Anything that shows user-supplied names is HTML instead of an image, so that the names can wrap.
"""

from base64 import b64encode
from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element

from matplotlib.axes import Axes

from renown_models.evaluation.report.plots import COLOURS, render_svg
from renown_models.evaluation.report.tables import Table


def build_element(name: str, text: str = "", /, *children: Element, **attributes: str) -> Element:
    """Build element `name`. In `attributes`, write `class_` for `class`, and `_` for `-`."""
    element = Element(
        name, {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items()}
    )
    element.text = text
    element.extend(children)
    return element


def isolate_text(name: str) -> str:
    """Wrap the user-supplied `name` in Unicode bidi isolates, and blank its control characters."""
    sanitized = "".join(
        " " if character < " " or character in "\u2066\u2067\u2068\u2069" else character
        for character in name
    )
    return f"\u2068{sanitized}\u2069"


def render_list(lines: Iterable[str]) -> Element:
    """Render `lines` as an unordered list."""
    return build_element("ul", "", *(build_element("li", line) for line in lines))


def render_note(text: str) -> Element:
    """Render `text` as a de-emphasized paragraph."""
    return build_element("p", text, class_="quiet")


def render_table(
    content: Table, class_: str = "figures", highlighted: str | None = None
) -> Element:
    """Render `content`, and emphasize the row whose label is `highlighted`."""
    rows = [
        build_element(
            "tr",
            "",
            *(
                build_element("td", cell.value, build_element("small", cell.interval))
                for cell in row
            ),
            class_="marked" if row[0].value == highlighted else "",
        )
        for row in content.rows
    ]
    return render_scrollable_table(content.header, rows, class_, content.caption)


def render_scrollable_table(
    header: Iterable[str], rows: Iterable[Element], class_: str, caption: str = ""
) -> Element:
    """Render `rows` in a horizontally scrollable table that repeats `header` when printed."""
    head = build_element(
        "thead", "", build_element("tr", "", *(build_element("th", title) for title in header))
    )
    table = build_element("table", "", head, build_element("tbody", "", *rows), class_=class_)
    if caption:
        table.insert(0, build_element("caption", caption))
    return build_element("div", "", table, class_="scroll", tabindex="0")


def render_figure(draw: Callable[[Axes], None], series: Iterable[str], caption: str) -> Element:
    """Render the plot that `draw` produces, with a legend of `series` and a `caption`.

    The SVG is embedded as an image, in which a browser runs no script and fetches nothing.
    """
    source = f"data:image/svg+xml;base64,{b64encode(render_svg(draw)).decode()}"
    legend_entries = (
        build_element("span", name, style=f"border-color: {colour}")
        for name, colour in zip(series, COLOURS, strict=False)
    )
    image = build_element("img", src=source, alt=caption.partition(". ")[0])
    return build_element(
        "figure",
        "",
        image,
        build_element("p", "", *legend_entries, class_="legend"),
        build_element("figcaption", caption),
    )
