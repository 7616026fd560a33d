"""The mapping as command-line options. An option overrides its variable, then `renown.toml`."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from renown_models.errors import RenownError
from renown_streams.ingest.config_file import STORE_SETTINGS, load_config
from renown_streams.ingest.mapping import (
    DateOrder,
    DecimalMark,
    Envelope,
    Escape,
    LogFormat,
    Mapping,
    Quoting,
)
from renown_streams.ingest.sources import SourceLog, select_source

Command = Callable[..., None]


def _build_option(
    value_type: Any, name: str, metavar: str | None, help_text: str, panel: str = "Mapping"
) -> Any:
    option = typer.Option(name, metavar=metavar, help=help_text, rich_help_panel=panel)
    return Annotated[value_type | None, option]


_EVENT_OPTIONS = {
    "config": _build_option(Path, "--config", "FILE", "These settings; by default ./renown.toml."),
    "type": _build_option(str, "--type", "TYPE", "Of every record, such as task.rated."),
    "fields": _build_option(
        list[str], "--field", "[SOURCE.]OURS=THEIRS", "A field's column or dotted path."
    ),
    "sub_scores": _build_option(list[str], "--sub-score", "PATH", "One of the scores to average."),
    "types": _build_option(list[str], "--event-type", "THEIRS=OURS", "What an event type means."),
    "only": _build_option(
        list[str], "--only", "PATH=VALUE", "Ignore other records. PATH= is null."
    ),
    "defaults": _build_option(
        list[str], "--default", "FIELD=VALUE", "The value of a field that a record lacks."
    ),
    "id_types": _build_option(
        list[str],
        "--id-type",
        "FIELD=TYPE",
        "number (7.0 is 7), dotted, uuid, or text (unchanged).",
    ),
    "date_order": _build_option(DateOrder, "--date-order", None, "Disambiguates 03/04/2024."),
    "time_format": _build_option(
        str, "--time-format", "FORMAT", "Such as %d/%m/%Y or microseconds."
    ),
    "time_zone": _build_option(
        str, "--time-zone", "ZONE", "For times that name none; by default UTC."
    ),
    "skill_separator": _build_option(str, "--skill-separator", "TEXT", "By default |."),
    "records_path": _build_option(
        str, "--records-path", "PATH", "The list of records in a JSON document."
    ),
    "envelope": _build_option(Envelope, "--envelope", None, "What each record is wrapped in."),
    "schema_registry": _build_option(str, "--schema-registry", "URL", "For Avro and JSON Schema."),
}
_FILE_OPTIONS = {
    "log_format": _build_option(
        LogFormat, "--log-format", None, "If the name does not tell.", "Files"
    ),
    "columns": _build_option(
        str, "--columns", "A,B,C", "Names for a CSV file with no header.", "Files"
    ),
    "header_line": _build_option(int, "--header-line", "N", "Lines above it are skipped.", "Files"),
    "delimiter": _build_option(str, "--delimiter", "TEXT", "Between a CSV file's cells.", "Files"),
    "quoting": _build_option(
        Quoting, "--quoting", None, "With none, quotes are plain text.", "Files"
    ),
    "escape": _build_option(Escape, "--escape", None, r"For \" and \n within cells.", "Files"),
    "decimal_mark": _build_option(
        DecimalMark, "--decimal-mark", None, "Disambiguates 1,234.", "Files"
    ),
    "encoding": _build_option(str, "--encoding", "NAME", "If not UTF-8, such as cp1252.", "Files"),
}
# The options whose NAME=VALUE arguments are merged into the file's tables.
_PAIR_OPTIONS = {
    "fields": "--field",
    "types": "--event-type",
    "id_types": "--id-type",
    "defaults": "--default",
}


def add_mapping_options(command: Command) -> Command:
    """Replace a command's `mapping` parameter with options, and fill its store settings.

    The options for files are added only to a command that has a parameter `logs` or `log`.
    """
    declared = inspect.signature(command).parameters
    options = _EVENT_OPTIONS | (_FILE_OPTIONS if {"logs", "log"} & declared.keys() else {})

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in options}
        overrides = {name: value for name, value in values.items() if value is not None}
        config = overrides.pop("config", None)
        store_settings, mapping = load_config(config, _convert_to_settings(overrides))
        for name in declared.keys() & STORE_SETTINGS:
            arguments[name] = arguments.get(name) or store_settings.get(name)
        command(**arguments, mapping=mapping)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [p.replace(kind=keyword) for name, p in declared.items() if name != "mapping"]
    parameters += [
        inspect.Parameter(name, keyword, default=None, annotation=annotation)
        for name, annotation in options.items()
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def parse_pairs(arguments: list[str], option: str) -> list[tuple[str, str]]:
    """Split the NAME=VALUE `arguments` of `option`."""
    for argument in arguments:
        if "=" not in argument:
            raise RenownError(f"{option} takes NAME=VALUE, not {argument!r}")
    return [(name, value) for name, _, value in (argument.partition("=") for argument in arguments)]


def collect_logs(
    logs: list[Path] | None, source_logs: list[str] | None, mapping: Mapping
) -> list[SourceLog]:
    """Return `logs` and the `source_logs` of `--source`. Raise if `mapping` has no such source."""
    collected = [SourceLog(path) for path in logs or []]
    for name, path in parse_pairs(source_logs or [], "--source"):
        if not (name and path):
            raise RenownError(f"--source takes NAME=LOG, not {f'{name}={path}'!r}")
        collected.append(SourceLog(Path(path).expanduser(), name))
    for log in collected:
        select_source(mapping, log.source, str(log.path))
    return collected


def require_logs(
    logs: list[Path] | None, source_logs: list[str] | None, mapping: Mapping
) -> list[SourceLog]:
    """As `collect_logs`, for a command that has no other input."""
    if not (logs or source_logs):
        raise typer.BadParameter("give at least one, or --source NAME=LOG", param_hint="LOG")
    return collect_logs(logs, source_logs, mapping)


def _convert_to_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Convert the options' `values` to settings as `renown.toml` has them."""
    settings = {name: value for name, value in values.items() if value not in ([], ())}
    for name in _PAIR_OPTIONS.keys() & settings:
        settings[name] = dict(parse_pairs(settings[name], _PAIR_OPTIONS[name]))
    for path, value in parse_pairs(settings.pop("only", []), "--only"):
        settings.setdefault("only", {}).setdefault(path, []).append(value)
    if "columns" in settings:
        settings["columns"] = settings["columns"].split(",")
    if settings.get("delimiter") == r"\t":
        settings["delimiter"] = "\t"
    return settings
