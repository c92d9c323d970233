"""A calibration's likelihood of the model's parameters alone."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from emulant.arrays import Array, evenly
from emulant.calibration.problem import Problem
from emulant.calibration.solvers.nodes import Nodes
from emulant.calibration.solvers.projected import Projected
from emulant.calibration.solvers.quadrature import Conditioned

ERROR_DRAWS, SWEEPS = 32, 100


def integrated(problem: Problem, draws: Array) -> Problem:
    """Return the problem without its sampled error terms, given its draws under uniform priors."""
    found = problem.evaluate(draws)
    likelihoods = [Integrated(each, *state) if each.priors else each for _, each, state in found]
    return replace(problem, solvers=likelihoods)


class Integrated(Projected):
    """A group's likelihood with its sampled error terms integrated out, up to a constant.

    It is a weighted mean, over posterior draws φ of the `errors`, of L(θ, φ) / Z(φ). Dividing by
    the evidence Z(φ) takes out the posterior's preference for φ. The offsets are log(Z / weight).
    """

    def __init__(self, whole: Projected, weights: Array, variances: Array, errors: Array) -> None:
        super().__init__(replace(whole.statistics, terms=[]))
        # The tails rest on the rare draws that fit worst, so more are kept, at less weight.
        edges = np.linspace(0, 1, 1 + ERROR_DRAWS) ** 2.5
        ranks, shares = ((edges[1:] + edges[:-1]) / 2 * len(errors)).astype(int), np.diff(edges)
        chosen = np.argsort(whole.log_likelihood(weights, variances, errors))[ranks]
        nodes = Nodes.at(whole.statistics, errors[chosen])
        self._table, self._offsets = Conditioned(whole.statistics, nodes), -np.log(shares)
        logs = self._logs(evenly(weights), evenly(variances)) + self._offsets
        for _ in range(SWEEPS):  # Z(φ) is in proportion to the posterior mean of L(θ, φ) / L(θ).
            evidence = np.logaddexp.reduce(logs - _summed(logs - self._offsets)[:, None])
            self._offsets = evidence - shares @ evidence - np.log(shares)

    def log_likelihood(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        return _summed(self._logs(weights, variances))

    def gradient(self, weights: Array, variances: Array, nuisance: Array) -> tuple[Array, Array]:
        shares = softmax(self._logs(weights, variances), axis=1)
        d_weights, d_variances = (
            np.einsum("nm,nmp->np", shares, slopes.reshape(*shares.shape, slopes.shape[1]))
            for slopes in self._table.gradient(*_pairs(weights, variances))
        )
        return d_weights, d_variances

    def _logs(self, weights: Array, variances: Array) -> Array:
        logs = self._table.log_likelihood(*_pairs(weights, variances)).reshape(-1, ERROR_DRAWS)
        return np.asarray(logs - self._offsets)


def _pairs(weights: Array, variances: Array) -> tuple[Array, Array, Array]:
    states = np.tile(np.arange(ERROR_DRAWS), len(weights))[:, None]
    return weights.repeat(ERROR_DRAWS, 0), variances.repeat(ERROR_DRAWS, 0), states


def _summed(logs: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(logs, axis=1))
