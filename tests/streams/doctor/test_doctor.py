import json
import re
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from renown_models import model_file
from renown_streams.cli.main import app
from scripts.harness.servers import HOST
from tests.models.logs import fit_variant
from tests.streams.examples import create_store_metadata, generate_tasks


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    directory = tmp_path / "work"
    directory.mkdir()
    monkeypatch.chdir(directory)
    return directory


def run_doctor(*arguments):
    """Run `renown doctor` with `arguments`, and return its warnings and faults, one per line."""
    result = CliRunner().invoke(
        app, ["doctor", "--json", *map(str, arguments)], catch_exceptions=False
    )
    report = json.loads(result.stdout)
    problems = [f for f in report["findings"] if f["verdict"] in ("warning", "fault")]
    assert all(finding["remedy"] for finding in problems)
    assert result.exit_code == any(f["verdict"] == "fault" for f in problems) != report["healthy"]
    return "\n".join("{verdict} {check}: {detail}; {remedy}".format(**f) for f in problems)


def run_doctor_on(market, *arguments):
    topics = ("--topic", market.topic, "--changes-topic", market.changes_topic)
    topics += ("--dead-letter-topic", market.dead_letter_topic)
    return run_doctor("--kafka", market.kafka, "--store", market.store, *topics, *arguments)


def test_valid_setup_passes_and_nothing_is_created(market, redis_client, tmp_path):
    model = tmp_path / "model.json"
    model_file.save(fit_variant("lds"), model)
    market.send(generate_tasks(50))
    problems = run_doctor_on(market, "--model", model)
    control = f"{market.changes_topic}.control"
    assert all(
        f"topics: {name} is missing" in problems for name in (control, market.dead_letter_topic)
    )
    assert market.dead_letter_topic not in market.admin.list_topics(timeout=30).topics
    market.create_topic(market.dead_letter_topic, 1, retention_ms=-1)
    market.create_topic(control, 1, cleanup_policy="compact")
    assert run_doctor_on(market, "--model", model) == ""
    assert redis_client.dbsize() == 0 and market.fetch_committed_offsets() == {}


def test_new_store_needs_a_scale_and_is_not_created(empty_directory):
    assert "fault model: a new store needs the rating scale" in run_doctor()
    assert run_doctor("--scale", "1:5").startswith("warning model: joint-")
    assert not list(empty_directory.iterdir())
    empty = empty_directory / "renown.db"
    empty.touch()
    run_doctor()
    assert empty.read_bytes() == b""
    empty.write_text("not a database, but long enough to be taken for one")
    assert "fault store: renown.db is damaged" in run_doctor()


def test_scale_and_model_must_match_the_store(tmp_path):
    create_store_metadata("renown.db").store.close()
    assert "fault model: the store is on the scale 1:5" in run_doctor("--scale", "0:10")
    model = tmp_path / "model.json"
    model_file.save(fit_variant("lds"), model)
    assert "renown model activate FILE" in run_doctor("--model", model)


def test_a_lost_model_is_a_fault():
    create_store_metadata("renown.db").store.close()
    with closing(sqlite3.connect("renown.db", isolation_level=None)) as database:
        database.execute("DELETE FROM items")
    assert run_doctor().startswith("fault model: the store renown.db has lost the model")


def test_unsafe_redis_settings_are_named_with_their_remedy(redis_server, redis_client):
    redis_client.config_set("maxmemory-policy", "allkeys-lru")
    redis_client.config_set("appendonly", "no")
    eviction, persistence, *_ = run_doctor("--store", redis_server.url).splitlines()
    assert eviction.startswith("fault store") and "maxmemory-policy noeviction" in eviction
    assert persistence.startswith("warning store") and "appendonly yes" in persistence


def test_each_service_that_is_down_is_reported(redis_server):
    redis_server.stop()
    arguments = ("--store", redis_server.url, "--kafka", f"{HOST}:{redis_server.port}")
    store, broker = run_doctor(*arguments).splitlines()
    assert store.startswith("fault store") and broker.startswith("fault broker")
    output = CliRunner().invoke(app, ["doctor", *arguments]).stdout
    assert output.count("To fix: start the") == 2


def test_records_are_read_under_the_scale_and_the_mapping(market):
    market.send(
        event | {"stars": event["rating"], "rating": None} for event in generate_tasks(1000)
    )
    assert "fault records: none has a rating" in run_doctor_on(market, "--scale", "1:5")
    mapped = ("--field", "rating=stars")
    assert "records" not in run_doctor_on(market, "--scale", "1:5", *mapped)
    assert "rating: is outside the scale 0:1" in run_doctor_on(market, "--scale", "0:1", *mapped)
    assert "highest rating is 5" in run_doctor_on(market, "--scale", "0:100", *mapped)
    assert "fault records: all" in run_doctor_on(
        market, "--scale", "1:5", "--only", "category=none"
    )
    misspelt = ("--field", "employer_id=employerId", "--field", "hours=shift.length")
    problems = run_doctor_on(market, "--scale", "1:5", *mapped, *misspelt)
    assert re.search(r"fault records: .*did you mean 'employer_id'", problems)
    assert re.search(r"warning records: .*no record has 'shift.length'", problems)
    market.send([b"{broken"])
    assert "warning records: 1 of the latest" in run_doctor_on(market, "--scale", "1:5", *mapped)


def test_a_compacted_input_topic_and_a_topic_with_two_roles_are_noticed(market):
    compacted = f"{market.group}.compacted"
    market.create_topic(compacted, 1, cleanup_policy="compact")
    market.create_topic(f"{market.topic}.control", 1)
    problems = run_doctor_on(
        market, "--scale", "1:5", "--topic", compacted, "--changes-topic", market.topic
    )
    assert f"warning topics: {compacted} is compacted" in problems
    assert "fault topics: one topic has two roles" in problems
    assert f"fault topics: {market.topic}.control would lose old records" in problems
