"""Publication: a score takes a scalar Kalman step toward the rating, with a gain in [0, 1]."""

import math

from renown_models.compiled import inlined
from renown_models.kinds.bounded import clamp, compute_arcsine_interval
from renown_models.kinds.joint.general import estimate_quality, predict, update, update_from_group
from renown_models.kinds.joint.parameters import Parameters
from renown_models.kinds.joint.state import Record

# From this evidence, one employer moves a score by MAX_MOVEMENT at most. That is a tenth of the
# scale, less the idle loss of 30 days, which a lowest rating confirms even with no allowance left.
ESTABLISHED_EVIDENCE = 19.999
MAX_MOVEMENT = 0.0955
MIN_GAIN = 0.035  # the uncertainty that no record removes, in units of a rating's variance


@inlined
def step_toward(value: float, rating: float, target: float, max_step: float) -> float:
    """Return the point nearest `target` from `value` to `rating`, within `max_step` of `value`."""
    step = clamp(rating - value, -max_step, max_step)
    return value + clamp(target - value, min(step, 0.0), max(step, 0.0))


@inlined
def compute_idle_loss(idle_days: float) -> float:
    """Return the share of `low` that idle time takes: a twentieth in two years, up to 0.1."""
    return 0.1 * idle_days / (idle_days + 730.0) if idle_days > 0 else 0.0


@inlined
def step_low(low: float, observation: Record, target: float, max_step: float) -> float:
    """Return the new `low`. Its range ends at the old one for a top or a lowest rating."""
    idle_low = low * (1.0 - compute_idle_loss(observation.gap_days))
    highest = min(idle_low + observation.rating * (1.0 - idle_low), low + max_step)
    return clamp(target, max(observation.rating * low, low - max_step), highest)


@inlined
def publish_score(params: Parameters, header: Record, rating: float, max_step: float) -> float:
    """Step the score toward `rating`, or its target if that is NaN. Return `low`'s target."""
    quality, gain = estimate_quality(params, header)
    slump_loss, probability = params.slump_depth * quality, header.slump_probability
    target = quality - probability * slump_loss
    header.score = step_toward(
        header.score, target if math.isnan(rating) else rating, target, max_step
    )
    added_variance = (
        probability * (1.0 - probability) * slump_loss**2 + (header.score - target) ** 2
    )
    header.variance_ratio = params.dispersion * (gain + MIN_GAIN) + 4.0 * added_variance
    return compute_arcsine_interval(header.score, header.variance_ratio)[0]


@inlined
def step_general(
    params: Parameters, header: Record, observation: Record, allowance: float
) -> float:
    """Predict, update and publish. Return how much of the employer's `allowance` that used."""
    is_established = header.evidence >= ESTABLISHED_EVIDENCE
    max_step = allowance if is_established else 2.0
    old_score, old_low = header.score, header.low
    predict(params, header, observation)
    update(params, header, observation)
    if not math.isnan(observation.rating):
        target_low = publish_score(params, header, observation.rating, max_step)
        header.low = step_low(old_low, observation, target_low, max_step)
    if observation.group_weight:
        update_from_group(header, observation)
        header.score = old_score
        target_low = publish_score(params, header, math.nan, max_step)
        header.low = clamp(target_low, old_low - max_step, old_low + max_step)
    return float(is_established * max(abs(header.score - old_score), abs(header.low - old_low)))
