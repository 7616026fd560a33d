"""`renown erase --employer` and `--text-only`, their confirmation, and `export --employer`."""

import json
import os
import pty
import subprocess
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
import redis
from typer.testing import CliRunner

from renown_models.fitting import fit
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_streams.cli.main import app
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata
from scripts.harness.market import RENOWN, build_environment
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    SCALE,
    apply_events,
    build_employer_erasure,
    build_erasure,
    build_order,
    build_review,
    build_task,
    create_store_metadata,
    generate_tasks,
    publish_pending_changes,
    write_log,
)

RATER = "rater-4711"
OWN_EVENTS = [
    build_task("w1", "amended", 2, text="private first draft", employer_id=RATER),
    build_task("w1", "amended", 2, revision=1),
    *(
        build_task("w2", f"r{n}", 5, n, text=f"private {n}." * 99, employer_id=RATER)
        for n in range(5)
    ),
    build_order("w3", "order", employer_id=RATER),
    build_review("order", text="private review of an order"),
    build_review("unmatched", text="private and unmatched", employer_id=RATER),
    build_review("orphan", employer_id=RATER),
]
EVENTS = [
    *generate_tasks(60, workers=4),
    *OWN_EVENTS,
    build_task("w1", "other", text="public opinion", employer_id="e1"),
    build_order("gone", "orphan"),
]


def run_command(line):
    result = CliRunner().invoke(app, line.split())
    return result.exit_code, result.stdout, result.stderr + str(result.exception or "")


def read_scores(location="renown.db"):
    with closing(connect(location)) as store:
        return read_stored_scores(StoreMetadata.read(store))


def read_raw_store(location):
    if not location.startswith("redis"):
        return b"".join(path.read_bytes() for path in Path().glob(f"{location}*"))
    with redis.Redis.from_url(location) as client:
        client.config_set("rdbcompression", "no")
        return b"".join(key + client.dump(key) for key in client.scan_iter())


def assert_redacted(data):
    assert RATER.encode() not in data and b"private " not in data
    assert b"public opinion" in data


@pytest.fixture(autouse=True)
def create_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log(tmp_path / "log.jsonl", EVENTS)
    write_log(tmp_path / "gone.jsonl", [build_erasure("gone")])


def fill_store(location="renown.db"):
    for log in ("log.jsonl", "gone.jsonl"):
        assert run_command(f"replay {log} --scale 1:5 --store {location}")[0] == 0


@pytest.mark.parametrize("backend", ["sqlite", "redis"])
def test_raw_store_has_no_erased_id_or_text_even_after_an_old_log(backend, request):
    location = "renown.db" if backend == "sqlite" else request.getfixturevalue("redis_server").url
    fill_store(location)
    scores = read_scores(location)
    assert RATER.encode() in read_raw_store(location) and b"private " in read_raw_store(location)
    for _ in range(2):
        code, output, _ = run_command(f"erase --employer {RATER} --store {location}")
        assert code == 0 and output.startswith(f"Erased the id and texts of the employer '{RATER}'")
        assert_redacted(read_raw_store(location))
        assert run_command(f"replay log.jsonl --store {location}")[1].startswith("0 applied")
        assert_redacted(read_raw_store(location))
        assert read_scores(location) == scores


@pytest.mark.parametrize("name", ["all.jsonl", "all.csv", "all.parquet"])
def test_export_has_no_erased_id_or_text_and_carries_the_erasures(name):
    write_log(Path("note.jsonl"), [build_task("w0", "note", text="private note")])
    fill_store()
    run_command("replay note.jsonl")
    scores = read_scores()
    assert run_command(f"erase --employer {RATER}")[0] == 0
    assert run_command("erase --worker w0 --task note --text-only")[0] == 0
    assert "3 erasures" in run_command(f"export --all --out {name}")[1]
    is_parquet = name.endswith("parquet")
    data = pl.read_parquet(name).write_ndjson().encode() if is_parquet else Path(name).read_bytes()
    assert_redacted(data)
    with closing(connect("renown.db")) as store:
        keys = StoreMetadata.read(store).redactions.keys
    assert not any(key[1:9].hex().encode() in data for key in keys)
    for location, logs in (("a.db", [name, "log.jsonl"]), ("b.db", ["log.jsonl", name])):
        for log in (*logs, "note.jsonl"):
            assert run_command(f"replay {log} --scale 1:5 --store {location}")[0] == 0
        assert_redacted(read_raw_store(location))
        assert read_scores(location) == scores


def test_log_without_task_ids_counts_once_after_an_erasure():
    rows = ["worker_id,completed_at,rating,employer_id,text", "7,2024-01-01,3,9,public opinion"]
    rows += [f"3,2024-01-0{day},5,7,private {day}" for day in (2, 2, 3)]
    Path("log.csv").write_text("\n".join(rows))
    run_command("replay log.csv --scale 1:5")
    scores, worker_log = read_scores(), run_command("export 7")
    assert run_command("erase --employer 7")[0] == 0
    assert run_command("replay log.csv")[1].startswith("0 applied, 4 duplicate")
    assert (read_scores(), run_command("export 7")) == (scores, worker_log)
    assert_redacted(read_raw_store("renown.db"))


def test_export_of_an_employer_has_old_versions_and_unmatched_ratings():
    fill_store()
    events = list(map(json.loads, run_command(f"export --employer {RATER}")[1].splitlines()))
    assert len(events) == len(OWN_EVENTS)
    assert {event.get("text") for event in events} == {event.get("text") for event in OWN_EVENTS}
    run_command(f"erase --employer {RATER}")
    code, output, message = run_command(f"export --employer {RATER}")
    assert (code, output) == (0, "") and "no events are stored" in message


@pytest.mark.parametrize("task_id", ["amended", "order", "unmatched"])
def test_text_erasure_removes_one_text_and_keeps_the_employer(task_id):
    fill_store()
    before = run_command(f"export --employer {RATER}")[1].splitlines()
    worker = "w1" if task_id == "amended" else "w3"
    assert run_command(f"erase --worker {worker} --task {task_id} --text-only")[0] == 0
    run_command("replay log.jsonl")
    after = run_command(f"export --employer {RATER}")[1].splitlines()
    [removed], [added] = (
        map(json.loads, set(a) - set(b)) for a, b in ((before, after), (after, before))
    )
    assert removed.pop("text").encode() not in read_raw_store("renown.db")
    assert added.pop("erased_text_digest") and added == removed


@pytest.mark.parametrize(
    ("arguments", "row"),
    [
        ("w3", "w3,order,2,1"),
        (f"--employer {RATER}", ",unmatched,1,1"),
        ("--worker w1 --task amended --text-only", "w1,amended,2,1"),
    ],
)
def test_dry_run_lists_the_tasks_and_writes_nothing(arguments, row):
    fill_store()
    before = read_raw_store("renown.db")
    code, output, message = run_command(f"erase {arguments} --dry-run")
    assert code == 0 and row in output.splitlines() and "Nothing was changed" in message
    assert read_raw_store("renown.db") == before


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        *((text, 1) for text in ("", "--worker w1", "w1 --task r1", "w1 --employer e1")),
        *((text, 1) for text in ("--worker w1 --task r1", "--employer e1 --text-only")),
        ("--employer erased-0123456789abcdef", 1),
        ("--employer nobody --dry-run", 3),
        ("--worker w1 --task nothing --text-only --dry-run", 3),
    ],
)
def test_ambiguous_or_unknown_request_writes_nothing(arguments, expected_code):
    fill_store()
    before = read_raw_store("renown.db")
    assert run_command(f"erase {arguments}")[0] == expected_code
    assert read_raw_store("renown.db") == before


def test_unknown_employer_is_reported_and_erased_from_later_events():
    create_store_metadata("renown.db").store.close()
    code, _, message = run_command(f"erase --employer {RATER}")
    assert code == 3 and "the erasure is kept" in message
    fill_store()
    assert_redacted(read_raw_store("renown.db"))


@pytest.mark.parametrize("name", ["erasures.csv", "erasures.jsonl"])
def test_log_of_only_erasures_is_replayed_and_needs_no_worker_column(name):
    Path("erasures.csv").write_text(f"type,employer_id\nemployer.erased,{RATER}\n")
    write_log(Path("erasures.jsonl"), [build_employer_erasure(RATER)])
    fill_store()
    for counts in ("1 applied, 0 duplicate", "0 applied, 1 duplicate"):
        assert run_command(f"replay {name}")[1].startswith(counts)
        assert_redacted(read_raw_store("renown.db"))


def test_erasure_covers_the_stored_spelling_of_a_uuid():
    uuid = "0b9e1c52-7a3d-4f60-8c11-5d2e9a7b3c44"
    write_log(Path("uuid.jsonl"), [build_task(employer_id=uuid, text="private text")])
    run_command("replay uuid.jsonl --scale 1:5")
    assert run_command(f"erase --employer {uuid.upper()}")[0] == 0
    assert uuid.encode() not in read_raw_store("renown.db")


@pytest.mark.parametrize(("answer", "expected_code"), [("n", 1), ("y", 0)])
def test_terminal_asks_whatever_the_environment(answer, expected_code):
    fill_store()
    controller, terminal = pty.openpty()
    os.write(controller, f"{answer}\n".encode())
    environment = build_environment() | {"RENOWN_YES": "1", "RENOWN_EMPLOYER": "e1"}
    result = subprocess.run(
        [*RENOWN, "erase", "w1"], stdin=terminal, env=environment, capture_output=True, text=True
    )
    os.close(controller)
    os.close(terminal)
    assert result.returncode == expected_code and "Erase the worker 'w1' (" in result.stderr
    assert ("w1" in read_scores()) == (answer == "n")


def test_model_that_reads_text_is_reported_and_its_moved_scores_are_published():
    words = ["superb quick tidy", "late rude sloppy"]
    events = [event | {"text": words[event["rating"] < 4]} for event in generate_tasks(300)]
    frame = pl.DataFrame(events, infer_schema_length=None)
    frame = frame.with_columns(pl.from_epoch("completed_at").dt.replace_time_zone("UTC"))
    history = History.from_frame(frame, RatingScales(SCALE))
    model = fit(history, "hmm", {"embedding": "text-word2vec"})
    metadata = create_store_metadata("renown.db", model)
    apply_events(metadata, events)
    before = read_scores()
    for option in ("--dry-run", ""):
        assert "can move" in run_command(f"erase --employer e7 {option}")[2]
    after = read_scores()
    changes = publish_pending_changes(StoreMetadata.read(metadata.store))
    moved = {worker: after[worker][0] for worker in after if after[worker] != before[worker]}
    assert moved and {change["worker_id"]: change["score"] for change in changes} == moved
