"""`renown void`, `erase` and `model`, as an operator runs them."""

import json
import re
import time
from contextlib import chdir

import pytest
from typer.testing import CliRunner

from renown_models import model_file
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales, Scale
from renown_streams.cli.main import app
from renown_streams.engine import delivery
from scripts.harness.market import run_cli
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import (
    apply_events,
    build_erasure,
    build_restore,
    build_task,
    build_void,
    compute_replayed_scores,
    create_store_metadata,
    generate_tasks,
    write_log,
)
from tests.streams.ingest.helpers import run_command
from tests.streams.updater.helpers import assert_converges_to, parse_scores, start_updater

EVENTS = generate_tasks(400)
UNVOIDED_EVENTS = [event for event in EVENTS if event["employer_id"] != "e7"]
REMAINING = [event for event in UNVOIDED_EVENTS if event["worker_id"] != "w3"]


@pytest.fixture
def metadata(tmp_path):
    filled = create_store_metadata(tmp_path / "renown.db")
    apply_events(filled, EVENTS, publish=False)
    return filled


def test_without_updaters_corrections_are_applied_to_store(metadata, tmp_path):
    listed = run_cli("void", "--employer", "e7", "--dry-run", cwd=tmp_path).stdout.splitlines()
    expected = {
        f"{event['worker_id']},{event['task_id']}"
        for event in EVENTS
        if event not in UNVOIDED_EVENTS
    }
    assert set(listed[1:]) == expected and read_stored_scores(metadata) == compute_replayed_scores(
        EVENTS
    )
    run_cli("void", "--employer", "e7", cwd=tmp_path)
    run_cli("erase", "w3", cwd=tmp_path)
    first, *others = REMAINING
    run_cli("void", "--worker", first["worker_id"], "--task", first["task_id"], cwd=tmp_path)
    assert read_stored_scores(metadata) == compute_replayed_scores(others)


def test_restore_reverts_void_and_both_are_recorded(metadata, tmp_path):
    def run_in_directory(*arguments):
        return run_cli(*arguments, cwd=tmp_path, check=False)

    voided_event = next(event for event in EVENTS if event not in UNVOIDED_EVENTS)
    worker = voided_event["worker_id"]
    task_id = voided_event["task_id"]
    task_options = ("--worker", worker, "--task", task_id)
    assert "holds no voided task" in run_in_directory("restore", *task_options).stderr
    # Stamped by a clock that is an hour ahead.
    future_restore = build_restore(worker, task_id, decided_at=time.time() + 3600)
    assert not run_in_directory(
        "replay", write_log(tmp_path / "ahead.jsonl", [future_restore])
    ).returncode
    run_in_directory("void", "--employer", "e7", "--reason", "a ring", "--actor", "trust")
    assert read_stored_scores(metadata) == compute_replayed_scores(UNVOIDED_EVENTS)
    assert run_in_directory("restore", *task_options, "--reason", "upheld").stdout.startswith(
        "Restored 1 task"
    )
    assert read_stored_scores(metadata) == compute_replayed_scores([*UNVOIDED_EVENTS, voided_event])
    assert re.search(
        r"voided .* trust +a ring\n.*restored .* upheld", run_in_directory("explain", worker).stdout
    )
    assert "ring" not in run_in_directory("explain", worker, "--for", "worker", "--json").stdout
    run_in_directory("restore", "--employer", "e7")
    assert read_stored_scores(metadata) == compute_replayed_scores(EVENTS)


def test_restoring_an_employer_leaves_the_tasks_that_were_voided_for_other_reasons(
    metadata, tmp_path
):
    earlier, later, *_ = (event for event in EVENTS if event not in UNVOIDED_EVENTS)
    store_option = ("--store", tmp_path / "renown.db")

    def void_task(event):
        ids = ("--worker", event["worker_id"], "--task", event["task_id"])
        assert run_command("void", *ids, *store_option).code == 0

    void_task(earlier)
    refused = run_command("restore", "--employer", "e7", *store_option)
    assert refused.code == 1 and f"--task {earlier['task_id']!r}" in refused.err
    run_command("void", "--employer", "e7", *store_option)
    void_task(later)
    assert "2 that" in run_command("restore", "--employer", "e7", *store_option).err
    expected = [event for event in EVENTS if event not in (earlier, later)]
    assert read_stored_scores(metadata) == compute_replayed_scores(expected)


def test_a_void_that_a_later_restore_overrules_is_not_reported_as_done(
    metadata, tmp_path, monkeypatch
):
    ids = (EVENTS[0]["worker_id"], EVENTS[0]["task_id"])
    deliver_events = delivery.deliver_events

    def restore_and_deliver(*arguments, **options):
        apply_events(metadata, [build_restore(*ids, decided_at=time.time() + 3600)], publish=False)
        return deliver_events(*arguments, **options)

    arguments = ("void", "--worker", ids[0], "--task", ids[1], "--store", tmp_path / "renown.db")
    with monkeypatch.context() as patch:
        patch.setattr(delivery, "deliver_events", restore_and_deliver)
        result = run_command(*arguments)
    assert (result.code, result.out) == (3, "") and "has a later decision" in result.err
    assert run_command(*arguments).out.startswith("Voided 1 task")
    assert read_stored_scores(metadata) == compute_replayed_scores(EVENTS[1:])


def test_with_updaters_corrections_are_published_and_replayable(market, redis_client):
    market.send(EVENTS)
    start_updater(market)
    market.drain()
    assert "--kafka" in run_cli("erase", "w3", "--store", market.store, check=False).stderr
    services = ("--store", market.store, "--kafka", market.kafka, "--topic", market.topic)
    assert run_cli("void", "--employer", "e7", *services).stdout.startswith("Voided")
    assert run_cli("erase", "w3", *services).stdout.startswith("Erased")
    assert parse_scores(market.read_scores_csv()) == compute_replayed_scores(REMAINING)
    assert_converges_to(market, REMAINING)
    redis_client.flushall()
    new_events = generate_tasks(50, first=400)
    market.send(new_events)
    assert_converges_to(
        market, REMAINING + [event for event in new_events if event["worker_id"] != "w3"]
    )


def test_success_is_reported_only_when_store_confirms_it(market, metadata, tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--kafka", market.kafka])
        assert "Erased" not in result.output or result.exit_code == 0
        return result.exit_code, result.output + str(result.exception)

    market.send(EVENTS)
    updater = start_updater(market)
    market.drain()
    unread_topic = f"{market.topic}.unread"
    market.create_topic(unread_topic, 1)
    store_options = ("--store", market.store, "--topic")
    end_offsets = market.fetch_end_offsets(market.topic)
    for topic in (unread_topic, market.changes_topic, "missing"):
        code, output = run_command("erase", "w3", *store_options, topic)
        assert code == 1 and "--topic" in output
    assert (
        run_command("erase", "w3", "--store", metadata.store.name, "--topic", market.topic)[0] == 0
    )
    assert (
        "w3" not in read_stored_scores(metadata)
        and market.fetch_end_offsets(market.topic) == end_offsets
    )
    code, output = run_command("erase", "nobody", *store_options, market.topic)
    assert code == 3 and "held nothing" in output
    updater.stop()
    for arguments in (("erase", "w3"), ("void", "--employer", "e7")):
        code, output = run_command(*arguments, *store_options, market.topic, "--wait", 0.2)
        assert code == 3 and "does not show it" in output and "Voided" not in output
    with chdir(tmp_path / "redis"):  # where there is no renown.db
        assert "not confirmed" in run_command("erase", "w3", "--topic", market.topic)[1]
        assert run_command("erase", "w3", "--topic", market.changes_topic)[0] == 1
    updater.start()
    assert_converges_to(market, REMAINING)


def test_a_model_that_cannot_be_activated_changes_nothing(metadata, tmp_path):
    model_file.save(create_built_in_model(RatingScales(Scale(0, 10))), tmp_path / "other.json")
    (tmp_path / "cut.json").write_bytes(model_file.dumps(metadata.model)[:-40])
    expected_errors = {
        ("activate", "other.json"): "cannot take 0:10",
        ("activate", "cut.json"): "cut.json is damaged",
        ("rollback",): "is this store's first model",
    }
    for arguments, message in expected_errors.items():
        result = run_cli("model", *arguments, check=False, cwd=tmp_path)
        assert result.returncode == 1 and message in result.stderr
    assert json.loads(run_cli("model", "show", cwd=tmp_path).stdout)["id"] == metadata.model_id


def test_corrections_replayed_into_empty_store_are_published(market, redis_client):
    market.send([build_task("erased"), build_task("voided")])
    updater = start_updater(market)
    market.drain()
    updater.stop()
    redis_client.flushall()
    market.send([build_erasure("erased"), build_void("voided")])
    services = ("--store", market.store, "--kafka", market.kafka)
    run_cli("replay", "--from-topic", market.topic, *services, "--scale", "1:5")
    start_updater(market)
    assert_converges_to(market, [])
    causes = {(change["worker_id"], change["cause"]) for change in market.read_changes() if change}
    assert causes >= {("erased", "erased"), ("voided", "voided")}
