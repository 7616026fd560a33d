"""Splitting workers' writes and changes into commits of bounded size."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from renown_models.arrays import Ints, compute_offsets
from renown_streams.engine.writes import Writes
from renown_streams.native.byte_column import group_rows
from renown_streams.publish.change_encoder import ChangeLines
from renown_streams.store.base import WRITE_UNIT_DTYPE, Commit

# A commit blocks Redis. One of this size takes about a millisecond.
COMMIT_BYTES = 256 * 1024
_COMPRESSION_RATIO = 3


def build_commits(
    build_commit: Callable[[int], Commit],
    expected_stamps: Ints,
    writes: Writes,
    lines: ChangeLines,
    worker_shards: Ints,
) -> Iterator[tuple[Commit, Ints]]:
    """Yield commits of `writes` and the changes in `lines`, each with its units' worker indices.

    `build_commit` creates an empty commit for a shard, and `worker_shards` has each worker's shard.
    A worker is written only if their head still has their one of `expected_stamps`.
    """
    worker_count = len(worker_shards)
    key_counts = np.bincount(writes.worker, minlength=worker_count)
    change_sizes = np.bincount(lines.worker, lines.text.lengths, worker_count).astype(np.int64)
    sizes = np.bincount(writes.worker, writes.values.lengths, worker_count).astype(np.int64)
    sizes += change_sizes // _COMPRESSION_RATIO
    workers = np.flatnonzero(key_counts)
    workers = workers[worker_shards[workers].argsort(kind="stable")]
    units = np.empty(len(workers), WRITE_UNIT_DTYPE)
    units["stamp"] = expected_stamps[workers]
    units["keys"] = key_counts[workers]
    units["changes"] = change_sizes[workers]

    unit_index = np.full(worker_count, len(workers))
    unit_index[workers] = np.arange(len(workers))
    rows, row_start = group_rows(unit_index[writes.worker], len(workers) + 1)
    line_rows, line_start = group_rows(unit_index[lines.worker], len(workers) + 1)
    commit_index = compute_offsets(sizes[workers])[:-1] // COMMIT_BYTES + worker_shards[workers]
    _, commit_start = np.unique(commit_index, return_index=True)
    for first, end in pairwise([*commit_start.tolist(), len(workers)]):
        commit = build_commit(int(worker_shards[workers[first]]))
        commit_rows = rows[row_start[first] : row_start[end]]
        commit_lines = line_rows[line_start[first] : line_start[end]]
        commit.units = units[first:end].tobytes()
        commit.keys = writes.keys[commit_rows]
        commit.values = writes.values.take(commit_rows)
        commit.changes = lines.text.take(commit_lines).to_buffer().data
        yield commit, workers[first:end]
