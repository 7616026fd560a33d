"""Pages of records, and MongoDB's extended JSON, in files and on topics."""

import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from renown_models.errors import RenownError
from renown_streams.events.rejections import RejectionError
from renown_streams.ingest.files.json_splitter import split_json
from tests.streams.examples import START, build_task, write_log
from tests.streams.ingest.helpers import decode_events, read_frame_events, read_log, run_command

TASKS = [build_task(task_id=index, rating=index, text='a "], {b\\') for index in range(1, 5)]
PAGE_BUILDERS = {
    "items": lambda tasks: {"page": 1, "items": tasks, "next": None},
    "data.items": lambda tasks: {"data": {"other": [1], "items": tasks}},
    "odata.value": lambda tasks: {"odata.value": tasks},
    "results.0.rows": lambda tasks: {"results": [{"rows": tasks}]},
    "edges.*.node": lambda tasks: {"edges": [{"cursor": 1, "node": task} for task in tasks]},
    "*.items": lambda tasks: [{"items": tasks[:1]}, {"items": None}, {"items": tasks[1:]}],
    "*": lambda tasks: tasks,
}


@pytest.mark.parametrize("records_path", PAGE_BUILDERS)
def test_pages_give_the_events_of_their_records(tmp_path, records_path):
    build_page = PAGE_BUILDERS[records_path]
    expected = decode_events(TASKS)
    pages = [build_page(tasks) for tasks in (TASKS[:3], [], TASKS[3:])]
    values = [json.dumps(page).encode() for page in pages]
    assert decode_events([*values, None], records_path=records_path) == expected
    contents = [json.dumps(build_page(TASKS), indent=indent).encode() for indent in (None, 1)]
    for content in (*contents, b"\n".join(values)):
        (tmp_path / "a.json").write_bytes(content)
        assert read_log(tmp_path / "a.json", records_path=records_path) == expected


def test_a_bad_page_or_item_costs_nothing_else(tmp_path):
    pages = [{"items": [TASKS[0], 7, build_task(rating=9)]}, {"error": 429}, {"items": TASKS[1:]}]
    events, rejections = decode_events(pages, records_path="items")
    assert events == decode_events(TASKS)[0] and sorted(rejections) == [0, 1]
    path = write_log(tmp_path / "a.jsonl", pages)
    result = run_command("predict", path, "--scale", "1:5", "--records-path", "items")
    assert result.code == 1 and len(result.out.splitlines()) == 1 + len(TASKS)
    for message in ("line 1 item 2: is not a JSON", "line 1 item 3: rating", "line 2: has no list"):
        assert message in result.err


def test_one_workers_page_is_read_with_the_option_that_the_stop_names(tmp_path):
    items = [{"id": index, "ended": START + index, "review": {"stars": 4}} for index in range(2)]
    path = tmp_path / "page.json"
    path.write_text(json.dumps({"id": 9, "data": {"jobs": items}}, indent=2))
    command = ["replay", path, "--scale=1:5", "--store", tmp_path / "a.db", "--default=worker_id=w"]
    command += ["--field=task_id=id", "--field=completed_at=ended", "--field=rating=review.stars"]
    assert "give --records-path data.jobs" in run_command(*command).err
    assert run_command(*command, "--records-path=data.jobs").out.startswith("2 applied")
    assert "has no list at 'data.job'" in run_command(*command, "--records-path=data.job").err


def test_a_rejected_page_on_a_topic_names_the_option():
    records = [{"items": TASKS}, json.dumps(TASKS).encode(), {"task_id": 1, "tags": [{"a": 1}]}]
    _, rejections = decode_events(records)
    assert ["--records-path" in rejections[index] for index in range(3)] == [True, True, False]


def test_a_records_path_is_rejected_for_a_table(tmp_path):
    (tmp_path / "a.csv").write_text("worker_id,completed_at,rating\nw,2024-01-01,4\n")
    with pytest.raises(RenownError, match="--records-path applies to JSON"):
        read_log(tmp_path / "a.csv", records_path="items")
    with pytest.raises(RenownError, match="records_path applies to JSON"):
        read_frame_events(pl.DataFrame(TASKS), records_path="items")


@pytest.mark.parametrize("suffix", ["", ",", "]]", "] {}", "}"])
def test_a_truncated_or_malformed_array_is_a_stop(tmp_path, suffix):
    (tmp_path / "a.json").write_text(json.dumps(TASKS)[:-1] + suffix)
    with pytest.raises(RenownError, match="neither one object a line nor one JSON"):
        read_log(tmp_path / "a.json")


texts = st.text('[]{},:"\\ é\n', max_size=5)
json_values = st.recursive(
    st.none() | st.integers(-9, 9) | texts,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(texts, values, max_size=3),
    max_leaves=10,
)


@given(json_values, st.sampled_from([None, 1]))
def test_splitting_recursively_equals_parsing(value, indent):
    def parse(encoded):
        split = split_json(encoded)
        if type(split) is dict:
            return {key: parse(member) for key, member in split.items()}
        return list(map(parse, split)) if type(split) is list else split

    encoded = json.dumps(value, indent=indent, ensure_ascii=False).encode()
    assert parse(encoded) == value
    if type(value) is not int:
        with pytest.raises(RejectionError):
            parse(encoded[:-1])


def test_extended_json_stands_for_its_values(tmp_path):
    wrapped = {
        "worker_id": {"$numberLong": "9007199254740993"},
        "task_id": {"$oid": "65b9f0c2a1"},
        "completed_at": {"$date": {"$numberLong": str(START * 1000)}},
        "rating": {"$numberDecimal": "4.50"},
        "amount": {"$numberDouble": "20.0"},
        "shop": {"$numberInt": "3"},
    }
    plain = build_task(2**53 + 1, "65b9f0c2a1", 4.5, amount=20, shop=3)
    rows = [wrapped, plain, wrapped | {"completed_at": {"$date": "2023-11-14T22:13:20.000Z"}}]
    expected = decode_events([plain] * 3)
    only = {"shop": ("3",)}
    assert decode_events(rows, only=only) == expected
    assert decode_events([{"a": rows}], only=only, records_path="a") == expected
    assert read_log(write_log(tmp_path / "a.jsonl", rows), only=only) == expected
    assert decode_events([wrapped], fields={"task_id": "task_id.$oid"}) == decode_events([plain])
