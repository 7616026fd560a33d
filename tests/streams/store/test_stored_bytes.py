"""Stored bytes and model ids are fixed. A different digest requires a new format number."""

import gzip
import json
import random
import sqlite3
from contextlib import closing
from dataclasses import replace
from hashlib import sha256
from itertools import batched, count
from pathlib import Path

import pytest

from renown_models import model_file
from renown_streams import Reputations
from renown_streams.ledger.format.heads import Heads
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader
from renown_streams.native.byte_column import ByteColumn
from renown_streams.store.keys import CHUNK_PREFIX, HEAD_PREFIX, INDEX_PAGE_PREFIX
from renown_streams.store.metadata import StoreMetadata, generate_commit_name
from renown_streams.store.sqlite_store import SqliteStore
from tests.streams.examples import (
    apply_events,
    build_dated_void,
    build_erasure,
    build_restore,
    build_void,
    create_store_metadata,
    generate_tasks,
)

TESTS_DIRECTORY = Path(__file__).parents[2]


def build_log():
    """Return a log with a paged index, duplicates, amendments, voids, restores and an erasure."""
    rng = random.Random(0)
    events = generate_tasks(600, workers=12)
    events += [event | {"worker_id": "long"} for event in generate_tasks(700, seed=1, first=600)]
    for event in rng.sample(events, 90):
        ids = (event["worker_id"], event["task_id"])
        corrections = [
            [event],
            [event | {"rating": 2, "revision": 1, "text": "amended", "amount": 12.5}],
            [event | {"rating": None, "revision": 2, "private_rating": 7}],
            [build_void(*ids)],
            [build_dated_void(*ids, reason="fraud", actor="staff")],
            [build_dated_void(*ids), build_restore(*ids)],
        ]
        index = events.index(event) + rng.randrange(200)
        events[index:index] = rng.choice(corrections)
    events.insert(900, build_erasure("w3"))
    return events


def read_values(store, prefix):
    values = {}
    for keys, page in store.scan(0, prefix):
        values.update(zip(keys.tolist(), page, strict=True))
    return dict(sorted(values.items()))


def clear_model_outputs(key, value):
    """Return the head `value` with zeros for the floats that depend on the platform's libm."""
    heads = Heads.unpack([value], [key])
    heads.fixed["estimate"] = 0
    heads.fixed["published_score"] = 0
    competencies = bytearray(heads.competencies.to_bytes_list()[0])
    offset = 4
    while offset < len(competencies):
        competencies[offset : offset + 2] = bytes(2)
        offset += 4 + competencies[offset + 3]
    heads = heads._replace(
        state=ByteColumn.from_bytes([bytes(int(heads.state.lengths[0]))]),
        competencies=ByteColumn.from_bytes([bytes(competencies)]),
    )
    return heads.pack(heads.fixed["stamp"][0]).to_bytes_list()[0]


def compute_digest(values):
    return sha256(repr(values).encode()).hexdigest()[:16]


def read_entries(store, worker_id):
    ledgers = LoadedWorkers.from_ids(ShardedReader(store), [worker_id]).load_ledgers()
    return ledgers.packed.to_bytes_list()


@pytest.mark.parametrize(
    ("publish", "heads_digest"), [(True, "678c3b57d3ec6c28"), (False, "c8c036d8cc57558d")]
)
def test_a_seeded_log_gives_fixed_bytes(monkeypatch, publish, heads_digest):
    commit_names = (f"{number:012x}" for number in count(1))
    monkeypatch.setattr(
        f"renown_streams.engine.apply.{generate_commit_name.__name__}", commit_names.__next__
    )
    metadata = create_store_metadata()
    for events in batched(build_log(), 97, strict=False):
        apply_events(metadata, events, publish)
    heads = read_values(metadata.store, HEAD_PREFIX)
    actual = {
        "model": metadata.model_id,
        "chunks": compute_digest(read_values(metadata.store, CHUNK_PREFIX)),
        "pages": compute_digest(read_values(metadata.store, INDEX_PAGE_PREFIX)),
        "heads": compute_digest({key: clear_model_outputs(key, heads[key]) for key in heads}),
    }
    assert actual == {
        "model": "joint-5f0e101095a5",
        "chunks": "bfeff6f95bf25a09",
        "pages": "c5b0fd600594ff74",
        "heads": heads_digest,
    }


def test_reapplied_events_give_the_entry_bytes_of_format_2(tmp_path):
    dump = gzip.decompress(Path(__file__).with_name("format_2.sql.gz").read_bytes())
    with closing(sqlite3.connect(tmp_path / "released.db")) as database:
        database.executescript(dump.decode())
    released = SqliteStore(tmp_path / "released.db", create=False)
    metadata = create_store_metadata(model=StoreMetadata.read(released).model)
    for worker_id in ("full", "long"):
        lines = Reputations(released).export(worker_id).splitlines()
        apply_events(metadata, [json.loads(line) for line in lines])
        expected = read_entries(released, worker_id)
        assert expected and read_entries(metadata.store, worker_id) == expected


def test_reencoded_models_of_the_papers_kinds_keep_their_released_ids():
    archive = gzip.decompress((TESTS_DIRECTORY / "models/format_2.json.gz").read_bytes())
    files = [entry["file"] for entry in json.loads(archive).values()]
    files = [file for file in files if json.loads(file)["kind"] != "joint"]
    assert files
    for file in files:
        # A loaded model keeps its original file. A copy is encoded from its parameters.
        model = replace(model_file.loads(file.encode(), "format_2.json.gz"))
        encoded = json.loads(model_file.dumps(model))
        assert encoded["renown_model"] == model_file.FORMAT
        assert encoded["id"] == json.loads(file)["id"]
