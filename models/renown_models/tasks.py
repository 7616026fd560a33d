"""The input of a model: tasks in columnar form."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from renown_models.arrays import (
    Blobs,
    Bytes,
    Flags,
    Floats,
    Ints,
    compute_offsets,
    select_ragged_rows,
)
from renown_models.names import NO_NAME, hash_names

MICROSECONDS_PER_DAY = 86_400_000_000


class Tasks(NamedTuple):
    """Rated tasks, or questions about future tasks. A missing number is NaN, a name NO_NAME.

    `day` counts days since 1970. In a question, NaN means the time of the worker's latest task.
    `rating` and `private_rating` are on [0, 1], and a task has either or both. A task's skills are
    distinct and sorted by name. `text` is UTF-8. `currency` is that of `amount` and `hourly_rate`,
    unless a policy has converted them. `weight`, in (0, 1], and `is_imputed` come from a policy.
    """

    day: Floats
    rating: Floats
    employer: Ints
    category: Ints
    skill_start: Ints
    skills: Ints
    amount: Floats
    hours: Floats
    hourly_rate: Floats
    text_start: Ints
    text: Bytes
    private_rating: Floats
    hiring_rate: Floats
    currency: Ints
    weight: Floats
    is_imputed: Flags

    def take(self, rows: Ints) -> Tasks:
        """Return the tasks at the indices `rows`."""
        skill_start, skill_indices = select_ragged_rows(self.skill_start, rows)
        text_start, text_indices = select_ragged_rows(self.text_start, rows)
        return Tasks(
            self.day[rows],
            self.rating[rows],
            self.employer[rows],
            self.category[rows],
            skill_start,
            self.skills[skill_indices],
            self.amount[rows],
            self.hours[rows],
            self.hourly_rate[rows],
            text_start,
            self.text[text_indices],
            self.private_rating[rows],
            self.hiring_rate[rows],
            self.currency[rows],
            self.weight[rows],
            self.is_imputed[rows],
        )

    def mask_other_currencies(self, currency: str) -> Tasks:
        """Return the tasks without the amounts and hourly rates that name another `currency`."""
        is_known = (self.currency == NO_NAME) | (self.currency == hash_names([currency])[0])
        return self.scale_amounts(np.where(is_known, 1.0, np.nan))

    def scale_amounts(self, factor: float | Floats) -> Tasks:
        """Return the tasks with each amount and hourly rate multiplied by `factor`."""
        return self._replace(amount=self.amount * factor, hourly_rate=self.hourly_rate * factor)

    def mask_outcomes(self, keep_text: bool) -> Tasks:
        """Return the tasks without the fields that are known only on completion.

        The text is removed too, unless `keep_text` is true.
        """
        missing = np.full(len(self.day), np.nan)
        masked = self._replace(
            rating=missing, private_rating=missing, amount=missing, hours=missing
        )
        empty_text = Blobs.create_empty(len(self.day))
        if keep_text:
            return masked
        return masked._replace(text_start=empty_text.start, text=empty_text.data)


def build_questions(
    categories: Sequence[str], skill_sets: Sequence[Sequence[str]], day: float = np.nan
) -> Tasks:
    """Return a hypothetical task with a new employer on `day`, for each category and skill set.

    `categories` and `skill_sets` have the same length. An empty category means any.
    """
    count = len(categories)
    sorted_skill_sets = [sorted(set(skills)) for skills in skill_sets]
    missing = np.full(count, np.nan)
    return Tasks(
        np.full(count, day, np.float64),
        missing,
        np.zeros(count, np.int64),
        hash_names(categories),
        compute_offsets(np.array([len(skills) for skills in sorted_skill_sets], np.int64)),
        hash_names(list(chain.from_iterable(sorted_skill_sets))),
        missing,
        missing,
        missing,
        *Blobs.create_empty(count),
        missing,
        missing,
        np.zeros(count, np.int64),
        np.ones(count),
        np.zeros(count, np.bool_),
    )
