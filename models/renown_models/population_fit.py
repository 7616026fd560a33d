"""Compute the `Population` of a newly fitted model by scoring the workers of its log."""

import numpy as np
import polars as pl

from renown_models.arrays import Floats, Ints, compute_offsets
from renown_models.fold import States
from renown_models.history import History
from renown_models.model import DECIMALS, Model
from renown_models.names import NO_NAME
from renown_models.population import PERCENTS, Name, Population, build_name_questions
from renown_models.tasks import Tasks

# A name gets its own percentiles if it has MIN_WORKERS and is among the MAX_NAMES most frequent.
MIN_WORKERS = 30
MAX_NAMES = 1_000
MIN_AMOUNTS = 30  # for a category to have its own usual amount
# Approximate limits, above which the log is sampled.
MAX_WORKERS = 100_000
MAX_TASKS = 1_000_000


def fit_population(model: Model, history: History) -> Population:
    """Return the distribution of `model`'s scores in `history`, overall and for each name."""
    names = _collect_names(history)
    sample = _sample_workers(history)
    worker, name_index = _find_worker_name_pairs(sample, names)
    worker_counts = np.bincount(name_index, minlength=len(names))
    frequency_order = np.argsort(-worker_counts, kind="stable")
    frequent_names = frequency_order[worker_counts[frequency_order] >= MIN_WORKERS][:MAX_NAMES]
    row_by_name = np.zeros(len(names), np.int64)
    row_by_name[frequent_names] = np.arange(len(frequent_names)) + 1
    sorted_names = tuple(map(list(names).__getitem__, frequency_order.tolist()))

    # Score each worker for row 0, and for the row of each of their names.
    all_workers = np.arange(len(sample.worker_ids))
    row_count = len(frequent_names) + 1
    pair_keys = np.union1d(all_workers * row_count, worker * row_count + row_by_name[name_index])
    worker, row = np.divmod(pair_keys, row_count)
    questions = build_name_questions([[], *([name] for name in sorted_names[: row_count - 1])])
    states = model.fold(sample.tasks, sample.worker_start)
    scores = model.score_pairs(states, questions, compute_offsets(np.bincount(worker)), row)[:, 0]
    priors = model.score(States.create_empty(1), questions)[0, :, 0]
    quantiles = _compute_quantiles(scores, row)
    return Population(
        sorted_names,
        np.bincount(row),
        priors.round(DECIMALS),
        quantiles.round(DECIMALS),
        _compute_usual_amounts(sample.tasks, questions.category),
    )


def _compute_usual_amounts(tasks: Tasks, categories: Ints) -> Floats | None:
    """Return the median amount of `tasks` in each of `categories`, or of all for a rare one."""
    paid = pl.DataFrame({"category": tasks.category, "amount": tasks.amount}).filter(
        tasks.amount > 0
    )
    if paid.is_empty():
        return None
    is_common = (pl.len().over("category") >= MIN_AMOUNTS) & (pl.col("category") != NO_NAME)
    medians = dict(paid.filter(is_common).group_by("category").median().iter_rows())
    overall = paid["amount"].median()
    return np.array([medians.get(code, overall) for code in categories.tolist()])


def _collect_names(history: History) -> dict[Name, int]:
    """Map each name to its code: categories first, then skills, each sorted by code."""
    categories = np.unique(history.tasks.category)
    skills = np.unique(history.tasks.skills)
    names: dict[Name, int] = {
        ("category", history.names[code]): code for code in categories.tolist() if code != NO_NAME
    }
    return names | {("skill", history.names[code]): code for code in skills.tolist()}


def _sample_workers(history: History) -> History:
    step = max(len(history.worker_ids) // MAX_WORKERS, len(history) // MAX_TASKS)
    return history.filter_rows(history.worker % step == 0) if step > 1 else history


def _find_worker_name_pairs(history: History, names: dict[Name, int]) -> tuple[Ints, Ints]:
    """Return the distinct pairs of worker index and index in `names`, as two arrays."""
    tasks = history.tasks
    codes = np.array(list(names.values()), np.int64)
    category_count = sum(kind == "category" for kind, _ in names)
    has_category = tasks.category != NO_NAME
    worker_indices = (
        history.worker[has_category],
        history.worker.repeat(np.diff(tasks.skill_start)),
    )
    name_indices = (
        codes[:category_count].searchsorted(tasks.category[has_category]),
        codes[category_count:].searchsorted(tasks.skills) + category_count,
    )
    width = max(len(names), 1)
    return np.divmod(
        np.unique(np.concatenate(worker_indices) * width + np.concatenate(name_indices)), width
    )


def _compute_quantiles(scores: Floats, row: Ints) -> Floats:
    scores_by_row = np.split(scores[row.argsort(kind="stable")], np.bincount(row).cumsum()[:-1])
    return np.array([np.percentile(row_scores, PERCENTS) for row_scores in scores_by_row])
