"""Each group's figures, and the differences between groups that chance does not explain."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from renown_models.arrays import Flags, Floats
from renown_models.evaluation.backtest import Backtest
from renown_models.evaluation.fairness.membership import MIN_GROUP_WORKERS, Partition
from renown_models.evaluation.fairness.permutation import find_significant_totals
from renown_models.evaluation.fairness.proportions import (
    estimate_proportion,
    estimate_proportion_difference,
)
from renown_models.evaluation.fairness.ratios import resample_ratios
from renown_models.evaluation.fairness.worker_measures import (
    WorkerMeasures,
    get_top_sizes,
    measure_workers,
)
from renown_models.evaluation.registry import BASELINE
from renown_models.evaluation.results import (
    Fairness,
    Finding,
    GroupFigures,
    Grouping,
    WorkerGroup,
)
from renown_models.history import History


def run_fairness_study(
    history: History, result: Backtest, lead_name: str, partitions: Sequence[Partition], seed: int
) -> Fairness:
    """Compare `lead_name` with the running mean on `partitions` of the workers of `result`.

    `result` is a backtest of `history`.
    """
    measures = {name: measure_workers(history, result, name) for name in (lead_name, BASELINE)}
    task_counts = np.diff(result.history.worker_start)
    tested_counts = np.bincount(result.workers, minlength=len(task_counts)).astype(float)
    top_sizes = get_top_sizes(len(task_counts))
    groupings = [Grouping(column=partition.column, groups=[]) for partition in partitions]
    masks = []
    for partition, grouping in zip(partitions, groupings, strict=True):
        for index, value in enumerate(partition.values):
            is_member = partition.group == index
            group = WorkerGroup(
                value=value,
                workers=int(is_member.sum()),
                tasks=int(task_counts[is_member].sum()),
                tested_workers=int(np.count_nonzero(tested_counts[is_member])),
                tested_tasks=int(tested_counts[is_member].sum()),
                models={name: GroupFigures() for name in measures},
            )
            _add_top_shares(group, is_member, measures)
            _add_coverage(group, is_member, measures, tested_counts > 0)
            grouping.groups.append(group)
            masks.append(is_member)
    groups = [group for grouping in groupings for group in grouping.groups]
    membership = csr_array(np.array(masks), dtype=float)
    _add_errors(groups, membership, measures, tested_counts, seed)
    contrasts = _build_contrasts(measures[lead_name], measures[BASELINE], tested_counts, top_sizes)
    values = np.column_stack([column for _, column in contrasts])
    for group, flags in zip(groups, find_significant_totals(membership, values, seed), strict=True):
        for finding, _ in compress(contrasts, flags):
            # The permutations assume that groups are equally noisy, and the intervals do not.
            difference = group.get_difference(finding, top_sizes)
            if difference and not difference.low <= 0 <= difference.high:
                group.findings.append(finding)
    return Fairness(workers=len(task_counts), top_sizes=top_sizes, groupings=groupings)


def _build_contrasts(
    lead: WorkerMeasures, baseline: WorkerMeasures, tested_counts: Floats, top_sizes: list[int]
) -> list[tuple[Finding, Floats]]:
    """Return each possible finding, with the workers' values whose group total is its statistic."""

    def subtract_mean(totals: Floats, counts: Floats) -> Floats:
        residuals: Floats = totals - counts * totals.sum() / counts.sum()
        return residuals

    contrasts = [
        (Finding(measure="top_share", top_size=size), difference)
        for size, difference in zip(top_sizes, lead.in_top - baseline.in_top, strict=True)
    ]
    added_error = lead.squared_error - baseline.squared_error
    contrasts.append((Finding(measure="bias"), subtract_mean(lead.error, tested_counts)))
    contrasts.append((Finding(measure="rmse"), subtract_mean(added_error, tested_counts)))
    if lead.is_covered is not None:
        is_tested = np.sign(tested_counts)
        contrasts.append((Finding(measure="coverage"), subtract_mean(lead.is_covered, is_tested)))
    return contrasts


def _add_top_shares(
    group: WorkerGroup, is_member: Flags, measures: dict[str, WorkerMeasures]
) -> None:
    if group.workers < MIN_GROUP_WORKERS:
        return
    tops = [model_measures.in_top for model_measures in measures.values()]
    for figures, in_top in zip(group.models.values(), tops, strict=True):
        figures.top_shares = [estimate_proportion(is_member, weights) for weights in in_top]
    group.top_share_changes = [
        estimate_proportion_difference(is_member, *weights) for weights in zip(*tops, strict=True)
    ]


def _add_coverage(
    group: WorkerGroup, is_member: Flags, measures: dict[str, WorkerMeasures], is_tested: Flags
) -> None:
    members, others = ((is_tested & mask).astype(float) for mask in (is_member, ~is_member))
    for name, model_measures in measures.items():
        if model_measures.is_covered is None or group.tested_workers < MIN_GROUP_WORKERS:
            continue
        is_covered = model_measures.is_covered > 0
        group.models[name].coverage = estimate_proportion(is_covered, members)
        if name != BASELINE and others.sum() >= MIN_GROUP_WORKERS:
            group.coverage_gap = estimate_proportion_difference(is_covered, members, others)


def _add_errors(
    groups: list[WorkerGroup],
    membership: Any,
    measures: dict[str, WorkerMeasures],
    tested_counts: Floats,
    seed: int,
) -> None:
    """Set the biases, errors and their differences in `groups`, the rows of `membership`."""

    def compute_root(mean_squares: Floats) -> Floats:
        return np.sqrt(mean_squares.clip(0))

    rows = [row for row, group in enumerate(groups) if group.tested_workers >= MIN_GROUP_WORKERS]
    tested_worker_count = np.count_nonzero(tested_counts)
    for name, model_measures in measures.items():
        biases, other_biases = resample_ratios(
            membership, model_measures.error, tested_counts, seed
        )
        squares, _ = resample_ratios(membership, model_measures.squared_error, tested_counts, seed)
        for row in rows:
            group = groups[row]
            group.models[name].bias = biases[row].estimate()
            group.models[name].rmse = squares[row].estimate(compute_root)
            if name != BASELINE and tested_worker_count - group.tested_workers >= MIN_GROUP_WORKERS:
                group.bias_gap = biases[row].subtract(other_biases[row]).estimate()
    lead, baseline = measures.values()
    ratios, _ = resample_ratios(membership, lead.squared_error, baseline.squared_error, seed)
    for row in rows:
        groups[row].rmse_gain = ratios[row].estimate(lambda ratio: 100 * (1 - compute_root(ratio)))
