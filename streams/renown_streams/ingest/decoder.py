"""Decoding Kafka records into events: extract the fields, parse them, and apply the rules."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Ints
from renown_models.scale import RatingScales
from renown_streams.events.batch import Events
from renown_streams.events.entries import NO_ORDER
from renown_streams.events.headers import CANONICAL_HEADERS, FIRST_POSITION, SUBJECT
from renown_streams.events.id_periods import IdPeriods
from renown_streams.events.rejections import Rejections
from renown_streams.events.subjects import DEFAULT_SUBJECT, get_id_key
from renown_streams.ingest.envelopes.decoder import EnvelopeDecoder
from renown_streams.ingest.mapping import CANONICAL, PLAIN, Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics, create_source_diagnostics
from renown_streams.ingest.validation.columns import ParsedColumns, parse_columns
from renown_streams.ingest.validation.rules import NO_PERIODS, build_events
from renown_streams.kafka.interface import Record

_OFFSETS_PER_MILLISECOND = 10**6
_MAX_TIMESTAMP_MS = 9 * 10**12
_POSITION_PATTERN = re.compile(rb"(\d{1,18}) (\d{1,18})")

# Returns rejections by event index.
type EventCheck = Callable[[Events], Rejections]


class DecodeResult(NamedTuple):
    """The valid events, and the rejections by record index."""

    events: Events
    rejections: Rejections


class Decoder:
    """Decodes records for a store of `subject`, and checks ratings on `scales`.

    A topic is read with its source in `mapping`, or else with `mapping` itself.
    """

    def __init__(
        self,
        scales: RatingScales,
        mapping: Mapping = PLAIN,
        subject: str = DEFAULT_SUBJECT,
        get_time_ns: Callable[[], int] = time.time_ns,
    ) -> None:
        self.scales = scales
        self._get_time_ns = get_time_ns
        self._mapping = mapping
        self._subject = subject.encode()
        self._topics_with_rating_field: set[str] = set()
        self._diagnostics = create_source_diagnostics(mapping)
        self._source_decoders = {}
        for source in mapping.all_mappings:
            diagnostics = self._diagnostics[source.source_name]
            diagnostics.observe_format("topic")
            self._source_decoders[source.source_name] = EnvelopeDecoder(source, diagnostics)
        id_key = get_id_key(subject)
        canonical = replace(
            CANONICAL, fields={} if subject == DEFAULT_SUBJECT else {"worker_id": id_key}
        )
        self._canonical_decoder = EnvelopeDecoder(canonical, MappingDiagnostics(canonical))

    def get_diagnostics(self, topic: str = "") -> MappingDiagnostics:
        """Return what tracks the settings that no record of the source of `topic` has matched."""
        return self._diagnostics[self._mapping.get_topic_mapping(topic).source_name]

    def has_seen_rating_field(self, topic: str) -> bool:
        """Return whether any record of `topic` so far has had a rating field."""
        return topic in self._topics_with_rating_field

    def decode(
        self,
        records: Sequence[Record],
        topic: str = "",
        periods: IdPeriods = NO_PERIODS,
        check: EventCheck | None = None,
    ) -> DecodeResult:
        """Decode the `records` of `topic` for a store with `periods`, and apply `check`.

        A tombstone, a record for another subject, a pending row and one that the filter excludes
        give neither event nor rejection.
        """
        source_decoder = self._source_decoders[self._mapping.get_topic_mapping(topic).source_name]
        if not any(map(attrgetter("headers"), records)):
            return self._decode_with(source_decoder, records, topic, periods, check)
        indices_by_decoder: dict[EnvelopeDecoder, list[int]] = {
            source_decoder: [],
            self._canonical_decoder: [],
        }
        source_indices, canonical_indices = indices_by_decoder.values()
        default_subject = DEFAULT_SUBJECT.encode()
        for index, record in enumerate(records):
            is_canonical = CANONICAL_HEADERS[0] in record.headers
            subject = default_subject if is_canonical else self._subject
            if dict(record.headers).get(SUBJECT, subject) == self._subject:
                (canonical_indices if is_canonical else source_indices).append(index)
        parts = []
        rejections: Rejections = {}
        for decoder, indices in indices_by_decoder.items():
            if indices:
                result = self._decode_with(
                    decoder, [records[i] for i in indices], topic, periods, check
                )
                parts.append(result.events)
                rejections |= {indices[row]: cause for row, cause in result.rejections.items()}
        return DecodeResult(Events.concatenate(parts), rejections)

    def _decode_with(
        self,
        decoder: EnvelopeDecoder,
        records: Sequence[Record],
        topic: str,
        periods: IdPeriods,
        check: EventCheck | None,
    ) -> DecodeResult:
        headers = list(map(attrgetter("headers"), records)) if decoder.reads_headers else None
        values = list(map(attrgetter("value"), records))
        extracted = decoder.extract_fields(values, headers, topic=topic)
        indices = extracted.record_indices
        parsed = parse_columns(extracted.columns, len(indices), decoder.mapping)
        if any("rating" in name for name in parsed.columns):
            self._topics_with_rating_field.add(topic)
        sent_ms, offsets = _read_first_positions([records[index] for index in indices])
        parsed = _add_record_order(parsed, sent_ms, offsets)
        now_ms = self._get_time_ns() // 10**6
        # A record may have no timestamp, or one that its producer took from the event itself.
        sent_ms[(sent_ms < 0) | (sent_ms > now_ms)] = now_ms
        events, rows, row_rejections = build_events(parsed, self.scales, 1000 * sent_ms, periods)
        if check and (failures := check(events)):
            row_rejections |= {int(rows[index]): cause for index, cause in failures.items()}
            events = events.take(np.delete(np.arange(len(rows)), list(failures)))
        rejections = {
            indices[row]: decoder.add_records_path_hint(values[indices[row]], rejection)
            for row, rejection in row_rejections.items()
        }
        return DecodeResult(events, extracted.rejections | rejections)


def group_by_topic(records: Sequence[Any]) -> dict[str, list[Any]]:
    """Group the `records` of a `RecordPage` by their topic."""
    by_topic: dict[str, list[Any]] = defaultdict(list)
    for topic, group in groupby(records, attrgetter("topic")):
        by_topic[topic] += group
    return by_topic


def _read_first_positions(records: list[Record]) -> tuple[Ints, Ints]:
    """Return the timestamp, or -1, and the offset at which each of `records` first appeared."""
    timestamps = np.fromiter([r.timestamp or -1 for r in records], np.int64, len(records))
    offsets = np.fromiter(map(attrgetter("offset"), records), np.int64, len(records))
    for row, record in enumerate(records if any(map(attrgetter("headers"), records)) else ()):
        for name, value in record.headers:
            if name == FIRST_POSITION and (match := _POSITION_PATTERN.fullmatch(value or b"")):
                timestamps[row], offsets[row] = map(int, match.groups())
    return timestamps, offsets


def _add_record_order(parsed: ParsedColumns, timestamps: Ints, offsets: Ints) -> ParsedColumns:
    """Derive `record_order` from `timestamps` and `offsets`, where `parsed` has none."""
    order = np.minimum(timestamps, _MAX_TIMESTAMP_MS) * _OFFSETS_PER_MILLISECOND
    order = np.where(timestamps < 0, NO_ORDER, order + offsets % _OFFSETS_PER_MILLISECOND)
    if (explicit := parsed.columns.get("record_order")) is not None:
        order = np.where(explicit == NO_ORDER, order, explicit)
    return parsed._replace(columns=parsed.columns | {"record_order": order})
