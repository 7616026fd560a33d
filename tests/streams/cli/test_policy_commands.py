"""`--policy` on the command line, and `policy=` in the Python API."""

import json
import random
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import renown_streams as renown
from renown_models.applications import Applications
from renown_models.history import History
from renown_models.policy_file import parse_policy
from renown_models.scale import RatingScales, Scale
from renown_streams.engine.datasets.applications import attach_applications
from tests.streams.examples import build_task, generate_tasks, write_log
from tests.streams.ingest.helpers import run_command

SCALE = ("--scale", "1:5")
POLICY = ("--policy", "policy.toml")
POLICY_TEXT = """
outcomes = { no_show = { imputed_rating = 1 }, test_order = "ignore" }
aliases.categories.design = "code"
amounts.exchange_rates = { USD = 1, JPY = 0.0078125 }
"""


def generate_logs():
    """Return a log, and the same log rewritten to match POLICY_TEXT."""
    rng = random.Random(0)
    original, rewritten = [], []
    for task in generate_tasks(500, workers=30):
        outcome = rng.choices(["done", "no_show", "test_order"], [8, 1, 1])[0]
        dollars = rng.choice([2, 100, 300])
        amount, currency = rng.choice([(dollars, "USD"), (dollars * 128, "JPY")])
        rating = None if outcome == "no_show" else task["rating"]
        original.append(
            task | {"rating": rating, "outcome": outcome, "amount": amount, "currency": currency}
        )
        if outcome != "test_order":
            category = task["category"].replace("design", "code")
            rewritten.append(
                task | {"rating": rating or 1, "amount": dollars, "category": category}
            )
    return original, rewritten


ORIGINAL, REWRITTEN = generate_logs()


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log(Path("log.jsonl"), ORIGINAL)
    write_log(Path("rewritten.jsonl"), REWRITTEN)
    Path("policy.toml").write_text(POLICY_TEXT)
    Path("empty.toml").write_text("")


def run_successfully(*arguments):
    result = run_command(*arguments)
    assert result.code == 0, result.err
    return result


def read_scores(store="renown.db"):
    options = ([], ["--by-competency"])
    return [run_successfully("scores", "--store", store, *option).out for option in options]


def show_model():
    return json.loads(run_successfully("model", "show").out)


def test_activation_and_first_replay_match_the_rewritten_log_and_rollback_restores():
    run_successfully("replay", "rewritten.jsonl", *SCALE, "--store", "rewritten.db")
    assert not run_successfully("replay", "log.jsonl", *SCALE, *POLICY, "--store", "first.db").err
    assert read_scores("first.db") == read_scores("rewritten.db")

    run_successfully("replay", "log.jsonl", *SCALE)
    original_scores, original_model = read_scores(), show_model()
    preview = run_successfully("model", "activate", *POLICY, "--dry-run").out
    assert "The policy changes" in preview and "Largest moves" in preview
    assert show_model() == original_model
    run_successfully("model", "activate", *POLICY)
    assert read_scores() == read_scores("rewritten.db") != original_scores
    assert show_model()["policy"]["outcomes"]["test_order"] == "ignore"
    run_successfully("model", "rollback")
    assert (read_scores(), show_model()) == (original_scores, original_model)


def test_new_model_keeps_the_policy_and_an_empty_file_removes_it():
    run_successfully("replay", "log.jsonl", *SCALE, *POLICY)
    policy = show_model()["policy"]
    run_successfully("fit", "--from-store", "renown.db", "--out", "model.json")
    model = renown.load_model("model.json")
    assert (bool(model.policy), model.currency) == (False, "usd")
    assert model.details["tasks"] == len(REWRITTEN)
    run_successfully("model", "activate", "model.json")
    assert (show_model()["policy"], show_model()["details"]["fitted"]) == (policy, True)
    result = run_successfully("model", "activate", "--policy", "empty.toml")
    assert "amounts in 'jpy' count as unknown" in result.err
    assert show_model()["policy"] is None


def test_replay_rejects_a_policy_that_the_store_does_not_have():
    run_successfully("replay", "log.jsonl", *SCALE, *POLICY)
    run_successfully("replay", "log.jsonl", *POLICY)
    scores = read_scores()
    late_log = write_log(Path("late.jsonl"), [build_task()])
    result = run_command("replay", late_log, "--policy", "empty.toml")
    assert result.code == 1 and "has another policy" in result.err
    assert read_scores() == scores


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("outcomes.noshow.imputed_rating = 1", "outcome 'noshow': other tasks have 'no_show'"),
        ("outcomes.no_show.imputed_rating = 0", "outside the scale 1:5"),
        ("outcome.no_show = 'ignore'", "unknown key 'outcome'"),
    ],
)
def test_faulty_policy_is_reported_before_anything_is_written(text, message):
    Path("policy.toml").write_text(text)
    result = run_command("replay", "log.jsonl", *SCALE, *POLICY)
    assert result.code == 1 and message in result.err
    assert not Path("renown.db").exists()
    run_successfully("replay", "log.jsonl", *SCALE)
    model = show_model()
    result = run_command("model", "activate", *POLICY)
    assert result.code == 1 and message in result.err
    assert show_model() == model


def test_names_that_match_nothing_get_warnings():
    Path("policy.toml").write_text(
        "outcomes.fraud = 'ignore'\naliases.skills = { perl = 'a', seo = 'a' }\n"
        "aliases.categories.legal = 'law'\namounts.exchange_rates = { usd = 1, eur = 1.1 }"
    )
    run_successfully("replay", "log.jsonl", *SCALE)
    for arguments in (
        ("model", "activate", "--allow-unused-outcomes"),
        ("replay", "log.jsonl", *SCALE, "--store", "new.db", "--allow-unused-outcomes"),
        ("predict", "log.jsonl", *SCALE),
    ):
        warnings = run_successfully(*arguments, *POLICY).err
        assert all(repr(name) in warnings for name in ("fraud", "perl", "legal", "eur", "jpy"))
        assert "'seo'" not in warnings and "'usd'" not in warnings


def test_second_currency_is_reported_across_replays():
    for currency, has_warning in ("USD", False), ("JPY", True):
        tasks = [task for task in ORIGINAL if task["currency"] == currency]
        result = run_successfully("replay", write_log(Path("part.jsonl"), tasks), *SCALE)
        assert ("'jpy', 'usd' have no exchange rates" in result.err) == has_warning
        assert ("exchange" in run_command("doctor").out) == has_warning


def test_fit_and_predict_match_the_rewritten_log():
    run_successfully("fit", "log.jsonl", *SCALE, *POLICY, "--out", "policy.json")
    run_successfully("fit", "rewritten.jsonl", *SCALE, "--out", "plain.json")
    expected = run_successfully("predict", "rewritten.jsonl", "--model", "plain.json").out
    for options in (("--model", "policy.json"), ("--model", "plain.json", *POLICY)):
        assert run_successfully("predict", "log.jsonl", *options).out == expected

    tasks = pl.DataFrame(ORIGINAL)
    model = renown.fit(tasks, "1:5", policy="policy.toml")
    assert model.policy == renown.load_model("policy.json").policy
    plain_model = renown.load_model("plain.json")
    predicted = renown.predict(tasks, plain_model, policy="policy.toml")["predicted"]
    assert predicted.equals(renown.predict(tasks, model)["predicted"])
    assert predicted.count() == len(REWRITTEN)
    rows = tasks.tail(1).select("worker_id", at="completed_at")
    old, new = (
        renown.score_as_of(rows.with_columns(category=pl.lit(name)), tasks=tasks, model=model)
        for name in ("design", "code")
    )
    assert old["score"].item() == new["score"].item()


def test_weight_is_rejected_by_a_kind_that_cannot_use_it():
    Path("policy.toml").write_text("outcomes.no_show = { imputed_rating = 1, weight = 0.5 }")
    result = run_command("fit", "log.jsonl", *SCALE, *POLICY, "--kind", "lds", "--out", "m.json")
    assert result.code == 1 and "the lds model cannot use an outcome's weight" in result.err


def test_evaluate_learns_from_imputed_ratings_and_tests_on_none():
    options = ("--compare", "built-in", "--split", "folds", "--folds", "2", "--json", "out.json")
    run_successfully("evaluate", "log.jsonl", *SCALE, *POLICY, *options)
    evaluation = json.loads(Path("out.json").read_text())
    counted = [task for task in ORIGINAL if task["outcome"] != "test_order"]
    first_tasks = {task["worker_id"]: task for task in reversed(counted)}.values()
    tested = [task for task in counted if task["rating"] and task not in first_tasks]
    assert (evaluation["tasks"], evaluation["overall"]["tasks"]) == (len(counted), len(tested))
    assert any("The policy imputes" in caution for caution in evaluation["cautions"])


def test_applications_get_the_aliases_of_the_history():
    time = datetime(2024, 1, 1, tzinfo=UTC)
    ids = {"worker_id": "w", "task_id": "t"}
    tasks = pl.DataFrame([ids | {"completed_at": time, "rating": 5.0}])
    policy = parse_policy({"aliases": {"categories": {"mobile": "apps"}, "skills": {"js": "a"}}})
    history = replace(History.from_frame(tasks, RatingScales(Scale(1, 5))), policy=policy)
    row = ids | {"opening_id": "o", "applied_at": time, "outcome": "hired", "category": "mobile"}
    applications = Applications.from_frame(pl.DataFrame([row | {"skills": ["a", "b", "js"]}]))
    rows = attach_applications(history, applications, Path("a.csv")).applications.rows
    assert rows.select("category", "skills").rows() == [("apps", ["a", "b"])]
