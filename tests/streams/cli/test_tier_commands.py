"""Tiers in the preview of `model activate` and in the table of `scores`."""

import csv

import pytest

from tests.streams.examples import write_log
from tests.streams.ingest.helpers import run_command
from tests.streams.scoring.tier_examples import build_career

EVENTS = [
    *build_career([5] * 12, "best"),
    *build_career([5] * 12 + [4] * 8, "slipping"),
    *build_career([5] * 12, "cheap", amount=1),
    *build_career([4] * 12, "good"),
]
GOLD = "[tiers.gold]\nentry_threshold = 4.6\nmin_evidence = 5\n"
SILVER = '[tiers."=silver"]\nentry_threshold = 3.8\n'


@pytest.fixture(autouse=True)
def replay_events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        run_command("replay", write_log(tmp_path / "log.jsonl", EVENTS), "--scale", "1:5").code == 0
    )


def activate_policy(tmp_path, text):
    (tmp_path / "policy.toml").write_text(text)
    return run_command("model", "activate", "--policy", "policy.toml")


def read_rows(*arguments):
    return list(csv.reader(run_command("scores", *arguments).out.splitlines()))


def test_the_preview_counts_tiers_and_a_rollback_restores_them(tmp_path):
    assert (
        "gold: 0 -> 2 (50.0%); 2 gain it, 0 lose it"
        in activate_policy(tmp_path, GOLD + "exit_threshold = 4\n").out
    )
    before = read_rows()
    assert [row[-1] for row in before] == ["tier", "gold", "", "", "gold"]
    assert (
        "  gold: 2 -> 1 (25.0%); 0 gain it, 1 lose it\n"
        "  =silver: 0 -> 3 (75.0%); 3 gain it, 0 lose it\n"
    ) in activate_policy(tmp_path, SILVER + GOLD).out
    assert [row[-1] for row in read_rows()] == ["tier", "gold", *["'=silver"] * 3]
    assert "=silver: 3 -> 0 (0.0%); 0 gain it, 3 lose it" in run_command("model", "rollback").out
    assert read_rows() == before
    assert "Tier gold" in run_command("score", "slipping").out


@pytest.mark.parametrize("arguments", [(), ("--skills", "sql")])
def test_the_tier_column_follows_the_released_ones(tmp_path, arguments):
    released = read_rows(*arguments)
    activate_policy(tmp_path, GOLD)
    rows = read_rows(*arguments)
    assert [row[:-1] for row in rows] == released and rows[0][-1] == "tier"


def test_a_percentile_tier_is_refused_without_a_fitted_model(tmp_path):
    before = run_command("model", "show").out
    result = activate_policy(tmp_path, '[tiers.top]\nmetric = "percentile"\nentry_threshold = 90')
    assert result.code == 1 and "renown fit" in result.err
    assert run_command("model", "show").out == before
