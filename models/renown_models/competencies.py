"""Competency keys, and the table of competencies that a report may list."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Floats, Ints
from renown_models.compiled import inlined
from renown_models.names import NO_NAME
from renown_models.tasks import Tasks

# Kinds of competency. Stored states and model files hold these values. The code of a category or
# a skill is its `hash_name`, and that of a latent competency is its index in `Model.competencies`.
CATEGORY, SKILL, LATENT = range(3)
_KIND_BITS = 2

# A report lists a competency whose score has moved this far, on [0, 1], since it was last listed.
# It is just under a hundredth, so that the rounding of stored scores cannot hide such a move.
LISTING_THRESHOLD = 0.0099


class CompetencyTable(NamedTuple):
    """Workers' competencies. Answer `a` of a program may list the rows `first[a]:end[a]`.

    `listed_score` is the score on [0, 1] with which each was last listed, or NaN if it never was.
    Running a program updates it. An answer with `is_complete` lists all of its rows.
    """

    key: Ints
    listed_score: Floats
    first: Ints
    end: Ints
    is_complete: Flags

    @staticmethod
    def create_empty() -> CompetencyTable:
        no_rows = np.empty(0, np.int64)
        return CompetencyTable(no_rows, np.empty(0), no_rows, no_rows, np.empty(0, np.bool_))


@inlined
def make_key[Code: (int, Ints)](kind: int, code: Code) -> Code:
    """Pack a competency's `kind` and `code` into one integer key."""
    return code << _KIND_BITS | kind


@inlined
def get_kind[Key: (int, Ints)](key: Key) -> Key:
    """Return the kind in `key`: CATEGORY, SKILL or LATENT."""
    return key & (1 << _KIND_BITS) - 1


@inlined
def get_code(key: int) -> int:
    """Return the code in `key`."""
    return key >> _KIND_BITS


@inlined
def count_task_competencies(tasks: Tasks, row: int) -> int:
    """Return the number of skills of the task at `row`, plus one if it has a category."""
    skill_count = tasks.skill_start[row + 1] - tasks.skill_start[row]
    return int(skill_count + (tasks.category[row] != NO_NAME))


@inlined
def get_task_competency(tasks: Tasks, row: int, index: int) -> int:
    """Return the key of competency `index` of a task. The category, if it has one, is first."""
    skill_index = index - int(tasks.category[row] != NO_NAME)
    if skill_index < 0:
        return make_key(CATEGORY, int(tasks.category[row]))
    return make_key(SKILL, int(tasks.skills[tasks.skill_start[row] + skill_index]))


@inlined
def get_task_share(tasks: Tasks, row: int, index: int) -> float:
    """Return the share of competency `index` in a task. A category that has skills gets half."""
    count = count_task_competencies(tasks, row)
    if tasks.category[row] == NO_NAME or count == 1:
        return 1.0 / count
    return 0.5 if index == 0 else 0.5 / (count - 1)


@inlined
def has_competency(tasks: Tasks, row: int, key: int) -> bool:
    """Return whether `key` is the category or a skill of a task. A negative `row` has none."""
    for index in range(count_task_competencies(tasks, row) if row >= 0 else 0):
        if get_task_competency(tasks, row, index) == key:
            return True
    return False
