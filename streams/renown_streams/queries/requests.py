"""Validated query parameters. Ids, categories and skills are normalized as in events."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from renown_models.errors import RenownError
from renown_models.policy import Policy
from renown_models.population import Name
from renown_streams.events import input_schema
from renown_streams.events.fields import MAX_NAME_BYTES, MAX_SKILLS
from renown_streams.ingest.validation.columns import EPOCH
from renown_streams.ingest.validation.name_normalization import (
    normalize_query_names,
    normalize_query_skills,
)
from renown_streams.ledger.ledgers import END_OF_TIME
from renown_streams.queries import limits
from renown_streams.ranking.criteria import ScoreCriteria, TopCriteria

_IDS_ADAPTER: TypeAdapter[Any] = TypeAdapter(
    Annotated[list[input_schema.Id], Field(max_length=limits.MAX_APPLICANTS)]
)
_NAME_ADAPTER: TypeAdapter[Any] = TypeAdapter(input_schema.Name)
_SKILLS_ADAPTER: TypeAdapter[Any] = TypeAdapter(input_schema.Skills)


def split_skills(texts: Iterable[str]) -> list[str]:
    """Split each of `texts` into skills at `|`, or at commas if it has no `|`."""
    return [skill for text in texts for skill in text.split("|" if "|" in text else ",")]


def _parse_worker_ids(values: Any) -> list[str]:
    worker_ids = normalize_query_names("worker_id", _IDS_ADAPTER.validate_python(values))
    if not all(worker_ids):
        raise ValueError("is empty")
    return worker_ids


def _parse_task_id(value: Any) -> str:
    return normalize_query_names("task_id", _IDS_ADAPTER.validate_python([value]))[0]


def _parse_category(value: Any) -> str | None:
    if value is None:
        return None
    return normalize_query_names("category", [_NAME_ADAPTER.validate_python(value)])[0] or None


def _parse_skills(value: Any) -> list[str]:
    if isinstance(value, str):
        if len(value) > limits.MAX_JOINED_SKILLS_LENGTH:
            raise ValueError(f"is longer than {limits.MAX_JOINED_SKILLS_LENGTH:,} characters")
        value = split_skills([value])
    skills = _SKILLS_ADAPTER.validate_python(value)
    return normalize_query_skills(skills) if skills else []


def _to_microseconds(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)


WorkerId = Annotated[str, BeforeValidator(lambda value: _parse_worker_ids([value])[0])]
Time = Annotated[
    datetime,
    BeforeValidator(lambda value: datetime.now(UTC) if value == "now" else value),
    AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC)),
]
_Order = Annotated[
    limits.Order, Field(description="Order by `score` (expected) or by `low` (cautious).")
]


class Request(BaseModel):
    # A misspelled field would otherwise be ignored, which changes the query.
    model_config = ConfigDict(extra="forbid")

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        """Validate `fields`. Raise RenownError with the first error if they are invalid."""
        try:
            return cls(**fields)
        except ValidationError as error:
            message = input_schema.format_first_error(error).replace("Value error, ", "")
            raise RenownError(message) from None


class ScoreQuery(Request):
    """The task to score a worker for. With no category and no skills, it is their usual work."""

    category: Annotated[str | None, BeforeValidator(_parse_category)] = Field(
        None, description="The kind of work."
    )
    skills: Annotated[list[str], BeforeValidator(_parse_skills)] = Field(
        [], description=f"The skills that the work needs, at most {MAX_SKILLS}."
    )
    at: Time | None = Field(
        None,
        description="A date, an RFC 3339 time or `now`. Later tasks are left out, and idle time "
        "up to then adds doubt. By default, the time of the worker's latest task.",
    )

    def resolve_aliases(self, policy: Policy) -> Self:
        """Return the query with each name that is an alias in `policy` replaced."""
        if not (policy.category_aliases or policy.skill_aliases):
            return self
        category = self.category and policy.resolve_category(self.category)
        skills = policy.resolve_skills(self.skills)
        return self.model_copy(update={"category": category, "skills": skills})

    @property
    def has_names(self) -> bool:
        return bool(self.category or self.skills)

    @property
    def names(self) -> tuple[Name, ...]:
        category: list[Name] = [("category", self.category)] if self.category else []
        return (*category, *(("skill", skill) for skill in self.skills))

    @property
    def criteria(self) -> ScoreCriteria:
        return ScoreCriteria(self.names, _to_microseconds(self.at) if self.at else END_OF_TIME)


class WorkerRequest(Request):
    worker: WorkerId = Field(description="The worker's id.")


class TaskRequest(WorkerRequest):
    task: Annotated[str, BeforeValidator(_parse_task_id)] = Field(description="The task's id.")


class ScoreRequest(ScoreQuery, WorkerRequest):
    pass


class RankRequest(ScoreQuery):
    workers: Annotated[list[str], BeforeValidator(_parse_worker_ids)] = Field(
        description=f"The applicants' ids, at most {limits.MAX_APPLICANTS:,}."
    )
    by: _Order = "expected"


class TopRequest(ScoreQuery):
    by: _Order = "expected"
    limit: int = Field(
        limits.DEFAULT_TOP_LIMIT, ge=1, le=limits.MAX_TOP_LIMIT, description="How many workers."
    )
    min_tasks: int = Field(1, ge=1, description="Leave out workers with fewer rated tasks.")
    min_matching: int = Field(
        1,
        ge=0,
        description="Leave out workers with fewer `matching_tasks`. 0 lists those who have only "
        "done other work too.",
    )
    active_since: Time | None = Field(
        None, description="Leave out workers with no rated task, of any kind, since this time."
    )
    offset: int = Field(
        0, ge=0, le=limits.MAX_TOP_OFFSET, description="How many workers to pass over."
    )

    @property
    def top_criteria(self) -> TopCriteria:
        """Criteria that select one worker beyond the page, to detect a next page."""
        return TopCriteria(
            self.names,
            self.criteria.until,
            is_cautious=self.by == "cautious",
            count=self.offset + self.limit + 1,
            min_tasks=self.min_tasks,
            min_matching=self.min_matching,
            active_since=_to_microseconds(self.active_since) if self.active_since else None,
        )


class ExplainRequest(ScoreRequest):
    limit: int = Field(
        limits.DEFAULT_TASK_LIMIT,
        ge=1,
        le=limits.MAX_TASK_LIMIT,
        description="How many tasks to list.",
    )
    offset: int = Field(0, ge=0, description="How many tasks to pass over.")
    order: limits.TaskOrder = Field(
        "latest",
        description="`costliest` puts first the tasks whose void would add most, and `best` those "
        f"whose void would cost most. Both sort only the latest {limits.MAX_RANKED_TASKS}.",
    )
    search: str | None = Field(
        None,
        max_length=MAX_NAME_BYTES,
        description="List only tasks with this in their id, employer, category or skills, or of "
        "this day, month or year.",
    )
