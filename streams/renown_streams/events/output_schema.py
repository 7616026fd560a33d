"""What Renown publishes: each change to a worker's score, and their profile.

These models are the source of the JSON Schemas, and of `publish.record_encoder`'s keys and sizes.
"""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from renown_streams.events.output_limits import MIN_ESTABLISHED_TASKS

# In a change, a category's key has the first prefix. A skill's key is its name, or has the second
# prefix if its name starts with either.
CATEGORY_PREFIX = "category:"
SKILL_PREFIX = "skill:"

Average = Annotated[
    float | None,
    Field(description="The plain average of the worker's public ratings, for every kind of work."),
]
Tier = Annotated[
    str | None,
    Field(description="The highest of the policy's tiers that the worker holds, for all work."),
]
LastTaskAt = Annotated[
    datetime | None,
    Field(description="When the worker's last task with a public or an imputed rating ended."),
]


class Change(BaseModel):
    """A worker's score after a change. Keep the one with the highest `(epoch, version)`."""

    model_config = ConfigDict(frozen=True)

    worker_id: str
    epoch: int = Field(description="Rises when the store may have lost writes.")
    version: int = Field(description="Rises by one with each change to this worker.")
    cause: Literal["completed", "amended", "voided", "erased", "rebuilt", "restored"]
    task_id: str | None = Field(description="Null for `erased` and `rebuilt`.")
    at: datetime | None = Field(
        description="When the task ended, if that is known. For `rebuilt`, the worker's last."
    )
    model: str = Field(description="The id of the active model.")
    score: float | None = Field(
        description="The rating to expect from a new employer, on the kind of work that the "
        "worker does. Null for `erased`."
    )
    previous: float | None = Field(description="The score in the version before, if there is one.")
    low: float | None = Field(description="The lower end of a 90% interval for the score.")
    high: float | None = Field(description="The upper end of that interval.")
    tasks: int = Field(description="How many rated tasks are behind the score.")
    competencies: dict[str, float] = Field(
        description="New scores of the task's competencies, then of any other that has moved by a "
        "hundredth of the scale since it was last listed. After a correction or a rebuild, all the "
        f"worker's. A category's key is `{CATEGORY_PREFIX}NAME`. A skill's is its name, with "
        f"`{SKILL_PREFIX}` before it if the name starts with either prefix."
    )
    is_recovery: bool = Field(
        False,
        description="True if this repeats what an earlier epoch published, while the store "
        "recovers. Keep it like any change, but do not notify the worker again.",
    )
    tier: Tier = None
    previous_tier: str | None = Field(
        None,
        description="The tier in the version before. If it differs from `tier`, a tier was gained "
        "or lost. Null for `erased`.",
    )


CAUSES: tuple[str, ...] = get_args(Change.model_fields["cause"].annotation)


class ProfileCompetency(BaseModel):
    """The score for a task in this one category, or with this one skill."""

    kind: Literal["category", "skill"]
    name: str
    score: float
    low: float
    high: float
    tasks: int = Field(description="How many of the worker's rated tasks have it.")


class Profile(BaseModel):
    """A worker's whole current standing. Their last record is the one to keep."""

    worker_id: str
    score: float
    low: float
    high: float
    tasks: int = Field(description="How many rated tasks are behind the score.")
    known: bool = Field(description="False if there are none: the score is then the prior.")
    provisional: bool = Field(description=f"True if there are fewer than {MIN_ESTABLISHED_TASKS}.")
    percentile: float | None = Field(
        description="From 0 to 100. Null with an unfitted model, or with no rated task."
    )
    average: Average = None
    last_task_at: LastTaskAt = None
    tier: Tier = None
    model: str = Field(description="The id of the active model.")
    epoch: int = Field(description="The store's, when this was written.")
    version: int = Field(description="That of the worker's latest change.")
    competencies: list[ProfileCompetency] = Field(
        description="Every category and skill that the worker has a rated task in."
    )
