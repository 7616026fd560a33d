"""Settings files and request bodies that exceed their limits."""

import gzip
import json

import pytest

from renown_streams.ingest.config_file import MAX_CONFIG_BYTES
from renown_streams.queries.limits import MAX_APPLICANTS
from tests.streams.examples import create_store_metadata
from tests.streams.ingest.helpers import run_command
from tests.streams.web.server_thread import run_server


@pytest.fixture(scope="module")
def client():
    with run_server(create_store_metadata().store) as server:
        yield server.client


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"#" * (MAX_CONFIG_BYTES + 1), "the limit for a settings file"),
        (gzip.compress(bytes(10_000_000)), "can't decode"),
        (b"a = " + b"[" * 100_000, "nested"),
        (b"a = " + b"1" * 100_000, "4300 digits"),
    ],
    ids=["large", "compressed", "nested", "long integer"],
)
def test_invalid_settings_file_is_rejected_by_name(tmp_path, content, expected):
    path = tmp_path / "settings.toml"
    path.write_bytes(content)
    result = run_command("predict", "log.csv", "--config", path)
    assert result.code == 1 and result.err.count(str(path)) == 1 and expected in result.err


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({f"k{index}": 0 for index in range(280_000)}, "more than 20,000 JSON values"),
        ({"skills": [{}] * 900_000}, "more than 20,000 JSON values"),
        ({"skills": "ab," * 1_000_000}, "skills: is longer than 60,000 characters"),
        ({"k" * 1_000_000: 0}, "Extra inputs"),
    ],
    ids=["unknown keys", "objects", "joined skills", "long key"],
)
def test_oversized_rank_request_is_rejected_with_a_short_message(client, fields, expected):
    response = client.post("/api/rank", json={"workers": ["w"], **fields})
    assert response.status_code == 422 and expected in response.text and len(response.text) < 400


def test_punctuation_in_ids_does_not_count_toward_the_value_limit(client):
    workers = [f'{index},[{{",\\' for index in range(MAX_APPLICANTS)]
    response = client.post("/api/rank", json={"workers": workers})
    assert len(json.loads(response.text)["workers"]) == MAX_APPLICANTS
