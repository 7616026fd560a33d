"""From a task's skills, words or category to its weight in each competency."""

import math

from renown_models.arrays import Bytes, Floats
from renown_models.compiled import kernel
from renown_models.kinds.hmm.parameters import Parameters
from renown_models.names import NO_NAME, find_sorted_index, hash_integer
from renown_models.tasks import Tasks

# A competency with less than this fraction of the task's maximum weight is not updated.
MIN_RELEVANCE = 0.2


@kernel
def read_next_word(text: Bytes, offset: int) -> tuple[int, int]:
    """Return the code of the first word in `text` from `offset`, or NO_NAME, and its end offset.

    ASCII letters are lowercased. Model files store these codes, so the hash must never change.
    """
    code = NO_NAME
    while offset < len(text):
        byte = int(text[offset])
        offset += 1
        if 65 <= byte <= 90:
            byte += 32
        if 97 <= byte <= 122 or 48 <= byte <= 57 or byte >= 128:
            code = (hash_integer(code + byte) >> 1) | 1
        elif code != NO_NAME:
            break
    return code, offset


@kernel
def embed_task(parameters: Parameters, tasks: Tasks, row: int, vector: Floats) -> bool:
    """Write the embedding of `row` of `tasks` to `vector`, and return whether it has one.

    It is the mean vector of the known tokens, or else the category's vector.
    """
    for competency in range(len(vector)):
        vector[competency] = 0.0
    token_count = 0
    for offset in range(tasks.skill_start[row], tasks.skill_start[row + 1]):
        position = find_sorted_index(parameters.tokens, tasks.skills[offset])
        token_count += _add_vector(parameters.token_vectors, position, vector)
    if parameters.reads_text:
        text = tasks.text[tasks.text_start[row] : tasks.text_start[row + 1]]
        offset = 0
        while offset < len(text):
            word, offset = read_next_word(text, offset)
            token_count += _add_vector(
                parameters.token_vectors, find_sorted_index(parameters.tokens, word), vector
            )
    if not token_count:
        category = find_sorted_index(parameters.categories, tasks.category[row])
        return _add_vector(parameters.category_vectors, category, vector) > 0
    for competency in range(len(vector)):
        vector[competency] /= token_count
    return True


@kernel
def fill_task_weights(parameters: Parameters, tasks: Tasks, row: int, weights: Floats) -> float:
    """Write the softmax of the vector of `row` to `weights`, and return the maximum weight.

    A task with no vector gets uniform weights.
    """
    embed_task(parameters, tasks, row, weights)
    max_logit = -math.inf
    total = 0.0
    for value in weights:
        max_logit = max(max_logit, value)
    for competency in range(len(weights)):
        weights[competency] = math.exp((weights[competency] - max_logit) / parameters.temperature)
        total += weights[competency]
    for competency in range(len(weights)):
        weights[competency] /= total
    return 1.0 / total


@kernel
def compute_relevance(weight: float, max_weight: float) -> float:
    """Return the fraction of a full filter step for a competency: `weight / max_weight`, or 0."""
    relevance = weight / max_weight
    return relevance if relevance >= MIN_RELEVANCE else 0.0


@kernel
def _add_vector(vectors: Floats, position: int, total: Floats) -> int:
    if position < 0:
        return 0
    for competency in range(len(total)):
        total[competency] += vectors[position, competency]
    return 1
