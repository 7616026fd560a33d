import csv
import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from renown_streams import Explanation, Ranking, Reputations, Score
from renown_streams.cli.main import app
from scripts.harness.market import build_environment, run_cli
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    apply_events,
    build_erasure,
    build_task,
    create_store_metadata,
    generate_tasks,
)

UNSAFE_TEXT = "[bold]\x1b[2J\u202e<b>[/x]\x9b"
UNUSUAL_IDS = ["=1+1", "-7", 'a,"b"', "line\nbreak", "é", "Z", "名前"]
SLOW_IMPORTS = ("polars", "aiokafka", "faust", "fastapi", "redis", "sklearn", "scipy.optimize")


@pytest.fixture(scope="module")
def metadata(tmp_path_factory):
    metadata = create_store_metadata(tmp_path_factory.mktemp("queries") / "renown.db")
    unsafe_event = build_task(UNSAFE_TEXT, UNSAFE_TEXT, category=UNSAFE_TEXT, skills=[UNSAFE_TEXT])
    unusual_events = [build_task(worker) for worker in UNUSUAL_IDS]
    apply_events(
        metadata,
        [
            *generate_tasks(200),
            unsafe_event,
            *unusual_events,
            build_task("unrated", rating=None),
            build_erasure("w9"),
        ],
    )
    return metadata


@pytest.fixture
def run_command(metadata):
    def run_command(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--store", metadata.store.name])
        assert result.exit_code == 0, result.exception
        return result.stdout

    return run_command


def test_json_output_equals_the_python_result(metadata, run_command):
    reputations = Reputations(metadata.store)
    arguments = ("--category", "Code", "--skills", "SQL,python", "--at", "2023-11-16", "--json")
    query = {"category": "code", "skills": ["python", "sql"], "at": "2023-11-16"}
    assert Score.model_validate_json(run_command("score", "w1", *arguments)) == reputations.score(
        "w1", **query
    )
    rank_output = run_command("rank", "w1", "w2", "x", "--by", "cautious", *arguments)
    expected = reputations.rank(["w1", "w2", "x"], by="cautious", **query)
    assert Ranking.model_validate_json(rank_output) == expected
    top_output = run_command("top", "--limit", "3", "--min-tasks", "9", *arguments)
    assert Ranking.model_validate_json(top_output) == reputations.top(limit=3, min_tasks=9, **query)
    explain_output = run_command("explain", "w1", "--limit", "2", "--offset", "1", *arguments)
    expected = reputations.explain("w1", limit=2, offset=1, **query)
    assert Explanation.model_validate_json(explain_output) == expected
    assert run_command("export", "w1") == reputations.export("w1")


def test_text_output_shows_the_values_and_marks_provisional_scores(metadata, run_command):
    score, low, high, count = read_stored_scores(metadata)["w1"]
    assert run_command("score", "w1") == (
        f"w1: {score:.3f} overall\n90% interval {low:.3f} to {high:.3f}, from {count} rated tasks\n"
        "Plain average 4.091\nLast task on 2023-11-16\n"
    )
    assert "(provisional)" in run_command("score", "Z")
    assert "unknown worker" in run_command("score", "w9")
    explain_output = run_command("explain", "w1", "--category", "code", "--limit", "2")
    for fragment in ("related work adds", "Next rating", "If voided", "--offset 2"):
        assert fragment in explain_output


@pytest.mark.parametrize("command", ["score", "rank", "explain"])
def test_control_characters_and_markup_are_escaped(run_command, command):
    output = run_command(command, UNSAFE_TEXT, "--skills", UNSAFE_TEXT)
    assert r"[bold]\x1b[2J\u202e<b>[/x]\x9b" in output
    assert output.replace("\n", "").isprintable()
    assert run_command(command, UNSAFE_TEXT, "--json").strip().isprintable()


def test_scores_are_sorted_csv_with_formulas_escaped(metadata, run_command):
    header, *rows = csv.reader(run_command("scores").splitlines(keepends=True))
    assert header == ["worker_id", "score", "low", "high", "tasks"]
    escaped = {"=1+1": "'=1+1", UNSAFE_TEXT: "'" + json.dumps(UNSAFE_TEXT)}
    assert rows == [
        [escaped.get(worker, worker), *(f"{x:.6f}" for x in estimate), str(count)]
        for worker, (*estimate, count) in sorted(read_stored_scores(metadata).items())
    ]


def test_empty_store_prints_only_the_header(tmp_path):
    store = create_store_metadata(tmp_path / "empty.db").store
    result = CliRunner().invoke(app, ["scores", "--store", store.name])
    assert result.stdout == "worker_id,score,low,high,tasks\n"


def test_missing_store_prints_one_error_and_is_not_created(tmp_path):
    process = run_cli("score", "w1", check=False, cwd=tmp_path)
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (1, "", 1)
    assert "there is no store at renown.db" in process.stderr
    assert not list(tmp_path.iterdir())


def run_with_import_trace(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "renown_streams", *arguments]
    environment_variables = build_environment(NUMBA_DEBUG_CACHE="1")
    process = subprocess.run(
        command, capture_output=True, text=True, env=environment_variables, check=True
    )
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}, process.stdout


def test_help_has_no_slow_imports():
    modules, stdout = run_with_import_trace("--help")
    assert "typer" in modules and "explain" in stdout
    assert not modules & {*SLOW_IMPORTS, "numpy", "numba", "pydantic"}


def test_score_imports_no_fitting_or_kafka_library_and_uses_cached_kernels(metadata):
    # This call compiles and caches the kernels that the command needs.
    Reputations(metadata.store).score("w1", skills="sql")
    arguments = ("score", "w1", "--skills", "sql", "--store", metadata.store.name)
    modules, stdout = run_with_import_trace(*arguments)
    assert "numba" in modules and not modules & {*SLOW_IMPORTS, "renown_models.fitting"}
    assert "[cache] data loaded" in stdout and "[cache] data saved" not in stdout
