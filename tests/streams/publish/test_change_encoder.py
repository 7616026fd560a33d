"""The kernel's JSON, checked by pydantic and Python's own json and datetime."""

from datetime import UTC, datetime
from functools import cache

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renown_streams import Reputations
from renown_streams.events.output_schema import Change
from renown_streams.native.json_writer import write_score, write_time
from tests.streams.examples import apply_events, build_task, create_store_metadata, parse_changes

NAMES = st.text(max_size=60).map(lambda text: f"<{text}>")


@cache
def compile_writer(writer):
    return numba.njit(lambda out, value: writer(out, 0, value))


def encode_value(writer, value):
    out = np.empty(64, np.uint8)
    return out[: compile_writer(writer)(out, value)].tobytes().decode()


@settings(max_examples=60)
@given(NAMES, NAMES)
def test_any_id_round_trips(worker, task_id):
    result = apply_events(
        create_store_metadata(), [build_task(worker, task_id, category='a"\\\n', skills=["\x01é"])]
    )
    [line] = result.messages[0].values.to_bytes_list()
    change = Change.model_validate_json(line)
    assert (change.worker_id, change.task_id) == (worker, task_id) and b"\n" not in line
    assert list(change.competencies) == ['category:a"\\', "é"]
    assert list(parse_changes(result)[0]) == list(Change.model_fields)


@given(st.datetimes(timezones=st.just(UTC)))
def test_times_are_rfc_3339(time):
    elapsed = time - datetime(1970, 1, 1, tzinfo=UTC)
    microseconds = (elapsed.days * 86_400 + elapsed.seconds) * 10**6 + elapsed.microseconds
    assert encode_value(write_time, microseconds) == f'"{time.isoformat().replace("+00:00", "Z")}"'


@given(st.floats(-1e9, 1e9))
def test_scores_have_the_digits_that_the_store_has(score):
    rounded = float(np.round(score, 6))
    assert float(encode_value(write_score, rounded)) == rounded


def test_a_category_and_a_skill_never_share_a_key():
    metadata = create_store_metadata()
    skills = ["design", "category:design", "skill:design", "skills"]
    events = [
        build_task("w", 1, 1, category="Design"),
        build_task("w", 2, 5, 1, category="design", skills=skills),
    ]
    change = parse_changes(apply_events(metadata, events))[-1]
    score = Reputations(metadata.store).score
    keys = ["design", "skill:category:design", "skill:skill:design", "skills"]
    expected = {
        key: score("w", skills=[name]).score for key, name in zip(keys, skills, strict=True)
    }
    expected["category:design"] = score("w", category="design").score
    assert change["competencies"] == pytest.approx(expected, abs=1e-6)
    assert next(iter(change["competencies"])) == "category:design"
