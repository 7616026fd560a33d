"""Progress bars and logging. Both write to standard error; standard output is for results."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from renown_models.escaping import escape_lines, escape_unprintable
from renown_models.files import STDOUT_DESCRIPTOR, is_same_file

# Below these levels, the libraries repeat many times a second what the updater logs once.
_LIBRARY_LEVELS = {
    "aiokafka": "CRITICAL",
    **dict.fromkeys(("faust", "mode", "redis", "renown_streams.kafka.faust_consumer"), "ERROR"),
}


@contextmanager
def show_progress() -> Iterator[Callable[[str, float | None], None]]:
    """Yield a callback that takes the stage's name and its completed fraction, or None."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)


def print_to_stderr(message: str) -> None:
    """Print `message` to standard error, with control characters escaped."""
    print(escape_lines(message), file=sys.stderr)


def print_warnings(warnings: Iterable[str]) -> None:
    """Print each of `warnings` to standard error."""
    for warning in warnings:
        print_to_stderr(f"Warning: {warning}")


def print_summary(message: str, *outputs: Path | None) -> None:
    """Print the `message` of a command that wrote `outputs`, with control characters escaped."""
    print(escape_unprintable(message), file=get_summary_stream(*outputs))


def get_summary_stream(*outputs: Path | None) -> TextIO:
    """Return standard output, or standard error if one of `outputs` is standard output."""
    is_used = any(is_same_file(path, STDOUT_DESCRIPTOR) for path in outputs if path)
    return sys.stderr if is_used else sys.stdout


def configure_logging(level: str = "info") -> None:
    """Log at `level` to standard error: as JSON Lines, or as plain text on a terminal."""
    handler = logging.StreamHandler()
    text_formatter = _TextFormatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(text_formatter if sys.stderr.isatty() else _JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    # Never DEBUG: at that level the Kafka client logs whole requests, including SASL secrets.
    for library, library_level in _LIBRARY_LEVELS.items():
        logging.getLogger(library).setLevel("INFO" if level == "debug" else library_level)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_lines(super().format(record))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": super().format(record),
        }
        return json.dumps(line)
