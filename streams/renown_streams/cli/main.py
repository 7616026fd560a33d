"""The entry point. Registers the commands, binds environment variables and reports errors."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from renown_models.errors import RenownError
from renown_models.escaping import escape_lines
from renown_streams.cli.process_settings import tune_process

# In the order of `renown --help`. Each module defines a Typer named `commands`.
_COMMAND_MODULES = """
    demo run backfill simulate queries raters corrections erasure fitting models serve doctor verify
    evaluate dead_letters
"""


@contextmanager
def _escape_usage_errors() -> Iterator[None]:
    """Typer quotes arguments with their bidirectional overrides unescaped."""
    try:
        yield
    except typer.TyperException as error:
        error.message = escape_lines(error.message)
        raise


class _RootGroup(TyperGroup):
    parse_args = _escape_usage_errors()(TyperGroup.parse_args)
    invoke = _escape_usage_errors()(TyperGroup.invoke)


app = typer.Typer(
    cls=_RootGroup,
    help="Live, skill-specific worker reputation with honest uncertainty.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module_name in _COMMAND_MODULES.split():
    app.add_typer(import_module(f"renown_streams.cli.{module_name}").commands)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"renown {version('renown')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`. A RenownError or OSError exits with a one-line message."""
    tune_process()
    command: Any = typer.main.get_command(app)
    # Global options get no variable: RENOWN_VERSION is often set to the tag of an image.
    for subcommand in command.commands.values():
        _bind_environment_variables(subcommand)
    try:
        command()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (RenownError, OSError) as error:
        sys.exit(escape_lines(f"renown: {error}"))


def _bind_environment_variables(command: Any) -> None:
    for option in command.params:
        if option.param_type_name == "option" and option.envvar is None:
            option.envvar = "RENOWN_" + option.opts[0].lstrip("-").replace("-", "_").upper()
    for subcommand in getattr(command, "commands", {}).values():
        _bind_environment_variables(subcommand)
