"""Requests for workers' scores at given times, as columns."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Ints
from renown_models.tasks import MICROSECONDS_PER_DAY, Tasks, build_questions
from renown_streams.events.entries import split_skill_lists
from renown_streams.native.byte_column import ByteColumn


class ScoreRequests(NamedTuple):
    """One score request a row. Names are in their stored form, and `at` is in microseconds."""

    worker_id: ByteColumn
    at: Ints
    category: ByteColumn
    skills: ByteColumn

    def take(self, rows: Ints) -> ScoreRequests:
        """Return the requests at `rows`."""
        return ScoreRequests(
            self.worker_id.take(rows),
            self.at[rows],
            self.category.take(rows),
            self.skills.take(rows),
        )

    def to_tasks(self) -> Tasks:
        """Return the requests as unrated tasks for a model."""
        skill_start, skills = split_skill_lists(self.skills)
        empty_tasks = build_questions([""], [[]]).take(np.zeros(len(self.at), np.int64))
        return empty_tasks._replace(
            day=self.at / MICROSECONDS_PER_DAY,
            category=self.category.compute_hashes(),
            skill_start=skill_start,
            skills=skills.compute_hashes(),
        )
