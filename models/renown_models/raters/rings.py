"""Detection of rings: single-worker accounts with extreme ratings on a burst of small jobs."""

import numpy as np
import polars as pl
from scipy import special

from renown_models.arrays import Flags, Floats

MAX_BURST_DAYS = 30
FALSE_ALARM_RATE = 0.01  # Bonferroni bound per window size, over the whole market

_WINDOW_SIZES = (3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 64)
_SMALL_QUANTILE = 0.25
_HIGH_QUANTILE = 0.75
_LOW_RATING_MARGIN = 0.25
_PERIOD_COUNT = 10
_PRIOR_EMPLOYER_COUNT = 10


def find_rings(tasks: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each ring in `tasks`, by ascending p-value.

    The columns are `worker_id`, `employer_ids` and `chance`, the p-value of the densest window of
    suspect accounts among the worker's new employers.
    """
    amount, rating = pl.col("amount"), pl.col("rating")
    is_small = amount <= amount.quantile(_SMALL_QUANTILE).over("category")
    pairs = (
        tasks.with_columns(small=is_small.fill_null(True))
        .group_by("worker_id", "employer_id")
        .agg(pl.col("day").min(), rating.mean().round(9), pl.col("small").all())
        .with_columns(alone=pl.len().over("employer_id") == 1)
        .sort("worker_id", "day", "employer_id")
    )
    directions = (
        rating >= rating.quantile(_HIGH_QUANTILE),
        rating <= rating.mean() - _LOW_RATING_MARGIN,
    )
    bursts = [
        _find_bursts(pairs.with_columns(suspect=pl.col("small") & pl.col("alone") & direction))
        for direction in directions
    ]
    return pl.concat(bursts).sort("chance", "worker_id")


def _find_bursts(pairs: pl.DataFrame) -> pl.DataFrame:
    """Scan each worker's employers in order of arrival, and merge overlapping flagged windows."""
    suspect = pl.col("suspect")
    worker = "worker_id"
    # Single-worker accounts are more frequent late in a log, so the base rate is per period.
    period = (pl.col("day").rank("min").cast(pl.Int64) - 1) * _PERIOD_COUNT // pl.len()
    suspects = (
        pairs.with_columns(period=period)
        .with_columns(
            position=pl.int_range(pl.len()),
            worker=pl.col(worker).rle_id(),
            base_rate=pl.max_horizontal(suspect.mean(), suspect.mean().over("period")),
            worker_suspects=suspect.sum().over(worker),
            worker_employers=pl.len().over(worker),
        )
        .filter(suspect)
    )
    p_value, joins_next = _scan_windows(suspects)
    group = np.append(0, ~joins_next).cumsum()[:-1]
    return (
        suspects.with_columns(chance=p_value, group=group)
        .filter(pl.col("chance") < 1)
        .group_by("group", worker, maintain_order=True)
        .agg(pl.col("chance").min(), employer_ids=pl.col("employer_id"))
        .drop("group")
    )


def _scan_windows(suspects: pl.DataFrame) -> tuple[Floats, Flags]:
    """Return each suspect's minimum p-value in a flagged window, and if the next one shares it.

    The p-value is 1 outside flagged windows. After a first suspect, the number of suspects among
    the next n - 1 employers is binomial. Its rate is the market's base rate, or the worker's rate
    outside the window if that is higher.
    """
    columns = "worker", "day", "position", "base_rate", "worker_suspects", "worker_employers"
    worker, day, position, base_rate, suspect_counts, employer_counts = (
        suspects.select(columns).cast(pl.Float64).to_numpy().T
    )
    count = len(suspects)
    min_p_value = np.ones(count)
    joins_next = np.zeros(count, bool)
    for size in _WINDOW_SIZES:
        first = np.arange(max(count - size + 1, 0))
        last = first + size - 1
        first = first[(worker[first] == worker[last]) & (day[last] - day[first] <= MAX_BURST_DAYS)]
        window_length = position[first + size - 1] - position[first] + 1
        suspects_outside = suspect_counts[first] - size + _PRIOR_EMPLOYER_COUNT * base_rate[first]
        rate = np.maximum(
            base_rate[first],
            suspects_outside / (employer_counts[first] - window_length + _PRIOR_EMPLOYER_COUNT),
        )
        p_value = special.betainc(size - 1, window_length - size + 1, rate)
        is_flagged = p_value * count <= FALSE_ALARM_RATE
        members = first[is_flagged, None] + np.arange(size)
        np.minimum.at(min_p_value, members, p_value[is_flagged, None])
        joins_next[members[:, :-1]] = True
    return min_p_value, joins_next
