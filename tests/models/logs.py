"""Small logs and fitted models shared by the tests."""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl

from renown_models.fitting import fit
from renown_models.history import History
from renown_models.scale import RatingScales, Scale
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market

UNIT_SCALE = Scale(0, 1)
START_TIME = datetime(2024, 1, 1, tzinfo=UTC)
QUICK_HMM_OPTIONS = {"restarts": "1", "iterations": "12", "competencies": "4"}

# Every kind with its defaults, and variants that take other paths through the live filter.
VARIANTS = {
    "joint": ("joint", {}),
    "binomial": ("binomial", {}),
    "multinomial": ("multinomial", {}),
    "lds": ("lds", {}),
    "hmm": ("hmm", {}),
    "sampled-multinomial": ("multinomial", {"estimate": "sampling", "transfer": "basic"}),
    "sampled-lds": ("lds", {"estimate": "sampling", "transfer": "none"}),
    "hmm-on-reviews": (
        "hmm",
        QUICK_HMM_OPTIONS | {"embedding": "text-word2vec", "aggregation": "linear"},
    ),
}


@cache
def simulate_frame(tasks=3000, seed=0):
    """Return a simulated log of `tasks` rows, whose review text leaks the rating."""
    review = pl.format("Rated {} for {}", pl.col("rating").cast(int), "category")
    return simulate_market(tasks, tasks // 12, seed).with_columns(text=review)


@cache
def simulate_history(tasks=3000, seed=0):
    """Return the history of the simulated log with `tasks` rows."""
    return History.from_frame(simulate_frame(tasks, seed), RatingScales(FIVE_STARS))


@cache
def fit_variant(variant):
    """Return the model of `variant`, a key of VARIANTS, fitted to the default simulated log."""
    return fit(simulate_history(), *VARIANTS[variant])


def build_frame(ratings, workers=None, **columns):
    """Return one task an hour for each of `ratings`, all by one worker unless `workers` is set."""
    count = len(ratings)
    last_time = START_TIME + timedelta(hours=count - 1)
    required_columns = {
        "task_id": [f"t{i:06}" for i in range(count)],
        "worker_id": ["w"] * count if workers is None else [f"w{worker:06}" for worker in workers],
        "completed_at": pl.datetime_range(START_TIME, last_time, "1h", eager=True),
        "rating": np.asarray(ratings, float),
    }
    return pl.DataFrame(required_columns | columns)


def build_history(ratings, workers=None, scale=UNIT_SCALE, **columns):
    return History.from_frame(build_frame(ratings, workers, **columns), RatingScales(scale))


def fold_history(model, history):
    return model.fold(history.tasks, history.worker_start)


def predict_history(model, history):
    return model.predict(history.tasks, history.worker_start)
