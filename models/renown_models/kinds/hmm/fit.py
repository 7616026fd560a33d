"""Fitting `hmm`: the embedding, the market's chain, each competency's, and the aggregation."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
from scipy import stats

from renown_models.arrays import Floats, Ints
from renown_models.errors import RenownError
from renown_models.history import History
from renown_models.kinds.hmm.embedding import build_corpus, learn_vectors
from renown_models.kinds.hmm.insight import describe_chains, name_competencies
from renown_models.kinds.hmm.likelihood import Chain, Observations
from renown_models.kinds.hmm.options import Options
from renown_models.kinds.hmm.parameters import EMISSIONS, TRANSITIONS, ChainShape, Parameters
from renown_models.kinds.hmm.preparation import add_chains, add_embedding, build_initial_parameters
from renown_models.kinds.hmm.tables import build_observations, compute_weights
from renown_models.kinds.hmm.training import (
    OptimizerSettings,
    compute_cross_validated_bic,
    fit_competency_chain,
    fit_market_chain,
    map_in_threads,
)
from renown_models.model import Model
from renown_models.names import NO_NAME
from renown_models.scale import Scale

Progress = Callable[[str, float], None]

_MIN_NOISE = 1e-4
_LOADING_RIDGE = 1.0  # shrinks the loadings towards 1, the unweighted sum


def fit(history: History, options: Options, progress: Progress) -> Model:
    """Fit an `hmm` on `history`, searching every field of `options` that has several values.

    `progress` receives the name of the stage and the completed fraction.
    """
    counts = options.competencies
    if len(counts) == 1:
        model = _fit_with_competency_count(history, options, counts[0], progress)
    else:
        correlations = _search_competency_counts(
            history, options, _scale_progress(progress, 0.0, 0.8)
        )
        best_count = counts[int(np.argmax(correlations))]
        model = _fit_with_competency_count(
            history, options, best_count, _scale_progress(progress, 0.8, 1.0)
        )
        correlation_by_count = dict(
            zip(map(str, counts), np.round(correlations, 4).tolist(), strict=True)
        )
        model = replace(model, details=model.details | {"rank_correlation": correlation_by_count})
    progress("done", 1.0)
    return model


def _fit_with_competency_count(
    history: History, options: Options, competency_count: int, progress: Progress
) -> Model:
    progress("learning the embedding", 0.0)
    corpus = build_corpus(history, options)
    codes, vectors = learn_vectors(corpus, competency_count, options.seed)
    parameters = build_initial_parameters(history, options)
    parameters = add_embedding(
        parameters, history.tasks, corpus.method, codes, vectors, options.seed
    )
    parameters, bic = _fit_chains(
        parameters, history, options, _scale_progress(progress, 0.2, 0.95)
    )
    progress("fitting the aggregation", 0.95)
    parameters = _fit_aggregation(parameters, history, options)
    categories = np.unique(history.tasks.category[history.tasks.category != NO_NAME]).tolist()
    model = Model(
        "hmm",
        history.scale,
        parameters,
        categories=tuple(sorted(history.names[code] for code in categories)),
        skills=tuple(sorted(corpus.skills.values())),
        text_is_description=options.text_is_description,
    )
    model = replace(model, competencies=name_competencies(model, history))
    details = {
        # The file's path is not part of the model, and would change the model id.
        "options": options.model_dump(mode="json", exclude={"skill_lists"}),
        "tasks": len(history),
        "embedding": corpus.method,
        "temperature": parameters.temperature,
        "competencies": describe_chains(model),
    }
    return replace(model, details=details | ({"bic": bic} if bic else {}))


def _fit_chains(
    parameters: Parameters, history: History, options: Options, progress: Progress
) -> tuple[Parameters, dict[str, list[float]]]:
    """Return `parameters` with fitted chains, and each searched shape's BIC per competency."""
    settings = _build_optimizer_settings(options)
    shapes = _list_candidate_shapes(options)
    all_observations = build_observations(parameters, history)
    progress("fitting the market's chain", 0.0)
    market, chain, temperature = _select_market_chain(
        parameters, all_observations, shapes[0], history, options
    )
    parameters = parameters._replace(temperature=temperature)
    chains = {shapes[0]: chain}
    relevance = compute_weights(parameters, history.tasks)[1]
    competencies = [all_observations.with_relevance(column) for column in relevance.T]
    bic = np.zeros((len(shapes), len(competencies)))
    for i, shape in enumerate(shapes if len(shapes) > 1 else []):
        progress(f"trying {_format_shape(shape)}", 0.5 + 0.3 * i / len(shapes))
        bic[i] = compute_cross_validated_bic(
            market, competencies, shape, _assign_folds(history, options), settings
        )
    best_shapes = [shapes[i] for i in bic.argmin(axis=0)]
    for shape in sorted(set(best_shapes) - set(chains)):
        chains[shape] = fit_market_chain(market, shape, settings)
    progress("fitting each competency", 0.8 if len(shapes) > 1 else 0.5)

    def fit_chain(index: int) -> Chain:
        return fit_competency_chain(competencies[index], chains[best_shapes[index]], settings)

    parameters = add_chains(parameters, map_in_threads(fit_chain, range(len(competencies))))
    bic_by_shape = dict(zip(map(_format_shape, shapes), bic.round(1).tolist(), strict=True))
    return parameters, bic_by_shape if len(shapes) > 1 else {}


def _select_market_chain(
    parameters: Parameters,
    all_observations: Observations,
    shape: ChainShape,
    history: History,
    options: Options,
) -> tuple[Observations, Chain, float]:
    """Return the sequences, chain and temperature with the lowest error under one shared chain.

    Two segmentations are tried. Whole careers suit generalists. A specialist's career appears as
    noise unless it is split by each task's dominant competency.
    """
    competency_count = parameters.token_vectors.shape[1]
    segmentations = [all_observations]
    if competency_count > 1:
        segmentations.append(
            all_observations.split_by_label(
                compute_weights(parameters, history.tasks)[0].argmax(axis=1)
            )
        )
    chains = map_in_threads(
        lambda segmentation: fit_market_chain(
            segmentation, shape, _build_optimizer_settings(options)
        ),
        segmentations,
    )
    trials = list(product(range(len(segmentations)), options.temperature))

    def compute_error(trial: tuple[int, float]) -> float:
        shared = add_chains(parameters, [chains[trial[0]]] * competency_count)
        return _compute_mean_squared_error(shared._replace(temperature=trial[1]), history, options)

    segmentation, temperature = trials[int(np.argmin(map_in_threads(compute_error, trials)))]
    return segmentations[segmentation], chains[segmentation], temperature


def _fit_aggregation(parameters: Parameters, history: History, options: Options) -> Parameters:
    if options.aggregation == "linear":
        competency_count = len(parameters.loadings)
        contributions = [
            _predict_ratings(parameters._replace(loadings=unit), history, options)
            for unit in np.eye(competency_count)
        ]
        terms = np.column_stack([np.ones(len(history)), *contributions])
        residuals = history.tasks.rating - terms[:, 1:].sum(axis=1)
        hessian = terms.T @ terms + _LOADING_RIDGE * np.eye(competency_count + 1)
        change = np.linalg.solve(hessian, terms.T @ residuals)
        parameters = parameters._replace(intercept=float(change[0]), loadings=1 + change[1:])
    noise = max(_compute_mean_squared_error(parameters, history, options), _MIN_NOISE)
    return parameters._replace(conservative=options.conservative, noise=noise)


def _search_competency_counts(
    history: History, options: Options, progress: Progress
) -> list[float]:
    """Return the held-out rank correlation of each competency count, at the first shape (C.4)."""
    fold = _assign_folds(history, options)[history.worker]
    first_shape = {
        name: options.get_candidates(name)[:1] for name in ("states", "transition", "emission")
    }
    trial_options = options.model_copy(update=first_shape)
    predicted = np.empty((len(options.competencies), len(history)))
    trials = list(product(enumerate(options.competencies), np.unique(fold)))
    for trial_index, ((i, competency_count), test_fold) in enumerate(trials):
        progress(f"trying {competency_count} competencies", trial_index / len(trials))
        model = _fit_with_competency_count(
            history.filter_rows(fold != test_fold),
            trial_options,
            competency_count,
            lambda stage, share: None,
        )
        is_test = fold == test_fold
        predicted[i, is_test] = _predict_ratings(
            model.parameters, history.filter_rows(is_test), options
        )
    ratings = history.tasks.rating
    return [
        float(stats.spearmanr(trial_predictions, ratings).statistic)
        if np.ptp(trial_predictions) * np.ptp(ratings)
        else 0.0
        for trial_predictions in predicted
    ]


def _predict_ratings(parameters: Parameters, history: History, options: Options) -> Floats:
    model = Model("hmm", Scale(0, 1), parameters, text_is_description=options.text_is_description)
    return model.predict(history.tasks, history.worker_start)[:, 0]


def _compute_mean_squared_error(
    parameters: Parameters, history: History, options: Options
) -> float:
    return float(
        np.mean((_predict_ratings(parameters, history, options) - history.tasks.rating) ** 2)
    )


def _assign_folds(history: History, options: Options) -> Ints:
    worker_count = len(history.worker_ids)
    if worker_count < options.folds:
        raise RenownError(
            f"a search in {options.folds} folds needs at least {options.folds} workers, not "
            f"{worker_count}"
        )
    return np.random.default_rng(options.seed).permutation(worker_count) % options.folds


def _build_optimizer_settings(options: Options) -> OptimizerSettings:
    return OptimizerSettings(options.seed, options.restarts, options.iterations)


def _list_candidate_shapes(options: Options) -> list[ChainShape]:
    transitions = map(TRANSITIONS.index, options.get_candidates("transition"))
    emissions = map(EMISSIONS.index, options.get_candidates("emission"))
    return [
        ChainShape(*fields)
        for fields in product(options.get_candidates("states"), transitions, emissions)
    ]


def _format_shape(shape: ChainShape) -> str:
    return f"{shape.states} states, {TRANSITIONS[shape.transition]}, {EMISSIONS[shape.emission]}"


def _scale_progress(progress: Progress, first: float, last: float) -> Progress:
    return lambda stage, fraction: progress(stage, first + (last - first) * fraction)
