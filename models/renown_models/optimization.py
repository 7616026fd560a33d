"""Nonlinear least squares over named, bounded parameters with priors."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import approx_fprime, least_squares
from scipy.special import expit, logit

from renown_models.arrays import Floats

# In prior deviations. It is wide, so that kinks in the residuals do not mislead the optimizer.
_DIFFERENCE_STEP = 0.05
_COST_TOLERANCE = 1e-4


class Prior(NamedTuple):
    """A logit-normal prior between two bounds. `spread` is its deviation in log-odds."""

    lowest: float
    median: float
    highest: float
    spread: float = 0.8


def find_posterior_mode(
    priors: Mapping[str, Prior],
    compute_residuals: Callable[[dict[str, float]], Floats],
    max_iterations: int,
) -> dict[str, float]:
    """Return the most probable value of each name in `priors`.

    `compute_residuals` maps such values to errors that have unit variance.
    """
    lowest, median, highest, spread = np.array(list(priors.values())).T
    center = logit((median - lowest) / (highest - lowest))

    def convert_point(point: Floats) -> dict[str, float]:
        values = lowest + (highest - lowest) * expit(center + spread * point)
        return dict(zip(priors, values.tolist(), strict=True))

    def compute_penalized_residuals(point: Floats) -> Floats:
        return np.concatenate([compute_residuals(convert_point(point)), point])

    result = least_squares(
        compute_penalized_residuals,
        np.zeros(len(priors)),
        lambda point: approx_fprime(point, compute_penalized_residuals, _DIFFERENCE_STEP),
        ftol=_COST_TOLERANCE,
        max_nfev=max_iterations,
    )
    return convert_point(result.x)
