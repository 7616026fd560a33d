"""The decisions of recovery, as pure functions of the observed state."""

from dataclasses import dataclass, replace

from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.model import Model
from renown_models.model_file import compute_model_id
from renown_models.policy import NO_POLICY
from renown_streams.kafka.interface import Offsets, Partition
from renown_streams.store.shard_metadata import (
    ACCEPTED_LOSS_PREFIX,
    MODEL_KEY,
    ShardMetadata,
    get_min_checkpoint,
    has_server_changed,
    is_repair_due,
)
from renown_streams.updater.data_loss import (
    Loss,
    OffsetRange,
    RereadCounts,
    find_lost_backfills,
    find_lost_records,
    find_resume_offset,
)
from renown_streams.updater.progress import InputProgress, Progress, get_next_input_key


@dataclass(frozen=True)
class ObservedState:
    """What recovery has read. The dictionaries of partitions are keyed by input key.

    Attributes:
        group: This updater's consumer group.
        changes_topic_id: The current id of the changes topic.
        recorded: The progress in the control topic.
        recorded_backfills: The serialized backfills that the store should have.
        recorded_model: The model of `recorded`, if the store may have lost it and its file exists.
        recorded_model_ids: The models whose files the control topic has.
        shards: The store's metadata.
        model: The store's active model.
        unerased_hashes: Recorded erasures that the store lacks.
        inputs: The result of `merge_inputs`.
        retained: The offsets that Kafka has of each subscribed partition.
        reread_counts: For compacted partitions, the counts of the range to read again.
        truncated: The input and output partitions whose brokers have just lost records.
    """

    group: str
    changes_topic_id: str
    recorded: Progress
    recorded_backfills: dict[str, str]
    recorded_model: Model | None
    recorded_model_ids: set[str]
    shards: list[ShardMetadata]
    model: Model
    unerased_hashes: list[str]
    inputs: dict[str, InputProgress]
    retained: dict[str, OffsetRange]
    reread_counts: dict[str, RereadCounts]
    truncated: set[Partition]


@dataclass(frozen=True)
class RecoveryPlan:
    """What recovery must do.

    Attributes:
        epoch: The epoch to continue in.
        needs_repair: Whether to compare the whole changes topic with the store afterwards.
        restores_model: Whether to reactivate the recorded model.
        losses: Losses that stop the updater unless they are accepted.
        may_lose_workers: Whether the store once had any of `losses`, and may have published it.
        other_group_losses: Input that the updaters of another group will read again.
    """

    epoch: int
    needs_repair: bool
    restores_model: bool
    losses: list[Loss]
    may_lose_workers: bool
    other_group_losses: list[tuple[str, Loss]]


def plan_recovery(state: ObservedState) -> RecoveryPlan:
    """Decide how to make the store in `state` safe to resume from its checkpoints."""
    recorded = state.recorded
    losses, other_group_losses = _find_losses(state)
    lacks_model = _is_model_lost(state)
    has_model_file = recorded.model in state.recorded_model_ids
    if lacks_model and not has_model_file:
        description = f"the model {recorded.model}: run `renown model activate` on its file"
        losses.append(Loss(description, ACCEPTED_LOSS_PREFIX + MODEL_KEY, recorded.model))
    # Re-reading input republishes every change that it caused. If some were published before, the
    # last may be marked as a repeat and yet have a new score, which only a repair announces.
    has_repeats = not is_repair_due(state.shards) and any(
        get_min_checkpoint(state.shards, key) < recorded.published.get(key, 0)
        for key in state.retained
    )
    has_published = bool(recorded.epoch) or state.shards[0].has_checkpoints
    needs_repair = has_published and bool(
        losses
        or state.unerased_hashes
        or has_repeats
        or lacks_model
        or state.truncated
        or state.changes_topic_id != recorded.changes_topic_id
        or any(
            state.inputs[key].is_deleted != old.is_deleted for key, old in recorded.inputs.items()
        )
        or not recorded.has_lost_only_input(state.shards)
    )
    epoch = _choose_epoch(state, needs_repair)
    restores_model = lacks_model and has_model_file
    max_checkpoints = {ACCEPTED_LOSS_PREFIX + k: p.max_checkpoint for k, p in state.inputs.items()}
    may_lose_workers = any(
        loss.key in state.recorded_backfills or loss.start < max_checkpoints.get(loss.key, 0)
        for loss in losses
    )
    return RecoveryPlan(
        epoch, needs_repair, restores_model, losses, may_lose_workers, other_group_losses
    )


def merge_inputs(
    recorded: dict[str, InputProgress],
    existing_keys: set[str],
    input_keys: dict[Partition, str],
    start: Offsets,
    shards: list[ShardMetadata],
    group: str,
) -> dict[str, InputProgress]:
    """Return the `recorded` inputs, plus the partitions in `input_keys` that `group` reads.

    A recorded input that is not in `existing_keys` is marked as deleted. A topic that neither
    `recorded` nor `shards` know begins at its `start` offset, and has lost nothing. A truncated
    partition has lost only what was deleted before its previous key reached it.
    """
    recorded_topics = {progress.topic for progress in recorded.values()}
    previous_keys = {get_next_input_key(key): key for key in recorded}
    inputs = {
        key: progress._replace(is_deleted=key not in existing_keys)
        for key, progress in recorded.items()
    }
    for partition, key in input_keys.items():
        origin = start[partition]
        if previous_key := previous_keys.get(key):
            origin = min(origin, find_resume_offset(previous_key, recorded[previous_key], shards))
        elif partition.topic in recorded_topics or shards[0].has_checkpoint(key):
            origin = 0
        new = InputProgress(*partition, group, origin)
        inputs[key] = inputs.get(key, new)._replace(group=group, is_deleted=False)
    return inputs


def _find_losses(state: ObservedState) -> tuple[list[Loss], list[tuple[str, Loss]]]:
    losses = list(find_lost_backfills(state.recorded_backfills, state.shards))
    other_group_losses = []
    for key, progress in state.inputs.items():
        start = find_resume_offset(key, progress, state.shards)
        lost = find_lost_records(
            key,
            progress,
            start,
            state.retained.get(key),
            state.reread_counts.get(key),
            is_truncated=get_next_input_key(key) in state.inputs,
        )
        if progress.is_deleted or progress.group == state.group:
            losses += lost
        else:
            other_group_losses += [(progress.group, loss) for loss in lost]
    return losses, other_group_losses


def _is_model_lost(state: ObservedState) -> bool:
    """An active model that the control topic has never seen is the operator's choice, and stays."""
    recorded = state.recorded
    active_id = compute_model_id(state.model)
    generation = state.shards[0].model_generation
    if not recorded.model or generation > recorded.generation:
        return False
    if recorded.model == active_id:  # the store may still lack the rollback history
        return generation < recorded.generation and active_id in state.recorded_model_ids
    if state.recorded_model is None:
        return True
    # The built-in model with the recorded policy is what `run --scale --policy` seeds.
    default_id = compute_model_id(create_built_in_model(state.model.scales))
    is_default = state.model.policy in (NO_POLICY, state.recorded_model.policy) and (
        default_id in (active_id, compute_model_id(replace(state.model, policy=NO_POLICY)))
    )
    is_old = active_id in state.recorded_model_ids or is_default
    private_scales = {state.recorded_model.private_scale, state.model.private_scale} - {None}
    return is_old and state.recorded_model.scale == state.model.scale and len(private_scales) < 2


def _choose_epoch(state: ObservedState, needs_repair: bool) -> int:
    """Increment the epoch if writes may be lost, unless the store's epoch is still unused."""
    epochs = {shard.epoch for shard in state.shards}
    epoch = max(epochs)
    is_unused = epoch > state.recorded.epoch and len(epochs) == 1
    has_lost_writes = needs_repair or state.recorded.is_ahead_of(state.shards)
    if has_server_changed(state.shards) or (has_lost_writes and not is_unused):
        return max(epoch, state.recorded.epoch) + 1
    return epoch
