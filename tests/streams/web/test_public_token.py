"""The routes that the public token authorizes, and the absence of private data in them."""

from urllib.parse import urlencode

import pytest

from renown_streams import RenownError, Reputations
from renown_streams.store.connect import connect
from renown_streams.web.access import Access
from scripts.harness.market import run_cli
from scripts.harness.servers import HOST
from tests.streams.examples import build_dated_void, build_restore, build_task, write_log
from tests.streams.web.server_thread import run_server

STAFF, PUBLIC = "for-staff", "for-anyone"
SECRETS = ("7.3125", "0.73125", "employer-", "a-reason", "an-actor", "only-private")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("private")
    notes = {"reason": "a-reason", "actor": "an-actor"}
    private = {"private_rating": 7.3125, "category": "code"}
    events = [
        build_task("w", f"t{n}", 1 + n % 5, n, employer_id=f"employer-{n}", **private)
        for n in range(9)
    ]
    events += [
        build_task("w", "only-private", None, 9, **private),
        build_task("w", "t1", 3, 1, revision=1, **notes),
    ]
    events += [
        build_dated_void("w", "t2", **notes),
        build_dated_void("w", "t3", **notes),
        build_restore("w", "t3", **notes),
    ]
    scales = ("--scale", "1:5", "--private-scale", "0:10")
    run_cli(
        "replay", write_log(directory / "log.jsonl", events), "--store", directory / "s.db", *scales
    )
    store = connect(str(directory / "s.db"))
    with run_server(store, STAFF, public_token=PUBLIC) as running:
        running.api = Reputations(store)
        yield running


def call_api(server, token, query, body=None):
    method = "POST" if body else "GET"
    headers = {"Authorization": f"Bearer {token}"}
    return server.client.request(method, f"/api/{query}", json=body, headers=headers)


def test_public_token_allows_five_queries_without_private_data(server):
    for_staff = call_api(server, STAFF, "explain?worker=w").text
    assert all(secret in for_staff for secret in SECRETS if secret != "0.73125")
    for query, body in [
        ("score?worker=w&category=code", None),
        ("rank?workers=w", None),
        ("rank", {"workers": ["w"]}),
        ("top?by=cautious", None),
        ("profile?worker=w", None),
        ("explain?worker=w&for=worker&category=code", None),
        ("explain?worker=w&for=worker", None),
    ]:
        response = call_api(server, PUBLIC, query, body)
        assert response.status_code == 200 and '"worker_id":"w"' in response.text
        assert not [secret for secret in SECRETS if secret in response.text]
    assert response.text == server.api.explain_for_worker("w").model_dump_json()


def test_public_token_is_denied_other_routes_and_past_scores(server):
    paths = server.client.get("/openapi.json").json()["paths"]
    names = {path.removeprefix("/api/") for path in paths if path.startswith("/api/")}
    others = names - {"score", "rank", "top", "profile"}
    assert others == {"explain", "task", "export", "changes", "about"}
    past = ("score?worker=w", "rank?workers=w", "top?limit=1", "explain?worker=w&for=worker")
    for query in (
        *(f"{name}?worker=w" for name in others),
        *(f"{query}&at={at}" for query in past for at in ("2023-11-17", "0")),
        "explain?worker=w&for=staff",
        "explain?worker=w&for=worker&for=staff",
    ):
        assert call_api(server, PUBLIC, query).status_code == 403, query
    assert (
        call_api(server, PUBLIC, "rank", {"workers": ["w"], "at": "2023-11-17"}).status_code == 403
    )


def test_worker_explanation_accepts_the_defaults_that_a_generated_client_sends(server):
    operation = server.client.get("/openapi.json").json()["paths"]["/api/explain"]["get"]
    schemas = {parameter["name"]: parameter["schema"] for parameter in operation["parameters"]}
    defaults = {name: schema["default"] for name, schema in schemas.items() if "default" in schema}
    assert {"limit", "offset", "order"} <= defaults.keys()
    query = "explain?" + urlencode(defaults | {"worker": "w", "for": "worker"}, doseq=True)
    expected = server.api.explain_for_worker("w").model_dump_json()
    assert call_api(server, PUBLIC, query).text == expected
    assert call_api(server, PUBLIC, query.replace("offset=0", "offset=1")).status_code == 422


def test_profile_has_no_past_version(server):
    response = call_api(server, PUBLIC, "profile?worker=w&at=2023-11-17")
    assert (response.status_code, response.json()["detail"][:3]) == (422, "at:")


def test_worker_explanation_rejects_search_parameter(server):
    for token in (STAFF, PUBLIC):
        response = call_api(server, token, "explain?worker=w&for=worker&search=employer-1")
        assert (response.status_code, response.json()["detail"][:7]) == (422, "search:")


@pytest.mark.parametrize("staff", ["", PUBLIC])
def test_public_token_requires_distinct_staff_token(staff, monkeypatch):
    monkeypatch.setenv("RENOWN_PUBLIC_TOKEN", PUBLIC)
    monkeypatch.setenv("RENOWN_TOKEN", staff)
    with pytest.raises(RenownError, match="requires RENOWN_TOKEN to be set"):
        Access.from_options(HOST, 0, None)
