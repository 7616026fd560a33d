"""A marketplace's rated tasks, grouped by worker, for fitting and evaluation."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from renown_models.applications import Applications
from renown_models.arrays import Blobs, Flags, Floats, Ints, compute_offsets
from renown_models.names import NO_NAME, hash_names
from renown_models.policy import NO_POLICY, Policy
from renown_models.scale import RatingScales, Scale
from renown_models.task_order import compute_time_order
from renown_models.tasks import MICROSECONDS_PER_DAY, Tasks

_MIN_SAMPLED_WORKERS = 50
_OPTIONAL_COLUMN_TYPES: dict[str, pl.DataType] = {
    "employer_id": pl.String(),
    "category": pl.String(),
    "skills": pl.List(pl.String),
    "text": pl.String(),
    "amount": pl.Float64(),
    "hours": pl.Float64(),
    "hourly_rate": pl.Float64(),
    "private_rating": pl.Float64(),
    "hiring_rate": pl.Float64(),
}


@dataclass(frozen=True, eq=False)
class History:
    """Rows are sorted by worker, then by time and task id.

    Worker w has rows `worker_start[w]:worker_start[w + 1]`. `time_rank` is each row's index in the
    order of time and task id. `names` maps category and skill codes to their names.
    With a private scale, a row may have a private rating alone, and its `rating` is then NaN.
    `sub_scores` has one column for each sub-score in the log, on `scale`. `policy` has been applied
    to `tasks`, and `currencies` maps their currency codes to names.
    """

    scales: RatingScales
    tasks: Tasks
    worker_start: Ints
    worker_ids: pl.Series
    task_ids: pl.Series
    time_rank: Ints
    names: dict[int, str]
    sub_scores: pl.DataFrame | None = None
    applications: Applications | None = None
    policy: Policy = NO_POLICY
    currencies: dict[int, str] = field(default_factory=dict)

    @staticmethod
    def from_frame(frame: pl.DataFrame, scales: RatingScales) -> History:
        """Build a history from `frame`, which has valid, distinct tasks in canonical columns.

        Ratings are on `scales`. Private ratings are ignored unless `scales.private` is set.
        """
        frame = frame if scales.private else frame.drop("private_rating", strict=False)
        missing_columns = {
            name: pl.lit(None, dtype)
            for name, dtype in _OPTIONAL_COLUMN_TYPES.items()
            if name not in frame.columns
        }
        rated = (
            frame.with_columns(**missing_columns)
            .filter(pl.coalesce(pl.col("rating", "private_rating").fill_nan(None)).is_not_null())
            .sort("worker_id")
        )
        task_ids = Blobs.from_texts(rated["task_id"].cast(pl.String).to_list())
        time_order = compute_time_order(_to_ints(rated["completed_at"].dt.epoch("us")), task_ids)
        rows = (
            rated[time_order]
            .with_row_index("time_rank")
            .sort("worker_id", "time_rank")
            .with_columns(pl.col("skills").fill_null([]).list.unique().list.sort())
        )
        skills = rows["skills"].filter(rows["skills"].list.len() > 0).explode()
        tasks = Tasks(
            _to_floats(rows["completed_at"].dt.epoch("us")) / MICROSECONDS_PER_DAY,
            scales.public.to_unit(_to_floats(rows["rating"])),
            _to_name_codes(rows["employer_id"]),
            _to_name_codes(rows["category"]),
            compute_offsets(_to_ints(rows["skills"].list.len())),
            _to_name_codes(skills),
            _to_floats(rows["amount"]),
            _to_floats(rows["hours"]),
            _to_floats(rows["hourly_rate"]),
            *Blobs.from_texts(rows["text"].fill_null("").to_list()),
            (scales.private or scales.public).to_unit(_to_floats(rows["private_rating"])),
            _to_floats(rows["hiring_rate"]),
            np.full(len(rows), NO_NAME),
            np.ones(len(rows)),
            np.zeros(len(rows), np.bool_),
        )
        worker_counts = rows.group_by("worker_id", maintain_order=True).len()
        distinct_names = (
            pl.concat([rows["category"], skills]).drop_nulls().unique().sort().to_list()
        )
        names = dict(zip(hash_names(distinct_names).tolist(), distinct_names, strict=True))
        names.pop(NO_NAME, None)
        sub_scores = rows.select(pl.col(r"^ratings\..*$").fill_nan(None))
        return History(
            scales,
            tasks,
            worker_start=compute_offsets(_to_ints(worker_counts["len"])),
            worker_ids=worker_counts["worker_id"],
            task_ids=rows["task_id"],
            time_rank=_to_ints(rows["time_rank"]),
            names=names,
            sub_scores=sub_scores if sub_scores.width else None,
        )

    @property
    def scale(self) -> Scale:
        """The scale of public ratings."""
        return self.scales.public

    def __len__(self) -> int:
        return len(self.time_rank)

    @property
    def worker(self) -> Ints:
        """The worker index of each row."""
        return np.arange(len(self.worker_ids)).repeat(np.diff(self.worker_start))

    @property
    def earlier_task_counts(self) -> Ints:
        """For each row, the number of earlier tasks of the same worker."""
        return np.arange(len(self)) - self.worker_start[self.worker]

    def filter_rows(self, keep: Flags) -> History:
        """Return the rows where `keep` is true, dropping workers who have no rows left."""
        rows = np.flatnonzero(keep)
        workers, counts = np.unique(self.worker[rows], return_counts=True)
        return replace(
            self,
            tasks=self.tasks.take(rows),
            worker_start=compute_offsets(counts),
            worker_ids=self.worker_ids.gather(workers),
            task_ids=self.task_ids.gather(rows),
            time_rank=self.time_rank[rows].argsort().argsort(),
            sub_scores=None if self.sub_scores is None else self.sub_scores[rows],
        )

    def sample_workers(self, max_tasks: int, seed: int) -> History:
        """Return at most `max_tasks` rows: random careers, truncated so that none dominates."""
        if len(self) <= max_tasks:
            return self
        lengths = np.diff(self.worker_start)
        max_length = max_tasks // min(_MIN_SAMPLED_WORKERS, len(lengths))
        order = np.random.default_rng(seed).permutation(len(lengths))
        is_drawn = np.zeros(len(lengths), bool)
        is_drawn[order] = np.minimum(lengths[order], max_length).cumsum() <= max_tasks
        return self.filter_rows(is_drawn[self.worker] & (self.earlier_task_counts < max_length))

    def weigh_by_time(self, recency: float) -> Floats:
        """Return row weights of mean 1, which grow by a factor of `exp(recency)` over the log."""
        weights: Floats = np.exp(recency * self.time_rank / max(len(self), 1))
        return weights * len(weights) / max(float(weights.sum()), 1.0)

    def get_names(self, codes: Ints) -> tuple[str, ...]:
        """Return the distinct names of these category or skill `codes`, sorted."""
        return tuple(sorted(self.names[code] for code in np.unique(codes).tolist() if code))

    def find_main_currency(self) -> str | None:
        """Return the currency with an exchange rate of 1, or with no rates the most frequent."""
        if rates := self.policy.exchange_rates:
            return next((name for name, rate in rates.items() if rate == 1), None)
        tasks = self.tasks
        has_amount = (tasks.amount > 0) | (tasks.hourly_rate > 0)
        codes, counts = np.unique(tasks.currency[has_amount], return_counts=True)
        return self.currencies.get(codes[counts.argmax()]) if len(codes) else None

    def with_applications(self, applications: Applications) -> History:
        """Attach `applications`, and compute missing hiring rates from them.

        A task gets the worker's rate at the time of the application, or else of its completion.
        """
        tasks = self.tasks
        worker_ids = self.worker_ids.gather(self.worker)
        day = np.fmin(applications.get_application_days(worker_ids, self.task_ids), tasks.day)
        computed_rates = applications.compute_hiring_rates(worker_ids, day)
        rates = np.where(np.isnan(tasks.hiring_rate), computed_rates, tasks.hiring_rate)
        return replace(self, tasks=tasks._replace(hiring_rate=rates), applications=applications)

    def drop_private_only(self) -> History:
        """Return the history without the tasks that have only a private rating."""
        is_private_only = np.isnan(self.tasks.rating)
        return self.filter_rows(~is_private_only) if is_private_only.any() else self


def _to_floats(column: pl.Series) -> Floats:
    return column.cast(pl.Float64).to_numpy(writable=True)


def _to_ints(column: pl.Series) -> Ints:
    return column.cast(pl.Int64).to_numpy(writable=True)


def _to_name_codes(column: pl.Series) -> Ints:
    distinct = column.drop_nulls().unique()
    codes = pl.Series(hash_names(distinct.to_list()))
    return _to_ints(column.replace_strict(distinct, codes, default=NO_NAME, return_dtype=pl.Int64))
