"""The registry of candidate models that can be backtested, by name."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from renown_models import extras, fitting
from renown_models.errors import RenownError
from renown_models.evaluation.alternatives import averages, decisions, recommenders, regressions
from renown_models.evaluation.alternatives.items import get_item_types
from renown_models.evaluation.live import build_live_predictor
from renown_models.evaluation.predictor import Predictor, format_sample_note
from renown_models.evaluation.queries import restrict_to_public_ratings
from renown_models.evaluation.splits import Training, sample_workers
from renown_models.history import History
from renown_models.kinds import DEFAULT_KIND, PACKAGES
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.model import Model
from renown_models.model_file import compute_model_id

BASELINE, BAYESIAN, ONE_SCORE, MEDIAN = "running-mean", "bayesian", "one-score", "median"
# Included in every evaluation.
REFERENCE_MODELS = (BASELINE, BAYESIAN, ONE_SCORE, MEDIAN)

_MAX_TASKS_BY_KIND = {"hmm": 30_000}


class Requirement(NamedTuple):
    """A condition that a log must meet for a candidate to run."""

    description: str
    is_met: Callable[[History], bool]


_ITEMS = Requirement("at least two categories or skill sets", lambda log: bool(get_item_types(log)))
_APPLICATIONS = Requirement("--applications", lambda log: log.applications is not None)
_SUB_SCORES = Requirement("sub-scores named by --sub-score", lambda log: log.sub_scores is not None)
_NO_WEIGHTS = Requirement("a policy with no weight", lambda log: not log.policy.has_weights)


class Candidate(NamedTuple):
    """A model that can be trained and backtested.

    A task-aware alternative predicts only for a specified task, so it has no single score to
    publish. `extra` is the optional dependency group that it needs.
    """

    name: str
    description: str
    train: Callable[[Training], Predictor]
    is_renown: bool = False
    is_task_aware: bool = False
    requirement: Requirement | None = None
    extra: str | None = None

    def get_skip_reason(self, history: History) -> str:
        """Return why it cannot run on `history` in this environment, or "" if it can."""
        missing = extras.describe_missing_library(self.extra) if self.extra else ""
        if missing:
            return missing
        if self.requirement and not self.requirement.is_met(history):
            return f"it needs {self.requirement.description}"
        return ""


def _train_kind(kind: str, options: dict[str, str], training: Training) -> Predictor:
    max_count = _MAX_TASKS_BY_KIND.get(kind, len(training.history))
    sample = sample_workers(training.history, max_count, training.seed)
    model = fitting.fit(sample, kind, {"seed": training.seed} | options)
    return build_live_predictor(model, format_sample_note(max_count, len(training.history)))


def _define_kind(kind: str, description: str, extra: str | None = None) -> Candidate:
    train = partial(_train_kind, kind, {})
    requirement = None if kind == DEFAULT_KIND else _NO_WEIGHTS
    return Candidate(kind, description, train, is_renown=True, requirement=requirement, extra=extra)


def _train_built_in(training: Training) -> Predictor:
    history = training.history
    return build_live_predictor(create_built_in_model(history.scales))


def _train_network(name: str, training: Training, **options: bool) -> Predictor:
    networks = import_module("renown_models.evaluation.alternatives.networks")
    predictor: Predictor = getattr(networks, name)(training, **options)
    return predictor


def _define_alternative(
    name: str, description: str, train: Callable[..., Predictor], **fields: Any
) -> Candidate:
    """Return a candidate that trains and predicts on public ratings only."""

    def train_on_public(training: Training) -> Predictor:
        history = training.history
        held_out = training.held_out[~np.isnan(history.tasks.rating)]
        predictor = train(training._replace(history=history.drop_private_only(), held_out=held_out))
        return predictor._replace(
            predict=lambda *args: predictor.predict(*restrict_to_public_ratings(*args))
        )

    return Candidate(name, description, train_on_public, **fields)


_LEARNERS: dict[str, tuple[str, Callable[..., Predictor]]] = {
    "linear": ("linear regression on the worker's history", regressions.train_linear),
    "svr": ("support-vector regression on the worker's history", regressions.train_svr),
    "lightgbm": ("gradient boosting on the worker's history", regressions.train_boosting),
    "lstm": (
        "a recurrent network over the worker's last tasks",
        partial(_train_network, "train_lstm"),
    ),
}
_RECOMMENDERS: dict[str, tuple[str, Callable[..., Predictor]]] = {
    "collaborative": ("what similar workers got", recommenders.train_collaborative_filtering),
    "factorisation": (
        "matrix factorisation of workers by work",
        recommenders.train_matrix_factorization,
    ),
    "slope-one": ("the usual differences between kinds of work", recommenders.train_slope_one),
    "cnn": ("a convolutional next-item recommender", partial(_train_network, "train_cnn")),
}
_CANDIDATES = (
    _define_kind(
        "joint", "Renown's default, which weighs a worker's ratings by age, size and employer"
    ),
    Candidate("built-in", "Renown's default before any fit", _train_built_in, is_renown=True),
    _define_kind("lds", "Renown's Kalman filter for each category, with transfer between them"),
    _define_kind("hmm", "Renown's hidden Markov model for each competency", extra="hmm"),
    _define_kind("binomial", "Renown's count of good and bad tasks, with transfer"),
    _define_kind("multinomial", "Renown's count of each level of rating, with transfer"),
    _define_alternative(
        BASELINE, "the plain average of a worker's ratings", averages.train_running_mean
    ),
    _define_alternative(
        BAYESIAN, "an average pulled towards the market's", averages.train_bayesian_average
    ),
    _define_alternative(ONE_SCORE, "the market's mean, for everyone", averages.train_constant_mean),
    _define_alternative(
        MEDIAN, "the market's median, for everyone", averages.train_constant_median
    ),
    _define_alternative(
        "moving-average", "an average that favours recent tasks", averages.train_moving_average
    ),
    _define_alternative(
        "workerrank",
        "Elo among each opening's applicants",
        decisions.train_worker_rank,
        requirement=_APPLICATIONS,
    ),
    _define_alternative(
        "hire-rate",
        "the share of applications that won",
        decisions.train_hire_rate,
        requirement=_APPLICATIONS,
    ),
    *(
        _define_alternative(name, *definition, is_task_aware=True, requirement=_ITEMS)
        for name, definition in _RECOMMENDERS.items()
    ),
    *(
        _define_alternative(name, *definition, is_task_aware=True)
        for name, definition in _LEARNERS.items()
    ),
    *(
        _define_alternative(
            f"{name}+sub-scores",
            f"{name}, also given the running mean of each sub-score",
            partial(train, sub_scores=True),
            is_task_aware=True,
            requirement=_SUB_SCORES,
        )
        for name, (_, train) in _LEARNERS.items()
    ),
)
_CANDIDATES_BY_NAME = {candidate.name: candidate for candidate in _CANDIDATES}


def get_default_names(history: History) -> list[str]:
    """Return all names except the networks and those that need an input that `history` lacks."""
    return [
        candidate.name
        for candidate in _CANDIDATES
        if not _is_network(candidate.name)
        and not (
            candidate.requirement in (_APPLICATIONS, _SUB_SCORES)
            and candidate.get_skip_reason(history)
        )
    ]


def get_candidate(name: str) -> Candidate:
    """Return the candidate called `name`.

    A Renown kind may carry options, as in `lds:transfer=basic:regression=logits`.
    """
    base_name, *settings = name.split(":")
    if base_name not in _CANDIDATES_BY_NAME:
        raise RenownError(
            f"there is no model {base_name!r} to compare: choose {', '.join(_CANDIDATES_BY_NAME)}"
        )
    if _is_network(base_name):
        extras.require_extra("lstm")
    if not settings:
        return _CANDIDATES_BY_NAME[base_name]
    if base_name not in PACKAGES or not all("=" in setting for setting in settings):
        raise RenownError(f"only {', '.join(PACKAGES)} take options, as KIND:NAME=VALUE: {name!r}")
    options = dict(setting.split("=", 1) for setting in settings)
    return _CANDIDATES_BY_NAME[base_name]._replace(
        name=name, train=partial(_train_kind, base_name, options)
    )


def wrap_fitted_model(model: Model) -> Candidate:
    """Return a candidate for `model`, which was fitted on data unknown to the backtest."""
    description = "the given model file"
    return Candidate(
        compute_model_id(model),
        description,
        lambda training: build_live_predictor(model),
        is_renown=True,
    )


def _is_network(name: str) -> bool:
    return name.startswith(("lstm", "cnn"))
