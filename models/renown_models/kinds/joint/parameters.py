"""The parameters of a `joint` model. docs/joint.md defines each one."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.compiled import inlined
from renown_models.names import find_sorted_index
from renown_models.parameter_validation import Shapes


class Parameters(NamedTuple):
    """The defaults are the built-in model. Ratings are on [0, 1], and weights count ratings."""

    newcomer_mean: float = 0.72
    prior_weight: float = 0.9
    new_category_prior_weight: float = 2.0
    early_experience_gain: float = 0.0
    late_experience_gain: float = 0.0
    base_coefficient: float = 0.8
    base_decay: float = 0.2

    lifetime_decay: float = 0.012
    slow_weight: float = 0.2
    fast_weight: float = 0.8
    fast_decay_days: float = 60.0

    failure_threshold: float = 0.45
    failure_width: float = 0.35
    initial_slump_probability: float = 0.005
    slump_start_probability: float = 0.002
    slump_end_probability: float = 0.05
    slump_failure_rate: float = 0.8
    usual_failure_coefficient: float = 1.0
    slump_depth: float = 0.65

    category_prior_weight: float = 2.5
    skill_prior_weight: float = 4.0
    new_work_penalty: float = 0.02
    dispersion: float = 0.4

    private_mean: float = 0.6
    private_slope: float = 5.0
    private_share: float = 0.6
    private_prior_weight: float = 2.0
    private_group_size: int = 3

    # The median amount in the fitted log, or 0 if it is unknown.
    usual_amount: float = 0.0
    # Sorted competency keys, and for each its base, its count of ratings and its median amount.
    keys: Ints = np.empty(0, np.int64)
    bases: Floats = np.empty(0)
    rating_counts: Floats = np.empty(0)
    usual_amounts: Floats = np.empty(0)


def get_shapes(params: Parameters) -> Shapes:
    return dict.fromkeys(("keys", "bases", "rating_counts", "usual_amounts"), (len(params.keys),))


@inlined
def get_base(params: Parameters, key: int, default: float) -> float:
    index = find_sorted_index(params.keys, key)
    return default if index < 0 else float(params.bases[index])
