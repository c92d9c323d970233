"""The error of interpolating between the few levels of a factorial design.

No run tests that error, because every run lies on the levels. A process can even pass through them
in a way that makes it sure of what lies between. So the error is estimated as a numerical method's
is: by the difference from an interpolant of lower order.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array, evenly
from emulant.gp.hyperparameters import Hyperparameters

MAX_LEVELS = 12  # With more values than this, held-out runs test the interpolation well enough.
LINES = 16  # Along which the error is measured.


@dataclass(frozen=True, eq=False)
class GridVariance:
    """A variance that is zero at the `values` of one input, and peaks between each two."""

    column: int
    values: Array
    peaks: Array

    def at(self, inputs: Array) -> Array:
        """Return the variance at inputs (n, d)."""
        return self._profile(inputs)[1] ** 2

    def covariance(self, inputs: Array) -> Array:
        """Return the covariance (n, n). Errors within one gap are perfectly correlated."""
        gap, sd, _ = self._profile(inputs)
        return np.asarray(np.outer(sd, sd) * (gap[:, None] == gap))

    def pullback(self, inputs: Array, d_variance: Array) -> Array:
        """Carry a gradient in the variance (n,) back to the inputs."""
        _, sd, slope = self._profile(inputs)
        d_inputs = np.zeros(inputs.shape)
        d_inputs[:, self.column] = 2 * d_variance * sd * slope
        return d_inputs

    def _profile(self, inputs: Array) -> tuple[Array, Array, Array]:
        """Return the gap that each input lies in, the standard deviation there, and its slope."""
        u, values = inputs[:, self.column], self.values
        gap = (np.searchsorted(values, u) - 1).clip(0, len(values) - 2)
        rate = np.pi / np.diff(values)[gap]
        angle = (u - values[gap]) * rate
        height = np.sqrt(self.peaks)[gap] * ((angle > 0) & (angle < np.pi))
        return gap, height * np.sin(angle), height * rate * np.cos(angle)


def gridded(inputs: Array) -> Iterator[tuple[int, Array]]:
    """Yield each column that takes only a few values, each in several runs, and those values."""
    counts = value_counts(inputs)
    for column in np.flatnonzero((counts >= 2) & (counts <= min(MAX_LEVELS, len(inputs) / 2))):
        yield int(column), np.unique(inputs[:, column])


def value_counts(inputs: Array) -> Array:
    """Return the number of distinct values in each column."""
    return np.asarray(1 + np.count_nonzero(np.diff(np.sort(inputs, axis=0), axis=0), axis=0))


def midway_errors(
    mean: Callable[[Array], Array],
    hyper: Hyperparameters,
    inputs: Array,
    column: int,
    values: Array,
) -> tuple[Array, Array]:
    """Return inputs (gaps, lines, d) midway between levels, and errors (gaps, samples, k) there.

    The lines run along `column` through some of the runs. The errors are differences from two
    polynomials in the warped input, since either may agree by chance.
    """
    others = np.unique(np.where(np.arange(inputs.shape[1]) == column, 0, inputs), axis=0)
    lines = evenly(others, LINES)
    count = len(values)
    points = np.tile(lines, (2 * count - 1, 1, 1))
    points[..., column] = np.r_[values, (values[1:] + values[:-1]) / 2][:, None]
    means = mean(points.reshape(-1, inputs.shape[1])).reshape(*points.shape[:2], -1)
    on, between = np.split(means, [count])
    if count == 2:  # Two levels show no curvature at all.
        return points[count:], np.diff(on, axis=0) / 4
    levels, middles = np.split(hyper.features(points[:, 0]).warped[:, column], [count])
    higher, lower = (
        between - np.tensordot([_lagrange(levels, at, size) for at in middles], on, 1)
        for size in (min(count - 1, 6), min(count - 2, 5))
    )
    return points[count:], np.concatenate([higher, lower / 4], axis=1) * np.sqrt(2)


def _lagrange(values: Array, at: float, size: int) -> Array:
    """Return the weights of the polynomial through the `size` values nearest to `at`."""
    near = np.argsort(np.abs(values - at).round(9), kind="stable")[:size]
    weights = np.zeros(len(values))
    weights[near] = np.linalg.inv(np.vander(values[near] - at, increasing=True))[0]
    return weights
