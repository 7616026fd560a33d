"""Feature matrices for the learners: the worker's history, and the task's category and skills."""

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from renown_models.arrays import Floats
from renown_models.evaluation.features import (
    compute_history_features,
    compute_sub_score_means,
    find_indices,
    get_most_frequent,
)
from renown_models.evaluation.queries import Queries
from renown_models.history import History
from renown_models.tasks import Tasks

_MAX_CATEGORIES = 250
_MAX_SKILLS = 10_000
_SKILL_EMBEDDING_SIZE = 10
_PRIOR_TASK_COUNT = 20


class FeatureEncoder:
    """Encodes queries, with categories and a skill embedding fitted on `training_history`.

    With `sub_scores`, the features include the running mean of each sub-score.
    """

    def __init__(self, training_history: History, seed: int, sub_scores: bool) -> None:
        self._sub_scores = sub_scores
        self._categories = get_most_frequent(training_history.tasks.category, _MAX_CATEGORIES)
        self._skills = get_most_frequent(training_history.tasks.skills, _MAX_SKILLS)
        sets = self._build_skill_matrix(training_history.tasks)
        self._axes = randomized_svd(sets, _SKILL_EMBEDDING_SIZE, random_state=seed)[2].T

    def encode_for_trees(self, history: History, queries: Queries) -> Floats:
        """Return the features of `queries`. Column 0 is the category index; NaN is missing."""
        category = find_indices(self._categories, queries.tasks.category)
        return np.column_stack(
            [category, self._compute_features(history, queries), self._embed_skills(queries.tasks)]
        )

    def encode_dense(self, history: History, queries: Queries, training_history: History) -> Floats:
        """Return the features of `queries`, with skewed ones log-scaled and nulls imputed.

        The category is target-encoded on `training_history`.
        """
        market_mean = float(training_history.tasks.rating.mean())
        category_offset = self._compute_category_offsets(training_history, market_mean)[
            find_indices(self._categories, queries.tasks.category)
        ]
        skewed_columns = pl.col("^.*tasks$", "gap", "tenure", "hourly_rate")
        table = (
            self._compute_features(history, queries)
            .fill_nan(None)
            .with_columns(
                skewed_columns.fill_null(0).abs().log1p(),
                pl.col("entropy").fill_null(0),
                is_rehire=pl.col("employer_tasks") > 0,
                # An interaction, so that a linear model can weight the mean by the task count.
                scaled_mean=((pl.col("mean") - market_mean) / (1 + pl.col("tasks"))).fill_null(0),
            )
            .select(pl.all().cast(pl.Float64).fill_null(pl.col("mean")).fill_null(market_mean))
        )
        return np.column_stack([category_offset, table, self._embed_skills(queries.tasks)])

    def _compute_features(self, history: History, queries: Queries) -> pl.DataFrame:
        features = compute_history_features(history, queries)
        return (
            features.hstack(compute_sub_score_means(history, queries))
            if self._sub_scores
            else features
        )

    def _compute_category_offsets(self, training_history: History, market_mean: float) -> Floats:
        index = find_indices(self._categories, training_history.tasks.category)
        size = len(self._categories) + 1
        totals = np.bincount(index, training_history.tasks.rating - market_mean, size)
        return totals / (np.bincount(index, minlength=size) + _PRIOR_TASK_COUNT)

    def _embed_skills(self, tasks: Tasks) -> Floats:
        counts = np.maximum(np.diff(tasks.skill_start), 1)
        vectors: Floats = self._build_skill_matrix(tasks) @ self._axes / counts[:, None]
        return vectors

    def _build_skill_matrix(self, tasks: Tasks) -> sparse.csr_array:
        columns = find_indices(self._skills, tasks.skills)
        cells = (np.ones(len(columns)), columns, tasks.skill_start.copy())
        return sparse.csr_array(cells, shape=(len(tasks.day), len(self._skills) + 1))
