"""Converting a task to a weighted observation: job size, repeat employers and private groups."""

import math

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.competencies import CATEGORY, SKILL, get_task_share, make_key
from renown_models.compiled import inlined, kernel
from renown_models.kinds.joint.parameters import Parameters, get_base
from renown_models.kinds.joint.state import (
    HEADER_SIZE,
    MAX_STATE_SIZE,
    Record,
    get_employer,
    get_header,
    list_employer_ends,
    promote_employer,
)
from renown_models.names import NO_NAME, find_sorted_index
from renown_models.tasks import Tasks

HALF_WEIGHT_SIZE = 0.08  # as a share of the usual amount
MIN_SIZE_WEIGHT = 0.02
MAX_EMPLOYER_WEIGHT = 4.0  # the limit of the sum of one employer's weights
REVISION_RATE = 0.1  # the share of that sum that each further rating replaces
EMPLOYER_WINDOW_DAYS = 30.01  # with a margin for the rounding of a stored day
CATEGORY_HALF_COUNT = 30.0  # the count of ratings at which the fit half knows a category

OBSERVATION = np.dtype(
    [(name, "f8") for name in ("rating", "gap_days", "base", "new_category_share")]
    + [(name, "f8") for name in ("size_weight", "market_factor", "weight", "slump_weight")]
    + [(name, "f8") for name in ("revision_weight", "revision", "group_sum", "group_weight")]
)


def observe_tasks(params: Parameters, tasks: Tasks, worker_start: Ints) -> Record:
    """Return the OBSERVATION of every task, without running the filter."""
    observations = np.zeros(len(tasks.day), OBSERVATION)
    _fill_observations(params, tasks, worker_start, np.empty(MAX_STATE_SIZE), observations)
    return observations


@kernel
def _fill_observations(
    params: Parameters, tasks: Tasks, worker_start: Ints, state: Floats, out: Record
) -> None:
    for worker in range(len(worker_start) - 1):
        state[:HEADER_SIZE], size = 0.0, HEADER_SIZE
        for row in range(worker_start[worker], worker_start[worker + 1]):
            size = observe_task(params, state, size, tasks, row, out[row])


@inlined
def observe_task(
    params: Parameters, state: Floats, size: int, tasks: Tasks, row: int, out: Record
) -> int:
    """Write a task's OBSERVATION to `out`, and put its employer last. Return the state's size."""
    size = promote_employer(state, size, tasks.employer[row])
    header = get_header(state)
    out.rating = tasks.rating[row]
    out.gap_days = max(tasks.day[row] - header.day, 0.0) if header.day else 0.0
    header.day = tasks.day[row]
    usual_amount = _look_up_work(params, tasks, row, out)
    _weigh_amount(header, _get_comparable_amount(header, tasks, row), usual_amount, out)
    out.size_weight *= tasks.weight[row]
    _weigh_employer(header, get_employer(state, size), out)
    out.group_weight = 0.0
    if not math.isnan(tasks.private_rating[row]):
        _add_to_group(params, state, size, tasks.private_rating[row], out)
    return size


@inlined
def _look_up_work(params: Parameters, tasks: Tasks, row: int, out: Record) -> float:
    """Write the base of the task's work and how new its category is. Return its usual amount."""
    index = find_sorted_index(params.keys, make_key(CATEGORY, int(tasks.category[row])))
    rating_count = params.rating_counts[index] if index >= 0 else 0.0
    is_named = tasks.category[row] != NO_NAME and len(params.keys) > 0
    out.new_category_share = is_named * CATEGORY_HALF_COUNT / (CATEGORY_HALF_COUNT + rating_count)
    out.base = category_base = params.bases[index] if index >= 0 else 0.0
    for code in tasks.skills[tasks.skill_start[row] : tasks.skill_start[row + 1]]:
        skill_base = get_base(params, make_key(SKILL, code), category_base)
        out.base += get_task_share(tasks, row, 1) * (skill_base - category_base)
    return float(params.usual_amounts[index]) if index >= 0 else params.usual_amount


@inlined
def _get_comparable_amount(header: Record, tasks: Tasks, row: int) -> float:
    """Return the task's amount, or NaN if it names a currency other than the worker's first."""
    amount, currency = float(tasks.amount[row]), tasks.currency[row]
    if amount > 0 and header.currency == NO_NAME:
        header.currency = currency
    return amount if currency == NO_NAME or currency == header.currency else math.nan


@inlined
def _weigh_amount(header: Record, amount: float, usual_amount: float, out: Record) -> None:
    """Compare `amount` with the worker's recent geometric mean, and with `usual_amount`."""
    out.size_weight = out.market_factor = 1.0
    header.paid_weight *= 365.0 / (365.0 + out.gap_days)
    if amount > 0:
        log_ratio = math.log(amount) - header.log_amount
        # A few amounts say little about the worker's usual size, so the ratio is shrunk toward 1.
        confidence = header.paid_weight / (header.paid_weight + 1.0)
        out.size_weight = _compute_size_weight(math.exp(confidence * log_ratio))
        # The square keeps a burst of tiny jobs from becoming the usual size.
        header.paid_weight += out.size_weight**2
        header.log_amount += log_ratio * out.size_weight**2 / header.paid_weight
        if usual_amount > 0:
            out.market_factor = min(
                _compute_size_weight(amount / usual_amount) / out.size_weight, 1
            )


@inlined
def _compute_size_weight(ratio: float) -> float:
    return 1.0 if ratio >= 0.5 else max(1 / (1 + (HALF_WEIGHT_SIZE / ratio) ** 4), MIN_SIZE_WEIGHT)


@inlined
def _weigh_employer(header: Record, employer: Record, out: Record) -> None:
    """Split the size weight into new weight, and a revision of the employer's earlier ratings."""
    used_share = min(employer.weight / MAX_EMPLOYER_WEIGHT, 1.0)
    out.weight = out.size_weight * (1.0 - used_share)
    out.revision_weight = out.size_weight * used_share * REVISION_RATE * employer.weight
    out.slump_weight = 0.0
    if employer.weight == 0 or header.day - employer.movement_day >= EMPLOYER_WINDOW_DAYS:
        out.slump_weight = out.weight
        employer.movement, employer.movement_day = 0.0, header.day
    employer.mean = employer.mean if employer.weight else header.score
    employer.weight += out.weight
    deviation = 0.0 if math.isnan(out.rating) else out.rating - employer.mean
    out.revision = out.revision_weight * deviation
    employer.mean += (out.weight * deviation + out.revision) / employer.weight


@inlined
def _add_to_group(params: Parameters, state: Floats, size: int, rating: float, out: Record) -> None:
    """Hold back a private `rating`, and write its group's totals to `out` once that is complete."""
    header, employer = get_header(state), get_employer(state, size)
    weight = out.weight * out.market_factor
    header.group_sum += weight * rating
    header.group_weight += weight
    # An employer adds at most 1 to the size, so a complete group has enough distinct employers.
    header.group_size += min(weight, 1.0 - employer.group_share)
    employer.group_share = min(employer.group_share + weight, 1.0)
    if header.group_size > params.private_group_size - 0.5:
        out.group_sum, out.group_weight = header.group_sum, header.group_weight
        header.group_sum = header.group_weight = header.group_size = 0.0
        for end in list_employer_ends(state, size):
            get_employer(state, end).group_share = 0.0
