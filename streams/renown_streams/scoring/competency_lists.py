"""Each worker's competencies by name, with the score that a change last listed for each.

A head stores this list, so that a change can name every competency that has moved without reading
the ledger. It is the epoch of the worker's last change (4 bytes), then for each competency the
listed score (2 bytes), the kind (1), the length of the name (1) and the name. The name of a latent
competency is its index, as one byte. An empty list is unknown, and is rebuilt from the ledger.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Bytes, Flags, Floats, Ints
from renown_models.competencies import CATEGORY, LATENT, SKILL, CompetencyTable, get_kind, make_key
from renown_models.compiled import inlined, kernel
from renown_models.fold import STEP
from renown_models.names import hash_name
from renown_models.tasks import Tasks
from renown_streams.events.entries import split_skill_lists
from renown_streams.events.output_limits import MAX_LISTED_BYTES, MAX_LISTED_COMPETENCIES
from renown_streams.ledger.versions import CAUSE_COMPLETED, ResolvedVersions
from renown_streams.native.byte_column import ByteColumn
from renown_streams.native.intrinsics import copy_bytes
from renown_streams.native.json_writer import BACKSLASH, QUOTE
from renown_streams.scoring.update_plan import UpdatePlan

# In a change, a competency takes its name and at most this many bytes more.
JSON_BYTES_PER_COMPETENCY = 32

_HEADER = np.dtype([("epoch", "<u4")])
_HEADER_SIZE = _HEADER.itemsize
_PREFIX_SIZE = 4  # of an entry, before its name
_SCORE_STEPS = 65_534
_NEVER_LISTED = 65_535
_INDEXES = np.arange(256, dtype=np.uint8)


class CompetencyLists(NamedTuple):
    """The lists of a batch's workers. `names` and `table` have a row for each competency."""

    packed: ByteColumn
    names: ByteColumn
    table: CompetencyTable

    def pack(self) -> ByteColumn:
        """Return each worker's list for their head, with the table's listed scores."""
        _store_listed_scores(self.names, self.table.listed_score)
        return self.packed


class _Sources(NamedTuple):
    """Worker w has the list `stored[w]`, and adds the names of `rows[start[w]:start[w + 1]]`."""

    stored: ByteColumn
    is_active: Flags
    latent_count: int
    rows: Ints
    start: Ints
    is_rated: Flags
    tasks: Tasks
    categories: ByteColumn
    skills: ByteColumn


class _Output(NamedTuple):
    data: Bytes
    list_start: Ints
    row_start: Ints
    name_first: Ints
    name_end: Ints
    key: Ints
    listed_score: Floats


def build_competency_lists(
    stored: ByteColumn,
    versions: ResolvedVersions,
    plan: UpdatePlan,
    tasks: Tasks,
    is_loaded: Flags,
    latent_count: int,
    epoch: int,
) -> CompetencyLists:
    """Extend the `stored` lists with the names in `versions`, and select each change's candidates.

    `plan` has the published changes, `tasks` is the model input, `is_loaded` marks the workers
    whose whole ledger is in `versions`, and the model has `latent_count` latent competencies.

    A worker's last change lists every competency after a correction or a rebuild, if their list
    was unknown, or if it is from an earlier `epoch`, whose last changes the store may have lost.
    Voided and superseded tasks keep their names, since a consumer may hold a score for them.
    """
    entries = versions.entries
    answer = plan.change_answer
    changes = versions.changes[: len(answer)]  # all of them, or none if they are not published
    worker = changes["worker"]
    has_changes = np.bincount(worker, minlength=stored.size) > 0
    is_active = has_changes | (stored.lengths > 0)
    skills = split_skill_lists(entries.skills)[1]
    sources = _Sources(
        stored,
        is_active,
        latent_count,
        versions.order,
        versions.start,
        versions.find_rated_rows(),
        tasks,
        entries.category,
        skills,
    )
    output = _allocate_output(sources)
    _fill_lists(sources, output)
    packed = ByteColumn(output.data, output.list_start[:-1], output.list_start[1:])
    header_bytes = packed.first[has_changes, None] + np.arange(_HEADER_SIZE)
    packed.data[header_bytes] = np.array([epoch], _HEADER).view(np.uint8)

    # A new worker's first changes list all of their competencies in any case.
    is_other_epoch = stored.to_records(_HEADER)["epoch"] != epoch
    needs_all = is_other_epoch & (is_loaded | (stored.lengths > 0))
    needs_all[worker[changes["cause"] != CAUSE_COMPLETED]] = True
    is_last = np.diff(worker, append=-1) != 0
    answer_count = np.count_nonzero(plan.program.action != STEP)
    first, end = np.zeros((2, answer_count), np.int64)
    is_complete = np.zeros(answer_count, np.bool_)
    first[answer] = output.row_start[worker]
    end[answer] = output.row_start[worker + 1]
    is_complete[answer] = is_last & needs_all[worker]
    rows = slice(output.row_start[-1])
    table = CompetencyTable(output.key[rows], output.listed_score[rows], first, end, is_complete)
    names = ByteColumn(output.data, output.name_first[rows], output.name_end[rows])
    return CompetencyLists(packed, names, table)


def _allocate_output(sources: _Sources) -> _Output:
    worker_count = sources.stored.size
    stored_bytes = sources.stored.lengths.sum()
    latent_rows = worker_count * sources.latent_count
    new_rows = sources.categories.size + sources.skills.size + latent_rows
    name_bytes = sources.categories.lengths.sum() + sources.skills.lengths.sum() + latent_rows
    byte_count = stored_bytes + _HEADER_SIZE * worker_count + _PREFIX_SIZE * new_rows + name_bytes
    row_count = stored_bytes // _PREFIX_SIZE + new_rows
    list_start, row_start = np.zeros((2, worker_count + 1), np.int64)
    name_first, name_end, key = np.empty((3, row_count), np.int64)
    data = np.empty(byte_count, np.uint8)
    listed_score = np.empty(row_count)
    return _Output(data, list_start, row_start, name_first, name_end, key, listed_score)


@kernel
def _fill_lists(sources: _Sources, output: _Output) -> None:
    tasks, categories, skills = sources.tasks, sources.categories, sources.skills
    for worker in range(len(sources.is_active)):
        output.list_start[worker + 1] = output.list_start[worker]
        output.row_start[worker + 1] = output.row_start[worker]
        if not sources.is_active[worker]:
            continue
        json_size = _copy_stored_list(sources.stored, worker, output)
        for index in range(sources.latent_count):
            key = make_key(LATENT, index)
            json_size = _add_competency(output, worker, key, _INDEXES[index : index + 1], json_size)
        for row in sources.rows[sources.start[worker] : sources.start[worker + 1]]:
            if not sources.is_rated[row]:
                continue
            name = categories.data[categories.first[row] : categories.end[row]]
            if len(name):
                key = make_key(CATEGORY, tasks.category[row])
                json_size = _add_competency(output, worker, key, name, json_size)
            for skill in range(tasks.skill_start[row], tasks.skill_start[row + 1]):
                name = skills.data[skills.first[skill] : skills.end[skill]]
                key = make_key(SKILL, tasks.skills[skill])
                json_size = _add_competency(output, worker, key, name, json_size)


@inlined
def _copy_stored_list(stored: ByteColumn, worker: int, output: _Output) -> int:
    """Copy and index the worker's stored list. Return a bound on the size of its JSON."""
    start = output.list_start[worker]
    length = stored.end[worker] - stored.first[worker]
    copy_bytes(output.data, start, stored.data, stored.first[worker], length)
    offset = start + _HEADER_SIZE
    row = output.row_start[worker]
    json_size = 0
    while offset < start + length:
        score_low, score_high, kind, name_length = output.data[offset : offset + _PREFIX_SIZE]
        output.name_first[row] = offset + _PREFIX_SIZE
        offset += _PREFIX_SIZE + name_length
        output.name_end[row] = offset
        name = output.data[output.name_first[row] : offset]
        code = int(np.int64(name[0])) if kind == LATENT else hash_name(name)
        output.key[row] = make_key(kind, code)
        steps = score_low + 256 * score_high
        output.listed_score[row] = np.nan if steps == _NEVER_LISTED else steps / _SCORE_STEPS
        json_size += _measure_json(name)
        row += 1
    output.list_start[worker + 1] = offset
    output.row_start[worker + 1] = row
    return json_size


@inlined
def _add_competency(output: _Output, worker: int, key: int, name: Bytes, json_size: int) -> int:
    """Append a competency unless the list has it or is full. Return the new `json_size`."""
    first_row, row = output.row_start[worker], output.row_start[worker + 1]
    for listed_key in output.key[first_row:row]:
        if listed_key == key:
            return json_size
    new_json_size = json_size + _measure_json(name)
    if row - first_row == MAX_LISTED_COMPETENCIES or new_json_size > MAX_LISTED_BYTES:
        return json_size
    name_first = output.list_start[worker + 1] + _PREFIX_SIZE
    output.data[name_first - 2] = get_kind(key)
    output.data[name_first - 1] = len(name)
    copy_bytes(output.data, name_first, name, 0, len(name))
    output.key[row] = key
    output.listed_score[row] = np.nan
    output.name_first[row] = name_first
    output.name_end[row] = output.list_start[worker + 1] = name_first + len(name)
    output.row_start[worker + 1] += 1
    return new_json_size


@inlined
def _measure_json(name: Bytes) -> int:
    size = JSON_BYTES_PER_COMPETENCY + len(name)
    for byte in name:
        size += 5 * ((byte < 0x20) | (byte == QUOTE) | (byte == BACKSLASH))
    return size


@kernel
def _store_listed_scores(names: ByteColumn, listed_scores: Floats) -> None:
    for row in range(len(listed_scores)):
        score = listed_scores[row]
        steps = _NEVER_LISTED if np.isnan(score) else int(score * _SCORE_STEPS + 0.5)
        names.data[names.first[row] - _PREFIX_SIZE] = steps & 255
        names.data[names.first[row] - _PREFIX_SIZE + 1] = steps >> 8
