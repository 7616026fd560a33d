"""Inspection of the skills and hidden states of a fitted `hmm` (appendices H to J)."""

from typing import Any

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.compiled import allocating_kernel
from renown_models.errors import RenownError
from renown_models.history import History
from renown_models.kinds.hmm.emission import compute_expected_rating
from renown_models.kinds.hmm.likelihood import Chain, Observations, Trellis, run_forward_pass
from renown_models.kinds.hmm.parameters import (
    EMISSIONS,
    TRANSITION_SIZE,
    TRANSITIONS,
    ChainShape,
    Parameters,
)
from renown_models.kinds.hmm.tables import build_observations, compute_weights, embed_tasks
from renown_models.kinds.hmm.transition import fill_transition_probabilities
from renown_models.model import Model
from renown_models.names import hash_names
from renown_models.tasks import Tasks, build_questions

UNTOUCHED = -1


def competency_weights(model: Model, tasks: Tasks) -> Floats:
    """Return the weight of each of `tasks` in each competency of `model`. Rows sum to one."""
    return compute_weights(_get_parameters(model), tasks)[0]


def skill_vectors(model: Model) -> dict[str, Floats]:
    """Return the vector of each skill that `model` embeds. Its softmax gives the weights."""
    single_name_tasks = build_questions(
        [""] * len(model.skills), [[skill] for skill in model.skills]
    )
    vectors, has_vector = embed_tasks(_get_parameters(model), single_name_tasks)
    return {skill: vectors[i] for i, skill in enumerate(model.skills) if has_vector[i]}


def leading_skills(model: Model, history: History, count: int = 5) -> list[list[str]]:
    """Return each competency's `count` most characteristic skills in `model`.

    Categories replace skills if `history` has none. A skill ranks by its weight above the uniform
    weight, times the logarithm of its frequency.
    """
    if len(history.tasks.skills) and len(_get_parameters(model).tokens):
        names, used_codes = model.skills, history.tasks.skills
        single_name_tasks = build_questions([""] * len(names), [[name] for name in names])
    else:
        names, used_codes = model.categories, history.tasks.category
        single_name_tasks = build_questions(names, [[]] * len(names))
    used_codes = np.sort(used_codes)
    codes = hash_names(names)
    weights = competency_weights(model, single_name_tasks)
    frequencies = used_codes.searchsorted(codes, "right") - used_codes.searchsorted(codes)
    scores = (weights - 1 / weights.shape[1]).T * np.log1p(frequencies)
    return [
        [names[i] for i in np.argsort(-score, kind="stable")[:count] if score[i] > 1e-9]
        for score in scores
    ]


def state_qualities(model: Model) -> list[Floats]:
    """Return each competency's expected rating per state, ascending, at average covariates."""
    return [
        model.scale.from_unit(np.sort(_compute_state_qualities(chain)))
        for chain in get_chains(model)
    ]


def viterbi_paths(model: Model, history: History) -> Ints:
    """Return the most likely state at each task of `history`, with shape (tasks, competencies).

    States are numbered as in `state_qualities`, so 0 is the worst. A competency with zero relevance
    to the task has UNTOUCHED. Paths are smoothed with later ratings, so they are not predictions.
    """
    parameters = _get_parameters(model)
    market = build_observations(parameters, history)
    relevance = compute_weights(parameters, history.tasks)[1]
    paths = np.full(relevance.shape, UNTOUCHED, np.int64)
    for competency, chain in enumerate(get_chains(model)):
        ranks = _compute_state_qualities(chain).argsort().argsort()
        path = find_viterbi_path(chain, market.with_relevance(relevance[:, competency]))
        paths[relevance[:, competency] > 0, competency] = ranks[path]
    return paths


def find_viterbi_path(chain: Chain, observations: Observations) -> Ints:
    """Return the most likely state of `chain` at each row of `observations`."""
    return _run_viterbi(chain, observations, Trellis.allocate(chain, observations))


def name_competencies(model: Model, history: History) -> tuple[str, ...]:
    """Return distinct competency names from skills in `history`, such as `3: python, django`."""
    top_skills = leading_skills(model, history, 2)
    if len(top_skills) == 1:
        return ("overall",)
    return tuple(
        f"{number}: {', '.join(names)}" if names else f"competency {number}"
        for number, names in enumerate(top_skills, 1)
    )


def describe_chains(model: Model) -> dict[str, Any]:
    """Return each chain of `model` at average covariates, with states by ascending quality."""
    descriptions = {}
    for name, chain in zip(model.competencies, get_chains(model), strict=True):
        shape = chain.shape
        qualities = _compute_state_qualities(chain)
        order = qualities.argsort()
        average_covariates = np.eye(TRANSITION_SIZE)[0]
        probabilities = np.empty((shape.states, shape.states))
        for source, row in enumerate(probabilities):
            fill_transition_probabilities(
                shape.transition, chain.moves[source], source, average_covariates, row
            )
        descriptions[name] = {
            "transition": TRANSITIONS[shape.transition],
            "emission": EMISSIONS[shape.emission],
            "qualities": model.scale.from_unit(qualities[order]).round(4).tolist(),
            "first_state": int(order.argmin()),
            "moves": probabilities[np.ix_(order, order)].round(4).tolist(),
        }
    return descriptions


def _get_parameters(model: Model) -> Parameters:
    if not isinstance(model.parameters, Parameters):
        raise RenownError(f"expected a model of kind hmm, not {model.kind}")
    return model.parameters


def get_chains(model: Model) -> list[Chain]:
    """Return a copy of each competency's chain in `model`."""
    parameters = _get_parameters(model)
    chains = [Chain.from_vector(ChainShape(*shape)) for shape in parameters.shapes.tolist()]
    for competency, chain in enumerate(chains):
        state_count = chain.shape.states
        chain.emissions[:] = parameters.emissions[competency, :state_count]
        chain.moves[:] = parameters.moves[competency, :state_count, :state_count]
    return chains


def _compute_state_qualities(chain: Chain) -> Floats:
    return np.array(
        [
            compute_expected_rating(chain.shape.emission, weights, (0.0, 0.0))
            for weights in chain.emissions
        ]
    )


@allocating_kernel
def _run_viterbi(chain: Chain, observations: Observations, trellis: Trellis) -> Ints:
    state_count = chain.shape.states
    path = np.empty(len(observations.rating), np.int64)
    log_score = np.empty((len(trellis.prior), state_count))
    backpointers = np.empty((len(trellis.prior), state_count), np.int64)
    for sequence in range(len(observations.start) - 1):
        first, end = observations.start[sequence], observations.start[sequence + 1]
        run_forward_pass(chain, observations, first, end, trellis)
        for t, row in enumerate(range(first, end)):
            for target in range(state_count):
                log_score[t, target] = 0.0 if t == 0 and target == 0 else -np.inf
                backpointers[t, target] = 0
                for source in range(state_count if t else 0):
                    previous_relevance = observations.relevance[row - 1]
                    probability = (
                        previous_relevance * trellis.matrices[t - 1, source * state_count + target]
                    )
                    candidate = log_score[t - 1, source] + np.log(
                        probability + (1.0 - previous_relevance) * (source == target)
                    )
                    if candidate > log_score[t, target]:
                        log_score[t, target] = candidate
                        backpointers[t, target] = source
                relevance = observations.relevance[row]
                log_score[t, target] += np.log(
                    1.0 - relevance + relevance * trellis.likelihood_ratios[t, target]
                )
        state = log_score[end - first - 1].argmax()
        for row in range(end - 1, first - 1, -1):
            path[row] = state
            state = backpointers[row - first, state]
    return path
