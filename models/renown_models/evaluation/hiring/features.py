"""Features of an application for the hiring classifiers (second paper, appendix G)."""

import polars as pl

from renown_models.applications import NUMERIC_COLUMNS
from renown_models.evaluation import features
from renown_models.evaluation.queries import Queries, restrict_to_public_ratings
from renown_models.history import History

AVERAGE = "plain average"

_MAX_EDUCATION_LEVELS = 10


def compute_record_features(history: History, queries: Queries) -> pl.DataFrame:
    """Return features of each applicant's `history` at `queries`. Undefined values are null."""
    assert history.applications is not None
    rates = history.applications.compute_hiring_rates(queries.worker_ids, queries.tasks.day)
    public = restrict_to_public_ratings(history, queries)
    history_features = features.compute_history_features(*public)
    return pl.DataFrame(
        {
            AVERAGE: history_features["mean"],
            "completed jobs": history_features["tasks"].log1p(),
            "hours worked": pl.Series(features.sum_known_hours(*public)).log1p(),
            "rehires": history_features["employer_tasks"].log1p(),
            "asked skills used before": features.count_known_skills(*public),
            "hiring rate": pl.Series(rates).fill_nan(None),
        }
    )


def compute_declared_features(applications: pl.DataFrame, training: pl.DataFrame) -> pl.DataFrame:
    """Return the features declared in `applications`, with encodings fitted on `training`."""
    countries = ["country", "employer_country"]
    marginal_product = pl.len().over(countries[0]).cast(pl.Float64) * pl.len().over(countries[1])
    # Equation 38: the pointwise mutual information of the two countries.
    affinity = (pl.len().over(countries).cast(pl.Float64) * pl.len() / marginal_product).log()
    pairs = training.drop_nulls(countries).select(*countries, affinity=affinity).unique(countries)
    levels = training["education"].drop_nulls().value_counts().sort("count", "education")
    return applications.join(pairs, countries, "left", maintain_order="left").select(
        *(pl.col(name).log1p().alias(name.replace("_", " ")) for name in NUMERIC_COLUMNS),
        pl.col("skills").list.set_intersection("certified_skills").list.len().alias("certified"),
        pl.col("affinity").alias("countries"),
        *(
            (pl.col("education") == level).alias(f"education {number}")
            for number, level in enumerate(levels["education"].tail(_MAX_EDUCATION_LEVELS), 1)
        ),
    )
