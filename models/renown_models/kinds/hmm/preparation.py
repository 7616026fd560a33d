"""Construction of `hmm` parameters: covariate scaling, embedding tables and chains."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster import vq

from renown_models.arrays import Floats, Ints
from renown_models.history import History
from renown_models.kinds.hmm.likelihood import Chain
from renown_models.kinds.hmm.options import Options
from renown_models.kinds.hmm.parameters import (
    COVARIATES,
    EMISSION_SIZE,
    TRANSITION_SIZE,
    Parameters,
)
from renown_models.kinds.hmm.tables import build_observations, embed_tasks
from renown_models.names import NO_NAME
from renown_models.tasks import Tasks

# Scales raw covariates down so that the filter clamps none while their moments are measured.
_MEASUREMENT_SCALE = 2.0**-10
_MAX_CLUSTERED_TASKS = 20_000


def build_initial_parameters(history: History, options: Options) -> Parameters:
    """Return parameters with covariates standardized on `history`, and no vectors or chains."""
    ratings = history.tasks.rating
    empty_codes = np.empty(0, np.int64)
    empty_vectors = np.empty((0, 1))
    parameters = Parameters(
        tokens=empty_codes,
        token_vectors=empty_vectors,
        categories=empty_codes,
        category_vectors=empty_vectors,
        reads_text=False,
        temperature=1.0,
        market_mean=float(ratings.mean()),
        centre=np.zeros(len(COVARIATES)),
        inverse_spread=np.full(len(COVARIATES), _MEASUREMENT_SCALE * options.covariates),
        resolution=_estimate_resolution(ratings),
        shapes=np.empty((0, 3), np.int64),
        emissions=np.empty((0, 0, EMISSION_SIZE)),
        moves=np.empty((0, 0, 0, TRANSITION_SIZE)),
        largest_only=options.aggregation == "largest",
        intercept=0.0,
        loadings=np.empty(0),
        conservative=False,
        noise=0.0,
    )
    raw = build_observations(parameters, history)
    hourly_rates = raw.x[history.tasks.hourly_rate >= 0, 1]
    hiring_rates = raw.z[history.tasks.hiring_rate >= 0, -1]
    columns = [
        column / _MEASUREMENT_SCALE if len(column) else np.zeros(1)
        for column in (*raw.z.T[1:-1], hourly_rates, hiring_rates)
    ]
    std = np.array([column.std() for column in columns])
    return parameters._replace(
        centre=np.array([column.mean() for column in columns]),
        inverse_spread=np.divide(1, std, out=np.zeros_like(std), where=std > 1e-6),
    )


def add_embedding(
    parameters: Parameters, tasks: Tasks, method: str, codes: Ints, vectors: Floats, seed: int
) -> Parameters:
    """Return `parameters` with the embedding of `codes` as `vectors`.

    A category's vector is the mean vector of its `tasks`.
    """
    if not len(codes):
        return parameters
    empty = np.empty((0, vectors.shape[1]))
    if method == "categories":
        raw = parameters._replace(token_vectors=empty, categories=codes, category_vectors=vectors)
    else:
        raw = parameters._replace(tokens=codes, token_vectors=vectors, category_vectors=empty)
    raw = raw._replace(reads_text=method.startswith("text"))
    embedded, has_vector = embed_tasks(raw, tasks)
    axes, offsets = _fit_affine_map(
        embedded[has_vector] if has_vector.any() else vectors, method != "gmm", seed
    )
    has_vector &= tasks.category != NO_NAME
    categories, rows = np.unique(tasks.category[has_vector], return_inverse=True)
    sums = np.zeros((len(categories), vectors.shape[1]))
    np.add.at(sums, rows, embedded[has_vector])
    return raw._replace(
        token_vectors=raw.token_vectors @ axes + offsets,
        categories=categories,
        category_vectors=sums / np.bincount(rows)[:, None] @ axes + offsets,
    )


def _fit_affine_map(sample: Floats, rotate: bool, seed: int) -> tuple[Floats, Floats]:
    """Return an affine map that gives the coordinates of `sample` about unit deviation.

    The axes of a learnt embedding are arbitrary. With `rotate`, each axis points at a k-means
    centroid, so a task's largest coordinate is that of its nearest cluster.
    """
    axes = np.eye(sample.shape[1])
    offsets = np.zeros(sample.shape[1])
    if rotate:
        rng = np.random.default_rng(seed)
        sample = rng.permutation(sample)[:_MAX_CLUSTERED_TASKS]
        cluster_count = min(sample.shape[1], len(np.unique(sample.round(6), axis=0)))
        centroids = vq.kmeans2(sample, cluster_count, iter=30, minit="++", seed=rng)[0]
        axes = centroids.T
        offsets = -(centroids**2).sum(axis=1) / 2
    std = (sample @ axes + offsets).std(axis=1).mean() or 1.0
    return axes / std, offsets / std


def add_chains(parameters: Parameters, chains: Sequence[Chain]) -> Parameters:
    """Return `parameters` with one of `chains` per competency, padded to equal size."""
    max_state_count = max(chain.shape.states for chain in chains)
    emissions = np.zeros((len(chains), max_state_count, EMISSION_SIZE))
    moves = np.zeros((len(chains), max_state_count, max_state_count, TRANSITION_SIZE))
    for competency, chain in enumerate(chains):
        state_count = chain.shape.states
        emissions[competency, :state_count] = chain.emissions
        moves[competency, :state_count, :state_count] = chain.moves
    shapes = np.array([chain.shape for chain in chains], np.int64)
    loadings = np.ones(len(chains))
    return parameters._replace(shapes=shapes, emissions=emissions, moves=moves, loadings=loadings)


def _estimate_resolution(ratings: Floats) -> float:
    """Return the median step between the values that at least 1% of `ratings` have."""
    values, counts = np.unique(ratings.round(6), return_counts=True)
    gaps = np.diff(np.union1d(values[counts >= len(ratings) / 100], [0, 1]))
    return float(np.median(gaps)) if len(gaps) > 2 else 0.0
