"""Solvers for which sampled error terms cost almost nothing, because they are tabulated once.

The hyperparameters are discretised at the nodes of a quadrature rule. `Indexed` lets the sampler
draw a node's index, which adds one dimension for each group. `Summed` sums over the nodes, which
adds none, so that the cost grows only in proportion to the number of groups.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from emulant.arrays import Array
from emulant.calibration.algebra import log_sum
from emulant.calibration.model import State
from emulant.calibration.solvers.nodes import Forecast, Nodes, Rule, quadrature_rule, signal
from emulant.calibration.solvers.projected import Correction, Normals, Projected
from emulant.calibration.solvers.statistics import Statistics
from emulant.priors import Uniform
from emulant.sampling.weights import effective_size

NODES = 1024
KEPT = 32  # The statistics that stay moved, when there are too many to tabulate.
# A rule is too coarse if the posterior rests on fewer nodes, or on a tenth of them. With this many,
# the error of a hyperparameter's mean is under a fifth of its standard deviation.
FEWEST_NODES = 30
SHARE_LIMITS = (0.05, 20.0)  # Of a node's share of the sampled index, against a likely node's.


class Conditioned(Projected):
    """The likelihood at a list of nodes, of which the first column of `nuisance` picks one."""

    def __init__(
        self, statistics: Statistics, nodes: Nodes, correction: Correction | None = None
    ) -> None:
        super().__init__(statistics, correction)
        self.nodes, self.size = nodes, statistics.moved

    def errors(self, nuisance: Array) -> Normals:
        _, data, covariance, rest = self.nodes.take(self._node(nuisance))
        return Normals(data, covariance, rest.T)

    def resolves(self, hyperparameters: Array) -> bool:
        counts = np.unique(hyperparameters.sum(1), return_counts=True)[1]
        visited = effective_size(counts)
        return bool(visited > min(FEWEST_NODES, len(self.nodes.values) / 10))

    def _values(self, nuisance: Array) -> Array:
        return np.asarray(self.nodes.values[self._node(nuisance)])

    def _node(self, nuisance: Array) -> Array:
        return nuisance[:, 0]


class Indexed(Conditioned):
    """The likelihood in which one uniform number picks a node.

    Nodes are sorted by the Fisher information that they leave about the parameters, so that
    neighbouring numbers give similar posteriors. Each node's share of the number's range follows
    its likely probability, and unlikely ones are squeezed in at the ends. Their weights make up for
    the shares.
    """

    method = "quadrature"

    def __init__(self, exact: Projected, rule: Rule, weights: Array, typical: Array) -> None:
        support = rule.log_weights + rule.evidence
        support -= np.quantile(support, 0.9)  # That of a likely node is now zero.
        shares = np.exp(np.clip(support, *np.log(SHARE_LIMITS)))
        shares /= shares.sum()
        self._log_weights = rule.log_weights - np.log(shares)
        statistics = exact.statistics
        super().__init__(statistics, _weighted(rule.nodes, self._log_weights), exact.correction)
        self.priors = {f"{statistics.terms[0].name}_node": Uniform(0, 1)}

        spread = signal(statistics, weights)
        precision = np.linalg.inv(self.nodes.covariance + np.tensordot(typical, self._blocks, 1))
        information = np.tensordot(precision, spread.T @ spread, 2)
        unlikely = support < -2
        end = unlikely * np.sign(information - np.median(information[~unlikely]))
        self._order = np.lexsort([-information, -end])
        self._edges = np.cumsum(shares[self._order])[:-1]

    def hyperparameters(
        self, weights: Array, variances: Array, nuisance: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        node = self._node(nuisance)
        return self.rounded(self.nodes.values[node]), self._log_weights[node]

    def _node(self, nuisance: Array) -> Array:
        return np.asarray(self._order[self._edges.searchsorted(nuisance[:, 0])])


class Summed(Conditioned):
    """The likelihood summed over the nodes. A node is drawn for each point after the sampling."""

    method = "summed quadrature"

    def __init__(
        self, statistics: Statistics, rule: Rule, correction: Correction | None = None
    ) -> None:
        order = np.argsort(np.einsum("nii->n", rule.nodes.covariance))
        self._log_weights = rule.log_weights[order]
        nodes = _weighted(rule.nodes.take(order), self._log_weights)
        super().__init__(statistics, nodes, correction)
        self.priors = {}

    def log_likelihood(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        return log_sum(self.at_nodes(weights, variances).T)

    def gradient(self, weights: Array, variances: Array, nuisance: Array) -> tuple[Array, Array]:
        return super().gradient(weights, variances, self._median_node(weights, variances))

    def split(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        return super().split(weights, variances, self._median_node(weights, variances))

    def normal(self, weights: Array, variances: Array, nuisance: Array) -> Normals:
        return super().normal(weights, variances, self._median_node(weights, variances))

    def given(self, state: State, alone: Normals, root: Array, white: Array) -> Array:
        shift = np.vecdot(root, white[:, None]) - alone.residual
        change = root @ root.mT - alone.covariance
        return log_sum(self.at_nodes(state.weights, state.variances, shift, change).T)

    def hyperparameters(
        self, weights: Array, variances: Array, nuisance: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        logs = self.at_nodes(weights, variances)
        node = _drawn(logs, rng.random((len(logs), 1)))
        own = logs[np.arange(len(logs)), node] - self._log_weights[node]
        return self.rounded(self.nodes.values[node]), log_sum(logs.T) - own

    def at_nodes(
        self, weights: Array, variances: Array, shift: Array | int = 0, change: Array | int = 0
    ) -> Array:
        """Return the weighted log likelihood at each point and node, with shape (n, K).

        Conditioning on other groups may `shift` the residuals and `change` their covariance.
        """
        nodes, count, k = self.nodes, len(self.nodes.values), self.size
        residual = (shift - weights @ self.statistics.loadings)[:, None] + nodes.data
        covariance = (change + self._emulated(variances))[:, None] + nodes.covariance
        if k == 1:  # Scalars need no factorisation.
            total = residual[..., 0] ** 2 / covariance[..., 0, 0] + np.log(covariance[..., 0, 0])
        else:
            stacked = residual.reshape(len(weights) * count, k)
            normals = Normals(stacked, covariance.reshape(len(stacked), k, k), np.zeros((2, 1)))
            total = normals.split().sum(0).reshape(-1, count)
        total += nodes.rest.sum(1)
        if not self.correction:
            return np.asarray(self.statistics.constant - 0.5 * total)
        each = np.tile(np.arange(count), len(weights))[:, None]
        weights, variances = weights.repeat(count, 0), variances.repeat(count, 0)
        return self._completed(total.ravel(), weights, variances, each).reshape(-1, count)

    def _median_node(self, weights: Array, variances: Array) -> Array:
        return _drawn(self.at_nodes(weights, variances), 0.5)[:, None]


def _drawn(logs: Array, levels: Array | float) -> Array:
    """Return the node of each row at which its probabilities add up to a level."""
    below = np.exp(logs - logs.max(1, keepdims=True)).cumsum(1)
    return np.asarray(np.sum(below[:, :-1] < levels * below[:, -1:], axis=1))


def indexed(exact: Projected, forecast: Forecast, most: int) -> Indexed:
    """Return an `Indexed` solver, which is approximate if over `most` statistics are moved."""
    statistics, weights, typical = exact.statistics, forecast.weights, forecast.variances
    folded = typical * (statistics.moved > most)
    if statistics.moved > most:
        statistics = _compressed(statistics, weights, folded)
    # Candidates cost the cube of the number of statistics, so more are drawn where those are few.
    effective_count = 600 if len(statistics.data) <= 64 else 200
    unfolded, correction = forecast._replace(variances=typical - folded), exact.correction
    rule = quadrature_rule(statistics, unfolded, NODES, effective_count, correction)
    rule.nodes.covariance[:] -= np.tensordot(folded, statistics.blocks, 1)
    return Indexed(Projected(statistics, correction), rule, weights, typical)


def summed(exact: Projected, forecast: Forecast) -> Summed:
    """Return a `Summed` solver. Every node is factorised at every point, so they are few."""
    count = int(np.clip(64 // max(exact.statistics.moved, 1), 24, 64))
    rule = quadrature_rule(exact.statistics, forecast, count, 50, exact.correction)
    return Summed(exact.statistics, rule, exact.correction)


def _weighted(nodes: Nodes, log_weights: Array) -> Nodes:
    """Return nodes whose densities are multiplied by these weights."""
    return nodes._replace(rest=nodes.rest - 2 * np.outer(log_weights, [0, 1]))


def _compressed(statistics: Statistics, weights: Array, variances: Array) -> Statistics:
    """Let the parameters move only the statistics with most signal. The others keep their means.

    The blocks at their typical `variances` become part of the white noise.
    """
    k, turn = statistics.moved, np.eye(len(statistics.data))
    covariance = turn[:k, :k] + np.tensordot(variances, statistics.blocks, 1)
    root = np.linalg.cholesky(covariance * (1 + 1e-12 * np.eye(k)))
    whiten = solve_triangular(root, np.eye(k), lower=True)
    spread = signal(statistics, weights) @ whiten.T
    turn[:k, :k] = np.linalg.eigh(spread.T @ spread)[1].T[::-1] @ whiten
    loadings, data = statistics.loadings @ turn[:k, :k].T, turn @ statistics.data
    data[KEPT:k] -= weights.mean(0) @ loadings[:, KEPT:]
    return replace(
        statistics,
        matrix=turn @ statistics.matrix,
        data=data,
        loadings=loadings[:, :KEPT],
        blocks=turn[:KEPT, :k] @ statistics.blocks @ turn[:KEPT, :k].T,
        constant=statistics.constant - float(np.log(np.diag(root)).sum()),
        _covariances={},
    )
