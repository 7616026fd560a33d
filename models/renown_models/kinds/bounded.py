"""Arithmetic on [0, 1] that the kinds of model share."""

import math

from renown_models.compiled import inlined, kernel

_Z_90 = 1.6448536269514722


@kernel
def logistic(value: float) -> float:
    """Return the probability whose log-odds are `value`."""
    return 1.0 / (1.0 + math.exp(-value))


@kernel
def clamp(value: float, lowest: float, highest: float) -> float:
    """Limit `value` to the range from `lowest` to `highest`."""
    return min(max(value, lowest), highest)


@kernel
def logit(probability: float, clip: float) -> float:
    """Return the log-odds of `probability`, after clamping it to [`clip`, 1 - `clip`]."""
    probability = clamp(probability, clip, 1.0 - clip)
    return math.log(probability / (1.0 - probability))


@kernel
def compute_wilson_interval(score: float, variance: float) -> tuple[float, float, float]:
    """Return `score`, clamped to [0, 1], and the 90% Wilson interval for its `variance`."""
    score = clamp(score, 0.0, 1.0)
    bernoulli_variance = score * (1.0 - score)
    z_squared_per_trial = _Z_90**2 * variance / max(bernoulli_variance, variance, 1e-12)
    center = score + z_squared_per_trial / 2.0
    half_width = math.sqrt(z_squared_per_trial * (bernoulli_variance + z_squared_per_trial / 4.0))
    low = (center - half_width) / (1.0 + z_squared_per_trial)
    high = (center + half_width) / (1.0 + z_squared_per_trial)
    return score, clamp(low, 0.0, score), clamp(high, score, 1.0)


@inlined
def compute_arcsine_interval(score: float, variance_ratio: float) -> tuple[float, float]:
    """Return a 90% interval for `score`, whose variance is `variance_ratio * score * (1 - score)`.

    It is normal in `arcsin(sqrt(score))`, which is close to the quantiles of a Beta distribution.
    """
    sine_squared = min(_Z_90**2 * variance_ratio / 4.0, 0.5)
    center = score + sine_squared * (1.0 - 2.0 * score)
    half_width = 2.0 * math.sqrt(score * (1.0 - score) * sine_squared * (1.0 - sine_squared))
    low = max(center - half_width, 0.0) if score > sine_squared else 0.0
    high = min(center + half_width, 1.0) if 1.0 - score > sine_squared else 1.0
    return low, high
