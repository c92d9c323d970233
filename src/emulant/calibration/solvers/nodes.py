"""Place quadrature nodes over the error terms' hyperparameters φ, densely where they matter.

Where they matter depends on the parameters θ, which are not yet known. So four stand-ins for the
posterior of φ are used:

- LINEARISED: θ is integrated out, with the surrogate's weights linear in it about the best fit.
- RELAXED: the weights are taken as normal and integrated out, which needs no fit to be good.
- JOINT_FIT: θ is the best fit to all streams.
- OWN_FITS: θ is the best of the fits to this group alone.

Adaptive multiple importance sampling (AMIS) draws candidates from them. The nodes are a stratified
choice among the candidates, and their weights lead back to the prior, so a poor stand-in costs
precision only.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from emulant.arrays import Array
from emulant.calibration.model import State
from emulant.calibration.solvers.projected import (
    BATCH,
    Correction,
    Projected,
    bordered_root,
    log_determinant,
)
from emulant.calibration.solvers.statistics import Statistics
from emulant.priors import Joint
from emulant.sampling.fitting import fit, folds
from emulant.sampling.mixture import Mixture
from emulant.sampling.weights import effective, resample, steepest

TRIALS = 256  # The candidates in a round of AMIS.
ROUNDS, MORE_ROUNDS = 16, 24  # The most rounds for one stream, and for each joined to it.
LINEARISED, RELAXED, JOINT_FIT, OWN_FITS = range(4)
NEEDS = np.array([1.0, 0.3, 0.15, 0.15])  # Each one's effective candidates, against the first's.
BEST_FITS = 32  # Under a misfit, the parameters' posterior is broad, and φ differs across it.
SHARES = {  # Of the nodes, for each (stand-in, power). The low powers cover the tails.
    (LINEARISED, 1.0): 0.34,
    (RELAXED, 1.0): 0.2,
    (JOINT_FIT, 1.0): 0.11,
    (OWN_FITS, 1.0): 0.11,
    (RELAXED, 0.3): 0.12,
    (RELAXED, 0.03): 0.06,
}
TRUST = 0.75  # The weight of LINEARISED beside RELAXED, in a guess at each node's probability.
GOLDEN = (5**0.5 - 1) / 2


class Forecast(NamedTuple):
    """A group's `weights` at draws of θ, the best fit first, and its typical `variances`.

    `linearised` holds the weights at those draws as their slopes at the best fit would have them.
    """

    weights: Array
    linearised: Array
    variances: Array

    @classmethod
    def of(cls, state: State) -> "Forecast":
        """Return the forecast from a group's state at some draws, where no slopes are known."""
        weights, variances, _ = state.usable()
        return cls(weights, weights, np.median(variances, axis=0))


class Nodes(NamedTuple):
    """Hyperparameters `values` (K, q), and the statistics' distribution at each.

    The k statistics that the parameters move are conditioned on the others once and for all. That
    leaves their `data` (K, k) and `covariance` (K, k, k), and the others' terms in `rest` (K, 2).
    """

    values: Array
    data: Array
    covariance: Array
    rest: Array

    @classmethod
    def at(cls, statistics: Statistics, values: Array) -> "Nodes":
        solver, size = Projected(statistics), len(statistics.data)
        others, parts = size - statistics.moved, []
        for some in np.array_split(values, min(1 + len(values) * size**2 // BATCH, len(values))):
            data, covariance, _ = solver.errors(some)
            root, white = bordered_root(covariance[:, ::-1, ::-1], data[:, None, ::-1])
            moved = root[:, others:, others:][:, ::-1]
            distance = np.sum(white[:, 0, :others] ** 2, axis=1)
            rest = np.column_stack([distance, log_determinant(root[:, :others, :others])])
            parts.append(cls(some, np.vecdot(moved, white[..., others:]), moved @ moved.mT, rest))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: list["Nodes"]) -> "Nodes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "Nodes":
        return Nodes(*(column[rows] for column in self))

    def log_likelihood(self, means: Array, covariance: Array) -> Array:
        """Return log densities (K, j), less a constant, about j means with one more covariance."""
        root, white = bordered_root(self.covariance + covariance, self.data[:, None] - means)
        shared = log_determinant(root) + self.rest.sum(1)
        return np.asarray(-0.5 * (np.vecdot(white, white) + shared[:, None]))


class Rule(NamedTuple):
    """A quadrature rule for the prior: `nodes` and their `log_weights`.

    `evidence` is a rough log likelihood of each node, less a constant.
    """

    nodes: Nodes
    log_weights: Array
    evidence: Array


def quadrature_rule(
    statistics: Statistics,
    forecast: Forecast,
    count: int,
    effective_count: float,
    correction: Correction | None = None,
) -> Rule:
    """Return a rule of at most `count` nodes, from candidates that are worth `effective_count`."""
    solver = Projected(statistics, correction)
    prior, rng = Joint(solver.priors), np.random.default_rng(0)
    dimensions, stand_ins = len(prior.priors), _StandIns(solver, forecast)
    streams = _columns_by_stream(statistics)
    normal = [Mixture.standard(len(columns), dof=1e6) for columns in streams]
    proposals, most_rounds = [_Proposal(streams, normal)], ROUNDS + MORE_ROUNDS * (len(streams) - 1)
    scores, rounds = _stratified(2 * TRIALS, dimensions, rng), list[Nodes]()
    logs, proposed = np.empty((len(NEEDS), 0)), np.empty(0)
    while True:
        rounds.append(Nodes.at(statistics, prior.values(scores[logs.shape[1] :])))
        logs = np.hstack([logs, stand_ins(rounds[-1])])
        candidates = Nodes.joined(rounds)
        counts = np.array([[len(some.values)] for some in rounds])
        # Each candidate is weighted as a draw from all the proposals together.
        old, new = np.split(scores, [len(proposed)])
        earlier = np.logaddexp(proposed, proposals[-1].logpdf(old) + np.log(TRIALS))
        latest = logsumexp([each.logpdf(new) for each in proposals], axis=0, b=counts)
        proposed = np.concatenate([earlier, latest])
        log_weights = prior.score_logpdf(scores, candidates.values) - proposed
        found = np.array([effective(log_weights + each) for each in logs])
        lacking = np.maximum(1 - found / (NEEDS * effective_count), 0)
        if not lacking.any() or len(rounds) == most_rounds:
            break
        # Each stand-in that lacks candidates is tempered until enough of them teach the proposal.
        tempered = [
            each * steepest(each, 12 * max(map(len, streams)), base=log_weights) for each in logs
        ]
        target = (lacking * np.sqrt(NEEDS)) @ softmax(log_weights + np.array(tempered), axis=1)
        chosen = resample(np.log(np.maximum(target, 1e-300)), rng)
        taught = scores[chosen[:: 1 + len(chosen) // 768]]
        mixtures = [fit(folds(taught[:, columns]), most=4) for columns in streams]
        proposals.append(_Proposal(streams, mixtures))
        scores = np.vstack([scores, proposals[-1].draw(TRIALS, rng)])
    logs -= logsumexp(log_weights + logs, axis=1, keepdims=True)  # Each has the same total.
    evidence = logsumexp(logs[[LINEARISED, RELAXED]], axis=0, b=[[TRUST], [1 - TRUST]])
    rows, log_weights = _thinned(log_weights - logsumexp(log_weights), logs, count)
    return Rule(candidates.take(rows), log_weights, evidence[rows])


def signal(statistics: Statistics, weights: Array) -> Array:
    """Return a factor of the covariance that the parameters give the moved statistics."""
    return np.asarray((weights - weights.mean(0)) @ statistics.loadings / np.sqrt(len(weights)))


class _Proposal(NamedTuple):
    """A mixture for the `columns` of each stream. Joined streams' terms are nearly independent."""

    columns: list[Array]
    mixtures: list[Mixture]

    def logpdf(self, scores: Array) -> Array:
        pairs = zip(self.columns, self.mixtures, strict=True)
        return np.asarray(sum(mixture.logpdf(scores[:, own]) for own, mixture in pairs))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([mixture.draw(count, rng) for mixture in self.mixtures])


def _columns_by_stream(statistics: Statistics) -> list[Array]:
    owners = [term.name.removesuffix(term.kind) for term in statistics.terms for _ in term.priors]
    return [np.flatnonzero(np.equal(owners, owner)) for owner in dict.fromkeys(owners)]


class _StandIns:
    """The four log likelihoods of φ that stand in for its unknown marginal one."""

    def __init__(self, solver: Projected, forecast: Forecast) -> None:
        statistics, self._correction = solver.statistics, solver.correction
        weights, linearised, variances = forecast
        self._best = weights[:1], variances[None]
        jitter = 1 + 1e-12 * np.eye(statistics.moved)
        self._emulated = np.tensordot(variances, statistics.blocks, 1) * jitter

        def as_normal(draws: Array) -> tuple[Array, Array]:
            mean, spread = draws.mean(0) @ statistics.loadings, signal(statistics, draws)
            return mean[None], self._emulated + spread.T @ spread * jitter

        self._normals = as_normal(linearised), as_normal(weights)
        means = weights @ statistics.loadings
        misfits = np.linalg.norm(statistics.data[: statistics.moved] - means, axis=1)
        self._fits = means[np.r_[0, np.argsort(misfits)[:BEST_FITS]]]

    def __call__(self, nodes: Nodes) -> Array:
        integrated = [nodes.log_likelihood(*normal)[:, 0] for normal in self._normals]
        at_fits = nodes.log_likelihood(self._fits, self._emulated)
        logs = np.array([*integrated, at_fits[:, 0], at_fits.max(1)])
        if self._correction:
            weights, variances = (row.repeat(len(at_fits), 0) for row in self._best)
            logs += self._correction(weights, variances, nodes.values)
        return logs


def _stratified(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Return a Latin hypercube of standard normal scores, in order along its first column."""
    levels = ndtri((np.arange(count) + 0.5) / count)
    return np.column_stack([levels, *(rng.permutation(levels) for _ in range(dimensions - 1))])


def _thinned(log_weights: Array, logs: Array, count: int) -> tuple[Array, Array]:
    """Return a stratified choice of candidates, and the log weights that lead back to the prior."""
    blend = (1 - sum(SHARES.values())) * softmax(log_weights)
    for (stand_in, power), share in SHARES.items():
        blend += share * softmax(log_weights + power * logs[stand_in])
    strata = (np.arange(count) + np.arange(1, count + 1) * GOLDEN % 1) / count
    chosen = np.searchsorted(np.cumsum(blend), strata * blend.sum())
    rows, copies = np.unique(chosen, return_counts=True)
    return rows, log_weights[rows] + np.log(copies / (count * blend[rows]))
