"""The four kernels of the `joint` model. docs/joint.md has the equations."""

import math

from renown_models.arrays import Floats
from renown_models.competencies import (
    count_task_competencies,
    get_task_competency,
    get_task_share,
    has_competency,
)
from renown_models.compiled import inlined, kernel
from renown_models.fold import Job, run_program
from renown_models.intrinsics import view_record
from renown_models.kinds import Kind
from renown_models.kinds.bounded import compute_arcsine_interval
from renown_models.kinds.joint.competency import estimate_competency, read_general, step_competency
from renown_models.kinds.joint.migration import migrate_parameters
from renown_models.kinds.joint.observation import OBSERVATION, observe_task
from renown_models.kinds.joint.parameters import Parameters, get_shapes
from renown_models.kinds.joint.publication import (
    MAX_MOVEMENT,
    compute_idle_loss,
    publish_score,
    step_general,
)
from renown_models.kinds.joint.state import HEADER_SIZE, MAX_STATE_SIZE, get_employer, get_header
from renown_models.kinds.joint.trace import trace_score
from renown_models.tasks import Tasks


@inlined
def initialize_state(params: Parameters, state: Floats) -> int:
    state[:HEADER_SIZE] = 0.0
    header = get_header(state)
    header.slump_probability = params.initial_slump_probability
    header.low = publish_score(params, header, math.nan, 1.0)
    return HEADER_SIZE


@inlined
def apply_task(
    params: Parameters, state: Floats, size: int, tasks: Tasks, row: int, scratch: Floats
) -> int:
    observation, before = view_record(scratch, 0, OBSERVATION), read_general(state)
    size = observe_task(params, state, size, tasks, row, observation)
    allowance = max(MAX_MOVEMENT - get_employer(state, size).movement, 0.0)
    movement = step_general(params, get_header(state), observation, allowance)
    for index in range(
        0 if math.isnan(observation.rating) else count_task_competencies(tasks, row)
    ):
        key = get_task_competency(tasks, row, index)
        size, used = step_competency(params, state, size, key, observation, before, allowance)
        movement = max(movement, used)
    # The allowance is renewed 30 days after the last rating that could use any of it.
    if allowance > 1e-6:
        employer = get_employer(state, size)
        employer.movement += movement
        employer.movement_day = tasks.day[row]
    return size


@inlined
def answer_question(
    params: Parameters, state: Floats, size: int, questions: Tasks, row: int, scratch: Floats
) -> tuple[float, float, float]:
    """Return the general estimate, or the weighted mean of those of the named competencies."""
    header, count = get_header(state), count_task_competencies(questions, row)
    score, low, ratio = (
        (0.0, 0.0, 0.0) if count else (header.score, header.low, header.variance_ratio)
    )
    for index in range(count):
        key = get_task_competency(questions, row, index)
        share = get_task_share(questions, row, index)
        estimate = estimate_competency(params, state, read_general(state), key)
        score = min(score + share * estimate[0], 1.0)
        low += share * estimate[1]
        ratio += share * estimate[2]
    high = compute_arcsine_interval(score, ratio)[1]
    idle_loss = compute_idle_loss(questions.day[row] - header.day) if header.evidence else 0.0
    return score, min(low, score) * (1.0 - idle_loss), high + idle_loss * (1.0 - high)


@inlined
def score_competency(
    params: Parameters, state: Floats, size: int, key: int, tasks: Tasks, row: int, scratch: Floats
) -> tuple[float, bool]:
    score = estimate_competency(params, state, read_general(state), key)[0]
    return score, has_competency(tasks, row, key)


@kernel
def run(params: Parameters, job: Job, run: int, answer: int) -> tuple[int, int]:
    return run_program(
        initialize_state, apply_task, answer_question, score_competency, params, job, run, answer
    )


KIND = Kind(
    Parameters,
    run,
    lambda params: (MAX_STATE_SIZE, OBSERVATION.itemsize // 8),
    get_shapes,
    filter_version=4,
    reads_private_ratings=True,
    reads_weights=True,
    migrate_parameters=migrate_parameters,
    trace_score=trace_score,
)
