"""What explanations say of a worker's tier and of the next one."""

import pytest

from renown_streams import Reputations
from renown_streams.queries.text_output import format_result
from tests.models.logs import fit_variant
from tests.streams.examples import SCALE, START, apply_events, create_store_metadata
from tests.streams.scoring.tier_examples import BUILT_IN, GOLD, add_tiers, build_career

SILVER = {"entry_threshold": 3.9, "exit_threshold": 3.5, "min_evidence": 2}


def build_reputations(model, events):
    metadata = create_store_metadata(model=model)
    apply_events(metadata, events)
    return Reputations(metadata.store)


def test_both_explanations_name_the_tier_and_each_unmet_condition():
    model = add_tiers(**{"gold {0}": GOLD, "silver": SILVER})
    reputations = build_reputations(model, build_career([4, 4, 5]))
    staff, worker = reputations.explain("w"), reputations.explain_for_worker("w")
    assert worker.sentences[-3:] == [
        f"Your tier is silver. It is kept while your overall score, now {staff.score:.2f}, is at "
        "least 3.5.",
        "The next tier, gold {0}, needs your overall score to reach 4.5. "
        f"It is {staff.score:.2f}.",
        "The next tier, gold {0}, needs ratings of full-size jobs from different employers: "
        "3 of 5 so far.",
    ]
    expected = [
        ("tier_score", {"tier": "silver", "value": staff.score, "exit_threshold": 3.5}),
        ("next_tier_score", {"tier": "gold {0}", "value": staff.score, "entry_threshold": 4.5}),
        ("next_tier_evidence", {"tier": "gold {0}", "evidence": 3, "min_evidence": 5}),
    ]
    for sentences in (staff.tier_sentences, worker.coded_sentences[-3:]):
        assert [(sentence.code, sentence.figures) for sentence in sentences] == expected
    assert staff.next_tier == worker.next_tier and staff.tier == worker.tier == "silver"
    assert "This worker's tier is silver." in format_result(staff, SCALE)
    assert reputations.explain("w", skills=["sql"]).tier_sentences == staff.tier_sentences
    assert reputations.explain("w", at=START).next_tier.evidence == 1


def test_meeting_the_stated_conditions_gains_the_tier():
    model = add_tiers(gold=GOLD)
    next_tier = build_reputations(model, build_career([5] * 3)).explain("w").next_tier
    task_count = 3 + next_tier.min_evidence - next_tier.evidence
    assert next_tier.value >= next_tier.entry_threshold
    assert build_reputations(model, build_career([5] * (task_count - 1))).score("w").tier is None
    explanation = build_reputations(model, build_career([5] * task_count)).explain("w")
    assert (explanation.tier, explanation.next_tier) == ("gold", None)


@pytest.mark.parametrize("metric", ["low", "percentile"])
def test_sentences_quote_the_metric_of_the_tier(metric):
    tier = {"metric": metric, "entry_threshold": 5 if metric == "low" else 99}
    reputations = build_reputations(add_tiers(fit_variant("joint"), top=tier), build_career([4]))
    explanation = reputations.explain("w")
    [sentence] = explanation.tier_sentences
    assert sentence.code == f"next_tier_{metric}"
    assert sentence.figures["value"] == getattr(explanation, metric)
    assert reputations.explain("newcomer").tier_sentences[-1].code == "next_tier_first_task"


def test_a_value_is_never_rounded_up_to_the_threshold():
    tasks = build_career([4, 5])
    score = build_reputations(BUILT_IN, tasks).score("w").score
    for offset in (1e-6, 0):
        model = add_tiers(gold={"entry_threshold": round(score + offset, 6)})
        [sentence] = build_reputations(model, tasks).explain("w").tier_sentences
        numbers = [float(word.rstrip(".,")) for word in sentence.text.split() if word[0].isdigit()]
        assert numbers[0] > numbers[1] if offset else numbers[0] >= numbers[1]
