"""Reporting the mapping's settings that match nothing. Matching records may only be rare."""

import logging
from collections import Counter, defaultdict

from prometheus_client import Gauge

from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics, MappingWarning

log = logging.getLogger(__name__)

MIN_RECORDS = 20
# A value map often lists only exceptions, such as a guest's id, which 20 records would miss.
MIN_RECORDS_FOR_VALUE_MAPS = 200


class UnmatchedSettings:
    """Logs each unmatched setting once, and keeps its `gauge` at 1 until a record matches."""

    def __init__(self, gauge: Gauge) -> None:
        self._gauge = gauge
        self._record_counts: Counter[MappingDiagnostics] = Counter()
        self._unmatched: dict[MappingDiagnostics, set[str]] = defaultdict(set)
        self._logged_warnings: set[MappingWarning] = set()

    def observe(self, diagnostics: MappingDiagnostics, record_count: int) -> None:
        """Report changes in one source's `diagnostics` after `record_count` more records."""
        self._record_counts[diagnostics] += record_count
        for warning in diagnostics.envelope_warnings - self._logged_warnings:
            self._logged_warnings.add(warning)
            log.warning("%s", warning)
        unmatched = diagnostics.get_unmatched_labels()
        if self._record_counts[diagnostics] < MIN_RECORDS_FOR_VALUE_MAPS:
            unmatched = {label for label in unmatched if not label.startswith("[value_maps.")}
        previous = self._unmatched[diagnostics]
        if self._record_counts[diagnostics] < MIN_RECORDS or unmatched == previous:
            return
        problems = {path.label: str(path) for path in diagnostics.find_unmatched_paths()}
        for setting in sorted(unmatched.difference(*self._unmatched.values())):
            log.warning(
                "so far, %s", problems.get(setting) or diagnostics.describe_filter_problem()
            )
            self._gauge.labels(setting).set(1)
        for setting in sorted(previous - unmatched):
            log.info("a record now matches %s", setting)
            self._gauge.labels(setting).set(0)
        self._unmatched[diagnostics] = unmatched
