"""What keeps a worker's tier, and what the next one needs.

Every figure is a published score or a count of public ratings, so a worker may see it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from renown_models.model import DECIMALS
from renown_models.policy import TierMetric
from renown_models.tier_fold import fold_with_tiers
from renown_models.tier_rules import build_tier_rules
from renown_streams.queries.results import NextTier, Sentence
from renown_streams.queries.score_difference import format_figure
from renown_streams.queries.task_history import TaskHistory

_METRIC_NAMES: dict[TierMetric, str] = {
    "score": "{whose} overall score",
    "low": "the lower end of {whose} overall score's interval",
    "percentile": "{whose} overall percentile",
}
_TEMPLATES = {
    **{
        f"tier_{metric}": f"{{Whose}} tier is {{tier}}. It is kept while {name}, now {{value}}, "
        "is at least {exit_threshold}."
        for metric, name in _METRIC_NAMES.items()
    },
    **{
        f"next_tier_{metric}": f"The next tier, {{tier}}, needs {name} to reach "
        "{entry_threshold}. It is {value}."
        for metric, name in _METRIC_NAMES.items()
    },
    "next_tier_evidence": "The next tier, {tier}, needs ratings of full-size jobs from different "
    "employers: {evidence} of {min_evidence} so far.",
    "next_tier_first_task": "The next tier, {tier}, needs a rated task.",
}


class TierExplanation(NamedTuple):
    next_tier: NextTier | None
    sentences: list[Sentence]


def explain_tiers(history: TaskHistory, whose: str) -> TierExplanation:
    """Explain the tier after the tasks of `history`. `whose` is the possessive for its worker."""
    if not history.model.policy.tiers:
        return TierExplanation(None, [])
    return _TierExplainer(history, whose).explain()


class _TierExplainer:
    def __init__(self, history: TaskHistory, whose: str) -> None:
        model, task_count = history.model, len(history.rows)
        run = fold_with_tiers(model, history.tasks, np.array([0, task_count]))
        estimates = run.predictions.estimates.round(DECIMALS)
        self._values: dict[TierMetric, float | None] = {
            "score": float(estimates[0, 0]),
            "low": float(estimates[0, 1]),
            "percentile": model.compute_percentiles(estimates[:, 0], np.array([task_count]))[0],
        }
        self._rules = build_tier_rules(model)
        self._level = int(run.levels[0])
        self._evidence = run.get_evidence(0)
        self._has_tasks = task_count > 0
        self._scale = model.scale
        self._whose = whose

    def explain(self) -> TierExplanation:
        sentences = []
        if self._level:
            held = self._rules.tiers[self._level - 1]
            code = f"tier_{held.metric}"
            threshold = {"exit_threshold": held.exit_threshold}
            sentences.append(self._describe_threshold(code, held.name, held.metric, threshold))
        if self._level == len(self._rules.tiers):
            return TierExplanation(None, sentences)
        tier = self._rules.tiers[self._level]
        min_evidence = int(self._rules.thresholds.min_evidence[self._level])
        next_tier = NextTier(
            name=tier.name,
            metric=tier.metric,
            value=self._values[tier.metric],
            entry_threshold=tier.entry_threshold,
            evidence=min(self._evidence, min_evidence),
            min_evidence=min_evidence,
        )
        return TierExplanation(next_tier, [*sentences, *self._describe_needs(next_tier)])

    def _describe_needs(self, tier: NextTier) -> Iterator[Sentence]:
        if tier.value is not None and tier.value < tier.entry_threshold:
            threshold = {"entry_threshold": tier.entry_threshold}
            code = f"next_tier_{tier.metric}"
            yield self._describe_threshold(code, tier.name, tier.metric, threshold)
        if tier.evidence < tier.min_evidence:
            counts = {"evidence": tier.evidence, "min_evidence": tier.min_evidence}
            yield self._create_sentence("next_tier_evidence", {"tier": tier.name, **counts})
        elif not self._has_tasks:
            yield self._create_sentence("next_tier_first_task", {"tier": tier.name})

    def _describe_threshold(
        self, code: str, name: str, metric: TierMetric, threshold: dict[str, float]
    ) -> Sentence:
        """Quote the value in full if its usual rounding is on the other side of `threshold`."""
        [(key, limit)] = threshold.items()
        value = self._values[metric] or 0.0
        text = f"{value:g}" if metric == "percentile" else format_figure(value, self._scale)
        if (float(text) < limit) != (value < limit):
            text = f"{value:.15g}"
        figures: dict[str, float | str] = {"tier": name, "value": value, **threshold}
        return self._create_sentence(code, figures, value=text, **{key: f"{limit:.15g}"})

    def _create_sentence(
        self, code: str, figures: dict[str, float | str], **texts: str
    ) -> Sentence:
        possessives = {"whose": self._whose, "Whose": self._whose.capitalize()}
        text = _TEMPLATES[code].format(**figures | texts, **possessives)
        return Sentence(code=code, text=text, figures=figures)
