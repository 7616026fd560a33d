"""`renown fit` and `predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from renown_models.errors import RenownError
from renown_models.files import validate_output_paths
from renown_models.kinds import DEFAULT_KIND, PACKAGES, validate_policy
from renown_models.policy import NO_POLICY
from renown_streams.cli import options
from renown_streams.cli.console import print_summary, show_progress
from renown_streams.cli.csv_output import print_csv
from renown_streams.cli.evaluate import ApplicationFields, Applications
from renown_streams.cli.mapping_options import (
    add_mapping_options,
    collect_logs,
    parse_pairs,
    require_logs,
)
from renown_streams.cli.read_progress import FromStore, Logs, ReadReporter, SourceLogs
from renown_streams.ingest.mapping import Mapping

commands = typer.Typer()


@commands.command("fit")
@add_mapping_options
def fit_model(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the model goes.")],
    mapping: Mapping,
    logs: Logs = None,
    source: SourceLogs = None,
    from_store: FromStore = None,
    hold_out: Annotated[
        float,
        typer.Option(metavar="DAYS", min=0, help="Leave out the latest, to compare models on."),
    ] = 0,
    scale: options.Scale = None,
    private_scale: options.PrivateScale = None,
    policy: options.Policy = None,
    applications: Applications = None,
    application_field: ApplicationFields = None,
    kind: Annotated[str, typer.Option(help=f"One of {', '.join(PACKAGES)}.")] = DEFAULT_KIND,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="One of the kind's options.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same model.")] = None,
) -> None:
    """Fit a model to logs or a store. Refused rows are named, and the exit code is then 1."""
    from renown_models import fitting, model_file
    from renown_streams.cli.training_data import read_history, read_stored_history, resolve_scales
    from renown_streams.engine.datasets.hold_out import drop_latest_days

    model_options = options.parse_model_options(None, scale, private_scale, policy=policy)
    source_logs = collect_logs(logs, source, mapping)
    store_seed = resolve_scales(from_store, source_logs, model_options)
    scales, fit_policy = store_seed.scales, store_seed.policy or NO_POLICY
    if not scales:
        raise RenownError("fitting needs the rating scale: give --scale, such as --scale 1:5")
    inputs = [*(log.path for log in source_logs), applications, from_store, policy]
    validate_output_paths([out], map(Path, filter(None, inputs)))
    fitting.get_options_schema(kind)
    validate_policy(kind, fit_policy)
    fit_policy.validate_scale(scales.public)
    if applications and kind != "hmm":
        raise RenownError(f"--applications gives hiring rates, which --kind hmm reads, not {kind}")
    settings = dict(parse_pairs(option or [], "--option"))
    settings |= {} if seed is None else {"seed": str(seed)}
    with show_progress() as progress:
        if from_store:
            data = read_stored_history(from_store, scales, fit_policy, progress)
        else:
            data = read_history(source_logs, scales, fit_policy, mapping, progress)
        history = data.with_applications(applications, application_field, mapping).history
        history = drop_latest_days(history, hold_out)
        model = fitting.fit(history, kind, settings, progress)
    if from_store and not policy:  # so that activation keeps the store's policy of that time
        model = replace(model, policy=NO_POLICY)
    model_file.save(model, out)
    summary = f"{len(history)} tasks of {len(history.worker_ids)} workers"
    model_id = model_file.compute_model_id(model)
    print_summary(f"fitted {model_id} to {summary}, and wrote it to {out}", out)
    if applications:
        with_rate_count = int((history.tasks.hiring_rate >= 0).sum())
        print_summary(
            f"{with_rate_count} of them have a hiring rate. Live events must bring their own "
            "hiring_rate.",
            out,
        )
    data.finish()


@commands.command("predict")
@add_mapping_options
def predict_ratings(
    mapping: Mapping,
    logs: Logs = None,
    source: SourceLogs = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default the built-in model.")
    ] = None,
    scale: options.Scale = None,
    private_scale: options.PrivateScale = None,
    policy: options.Policy = None,
) -> None:
    """Print as CSV, in the log's order, each rating as predicted before it is seen."""
    from renown_streams.engine.datasets.predictions import predict_log
    from renown_streams.ingest.log_reader import read_logs

    source_logs = require_logs(logs, source, mapping)
    if not (model or scale):
        raise RenownError("predicting needs a --model, or the rating scale, such as --scale 1:5")
    seed = options.parse_model_options(model, scale, private_scale, policy=policy)
    predictor = seed.get_scoring_model()
    seed.validate_scale(predictor.scale, "the model")
    with show_progress() as progress:
        chunks = read_logs(source_logs, predictor.scales, mapping)
        reporter = ReadReporter(progress)
        predictions, conflicts = predict_log(chunks, predictor, reporter)
    print_csv(("task_id", "predicted"), predictions)
    reporter.finish(conflicts)
