import numpy as np
import polars as pl

from renown_models.arrays import Blobs
from renown_models.history import History
from renown_models.names import NO_NAME, hash_names
from renown_models.scale import RatingScales, Scale
from tests.models.logs import START_TIME, UNIT_SCALE, build_frame, build_history


def test_rows_are_sorted_by_worker_then_time_then_task_id():
    frame = build_frame([1, 2, 3, 5], [1, 0, 1, 0], task_id=["d", "c", "b", "a"])
    frame = frame.with_columns(completed_at=frame["completed_at"].gather([0, 1, 2, 1]))
    history = History.from_frame(frame, RatingScales(Scale(1, 5)))
    assert history.task_ids.to_list() == ["a", "c", "d", "b"]
    assert history.tasks.rating.tolist() == [1, 0.25, 0, 0.5]
    assert history.time_rank.tolist() == [1, 2, 0, 3]
    assert history.earlier_task_counts.tolist() == [0, 1, 0, 1]
    assert history.tasks.day[2] == START_TIME.timestamp() / 86_400


def test_unrated_tasks_are_dropped_and_a_zero_rating_is_kept():
    frame = build_frame([0, 1]).with_columns(rating=pl.Series([0.0, None]))
    assert History.from_frame(frame, RatingScales(UNIT_SCALE)).tasks.rating.tolist() == [0]


def test_absent_columns_are_missing_values():
    tasks = build_history([1]).tasks
    assert tasks.category[0] == tasks.employer[0] == NO_NAME
    assert np.isnan([tasks.amount, tasks.hours, tasks.hourly_rate]).all()
    assert len(tasks.skills) == len(tasks.text) == 0


def test_skills_are_distinct_and_sorted():
    history = build_history([1, 1, 1, 1], skills=[["sql", "go", "sql"], [], None, ["c"]])
    assert history.tasks.skill_start.tolist() == [0, 2, 2, 2, 3]
    assert [history.names[code] for code in history.tasks.skills] == ["go", "sql", "c"]


def test_filter_keeps_ragged_fields_and_drops_workers_without_rows():
    skills = [["a"], ["b", "c"], ["d"]]
    text = ["één", "two", "três"]
    history = build_history([0, 0.5, 1], [0, 1, 2], skills=skills, text=text)
    filtered = history.filter_rows(np.array([False, True, True]))
    assert filtered.worker_ids.to_list() == ["w000001", "w000002"]
    assert filtered.time_rank.tolist() == [0, 1]
    assert filtered.tasks.skills.tolist() == hash_names(["b", "c", "d"]).tolist()
    assert Blobs(filtered.tasks.text_start, filtered.tasks.text).to_texts() == ["two", "três"]
