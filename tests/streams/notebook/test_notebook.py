import doctest
import random
import re
import shlex
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import renown_streams as renown
from renown_models import model_file
from renown_streams import RenownError, Reputations, notebook
from tests.models.logs import fit_variant
from tests.streams.examples import (
    SKILLS,
    START,
    build_erasure,
    build_task,
    build_void,
    create_store_metadata,
    generate_tasks,
    write_log,
)
from tests.streams.ingest.helpers import run_command

PAGE = (Path(__file__).parents[3] / "docs" / "notebook.md").read_text()
EVENTS = [
    *generate_tasks(200),
    *generate_tasks(5),
    build_void("w6", "t0"),
    build_erasure("w3"),
    build_task("w1", "same time", 1, 0.5),
]
both_libraries = pytest.mark.parametrize(
    "make_frame",
    [lambda rows: pl.DataFrame(rows, infer_schema_length=None), pd.DataFrame],
    ids=["polars", "pandas"],
)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def model():
    return create_store_metadata().model


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_page_runs():
    [command] = re.findall(r"```sh\nrenown (.*?)\n```", PAGE, re.DOTALL)
    assert run_command(*shlex.split(command)).code == 0
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    features = names["features"]
    assert features.select(pl.corr("score", "label")).item() > 0.3
    assert "joint" in names["standings"]["model"] and len(names["standings"]) > 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_docstring_examples_run():
    [command] = re.findall(r"`renown (simulate .*?)`", notebook.__doc__)
    assert run_command(*shlex.split(command)).code == 0
    names = {"renown": renown, "tasks": pl.read_parquet("tasks.parquet")}
    failed, attempted = doctest.testmod(notebook, extraglobs=names)
    assert failed == 0 and attempted >= 12


@both_libraries
def test_a_frame_gives_what_the_commands_give_for_a_log(directory, make_frame):
    events = random.Random(0).sample(EVENTS, len(EVENTS))
    log = write_log(directory / "a.jsonl", events)
    frame = make_frame(events)
    run_command("fit", log, "--scale", "1:5", "--kind", "binomial", "--out", "command.json")
    renown.save_model(model := renown.fit(frame, "1:5", kind="binomial"), "frame.json")
    assert (directory / "frame.json").read_bytes() == (directory / "command.json").read_bytes()
    actual = renown.predict(frame, model)
    assert type(actual) is type(frame) and len(actual) == len(frame)
    pairs = zip(actual["task_id"], actual["predicted"], strict=True)
    lines = [f"{name},{score:.6f}" for name, score in pairs if pd.notna(score)]
    assert lines == run_command("predict", log, "--model", "command.json").out.splitlines()[1:]


@pytest.mark.parametrize("kind", [None, "lds"])
def test_many_rows_score_as_one_call_each_does(directory, kind):
    model = fit_variant(kind) if kind else create_store_metadata().model
    model_file.save(model, directory / "model.json")
    run_command("replay", write_log(directory / "a.jsonl", EVENTS), "--model", "model.json")
    rng = random.Random(1)
    rows = [
        {
            "worker_id": f"w{rng.randrange(12)}",
            "at": datetime.fromtimestamp(START + 864 * rng.randrange(-9, 260), UTC),
            "category": rng.choice([None, " Design", "code", "unheard of"]),
            "skills": rng.sample([*SKILLS, "SQL"], rng.randrange(3)),
        }
        for _ in range(150)
    ]
    with Reputations.open("renown.db") as store:
        one_by_one = [
            store.score(**{"worker" if k == "worker_id" else k: v for k, v in row.items()})
            for row in rows
        ]
    expected = [(item.score, item.low, item.high, item.tasks) for item in one_by_one]
    for source in ({"store": "renown.db"}, {"tasks": pd.DataFrame(EVENTS), "model": model}):
        actual = renown.score_as_of(pl.DataFrame(rows), **source)
        assert actual.select("score", "low", "high", "tasks").rows() == expected


def test_a_task_at_the_requested_time_can_be_left_out(model):
    history = pl.DataFrame([build_task(rating=1), build_task(task_id="u", day=1)])
    rows = pd.DataFrame({"who": "w", "when": [START + 86_400, START]}, index=[9, 4])
    arguments = {"tasks": history, "model": model, "columns": {"worker_id": "who", "at": "when"}}
    assert renown.score_as_of(rows, **arguments)["tasks"].to_dict() == {9: 2, 4: 1}
    assert renown.score_as_of(rows, **arguments, strictly_before=True)["tasks"].to_dict() == {
        9: 1,
        4: 0,
    }
    assert len(renown.score_as_of(rows[:0], **arguments)) == 0


@both_libraries
def test_a_bad_row_is_named_by_its_position(model, make_frame):
    frame = make_frame(
        [
            build_task(shown=False),
            build_task(task_id="u", shown=True),
            build_task(rating=9, shown=True),
        ]
    )
    with pytest.raises(RenownError, match="row 2: rating: is outside the scale 1:5"):
        renown.predict(frame, model)
    with pytest.warns(UserWarning, match="1 refused"):
        actual = renown.predict(frame, model, skip_refused=True, only={"shown": True})
    assert [pd.notna(score) for score in actual["predicted"]] == [False, True, False]
    with pytest.raises(RenownError, match="row 1 of those to score: at: "):
        rows = make_frame([{"worker_id": "w", "at": at} for at in ("2024-01-01", "soon")])
        renown.score_as_of(rows, tasks=frame[:2], model=model)
    with pytest.raises(RenownError, match="no setting 'field'"):
        renown.predict(frame, model, field={})


def test_pandas_columns_of_any_python_objects(model):
    worker = uuid.UUID(int=5)
    rows = [
        build_task(worker, 1, skills={"sql"}, other=object()),
        build_task(str(worker), "b", day=1, skills="c|sql"),
    ]
    actual = renown.predict(pd.DataFrame(rows).set_index("task_id"), model)
    plain = [
        build_task(str(worker), "1", skills="sql"),
        build_task(str(worker), "b", day=1, skills="c|sql"),
    ]
    assert (
        actual["predicted"].tolist()
        == renown.predict(pl.DataFrame(plain), model)["predicted"].to_list()
    )
