import csv
import gzip
import io
import random
import tracemalloc

import polars as pl
import pytest

from renown_models import model_file
from renown_models.errors import RenownError
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales
from renown_streams import notebook
from renown_streams.engine.datasets.log_history import load_history
from renown_streams.events import batch
from renown_streams.ingest import spool
from renown_streams.ingest.files import log_files
from renown_streams.ingest.log_reader import read_logs
from scripts.harness.market import run_cli
from tests.streams.examples import (
    SCALE,
    START,
    build_erasure,
    build_task,
    build_void,
    compute_replayed_scores,
    generate_tasks,
    write_log,
)
from tests.streams.ingest.helpers import read_log, run_command

HEADER_WITHOUT_IDS = "worker_id,completed_at,rating\n"
SCALE_OPTION = ("--scale", "1:5")


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def parse_csv(printed):
    return list(csv.DictReader(io.StringIO(printed)))


def test_replay_counts_names_what_it_rejects_and_is_safe_to_repeat(directory):
    events = [
        build_task(),
        build_task(),
        build_task(task_id="u", rating=None),
        build_task(task_id="v", rating=7),
    ]
    first = run_command("replay", write_log(directory / "a.jsonl", events), *SCALE_OPTION)
    assert first[:2] == (1, "1 applied, 1 duplicate, 1 unrated, 1 refused\n")
    assert "a.jsonl line 4: rating: is outside the scale 1:5" in first.err
    events[3]["rating"] = 2
    second = run_command("replay", write_log(directory / "a.jsonl", events))
    assert second == (0, "1 applied, 3 duplicate, 0 unrated, 0 refused\n", "")
    [row] = parse_csv(run_command("scores").out)
    assert float(row["score"]) == compute_replayed_scores(events)["w"][0]


@pytest.mark.parametrize("command", ["replay", "predict"])
def test_two_ratings_of_a_task_that_nothing_orders_are_refused_by_name(directory, command):
    result = run_command(
        command,
        write_log(directory / "a.jsonl", [build_task(), build_task(rating=2)]),
        *SCALE_OPTION,
    )
    assert result.code == 1 and "--field revision=PATH" in result.err
    assert "task 't' of worker 'w' has two versions" in result.err


@pytest.mark.parametrize("options", [(), ("--scale", "0:1"), ("--scale", "6:10")])
def test_a_missing_or_wrong_scale_leaves_no_store(directory, options):
    result = run_command("replay", write_log(directory / "a.jsonl", generate_tasks(50)), *options)
    assert result.code == 1 and "scale" in result.err
    assert not (directory / "renown.db").exists()


def test_a_store_keeps_its_scale(directory):
    log = write_log(directory / "a.jsonl", [build_task()])
    run_command("replay", log, *SCALE_OPTION)
    assert "is on the scale 1:5" in run_command("replay", log, "--scale", "0:10").err


def test_standard_input_may_be_a_gzipped_pipe(directory):
    log = write_log(directory / "a.jsonl", generate_tasks(9))
    piped = gzip.compress(log.read_bytes()).decode("latin-1")
    done = run_cli("replay", "-", *SCALE_OPTION, input=piped, encoding="latin-1")
    assert done.stdout.startswith("9 applied")


def test_a_file_with_no_header_and_no_ids_replays_from_options(directory):
    (directory / "trust.csv").write_text(
        "6,2,4,1289241912\n6,2,4,1289241912\n1,15,-10,1289243140\n"
    )
    options = ("--scale=-10:10", "--columns", "employer_id,worker_id,rating,completed_at")
    assert run_command("replay", "trust.csv", *options).out.startswith("3 applied, 0 duplicate")
    assert run_command("replay", "trust.csv", *options).out.startswith("0 applied, 3 duplicate")


def test_synthetic_ids_never_change(directory):
    (directory / "a.csv").write_text(HEADER_WITHOUT_IDS + "w,2024-01-01,4\n" * 2)
    events, _ = read_log(directory / "a.csv")
    assert [event["task_id"] for event in events] == [
        "row~9a95d19ff3ffe7e1-1",
        "row~9a95d19ff3ffe7e1-2",
    ]


def test_synthetic_ids_depend_on_neither_order_nor_formatting_nor_blocks(directory, monkeypatch):
    events = [{"worker_id": n % 7, "completed_at": START + n % 3, "rating": 4} for n in range(200)]
    first, _ = read_log(write_log(directory / "a.jsonl", events))
    random.Random(0).shuffle(events)
    lines = [
        f"{e['worker_id']},2023-11-14 22:13:2{e['completed_at'] - START},4.0\n" for e in events
    ]
    (directory / "b.csv").write_text(HEADER_WITHOUT_IDS + "".join(lines))
    monkeypatch.setattr(log_files, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(batch, "MAX_BATCH_BYTES", 500)
    second, _ = read_log(directory / "b.csv")
    assert len({event["task_id"] for event in first}) == 200
    assert sorted(map(str, first)) == sorted(map(str, second))


def test_predictions_keep_the_logs_order_when_workers_are_taken_in_parts(directory, monkeypatch):
    events = random.Random(0).sample(generate_tasks(300, workers=40), 300)
    log = write_log(directory / "a.jsonl", events)
    monkeypatch.setattr(batch, "MAX_BATCH_BYTES", 2000)
    monkeypatch.setattr(log_files, "BLOCK_CHARACTERS", 5000)
    expected = notebook.predict(
        pl.DataFrame(events), create_built_in_model(RatingScales(SCALE))
    ).select("task_id", "predicted")
    lines = [f"{task_id},{predicted:.6f}" for task_id, predicted in expected.rows()]
    assert run_command("predict", log, *SCALE_OPTION).out.splitlines() == [
        "task_id,predicted",
        *lines,
    ]


@pytest.mark.parametrize("order", [("a.csv", "b.jsonl"), ("b.jsonl", "a.csv")])
def test_an_overlap_of_synthetic_and_real_ids_is_rejected_whole(directory, order):
    (directory / "a.csv").write_text(HEADER_WITHOUT_IDS + "w,2020-01-01,4\nw,2024-01-01,4\n")
    write_log(directory / "b.jsonl", [build_task(), build_task("other", completed_at="2025-01-01")])
    assert "overlap" in run_command("replay", *order, *SCALE_OPTION).err
    assert run_command("replay", order[0], *SCALE_OPTION).code == 0
    before = run_command("scores").out
    rejections = run_command("replay", order[1])
    assert (
        rejections.code == 1 and "overlap" in rejections.err and run_command("scores").out == before
    )


def test_reading_ten_times_the_rows_takes_no_more_memory(directory, monkeypatch):
    monkeypatch.setattr(log_files, "BLOCK_CHARACTERS", 200_000)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100_000)
    monkeypatch.setattr(batch, "MAX_BATCH_BYTES", 200_000)
    monkeypatch.setattr(spool, "READ_BYTES", 800_000)

    def measure_peak_memory(rows):
        lines = (f"w{n % (rows // 20)},{1_600_000_000 + n},4\n" for n in range(rows))
        (directory / "a.csv").write_text(HEADER_WITHOUT_IDS + "".join(lines))
        tracemalloc.start()
        try:
            assert (
                sum(len(p.rows) for p in read_logs([directory / "a.csv"], RatingScales(SCALE)))
                == rows
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_memory(100)
    assert measure_peak_memory(400_000) < 1.5 * measure_peak_memory(40_000)


def test_an_option_overrides_a_variable_which_overrides_the_file(directory):
    (directory / "renown.toml").write_text(
        'scale = "0:1"\n[fields]\nrating = "a"\nworker_id = "who"'
    )
    write_log(directory / "a.jsonl", [{"who": 1, "completed_at": START, "a": 9, "b": 99}])

    def reason(*options, **variables):
        return run_command("replay", "a.jsonl", *options, **variables).err

    assert "outside the scale 0:1" in reason()
    assert "outside the scale 0:2" in reason(RENOWN_SCALE="0:2")
    assert "outside the scale 0:3" in reason("--scale", "0:3", RENOWN_SCALE="0:2")
    assert "outside" in reason("--scale", "0:10", RENOWN_FIELD="rating=b")
    assert "outside" not in reason(
        "--scale", "0:10", "--field", "rating=a", RENOWN_FIELD="rating=b"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('time_zon = "UTC"', "no setting 'time_zon'"),
        ('[fields]\nworker = "x"', "no field 'worker'"),
        ('[types]\nx = "voided"', "no event type 'voided'"),
        ('time_zone = "Mars/Olympus"', "no time zone"),
        ('time_format = "DD/MM/YYYY"', "no time format"),
        ('encoding = "hex"', "no encoding"),
        ('envelope = "avro"', "envelope: Input should be"),
        ("scale = [1, 5]", "scale: must be text"),
        ("scale 1:5", "line 1"),
    ],
)
def test_a_wrong_setting_is_named(directory, settings, message):
    (directory / "mine.toml").write_text(settings)
    result = run_command("replay", "a.csv", "--config", "mine.toml")
    assert result.code == 1 and "mine.toml: " in result.err and message in result.err


def test_every_format_of_a_simulated_log_holds_the_same_events(directory):
    actual = []
    for name in ("a.csv", "a.tsv.gz", "a.jsonl", "a.jsonl.gz", "a.parquet", "a.parquet.gz"):
        result = run_command(
            "simulate", "--tasks", 200, "--workers", 20, "--seed", 1, "--out", name
        )
        assert "--scale 1:5" in result.out
        actual.append(read_log(directory / name))
    assert len(actual[0][0]) == 200 and all(item == actual[0] for item in actual)
    assert "must end in" in run_command("simulate", "--out", "a.xlsx").err


def test_a_history_holds_what_a_store_would(directory):
    events = [
        build_task(task_id="a", rating=2, day=1),
        build_task(task_id="a", rating=5, day=1, revision=1),
        *[build_task(task_id="b", rating=3)] * 2,
        build_void(task_id="c"),
        build_task(task_id="c"),
        build_task(task_id="d", rating=None),
        build_task("gone"),
        build_erasure("gone"),
    ]
    history = load_history([write_log(directory / "a.jsonl", events)], RatingScales(SCALE))
    assert history.task_ids.to_list() == ["b", "a"] and history.tasks.rating.tolist() == [0.5, 1]
    with pytest.raises(RenownError, match="line 1: rating"):
        load_history(
            [write_log(directory / "a.jsonl", [build_task(rating=0)])], RatingScales(SCALE)
        )


def test_predictions_come_in_the_logs_order_and_see_only_earlier_tasks(directory):
    events = [build_task(w, f"{w}{n}", 1 + (n * 3 + int(w)) % 5, n) for w in "12" for n in range(4)]
    random.Random(0).shuffle(events)

    def predicted(changed):
        rows = parse_csv(
            run_command("predict", write_log(directory / "a.jsonl", changed), *SCALE_OPTION).out
        )
        assert [row["task_id"] for row in rows] == [event["task_id"] for event in changed]
        return {row["task_id"]: float(row["predicted"]) for row in rows}

    before = predicted(events)
    after = predicted([e | {"rating": 1} if e["task_id"] == "11" else e for e in events])
    assert {name for name in before if after[name] != before[name]} == {"12", "13"}
    assert after["12"] < before["12"]


def test_fit_writes_a_model_that_predicts_and_reports_what_it_left_out(directory):
    log = write_log(directory / "a.jsonl", [*generate_tasks(300), build_task(rating=0)])
    fit = ("fit", log, "--kind", "binomial", "--out", "m.json")
    assert "--scale" in run_command(*fit).err
    assert "has no option 'x'" in run_command(*fit, *SCALE_OPTION, "--option", "x=1").err
    result = run_command(*fit, *SCALE_OPTION, "--seed", 3)
    assert result.code == 1 and "line 301" in result.err and "300 tasks of 10 workers" in result.out
    assert model_file.load(directory / "m.json").kind == "binomial"
    predicted = run_command("predict", log, "--model", "m.json")
    assert predicted.code == 1 and len(parse_csv(predicted.out)) == 300
    assert (
        "on the scale 1:5" in run_command("predict", log, "--model", "m.json", "--scale", "0:5").err
    )


def test_fit_names_the_rows_when_it_has_none_left(directory):
    log = write_log(directory / "a.jsonl", [build_task(rating="x")])
    result = run_command("fit", log, *SCALE_OPTION, "--out", "m.json")
    assert result.code == 1 and "line 1" in result.err and "no rated tasks" in result.err
    assert run_command("predict", log, *SCALE_OPTION)[:2] == (1, "task_id,predicted\n")
