"""One competency's log-likelihood and its gradient (equations 20 to 24)."""

import math
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Floats, Ints, compute_offsets
from renown_models.compiled import kernel, template
from renown_models.kinds.hmm.chain import (
    condition_on_rating,
    fill_emission_table,
    fill_transition_matrix,
    predict_next_state,
)
from renown_models.kinds.hmm.emission import (
    COEFFICIENT_COUNT,
    IS_INNER,
    STATISTIC_COUNT,
    add_density_gradient,
    fill_rating_statistics,
)
from renown_models.kinds.hmm.parameters import BETA, EMISSION_SIZE, TRANSITION_SIZE, ChainShape
from renown_models.kinds.hmm.transition import add_transition_gradient


class Observations(NamedTuple):
    """The tasks relevant to one competency. Sequence s is rows `start[s]:start[s + 1]`.

    `x` holds the covariates before each task, and `z` those after it. Unless `has_covariates`, they
    are constant, and values derived from them are computed once per pass.
    """

    start: Ints
    worker: Ints
    rating: Floats
    relevance: Floats
    x: Floats
    z: Floats
    resolution: float
    has_covariates: bool

    def where(self, mask: Flags) -> Observations:
        """Return the rows at which `mask` is true."""
        return self._take_rows(np.flatnonzero(mask), self._get_sequence_indices())

    def with_relevance(self, relevance: Floats) -> Observations:
        """Return the rows with positive `relevance`, weighted by it."""
        return self._replace(relevance=relevance).where(relevance > 0)

    def split_by_label(self, labels: Ints) -> Observations:
        """Return the same tasks, with one sequence per worker and value of `labels`."""
        sequence = self._get_sequence_indices() * (labels.max() + 1) + labels
        return self._take_rows(sequence.argsort(kind="stable"), sequence)

    def _get_sequence_indices(self) -> Ints:
        return np.arange(len(self.start) - 1).repeat(np.diff(self.start))

    def _take_rows(self, rows: Ints, sequence: Ints) -> Observations:
        return self._replace(
            start=compute_offsets(np.unique(sequence[rows], return_counts=True)[1]),
            worker=self.worker[rows],
            rating=self.rating[rows],
            relevance=self.relevance[rows],
            x=self.x[rows],
            z=self.z[rows],
        )


class Chain(NamedTuple):
    """One competency's parameters, as views of one vector for the optimiser."""

    shape: ChainShape
    emissions: Floats
    moves: Floats
    vector: Floats

    @staticmethod
    def from_vector(shape: ChainShape, vector: Floats | None = None) -> Chain:
        """Return a chain of `shape` whose arrays are views of `vector`, by default zeros."""
        state_count = shape.states
        emission_size = state_count * EMISSION_SIZE
        vector = (
            np.zeros(emission_size + state_count * state_count * TRANSITION_SIZE)
            if vector is None
            else vector
        )
        emissions = vector[:emission_size].reshape(state_count, EMISSION_SIZE)
        return Chain(
            shape,
            emissions,
            vector[emission_size:].reshape(state_count, state_count, TRANSITION_SIZE),
            vector,
        )


class Trellis(NamedTuple):
    """The buffers of the forward pass, with a row for each task of one sequence."""

    statistics: Floats
    prior: Floats
    posterior: Floats
    likelihood_ratios: Floats
    matrices: Floats
    emission_coefficients: Floats

    @staticmethod
    def allocate(chain: Chain, observations: Observations) -> Trellis:
        """Allocate buffers for `chain` and the longest sequence of `observations`."""
        state_count, transition, emission = chain.shape
        row_count = np.diff(observations.start).max(initial=0) + 1
        prior, posterior, likelihood_ratios = np.empty((3, row_count, state_count))
        matrices = np.empty((row_count, state_count * state_count))
        emission_coefficients = np.empty(state_count * COEFFICIENT_COUNT)
        fill_emission_table(
            emission, chain.emissions, state_count, (0.0, 0.0), True, emission_coefficients
        )
        fill_transition_matrix(
            transition, chain.moves, state_count, np.eye(TRANSITION_SIZE)[0], matrices[0]
        )
        matrices[1:] = matrices[0]
        return Trellis(
            np.empty((row_count, STATISTIC_COUNT)),
            prior,
            posterior,
            likelihood_ratios,
            matrices,
            emission_coefficients,
        )


class _Adjoints(NamedTuple):
    """Derivatives of the log-likelihood with respect to the quantity that each field names.

    `statistics` and `matrix` accumulate until `_flush_adjoints` adds them to `gradient`.
    """

    prior: Floats
    posterior: Floats
    statistics: Floats
    matrix: Floats
    gradient: Chain


def compute_log_likelihood(chain: Chain, observations: Observations) -> tuple[float, Floats]:
    """Return the log-likelihood of `observations` under `chain`, and its gradient.

    Each rating's predictive log-density is weighted by its relevance.
    """
    state_count = chain.shape.states
    prior, posterior = np.zeros((2, state_count))
    statistics = np.zeros((state_count, STATISTIC_COUNT))
    matrix = np.zeros((state_count, state_count))
    adjoints = _Adjoints(prior, posterior, statistics, matrix, Chain.from_vector(chain.shape))
    total = _run_forward_backward(
        chain, observations, Trellis.allocate(chain, observations), adjoints
    )
    return total, adjoints.gradient.vector


@kernel
def _run_forward_backward(
    chain: Chain, observations: Observations, trellis: Trellis, adjoints: _Adjoints
) -> float:
    total = 0.0
    for sequence in range(len(observations.start) - 1):
        first, end = observations.start[sequence], observations.start[sequence + 1]
        total += run_forward_pass(chain, observations, first, end, trellis)
        for state in range(chain.shape.states):
            adjoints.prior[state] = 0.0
        for row in range(end - 1, first - 1, -1):
            _backpropagate_transition(trellis, row - first, observations.relevance[row], adjoints)
            _backpropagate_observation(trellis, row - first, observations.relevance[row], adjoints)
            if observations.has_covariates or (row == first and end == len(observations.rating)):
                _flush_adjoints(chain, observations, row, trellis.matrices[row - first], adjoints)
    return total


@kernel
def run_forward_pass(
    chain: Chain, observations: Observations, first: int, end: int, trellis: Trellis
) -> float:
    """Filter rows `first:end` of `observations` into `trellis`. Return their log-likelihood."""
    state_count, transition, emission = chain.shape
    total = 0.0
    for state in range(state_count):
        trellis.prior[0, state] = state == 0
    for t, row in enumerate(range(first, end)):
        statistics = trellis.statistics[t]
        belief = trellis.posterior[t]
        relevance = observations.relevance[row]
        fill_rating_statistics(
            observations.rating[row], observations.resolution, emission == BETA, statistics
        )
        if observations.has_covariates:
            x = observations.x[row, 0], observations.x[row, 1]
            fill_emission_table(
                emission,
                chain.emissions,
                state_count,
                x,
                statistics[IS_INNER] > 0,
                trellis.emission_coefficients,
            )
            if row + 1 < end:
                fill_transition_matrix(
                    transition, chain.moves, state_count, observations.z[row], trellis.matrices[t]
                )
        for state in range(state_count):
            belief[state] = trellis.prior[t, state]
        predicted = condition_on_rating(
            emission,
            trellis.emission_coefficients,
            statistics,
            relevance,
            belief,
            trellis.likelihood_ratios[t],
        )
        total += relevance * math.log(predicted)
        predict_next_state(trellis.matrices[t], relevance, belief, trellis.prior[t + 1])
    return total


@template
def _backpropagate_transition(
    trellis: Trellis, t: int, relevance: float, adjoints: _Adjoints
) -> None:
    state_count = len(adjoints.prior)
    for source in range(state_count):
        downstream = 0.0
        transition_mass = relevance * trellis.posterior[t, source]
        for target in range(state_count):
            downstream += (
                trellis.matrices[t, source * state_count + target] * adjoints.prior[target]
            )
            adjoints.matrix[source, target] += transition_mass * adjoints.prior[target]
        adjoints.posterior[source] = (1.0 - relevance) * adjoints.prior[
            source
        ] + relevance * downstream


@template
def _backpropagate_observation(
    trellis: Trellis, t: int, relevance: float, adjoints: _Adjoints
) -> None:
    mean = 0.0
    for state in range(len(adjoints.prior)):
        mean += (
            adjoints.posterior[state]
            * trellis.prior[t, state]
            * trellis.likelihood_ratios[t, state]
        )
    for state in range(len(adjoints.prior)):
        probability = trellis.prior[t, state]
        gain = (
            relevance
            * (1.0 + adjoints.posterior[state] - mean)
            * trellis.likelihood_ratios[t, state]
        )
        # An unreachable state has zero probability for all parameters; its derivative may overflow.
        adjoints.prior[state] = (
            (1.0 - relevance) * adjoints.posterior[state] + gain if probability else 0.0
        )
        for statistic in range(STATISTIC_COUNT):
            adjoints.statistics[state, statistic] += (
                gain * probability * trellis.statistics[t, statistic]
            )


@kernel
def _flush_adjoints(
    chain: Chain, observations: Observations, row: int, matrix: Floats, adjoints: _Adjoints
) -> None:
    state_count, transition, emission = chain.shape
    x = observations.x[row, 0], observations.x[row, 1]
    z = observations.z[row]
    gradient = adjoints.gradient
    for state in range(state_count):
        statistic_sums = adjoints.statistics[state]
        d_probabilities = adjoints.matrix[state]
        add_density_gradient(
            emission, chain.emissions[state], x, statistic_sums, gradient.emissions[state]
        )
        probabilities = matrix[state * state_count : (state + 1) * state_count]
        transition_gradient = gradient.moves[state]
        add_transition_gradient(
            transition,
            chain.moves[state],
            state,
            z,
            probabilities,
            d_probabilities,
            transition_gradient,
        )
        for statistic in range(STATISTIC_COUNT):
            statistic_sums[statistic] = 0.0
        for target in range(state_count):
            d_probabilities[target] = 0.0
