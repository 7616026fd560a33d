"""File I/O: atomic outputs, temporary files, and reads with a size limit."""

import io
import os
import secrets
import stat
import tempfile
from collections.abc import Buffer, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from renown_models.errors import RenownError

MAX_SECRET_BYTES = 1024 * 1024

STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2
_READ_BYTES = 1024 * 1024
# Leaves room for a suffix within the 255 bytes of a file name.
_MAX_STEM_CHARACTERS = 50


@contextmanager
def open_output(path: Path, *, is_private: bool = True) -> Iterator[IO[bytes]]:
    """Yield a file that atomically replaces `path`, or its link's target, unless the block raises.

    An existing file keeps its mode and owner. If `is_private`, a new file has mode 0600. A pipe, a
    device or a standard stream is written directly. A write error raises RenownError with `path`.
    """
    validate_output_paths([path])
    with _translate_write_errors(str(path)), ExitStack() as stack:
        if is_same_file(path, STDOUT_DESCRIPTOR):
            descriptor = os.dup(STDOUT_DESCRIPTOR)
        elif is_same_file(path, _STDERR_DESCRIPTOR):
            descriptor = os.dup(_STDERR_DESCRIPTOR)
        elif is_special_file(path):
            descriptor = os.open(path, os.O_WRONLY)
        else:
            descriptor = os.dup(stack.enter_context(_replace_file(path.resolve(), is_private)))
        yield stack.enter_context(os.fdopen(descriptor, "wb"))


def write_output(path: Path, data: bytes, *, is_private: bool = True) -> None:
    """Write `data` to `path`. See `open_output` for `is_private`."""
    with open_output(path, is_private=is_private) as file:
        file.write(data)


def validate_output_paths(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Raise RenownError if one of `outputs` cannot be a file, is repeated or is among `inputs`."""
    used_paths = {path.resolve() for path in inputs}
    for path in outputs:
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise RenownError(f"cannot write {path}: name a file in a directory that exists")
        if path.resolve() in used_paths:
            raise RenownError(f"cannot write {path}: this command already reads or writes it")
        used_paths.add(path.resolve())


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe, a socket or a device."""
    return path.exists() and not (path.is_file() or path.is_dir())


def is_same_file(path: Path, descriptor: int) -> bool:
    """Return whether `path` is the file that is open as `descriptor`."""
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def create_temporary_file() -> IO[bytes]:
    """Return a private file with no name. A write error raises RenownError with its directory."""
    with _translate_write_errors(_describe_temporary_file()), tempfile.TemporaryFile() as file:
        return io.BufferedRandom(_TemporaryFile(os.dup(file.fileno()), "r+"))


def read_file(path: Path, max_bytes: int, description: str) -> bytes:
    """Return the content of `path`. Over `max_bytes`, raise RenownError with its `description`."""
    content = io.BytesIO()
    with path.open("rb") as file:
        # A pipe or a device reports no size.
        while max(os.fstat(file.fileno()).st_size, content.tell()) <= max_bytes:
            if not content.write(file.read(_READ_BYTES)):
                return content.getvalue()
    raise RenownError(f"{path} is larger than {max_bytes:,} bytes, the limit for {description}")


def read_secret(path: Path) -> str:
    """Return the text of the password or token file `path`."""
    try:
        return read_file(path, MAX_SECRET_BYTES, "a password or token file").decode()
    except UnicodeError:
        raise RenownError(f"{path} is not UTF-8 text") from None


class _TemporaryFile(io.FileIO):
    def write(self, data: Buffer, /) -> int:
        with _translate_write_errors(_describe_temporary_file()):
            return super().write(data)


def _describe_temporary_file() -> str:
    return f"a temporary file in {tempfile.gettempdir()} (set TMPDIR to use another directory)"


@contextmanager
def _translate_write_errors(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RenownError(f"cannot write {name}: {error.strerror or error}") from None


@contextmanager
def _replace_file(path: Path, is_private: bool) -> Iterator[int]:
    """Yield the descriptor of a unique file beside `path`, and then rename that file to `path`."""
    previous = None
    with suppress(FileNotFoundError):
        previous = path.stat()
    name = f".{path.name[:_MAX_STEM_CHARACTERS]}.{secrets.token_hex(8)}.partial"
    temporary_path = path.with_name(name)
    mode = 0o600 if is_private or previous else 0o666
    descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        yield descriptor
        if previous:
            _copy_permissions(previous, descriptor)
        os.fsync(descriptor)
        temporary_path.replace(path)
    finally:
        os.close(descriptor)
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: os.stat_result, descriptor: int) -> None:
    """Only root can set the owner. If the group cannot be set, no other group gains its access."""
    for owner, group in ((-1, source.st_gid), (source.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    mode = stat.S_IMODE(source.st_mode)
    has_same_group = os.fstat(descriptor).st_gid == source.st_gid
    os.fchmod(descriptor, mode if has_same_group else mode & ~stat.S_IRWXG)
