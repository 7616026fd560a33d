import tomllib
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from renown_models import model_file
from renown_models.errors import RenownError
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.policy import NO_POLICY, OutcomeRule, Policy, Tier
from renown_models.policy_file import MAX_TIERS, load_policy, parse_policy
from renown_models.population import PERCENTS, Population
from renown_models.scale import RatingScales, Scale

POPULATION = Population((), np.ones(1, np.int64), np.full(1, 4.0), 1 + PERCENTS[None] / 25)
MODEL = replace(create_built_in_model(RatingScales(Scale(1, 5))), population=POPULATION)
POLICY_TEXT = """
[outcomes]
No_Show = { imputed_rating = 1, since = 2026-01-01 }
late = { weight = 0.5, since = 2026-01-01T02:00:00+02:00 }
test_order = "ignore"
[aliases.categories]
" Mobile " = "\uff21pps"
[aliases.skills]
"react.js" = "React"
[amounts]
weighting = false
exchange_rates = { USD = 1, JPY = 0.0067 }
[tiers.silver]
entry_threshold = 4.5
[tiers.gold]
metric = "percentile"
entry_threshold = 90
exit_threshold = 85
min_evidence = 10
"""


def add_policy(text):
    return replace(MODEL, policy=parse_policy(tomllib.loads(text)))


def test_policy_is_parsed_with_normalized_names():
    since = datetime(2026, 1, 1, tzinfo=UTC)
    assert add_policy(POLICY_TEXT).policy == Policy(
        {
            "no_show": OutcomeRule(imputed_rating=1, since=since),
            "late": OutcomeRule(weight=0.5, since=since),
            "test_order": OutcomeRule(is_ignored=True),
        },
        {"mobile": "apps"},
        {"react.js": "react"},
        {"usd": 1, "jpy": 0.0067},
        False,
        (Tier("silver", "score", 4.5, 4.5, 0), Tier("gold", "percentile", 90, 85, 10)),
    )


def test_model_file_keeps_the_policy_and_the_id_depends_on_it():
    model = add_policy(POLICY_TEXT)
    loaded = model_file.loads(model_file.dumps(model), "the file")
    assert loaded.policy == model.policy
    reordered = replace(model, policy=replace(model.policy, tiers=model.policy.tiers[::-1]))
    ids = [model_file.compute_model_id(each) for each in (model, loaded, MODEL, reordered)]
    assert ids[0] == ids[1]
    assert len(set(ids)) == 3


@pytest.mark.parametrize("text", ["", "[outcomes]\n[aliases.skills]\n[amounts]\nweighting = true"])
def test_empty_policy_leaves_the_model_file_unchanged(text):
    model = add_policy(text)
    assert not model.policy
    assert model.policy == NO_POLICY
    assert model_file.dumps(model) == model_file.dumps(MODEL)
    assert b"policy" not in model_file.dumps(model)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("outcome.a = 'ignore'", "unknown key 'outcome'"),
        ("outcomes = 3", "outcomes: must be a table"),
        ("outcomes.a = 'skip'", 'must be "ignore"'),
        ("outcomes.a = {}", "imputed_rating or weight"),
        ("outcomes.a = { rating = 1 }", "unknown key 'rating'"),
        ("outcomes.a = { imputed_rating = 0 }", "is 0, outside the scale 1:5"),
        ("outcomes.a = { imputed_rating = nan }", "imputed_rating: must be from"),
        ("outcomes.a = { imputed_rating = true }", "must be a number"),
        ("outcomes.a = { weight = 0 }", "weight: must be from 0.001"),
        ("outcomes.a = { weight = 1, since = 2026 }", "must be a date"),
        ("outcomes = { a = 'ignore', A = 'ignore' }", "given twice"),
        ("outcomes.' ' = 'ignore'", "must be a name"),
        ("aliases.skills = { a = 'b', b = 'c' }", "chain or a cycle"),
        ("aliases.categories = { a = 'b', b = 'a' }", "chain or a cycle"),
        ("aliases.skills.SQL = 'sql'", "alias of itself"),
        ("aliases.skills.a = 'b|c'", "cannot contain"),
        ("aliases.skills.node.js = 'node'", "Quote a name"),
        (f"aliases.skills.a = '{'x' * 256}'", "1 to 255 bytes"),
        ("amounts.weighting = 'no'", "true or false"),
        ("amounts.exchange_rates.usd = 0", "usd: must be from"),
        ("amounts.exchange_rates.usd = inf", "usd: must be from"),
        ("tiers.a = { exit_threshold = 4 }", "entry_threshold is required"),
        ("tiers.a = { entry_threshold = 4, exit_threshold = 4.5 }", "is above entry_threshold"),
        ("tiers.a = { entry_threshold = 90 }", "is 90, outside the scale"),
        ("tiers.a = { entry_threshold = 101, metric = 'percentile' }", "from 0 to 100"),
        ("tiers.a = { entry_threshold = 4, metric = 'mean' }", "score, low, percentile"),
        ("\n".join(f"tiers.t{i}.entry_threshold = 4" for i in range(MAX_TIERS + 1)), "more than"),
    ],
)
def test_invalid_policy_names_the_key(text, message):
    with pytest.raises(RenownError, match=message):
        add_policy(text)


@pytest.mark.parametrize("content", [b"[outcomes", b"\xff\xfe", b"a = " + b"[" * 5000])
def test_invalid_file_is_named(tmp_path, content):
    path = tmp_path / "policy.toml"
    path.write_bytes(content)
    with pytest.raises(RenownError, match=r"policy\.toml: "):
        load_policy(path)
