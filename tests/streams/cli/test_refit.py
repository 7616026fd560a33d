"""Fitting from a store, exporting it, and comparing models on it."""

import csv
import json
import math

import polars as pl
import pytest

from renown_models.simulation.marketplace import simulate_market
from renown_streams import Reputations
from renown_streams.ingest.files.log_writer import write_log as write_frame
from tests.streams.examples import (
    START,
    build_erasure,
    build_task,
    build_void,
    generate_tasks,
    write_log,
)
from tests.streams.ingest.helpers import run_command

SCALES = ("--scale", "1:5", "--private-scale", "0:10")
EVENTS = [
    *generate_tasks(400, workers=15),
    build_task(
        "w1", "amended", 5, text='Said "no",\nleft', skills=["logo, print"], amount=0.1 + 0.2
    ),
    build_task("w1", "amended", 2, revision=2**61, log_position="0a.1", reason="typo", actor=7),
    build_task("w1", "private", None, private_rating=3),
    build_task("007", "unrated", None),
    build_task("w2", "disputed", 1),
    build_void("w2", "disputed", decided_at=START + 5),
    build_void("w2", "disputed", decided_at=START + 9) | {"type": "task.restored"},
    build_void("w2", "early"),
    build_void("w2", "deleted", revision=0),
    build_erasure("w3"),
]
WORKERS = sorted({event["worker_id"] for event in EVENTS})


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def log(directory):
    assert run_command("replay", write_log(directory / "a.jsonl", EVENTS), *SCALES).code == 0
    return directory / "a.jsonl"


def export_ledgers(store):
    with Reputations.open(store) as reputations:
        return list(map(reputations.export, WORKERS))


def test_fit_and_evaluate_match_between_store_and_log(directory, log):
    for name, source in (("log", (log, *SCALES)), ("store", ("--from-store", "renown.db"))):
        assert run_command("fit", *source, "--kind", "binomial", "--out", f"{name}.model").code == 0
        assert (
            run_command("evaluate", *source, "--compare", "binomial", "--json", f"{name}.json").code
            == 0
        )
    assert (directory / "log.model").read_bytes() == (directory / "store.model").read_bytes()
    first, second = (
        json.loads((directory / f"{name}.json").read_text()) for name in ("log", "store")
    )
    assert first["overall"] == second["overall"] and first["overall"]["tasks"] > 0
    from_store = ("fit", "--from-store", "renown.db", "--out", "m.json")
    assert "is on the scale 1:5" in run_command(*from_store, "--scale", "0:5").err
    assert "either logs or --from-store" in run_command(*from_store, log).err
    assert "leaves no task" in run_command(*from_store, "--hold-out", 9).err


@pytest.mark.parametrize("name", ["all.jsonl.gz", "all.csv", "all.parquet"])
def test_an_export_rebuilds_the_store_and_its_erasures(directory, log, name, redis_server):
    result = run_command("export", "--all", "--out", name)
    assert "1 erasures" in result.out and "encrypted" in result.err
    assert run_command("replay", name, *SCALES, "--store", redis_server.url)[::2] == (0, "")
    assert export_ledgers(redis_server.url) == export_ledgers("renown.db")
    erased = write_log(directory / "erased.jsonl", [build_task("w3", "new")])
    assert "1 ignored" in run_command("replay", erased, "--store", redis_server.url).out
    assert run_command("scores", "--store", redis_server.url) == run_command("scores")
    assert run_command("predict", name, erased, *SCALES) == run_command("predict", name, *SCALES)


def test_export_omits_erased_ids(directory):
    run_command(
        "replay",
        write_log(directory / "a.jsonl", [build_task("gone"), build_erasure("gone")]),
        *SCALES,
    )
    run_command("export", "--all", "--out", "all.jsonl")
    assert "gone" not in (directory / "all.jsonl").read_text()
    assert run_command("replay", "all.jsonl", *SCALES, "--store", "copy.db").code == 0
    assert "2 ignored" in run_command("replay", "a.jsonl", "--store", "copy.db").out
    assert "or --all with --out" in run_command("export", "--all").err


def test_only_a_model_that_predicts_no_worse_is_activated(directory):
    market = simulate_market(3000, 600, 0)
    write_frame(market, directory / "a.csv")
    write_frame(
        market.head(2000).with_columns(rating=6 - pl.col("rating")), directory / "wrong.csv"
    )
    run_command("fit", "wrong.csv", "--scale", "1:5", "--kind", "binomial", "--out", "bad.json")
    run_command("replay", "a.csv", "--model", "bad.json")
    fit = ("fit", "--from-store", "renown.db", "--kind", "binomial", "--out")
    run_command(*fit, "all.json")
    run_command(*fit, "good.json", "--hold-out", 60)

    def activate_model(name, *options):
        result = run_command("model", "activate", name, "--if-no-worse", *options)
        active = json.loads(run_command("model", "show").out)["id"]
        return result, active == json.loads((directory / name).read_text())["id"]

    result, is_active = activate_model("all.json")
    assert result.code == 1 and not is_active and "--hold-out" in result.err
    result, is_active = activate_model("good.json", "--dry-run")
    assert result.code == 0 and not is_active and "predicts better" in result.out
    until = json.loads((directory / "good.json").read_text())["details"]["fitted_until"]
    held_out_ratings = dict(
        market.filter(pl.col("completed_at") > pl.lit(until).str.to_datetime(time_zone="UTC"))
        .select("task_id", "rating")
        .rows()
    )
    predicted = dict(
        csv.reader(run_command("predict", "a.csv", "--model", "good.json").out.splitlines())
    )
    squared_errors = [
        (float(predicted[name]) - rating) ** 2 for name, rating in held_out_ratings.items()
    ]
    assert f"on {len(held_out_ratings)} rated tasks" in result.out
    assert f"-> {math.sqrt(sum(squared_errors) / len(squared_errors)):.4f}" in result.out
    assert activate_model("good.json")[1]
    result, is_active = activate_model("bad.json")
    assert result.code == 1 and not is_active and "predicts worse" in result.err
