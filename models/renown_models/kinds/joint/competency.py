"""One scalar filter for each category and skill, whose prior is the worker's general score."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Floats
from renown_models.competencies import CATEGORY, get_kind
from renown_models.compiled import inlined
from renown_models.kinds.bounded import clamp, compute_arcsine_interval
from renown_models.kinds.joint.general import shrink_mean
from renown_models.kinds.joint.observation import MAX_EMPLOYER_WEIGHT
from renown_models.kinds.joint.parameters import Parameters, get_base
from renown_models.kinds.joint.publication import ESTABLISHED_EVIDENCE, step_low, step_toward
from renown_models.kinds.joint.state import (
    Record,
    find_competency,
    get_competency,
    get_header,
    insert_competency,
)

MAX_MEMORY = 20.0  # the evidence from which a competency's mean is a moving average


class General(NamedTuple):
    """The fields of the header that a competency's score depends on."""

    score: float
    variance_ratio: float
    base: float
    evidence: float


@inlined
def read_general(state: Floats) -> General:
    header = get_header(state)
    return General(header.score, header.variance_ratio, header.base, header.evidence)


@inlined
def estimate_competency(
    params: Parameters, state: Floats, general: General, key: int
) -> tuple[float, float, float]:
    """Return the score, the `low` and the variance ratio of competency `key`."""
    index, is_present = find_competency(state, key)
    if is_present:
        return _estimate_entry(params, get_competency(state, index), general, key)
    prior_mean = _compute_prior_mean(params, general, get_base(params, key, general.base), 0.0)
    # Rounded as the offset of a new entry is, so that its first step starts from these values.
    score = clamp(general.score + float(np.float32(prior_mean - general.score)), 0.0, 1.0)
    ratio = _compute_variance_ratio(params, general, key, 0.0)
    return score, compute_arcsine_interval(score, ratio)[0], ratio


@inlined
def _estimate_entry(
    params: Parameters, entry: Record, general: General, key: int
) -> tuple[float, float, float]:
    score = clamp(_blend(params, entry, key, general.score) + entry.score_offset, 0.0, 1.0)
    ratio = _compute_variance_ratio(params, general, key, entry.market_evidence)
    low = compute_arcsine_interval(score, ratio)[0] + entry.low_offset
    return score, clamp(low, 0.0, score), ratio


@inlined
def step_competency(
    params: Parameters,
    state: Floats,
    size: int,
    key: int,
    observation: Record,
    before: General,
    allowance: float,
) -> tuple[int, float]:
    """Apply a public rating that has moved the general values from `before` to those in `state`.

    Return the state's size, and how much of the employer's `allowance` the step used.
    """
    after = read_general(state)
    index, is_present = find_competency(state, key)
    if not is_present:
        index, size = insert_competency(state, size, index, key)
    entry = get_competency(state, index)
    base = get_base(params, key, before.base)
    if not is_present:
        entry.score_offset = _compute_prior_mean(params, before, base, 0.0) - before.score
    old_score, old_low, _ = _estimate_entry(params, entry, before, key)
    is_established = entry.market_evidence >= ESTABLISHED_EVIDENCE
    max_step = allowance if is_established else 2.0
    _update_mean(entry, observation, after.score - before.score)

    prior_mean = _compute_prior_mean(params, after, base, entry.market_evidence)
    score = step_toward(
        old_score, observation.rating, _blend(params, entry, key, prior_mean), max_step
    )
    # Until the competency's next rating, both values follow the general ones at these offsets.
    entry.score_offset, entry.low_offset = score - _blend(params, entry, key, after.score), 0.0
    target_low = _estimate_entry(params, entry, after, key)[1]
    low = step_low(old_low, observation, target_low, max_step)
    entry.low_offset = low - target_low
    return size, is_established * max(abs(score - old_score), abs(low - old_low))


@inlined
def _update_mean(entry: Record, observation: Record, general_step: float) -> None:
    """Step the mean toward the rating, at least as far as the general score went, as in a slump."""
    # A regular employer's revisions count while the competency has little evidence of its own.
    unfilled_share = 1.0 - entry.evidence / MAX_EMPLOYER_WEIGHT
    weight = max(observation.weight, observation.revision_weight * unfilled_share)
    gain = weight / (min(entry.evidence, MAX_MEMORY) + weight)
    mean = entry.mean + gain * (observation.rating - entry.mean)
    entry.mean = step_toward(mean, observation.rating, entry.mean + general_step, 1.0)
    entry.evidence += weight
    entry.market_evidence += weight * observation.market_factor


@inlined
def _compute_prior_mean(
    params: Parameters, general: General, base: float, evidence: float
) -> float:
    novelty = general.evidence / ((general.evidence + 1.0) * (evidence + 1.0))
    return clamp(general.score + base - general.base - params.new_work_penalty * novelty, 0.0, 1.0)


@inlined
def _blend(params: Parameters, entry: Record, key: int, prior_mean: float) -> float:
    evidence = min(entry.market_evidence if entry.mean > prior_mean else entry.evidence, MAX_MEMORY)
    prior_weight = _get_prior_weight(params, key)
    return shrink_mean(entry.mean, prior_mean, prior_weight / (evidence + prior_weight), evidence)


@inlined
def _compute_variance_ratio(
    params: Parameters, general: General, key: int, evidence: float
) -> float:
    prior_weight = _get_prior_weight(params, key)
    total_weight = min(evidence, MAX_MEMORY) + prior_weight
    return (general.variance_ratio * prior_weight + params.dispersion) / total_weight


@inlined
def _get_prior_weight(params: Parameters, key: int) -> float:
    return params.category_prior_weight if get_kind(key) == CATEGORY else params.skill_prior_weight
