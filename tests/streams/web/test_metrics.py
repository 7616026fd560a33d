"""The server's /metrics and /live."""

import threading
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from scripts.harness.servers import wait_until
from tests.streams.examples import apply_events, build_task, create_store_metadata
from tests.streams.web.server_thread import parse_events, run_server

TOKEN = "for-staff"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
THREAD_POOL_SIZE = 40  # AnyIO's default


def scrape_metric(server, name):
    """Return the samples of the metric `name`, by the tuple of their label values."""
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {tuple(s.labels.values()): s.value for s in samples if s.name == name}


def test_requests_are_counted_by_route_and_status_without_client_text(monkeypatch):
    metadata = create_store_metadata()
    apply_events(metadata, [build_task("worker-17")])
    with run_server(metadata.store, TOKEN) as server:
        for path in (
            "/api/score?worker=worker-17",
            "/api/score?worker=worker-18",
            "/api/score",
            "/api/score/worker-17",
            "/static/worker-17",
            "/",
        ):
            server.client.get(path, headers=HEADERS)
        server.client.get("/api/export?worker=worker-17")
        server.client.request("WORKER-17", "/api/top", headers=HEADERS)
        monkeypatch.setattr(metadata.store, "read", lambda *_: 1 / 0)
        server.client.get("/api/rank?workers=worker-17", headers=HEADERS | {"Connection": "close"})

        assert scrape_metric(server, "renown_http_requests_total") == {
            ("/api/score", "200"): 2,
            ("/api/score", "422"): 1,
            ("/api/export", "401"): 1,
            ("/api/top", "405"): 1,
            ("/api/rank", "500"): 1,
            ("other", "200"): 1,
            ("other", "404"): 2,
        }
        assert scrape_metric(server, "renown_http_request_seconds_count")["/api/score",] == 3
        assert "worker-17" not in server.client.get("/metrics").text.lower()


def test_open_stream_is_counted_and_feed_state_is_exported():
    with run_server(create_store_metadata().store) as server:
        with server.client.stream("GET", "/api/changes") as stream:
            events = parse_events(stream)
            next(events)
            assert scrape_metric(server, "renown_http_requests_total")["/api/changes", "200"] == 1
            assert scrape_metric(server, "renown_feed_listeners") == {(): 1}
            assert scrape_metric(server, "renown_feed_live") == {(): 1}
        wait_until(lambda: scrape_metric(server, "renown_feed_listeners") == {(): 0}, "no listener")
    with run_server(create_store_metadata().store, source=None) as server:
        assert scrape_metric(server, "renown_feed_live") == {(): 0}


def test_liveness_and_metrics_respond_while_the_store_blocks_every_thread(monkeypatch):
    store = create_store_metadata().store
    read_raw_metadata = store.read_raw_metadata
    blocked_threads = set()
    unblocked = threading.Event()

    def read_when_unblocked():
        blocked_threads.add(threading.get_ident())
        unblocked.wait()
        return read_raw_metadata()

    with run_server(store) as server, ThreadPoolExecutor(THREAD_POOL_SIZE) as clients:
        monkeypatch.setattr(store, "read_raw_metadata", read_when_unblocked)
        try:
            responses = clients.map(server.client.get, ["/ready"] * THREAD_POOL_SIZE)
            wait_until(lambda: len(blocked_threads) >= THREAD_POOL_SIZE, "every thread to block")
            assert server.client.get("/live").text == "ok\n"
            assert server.client.get("/metrics").status_code == 200
        finally:
            unblocked.set()
        assert {response.status_code for response in responses} == {200}
