"""A policy's tiers under one model: their order, thresholds on the scale, and what is evidence."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Floats, Ints
from renown_models.model import DECIMALS, Model
from renown_models.names import hash_names
from renown_models.policy import Tier
from renown_models.tasks import Tasks

FULL_SIZE_SHARE = 0.2  # of the usual amount in the job's category
DEFAULT_FULL_SIZE_AMOUNT = 5.0  # for a model that has no usual amounts


class Thresholds(NamedTuple):
    """Columns indexed by tier. `column` is 0 to compare the score, and 1 to compare `low`."""

    column: Ints
    entry: Floats
    exit: Floats
    min_evidence: Ints


class TierRules(NamedTuple):
    """`tiers` and `thresholds` are in ascending order. Level 0 is no tier, and 1 the lowest."""

    tiers: tuple[Tier, ...]
    thresholds: Thresholds
    categories: Ints  # sorted codes
    full_size_amounts: Floats  # for each of `categories`, and then for any other

    @property
    def names(self) -> list[str | None]:
        """The name of each level."""
        return [None, *(tier.name for tier in self.tiers)]

    def find_full_size_ratings(self, tasks: Tasks) -> Flags:
        """Return which `tasks` have full weight and size, and an employer's public rating."""
        is_known = np.isin(tasks.category, self.categories)
        rows = np.where(is_known, self.categories.searchsorted(tasks.category), -1)
        is_small = (tasks.amount > 0) & (tasks.amount < self.full_size_amounts[rows])
        is_rated = ~(np.isnan(tasks.rating) | tasks.is_imputed)
        is_full_size: Flags = is_rated & (tasks.weight >= 1) & ~is_small
        return is_full_size


@lru_cache(maxsize=8)
def build_tier_rules(model: Model) -> TierRules:
    """Return the rules of `model`'s tiers.

    Tiers are ordered by `priority`, then by their entry threshold on the rating scale, with `low`
    above a score at the same value, then by `min_evidence`, and then by the policy's order.
    """
    entries = {tier: _to_scale(model, tier, tier.entry_threshold) for tier in model.policy.tiers}
    tiers = sorted(
        entries,
        key=lambda tier: (tier.priority, entries[tier], tier.metric == "low", tier.min_evidence),
    )
    thresholds = Thresholds(
        np.array([tier.metric == "low" for tier in tiers], np.int64),
        np.array([entries[tier] for tier in tiers], np.float64),
        np.array([_to_scale(model, tier, tier.exit_threshold) for tier in tiers], np.float64),
        np.array([math.ceil(tier.min_evidence) for tier in tiers], np.int64),
    )
    return TierRules(tuple(tiers), thresholds, *_list_full_size_amounts(model))


def _to_scale(model: Model, tier: Tier, threshold: float) -> float:
    """Return `threshold`, or for a percentile the lowest published score that reaches it."""
    if tier.metric != "percentile":
        return threshold
    unit = 10**DECIMALS
    steps = range(math.floor(model.scale.lowest * unit), math.ceil(model.scale.highest * unit) + 1)

    def compute_percentile(step: int) -> float:
        return model.compute_percentiles(np.array([step / unit]), np.ones(1, np.int64))[0] or 0.0

    return float((steps.start + bisect_left(steps, threshold, key=compute_percentile)) / unit)


def _list_full_size_amounts(model: Model) -> tuple[Ints, Floats]:
    """Return `categories` and `full_size_amounts` of `TierRules`."""
    population = model.population
    if not population or population.usual_amounts is None:
        return np.empty(0, np.int64), np.array([DEFAULT_FULL_SIZE_AMOUNT])
    names = population.names[: len(population.workers) - 1]
    rows = np.flatnonzero([kind == "category" for kind, _ in names])
    codes = hash_names([names[row][1] for row in rows])
    order = codes.argsort()
    return codes[order], FULL_SIZE_SHARE * population.usual_amounts[np.append(rows[order] + 1, 0)]
