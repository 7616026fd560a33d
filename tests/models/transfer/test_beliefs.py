import numpy as np
import pytest
from scipy import stats

from renown_models.fitting import fit
from renown_models.kinds.transfer.parameters import MAX_EMPLOYERS
from renown_models.kinds.transfer.sampling import draw_gamma
from renown_models.scale import Scale
from renown_models.tasks import build_questions
from tests.models.logs import build_history, fold_history, predict_history

PAPER_OPTIONS = {"transfer": "none", "worth": "paper"}
RATINGS = [1, 0.9, 0.95, 0.2, 0.6]


def compute_final_score(kind, options, history=None):
    history = history or build_history(RATINGS)
    model = fit(history, kind, PAPER_OPTIONS | options)
    return model.score(fold_history(model, history))[0, 0, 0]


def test_the_binomial_is_the_beta_posteriors_mean():
    assert compute_final_score("binomial", {}) == pytest.approx((9 + 2) / (10 + 5))
    other = {"prior": "2,3", "threshold": "0.5"}
    assert compute_final_score("binomial", other) == pytest.approx((2 + 4) / (5 + 5))


def test_the_multinomial_is_equation_19():
    assert compute_final_score("multinomial", {}) == pytest.approx((2 * 1 + 3 + 13 * 5) / 5 / 16)


def test_rating_on_bucket_edge_is_in_lower_bucket_on_any_scale():
    on_the_edge = build_history([4.2], scale=Scale(1, 5))
    assert compute_final_score("multinomial", {}, on_the_edge) == pytest.approx(1 + 4 * 55 / 5 / 12)


def test_bucket_value_defaults_to_its_mean_rating():
    score = compute_final_score("binomial", {"worth": "fitted"})
    assert score == pytest.approx((11 * 0.975 + 4 * np.mean([0.9, 0.2, 0.6])) / 15)


@pytest.mark.parametrize("kind", ["binomial", "multinomial"])
def test_sampling_centres_on_the_point_estimate_and_follows_the_seed(kind):
    options = {"estimate": "sampling", "draws": 10_000}
    first, again, other = (
        compute_final_score(kind, options | {"seed": seed}) for seed in (0, 0, 1)
    )
    assert first == again != other
    assert first == pytest.approx(compute_final_score(kind, {}), abs=0.004)


@pytest.mark.parametrize("shape", [0.2, 1.0, 7.5])
def test_gamma_draws_have_the_gamma_distribution(shape):
    key = 1
    draws = []
    for _ in range(4000):
        draw, key = draw_gamma(shape, key)
        draws.append(draw)
    assert stats.kstest(draws, stats.gamma(shape).cdf).pvalue > 0.01


def test_without_transfer_only_an_untried_category_uses_all_tasks():
    history = build_history([1, 0, 0, 1], [0, 0, 0, 1], category=["a", "b", "b", "c"])
    model = fit(history, "binomial", PAPER_OPTIONS)
    queries = build_questions(["a", "b", "c", "never-seen"], [[]] * 4)
    scores = model.score(fold_history(model, history), queries)[0, :, 0]
    assert scores == pytest.approx([10 / 11, 9 / 12, 10 / 13, 10 / 13])


def test_a_state_holds_only_the_latest_employers():
    employers = [f"e{i}" if i % 10 else "regular" for i in range(2000)]
    history = build_history(np.array(employers) == "regular", employer_id=employers)
    model = fit(history, "lds")
    assert fold_history(model, history).start[-1] < 2 * MAX_EMPLOYERS + 20
    scores = predict_history(model, history)[:, 0]
    assert scores[1990] > scores[1991] + 0.5
