"""`renown evaluate`."""

from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from renown_models.errors import RenownError
from renown_models.escaping import escape_json_controls
from renown_models.files import validate_output_paths, write_output
from renown_streams.cli import options
from renown_streams.cli.console import get_summary_stream, show_progress
from renown_streams.cli.mapping_options import add_mapping_options, collect_logs
from renown_streams.cli.read_progress import FromStore, Logs, SourceLogs
from renown_streams.ingest.mapping import Mapping

commands = typer.Typer()

Applications = Annotated[
    Path | None, typer.Option(metavar="LOG", help="Who applied for each opening, and the outcome.")
]
ApplicationFields = Annotated[
    list[str] | None,
    typer.Option(metavar="OURS=THEIRS", help="A field's column or path in --applications."),
]

_COMPARE_HELP = (
    "Run only these, such as joint, lightgbm or lds:transfer=basic. Repeat it for each. "
    "The verdict is on the first."
)


@commands.command("evaluate")
@add_mapping_options
def evaluate_models(
    mapping: Mapping,
    logs: Logs = None,
    source: SourceLogs = None,
    from_store: FromStore = None,
    scale: options.Scale = None,
    private_scale: options.PrivateScale = None,
    policy: options.Policy = None,
    applications: Applications = None,
    application_field: ApplicationFields = None,
    groups: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Compare groups: worker_id, and a column for each grouping."
        ),
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page.")] = None,
    # Other commands have --json as a flag, so this path needs a separate environment variable.
    json: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar="RENOWN_JSON_FILE", help="Write every figure."),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Put this fitted model on trial too.")
    ] = None,
    compare: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_COMPARE_HELP)] = None,
    split: Annotated[str, typer.Option(help="time, workers (70/30) or folds.")] = "time",
    folds: Annotated[int, typer.Option(help="How many, with --split folds.")] = 5,
    most_tasks: Annotated[
        int, typer.Option(min=1, help="A larger log is cut to a sample of workers.")
    ] = 500_000,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="For splits and fits.")] = 0,
) -> None:
    """Backtest Renown's models and the alternatives on logs. Refused rows make the exit code 1."""
    if not (model or scale or from_store):
        raise RenownError("evaluating needs a --model, or the rating scale, such as --scale 1:5")
    source_logs = collect_logs(logs, source, mapping)
    paths = [log.path for log in source_logs]
    inputs = [*paths, *map(Path, filter(None, [model, policy, applications, groups, from_store]))]
    validate_output_paths([path for path in (report, json) if path], inputs)

    from renown_models import extras

    extras.require_extra("evaluate")

    from renown_models.evaluation import study
    from renown_models.evaluation.report import page, terminal
    from renown_streams.cli.training_data import read_history, read_stored_history, resolve_scales
    from renown_streams.engine.datasets.groups import read_group_file

    model_options = options.parse_model_options(model, scale, private_scale, policy=policy)
    store_seed = resolve_scales(from_store, source_logs, model_options)
    lead_model = store_seed.get_scoring_model()
    store_seed.validate_scale(lead_model.scale, "the model")
    with_market = bool(report or json)
    plan = study.Plan(
        compare or None, lead_model if model else None, split, folds, seed, most_tasks, with_market
    )
    with show_progress() as progress:
        if from_store:
            data = read_stored_history(from_store, lead_model.scales, lead_model.policy, progress)
        else:
            data = read_history(
                source_logs, lead_model.scales, lead_model.policy, mapping, progress, True
            )
        data = data.with_applications(applications, application_field, mapping)
        if groups:
            worker_groups = read_group_file(
                groups, mapping.task_source, data.history.worker_ids, data.reporter
            )
            plan = replace(plan, groups=worker_groups)
        evaluation = study.evaluate_log(
            data.history, replace(plan, refused=data.reporter.counts_by_reason), progress
        )
    if json:
        write_output(json, escape_json_controls(evaluation.model_dump_json(indent=1)).encode())
    if report:
        title = ", ".join(typer.format_filename(path.name) for path in paths) or "the store"
        write_output(report, page.render_page(evaluation, title).encode())
    with redirect_stdout(get_summary_stream(json, report)):
        terminal.print_evaluation(evaluation)
    data.finish()
