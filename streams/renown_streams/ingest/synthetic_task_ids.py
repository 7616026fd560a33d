"""Task ids for a log that has none, derived from each row's content and occurrence number.

Identical rows may be anywhere in a log, so the events first pass through a spool, which groups
them by worker. Until then the task id holds the row number.
"""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from renown_models.arrays import Ints
from renown_models.errors import RenownError
from renown_streams.events.batch import Events
from renown_streams.events.entries import pack_entries, unpack_entries
from renown_streams.events.fields import COMPLETED
from renown_streams.events.id_periods import SYNTHETIC_ID_PREFIX, IdPeriods, Period
from renown_streams.ingest.spool import Spool
from renown_streams.ingest.validation.columns import EPOCH, ParsedColumns
from renown_streams.native.byte_column import ByteColumn, concat_rows, group_rows

_ROW = np.dtype("<i8")


def add_row_numbers(parsed: ParsedColumns, first_row: int) -> ParsedColumns:
    """Number the completions in `parsed` from `first_row`. A void gets no id, and is rejected."""
    numbers = ByteColumn.from_records(
        np.arange(first_row, first_row + parsed.row_count, dtype=_ROW)
    )
    if "type" in parsed.columns:
        numbers = numbers.keep_where(parsed.columns["type"] == COMPLETED)
    return parsed._replace(columns=parsed.columns | {"task_id": numbers})


def assign_synthetic_ids(spool: Spool) -> Iterator[tuple[Events, Ints, Ints]]:
    """Yield the events in `spool` with their final ids, their rows, and their first identical rows.

    Stores contain these ids, so the derivation must never change.
    """
    for batch in spool.read_batches():
        rows = unpack_entries(batch.entry).task_id.to_records(_ROW)
        order = rows.argsort(kind="stable")
        workers = batch.worker_ids.take(batch.worker[order])
        entries = unpack_entries(batch.entry.take(order))
        empty_ids = entries.task_id._replace(end=entries.task_id.first)
        content = entries.drop_extras()._replace(task_id=empty_ids)
        hashes = concat_rows(pack_entries(content), workers).compute_checksums()
        digits = np.frombuffer(bytearray(hashes.astype(">i8").tobytes().hex(), "ascii"), "S16")
        occurrences, first_indices = _number_occurrences(hashes)
        suffixes = ByteColumn.from_texts(
            [f"-{number + 1}" for number in range(occurrences.max() + 1)]
        )
        prefix = ByteColumn.from_texts([SYNTHETIC_ID_PREFIX]).take(np.zeros_like(occurrences))
        ids = concat_rows(prefix, ByteColumn.from_records(digits), suffixes.take(occurrences))
        identified = entries._replace(task_id=ids.keep_where(entries.kind == COMPLETED))
        yield Events(workers, pack_entries(identified)), rows[order], rows[order[first_indices]]


class OverlapGuard:
    """Detects synthetic and real ids that overlap in time. `stored_periods` are the store's."""

    def __init__(self, stored_periods: IdPeriods) -> None:
        self._stored_periods = stored_periods
        self._input_periods = IdPeriods()

    def observe(self, events: Events) -> None:
        """Raise RenownError if `events` cause an overlap."""
        self._input_periods = self._input_periods.union(
            IdPeriods.from_entries(unpack_entries(events.entry))
        )
        combined = self._input_periods.union(self._stored_periods)
        if self._input_periods.synthetic.overlaps(
            combined.real
        ) or self._input_periods.real.overlaps(combined.synthetic):
            raise RenownError(
                f"tasks without ids ({_format_period(combined.synthetic)}) overlap tasks with "
                f"ids ({_format_period(combined.real)}), so one task could count twice: say "
                "where the ids are with --field task_id=NAME, or cut the log at the overlap"
            )


def _number_occurrences(hashes: Ints) -> tuple[Ints, Ints]:
    """Return how many equal `hashes` precede each, and the index of the first of them."""
    distinct, indices = ByteColumn.from_records(hashes).find_distinct()
    order, start = group_rows(indices, distinct.size)
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - start[indices[order]]
    return counts, order[start[indices]]


def _format_period(period: Period) -> str:
    return " to ".join(f"{EPOCH + timedelta(microseconds=at):%Y-%m-%dT%H:%M:%SZ}" for at in period)
