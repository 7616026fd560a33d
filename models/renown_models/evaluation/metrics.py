"""Weighted accuracy metrics of predictions on [0, 1].

With weights, a bootstrap sorts the predictions once instead of once per resample.
"""

import numpy as np
from scipy import special

from renown_models.arrays import Floats, Ints
from renown_models.compiled import allocating_kernel

METRICS_IN_RATING_POINTS = ("rmse", "mae", "lift", "calibration")
ERROR_BIN_WIDTH = 0.01
TAIL_FRACTION = 0.2
CALIBRATION_BIN_COUNT = 10

_NORMAL_EDGES = np.arange(-6, 7) / 2  # standard deviations


class MetricCalculator:
    """Computes metrics of `predicted` against `ratings`. An undefined metric is NaN."""

    def __init__(self, predicted: Floats, ratings: Floats, workers: Ints) -> None:
        order = predicted.argsort()
        # Equal means can differ in their last bit, and must still rank as ties.
        self._scores, self._score_rank = np.unique(predicted[order].round(12), return_inverse=True)
        self._rating = ratings[order]
        self._worker = workers[order]
        self._rating_rank = np.unique(self._rating, return_inverse=True)[1]
        self._error = predicted[order] - self._rating
        self._absolute_error = np.abs(self._error)
        self._squared_error = self._error**2
        self._error_bin = (self._absolute_error / ERROR_BIN_WIDTH + 1e-9).astype(np.int64)
        self._score_bin = assign_calibration_bins(predicted[order])
        self._is_imperfect = (self._rating < 1).astype(float)
        self._has_imperfect_rating = (
            _sum_by_group(self._worker, self._is_imperfect)[self._worker] > 0
        )

    @np.errstate(invalid="ignore", divide="ignore")
    def compute_metrics(self, worker_weights: Floats) -> dict[str, float]:
        """Return every metric, with worker w's tasks weighted by `worker_weights[w]`."""
        weight = worker_weights[self._worker]
        total = weight.sum()
        score_weights = _sum_by_group(self._score_rank, weight)
        rating_weights = _sum_by_group(self._rating_rank, weight)
        untied_pair_product = (total**2 - score_weights @ score_weights) * (
            total**2 - rating_weights @ rating_weights
        )
        concordance = _compute_concordance(
            self._score_rank, self._rating_rank, weight, len(rating_weights)
        )
        return {
            "rmse": np.sqrt(weight @ self._squared_error / total),
            "mae": weight @ self._absolute_error / total,
            "spearman": self._compute_spearman(weight),
            "imperfect_spearman": self._compute_spearman(weight * self._has_imperfect_rating),
            "kendall": 2 * concordance / np.sqrt(untied_pair_product),
            "error_entropy": special.entr(_sum_by_group(self._error_bin, weight) / total).sum(),
            "lift": _compute_lift(
                score_weights, _sum_by_group(self._score_rank, weight * self._rating)
            ),
            "imperfect_auc": compute_auc(self._score_rank, 1 - self._is_imperfect, weight),
            "calibration": np.abs(_sum_by_group(self._score_bin, weight * self._error)).sum()
            / total,
            **_compute_normality_distances(self._scores, score_weights / total),
        }

    def _compute_spearman(self, weight: Floats) -> float:
        score_weights = _sum_by_group(self._score_rank, weight)
        rating_weights = _sum_by_group(self._rating_rank, weight)
        score_ranks = _compute_centred_ranks(score_weights)
        rating_ranks = _compute_centred_ranks(rating_weights)
        variance_product = (score_weights @ score_ranks**2) * (rating_weights @ rating_ranks**2)
        covariance = (weight * score_ranks[self._score_rank]) @ rating_ranks[self._rating_rank]
        return float(np.clip(covariance / np.sqrt(variance_product), -1, 1))


@np.errstate(invalid="ignore", divide="ignore")
def compute_auc(score_rank: Ints, positive: Floats, weight: Floats) -> float:
    """Return the weighted probability that a `positive` row has the higher `score_rank`.

    A tie counts as one half.
    """
    positive_weight = weight @ positive
    ranks = _compute_centred_ranks(_sum_by_group(score_rank, weight))[score_rank]
    return float(
        0.5 + (weight * ranks) @ positive / (positive_weight * (weight.sum() - positive_weight))
    )


def assign_calibration_bins(predicted: Floats) -> Ints:
    """Return the decile of each element of `predicted`. Equal predictions share a bin."""
    rounded = predicted.round(12)
    edges = np.quantile(rounded, np.arange(1, CALIBRATION_BIN_COUNT) / CALIBRATION_BIN_COUNT)
    bins: Ints = edges.searchsorted(rounded)
    return bins


def _sum_by_group(groups: Ints, values: Floats) -> Floats:
    return np.asarray(np.bincount(groups, values), np.float64)


def _compute_centred_ranks(counts: Floats) -> Floats:
    ends = counts.cumsum()
    ranks: Floats = ends - (counts + ends[-1]) / 2
    return ranks


def _compute_lift(counts: Floats, rating_totals: Floats) -> float:
    """Return the top tail's mean rating minus the bottom tail's. Ties are interpolated."""
    cumulative_counts = np.append(0, counts).cumsum()
    cumulative_ratings = np.append(0, rating_totals).cumsum()
    tail = TAIL_FRACTION * cumulative_counts[-1]
    bottom, all_but_top = np.interp(
        [tail, cumulative_counts[-1] - tail], cumulative_counts, cumulative_ratings
    )
    return float((cumulative_ratings[-1] - all_but_top - bottom) / tail)


def _compute_normality_distances(scores: Floats, shares: Floats) -> dict[str, float]:
    """Return the Kolmogorov and total variation distances from the moment-matched normal.

    Total variation is binned, since between a discrete and a continuous distribution it is 1.
    """
    if np.count_nonzero(shares) < 2:
        return {"normal_distance": np.nan, "normal_variation": np.nan}
    offsets = scores - shares @ scores
    z_scores = offsets / np.sqrt(shares @ offsets**2)
    empirical_cdf = shares.cumsum()
    cdf_gap = empirical_cdf - special.ndtr(z_scores)
    excess = np.append(0, empirical_cdf)[z_scores.searchsorted(_NORMAL_EDGES)] - special.ndtr(
        _NORMAL_EDGES
    )
    return {
        "normal_distance": max(cdf_gap.max(), (shares - cdf_gap).max()),
        "normal_variation": np.abs(np.diff(excess, prepend=0, append=0)).sum() / 2,
    }


@allocating_kernel
def _compute_concordance(
    score_rank: Ints, rating_rank: Ints, weight: Floats, rating_count: int
) -> float:
    """Return concordant minus discordant pairs, by a Fenwick tree. Rows are in score order."""
    tree = np.zeros(rating_count + 1)
    tied_weight = np.zeros(rating_count)
    balance = inserted_weight = 0.0
    next_row = 0
    for row in range(len(score_rank)):
        while score_rank[next_row] < score_rank[row]:
            node = rating_rank[next_row] + 1
            while node <= rating_count:
                tree[node] += weight[next_row]
                node += node & -node
            tied_weight[rating_rank[next_row]] += weight[next_row]
            inserted_weight += weight[next_row]
            next_row += 1
        lower_weight = 0.0
        node = rating_rank[row]
        while node:
            lower_weight += tree[node]
            node &= node - 1
        balance += weight[row] * (
            2 * lower_weight + tied_weight[rating_rank[row]] - inserted_weight
        )
    return balance
