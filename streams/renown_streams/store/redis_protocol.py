"""RESP encoding of commands, with a column of arguments framed in one kernel call.

hiredis needs a Python object per argument, built under the GIL. With two events per worker, that
costs the updater more than a twentieth of its CPU time.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Bytes
from renown_models.compiled import kernel
from renown_streams.native.byte_column import ByteColumn
from renown_streams.native.intrinsics import copy_bytes
from renown_streams.native.json_writer import encode_literal, write_byte, write_bytes, write_integer


class KeyValuePairs(NamedTuple):
    """Arguments that alternate between `keys` and `values`."""

    keys: ByteColumn
    values: ByteColumn


Argument = bytes | str | int | ByteColumn | KeyValuePairs

_MAX_COPIED_BYTES = 64 * 1024
_MAX_FRAMING_BYTES = 16
_DOLLAR = ord("$")
_LINE_END = encode_literal("\r\n")


class Command(NamedTuple):
    name: str
    frames: list[bytes | memoryview]


def encode_command(name: str, *arguments: Argument) -> Command:
    """Encode the command `name` with `arguments`. A `ByteColumn` expands to its items."""
    argument_count = 0
    frames: list[bytes | memoryview] = []
    for argument in (name, *arguments):
        if isinstance(argument, tuple):
            columns = tuple(argument) if isinstance(argument, KeyValuePairs) else (argument,)
            argument_count += len(columns) * columns[0].size
            frames.append(_frame_columns(columns))
        else:
            argument_count += 1
            data = argument if isinstance(argument, bytes) else str(argument).encode()
            frames.append(b"$%d\r\n%b\r\n" % (len(data), data))
    return Command(name, [b"*%d\r\n" % argument_count, *frames])


def coalesce_frames(commands: Iterable[Command]) -> list[bytes | memoryview]:
    """Join the small frames of `commands` to save system calls, without copying large ones."""
    frames = (frame for command in commands for frame in command.frames)
    buffers: list[bytes | memoryview] = []
    for is_large, run in groupby(frames, lambda frame: len(frame) > _MAX_COPIED_BYTES):
        run_frames = list(run)
        buffers += run_frames if is_large else [b"".join(run_frames)]
    return buffers


def _frame_columns(columns: tuple[ByteColumn, ...]) -> memoryview:
    capacity = sum(column.lengths.sum() + _MAX_FRAMING_BYTES * column.size for column in columns)
    buffer = np.empty(capacity, np.uint8)
    return buffer[: _frame_rows(columns, buffer)].data


@kernel
def _frame_rows(columns: tuple[ByteColumn, ...], output: Bytes) -> int:
    position = 0
    for row in range(len(columns[0].first)):
        for data, first, end in columns:
            length = end[row] - first[row]
            position = write_byte(output, position, _DOLLAR)
            position = write_integer(output, position, length)
            position = write_bytes(output, position, _LINE_END)
            copy_bytes(output, position, data, first[row], length)
            position = write_bytes(output, position + length, _LINE_END)
    return position
