"""The marginal likelihood of hyperparameters, with its gradient and its curvature."""

from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy.linalg import blas, lapack

from emulant.arrays import Array
from emulant.gp.distances import squared_distances
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.kernels import KERNELS
from emulant.gp.sites import Sites

# Beyond this the linear step overstates what leaving a run out would change.
MAX_LEVERAGE = 0.6
HALVED_SIZES = (80, 600)  # Between these, a factor is inverted by halves faster than by LAPACK.
# The columns that give the curvature. One in forty costs a quarter more than the gradient does,
# and halves the steps of a search on a thousand columns.
FEWEST_STEERING, COLUMNS_PER_STEERING = 3, 40
BLOCK_ROWS = 256  # Taken at a time, so that no temporary is as large as the matrix.


def factorise(correlation: Array, noise: Array, trend: Array) -> Array:
    """Return the lower Cholesky factor of correlation + diag(noise) + trend trendᵀ, in place."""
    np.fill_diagonal(correlation, 1 + noise)
    matrix = blas.dsyrk(1.0, trend, 1.0, correlation.T, lower=1, overwrite_c=1)
    np.einsum("ii->i", matrix)[:] *= 1 + 1e-13  # A large trend's rounding can exceed the nugget.
    factor, failed = lapack.dpotrf(matrix, lower=1, overwrite_a=1)
    if failed:
        raise np.linalg.LinAlgError("The covariance of the runs is not positive definite.")
    return np.asarray(factor)


def inverse_factor(factor: Array) -> Array:
    """Return the inverse of a lower triangular matrix."""
    if not HALVED_SIZES[0] < len(factor) < HALVED_SIZES[1]:
        return np.asarray(lapack.dtrtri(factor, lower=1)[0])
    top, bottom = slice(len(factor) // 2), slice(len(factor) // 2, None)
    inverse = np.zeros(factor.shape, order="F")
    for half in (top, bottom):
        inverse[half, half] = inverse_factor(factor[half, half])
    corner = blas.dtrmm(-1.0, inverse[bottom, bottom], factor[bottom, top], lower=1)
    inverse[bottom, top] = blas.dtrsm(1.0, factor[top, top], corner, side=1, lower=1, overwrite_b=1)
    return inverse


class Likelihood:
    """The log likelihood of independent columns that share `hyper`, each at its best scale.

    Everything works on outputs divided by the amplitude. The sites' means then have the covariance
    K = R + N + F Fᵀ, for the kernel's correlations R, the diagonal noise N and the trend F, and
    α = K⁻¹ y. The spread of replicates about those means is independent of them.

    With `pooled`, the columns share their scale too. The value leaves out a constant that depends
    on the replicates' relative noise. Only the value is computed at once, which is all that a
    rejected step needs.
    """

    def __init__(self, hyper: Hyperparameters, sites: Sites, pooled: bool = False) -> None:
        self.hyper, self.sites = hyper, sites
        self._features = features = hyper.features(sites.inputs)
        self._noise = hyper.nugget * sites.noise
        self._trend = np.asfortranarray(features.trend / features.amplitude[:, None])
        self._correlation, self._slope = _lower_kernel(hyper.kernel, features.points)
        self._factor = factorise(self._correlation.T.copy(), self._noise, self._trend)

        amplitude = features.amplitude
        white = blas.dtrsm(1.0, self._factor, sites.means / amplitude[:, None], lower=1)
        half_logdet = np.log(self._factor.diagonal() * amplitude).sum()
        self._count = len(sites) + sites.degrees.sum()
        self._replicated = self._count > len(sites)
        if self._replicated:  # Each site's spread is one more row of whitened values.
            noise_sd = np.sqrt(self.nuggets)
            white = np.vstack([white, np.sqrt(sites.squares) / noise_sd[:, None]])
            half_logdet += sites.degrees @ np.log(noise_sd)

        scales = np.maximum((white * white).sum(0) / self._count, 1e-300)
        self.scales: Array = np.full_like(scales, scales.mean()) if pooled else scales
        self._white = white / np.sqrt(self.scales)
        entropy = np.log(2 * np.pi * np.e * self.scales).sum() / 2
        self.value = float(-self._count * entropy - len(scales) * half_logdet)

    def gradient(self) -> Array:
        """Return the gradient in `hyper.vector()`: ½ tr(W dK), with W = Σ ααᵀ - k K⁻¹."""
        hyper, features, alpha, trend = self.hyper, self._features, self.alpha, self._trend
        points, amplitude = features.points, features.amplitude[:, None]
        columns, d = alpha.shape[1], len(hyper.ranges)

        w = blas.dsyrk(1.0, alpha, -columns, self.precision, lower=1)
        d_log_nugget = self._noise @ w.diagonal() / 2
        d_trend = blas.dsymm(1.0, w, trend, lower=1)
        w *= self._slope
        summed = blas.dsymm(1.0, w, np.column_stack([points, np.ones(len(points))]), lower=1)
        d_points = summed[:, :-1] - summed[:, -1:] * points

        by_term = d_trend * trend
        scaled = self.sites.means / amplitude / np.sqrt(self.scales)
        d_log_amplitude = (alpha * scaled).sum(1) - columns - by_term.sum(1)
        if self._replicated:
            excess = (self._white[len(alpha) :] ** 2).sum(1) - columns * self.sites.degrees
            d_log_amplitude += excess
            d_log_nugget += excess.sum() / 2

        d_warped = hyper.warped_pullback(features, d_points, d_log_amplitude, d_trend / amplitude)
        d_stretch = hyper.stretch_pullback((d_points * points).sum(0)[:, None])[:, 0]
        return np.concatenate(
            [
                d_stretch[:d],
                (d_warped * self._warp_change).sum(0),
                d_log_amplitude @ features.warped,
                [d_log_nugget],
                by_term[:, 1:].sum(0).reshape(2, -1).sum(1) / 2,
                d_stretch[d:],
            ]
        )

    def information(self) -> Array:
        """Return the average information ½ (dK α)ᵀ K⁻¹ (dK α), with the scales profiled out."""
        directions = self._directions
        return np.asarray((directions @ directions.mT).mean(0) * len(self.scales) / 2)

    def leverages(self, curvature: Array, free: Array) -> Array:
        """Return each site's leverage on the `free` hyperparameters, given their `curvature`.

        Dividing a held-out error by 1 - leverage takes out the site's help in choosing them, by one
        Newton step, as in a regression.
        """
        moves = self._directions[:, free, : len(self.sites)] @ self.whitener
        squares = (moves * (np.linalg.inv(curvature) @ moves)).sum(1).mean(0)
        return np.asarray(np.clip(squares / self.precision.diagonal(), 0, MAX_LEVERAGE))

    def leave_one_out(self) -> tuple[Array, Array]:
        """Return the held-out error (sites, k) and variance (sites,) of each site's mean."""
        variance, amplitude = 1 / self.precision.diagonal(), self._features.amplitude
        error = self.alpha * np.sqrt(self.scales) * (variance * amplitude)[:, None]
        return error, variance * amplitude**2

    def squared_errors(self) -> tuple[Array, Array]:
        """Return the squares of the sites' standardised held-out errors, averaged over columns.

        Also return a matrix whose row i holds what they would be if site i had not been run.
        """
        alpha, diagonal = self.alpha / np.sqrt(len(self.scales)), self.precision.diagonal()
        own, without = np.vecdot(alpha, alpha), self.precision + self.precision.T
        np.fill_diagonal(without, 0)
        for start in range(0, len(own), BLOCK_ROWS):
            # Without site i, α_j falls by slope_ij α_i, and the precision P_jj by slope_ij P_ij.
            rows = slice(start, start + BLOCK_ROWS)
            slopes = without[rows] / diagonal[rows, None]
            squares = own + slopes * (slopes * own[rows, None] - 2 * alpha[rows] @ alpha.T)
            precision = np.maximum(diagonal - slopes * without[rows], 1e-9 * diagonal)
            without[rows] = squares.clip(0) / precision
        return own / diagonal, without

    @property
    def replicate_squares(self) -> Array:
        """Each site's standardised sum of squares about its mean, averaged over the columns."""
        return np.asarray((self.sites.squares / self.scales).mean(1) / self.nuggets)

    @property
    def nuggets(self) -> Array:
        """The nugget at each site, times its squared amplitude."""
        return np.asarray(self.hyper.nugget * self._features.amplitude**2)

    @property
    def noise_shares(self) -> Array:
        """The share of each site's held-out variance that is noise."""
        return np.asarray(self._noise * self.precision.diagonal())

    @cached_property
    def whitener(self) -> Array:
        """L⁻¹, for K = L Lᵀ."""
        return inverse_factor(self._factor)

    @cached_property
    def precision(self) -> Array:
        """The lower triangle of K⁻¹."""
        return np.asarray(lapack.dlauum(self.whitener, lower=1)[0])

    @cached_property
    def alpha(self) -> Array:
        """K⁻¹ y, with each column of y divided by the root of its scale."""
        white = self._white[: len(self.sites)]
        return np.asarray(blas.dtrsm(1.0, self._factor, white, lower=1, trans_a=1))

    @cached_property
    def _warp_change(self) -> Array:
        return self.hyper.warp_change(self.sites.inputs)

    @cached_property
    def _directions(self) -> Array:
        """L⁻¹ dK α for each hyperparameter, less its part along the scale: (columns, q, rows).

        The curvature only steers the search, so a few columns stand for all.
        """
        count, columns = self.alpha.shape
        few = max(FEWEST_STEERING, columns // COLUMNS_PER_STEERING)
        chosen = np.unique(np.linspace(0, columns - 1, few).astype(int))
        change, white = self._change(self.alpha.T[chosen]), self._white.T[chosen, None]
        flat = change.reshape(-1, count).T
        moved = blas.dtrmm(1.0, self.whitener, flat, lower=1, overwrite_b=1).T.reshape(change.shape)
        if self._replicated:
            spread = self._noise_change(change.shape[1]) * white[..., count:]
            moved = np.concatenate([moved, spread], axis=-1)
        along = np.vecdot(moved, white) / np.vecdot(white, white).clip(1e-300)
        return np.asarray(moved - along[..., None] * white)

    def _noise_change(self, count: int) -> Array:
        """Return the derivative of each site's log noise in each of `count` hyperparameters."""
        d, change = len(self.hyper.ranges), np.zeros((count, len(self.sites)))
        change[d : 2 * d] = 2 * (self._warp_change * self.hyper.tilt).T
        change[2 * d : 3 * d] = 2 * self._features.warped.T
        change[3 * d] = 1
        return change

    def _change(self, alpha: Array) -> Array:
        """Return dK α for each row α and each hyperparameter, with shape (columns, q, sites)."""
        hyper, features, trend = self.hyper, self._features, self._trend.T[1:]
        a, g, bend = alpha[:, None], features.warped.T, self._warp_change.T
        d, count = g.shape
        stretch, warp = self._kernel_change(a)

        # The log amplitude moves by g with the tilt, and by tilt × dg with the warp.
        logs = np.concatenate([g, bend * hyper.tilt[:, None]])
        moved, plain = _products(self._correlation, a, logs, np.ones((1, count)))
        amplitude = logs * (plain + 2 * self._noise * a) + moved

        weights = (alpha @ trend.T)[..., None]
        d_terms = np.concatenate([bend, 2 * g * bend]) * hyper.trend_sd[1:, None]
        d_terms /= features.amplitude
        warp_trend = d_terms * weights + trend * (alpha @ d_terms.T)[..., None]
        warp += amplitude[:, d:] + warp_trend[:, :d] + warp_trend[:, d:]
        variances = (trend * weights).reshape(-1, 2, d, count).sum(2)
        parts = [stretch[:, :d], warp, amplitude[:, :d], self._noise * a, variances, stretch[:, d:]]
        return np.concatenate(parts, axis=1)

    def _kernel_change(self, a: Array) -> tuple[Array, Array]:
        """Return dR α in the numbers that stretch the coordinates z, and in the warps.

        Moving z by dz changes R_il by -slope_il (z_i - z_l) · (dz_i - dz_l). Multiplying that out
        leaves only products of the matrix of slopes with vectors.
        """
        hyper, features = self.hyper, self._features
        count, d = features.warped.shape
        z = features.points.T
        dz = (hyper.tangents(features) * self._warp_change[..., None]).reshape(count, -1).T

        def by_input(values: Array) -> Array:
            return (
                values.reshape(*values.shape[:-2], d, -1, count).sum(-2) if len(z) > d else values
            )

        rows = z, dz, hyper.stretch_pullback(z * z), by_input(z * dz), np.ones((1, count))
        s_z, s_dz, s_zz, s_zdz, s = _products(self._slope, a, *rows)
        stretch = hyper.stretch_pullback(z * (2 * s_z - z * s)) - s_zz
        return stretch, by_input(z * (s_dz - dz * s) + dz * s_z) - s_zdz


def _lower_kernel(kernel: str, points: Array) -> tuple[Array, Array]:
    """Return the lower triangles of a kernel's values and slopes, which take half the work."""
    packed = lapack.dtrttp(squared_distances(points, points).T, "L")[0]
    value, slope = KERNELS[kernel].value_and_slope(packed)
    matrix = lapack.dtpttr(len(points), value, "L")[0]
    return matrix, matrix if slope is value else lapack.dtpttr(len(points), slope, "L")[0]


def _products(matrix: Array, a: Array, *rows: Array) -> list[Array]:
    """Return (rows × α) @ matrix for each set of rows, given α as (columns, 1, sites).

    The matrix is symmetric, and only its lower triangle is read.
    """
    weighted = np.concatenate(rows) * a
    flat = blas.dsymm(1.0, matrix, weighted.reshape(-1, len(matrix)).T, lower=1)
    products = flat.T.reshape(weighted.shape)
    ends = accumulate(map(len, rows))
    return [products[:, end - len(each) : end] for each, end in zip(rows, ends, strict=True)]
