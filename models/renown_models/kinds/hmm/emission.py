"""Emission distributions: a point mass at each end of the scale, and a density between them.

`weights` holds one state's emission parameters, and `x` the covariates (reputation, hourly rate).
All three densities are exponential families. A rating therefore reduces to sufficient statistics,
whose sums give the gradient, and a state at fixed covariates reduces to the coefficients of those
statistics.
"""

import math

from renown_models.arrays import Floats
from renown_models.compiled import kernel
from renown_models.kinds.bounded import logistic
from renown_models.kinds.hmm.parameters import (
    BETA,
    LOCATION,
    LOCATION_SLOPES,
    LOWEST,
    MASS_SLOPES,
    NORMAL,
    PERFECT,
    PRECISION,
)

END_TOLERANCE = 1e-9
_MIN_LOG_DENSITY = -200.0
_RATE_PER_LOCATION = 3.0  # a unit of location then shifts every family's mean about equally

# Sufficient statistics: three indicators, then y, y^2, log y and log(1 - y) for an inner rating.
IS_LOWEST, IS_PERFECT, IS_INNER, LINEAR, SQUARE, LOG, LOG_COMPLEMENT, STATISTIC_COUNT = range(8)

# Coefficients: the mass at each end, then the inner log-density, linear in two statistics.
_LOWEST_MASS, _PERFECT_MASS, _CONSTANT, _FIRST_SLOPE, _SECOND_SLOPE, COEFFICIENT_COUNT = range(6)

Pair = tuple[float, float]


@kernel
def fill_rating_statistics(
    rating: float, resolution: float, for_beta: bool, statistics: Floats
) -> None:
    """Write the sufficient statistics of `rating` to `statistics`.

    They are averaged over a bin of width `resolution`, which bounds the likelihood of a degenerate
    state. The logarithms are computed only `for_beta`.
    """
    for statistic in range(STATISTIC_COUNT):
        statistics[statistic] = 0.0
    if rating <= END_TOLERANCE:
        statistics[IS_LOWEST] = 1.0
    elif rating >= 1.0 - END_TOLERANCE:
        statistics[IS_PERFECT] = 1.0
    else:
        # Two-point Gaussian quadrature, on a bin clipped to the scale.
        bin_variance = min(resolution / 2.0, rating, 1.0 - rating) ** 2 / 3.0
        statistics[IS_INNER] = 1.0
        statistics[LINEAR] = rating
        statistics[SQUARE] = rating**2 + bin_variance
        if for_beta:
            statistics[LOG] = math.log(rating**2 - bin_variance) / 2.0
            statistics[LOG_COMPLEMENT] = math.log((1.0 - rating) ** 2 - bin_variance) / 2.0


@kernel
def compute_expected_rating(family: int, weights: Floats, x: Pair) -> float:
    """Return the mean rating of a state with `weights`, in `family`, at covariates `x`."""
    lowest_odds, perfect_odds = _compute_end_odds(weights, x)
    location = _compute_location(weights, x)
    if family == BETA:
        mean = logistic(location)
    elif family == NORMAL:
        mean = _compute_normal_moments(logistic(location), _compute_std(weights))[1]
    else:
        mean = _compute_exponential_moments(_RATE_PER_LOCATION * location)[1]
    return (perfect_odds + mean) / (1.0 + lowest_odds + perfect_odds)


@kernel
def fill_emission_coefficients(
    family: int, weights: Floats, x: Pair, with_inner: bool, coefficients: Floats
) -> None:
    """Write the coefficients of a state with `weights`, at covariates `x`, to `coefficients`.

    `with_inner=False` skips the costly inner density, which a rating at an end does not need.
    """
    lowest_odds, perfect_odds = _compute_end_odds(weights, x)
    total = 1.0 + lowest_odds + perfect_odds
    coefficients[_LOWEST_MASS] = lowest_odds / total
    coefficients[_PERFECT_MASS] = perfect_odds / total
    if with_inner:
        constant, coefficients[_FIRST_SLOPE], coefficients[_SECOND_SLOPE] = (
            _compute_inner_coefficients(family, weights, x)
        )
        coefficients[_CONSTANT] = constant - math.log(total)


@kernel
def compute_density(family: int, coefficients: Floats, statistics: Floats) -> float:
    """Return the mass or density of a rating's `statistics` under a state's `coefficients`."""
    if not statistics[IS_INNER]:
        return float(
            coefficients[_LOWEST_MASS] if statistics[IS_LOWEST] else coefficients[_PERFECT_MASS]
        )
    offset = LOG if family == BETA else LINEAR
    log_density = (
        coefficients[_CONSTANT]
        + coefficients[_FIRST_SLOPE] * statistics[offset]
        + coefficients[_SECOND_SLOPE] * statistics[offset + 1]
    )
    return math.exp(max(log_density, _MIN_LOG_DENSITY))


@kernel
def add_density_gradient(
    family: int, weights: Floats, x: Pair, statistic_sums: Floats, gradient: Floats
) -> None:
    """Add the gradient of a weighted sum of log-densities to `gradient`.

    `statistic_sums` is the same weighted sum of sufficient statistics.
    """
    lowest_odds, perfect_odds = _compute_end_odds(weights, x)
    share = (statistic_sums[IS_LOWEST] + statistic_sums[IS_PERFECT] + statistic_sums[IS_INNER]) / (
        1.0 + lowest_odds + perfect_odds
    )
    d_lowest = statistic_sums[IS_LOWEST] - share * lowest_odds
    d_perfect = statistic_sums[IS_PERFECT] - share * perfect_odds
    d_location = d_precision = 0.0
    if statistic_sums[IS_INNER]:
        d_location, d_precision = _compute_inner_gradient(family, weights, x, statistic_sums)
    gradient[LOWEST] += d_lowest
    gradient[PERFECT] += d_perfect
    gradient[LOCATION] += d_location
    gradient[PRECISION] += d_precision
    for i in range(2):
        gradient[MASS_SLOPES + i] += (d_perfect - d_lowest) * x[i]
        gradient[LOCATION_SLOPES + i] += d_location * x[i]


@kernel
def _compute_end_odds(weights: Floats, x: Pair) -> Pair:
    """Return the odds of the lowest and of the perfect rating against an inner rating."""
    shift = weights[MASS_SLOPES] * x[0] + weights[MASS_SLOPES + 1] * x[1]
    return math.exp(weights[LOWEST] - shift), math.exp(weights[PERFECT] + shift)


@kernel
def _compute_location(weights: Floats, x: Pair) -> float:
    shift = weights[LOCATION_SLOPES] * x[0] + weights[LOCATION_SLOPES + 1] * x[1]
    return float(weights[LOCATION] + shift)


@kernel
def _compute_std(weights: Floats) -> float:
    return 0.5 * math.exp(-weights[PRECISION] / 2.0)


@kernel
def _compute_beta_shapes(weights: Floats, location: float) -> Pair:
    odds = math.exp(location)
    second = math.exp(weights[PRECISION]) / (1.0 + odds)
    return odds * second, second


@kernel
def _compute_inner_coefficients(
    family: int, weights: Floats, x: Pair
) -> tuple[float, float, float]:
    location = _compute_location(weights, x)
    if family == BETA:
        a, b = _compute_beta_shapes(weights, location)
        return math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b), a - 1.0, b - 1.0
    if family == NORMAL:
        mode = logistic(location)
        std = _compute_std(weights)
        quadratic = -0.5 / std**2
        return (
            quadratic * mode**2 - math.log(_compute_normal_moments(mode, std)[0]),
            -2.0 * quadratic * mode,
            quadratic,
        )
    rate = _RATE_PER_LOCATION * location
    return -_compute_exponential_moments(rate)[0], rate, 0.0


@kernel
def _compute_inner_gradient(family: int, weights: Floats, x: Pair, statistic_sums: Floats) -> Pair:
    """Return the derivatives with respect to location and precision."""
    location = _compute_location(weights, x)
    count = statistic_sums[IS_INNER]
    if family == BETA:
        a, b = _compute_beta_shapes(weights, location)
        digamma_of_sum = _compute_digamma(a + b)
        d_a = statistic_sums[LOG] - count * (_compute_digamma(a) - digamma_of_sum)
        d_b = statistic_sums[LOG_COMPLEMENT] - count * (_compute_digamma(b) - digamma_of_sum)
        return a * b / (a + b) * (d_a - d_b), a * d_a + b * d_b
    if family == NORMAL:
        mode = logistic(location)
        std = _compute_std(weights)
        _, mean, expected_square = _compute_normal_moments(mode, std)
        square = (
            statistic_sums[SQUARE] - 2.0 * mode * statistic_sums[LINEAR] + count * mode**2
        ) / std**2
        d_mode = (statistic_sums[LINEAR] - count * mean) / std**2
        return d_mode * mode * (1.0 - mode), (count * expected_square - square) / 2.0
    mean = _compute_exponential_moments(_RATE_PER_LOCATION * location)[1]
    return _RATE_PER_LOCATION * (statistic_sums[LINEAR] - count * mean), 0.0


@kernel
def _compute_normal_moments(mode: float, std: float) -> tuple[float, float, float]:
    """Return the normalizer, mean and mean squared z-score of a normal truncated to [0, 1]."""
    low = -mode / std
    high = (1.0 - mode) / std
    root_two = math.sqrt(2.0)
    mass = math.sqrt(math.pi / 2.0) * (math.erf(high / root_two) - math.erf(low / root_two))
    low_density = math.exp(-(low**2) / 2.0) / mass
    high_density = math.exp(-(high**2) / 2.0) / mass
    mean = mode + std * (low_density - high_density)
    return std * mass, mean, 1.0 + low * low_density - high * high_density


@kernel
def _compute_exponential_moments(rate: float) -> Pair:
    """Return the log-normalizer and mean of a density proportional to exp(rate * y) on [0, 1]."""
    magnitude = abs(rate)
    if magnitude < 1e-4:
        return rate / 2.0 + rate**2 / 24.0, 0.5 + rate / 12.0
    mass = -math.expm1(-magnitude)
    mean = 1.0 / mass - 1.0 / magnitude
    return max(rate, 0.0) + math.log(mass / magnitude), mean if rate > 0.0 else 1.0 - mean


@kernel
def _compute_digamma(value: float) -> float:
    """Use the recurrence up to 6, then the asymptotic series. Numba cannot cache scipy's."""
    total = 0.0
    while value < 6.0:
        total -= 1.0 / value
        value += 1.0
    s = 1.0 / value**2
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return total + math.log(value) - 0.5 / value - series
