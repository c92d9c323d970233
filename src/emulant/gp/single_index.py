"""A single-index model on top of a process: the output is a curve of the process's own mean.

Under noise a stationary process rounds off thresholds, plateaus and peaks. It does so alike
wherever its mean has the same value, so a curve in one dimension can undo that from all the runs.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array
from emulant.gp.base import Pullback
from emulant.gp.held_out import NO_COLUMNS, Fit
from emulant.gp.sites import Sites
from emulant.gp.wrapped import Wrapped

KNOTS = 40
WIDTHS = (0.15, 0.3, 0.6)  # Of a basis function, in standard deviations of the mean.
PRIOR_VARIANCES = (0.03, 0.3, 3.0)  # Of the shift, in variances of a run's held-out error.


@dataclass(frozen=True, eq=False)
class SingleIndex(Wrapped):
    """A `Process` with the variance of `process`, whose mean m becomes

        m + Σ_j weights_j exp(-((m - knots_j) / width)² / 2).

    The shift fades to nothing beyond the knots.
    """

    knots: Array
    width: float
    weights: Array

    def mean(self, inputs: Array) -> Array:
        return self._curve(self.process.mean(inputs))

    def means_without(self, inputs: Array, runs: Array) -> Array:
        return self._curve(self.process.means_without(inputs, runs))

    def predict(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        mean, variance = self.process.predict(inputs, forced_mean)
        return self._curve(mean), variance

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        mean, variance, inner = self.process.linearise(inputs, forced_mean)
        slopes = _basis(mean, self.knots, self.width) * (self.knots - mean[..., None])
        slope = 1 + slopes @ self.weights / self.width**2

        def pullback(d_mean: Array, d_variance: Array) -> Array:
            return inner(d_mean * slope, d_variance)

        return self._curve(mean), variance, pullback

    def _curve(self, mean: Array) -> Array:
        return np.asarray(mean + _basis(mean, self.knots, self.width) @ self.weights)


def with_single_index(fit: Fit) -> Fit:
    """Regress the held-out errors of one column on its held-out means, by ridge regression.

    A run's held-out mean does not depend on its own output, so the curve cannot learn that. The
    width and the ridge are those under which each site's error is best predicted from the others'.
    """
    process, errors = fit.process, fit.errors - fit.optimism
    relative = fit.variances / fit.variances.mean()
    sites = Sites.of(process.inputs, np.hstack([process.outputs - errors, errors]), relative)
    means, residuals = sites.means.T
    knots = np.linspace(means.min(), means.max(), KNOTS)
    if not knots[1] > knots[0]:
        return fit

    def regress(width: float, variance: float) -> tuple[SingleIndex, Array]:
        """Return the curve, and its shift at each site when that site is left out."""
        basis = _basis(means, knots, width)
        overlap = max(np.sqrt(np.pi) * width / (knots[1] - knots[0]), 1)  # Σ_j basis_j², at a knot.
        weighted = basis.T / sites.noise
        smoother = np.linalg.solve(weighted @ basis + overlap / variance * np.eye(KNOTS), weighted)
        weights, leverage = smoother @ residuals, np.vecdot(basis, smoother.T)
        shifts = (basis @ weights - leverage * residuals) / (1 - leverage)
        return SingleIndex(process, knots, width, weights), shifts

    settings = itertools.product(float(means.std()) * np.array(WIDTHS), PRIOR_VARIANCES)
    curves = (regress(float(width), variance) for width, variance in settings)
    best, shifts = min(curves, key=lambda curve: np.sum((residuals - curve[1]) ** 2 / sites.noise))
    choices = fit.choices | {"single-index curve": NO_COLUMNS}
    return Fit(best, fit.errors - shifts[sites.index, None], fit.variances, choices)


def _basis(mean: Array, knots: Array, width: float) -> Array:
    return np.asarray(np.exp(-np.minimum(((mean[..., None] - knots) / width) ** 2 / 2, 50)))
