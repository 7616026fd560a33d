"""A worker's running totals, and the covariates derived from them."""

import math

from renown_models.arrays import Floats
from renown_models.compiled import kernel
from renown_models.kinds.bounded import clamp
from renown_models.kinds.hmm.parameters import (
    EARNINGS,
    FIRST_DAY,
    HIRING_RATE,
    HOURLY_RATE,
    HOURS,
    JOBS,
    RECORD_SIZE,
    REPUTATION,
    TENURE,
    Parameters,
)
from renown_models.tasks import Tasks

PRIOR_TASK_COUNT = 2.0  # pseudo-observations at the market mean, which define a new worker's value
_UNKNOWN_RATE = -1.0
_MAX_AMOUNT = 1e15
_MAX_Z_SCORE = 5.0  # prevents extrapolation far outside the training data


@kernel
def init_record(record: Floats) -> None:
    """Reset `record` to that of a worker with no tasks."""
    for field in range(RECORD_SIZE):
        record[field] = 0.0
    record[HOURLY_RATE] = _UNKNOWN_RATE


@kernel
def add_task(record: Floats, tasks: Tasks, row: int) -> None:
    """Add `row` of `tasks` to the totals in `record`."""
    if not record[JOBS]:
        record[FIRST_DAY] = tasks.day[row]
    record[REPUTATION] += tasks.rating[row]
    record[JOBS] += 1.0
    record[EARNINGS] += _get_or_default(tasks.amount[row], 0.0)
    record[HOURS] += _get_or_default(tasks.hours[row], 0.0)
    record[TENURE] = max(tasks.day[row] - record[FIRST_DAY], 0.0)
    record[HOURLY_RATE] = _get_or_default(tasks.hourly_rate[row], record[HOURLY_RATE])


@kernel
def compute_emission_covariates(
    parameters: Parameters, record: Floats, hourly_rate: float
) -> tuple[float, float]:
    """Return X, the reputation and hourly rate. A missing `hourly_rate` defaults to `record`'s."""
    rate = _get_or_default(hourly_rate, record[HOURLY_RATE])
    if rate == _UNKNOWN_RATE:
        return _compute_reputation(parameters, record), 0.0
    return _compute_reputation(parameters, record), _standardize_covariate(
        parameters, HOURLY_RATE, math.log1p(rate)
    )


@kernel
def fill_transition_covariates(
    parameters: Parameters, record: Floats, hiring_rate: float, covariates: Floats
) -> None:
    """Write a leading 1, then Z, to `covariates`. A missing `hiring_rate` is the market mean."""
    covariates[0] = 1.0
    covariates[1 + REPUTATION] = _compute_reputation(parameters, record)
    for field in range(JOBS, HOURLY_RATE):
        covariates[1 + field] = _standardize_covariate(
            parameters, field, math.log(1.0 + record[field])
        )
    is_known = hiring_rate >= 0.0
    covariates[-1] = (
        _standardize_covariate(parameters, HIRING_RATE, hiring_rate) if is_known else 0.0
    )


@kernel
def _compute_reputation(parameters: Parameters, record: Floats) -> float:
    """(Σ y + 2 market mean) / (jobs + 2), standardised."""
    total = record[REPUTATION] + PRIOR_TASK_COUNT * parameters.market_mean
    return _standardize_covariate(parameters, REPUTATION, total / (record[JOBS] + PRIOR_TASK_COUNT))


@kernel
def _standardize_covariate(parameters: Parameters, covariate: int, value: float) -> float:
    z_score = (value - parameters.centre[covariate]) * parameters.inverse_spread[covariate]
    return clamp(z_score, -_MAX_Z_SCORE, _MAX_Z_SCORE)


@kernel
def _get_or_default(value: float, default: float) -> float:
    return min(value, _MAX_AMOUNT) if value >= 0.0 else default
