"""One worker's tasks, and their counterfactual scores with tasks removed or added."""

import numpy as np

from renown_models.arrays import Flags, Floats, Ints, compute_offsets
from renown_models.fold import NO_TASK, States
from renown_models.model import DECIMALS, Model
from renown_models.names import NO_NAME
from renown_models.tasks import Tasks
from renown_streams.queries.limits import MAX_RANKED_TASKS

NO_ROWS = np.empty(0, np.int64)
_INITIAL_STATE = States.create_empty(1)
_ROWS_PER_CHECKPOINT = 32


class TaskHistory:
    """A worker's counted `tasks` in time order, scored by `model` for `query`, a single task.

    An estimate is a row of score, low and high. `state` and `estimate` follow from all the tasks.
    """

    def __init__(self, model: Model, tasks: Tasks, query: Tasks) -> None:
        self.model = model
        self.tasks = tasks
        self.query = query
        self.rows = np.arange(len(tasks.day))
        self.state = model.fold(tasks, np.array([0, len(self.rows)]))
        self.estimate = self.estimate_after([NO_ROWS], self.state)[0]

    @property
    def has_query_names(self) -> bool:
        return bool(self.query.category[0] or len(self.query.skills))

    def drop_private_ratings(self) -> TaskHistory:
        """Return the history of the tasks with a public rating, without private ratings."""
        tasks = self.tasks.take(np.flatnonzero(~np.isnan(self.tasks.rating)))
        tasks = tasks._replace(private_rating=np.full(len(tasks.day), np.nan))
        return TaskHistory(self.model, tasks, self.query)

    def find_matching_tasks(self) -> Flags:
        """Return which tasks are in the query's category or have any of its skills."""
        tasks = self.tasks
        is_matching: Flags = tasks.category == self.query.category[0]
        is_matching &= tasks.category != NO_NAME
        skill_rows = self.rows.repeat(np.diff(tasks.skill_start))
        is_matching[skill_rows[np.isin(tasks.skills, self.query.skills)]] = True
        return is_matching

    def count_matching_tasks(self) -> int:
        """Return how many tasks match the query. If it has no category or skills, all do."""
        return int(self.find_matching_tasks().sum()) if self.has_query_names else len(self.rows)

    def compute_trajectory(self) -> Floats:
        """Return the estimate before any task and just after each, with no idle time."""
        undated_query = self.query._replace(day=np.array([np.nan]))
        worker_start = np.array([0, len(self.rows)])
        last_rows = np.append(NO_TASK, self.rows)
        estimates = self.model.score_after_rows(self.tasks, worker_start, last_rows, undated_query)
        return estimates.round(DECIMALS)

    def estimate_after(
        self,
        row_lists: list[Ints],
        state: States = _INITIAL_STATE,
        query: Tasks | None = None,
        tasks: Tasks | None = None,
    ) -> Floats:
        """Return, for each of `row_lists`, the estimate after folding those rows onto `state`.

        `query` and `tasks` default to the history's.
        """
        start = compute_offsets(np.array([len(rows) for rows in row_lists], np.int64))
        count = len(row_lists)
        copies = States(np.arange(count + 1) * state.start[1], np.tile(state.values, count))
        states = self.model.fold(tasks or self.tasks, start, copies, np.concatenate(row_lists))
        return self.model.score(states, query or self.query)[:, 0].round(DECIMALS)

    def score_without_each(self, rows: Ints) -> Floats:
        """Return the leave-one-out score for each of `rows`. Each refolds all later tasks."""
        scores = np.empty(len(rows))
        order = rows.argsort()
        state = _INITIAL_STATE
        folded_count = 0
        for start in range(0, len(rows), _ROWS_PER_CHECKPOINT):
            indices = order[start : start + _ROWS_PER_CHECKPOINT]
            first_row = rows[indices[0]]
            prefix = self.rows[folded_count:first_row]
            state = self.model.fold(self.tasks, np.array([0, len(prefix)]), state, prefix)
            folded_count = first_row
            suffix = self.rows[first_row:]
            row_lists = [suffix[suffix != row] for row in rows[indices]]
            scores[indices] = self.estimate_after(row_lists, state)[:, 0]
        return scores

    def compare_ratings(self, rows: Ints, score: float) -> Floats:
        """Return the sign of the public rating minus `score` for `rows`, or NaN if it has none."""
        signs: Floats = np.sign(self.model.scale.from_unit(self.tasks.rating[rows]) - score)
        return signs

    def rank_by_cost(self) -> tuple[Ints, Floats]:
        """Return the latest MAX_RANKED_TASKS rows, costliest first, and what voiding each adds."""
        rows = self.rows[::-1][:MAX_RANKED_TASKS]
        costs = self.score_without_each(rows) - self.estimate[0]
        order = np.argsort(-costs, kind="stable")
        return rows[order], costs[order]

    def estimate_next(self, ratings: Floats) -> Floats:
        """Return the estimate after one more task, for each of the public `ratings`.

        The task is like the query, from a new employer, on the query's or the last task's day.
        """
        last_day = self.tasks.day[-1] if len(self.rows) else 0.0
        next_tasks = self.query.take(np.zeros(len(ratings), np.int64))
        next_tasks = next_tasks._replace(
            day=np.where(np.isnan(next_tasks.day), last_day, next_tasks.day),
            rating=self.model.scale.to_unit(ratings),
        )
        row_lists = list(np.arange(len(ratings))[:, None])
        return self.estimate_after(row_lists, self.state, tasks=next_tasks)


def round_score(value: float) -> float:
    """Round `value` to the precision of published scores, with no negative zero."""
    return round(float(value), DECIMALS) + 0.0


def compute_average(ratings: Floats) -> float | None:
    """Return the mean of the `ratings` that are not NaN, or None if there are none."""
    public_ratings = ratings[~np.isnan(ratings)]
    return round_score(public_ratings.mean()) if len(public_ratings) else None
