"""Bars, heat maps and the map of skills, drawn in HTML."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from renown_models.evaluation.report.markup import (
    build_element,
    isolate_text,
    render_scrollable_table,
)
from renown_models.evaluation.results import Estimate, MappedSkill

_MAP_COLUMNS = 4
_MAX_LOSS_RATIO = 1.5  # relative to the longest gain, or to the median bar if that is longer


class Bar(NamedTuple):
    label: str
    gain: Estimate
    class_: str


class HeatCell(NamedTuple):
    """A cell of a heat map. `strength` runs from -1, red, to 1, blue."""

    text: str
    strength: float = 0
    footnote: str = ""


def render_bar_chart(bars: Sequence[Bar]) -> Element:
    """Render `bars`. A loss that would flatten the others is clipped and marked with an arrow."""
    right = max(max(bar.gain.high for bar in bars), 0)
    median_length = float(np.median([abs(bar.gain.low) for bar in bars]))
    left = max(
        min(min(bar.gain.low for bar in bars), 0), -_MAX_LOSS_RATIO * max(right, median_length)
    )

    def render_span(class_: str, *ends: float) -> Element:
        first, last = (100 * (max(end, left) - left) / (right - left or 1) for end in sorted(ends))
        return build_element(
            "i", class_=class_, style=f"left: {first:.2f}%; width: {last - first:.2f}%"
        )

    cells = []
    for label, gain, class_ in bars:
        parts = [
            render_span(class_, 0, gain.value),
            render_span("zero", 0, 0),
            render_span("doubt", gain.low, gain.high),
        ]
        arrow = [build_element("b", "◀")] * (gain.low < left)
        track = build_element("div", "", *parts, *arrow, class_="track")
        cells += [
            build_element("span", label),
            track,
            build_element("span", f"{gain.value:+z.1f}%", class_="value"),
        ]
    return build_element("div", "", *cells, class_="bars")


def render_heat_map(
    corner: str, names: Sequence[str], cells: Sequence[Sequence[HeatCell]]
) -> Element:
    """Render `cells`, whose rows and columns are both `names`. Columns are labelled by number."""

    def render_cell(cell: HeatCell) -> Element:
        colour = "31 95 191" if cell.strength > 0 else "185 50 38"
        style = f"background: rgb({colour} / {0.55 * abs(cell.strength):.2f})"
        return build_element("td", cell.text, build_element("small", cell.footnote), style=style)

    rows = [
        build_element(
            "tr", "", build_element("td", f"{number}. {isolate_text(name)}"), *map(render_cell, row)
        )
        for number, (name, row) in enumerate(zip(names, cells, strict=True), 1)
    ]
    return render_scrollable_table([corner, *map(str, range(1, len(names) + 1))], rows, "heat")


def render_skill_map(skills: Sequence[MappedSkill]) -> Element:
    """Render `skills` on a grid, each assigned a tile near its position so that none overlap."""
    row_count = -(-len(skills) // _MAP_COLUMNS)
    tiles = np.array(list(product(range(row_count), range(_MAP_COLUMNS))))
    positions = rankdata([(skill.y, skill.x) for skill in skills], axis=0) / len(skills)
    tile_indices = linear_sum_assignment(
        cdist(positions, (tiles + 0.5) / (row_count, _MAP_COLUMNS)) ** 2
    )[1]
    labels = (
        build_element(
            "span",
            isolate_text(skill.name),
            build_element("small", str(skill.competency + 1)),
            style=f"grid-area: {row} / {column}; background: hsl({137 * skill.competency} 65% 88%)",
        )
        for skill, (row, column) in zip(skills, (tiles[tile_indices] + 1).tolist(), strict=True)
    )
    return build_element("div", "", *labels, class_="map")
