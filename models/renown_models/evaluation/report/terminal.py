"""Terminal output of an evaluation."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from renown_models.escaping import escape_lines, escape_unprintable
from renown_models.evaluation.fairness.membership import quote_name
from renown_models.evaluation.report import group_text, hiring_text, tables
from renown_models.evaluation.report.tables import TASK_AWARE_MARK, Cell, Table
from renown_models.evaluation.report.verdict import build_verdict
from renown_models.evaluation.results import Comparison, Evaluation, Fairness, Hiring

_METRICS = ("rmse", "rmse_gain", "mae", "mae_gain", "spearman")


class _EscapingConsole(Console):
    """Rich converts each string, including a table's cells, through `render_str`."""

    def render_str(self, text: str, **options: Any) -> Text:
        # The tables' no-break spaces are for the page, and `escape_lines` would escape them.
        return super().render_str(escape_lines(text.replace("\u00a0", " ")), **options)


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the verdict, tables and notes of `evaluation` to standard output."""
    console = _EscapingConsole(markup=False, highlight=False, emoji=False)
    verdict = build_verdict(evaluation)

    def print_comparison(title: str, comparison: Comparison) -> None:
        console.print(
            title, _build_grid(tables.build_comparison_table(evaluation, comparison, _METRICS), 2)
        )

    console.print(verdict.headline, style="bold")
    for caution in evaluation.cautions:
        console.print(f"! {caution}")
    for reason in verdict.reasons:
        console.print(f"- {reason}")
    print_comparison(
        f"\nModels were {evaluation.protocol}. Gains are over the running mean. Renown's are "
        f"judged by their published scores, and {TASK_AWARE_MARK} marks a model that is told the "
        "task.",
        evaluation.overall,
    )
    if evaluation.named_task:
        print_comparison("For a named task:", evaluation.named_task)
    if later := evaluation.strictly_later:
        print_comparison(f"On the {later.tasks:,} tasks from a strictly later day:", later)
    if evaluation.fairness:
        _print_fairness(console, evaluation.fairness, evaluation.lead)
    if evaluation.hiring:
        _print_hiring(console, evaluation.hiring, evaluation.lead)
    for name, summary in evaluation.entrants.items():
        if summary.note:
            console.print(f"{name}: {summary.note}")
    for section, reason in evaluation.left_out.items():
        console.print(f"Left out {section}: {reason}")


def _print_fairness(console: Console, fairness: Fairness, lead_name: str) -> None:
    console.print("Groups of workers", style="bold")
    for finding in group_text.describe_findings(fairness, lead_name) or [group_text.NO_FINDING]:
        console.print(f"- {finding}")
    for grouping in fairness.groupings:
        for table in group_text.build_group_tables(
            fairness, grouping, lead_name, escape_unprintable
        ):
            _print_captioned_table(console, table, f"By {quote_name(grouping.column)}: ")
    for definition in group_text.define_measures(lead_name):
        console.print(definition)


def _print_hiring(console: Console, hiring: Hiring, lead_name: str) -> None:
    console.print("\nRanking applicants", style="bold")
    console.print(hiring_text.describe_openings(hiring))
    for table in hiring_text.build_hiring_tables(hiring, lead_name):
        _print_captioned_table(console, table)
        console.print(table.legend)


def _print_captioned_table(console: Console, table: Table, prefix: str = "") -> None:
    """Print `table` under `prefix` and its caption, with each interval below its value."""
    rows = [[Cell("\n".join(filter(None, cell))) for cell in row] for row in table.rows]
    console.print(f"\n{prefix}{table.caption}", _build_grid(table._replace(rows=rows)))


def _build_grid(table: Table, interval_column: int | None = None) -> Grid:
    """Convert `table` to a Rich table, with the intervals of `interval_column` in a new column."""
    header = list(table.header)
    rows = [[cell.value for cell in row] for row in table.rows]
    if interval_column:
        header.insert(interval_column + 1, "95% interval")
        for values, row in zip(rows, table.rows, strict=True):
            values.insert(interval_column + 1, row[interval_column].interval)
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, padding=0)
    for index, title in enumerate(header):
        grid.add_column(title, justify="right" if index else "left", overflow="fold")
    for values in rows:
        grid.add_row(*values)
    return grid
