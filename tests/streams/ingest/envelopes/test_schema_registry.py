"""References, contexts, wrong registries, and Avro that would exhaust memory."""

import io
import json

import fastavro
import pytest

from renown_models.errors import RenownError
from renown_models.scale import RatingScales
from renown_streams.ingest.decoder import Decoder
from renown_streams.ingest.envelopes import schema_registry
from renown_streams.ingest.mapping import Mapping
from renown_streams.outage import OutageError
from scripts.harness.schema_registry import add_wire_header, run_schema_registry
from tests.streams.examples import SCALE, START, build_record, build_task, build_void
from tests.streams.ingest.envelopes.test_decoder import assert_final_scores
from tests.streams.ingest.helpers import decode_events, to_dicts

TASK_FIELDS = {"worker_id": "string", "task_id": "string", "completed_at": "long", "rating": "int"}


@pytest.fixture
def registry():
    with run_schema_registry({}) as server:
        yield server


def build_schema(name, **fields):
    listed = [{"name": field, "type": field_type} for field, field_type in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def build_response(schema, *subjects):
    references = [{"name": name, "subject": name, "version": 1} for name in subjects]
    return {"schema": json.dumps(schema), "references": references}


def encode_avro(schema, value):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, value)
    return add_wire_header(1, body.getvalue())


def test_a_subject_may_be_a_union_of_references(registry):
    task = build_schema("shop.Task", **TASK_FIELDS)
    void = build_schema("shop.Void", type="string", worker_id="string", task_id="string")
    registry.schemas |= {
        "subjects/task/versions/1": build_response(task),
        "subjects/void/versions/1": build_response(void),
        "ids/1": build_response(["shop.Task", "shop.Void"], "task", "void"),
    }
    events = [build_task(), build_void()]
    values = [encode_avro([task, void], event) for event in events]
    assert decode_events(values, schema_registry=registry.url) == decode_events(events)


def test_each_topics_schema_is_found_in_its_own_context(registry):
    first = build_schema("Task", **TASK_FIELDS)
    second = build_schema("Task", **dict(reversed(TASK_FIELDS.items())))
    registry.schemas |= {
        "ids/1": build_response(first),
        "subjects/:.east:alias/versions/1": build_response(build_schema("Alias", a="Task"), "task"),
        "subjects/:.east:task/versions/1": build_response(second),
    }
    registry.schemas["ids/1", "linked-value"] = build_response("Task", ":.east:alias")
    decoder = Decoder(RatingScales(SCALE), Mapping(schema_registry=registry.url))
    for topic, schema in (("local", first), ("linked", second)):
        events, _ = decoder.decode([build_record(encode_avro(schema, build_task()))], topic)
        assert to_dicts(events) == decode_events([build_task()])[0]


@pytest.mark.parametrize(
    ("status", "page"),
    [(404, b"Not Found"), (404, b"{}"), (200, b"<html>"), (200, b"{}"), (301, b".")],
)
def test_a_server_that_is_not_a_registry_is_a_stop(registry, status, page):
    registry.failure, registry.page = status, page
    with pytest.raises(RenownError, match=r"not seem to be a schema registry.*--schema-") as stop:
        decode_events([add_wire_header(1, b"..")], schema_registry=registry.url)
    assert not isinstance(stop.value, OutageError)


def test_an_updater_reads_pages_and_then_stops_at_a_wrong_registry(market, registry):
    registry.failure, registry.page = 404, b"Not Found"
    tasks = [build_task(task_id=index) for index in range(3)]
    market.send([{"items": [*tasks, build_task(rating=9)]}], keyed=False)
    options = ("--scale=1:5", "--records-path=items", "--schema-registry", registry.url)
    updater = market.launch_updater(*options)
    assert_final_scores(market, tasks, dead_letters=1)
    market.send([add_wire_header(1, b"..")])
    assert "does not seem to be a schema registry" in updater.wait_for_failure()
    assert len(list(market.read_records(market.dead_letter_topic))) == 1


@pytest.mark.parametrize("schemas", [{}, {"ids/1": build_response("Task", "deleted")}])
def test_a_missing_schema_is_cached_until_its_ttl(registry, monkeypatch, schemas):
    registry.schemas |= schemas
    schema = build_schema("Task", **TASK_FIELDS)
    records = [build_record(encode_avro(schema, build_task()))] * 300
    decoder = Decoder(RatingScales(SCALE), Mapping(schema_registry=registry.url))
    assert [len(decoder.decode(records, "tasks").rejections) for _ in range(2)] == [300, 300]
    assert registry.requests == 2
    registry.schemas["subjects/deleted/versions/1"] = build_response(schema)
    registry.schemas.setdefault("ids/1", build_response(schema))
    later = schema_registry.time.monotonic() + schema_registry.REJECTION_TTL_SECONDS
    monkeypatch.setattr(schema_registry.time, "monotonic", lambda: later)
    assert not decoder.decode(records, "tasks").rejections


@pytest.mark.parametrize("items", ["null", build_schema("Empty", a="null")])
def test_a_few_bytes_cannot_declare_an_endless_array(registry, items):
    schema = build_schema("Task", **TASK_FIELDS, extra={"type": "array", "items": items})
    registry.schemas["ids/1"] = build_response(schema)
    empty = encode_avro(schema, build_task(extra=[]))
    huge = empty[:-1] + encode_avro("long", 2**24)[5:] + b"\0"
    events, rejections = decode_events([empty, huge, empty + b"."], schema_registry=registry.url)
    assert len(events) == 1 and sorted(rejections) == [1, 2]


def test_a_huge_decimal_is_not_converted(registry):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9}
    registry.schemas["ids/1"] = build_response(build_schema("T", **TASK_FIELDS, amount=decimal))
    raw_schema = build_schema("T", **TASK_FIELDS, amount="bytes")
    value = encode_avro(raw_schema, build_task(amount=b"\1" * 900_000))
    assert decode_events([value], schema_registry=registry.url)[1][0].startswith("amount: ")


def test_debeziums_avro_shows_zoneless_columns_and_defaults(registry):
    local_time = {"type": "long", "connect.name": "io.debezium.time.Timestamp"}
    row = build_schema("Value", **TASK_FIELDS | {"completed_at": local_time})
    row["fields"][-1] |= {"type": ["int", "null"], "default": 5}
    source = build_schema("Source", lsn="long")
    schema = build_schema(
        "Envelope", before=["null", row], after=["null", "Value"], source=source, op="string"
    )
    registry.schemas["ids/1"] = build_response(schema)
    after = build_task(rating=5, completed_at=START * 1000)
    value = encode_avro(schema, {"before": None, "after": after, "source": {"lsn": 1}, "op": "c"})
    mapping = Mapping(envelope="debezium", schema_registry=registry.url, time_zone="Asia/Tokyo")
    decoder = Decoder(RatingScales(SCALE), mapping)
    [event] = to_dicts(decoder.decode([build_record(value)]).events)
    assert event["completed_at"] == "2023-11-14T13:13:20Z"
    assert "'rating' has its default" in str(*decoder.get_diagnostics().find_warnings())
