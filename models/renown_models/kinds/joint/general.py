"""The filter of a worker's general quality: three decaying sums of ratings, and a slump HMM."""

import math

from renown_models.compiled import inlined
from renown_models.kinds.bounded import clamp, logistic, logit
from renown_models.kinds.joint.parameters import Parameters
from renown_models.kinds.joint.state import CAREER, MARKET, Record

# The share of the slow and of the fast term that each full-weight rating removes.
SLOW_DECAY = 0.04
FAST_DECAY = 0.3
BASE_FAILURE_RATE = 0.02  # the probability of a failure that the worker did not cause
PRIOR_REACH = 3.0  # a prior shifts a mean of n ratings by at most PRIOR_REACH / (n + 2)


@inlined
def predict(params: Parameters, header: Record, observation: Record) -> None:
    """Advance the sums and the slump probability to the task, in proportion to its weight."""
    gap_retention = params.fast_decay_days / (params.fast_decay_days + observation.gap_days)
    decays = (params.lifetime_decay, SLOW_DECAY, 1.0 - (1.0 - FAST_DECAY) * gap_retention)
    for view, factor in ((CAREER, 1.0), (MARKET, observation.market_factor)):
        for term in range(3):
            header.sums[view, term] *= 1.0 - observation.weight * factor * decays[term]
            header.weights[view, term] *= 1.0 - observation.weight * factor * decays[term]
    header.failure_sum *= 1.0 - observation.weight * params.lifetime_decay
    starts = (1.0 - header.slump_probability) * params.slump_start_probability
    ends = header.slump_probability * params.slump_end_probability
    header.slump_probability += observation.slump_weight * (starts - ends)


@inlined
def update(params: Parameters, header: Record, observation: Record) -> None:
    """Condition on the task's work, and on its public rating if it has one."""
    header.base_weight += observation.weight * (1.0 - params.base_decay * header.base_weight)
    gain = observation.weight / header.base_weight
    header.base += gain * (observation.base - header.base)
    header.new_category_share += gain * (observation.new_category_share - header.new_category_share)
    if not math.isnan(observation.rating):
        _update_slump(params, header, observation)
        total = observation.weight * observation.rating + observation.revision
        for view, factor in ((CAREER, 1.0), (MARKET, observation.market_factor)):
            for term in range(3):
                header.weights[view, term] += factor * observation.weight
                new_sum = header.sums[view, term] + factor * total
                header.sums[view, term] = clamp(new_sum, 0.0, header.weights[view, term])
    header.evidence += observation.weight * observation.market_factor


@inlined
def _update_slump(params: Parameters, header: Record, observation: Record) -> None:
    """Apply Bayes' rule to the degree to which the rating is a failure."""
    failure = clamp(
        (params.failure_threshold - observation.rating) / params.failure_width, 0.0, 1.0
    )
    own_rate = (
        params.usual_failure_coefficient * header.failure_sum / (header.weights[CAREER, 0] + 3.0)
    )
    usual_rate = min(BASE_FAILURE_RATE + own_rate, params.slump_failure_rate)
    prior = header.slump_probability
    in_slump = prior * (1.0 - failure + (2.0 * failure - 1.0) * params.slump_failure_rate)
    as_usual = (1.0 - prior) * (1.0 - failure + (2.0 * failure - 1.0) * usual_rate)
    header.slump_probability += observation.slump_weight * (
        in_slump / (in_slump + as_usual) - prior
    )
    header.failure_sum += observation.weight * failure


@inlined
def update_from_group(header: Record, observation: Record) -> None:
    """Condition on a complete group of private ratings."""
    retention = 1.0 / (1.0 + SLOW_DECAY * observation.group_weight)
    header.private_sum = retention * header.private_sum + observation.group_sum
    header.private_weight = retention * header.private_weight + observation.group_weight


@inlined
def shrink_mean(mean: float, prior_mean: float, prior_share: float, evidence: float) -> float:
    """Move `mean` toward `prior_mean`, by a limited distance (Efron and Morris's estimator)."""
    max_shift = PRIOR_REACH / (evidence + 2.0)
    return mean + clamp(prior_share * (prior_mean - mean), -max_shift, max_shift)


@inlined
def estimate_view(
    params: Parameters, header: Record, view: int
) -> tuple[float, float, float, float]:
    """Return a view's expected rating, its total weight, its mean rating and the prior's mean."""
    total = weight = 0.0
    for term, coefficient in enumerate((1.0, params.slow_weight, params.fast_weight)):
        total += coefficient * header.sums[view, term]
        weight += coefficient * header.weights[view, term]
    prior_mean = params.newcomer_mean + params.base_coefficient * header.base
    prior_mean += params.early_experience_gain * header.evidence / (header.evidence + 2.0)
    prior_mean += params.late_experience_gain * header.evidence / (header.evidence + 20.0)
    prior_mean = clamp(prior_mean, 0.0, 1.0)
    distrust = params.prior_weight * header.new_category_share / params.new_category_prior_weight
    prior_weight = params.prior_weight / (1.0 + distrust)
    mean = total / weight if weight else prior_mean
    prior_share = prior_weight / (weight + prior_weight)
    expected = shrink_mean(mean, prior_mean, prior_share, header.weights[view, 0])
    return expected, weight + prior_weight, mean, prior_mean


@inlined
def estimate_quality(params: Parameters, header: Record) -> tuple[float, float]:
    """Return the expected rating outside a slump, and the gain of one more rating."""
    # The lower view wins, so jobs that are small for the market cannot raise a score quickly.
    career, market = estimate_view(params, header, CAREER), estimate_view(params, header, MARKET)
    quality, total_weight, _, _ = career if career[0] <= market[0] else market
    if header.private_weight:
        deviation = header.private_sum / header.private_weight - params.private_mean
        private_level = logit(params.newcomer_mean, 1e-9) + params.private_slope * deviation
        share = params.private_share / (1.0 + params.private_prior_weight / header.private_weight)
        quality = logistic(share * private_level + (1.0 - share) * logit(quality, 1e-9))
    new_weight = 1.0 + params.slow_weight + params.fast_weight
    return quality, new_weight / (total_weight + new_weight)
