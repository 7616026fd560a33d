import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scipy.stats import spearmanr

from renown_models import fitting
from renown_models.errors import RenownError
from renown_models.fold import States
from renown_models.history import History
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.kinds.joint.fit import Options, fit
from renown_models.scale import RatingScales, Scale
from renown_models.simulation.inflated import simulate_inflated_market
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market
from renown_models.tasks import build_questions
from tests.models.joint.helpers import create_career, score_career

UNIT = Scale(0, 1)


def fit_history(history, **options):
    return fit(history, Options(**options), lambda *_: None)


def create_history(ratings, days=None, **columns):
    """From arrays with a row for each worker."""
    workers, each = ratings.shape
    days = np.indices(ratings.shape)[1] if days is None else days
    frame = pl.DataFrame(
        {
            "task_id": np.arange(ratings.size),
            "worker_id": np.arange(workers).repeat(each),
            "completed_at": pl.Series((days.ravel() * 864e8).astype(int)).cast(pl.Datetime("us")),
            "rating": ratings.ravel().astype(float),
            **{name: values.ravel().astype(str) for name, values in columns.items()},
        }
    )
    return History.from_frame(frame, RatingScales(UNIT))


def test_known_prior_weights_are_recovered():
    random, shape = np.random.default_rng(0), (3000, 20)
    category = random.integers(0, 4, shape)
    offset = np.take_along_axis(random.normal(0, 0.05, shape), category, 1)
    quality = random.normal(0.6, 0.06, (shape[0], 1))
    plain = fit_history(create_history(random.normal(quality, 0.1, shape).clip(0, 1))).parameters
    new_weight = 1 + plain.slow_weight + plain.fast_weight
    assert plain.prior_weight / new_weight == pytest.approx((0.1 / 0.06) ** 2, rel=0.3)
    assert plain.newcomer_mean == pytest.approx(0.6, abs=0.02)
    assert plain.dispersion == pytest.approx(0.1**2 / 0.24, rel=0.2)
    ratings = random.normal(quality + offset, 0.1).clip(0, 1)
    parameters = fit_history(create_history(ratings, category=category)).parameters
    assert parameters.category_prior_weight == pytest.approx((0.1 / 0.05) ** 2, rel=0.4)


def test_known_regimes_are_forecast_almost_as_well_as_by_the_true_hmm():
    random, shape = np.random.default_rng(0), (1000, 20)
    slumped = np.zeros(shape, bool)
    for t in range(1, shape[1]):
        slumped[:, t] = random.random(shape[0]) < np.where(slumped[:, t - 1], 0.9, 0.02)
    history = create_history(random.random(shape) < np.where(slumped, 0.15, 0.95))
    ratings, probability = history.tasks.rating.reshape(shape), np.zeros(shape[0])
    optimal = np.empty(shape)
    for t in range(shape[1]):
        optimal[:, t] = 0.95 - 0.8 * probability
        in_slump = probability * np.where(ratings[:, t], 0.15, 0.85)
        posterior = in_slump / np.where(ratings[:, t], optimal[:, t], 1 - optimal[:, t])
        probability = 0.02 + 0.88 * posterior
    scores = fit_history(history).predict_published(history.tasks, history.worker_start)[:, 0]
    error, least_error = (np.square(s.ravel() - ratings.ravel()).mean() for s in (scores, optimal))
    assert error < 1.03 * least_error


def test_a_category_that_the_fit_never_saw_rests_less_on_the_prior():
    random, shape = np.random.default_rng(0), (1500, 6)
    category = random.integers(0, 5, (shape[0], 1)).repeat(6, axis=1)
    ratings = random.normal(0.3 + 0.1 * category, 0.2).clip(0, 1)
    model = fit_history(create_history(ratings, category=category))
    known, unseen = (
        score_career(model, create_career([1] * 3, None, None, [name] * 3))[0] for name in "2x"
    )
    assert unseen > known + 0.1


def test_on_an_inflated_market_the_published_score_ranks_as_well_as_an_average_may():
    frame = simulate_inflated_market(20_000, 2400, 3, private_scale=Scale(0, 10))
    averages = {
        f"{name} {prior}": (pl.col(name) - frame[name].mean()).sum() / (pl.len() + prior)
        for name in ("rating", "private_rating")
        for prior in (0, 1, 3, 10)
    }
    workers = frame.group_by("worker_id").agg(pl.col("true_merit").tail(10).mean(), **averages)
    truth = workers.sort("worker_id")["true_merit"]
    for name, private_scale in ("rating", None), ("private_rating", Scale(0, 10)):
        history = History.from_frame(frame, RatingScales(FIVE_STARS, private_scale))
        model = fit_history(history)
        scores = model.score(model.fold(history.tasks, history.worker_start))[:, 0, 0]
        rivals = [
            spearmanr(workers[c], workers["true_merit"])[0] for c in averages if c.startswith(name)
        ]
        # An average of private ratings uses each at once, which law 8 forbids.
        assert spearmanr(scores, truth)[0] > max(rivals) * (0.9 if private_scale else 1)


def test_a_hard_category_lowers_a_newcomers_expected_rating():
    random, shape = np.random.default_rng(0), (600, 10)
    category = random.integers(0, 2, shape)
    model = fit_history(
        create_history(random.normal(0.7 - 0.2 * category, 0.08).clip(0, 1), category=category)
    )
    scores = [score_career(model, create_career([]), name)[0] for name in "01"]
    assert scores == pytest.approx([0.7, 0.5], abs=0.02)


@pytest.mark.parametrize(("workers", "seed"), [(300, 1), (1500, 2)])
def test_on_another_market_period_intervals_cover_and_fitting_helps(workers, seed):
    frame = simulate_market(25_000, workers, seed)
    history = History.from_frame(frame, RatingScales(FIVE_STARS))
    later = history.time_rank >= 15_000
    truth = frame["true_quality"].to_numpy()[history.time_rank][later]
    model = fit_history(history.filter_rows(~later))
    score, low, high = model.predict(history.tasks, history.worker_start)[later].T
    unfitted = create_built_in_model(RatingScales(FIVE_STARS)).predict(
        history.tasks, history.worker_start
    )[later, 0]
    assert 0.87 <= np.mean((low <= truth) & (truth <= high)) <= 0.93
    assert np.square(score - truth).mean() < np.square(unfitted - truth).mean()


@pytest.mark.parametrize("workers", [1, 4, 2000])
def test_a_long_log_is_sampled(workers):
    history = History.from_frame(
        simulate_market(8000, workers, 0, skew=0), RatingScales(FIVE_STARS)
    )
    assert 300 <= fit_history(history, sample=1000).details["tasks_in_likelihood"] <= 1000


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 1), (300, 1), (1, 300), (50, 10)])
@pytest.mark.parametrize("rating", [0, 1])
def test_equal_ratings_give_a_model_that_still_learns(shape, rating):
    model = fit_history(create_history(np.full(shape, rating), category=np.zeros(shape, int)))
    poor, good = (score_career(model, create_career([r] * 20)) for r in (0, 1))
    assert good[0] > poor[0] + 0.3
    assert good[1] < good[2]


def test_a_tiny_log_stays_near_the_priors():
    p = fit_history(create_history(np.array([[1, 0.75, 0.5]]))).parameters
    assert p.newcomer_mean == pytest.approx(0.75, abs=0.07)
    assert 1 < p.prior_weight < 8


def test_an_empty_log_and_an_unknown_option_are_rejected():
    with pytest.raises(RenownError, match="no rated task"):
        fitting.fit(create_history(np.ones((1, 1))).filter_rows(np.array([False])))
    with pytest.raises(ValidationError):
        Options(states=3)


def test_the_private_group_size_is_an_option():
    history = create_history(np.ones((2, 2)))
    assert (
        fitting.fit(history, "joint", {"private_group_size": "5"}).parameters.private_group_size
        == 5
    )


def test_a_skill_asked_alone_has_the_base_of_the_category_that_it_comes_with():
    log = simulate_market(6000, 300, 5, category_count=2, skill_count=12)
    harsh = pl.col("category") == log["category"][0]
    marked = log.with_columns(
        rating=pl.when(harsh).then(1 + (pl.col("rating") - 1) / 2).otherwise("rating"),
        skills=pl.when(harsh)
        .then(pl.col("skills").list.eval("h-" + pl.element()))
        .otherwise("skills"),
    )
    history = History.from_frame(marked, RatingScales(FIVE_STARS))
    model, [[category, skills]] = (
        fit_history(history),
        marked.select("category", "skills")[0].rows(),
    )
    asked = build_questions([category, ""], [skills, skills])
    with_category, alone = model.score(States.create_empty(1), asked)[0, :, 0]
    assert with_category < 3 and alone == pytest.approx(with_category, abs=0.1)
