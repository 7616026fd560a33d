import json
from pathlib import Path

import jsonschema
import pytest

from renown_streams.events.contract import build_documents
from renown_streams.ingest.envelopes.json_parser import NOT_JSON
from renown_streams.publish.dead_letters import build_dead_letter
from tests.streams.examples import (
    apply_events,
    build_erasure,
    build_record,
    build_task,
    build_void,
    create_store_metadata,
    generate_tasks,
    parse_changes,
)

CONTRACT_DIRECTORY = Path(__file__).parents[3] / "docs" / "contract"


def matches_schema(value, name):
    schema = json.loads(build_documents()[f"{name}.schema.json"])
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema).is_valid(value)


def test_the_published_contract_is_current():
    published = {path.name: path.read_text() for path in CONTRACT_DIRECTORY.glob("*.json")}
    assert published == build_documents(), (
        "run: python -m renown_streams.events.contract docs/contract"
    )


def test_real_messages_fit_their_schemas():
    events = [*generate_tasks(5), build_task(), build_void(), build_erasure()]
    assert all(matches_schema(event, "event") for event in events)
    changes = [
        change for change in parse_changes(apply_events(create_store_metadata(), events)) if change
    ]
    assert changes and all(matches_schema(change, "change") for change in changes)
    _, _, headers = build_dead_letter("topic", 0, build_record(b"{"), NOT_JSON)
    assert matches_schema({name: value.decode() for name, value in headers}, "dead-letter")


@pytest.mark.parametrize("missing", ["worker_id", "task_id", "completed_at"])
def test_the_schema_knows_what_a_task_needs(missing):
    assert not matches_schema(
        {field: value for field, value in build_task().items() if field != missing}, "event"
    )


def test_the_schema_rejects_a_negative_amount():
    assert matches_schema(build_task(amount=0), "event")
    assert not matches_schema(build_task(amount=-1), "event")
