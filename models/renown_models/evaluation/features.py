"""Features of a worker's history at the time of a query.

Each feature is a cumulative statistic over a career, read at the query's last known task.
Subtracting later ratings from a total instead would leak them through rounding error.
"""

import numpy as np
import polars as pl

from renown_models.arrays import Floats, Ints
from renown_models.evaluation.queries import NO_TASK, Queries
from renown_models.history import History
from renown_models.names import NO_NAME

_SMOOTHING_FACTORS = (0.5, 0.2, 0.05)
_RATING = pl.col("rating")
_COUNT = pl.int_range(1, pl.len() + 1)
_MEAN = _RATING.cum_sum() / _COUNT


def compute_history_features(history: History, queries: Queries) -> pl.DataFrame:
    """Return counts, means, last ratings, gap, tenure and employer statistics for `queries`."""
    tasks = history.tasks
    query_tasks = queries.tasks
    category_count = _COUNT.over("worker", "category")
    # The entropy of counts c that sum to n is log n - sum(c log c) / n.
    entropy_increment = (
        category_count * category_count.log()
        - (category_count - 1) * (category_count - 1).clip(1).log()
    )
    features = _evaluate_at_last_task(
        _build_frame(history).with_columns(growth=entropy_increment, hourly_rate=tasks.hourly_rate),
        queries,
        tasks=_COUNT,
        mean=_MEAN,
        **{f"moving_{rate}": _RATING.ewm_mean(alpha=rate) for rate in _SMOOTHING_FACTORS},
        last=_RATING,
        last_but_one=_RATING.shift(),
        gap=pl.col("day"),
        tenure=pl.col("day").first(),
        hourly_rate=pl.col("hourly_rate").fill_nan(None).forward_fill(),
        entropy=(_COUNT.log() - pl.col("growth").cum_sum() / _COUNT).round(9),
    )
    in_category = aggregate_by_code(
        history, tasks.category, queries.last_rows, query_tasks.category
    )
    employers = np.where(query_tasks.employer == NO_NAME, -1, query_tasks.employer)
    with_employer = aggregate_by_code(history, tasks.employer, queries.last_rows, employers)
    return features.with_columns(
        pl.col("tasks").fill_null(0),
        *((pl.lit(query_tasks.day) - pl.col(name)).alias(name) for name in ("gap", "tenure")),
        hourly_rate=pl.lit(query_tasks.hourly_rate).fill_nan(None).fill_null(pl.col("hourly_rate")),
        category_tasks=in_category["tasks"],
        category_mean=in_category["mean"],
        employer_tasks=with_employer["tasks"],
        employer_mean=with_employer["mean"],
    ).cast(pl.Float64)


def compute_sub_score_means(history: History, queries: Queries) -> pl.DataFrame:
    """Return each sub-score's running mean on [0, 1] at `queries` (second paper, equation 35)."""
    assert history.sub_scores is not None
    scale = history.scale
    sub_scores = history.sub_scores
    sub_scores = sub_scores.rename({name: f"part_{i}" for i, name in enumerate(sub_scores.columns)})
    unit_scores = {
        name: (pl.col(name) - scale.lowest) / (scale.highest - scale.lowest)
        for name in sub_scores.columns
    }
    means = {
        name: (unit_score.cum_sum() / unit_score.cum_count()).forward_fill()
        for name, unit_score in unit_scores.items()
    }
    return _evaluate_at_last_task(_build_frame(history).hstack(sub_scores), queries, **means)


def compute_running_mean(history: History, queries: Queries, default: float) -> Floats:
    """Return the worker's mean rating at each of `queries`, or `default` with no history."""
    return _fill_nulls(_evaluate_at_last_task(_build_frame(history), queries, mean=_MEAN), default)


def compute_moving_average(
    history: History, queries: Queries, rate: float, default: float
) -> Floats:
    """Return the exponential moving average, with smoothing factor `rate`, or else `default`."""
    return _fill_nulls(
        _evaluate_at_last_task(_build_frame(history), queries, mean=_RATING.ewm_mean(alpha=rate)),
        default,
    )


def count_known_tasks(history: History, queries: Queries) -> Ints:
    """Return the number of the worker's tasks in `history` before each of `queries`."""
    return np.append(history.earlier_task_counts + 1, 0)[queries.last_rows]


def sum_known_hours(history: History, queries: Queries) -> Floats:
    """Return the worker's total hours in `history` before each of `queries`."""
    frame = _build_frame(history).with_columns(hours=np.nan_to_num(history.tasks.hours))
    return _fill_nulls(_evaluate_at_last_task(frame, queries, hours=pl.col("hours").cum_sum()), 0)


def count_known_skills(history: History, queries: Queries) -> Floats:
    """Return how many of the skills of each of `queries` the worker has used before."""
    tasks = history.tasks
    query_tasks = queries.tasks
    row = np.arange(len(history)).repeat(np.diff(tasks.skill_start))
    query_index = np.arange(len(queries.last_rows)).repeat(np.diff(query_tasks.skill_start))
    use_counts = aggregate_by_code(
        history, tasks.skills, queries.last_rows[query_index], query_tasks.skills, row
    )["tasks"]
    return np.bincount(query_index, use_counts.to_numpy() > 0, len(queries.last_rows)).astype(
        np.float64
    )


def aggregate_by_code(
    history: History, codes: Ints, last_rows: Ints, query_codes: Ints, rows: Ints | None = None
) -> pl.DataFrame:
    """Return `tasks` and `mean` rating for each of `query_codes`, in careers up to `last_rows`.

    `codes` has one element per row of `history`, or per element of `rows` if that is passed.
    """
    rows = np.arange(len(history)) if rows is None else rows
    worker = history.worker
    keys = ["worker", "code"]
    columns = {
        "row": rows,
        "worker": worker[rows],
        "code": codes,
        "rating": history.tasks.rating[rows],
    }
    cumulative = pl.DataFrame(columns).with_columns(tasks=_COUNT.over(keys), mean=_MEAN.over(keys))
    return (
        pl.DataFrame(
            {"row": last_rows, "worker": np.append(worker, -1)[last_rows], "code": query_codes}
        )
        .with_row_index()
        .sort("row")
        .join_asof(cumulative, on="row", by=keys, check_sortedness=False)
        .sort("index")
        .select(pl.col("tasks").fill_null(0), "mean")
    )


def aggregate_by_category(
    history: History, categories: Ints, last_rows: Ints
) -> tuple[Floats, Floats]:
    """Return the worker's mean rating and count in `categories`, up to each of `last_rows`."""
    keys = ("worker", "category")
    cumulative = (
        _build_frame(history).select(mean=_MEAN.over(keys), count=_COUNT.over(keys)).to_numpy()
    )
    statistics = np.zeros((2, len(last_rows), len(categories)))
    worker = history.worker
    for column, category in enumerate(categories):
        rows = np.flatnonzero(history.tasks.category == category)
        if len(rows):
            latest = rows[rows.searchsorted(last_rows, "right") - 1]
            is_same_career = (latest <= last_rows) & (worker[latest] == worker[last_rows])
            statistics[:, is_same_career, column] = cumulative[latest[is_same_career]].T
    return statistics[0], statistics[1]


def get_most_frequent(codes: Ints, max_count: int) -> Ints:
    """Return the `max_count` most frequent of `codes`, sorted by code."""
    distinct, counts = np.unique(codes[codes != NO_NAME], return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:max_count]])


def find_indices(table: Ints, codes: Ints) -> Ints:
    """Return the index of each of `codes` in the sorted `table`, or `len(table)` if absent."""
    return np.where(np.isin(codes, table), table.searchsorted(codes), len(table))


def _evaluate_at_last_task(
    frame: pl.DataFrame, queries: Queries, /, **expressions: pl.Expr
) -> pl.DataFrame:
    """Evaluate cumulative `expressions` at each query's last task. Null if it has none."""
    last_rows = pl.Series(queries.last_rows).replace(NO_TASK, None)
    cumulative = frame.select(
        **{name: expression.over("worker") for name, expression in expressions.items()}
    )
    return cumulative.select(pl.all().gather(last_rows))


def _fill_nulls(frame: pl.DataFrame, default: float) -> Floats:
    return frame.to_series().fill_null(default).to_numpy(writable=True)


def _build_frame(history: History) -> pl.DataFrame:
    fields = {name: getattr(history.tasks, name) for name in ("category", "day", "rating")}
    return pl.DataFrame(fields | {"worker": history.worker})
