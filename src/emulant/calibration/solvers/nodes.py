"""A quadrature over the scales and shapes of sampled error terms, fine where the posterior is.

The emulator's weights at some draws, taken as normal, give each state a rough evidence.
The states are placed by a blend of its powers, and by the best draws' own likelihood, which sees a
misfit to a curved model. They are weighted back to the prior.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, softmax

from emulant.arrays import Array
from emulant.calibration.solvers.projected import Projected
from emulant.calibration.solvers.statistics import Statistics
from emulant.priors import Joint, Prior
from emulant.sampling.mixture import Mixture, fit, folds
from emulant.sampling.weights import effective, resample, steepest

STATES, SCALES = 1024, 256
POWERS = {1.0: 0.5, 0.3: 0.12, 0.03: 0.06, 0.0: 0.06}  # The share of states for each power.
ROUNDS, TRIALS = 20, 512
ENOUGH, TOO_FEW = 600, 100  # Effective states, at which a search ends and below which it fails.


class States(NamedTuple):
    """The error terms' `values` (STATES, q), their `log_weights`, and their rough log evidence."""

    values: Array
    log_weights: Array
    evidence: Array


def on_grid(statistics: Statistics, weights: Array, variances: Array) -> States:
    """Choose among all the shapes and scales of one term."""
    (term,) = statistics.terms
    scales, masses = scale_grid(term.scale)
    spread = signal(statistics, weights)
    evidence = _grid_evidence(statistics, weights.mean(0)[None], spread, variances, scales)
    direct = _grid_evidence(statistics, weights, spread[:0], variances, scales)
    log_prior = np.log(masses / len(evidence)) + 0 * evidence
    chosen, log_weights = _placed(log_prior.ravel(), evidence.ravel(), direct.ravel())
    shapes, steps = np.divmod(chosen, len(scales))
    within = np.arange(1, STATES + 1) * 2**0.5 % 1
    step = (scales[-1] / scales[0]) ** (1 / (SCALES - 1))
    values = term.values(scales[steps] * step ** (within - 0.5), shapes, within)
    return States(values, log_weights, evidence.ravel()[chosen])


def by_search(statistics: Statistics, weights: Array, variances: Array) -> States | None:
    """Find the states of several terms by adaptive importance sampling, or else return None."""
    misfits = statistics.data[: statistics.count] - weights @ statistics.loadings
    spread, nearest = signal(statistics, weights), weights[np.vecdot(misfits, misfits).argmin()]
    judges = [
        _normal(statistics, weights.mean(0), spread, variances),
        _normal(statistics, nearest, spread[:0], variances),
    ]
    priors = [prior for term in statistics.terms for prior in term.priors.values()]
    prior, rng, count = Joint(priors), np.random.default_rng(0), len(priors)
    proposals, z, logs = [Mixture.standard(count, 100)], np.empty((0, count)), np.empty((2, 0))
    for _ in range(ROUNDS):
        z = np.vstack([z, proposals[-1].draw(TRIALS, rng)])
        values = prior.values(z)
        logs = np.hstack([logs, [judge(values[-TRIALS:]) for judge in judges]])
        proposed = logsumexp([proposal.logpdf(z) for proposal in proposals], axis=0)
        log_prior = prior.score_logpdf(z, values) - proposed - np.log(TRIALS)
        found = [effective(log_prior + each) for each in logs]
        if found[0] > ENOUGH and found[1] > TOO_FEW:
            break
        aim = logs[int(found[0] / ENOUGH > found[1] / TOO_FEW)]
        power = steepest(aim, 40 * count, base=log_prior)
        proposals.append(fit(folds(z[resample(log_prior + power * aim, rng)]), most=8))
    if found[0] < TOO_FEW:
        return None
    chosen, log_weights = _placed(log_prior, *logs)
    return States(values[chosen], log_weights, logs[0, chosen])


def scale_grid(scale: float | Prior) -> tuple[Array, Array]:
    """Return a geometric grid of scales, and the prior's mass around each."""
    if not isinstance(scale, Prior):
        return np.array([scale]), np.ones(1)
    low, high = scale.quantile([1e-7, 1 - 1e-7])
    edges = np.geomspace(max(low, 1e-12 * high), high, SCALES + 1)
    masses = np.diff(np.r_[0, scale.cdf(edges[1:])])
    return np.sqrt(edges[1:] * edges[:-1]), np.maximum(masses, 1e-300)


def over_scales(field: Array, scales: Array, residuals: Array) -> Array:
    """Return log N(r; 0, I + s² K), less its constant, with shape (scales, residuals)."""
    values, axes = np.linalg.eigh(field)
    variance = 1 + np.outer(scales**2, values.clip(0))
    squares = (1 / variance) @ ((residuals @ axes) ** 2).T
    return np.asarray(-0.5 * (squares + np.log(variance).sum(1)[:, None]))


def signal(statistics: Statistics, weights: Array) -> Array:
    """Return a factor of the covariance that the parameters give the moved sums."""
    return np.asarray((weights - weights.mean(0)) @ statistics.loadings / np.sqrt(len(weights)))


def whitening(statistics: Statistics, factor: Array, variances: Array) -> Array:
    """Return the (m, m) map that whitens the fixed noise, the blocks and a factor together."""
    k, result = statistics.count, np.eye(len(statistics.data))
    root = np.linalg.cholesky(_covariance(statistics, factor, variances))
    result[:k, :k] = solve_triangular(root, np.eye(k), lower=True)
    return result


def _covariance(statistics: Statistics, factor: Array, variances: Array) -> Array:
    unit = np.eye(statistics.count)
    total = unit + factor.T @ factor + np.tensordot(variances, statistics.blocks, 1)
    return np.asarray(total * (1 + 1e-12 * unit))


def _normal(
    statistics: Statistics, weights: Array, factor: Array, variances: Array
) -> Callable[[Array], Array]:
    """Return the log likelihood of the error terms, for a normal about one row of weights."""
    block = _covariance(statistics, factor, variances) - np.eye(statistics.count)
    likelihood = Projected(replace(statistics, blocks=block[None], power=1))
    return partial(likelihood, np.tile(weights, (TRIALS, 1)), np.ones((TRIALS, 1)))


def _grid_evidence(
    statistics: Statistics, weights: Array, factor: Array, variances: Array, scales: Array
) -> Array:
    """Return the log likelihood (shapes, scales), at the best normal about a row of `weights`."""
    white = whitening(statistics, factor, variances)
    residuals = np.tile(statistics.data, (len(weights), 1))
    residuals[:, : statistics.count] -= weights @ statistics.loadings
    residuals, shapes = residuals @ white.T, range(math.prod(statistics.terms[0].counts))
    fields = (white @ statistics.shape(0, shape) @ white.T for shape in shapes)
    return np.array([over_scales(field, scales, residuals).max(1) for field in fields])


def _placed(log_prior: Array, evidence: Array, direct: Array) -> tuple[Array, Array]:
    """Return a stratified choice of candidates, and the log weights that lead back to the prior."""
    blend = (1 - sum(POWERS.values())) * softmax(log_prior + direct)
    for power, share in POWERS.items():
        blend += share * softmax(log_prior + power * evidence)
    strata = (np.arange(STATES) + np.arange(1, STATES + 1) * (5**0.5 - 1) / 2 % 1) / STATES
    chosen = np.searchsorted(np.cumsum(blend), strata * blend.sum())
    return chosen, log_prior[chosen] - np.log(blend[chosen])
