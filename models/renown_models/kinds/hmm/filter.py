"""The live filter of `hmm`."""

import math
from typing import Any

from renown_models.arrays import Floats
from renown_models.competencies import LATENT, get_code, get_kind
from renown_models.compiled import kernel, template
from renown_models.fold import NO_TASK, Job, run_program
from renown_models.kinds import Kind
from renown_models.kinds.bounded import compute_wilson_interval
from renown_models.kinds.hmm.chain import (
    condition_on_rating,
    fill_emission_table,
    fill_transition_matrix,
    predict_next_state,
)
from renown_models.kinds.hmm.emission import (
    COEFFICIENT_COUNT,
    IS_INNER,
    STATISTIC_COUNT,
    Pair,
    compute_expected_rating,
    fill_rating_statistics,
)
from renown_models.kinds.hmm.parameters import (
    JOBS,
    RECORD_SIZE,
    REPUTATION,
    TRANSITION_SIZE,
    Parameters,
    get_array_shapes,
    migrate_from_format_1,
)
from renown_models.kinds.hmm.record import (
    PRIOR_TASK_COUNT,
    add_task,
    compute_emission_covariates,
    fill_transition_covariates,
    init_record,
)
from renown_models.kinds.hmm.weights import compute_relevance, fill_task_weights
from renown_models.names import NO_NAME
from renown_models.tasks import Tasks

# A question skips competencies below this fraction of its largest weight, to save time.
_MIN_RELATIVE_WEIGHT = 0.01
_FIXED_SCRATCH_SIZE = STATISTIC_COUNT + TRANSITION_SIZE


@kernel
def initialize_state(parameters: Parameters, state: Floats) -> int:
    """Write an empty record to `state`, with every competency in its first hidden state."""
    competency_count = len(parameters.shapes)
    max_state_count = parameters.emissions.shape[1]
    size: int = RECORD_SIZE + competency_count * (1 + max_state_count)
    for index in range(size):
        state[index] = 0.0
    init_record(state)
    for competency in range(competency_count):
        _get_belief(parameters, state, competency)[0] = 1.0
    return size


@kernel
def apply_task(
    parameters: Parameters, state: Floats, size: int, tasks: Tasks, row: int, scratch: Floats
) -> int:
    """Each competency of relevance r = w_d / max w conditions on the rating y, then transitions:

    b_k ← (1 - r) b_k + r b_k f_k(y | X) / Σ_l b_l f_l(y | X),   b ← (1 - r) b + r b P(Z)
    """
    competency_count = len(parameters.shapes)
    statistics = scratch[:STATISTIC_COUNT]
    transition_covariates = scratch[STATISTIC_COUNT:_FIXED_SCRATCH_SIZE]
    weights = scratch[_FIXED_SCRATCH_SIZE : _FIXED_SCRATCH_SIZE + competency_count]
    buffer = scratch[_FIXED_SCRATCH_SIZE + competency_count :]
    max_weight = fill_task_weights(parameters, tasks, row, weights)
    covariates = compute_emission_covariates(parameters, state, tasks.hourly_rate[row])
    fill_rating_statistics(tasks.rating[row], parameters.resolution, True, statistics)
    add_task(state, tasks, row)
    fill_transition_covariates(parameters, state, tasks.hiring_rate[row], transition_covariates)
    for competency in range(competency_count):
        relevance = compute_relevance(weights[competency], max_weight)
        if not relevance:
            continue
        state[RECORD_SIZE + competency] += relevance
        state_count, transition, emission = parameters.shapes[competency]
        belief = _get_belief(parameters, state, competency)
        next_belief = buffer[:state_count]
        table = buffer[state_count:]
        fill_emission_table(
            emission,
            parameters.emissions[competency],
            state_count,
            covariates,
            statistics[IS_INNER] > 0,
            table,
        )
        condition_on_rating(emission, table, statistics, relevance, belief, next_belief)
        fill_transition_matrix(
            transition, parameters.moves[competency], state_count, transition_covariates, table
        )
        predict_next_state(table, relevance, belief, next_belief)
        for hidden_state in range(state_count):
            belief[hidden_state] = next_belief[hidden_state]
    return size


@kernel
def answer_question(
    parameters: Parameters, state: Floats, size: int, questions: Tasks, row: int, scratch: Floats
) -> tuple[float, float, float]:
    """score = intercept + Σ_d loading_d w_d m_d, where m_d = Σ_k b_dk E[y | k, X].

    variance = (Σ_d w_d sd_d)² + noise / (2 + Σ_d w_d n_d), with n_d the summed relevance so far.
    """
    weights = scratch[: len(parameters.shapes)]
    _fill_question_weights(parameters, state, questions, row, weights)
    covariates = compute_emission_covariates(parameters, state, questions.hourly_rate[row])
    score = parameters.intercept
    deviation = 0.0
    effective_task_count = PRIOR_TASK_COUNT
    for competency in range(len(weights)):
        if weights[competency]:
            mean, variance = _estimate_quality(parameters, state, competency, covariates)
            score += parameters.loadings[competency] * weights[competency] * mean
            # Competencies learn from the same ratings, so their errors are fully correlated.
            deviation += weights[competency] * math.sqrt(variance)
            effective_task_count += weights[competency] * state[RECORD_SIZE + competency]
    if parameters.conservative and state[JOBS]:
        score = (score + state[REPUTATION] / state[JOBS]) / 2.0
    # Hidden states discretize quality, so add the sampling variance of the relevant tasks' mean.
    return compute_wilson_interval(score, deviation**2 + parameters.noise / effective_task_count)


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
    """Return the score of latent competency `key`, and whether the task at `row` updates it."""
    if get_kind(key) != LATENT:
        return math.nan, False
    competency = get_code(key)
    weights = scratch[: len(parameters.shapes)]
    # A table lists the latent competencies in order, so `scratch` keeps the weights between them.
    if competency == 0 and row != NO_TASK:
        scratch[len(weights)] = fill_task_weights(parameters, tasks, row, weights)
    is_affected = (
        row != NO_TASK and compute_relevance(weights[competency], scratch[len(weights)]) > 0
    )
    covariates = compute_emission_covariates(parameters, state, math.nan)
    return _estimate_quality(parameters, state, competency, covariates)[0], is_affected


@template
def _get_belief(parameters: Parameters, state: Floats, competency: int) -> Floats:
    """Return a view of the hidden-state probabilities of `competency` in `state`."""
    offset = RECORD_SIZE + len(parameters.shapes) + competency * parameters.emissions.shape[1]
    return state[offset : offset + parameters.shapes[competency, 0]]


@kernel
def _estimate_quality(
    parameters: Parameters, state: Floats, competency: int, covariates: Pair
) -> Pair:
    """Return the mean and variance of the quality of `competency` over its hidden states."""
    family = parameters.shapes[competency, 2]
    mean = second_moment = 0.0
    for hidden_state, probability in enumerate(_get_belief(parameters, state, competency)):
        if probability:
            value = compute_expected_rating(
                family, parameters.emissions[competency, hidden_state], covariates
            )
            mean += probability * value
            second_moment += probability * value**2
    return min(mean, 1.0), max(second_moment - mean**2, 0.0)


@kernel
def _fill_question_weights(
    parameters: Parameters, state: Floats, questions: Tasks, row: int, weights: Floats
) -> None:
    """Write the normalized competency weights of the question at `row` to `weights`.

    A question without a category, skills or text uses the weights of the worker's past tasks.
    """
    has_names = (
        questions.category[row] != NO_NAME
        or questions.skill_start[row] < questions.skill_start[row + 1]
    )
    has_text = parameters.reads_text and questions.text_start[row] < questions.text_start[row + 1]
    if has_names or has_text or not state[JOBS]:
        fill_task_weights(parameters, questions, row, weights)
    else:
        for competency in range(len(weights)):
            weights[competency] = state[RECORD_SIZE + competency]
    max_weight = total = 0.0
    for weight in weights:
        max_weight = max(max_weight, weight)
    for competency in range(len(weights)):
        if weights[competency] < max_weight * (
            1.0 if parameters.largest_only else _MIN_RELATIVE_WEIGHT
        ):
            weights[competency] = 0.0
        total += weights[competency]
    for competency in range(len(weights)):
        weights[competency] /= total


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
    """Return the state size and the scratch buffer size that `parameters` need."""
    competency_count, max_state_count = parameters.emissions.shape[:2]
    state_size = RECORD_SIZE + competency_count * (1 + max_state_count)
    scratch_size = (
        _FIXED_SCRATCH_SIZE
        + competency_count
        + max_state_count * (1 + max(max_state_count, COEFFICIENT_COUNT))
    )
    return state_size, scratch_size


def migrate_parameters(old: dict[str, Any], file_format: int, is_fitted: bool) -> dict[str, Any]:
    """Convert the parameters `old` from `file_format` to the current format."""
    return migrate_from_format_1(old, is_fitted) if file_format == 1 else old


KIND = Kind(
    Parameters, run, get_buffer_sizes, get_array_shapes, migrate_parameters=migrate_parameters
)
