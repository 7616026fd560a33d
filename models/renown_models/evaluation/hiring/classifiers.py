"""Classifiers that test whether the score predicts who is hired (second paper, 5.4.2)."""

import warnings
from typing import Any

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from renown_models.arrays import Floats
from renown_models.errors import RenownError
from renown_models.evaluation import bootstrap
from renown_models.evaluation.hiring.features import (
    AVERAGE,
    compute_declared_features,
    compute_record_features,
)
from renown_models.evaluation.hiring.openings import Openings
from renown_models.evaluation.look_ahead import has_look_ahead
from renown_models.evaluation.predictor import Predict
from renown_models.evaluation.results import Classifier, Estimate
from renown_models.evaluation.sample_size import OmittedSections
from renown_models.history import History

MAX_TRAINING_APPLICATIONS = 20_000

_SCORE = "score"
_CHANCE = 0.5


def evaluate_classifiers(
    history: History,
    training: Openings,
    test_openings: Openings,
    predict_score: Predict,
    seed: int,
    omitted: OmittedSections,
) -> tuple[list[str], dict[str, Classifier]]:
    """Fit each classifier on the `training` openings, and measure its AUC on `test_openings`.

    Return the names of the non-constant features, and the results by classifier. `predict_score`
    supplies the reputation score. Figures that rest on a failed fit are recorded in `omitted`.
    """
    assert history.applications is not None
    if has_look_ahead(lambda *args: compute_record_features(*args).to_numpy(), history, seed):
        raise RenownError("a hiring feature looks ahead: a later outcome changed it")
    rows = history.applications.rows
    training_table, test_table = (
        compute_record_features(history, openings.queries)
        .hstack(compute_declared_features(rows[openings.rows], rows[training.rows]))
        .with_columns(pl.Series(_SCORE, predict_score(history, openings.queries)))
        .cast(pl.Float64)
        for openings in (training, test_openings)
    )
    varying = [column.name for column in training_table if column.drop_nulls().n_unique() > 1]
    features = [name for name in varying if name != _SCORE]

    def compute_auc_draws(name: str, *requested: str) -> Floats:
        columns = [column for column in requested if column in varying]
        probabilities = np.zeros(len(test_table))
        if columns:
            pipeline = make_pipeline(
                SimpleImputer(), StandardScaler(), _build_estimators(seed)[name]
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                pipeline.fit(training_table[columns].to_numpy(), training.hired)
            probabilities = pipeline.predict_proba(test_table[columns].to_numpy())[:, 1]
        return bootstrap.resample_auc(
            probabilities, test_openings.hired, test_openings.opening, seed
        )

    def evaluate_classifier(name: str) -> Classifier:
        draws = {
            "the average alone": compute_auc_draws(name, AVERAGE),
            "the score alone": compute_auc_draws(name, _SCORE),
            "the features": compute_auc_draws(name, *features),
            "the features and the score": compute_auc_draws(name, *features, _SCORE),
        }
        aucs = {inputs: bootstrap.compute_estimate(draws[inputs]) for inputs in draws}
        weak_inputs = [inputs for inputs, auc in aucs.items() if not auc or auc.low <= _CHANCE]
        if weak_inputs:
            omitted[f"some figures of {name} for predicting hires"] = (
                f"it is not clearly better than chance with {', or '.join(weak_inputs)}"
            )

        def compute_gain(baseline_inputs: str, inputs: str) -> Estimate | None:
            if baseline_inputs in weak_inputs or inputs in weak_inputs:
                return None
            return bootstrap.compute_estimate(100 * (draws[inputs] / draws[baseline_inputs] - 1))

        average, score, features_only, combined = (
            auc if auc and auc.high >= _CHANCE else None for auc in aucs.values()
        )
        return Classifier(
            average=average,
            score=score,
            features=features_only,
            features_and_score=combined,
            gain_for_average=compute_gain("the average alone", "the score alone"),
            gain_when_added=compute_gain("the features", "the features and the score"),
        )

    return features, {name: evaluate_classifier(name) for name in _build_estimators(seed)}


def _build_estimators(seed: int) -> dict[str, Any]:
    return {
        "logistic regression": LogisticRegression(max_iter=1000),
        "naive Bayes": GaussianNB(),
        "random forest": RandomForestClassifier(40, min_samples_leaf=100, random_state=seed),
        "boosting": HistGradientBoostingClassifier(
            max_iter=60, max_leaf_nodes=6, min_samples_leaf=50, random_state=seed
        ),
        "neural network": MLPClassifier(
            (16,), learning_rate_init=0.01, max_iter=40, random_state=seed
        ),
    }
