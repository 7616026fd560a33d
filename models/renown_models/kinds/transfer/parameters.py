"""The parameters and state layout of `binomial`, `multinomial` and `lds`."""

from typing import NamedTuple

from renown_models.arrays import Floats, Ints
from renown_models.parameter_validation import Shapes

NO_TRANSFER, BASIC, EXTENDED = range(3)

# The columns of `dynamics`: the paper's a, g, r, mu0 and p0.
TRANSITION, PROCESS_VARIANCE, OBSERVATION_VARIANCE, INITIAL_MEAN, INITIAL_VARIANCE = range(5)

# The columns of `coefficients`. Basic transfer has the first three.
TERMS = (
    "intercept",
    "own category",
    "other categories",
    "entropy",
    "tasks",
    "rehires",
    "worker mean",
    "category mean",
)
INTERCEPT, SAME_CATEGORY, OTHER_CATEGORIES, ENTROPY, TASKS, REHIRES, WORKER_MEAN, CATEGORY_MEAN = (
    range(len(TERMS))
)

# A state is a header, a belief about all the worker's tasks, a belief for each category that they
# have worked in, and (employer, tasks) for their latest employers, the most recent first.
RATING_SUM, BELIEFS_END, HEADER_SIZE = range(3)
MAX_EMPLOYERS = 64

# The fields of a belief. MEAN and VARIANCE are the Kalman filter's, and QUALITY is the kind's
# estimate. LIFT is logit(QUALITY) - logit(prior quality). Bucket weights follow, if any.
ROW, COUNT, MEAN, VARIANCE, QUALITY, LIFT, BUCKETS = range(7)


class Parameters(NamedTuple):
    """Tables have a row for each of `categories`, and a last row for a typical task.

    An `lds` has no buckets. Bucket k holds ratings above `bucket_edges[k - 1]`.
    `pairs` holds `target * row_count + source` for each source with a separate coefficient; other
    sources share the target's coefficient for "other categories". `draws == 0` selects the point
    estimate. The field names are model-file keys, and are hashed into the model id.
    """

    categories: Ints
    dynamics: Floats
    bucket_edges: Floats
    bucket_values: Floats
    bucket_prior: Floats
    draws: int
    seed: int
    clip: float
    transfer: int
    category_mean: Floats
    mean_quality: Floats
    coefficients: Floats
    coefficient_errors: Floats
    pairs: Ints
    pair_coefficients: Floats
    pair_errors: Floats


def get_array_shapes(parameters: Parameters) -> Shapes:
    """Return the shape that each array of `parameters` must have."""
    row_count = len(parameters.categories) + 1
    bucket_count = len(parameters.bucket_values)
    return {
        "categories": (row_count - 1,),
        "dynamics": (row_count, INITIAL_VARIANCE + 1),
        "bucket_edges": (max(bucket_count - 1, 0),),
        **dict.fromkeys(("bucket_values", "bucket_prior"), (bucket_count,)),
        **dict.fromkeys(("category_mean", "mean_quality"), (row_count,)),
        **dict.fromkeys(("coefficients", "coefficient_errors"), (row_count, len(TERMS))),
        **dict.fromkeys(("pairs", "pair_coefficients", "pair_errors"), (len(parameters.pairs),)),
    }
