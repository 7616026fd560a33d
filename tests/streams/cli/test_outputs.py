"""What the commands write: file modes, write errors, and text in CSV and on a terminal."""

import csv
import io
import json
import logging
import re
import resource
import stat
import subprocess
import tempfile

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from renown_models.errors import RenownError
from renown_models.escaping import UNSAFE_CELL_PATTERN, escape_cell, unescape_cell
from renown_streams import Reputations
from renown_streams.cli import console
from renown_streams.ingest import spool
from renown_streams.ingest.log_reader import read_logs
from scripts.harness.market import RENOWN, build_environment, run_cli
from tests.models.test_files import limit_file_size
from tests.streams.examples import DECODER, build_dated_void, build_task, generate_tasks, write_log
from tests.streams.ingest.helpers import run_command

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
CONTROL_TEXT = "a\x1b[2J\x9b\u202eb"
TEXTS = [
    *('=HYPERLINK("http://example.com")', "+1+1", "-1+1", "@SUM(1)", "\t=1", "\r=2", "-7", "-7.0"),
    *("'=1", "''", "'plain", '\'"quoted"', '\'"\\u001b"', "a\\x1b", "NULL", "\\N", "1.5E+10"),
    *(CONTROL_TEXT, "a\r\nb", "a\x00b", "a\ufdd0b", "a\ntask.completed,w,t,2024-01-01,5\nb"),
]
EVENTS = [
    event | {"renown_verbatim": 1}
    for text in TEXTS
    for event in (
        build_task(text, text, text=text, employer_id=text, category=text, skills=[text, "z"]),
        build_dated_void(text, "other", reason=text, actor=text),
    )
]
SCALE = ("--scale", "1:5")


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_command("replay", write_log(tmp_path / "log.jsonl", EVENTS), *SCALE)
    assert result.code == 0, result.err
    return tmp_path


def export_ledgers(store):
    with Reputations.open(store) as reputations:
        return [reputations.export(text) for text in TEXTS]


def assert_safe_csv(text, delimiter=","):
    assert not CONTROL.search(text)
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if re.match(r"[=+@\t]|-(?![\d.]+$)", cell)]
    return cells


@given(st.text("'\"=+-@\t\r\n\\u0.1a\x1b\x9b\u202e\uff1d", max_size=8) | st.text())
def test_escaped_cell_is_safe_and_reversible(text):
    cell = escape_cell(text)
    assert unescape_cell(cell) == text
    assert not CONTROL.search(cell) and not re.match(r"[=+@\t]|-(?![\d.]+$)", cell)
    assert cell == text or pl.Series([text]).str.contains(UNSAFE_CELL_PATTERN).item()


@pytest.mark.parametrize("name", ["all.csv", "all.tsv", "all.csv.gz", "all.jsonl", "all.parquet"])
def test_export_is_safe_and_replays_exactly(directory, name):
    assert run_command("export", "--all", "--out", name)[::2] == (0, "")
    if name.endswith("sv"):
        text = (directory / name).read_bytes().decode()
        assert "-7" in assert_safe_csv(text, "\t" if name == "all.tsv" else ",")
    assert run_command("replay", name, *SCALE, "--store", "copy.db")[0] == 0
    expected = export_ledgers("renown.db")
    assert all(expected) and export_ledgers("copy.db") == expected


def test_log_without_the_marker_keeps_its_apostrophes(directory):
    header = "type,worker_id,task_id,completed_at,rating,text,worker_hash"
    (directory / "old.csv").write_text(f"{header}\ntask.completed,'=9,t,1700000000,4,''a,\n")
    assert run_command("replay", "old.csv").code == 0
    assert json.loads(run_cli("export", "'=9").stdout)["text"] == "''a"


@pytest.mark.parametrize(
    "arguments",
    [
        ("scores",),
        ("scores", "--by-competency"),
        ("predict", "log.jsonl", *SCALE),
        ("void", "--employer", CONTROL_TEXT, "--dry-run"),
        ("void", "--employer", TEXTS[0], "--dry-run"),
    ],
)
def test_printed_csv_is_safe(arguments):
    result = run_command(*arguments)
    assert result.code == 0 and not CONTROL.search(result.err)
    assert {CONTROL_TEXT, TEXTS[0]} & set(map(unescape_cell, assert_safe_csv(result.out)))


def test_exported_worker_has_exact_values_and_no_raw_control_character():
    output = run_cli("export", CONTROL_TEXT).stdout
    assert not CONTROL.search(output)
    assert {json.loads(line)["worker_id"] for line in output.splitlines()} == {CONTROL_TEXT}


def test_file_names_in_warnings_and_errors_are_escaped(directory):
    (directory / "logs").mkdir()
    write_log(directory / "logs" / f"{CONTROL_TEXT}.jsonl", [build_task(rating=9)])
    errors = run_command("replay", "logs").err
    errors += run_cli("replay", f"{CONTROL_TEXT}.csv", check=False).stderr
    assert errors.count(r"a\x1b[2J\x9b\u202eb") == 2 and not CONTROL.search(errors)


@pytest.mark.parametrize("arguments", [("score", "w", CONTROL_TEXT), (f"--{CONTROL_TEXT}",)])
def test_usage_error_is_escaped(arguments):
    result = run_command(*arguments)
    assert result.code == 2 and r"\u202e" in result.err and not CONTROL.search(result.err)


def test_log_line_on_a_terminal_is_escaped(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setattr(logging.root, "handlers", [])
    console.configure_logging("warning")
    logging.getLogger("renown").warning("rejected %s", CONTROL_TEXT)
    assert terminal.getvalue().endswith("rejected a\\x1b[2J\\x9b\\u202eb\n")


def test_new_files_with_personal_data_are_private(directory):
    run_command("export", "--all", "--out", "all.parquet")
    run_command("scores", "--out", "scores.csv")
    for name in ("all.parquet", "scores.csv", "renown.db"):
        assert stat.S_IMODE((directory / name).stat().st_mode) == 0o600


def test_redirected_standard_output_is_appended_to_without_the_summary(directory):
    path = directory / "appended"
    path.write_text("first\n")
    with path.open("a") as file:
        command = [*RENOWN, "scores", "--out", "/dev/fd/1"]
        subprocess.run(command, stdout=file, env=build_environment(), check=True)
    assert path.read_text() == "first\n" + run_command("scores").out


def test_fit_does_not_overwrite_its_input():
    result = run_command("fit", "--from-store", "renown.db", "--out", "renown.db")
    assert result.code == 1 and "already reads or writes it" in result.err


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl.gz", "out.parquet"])
def test_full_disk_names_the_output_and_leaves_no_file(directory, name):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    expected = set(directory.iterdir())
    result = run_cli("simulate", "--out", name, "--tasks", 5000, check=False, preexec_fn=set_limit)
    assert result.stderr == f"renown: cannot write {name}: File too large\n"
    assert set(directory.iterdir()) == expected


def test_full_disk_under_the_spool_names_its_directory(directory, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    [chunk] = read_logs([write_log(directory / "a.jsonl", generate_tasks(500))], DECODER.scales)
    events = spool.Spool()
    with pytest.raises(RenownError, match=re.escape(str(directory))), limit_file_size(1_000_000):
        for _ in range(1000):
            events.add(chunk.events)
