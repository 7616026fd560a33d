"""Private ratings and staff notes through a real updater, and through `replay --from-topic`."""

from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales
from scripts.harness.market import run_cli
from tests.streams.examples import (
    PRIVATE_SCALE,
    SCALE,
    build_dated_void,
    build_task,
    generate_tasks,
)
from tests.streams.updater.helpers import SCALE_OPTIONS, assert_converges_to, start_updater

PRIVATE = ("--private-scale", "0:10")
NOTE = {"reason": "SECRET", "actor": "SECRET"}


def test_no_private_value_or_staff_note_reaches_a_change_a_reason_or_a_log_line(market, tmp_path):
    rated = [event | {"private_rating": 7.31257} for event in generate_tasks(40, workers=2)]
    conflicting_event = rated[3] | NOTE | {"private_rating": 8.31257}
    first = rated[0]
    valid = [
        *rated,
        conflicting_event,
        build_dated_void(first["worker_id"], first["task_id"], **NOTE),
    ]
    invalid = [
        build_task(private_rating=77.31257),
        build_task(private_rating="SECRET"),
        build_dated_void(actor=["SECRET"]),
    ]
    market.send([*valid, *invalid])
    updater = start_updater(market, *PRIVATE, "--log-level", "debug")
    assert_converges_to(market, valid, create_built_in_model(RatingScales(SCALE, PRIVATE_SCALE)))
    letters = list(market.read_records(market.dead_letter_topic))
    assert len(letters) == 3 and "differ in private_rating" in updater.output
    kafka = ("--kafka", market.kafka)
    from_topic = ("replay", "--from-topic", market.topic, *kafka, *SCALE_OPTIONS, *PRIVATE)
    replayed = run_cli(*from_topic, cwd=tmp_path, check=False)
    assert run_cli("scores", cwd=tmp_path).stdout == market.read_scores_csv()
    topic = ("--topic", market.topic)
    checked = run_cli("doctor", "--store", market.store, *kafka, *topic, check=False)
    assert f"{len(valid)} of the latest" in checked.stdout
    outputs = [market.read_changes(), [letter.headers() for letter in letters], updater.output]
    output_text = repr([*outputs, replayed.stderr, checked.stdout])
    assert (
        "SECRET" not in output_text
        and "7.31257" not in output_text
        and "8.31257" not in output_text
    )
