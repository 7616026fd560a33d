"""A change's absent, substituted and zoneless values are not misread."""

import json

import polars as pl
import pytest

from tests.streams.examples import START, build_task, write_log
from tests.streams.ingest.envelopes.test_debezium import PLACEHOLDER, decode_changes, make_change
from tests.streams.ingest.helpers import decode_events, read_log, run_command

UNRATED = {"worker_id": "w", "task_id": "t", "completed_at": START}
NOON_MILLISECONDS = 1717243200000


def add_schema(change, **columns):
    fields = [{"field": name} | column for name, column in columns.items()]
    if "op" in change:
        fields = [{"field": side, "fields": fields} for side in ("before", "after")]
    return {"schema": {"fields": fields}, "payload": change}


def flatten(row, **metadata):
    return row | {"__deleted": "false", "__op": "u"} | (metadata or {"__ts_ms": 1})


def collect_messages(tmp_path, changes, *options):
    path = write_log(tmp_path / "a.jsonl", changes)
    return run_command("predict", path, "--scale=1:5", "--envelope=debezium", *options).err


@pytest.mark.parametrize(
    ("row", "column", "settings"),
    [
        (UNRATED, "rating", {}),
        (UNRATED, "stars", {"fields": {"rating": "stars"}}),
        (UNRATED, "review", {"fields": {"rating": "review.stars"}}),
        (UNRATED | {"speed": 4}, "care", {"sub_scores": ("speed", "care")}),
        (build_task(), "total", {"fields": {"amount": "total"}}),
        (build_task(), "is_visible", {"only": {"is_visible": ("true",)}}),
    ],
)
def test_an_absent_column_is_rejected_and_a_null_is_not(row, column, settings):
    changes = [make_change("c", 1, after=row), make_change("u", 2, row, row), flatten(row)]
    changes += [make_change("u", 3, after=row | {column: None}), make_change("d", 4, row)]
    events, rejections = decode_changes([*changes, changes[1]], **settings)
    assert len(events) == 2 and sorted(rejections) == [0, 1, 2, 5]
    assert all(text.startswith(f"{column}: is absent") for text in rejections.values())


def test_documents_defaults_and_other_tables_may_lack_a_column():
    document = make_change("c", 1, after=json.dumps(UNRATED), connector="mongodb")
    events, rejections = decode_changes([document, flatten(UNRATED | {"_id": 1})])
    assert len(events) == 2 and not rejections
    [event], _ = decode_changes([make_change("c", 1, after=UNRATED)], defaults={"rating": "3"})
    assert event["rating"] == 3
    other_table = make_change("c", 1, after={"id": 1}, table="users")
    for only in ({"source.table": ("reviews",)}, {"kind": ("review",)}):
        assert decode_changes([other_table], only=only) == ([], {})


def test_a_mistyped_column_is_still_suggested(tmp_path):
    changes = [make_change("c", 1, after=UNRATED | {"stars": 4})]
    assert "'stars'" in collect_messages(tmp_path, changes, "--field=rating=star")


def test_an_unmapped_column_that_only_the_snapshot_has_is_reported(tmp_path):
    changes = [
        make_change("r", 1, after=build_task(amount=9)),
        make_change("u", 2, after=build_task()),
    ]
    assert "'amount' is in a snapshot and absent" in collect_messages(tmp_path, changes)


@pytest.mark.parametrize("wrap", [flatten, lambda row: make_change("c", 1, after=row)])
@pytest.mark.parametrize(
    ("column", "ratings", "is_reported"),
    [
        ({"optional": True, "default": 5}, [4, 5], True),
        ({"optional": True, "default": 5}, [4], False),
        ({"optional": True, "default": 5}, [5, None, 5], False),
        ({"optional": False, "default": 5}, [5], False),
        (
            {"optional": True, "default": "AfQ=", "parameters": {"scale": "2"}}
            | {"name": "org.apache.kafka.connect.data.Decimal"},
            ["AfQ="],
            True,
        ),
    ],
)
def test_a_default_that_may_replace_a_null_is_reported(
    tmp_path, wrap, column, ratings, is_reported
):
    rows = [build_task(task_id=index, rating=rating) for index, rating in enumerate(ratings)]
    changes = [add_schema(wrap(row), rating=column) for row in rows]
    assert ("replace.null.with.default=false" in collect_messages(tmp_path, changes)) == is_reported


def test_a_placeholder_in_a_json_column_does_not_remove_the_rating(tmp_path):
    old, new = (UNRATED | {"review": value} for value in ('{"stars": 5}', PLACEHOLDER))
    fields = {"rating": "review.stars"}
    changes = [make_change("u", 1, old, new), make_change("u", 2, None, new)]
    events, rejections = decode_changes(changes, fields=fields)
    assert [event["rating"] for event in events] == [5] and rejections[1].startswith("review: ")
    pl.DataFrame([flatten(old), flatten(new)]).write_csv(tmp_path / "a.csv")
    events, rejections = read_log(tmp_path / "a.csv", fields=fields)
    assert [event["rating"] for event in events] == [5] and list(rejections) == [3]


def test_a_placeholder_in_a_filters_json_column_does_not_void_the_task():
    change = make_change("u", 1, None, build_task(state=PLACEHOLDER))
    events, rejections = decode_changes([change], only={"state.visible": ("true",)})
    assert not events and rejections[0].startswith("state: ")


@pytest.mark.parametrize(
    ("connector", "remedy"),
    [("postgresql", "REPLICA"), ("mysql", "binlog_row_image"), ("sqlserver", "nvarchar(4000)")],
)
def test_the_remedy_for_a_placeholder_suits_the_connector(connector, remedy):
    rows = (build_task(text=None), build_task(text=PLACEHOLDER))
    assert remedy in decode_changes([make_change("u", 1, *rows, connector=connector)])[1][0]


def test_the_remedy_for_unordered_documents_suits_mongodb(tmp_path):
    messages = collect_messages(tmp_path, [build_task(_id=1, __deleted=False)])
    assert "add.fields=op,ts_ms" in messages and "ts_ns" not in messages


@pytest.mark.parametrize(
    ("value", "type_name", "hour"),
    [
        (NOON_MILLISECONDS, "io.debezium.time.Timestamp", 4),
        (NOON_MILLISECONDS * 10**3, "io.debezium.time.MicroTimestamp", 4),
        (NOON_MILLISECONDS * 10**6, "io.debezium.time.NanoTimestamp", 4),
        (NOON_MILLISECONDS, "org.apache.kafka.connect.data.Timestamp", 4),
        ("2024-06-01T12:00:00Z", "io.debezium.time.IsoTimestamp", 4),
        ("2024-06-01T12:00:00Z", "io.debezium.time.ZonedTimestamp", 12),
        (NOON_MILLISECONDS, None, 12),
    ],
)
def test_the_time_zone_applies_to_a_zoneless_column(tmp_path, value, type_name, hour):
    change = make_change("c", 1, after=build_task(completed_at=value))
    changes = [add_schema(change, completed_at={"name": type_name})]
    settings = {"envelope": "debezium", "time_zone": "Asia/Shanghai"}
    decoded = decode_events(changes, **settings)
    assert decoded[0][0]["completed_at"] == f"2024-06-01T{hour:02}:00:00Z"
    assert read_log(write_log(tmp_path / "a.jsonl", changes), **settings) == decoded


@pytest.mark.parametrize(
    ("value", "time_format", "hour"),
    [
        (NOON_MILLISECONDS, None, 4),
        (NOON_MILLISECONDS * 1000, None, 4),
        (NOON_MILLISECONDS // 1000, None, 12),
        (NOON_MILLISECONDS, "milliseconds", 12),
    ],
)
def test_the_time_zone_without_a_schema(tmp_path, value, time_format, hour):
    row = flatten(build_task(completed_at=value))
    pl.DataFrame([row]).write_csv(tmp_path / "a.csv")
    settings = {"time_zone": "Asia/Shanghai", "time_format": time_format}
    for events, _ in (decode_events([row], **settings), read_log(tmp_path / "a.csv", **settings)):
        assert events[0]["completed_at"] == f"2024-06-01T{hour:02}:00:00Z"
