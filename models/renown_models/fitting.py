"""Fit any kind of model. Option values may be strings."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib import import_module
from types import ModuleType
from typing import Any, cast

from pydantic import BaseModel, ValidationError

from renown_models.errors import RenownError
from renown_models.history import History
from renown_models.kinds import DEFAULT_KIND, get_package_name, load_kind, validate_policy
from renown_models.model import Model
from renown_models.population_fit import fit_population


def fit(
    history: History,
    kind: str = DEFAULT_KIND,
    options: Mapping[str, Any] | None = None,
    progress: Callable[[str, float], None] | None = None,
) -> Model:
    """Fit a model of `kind` to `history`, with the kind's `options`.

    `progress` is called with the current stage and the completed fraction of the work. Raises
    `RenownError` if an option is invalid or `history` has no public rating. The model has the
    policy of `history`, and learns from imputed ratings as from any others.
    """
    validated_options = _validate_options(kind, options or {})
    validate_policy(kind, history.policy)
    currency = history.find_main_currency()
    if currency or history.currencies:
        history = replace(history, tasks=history.tasks.mask_other_currencies(currency or ""))
    public_history = history.drop_private_only()
    if not len(public_history):
        raise RenownError("there are no rated tasks to fit a model to")
    training_history = history if load_kind(kind).reads_private_ratings else public_history
    model: Model = _import_fit_module(kind).fit(
        training_history, validated_options, progress or (lambda *_: None)
    )
    last_day = float(training_history.tasks.day.max())
    last_completed_at = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=last_day)
    details = model.details | {"fitted_until": last_completed_at.isoformat()}
    model = replace(model, private_scale=history.scales.private, details=details)
    population = fit_population(model, history)
    return replace(model, population=population, policy=history.policy, currency=currency)


def get_training_cutoff(model: Model) -> datetime | None:
    """Return the completion time of the last training task of `model`, if it is recorded.

    The built-in model and files from release 0.1 do not record it.
    """
    timestamp = model.details.get("fitted_until")
    return datetime.fromisoformat(timestamp) if timestamp else None


def get_options_schema(kind: str) -> type[BaseModel]:
    """Return the options schema of `kind`, with defaults and descriptions."""
    fit_module = _import_fit_module(kind)
    # A package that holds several kinds has a subclass of its Options for each.
    options = getattr(fit_module, "OPTIONS_BY_KIND", {}).get(kind, fit_module.Options)
    return cast(type[BaseModel], options)


def _import_fit_module(kind: str) -> ModuleType:
    return import_module(f"{get_package_name(kind)}.fit")


def _validate_options(kind: str, options: Mapping[str, Any]) -> BaseModel:
    schema = get_options_schema(kind)
    try:
        return schema.model_validate(dict(options))
    except ValidationError as error:
        first_error = error.errors()[0]
        name = str(first_error["loc"][0]) if first_error["loc"] else ""
        if first_error["type"] == "extra_forbidden":
            cause = f"has no option {name!r}"
        else:
            assignment = f"{name}={options.get(name)}" if name else "these options"
            cause = f"cannot take {assignment}: {first_error['msg'].removeprefix('Value error, ')}"
        valid_names = ", ".join(schema.model_fields)
        raise RenownError(f"the {kind} model {cause}. Its options are {valid_names}") from None
