"""A variance as a function of the inputs, by kernel smoothing of squared held-out errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize

from emulant.arrays import Array, evenly
from emulant.gp.distances import squared_distances
from emulant.gp.kernels import KERNELS

SEARCH_SITES = 500  # The bandwidths are scored on at most this many sites.
BANDWIDTH_SD = 1.0  # Of each log bandwidth about its start.
NEIGHBOURS, MAX_ANISOTROPY = 10, 5.0
SHRINKAGES = (1e-6, 10.0)
MAX_EVALUATIONS = 15


@dataclass(frozen=True, eq=False)
class Smoother:
    """The Nadaraya-Watson mean of `values` at `inputs`, shrunk towards their overall mean s:

        c(u) = (Σ_j w_j(u) values_j + shrinkage × s) / (Σ_j w_j(u) + shrinkage)

    with w_j(u) = weights_j exp(-|(u - inputs_j) / bandwidths|² / 2). Far from all runs it is s.
    """

    inputs: Array
    values: Array
    weights: Array
    bandwidths: Array
    shrinkage: float

    def at(self, inputs: Array) -> Array:
        """Return c, with shape (n,)."""
        return self._average(self.nearness(inputs))[0]

    def linearise(self, inputs: Array) -> tuple[Array, Array]:
        """Return c and its gradient (n, d)."""
        nearness = self.nearness(inputs)
        average, total = self._average(nearness)
        nearness *= self.values - average[:, None]
        pull = nearness @ self.inputs - nearness.sum(1)[:, None] * inputs
        return average, pull / self.bandwidths**2 / total[:, None]

    def nearness(self, inputs: Array) -> Array:
        """Return w_j, with shape (n, sites)."""
        points, sites = ((each - 0.5) / self.bandwidths for each in (inputs, self.inputs))
        nearness = KERNELS["gaussian"].value(squared_distances(points, sites))
        nearness *= self.weights
        return nearness

    @property
    def varies_with(self) -> Array:
        """The columns along which log c is at least a quarter as steep as along the steepest."""
        average, gradient = self.linearise(evenly(self.inputs))
        slopes = np.abs(gradient / average[:, None]).mean(0)
        return np.flatnonzero(slopes >= slopes.max() / 4)

    @cached_property
    def overall(self) -> float:
        """The overall mean s."""
        return float(np.average(self.values, weights=self.weights))

    def _average(self, nearness: Array) -> tuple[Array, Array]:
        total = nearness.sum(1) + self.shrinkage
        return (nearness @ self.values + self.shrinkage * self.overall) / total, total


class Smoothed(NamedTuple):
    """A smoother, and its value at each site when that site is left out."""

    smoother: Smoother
    held_out: Array


def smooth(
    inputs: Array, values: Array, weights: Array, ranges: Array, without: Array | None = None
) -> Smoothed:
    """Choose the bandwidths under which each site's value is most likely, given the others.

    The `values` are mean squares of normal errors, with `weights` degrees of freedom. The
    process's `ranges` hint at which inputs matter.

    Neighbours' held-out errors echo each other, and would feign a pattern. So for those, row i of
    `without` holds what the values would be if site i had not been run.
    """
    # Start where a site has a few neighbours within one bandwidth, along the inputs that matter.
    log_start = np.log(np.minimum(ranges / ranges.min(), MAX_ANISOTROPY))
    dimensions = np.exp(-log_start).sum()
    log_start += np.log(0.4 * (NEIGHBOURS / len(inputs)) ** (1 / dimensions))

    if without is None:
        without = np.broadcast_to(values, (len(values), len(values)))

    def at(logs: Array) -> Smoother:
        return Smoother(inputs, values, weights, np.exp(logs[:-1]), float(np.exp(logs[-1])))

    def left_out(smoother: Smoother, rows: Array, others: Array) -> tuple[Array, Array, Array]:
        nearness = smoother.nearness(inputs[rows])
        nearness[np.arange(len(rows)), rows] = 0
        total = nearness.sum(1) + smoother.shrinkage
        average = (np.vecdot(nearness, others) + smoother.shrinkage * smoother.overall) / total
        return average, total, nearness

    rows = evenly(np.lexsort(inputs.T), SEARCH_SITES)
    others, counts = without[rows], weights[rows] * len(inputs) / len(rows)

    def loss(logs: Array) -> tuple[float, Array]:
        smoother = at(logs)
        average, total, nearness = left_out(smoother, rows, others)
        ratio = values[rows] / average
        d_sum = counts * (1 - ratio) / (2 * average * total)
        nearness *= others - average[:, None]
        points = (inputs - 0.5) / smoother.bandwidths
        d_bandwidths = (d_sum * nearness.sum(1)) @ points[rows] ** 2 + d_sum @ nearness @ points**2
        d_bandwidths -= 2 * d_sum @ (points[rows] * (nearness @ points))
        d_shrinkage = smoother.shrinkage * d_sum @ (smoother.overall - average)
        moved = (logs[:-1] - log_start) / BANDWIDTH_SD
        value = (counts @ (np.log(average) + ratio) + moved @ moved) / 2
        gradient = np.append(d_bandwidths + moved / BANDWIDTH_SD, d_shrinkage)
        return float(value / counts.sum()), gradient / counts.sum()

    bounds = [*zip(log_start - 4, log_start + 4, strict=True), np.log(SHRINKAGES)]
    options = {"maxfun": MAX_EVALUATIONS, "ftol": 1e-3, "gtol": 3e-3}
    first = np.append(log_start, np.log(0.1))
    smoother = at(optimize.minimize(loss, first, jac=True, bounds=bounds, options=options).x)
    return Smoothed(smoother, left_out(smoother, np.arange(len(inputs)), without)[0])
