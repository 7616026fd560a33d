"""The tables and sentences on groups of workers that the terminal and the page share."""

from collections.abc import Callable, Iterator

from renown_models.evaluation.fairness.membership import (
    MIN_GROUP_WORKERS,
    quote_name,
    shorten_name,
)
from renown_models.evaluation.fairness.worker_measures import COVERAGE_RATING_COUNT
from renown_models.evaluation.registry import BASELINE
from renown_models.evaluation.report.tables import Cell, Table, format_estimate
from renown_models.evaluation.results import Estimate, Fairness, Finding, Grouping, WorkerGroup

NO_FINDING = (
    "No group that is large enough to measure differs by more than chance explains, in bias, "
    "error, coverage or share of the top. The intervals show how large a difference could have "
    "gone unnoticed."
)


def define_measures(lead_name: str) -> list[str]:
    """Return the definitions of the tables' figures, which compare `lead_name` with the average."""
    return [
        "Share of the top: the group's part of the workers with the highest scores after their "
        f"last task. Ties are shared evenly. Change is {lead_name}'s share less the plain "
        "average's, in percentage points.",
        "Bias: the mean of the score less the rating that followed, in rating points. Below zero, "
        f"the group is underrated. Gap is {lead_name}'s bias here less that for all other workers.",
        "Error: the RMSE on the group's held-out tasks, in rating points. Gain is the percentage "
        f"by which {lead_name}'s is below the plain average's.",
        "Coverage: the share of workers whose 90% interval held the mean of their next ratings, "
        f"up to {COVERAGE_RATING_COUNT}, allowing for that mean's noise. Gap is {lead_name}'s "
        "coverage here less that for all other workers, in percentage points.",
        f"A figure needs {MIN_GROUP_WORKERS} workers, with a held-out task except for the top, or "
        "it is n/a. A finding is stated only if it holds after allowing for the number of groups "
        "and measures. It shows a difference, and not its cause: groups with shorter histories, "
        "for one, hold less of the top than under the plain average.",
    ]


def build_group_tables(
    fairness: Fairness, grouping: Grouping, lead_name: str, escape: Callable[[str], str]
) -> Iterator[Table]:
    """Yield a table of `grouping` for each measure. `escape` is applied to the groups' names."""

    def build_table(caption: str, difference_title: str, rows: list[list[Cell]]) -> Table:
        return Table(["Group", lead_name, "Plain average", difference_title], rows, caption)

    def build_label(group: WorkerGroup, size: str) -> Cell:
        return Cell("(others)" if group.value is None else escape(shorten_name(group.value)), size)

    for index, top_size in enumerate(fairness.top_sizes):
        rows = [
            [
                build_label(g, f"{g.workers:,} workers, {g.workers / fairness.workers:.1%}"),
                *(
                    format_estimate(_get_item(g.models[name].top_shares, index), ".1f", 100)
                    for name in (lead_name, BASELINE)
                ),
                format_estimate(_get_item(g.top_share_changes, index), "+z.1f", 100),
            ]
            for g in grouping.groups
        ]
        yield build_table(f"Share of the top {top_size:,}, %", "Change", rows)
    for title, measure, format_spec, factor, difference_title, difference, difference_spec in (
        ("Bias, in rating points", "bias", "+z.3f", 1, "Gap", "bias_gap", "+z.3f"),
        ("Error (RMSE), in rating points", "rmse", ".3f", 1, "Gain %", "rmse_gain", "+z.1f"),
        ("Coverage of the 90% interval, %", "coverage", ".1f", 100, "Gap", "coverage_gap", "+z.1f"),
    ):
        rows = [
            [
                build_label(g, f"{g.tested_workers:,} tested"),
                *(
                    format_estimate(getattr(g.models[name], measure), format_spec, factor)
                    for name in (lead_name, BASELINE)
                ),
                format_estimate(getattr(g, difference), difference_spec, factor),
            ]
            for g in grouping.groups
        ]
        yield build_table(title, difference_title, rows)


def describe_findings(fairness: Fairness, lead_name: str) -> list[str]:
    """Return a sentence for each finding in `fairness`, those of disadvantaged groups first.

    Where two groups mirror each other, only the disadvantaged one is described.
    """
    disadvantages: list[str] = []
    advantages: list[str] = []
    for grouping in fairness.groupings:
        for group in grouping.groups:
            for finding in group.findings:
                difference = group.get_difference(finding, fairness.top_sizes)
                assert difference is not None
                is_mirrored = (
                    len(grouping.groups) == 2
                    and finding.measure != "rmse"
                    and all(finding in other.findings for other in grouping.groups)
                )
                if difference.value < 0 or not is_mirrored:
                    subject = _describe_group(grouping, group)
                    claim = _describe_finding(fairness, group, finding, difference, lead_name)
                    sentences = disadvantages if difference.value < 0 else advantages
                    sentences.append(f"{subject} {claim}.")
    return disadvantages + advantages


def _get_item(estimates: list[Estimate], index: int) -> Estimate | None:
    return estimates[index] if estimates else None


def _describe_group(grouping: Grouping, group: WorkerGroup) -> str:
    column = quote_name(grouping.column)
    if group.value is None:
        return f"Workers with no {column}, or a rare one,"
    return f"Workers whose {column} is {quote_name(group.value)}"


def _describe_finding(
    fairness: Fairness, group: WorkerGroup, finding: Finding, difference: Estimate, lead_name: str
) -> str:
    lead, baseline = group.models[lead_name], group.models[BASELINE]
    is_lower = difference.value < 0
    size = abs(difference.value)
    low, high = sorted([abs(difference.low), abs(difference.high)])
    if finding.top_size:
        index = fairness.top_sizes.index(finding.top_size)
        return (
            f"hold {lead.top_shares[index].value:.1%} of the top {finding.top_size:,} under "
            f"{lead_name}, and {baseline.top_shares[index].value:.1%} under the plain average: "
            f"very likely {100 * low:.1f} to {100 * high:.1f} percentage points "
            f"{'less' if is_lower else 'more'}. They are {group.workers / fairness.workers:.1%} "
            "of all workers"
        )
    if finding.measure == "bias":
        return (
            f"are {'underrated' if is_lower else 'overrated'} by {lead_name} relative to other "
            f"workers, by {size:.3f} rating points (very likely {low:.3f} to {high:.3f})"
        )
    if finding.measure == "rmse":
        return (
            f"get an error from {lead_name} that is {size:.1f}% "
            f"{'larger' if is_lower else 'smaller'} than the plain average's (very likely "
            f"{low:.1f} to {high:.1f}%), which differs from what other workers get"
        )
    assert lead.coverage is not None
    return (
        f"are covered by {lead_name}'s 90% interval {lead.coverage.value:.1%} of the time: very "
        f"likely {100 * low:.1f} to {100 * high:.1f} percentage points "
        f"{'less' if is_lower else 'more'} often than other workers"
    )
