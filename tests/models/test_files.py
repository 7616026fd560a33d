"""Atomic outputs, temporary files and limited reads."""

import gzip
import json
import os
import re
import resource
import stat
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from renown_models import files, model_file
from renown_models.errors import RenownError


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@contextmanager
def limit_file_size(max_bytes):
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


def test_interleaved_writers_of_one_path_each_leave_a_whole_file(tmp_path):
    path = tmp_path / ("é" * 127)
    with files.open_output(path) as first:
        first.write(b"a" * 100_000)
        files.write_output(path, b"b" * 300_000)
        assert path.read_bytes() == b"b" * 300_000
        first.write(b"a" * 100_000)
    assert path.read_bytes() == b"a" * 200_000
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("is_private", [True, False])
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_existing_file_keeps_its_mode_and_is_private_while_written(tmp_path, mode, is_private):
    path = tmp_path / "out"
    path.touch()
    path.chmod(mode)
    with files.open_output(path, is_private=is_private) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
    assert get_mode(path) == mode


def test_new_file_is_private_or_follows_the_umask(tmp_path):
    files.write_output(tmp_path / "private", b"")
    files.write_output(tmp_path / "shared", b"", is_private=False)
    (tmp_path / "reference").touch()
    assert get_mode(tmp_path / "private") == 0o600
    assert get_mode(tmp_path / "shared") == get_mode(tmp_path / "reference")


def test_symbolic_link_is_kept_and_its_target_is_written(tmp_path):
    link = tmp_path / "link"
    link.symlink_to("target")
    for content in (b"created", b"replaced"):
        files.write_output(link, content)
        assert link.is_symlink() and (tmp_path / "target").read_bytes() == content


def test_named_pipe_is_written_directly(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with ThreadPoolExecutor(1) as pool:
        content = pool.submit(path.read_bytes)
        files.write_output(path, b"x" * 200_000)
    assert content.result() == b"x" * 200_000 and path.is_fifo()


@pytest.mark.parametrize("excess_bytes", [1, 1_000_000])
def test_failed_write_names_the_path_and_keeps_the_previous_file(tmp_path, excess_bytes):
    path = tmp_path / "out"
    path.write_bytes(b"previous")
    with (
        pytest.raises(RenownError, match=re.escape(f"cannot write {path}: File too large")),
        limit_file_size(1_000_000),
    ):
        files.write_output(path, bytes(1_000_000 + excess_bytes))
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"previous"


@pytest.mark.parametrize("excess_bytes", [1, 1_000_000])
def test_failed_write_of_temporary_file_names_its_directory(tmp_path, monkeypatch, excess_bytes):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with (
        pytest.raises(RenownError, match=re.escape(f"{tmp_path} (set TMPDIR")),
        limit_file_size(1_000_000),
        files.create_temporary_file() as file,
    ):
        file.write(bytes(1_000_000 + excess_bytes))
    assert not list(tmp_path.iterdir())


def test_endless_device_is_rejected_at_the_limit():
    with pytest.raises(RenownError, match="/dev/zero is larger than 1,048,576 bytes"):
        files.read_secret(Path("/dev/zero"))


@pytest.mark.parametrize(
    ("header", "is_compressed", "expected"),
    [
        ({}, False, "is not a Renown model"),
        ({"renown_model": 3}, False, "2,000,000 JSON values"),
        ({"renown_model": 3}, True, "is not a Renown model"),
    ],
)
def test_other_json_is_rejected_as_a_model_before_parsing(
    tmp_path, header, is_compressed, expected
):
    data = json.dumps(header | {"rows": 0}).encode()[:-2] + b"[" + b"[]," * 3_000_000 + b"[]]}"
    path = tmp_path / "model.json"
    path.write_bytes(gzip.compress(data, 1) if is_compressed else data)
    tracemalloc.start()
    try:
        with pytest.raises(RenownError, match=expected):
            model_file.load(path)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(data)
    finally:
        tracemalloc.stop()
