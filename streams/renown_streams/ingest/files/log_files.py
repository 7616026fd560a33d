"""Finding and opening log files."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote_to_bytes

from renown_models.errors import RenownError
from renown_streams.ingest.files.foreign_formats import (
    SIGNATURE_BYTES,
    reject_foreign_file,
    reject_table_directories,
)
from renown_streams.ingest.mapping import LogFormat, Mapping

STANDARD_INPUT = Path("-")
BLOCK_CHARACTERS = 8 * 1024 * 1024
BLOCK_ROWS = 200_000

FORMATS: dict[str, LogFormat] = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
_PIECE_CHARACTERS = 64 * 1024
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class LogFile(NamedTuple):
    """`stream` is decompressed. `raw` is the underlying file, whose position gives the progress."""

    format: LogFormat
    stream: IO[bytes]
    raw: IO[bytes]
    partition: dict[str, str | None]

    def open_text(self, mapping: Mapping) -> IO[str]:
        """Return the stream as text in `mapping.encoding`."""
        return io.TextIOWrapper(self.stream, mapping.encoding or "utf-8-sig")


def get_extension(path: Path) -> str:
    """Return the lower-case extension of `path`, ignoring `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def get_display_name(path: Path) -> str:
    """Return the name that messages use for `path`."""
    return "standard input" if path == STANDARD_INPUT else str(path)


def find_log_files(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the files of the log at `path`, and the other files in its directory.

    A directory is searched recursively, skipping empty files and names that start with `.` or `_`.
    """
    if path != STANDARD_INPUT and not path.exists():
        raise RenownError(f"there is no log {path}")
    if not path.is_dir():
        if FORMATS.get(get_extension(path)) == "parquet":
            reject_table_directories([path.parent])
        return [path], []
    files = _list_files(path)
    reject_table_directories({path, *(file.parent for file in files)})
    log_files = [file for file in files if get_extension(file) in FORMATS]
    other_files = [file for file in files if get_extension(file) not in FORMATS]
    if not log_files:
        example = f". It has {other_files[0].relative_to(path)}" if other_files else ""
        raise RenownError(
            f"the directory {path} has no non-empty file that ends in {', '.join(FORMATS)}{example}"
        )
    return log_files, other_files


def parse_hive_partition(path: Path) -> dict[str, str | None]:
    """Return the columns that directories in `path` such as `category=design` define."""
    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return {
        _unescape_name(name): None if value == _NULL_PARTITION else _unescape_name(value)
        for name, value in pairs
    }


@contextmanager
def open_log(path: Path, mapping: Mapping) -> Iterator[LogFile]:
    """Open `path` as `mapping` says. Errors raised while it is open are prefixed with its name."""
    try:
        with ExitStack() as stack:
            is_stdin = path == STANDARD_INPUT
            raw: Any = sys.stdin.buffer if is_stdin else stack.enter_context(path.open("rb"))
            stream = raw
            if raw.peek(2).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.open(raw))
            start = stream.peek(SIGNATURE_BYTES)
            reject_foreign_file(get_extension(path), start)
            log_format = mapping.log_format or _detect_format(path, start)
            if mapping.records_path and log_format != "jsonl":
                raise RenownError(f"is read as {log_format}, and --records-path applies to JSON")
            yield LogFile(log_format, stream, raw, parse_hive_partition(path))
    except UnicodeError:
        raise RenownError(
            f"{get_display_name(path)}: is not {mapping.encoding or 'UTF-8'} text: name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise RenownError(f"{get_display_name(path)}: is truncated or corrupt: {error}") from None
    except RenownError as error:
        raise type(error)(f"{get_display_name(path)}: {error}") from None


def read_block(text: IO[str], max_line_length: int) -> str:
    """Read whole lines from `text`, up to about BLOCK_CHARACTERS or BLOCK_ROWS.

    Raise RenownError for a line of more than `max_line_length` characters.
    """
    pieces = []
    size = 0
    line_count = 0
    while size < BLOCK_CHARACTERS and line_count < BLOCK_ROWS:
        if not (piece := text.read(min(_PIECE_CHARACTERS, BLOCK_CHARACTERS))):
            break
        pieces.append(piece)
        size = size + len(piece)
        line_count = line_count + piece.count("\n")
    block = "".join(pieces)
    partial_length = size - block.rfind("\n") - 1
    block += text.readline(max(max_line_length - partial_length, 0) + 1)
    if len(block) - block.endswith("\n") - (size - partial_length) > max_line_length:
        raise RenownError(f"has a line of over {max_line_length:,} characters")
    return block if block.endswith("\n") or not block else block + "\n"


def _list_files(directory: Path) -> list[Path]:
    return [
        path
        for path in sorted(directory.rglob("*"))
        if path.is_file()
        and path.stat().st_size  # Spark writes an empty file for an empty partition
        and not any(_is_hidden(part) for part in path.relative_to(directory).parts)
    ]


def _unescape_name(text: str) -> str:
    try:
        return unquote_to_bytes(os.fsencode(text)).decode()
    except UnicodeError:
        raise RenownError(f"its Hive directory's name has invalid UTF-8: {text!a}") from None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _detect_format(path: Path, start: bytes) -> LogFormat:
    if not start:
        raise RenownError("is empty")
    if get_extension(path) in FORMATS:
        return FORMATS[get_extension(path)]
    if start.startswith(b"PAR1"):
        return "parquet"
    return "jsonl" if start.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"[")) else "csv"
