"""Studentized bootstrap intervals for ratios of totals over groups of workers.

Workers' errors are very skewed, so the percentiles of the resampled ratios would be too narrow.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from renown_models.arrays import Floats
from renown_models.evaluation.bootstrap import generate_resample_weights
from renown_models.evaluation.results import Estimate


class RatioDraws(NamedTuple):
    """A ratio and its variance: first on the sample, and then on each resample."""

    values: Floats
    variances: Floats

    def subtract(self, other: RatioDraws) -> RatioDraws:
        """Return the difference from `other`, a ratio over other workers."""
        return RatioDraws(self.values - other.values, self.variances + other.variances)

    @np.errstate(invalid="ignore", divide="ignore")
    def estimate(self, transform: Callable[[Floats], Floats] = np.positive) -> Estimate | None:
        """Return the monotonic `transform` of the ratio, or None if its interval is unbounded."""
        value, deviations = self.values[0], np.sqrt(self.variances.clip(0))
        if not np.isfinite(value):
            return None
        differences = self.values[1:] - value
        statistics = np.where(np.abs(differences) < 1e-12, 0, differences / deviations[1:])
        quantiles = np.quantile(statistics[~np.isnan(statistics)], [0.025, 0.975], method="weibull")
        points = transform(value - deviations[0] * np.append(0, quantiles))
        if not np.isfinite(points).all():
            return None
        return Estimate(value=points[0], low=points.min(), high=points.max())


@np.errstate(invalid="ignore", divide="ignore")
def resample_ratios(
    membership: Any, numerators: Floats, denominators: Floats, seed: int
) -> tuple[list[RatioDraws], list[RatioDraws]]:
    """Return the ratio of the workers' totals in each group, and outside each group.

    `membership` is a sparse (groups, workers) matrix of 0 and 1.
    """
    a, b = numerators, denominators
    moments = np.column_stack([a, b, a * a, a * b, b * b])
    totals = np.array(
        [
            np.vstack([membership @ (moments * weights[:, None]), weights @ moments])
            for weights in generate_resample_weights(len(moments), seed)
        ]
    ).T

    def build_draws(a: Floats, b: Floats, aa: Floats, ab: Floats, bb: Floats) -> list[RatioDraws]:
        ratios = a / b
        return list(map(RatioDraws, ratios, (aa - 2 * ratios * ab + ratios**2 * bb) / b**2))

    return build_draws(*totals[:, :-1]), build_draws(*(totals[:, -1:] - totals[:, :-1]))
