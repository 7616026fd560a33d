"""`renown raters`, as a trust team runs it."""

import json

import polars as pl
import pytest

from renown_models.scale import Scale
from renown_models.simulation.inflated import simulate_inflated_market
from renown_streams import Reputations
from renown_streams.ingest.files.log_writer import write_log
from tests.streams.ingest.helpers import run_command


def test_raters_is_read_only_and_predicts_each_void(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = simulate_inflated_market(
        5000, 300, 1, private_scale=Scale(0, 10), ring_count=3, spiteful_count=8
    )
    private_only = pl.col("private_rating").is_not_null() & (pl.int_range(pl.len()) % 20 == 0)
    write_log(log.with_columns(rating=pl.when(~private_only).then("rating")), tmp_path / "log.csv")
    run_command("replay", "log.csv", "--scale", "1:5", "--private-scale", "0:10")
    before = run_command("scores").out
    output = run_command("raters", "--limit", 1).out
    result = json.loads(run_command("raters", "--json").out)
    assert run_command("scores").out == before and "these are the surest 1" in output
    outlier = result["outliers"][0]
    ring = result["rings"][0]
    assert outlier["rating"] < outlier["others"] - 1 and ring["amount"] < ring["usual_amount"] / 2
    for employers, moves, kind in (
        ([outlier["employer_id"]], outlier["moves"], "spite"),
        (ring["employer_ids"], [ring["move"]], "ring"),
    ):
        assert repr(employers[0]) in output and f"to {moves[0]['if_voided']:.2f}." in output
        assert log.filter(employer_id=employers[0])["planted"][0] == kind
        for command, field in (("void", "if_voided"), ("restore", "score")):
            for employer in employers:
                run_command(command, "--employer", employer)
            with Reputations.open("renown.db") as reputations:
                scores = [reputations.score(move["worker_id"]).score for move in moves]
            assert scores == pytest.approx([move[field] for move in moves], abs=2e-6)
    assert "from 0 to 4" in run_command("raters", "--min-gap", 5).err


def test_store_without_employers_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log(simulate_inflated_market(50, 5, 1).drop("employer_id"), tmp_path / "log.csv")
    run_command("replay", "log.csv", "--scale", "1:5")
    assert "has an employer_id" in run_command("raters").err
