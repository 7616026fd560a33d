import json
import socket
from itertools import islice

import pytest

from renown_streams import Explanation, Ranking, RenownError, Reputations, Score
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.web import access, feed, routes
from scripts.harness.servers import HOST, wait_until
from tests.streams.examples import SCALE, build_task, create_store_metadata, generate_tasks
from tests.streams.examples import apply_events as apply
from tests.streams.web.server_thread import parse_events, run_server

SPECIAL_CHARACTER_IDS = [
    "a/b",
    "..",
    "a?b=c#d",
    "100%25",
    "a+b c",
    "a,b",
    "<script>",
    "名前",
    "x\ny",
    "true",
]
TOKEN = "a-long+token/of=ours"
OPEN_PATHS = ("/", "/docs", "/ready", "/live", "/metrics")


@pytest.fixture(scope="module")
def store():
    metadata = create_store_metadata()
    apply(metadata, generate_tasks(200) + [build_task(worker) for worker in SPECIAL_CHARACTER_IDS])
    return metadata.store


@pytest.fixture(scope="module")
def server(store):
    with run_server(store) as running:
        yield running


def test_every_route_gives_the_python_result(store, server):
    api = Reputations(store)
    query_fields = {"category": "Code", "skills": "sql,SEO", "at": "2023-11-16"}
    for name, result, fields in [
        ("score", Score, {"worker": "w1"}),
        ("rank", Ranking, {"workers": ["w1", "w2", "x"], "by": "cautious"}),
        ("top", Ranking, {"limit": 3, "min_tasks": 2}),
        ("explain", Explanation, {"worker": "w1", "limit": 3, "offset": 1}),
    ]:
        for parameters in (fields, fields | query_fields):
            response = server.client.get(f"/api/{name}", params=parameters)
            assert result.model_validate_json(response.text) == getattr(api, name)(**parameters)
    body = query_fields | {"workers": ["w1", 7], "skills": ["one, skill"]}
    posted = Ranking.model_validate(server.client.post("/api/rank", json=body).json())
    assert posted == api.rank(**body) and posted.skills == ["one, skill"]
    assert server.client.get("/api/export?worker=w1").text == api.export("w1")
    assert server.client.get("/api/top?skills=b&skills=a,c").json()["skills"] == ["a", "b", "c"]


def test_operation_ids_are_a_verb_and_a_noun(server):
    paths = server.client.get("/openapi.json").json()["paths"]
    ids = [operation["operationId"] for path in paths.values() for operation in path.values()]
    assert ids == [
        "get_score",
        "rank_workers",
        "rank_posted_workers",
        "get_top_workers",
        "explain_score",
        "get_profile",
        "get_task",
        "export_worker",
        "stream_changes",
        "get_about",
        "check_readiness",
        "check_liveness",
        "get_metrics",
    ]


def test_ids_with_special_characters_can_be_queried(server):
    for worker in SPECIAL_CHARACTER_IDS:
        response = server.client.get("/api/score", params={"worker": worker}).json()
        assert (response["worker_id"], response["tasks"]) == (worker, 1)
    ranked = server.client.get("/api/rank", params={"workers": SPECIAL_CHARACTER_IDS}).json()[
        "workers"
    ]
    assert [worker["worker_id"] for worker in ranked] == sorted(SPECIAL_CHARACTER_IDS)


@pytest.mark.parametrize(
    ("query", "status", "start"),
    [
        ("score", 422, "worker: "),
        ("score?worker=%20", 422, "worker: is empty"),
        ("score?worker=w&skill=sql", 422, "skill: "),
        ("score?worker=w&at=soon", 422, "at: "),
        ("top?limit=10001", 422, "limit: "),
        ("rank?" + "workers=w&" * 6001, 414, "the query is longer than 60,000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_query_is_rejected_with_its_cause(server, query, status, start):
    response = server.client.get(f"/api/{query}")
    assert response.status_code == status and response.json()["detail"].startswith(start)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 422),
        (b'{"workers": ["\\ud800"]}', 422),
        (json.dumps({"workers": list(range(10_001))}).encode(), 422),
        ([b" " * 1_000_000] * 5, 413),
    ],
    ids=["broken", "surrogate", "too many", "too large"],
)
def test_a_bad_body_is_refused(server, body, status):
    headers = {"Content-Type": "application/json"}
    response = server.client.post("/api/rank", content=body, headers=headers)
    assert response.status_code == status and len(response.json()["detail"]) < 200


def test_without_a_token_only_loopback_names_are_answered(server):
    def get_status(host):
        return server.client.get("/api/about", headers={"Host": host}).status_code

    assert {get_status(host) for host in ("localhost:1", "127.0.0.1", "[::1]:80")} == {200}
    assert {get_status(host) for host in ("shop.test", "localhost.shop.test:80", "")} == {403}


def test_with_a_token_every_api_route_needs_it_in_the_header(store):
    with run_server(store, TOKEN) as server:
        paths = server.client.get("/openapi.json").json()["paths"]
        protected_routes = [
            (method, path) for path in paths for method in paths[path] if path not in OPEN_PATHS
        ]
        assert len(protected_routes) == 10
        for method, path in protected_routes:
            for header in ("none", TOKEN, f"Bearer {TOKEN}x", b"Bearer \xff"):
                response = server.client.request(
                    method, path, params={"token": TOKEN}, headers={"Authorization": header}
                )
                assert response.status_code == 401
        headers = {"Authorization": f"Bearer {TOKEN}", "Host": "renown.test"}
        assert server.client.get("/api/score?worker=w1", headers=headers).json()["known"]
        assert {server.client.get(path).status_code for path in OPEN_PATHS} == {200}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "renown.test"])
def test_beyond_loopback_a_token_is_required(host, monkeypatch):
    monkeypatch.setenv("RENOWN_TOKEN", "")
    with pytest.raises(RenownError, match="set RENOWN_TOKEN"):
        access.Access.from_options(host, 0, None)
    monkeypatch.setenv("RENOWN_TOKEN", TOKEN)
    allowed = access.Access.from_options(host, 0, None)
    assert (allowed.get_audience(TOKEN), allowed.get_audience("")) == ("staff", None)
    assert TOKEN not in repr(allowed)


def test_a_token_file_is_read_and_an_empty_one_refused(tmp_path):
    file = tmp_path / "token"
    file.write_text(f"{TOKEN}\n")
    assert access.Access.from_options(HOST, 0, file).token == TOKEN
    file.write_text("\n")
    with pytest.raises(RenownError, match="not empty"):
        access.Access.from_options(HOST, 0, file)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("renown_models.extras.find_spec", lambda name: None)
    with pytest.raises(RenownError, match=r"\.\[serve\]"):
        access.Access(HOST, 0)


def test_store_outage_returns_503_until_recovery(redis_server):
    metadata = StoreMetadata.open(connect(redis_server.url), StoreSeed(scale=SCALE))
    apply(metadata, [build_task("w")])
    with run_server(metadata.store) as server:
        redis_server.stop()
        response = server.client.get("/api/score?worker=w")
        assert (
            response.status_code == 503 and response.json()["detail"] == "the store is unavailable"
        )
        statuses = [server.client.get(path).status_code for path in ("/ready", "/live", "/metrics")]
        assert statuses == [503, 200, 200]
        redis_server.start()
        assert server.client.get("/api/score?worker=w").json()["known"]


def test_stalled_listener_blocks_nobody_and_receives_gap(server, monkeypatch):
    monkeypatch.setattr(feed, "MAX_BACKLOG_BYTES", 1_000_000)
    batch_count = 40
    batch_size = 50
    stream = "/api/changes"
    with server.client.stream("GET", stream) as slow, server.client.stream("GET", stream) as fast:
        slow.extensions["network_stream"].get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVBUF, 200_000
        )
        stalled_events = parse_events(slow)
        fast_events = parse_events(fast)
        assert next(stalled_events)[0] == next(fast_events)[0] == "status"
        for first in range(0, batch_count * batch_size, batch_size):
            changes = [{"n": n, "padding": "x" * 10_000} for n in range(first, first + batch_size)]
            server.publish([b"", *(json.dumps(change, indent=1).encode() for change in changes)])
            assert list(islice(fast_events, batch_size)) == [
                ("change", change) for change in changes
            ]
            assert server.feed.backlog_bytes <= 1_000_000
        expected = missed = 0
        while expected < batch_count * batch_size:
            name, data = next(stalled_events)
            assert name == "gap" or data["n"] == expected
            expected += data.get("missed", 1)
            missed += data.get("missed", 0)
        assert missed
    wait_until(lambda: server.feed.listener_count == 0, "the listeners to be forgotten", 10)


def test_listeners_are_limited(server, monkeypatch):
    monkeypatch.setattr(routes, "MAX_LISTENERS", 1)
    with server.client.stream("GET", "/api/changes") as first:
        events = parse_events(first)
        next(events)
        assert server.client.get("/api/changes").status_code == 503
        events.close()
