"""Evaluation of each score as a ranking of an opening's applicants."""

import numpy as np
import polars as pl

from renown_models.arrays import Floats, Ints
from renown_models.evaluation import bootstrap, sample_size
from renown_models.evaluation.hiring.openings import Openings
from renown_models.evaluation.registry import BASELINE
from renown_models.evaluation.results import Estimate, Ranker
from renown_models.scale import Scale

MAX_TOP_N = 5

# A candidate's name, and whether its score is conditioned on the opening.
RankerKey = tuple[str, bool]


def evaluate_rankers(
    openings: Openings,
    scores: dict[RankerKey, Floats],
    lead_key: RankerKey,
    scale: Scale,
    seed: int,
) -> list[Ranker]:
    """Evaluate each of `scores` on `openings`, by descending rate of ranking a hire first.

    `lead_key` identifies the score that the others are compared with.
    """
    hire_first_rates = np.array(
        [
            compute_hire_first_probability(openings, ranker_scores)
            for ranker_scores in scores.values()
        ]
    )
    shares = bootstrap.resample_means(hire_first_rates, np.arange(hire_first_rates.shape[1]), seed)
    draws = dict(zip(scores, shares, strict=True))
    rankers = [
        Ranker(
            name=name,
            told=is_task_aware,
            hire_first=bootstrap.require_estimate(ranker_draws),
            over_average=bootstrap.require_estimate(ranker_draws - draws[BASELINE, False]),
            lead_over=bootstrap.require_estimate(draws[lead_key] - ranker_draws),
            top_ratings=_estimate_top_ratings(openings, scores[name, is_task_aware], scale, seed),
        )
        for (name, is_task_aware), ranker_draws in draws.items()
    ]
    return sorted(rankers, key=lambda ranker: -ranker.hire_first.value)


def compute_hire_first_probability(openings: Openings, scores: Floats) -> Floats:
    """Return, for each of `openings`, the probability that `scores` ranks a hire first."""
    probabilities = compute_top_n_probability(openings.opening, scores, np.ones(1))[0]
    return np.bincount(openings.opening, probabilities * openings.hired).astype(np.float64)


def compute_top_n_probability(opening: Ints, scores: Floats, top_n: Floats) -> Floats:
    """Return each applicant's probability of a rank within each of `top_n`, with random ties."""
    score = pl.col("score").round(12)
    higher_count, tie_count = (
        pl.DataFrame({"opening": opening, "score": scores})
        .select(
            ahead=score.rank("min", descending=True).over("opening") - 1,
            level=pl.len().over("opening", score),
        )
        .cast(pl.Float64)
        .to_numpy()
        .T
    )
    probabilities: Floats = ((top_n[:, None] - higher_count) / tie_count).clip(0, 1)
    return probabilities


def has_varied_ratings(openings: Openings) -> bool:
    """Return whether the hires of `openings` have enough ratings, and enough non-modal ones."""
    ratings = openings.rating[openings.hired & ~np.isnan(openings.rating)]
    is_varied = sample_size.count_non_modal_ratings(ratings) >= sample_size.MIN_NON_MODAL_RATINGS
    return is_varied and len(ratings) >= sample_size.MIN_TASKS


def _estimate_top_ratings(
    openings: Openings, scores: Floats, scale: Scale, seed: int
) -> list[Estimate | None]:
    if not has_varied_ratings(openings):
        return []
    is_rated_hire = openings.hired & ~np.isnan(openings.rating)
    counts = compute_top_n_probability(openings.opening, scores, np.arange(1.0, MAX_TOP_N + 1))[
        :, is_rated_hire
    ]
    stacked = np.vstack([counts * openings.rating[is_rated_hire], counts])
    totals, hires = np.split(
        bootstrap.resample_means(stacked, openings.opening[is_rated_hire], seed), 2
    )
    return [
        bootstrap.compute_estimate(scale.from_unit(totals[n] / hires[n]))
        if counts[n].sum() >= sample_size.MIN_TASKS
        else None
        for n in range(MAX_TOP_N)
    ]
