"""Encoding an update's changes as JSON lines of `output_schema.Change`."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Bytes, Flags, Ints
from renown_models.competencies import CATEGORY, LATENT, get_code, get_kind
from renown_models.compiled import inlined, kernel
from renown_models.fold import Predictions
from renown_models.model import Model
from renown_models.model_file import compute_model_id
from renown_streams.events.output_schema import CATEGORY_PREFIX, CAUSES, SKILL_PREFIX, Change
from renown_streams.ledger.precedence import NO_ROW
from renown_streams.native.byte_column import ByteColumn, compare_bytes, stack_columns
from renown_streams.native.json_writer import (
    COLON,
    COMMA,
    QUOTE,
    encode_literal,
    write_byte,
    write_bytes,
    write_score,
    write_string,
)
from renown_streams.publish.record_encoder import MAX_ESCAPED_SIZE, RecordEncoder
from renown_streams.scoring.competency_lists import JSON_BYTES_PER_COMPETENCY
from renown_streams.scoring.worker_update import WorkerUpdate
from renown_streams.store.metadata import StoreMetadata
from renown_streams.store.shard_metadata import is_repair_due

_ENCODER = RecordEncoder(Change, "\n")
_CAUSES = ByteColumn.from_texts(CAUSES)
_CATEGORY_PREFIX = encode_literal(CATEGORY_PREFIX)
_SKILL_PREFIX = encode_literal(SKILL_PREFIX)
_OPEN_BRACE, _CLOSE_BRACE = b"{}"


class ChangeLines(NamedTuple):
    """Changes as JSON lines, in order of worker and version."""

    worker: Ints
    text: ByteColumn


NO_LINES = ChangeLines(np.empty(0, np.int64), ByteColumn.create_empty(0))


class _Competencies(NamedTuple):
    """`keys` and `names` are indexed by `predictions.competency_row`."""

    predictions: Predictions
    keys: Ints
    names: ByteColumn
    latent_names: ByteColumn


def encode_changes(update: WorkerUpdate, metadata: StoreMetadata, is_recovery: bool) -> ChangeLines:
    """Encode the changes and erasures that `update` publishes from the store of `metadata`.

    `is_recovery` marks the changes that events cause. A pending change may be from a new backfill,
    so it is marked only if a repair is due, which publishes any score that was never announced.
    """
    if not update.publish:
        return NO_LINES
    model, epoch = metadata.model, metadata.epoch
    is_repeat = np.full(len(update.versions.changes), is_recovery)
    if is_recovery and not is_repair_due(metadata.shards):
        is_repeat = update.versions.changes["is_from_event"].copy()
    lines = _encode_score_changes(update, model, epoch, is_repeat)
    if not update.has_unpublished_erasure.any():
        return lines
    erasures = _encode_erasures(update, model, epoch)
    worker = np.concatenate((lines.worker, erasures.worker))
    order = worker.argsort(kind="stable")
    return ChangeLines(worker[order], stack_columns(lines.text, erasures.text).take(order))


def _encode_score_changes(
    update: WorkerUpdate, model: Model, epoch: int, is_recovery: Flags
) -> ChangeLines:
    changes, entries = update.versions.changes, update.versions.entries
    fixed = update.stored.heads.fixed
    worker = changes["worker"].copy()
    change_counts = update.versions.workers["change_count"]
    version_offsets = fixed["version"] + 1 - (change_counts.cumsum() - change_counts)
    has_task = changes["about"] != NO_ROW
    task_rows = changes["about"][has_task]
    at = update.previous_last_at[worker]
    at[has_task] = entries.completed_at[task_rows]
    score, low, high = update.predictions.estimates[update.plan.change_answer].T
    model_ids, latent_names = _encode_model_names(model)
    text = _ENCODER.encode(
        len(changes),
        worker_id=update.stored.worker_ids.take(worker),
        epoch=epoch,
        version=version_offsets[worker] + np.arange(len(changes)),
        cause=_CAUSES.take(changes["cause"]),
        task_id=entries.task_id.take_or_empty(task_rows, has_task),
        at=at,
        model=model_ids.take(np.zeros_like(worker)),
        score=score,
        previous=update.get_previous_scores(),
        low=low,
        high=high,
        tasks=update.plan.change_task_count,
        competencies=_encode_competencies(update, latent_names),
        is_recovery=is_recovery,
        tier=update.tiers.names.take(update.tiers.change_level),
        previous_tier=update.tiers.get_previous_names(update.stored.heads, worker),
    )
    return ChangeLines(worker, text)


def _encode_erasures(update: WorkerUpdate, model: Model, epoch: int) -> ChangeLines:
    worker = np.flatnonzero(update.has_unpublished_erasure)
    worker_ids = update.stored.worker_ids.take(worker).to_texts()
    versions = update.stored.heads.fixed["version"][worker] + 1
    fields = dict.fromkeys(Change.model_fields) | {"tasks": 0, "competencies": {}}
    fields |= {"epoch": epoch, "cause": "erased", "model": compute_model_id(model)}
    fields["is_recovery"] = False
    changes = [
        Change.model_validate(fields | {"worker_id": worker_id, "version": version})
        for worker_id, version in zip(worker_ids, versions.tolist(), strict=True)
    ]
    lines = [f"{change.model_dump_json()}\n" for change in changes]
    return ChangeLines(worker, ByteColumn.from_texts(lines))


@lru_cache(maxsize=2)
def _encode_model_names(model: Model) -> tuple[ByteColumn, ByteColumn]:
    """Return the id of `model`, and the names of its latent competencies."""
    model_ids = ByteColumn.from_texts([compute_model_id(model)])
    return model_ids, ByteColumn.from_texts(model.competencies)


def _encode_competencies(update: WorkerUpdate, latent_names: ByteColumn) -> ByteColumn:
    """Return a JSON object of competency scores for each change."""
    lists, rows = update.competency_lists, update.predictions.competency_row
    change_answer = update.plan.change_answer
    name_bytes = lists.names.lengths[rows].sum() + len(change_answer) * len(latent_names.data)
    capacity = len(change_answer) * len("{}") + len(rows) * JSON_BYTES_PER_COMPETENCY
    out = np.empty(capacity + name_bytes * MAX_ESCAPED_SIZE, np.uint8)
    offsets = np.zeros(len(change_answer) + 1, np.int64)
    competencies = _Competencies(update.predictions, lists.table.key, lists.names, latent_names)
    _write_competencies(competencies, change_answer, out, offsets)
    return ByteColumn(out, offsets[:-1], offsets[1:])


@kernel
def _write_competencies(
    competencies: _Competencies, change_answer: Ints, out: Bytes, offsets: Ints
) -> None:
    predictions = competencies.predictions
    for change, answer in enumerate(change_answer):
        offset = write_byte(out, offsets[change], _OPEN_BRACE)
        first, end = predictions.competency_start[answer], predictions.competency_start[answer + 1]
        for index in range(first, end):
            if index > first:
                offset = write_byte(out, offset, COMMA)
            offset = _write_key(out, offset, competencies, predictions.competency_row[index])
            offset = write_byte(out, offset, COLON)
            offset = write_score(out, offset, predictions.competency_score[index])
        offsets[change + 1] = write_byte(out, offset, _CLOSE_BRACE)


@inlined
def _write_key(out: Bytes, offset: int, competencies: _Competencies, row: int) -> int:
    key, names = competencies.keys[row], competencies.names
    if get_kind(key) == LATENT:
        return write_string(out, offset, competencies.latent_names, get_code(key))
    if get_kind(key) == CATEGORY:
        return _write_prefixed_string(out, offset, _CATEGORY_PREFIX, names, row)
    if _starts_with(names, row, _CATEGORY_PREFIX) or _starts_with(names, row, _SKILL_PREFIX):
        return _write_prefixed_string(out, offset, _SKILL_PREFIX, names, row)
    return write_string(out, offset, names, row)


@inlined
def _write_prefixed_string(
    out: Bytes, offset: int, prefix: Bytes, names: ByteColumn, row: int
) -> int:
    end = write_string(out, offset + len(prefix), names, row)
    # The prefix overwrites the string's own opening quote.
    write_bytes(out, write_byte(out, offset, QUOTE), prefix)
    return end


@inlined
def _starts_with(names: ByteColumn, row: int, prefix: Bytes) -> bool:
    first = names.first[row]
    end = min(names.end[row], first + len(prefix))
    return compare_bytes(names.data, first, end, prefix, 0, len(prefix)) == 0
