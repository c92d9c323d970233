"""The marginal likelihood of hyperparameters, with its gradient and its curvature."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from emulant.arrays import Array
from emulant.gp.distances import squared_distances
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.kernels import KERNELS

# Beyond this the linear step overstates what leaving a run out would change.
MAX_LEVERAGE = 0.6


def factorise(correlation: Array, nugget: float, trend: Array) -> Array:
    """Return the lower Cholesky factor of correlation + nugget I + trend trendᵀ, in place."""
    np.fill_diagonal(correlation, 1 + nugget)
    matrix = blas.dsyrk(1.0, trend, 1.0, correlation.T, lower=1, overwrite_c=1)
    np.einsum("ii->i", matrix)[:] *= 1 + 1e-13  # A large trend's rounding can exceed the nugget.
    factor, failed = lapack.dpotrf(matrix, lower=1, overwrite_a=1)
    if failed:
        raise np.linalg.LinAlgError("The covariance of the runs is not positive definite.")
    return np.asarray(factor)


def _replicates(inputs: Array) -> Iterator[Array]:
    """Yield the runs, as a matrix (groups, size) for each size of group with equal inputs."""
    order = np.lexsort(inputs.T)
    starts = np.flatnonzero(np.r_[True, np.diff(inputs[order], axis=0).any(1)])
    sizes = np.diff(starts, append=len(order))
    for size in np.unique(sizes):
        yield order[starts[sizes == size, None] + np.arange(size)]


class Likelihood:
    """The log likelihood of independent columns that share `hyper`, each at its best scale.

    Only the value is computed at once, which is all that a rejected step needs. Everything works
    on outputs divided by the amplitude, whose covariance is K = R + nugget I + F Fᵀ.
    """

    def __init__(self, hyper: Hyperparameters, inputs: Array, outputs: Array) -> None:
        self.hyper, self.inputs, self.outputs = hyper, inputs, outputs
        runs, columns = outputs.shape
        self._features = features = hyper.features(inputs)
        amplitude = features.amplitude[:, None]
        self._trend = np.asfortranarray(features.trend / amplitude)
        squared = squared_distances(features.points, features.points)
        self._correlation, self._slope = KERNELS[hyper.kernel].value_and_slope(squared)
        self._factor = factorise(self._correlation.copy(), hyper.nugget, self._trend)
        white = blas.dtrsm(1.0, self._factor, outputs / amplitude, lower=1)
        self.scales: Array = np.maximum((white * white).mean(0), 1e-300)
        self._white = white / np.sqrt(self.scales)
        half_logdet = np.log(self._factor.diagonal() * features.amplitude).sum()
        self.value = float(
            -runs / 2 * np.log(2 * np.pi * np.e * self.scales).sum() - columns * half_logdet
        )

    def gradient(self) -> Array:
        """Return the gradient in `hyper.vector()`: ½ tr(W dK), with W = Σ ααᵀ - k K⁻¹."""
        hyper, features, alpha, trend = self.hyper, self._features, self._alpha, self._trend
        points, columns = features.points, alpha.shape[1]
        w = blas.dsyrk(1.0, alpha, -columns, self._precision, lower=1)
        w_diagonal = w.diagonal().copy()
        d_trend = blas.dsymm(1.0, w, trend, lower=1)
        w *= self._slope.T
        summed = blas.dsymm(1.0, w, np.column_stack([points, np.ones(len(points))]), lower=1)
        d_points = summed[:, :-1] - summed[:, -1:] * points
        by_term = d_trend * trend
        d_log_amplitude = (alpha * self._scaled).sum(1) - columns - by_term.sum(1)
        d_warped = d_points / hyper.ranges + np.outer(d_log_amplitude, hyper.tilt)
        d_warped += hyper.trend_pullback(features.warped, d_trend / features.amplitude[:, None])
        return np.concatenate(
            [
                -(d_points * points).sum(0),
                (d_warped * self._warp_change).sum(0),
                d_log_amplitude @ features.warped,
                [hyper.nugget * w_diagonal.sum() / 2],
                by_term[:, 1:].sum(0).reshape(2, -1).sum(1) / 2,
            ]
        )

    def information(self) -> Array:
        """Return the average information ½ (dK α)ᵀ K⁻¹ (dK α), with the scales profiled out."""
        directions = self._directions
        return np.asarray((directions @ directions.mT).mean(0) * self._alpha.shape[1] / 2)

    def leave_one_out(self, curvature: Array, free: Array) -> tuple[Array, Array]:
        """Return each run's error (runs, k) and variance (runs,) when predicted from the others.

        The run also helped to choose the `free` hyperparameters. One Newton step with their
        posterior `curvature` takes that help out, as leverage does in a regression. Runs with the
        same inputs are left out together.
        """
        moves = (self._directions[:, free] @ self._whitener).transpose(2, 0, 1)
        spread = moves @ np.linalg.inv(curvature) / moves.shape[1]
        error, variance = np.empty_like(self._alpha), np.empty(len(self.inputs))
        for runs in _replicates(self.inputs):
            rows, columns = runs[:, :, None], runs[:, None]
            inverse = np.linalg.inv(
                self._precision[np.maximum(rows, columns), np.minimum(rows, columns)]
            )
            leverage = np.einsum(
                "gij,gicq,gjcq->g", inverse, spread[runs], moves[runs], optimize=runs.shape[1] > 4
            )
            kept = 1 - leverage.clip(0, MAX_LEVERAGE)[:, None, None]
            error[runs], variance[runs] = (
                inverse @ self._alpha[runs] / kept,
                inverse.diagonal(0, 1, 2),
            )
        amplitude = self._features.amplitude
        return error * np.sqrt(self.scales) * amplitude[:, None], variance * amplitude**2

    @cached_property
    def _whitener(self) -> Array:
        return np.asarray(lapack.dtrtri(self._factor, lower=1)[0])

    @cached_property
    def _precision(self) -> Array:
        """The lower triangle of K⁻¹."""
        return np.asarray(lapack.dlauum(self._whitener, lower=1)[0])

    @cached_property
    def _alpha(self) -> Array:
        return np.asarray(blas.dtrsm(1.0, self._factor, self._white, lower=1, trans_a=1))

    @cached_property
    def _scaled(self) -> Array:
        return np.asarray(self.outputs / self._features.amplitude[:, None] / np.sqrt(self.scales))

    @cached_property
    def _warp_change(self) -> Array:
        return self.hyper.warp_change(self.inputs)

    @cached_property
    def _directions(self) -> Array:
        """L⁻¹ dK α for each hyperparameter, less its part along the scale: (columns, q, runs).

        The curvature only steers the search, so three columns stand for all.
        """
        runs, columns = self._alpha.shape
        chosen = sorted({0, (columns - 1) // 2, columns - 1})
        change, white = self._change(self._alpha.T[chosen]), self._white.T[chosen, None]
        flat = change.reshape(-1, runs).T
        moved = blas.dtrmm(1.0, self._whitener, flat, lower=1, overwrite_b=1).T.reshape(
            change.shape
        )
        return np.asarray(moved - np.vecdot(moved, white)[..., None] * white / runs)

    def _change(self, alpha: Array) -> Array:
        """Return dK α for each row α and each hyperparameter, with shape (columns, q, runs)."""
        hyper, features, trend = self.hyper, self._features, self._trend.T[1:]
        a, g, bend = alpha[:, None], features.warped.T, self._warp_change.T
        (d, runs), one = g.shape, np.ones((1, g.shape[1]))
        z, dz = features.points.T, bend / hyper.ranges[:, None]

        def through(matrix: Array, *rows: Array) -> Array:
            weighted = np.concatenate(rows) * a
            return np.asarray(weighted.reshape(-1, runs) @ matrix).reshape(weighted.shape)

        sums = through(self._slope, z, z * z, dz, z * dz, one)
        s_z, s_zz, s_dz, s_zdz, s = (sums[:, i * d : (i + 1) * d] for i in range(5))
        ranges = z * (z * s - 2 * s_z) + s_zz
        warp = z * (s_dz - dz * s) + dz * s_z - s_zdz

        logs = np.concatenate([g, bend * hyper.tilt[:, None]])
        sums = through(self._correlation, logs, one)
        tilt = logs * (sums[:, -1:] + 2 * hyper.nugget * a) + sums[:, :-1]

        weights = (alpha @ trend.T)[..., None]
        d_terms = (
            np.concatenate([bend, 2 * g * bend]) * hyper.trend_sd[1:, None] / features.amplitude
        )
        warp_trend = d_terms * weights + trend * (alpha @ d_terms.T)[..., None]
        warp += tilt[:, d:] + warp_trend[:, :d] + warp_trend[:, d:]
        variances = (trend * weights).reshape(-1, 2, d, runs).sum(2)
        return np.concatenate([ranges, warp, tilt[:, :d], hyper.nugget * a, variances], axis=1)
