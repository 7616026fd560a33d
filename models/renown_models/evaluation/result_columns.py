"""An evaluation as the columns of a frame."""

from typing import Any

import numpy as np

from renown_models.evaluation.results import Accuracy, Estimate, Evaluation, Fairness

_GROUP_DIFFERENCES = ("rmse_gain", "bias_gap", "coverage_gap")


def build_result_columns(evaluation: Evaluation) -> dict[str, Any]:
    """Return a row for each model of `evaluation`, and then for each group and compared model.

    Each estimate has the columns NAME, NAME_low and NAME_high, which are NaN where it is absent.
    """
    overall = evaluation.overall
    labels: list[dict[str, Any]] = [{"model": name} for name in overall.models]
    estimates = [dict(accuracy) for accuracy in overall.models.values()]
    if evaluation.fairness:
        size = {"workers": evaluation.workers}
        labels = [label | {"grouping": None, "group": None} | size for label in labels]
        group_labels, group_estimates = _build_group_rows(evaluation.fairness, evaluation.lead)
        labels += group_labels
        estimates += group_estimates
    columns: dict[str, Any] = {name: [label[name] for label in labels] for name in labels[0]}
    for measure in dict.fromkeys([*Accuracy.model_fields, *(m for row in estimates for m in row)]):
        for suffix, part in (("", "value"), ("_low", "low"), ("_high", "high")):
            values = [getattr(row.get(measure), part, np.nan) for row in estimates]
            columns[measure + suffix] = np.array(values)
    return columns


def _build_group_rows(
    fairness: Fairness, lead_name: str
) -> tuple[list[dict[str, Any]], list[dict[str, Estimate | None]]]:
    """Return the labels and the estimates of each row. Differences are in the lead's row."""

    def name_by_top_size(name: str, values: list[Estimate]) -> dict[str, Estimate]:
        pairs = zip(fairness.top_sizes, values, strict=False)
        return {f"top_{size}_{name}": value for size, value in pairs}

    labels = []
    estimates = []
    for grouping in fairness.groupings:
        for group in grouping.groups:
            label = {"grouping": grouping.column, "group": group.value, "workers": group.workers}
            for name, figures in group.models.items():
                row = {"rmse": figures.rmse, "bias": figures.bias, "coverage": figures.coverage}
                row |= name_by_top_size("share", figures.top_shares)
                if name == lead_name:
                    row |= {field: getattr(group, field) for field in _GROUP_DIFFERENCES}
                    row |= name_by_top_size("change", group.top_share_changes)
                labels.append({"model": name} | label)
                estimates.append(row)
    return labels, estimates
