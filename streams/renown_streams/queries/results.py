"""Query results, the same in Python, from `--json` and over HTTP.

Class names, docstrings and field descriptions are published in the OpenAPI schema.
"""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from renown_models.policy import TierMetric
from renown_streams.events.output_schema import Average, LastTaskAt, Tier
from renown_streams.queries.limits import (
    MAX_CORRECTIONS,
    MAX_RANKED_TASKS,
    MIN_ESTABLISHED_TASKS,
    Order,
)

Cause = Literal[
    "imputed",
    "matching_work",
    "job_sizes",
    "outcome_weights",
    "employers",
    "recency",
    "own_record",
    "evidence",
    "small_jobs",
    "slump",
    "step_limit",
    "other_work",
    "new_work",
    "forecast",
    "private",
]
TaskStatus = Literal["counts", "voided", "unrated", "ignored"]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)


class Estimate(Result):
    score: float = Field(
        description="The rating to expect from a new employer, on the work that was asked about "
        "or else on the kind of work that the worker does."
    )
    low: float = Field(description="The lower end of a 90% interval for the score.")
    high: float = Field(description="The upper end of that interval.")


class Worker(Result):
    worker_id: str


class WorkerScore(Estimate, Worker):
    tasks: int = Field(description="How many rated tasks, of any kind, are behind the score.")
    known: bool = Field(description="False if there are none: the score is then the prior.")
    provisional: bool = Field(
        description=f"True if `matching_tasks` is below {MIN_ESTABLISHED_TASKS}."
    )
    matching_tasks: int = Field(
        description="How many of them are in the category or have any of the skills. If neither "
        "was asked for, all."
    )
    percentile: float | None = Field(
        description="From 0 to 100: the share of those who had done such work who scored lower, "
        "when the model was fitted. Null with an unfitted model, or with no matching task."
    )
    average: Average
    last_task_at: LastTaskAt
    tier: Tier


class QueryResult(Result):
    """The normalized query, and the model that scored it."""

    category: str | None
    skills: list[str]
    at: datetime | None
    model: str = Field(description="The id of the model that gave the answer.")
    unknown: list[str] | None = Field(
        description="The asked names that nobody has used. Null if the store is too large to tell."
    )
    nearest: dict[str, str] = Field(description="For an unknown name, a known one that is like it.")


class Score(QueryResult, WorkerScore):
    """One worker's score."""


class Ranking(QueryResult):
    """Workers in order."""

    by: Order
    workers: list[WorkerScore] = Field(description="The best first. Ties go by id.")
    offset: int = Field(0, description="How many workers come before these.")
    next_offset: int | None = Field(None, description="That of the next page, if there is one.")


class Imputation(Result):
    is_imputed: bool = Field(
        description="True if nobody gave `rating`: the policy imputes it from the `outcome`."
    )
    outcome: str | None = Field(description="How the task ended.")


class TaskEffect(Imputation, Estimate):
    """A rated task, and the score just after it."""

    task_id: str
    at: datetime
    rating: float | None = Field(description="Null if the task has only a private rating.")
    private_rating: float | None
    employer_id: str | None
    category: str | None
    skills: list[str]
    effect: float = Field(description="How far the score moved with this task.")
    without: float = Field(description="What the final score would be if this task were voided.")


class TaskSummary(Imputation):
    """A task of any status."""

    task_id: str
    status: TaskStatus
    at: datetime | None = Field(description="Null if only a void or a restore has arrived.")
    rating: float | None
    private_rating: float | None
    employer_id: str | None
    category: str | None
    skills: list[str]


class Split(Result):
    """The prior and these two parts add up to the score."""

    matching_tasks: int = Field(description="Tasks in the category, or with any of the skills.")
    from_matching: float = Field(description="What they alone would add to the prior.")
    from_related: float = Field(description="What all the other tasks add to that.")


class Source(Result):
    """What one category's tasks do to the score."""

    category: str | None
    tasks: int
    effect: float = Field(description="The score, less the score without those tasks.")


class Competency(Estimate):
    """The worker's score for one of their categories or skills."""

    kind: Literal["category", "skill"]
    name: str
    tasks: int
    average: float | None = Field(description="The plain average of those tasks' public ratings.")
    from_related: float = Field(description="The score, less the score from those tasks alone.")


class NextRating(Estimate):
    """The score after one more task of the kind asked about, for a new employer."""

    rating: float
    effect: float


class Point(Imputation, Estimate):
    """The score and the plain average just after a task."""

    task_id: str
    at: datetime
    rating: float | None
    average: float | None


class GapPart(Result):
    """One cause of the difference between the score and the plain average."""

    cause: Cause
    effect: float


class Sentence(Result):
    """A sentence with what is needed to translate it."""

    code: str = Field(description="Names the sentence's template.")
    text: str = Field(description="In English.")
    figures: dict[str, int | float | str] = Field(
        description="The numbers that it quotes, by name. Only a `tier` is a string."
    )


class NextTier(Result):
    """The lowest tier above the worker's. They gain it with the task that meets both conditions."""

    name: str
    metric: TierMetric
    value: float | None = Field(description="The metric after the latest task, for all work.")
    entry_threshold: float
    evidence: int = Field(
        description="How many employers have rated a full-size job, up to `min_evidence`."
    )
    min_evidence: int


class CorrectionStep(Result):
    """One event about a task."""

    action: Literal[
        "completed",
        "amended",
        "voided",
        "restored",
        "described",
        "rated",
        "rated_privately",
        "rating_withdrawn",
        "private_rating_withdrawn",
    ]
    decided_at: datetime | None
    revision: int | None
    rating: float | None
    private_rating: float | None
    reason: str | None
    actor: str | None


class Correction(Result):
    """A task that was amended, voided or restored."""

    task_id: str
    status: TaskStatus
    steps: list[CorrectionStep] = Field(description="The earliest first.")


class Explanation(Score):
    """A score and its causes. The prior, every task's effect and `idle` add up to the score."""

    prior: float = Field(description="The score of a worker with no tasks.")
    gap: list[GapPart] = Field(description="They add up to the score less that average.")
    sentences: list[str] = Field(description="The parts of `gap` in words, the largest first.")
    coded_sentences: list[Sentence] = Field(description="The same, with codes and figures.")
    next_tier: NextTier | None
    tier_sentences: list[Sentence] = Field(
        description="What keeps the tier, and what the next needs."
    )
    idle: float = Field(description="What the time from the latest task until `at` adds.")
    split: Split | None = Field(description="Null unless a category or skills were asked for.")
    sources: list[Source] = Field(description="For the categories with the most tasks.")
    competencies: list[Competency] = Field(description="Those with the most tasks.")
    next_rating: list[NextRating]
    costliest: TaskEffect | None = Field(
        description=f"Of the latest {MAX_RANKED_TASKS}, the task whose void would add the most."
    )
    effects: list[TaskEffect] = Field(description="A page of tasks, in the order asked for.")
    matching: int = Field(description="How many tasks that count the search finds, or all.")
    uncounted: list[TaskSummary] = Field(
        description=f"The latest {MAX_CORRECTIONS} uncounted tasks that the search finds."
    )
    next_offset: int | None = Field(description="The `offset` of the next page, if there is one.")
    history: list[Point] = Field(
        description="In order of time. Of a long career, the lowest ratings and an even sample."
    )
    corrections: list[Correction] = Field(
        description=f"The latest {MAX_CORRECTIONS} such tasks, the latest first."
    )


class PublicRating(Imputation):
    """A rating that the worker was shown."""

    task_id: str
    at: datetime
    rating: float
    category: str | None
    skills: list[str]
    direction: Literal["raises", "lowers"] = Field(description="What it does to the score.")


class WorkerExplanation(Score):
    """What a worker may see. It holds no employer's id, private rating or staff note."""

    prior: float = Field(description="The score of a worker with no tasks.")
    sentences: list[str] = Field(description="Addressed to the worker.")
    coded_sentences: list[Sentence] = Field(description="The same, with codes and figures.")
    next_tier: NextTier | None
    ratings_that_matter: list[PublicRating] = Field(
        description="Those that lower and raise the score most, judged on public ratings alone."
    )
