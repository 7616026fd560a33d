"""The steps between decoding and scoring that read the store, and that may reject a record."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from renown_streams.engine.corrections import find_outranked_events
from renown_streams.engine.join_store import RoutingResult, route_events
from renown_streams.engine.uuid_spellings import SpellingGuard
from renown_streams.events.batch import Events
from renown_streams.events.id_periods import IdPeriods
from renown_streams.events.rejections import Rejections
from renown_streams.ingest.decoder import Decoder
from renown_streams.ingest.mapping import Mapping
from renown_streams.kafka.interface import Record
from renown_streams.ledger.conflicts import Conflict
from renown_streams.store.metadata import StoreMetadata


class AdmittedRecords(NamedTuple):
    """The `decoded` events that were accepted, and the `routed` events to apply for them.

    `outcomes` and `conflicts` are those of the ratings that named no worker.
    """

    decoded: Events
    routed: Events
    rejections: Rejections  # by record index
    outcomes: Counter[str]
    conflicts: list[Conflict]
    missing_redactions: set[bytes]


class Admission:
    """Decodes records with `decoder`, which has `mapping`, for the store of `metadata`."""

    def __init__(self, decoder: Decoder, mapping: Mapping, metadata: StoreMetadata) -> None:
        self._decoder = decoder
        self._mapping = mapping
        self._metadata = metadata
        self.spellings = SpellingGuard(mapping)
        self.spellings.restore(metadata.shards[0])

    def may_block(self, topic: str, records: Sequence[Record]) -> bool:
        """Return whether admitting the `records` of `topic` is likely to wait for a server."""
        source = self._mapping.get_topic_mapping(topic)
        if source.schema_registry or self._metadata.has_joins or self.spellings.is_mixed:
            return True
        return self._follows_database(topic) and any(record.headers for record in records)

    def admit(self, topic: str, records: Sequence[Record], periods: IdPeriods) -> AdmittedRecords:
        """Decode and check the `records` of `topic` for a store with `periods`, and route them."""
        results: list[RoutingResult] = []
        decoded, rejections = self._decoder.decode(
            records, topic, periods, partial(self._check, topic, results)
        )
        return AdmittedRecords(
            decoded,
            Events.concatenate([result.events for result in results]),
            rejections,
            sum((result.outcomes for result in results), Counter()),
            [conflict for result in results for conflict in result.conflicts],
            {key for result in results for key in result.missing_redactions},
        )

    def _follows_database(self, topic: str) -> bool:
        """A topic of no source may have amendments to the tasks of any source."""
        mappings = self._mapping.get_topic_mapping(topic).all_mappings
        return any(mapping.envelope == "debezium" for mapping in mappings)

    def _check(self, topic: str, results: list[RoutingResult], events: Events) -> Rejections:
        """Return the rejections of `events`. Route the others, and append that to `results`."""
        rejections = self.spellings.find_rejections(self._metadata.store, events)
        if self._follows_database(topic):
            rejections |= find_outranked_events(self._metadata, events)
        rows = np.arange(events.entry.size)
        if rejections:
            rows = np.delete(rows, list(rejections))
            events = events.take(rows)
        results.append(route_events(self._metadata, events))
        return rejections | {int(rows[row]): cause for row, cause in results[-1].rejections.items()}
