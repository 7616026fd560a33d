"""The complete evaluation of one log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from renown_models.errors import RenownError
from renown_models.evaluation import breakdowns, market, registry, splits
from renown_models.evaluation.backtest import Backtest, Progress, Run, run_backtest
from renown_models.evaluation.error_analysis import analyze_errors
from renown_models.evaluation.fairness import membership
from renown_models.evaluation.fairness.study import run_fairness_study
from renown_models.evaluation.hiring.study import run_hiring_studies
from renown_models.evaluation.model_file_split import Split, build_split
from renown_models.evaluation.registry import BASELINE, ONE_SCORE, REFERENCE_MODELS, Candidate
from renown_models.evaluation.results import CandidateSummary, Comparison, Evaluation, Market
from renown_models.evaluation.sample_size import NotEnoughData, OmittedSections
from renown_models.history import History
from renown_models.model import Model

_MIN_WORKERS_FOR_INTERVALS = 50
_MAX_DESCRIBED_TASKS = 300_000


@dataclass(frozen=True)
class Plan:
    """The settings of an evaluation.

    The lead model is `model`, or else the first of `names`, which default to all applicable
    candidates. `market` adds the market description. `refused` counts rejected rows by cause.
    `groups` has a unique `worker_id`, and a text column for each way of grouping workers.
    """

    names: Sequence[str] | None = None
    model: Model | None = None
    split: str = "time"
    folds: int = 5
    seed: int = 0
    max_tasks: int | None = None
    market: bool = False
    refused: Mapping[str, int] = field(default_factory=dict)
    groups: pl.DataFrame | None = None

    def __post_init__(self) -> None:
        splits.validate_split(self.split, self.folds)
        names = [registry.get_candidate(name).name for name in self.names or ()]
        if not self.model and names and names[0] in (BASELINE, ONE_SCORE):
            raise RenownError(
                f"{names[0]} is a baseline and cannot be the lead: name another model first"
            )

    def get_candidates(self, history: History) -> list[Candidate]:
        """Return the candidates to backtest on `history`, with the lead first."""
        names = registry.get_default_names(history) if self.names is None else self.names
        registered = map(registry.get_candidate, dict.fromkeys([*names, *REFERENCE_MODELS]))
        return [*([registry.wrap_fitted_model(self.model)] if self.model else []), *registered]


# The matrices are small, so the libraries' threads would only wait for each other.
@threadpool_limits.wrap(1)  # type: ignore[untyped-decorator]
def evaluate_log(
    history: History, plan: Plan, progress: Progress = lambda stage, fraction: None
) -> Evaluation:
    """Backtest the candidates of `plan` on `history`, and run every applicable analysis.

    A section without enough data is omitted, with the reason. Raises RenownError if the log is too
    small. `progress` receives the name of the stage and the completed fraction.
    """
    if plan.model and plan.model.scale != history.scale:
        raise RenownError(f"the model's scale is {plan.model.scale}, not {history.scale}")
    seed = plan.seed
    candidates = plan.get_candidates(history)
    sample = splits.sample_workers(history, plan.max_tasks or len(history), seed)
    split = build_split(sample, plan.split, plan.folds, seed, plan.model)
    folds = split.folds
    lead_name = candidates[0].name
    public_history = history.drop_private_only()
    skip_reason = max(
        candidates[0].get_skip_reason(fold.training.history.drop_private_only()) for fold in folds
    )
    if skip_reason:
        raise RenownError(f"{lead_name} cannot be evaluated: {skip_reason}")
    result = run_backtest(
        sample, folds, candidates, lambda stage, fraction: progress(stage, 0.7 * fraction)
    )
    if np.allclose(result.runs[BASELINE].predicted, result.ratings):
        raise RenownError("no tested worker's rating ever changes, so the baseline has zero error")
    progress("resampling workers", 0.7)
    overall, named_task = breakdowns.compare_models(result, lead_name, seed)
    evaluation = Evaluation(
        scale=(history.scale.lowest, history.scale.highest),
        tasks=len(public_history),
        workers=len(public_history.worker_ids),
        refused=dict(plan.refused),
        split=plan.split,
        protocol=split.protocol,
        is_in_sample=split.is_in_sample,
        seed=seed,
        lead=lead_name,
        entrants={name: _summarize_candidate(run) for name, run in result.runs.items()},
        overall=overall,
        named_task=named_task,
        shapes={
            name: breakdowns.compute_score_distribution(result, name)
            for name in (lead_name, BASELINE)
        },
        cautions=_collect_cautions(public_history, result, plan, split),
    )
    omitted = OmittedSections(result.omitted)
    with omitted.omit_if_insufficient("the tasks from a later day than the previous one"):
        evaluation.strictly_later = breakdowns.compare_on_later_days(result, lead_name, seed)
    with omitted.omit_if_insufficient("new workers and veterans"):
        evaluation.by_history = breakdowns.group_by_history_length(result, seed)
    with omitted.omit_if_insufficient("workers who change category"):
        evaluation.by_move = breakdowns.group_by_transition(result, seed)
    with omitted.omit_if_insufficient("when a prediction is likely to be wrong"):
        evaluation.mistakes = analyze_errors(result, lead_name, seed)
    with omitted.omit_if_insufficient("hiring"):
        if history.applications is None or plan.split != "time":
            raise NotEnoughData("--applications, and the split by time")
        progress("ranking applicants", 0.8)
        cutoff_day = float(folds[0].training.history.tasks.day.max())
        evaluation.hiring = run_hiring_studies(
            history, result, lead_name, cutoff_day, seed, omitted
        )
    if plan.groups is not None:
        progress("comparing groups", 0.85)
        partitions, cautions = membership.build_partitions(plan.groups, result.history.worker_ids)
        evaluation.cautions += membership.describe_unmatched_workers(
            plan.groups, public_history.worker_ids
        )
        evaluation.cautions += cautions
        if partitions:
            evaluation.fairness = run_fairness_study(sample, result, lead_name, partitions, seed)
    if plan.market:
        progress("describing the market", 0.9)
        evaluation.market = _describe_market(result, overall, seed, omitted)
    evaluation.left_out = dict(omitted)
    return evaluation


def _summarize_candidate(run: Run) -> CandidateSummary:
    candidate = run.candidate
    return CandidateSummary(
        about=candidate.description,
        ours=candidate.is_renown,
        told=candidate.is_task_aware,
        note=run.first_predictor.note,
        seconds=round(run.seconds, 2),
    )


def _describe_market(
    result: Backtest, overall: Comparison, seed: int, omitted: OmittedSections
) -> Market:
    description = Market()
    history = splits.sample_workers(result.history, _MAX_DESCRIBED_TASKS, seed)
    with omitted.omit_if_insufficient("who moves between categories"):
        description.moves = market.compute_category_transitions(history)
    with omitted.omit_if_insufficient("which reputations transfer"):
        description.transfers = market.estimate_transfers(history)
    with omitted.omit_if_insufficient("competencies and the map of skills"):
        hmm = _refit_hmm(result, overall, seed)
        description.competencies = market.summarize_distinct_competencies(hmm, history)
        with omitted.omit_if_insufficient("the map of skills"):
            description.skills = market.project_skills(hmm, history, seed)
    return description


def _refit_hmm(result: Backtest, overall: Comparison, seed: int) -> Model:
    """Refit the `hmm` on the whole log, which may have skills that its training split lacked.

    It assigns states to workers even if ratings are noise, so `overall` must show that it predicts.
    """
    if len(result.history.names) < 2:
        raise NotEnoughData("skills or categories to name competencies by")
    training = splits.Training(result.history, np.zeros(len(result.history), bool), seed)
    for name, run in result.runs.items():
        if not run.first_predictor.model or run.first_predictor.model.kind != "hmm":
            continue
        accuracy = overall.models[name]
        beats_constant = accuracy.rmse.value < overall.models[ONE_SCORE].rmse.value
        if not (beats_constant and accuracy.spearman and accuracy.spearman.low > 0):
            raise NotEnoughData(
                "an hmm whose states predict held-out ratings, and this one is not clearly better "
                "than one score for everyone"
            )
        if model := run.candidate.train(training).model:
            return model
    raise NotEnoughData("hmm among the models")


def _collect_cautions(history: History, result: Backtest, plan: Plan, split: Split) -> list[str]:
    cautions = []
    ratings = history.tasks.rating
    if ratings.max() <= 0.75 or np.ptp(ratings) < 0.5:
        min_rating, max_rating = history.scale.from_unit(np.array([ratings.min(), ratings.max()]))
        cautions.append(
            f"The ratings run only from {min_rating:.6g} to {max_rating:.6g}, on a scale given as "
            f"{history.scale}. If --scale is wrong, so are these figures."
        )
    if plan.refused:
        causes = "; ".join(f"{rows:,} for: {cause}" for cause, rows in plan.refused.items())
        total = sum(plan.refused.values())
        cautions.append(f"Refused rows are in none of these figures: {total:,} in all ({causes}).")
    if imputed_count := int(history.tasks.is_imputed.sum()):
        cautions.append(
            f"The policy imputes {imputed_count:,} of the ratings. Every model learns from them, "
            "and none is tested on them."
        )
    if split.caution:
        cautions.append(split.caution)
    if len(result.history) < len(history):
        cautions.append(
            f"This used a random sample of workers, with {len(result.history):,} of the log's "
            f"{len(history):,} tasks."
        )
    worker_count = len(set(result.workers))
    if worker_count < _MIN_WORKERS_FOR_INTERVALS:
        cautions.append(f"Only {worker_count} workers were tested, so the intervals are rough.")
    return cautions
