"""Parsing and validating a policy file, and the form of a policy in a model file."""

import tomllib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, get_args

from renown_models.errors import RenownError
from renown_models.files import read_file
from renown_models.name_form import MAX_NAME_BYTES, normalize_name
from renown_models.policy import OutcomeRule, Policy, Tier, TierMetric

MAX_POLICY_BYTES = 8 * 1024 * 1024
MAX_TABLE_KEYS = 100_000  # of the outcomes, of each kind of alias and of the exchange rates
MAX_TIERS = 32
MAX_EVIDENCE = 1_000  # a tier state holds up to this many employers
WEIGHT_BOUNDS = (0.001, 1.0)
RATE_BOUNDS = (1e-15, 1e15)
_MAX_MAGNITUDE = 1e9  # of a rating, a threshold or a priority
_IGNORE = "ignore"

type _Table = dict[str, Any]


def load_policy(path: Path) -> Policy:
    """Read and validate the policy file at `path`."""
    content = read_file(path, MAX_POLICY_BYTES, "a policy file")
    try:
        return parse_policy(tomllib.loads(content.decode("utf-8-sig")))
    except RecursionError:
        raise RenownError(f"{path}: its values are nested too deeply") from None
    except (ValueError, RenownError) as error:
        raise RenownError(f"{path}: {error}") from None


def parse_policy(settings: _Table) -> Policy:
    """Validate `settings`, the tables of a policy file. An error names the key at fault."""
    _validate_table(settings, "the policy", ("outcomes", "aliases", "amounts", "tiers"))
    aliases = _validate_table(settings.get("aliases", {}), "aliases", ("categories", "skills"))
    amounts = _validate_table(
        settings.get("amounts", {}), "amounts", ("weighting", "exchange_rates")
    )
    has_size_weighting = amounts.get("weighting", True)
    if not isinstance(has_size_weighting, bool):
        raise RenownError("amounts.weighting: must be true or false")
    tiers = _validate_table(settings.get("tiers", {}), "tiers", max_key_count=MAX_TIERS)
    return Policy(
        _parse_named_values(settings.get("outcomes", {}), "outcomes", _parse_outcome),
        _parse_aliases(aliases.get("categories", {}), "aliases.categories"),
        _parse_aliases(aliases.get("skills", {}), "aliases.skills"),
        _parse_named_values(
            amounts.get("exchange_rates", {}), "amounts.exchange_rates", _parse_rate
        ),
        has_size_weighting,
        tuple(_parse_tier(name, table) for name, table in tiers.items()),
    )


def get_policy_settings(policy: Policy) -> _Table:
    """Return the settings from which `parse_policy` makes `policy`, as JSON values."""
    aliases = {"categories": dict(policy.category_aliases), "skills": dict(policy.skill_aliases)}
    amounts = _omit_empty({"exchange_rates": dict(policy.exchange_rates)})
    settings = {
        "outcomes": {name: _get_outcome_settings(rule) for name, rule in policy.outcomes.items()},
        "aliases": _omit_empty(aliases),
        "amounts": amounts if policy.has_size_weighting else {"weighting": False, **amounts},
        "tiers": {table.pop("name"): table for table in map(asdict, policy.tiers)},
    }
    return _omit_empty(settings)


def encode_policy(policy: Policy) -> _Table:
    """Return `policy` as JSON. Its tiers are a list, since a model's id ignores key order."""
    settings = get_policy_settings(policy)
    return settings | {"tiers": list(settings.get("tiers", {}).items())}


def decode_policy(content: _Table) -> Policy:
    """Invert `encode_policy`."""
    return parse_policy(content | {"tiers": dict(content.get("tiers", ()))})


def _omit_empty(table: _Table) -> _Table:
    return {key: value for key, value in table.items() if value}


def _get_outcome_settings(rule: OutcomeRule) -> _Table | str:
    if rule.is_ignored:
        return _IGNORE
    since = rule.since and rule.since.isoformat()
    settings = {"imputed_rating": rule.imputed_rating, "weight": rule.weight, "since": since}
    return {key: value for key, value in settings.items() if value is not None}


def _validate_table(
    table: Any, key: str, valid_keys: Collection[str] = (), max_key_count: int = MAX_TABLE_KEYS
) -> _Table:
    """Return `table`, the value of `key`. If there are `valid_keys`, it may have no others."""
    if not isinstance(table, dict):
        raise RenownError(f"{key}: must be a table")
    if len(table) > max_key_count:
        raise RenownError(f"{key}: has more than {max_key_count:,} keys")
    if valid_keys and (unknown_keys := [name for name in table if name not in valid_keys]):
        raise RenownError(
            f"{key} has the unknown key {unknown_keys[0]!r}: expected {', '.join(valid_keys)}"
        )
    return table


def _parse_named_values[Value](
    table: Any, key: str, parse_value: Callable[[Any, str], Value]
) -> dict[str, Value]:
    """Return `table` with normalized, sorted keys and with `parse_value` applied to each value."""
    values: dict[str, Value] = {}
    for raw_name, value in _validate_table(table, key).items():
        name = _parse_name(raw_name, f"a key of {key}")
        if name in values:
            raise RenownError(f"{key}: {name!r} is given twice, as letter case is ignored")
        values[name] = parse_value(value, f"{key}.{name}")
    return dict(sorted(values.items()))


def _parse_name(value: Any, key: str) -> str:
    if isinstance(value, dict):
        raise RenownError(f'{key}: must be text. Quote a name with a period, as in "node.js".')
    name = normalize_name(value) if isinstance(value, str) else ""
    if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise RenownError(f"{key}: must be a name of 1 to {MAX_NAME_BYTES} bytes")
    return name


def _parse_number(value: Any, key: str, lowest: float, highest: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise RenownError(f"{key}: must be a number")
    if not lowest <= value <= highest:
        raise RenownError(f"{key}: must be from {lowest:g} to {highest:g}, not {value}")
    return float(value)


def _parse_rate(value: Any, key: str) -> float:
    return _parse_number(value, key, *RATE_BOUNDS)


def _parse_time(value: Any, key: str) -> datetime:
    """A date means its first moment, and a time with no offset is in UTC."""
    with suppress(TypeError, ValueError, OverflowError):
        time = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    raise RenownError(f"{key}: must be a date or a time, such as 2026-01-01")


def _parse_outcome(value: Any, key: str) -> OutcomeRule:
    if value == _IGNORE:
        return OutcomeRule(is_ignored=True)
    if isinstance(value, dict):
        _validate_table(value, key, ("imputed_rating", "weight", "since"))
    if not isinstance(value, dict) or value.keys() <= {"since"}:
        raise RenownError(f'{key}: must be "{_IGNORE}", or a table with imputed_rating or weight')
    rule = OutcomeRule(
        weight=_parse_number(value.get("weight", 1), f"{key}.weight", *WEIGHT_BOUNDS)
    )
    if "imputed_rating" in value:
        rating = _parse_rating(value["imputed_rating"], f"{key}.imputed_rating")
        rule = replace(rule, imputed_rating=rating)
    if "since" in value:
        rule = replace(rule, since=_parse_time(value["since"], f"{key}.since"))
    return rule


def _parse_rating(value: Any, key: str) -> float:
    return _parse_number(value, key, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)


def _parse_aliases(table: Any, key: str) -> dict[str, str]:
    aliases = _parse_named_values(table, key, _parse_name)
    for old_name, new_name in aliases.items():
        if key.endswith("skills") and "|" in old_name + new_name:
            raise RenownError(f"{key}.{old_name}: a skill cannot contain |")
        if new_name == old_name:
            raise RenownError(f"{key}.{old_name}: is an alias of itself, as letter case is ignored")
        if new_name in aliases:
            raise RenownError(
                f"{key}.{old_name}: {new_name!r} is itself an alias of {aliases[new_name]!r}. "
                "Aliases cannot form a chain or a cycle: map each old name to its final name."
            )
    return aliases


def _parse_tier(name: str, table: Any) -> Tier:
    key = f"tiers.{name}"
    if not (name.strip() and name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES):
        raise RenownError(f"a key of tiers: must be printable, and of 1 to {MAX_NAME_BYTES} bytes")
    keys = ("metric", "entry_threshold", "exit_threshold", "min_evidence", "priority")
    _validate_table(table, key, keys)
    metric = table.get("metric", "score")
    if metric not in (metrics := get_args(TierMetric.__value__)):
        raise RenownError(f"{key}.metric: must be one of {', '.join(metrics)}")
    if "entry_threshold" not in table:
        raise RenownError(f"{key}: entry_threshold is required")
    bounds = (0, 100) if metric == "percentile" else (-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    entry_threshold = _parse_number(table["entry_threshold"], f"{key}.entry_threshold", *bounds)
    exit_threshold = _parse_number(
        table.get("exit_threshold", entry_threshold), f"{key}.exit_threshold", *bounds
    )
    if exit_threshold > entry_threshold:
        raise RenownError(
            f"{key}: exit_threshold {exit_threshold:g} is above entry_threshold {entry_threshold:g}"
        )
    evidence = _parse_number(table.get("min_evidence", 0), f"{key}.min_evidence", 0, MAX_EVIDENCE)
    priority = _parse_number(
        table.get("priority", 0), f"{key}.priority", -_MAX_MAGNITUDE, _MAX_MAGNITUDE
    )
    return Tier(name, metric, entry_threshold, exit_threshold, evidence, priority)
