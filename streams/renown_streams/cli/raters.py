"""`renown raters`."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from renown_models.escaping import escape_json_controls
from renown_streams.cli import options

if TYPE_CHECKING:
    from renown_streams.queries.raters import Outlier, RaterReport, Ring, ScoreChange, SelfRating

commands = typer.Typer()

_PRINTED_CHANGE_COUNT = 3


@commands.command("raters")
def list_raters(
    store: options.Store = options.DEFAULT_STORE,
    limit: Annotated[int, typer.Option(min=1, help="How many findings of each kind.")] = 20,
    min_gap: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS",
            help="How far from other employers' ratings is far.",
            show_default="a quarter of the scale",
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, with every score.")] = False,
) -> None:
    """List employers whose ratings deserve a look, each with the evidence. It changes nothing."""
    from renown_streams.queries.raters import find_raters

    with options.open_metadata(store) as metadata:
        report = find_raters(metadata, limit, min_gap)
    if json:
        print(escape_json_controls(report.model_dump_json(indent=1)))
    else:
        print("\n".join(_format_report(report)))


def _format_report(report: RaterReport) -> Iterator[str]:
    yield f"Searched {report.tasks:,} ratings by {report.employers:,} employers."
    yield _format_heading(
        "Employers who rate far from others", len(report.outliers), report.outliers_found
    )
    for outlier in report.outliers:
        yield from _format_outlier(outlier)
    yield _format_heading(
        "Bursts of accounts that rate one worker", len(report.rings), report.rings_found
    )
    for ring in report.rings:
        yield from _format_ring(ring)
    if report.self_ratings:
        title = "Workers rated under their own id, which is chance if employers are numbered apart"
        yield _format_heading(title, len(report.self_ratings), report.self_ratings_found)
    for self_rating in report.self_ratings:
        yield from _format_self_rating(self_rating)
    if report.outliers or report.rings or report.self_ratings:
        yield "\nA flag is no proof. `renown void --employer ID --dry-run` lists one's tasks."


def _format_heading(title: str, shown_count: int, total_count: int) -> str:
    note = f", of which these are the surest {shown_count:,} (see --limit)"
    return f"\n{title}: {total_count:,}{note if shown_count < total_count else ''}"


def _format_outlier(outlier: Outlier) -> Iterator[str]:
    yield (
        f"- {outlier.employer_id!r} gave {outlier.rating:.2f} on average to {outlier.workers:,} "
        f"workers whom others rated {outlier.others:.2f} ({_format_p_value(outlier.chance)})."
    )
    yield from map(_format_score_change, outlier.moves[:_PRINTED_CHANGE_COUNT])
    if remaining := outlier.moves[_PRINTED_CHANGE_COUNT:]:
        max_change = abs(remaining[0].if_voided - remaining[0].score)
        yield f"    It would move {len(remaining):,} more by {max_change:.2f} or less."


def _format_ring(ring: Ring) -> Iterator[str]:
    others = _format_other_ratings(ring.others)
    yield (
        f"- {len(ring.employer_ids)} accounts with no other worker gave {ring.move.worker_id!r} "
        f"{ring.rating:.2f} on average, and {others} ({_format_p_value(ring.chance)})."
    )
    accounts = ", ".join(map(repr, ring.employer_ids))
    yield f"    From {ring.first_at:%Y-%m-%d} to {ring.last_at:%Y-%m-%d}: {accounts}"
    if ring.amount is not None:
        yield f"    Their median job paid {ring.amount:,.2f}. Usual is {ring.usual_amount:,.2f}."
    yield _format_score_change(ring.move)


def _format_self_rating(self_rating: SelfRating) -> Iterator[str]:
    yield (
        f"- {self_rating.move.worker_id!r} is the employer of {self_rating.tasks:,} of their own "
        f"tasks and gave {self_rating.rating:.2f} on average, and "
        f"{_format_other_ratings(self_rating.others)}."
    )
    yield _format_score_change(self_rating.move)


def _format_other_ratings(mean: float | None) -> str:
    return "nobody else has rated them" if mean is None else f"others {mean:.2f}"


def _format_score_change(change: ScoreChange) -> str:
    return (
        f"    A void would take {change.worker_id!r} "
        f"from {change.score:.2f} to {change.if_voided:.2f}."
    )


def _format_p_value(p_value: float) -> str:
    return f"by chance under 1 in {10 ** int(-math.log10(max(p_value, 1e-9))):,}"
