"""Detection of employers whose ratings deviate from others' ratings of the same workers."""

import polars as pl
from scipy import special, stats

MIN_WORKERS, MIN_OTHER_EMPLOYERS = 3, 2
MIN_GAP = 0.25  # as a fraction of the rating scale
FALSE_DISCOVERY_RATE = 0.01

_NEIGHBOUR_COUNT = 10  # other employers, on each side in time
_STRATUM_COUNT = 10


def find_outliers(tasks: pl.DataFrame, min_gap: float = MIN_GAP) -> pl.DataFrame:
    """Return a row for each outlying employer in `tasks`, by ascending p-value.

    `workers` counts the employer's workers whom others also rated, `rating` is the employer's mean
    over those, and `others` the other employers' mean. The two must differ by `min_gap`. `chance`
    is the p-value of the gap.
    """
    pairs = _aggregate_pairs(tasks)
    one_sided_tests = [_run_one_sided_test(pairs, sign) for sign in (-1, 1)]
    tested = pl.concat(one_sided_tests).filter(pl.col("workers") >= MIN_WORKERS)
    is_significant = (
        stats.false_discovery_control(tested["chance"].to_numpy()) <= FALSE_DISCOVERY_RATE
    )
    gap = pl.col("sign") * (pl.col("rating") - pl.col("others"))
    return tested.filter(is_significant, gap >= min_gap).drop("sign").sort("chance", "employer_id")


def _aggregate_pairs(tasks: pl.DataFrame) -> pl.DataFrame:
    """Return a row per worker and employer, with the mean of the employers nearest in time."""
    rating = pl.col("rating")

    def sum_neighbours(values: pl.Expr) -> pl.Expr:
        total = values.rolling_sum(2 * _NEIGHBOUR_COUNT + 1, min_samples=1, center=True)
        return (total - values).over("worker_id")

    count = sum_neighbours(rating.is_not_null().cast(pl.Float64))
    total = sum_neighbours(rating)
    expected = pl.col("expected").round(9)
    return (
        tasks.group_by("worker_id", "employer_id")
        .agg(rating.mean().round(9), pl.col("day").max())
        .sort("worker_id", "day", "employer_id")
        .with_columns(
            count=count, others=total / count, expected=(total + rating.mean()) / (count + 1)
        )
        .filter(pl.col("count") >= MIN_OTHER_EMPLOYERS)
        .with_columns(
            stratum=(expected.rank("min").cast(pl.Int64) - 1) * _STRATUM_COUNT // pl.len()
        )
    )


def _run_one_sided_test(pairs: pl.DataFrame, sign: int) -> pl.DataFrame:
    """Apply Lancaster's form of Fisher's method, which allows for ratings that are mostly ties.

    A pair's surprisal is -log of its mid-p-value within its stratum of similarly rated workers. An
    employer's sum is compared with a gamma distribution that has the strata's mean and variance.
    `sign` is 1 to test for high ratings, and -1 for low ones.
    """
    rank = (sign * pl.col("rating")).rank("average", descending=True)
    surprisal = pl.col("surprisal")
    sums = (
        pairs.with_columns(surprisal=-((rank - 0.5) / pl.len()).log().over("stratum"))
        .with_columns(
            null_mean=surprisal.mean().over("stratum"),
            null_variance=surprisal.var(0).over("stratum"),
        )
        .group_by("employer_id", maintain_order=True)
        .agg(
            pl.col("rating", "others").mean(),
            pl.col("surprisal", "null_mean", "null_variance").sum(),
            workers=pl.len(),
        )
    )
    total, mean, variance = sums["surprisal", "null_mean", "null_variance"].to_numpy().T
    rate = mean / variance.clip(1e-9)
    p_value = special.gammaincc(mean * rate, total * rate)
    return sums.drop("surprisal", "null_mean", "null_variance").with_columns(
        chance=p_value, sign=pl.lit(sign)
    )
