"""The decisions of recovery, without any I/O."""

from dataclasses import replace

import pytest

from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.model_file import compute_model_id
from renown_models.scale import RatingScales
from renown_streams.kafka.interface import Partition
from renown_streams.store.shard_metadata import ShardMetadata
from renown_streams.updater.data_loss import OffsetRange, RereadCounts
from renown_streams.updater.progress import InputProgress, Progress
from renown_streams.updater.recovery_plan import ObservedState, plan_recovery
from tests.streams.examples import SCALE

MODEL = create_built_in_model(RatingScales(SCALE))
KEY = "topic-id:0"
INPUTS = {KEY: InputProgress("tasks", 0, "renown", 0, checkpoint=50, max_checkpoint=50, end=60)}
AFTER_TRUNCATION = InputProgress("tasks", 0, "renown", 0)


def build_shards(checkpoint=50, server="run1"):
    values = {"id": "store-id", "current_epoch": "3", "commits": "9", "server": "run1"}
    return [ShardMetadata(values | {f"offset:{KEY}": str(checkpoint)}, server)]


INTACT = ObservedState(
    group="renown",
    changes_topic_id="changes-id",
    recorded=Progress(
        epoch=3,
        store="store-id",
        changes_topic_id="changes-id",
        commits=[9],
        sweeps=[0],
        model=compute_model_id(MODEL),
        inputs=INPUTS,
    ),
    recorded_backfills={},
    recorded_model=None,
    recorded_model_ids={compute_model_id(MODEL)},
    shards=build_shards(),
    model=MODEL,
    unerased_hashes=[],
    inputs=INPUTS,
    retained={KEY: OffsetRange(0, 60)},
    reread_counts={},
    truncated=set(),
)


@pytest.mark.parametrize(
    ("changes", "epoch", "needs_repair"),
    [
        ({}, 3, False),
        ({"shards": build_shards(server="run2")}, 4, False),
        ({"shards": build_shards(checkpoint=20)}, 4, False),
        ({"unerased_hashes": ["0" * 40]}, 4, True),
        ({"changes_topic_id": "recreated"}, 4, True),
        ({"truncated": {Partition("changes", 0)}}, 4, True),
    ],
)
def test_epoch_and_repair_depend_on_what_may_be_lost(changes, epoch, needs_repair):
    plan = plan_recovery(replace(INTACT, **changes))
    assert (plan.epoch, plan.needs_repair, plan.losses) == (epoch, needs_repair, [])


@pytest.mark.parametrize(
    ("changes", "start", "end", "cause"),
    [
        ({"retained": {KEY: OffsetRange(30, 60)}}, 20, 30, "Kafka has deleted"),
        ({"inputs": INPUTS | {f"{KEY}+1": AFTER_TRUNCATION}}, 20, 50, "the brokers have lost"),
        ({"reread_counts": {KEY: RereadCounts(7, 22)}}, 20, 50, "compaction has left 7"),
        ({"retained": {}}, 20, 50, "add it as a --topic"),
    ],
)
def test_input_that_cannot_be_read_again_is_a_loss(changes, start, end, cause):
    plan = plan_recovery(replace(INTACT, shards=build_shards(checkpoint=20), **changes))
    [loss] = plan.losses
    assert (loss.start, loss.end) == (start, end)
    assert cause in loss.description
    assert plan.needs_repair


def test_input_of_another_group_does_not_stop_the_updater():
    state = replace(INTACT, shards=build_shards(checkpoint=20), retained={}, group="other")
    plan = plan_recovery(state)
    assert not plan.losses
    assert [group for group, _ in plan.other_group_losses] == ["renown"]
