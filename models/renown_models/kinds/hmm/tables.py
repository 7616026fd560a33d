"""The inputs of the live filter at each task of a history, as arrays."""

import numpy as np

from renown_models.arrays import Flags, Floats, Ints
from renown_models.compiled import kernel
from renown_models.history import History
from renown_models.kinds.hmm.likelihood import Observations
from renown_models.kinds.hmm.parameters import RECORD_SIZE, TRANSITION_SIZE, Parameters
from renown_models.kinds.hmm.record import (
    add_task,
    compute_emission_covariates,
    fill_transition_covariates,
    init_record,
)
from renown_models.kinds.hmm.weights import compute_relevance, embed_task, fill_task_weights
from renown_models.tasks import Tasks


def build_observations(parameters: Parameters, history: History) -> Observations:
    """Return the observations of every task in `history`, at relevance 1."""
    task_count = len(history)
    tasks = history.tasks
    x = np.empty((task_count, 2))
    z = np.empty((task_count, TRANSITION_SIZE))
    _fill_covariates(parameters, tasks, history.worker_start, np.empty(RECORD_SIZE), x, z)
    columns = history.worker, tasks.rating, np.ones(task_count), x, z
    has_covariates = bool(parameters.inverse_spread.any())
    return Observations(history.worker_start, *columns, parameters.resolution, has_covariates)


def embed_tasks(parameters: Parameters, tasks: Tasks) -> tuple[Floats, Flags]:
    """Return the vector of each of `tasks`, and a mask of the tasks that have one."""
    vectors = np.empty((len(tasks.day), parameters.token_vectors.shape[1]))
    has_vector = np.empty(len(vectors), np.bool_)
    _fill_vectors(parameters, tasks, vectors, has_vector)
    return vectors, has_vector


def compute_weights(parameters: Parameters, tasks: Tasks) -> tuple[Floats, Floats]:
    """Return the weight of each of `tasks` in each competency, and its relevance to it."""
    weights, relevance = np.empty((2, len(tasks.day), parameters.token_vectors.shape[1]))
    _fill_weights(parameters, tasks, weights, relevance)
    return weights, relevance


@kernel
def _fill_covariates(
    parameters: Parameters, tasks: Tasks, worker_start: Ints, record: Floats, x: Floats, z: Floats
) -> None:
    for worker in range(len(worker_start) - 1):
        init_record(record)
        for row in range(worker_start[worker], worker_start[worker + 1]):
            x[row, 0], x[row, 1] = compute_emission_covariates(
                parameters, record, tasks.hourly_rate[row]
            )
            add_task(record, tasks, row)
            fill_transition_covariates(parameters, record, tasks.hiring_rate[row], z[row])


@kernel
def _fill_vectors(parameters: Parameters, tasks: Tasks, vectors: Floats, has_vector: Flags) -> None:
    for row in range(len(has_vector)):
        has_vector[row] = embed_task(parameters, tasks, row, vectors[row])


@kernel
def _fill_weights(parameters: Parameters, tasks: Tasks, weights: Floats, relevance: Floats) -> None:
    for row in range(len(weights)):
        max_weight = fill_task_weights(parameters, tasks, row, weights[row])
        for competency in range(weights.shape[1]):
            relevance[row, competency] = compute_relevance(weights[row, competency], max_weight)
