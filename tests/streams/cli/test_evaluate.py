"""`renown evaluate`, as a data scientist runs it."""

import json

import numpy as np
import polars as pl
import pytest

from renown_models import model_file
from renown_models.evaluation.registry import REFERENCE_MODELS
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.policy import NO_POLICY
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import FIVE_STARS
from renown_streams.cli.training_data import read_history
from renown_streams.ingest.mapping import Mapping
from scripts.harness.market import run_cli
from tests.models.logs import simulate_frame
from tests.streams.ingest.helpers import run_command


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = simulate_frame(1500).with_columns(pl.col("skills").list.join("|"))
    log.rename({"rating": "stars"}).write_csv(tmp_path / "log.csv")
    model_file.save(create_built_in_model(RatingScales(FIVE_STARS)), tmp_path / "model.json")
    return tmp_path


def test_evaluate_prints_table_and_writes_json_and_page(directory):
    options = "--field rating=stars --model model.json --compare bayesian --split folds --folds 3"
    outputs = "--json found.json --report found.html"
    printed = run_cli(
        "evaluate", "log.csv", *options.split(), *outputs.split(), cwd=directory
    ).stdout
    result = json.loads((directory / "found.json").read_text(encoding="utf-8"))
    lead = model_file.compute_model_id(create_built_in_model(RatingScales(FIVE_STARS)))
    assert set(result["overall"]["models"]) == {lead, *REFERENCE_MODELS}
    assert result["overall"]["tasks"] == 1500 - result["workers"]
    rmse = f"{result['overall']['models'][lead]['rmse']['value']:.3f}"
    assert rmse in printed and rmse in (directory / "found.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--scale 1:5"),
        ("--scale 1:5 --json log.csv", "already reads"),
        ("--scale 1:5 --report missing/report.html", "a directory that exists"),
        ("--scale 0:10 --model model.json", "is on the scale 1:5"),
    ],
)
def test_invalid_options_are_rejected_before_evaluation(directory, options, message):
    result = run_command("evaluate", "log.csv", *options.split())
    assert result.code == 1 and message in result.err and not result.out


def test_rejected_rows_and_suspect_scale_appear_in_every_output(directory):
    log = pl.read_csv(directory / "log.csv")
    stars = pl.when(pl.int_range(pl.len()) < 90).then(101).otherwise("stars")
    log.with_columns(rating=stars).write_csv(directory / "log.csv")
    options = "--scale 0:100 --compare bayesian --json found.json --report found.html"
    result = run_command("evaluate", "log.csv", *options.split())
    written = [
        (directory / name).read_text(encoding="utf-8") for name in ("found.json", "found.html")
    ]
    assert result.code == 1 and sum(json.loads(written[0])["refused"].values()) == 90
    for text in (" ".join(result.out.split()), *written):
        assert "90 in all" in text and "only from 1 to 5, on a scale given as 0:100" in text


def test_a_wrong_scale_gets_one_message(directory):
    options = "--scale 0:1 --field rating=stars"
    result = run_command("evaluate", "log.csv", *options.split())
    assert result.code == 1 and "\n" not in result.err and "check --scale" in result.err


@pytest.mark.parametrize("dropped", [[], ["task_id"]])
def test_sub_scores_are_aligned_with_their_tasks(directory, dropped):
    log = pl.read_csv(directory / "log.csv").sample(fraction=1, shuffle=True, seed=0).drop(dropped)
    speed = pl.when(pl.col("hours") > 3).then(6 - pl.col("stars"))
    log.with_columns(speed=speed, care="stars").write_csv(directory / "log.csv")
    mapping = Mapping(fields={"rating": "stars"}, sub_scores=("speed", "care"))
    history = read_history(
        [directory / "log.csv"], RatingScales(FIVE_STARS), NO_POLICY, mapping, print, True
    ).history
    stars = FIVE_STARS.from_unit(history.tasks.rating)
    hours = history.tasks.hours
    expected = np.column_stack([np.where(hours > 3, 6 - stars, np.nan), stars])
    assert np.array_equal(history.sub_scores.to_numpy(), expected, equal_nan=True)
