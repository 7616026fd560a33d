"""A setting that matches nothing is always reported."""

import json

import polars as pl
import pytest

from renown_models.errors import RenownError
from renown_models.scale import RatingScales
from renown_streams.ingest.files import log_files
from renown_streams.ingest.log_reader import read_logs
from renown_streams.ingest.mapping import Mapping
from tests.streams.examples import SCALE, build_task, write_log
from tests.streams.ingest.helpers import decode_events, read_log, run_command

JOB = {"tags": [{"id": 1, "name": "Go"}, {"id": 2}, {"id": 3, "name": "SQL"}], "field": "code"}
REVIEW = build_task(clientID="e", job=JOB, state="live", removed_at=None)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write_rows(directory, ending, rows):
    path = directory / f"log.{ending}"
    if ending == "jsonl":
        return write_log(path, rows)
    if ending == "parquet":
        pl.DataFrame(rows).write_parquet(path)
    else:
        pl.DataFrame([row | {"job": json.dumps(row["job"])} for row in rows]).write_csv(path)
    return path


def run_replay(path, *options):
    return run_command("replay", path, "--scale", "1:5", *options)


every_format = pytest.mark.parametrize("ending", ["jsonl", "parquet", "csv"])


@every_format
def test_a_path_reaches_into_a_list_of_objects(directory, ending):
    fields = {"skills": "job.tags.*.name", "category": "job.field", "employer_id": "job.tags.2.id"}
    path = write_rows(directory, ending, [REVIEW])
    expected = build_task(skills="go|sql", category="code", employer_id=3)
    assert read_log(path, fields=fields, only={"job.tags.*.id": ("2",)}) == decode_events(
        [expected]
    )


@every_format
@pytest.mark.parametrize(
    ("option", "path", "near"),
    [
        ("--field=skills={}", "job.tags.*.nam", "job.tags.*.name"),
        ("--field=skills={}", "job.tags.name", "job.tags.*.name"),
        ("--field=category={}", "job.feild", "job.field"),
        ("--field=employer_id={}", "clientIds", "clientID"),
        ("--only={}=", "remove_at", "removed_at"),
        ("--only={}=live", "states", "state"),
    ],
)
def test_a_mistyped_path_stops_the_command(directory, ending, option, path, near):
    result = run_replay(write_rows(directory, ending, [REVIEW]), option.format(path))
    assert result.code == 1 and repr(path) in result.err and f"you mean {near!r}?" in result.err
    assert not (directory / "renown.db").exists()


def test_a_path_with_no_near_miss_is_reported(directory):
    result = run_replay(write_rows(directory, "jsonl", [REVIEW]), "--field", "amount=invoice.total")
    assert (
        result.code == 0
        and "no record has 'invoice.total', which --field amount names" in result.err
    )
    result = run_replay("log.jsonl", "--event-type", "removed=task.voided")
    assert "no record has 'type', which --event-type names" in result.err


def test_a_key_that_is_similar_to_a_field_name_is_reported(directory):
    log = write_log(directory / "a.jsonl", [build_task(employerId="e")])
    assert "give --field employer_id=employerId" in run_replay(log).err
    assert run_replay(log, "--field", "employer_id=").err == ""


def test_no_event_is_yielded_until_a_suspect_path_is_seen(directory, monkeypatch):
    monkeypatch.setattr(log_files, "BLOCK_CHARACTERS", 200)
    mapping = Mapping(fields={"employer_id": "clientId"})
    rows = [REVIEW] * 30
    with pytest.raises(RenownError, match="did you mean"):
        next(read_logs([write_log(directory / "a.jsonl", rows)], RatingScales(SCALE), mapping))
    events, _ = read_log(
        write_log(directory / "a.jsonl", [*rows, build_task(clientId=1)]), fields=mapping.fields
    )
    assert [event.get("employer_id") for event in events] == [None] * 30 + ["1"]


@every_format
def test_a_filter_that_leaves_nothing_is_an_error(directory, ending):
    result = run_replay(write_rows(directory, ending, [REVIEW] * 3), "--only", "state=Live")
    assert result.code == 1
    assert (
        "--only state=Live leaves none of 3 records; state has values such as 'live'" in result.err
    )


@pytest.mark.parametrize("name", ["Ratings", "ratings", "Type", "text", "amount"])
@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_a_mapped_column_is_not_also_read_under_its_own_name(directory, ending, name):
    row = {name if key == "rating" else key: value for key, value in REVIEW.items()}
    assert read_log(write_rows(directory, ending, [row]), fields={"rating": name}) == decode_events(
        [build_task()]
    )


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_a_time_may_serve_as_the_revision(directory, ending):
    edits = [(5, "13/01/2024 09:00"), (1, "01/02/2024 09:00"), (3, None), (4, "14/01/2024")]
    rows = [REVIEW | {"rating": rating, "edited": time} for rating, time in edits]
    events, rejections = read_log(
        write_rows(directory, ending, rows), fields={"revision": "edited"}
    )
    latest = max(events, key=lambda event: event.get("revision", 0))
    assert (latest["rating"], latest["revision"], rejections) == (1, 1_706_778_000_000_000, {})
    [event], _ = decode_events(
        [build_task(completed_at="2024-02-01T09:00:00Z")], fields={"revision": "completed_at"}
    )
    assert event["revision"] == latest["revision"]


def test_a_directories_other_files_are_mentioned(directory):
    (directory / "logs").mkdir()
    write_log(directory / "logs" / "a.jsonl", [build_task()])
    write_log(directory / "logs" / "b.jsonl.1", [build_task()])
    assert "skipped logs/b.jsonl.1:" in run_replay("logs").err
