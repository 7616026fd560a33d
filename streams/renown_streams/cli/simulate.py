"""`renown simulate`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from renown_models.errors import RenownError
from renown_models.files import validate_output_paths
from renown_models.scale import Scale
from renown_models.simulation import defaults
from renown_streams.cli.console import print_summary

commands = typer.Typer()

_MARKET_HELP = "In `inflated` 85% of ratings are perfect, and workers do worse in unfamiliar work."
_inflated_option = partial(typer.Option, rich_help_panel="The inflated market")


@commands.command("simulate")
def simulate_log(
    out: Annotated[Path, typer.Option(metavar="LOG", help="Its ending sets the format.")],
    market: Annotated[Literal["plain", "inflated"], typer.Option(help=_MARKET_HELP)] = "plain",
    tasks: Annotated[int, typer.Option(help="How many rated tasks.")] = 100_000,
    workers: Annotated[int, typer.Option(help="How many workers share them.")] = 5_000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.")] = 0,
    scale: Annotated[str, typer.Option(metavar="LOW:HIGH", help="The rating scale.")] = "1:5",
    categories: Annotated[
        int, typer.Option(help="How many kinds of work.")
    ] = defaults.CATEGORY_COUNT,
    skills: Annotated[int, typer.Option(help="How many skills in all.")] = defaults.SKILL_COUNT,
    skills_a_task: Annotated[
        int, typer.Option(help="How many skills a task needs.")
    ] = defaults.SKILLS_PER_TASK,
    skew: Annotated[
        float, typer.Option(help="How unevenly work is shared; 0 is even.")
    ] = defaults.ACTIVITY_SKEW,
    applications: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write who applied for each task.")
    ] = None,
    private_scale: Annotated[
        str | None, _inflated_option(metavar="LOW:HIGH", help="Add private ratings.")
    ] = None,
    rings: Annotated[int, _inflated_option(help="Plant this many rings of fake raters.")] = 0,
    spiteful: Annotated[int, _inflated_option(help="Make this many employers spiteful.")] = 0,
) -> None:
    """Write the log of a synthetic marketplace, in time order."""
    from renown_models.simulation import inflated, marketplace
    from renown_models.simulation.applications import simulate_applications
    from renown_streams.ingest.files.log_writer import get_log_format, write_log

    for path in filter(None, (out, applications)):
        get_log_format(path)
    if applications and applications.resolve() == out.resolve():
        raise RenownError("--applications and --out must be different files")
    validate_output_paths(filter(None, (out, applications)))
    if market == "plain" and (private_scale or rings or spiteful):
        raise RenownError("--private-scale, --rings and --spiteful need --market inflated")
    public_scale = Scale.parse(scale)
    parsed_private_scale = Scale.parse(private_scale) if private_scale else None
    simulate_inflated = partial(
        inflated.simulate_inflated_market,
        private_scale=parsed_private_scale,
        ring_count=rings,
        spiteful_count=spiteful,
    )
    log = (simulate_inflated if market == "inflated" else marketplace.simulate_market)(
        tasks,
        workers,
        seed,
        category_count=categories,
        skill_count=skills,
        skills_per_task=skills_a_task,
        skew=skew,
        scale=public_scale,
    )
    write_log(log, out)
    summary = f"{log.height} tasks of {log['worker_id'].n_unique()} workers"
    private_option = f" --private-scale {parsed_private_scale}" if private_scale else ""
    message = f"wrote {summary} to {out}: read it with --scale {public_scale}{private_option}"
    print_summary(message, out, applications)
    if applications:
        applications_log = simulate_applications(log, seed)
        write_log(applications_log, applications)
        message = f"wrote {applications_log.height} applications to {applications}"
        print_summary(message, out, applications)
