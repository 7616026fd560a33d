"""Following workers' tiers through their published scores after each task.

A tier state is a vector of floats: a bit mask of the tiers held, the evidence, and the code of each
employer in that evidence. Evidence stops at the highest `min_evidence`, and the codes are then
dropped. An empty state stands for a worker with no tasks.
"""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Floats, Ints, compute_offsets
from renown_models.competencies import CompetencyTable
from renown_models.compiled import inlined, kernel
from renown_models.fold import ASK, STEP, Predictions, Program, States
from renown_models.model import DECIMALS, Model
from renown_models.names import NO_NAME
from renown_models.tasks import Tasks
from renown_models.tier_rules import Thresholds, build_tier_rules

_HELD, _EVIDENCE, _HEADER_SIZE = range(3)


class TieredRun(NamedTuple):
    """The result of a program. `levels` has the highest tier held at each of `predictions`."""

    states: States
    predictions: Predictions
    tier_states: States
    levels: Ints

    def get_evidence(self, run: int) -> int:
        """Return the evidence at the end of `run`, up to the highest `min_evidence`."""
        return int(self.tier_states.values[self.tier_states.start[run] + _EVIDENCE])


class _Job(NamedTuple):
    """In `program`, each STEP is followed by an answer, which has a row of `estimates`."""

    thresholds: Thresholds
    program: Program
    estimates: Floats
    employer: Ints
    is_full_size: Flags
    input_states: States
    output_states: States
    levels: Ints


def fold_with_tiers(model: Model, tasks: Tasks, worker_start: Ints) -> TieredRun:
    """Fold each worker's `tasks` as `Model.fold` does, with one prediction after their last."""
    worker_count = len(worker_start) - 1
    row = np.insert(np.arange(len(tasks.day)), worker_start[1:], 0)
    action = np.insert(np.full(len(tasks.day), STEP, np.uint8), worker_start[1:], ASK)
    program = Program(worker_start + np.arange(worker_count + 1), action, row)
    no_states = States.create_empty(worker_count)
    return run_with_tiers(model, program, tasks, no_states, no_states)


def run_with_tiers(
    model: Model,
    program: Program,
    tasks: Tasks,
    states: States,
    tier_states: States,
    competencies: CompetencyTable | None = None,
) -> TieredRun:
    """Call `model.run` for the published score, and follow the tiers from `tier_states`."""
    run_count = len(program.run_start) - 1
    if not model.policy.tiers:
        states, predictions = model.run(program, tasks, states, None, competencies)
        levels = np.zeros(len(predictions.estimates), np.int64)
        return TieredRun(states, predictions, States.create_empty(run_count), levels)

    rules = build_tier_rules(model)
    program, is_requested = _insert_answers(program)
    if competencies and len(competencies.first):
        # An inserted ASK lists no competency, so any row serves for it.
        rows = np.maximum(is_requested.cumsum() - 1, 0)
        competencies = competencies._replace(
            first=competencies.first[rows] * is_requested,
            end=competencies.end[rows] * is_requested,
            is_complete=competencies.is_complete[rows],
        )
    states, predictions = model.run(program, tasks, states, None, competencies)
    capacity = len(tier_states.values) + _HEADER_SIZE * run_count + len(program.action)
    job = _Job(
        rules.thresholds,
        program,
        predictions.estimates.round(DECIMALS),
        tasks.employer,
        rules.find_full_size_ratings(model.convert_amounts(tasks)),
        tier_states,
        States(np.zeros(run_count + 1, np.int64), np.zeros(capacity)),
        np.empty(len(is_requested), np.int64),
    )
    _follow_tiers(job, int(rules.thresholds.min_evidence.max()))
    start, values = job.output_states
    predictions = predictions._replace(
        estimates=predictions.estimates[is_requested],
        competency_start=predictions.competency_start[np.append(is_requested, True)],
    )
    return TieredRun(
        states, predictions, States(start, values[: start[-1]]), job.levels[is_requested]
    )


def _insert_answers(program: Program) -> tuple[Program, Flags]:
    """Put an ASK after each STEP of `program` that no answer follows in its run.

    Also return which answers of the new program are those of `program`.
    """
    is_step = program.action == STEP
    is_next_answer = np.append(program.action != STEP, False)
    is_next_answer[program.run_start] = False
    needs_answer = is_step & ~is_next_answer[1:]
    indices = np.flatnonzero(needs_answer) + 1
    run_start = program.run_start + compute_offsets(needs_answer * 1)[program.run_start]
    action, row = np.insert(program.action, indices, ASK), np.insert(program.row, indices, 0)
    return Program(run_start, action, row), ~is_step[needs_answer | ~is_step]


@kernel
def _follow_tiers(job: _Job, max_evidence: int) -> None:
    program, inputs, outputs = job.program, job.input_states, job.output_states
    answer = 0
    for run in range(len(program.run_start) - 1):
        state = outputs.values[outputs.start[run] :]
        state[:_HEADER_SIZE] = 0.0
        size = inputs.start[run + 1] - inputs.start[run]
        for index in range(size):
            state[index] = inputs.values[inputs.start[run] + index]
        size = max(size, _HEADER_SIZE)
        for index in range(program.run_start[run], program.run_start[run + 1]):
            if program.action[index] != STEP:
                job.levels[answer] = _get_level(int(state[_HELD]))
                answer += 1
                continue
            row = program.row[index]
            if job.is_full_size[row] and state[_EVIDENCE] < max_evidence:
                size = _add_evidence(state, size, job.employer[row])
            _update_held_tiers(job.thresholds, state, job.estimates[answer])
        size = size if state[_EVIDENCE] < max_evidence else _HEADER_SIZE
        outputs.start[run + 1] = outputs.start[run] + size


@inlined
def _add_evidence(state: Floats, size: int, employer: int) -> int:
    """Count `employer` once, or every time if it is NO_NAME. Return the new `size` of `state`."""
    for code in state[_HEADER_SIZE:size]:
        if code == employer:
            return size
    state[_EVIDENCE] += 1
    state[size] = employer
    return size + (employer != NO_NAME)


@inlined
def _update_held_tiers(thresholds: Thresholds, state: Floats, estimate: Floats) -> None:
    was_held, held = int(state[_HELD]), 0
    for tier in range(len(thresholds.entry)):
        threshold = thresholds.exit[tier] if was_held >> tier & 1 else thresholds.entry[tier]
        has_evidence = state[_EVIDENCE] >= thresholds.min_evidence[tier]
        if has_evidence and estimate[thresholds.column[tier]] >= threshold:
            held |= 1 << tier
    state[_HELD] = held


@inlined
def _get_level(held: int) -> int:
    level = 0
    while held >> level:
        level += 1
    return level
