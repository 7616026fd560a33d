"""Accuracy on all test tasks, by history length, and by category transition."""

from itertools import pairwise

import numpy as np

from renown_models.arrays import Flags, Floats
from renown_models.evaluation import sample_size
from renown_models.evaluation.backtest import Backtest
from renown_models.evaluation.bootstrap import (
    compute_estimate,
    compute_gain,
    resample_means,
    resample_metrics,
)
from renown_models.evaluation.metrics import METRICS_IN_RATING_POINTS, assign_calibration_bins
from renown_models.evaluation.registry import BASELINE
from renown_models.evaluation.results import Accuracy, Comparison, Group, ScoreDistribution
from renown_models.evaluation.sample_size import GROUP_REQUIREMENT, NotEnoughData
from renown_models.names import NO_NAME

_HISTORY_EDGES = (1, 2, 3, 5, 10, 20, 50)
_MAX_TRANSITIONS = 12
_SCORE_BIN_COUNT = 20

Draws = dict[str, dict[str, Floats]]


def compare_models(
    result: Backtest, lead_name: str, seed: int
) -> tuple[Comparison, Comparison | None]:
    """Compare all candidates in `result`, and separately the task-aware ones.

    The second comparison is None unless `lead_name` is a Renown model.
    """
    all_rows = np.ones(len(result.rows), bool)
    draws = _resample_predictions(
        result, {name: run.predicted for name, run in result.runs.items()}, all_rows, seed
    )
    overall = _build_comparison(result, draws, lead_name, all_rows)
    if result.runs[lead_name].task_predictions is None:
        return overall, None
    task_predictions = {
        name: run.task_predictions
        for name, run in result.runs.items()
        if run.task_predictions is not None
    }
    alternative_draws = {
        name: draws[name]
        for name, run in result.runs.items()
        if run.candidate.is_task_aware or name == BASELINE
    }
    return overall, _build_comparison(
        result,
        _resample_predictions(result, task_predictions, all_rows, seed) | alternative_draws,
        lead_name,
        all_rows,
    )


def compare_on_later_days(result: Backtest, lead_name: str, seed: int) -> Comparison | None:
    """Compare the candidates on tasks dated after the worker's previous task.

    Return None unless the log has only dates, which leave the order within a day unknown.
    """
    day = result.history.tasks.day
    is_later = day[result.rows] > day[result.rows - 1]
    # With daylight saving time, local midnight maps to two UTC times of day.
    if is_later.all() or len(np.unique(np.rint(day % 1 * 86_400))) > 2:
        return None
    if not _has_enough_data(result, is_later):
        raise NotEnoughData(GROUP_REQUIREMENT)
    predictions = {name: run.predicted for name, run in result.runs.items()}
    return _build_comparison(
        result, _resample_predictions(result, predictions, is_later, seed), lead_name, is_later
    )


def group_by_history_length(result: Backtest, seed: int) -> list[Group]:
    """Return the gains in `result` for each range of the number of earlier tasks."""
    earlier_counts = result.history.earlier_task_counts[result.rows]
    last_edge = _HISTORY_EDGES[-1]
    masks = {
        f"{low}" if high == low + 1 else f"{low}-{high - 1}": (low <= earlier_counts)
        & (earlier_counts < high)
        for low, high in pairwise(_HISTORY_EDGES)
    } | {f"{last_edge}+": earlier_counts >= last_edge}
    if sum(_has_enough_data(result, mask) for mask in masks.values()) < 2:
        raise NotEnoughData(f"two lengths of history that each have {GROUP_REQUIREMENT}")
    return [_build_group(result, label, mask, seed) for label, mask in masks.items() if mask.any()]


def group_by_transition(result: Backtest, seed: int) -> list[Group]:
    """Return the gains in `result` for stays, category changes, and frequent transitions."""
    category = result.history.tasks.category
    names = result.history.names
    source = category[result.rows - 1]
    target = category[result.rows]
    has_categories = (source != NO_NAME) & (target != NO_NAME)
    has_changed = has_categories & (source != target)
    if not _has_enough_data(result, has_changed):
        raise NotEnoughData(
            f"{GROUP_REQUIREMENT}, in another category than the worker's previous task"
        )
    groups = [
        _build_group(result, "any stay in a category", has_categories & ~has_changed, seed),
        _build_group(result, "any move to another", has_changed, seed),
    ]
    pairs, counts = np.unique(
        np.column_stack([source, target])[has_changed], axis=0, return_counts=True
    )
    for source_code, target_code in pairs[
        np.argsort(-counts, kind="stable")[:_MAX_TRANSITIONS]
    ].tolist():
        mask = (source == source_code) & (target == target_code)
        if _has_enough_data(result, mask):
            groups.append(
                _build_group(result, f"{names[source_code]} → {names[target_code]}", mask, seed)
            )
            groups[-1].move = names[source_code], names[target_code]
    return groups


def compute_score_distribution(result: Backtest, name: str) -> ScoreDistribution:
    """Return the calibration curve and score histogram of candidate `name` in `result`."""
    predicted = result.runs[name].predicted
    scale = result.history.scale
    decile = np.unique(assign_calibration_bins(predicted), return_inverse=True)[1]
    task_counts = np.bincount(decile)
    return ScoreDistribution(
        predicted=scale.from_unit(np.bincount(decile, predicted) / task_counts).tolist(),
        rated=scale.from_unit(np.bincount(decile, result.ratings) / task_counts).tolist(),
        histogram=(np.histogram(predicted, _SCORE_BIN_COUNT, (0, 1))[0] / len(predicted)).tolist(),
    )


def _resample_predictions(
    result: Backtest, predictions: dict[str, Floats], mask: Flags, seed: int
) -> Draws:
    ratings = result.ratings[mask]
    workers = result.workers[mask]
    return {
        name: resample_metrics(predicted[mask], ratings, workers, seed)
        for name, predicted in predictions.items()
    }


def _build_comparison(result: Backtest, draws: Draws, lead_name: str, mask: Flags) -> Comparison:
    scale = result.history.scale
    unit_factors = dict.fromkeys(METRICS_IN_RATING_POINTS, scale.highest - scale.lowest)

    def build_accuracy(model_draws: dict[str, Floats]) -> Accuracy:
        return Accuracy.model_validate(
            {
                metric: compute_estimate(model_draws[metric] * unit_factors.get(metric, 1))
                for metric in model_draws
            }
            | {
                f"{error}_gain": compute_gain(model_draws[error], draws[BASELINE][error])
                for error in ("rmse", "mae")
            }
            | {"lead_gain": compute_gain(draws[lead_name]["rmse"], model_draws["rmse"])}
        )

    models = {
        name: build_accuracy(draws[name])
        for name in sorted(draws, key=lambda name: draws[name]["rmse"][0])
    }
    worker_count = len(np.unique(result.workers[mask]))
    return Comparison(tasks=int(mask.sum()), workers=worker_count, models=models)


def _build_group(result: Backtest, label: str, mask: Flags, seed: int) -> Group:
    if not _has_enough_data(result, mask):
        null_gains = dict.fromkeys(result.runs)
        return Group(label=label, tasks=int(mask.sum()), rmse_gain=null_gains, mae_gain=null_gains)
    absolute_errors = np.abs(
        [run.predicted[mask] for run in result.runs.values()] - result.ratings[mask]
    )
    mae, mse = np.split(
        resample_means(
            np.vstack([absolute_errors, absolute_errors**2]), result.workers[mask], seed
        ),
        2,
    )
    baseline_index = list(result.runs).index(BASELINE)
    rmse_gain, mae_gain = (
        {
            name: compute_gain(errors[i], errors[baseline_index])
            for i, name in enumerate(result.runs)
        }
        for errors in (np.sqrt(mse), mae)
    )
    return Group(label=label, tasks=int(mask.sum()), rmse_gain=rmse_gain, mae_gain=mae_gain)


def _has_enough_data(result: Backtest, mask: Flags) -> bool:
    is_varied = (
        sample_size.count_non_modal_ratings(result.ratings[mask])
        >= sample_size.MIN_NON_MODAL_RATINGS
    )
    return is_varied and sample_size.is_large_enough(result.workers[mask])
