"""95% intervals for proportions. Unlike resampling, they remain valid for a count of zero."""

import numpy as np
from scipy.stats import norm

from renown_models.arrays import Flags, Floats
from renown_models.evaluation.results import Estimate

_DEVIATIONS = norm.ppf(0.975)


def estimate_proportion(is_success: Flags, weights: Floats) -> Estimate:
    """Return the share of `weights` at which `is_success`, with Wilson's interval.

    The sample size is Kish's effective one.
    """
    size = weights.sum() ** 2 / (weights @ weights)
    share = min(float(weights @ is_success / weights.sum()), 1.0)
    correction = _DEVIATIONS**2 / size
    centre = (share + correction / 2) / (1 + correction)
    margin = np.sqrt(correction * (share * (1 - share) + correction / 4)) / (1 + correction)
    low, high = np.clip([centre - margin, centre + margin], [0, share], [share, 1])
    return Estimate(value=share, low=low, high=high)


def estimate_proportion_difference(
    is_success: Flags, weights: Floats, other_weights: Floats
) -> Estimate:
    """Return the proportion under `weights` less that under `other_weights`.

    The interval is Newcombe's for paired proportions, whose correlation is the weights' overlap.
    """
    first, second = (estimate_proportion(is_success, w) for w in (weights, other_weights))
    overlap = weights @ other_weights / np.linalg.norm(weights) / np.linalg.norm(other_weights)

    def combine_margins(a: float, b: float) -> float:
        return float(np.sqrt(np.maximum(a * a + b * b - 2 * overlap * a * b, 0)))

    difference = first.value - second.value
    return Estimate(
        value=difference,
        low=difference - combine_margins(first.value - first.low, second.high - second.value),
        high=difference + combine_margins(first.high - first.value, second.value - second.low),
    )
