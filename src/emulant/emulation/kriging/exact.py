"""The correlation between all the points, factorised once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack
from scipy.spatial.distance import cdist

from emulant.arrays import Array
from emulant.covariance.simple import Dense
from emulant.gp.kernels import KERNELS

SMALLEST_RATIO = (
    1e-10  # The least noise, over the field's variance, that keeps K positive definite.
)


def correlation(left: Array, right: Array, kernel: str, range: float) -> Array:
    """Return the kernel between two sets of points, with shape (len(left), len(right))."""
    squared = cdist(left / range, right / range, "sqeuclidean")
    # Beyond 40 ranges the correlation is nil, and would only breed slow subnormal numbers.
    return KERNELS[kernel].value(np.minimum(squared, 40**2, out=squared))


@dataclass(frozen=True, eq=False)
class Exact:
    """K = correlation + `ratio` diag(`noise`) at `points` (n, d), and the `columns` C (n, q).

    `noise` is each point's noise variance over their mean.
    """

    points: Array
    columns: Array
    noise: Array
    kernel: str
    range: float
    ratio: float

    def quadratic(self) -> tuple[Array, float]:
        """Return Cᵀ K⁻¹ C and log det K."""
        return self._white.T @ self._white, 2 * np.log(self._factor.diagonal()).sum()

    def krige(self, targets: Array) -> tuple[Array, Array]:
        """Return simple kriging's prediction of each column, and its variance with no nugget."""
        white = self._cross(targets)
        return white @ self._white, np.maximum(1 - np.vecdot(white, white), 0)

    def errors(self, targets: Array, count: int, rng: np.random.Generator) -> Array:
        """Return joint draws (count, m) of the error of `krige`."""
        white, joint = self._cross(targets), correlation(targets, targets, self.kernel, self.range)
        joint = blas.dsyrk(-1.0, white.T, 1.0, joint.T, trans=1, lower=1, overwrite_c=1)
        return Dense(joint.T).draw(count, rng)

    def precision(self) -> tuple[Array, Array]:
        """Return K⁻¹ C and the diagonal of K⁻¹."""
        return self._whitener.T @ self._white, np.vecdot(self._whitener.T, self._whitener.T)

    def _cross(self, targets: Array) -> Array:
        cross = correlation(targets, self.points, self.kernel, self.range)
        return np.asarray(blas.dtrmm(1.0, self._whitener, cross.T, lower=1, overwrite_b=1).T)

    @cached_property
    def _factor(self) -> Array:
        matrix = correlation(self.points, self.points, self.kernel, self.range)
        return cholesky(matrix, np.maximum(self.ratio * self.noise, SMALLEST_RATIO))

    @cached_property
    def _whitener(self) -> Array:
        return np.asarray(lapack.dtrtri(self._factor, lower=1)[0])

    @cached_property
    def _white(self) -> Array:
        return np.asarray(blas.dtrsm(1.0, self._factor, self.columns, lower=1))


def cholesky(matrix: Array, ratio: float | Array) -> Array:
    """Return the lower factor of `matrix + diag(ratio)`, overwriting the matrix."""
    matrix[np.diag_indices_from(matrix)] += ratio
    return np.asarray(linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False))
