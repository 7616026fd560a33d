"""The loop that applies tasks to a filter. Live updates, replay and evaluation all use it.

A kind of model supplies four kernels. A state is `state[:size]`, a vector of floats with capacity
to grow. `scratch` keeps nothing between actions. Scores are on [0, 1].

    initialize_state(parameters, state) -> size
        Write the state of a worker with no tasks.
    apply_task(parameters, state, size, tasks, row, scratch) -> size
        Learn from one rated task, in place.
    answer_question(parameters, state, size, questions, row, scratch) -> (score, low, high)
        The rating to expect on a task, with a 90% interval for that expectation.
    score_competency(parameters, state, size, key, tasks, row, scratch) -> (score, is_affected)
        The score of one competency, or NaN if the kind does not model it, and whether the task
        at `row` updates it. `row` is NO_TASK if the report is about no task.

The last two do not modify the state.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Bytes, Floats, Ints
from renown_models.competencies import CATEGORY, LISTING_THRESHOLD, CompetencyTable, get_kind
from renown_models.compiled import template
from renown_models.tasks import Tasks

STEP = 0  # apply tasks[row]
ASK = 1  # answer questions[row]
REPORT = 2  # answer questions[0], and list the competencies of tasks[row] and those that moved
NO_TASK = -1


class States(NamedTuple):
    """Filter states, concatenated. An empty state stands for a worker with no tasks."""

    start: Ints
    values: Floats

    @staticmethod
    def create_empty(count: int) -> States:
        """Return `count` empty states."""
        return States(np.zeros(count + 1, np.int64), np.empty(0))


class Program(NamedTuple):
    """Runs of actions. Run r starts from state r and executes `run_start[r]:run_start[r + 1]`."""

    run_start: Ints
    action: Bytes
    row: Ints


class Predictions(NamedTuple):
    """One row of score, low and high for each ASK and REPORT.

    Answer `a` lists `competency_start[a]:competency_start[a + 1]` of `competency_row`, which
    indexes the `CompetencyTable`, and of `competency_score`.
    """

    estimates: Floats
    competency_start: Ints
    competency_row: Ints
    competency_score: Floats


class Job(NamedTuple):
    """The inputs, outputs and buffers of `run_program`."""

    program: Program
    tasks: Tasks
    questions: Tasks
    competencies: CompetencyTable
    input_states: States
    output_states: States
    predictions: Predictions
    scratch: Floats
    state_capacity: int
    reads_private_ratings: bool


@template
def run_program(
    initialize_state: Callable[..., int],
    apply_task: Callable[..., int],
    answer_question: Callable[..., tuple[float, float, float]],
    score_competency: Callable[..., tuple[float, bool]],
    parameters: Any,
    job: Job,
    first_run: int,
    prediction_index: int,
) -> tuple[int, int]:
    """Execute the runs of `job` from `first_run`, until none is left or its output buffer is full.

    The first four arguments are the kind's kernels, and `prediction_index` is the index of the next
    prediction to write. Return the indices of the next run and the next prediction.
    """
    program = job.program
    input_states = job.input_states
    output_states = job.output_states
    run = first_run
    while run + 1 < len(program.run_start):
        offset = output_states.start[run]
        if offset + job.state_capacity > len(output_states.values):
            break
        state = output_states.values[offset : offset + job.state_capacity]
        size = input_states.start[run + 1] - input_states.start[run]
        for index in range(size):
            state[index] = input_states.values[input_states.start[run] + index]
        if size == 0:
            size = initialize_state(parameters, state)
        for index in range(program.run_start[run], program.run_start[run + 1]):
            action, row = program.action[index], program.row[index]
            if action == STEP:
                if job.reads_private_ratings or not np.isnan(job.tasks.rating[row]):
                    size = apply_task(parameters, state, size, job.tasks, row, job.scratch)
                continue
            question = row if action == ASK else 0
            estimate = answer_question(
                parameters, state, size, job.questions, question, job.scratch
            )
            for column in range(3):
                job.predictions.estimates[prediction_index, column] = estimate[column]
            competency_start = job.predictions.competency_start
            competency_start[prediction_index + 1] = competency_start[prediction_index]
            if action == REPORT:
                _list_competencies(
                    score_competency, parameters, state, size, job, row, prediction_index
                )
            prediction_index += 1
        output_states.start[run + 1] = offset + size
        run += 1
    return run, prediction_index


@template
def _list_competencies(
    score_competency: Callable[..., tuple[float, bool]],
    parameters: Any,
    state: Floats,
    size: int,
    job: Job,
    task_row: int,
    prediction_index: int,
) -> None:
    table = job.competencies
    predictions = job.predictions
    first = affected_end = end = predictions.competency_start[prediction_index]
    for row in range(table.first[prediction_index], table.end[prediction_index]):
        score, is_affected = score_competency(
            parameters, state, size, table.key[row], job.tasks, task_row, job.scratch
        )
        has_moved = abs(score - table.listed_score[row]) >= LISTING_THRESHOLD
        if np.isnan(score) or not (is_affected or has_moved or table.is_complete[prediction_index]):
            continue
        # The task's category comes first, then its other competencies, then the rest.
        position = end
        if is_affected:
            position = first if get_kind(table.key[row]) == CATEGORY else affected_end
            affected_end += 1
        for target in range(end, position, -1):
            predictions.competency_row[target] = predictions.competency_row[target - 1]
            predictions.competency_score[target] = predictions.competency_score[target - 1]
        predictions.competency_row[position] = row
        predictions.competency_score[position] = table.listed_score[row] = score
        end += 1
    predictions.competency_start[prediction_index + 1] = end
