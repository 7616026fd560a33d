"""The tables that the terminal and the page share, and the definitions of their columns."""

from typing import NamedTuple

from renown_models.evaluation.registry import BAYESIAN, REFERENCE_MODELS
from renown_models.evaluation.results import Comparison, Estimate, Evaluation

TASK_AWARE_MARK = "†"


class Cell(NamedTuple):
    value: str
    interval: str = ""


class Table(NamedTuple):
    """Each row begins with its label. `legend` defines the columns."""

    header: list[str]
    rows: list[list[Cell]]
    caption: str = ""
    legend: str = ""


class Column(NamedTuple):
    title: str
    format_spec: str
    description: str


COLUMNS = {
    "rmse": Column(
        "RMSE", "z.3f", "The typical miss in rating points, with large ones weighing more."
    ),
    "rmse_gain": Column("RMSE gain %", "+z.1f", "How much lower RMSE is than the running mean's."),
    "lead_gain": Column(
        "Lead's gain %", "+z.1f", "How much lower the lead's RMSE is than this one."
    ),
    "mae": Column(
        "MAE",
        "z.3f",
        "The mean miss. It flatters a score that is always high: compare with median.",
    ),
    "mae_gain": Column("MAE gain %", "+z.1f", "How much lower MAE is than the running mean's."),
    "spearman": Column(
        "Spearman", "z.3f", "Whether higher scores got higher ratings, from -1 to 1."
    ),
    "imperfect_spearman": Column(
        "Among imperfect", "z.3f", "The same, for workers with a tested rating below the top."
    ),
    "kendall": Column("Kendall", "z.3f", "Like Spearman, but counted over pairs of tasks."),
    "lift": Column("Lift", "z.3f", "The top-scored fifth's mean rating, less the bottom fifth's."),
    "imperfect_auc": Column(
        "Imperfect AUC",
        "z.3f",
        "How often an imperfect task had the lower score than a perfect one.",
    ),
    "calibration": Column(
        "Calibration", "z.3f", "The mean gap between score and rating, by tenth. Lower is better."
    ),
    "error_entropy": Column(
        "Error entropy", ".2f", "How scattered the misses are. Lower is surer."
    ),
    "normal_distance": Column(
        "From normal", "z.3f", "How far the scores are from a bell curve, from 0 to 1."
    ),
    "normal_variation": Column(
        "Total variation", "z.3f", "The share of scores that must move to make that bell curve."
    ),
}
ERROR_METRICS = ("rmse", "rmse_gain", "lead_gain", "mae", "mae_gain")
RANKING_METRICS = ("spearman", "imperfect_spearman", "kendall", "lift", "imperfect_auc")
DISTRIBUTION_METRICS = ("calibration", "error_entropy", "normal_distance", "normal_variation")


def format_estimate(estimate: Estimate | None, format_spec: str, factor: float = 1) -> Cell:
    """Format `estimate` and its interval, multiplied by `factor`, with `format_spec`."""
    if estimate is None:
        return Cell("n/a")
    low, high = (
        format(factor * end, format_spec.lstrip("+")) for end in (estimate.low, estimate.high)
    )
    interval = f"{low} to\u00a0{high}" if low != high else ""
    return Cell(format(factor * estimate.value, format_spec), interval)


def format_model_label(name: str, is_task_aware: bool) -> str:
    """Return `name`, with the task-aware mark if `is_task_aware`."""
    return f"{name}\u00a0{TASK_AWARE_MARK}" if is_task_aware else name


def build_comparison_table(
    evaluation: Evaluation, comparison: Comparison, metrics: tuple[str, ...]
) -> Table:
    """Return a table of `metrics` with a row for each model of `comparison`."""
    rows = [
        [
            Cell(format_model_label(name, uses_task(evaluation, comparison, name))),
            *(
                format_estimate(getattr(model, metric), COLUMNS[metric].format_spec)
                for metric in metrics
            ),
        ]
        for name, model in comparison.models.items()
    ]
    return Table(["Model", *(COLUMNS[metric].title for metric in metrics)], rows)


def uses_task(evaluation: Evaluation, comparison: Comparison, name: str) -> bool:
    """Return whether model `name` is conditioned on the task in `comparison`."""
    summary = evaluation.entrants[name]
    return summary.told or (summary.ours and comparison is evaluation.named_task)


def get_featured_models(evaluation: Evaluation) -> list[str]:
    """Return the lead of `evaluation`, the Bayesian average, and the best two other models."""
    other_models = [
        name
        for name in evaluation.overall.models
        if name not in (evaluation.lead, *REFERENCE_MODELS)
    ]
    return list(dict.fromkeys([evaluation.lead, BAYESIAN, *other_models[:2]]))
