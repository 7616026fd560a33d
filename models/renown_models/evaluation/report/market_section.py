"""The report's section on the market's descriptive statistics."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from scipy.stats import false_discovery_control

from renown_models.evaluation.report import charts
from renown_models.evaluation.report.charts import HeatCell
from renown_models.evaluation.report.markup import (
    build_element,
    isolate_text,
    render_note,
    render_table,
)
from renown_models.evaluation.report.tables import Cell, Table
from renown_models.evaluation.results import Competency, Market, Transfer
from renown_models.evaluation.sample_size import MIN_TASKS

_SIGNIFICANCE_LEVELS = (0.05, 0.01, 0.001)


def render_market_section(market: Market) -> Iterator[Element]:
    """Yield the elements for each part of `market` that is present."""
    if market.moves or market.competencies:
        yield build_element("h2", "What the models say about the market")
    if market.moves:
        names = market.moves.categories
        yield build_element("h3", "Who moves between categories")
        yield build_element(
            "p",
            f"Of the workers in each of the {len(names)} commonest categories, the percentage who "
            "had worked before in the category with the column's number.",
        )
        cells = [
            [HeatCell(f"{100 * share:.0f}", share) for share in row] for row in market.moves.shares
        ]
        yield charts.render_heat_map("Workers in", names, cells)
        if market.transfers:
            yield from _render_transfers(names, market.transfers)
    if market.competencies:
        yield from _render_competencies(market.competencies)
    if market.skills:
        yield build_element("h3", "A map of skills")
        yield build_element(
            "p",
            f"The {len(market.skills)} commonest skills. Those used together lie close. Each has "
            "the number and colour of its competency.",
        )
        yield charts.render_skill_map(market.skills)


def _render_transfers(names: list[str], transfers: list[Transfer]) -> Iterator[Element]:
    cells = [[HeatCell("·")] * len(names) for _ in names]
    adjusted_p_values = false_discovery_control([transfer.p_value for transfer in transfers])
    for transfer, p_value in zip(transfers, adjusted_p_values, strict=True):
        stars = "*" * sum(p_value < level for level in _SIGNIFICANCE_LEVELS)
        cell = HeatCell(
            f"{transfer.marginal_effect:z.2f}", transfer.marginal_effect * bool(stars), stars
        )
        cells[names.index(transfer.target)][names.index(transfer.source)] = cell
    yield build_element("h3", "Which reputations transfer")
    yield build_element(
        "p",
        "The change in the next rating for each point of reputation in the column's category, "
        "beyond what the worker's overall average tells.",
    )
    yield charts.render_heat_map("Next rating in", names, cells)
    yield render_note(
        "Only significant cells are coloured: * p < 0.05, ** 0.01, *** 0.001, allowing for the "
        "number of cells. A dot marks too little evidence."
    )


def _render_competencies(competencies: list[Competency]) -> Iterator[Element]:
    changes = sum(competency.state_changes for competency in competencies)
    decreases = sum(competency.moves_down for competency in competencies)
    text = (
        "The hmm model sorts work into competencies, and places each worker in a state of quality "
        "in each. Demand is a competency's share of all work, and supply its share of the workers "
        "in a top state. Where demand is the larger, good workers are scarce."
    )
    if changes >= MIN_TASKS:
        text += f" Of {changes:,} changes of state, {decreases / changes:.0%} were to a lower one."
    yield build_element("h3", "Competencies")
    yield build_element("p", text)
    rows = [
        [
            Cell(
                f"{number}. "
                f"{', '.join(map(isolate_text, competency.leading)) or '(none stands out)'}"
            ),
            Cell(f"{competency.demand:.0%}"),
            Cell("n/a" if competency.supply is None else f"{competency.supply:.0%}"),
            Cell(f"{competency.moves_down:,}", f"of {competency.state_changes:,}"),
        ]
        for number, competency in enumerate(competencies, 1)
    ]
    yield render_table(
        Table(["Leading skills or categories", "Demand", "Supply", "Moves down"], rows)
    )
    if competencies[0].supply is None:
        yield render_note("Too few workers end in a top state to give the supply.")
