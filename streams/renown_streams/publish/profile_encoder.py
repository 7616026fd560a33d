"""Encoding profiles' competencies as JSON objects of `output_schema.ProfileCompetency`."""

from typing import NamedTuple, get_args

import numpy as np

from renown_models.arrays import Flags, Floats, Ints, compute_offsets
from renown_streams.events.output_schema import ProfileCompetency
from renown_streams.native.byte_column import ByteColumn, concat_rows
from renown_streams.publish.record_encoder import RecordEncoder

COMPETENCY_KINDS: tuple[str, ...] = get_args(ProfileCompetency.model_fields["kind"].annotation)

_ENCODER = RecordEncoder(ProfileCompetency, ",")


class CompetencyScores(NamedTuple):
    """A row for each competency of each worker, in order of worker, kind and name."""

    worker: Ints
    is_skill: Flags
    names: ByteColumn
    name: Ints  # an index of `names`
    estimate: Floats  # (rows, 3): score, low and high
    tasks: Ints


def encode_competencies(scores: CompetencyScores, worker_count: int, max_bytes: int) -> ByteColumn:
    """Return the comma-separated `scores` of each of `worker_count` workers.

    A list that would exceed `max_bytes` omits the competencies with the fewest tasks.
    """
    score, low, high = scores.estimate.T
    items = _ENCODER.encode(
        len(scores.worker),
        kind=ByteColumn.from_texts(COMPETENCY_KINDS).take(scores.is_skill.astype(np.int64)),
        name=scores.names.take(scores.name),
        score=score,
        low=low,
        high=high,
        tasks=scores.tasks,
    )
    start = compute_offsets(np.bincount(scores.worker, minlength=worker_count))
    oversized = np.flatnonzero(items.merge_groups(start).lengths > max_bytes)
    if len(oversized):
        is_kept = np.ones(items.size, np.bool_)
        for first, end in zip(start[oversized], start[oversized + 1], strict=True):
            rows = first + (-scores.tasks[first:end]).argsort(kind="stable")
            is_kept[rows] = items.take(rows).lengths.cumsum() <= max_bytes
        items = concat_rows(items.keep_where(is_kept))
    lists = items.merge_groups(start)
    return lists._replace(end=np.maximum(lists.end - 1, lists.first))  # drops the last comma
