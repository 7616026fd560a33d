"""Regrouping a log's events by task id, in bounded memory, so that its ratings can be routed."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from renown_streams.events.batch import Batch, Events
from renown_streams.events.entries import unpack_entries
from renown_streams.ingest.spool import Spool
from renown_streams.native.byte_column import ByteColumn, concat_rows

_ID_LENGTH = np.dtype(np.uint8)


def group_by_task(batches: Iterable[Batch], header_bytes: int = 0) -> Iterator[Events]:
    """Yield the events of `batches`, with all that share a task id together.

    Each entry follows `header_bytes` bytes of the caller's, which are kept.
    """
    with closing(Spool()) as spool:
        for batch in batches:
            worker_ids = batch.worker_ids.take(batch.worker)
            lengths = ByteColumn.from_records(worker_ids.lengths.astype(_ID_LENGTH))
            task_ids = unpack_entries(batch.entry.split(header_bytes)[1]).task_id
            spool.add(Events(task_ids, concat_rows(lengths, worker_ids, batch.entry)))
        for batch in spool.read_batches():
            id_lengths = batch.entry.to_records(_ID_LENGTH)
            yield Events(*batch.entry.split(_ID_LENGTH.itemsize, id_lengths)[1:])
