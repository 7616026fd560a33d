"""Event builders for tests, and helpers that apply events to a store."""

import json
import random
from pathlib import Path
from types import SimpleNamespace

from renown_models.scale import RatingScales, Scale
from renown_streams.engine.apply import apply_batch
from renown_streams.engine.join_store import build_join_records, route_events
from renown_streams.engine.rebuild import scan_outdated_workers
from renown_streams.events.batch import Batch
from renown_streams.events.redactions import RedactionCollector
from renown_streams.ingest.decoder import Decoder
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.store.sqlite_store import SqliteStore
from scripts.harness.stored_scores import read_stored_scores

SCALE = Scale(1, 5)
START = 1_700_000_000
NOW_MS = 1_790_000_000_000
SKILLS = ["python", "sql", "logo design", "editing", "seo"]
PRIVATE_SCALE = Scale(0, 10)
DECODER = Decoder(RatingScales(SCALE, PRIVATE_SCALE))


def build_task(worker="w", task_id="t", rating=4, day=0, **fields):
    ids = {"worker_id": worker, "task_id": task_id}
    return {**ids, "completed_at": START + int(day * 86_400), "rating": rating, **fields}


def build_order(worker="w", task_id="t", day=0, **fields):
    task = build_task(worker, task_id, None, day, type="task.described", **fields)
    return {name: value for name, value in task.items() if name != "rating"}


def build_review(task_id="t", rating=4, day=0, **fields):
    rated_at = START + int(day * 86_400)
    return {
        "type": "task.rated",
        "task_id": task_id,
        "rated_at": rated_at,
        "rating": rating,
    } | fields


def build_void(worker="w", task_id="t", **fields):
    return {"type": "task.voided", "worker_id": worker, "task_id": task_id, **fields}


def build_dated_void(worker="w", task_id="t", day=50, **fields):
    """Return a void decided on `day`, which a restore can undo."""
    return build_void(worker, task_id, decided_at=START + int(day * 86_400)) | fields


def build_restore(worker="w", task_id="t", day=51, **fields):
    return build_dated_void(worker, task_id, day, **fields) | {"type": "task.restored"}


def build_erasure(worker="w"):
    return {"type": "worker.erased", "worker_id": worker}


def build_employer_erasure(employer):
    return {"type": "employer.erased", "employer_id": employer}


def build_text_erasure(worker="w", task_id="t"):
    return {"type": "task.text_erased", "worker_id": worker, "task_id": task_id}


def generate_tasks(count, workers=10, seed=0, first=0):
    """Return `count` random tasks in order of time, with ids from `first` up."""
    rng = random.Random(seed)
    return [
        build_task(
            f"w{rng.randrange(workers)}",
            f"t{number}",
            rng.choice([1, 3, 4, 4.5, 5, 5]),
            number / 100,
            employer_id=f"e{rng.randrange(20)}",
            category=rng.choice(["code", "design", "writing"]),
            skills=rng.sample(SKILLS, rng.randrange(3)),
        )
        for number in range(first, first + count)
    ]


def build_record(event, timestamp=NOW_MS, headers=(), topic="tasks", offset=0):
    value = json.dumps(event).encode() if isinstance(event, dict) else event
    return SimpleNamespace(
        value=value, key=None, timestamp=timestamp, headers=headers, topic=topic, offset=offset
    )


def decode_events(events):
    """Decode `events` as a log's, which have no Kafka timestamp."""
    decoded = DECODER.decode([build_record(event, timestamp=-1) for event in events])
    assert not decoded.rejections
    return decoded.events


def decode_batch(events):
    return Batch.from_events(decode_events(events))


def create_store_metadata(path=":memory:", model=None):
    return StoreMetadata.open(SqliteStore(Path(path), create=True), StoreSeed(model, SCALE))


def apply_events(metadata, events, publish=True):
    collector = RedactionCollector()
    decoded = collector.extract_events(decode_events(events))
    if collector.event_count:
        metadata.add_redactions(collector.create_missing_keys(metadata.redactions))
    if not (decoded.worker_id.lengths.all() or metadata.are_joins_built):
        all(build_join_records(metadata.store))
        metadata.shards = StoreMetadata.read(metadata.store, metadata.model).shards
    routed = route_events(metadata, decoded)
    result = apply_batch(metadata, Batch.from_events(routed.events), publish=publish)
    result.outcomes += routed.outcomes
    return result


def parse_changes(result):
    """Return the changes in `result` as dicts, with None for a tombstone."""
    values = [value for messages in result.messages for value in messages.values.to_bytes_list()]
    return [json.loads(value) if value else None for value in values]


def publish_pending_changes(metadata):
    """Publish and return the pending changes in the store of `metadata`, as an updater does."""
    changes = []
    for shard in range(metadata.store.shard_count):
        for batch in scan_outdated_workers(metadata, shard, include_pending=True):
            changes += parse_changes(apply_batch(metadata, batch, publish=True))
    return changes


def compute_replayed_scores(events, model=None):
    metadata = create_store_metadata(model=model)
    apply_events(metadata, events, publish=False)
    return read_stored_scores(metadata)


def write_log(path, events):
    path.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    return path
