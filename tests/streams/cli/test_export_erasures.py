"""The erasures and the subject in `export --all`."""

import json
import stat
from contextlib import closing
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from renown_streams.cli.main import app
from renown_streams.ingest.erasure_tokens import decrypt_tokens, encrypt_hashes
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import build_erasure, build_task

HASH = sha256(b"1003").hexdigest()[:32]
TASKS = [build_task(str(1001 + n), f"t{n}") | {"employer_id": str(1003 - n)} for n in range(3)]
SWAPPED = "--field worker_id=employer_id --field employer_id=worker_id"


def run_command(line):
    result = CliRunner().invoke(app, line.split())
    return result.exit_code, result.output + str(result.exception or "")


def list_workers(path):
    with closing(connect(path)) as store:
        return sorted(read_stored_scores(StoreMetadata.read(store)))


@pytest.fixture(autouse=True)
def create_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, TASKS)))
    (tmp_path / "erasure.jsonl").write_text(json.dumps(build_erasure("1003")))


def export_store(name, options=""):
    assert run_command(f"replay tasks.jsonl erasure.jsonl --scale 1:5 {options}")[0] == 0
    code, output = run_command(f"export --all --out {name}")
    assert code == 0, output
    return output


@pytest.mark.parametrize("name", ["all.jsonl", "all.csv", "all.parquet"])
def test_export_rebuilds_the_store_only_with_its_secret(name, tmp_path, monkeypatch):
    secret_path = tmp_path / "config/renown/export-secret"
    assert str(secret_path) in export_store(name)
    assert stat.S_IMODE(secret_path.stat().st_mode) == 0o600
    assert HASH.encode() not in (tmp_path / name).read_bytes()
    replay = f"replay {name} tasks.jsonl --scale 1:5 --store"
    assert run_command(f"{replay} copy.db")[0] == 0 and list_workers("copy.db") == ["1001", "1002"]

    secret_path.rename("moved")
    for secret in ("", "wrong"):
        monkeypatch.setenv("RENOWN_EXPORT_SECRET", secret)
        code, output = run_command(f"{replay} other.db")
        assert code == 1 and "RENOWN_EXPORT_SECRET" in output
        assert not (tmp_path / "other.db").exists()
    code, output = run_command(f"{replay} skipped.db --skip-erasures")
    assert code == 0 and "do not apply" in output and "1003" in list_workers("skipped.db")
    monkeypatch.setenv("RENOWN_EXPORT_SECRET_FILE", "moved")
    assert run_command(f"{replay} other.db")[0] == 0 and "1003" not in list_workers("other.db")


def test_export_of_release_0_2_replays_for_workers_only(tmp_path):
    row = {"type": "worker.erased", "worker_id": None, "worker_hash": HASH}
    (tmp_path / "old.jsonl").write_text(json.dumps(row))
    replay = "replay tasks.jsonl old.jsonl --scale 1:5"
    assert "1 erased" in run_command(replay)[1] and list_workers("renown.db") == ["1001", "1002"]
    assert "not 'client'" in run_command(f"{replay} --store clients.db --subject client")[1]


@pytest.mark.parametrize("name", ["all.jsonl", "all.csv", "all.parquet"])
def test_export_of_clients_reaches_only_clients(name, tmp_path):
    assert "--subject client" in export_store(name, "--subject client")
    assert run_command("replay tasks.jsonl --scale 1:5 --store workers.db")[0] == 0
    for store in ("workers.db", "new.db"):
        code, output = run_command(f"replay {name} --scale 1:5 --store {store}")
        assert code == 1 and "give --subject client" in output
    assert "1003" in list_workers("workers.db") and not (tmp_path / "new.db").exists()
    replay = f"replay {name} --scale 1:5 --store new.db --subject client"
    assert "need no mapping" in run_command(f"{replay} {SWAPPED}")[1]
    assert run_command(replay)[0] == run_command("replay tasks.jsonl --store new.db")[0] == 0
    assert list_workers("new.db") == ["1001", "1002"]


def test_export_of_workers_seeds_clients_without_its_erasures():
    export_store("all.jsonl")
    replay = f"replay all.jsonl --scale 1:5 --store clients.db {SWAPPED}"
    assert "--subject client" in run_command(replay)[1]
    assert run_command(f"{replay} --subject client")[0] == 0
    assert list_workers("clients.db") == ["1002", "1003"]


def test_subject_is_a_setting_that_the_store_fixes(tmp_path):
    (tmp_path / "renown.toml").write_text('subject = "client"\nscale = "1:5"')
    assert run_command("replay tasks.jsonl")[0] == 0
    assert run_command("replay tasks.jsonl --store workers.db --subject worker")[0] == 0
    assert "cannot take 'client'" in run_command("erase 1001 --store workers.db")[1]
    assert "cannot take 'worker'" in run_command("replay tasks.jsonl --subject worker")[1]
    assert "invalid subject" in run_command("replay tasks.jsonl --subject Client")[1]
    swapped = "--field worker_id=buyer_id --field employer_id=seller_id --subject worker"
    assert "--subject client" in run_command(f"replay tasks.jsonl --store new.db {swapped}")[1]


@settings(max_examples=4)
@given(st.sets(st.binary(min_size=16, max_size=16).map(bytes.hex), min_size=1), st.integers(1, 64))
def test_tokens_decrypt_to_their_hashes_unless_damaged(hashes, offset):
    tokens = encrypt_hashes(hashes, "client")
    erasures = decrypt_tokens(tokens, "")
    assert (set(erasures.hashes), *erasures[1:]) == (hashes, 0, "client", ())
    characters = list(tokens[0])
    characters[-offset] = "1" if characters[-offset] == "0" else "0"
    damaged = ["".join(characters), tokens[0].replace("client", "worker")]
    assert [decrypt_tokens([token], "")[:2] for token in damaged] == [((), 1)] * 2
