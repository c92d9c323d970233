"""Kernel mixing: a field Σ_j k(u_j - s) z_j, with white noise z on J knots u."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from emulant.arrays import Array
from emulant.covariance.knots import centroids, lattice_boxes
from emulant.emulation.kriging.exact import cholesky, correlation

ROWS = 512


def place_knots(points: Array, count: int) -> Array:
    """Return at most `count` knots: the centroids of the points in the cells of a lattice."""
    offsets = points - points.min(0)
    # The cells are cubes. They may be very small, since points may come in tight clusters.
    return centroids(points, lattice_boxes(offsets / offsets.max(), count, finest=count**2))


def mixing_basis(
    points: Array, knots: Array, kernel: str, range: float, floor: float = 1e-150
) -> tuple[Array, Array]:
    """Return Φ (n, J), and the norm of each row before it was scaled to give a variance of one.

    A row whose norm is below `floor` is divided by that instead, so the field fades far away.
    """
    basis = correlation(points, knots, kernel, range)
    norms = np.sqrt(np.vecdot(basis, basis))
    basis /= np.maximum(norms, floor)[:, None]
    return basis, norms


@dataclass(frozen=True, eq=False)
class Sums:
    """ΦᵀN⁻¹Φ and ΦᵀN⁻¹C for N = diag(`noise`), from one pass, and the smallest norm of a row."""

    points: Array
    columns: Array
    noise: Array
    knots: Array
    kernel: str
    range: float

    @cached_property
    def totals(self) -> tuple[Array, Array, float]:
        gram, floor = np.zeros((len(self.knots),) * 2, order="F"), np.inf
        projected = np.zeros((len(self.knots), self.columns.shape[1]))
        for rows in batches(len(self.points)):
            basis, norms = mixing_basis(self.points[rows], self.knots, self.kernel, self.range)
            projected += basis.T @ (self.columns[rows] / self.noise[rows, None])
            basis /= np.sqrt(self.noise[rows, None])
            gram = blas.dsyrk(1.0, basis.T, 1.0, gram, lower=1, overwrite_c=1)
            floor = min(floor, norms.min())
        return gram.T, projected, max(floor, 1e-150)


@dataclass(frozen=True, eq=False)
class Mixing:
    """K = ΦΦᵀ + `ratio` N, solved by the Woodbury identity. The methods are those of `Exact`.

    Far from the knots, the variance that the field has lost comes back as independent error.
    """

    sums: Sums
    ratio: float

    def quadratic(self) -> tuple[Array, float]:
        columns, spare = self.sums.columns, len(self.sums.points) - len(self.sums.knots)
        logdet = spare * np.log(self.ratio) + 2 * np.log(self._factor.diagonal()).sum()
        gram = columns.T @ (columns / self.sums.noise[:, None]) - self._white.T @ self._white
        return gram / self.ratio, logdet + np.log(self.sums.noise).sum()

    def krige(self, targets: Array) -> tuple[Array, Array]:
        white, lost = self._cross(targets)
        return white @ self._white, self.ratio * np.vecdot(white, white) + lost

    def errors(self, targets: Array, count: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((count, len(self.sums.knots))) * np.sqrt(self.ratio)
        draws = rng.standard_normal((count, len(targets)))
        for rows in batches(len(targets)):
            white, lost = self._cross(targets[rows])
            draws[:, rows] = noise @ white.T + np.sqrt(lost) * draws[:, rows]
        return draws

    def precision(self) -> tuple[Array, Array]:
        points, noise = self.sums.points, self.ratio * self.sums.noise
        parts = [self.krige(points[rows]) for rows in batches(len(points))]
        fitted, variance = map(np.concatenate, zip(*parts, strict=True))
        return (self.sums.columns - fitted) / noise[:, None], (1 - variance / noise) / noise

    def _cross(self, targets: Array) -> tuple[Array, Array]:
        sums, floor = self.sums, self.sums.totals[2]
        basis, norms = mixing_basis(targets, sums.knots, sums.kernel, sums.range, floor)
        white = blas.dtrsm(1.0, self._factor, basis.T, lower=1, overwrite_b=1)
        return white.T, 1 - np.minimum(norms / floor, 1) ** 2

    @cached_property
    def _factor(self) -> Array:
        return cholesky(self.sums.totals[0].copy(), self.ratio)

    @cached_property
    def _white(self) -> Array:
        return np.asarray(blas.dtrsm(1.0, self._factor, self.sums.totals[1], lower=1))


def batches(count: int) -> Iterator[slice]:
    """Cut `count` rows into slices that are small enough for the cache."""
    return (slice(start, start + ROWS) for start in range(0, count, ROWS))
