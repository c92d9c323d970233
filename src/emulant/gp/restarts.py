"""Where to search again, when a fit has mistaken fast variation for noise.

Such a fit sits on a plateau of the likelihood, so no gradient leads off it. But its residuals give
it away: those of neighbouring runs agree, which noise does not.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.gp.distances import squared_distances
from emulant.gp.grids import MAX_LEVELS, value_counts
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.kernels import KERNELS
from emulant.gp.likelihood import Likelihood

MIN_NOISE_SHARE = 0.3  # Of the held-out variance. With less, little is put down to noise.
LEAST_NOISE = 1e-6  # Of a column's variance. Less is only the nugget's lower limit.
MIN_AGREEMENT = 3.0  # In standard errors. A false alarm only costs one more search.
PAIR_SITES, PAIR_INPUTS = 100, 12  # Fewer sites resolve no fast variation in two inputs at once.
SHORTEST_START = 0.03  # In one input, the spacing of the runs is far below any range that matters.
START_NUGGET = 0.03


def shorter_start(likelihood: Likelihood, thorough: bool) -> Hyperparameters | None:
    """Return a start with short ranges in the inputs along which the residuals agree, if any do.

    Neighbours are sought in all the inputs together and, if `thorough`, in each one and each pair.
    """
    hyper, inputs = likelihood.hyper, likelihood.sites.inputs
    noise = (
        np.mean(likelihood.nuggets) * likelihood.scales / likelihood.sites.means.var(0).clip(1e-300)
    )
    if likelihood.noise_shares.mean() < MIN_NOISE_SHARE or noise.max() < LEAST_NOISE:
        return None
    residuals = likelihood.alpha / np.sqrt(likelihood.precision.diagonal())[:, None]
    residuals /= np.sqrt((residuals**2).mean(0)).clip(1e-300)
    subsets = list(_subsets(inputs, thorough))
    agreements = [_agreement(inputs[:, subset], residuals) for subset in subsets]
    if not max(agreements, default=0) > MIN_AGREEMENT:
        return None
    subset = subsets[np.argmax(agreements)]
    spacing = len(inputs) ** (-1 / len(subset))
    ranges = hyper.ranges.copy()
    ranges[subset] = max(2 * spacing, SHORTEST_START) * KERNELS[hyper.kernel].relative_range
    return replace(hyper, ranges=ranges, nugget=START_NUGGET, tilt=0 * hyper.tilt)


def _subsets(inputs: Array, thorough: bool) -> Iterator[list[int]]:
    """Yield sets of the inputs that take many values."""
    columns = np.flatnonzero(value_counts(inputs) > MAX_LEVELS).tolist()
    if columns:
        yield columns
    if thorough and len(columns) > 1:
        yield from ([column] for column in columns)
    if thorough and len(inputs) >= PAIR_SITES and 2 < len(columns) <= PAIR_INPUTS:
        yield from map(list, itertools.combinations(columns, 2))


def _agreement(points: Array, residuals: Array) -> float:
    """Return Moran's statistic between nearest neighbours, in its standard errors under noise."""
    distances = squared_distances(points - 0.5, points - 0.5)
    np.fill_diagonal(distances, np.inf)
    neighbour = distances.argmin(1)
    mutual = np.sum(neighbour[neighbour] == np.arange(len(points)))  # These pairs count twice.
    variance = (len(points) + mutual) * residuals.shape[1]
    return float(np.vdot(residuals, residuals[neighbour]) / np.sqrt(variance))
