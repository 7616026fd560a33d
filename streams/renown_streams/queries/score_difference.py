"""The difference between a score and the plain average, as numbers and as sentences.

The model gives a chain of values from the average to the score, each of which applies one more
cause. A cause's effect is the difference that it makes, so the effects add up to the gap, and each
sentence quotes the two values whose difference it reports. Sentences subtract the rounded values
that they show, so that their figures add up as printed.
"""

from itertools import pairwise
from typing import NamedTuple

from renown_models.arrays import Flags
from renown_models.kinds import Stage
from renown_models.scale import Scale
from renown_streams.queries.results import Cause, GapPart, Sentence
from renown_streams.queries.task_history import TaskHistory, round_score
from renown_streams.queries.text_output import get_decimal_places

# A fraction of the scale. Smaller effects are summed in one sentence.
MIN_SENTENCE_EFFECT = 0.005

_TEMPLATES: dict[Cause, str] = {
    "imputed": "Tasks that nobody rated get a rating for how they ended, which takes the average "
    "from {before} to {after}",
    "matching_work": "The ratings for this kind of work ({count:,}) average {after}, not {before}",
    "job_sizes": "Small jobs count for less than usual ones, which takes the average "
    "from {before} to {after}",
    "outcome_weights": "Some tasks count for less because of how they ended, which takes the "
    "average from {before} to {after}",
    "employers": "An employer's repeat ratings count for less than their first, which takes the "
    "average from {before} to {after}",
    "recency": "Recent ratings count for more than old ones, which takes the average from {before} "
    "to {after}",
    "own_record": "Each category and skill has its own average, in which recent ratings count for "
    "more. That gives {after} in place of {before}",
    "evidence": "The record ({count:,} rated) is weighed against the {reference} that is usual for "
    "such experience and work, which takes {before} to {after}",
    "small_jobs": "Jobs that are small for their category count as little evidence, which takes "
    "{before} to {after}",
    "slump": "The chance that poor ratings mark a lasting slump takes {before} to {after}",
    "step_limit": "A score moves only toward each new rating, and in limited steps, so it is at "
    "{after} and not yet at {before}",
    "other_work": "The score for all work ({reference}), and how this work is usually rated, take "
    "{before} to {after}",
    "new_work": "There is no rating for this kind of work. That, and how it is usually rated, take "
    "the score for all work, {before}, to {after}",
    "forecast": "The model's forecast from these ratings is {after}, and not {before}",
    "private": "Employers' private ratings, counted in groups, take {before} to {after}",
}


class Difference(NamedTuple):
    """`parts` sum to the score minus the average. `sentences` are sorted by effect size."""

    parts: list[GapPart]
    sentences: list[Sentence]


def explain_difference(history: TaskHistory, score: float) -> Difference:
    """Explain `score` against the average rating of `history`, which has no private ratings."""
    scale = history.model.scale
    is_matching = history.find_matching_tasks()
    stages = [*_trace_public_score(history, is_matching), Stage("private", score)]
    rating_count = int(is_matching.sum()) or len(history.rows)
    parts = []
    sentences = []
    remainder = _round_figure(score, scale) - _round_figure(stages[0].value, scale)
    for previous, stage in pairwise(stages):
        effect = round_score(round_score(stage.value) - round_score(previous.value))
        parts.append(GapPart.model_validate({"cause": stage.cause, "effect": effect}))
        if abs(effect) < MIN_SENTENCE_EFFECT * (scale.highest - scale.lowest):
            continue
        before, after = _round_figure(previous.value, scale), _round_figure(stage.value, scale)
        remainder -= after - before
        values = {"before": before, "after": after, "reference": stage.reference}
        template = _TEMPLATES[parts[-1].cause] + "."
        sentences.append(
            _describe_effect(stage.cause, template, scale, after - before, rating_count, values)
        )
    sentences.sort(key=lambda sentence: -abs(float(sentence.figures["effect"])))
    if _round_figure(remainder, scale):
        template = "The remaining causes are small."
        sentences.append(_describe_effect("remainder", template, scale, remainder, 0, {}))
    return Difference(parts, sentences)


def create_sentence(code: str, template: str, scale: Scale, **figures: float) -> Sentence:
    """Return the sentence `code`: `template`, filled with those of `figures` that it names.

    An int is a count. A float is on `scale`, and is shown with the scale's usual decimals.
    """
    arguments = {}
    values: dict[str, float | str] = {}
    for name, value in figures.items():
        if f"{{{name}" in template:
            arguments[name] = value if isinstance(value, int) else format_figure(value, scale)
            values[name] = value if isinstance(value, int) else round_score(value)
    return Sentence(code=code, text=template.format(**arguments), figures=values)


def format_figure(value: float, scale: Scale) -> str:
    """Format `value` for a sentence: with one decimal place fewer than a table for `scale`."""
    return f"{value:.{max(get_decimal_places(scale) - 1, 0)}f}"


def _round_figure(value: float, scale: Scale) -> float:
    return float(format_figure(round_score(value), scale))


def _trace_public_score(history: TaskHistory, is_matching: Flags) -> list[Stage]:
    """Return the chain of values from the average rating of `history` to its score."""
    model = history.model
    ratings = model.scale.from_unit(history.tasks.rating)
    stages = [Stage("average", ratings[~history.tasks.is_imputed].mean())]
    if history.tasks.is_imputed.any():
        stages.append(Stage("imputed", ratings.mean()))
    if is_matching.any():
        stages.append(Stage("matching_work", ratings[is_matching].mean()))
    model_stages = model.trace_score(history.tasks, history.query, is_matching)
    if not model_stages:
        return [*stages, Stage("forecast", history.estimate[0])]
    stages += model_stages
    if history.has_query_names:
        cause = "other_work" if is_matching.any() else "new_work"
        overall_score = model.score(history.state)[0, 0, 0]
        stages.append(Stage(cause, history.estimate[0], overall_score))
    return stages


def _describe_effect(
    code: str, template: str, scale: Scale, effect: float, count: int, values: dict[str, float]
) -> Sentence:
    direction = "raises" if effect > 0 else "lowers"
    template += f" That {direction} the score by {format_figure(abs(effect), scale)}."
    sentence = create_sentence(code, template, scale, count=count, **values)
    return sentence.model_copy(
        update={"figures": sentence.figures | {"effect": round_score(effect)}}
    )
