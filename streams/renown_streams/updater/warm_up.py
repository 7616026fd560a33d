"""Compiling the kernels, or loading them from the cache, before the first real event."""

import json
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from renown_models.model import Model
from renown_models.scale import RatingScales
from renown_streams.engine.apply import apply_batch
from renown_streams.events.batch import Batch
from renown_streams.ingest.decoder import Decoder
from renown_streams.ingest.validation.rfc_3339 import parse_rfc_3339
from renown_streams.kafka.partitioner import compute_partitions
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.store.sqlite_store import SqliteStore


def warm_up_kernels(model: Model) -> None:
    """Apply one event under `model` to an in-memory store, twice so that its ledger is read too."""
    event = {"worker_id": 1, "task_id": 1, "completed_at": 10**9, "rating": model.scale.highest}
    record: Any = SimpleNamespace(
        value=json.dumps(event).encode(), timestamp=10**12, offset=0, headers=()
    )
    events = Decoder(RatingScales(model.scale)).decode([record]).events
    parse_rfc_3339(events.worker_id)  # the event has a Unix time
    with closing(SqliteStore(Path(":memory:"), create=True)) as store:
        metadata = StoreMetadata.open(store, StoreSeed(model), model)
        for _ in range(2):
            apply_batch(metadata, Batch.from_events(events), publish=True)
    compute_partitions(events.worker_id, 1)
