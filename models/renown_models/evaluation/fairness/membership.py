"""Assignment of the log's workers to groups, and cautions about those that cannot be assigned."""

from typing import NamedTuple

import numpy as np
import polars as pl

from renown_models.arrays import Ints

MIN_GROUP_WORKERS = 30
MAX_GROUPS = 30

_MAX_VALUES_SHOWN = 10
_MAX_NAME_LENGTH = 80


class Partition(NamedTuple):
    """The groups that `column` defines. `group` is each worker's index in `values`.

    The value None is the remainder: workers with no value, or with one that is too rare.
    """

    column: str
    values: list[str | None]
    group: Ints


def build_partitions(
    groups: pl.DataFrame, worker_ids: pl.Series
) -> tuple[list[Partition], list[str]]:
    """Partition `worker_ids` by each other column of `groups`. Return the cautions too.

    `groups` has a unique `worker_id`, and text columns. A column with no usable group is omitted.
    """
    joined = worker_ids.to_frame("worker_id").join(
        groups, "worker_id", "left", maintain_order="left"
    )
    is_listed = worker_ids.is_in(groups["worker_id"].implode())
    partitions = []
    cautions = []
    for column in joined.drop("worker_id"):
        name = quote_name(column.name)
        counts = column.drop_nulls().rename("value").value_counts()
        counts = counts.sort("count", "value", descending=[True, False])
        kept = counts.filter(pl.col("count") >= MIN_GROUP_WORKERS).head(MAX_GROUPS)
        if kept.is_empty() or kept["count"][0] == len(column):
            cautions.append(
                f"The grouping by {name} is left out: {_describe_omission(counts, kept)}."
            )
            continue
        values = sorted(kept["value"])
        group = column.replace_strict(values, range(len(values)), default=len(values))
        has_remainder = kept["count"].sum() < len(column)
        partitions.append(
            Partition(
                column.name, [*values, *[None] * has_remainder], group.to_numpy().astype(np.int64)
            )
        )
        if null_count := column.filter(is_listed).null_count():
            cautions.append(
                f"Listed workers with no {name} count among the others: {null_count:,}."
            )
        if len(kept) < len(counts):
            cautions.append(_describe_rare_values(name, counts[len(kept) :]))
    return partitions, cautions


def describe_unmatched_workers(groups: pl.DataFrame, worker_ids: pl.Series) -> list[str]:
    """Return cautions for the `worker_ids` that `groups` omits, and for its ids that match none."""
    match_count = int(groups["worker_id"].is_in(worker_ids.implode()).sum())
    cautions = []
    if omitted_count := len(worker_ids) - match_count:
        cautions.append(
            f"The groups omit {omitted_count:,} of the log's {len(worker_ids):,} workers, who "
            "count among the others in each grouping."
        )
    if unmatched_count := len(groups) - match_count:
        cautions.append(
            f"Ids in the groups that match no worker with a public rating are in no figure: "
            f"{unmatched_count:,} of {len(groups):,}."
        )
    return cautions


def shorten_name(name: str) -> str:
    """Truncate the user-supplied `name` for display."""
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:_MAX_NAME_LENGTH]}…"


def quote_name(name: str) -> str:
    """Quote the user-supplied `name` for a sentence, with its control characters escaped."""
    return repr(shorten_name(name))


def _describe_omission(counts: pl.DataFrame, kept: pl.DataFrame) -> str:
    """Rare values are not named here, as they may be the workers' names."""
    if len(kept):
        return "every worker has the same value"
    return f"it has {len(counts):,} values, and none has {MIN_GROUP_WORKERS} workers"


def _describe_rare_values(name: str, counts: pl.DataFrame) -> str:
    examples = [
        f"{quote_name(value)} ({count:,})" for value, count in counts.head(_MAX_VALUES_SHOWN).rows()
    ]
    remaining = f" and {len(counts) - len(examples):,} more" * (len(counts) > len(examples))
    return (
        f"A group needs {MIN_GROUP_WORKERS} workers, and a grouping shows its {MAX_GROUPS} "
        f"largest. So these values of {name}, with {counts['count'].sum():,} workers in all, count "
        f"among the others: {', '.join(examples)}{remaining}."
    )
