"""Applying redactions to entries. The result depends only on the set of each task's entries.

An erased employer's id becomes their pseudonym. A text is removed if:

- its task's text is erased;
- its entry has an erased employer, or has no employer and another entry of its task has one;
- the same text was removed from another entry of its task.

A removed text leaves a 16-bit digest. Without it, two versions that differ only in their text would
become one, with the earlier `record_order`, and a version between them would take precedence.
"""

from hashlib import sha256
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Ints
from renown_streams.events.entries import Entries, pack_entries, unpack_entries
from renown_streams.events.fields import STORED_FIELDS
from renown_streams.events.redactions import Redactions, find_pseudonyms
from renown_streams.native.byte_column import ByteColumn, concat_rows, stack_columns

DIGEST_FIELD = "erased_text_digest"


class RedactedEntries(NamedTuple):
    """Serialized entries after redaction, and which of them it changed."""

    packed: ByteColumn
    is_changed: Flags


def redact_entries(
    redactions: Redactions,
    worker_ids: ByteColumn,
    worker: Ints,
    packed: ByteColumn,
    has_erased_employer: Flags | None = None,
) -> RedactedEntries:
    """Apply `redactions` to `packed`, in which entry i belongs to `worker_ids[worker[i]]`.

    An empty worker id stands for a join record. `has_erased_employer` marks the entries whose task
    has an erased employer in an entry that is not in `packed`.
    """
    is_changed = np.zeros(packed.size, np.bool_)
    if not redactions:
        return RedactedEntries(packed, is_changed)
    entries = unpack_entries(packed)
    rows, pseudonyms = redactions.find_pseudonym_replacements(entries.employer_id)
    if len(rows):
        employer_ids = _replace_items(entries.employer_id, rows, ByteColumn.from_bytes(pseudonyms))
        entries = entries._replace(employer_id=employer_ids)
    row_workers = worker_ids.take(worker)
    is_shared = entries.is_routed | (row_workers.lengths == 0)
    is_erased = redactions.find_erased_texts(row_workers, entries.task_id, is_shared)
    is_erased |= find_employer_rows(worker, entries, find_pseudonyms(entries.employer_id))
    if has_erased_employer is not None:
        is_erased |= has_erased_employer & (entries.employer_id.lengths == 0)
    is_erased &= entries.text.lengths > 0
    digests, is_erased = _digest_erased_texts(worker, entries, is_erased)
    is_changed[rows] = True
    is_changed |= is_erased
    rows = np.flatnonzero(is_changed)
    if not len(rows):
        return RedactedEntries(packed, is_changed)
    changed = unpack_entries(packed.take(rows))
    columns = {name: changed.get_column(name) for name in STORED_FIELDS}
    columns["employer_id"] = entries.employer_id.take(rows)
    columns["text"] = changed.text.keep_where(~is_erased[rows])
    columns[DIGEST_FIELD] = digests.take(rows)
    redacted = pack_entries(Entries.from_columns(columns)._replace(is_routed=changed.is_routed))
    return RedactedEntries(_replace_items(packed, rows, redacted), is_changed)


def find_erased_employers(redactions: Redactions, employer_ids: ByteColumn) -> Flags:
    """Return which `employer_ids` are erased in `redactions`, or are pseudonyms."""
    if not redactions:
        return np.zeros(employer_ids.size, np.bool_)
    is_erased = find_pseudonyms(employer_ids)
    is_erased[redactions.find_pseudonym_replacements(employer_ids)[0]] = True
    return is_erased


def find_employer_rows(worker: Ints, entries: Entries, has_employer: Flags) -> Flags:
    """Return the `entries` that `has_employer` marks, and those of their tasks with no employer.

    `worker` has the worker of each entry.
    """
    if not has_employer.any():
        return has_employer
    is_in_task = _find_matching_rows(has_employer, ByteColumn.from_records(worker), entries.task_id)
    has_no_employer: Flags = entries.employer_id.lengths == 0
    return has_employer | (is_in_task & has_no_employer)


def _digest_erased_texts(
    worker: Ints, entries: Entries, is_erased: Flags
) -> tuple[ByteColumn, Flags]:
    """Extend `is_erased` to the copies of removed texts. Return it after each entry's digest."""
    digests = entries.get_column(DIGEST_FIELD)
    is_removed = is_erased | (digests.lengths > 0)
    if not is_removed.any():
        return digests, is_erased
    task = (ByteColumn.from_records(worker), entries.task_id)
    rows = np.flatnonzero(_find_matching_rows(is_removed, *task) & (entries.text.lengths > 0))
    texts = concat_rows(entries.task_id.take(rows), entries.text.take(rows)).to_bytes_list()
    # The prefix keeps a reader of CSV from taking a digest for a number.
    computed = ByteColumn.from_texts([f"x{sha256(text).hexdigest()[:4]}" for text in texts])
    is_erased = _find_matching_rows(is_removed, *task, _replace_items(digests, rows, computed))
    is_erased &= entries.text.lengths > 0
    is_used = is_erased[rows]
    return _replace_items(digests, rows[is_used], computed.take(is_used)), is_erased


def _find_matching_rows(mask: Flags, *columns: ByteColumn) -> Flags:
    """Return the rows that are equal in `columns` to a row in `mask`."""
    distinct, index = concat_rows(*columns).find_distinct()
    has_match = np.zeros(distinct.size, np.bool_)
    has_match[index[mask]] = True
    return has_match[index]


def _replace_items(column: ByteColumn, rows: Ints, items: ByteColumn) -> ByteColumn:
    """Return `column` with `items` at `rows`. The replaced bytes are not copied."""
    is_kept = np.ones(column.size, np.bool_)
    is_kept[rows] = False
    index = np.arange(column.size)
    index[rows] = column.size + np.arange(len(rows))
    return stack_columns(column.keep_where(is_kept), items).take(index)
