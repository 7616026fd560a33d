"""A command that refuses, previews or reads leaves a store of a released format as it was."""

import gzip
import json
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from renown_models import model_file
from renown_streams.cli.main import app
from renown_streams.store.connect import connect
from renown_streams.store.metadata import STORE_FORMAT, StoreMetadata
from scripts.harness.market import Market
from scripts.harness.servers import HOST
from tests.streams.examples import build_task
from tests.streams.updater.memory_market import fit_other_model

SUCCEEDING = (
    "model show",
    "model activate new.json --dry-run",
    "void --worker long --task t1 --dry-run",
    "scores",
    "score long",
    "top",
    "explain long",
    "export --all --out all.jsonl",
    "doctor",
)
FAILING = (
    "model activate new.json --if-no-worse",
    "model rollback",
    "replay missing.jsonl",
    "replay bad.jsonl",
    "replay good.jsonl --scale 0:10",
    "replay good.jsonl --subject client",
    "replay good.jsonl --field rating=ratin",
    "replay good.jsonl --field rating=ratin --private-scale 0:10",
    "erase long --subject client",
)


def run_command(line):
    result = CliRunner().invoke(app, line.split())
    return result.exit_code, result.output + str(result.exception or "")


def dump_store():
    with closing(sqlite3.connect("renown.db")) as database:
        return list(database.iterdump())


@pytest.fixture(params=["format_1", "format_2"])
def original_dump(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump = Path(__file__).parents[1] / f"store/{request.param}.sql.gz"
    with closing(sqlite3.connect("renown.db")) as database:
        database.executescript(gzip.decompress(dump.read_bytes()).decode())
    Path("new.json").write_bytes(model_file.dumps(fit_other_model()))
    Path("good.jsonl").write_text(json.dumps(build_task("new")))
    Path("bad.jsonl").write_text(json.dumps(build_task("new", rating=99)))
    return dump_store()


def test_commands_without_kafka_write_nothing(original_dump):
    for line in (*SUCCEEDING, *FAILING):
        code, output = run_command(line)
        assert (code == 1) == (line in FAILING) and code != 2, (line, output)
        assert dump_store() == original_dump, line
    assert run_command("model activate new.json")[0] == 0
    with closing(connect("renown.db")) as store:
        assert StoreMetadata.read(store).shards[0].format == STORE_FORMAT


def test_updater_that_stops_on_a_setting_writes_nothing(original_dump, kafka, tmp_path):
    with Market(kafka.address, "", tmp_path) as market, socket.create_server((HOST, 0)) as listener:
        market.send([{"seller": "w1"}] * 120)
        services = (
            f"--kafka {kafka.address} --store renown.db --changes-topic {market.changes_topic}"
        )
        run = f"run {services} --topic {market.topic} --group {market.group}"
        for options, expected in (
            ("--scale 0:10", "cannot take 0:10"),
            ("--subject client", "cannot take 'client'"),
            (f"--metrics {listener.getsockname()[1]}", "address already in use"),
            ("", "records were refused"),
        ):
            code, output = run_command(f"{run} {options}")
            assert code == 1 and expected in output
            assert dump_store() == original_dump
        assert "nothing was repaired" in run_command(f"verify {services} --repair")[1]
        assert dump_store() == original_dump
        assert not market.list_partitions(f"{market.changes_topic}.control")


def test_reading_an_empty_file_does_not_make_it_a_store(tmp_path):
    path = tmp_path / "empty.db"
    path.touch()
    assert "there is no store" in run_command(f"scores --store {path}")[1]
    assert not path.stat().st_size
