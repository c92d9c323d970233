"""A likelihood whose sampled error terms cost almost nothing: their states are tabulated once."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from emulant.arrays import Array
from emulant.calibration.solvers.nodes import (
    STATES,
    States,
    by_search,
    on_grid,
    signal,
    whitening,
)
from emulant.calibration.solvers.projected import WIDER, Projected, bordered_root
from emulant.calibration.solvers.statistics import Statistics
from emulant.priors import Uniform

MAX_SUMS, KEPT_SUMS = 64, 32
WHOLE_SUMS = 200  # The most for which a table of all the sums fits in memory.
FEWEST_STATES = 10
ROUGHEST = 0.3  # The most scatter in the log likelihood that leaving sums unmoved may cause.
UNLIKELY = 0.05  # The least share of the uniform number, against a likely state's.


def tabulate(likelihood: Projected, weights: Array, variances: Array, most: int) -> Projected:
    """Return a likelihood as a table, given the emulator's moments at some draws.

    It stays as it is if it has no sampled term, or if no table does them justice. Beyond the
    `most` sums, only some are moved.
    """
    statistics, typical = likelihood.statistics, np.median(variances, axis=0)
    if not statistics.terms:
        return likelihood
    folded = typical * (statistics.count > most)
    if statistics.count > most:
        statistics = _compressed(statistics, weights, folded)
    place = on_grid if len(statistics.terms) == 1 else by_search
    states = place(statistics, weights, typical - folded)
    if states is None:
        return likelihood
    return Tabulated(statistics, states, signal(statistics, weights), typical, folded)


class Conditioned(Projected):
    """The likelihood at a list of the error terms' `values`, of which the nuisance picks a row.

    At each, the sums that the parameters move are conditioned on the others once and for all.
    """

    def __init__(self, statistics: Statistics, values: Array) -> None:
        super().__init__(statistics)
        tables = [self._condition(some) for some in np.array_split(values, -(-len(values) // 8))]
        self._data, self._covariance, self._rest = map(np.concatenate, zip(*tables, strict=True))
        self._size, self._values = statistics.count, values

    def typical_relief(self, nuisance: Array) -> Array:
        return np.asarray(self._reliefs[self._state(nuisance)])

    def noise(self, nuisance: Array) -> tuple[Array, Array, Array]:
        state = self._state(nuisance)
        return self._data[state], self._covariance[state], self._rest[state].T

    def _state(self, nuisance: Array) -> Array:
        return nuisance[:, 0]

    def _at(self, variances: Array) -> Array:
        """Return the moved sums' covariance in each state, with the blocks at these variances."""
        return np.asarray(self._covariance + np.tensordot(variances, self._blocks, 1))

    @cached_property
    def _reliefs(self) -> Array:
        both = (self._at(by * self.statistics.typical) for by in (1, WIDER))
        return self._relief(*(np.linalg.slogdet(each)[1] + self._rest[:, 1] for each in both))

    def _condition(self, values: Array) -> tuple[Array, Array, Array]:
        """Return the moved sums and their covariance given the others, and those others' terms."""
        data, covariance, _ = super().noise(values)
        others = self._size - self.statistics.count
        root, white = bordered_root(covariance[:, ::-1, ::-1], data[:, ::-1])
        moved, diagonal = root[:, others:, others:][:, ::-1], np.einsum("nii->ni", root)
        rest = np.stack([white**2, 2 * np.log(diagonal)], axis=1)[..., :others].sum(-1)
        return np.vecdot(moved, white[:, None, others:]), moved @ moved.mT, rest


class Tabulated(Conditioned):
    """The likelihood of a group in which one uniform number picks among the error terms' states.

    The states are in order of how well they let the sums see the parameters' `signal` at `typical`
    variances, and have shares by their support, so that the sampler meets a gentle slope. The
    unlikely ones are squeezed in at the ends. The statistics's noise holds the blocks at the
    variances `folded`.
    """

    def __init__(
        self, statistics: Statistics, states: States, signal: Array, typical: Array, folded: Array
    ) -> None:
        super().__init__(statistics, states.values)
        self.priors = {f"{statistics.terms[0].name}_state": Uniform(0, 1)}
        self._covariance -= np.tensordot(folded, statistics.blocks, 1)
        blur = -np.tensordot(np.linalg.inv(self._at(typical)), signal.T @ signal, 2)
        support = states.log_weights + states.evidence
        shares = np.exp(np.clip(support - np.quantile(support, 0.9), np.log(UNLIKELY), 0))
        unlikely = support < support.max() - 2
        self._order = np.lexsort([blur, unlikely * np.sign(blur - np.median(blur[~unlikely]))])
        self._edges = np.cumsum(shares[self._order])[:-1] / shares.sum()
        self._weight = states.log_weights - np.log(STATES * shares / shares.sum())
        self._rest[:, 1] -= 2 * self._weight

    def visited(self, nuisance: Array) -> float:
        """Return the effective number of states that some draws are in."""
        counts = np.bincount(self._state(nuisance))
        return float(counts.sum() ** 2 / (counts @ counts))

    def natural(self, nuisance: Array) -> tuple[Array, Array]:
        state = self._state(nuisance)
        return self._values[state], self._weight[state]

    def _state(self, nuisance: Array) -> Array:
        return np.asarray(self._order[self._edges.searchsorted(nuisance[:, 0])])


def _compressed(statistics: Statistics, weights: Array, variances: Array) -> Statistics:
    """Let the parameters move only the sums with most signal. The others keep typical moments.

    The blocks at their typical `variances` become part of the white noise.
    """
    k, spread = statistics.count, signal(statistics, weights)
    turn = whitening(statistics, spread[:0], variances)
    constant = statistics.constant + float(np.log(np.diag(turn)).sum())
    white = spread @ turn[:k, :k].T
    turn[:k, :k] = np.linalg.eigh(white.T @ white)[1].T[::-1] @ turn[:k, :k]
    loadings, data = statistics.loadings @ turn[:k, :k].T, turn @ statistics.data
    data[KEPT_SUMS:k] -= weights.mean(0) @ loadings[:, KEPT_SUMS:]
    kept = turn[:KEPT_SUMS, :k]
    return replace(
        statistics,
        weights=turn @ statistics.weights,
        data=data,
        loadings=loadings[:, :KEPT_SUMS],
        blocks=kept @ statistics.blocks @ kept.T,
        constant=constant,
        _shapes={},
    )
