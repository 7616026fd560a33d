"""Value maps, defaults, and the reports on settings that have no effect."""

import json

import pytest

from renown_models.errors import RenownError
from renown_streams.ingest.mapping import Mapping
from tests.streams.examples import build_task
from tests.streams.ingest.every_format import (
    ALL_FORMATS,
    FILE_FORMATS,
    build_rows,
    read_field,
    write_rows,
)
from tests.streams.ingest.helpers import decode_events, run_command


def drop_keys(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def replay_rows(log_format, rows, *options, config=""):
        (tmp_path / "renown.toml").write_text(f'scale = "1:5"\n{config}')
        return run_command("replay", write_rows(tmp_path, log_format, rows), *options)

    return replay_rows


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_value_map_reads_words_and_booleans(tmp_path, log_format):
    table = {"true": "5", "false": "1", "Très bien": "4.5", "skipped": ""}
    for values, expected in (
        ([True, False], [5, 1]),
        (["TRUE", " tre\u0300s BIEN ", "Skipped", "3"], [5, 4.5, None, 3]),
    ):
        rows = build_rows("rating", values)
        assert "[value_maps.rating]" in read_field(tmp_path, log_format, rows, "rating")[1][0]
        result = read_field(tmp_path, log_format, rows, "rating", value_maps={"rating": table})
        assert result == (expected, [])


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_value_map_applies_once_and_before_the_checks(tmp_path, log_format):
    for field, values, table, expected in (
        ("rating", [1, 5, 3], {"1": "5", "5.0": "1"}, [5, 1, 3]),
        ("employer_id", [0, 10], {"0": ""}, [None, "10"]),
        ("worker_id", ["NULL", "1,234"], {"null": "a", "1,234": "b"}, ["a", "b"]),
        ("category", [None, "art"], {"": "other"}, ["other", "art"]),
        ("skills", ["['JS', 'c']", "js|x"], {"js": "ts", "x": ""}, [["c", "ts"], ["ts"]]),
        ("completed_at", ["01.02.03"], {"01.02.03": "2020-01-01"}, ["2020-01-01T00:00:00Z"]),
    ):
        rows = build_rows(field, values)
        result = read_field(tmp_path, log_format, rows, field, value_maps={field: table})
        assert result == (expected, [])


def test_replacement_is_not_read_in_the_files_number_format(tmp_path):
    rows = build_rows("amount", ["2,5", "1.250", "little", ""])
    settings = {"value_maps": {"amount": {"little": "1.250"}}, "defaults": {"amount": "2.500"}}
    assert read_field(tmp_path, "csv", rows, "amount", **settings) == ([2.5, 1250, 1.25, 2.5], [])


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_value_map_applies_to_each_sub_score(tmp_path, log_format):
    encode = json.dumps if log_format == "csv" else lambda value: value
    for columns, paths in (
        ({"ratings": encode({"a": 5, "b": 4, "c": 0})}, ()),
        ({"a": 5, "b": 4, "c": 0}, ("a", "b", "c")),
        ({"details": encode([{"score": score} for score in (5, 4, 0)])}, ("details.*.score",)),
    ):
        rows = [drop_keys(build_task(), "rating") | columns]
        settings = {"value_maps": {"ratings": {"0": ""}}, "defaults": {"rating": "1"}}
        result = read_field(tmp_path, log_format, rows, "rating", sub_scores=paths, **settings)
        assert result == ([4.5], [])


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_default_fills_a_field_that_a_record_lacks(tmp_path, log_format):
    rated, unrated = (drop_keys(row, "worker_id") for row in build_rows("rating", [5, 5]))
    rows = [rated, drop_keys(unrated, "rating")]
    defaults = {"worker_id": "w9", "rating": "1"}
    for field, expected in (("rating", [5, 1]), ("worker_id", ["w9", "w9"])):
        assert read_field(tmp_path, log_format, rows, field, defaults=defaults) == (expected, [])


def test_default_does_not_replace_an_explicit_null(tmp_path):
    for log_format, null in (("topic", None), ("jsonl", None), ("csv", "NULL")):
        rows = build_rows("rating", [null])
        assert read_field(tmp_path, log_format, rows, "rating", defaults={"rating": "1"})[0] == [
            None
        ]


def test_settings_apply_within_envelopes():
    row = drop_keys(build_task(employer_id={"$numberInt": "0"}, category="Mobile"), "rating")
    settings = {
        "value_maps": {"employer_id": {"0": ""}, "category": {"mobile": "apps"}},
        "defaults": {"rating": "1"},
    }
    source = {"connector": "postgresql", "ts_ms": 1_700_000_000_000, "lsn": 5}
    for envelope, record in (
        ("plain", row),
        ("cloudevents", {"specversion": "1.0", "type": "review", "data": row}),
        ("debezium", {"op": "c", "source": source, "after": row | {"employer_id": 0}}),
    ):
        [event], _ = decode_events([record], envelope=envelope, **settings)
        assert (event.get("employer_id"), event["category"], event["rating"]) == (None, "apps", 1)


def test_invalid_settings_are_refused():
    with pytest.raises(RenownError, match="there is no field 'stars'"):
        Mapping(value_maps={"stars": {}})
    with pytest.raises(RenownError, match=r"\[value_maps.rating\] has two replacements for 'UP'"):
        decode_events([], value_maps={"rating": {"up": "5", "UP": "1"}})


def test_repr_omits_unset_new_settings():
    assert repr(Mapping()).endswith("date_order=None, id_types={}, encoding=None)")
    assert repr(Mapping(defaults={"rating": "0"})).endswith(", defaults={'rating': '0'})")


@pytest.mark.parametrize("log_format", FILE_FORMATS)
def test_setting_without_effect_is_reported(replay, log_format):
    config = "[value_maps.rating]\n4 = 4.5\n[value_maps.employer_id]\nguest = ''\n"
    options = ("--default=rating=1", "--id-type=actor=text", "--skill-separator=;")
    ignored = "--envelope=debezium" if log_format in ("csv", "parquet") else "--delimiter=;"
    result = replay(log_format, [build_task(employer_id="e")], *options, ignored, config=config)
    names = ["[value_maps.employer_id]", "--default rating", "--id-type", "--skill-separator"]
    assert result.code == 0 and result.err.count("Warning") == 5
    assert all(name in result.err for name in [*names, ignored.partition("=")[0]])


def test_summary_names_the_setting_for_each_cause(replay):
    rows = [
        build_task(rating=None, ratings={"a": 0}),
        drop_keys(build_task(), "worker_id"),
        build_task(completed_at=20230211093000),
        *build_rows("rating", [4, 4]),
    ]
    messages = replay("jsonl", rows).err
    for setting in ("[value_maps.ratings]", "--default worker_id=VALUE", "--time-format"):
        assert setting in messages


@pytest.mark.parametrize("log_format", FILE_FORMATS)
def test_filtered_later_version_is_reported_and_the_remedy_withdraws_it(replay, log_format):
    kept = build_task(task_id="a", revision=1, state="live")
    first, later = (build_task(revision=n, state=s) for n, s in ((1, "live"), (2, "hidden")))
    assert not replay(log_format, [kept, first], "--only=state=live").err
    for rows in ([kept, later], [later]):
        messages = replay(log_format, rows, "--only=state=live", "--field=revision=revision").err
        assert "later version of a stored task" in messages
        assert "--field type=state --event-type live=task.completed" in messages
    types = ("--event-type=live=task.completed", "--event-type=hidden=task.voided")
    assert replay(log_format, [kept, later], "--field=type=state", *types)[::2] == (0, "")
    assert run_command("scores").out.endswith(",1\n")
