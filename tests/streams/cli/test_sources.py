"""Commands and frames that read several sources."""

import csv
import io
import json

import pandas as pd
import polars as pl
import pytest

from renown_models.errors import RenownError
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales
from renown_streams import notebook
from renown_streams.ingest.config_file import load_config
from renown_streams.ingest.sources import build_mapping, get_default_topic, list_input_topics
from tests.streams.examples import SCALE, build_order, build_review, write_log
from tests.streams.examples import compute_replayed_scores as compute_scores
from tests.streams.ingest.helpers import decode_events, run_command
from tests.streams.shop import (
    ORDER_FIELDS,
    REVIEW_FIELDS,
    SOURCES,
    SUB_SCORES,
    generate_tables,
    join_tables,
    write_csv,
    write_settings,
)
from tests.streams.updater.helpers import parse_scores

ORDERS, REVIEWS = generate_tables()
JOINED = join_tables(ORDERS, REVIEWS)
BOTH = ("--source", "orders=orders.csv", "--source", "reviews=reviews.csv")
NO_CONFIG = ("--config", "/dev/null", "--scale", "1:5")
UNMATCHED = "3 ratings are unmatched"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "orders.csv", ORDERS)
    write_csv(tmp_path / "reviews.csv", REVIEWS)
    write_settings(tmp_path / "renown.toml", orders={"topics": ["o"], "envelope": "debezium"})
    return tmp_path


def read_scores(*options):
    return parse_scores(run_command("scores", *options).out)


def read_predictions(*arguments):
    return sorted(map(tuple, csv.reader(io.StringIO(run_command("predict", *arguments).out))))


def test_two_tables_replay_to_the_scores_of_their_join():
    code, out, err = run_command("replay", *BOTH)
    open_count = sum(not order["closed_at"] for order in ORDERS)
    assert code == 0 and out.endswith(f"3 unmatched, 0 refused, {open_count} ignored\n")
    assert err.count("Warning") == 1 and UNMATCHED in err
    assert read_scores() == compute_scores(JOINED)
    assert "such as '1', '2', '3'" in run_command("doctor").out


def test_tables_replay_separately_and_earlier_unmatched_ratings_are_counted(directory):
    write_log(directory / "reviews.jsonl", REVIEWS)
    pl.DataFrame(ORDERS).write_parquet("orders.parquet")
    first = run_command("replay", "--source", "reviews=reviews.jsonl")
    assert f"{len(REVIEWS)} unmatched" in first.out and "value_maps" not in first.err
    assert "3 unmatched" in run_command("replay", "--source", "orders=orders.parquet").out
    assert read_scores() == compute_scores(JOINED)
    assert (
        UNMATCHED
        in run_command(
            "fit", "--from-store", "renown.db", "--out", "m.json", "--kind", "binomial"
        ).err
    )


def test_predict_and_fit_match_the_joined_log(directory):
    write_log(directory / "joined.jsonl", JOINED)
    predictions = read_predictions(*BOTH)
    assert predictions == read_predictions("joined.jsonl", *NO_CONFIG)
    assert len(predictions) == len(JOINED) + 1
    fit = ("fit", "--kind", "binomial", "--out", "model.json")
    result = run_command(*fit, *BOTH)
    assert result.out == run_command(*fit, "joined.jsonl", *NO_CONFIG).out
    assert UNMATCHED in result.err and UNMATCHED in run_command("predict", *BOTH).err


def test_evaluate_reads_sources(directory):
    for name, rows in zip(SOURCES, generate_tables(900), strict=True):
        write_csv(directory / f"{name}.csv", rows)
    result = run_command("evaluate", *BOTH, "--compare", "binomial", "--split=folds")
    assert result.code == 0 and UNMATCHED in result.err


@pytest.mark.parametrize("create_frame", [pl.DataFrame, pd.DataFrame])
def test_frames_by_source_give_a_prediction_for_each_rated_task(create_frame):
    model = create_built_in_model(RatingScales(SCALE))
    frames = {"orders": create_frame(ORDERS), "reviews": create_frame(REVIEWS)}
    settings = {"sources": SOURCES, "value_maps": {"employer_id": {0: ""}}}
    with pytest.warns(UserWarning, match=UNMATCHED):
        result = notebook.predict(frames, model, **settings)
    expected = notebook.predict(pl.DataFrame(JOINED), model)

    def list_rows(frame):
        ids = (map(str, frame[name]) for name in ("worker_id", "task_id"))
        return sorted(zip(*ids, frame["predicted"], strict=True))

    assert isinstance(result, create_frame) and list_rows(result) == list_rows(expected)
    with pytest.raises(RenownError, match="a dict of frames by source: orders, reviews"):
        notebook.predict(frames["orders"], model, **settings)


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_an_export_replays_parts_sub_scores_and_unmatched_ratings(directory, extension):
    fields = {"task_id": "order_id", "rated_at": "created_at"}
    write_settings(directory / "renown.toml", reviews={"fields": fields, "sub_scores": SUB_SCORES})
    run_command("replay", *BOTH)
    withdrawal = build_review("100", None, 400, type="task.rating_withdrawn")
    events = [withdrawal, build_review("101", 2, 400, worker_id=ORDERS[1]["seller_id"])]
    run_command("replay", write_log(directory / "more.jsonl", events), *NO_CONFIG)
    run_command("export", "--all", "--out", f"all.{extension}")
    result = run_command("replay", f"all.{extension}", *NO_CONFIG, "--store", "copy.db")
    assert result.code == 0 and "3 unmatched" in result.out
    assert read_scores() == read_scores("--store", "copy.db") != {}
    exports = []
    for store in ("renown.db", "copy.db"):
        run_command("export", "--all", "--out", "check.jsonl", "--store", store)
        exports.append(sorted((directory / "check.jsonl").read_text().splitlines()))
    assert exports[0] == exports[1] and "quality" in str(exports[0])


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"orders": {"type": "order"}}, BOTH, "[sources.orders]: there is no event type 'order'"),
        ({"orders": {"topic": "o"}}, BOTH, "[sources.orders]: there is no setting 'topic'"),
        ({"orders": {"topics": ["a"]}, "reviews": {"topics": ["a"]}}, BOTH, "'a' is in both"),
        ({"orders": {"sub_scores": ["a"]}}, BOTH, "task.described has no field ratings"),
        ({"fields": {"private_rating": "a"}}, BOTH, "fields.private_rating has no effect"),
        ({"reviews": {"fields": {}}}, BOTH, "with --field reviews.task_id=NAME"),
        ({}, ("--source", "order=orders.csv"), "no source 'order': choose from orders, reviews"),
        ({}, ("--source", "orders.csv"), "--source takes NAME=VALUE"),
        ({}, ("orders.csv",), "orders.csv could belong to any of the sources orders, reviews"),
        ({}, (*BOTH, "--field", "review.text=a"), "there is no source 'review'"),
        ({}, (*BOTH, *NO_CONFIG), "the settings have no [sources]"),
        ({}, ("--source", "reviews=orders.csv"), "with a column 'order_id'"),
    ],
)
def test_a_mistake_is_named_before_a_store_is_created(directory, settings, arguments, message):
    write_settings(directory / "renown.toml", **settings)
    code, _, err = run_command("replay", *arguments)
    assert code == 1 and message in err and not (directory / "renown.db").exists()


def test_run_rejects_a_source_with_no_topics(directory):
    code, _, err = run_command("run", "--kafka", "unused", "--store", "renown.db")
    assert code == 1 and "[sources.reviews] has no topics" in err
    assert not (directory / "renown.db").exists()


def test_an_inherited_setting_is_reported_only_if_no_source_uses_it(directory):
    fields = {name: path for name, path in ORDER_FIELDS.items() if name != "employer_id"}
    common = {"fields": {"employer_id": "buyer_id"}, "id_types": {"worker_id": "number"}}
    write_settings(directory / "renown.toml", {"fields": fields}, **common, skill_separator="|")
    assert run_command("replay", *BOTH).err.count("Warning") == 1
    assert read_scores() == compute_scores(JOINED)
    unused = {"value_maps": {"employer_id": {"guest": ""}}, "fields": {"actor": "clerk"}}
    write_settings(directory / "renown.toml", **unused)
    err = run_command("replay", *BOTH).err
    assert err.count("[value_maps.employer_id] lists") == err.count("no record has 'clerk'") == 1


def test_options_override_a_source_which_overrides_the_top_of_the_file(directory):
    common = {"time_zone": "Asia/Tokyo", "value_maps": {"employer_id": {"0": "", "1": "a"}}}
    own = {"time_zone": "Europe/Oslo", "value_maps": {"employer_id": {"1": "b"}}}
    path = write_settings(directory / "renown.toml", own, **common)
    orders, reviews = load_config(path)[1].sources.values()
    assert (orders.time_zone, reviews.time_zone) == ("Europe/Oslo", "Asia/Tokyo")
    assert orders.value_maps == {"employer_id": {"0": "", "1": "b"}}
    options = {"time_zone": "UTC", "fields": {"rating": "speed", "orders.task_id": "key"}}
    orders, reviews = load_config(path, options)[1].sources.values()
    assert orders.time_zone == reviews.time_zone == "UTC"
    assert orders.fields == ORDER_FIELDS | {"task_id": "key"}
    assert reviews.fields == REVIEW_FIELDS | {"rating": "speed"}


def test_topics_of_run_and_of_corrections():
    sources = {name: SOURCES[name] | {"topics": [name]} for name in ("reviews", "orders")}
    mapping = build_mapping({"sources": sources})
    assert list_input_topics(mapping, None) == ["orders", "reviews"]
    assert list_input_topics(mapping, ["plain", "orders"]) == ["orders", "plain", "reviews"]
    assert get_default_topic(mapping) == "orders"
    mapping = build_mapping({"sources": sources, "topics": ["own"]})
    assert list_input_topics(mapping, None) == ["orders", "own", "reviews"]
    assert get_default_topic(mapping) == "own"


def test_a_type_works_without_sources(directory):
    for log, source in (("reviews.csv", SOURCES["reviews"]), ("orders.csv", SOURCES["orders"])):
        fields = [f"--field={name}={path}" for name, path in source["fields"].items()]
        assert run_command("replay", log, "--type", source["type"], *fields, *NO_CONFIG).code == 0
    assert read_scores().keys() == compute_scores(JOINED).keys()
    run_command("export", "--all", "--out", "all.csv")
    assert "is an export" in run_command("replay", "all.csv", "--type=task.rated", *NO_CONFIG).err


def test_plain_parts_need_no_settings(directory):
    reviews = write_log(directory / "reviews.jsonl", [build_review("o1", 5, 3)])
    order = build_order("w1", "o1", category="plumbing", skills=["boilers"], amount=400)
    assert run_command("replay", reviews, *NO_CONFIG).code == 0
    run_command("replay", write_log(directory / "orders.jsonl", [order]), *NO_CONFIG)
    assert "boilers" in json.dumps(run_command("scores", "--by-competency").out)


def test_a_column_can_select_among_types():
    types = {"approved": "task.rated", "rejected": "task.rating_withdrawn"}
    rows = [build_review(type="-", state=state) for state in (*types, None, "other")]
    events, rejections = decode_events(
        rows, type="task.rated", fields={"type": "state"}, types=types
    )
    assert [event["type"] for event in events] == [*types.values(), "task.rated"]
    assert list(rejections) == [3]


def test_only_a_null_time_makes_an_order_open():
    order = {"worker_id": None, "task_id": 1}
    rows = [order | {"completed_at": None}, order, order | {"completed_at": "soon"}]
    events, rejections = decode_events(rows, type="task.described")
    assert not events and list(rejections) == [2]
    assert decode_events([order | {"worker_id": 1}], type="task.described")[1] == {
        0: "completed_at: is missing"
    }
