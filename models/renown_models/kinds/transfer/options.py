"""The options of `binomial`, `multinomial` and `lds`."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from renown_models.kinds.list_option import ListOption

_Weight = Annotated[float, Field(ge=0, le=1e9)]


class Options(BaseModel):
    """Options common to the three kinds."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    kind: ClassVar[str]

    seed: int = Field(0, ge=0, lt=2**32, description="Seed of the random sampling.")
    transfer: Literal["none", "basic", "extended"] = Field(
        "extended", description="How other categories inform this one."
    )
    estimate: Literal["point", "sampling"] = Field(
        "point", description="Take a belief's mean, or average seeded draws from it."
    )
    draws: int = Field(40, ge=1, le=10_000, description="Draws for each sampled estimate.")
    passes: int = Field(300, ge=1, le=100_000, description="Maximum number of EM iterations.")
    regression: Literal["ratings", "logits"] = Field(
        "ratings",
        description="Fit the expected rating, or the paper's least squares on clipped logits.",
    )
    clip: float = Field(
        0.02, ge=1e-6, lt=0.5, description="How far from 0 and 1 a share is kept for its logit."
    )
    spread: float = Field(
        0.1,
        ge=1e-6,
        le=1000,
        description="Prior deviation of a category's coefficients from the pooled ones.",
    )


class BucketOptions(Options):
    """Options common to `binomial` and `multinomial`."""

    prior: ListOption[_Weight]
    worth: Literal["fitted", "paper"] = Field(
        "fitted",
        description="A bucket is worth its mean rating in the log, or what the paper says.",
    )

    @field_validator("prior")
    @classmethod
    def _validate_prior(cls, prior: tuple[float, ...]) -> tuple[float, ...]:
        if sum(weight > 0 for weight in prior) < 2:
            raise ValueError("at least two weights must be above zero")
        return prior


class BinomialOptions(BucketOptions):
    kind = "binomial"

    prior: ListOption[_Weight] = Field(
        (9.0, 1.0), max_length=2, description="Pseudo-counts of good and bad tasks: the Beta prior."
    )
    threshold: float = Field(
        0.9, ge=0, lt=1, description="A rating above this share of the scale is good."
    )


class MultinomialOptions(BucketOptions):
    kind = "multinomial"

    prior: ListOption[_Weight] = Field(
        (1.0, 0.0, 0.0, 0.0, 10.0),
        description="Pseudo-count of each equal bucket, lowest first: the Dirichlet prior.",
    )


class LdsOptions(Options):
    kind = "lds"
