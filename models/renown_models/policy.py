"""A marketplace's policy: what outcomes, names and amounts mean, and its tiers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from renown_models.errors import RenownError
from renown_models.scale import Scale

type TierMetric = Literal["score", "low", "percentile"]


@dataclass(frozen=True)
class OutcomeRule:
    """How the tasks with one `outcome` count.

    Attributes:
        is_ignored: Whether they do not count, even if rated.
        imputed_rating: The rating of those that have none, on the public scale.
        weight: The factor on the evidence of each, up to 1.
        since: If set, the rule applies only to tasks completed at or after this time, in UTC.
    """

    is_ignored: bool = False
    imputed_rating: float | None = None
    weight: float = 1.0
    since: datetime | None = None


@dataclass(frozen=True)
class Tier:
    """A badge that is gained at `entry_threshold` of `metric`, and lost below `exit_threshold`.

    `min_evidence` is in full-size ratings from different employers. Of two tiers, the one with the
    greater `priority` is higher, whatever their thresholds.
    """

    name: str
    metric: TierMetric
    entry_threshold: float
    exit_threshold: float
    min_evidence: float
    priority: float = 0


@dataclass(frozen=True)
class Policy:
    """The content of a policy file. It is false if it is empty, and so changes nothing.

    Names are normalized as those of events are. An alias maps an old name to one that has no
    alias. `tiers` are in the order of the file.
    """

    outcomes: Mapping[str, OutcomeRule] = field(default_factory=dict)
    category_aliases: Mapping[str, str] = field(default_factory=dict)
    skill_aliases: Mapping[str, str] = field(default_factory=dict)
    exchange_rates: Mapping[str, float] = field(default_factory=dict)
    has_size_weighting: bool = True
    tiers: tuple[Tier, ...] = ()

    def __bool__(self) -> bool:
        return self != NO_POLICY

    @property
    def has_weights(self) -> bool:
        return any(rule.weight != 1 for rule in self.outcomes.values())

    def resolve_category(self, category: str) -> str:
        """Return the name that `category` is an alias of, or else `category`."""
        return self.category_aliases.get(category, category)

    def resolve_skills(self, skills: Iterable[str]) -> list[str]:
        """Return `skills` with their aliases resolved, distinct and sorted."""
        return sorted({self.skill_aliases.get(skill, skill) for skill in skills})

    def validate_scale(self, scale: Scale) -> None:
        """Raise RenownError if an imputed rating or a threshold of a score is outside `scale`."""
        ratings = {
            f"outcomes.{name}.imputed_rating": rule.imputed_rating
            for name, rule in self.outcomes.items()
        }
        for tier in self.tiers:
            if tier.metric != "percentile":
                ratings[f"tiers.{tier.name}.entry_threshold"] = tier.entry_threshold
                ratings[f"tiers.{tier.name}.exit_threshold"] = tier.exit_threshold
        for key, rating in ratings.items():
            if rating is not None and not scale.lowest <= rating <= scale.highest:
                raise RenownError(f"the policy's {key} is {rating:g}, outside the scale {scale}")


NO_POLICY = Policy()
