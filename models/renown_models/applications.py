"""Job applications and their outcomes. Only fitting and evaluation use them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from renown_models.arrays import Floats, Ints
from renown_models.names import hash_names
from renown_models.tasks import MICROSECONDS_PER_DAY, Tasks, build_questions

OUTCOMES = ("rejected", "hidden", "ignored", "shortlisted", "interviewed", "hired")
HIRED = len(OUTCOMES) - 1

REQUIRED_COLUMNS = ("opening_id", "worker_id", "applied_at", "outcome")
# Values that the applicant declares, for the hiring classifiers (second paper, appendix G).
NUMERIC_COLUMNS = ("years_of_experience", "certifications", "bid")
OPTIONAL_COLUMNS: dict[str, pl.DataType] = {
    **dict.fromkeys(("employer_id", "category", "task_id"), pl.String()),
    **dict.fromkeys(("skills", "certified_skills"), pl.List(pl.String)),
    "decided_at": pl.Datetime("us", "UTC"),
    **dict.fromkeys(("education", "country", "employer_country"), pl.String()),
    **dict.fromkeys(NUMERIC_COLUMNS, pl.Float64()),
}


@dataclass(frozen=True, eq=False)
class Applications:
    """One row for each opening and applicant, in the order in which the openings closed.

    `opening` numbers them in that order, and `outcome` indexes OUTCOMES. `day` is when the worker
    applied. An opening's outcomes are known only after `closed`, its last application or decision.
    """

    rows: pl.DataFrame

    @staticmethod
    def from_frame(frame: pl.DataFrame) -> Applications:
        """Build from the validated rows of `frame`.

        Repeated applications to one opening are merged into the earliest time and best outcome.
        """
        missing_columns = {
            name: pl.lit(None, dtype)
            for name, dtype in OPTIONAL_COLUMNS.items()
            if name not in frame.columns
        }
        frame = frame.with_columns(**missing_columns)
        # Divide in NumPy, as for task days: Polars rounds differently, and equal times must match.
        applied_day, decided_day = (
            pl.lit(frame[name].dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY).fill_nan(None)
            for name in ("applied_at", "decided_at")
        )
        return Applications(
            frame.with_columns(day=applied_day, decided=decided_day)
            .select(
                "opening_id",
                "worker_id",
                *OPTIONAL_COLUMNS,
                outcome=pl.col("outcome").cast(pl.Enum(OUTCOMES)).to_physical().cast(pl.Int64),
                day=pl.col("day").min().over("opening_id", "worker_id"),
                closed=pl.max_horizontal("day", "decided").max().over("opening_id"),
            )
            .sort("closed", "opening_id", "worker_id", "outcome", "task_id")
            .unique(["opening_id", "worker_id"], keep="last", maintain_order=True)
            .with_columns(opening=pl.col("opening_id").rle_id().cast(pl.Int64))
        )

    def __len__(self) -> int:
        return len(self.rows)

    def to_query_tasks(self, rows: Ints) -> Tasks:
        """Return the openings at indices `rows` as unrated tasks, dated at the application."""
        selected = self.rows[rows]
        query_tasks = build_questions(
            selected["category"].fill_null("").to_list(), selected["skills"].fill_null([]).to_list()
        )
        employers = hash_names(selected["employer_id"].fill_null("").to_list())
        return query_tasks._replace(day=selected["day"].to_numpy(writable=True), employer=employers)

    def get_latest_values(self, values: Floats, worker_ids: pl.Series, day: Floats) -> Floats:
        """Look up each worker's value in their last opening that closed before `day`.

        `values` has one element per application. `worker_ids` and `day` have one per lookup. The
        result is NaN where the worker has no such opening.
        """
        closed_values = self.rows.select("worker_id", day="closed").with_columns(value=values)
        joined = (
            pl.DataFrame({"worker_id": worker_ids, "day": day})
            .with_row_index()
            .sort("day")
            .join_asof(
                closed_values,
                on="day",
                by="worker_id",
                allow_exact_matches=False,
                check_sortedness=False,
            )
        )
        return joined.sort("index")["value"].to_numpy(writable=True)

    def compute_hiring_rates(self, worker_ids: pl.Series, day: Floats) -> Floats:
        """Return the hired share of the applications of `worker_ids` before `day`, or NaN."""
        hired = pl.col("outcome") == HIRED
        rates = self.rows.select((hired.cum_sum() / hired.cum_count()).over("worker_id"))
        return self.get_latest_values(rates.to_series().to_numpy(), worker_ids, day)

    def get_application_days(self, worker_ids: pl.Series, task_ids: pl.Series) -> Floats:
        """Return the application day for each pair of `worker_ids` and `task_ids`, or NaN."""
        first_days = self.rows.group_by("worker_id", "task_id").agg(pl.col("day").min())
        tasks = pl.DataFrame({"worker_id": worker_ids, "task_id": task_ids})
        joined = tasks.join(first_days, ["worker_id", "task_id"], "left", maintain_order="left")
        return np.asarray(joined["day"].to_numpy(), np.float64)
