"""The parameters and state layout of `hmm`."""

from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.parameter_validation import Shapes

TRANSITIONS = ("multinomial", "ordered", "constrained")
MULTINOMIAL, ORDERED, CONSTRAINED = range(3)

EMISSIONS = ("beta", "normal", "exponential")
BETA, NORMAL, EXPONENTIAL = range(3)

# X is REPUTATION and RATE, and Z is all but RATE. The hiring rate comes with each task, and the
# others from the worker's record.
COVARIATES = ("reputation", "jobs", "earnings", "hours", "tenure", "hourly rate", "hiring rate")
REPUTATION, JOBS, EARNINGS, HOURS, TENURE, HOURLY_RATE, HIRING_RATE = range(7)

# A state is the worker's record, their summed relevance to each competency, and each competency's
# probabilities of the hidden state at the next task. The record's first fields hold the totals
# behind the covariates of the same name.
FIRST_DAY, RECORD_SIZE = HOURLY_RATE + 1, HOURLY_RATE + 2

# One hidden state's emission. The two slopes of each kind are on reputation and on hourly rate.
LOWEST, PERFECT, LOCATION, PRECISION, MASS_SLOPES = range(5)
LOCATION_SLOPES, EMISSION_SIZE = MASS_SLOPES + 2, MASS_SLOPES + 4

# The weights of one transition are an intercept, then a slope on each covariate of Z.
TRANSITION_SIZE = len(COVARIATES)


class ChainShape(NamedTuple):
    """The number of states, and the transition and emission families, of one chain."""

    states: int
    transition: int
    emission: int


class Parameters(NamedTuple):
    """`tokens` are skills, and words too if `reads_text`. Every vector is as long as `shapes`.

    `emissions` is (competency, state, EMISSION_SIZE) and `moves` (competency, from, to, MOVE_SIZE),
    padded to the maximum state count. A covariate is `(value - centre) * inverse_spread`.
    `resolution` is the step between possible ratings, and `noise` a rating's residual variance.
    The field names are model-file keys, and are hashed into the model id.
    """

    tokens: Ints
    token_vectors: Floats
    categories: Ints
    category_vectors: Floats
    reads_text: bool
    temperature: float
    market_mean: float
    centre: Floats
    inverse_spread: Floats
    resolution: float
    shapes: Ints
    emissions: Floats
    moves: Floats
    largest_only: bool
    intercept: float
    loadings: Floats
    conservative: bool
    noise: float


def get_array_shapes(parameters: Parameters) -> Shapes:
    """Return the shape that each array of `parameters` must have."""
    competency_count = max(len(parameters.shapes), 1)
    state_count = int(parameters.shapes[:, 0].max(initial=1))
    return {
        "tokens": (len(parameters.tokens),),
        "token_vectors": (len(parameters.tokens), competency_count),
        "categories": (len(parameters.categories),),
        "category_vectors": (len(parameters.categories), competency_count),
        "centre": (len(COVARIATES),),
        "inverse_spread": (len(COVARIATES),),
        "shapes": (competency_count, len(ChainShape._fields)),
        "emissions": (competency_count, state_count, EMISSION_SIZE),
        "moves": (competency_count, state_count, state_count, TRANSITION_SIZE),
        "loadings": (competency_count,),
    }


def migrate_from_format_1(old: dict[str, Any], fitted: bool) -> dict[str, Any]:
    """Append the hiring-rate covariate, with zero weights, to the format 1 parameters `old`."""
    return old | {
        name: np.concatenate([old[name], np.zeros_like(old[name][..., :1])], axis=-1)
        for name in ("centre", "inverse_spread", "moves")
    }
