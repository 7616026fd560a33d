"""`serve --kafka` and `doctor` on a backup that predates an erasure, with no updater running."""

import httpx
import pytest
from typer.testing import CliRunner

from renown_models.errors import RenownError
from renown_streams import Reputations
from renown_streams.cli.main import app
from renown_streams.engine.repair import hash_worker_ids
from renown_streams.kafka.connection import Connection
from renown_streams.ledger.erasure_filter import ErasureFilter
from renown_streams.store.connect import connect
from renown_streams.store.shard_metadata import read_shards
from renown_streams.web.erasure_source import ErasureSource
from scripts.harness.market import RENOWN, build_environment
from scripts.harness.servers import HOST, Process, find_free_port, wait_until
from scripts.harness.stored_scores import read_stored_bytes
from tests.streams.examples import (
    apply_events,
    build_erasure,
    build_task,
    build_text_erasure,
    create_store_metadata,
    generate_tasks,
)
from tests.streams.updater.helpers import start_updater

TASKS = [*generate_tasks(40, workers=4), build_task("gone", "t99", rating=5, text="a secret")]
TASKS += [
    build_task("w1", "t97", employer_id="rater", text="a secret"),
    build_task("w1", "t98", text="a secret"),
]
ROUTES = ("score", "rank", "top", "explain", "export")


def fetch_routes(client):
    queries = {"rank": {"workers": "gone,w1"}, "top": {}}
    responses = [client.get(r, params=queries.get(r, {"worker": "gone"})) for r in ROUTES]
    responses += [client.get(route, params={"worker": "w1"}) for route in ("explain", "export")]
    responses.append(client.post("rank", json={"workers": ["gone", "w1"]}))
    return [(response.status_code, response.text) for response in responses]


def test_every_route_hides_an_erased_worker_employer_and_text_after_a_restore(
    market, redis_server, tmp_path
):
    updater = start_updater(market)
    market.send(TASKS)
    market.drain()
    backup = redis_server.snapshot()
    port = find_free_port()
    command = [*RENOWN, "serve", "--store", market.store, "--kafka", market.kafka]
    with (
        Process(tmp_path / "serve", [*command, "--port", str(port)], build_environment()) as server,
        httpx.Client(base_url=f"http://{HOST}:{port}/api/", timeout=90) as client,
    ):
        wait_until(lambda: "serving on" in server.log.read_text(), "the server")
        assert "a secret" in client.get("export", params={"worker": "gone"}).text
        market.send([build_erasure("gone"), build_text_erasure("w1", "t98")])
        options = ["--store", market.store, "--kafka", market.kafka, "--topic", market.topic]
        assert CliRunner().invoke(app, ["erase", "--employer", "rater", *options]).exit_code == 0
        assert b"rater" not in read_stored_bytes(connect(market.store))
        market.drain()
        expected = fetch_routes(client)
        assert {status for status, _ in expected} == {200} and "a secret" not in str(expected)
        assert "rater" not in str(expected)
        updater.stop()
        redis_server.restore(backup)
        assert "gone" in market.read_scores_csv()
        assert fetch_routes(client) == expected
    result = CliRunner().invoke(app, ["doctor", "--store", market.store, "--kafka", market.kafka])
    assert result.exit_code == 1 and "fault    erasures the store lacks 3 of the 3" in result.output


def test_filter_hides_a_worker_from_an_index_that_already_lists_them():
    metadata = create_store_metadata()
    apply_events(metadata, TASKS)
    view = ErasureFilter(metadata.store)
    reputations = Reputations(view)
    index = reputations.keep_index()
    assert "gone" in [worker.worker_id for worker in reputations.top().workers]
    view.add_hashes(hash_worker_ids(["gone"]))
    assert sorted(w.worker_id for w in reputations.top().workers) == ["w0", "w1", "w2", "w3"]
    index.close()


def test_store_that_may_be_restored_is_not_served_before_the_erasures_are_read():
    metadata = create_store_metadata()
    apply_events(metadata, TASKS)
    view = ErasureFilter(metadata.store)
    reputations = Reputations(view)
    ErasureSource(Connection(f"{HOST}:{find_free_port()}"), "changes", view, read_shards(view))
    with pytest.raises(RenownError, match="have not been read"):
        reputations.export("gone")
