"""Interpreting entries under a policy. Ledgers store the entries as they arrived."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta

import numpy as np

from renown_models.arrays import Flags, Floats, Ints
from renown_models.policy import OutcomeRule, Policy
from renown_streams.events.entries import Entries, split_skill_lists
from renown_streams.events.extra_fields import clear_extra_field
from renown_streams.native.byte_column import ByteColumn, stack_columns
from renown_streams.native.timestamps import NO_TIME

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NO_RULE = OutcomeRule()
_MAX_FLOAT = np.finfo(np.float64).max


def apply_policy(entries: Entries, policy: Policy) -> Entries:
    """Return `entries` as `policy` interprets them. Each row depends only on itself."""
    if policy.outcomes:
        entries = _apply_outcomes(entries, policy.outcomes)
    if policy.category_aliases or policy.skill_aliases:
        category, skills = apply_aliases(entries.category, entries.skills, policy)
        entries = entries._replace(category=category, skills=skills)
    if policy.exchange_rates:
        entries = _convert_amounts(entries, policy.exchange_rates)
    if not policy.has_size_weighting:
        entries = entries._replace(covariates=entries.covariates * [np.nan, 1, 1])
    return entries


def apply_aliases(
    category: ByteColumn, skills: ByteColumn, policy: Policy
) -> tuple[ByteColumn, ByteColumn]:
    """Return the columns `category` and `skills` with the aliases of `policy` resolved."""
    has_alias = _map_names(category, policy.category_aliases.__contains__) > 0
    category = _replace_items(category, has_alias, policy.resolve_category)
    skill_start, names = split_skill_lists(skills)
    rows = np.arange(skills.size).repeat(np.diff(skill_start))
    has_alias = np.zeros(skills.size, np.bool_)
    has_alias[rows[_map_names(names, policy.skill_aliases.__contains__) > 0]] = True
    return category, _replace_items(
        skills, has_alias, lambda joined: "|".join(policy.resolve_skills(joined.split("|")))
    )


def find_decisive_outcomes(entries: Entries, policy: Policy) -> Flags:
    """Return which `entries` have an outcome by which `policy` can decide whether a task counts."""
    if not policy.outcomes:
        return np.zeros(len(entries.kind), np.bool_)

    def is_decisive(name: str) -> bool:
        rule = policy.outcomes.get(name, _NO_RULE)
        return rule.is_ignored or rule.imputed_rating is not None

    return _map_names(entries.get_column("outcome"), is_decisive) > 0


def compute_earliest_times(entries: Entries, policy: Policy) -> Ints:
    """Return the earliest time at which the task of each of `entries` can fold under `policy`."""
    if not policy.outcomes:
        return entries.at
    earliest = np.minimum(entries.at, entries.completed_at)
    return np.where(find_decisive_outcomes(entries, policy), earliest, entries.at)


def list_currencies(entries: Entries) -> list[str]:
    """Return the distinct currencies of `entries`."""
    if not entries.extras.lengths.any():
        return []
    return list(filter(None, entries.get_column("currency").find_distinct()[0].to_texts()))


def _apply_outcomes(entries: Entries, outcomes: Mapping[str, OutcomeRule]) -> Entries:
    """An imputed rating is dated at `completed_at`, as `rated_at` may be a private rating's."""
    names, indices = entries.get_column("outcome").find_distinct()
    rules = [outcomes.get(name, _NO_RULE) for name in names.to_texts()]
    since = np.array([_get_start_time(rule) for rule in rules], np.int64)[indices]
    weight = np.array([0.0 if rule.is_ignored else rule.weight for rule in rules])[indices]
    rating = np.array([rule.imputed_rating for rule in rules], np.float64)[indices]
    is_in_force = entries.completed_at >= since
    is_imputed = is_in_force & np.isnan(entries.rating) & ~np.isnan(rating)
    return entries._replace(
        at=np.where(is_imputed, entries.completed_at, entries.at),
        rating=np.where(is_imputed, rating, entries.rating),
        extras=clear_extra_field(entries.extras, "rated_at", is_imputed),
        weight=np.where(is_in_force, weight, 1.0),
        is_imputed=is_imputed,
    )


def _get_start_time(rule: OutcomeRule) -> int:
    return (rule.since - _UNIX_EPOCH) // timedelta(microseconds=1) if rule.since else NO_TIME


def _convert_amounts(entries: Entries, rates: Mapping[str, float]) -> Entries:
    """An amount with no currency is unchanged, and one whose currency has no rate becomes null."""
    currency = entries.get_column("currency")
    rate = _map_names(currency, lambda name: rates.get(name, np.nan) if name else 1.0)
    with np.errstate(over="ignore"):
        covariates = entries.covariates * np.column_stack((rate, np.ones_like(rate), rate))
    return entries._replace(
        covariates=covariates.clip(-_MAX_FLOAT, _MAX_FLOAT),
        extras=clear_extra_field(entries.extras, "currency", currency.lengths > 0),
    )


def _map_names(names: ByteColumn, get_value: Callable[[str], float]) -> Floats:
    """Return `get_value` of each of `names`, calling it once for each distinct name."""
    distinct, indices = names.find_distinct()
    values: Floats = np.array(list(map(get_value, distinct.to_texts())), np.float64)[indices]
    return values


def _replace_items(column: ByteColumn, mask: Flags, convert: Callable[[str], str]) -> ByteColumn:
    """Return `column` with `convert` applied to the items in `mask`."""
    if not mask.any():
        return column
    distinct, indices = column.take(mask).find_distinct()
    rows = np.arange(column.size)
    rows[mask] = column.size + indices
    converted = ByteColumn.from_texts(list(map(convert, distinct.to_texts())))
    return stack_columns(column, converted).take(rows)
