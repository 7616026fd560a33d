"""The store writes of an update: new heads, and the chunks and index pages that changed."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints, compute_offsets
from renown_models.model import Model
from renown_models.model_file import ID_BITS, compute_state_code
from renown_streams.ledger.format import index
from renown_streams.ledger.format.chunks import CHUNK_BYTES, Chunks, enumerate_parts
from renown_streams.ledger.format.heads import Heads
from renown_streams.native.byte_column import ByteColumn, Records, concat_rows, stack_columns
from renown_streams.native.timestamps import NO_TIME
from renown_streams.scoring.worker_update import WorkerUpdate
from renown_streams.store.keys import CHUNK_PREFIX, INDEX_PAGE_PREFIX, Keys, WorkerAddresses


class Writes(NamedTuple):
    """Keys and values, each with its worker. An empty value deletes its key."""

    worker: Ints
    keys: Keys
    values: ByteColumn


class _NewEntries(NamedTuple):
    """The rows to store, each with its worker. `counts` and `is_append` are indexed by worker.

    The rows extend a ledger with `is_append`, and replace any other.
    """

    rows: Ints
    worker: Ints
    counts: Ints
    is_append: Flags


def build_writes(update: WorkerUpdate, model: Model, stamp: int, has_updaters: bool) -> Writes:
    """Return the writes of `update` under `model`. Each head has `stamp`, and precedes its parts.

    An unpublished erasure keeps the worker's id, so that an updater can publish it. Without
    `has_updaters` it keeps no id, and is published when a later event supplies one.
    """
    stored, workers = update.stored, update.versions.workers
    is_erased = update.has_unpublished_erasure
    is_written = workers["edited"] | (workers["change_count"] > 0) | update.was_stale | is_erased
    entries = _select_entries(update, is_written)
    fixed = _build_score_fields(update, model)
    fixed["entry_count"] = (
        stored.heads.get_integers("entry_count") * entries.is_append + entries.counts
    )
    tail, chunk_writes = _build_chunks(update, entries, fixed)
    fingerprints, page_writes = _build_indexes(update, entries, fixed)
    last_task = _find_last_tasks(update, entries, fixed)
    _clear_erased_heads(fixed, is_erased, update.publish)
    awaits_updater = fixed["pending"] & (has_updaters | (fixed["version"] > 0))
    heads = Heads(
        fixed,
        update.state.keep_where(~is_erased),
        stored.worker_ids.keep_where(~is_erased | awaits_updater),
        last_task,
        fingerprints,
        update.competency_lists.pack().keep_where(~is_erased),
        update.tiers.state.keep_where(~is_erased),
        _get_published_tiers(update).keep_where(~is_erased),
        tail,
    )
    head_writes = _build_head_writes(stored.addresses, heads, is_written, stamp)
    deletions = _build_deletions(stored.addresses, stored.heads, fixed, is_written)
    return _concatenate_writes([head_writes, *chunk_writes, *page_writes, *deletions])


def build_erasure_writes(addresses: WorkerAddresses, old_heads: Heads, stamp: int) -> Writes:
    """Return writes with `stamp` that erase `old_heads` at `addresses`, with no pending change."""
    is_written = ~old_heads.fixed["erased"]
    fixed = old_heads.fixed.copy()
    _clear_erased_heads(fixed, is_written, publish=True)
    heads = Heads(fixed, *(ByteColumn.create_empty(len(fixed)) for _ in old_heads[1:]))
    head_writes = _build_head_writes(addresses, heads, is_written, stamp)
    deletions = _build_deletions(addresses, old_heads, fixed, is_written)
    return _concatenate_writes([head_writes, *deletions])


def _build_head_writes(
    addresses: WorkerAddresses, heads: Heads, is_written: Flags, stamp: int
) -> Writes:
    workers = np.flatnonzero(is_written)
    return Writes(workers, addresses.get_head_keys(workers), heads.take(workers).pack(stamp))


def _concatenate_writes(parts: list[Writes]) -> Writes:
    if len(parts) == 1:
        return parts[0]
    return Writes(
        np.concatenate([part.worker for part in parts]),
        np.concatenate([part.keys for part in parts]),
        stack_columns(*(part.values for part in parts)),
    )


def _select_entries(update: WorkerUpdate, is_written: Flags) -> _NewEntries:
    versions = update.versions
    worker = np.arange(len(is_written)).repeat(np.diff(versions.start))
    mask = versions.is_kept[versions.order] & is_written[worker]
    counts = np.bincount(worker[mask], minlength=len(is_written))
    is_append = is_written & ~update.stored.is_loaded & ~update.has_unpublished_erasure
    return _NewEntries(versions.order[mask], worker[mask], counts, is_append)


def _build_score_fields(update: WorkerUpdate, model: Model) -> Records:
    """Return a copy of the stored heads' fixed fields, with the new scores and versions."""
    old_fixed = update.stored.heads.fixed
    change_counts = update.versions.workers["change_count"]
    has_changes = change_counts > 0
    fixed = old_fixed.copy()
    fixed["state_code"] = compute_state_code(model)
    fixed["tasks"] = update.plan.task_count
    fixed["estimate"] = update.estimate
    fixed["tier_level"] = update.tiers.level
    for name, column in update.summary._asdict().items():
        fixed[name] = column
    if update.publish:
        fixed["version"] += change_counts
        fixed["published_score"][has_changes] = update.estimate[has_changes, 0]
        fixed["pending"] = False
    else:
        # A new policy can change a worker's names or tier, and leave their estimate as it was.
        has_new_model = (old_fixed["state_code"] ^ fixed["state_code"]) % (1 << ID_BITS) != 0
        is_rescored = has_new_model | (old_fixed["estimate"] != update.estimate).any(axis=1)
        has_counted_tasks = (old_fixed["tasks"] > 0) | (fixed["tasks"] > 0)
        fixed["pending"] |= has_changes | (update.was_stale & is_rescored & has_counted_tasks)
    fixed["pending"] |= update.find_rescored_by_redaction()
    return fixed


def _get_published_tiers(update: WorkerUpdate) -> ByteColumn:
    """Return the name of the tier in each worker's last change, after `update`."""
    is_published = (update.versions.workers["change_count"] > 0) & update.publish
    return concat_rows(
        update.tiers.names.take(update.tiers.level).keep_where(is_published),
        update.stored.heads.published_tier.keep_where(~is_published),
    )


def _build_chunks(
    update: WorkerUpdate, entries: _NewEntries, fixed: Records
) -> tuple[ByteColumn, list[Writes]]:
    """Set the chunk fields of `fixed`. Return each ledger's tail, and the chunks that changed."""
    stored, old_heads = update.stored, update.stored.heads
    packed = concat_rows(update.versions.histories.packed.take(entries.rows))
    new_data = packed.merge_groups(compute_offsets(entries.counts))
    first_number = old_heads.get_integers("chunk_count") * entries.is_append
    old_tail = old_heads.tail.keep_where(entries.is_append)
    chunks = Chunks.from_ledgers(concat_rows(old_tail, new_data), first_number)
    old_checksums = old_heads.fixed["chunks_checksum"] * entries.is_append
    fixed["chunk_count"] = first_number + chunks.counts
    fixed["chunks_checksum"] = old_checksums + chunks.compute_checksums()
    if not len(chunks.worker):
        return chunks.tail, []
    old_data = stored.chunk_data.take(chunks.worker)
    first = np.minimum(old_data.first + chunks.number * CHUNK_BYTES, old_data.end)
    old_content = ByteColumn(old_data.data, first, np.minimum(first + CHUNK_BYTES, old_data.end))
    is_changed = chunks.content.compare_with(old_content) != 0
    worker = chunks.worker[is_changed]
    keys = stored.addresses.get_part_keys(CHUNK_PREFIX, worker, chunks.number[is_changed])
    return chunks.tail, [Writes(worker, keys, chunks.content.take(is_changed))]


def _build_indexes(
    update: WorkerUpdate, entries: _NewEntries, fixed: Records
) -> tuple[ByteColumn, list[Writes]]:
    """Return the fingerprints that are stored in heads, and the index pages that changed."""
    stored = update.stored
    hashes = update.versions.histories.task_hashes[entries.rows]
    page_counts = index.count_pages(fixed["entry_count"].astype(np.int64))[entries.worker]
    is_paged = page_counts > 0
    in_heads = index.append_fingerprints(
        stored.heads.fingerprints.keep_where(entries.is_append),
        entries.worker[~is_paged],
        hashes[~is_paged],
    )
    if not is_paged.any():
        return in_heads, []
    old_page_counts = index.count_pages(stored.heads.get_integers("entry_count"))[entries.worker]
    is_new = (page_counts != old_page_counts) | (entries.rows < update.versions.event_count)
    page_ids = index.compute_page_ids(entries.worker, hashes, page_counts)
    dirty_ids = np.unique(page_ids[is_paged & is_new])
    worker, number = index.split_page_ids(dirty_ids)

    is_append = entries.is_append[worker]
    old_rows = stored.pages.page_id.searchsorted(dirty_ids[is_append])
    old_fingerprints = stored.pages.fingerprints.take_or_empty(old_rows, is_append)
    is_dirty = is_paged & np.isin(page_ids, dirty_ids)
    rows = dirty_ids.searchsorted(page_ids[is_dirty])
    fingerprints = index.append_fingerprints(old_fingerprints, rows, hashes[is_dirty])
    keys = stored.addresses.get_part_keys(INDEX_PAGE_PREFIX, worker, number)
    return in_heads, [Writes(worker, keys, index.Pages(dirty_ids, fingerprints).pack())]


def _find_last_tasks(update: WorkerUpdate, entries: _NewEntries, fixed: Records) -> ByteColumn:
    """Set `last_at` in `fixed` to the time of each worker's last counted task. Return its id."""
    versions = update.versions
    is_counted = versions.is_counted[versions.order]
    counted_start = compute_offsets(is_counted.astype(np.int64))[versions.start]
    has_tasks = np.diff(counted_start) > 0
    last_rows = versions.order[is_counted][counted_start[1:][has_tasks] - 1]
    fixed["last_at"][~entries.is_append] = NO_TIME
    fixed["last_at"][has_tasks] = versions.entries.at[last_rows]
    new_ids = versions.entries.task_id.take_or_empty(last_rows, has_tasks)
    old_ids = update.stored.heads.last_task.keep_where(entries.is_append & ~has_tasks)
    return concat_rows(new_ids, old_ids)


def _clear_erased_heads(fixed: Records, is_erased: Flags, publish: bool) -> None:
    """Zero every field but the version, which `publish` increments."""
    if is_erased.any():
        version = fixed["version"][is_erased] + publish
        fixed[is_erased] = 0
        fixed["version"][is_erased] = version
        fixed["erased"][is_erased] = True
        fixed["pending"][is_erased] = not publish


def _build_deletions(
    addresses: WorkerAddresses, old_heads: Heads, fixed: Records, is_written: Flags
) -> list[Writes]:
    """Delete the chunks past the end of each ledger, and the index pages of erased workers."""
    chunk_counts = fixed["chunk_count"].astype(np.int64)
    excess_counts = np.maximum(old_heads.get_integers("chunk_count") - chunk_counts, 0) * is_written
    if not (excess_counts.any() or (is_written & fixed["erased"]).any()):
        return []
    page_counts = index.count_pages(old_heads.get_integers("entry_count")) * fixed["erased"]
    parts = {
        CHUNK_PREFIX: enumerate_parts(chunk_counts, excess_counts),
        INDEX_PAGE_PREFIX: enumerate_parts(np.zeros_like(page_counts), page_counts),
    }
    return [
        Writes(
            worker,
            addresses.get_part_keys(prefix, worker, number),
            ByteColumn.create_empty(len(worker)),
        )
        for prefix, (worker, number) in parts.items()
    ]
