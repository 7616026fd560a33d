"""The effect of a change of model on a store's scores and accuracy."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.fitting import get_training_cutoff
from renown_models.model import Model
from renown_models.tier_rules import build_tier_rules
from renown_streams.ledger.sharded_reader import scan_all_heads, scan_worker_batches
from renown_streams.scoring.current_scores import score_heads
from renown_streams.scoring.model_comparison import MIN_TASKS, ModelComparison, compare_model_errors
from renown_streams.store.metadata import StoreMetadata

# Workers are stored in the order of a hash of their id, so a prefix is a random sample.
MAX_SAMPLE_SIZE = 100_000
UNDATED = "does not say which tasks it was fitted on"


class TierCounts(NamedTuple):
    """The workers whose highest tier is `name`, before and after, and those for whom it changes."""

    name: str
    before: int
    after: int
    gained: int
    lost: int


class Preview(NamedTuple):
    """Workers' scores under the active model (`before`) and a new one (`after`).

    `tiers` has the new policy's tiers, the highest first, and then those that it removes.
    """

    worker_ids: list[str]
    before: Floats
    after: Floats
    tiers: list[TierCounts]

    @property
    def is_sample(self) -> bool:
        """Whether `worker_ids` may be only a sample of the store's workers."""
        return len(self.worker_ids) >= MAX_SAMPLE_SIZE

    def compute_ranks(self) -> tuple[Ints, Ints]:
        """Return the ranks before and after. The best is 1, and equal scores share a rank."""
        return _compute_ranks(self.before), _compute_ranks(self.after)


class AccuracyCheck(NamedTuple):
    """`objection` is the reason, if any, to keep the active model.

    `comparison` is None if the new model does not record the end of its training period.
    """

    comparison: ModelComparison | None
    objection: str | None
    is_active_undated: bool


def preview_scores(metadata: StoreMetadata, model: Model) -> Preview:
    """Score a sample of the workers of `metadata` with the active model and with `model`."""
    model = metadata.adapt_model(model)
    scores: dict[str, tuple[float, float]] = {}
    tiers: dict[str, tuple[str | None, str | None]] = {}
    for heads in scan_all_heads(metadata.store):
        pair = [score_heads(metadata.store, each, heads) for each in (metadata.model, model)]
        before, after = (each.take((pair[0].tasks > 0) | (pair[1].tasks > 0)) for each in pair)
        estimates = zip(before.estimate[:, 0], after.estimate[:, 0], strict=True)
        names = zip(before.list_tiers(metadata.model), after.list_tiers(model), strict=True)
        worker_ids = before.worker_ids.to_texts()
        scores.update(zip(worker_ids, estimates, strict=True))
        tiers.update(zip(worker_ids, names, strict=True))
        if len(scores) >= MAX_SAMPLE_SIZE:
            break
    old_scores, new_scores = np.array(list(scores.values())).reshape(-1, 2).T
    tier_counts = _count_tiers(Counter(tiers.values()), model, metadata.model)
    return Preview(list(scores), old_scores, new_scores, tier_counts)


def check_accuracy(metadata: StoreMetadata, model: Model) -> AccuracyCheck:
    """Compare `model` with the active model of `metadata`, on tasks after both were fitted."""
    is_active_undated = _is_undated(metadata.model)
    if _is_undated(model):
        return AccuracyCheck(None, f"it {UNDATED}: fit it again", is_active_undated)
    comparison = compare_model_errors(scan_worker_batches(metadata.store), metadata.model, model)
    objection = None
    if not comparison.has_enough_tasks:
        objection = (
            f"the store has {describe_test_tasks(comparison)}, and a comparison needs "
            f"{MIN_TASKS}: fit with --hold-out"
        )
    elif comparison.after > comparison.before:
        objection = "it predicts worse"
    return AccuracyCheck(comparison, objection, is_active_undated)


def describe_test_tasks(comparison: ModelComparison) -> str:
    """Return the number and period of the tasks that `comparison` used."""
    period = f" after {comparison.since:%FT%TZ}" if comparison.since else ""
    return f"{comparison.tasks:,} rated tasks{period}"


def _count_tiers(
    transitions: Counter[tuple[str | None, str | None]], *models: Model
) -> list[TierCounts]:
    """Count each tier of `models` in `transitions`, whose keys are a tier before and after."""
    names = (tier.name for model in models for tier in build_tier_rules(model).tiers[::-1])
    counts = []
    for name in dict.fromkeys(names):
        before = sum(count for (old, _), count in transitions.items() if old == name)
        after = sum(count for (_, new), count in transitions.items() if new == name)
        kept = transitions[name, name]
        counts.append(TierCounts(name, before, after, after - kept, before - kept))
    return counts


def _is_undated(model: Model) -> bool:
    return model.details.get("fitted", True) and not get_training_cutoff(model)


def _compute_ranks(scores: Floats) -> Ints:
    return np.sort(-scores).searchsorted(-scores) + 1
