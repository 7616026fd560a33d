from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from renown_models.errors import RenownError
from renown_models.fitting import fit
from renown_models.kinds.transfer.filter import fill_terms
from renown_models.kinds.transfer.insight import covariate_effects, transfer_effects
from renown_models.kinds.transfer.parameters import ENTROPY, REHIRES, TASKS, TERMS, WORKER_MEAN
from renown_models.kinds.transfer.regression import RegressionSettings, fit_regression
from renown_models.names import hash_names
from tests.models.logs import build_history, fit_variant, fold_history, predict_history

FLAT_PRIOR = np.zeros(2), np.full(2, 1e4)
ALPHA = np.array([[0.8, 0.6, 0.0], [0.0, 0.9, 0.0], [-0.4, 0.0, 0.5]])
BINOMIAL = {"prior": "1,1", "worth": "paper", "transfer": "basic", "spread": "10"}


@cache
def simulate_equation_17(worker_count=3000, task_count=12):
    """Return a history, and the probability of a good rating on each of its tasks."""
    rng = np.random.default_rng(0)
    worker_indices = np.arange(worker_count)
    good, bad = np.ones((2, worker_count, 3))
    columns = []
    for _ in range(task_count):
        category = rng.integers(3, size=worker_count)
        probability = special.expit((ALPHA[category] * np.log(good / bad)).sum(axis=1))
        rating = rng.random(worker_count) < probability
        good[worker_indices, category] += rating
        bad[worker_indices, category] += ~rating
        columns.append((category, rating, probability))
    category, rating, probability = np.transpose(columns, (1, 2, 0)).reshape(3, -1)
    names = np.array(["a", "b", "c"])[category.astype(int)]
    return build_history(rating, worker_indices.repeat(task_count), category=names), probability


def test_fitting_recovers_the_coefficients_within_their_standard_errors():
    history, probability = simulate_equation_17()
    model = fit(history, "binomial", BINOMIAL)
    effects = transfer_effects(model)
    assert effects["standard_error"].max() < 0.05
    assert ((effects["coefficient"] - ALPHA.ravel()).abs() < 3 * effects["standard_error"]).all()
    assert ((effects["p_value"] < 0.001).to_numpy() == (ALPHA.ravel() != 0)).all()
    assert np.abs(predict_history(model, history)[:, 0] - probability).mean() < 0.015


def test_a_marginal_effect_is_the_slope_of_equation_25():
    model = fit(simulate_equation_17()[0], "binomial", BINOMIAL)
    rows = hash_names(["a", "b", "c"]).argsort().argsort()
    rating = model.parameters.category_mean[rows[0]]
    quality = model.parameters.mean_quality[rows[1]]
    effect = transfer_effects(model).filter(target="a", source="b").row(0, named=True)
    lift = special.logit(quality + 1e-6) - special.logit(quality)
    moved = special.expit(special.logit(rating) + effect["coefficient"] * lift)
    assert effect["marginal_effect"] == pytest.approx((moved - rating) / 1e-6, rel=1e-4)


def test_the_papers_regression_is_least_squares_on_clipped_logits():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    ratings = np.clip(0.7 + 0.2 * x + rng.normal(0, 0.2, 2000), 0, 1)
    terms = np.column_stack([np.ones(2000), x])
    values, errors = fit_regression(terms, ratings, *FLAT_PRIOR, RegressionSettings(True, 0.02, 1))
    line = stats.linregress(x, special.logit(np.clip(ratings, 0.02, 0.98)))
    assert values == pytest.approx([line.intercept, line.slope])
    assert errors == pytest.approx([line.intercept_stderr, line.stderr], rel=0.01)


def test_the_default_regression_is_logistic_on_binary_ratings():
    rng = np.random.default_rng(0)
    terms = np.column_stack([np.ones(2000), rng.normal(size=2000)])
    ratings = (rng.random(2000) < special.expit(terms @ [2, 1])).astype(float)
    logistic = LogisticRegression(alpha=1e-12, fit_intercept=False, tol=1e-10).fit(terms, ratings)
    values = fit_regression(terms, ratings, *FLAT_PRIOR, RegressionSettings(False, 0.02, 1))[0]
    assert values == pytest.approx(logistic.coef_[0], rel=1e-5)


def test_the_extended_terms_are_those_of_equation_21():
    history = build_history([1, 0.5, 0, 1], category=list("abaa"), employer_id=list("xyxz"))
    model = fit(history, "lds")
    states = fold_history(model, history)
    terms = np.empty(len(TERMS))
    fill_terms(model.parameters, states.values, states.start[1], 0, hash_names(["x"])[0], terms)
    assert terms[ENTROPY] == pytest.approx(stats.entropy([3, 1]))
    assert terms[[TASKS, REHIRES]] == pytest.approx(np.log([1 + 4, 1 + 2]))
    assert terms[WORKER_MEAN] == pytest.approx(0)


def test_covariate_effects_show_that_a_workers_mean_matters():
    effects = covariate_effects(fit_variant("lds"))
    assert len(effects) == 5 * len(fit_variant("lds").categories)
    assert (effects.filter(pl.col("term") == "worker mean")["marginal_effect"] > 0).all()


def test_effects_are_empty_without_categories_and_raise_without_transfer():
    model = fit(build_history([1, 0, 1]), "lds")
    assert transfer_effects(model).is_empty()
    assert covariate_effects(model).is_empty()
    with pytest.raises(RenownError, match="with transfer"):
        transfer_effects(replace(model, parameters=model.parameters._replace(transfer=0)))
