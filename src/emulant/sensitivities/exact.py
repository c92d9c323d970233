"""Indices as sums of one-dimensional integrals, for the Gaussian and ANOVA kernels.

Those kernels, the warps and the amplitude all factor over the parameters. So the mean is a sum of
products Σ_r c_r Π_i φ_ri(θ_i), with one term for each run and one for each term of the trend.
"""

import itertools
import math
from functools import reduce

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from emulant.arrays import Array
from emulant.gp.base import Process
from emulant.gp.local import LocalVariance
from emulant.gp.process import GaussianProcess
from emulant.sensitivities.anova import Anova, shares
from emulant.sensitivities.factors import Factors
from emulant.sensitivities.views import Components

NODES = 96
NODES_PER_HARMONIC = 6  # The square of an ANOVA term needs three, and the error's estimate halves.
MAX_WORK = 4e8
BREAK_EVEN = 2e4  # Beyond this work times the tolerance, sampling gets there sooner.


def integrate(
    components: Components, factors: Factors, tolerance: float, maps: bool
) -> Anova | None:
    """Return None where this does not apply. The error is the change from half as many nodes.

    Rounding shows in that change too, and can swamp a cell that varies far less than the others.
    """
    output = components.view.output
    processes = [p for block in output.model.blocks if (p := _gaussian(block.process))]
    terms = sum(len(process.sites.inputs) for process in processes)
    gaussian = 0 < len(processes) == len(output.model.blocks)
    work = (terms * (len(factors.names) + 3)) ** 2
    plain = output.linear and components.view.settings is None and not factors.blocks
    if not (plain and gaussian) or work > min(MAX_WORK, BREAK_EVEN / tolerance):
        return None
    stacked = block_diag(*(np.vstack([p.alpha, p.site_trend.T @ p.alpha]) for p in processes))
    weights = stacked @ (output.model.mixing @ components.projection)
    harmonics = max((p.hyper.anova.harmonics for p in processes if p.hyper.anova), default=0)
    count = max(NODES, NODES_PER_HARMONIC * harmonics)
    fine, coarse = (
        _anova(weights, components.sizes, *_moments(processes, factors, nodes))
        for nodes in (count, count // 2)
    )
    if maps:
        first, second = (components.by_cell(each.matrices)[1] for each in (fine, coarse))
        if (abs(first - second) > tolerance).any():
            return None
    return fine._replace(errors=abs(fine.indices - coarse.indices))


def _gaussian(process: Process) -> GaussianProcess | None:
    """Return the exact process that gives the mean, if there is one and its kernel factorises."""
    if isinstance(process, LocalVariance):
        return _gaussian(process.process)
    if isinstance(process, GaussianProcess) and process.hyper.kernel == "gaussian":
        return process
    return None


def _moments(
    processes: list[GaussianProcess], factors: Factors, nodes: int
) -> tuple[Array, list[Array], list[Array]]:
    """Return the terms' parts in fixed parameters, and their means and covariances by factor."""
    space, means, covariances = factors.space, [], []
    for i, name in enumerate(space.names):
        own = np.array(space.unit_names) == name
        probabilities, weights = factors.quadrature(i, nodes)
        inputs = np.tile([float(p.smallest) for p in space.parameters], (len(weights), 1))
        inputs[:, i] = factors.marginals[i].quantile(probabilities)
        values = np.hstack([_terms(p, space.scale(inputs), own) for p in processes])
        means.append(weights @ values)
        values = (values - means[-1]) * np.sqrt(weights)[:, None]
        covariances.append(values.T @ values)
    grouped = [np.flatnonzero(members) for members in factors.members]
    return (
        np.prod(np.array(means)[~factors.members.any(0)], axis=0),
        [np.prod([means[i] for i in group], axis=0) for group in grouped],
        [_joint([means[i] for i in g], [covariances[i] for i in g]) for g in grouped],
    )


def _terms(process: GaussianProcess, unit: Array, own: Array) -> Array:
    """Return φ (n, terms) for the parameter that has the columns `own` of the unit box."""
    hyper = process.hyper
    nodes, runs = hyper.features(unit), hyper.features(process.sites.inputs)
    coordinates = np.repeat(own, runs.points.shape[1] // len(own))
    squared = cdist(nodes.points[:, coordinates], runs.points[:, coordinates], "sqeuclidean")
    kernel = np.exp((nodes.warped[:, own] @ hyper.tilt[own])[:, None] - np.minimum(squared / 2, 50))
    return np.hstack([kernel, np.where(np.r_[own[0], own, own], nodes.trend, 1)])


def _joint(means: list[Array], covariances: list[Array]) -> Array:
    """Return the covariance of a product of independent vectors, with no cancellation."""
    mean, covariance = means[0], covariances[0]
    for m, c in zip(means[1:], covariances[1:], strict=True):
        mean, covariance = mean * m, covariance * (c + np.outer(m, m)) + np.outer(mean, mean) * c
    return covariance


def _anova(
    weights: Array,
    sizes: Array,
    fixed: Array,
    means: list[Array],
    covariances: list[Array],
) -> Anova:
    count, weights = len(means), weights * fixed[:, None]
    squares = [c + np.outer(m, m) for m, c in zip(means, covariances, strict=True)]

    def without(*left_out: int) -> Array:
        others = (mean[:, None] for i, mean in enumerate(means) if i not in left_out)
        return np.asarray(weights * math.prod(others))

    def form(matrix: Array, vectors: Array) -> Array:
        return np.asarray(vectors.T @ matrix @ vectors)

    matrices = np.array(
        [form(_joint(means, covariances), weights)]
        + [form(c, without(i)) for i, c in enumerate(covariances)]
        + [
            form(reduce(np.multiply, squares[:i] + squares[i + 1 :], c), weights)
            for i, c in enumerate(covariances)
        ]
    )
    second = np.zeros((count, count))
    for i, j in itertools.combinations(range(count), 2):
        second[i, j] = form(covariances[i] * covariances[j], without(i, j)).diagonal() @ sizes
    parts = matrices.diagonal(0, 1, 2) @ sizes
    indices = shares(parts, second + second.T)
    return Anova(parts[0], indices, 0 * indices, matrices, "exact")
