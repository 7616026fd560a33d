"""The live filter of `binomial`, `multinomial` and `lds`."""

import math

from renown_models.arrays import Floats
from renown_models.competencies import CATEGORY, get_code, get_kind, has_competency
from renown_models.compiled import kernel
from renown_models.fold import Job, run_program
from renown_models.kinds import Kind
from renown_models.kinds.bounded import compute_wilson_interval, logistic, logit
from renown_models.kinds.transfer.belief import get_belief_size, init_belief, update_belief
from renown_models.kinds.transfer.parameters import (
    BELIEFS_END,
    BUCKETS,
    CATEGORY_MEAN,
    COUNT,
    ENTROPY,
    EXTENDED,
    HEADER_SIZE,
    INITIAL_MEAN,
    INITIAL_VARIANCE,
    INTERCEPT,
    LIFT,
    MAX_EMPLOYERS,
    MEAN,
    NO_TRANSFER,
    OTHER_CATEGORIES,
    QUALITY,
    RATING_SUM,
    REHIRES,
    ROW,
    SAME_CATEGORY,
    TASKS,
    TERMS,
    VARIANCE,
    WORKER_MEAN,
    Parameters,
    get_array_shapes,
)
from renown_models.names import NO_NAME, find_sorted_index
from renown_models.tasks import Tasks

_NOT_FOUND = -1


@kernel
def initialize_state(parameters: Parameters, state: Floats) -> int:
    """Write the prior belief over all tasks to `state`, and return the size of the state."""
    size = HEADER_SIZE + get_belief_size(parameters)
    state[RATING_SUM] = 0.0
    state[BELIEFS_END] = size
    init_belief(parameters, state[HEADER_SIZE:], len(parameters.categories))
    return size


@kernel
def apply_task(
    parameters: Parameters, state: Floats, size: int, tasks: Tasks, row: int, scratch: Floats
) -> int:
    """Update the overall and the category belief with the task at `row`, and count the hire."""
    rating = tasks.rating[row]
    state[RATING_SUM] += rating
    update_belief(parameters, state[HEADER_SIZE:], rating)
    target = _get_category_row(parameters, tasks.category[row])
    if target < len(parameters.categories):
        offset = _find_belief(parameters, state, target)
        if offset == _NOT_FOUND:
            offset = int(state[BELIEFS_END])
            belief_width = get_belief_size(parameters)
            _shift_right(state, offset, size, belief_width)
            init_belief(parameters, state[offset:], target)
            state[BELIEFS_END] += belief_width
            size += belief_width
        update_belief(parameters, state[offset:], rating)
    if parameters.transfer == EXTENDED and tasks.employer[row] != NO_NAME:
        return _count_hire(state, size, tasks.employer[row])
    return size


@kernel
def answer_question(
    parameters: Parameters, state: Floats, size: int, questions: Tasks, row: int, scratch: Floats
) -> tuple[float, float, float]:
    """Return score, low and high for the category and employer of the question at `row`."""
    target = _get_category_row(parameters, questions.category[row])
    score, variance = _estimate_rating(
        parameters, state, size, target, questions.employer[row], scratch
    )
    return compute_wilson_interval(score, variance)


@kernel
def score_competency(
    parameters: Parameters,
    state: Floats,
    size: int,
    key: int,
    tasks: Tasks,
    row: int,
    scratch: Floats,
) -> tuple[float, bool]:
    """Return the score of the category `key`, and whether the task at `row` has that category."""
    if get_kind(key) != CATEGORY:
        return math.nan, False
    target = _get_category_row(parameters, get_code(key))
    score, variance = _estimate_rating(parameters, state, size, target, NO_NAME, scratch)
    return compute_wilson_interval(score, variance)[0], has_competency(tasks, row, key)


@kernel
def _get_category_row(parameters: Parameters, category: int) -> int:
    """Return the parameter row of `category`. An unknown category gets the default, last row."""
    row = find_sorted_index(parameters.categories, category)
    return row if row >= 0 else len(parameters.categories)


@kernel
def fill_terms(
    parameters: Parameters, state: Floats, size: int, target: int, employer: int, terms: Floats
) -> None:
    """Write the regressors of equations 17 and 21 for category row `target` to `terms`.

    The lifts of the other categories are summed into one term.
    """
    for term in range(len(terms)):
        terms[term] = 0.0
    terms[INTERCEPT] = 1.0
    default_row = len(parameters.categories)
    belief_width = get_belief_size(parameters)
    task_count = state[HEADER_SIZE + COUNT]
    entropy = categorized_count = 0.0
    for offset in range(HEADER_SIZE, int(state[BELIEFS_END]), belief_width):
        if state[offset + ROW] == target:
            terms[SAME_CATEGORY] = state[offset + LIFT]
        elif offset > HEADER_SIZE and target != default_row:
            terms[OTHER_CATEGORIES] += state[offset + LIFT]
        if offset > HEADER_SIZE and parameters.transfer == EXTENDED:
            categorized_count += state[offset + COUNT]
            entropy -= state[offset + COUNT] * math.log(state[offset + COUNT])
    if parameters.transfer != EXTENDED:
        return
    market_mean = parameters.category_mean[default_row]
    employer_offset = _find_employer(state, size, employer)
    market_log_odds = logit(market_mean, parameters.clip)
    terms[ENTROPY] = (
        math.log(categorized_count) + entropy / categorized_count if categorized_count else 0.0
    )
    terms[TASKS] = math.log1p(task_count)
    terms[REHIRES] = math.log1p(state[employer_offset + 1]) if employer_offset < size else 0.0
    worker_mean = (state[RATING_SUM] + market_mean) / (task_count + 1.0)
    terms[WORKER_MEAN] = logit(worker_mean, parameters.clip) - market_log_odds
    terms[CATEGORY_MEAN] = (
        logit(parameters.category_mean[target], parameters.clip) - market_log_odds
    )


@kernel
def _estimate_rating(
    parameters: Parameters, state: Floats, size: int, target: int, employer: int, terms: Floats
) -> tuple[float, float]:
    """Return the expected rating in category row `target`, and the variance of the quality."""
    belief_offset = _find_belief(parameters, state, target)
    if belief_offset == _NOT_FOUND:
        mean = parameters.dynamics[target, INITIAL_MEAN]
        variance = parameters.dynamics[target, INITIAL_VARIANCE]
    else:
        mean = state[belief_offset + MEAN]
        variance = state[belief_offset + VARIANCE]
    if parameters.transfer == NO_TRANSFER:
        score = state[max(belief_offset, HEADER_SIZE) + QUALITY]
    else:
        score = _compute_transfer_score(parameters, state, size, target, employer, terms)
        if not len(parameters.bucket_prior):
            return score, variance
    # This score does not refine the Kalman mean, so their squared distance adds to the variance.
    return score, variance + (score - mean) ** 2


@kernel
def _compute_transfer_score(
    parameters: Parameters, state: Floats, size: int, target: int, employer: int, terms: Floats
) -> float:
    """logit E[y] = c_j + Σ_k a_jk lift_k + the extended terms, for the target category j."""
    fill_terms(parameters, state, size, target, employer, terms)
    log_odds = 0.0
    for term in range(len(terms)):
        log_odds += parameters.coefficients[target, term] * terms[term]
    belief_width = get_belief_size(parameters)
    row_count = len(parameters.coefficients)
    for offset in range(HEADER_SIZE + belief_width, int(state[BELIEFS_END]), belief_width):
        pair = find_sorted_index(parameters.pairs, target * row_count + int(state[offset + ROW]))
        if pair >= 0:
            excess = (
                parameters.pair_coefficients[pair]
                - parameters.coefficients[target, OTHER_CATEGORIES]
            )
            log_odds += excess * state[offset + LIFT]
    return logistic(log_odds)


@kernel
def _find_belief(parameters: Parameters, state: Floats, row: int) -> int:
    for offset in range(HEADER_SIZE, int(state[BELIEFS_END]), get_belief_size(parameters)):
        if state[offset + ROW] == row:
            return offset
    return _NOT_FOUND


@kernel
def _find_employer(state: Floats, size: int, employer: int) -> int:
    for offset in range(int(state[BELIEFS_END]), size, 2):
        if state[offset] == employer:
            return offset
    return size


@kernel
def _count_hire(state: Floats, size: int, employer: int) -> int:
    """Increment the hire count of `employer` and move it to the front. Return the new size."""
    first = int(state[BELIEFS_END])
    offset = _find_employer(state, size, employer)
    hire_count = state[offset + 1] if offset < size else 0.0
    if offset == size:
        size = min(size + 2, first + 2 * MAX_EMPLOYERS)
        offset = size - 2
    _shift_right(state, first, offset, 2)
    state[first] = employer
    state[first + 1] = hire_count + 1.0
    return size


@kernel
def _shift_right(state: Floats, first: int, end: int, distance: int) -> None:
    for offset in range(end - 1, first - 1, -1):
        state[offset + distance] = state[offset]


@kernel
def run(parameters: Parameters, job: Job, first_run: int, answer: int) -> tuple[int, int]:
    """Execute `job` with this kind's kernels. See `fold.run_program`."""
    return run_program(
        initialize_state,
        apply_task,
        answer_question,
        score_competency,
        parameters,
        job,
        first_run,
        answer,
    )


def get_buffer_sizes(parameters: Parameters) -> tuple[int, int]:
    """Return the maximum state size and the scratch buffer size that `parameters` need."""
    beliefs_size = (len(parameters.categories) + 1) * (BUCKETS + len(parameters.bucket_prior))
    return HEADER_SIZE + beliefs_size + 2 * MAX_EMPLOYERS, len(TERMS)


KIND = Kind(Parameters, run, get_buffer_sizes, get_array_shapes)
