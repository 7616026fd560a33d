import base64
import io
import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest

from renown_streams.outage import OutageError
from scripts.harness.schema_registry import add_wire_header, run_schema_registry
from scripts.harness.servers import wait_until
from tests.streams.examples import (
    START,
    build_erasure,
    build_record,
    build_task,
    generate_tasks,
    write_log,
)
from tests.streams.ingest.helpers import decode_events, run_command

GUID = uuid.UUID(int=7)
AVRO = {
    "type": "record",
    "name": "Task",
    "fields": [
        *({"name": name, "type": "string"} for name in ("worker_id", "task_id", "employer_id")),
        {"name": "category", "type": ["null", "string"]},
        {"name": "skills", "type": {"type": "array", "items": "string"}},
        {"name": "completed_at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {
            "name": "rating",
            "type": {"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2},
        },
    ],
}
SCHEMAS = {
    "ids/1": {"schema": json.dumps(AVRO)},
    f"guids/{GUID}": {"schema": json.dumps(AVRO)},
    "ids/2": {"schema": '{"type": "object"}', "schemaType": "JSON"},
    "ids/3": {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"},
}
ROW_SCHEMA = [
    {
        "field": "rating",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2"},
    }
]


@pytest.fixture
def registry():
    with run_schema_registry(dict(SCHEMAS)) as server:
        yield server


def encode_avro(event):
    typed = {"completed_at": datetime.fromtimestamp(event["completed_at"], UTC)}
    body = io.BytesIO()
    fastavro.schemaless_writer(body, AVRO, event | typed | {"rating": Decimal(event["rating"])})
    return body.getvalue()


def make_cloud_event(data, kind="com.example.review"):
    return {"specversion": "1.0", "id": "1", "source": "/x", "type": kind, "data": data}


def make_change(operation, lsn, before=None, after=None):
    return {"op": operation, "before": before, "after": after, "source": {"lsn": lsn}}


def make_database_row(event):
    hundredths = base64.b64encode(int(event["rating"] * 100).to_bytes(2)).decode()
    return event | {"rating": hundredths, "completed_at": event["completed_at"] * 10**6}


def add_schema(payload):
    sides = [{"field": side, "fields": ROW_SCHEMA} for side in ("before", "after")]
    return {"schema": {"fields": sides}, "payload": payload}


def replay_plain_scores(events, directory):
    log = write_log(directory / "plain.jsonl", events)
    store = directory / "plain.db"
    assert run_command("replay", log, "--scale", "1:5", "--store", store).code == 0
    return run_command("scores", "--store", store).out


def assert_final_scores(market, events, dead_letters=0):
    market.drain()
    assert run_command("scores", "--store", market.store).out == replay_plain_scores(
        events, market.directory
    )
    assert len(list(market.read_records(market.dead_letter_topic))) == dead_letters


def test_cloudevents_in_both_modes_through_kafka(market):
    events = generate_tasks(60)
    structured = {"content-type": "application/cloudevents+json"}
    binary = {"ce_specversion": "1.0", "ce_id": "1", "ce_source": "/x"}
    market.send(map(make_cloud_event, events[:30]), headers=structured)
    market.send(events[30:], headers=binary | {"ce_type": "com.example.review"})
    market.send([events[0]], headers=binary | {"ce_type": "com.example.removed"})
    market.send([None], headers=binary | {"ce_type": "com.example.removed"})
    market.send([make_cloud_event("not ours", "com.example.payment")], headers=structured)
    config = market.directory / "renown.toml"
    config.write_text(
        'scale = "1:5"\nenvelope = "cloudevents"\n'
        '[only]\nce_type = ["com.example.review", "com.example.removed"]\n'
        '[types]\n"com.example.review" = "task.completed"\n"com.example.removed" = "task.voided"\n'
    )
    market.launch_updater("--config", config)
    assert_final_scores(market, events[1:], dead_letters=1)


def test_debezium_through_kafka_with_an_erasure_beside_it(market):
    events = generate_tasks(60)
    rows = list(map(make_database_row, events))
    lowered = events[1] | {"rating": 1.25}
    changes = [
        make_change("d", 200, before=rows[0]),
        make_change("u", 201, after=make_database_row(lowered)),
    ]
    changes += [make_change("cr"[lsn % 2], lsn, after=row) for lsn, row in enumerate(rows)]
    market.send([*map(add_schema, changes), None])
    erasure = write_log(market.directory / "erasure.jsonl", [build_erasure("w2")])
    assert (
        run_command("publish", erasure, "--kafka", market.kafka, "--topic", market.topic).code == 0
    )
    market.launch_updater("--scale", "1:5", "--envelope", "debezium")
    assert_final_scores(market, [lowered, *events[2:], build_erasure("w2")])


def test_avro_and_json_schema_through_kafka_and_an_outage(market, registry):
    events = generate_tasks(80)
    registry.failure = 503
    market.send(add_wire_header(1, encode_avro(event)) for event in events[:20])
    market.send(map(encode_avro, events[20:40]), headers={"__value_schema_id": b"\1" + GUID.bytes})
    market.send(add_wire_header(2, json.dumps(event).encode()) for event in events[40:60])
    market.send(events[60:])
    market.launch_updater("--scale", "1:5", "--schema-registry", registry.url)
    wait_until(lambda: registry.requests, "the updater to meet the outage", 120)
    registry.failure = None
    assert_final_scores(market, events)


@pytest.mark.parametrize("status", [401, 429, 500])
def test_a_registry_that_fails_is_an_outage_and_its_password_stays_secret(registry, status):
    registry.failure = status
    with pytest.raises(OutageError, match="schema registry") as outage:
        decode_events(
            [add_wire_header(1, b"..")], schema_registry=registry.url.replace("//", "//me:hunter2@")
        )
    assert "hunter2" not in str(outage.value)


def test_a_record_that_the_registry_cannot_explain_is_rejected(registry):
    values = [
        add_wire_header(9, b".."),
        add_wire_header(3, b".."),
        add_wire_header(1, b"\xff" * 9),
        b"\0",
        add_wire_header(2, b"{"),
    ]
    events, rejections = decode_events(values, schema_registry=registry.url)
    assert not events
    assert [rejections[index] for index in range(5)] == [
        "names a schema that the registry does not have",
        "has a schema that is neither Avro nor JSON Schema",
        *["cannot be read with the schema that it names"] * 3,
    ]


def test_a_cloud_events_attributes_can_be_fields_in_either_mode():
    data = {"worker_id": "w", "rating": 4}
    time = "2023-11-14T22:13:20Z"
    encoded = base64.b64encode(json.dumps(data).encode()).decode()
    records = [
        {"specversion": "1.0", "id": "t", "time": time, "data_base64": encoded, "data": None},
        build_record(data, headers=[("ce_id", b"t"), ("ce_time", time.encode())]),
        make_cloud_event([1]),
    ]
    fields = {"task_id": "ce_id", "completed_at": "ce_time"}
    events, rejections = decode_events(records, envelope="cloudevents", fields=fields)
    assert events == decode_events([build_task()] * 2)[0] and rejections == {
        2: "data: is not a JSON object"
    }


@pytest.mark.parametrize("value", [None, b""])
def test_a_cloud_event_may_have_no_data(value):
    headers = [("ce_specversion", b"1.0"), ("ce_type", b"worker.erased"), ("ce_subject", b"w")]
    structured = make_cloud_event(None, "worker.erased") | {"subject": "w", "data_base64": None}
    records = [build_record(value, headers=headers), structured, None]
    by_subject = {"worker_id": "ce_subject"}
    assert decode_events(records, envelope="cloudevents", fields=by_subject) == (
        [build_erasure()] * 2,
        {},
    )
    missing = dict.fromkeys((0, 1), "worker_id: is missing")
    assert decode_events(records, envelope="cloudevents") == ([], missing)


def test_a_null_data_base64_leaves_the_data():
    event = make_cloud_event(build_task()) | {"data_base64": None}
    assert decode_events([event], envelope="cloudevents") == decode_events([build_task()])


@pytest.mark.parametrize("logical_type", ["timestamp-nanos", "local-timestamp-nanos"])
def test_avros_nanoseconds_and_bad_values_in_columns_that_are_not_used(registry, logical_type):
    types = {
        "worker_id": "string",
        "task_id": "string",
        "rating": "int",
        "completed_at": {"type": "long", "logicalType": logical_type},
        "expires": {"type": "long", "logicalType": "timestamp-millis"},
        "born": {"type": "int", "logicalType": "date"},
        "token": {"type": "string", "logicalType": "uuid"},
    }

    def schema(get_value_type):
        fields = [{"name": name, "type": get_value_type(kind)} for name, kind in types.items()]
        return {"type": "record", "name": "Task", "fields": fields}

    registry.schemas["ids/5"] = {"schema": json.dumps(schema(lambda kind: kind))}
    row = build_task(completed_at=START * 10**9 + 999, expires=2**63 - 1, born=-(10**6), token="")
    raw = schema(lambda kind: kind if isinstance(kind, str) else kind["type"])
    fastavro.schemaless_writer(body := io.BytesIO(), raw, row)
    records = [add_wire_header(5, body.getvalue())]
    url = registry.url
    assert decode_events(records, schema_registry=url) == decode_events([build_task()])
    _, rejections = decode_events(records, schema_registry=url, fields={"completed_at": "expires"})
    assert rejections[0].startswith("completed_at: must be")


def test_an_avro_schema_may_refer_to_others_that_share_a_third(registry):
    def make_record_schema(name, **fields):
        listed = [{"name": field, "type": kind} for field, kind in fields.items()]
        return {"type": "record", "name": name, "namespace": "shop", "fields": listed}

    def entry(schema, *others):
        references = [{"name": f"shop.{n}", "subject": n, "version": 1} for n in others]
        return {"schema": json.dumps(schema), "references": references, "id": 6, "version": 1}

    party = make_record_schema("Party", id="string")
    job = make_record_schema("Job", id="string", buyer="shop.Party")
    review = make_record_schema(
        "Review", seller="Party", job="Job", rating="int", completed_at="long"
    )
    registry.schemas |= {
        "subjects/Party/versions/1": entry(party),
        "subjects/Job/versions/1": entry(job, "Party"),
        "ids/6": entry(review, "Job", "Party"),
    }
    body = io.BytesIO()
    for kind, value in zip(["string"] * 3 + ["long"] * 2, ("w", "t", "e", 4, START), strict=True):
        fastavro.schemaless_writer(body, kind, value)
    fields = {"worker_id": "seller.id", "task_id": "job.id", "employer_id": "job.buyer.id"}
    actual = decode_events(
        [add_wire_header(6, body.getvalue())], schema_registry=registry.url, fields=fields
    )
    assert actual == decode_events([build_task(employer_id="e")])


@pytest.mark.parametrize("kind", ["", 0, []])
def test_a_cloud_event_with_an_empty_type_is_not_taken_for_a_completion(kind):
    types = {"com.example.review": "task.completed"}
    events, rejections = decode_events(
        [make_cloud_event(build_task(), kind)], envelope="cloudevents", types=types
    )
    assert not events and rejections[0].startswith("type: must be one of")
