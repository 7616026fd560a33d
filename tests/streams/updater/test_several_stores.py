"""The recipes of docs/stores.md, run as written on real Kafka and Redis."""

import json
import re
import shlex
from contextlib import chdir, closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from renown_models import model_file
from renown_streams.cli.main import app
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata
from scripts.harness.market import RENOWN, Updater, build_environment
from scripts.harness.servers import wait_until
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import build_erasure, build_task, compute_replayed_scores
from tests.streams.updater.memory_market import fit_other_model

PAGE = (Path(__file__).parents[3] / "docs/stores.md").read_text()
PRODUCTION, CLIENTS, SHADOW = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
# Workers and clients have the same ids.
TASKS = [
    build_task(str(7000 + n % 4), f"t{n}", rating=1 + n % 5, day=n)
    | {"employer_id": str(7000 + n % 3), "client_rating": 5 - n % 2}
    for n in range(60)
]


def swap_sides(task):
    ids = {"worker_id": task["employer_id"], "employer_id": task["worker_id"]}
    return task | ids | {"rating": task["client_rating"]}


def read_scores(url):
    with closing(connect(url)) as store:
        return read_stored_scores(StoreMetadata.read(store))


def wait_for_scores(url, events, model=None):
    expected = compute_replayed_scores(events, model)
    wait_until(lambda: read_scores(url) == expected, f"the scores in {url}")


class Shell:
    """Runs command lines on `market`, whose names replace the default ones."""

    def __init__(self, market, server_url):
        self.market = market
        self.urls = [f"{server_url}/{database}" for database in range(4)]
        self._server_url = server_url

    def run_script(self, script):
        for line in script.splitlines():
            if line.endswith("&"):
                self.start_updater(line.removesuffix("&"))
            else:
                code, output = self.run_command(line)
                assert code == 0, output

    def start_updater(self, line):
        directory = self.market.directory / f"updater{len(self.market.updaters)}"
        command = [*RENOWN, *self._parse_command(line)]
        self.market.updaters.append(Updater(directory, command, build_environment()))
        self.market.updaters[-1].start()

    def run_command(self, line):
        with chdir(self.market.directory):
            result = CliRunner().invoke(app, self._parse_command(line))
        return result.exit_code, result.output + str(result.exception or "")

    def _parse_command(self, line):
        market = self.market
        line = line.replace("redis://localhost", self._server_url)
        line = line.replace("clients.toml", str(market.directory / "clients.toml"))
        _, command, *arguments = shlex.split(line)
        defaults = []
        if command in ("run", "doctor"):
            defaults += ["--group", market.group, "--changes-topic", market.changes_topic]
            defaults += ["--dead-letter-topic", market.dead_letter_topic]
        if command in ("run", "doctor", "erase", "void", "publish"):
            defaults += ["--kafka", market.kafka, "--topic", market.topic]
        return [command, *defaults, *arguments]


@pytest.fixture
def shell(market, redis_server, tmp_path):
    (tmp_path / "clients.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    (tmp_path / "new.json").write_bytes(model_file.dumps(fit_other_model()))
    return Shell(market, redis_server.url.removesuffix("/0"))


def test_both_sides_and_a_shadow_store_share_one_topic(market, shell, redis_server, tmp_path):
    workers, clients, shadow, spare = shell.urls
    market.send(TASKS[:30])
    shell.run_script(PRODUCTION)
    market.drain()
    [production] = market.updaters
    session_count = production.output.count("updating")

    separate = "--changes-topic spare.changes --scale 1:5"
    swapped = "--group spare --field worker_id=employer_id --field employer_id=worker_id"
    for command, store in (("run", tmp_path / "spare.db"), ("doctor", spare)):
        for options, expected in (("", "another --group"), (swapped, "--subject client")):
            code, output = shell.run_command(
                f"renown {command} --store {store} {separate} {options}"
            )
            assert code == 1 and expected in output
    assert not (tmp_path / "spare.db").exists()
    code, output = shell.run_command(
        f"renown run --store {spare} --group spare --session-timeout 1"
    )
    assert code == 1 and "its own --changes-topic" in output

    start_clients, erase_client = CLIENTS.splitlines()
    shell.run_script(start_clients)
    client_tasks = list(map(swap_sides, TASKS))
    wait_for_scores(clients, client_tasks[:30])
    shell.run_script(erase_client)
    shell.run_script(SHADOW)
    market.send(TASKS[30:])
    shell.run_script(f"renown erase 7001 --store {workers}")
    worker_events = [*TASKS, build_erasure("7001")]
    client_events = [*client_tasks, build_erasure("7002")]
    wait_for_scores(workers, worker_events)
    wait_for_scores(shadow, worker_events, fit_other_model())
    wait_for_scores(clients, client_events)
    assert production.output.count("updating") == session_count
    assert not list(market.read_records(market.dead_letter_topic))
    assert not list(market.read_records("clients.dead-letters"))

    # A rejected event keeps its subject through the dead-letter topic.
    log = tmp_path / "late.jsonl"
    log.write_text(json.dumps(build_task("7000", "late", rating=9)))
    shell.run_script(f"renown publish {log} --subject client")
    wait_until(lambda: list(market.read_records("clients.dead-letters")), "a dead letter")
    options = f"--kafka {market.kafka} --dead-letter-topic clients.dead-letters"
    shell.run_script(f"renown dead-letters redrive {options}")
    wait_until(lambda: len(list(market.read_records("clients.dead-letters"))) == 2, "the redrive")
    market.drain()
    assert not list(market.read_records(market.dead_letter_topic))

    from_topic = f"renown replay --from-topic {market.topic} --kafka {market.kafka}"
    shell.run_script(f"{from_topic} --store workers.db --scale 1:5")
    assert "2 refused" in shell.run_command(f"{from_topic} --store c.db --config clients.toml")[1]
    assert read_scores(str(tmp_path / "workers.db")) == read_scores(workers)
    assert read_scores(str(tmp_path / "c.db")) == read_scores(clients)

    for line, expected in (
        (f"erase 7000 --store {workers} --subject client", "has the subject 'worker'"),
        (f"erase 7000 --store {spare}", "give --subject"),
        (f"publish {log} --topic clients.changes", "is the changes topic of"),
    ):
        code, output = shell.run_command(f"renown {line}")
        assert code == 1 and expected in output
    assert shell.run_command(f"renown doctor --store {workers}")[0] == 0
