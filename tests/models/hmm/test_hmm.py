from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from renown_models import model_file
from renown_models.competencies import LATENT, CompetencyTable, make_key
from renown_models.errors import RenownError
from renown_models.fitting import fit, get_options_schema
from renown_models.fold import REPORT, STEP, Program, States
from renown_models.kinds.hmm import insight
from renown_models.kinds.hmm.likelihood import Trellis, run_forward_pass
from renown_models.kinds.hmm.parameters import RECORD_SIZE
from renown_models.kinds.hmm.tables import build_observations, compute_weights
from renown_models.kinds.hmm.weights import read_next_word
from renown_models.tasks import build_questions
from tests.models.logs import (
    QUICK_HMM_OPTIONS,
    build_history,
    fit_variant,
    fold_history,
    predict_history,
    simulate_history,
)

SKILL_SETS = [["python", "django", "sql", "flask"], ["logo", "print", "fonts", "colour"]]
TWO_COMPETENCIES = {"competencies": "2", "restarts": "1", "iterations": "40"}


@cache
def build_two_specialty_history(with_skills=True):
    """Even workers are good at the first skill set and poor at the second; odd ones the reverse."""
    rng = np.random.default_rng(0)
    workers = np.arange(60).repeat(20)
    specialty = rng.integers(2, size=len(workers))
    skills = [rng.choice(SKILL_SETS[t], 3, replace=False).tolist() for t in specialty]
    ratings = np.clip(rng.normal(np.where(specialty == workers % 2, 0.95, 0.4), 0.1), 0, 1)
    columns = {"text": [", ".join(s) for s in skills]} | ({"skills": skills} if with_skills else {})
    return build_history(ratings, workers, category=[f"trade {t}" for t in specialty], **columns)


@cache
def fit_two_specialty_model():
    return fit(build_two_specialty_history(), "hmm", TWO_COMPETENCIES)


def replace_parameters(model, **changes):
    return replace(model, parameters=model.parameters._replace(**changes))


@pytest.mark.parametrize("embedding", ["word2vec", "doc2vec", "gmm", "text-word2vec"])
def test_two_skill_sets_give_different_scores(embedding):
    model = fit(
        build_two_specialty_history(),
        "hmm",
        TWO_COMPETENCIES | {"embedding": embedding, "competencies": "4"},
    )
    scores = model.score(
        fold_history(model, build_two_specialty_history()), build_questions(["", ""], SKILL_SETS)
    )[..., 0]
    assert scores[::2].mean(axis=0) == pytest.approx([0.95, 0.4], abs=0.15)
    assert scores[1::2].mean(axis=0) == pytest.approx([0.4, 0.95], abs=0.15)


def test_unknown_skills_fall_back_on_known_ones_then_the_category_then_uniform_weights():
    categories = ["trade 1", "", "trade 1", "trade 1", "never-seen"]
    queries = build_questions(
        categories, [["sql", "never-seen"], ["sql"], ["never-seen"], [], ["nor"]]
    )
    weights = insight.competency_weights(fit_two_specialty_model(), queries)
    assert weights[0].tolist() == weights[1].tolist()
    assert weights[2].tolist() == weights[3].tolist()
    assert weights[0].argmax() != weights[2].argmax()
    assert weights[4].tolist() == [0.5, 0.5]


def test_task_reports_and_updates_only_relevant_competency():
    model = fit_two_specialty_model()
    history = build_history([0.1], skills=[["python", "sql"]])
    program = Program(np.array([0, 2]), np.array([STEP, REPORT], np.uint8), np.zeros(2, np.int64))
    bounds = (np.array([0]), np.array([2]), np.array([False]))
    table = CompetencyTable(make_key(LATENT, np.arange(2)), np.full(2, np.nan), *bounds)
    states, predictions = model.run(program, history.tasks, States.create_empty(1), None, table)
    (touched,) = predictions.competency_row
    assert set(model.competencies[touched][3:].split(", ")) < set(SKILL_SETS[0])
    beliefs = states.values[RECORD_SIZE + 2 : states.start[1]].reshape(2, -1)
    assert beliefs[1 - touched].tolist() == [1, 0, 0]
    assert beliefs[touched, 0] < 1


def test_typical_task_score_matches_score_for_workers_skills():
    model = fit_two_specialty_model()
    history = build_history([1] * 9, skills=[SKILL_SETS[0]] * 9)
    typical, specific = model.score(
        fold_history(model, history), build_questions(["", ""], [[], SKILL_SETS[0]])
    )[0]
    assert typical == pytest.approx(specific, abs=0.01)


def test_the_live_filter_and_the_likelihood_hold_the_same_beliefs():
    model = fit_variant("hmm")
    history = simulate_history()
    history = history.filter_rows(history.worker == np.diff(history.worker_start).argmax())
    states = fold_history(model, history.filter_rows(np.arange(len(history)) < len(history) - 1))
    beliefs = states.values[RECORD_SIZE + 10 : states.start[1]].reshape(10, -1)
    relevance = compute_weights(model.parameters, history.tasks)[1]
    for competency in np.flatnonzero(relevance[-1]):
        observations = build_observations(model.parameters, history).with_relevance(
            relevance[:, competency]
        )
        chain = insight.get_chains(model)[competency]
        count = len(observations.rating)
        trellis = Trellis.allocate(chain, observations)
        run_forward_pass(chain, observations, 0, count, trellis)
        assert beliefs[competency].tolist() == trellis.prior[count - 1].tolist()


@pytest.mark.parametrize("transition", ["multinomial", "ordered", "constrained"])
def test_probabilities_sum_to_one_after_a_long_run_and_a_zero(transition):
    model = fit(build_two_specialty_history(), "hmm", TWO_COMPETENCIES | {"transition": transition})
    states = fold_history(model, build_history([1] * 100_000 + [0]))
    beliefs = states.values[RECORD_SIZE + 2 : states.start[1]].reshape(2, -1)
    assert (beliefs >= 0).all()
    assert beliefs.sum(axis=1) == pytest.approx(1, abs=1e-12)


def test_ten_competencies_take_under_a_kilobyte():
    assert len(fit_variant("hmm").competencies) == 10
    assert 8 * np.diff(fold_history(fit_variant("hmm"), simulate_history()).start).max() < 1000


def test_sum_and_largest_aggregate_the_competencies():
    model = replace_parameters(fit_two_specialty_model(), temperature=4.0)
    states = fold_history(model, build_two_specialty_history())
    queries = build_questions([""], [["sql"]])

    def compute_score(**changes):
        return replace_parameters(model, **changes).score(states, queries)[:, 0, 0]

    weights = insight.competency_weights(model, queries)[0]
    contributions = [compute_score(loadings=unit) for unit in np.eye(2)]
    assert compute_score() == pytest.approx(sum(contributions))
    assert compute_score(largest_only=True) == pytest.approx(
        contributions[weights.argmax()] / weights.max()
    )


def test_the_linear_aggregation_fits_the_log_better_than_the_sum():
    history = build_two_specialty_history()
    models = (
        fit_two_specialty_model(),
        fit(history, "hmm", TWO_COMPETENCIES | {"aggregation": "linear"}),
    )
    plain, linear = (
        predict_history(model, history)[:, 0] - history.tasks.rating for model in models
    )
    assert np.mean(linear**2) < np.mean(plain**2)


def test_the_conservative_blend_is_equation_25():
    history = build_two_specialty_history()
    models = (
        fit_two_specialty_model(),
        fit(history, "hmm", TWO_COMPETENCIES | {"conservative": "true"}),
    )
    plain, blended = (model.score(fold_history(model, history))[:, 0, 0] for model in models)
    assert blended == pytest.approx((plain + history.tasks.rating.reshape(60, 20).mean(axis=1)) / 2)


def test_a_search_reports_its_scores_and_gives_each_competency_its_best_shape():
    grid = {"competencies": "1,2", "states": "2,3", "emission": "normal,exponential", "folds": "2"}
    model = fit(
        build_two_specialty_history(), "hmm", TWO_COMPETENCIES | grid | {"iterations": "25"}
    )
    correlation = model.details["rank_correlation"]
    bic = model.details["bic"]
    assert correlation["2"] > correlation["1"] + 0.2
    assert len(bic) == 4
    for competency, description in enumerate(model.details["competencies"].values()):
        best = min(bic, key=lambda shape, competency=competency: bic[shape][competency])
        assert (
            best
            == f"{len(description['qualities'])} states, multinomial, {description['emission']}"
        )


def test_search_widens_only_the_options_that_are_not_given():
    options = get_options_schema("hmm").model_validate({"search": "true", "emission": "beta"})
    assert options.get_candidates("states") == (2, 3, 4, 5, 6)
    assert len(options.get_candidates("transition")) == 3
    assert options.get_candidates("emission") == ("beta",)


def test_a_search_needs_a_worker_for_each_fold():
    with pytest.raises(RenownError, match="3 folds"):
        fit(build_history([0, 1]), "hmm", {"states": "2,3"})


@pytest.mark.parametrize(("declared", "embedding"), [(False, "doc2vec"), (True, "word2vec")])
def test_text_informs_its_own_task_only_as_a_description(declared, embedding):
    model = fit(
        build_two_specialty_history(False),
        "hmm",
        TWO_COMPETENCIES | {"text_is_description": declared},
    )
    assert model.details["embedding"] == f"text-{embedding}"
    past = ["Python; SQL", "LOGO fonts"] * 5
    logs = [build_history([1, 0.4] * 5 + [1], text=[*past, last]) for last in ("django", "print")]
    code, design = (predict_history(model, log)[-1, 0] for log in logs)
    assert code > design + 0.2 if declared else code == design


def test_word_codes_never_change():
    text = np.frombuffer(bytearray(b" Python, PYTHON"), np.uint8)
    assert read_next_word(text, 0) == (1008079278906652089, 8)
    assert read_next_word(text, 8) == (1008079278906652089, 15)


def test_skill_lists_file_embeds_skills_missing_from_log(tmp_path):
    rows = ["1,Python| Pandas |SQL", "2,django|pandas|flask", "3,", "4,logo|Ink|fonts"] * 100
    (tmp_path / "lists.csv").write_text("\n".join(["id,skills", *rows]))
    model = fit(
        build_two_specialty_history(),
        "hmm",
        TWO_COMPETENCIES | {"skill_lists": str(tmp_path / "lists.csv")},
    )
    vectors = insight.skill_vectors(model)
    assert vectors["pandas"].argmax() == vectors["sql"].argmax() != vectors["ink"].argmax()


@pytest.mark.parametrize("content", [None, "", "id,name\n1,x"])
def test_an_unreadable_file_of_skill_lists_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "lists.csv").write_text(content)
    with pytest.raises(RenownError, match=r"`skills` column from .*lists\.csv"):
        fit(build_two_specialty_history(), "hmm", {"skill_lists": tmp_path / "lists.csv"})


def test_embedding_without_required_input_is_rejected():
    with pytest.raises(RenownError, match="needs skills"):
        fit(build_two_specialty_history(False), "hmm", {"embedding": "gmm"})


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setattr("renown_models.extras.find_spec", lambda library: None)
    with pytest.raises(RenownError, match=r"gensim is not installed.*python=3\.14 gensim"):
        fit(build_two_specialty_history(), "hmm", QUICK_HMM_OPTIONS)


def test_leading_skills_match_each_skill_set():
    leaders = insight.leading_skills(fit_two_specialty_model(), build_two_specialty_history(), 4)
    assert sorted(map(sorted, leaders)) == sorted(map(sorted, SKILL_SETS))


def test_viterbi_paths_rank_good_work_above_poor_work():
    model = fit_two_specialty_model()
    history = build_two_specialty_history()
    paths = insight.viterbi_paths(model, history)
    for path, qualities in zip(paths.T, insight.state_qualities(model), strict=True):
        touched = path != insight.UNTOUCHED
        assert 0.4 < touched.mean() < 0.6
        assert np.corrcoef(qualities[path[touched]], history.tasks.rating[touched])[0, 1] > 0.8


def test_hiring_rate_predicts_state_change():
    """The rate rises one task before a worker becomes good, and falls one before the reverse."""
    rng = np.random.default_rng(0)
    workers = np.arange(80).repeat(15)
    is_good = rng.random(len(workers)) < 0.5
    ratings = np.clip(rng.normal(np.where(is_good, 0.85, 0.35), 0.05), 0, 1)
    history_with_rates = build_history(
        ratings, workers, hiring_rate=np.where(np.roll(is_good, -1), 0.5, 0.1)
    )
    model = fit(history_with_rates, "hmm", TWO_COMPETENCIES)
    error_with, error_without = (
        np.abs(predict_history(model, history)[:, 0] - ratings).mean()
        for history in (history_with_rates, build_history(ratings, workers))
    )
    assert error_with < 0.1 and 0.2 < error_without < 0.35


@pytest.mark.parametrize("hiring_rate", [np.nan, 0.9])
def test_a_file_of_release_0_1_keeps_its_id_and_scores(hiring_rate):
    model = model_file.load(Path(__file__).with_name("released_model.json"))
    history = build_history(
        [1, 0.25, 0.75, 1, 0, 1],
        skills=[["css"], ["sql", "python"], ["css"], [], ["seo"], ["css"]],
        hours=[3.0, 1, 8, 2, 5, 4],
        hiring_rate=[hiring_rate] * 6,
    )
    scores = [
        4.608919174539597,
        4.555171441495277,
        3.931336039628872,
        3.7239705082767,
        3.6566894369273335,
        3.7129243890504413,
    ]
    assert model_file.compute_model_id(model) == "hmm-e17e75641aa1"
    assert predict_history(model, history)[:, 0] == pytest.approx(scores, abs=1e-12)
    assert insight.describe_chains(model) == model.details["competencies"]
