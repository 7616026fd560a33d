"""The verdict in prose. A difference is significant only if its interval excludes zero."""

from typing import Literal, NamedTuple

from renown_models.evaluation.registry import BASELINE, BAYESIAN, ONE_SCORE, REFERENCE_MODELS
from renown_models.evaluation.report.group_text import NO_FINDING, describe_findings
from renown_models.evaluation.results import Comparison, Estimate, Evaluation, Fairness, Hiring

Outcome = Literal["better", "worse", "unclear"]

_MAX_GROUP_FINDINGS = 3
_BASELINE_LABELS = {
    BASELINE: "the plain average",
    ONE_SCORE: "one score for everyone",
    BAYESIAN: "a Bayesian average",
}
_BASELINE_DEFINITIONS = {
    BASELINE: " of the worker's earlier ratings",
    ONE_SCORE: " (the market's mean)",
    BAYESIAN: " (the worker's, pulled towards the market's)",
}
_INTERVAL_DEFINITION = (
    "“Very likely” gives a 95% interval, and “within noise” means that it includes no difference."
)


class Verdict(NamedTuple):
    outcome: Outcome
    headline: str
    reasons: list[str]


def classify_gain(gain: Estimate | None) -> Outcome:
    """Return whether the interval of `gain` is above zero, below it, or contains it."""
    if gain is None or gain.low <= 0 <= gain.high:
        return "unclear"
    return "better" if gain.low > 0 else "worse"


def build_verdict(evaluation: Evaluation) -> Verdict:
    """Return the verdict on the lead model of `evaluation`.

    It is "better" only if the lead's published score beats the running mean and the constant mean,
    ranks tasks better than chance, loses to no other published score, and is not in-sample.
    """
    models = evaluation.overall.models
    lead_name = evaluation.lead
    reasons = [
        _describe_test(evaluation),
        *(
            _describe_comparison(evaluation.overall, name, label + _BASELINE_DEFINITIONS[name])
            for name, label in _BASELINE_LABELS.items()
            if name != lead_name
        ),
        *_describe_best_alternative(evaluation),
        *_describe_task_aware_gain(evaluation),
        _describe_lift(evaluation),
        *(_describe_hiring(evaluation.hiring, lead_name) if evaluation.hiring else ()),
        *(_describe_fairness(evaluation.fairness, lead_name) if evaluation.fairness else ()),
    ]
    if evaluation.strictly_later:
        reasons.append(
            "The log has dates but no times, so the order within a day is a guess. On only the "
            f"tasks from a later day than the worker's previous one, {lead_name}'s error is "
            f"{_format_gain(evaluation.strictly_later.models[lead_name].rmse_gain)} the plain "
            "average's."
        )
    outcome, claim = _build_claim(evaluation)
    better_models = [
        name
        for name in _get_comparable_models(evaluation)
        if classify_gain(models[name].lead_gain) == "worse"
    ]
    if better_models and outcome != "worse":
        conjunction = "but" if outcome == "better" else "and"
        outcome = "unclear"
        winner = _BASELINE_LABELS.get(better_models[0], better_models[0])
        claim += f", {conjunction} {winner} does better"
    if evaluation.is_in_sample and outcome != "worse":
        outcome = "unclear"
        claim += ", on tasks that it may have been fitted on"
    subject = (
        f"The published score of Renown's {lead_name} model"
        if evaluation.entrants[lead_name].ours
        else f"The score of {lead_name}"
    )
    return Verdict(outcome, f"{subject} {claim}.", [*reasons, _INTERVAL_DEFINITION])


def _build_claim(evaluation: Evaluation) -> tuple[Outcome, str]:
    models = evaluation.overall.models
    outcomes = {
        _BASELINE_LABELS[name]: classify_gain(models[name].lead_gain)
        for name in (BASELINE, ONE_SCORE)
    }
    if lost_to := [baseline for baseline, outcome in outcomes.items() if outcome == "worse"]:
        return "worse", f"predicts ratings worse than {' and '.join(lost_to)}"
    if tied_with := [baseline for baseline, outcome in outcomes.items() if outcome == "unclear"]:
        return "unclear", f"is not clearly better than {' or '.join(tied_with)}"
    if classify_gain(models[evaluation.lead].spearman) != "better":
        return "unclear", "does not clearly tell better work from worse"
    return "better", f"predicts ratings better than {' and '.join(outcomes)}"


def _describe_test(evaluation: Evaluation) -> str:
    """Define the lead, the tested tasks and the error, so that the verdict needs no other text."""
    lead_name = evaluation.lead
    summary = evaluation.entrants[lead_name]
    score = (
        "the score that it had published after the worker's previous task" if summary.ours else "it"
    )
    tasks = "tested" if evaluation.is_in_sample else "held-out"
    return (
        f"The model on trial, {lead_name}, is {summary.about}. Models were {evaluation.protocol}. "
        f"On the {evaluation.overall.tasks:,} {tasks} tasks, {score} missed the rating that "
        f"followed by {evaluation.overall.models[lead_name].rmse.value:.3f} points, on the scale "
        f"of {evaluation.scale[0]:g} to {evaluation.scale[1]:g}. That error is the root mean "
        "square error (RMSE): the typical miss, with large ones weighing more."
    )


def _get_comparable_models(evaluation: Evaluation) -> list[str]:
    """Return the other models that use no more information than the lead, best first."""
    is_task_aware = evaluation.entrants[evaluation.lead].told
    others = (name for name in evaluation.overall.models if name != evaluation.lead)
    return [name for name in others if is_task_aware or not evaluation.entrants[name].told]


def _describe_best_alternative(evaluation: Evaluation) -> list[str]:
    best = _get_comparable_models(evaluation)[0]
    if best in REFERENCE_MODELS:
        return []
    label = f"the best other score, {best} ({evaluation.entrants[best].about})"
    return [_describe_comparison(evaluation.overall, best, label)]


def _describe_task_aware_gain(evaluation: Evaluation) -> list[str]:
    if not evaluation.named_task:
        return []
    models = evaluation.named_task.models
    gain = _format_gain(models[evaluation.lead].rmse_gain)
    text = (
        f"Told the task's category, skills and employer, {evaluation.lead}'s error is {gain} the "
    )
    text += "plain average's."
    for name in [name for name in models if evaluation.entrants[name].told][:1]:
        text += (
            f" It is then {_format_gain(models[name].lead_gain)} that of {name} "
            f"({evaluation.entrants[name].about}), the best alternative that is told the same."
        )
    return [text]


def _describe_comparison(comparison: Comparison, name: str, label: str) -> str:
    accuracy = comparison.models[name]
    return (
        f"Its error is {_format_gain(accuracy.lead_gain)} that of {label}, which missed by "
        f"{accuracy.rmse.value:.3f}."
    )


def _format_gain(gain: Estimate | None) -> str:
    """Return the phrase between "its error is" and the other model's error."""
    if gain is None:
        return "not comparable with"
    direction, sign = ("smaller", 1) if gain.value >= 0 else ("larger", -1)
    low, high = sorted((sign * gain.low, sign * gain.high))
    is_noise = classify_gain(gain) == "unclear"
    interval = "within noise" if is_noise else f"very likely {low:.1f} to {high:.1f}%"
    return f"{abs(gain.value):.1f}% {direction} ({interval}) than"


def _describe_lift(evaluation: Evaluation) -> str:
    lead_lift, baseline_lift = (
        evaluation.overall.models[name].lift for name in (evaluation.lead, BASELINE)
    )
    if classify_gain(lead_lift) != "better":
        return "Its highest-scored tasks were not clearly rated better than its lowest-scored."
    return (
        f"The fifth of tasks that it scored highest were rated {lead_lift.value:.2f} points above "
        "the fifth that it scored lowest. With the plain average that gap is "
        f"{baseline_lift.value:.2f}."
    )


def _describe_fairness(fairness: Fairness, lead_name: str) -> list[str]:
    findings = describe_findings(fairness, lead_name)
    if len(findings) > _MAX_GROUP_FINDINGS:
        reference = f"The section on groups of workers has all {len(findings)} findings."
        return [*findings[:_MAX_GROUP_FINDINGS], reference]
    return findings or [NO_FINDING]


def _describe_hiring(hiring: Hiring, lead_name: str) -> list[str]:
    lead_ranker = max(
        (ranker for ranker in hiring.rankers if ranker.name == lead_name),
        key=lambda ranker: ranker.told,
    )
    baseline_ranker = next(ranker for ranker in hiring.rankers if ranker.name == BASELINE)
    noise = " (a difference within noise)" * (classify_gain(lead_ranker.over_average) == "unclear")
    return [
        f"In {hiring.openings:,} held-out openings with a hire and another applicant, "
        f"{lead_name}{', told the opening,' * lead_ranker.told} ranked the hire first "
        f"{lead_ranker.hire_first.value:.1%} of the time, and the plain average "
        f"{baseline_ranker.hire_first.value:.1%}{noise}. Chance gives {hiring.chance:.1%}."
    ]
