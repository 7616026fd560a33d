"""A simulated log, sent as JSON records through the updater's decoder and store code."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from renown_models.model import Model
from renown_models.scale import RatingScales
from renown_streams.engine.apply import apply_batch
from renown_streams.events.batch import Batch
from renown_streams.events.messages import Messages
from renown_streams.ingest.decoder import Decoder
from renown_streams.store.base import Store
from renown_streams.store.metadata import StoreMetadata, StoreSeed


@dataclass(slots=True)
class _Record:
    value: bytes | None
    timestamp: int
    offset: int = 0
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()


class SimulatedMarket:
    """Applies `log` to `store` under `model`, in an endless cycle.

    In each cycle a task has a later time and a higher revision, and replaces its previous version,
    so the store does not grow.
    """

    def __init__(self, log: pl.DataFrame, model: Model, store: Store) -> None:
        self.sent_count = 0
        self._log = log.drop("^true_.*$")
        self._span = log["completed_at"][-1] - log["completed_at"][0]
        # Later cycles are in the future, which the real clock would reject.
        self._decoder = Decoder(RatingScales(model.scale), get_time_ns=lambda: 2**63)
        self._metadata = StoreMetadata.open(store, StoreSeed(model), model)

    def apply_tasks(self, count: int) -> list[bytes]:
        """Apply up to `count` more tasks, and return the changes that an updater would publish."""
        cycle, start = divmod(self.sent_count, len(self._log))
        rows = self._log.slice(start, count).with_columns(
            pl.col("completed_at") + cycle * self._span, revision=pl.lit(cycle)
        )
        sent_at = rows["completed_at"].dt.epoch("ms")
        records = list(map(_Record, rows.write_ndjson().encode().splitlines(), sent_at))
        events = self._decoder.decode(records).events
        result = apply_batch(self._metadata, Batch.from_events(events), publish=True)
        for shard, name in result.outbox:
            self._metadata.store.clear_outbox(shard, [name])
        self.sent_count += len(rows)
        return Messages.concatenate(result.messages).values.to_bytes_list()
