"""Every sentence of an explanation agrees with its own figures, and the parts sum to the gap."""

import json
from functools import cache

import pytest

from renown_models.fitting import fit
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_models.simulation.inflated import simulate_inflated_market
from renown_streams import Reputations
from tests.streams.examples import (
    PRIVATE_SCALE,
    SCALE,
    apply_events,
    build_task,
    create_store_metadata,
)

WORKERS = [f"w{number}" for number in range(1, 120)]


@cache
def open_market(kind):
    log = simulate_inflated_market(2500, 150, 5, private_scale=PRIVATE_SCALE)
    history = History.from_frame(log, RatingScales(SCALE, PRIVATE_SCALE))
    metadata = create_store_metadata(model=None if kind == "built-in" else fit(history, kind))
    log = log.drop("private_rating") if kind == "built-in" else log
    apply_events(metadata, json.loads(log.write_json()), publish=False)
    return Reputations(metadata.store)


def compute_printed_gap(result):
    return round(result.score, 2) - round(result.average, 2)


@pytest.mark.parametrize("kind", ["built-in", "joint", "lds"])
@pytest.mark.parametrize("query", [{}, {"category": "web-development"}, {"skills": "python,sql"}])
def test_sentences_match_their_figures_and_effects_sum_to_the_gap(kind, query):
    explanations = [open_market(kind).explain(worker, **query) for worker in WORKERS]
    for result in filter(lambda result: result.average is not None, explanations):
        gap = result.score - result.average
        sentences = result.coded_sentences
        effects = [sentence.figures["effect"] for sentence in sentences]
        assert sum(part.effect for part in result.gap) == pytest.approx(gap, abs=1e-5)
        assert sum(effects) == pytest.approx(compute_printed_gap(result), abs=1e-5)
        assert result.sentences == [sentence.text for sentence in sentences]
        effect_sizes = [abs(s.figures["effect"]) for s in sentences if s.code != "remainder"]
        assert effect_sizes == sorted(effect_sizes, reverse=True)
        for sentence, effect in zip(sentences, effects, strict=True):
            figures = sentence.figures
            direction = "raises" if effect > 0 else "lowers"
            assert f"{direction} the score by {abs(effect):.2f}." in sentence.text
            if sentence.code != "remainder":
                printed_effect = round(figures["after"], 2) - round(figures["before"], 2)
                assert printed_effect == pytest.approx(effect, abs=2e-6)
                assert all(f"{figures[name]:.2f}" in sentence.text for name in ("before", "after"))
            if sentence.code == "evidence":
                assert (figures["reference"] - figures["before"]) * effect > 0
    assert any(result.coded_sentences for result in explanations)


@pytest.mark.parametrize("kind", ["built-in", "joint", "lds"])
@pytest.mark.parametrize("query", [{}, {"category": "web-development"}])
def test_only_ratings_below_the_score_have_direction_lowers(kind, query):
    directions = set()
    for worker in WORKERS:
        view = open_market(kind).explain_for_worker(worker, **query)
        for rating in view.ratings_that_matter:
            assert (rating.rating < view.score) == (rating.direction == "lowers")
            directions.add(rating.direction)
        if view.average is not None:
            effects = [sentence.figures.get("effect", 0) for sentence in view.coded_sentences]
            assert sum(effects) == pytest.approx(compute_printed_gap(view), abs=1e-5)
    assert directions == {"lowers", "raises"}


def test_category_average_is_the_first_cause_and_unmatched_scores_are_provisional():
    history = History.from_frame(simulate_inflated_market(2500, 150, 5), RatingScales(SCALE))
    metadata = create_store_metadata(model=fit(history))
    events = [build_task("w", n, 5, n, category="code") for n in range(80)]
    apply_events(
        metadata, events + [build_task("w", f"x{n}", 1, 10 * n, category="legal") for n in range(8)]
    )
    reputations = Reputations(metadata.store)
    legal = reputations.explain("w", category="legal")
    assert legal.score < 3 and not legal.provisional and legal.percentile is not None
    first = legal.coded_sentences[0]
    assert (first.code, first.figures["count"], first.figures["after"]) == ("matching_work", 8, 1)
    for unmatched in (
        reputations.score("w", category="video"),
        reputations.explain("w", skills="x"),
    ):
        assert unmatched.provisional and unmatched.percentile is None
    view = reputations.explain_for_worker("w", category="video")
    assert view.coded_sentences[-1].code == "provisional_for_work"
