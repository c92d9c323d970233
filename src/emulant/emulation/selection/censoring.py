"""Completing censored values: a value at a bound stands for a latent value beyond it.

The latent field has no kink at the bound, so it takes fewer components and smoother processes.
Each cell is a Tobit regression on patterns over the runs. Those are the leading eigenvectors of a
covariance between runs, which mixes that of the completed cells with a smooth kernel in the
inputs. Patterns and completion are refined in turn.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import eigh
from scipy.special import log_ndtr

from emulant.arrays import Array, evenly
from emulant.emulation.selection.pilot import smooth_kernel

ROUNDS, NEWTON_STEPS = 30, 3  # After ten rounds the patterns are still improving.
NOISE_STEPS = 10  # In these, the cells that taught no pattern come down to the final noise.
KERNEL_ROUNDS = 2  # The first rounds use the kernel alone: the cells still have their kinks.
KERNEL_SHARE = 0.05  # Later it steadies runs that have few uncensored cells.
FIRST_NOISE = 0.3  # Of the values' spread.
LEAST_NOISE = 3e-4  # Of that too. Exact data would take it to where the regressions are singular.
PATTERNS = 40
LEARNING_CELLS = 300  # The patterns are learnt from so many cells,
BATCH_CELLS = 500  # and the others are completed so many at a time.


@dataclass(frozen=True, eq=False)
class _Regression:
    """y = patterns @ β + noise, with independent standard normal priors on β."""

    patterns: Array
    noise: float

    def solve(self, values: Array, side: Array, fitted: Array, steps: int) -> Array:
        """Return the fit after some Newton steps from `fitted`."""
        for _ in range(steps):
            weights, pull = self._working(values, side, fitted)
            right = (weights * fitted + pull).T @ self.patterns
            coefficients = np.linalg.solve(self._normal(weights), right[..., None])[..., 0]
            fitted = self.patterns @ coefficients.T
        return fitted

    def leverage(self, values: Array, side: Array, fitted: Array) -> Array:
        """Return the weight of each value in its own fit."""
        weights = self._working(values, side, fitted)[0]
        inverses = np.linalg.inv(self._normal(weights)).reshape(values.shape[1], -1)
        return np.asarray(weights * (self._products @ inverses.T))

    def held_out_variance(self, values: Array, side: Array, fitted: Array) -> Array:
        """Return each cell's mean squared error at its uncensored values, left out in turn."""
        exact = (side == 0) & np.isfinite(values)
        errors = (values - fitted) / (1 - self.leverage(values, side, fitted)).clip(1e-12)
        return np.asarray(np.sum(errors**2, axis=0, where=exact) / exact.sum(0).clip(1))

    def expected(self, values: Array, side: Array, fitted: Array) -> Array:
        """Replace each censored value by the mean of a normal that is truncated at its bound."""
        hazard = self._tail(values, side, fitted)[1]
        return np.where(side, fitted + side * hazard * self.noise, values)

    def _working(self, values: Array, side: Array, fitted: Array) -> tuple[Array, Array]:
        """Return the curvature and the slope of each value's log likelihood, times noise²."""
        depth, hazard = self._tail(values, side, fitted)
        weights = np.where(side, (hazard * (depth + hazard)).clip(0, 1), np.isfinite(values))
        return weights, np.nan_to_num(np.where(side, side * hazard * self.noise, values - fitted))

    def _normal(self, weights: Array) -> Array:
        """Return the matrix (cells, k, k) of each cell's normal equations."""
        k = self.patterns.shape[1]
        return np.asarray(
            (weights.T @ self._products).reshape(-1, k, k) + self.noise**2 * np.eye(k)
        )

    @cached_property
    def _products(self) -> Array:
        return (self.patterns[:, :, None] * self.patterns[:, None]).reshape(len(self.patterns), -1)

    def _tail(self, values: Array, side: Array, fitted: Array) -> tuple[Array, Array]:
        """Return how far the fit lies beyond the bound, in sds, and the inverse Mills ratio."""
        depth, hazard = np.zeros((2, *values.shape))
        depth[side != 0] = z = (side * (fitted - values))[side != 0] / self.noise
        hazard[side != 0] = np.exp(-z * z / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        return depth, hazard


def complete(values: Array, side: Array, inputs: Array) -> tuple[Array, Array]:
    """Return latent values (runs, cells), and a variance for the completion's error in each cell.

    That is the excess of the cell's held-out variance over the typical cell's. It is large where
    few runs leave a cell uncensored, so that its completion is mostly a guess.

    `side` is that on which each value is censored, if any. `inputs` are scaled so that a distance
    of 1 is long. Gaps stay NaN.
    """
    cells = np.flatnonzero((side == 0).any(0) & (np.fmax.reduce(values) > np.fmin.reduce(values)))
    mean, latent = np.nanmean(values[:, cells], axis=0), values.copy()
    centred, side = values[:, cells] - mean, side[:, cells]
    sample = evenly(np.argsort(np.nanvar(centred, axis=0), kind="stable"), LEARNING_CELLS)
    variances, extra = np.zeros(len(cells)), np.zeros(values.shape[1])

    def fill(batch: Array, fitted: Array) -> None:
        data = centred[:, batch], side[:, batch]
        latent[:, cells[batch]] = regression.expected(*data, fitted) + mean[batch]
        variances[batch] = regression.held_out_variance(*data, fitted)

    regression, fitted = _learn(centred[:, sample], side[:, sample], _kernel(inputs))
    fill(sample, fitted)
    start = FIRST_NOISE * float(np.nanstd(values[:, cells] - mean))
    rest = np.setdiff1d(np.flatnonzero(side.any(0)), sample)
    for first in range(0, len(rest), BATCH_CELLS):
        batch = rest[first : first + BATCH_CELLS]
        data, fitted = (centred[:, batch], side[:, batch]), np.nan_to_num(centred[:, batch])
        for noise in np.geomspace(start, regression.noise, NOISE_STEPS):
            fitted = replace(regression, noise=noise).solve(*data, fitted, 1)
        fill(batch, regression.solve(*data, fitted, NEWTON_STEPS))
    extra[cells] = (variances - np.median(variances[sample])).clip(0) * side.any(0)
    return latent, extra


def _learn(values: Array, side: Array, kernel: Array) -> tuple[_Regression, Array]:
    """Return the regression, and its fit."""
    count, exact = len(values), (side == 0) & np.isfinite(values)
    leading = count - min(PATTERNS, max(1, 2 * count // 3)), count - 1
    latent, fitted = values, np.nan_to_num(values)
    spread = float(fitted.std())
    noise = FIRST_NOISE * spread
    for number in range(ROUNDS):
        filled = np.where(np.isfinite(latent), latent, fitted)
        anomalies = filled - filled.mean(0)
        share = 1.0 if number < KERNEL_ROUNDS else KERNEL_SHARE
        covariance = share * anomalies.var() * kernel
        covariance += (1 - share) * anomalies @ anomalies.T / anomalies.shape[1]
        variances, vectors = eigh(covariance, subset_by_index=leading, check_finite=False)
        level = np.full(count, 5 * filled.std())  # A vague prior on each cell's own mean.
        regression = _Regression(
            np.column_stack([level, vectors * variances.clip(0) ** 0.5]), noise
        )
        fitted = regression.solve(values, side, fitted, NEWTON_STEPS)
        leverage = regression.leverage(values, side, fitted)
        latent = regression.expected(values, side, fitted)
        # The noise falls slowly, so that the patterns keep up with the completion.
        residual = np.sum((values - fitted)[exact] ** 2) / np.sum(1 - leverage[exact])
        noise = max(float(np.sqrt(residual)), noise / 2, LEAST_NOISE * spread)
    return regression, fitted


def _kernel(inputs: Array) -> Array:
    """Return a smooth covariance between the runs, centred and of unit mean variance."""
    kernel = smooth_kernel(inputs)
    kernel -= kernel.mean(0)
    kernel -= kernel.mean(1, keepdims=True)
    return np.asarray(kernel / np.diag(kernel).mean())
