"""The exit code of a correction whose id matches nothing in the store."""

import pytest
from typer.testing import CliRunner

from renown_streams.cli.main import app
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import apply_events, create_store_metadata, generate_tasks

EVENTS = generate_tasks(40)
TARGETS = [
    ("--employer", "mistyped"),
    ("--worker", "mistyped", "--task", EVENTS[0]["task_id"]),
    ("--worker", EVENTS[0]["worker_id"], "--task", "mistyped"),
]
COMMANDS = [("erase", "mistyped")] + [
    (command, *target, *dry_run)
    for command in ("void", "restore")
    for target in TARGETS
    for dry_run in ((), ("--dry-run",))
]


@pytest.fixture
def metadata(tmp_path):
    filled = create_store_metadata(tmp_path / "renown.db")
    apply_events(filled, EVENTS, publish=False)
    return filled


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_unknown_id_exits_with_3_and_changes_no_score(metadata, arguments):
    expected_scores = read_stored_scores(metadata)
    result = CliRunner().invoke(app, [*arguments, "--store", metadata.store.name])
    assert (result.exit_code, result.stdout) == (3, "")
    assert "'mistyped'" in result.stderr
    assert read_stored_scores(metadata) == expected_scores


def test_repeated_void_of_known_employer_exits_with_0(metadata):
    arguments = ["void", "--employer", EVENTS[0]["employer_id"], "--store", metadata.store.name]
    assert [CliRunner().invoke(app, arguments).exit_code for _ in range(2)] == [0, 0]
