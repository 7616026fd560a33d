"""Checking a topic's latest records against the mapping and the scales."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property

import numpy as np

from renown_models.errors import RenownError
from renown_models.scale import RatingScales, Scale
from renown_streams.doctor.findings import (
    Finding,
    build_fault,
    build_ok_finding,
    build_skipped_finding,
    build_warning,
)
from renown_streams.events.batch import Events
from renown_streams.events.entries import unpack_entries
from renown_streams.events.fields import COMPLETED, FIELDS, RATED
from renown_streams.events.rejections import Rejection, RejectionCode
from renown_streams.ingest.decoder import Decoder
from renown_streams.ingest.id_checks import IdChecks
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics
from renown_streams.kafka.interface import Record

# Fewer ratings than this could all be missing, or low, by chance.
MIN_RATINGS = 20
MAX_CAUSES_SHOWN = 3


class RecordChecker:
    """Checks the topics of `mapping` and its sources for `subject`, with the rating `scales`."""

    def __init__(self, scales: RatingScales, mapping: Mapping, subject: str) -> None:
        self._scales = scales
        self._mapping = mapping
        self._subject = subject
        self._events: list[Events] = []

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self._scales, self._mapping, self._subject)

    def check_topic(self, topic: str, records: Sequence[Record]) -> Iterator[Finding]:
        """Yield findings on the `records` of `topic`."""
        if not records:
            yield build_skipped_finding("records", f"{topic} holds none")
            return
        try:
            events, rejections = self._decoder.decode(records, topic)
        except RenownError as error:
            yield build_fault(
                "records", str(error), "check the mapping, and the schema registry if any"
            )
            return
        source = self._mapping.get_topic_mapping(topic)
        diagnostics = self._decoder.get_diagnostics(topic)
        sample = f"of the latest {len(records)} on {topic}"
        # A few bad records are ordinary, and go to the dead-letter topic.
        build_finding = build_fault if len(rejections) > events.entry.size else build_warning
        for rejection, count in Counter(rejections.values()).most_common(MAX_CAUSES_SHOWN):
            detail = f"{count} {sample} are refused: {rejection}"
            yield build_finding("records", detail, _suggest_remedy(rejection, source))
        if events.entry.size:
            self._events.append(events)
            yield build_ok_finding("records", f"{events.entry.size} {sample} are valid events")
            yield from _check_ratings(events, self._scales.public, source)
        elif not rejections and not diagnostics.filter_excludes_all:
            remedy = "check --only and --event-type"
            if source.trigger_field:
                remedy += f", and that {source.trigger_field} is not always null"
            yield build_warning("records", f"all {sample} are ignored", remedy)
        yield from _check_diagnostics(diagnostics, sample)

    def check_ids(self) -> Iterator[Finding]:
        """Yield findings on the ids in all the topics so far."""
        if self._events:
            yield from _check_ids(Events.concatenate(self._events), self._mapping)


def _check_ids(events: Events, mapping: Mapping) -> Iterator[Finding]:
    with closing(IdChecks(mapping)) as checks:
        checks.observe(events)
        try:
            problems = checks.finish()
        except RenownError as error:
            problems = [str(error)]
    for problem in problems:
        yield build_warning("records", problem, "give `renown run` the same setting")


def _check_diagnostics(diagnostics: MappingDiagnostics, sample: str) -> Iterator[Finding]:
    if diagnostics.filter_excludes_all:
        detail = (
            f"all {sample} are ignored: {diagnostics.describe_filter_problem(with_values=True)}"
        )
        yield build_fault("records", detail, "check --only")
        return
    for unmatched in diagnostics.find_unmatched_paths():
        build_finding = build_fault if unmatched.suggestion else build_warning
        yield build_finding("records", f"{sample}, {unmatched}", f"check {unmatched.option}")
    for detail, remedy in diagnostics.find_warnings():
        yield build_warning("records", detail, remedy)


def _suggest_remedy(rejection: Rejection, mapping: Mapping) -> str:
    field = rejection.field
    if field == "private_rating":
        return "give the marketplace's own --private-scale, here and to `renown run`"
    if rejection.code is RejectionCode.OUTSIDE_SCALE:
        return (
            "give the marketplace's own --scale; a store that has another must be recreated. "
            f'If the value means "not rated", map it to "" in [value_maps.{field}]'
        )
    if rejection.code is RejectionCode.MISSING_FIELD and field in FIELDS:
        return (
            f"say where it is with {mapping.get_option(field)}=PATH, or unwrap records with "
            f"--envelope, or give --default {field}=VALUE"
        )
    if field in ("completed_at", "rated_at"):
        return "describe the times with --time-format and --time-zone"
    if field == "type":
        return "say what each type means with --event-type THEIRS=OURS"
    return "correct the producer, or describe its records with --envelope, --field and the like"


def _check_ratings(events: Events, scale: Scale, mapping: Mapping) -> Iterator[Finding]:
    entries = unpack_entries(events.entry)
    ratings = entries.rating[(entries.kind == COMPLETED) | (entries.kind == RATED)]
    public_ratings = ratings[~np.isnan(ratings)]
    has_private = not np.isnan(entries.get_column("private_rating")).all()
    if len(ratings) >= MIN_RATINGS and not (len(public_ratings) or has_private):
        remedy = f"say where it is with {mapping.get_option('rating')}=PATH or --sub-score PATH"
        yield build_fault("records", "none has a rating, so no score would move", remedy)
    elif len(public_ratings) >= MIN_RATINGS and scale.to_unit(public_ratings.max()) <= 0.5:
        detail = (
            f"the highest rating is {public_ratings.max():g}, which is low for the scale {scale}"
        )
        yield build_warning("records", detail, "check --scale")
