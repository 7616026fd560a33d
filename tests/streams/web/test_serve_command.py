"""`renown serve` on a real topic."""

import httpx

from renown_streams.kafka.connection import Connection
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.web import topic_source
from scripts.harness.market import RENOWN, Market, build_environment
from scripts.harness.servers import HOST, Kafka, Process, find_free_port, wait_until
from tests.streams.examples import SCALE, build_task, create_store_metadata, generate_tasks
from tests.streams.web.server_thread import parse_events, run_server

TOKEN = "never-in-a-log"


def test_changes_flow_from_the_topic_to_a_listener(market, tmp_path):
    StoreMetadata.open(connect(market.store), StoreSeed(scale=SCALE))
    topic = f"{market.group}.later"
    port = find_free_port()
    arguments = ["--store", market.store, "--kafka", market.kafka, "--changes-topic", topic]
    command = [*RENOWN, "serve", *arguments, "--port", str(port)]
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with (
        Process(tmp_path / "serve", command, build_environment(RENOWN_TOKEN=TOKEN)) as server,
        httpx.Client(base_url=f"http://{HOST}:{port}/api", headers=headers, timeout=90) as client,
    ):
        wait_until(lambda: "is missing" in server.log.read_text(), "the server")
        assert topic not in market.admin.list_topics(timeout=30).topics
        with client.stream("GET", "/changes") as stream:
            events = parse_events(stream)
            assert "is missing" in next(events)[1]["reason"]
            market.send(generate_tasks(30))
            market.launch_updater("--changes-topic", topic)
            changes = (data for name, data in events if name == "change")
            assert {next(changes)["task_id"] for _ in range(30)} == {f"t{n}" for n in range(30)}

            market.send([build_task("a/b <i>", rating=2)])
            change = next(changes)
            response = client.get("/score", params={"worker": change["worker_id"]}).json()
            assert (response["worker_id"], response["score"]) == ("a/b <i>", change["score"])

            assert server.stop() == 0
            assert not list(changes)
    logged = server.log.read_text()
    assert TOKEN not in logged and "Traceback" not in logged and "Warning" not in logged


def test_feed_starts_at_topic_end_and_survives_broker_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(topic_source, "METADATA_REFRESH_SECONDS", 0.1)
    with Kafka(tmp_path / "kafka") as kafka, Market(kafka.address, "", tmp_path) as market:
        market.send([{"worker_id": "before"}])
        source = topic_source.TopicSource(Connection(kafka.address), market.topic)
        with (
            run_server(create_store_metadata().store, source=source) as server,
            server.client.stream("GET", "/api/changes") as stream,
        ):
            events = parse_events(stream)
            assert any(data["live"] for _, data in events)
            kafka.kill()
            assert next(events)[1]["live"] is False
            kafka.start()
            market.send([{"worker_id": "after"}])
            assert next(data for name, data in events if name == "change") == {"worker_id": "after"}
            wait_until(lambda: server.feed.status.live, "the feed to say that it is live")
