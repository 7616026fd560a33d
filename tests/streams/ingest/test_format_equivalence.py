"""One log means the same in CSV, JSON, Parquet and Avro, in a file and on a topic."""

import csv
import io
import json
import uuid
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_models.errors import RenownError
from scripts.harness.schema_registry import add_wire_header, run_schema_registry
from tests.streams.examples import build_task, compute_replayed_scores, write_log
from tests.streams.ingest.helpers import decode_events, read_frame_events, read_log

MAPPING = {
    "fields": {
        "worker_id": "seller",
        "task_id": "order",
        "employer_id": "buyer",
        "completed_at": "at",
        "rating": "stars",
        "skills": "tags.*.name",
        "revision": "edited",
        "category": "trade",
        "amount": "paid",
    },
    "sub_scores": ("details.*.score",),
    "value_maps": {
        "employer_id": {"0": ""},
        "rating": {"1.5": "5", "2": ""},
        "ratings": {"0": ""},
        "category": {"MOBILE": "apps", "?": ""},
        "skills": {"sql": "databases", "CAFÉ": ""},
        "amount": {"Free": "0", "half": "0.500"},
    },
    "defaults": {"hours": "1.250"},
    "id_types": {"worker_id": "uuid"},
    "only": {"hidden": ("false",), "deleted_at": ("",), "shop": ("7",)},
}


def make_logical_type(kind, name, **extra):
    return {"type": kind, "logicalType": name, **extra}


TIME = pa.timestamp("us", "+05:30"), make_logical_type("long", "timestamp-micros")
TAG = {"type": "record", "name": "Tag", "fields": [{"name": "name", "type": ["null", "string"]}]}
DETAIL = {"type": "record", "name": "Detail", "fields": [{"name": "score", "type": "long"}]}
TYPES = {
    "seller": (pa.uuid(), make_logical_type("string", "uuid")),
    "order": (pa.decimal128(30, 9), make_logical_type("bytes", "decimal", precision=30, scale=9)),
    "buyer": (pa.float64(), "double"),
    "at": TIME,
    "edited": TIME,
    "deleted_at": TIME,
    "stars": (pa.decimal128(3, 2), make_logical_type("bytes", "decimal", precision=3, scale=2)),
    "tags": (pa.list_(pa.struct({"name": pa.string()})), {"type": "array", "items": TAG}),
    "hidden": (pa.bool_(), "boolean"),
    "shop": (pa.float64(), "double"),
    "text": (pa.string(), "string"),
    "trade": (pa.string(), "string"),
    "paid": (pa.string(), "string"),
    "details": (pa.list_(pa.struct({"score": pa.int64()})), {"type": "array", "items": DETAIL}),
}
AVRO = {
    "type": "record",
    "name": "Review",
    "fields": [{"name": name, "type": ["null", kind]} for name, (_, kind) in TYPES.items()],
}

times = st.datetimes(datetime(2001, 1, 1), datetime(2025, 1, 1), timezones=st.just(UTC))
names = st.sampled_from([None, "SQL", "logo, print", 'c "sharp"', "café"])
reviews = st.fixed_dictionaries(
    {
        "seller": st.sampled_from([uuid.UUID(int=7), uuid.UUID(int=2**128 - 9)]),
        "order": st.sampled_from([0, 7, 10, 10**20 + 1]).map(lambda n: Decimal(f"{n}.000000000")),
        "buyer": st.sampled_from([None, 0.0, 7.0, 123456789012.0]),
        "at": times,
        "edited": st.none() | times,
        "deleted_at": st.sampled_from([None] * 5 + [datetime(2024, 1, 1, tzinfo=UTC)]),
        "stars": st.sampled_from([None, Decimal("1.50"), Decimal(2)]) | st.decimals(1, 5, places=2),
        "trade": st.sampled_from([None, "Mobile", " mobile ", "design", "?", "NA"]),
        "paid": st.sampled_from([None, "FREE", "Half", "12.5"]),
        "details": st.lists(st.fixed_dictionaries({"score": st.integers(0, 5)}), max_size=3),
        "tags": st.lists(st.fixed_dictionaries({"name": names}), max_size=3),
        "hidden": st.sampled_from([False] * 5 + [True, None]),
        "shop": st.sampled_from([7.0] * 5 + [70.0, None]),
        "text": st.none() | st.text('a ",\n\t\\é', max_size=8),
    }
)


def to_json_value(value):
    if isinstance(value, Decimal):
        return float(value) if value < 10 else int(value)
    if isinstance(value, datetime):
        return value.astimezone(timezone(timedelta(hours=-3))).isoformat()
    return str(value)


def to_csv_cell(value, null, booleans):
    if isinstance(value, bool):
        return booleans[value]
    if isinstance(value, Decimal):
        return f"{value:f}"
    return null if value is None else json.dumps(value) if isinstance(value, list) else value


def to_plain_event(review):
    """Compute the expected event independently of the readers."""
    edited = review["edited"] and review["edited"] - datetime(1970, 1, 1, tzinfo=UTC)
    stars = review["stars"] and float(review["stars"])
    trade = (review["trade"] or "").strip().lower()
    skills = [tag["name"] for tag in review["tags"] if tag["name"] not in (None, "café")]
    return {
        "worker_id": str(review["seller"]),
        "task_id": int(review["order"]),
        "employer_id": int(review["buyer"]) if review["buyer"] else None,
        "completed_at": review["at"].isoformat(),
        "rating": {1.5: 5, 2: None}.get(stars, stars),
        "ratings": {
            f"details.{index}.score": detail["score"]
            for index, detail in enumerate(review["details"])
            if detail["score"]
        },
        "category": {"mobile": "apps", "design": "design"}.get(trade),
        "skills": ["databases" if name == "SQL" else name for name in skills],
        "amount": {None: None, "FREE": 0, "Half": 0.5, "12.5": 12.5}[review["paid"]],
        "hours": 1.25,
        "text": review["text"],
        "revision": edited and edited // timedelta(microseconds=1),
    }


def passes_filter(review):
    return review["hidden"] is False and not review["deleted_at"] and review["shop"] == 7


@pytest.fixture(scope="module")
def registry():
    with run_schema_registry({"ids/1": {"schema": json.dumps(AVRO)}}) as server:
        yield server


@settings(max_examples=25)
@given(
    st.lists(reviews, min_size=1, max_size=8).filter(lambda log: any(map(passes_filter, log))),
    st.sampled_from(["", "NULL", r"\N"]),
    st.sampled_from([("False", "True"), ("FALSE", "TRUE"), "ft", "01"]),
    st.sampled_from(",;\t"),
)
def test_one_random_log_gives_one_store(tmp_path_factory, registry, log, null, booleans, delimiter):
    directory = tmp_path_factory.mktemp("formats")
    with (directory / "log.csv").open("w", newline="") as file:
        cells = ([to_csv_cell(row[name], null, booleans) for name in TYPES] for row in log)
        csv.writer(file, delimiter=delimiter).writerows([TYPES, *cells])
    lines = [json.dumps(review, default=to_json_value).encode() for review in log]
    (directory / "log.jsonl").write_bytes(b"\n".join(lines))
    (directory / "log.json").write_bytes(b"[%b]" % b",\n".join(lines))
    schema = pa.schema({name: kind for name, (kind, _) in TYPES.items()})
    columns = [review | {"seller": review["seller"].bytes} for review in log]
    pq.write_table(table := pa.Table.from_pylist(columns, schema), directory / "log.parquet")
    records = []
    for review in log:
        fastavro.schemaless_writer(body := io.BytesIO(), AVRO, review)
        records.append(add_wire_header(1, body.getvalue()))

    actual = {path.name: read_log(path, **MAPPING) for path in directory.iterdir()}
    actual["JSON topic"] = decode_events(lines, **MAPPING)
    actual["Avro topic"] = decode_events(records, schema_registry=registry.url, **MAPPING)
    page = b'{"data": {"items": [%b]}}' % b",\n".join(lines)
    (directory / "page.json").write_bytes(page)
    actual["page"] = read_log(directory / "page.json", records_path="data.items", **MAPPING)
    actual["page on a topic"] = decode_events([page], records_path="data.items", **MAPPING)
    sellers = [str(review["seller"]).upper() for review in log]
    frame = table.drop_columns("seller").to_pandas().assign(seller=sellers)
    actual["frame"] = read_frame_events(frame, **MAPPING)
    events = [to_plain_event(review) for review in log if passes_filter(review)]
    assert actual == dict.fromkeys(actual, (decode_events(events)[0], {})) and len(actual) == 9
    assert compute_replayed_scores(
        [event for item, _ in actual.values() for event in item]
    ) == compute_replayed_scores(events)


def write_parquet(path, **columns):
    defaults = {name: [value] for name, value in build_task().items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(defaults | columns), path, store_schema=False)
    return path


NAME = uuid.UUID("0a1b2c3d-1111-4222-8333-abcdefabcdef")


@pytest.mark.parametrize(
    ("columns", "fields"),
    [
        ({"worker_id": pa.array([NAME.bytes], pa.uuid())}, {"worker_id": str(NAME)}),
        ({"worker_id": [b"sixteen letters!"]}, {"worker_id": "sixteen letters!"}),
        ({"task_id": pa.array([Decimal(7)], pa.decimal256(50, 2))}, {"task_id": 7}),
        ({"category": pa.array(["Art"]).dictionary_encode()}, {"category": "art"}),
        ({"category": [3.0], "employer_id": [float("nan")]}, {"category": 3}),
        ({"skills": [[1.0, None, 2.0]]}, {"skills": "1|2"}),
        ({"skills": pa.array([None], pa.list_(pa.string())), "text": [None]}, {}),
        ({"completed_at": pa.array([19675], pa.date32())}, {"completed_at": "2023-11-14"}),
        ({"completed_at": pa.array([17 * 10**17 + 5], pa.timestamp("ns", "-03:30"))}, {}),
        (
            {
                "rating": [None],
                "ratings": pa.array([{"a": 4, "b": 5}], pa.map_(pa.string(), pa.int8())),
            },
            {"rating": 4.5, "ratings": {"a": 4, "b": 5}},
        ),
        ({"unused": pa.array([2**62], pa.timestamp("ms"))}, {}),
    ],
)
def test_parquets_types(tmp_path, columns, fields):
    assert read_log(write_parquet(tmp_path / "a.parquet", **columns)) == decode_events(
        [build_task() | fields]
    )


@pytest.mark.parametrize(
    "time", [pa.array([2**62], pa.timestamp("ms")), pa.array([2**31 - 1], pa.date32()), [True]]
)
def test_a_time_past_any_calendar_is_rejected(tmp_path, time):
    events, rejections = read_log(write_parquet(tmp_path / "a.parquet", completed_at=time))
    assert not events and rejections[1].startswith("completed_at: must be")


def test_bytes_that_are_no_text_are_named(tmp_path):
    with pytest.raises(RenownError, match="the column 'text' cannot be read"):
        read_log(write_parquet(tmp_path / "a.parquet", text=[b"\xff"]))


@pytest.mark.parametrize("binary_type", [pa.binary(16), pa.binary()])
def test_sixteen_untyped_bytes_are_not_read_as_a_uuid(tmp_path, binary_type):
    path = write_parquet(tmp_path / "a.parquet", worker_id=pa.array([NAME.bytes], binary_type))
    with pytest.raises(RenownError, match=r"'worker_id' cannot be read.*with the UUID type"):
        read_log(path)


def test_nested_binary_values_must_be_utf8_only_if_they_are_read(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", tags=[[{"id": NAME.bytes, "name": b"SQL"}]])
    assert read_log(path, fields={"skills": "tags.*.name"}) == decode_events(
        [build_task(skills="sql")]
    )
    with pytest.raises(RenownError, match="'tags' cannot be read"):
        read_log(path, fields={"skills": "tags.*.id"})


def test_hives_directories_supply_columns_to_every_format(tmp_path):
    design = "year=2024/Category=logo%20design"
    none = "year=2024/category=__HIVE_DEFAULT_PARTITION__"
    write_parquet(tmp_path / none / "a.parquet")
    write_parquet(tmp_path / "year=2023/category=old/a.parquet")
    write_parquet(tmp_path / design / "a.parquet")
    write_parquet(tmp_path / design / "b.parquet", category=["its own"])
    (tmp_path / design / "c.csv").write_text(f"{','.join(build_task())}\nw,t,1700000000,4\n")
    (json_directory := tmp_path / "year=2024/category=json").mkdir()
    write_log(json_directory / "d.jsonl", [build_task()])
    events, rejections = read_log(tmp_path, only={"year": ("2024",)})
    categories = ["logo design", "its own", "logo design", None, "json"]
    assert [event.get("category") for event in events] == categories and not rejections
