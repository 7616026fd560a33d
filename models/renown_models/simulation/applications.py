"""Applications that match a simulated log: each task was an opening, which its worker won."""

import numpy as np
import polars as pl
from scipy.special import ndtri

_MAX_COMPETITORS = 6
_CANDIDATE_COUNT = 24
_NEIGHBOUR_COUNT = 200
_PERCEPTION_NOISE_STD = 1.0  # true quality has a standard deviation of 1
_HIDDEN_BELOW, _REJECTED_BELOW = -1.5, -2.5
_SHORTLISTED_WITHIN, _INTERVIEWED_WITHIN = 0.8, 0.3
_MICROSECONDS_PER_HOUR = 3_600_000_000


def simulate_applications(log: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return an applications log for the tasks of `log`, in time order, determined by `seed`.

    Employers perceive true quality with noise. An opening's competitors are workers who soon
    afterwards did a task in the same category, with the true quality of that task. A competitor
    perceived as better than the hire is redrawn, so the hire always ranks first and `log` stays
    valid.
    """
    rng = np.random.default_rng([seed, 1])
    tasks = log.sort("category", "completed_at", maintain_order=True)
    task_count = len(tasks)
    category = tasks["category"].rle_id().to_numpy()
    quality = ndtri(tasks["true_quality"].rank().to_numpy() / (task_count + 1))
    opening = np.arange(task_count).repeat(1 + _CANDIDATE_COUNT)
    is_hire = np.diff(opening, prepend=-1) != 0
    later_task_counts = np.minimum(
        category.searchsorted(category, "right") - np.arange(task_count) - 1, _NEIGHBOUR_COUNT
    )
    offset = np.ceil(rng.random(len(opening)) * later_task_counts[opening]).astype(np.int64)
    row = opening + ~is_hire * offset
    perceived_quality = quality[row] + rng.normal(0, _PERCEPTION_NOISE_STD, len(row))
    deficit = perceived_quality[is_hire][opening] - perceived_quality
    accepted_counts = (deficit >= 0).cumsum()
    competitor_counts = rng.integers(1, _MAX_COMPETITORS + 1, task_count)
    has_applied = (deficit >= 0) & (
        accepted_counts - accepted_counts[is_hire][opening] <= competitor_counts[opening]
    )
    opening, row, is_hire, perceived_quality, deficit = (
        column[has_applied] for column in (opening, row, is_hire, perceived_quality, deficit)
    )
    outcome = np.select(
        [
            is_hire,
            deficit < _INTERVIEWED_WITHIN,
            deficit < _SHORTLISTED_WITHIN,
            perceived_quality < _REJECTED_BELOW,
            perceived_quality < _HIDDEN_BELOW,
        ],
        ["hired", "interviewed", "shortlisted", "rejected", "hidden"],
        "ignored",
    )
    # Applications come in over two days, and the work then takes from one day to two weeks.
    hours = rng.uniform(24, 14 * 24, task_count)[opening] + rng.uniform(0, 48, len(row))
    lead_time = pl.Series((hours * _MICROSECONDS_PER_HOUR).astype(np.int64)).cast(pl.Duration("us"))
    opening_tasks: pl.DataFrame = tasks[opening]
    return (
        opening_tasks.select(
            opening_id=pl.format("o{}", pl.col("task_id").str.slice(1)),
            worker_id=tasks["worker_id"].gather(row),
            employer_id="employer_id",
            category="category",
            skills="skills",
            applied_at=pl.col("completed_at") - lead_time,
            outcome=pl.Series(outcome),
            task_id=pl.when(pl.Series(is_hire)).then("task_id"),
            bid=tasks["hourly_rate"].gather(row),
        )
        .unique(["opening_id", "worker_id"], keep="first", maintain_order=True)
        .sort("applied_at", maintain_order=True)
    )
