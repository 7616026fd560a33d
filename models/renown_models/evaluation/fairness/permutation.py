"""A permutation test of many groups and measures at once (Westfall and Young's maximum t)."""

from typing import Any

import numpy as np

from renown_models.arrays import Flags, Floats

_PERMUTATION_COUNT = 499
_SIGNIFICANCE_LEVEL = 0.05


def find_significant_totals(membership: Any, values: Floats, seed: int) -> Flags:
    """Return which groups' totals of `values` are too extreme for groups drawn at random.

    `membership` is a sparse (groups, workers) matrix of 0 and 1, `values` is (workers, measures),
    and the result is (groups, measures). For random groups, the probability that any element is
    true is at most the significance level.
    """
    worker_count = len(values)
    sizes = membership.sum(axis=1)
    centred = values - values.mean(axis=0)
    deviations = np.outer(np.sqrt(sizes * (1 - sizes / worker_count)), centred.std(axis=0))
    deviations[deviations < 1e-9] = np.inf

    def compute_statistics(rows: Floats) -> Floats:
        statistics: Floats = np.abs(membership @ rows) / deviations
        return statistics.round(9)

    rng = np.random.default_rng(seed)
    maxima = np.sort(
        [
            compute_statistics(centred.take(rng.permutation(worker_count), axis=0)).max()
            for _ in range(_PERMUTATION_COUNT)
        ]
    )
    exceedance_counts = _PERMUTATION_COUNT - maxima.searchsorted(compute_statistics(centred))
    return (exceedance_counts + 1) / (_PERMUTATION_COUNT + 1) <= _SIGNIFICANCE_LEVEL
