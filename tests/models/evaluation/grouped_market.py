"""A market whose workers belong to groups, with errors that are correlated within a worker."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

_START_MICROSECONDS = int(datetime(2024, 1, 1, tzinfo=UTC).timestamp()) * 10**6
_PERIOD_MICROSECONDS = 700 * 86_400 * 10**6


def simulate_grouped_market(worker_count, seed, price_factor=1.0, late_decline=0.0):
    """Return a log of skewed ratings on 1:5, and each worker's `region` and `team`.

    Both groupings are random. The prices of region "south", a quarter of the workers, are
    multiplied by `price_factor`, and their latent quality falls by `late_decline` at 60% of the
    period. Every worker's quality shifts then, so a worker's held-out errors share a sign.
    """
    rng = np.random.default_rng(seed)
    is_south = rng.random(worker_count) < 0.25
    worker = np.arange(worker_count).repeat(rng.geometric(0.1, worker_count))
    time = rng.random(len(worker))
    shift = rng.normal(0, 0.8, worker_count) - late_decline * is_south
    quality = rng.normal(0, 0.8, worker_count)[worker] + shift[worker] * (time > 0.6)
    rating = 1 + np.digitize(quality + rng.normal(0, 0.8, len(worker)), [-2.4, -2, -1.5, -0.8])
    completed_at = _START_MICROSECONDS + (time * _PERIOD_MICROSECONDS).astype(np.int64)
    tasks = pl.DataFrame(
        {
            "task_id": np.arange(len(worker)).astype(str),
            "worker_id": np.char.add("w", worker.astype(str)),
            "completed_at": pl.Series(completed_at).cast(pl.Datetime("us", "UTC")),
            "rating": rating.astype(float),
            "amount": rng.lognormal(5, 0.7, len(worker)) * price_factor ** is_south[worker],
        }
    )
    groups = pl.DataFrame(
        {
            "worker_id": np.char.add("w", np.arange(worker_count).astype(str)),
            "region": np.where(is_south, "south", "north"),
            "team": rng.choice(["a", "b", "c"], worker_count, p=[0.6, 0.3, 0.1]),
        }
    )
    return tasks, groups
