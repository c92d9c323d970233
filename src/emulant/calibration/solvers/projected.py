"""The normal likelihood of a reduced group, for many weights and variances at once."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from emulant.arrays import Array
from emulant.calibration.solvers.statistics import Statistics
from emulant.priors import Prior

BATCH = 200_000  # The entries of a stack of matrices that stays in the cache.
WIDER = 1.05  # The step of a difference in the variances, large enough to outweigh rounding.

Slopes = tuple[Array, Array, Array]


def bordered_root(covariance: Array, residual: Array) -> tuple[Array, Array]:
    """Return the Cholesky factor L of C, and L⁻¹r, for stacks of them by one factorisation."""
    count, size = residual.shape
    bordered = np.empty((count, size + 1, size + 1))
    bordered[:, :size, :size] = covariance
    bordered[:, size, :size] = residual
    bordered[:, size, size] = 1e300
    root = np.linalg.cholesky(bordered)
    return root[:, :size, :size], root[:, size, :size]


def distance_and_determinant(covariance: Array, residual: Array) -> tuple[Array, Array]:
    """Return rᵀC⁻¹r and log det C for stacks of them."""
    root, white = bordered_root(covariance, residual)
    return np.vecdot(white, white), 2 * np.log(np.einsum("nii->ni", root)).sum(1)


class Projected:
    """The likelihood with the error terms at any values of their `priors`, given as `nuisance`."""

    def __init__(self, statistics: Statistics) -> None:
        self.statistics = statistics
        self.priors: dict[str, Prior] = {}
        for term in statistics.terms:
            self.priors |= term.priors
        self._size = len(statistics.data)
        self._blocks = statistics.blocks * (1 + 1e-13 * np.eye(statistics.count))

    def __call__(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        """Return the log likelihood, with shape (n,).

        Where inflated variances outweigh the other errors, they shrink the distance. Were the log
        determinant left whole, it would pull the parameters to where the variances are small. So
        there it varies with them only by `power`.
        """
        distance, penalty = self.split(weights, variances, nuisance)
        if self.statistics.power < 1:
            wider = self.split(weights, WIDER * variances, nuisance)[1]
            penalty = penalty + self._relief(penalty, wider) - self.typical_relief(nuisance)
        return np.asarray(self.statistics.constant - 0.5 * (distance + penalty))

    def gradient(self, weights: Array, variances: Array, nuisance: Array) -> tuple[Array, Array]:
        """Return the gradients of the log likelihood in the weights and in the variances."""
        d_weights, distance, penalty = self.slopes(weights, variances, nuisance)
        if self.statistics.power < 1:
            wider = WIDER * self.slopes(weights, WIDER * variances, nuisance)[2]
            penalty = penalty + self._relief(penalty, wider)
        return -0.5 * d_weights, -0.5 * (distance + penalty)

    def typical_relief(self, nuisance: Array) -> Array:
        """Return `_relief` at the typical variances, where the likelihood is the normal one."""
        weights = np.zeros((len(nuisance), len(self.statistics.loadings)))
        typical = np.tile(self.statistics.typical, (len(nuisance), 1))
        return self._relief(*(self.split(weights, by * typical, nuisance)[1] for by in (1, WIDER)))

    def _relief(self, penalty: Array, wider: Array) -> Array:
        """Return (1 - power) (tr C⁻¹V - log det C), by a difference. V is the blocks' part."""
        return np.asarray((1 - self.statistics.power) * ((wider - penalty) / (WIDER - 1) - penalty))

    def split(self, weights: Array, variances: Array, nuisance: Array) -> tuple[Array, Array]:
        """Return the sums' squared distance, and the rest of minus twice their log density."""
        parts = []
        for residual, covariance, rest in self.normals(weights, variances, nuisance):
            parts.append(np.add(distance_and_determinant(covariance, residual), rest))
        distance, penalty = np.hstack(parts)
        return distance, penalty

    def slopes(self, weights: Array, variances: Array, nuisance: Array) -> Slopes:
        """Return the gradients of `split`: one in the weights, and both parts' in the variances."""
        k, parts = self.statistics.count, []
        for residual, covariance, _ in self.normals(weights, variances, nuisance):
            inverse = np.linalg.inv(covariance)[:, :k]
            solved = np.vecdot(inverse, residual[:, None])
            distance = -np.vecdot(solved @ self._blocks, solved).T
            penalty = np.tensordot(inverse[..., :k], self._blocks, ((1, 2), (1, 2)))
            parts.append((-2 * solved @ self.statistics.loadings.T, distance, penalty))
        d_weights, distance, penalty = map(np.vstack, zip(*parts, strict=True))
        return d_weights, distance, penalty

    def precision(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        """Return the precision (n, rank, rank) that the observations have about the weights."""
        k, loadings = self.statistics.count, self.statistics.loadings
        normals = self.normals(weights, variances, nuisance)
        return np.vstack(
            [loadings @ np.linalg.inv(c)[:, :k, :k] @ loadings.T for _, c, _ in normals]
        )

    def normals(
        self, weights: Array, variances: Array, nuisance: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield residuals, their covariances, and what other sums add to the two of `split`."""
        k, step = self.statistics.count, max(BATCH // max(self._size, 1) ** 2, 8)
        for start in range(0, len(weights), step):
            rows = slice(start, start + step)
            residual, covariance, rest = self.noise(nuisance[rows])
            residual[:, :k] -= weights[rows] @ self.statistics.loadings
            covariance[:, :k, :k] += np.tensordot(variances[rows], self._blocks, 1)
            yield residual, covariance, rest

    def states(self, nuisance: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the scale and the shape of each field."""
        ends = np.cumsum([len(term.priors) for term in self.statistics.terms], dtype=int)
        for term, values in zip(self.statistics.terms, np.split(nuisance, ends, 1), strict=False):
            yield term.locate(values)

    def natural(self, nuisance: Array) -> tuple[Array, Array]:
        """Return the error terms' own values, and any log weight that the likelihood gives them."""
        return nuisance, np.zeros(len(nuisance))

    def noise(self, nuisance: Array) -> tuple[Array, Array, Array]:
        covariance = np.tile(np.eye(self._size), (len(nuisance), 1, 1))
        for term, (scales, shapes) in enumerate(self.states(nuisance)):
            for matrix, scale, shape in zip(covariance, scales, shapes.tolist(), strict=True):
                matrix += scale**2 * self.statistics.shape(term, shape)
        return np.tile(self.statistics.data, (len(nuisance), 1)), covariance, np.zeros((2, 1))


class Diagonalised(Projected):
    """The likelihood with no sampled errors, in axes along which the widest block is diagonal.

    The other blocks have few columns, so only a small matrix is left to factorise at each point.
    """

    def __init__(self, statistics: Statistics) -> None:
        super().__init__(statistics)
        k = statistics.count
        spectra = [np.linalg.eigh(block) for block in statistics.blocks]
        factors = [
            (axes * np.sqrt(v.clip(0)))[:, v > 1e-13 * v.max(initial=0)] for v, axes in spectra
        ]
        ranks = np.array([factor.shape[1] for factor in factors], int)
        self._wide = int(ranks.argmax()) if ranks.size else 0
        values, axes = spectra[self._wide] if ranks.size else (np.zeros(k), np.eye(k))
        self._values = np.outer(np.arange(len(ranks)) == self._wide, values.clip(0))
        self._owner = np.repeat(np.arange(len(ranks)), ranks)
        narrow = self._owner != self._wide
        self._owner = self._owner[narrow]
        self._columns = axes.T @ np.hstack([np.zeros((k, 0)), *factors])[:, narrow]
        self._loadings, self._data = statistics.loadings @ axes, statistics.data[:k] @ axes
        self._others = float(np.sum(statistics.data[k:] ** 2))

    def split(self, weights: Array, variances: Array, nuisance: Array) -> tuple[Array, Array]:
        if len(self._owner) >= max(len(self._data), 1):
            return super().split(weights, variances, nuisance)
        residual, inverse, inner, own = self._woodbury(weights, variances)
        solved = residual * inverse
        explained, determinant = distance_and_determinant(inner, solved @ self._columns)
        distance = np.vecdot(solved, residual) - explained + self._others
        return distance, determinant + np.log(own).sum(1) - np.log(inverse).sum(1)

    def slopes(self, weights: Array, variances: Array, nuisance: Array) -> Slopes:
        if len(self._owner) >= max(len(self._data), 1):
            return super().slopes(weights, variances, nuisance)
        residual, inverse, inner, own = self._woodbury(weights, variances)
        posterior, owners = np.linalg.inv(inner), np.eye(len(self._values))[self._owner]
        errors = np.vecdot(posterior, ((residual * inverse) @ self._columns)[:, None])
        solved = (residual - errors @ self._columns.T) * inverse
        diagonal = inverse - inverse**2 * (posterior.reshape(len(own), -1) @ self._products.T)
        narrow = (own - np.einsum("nii->ni", posterior)) / own**2
        distance = -(solved**2 @ self._values.T + (errors / own) ** 2 @ owners)
        return -2 * solved @ self._loadings.T, distance, diagonal @ self._values.T + narrow @ owners

    def typical_relief(self, nuisance: Array) -> Array:
        return self._typical_relief

    @cached_property
    def _typical_relief(self) -> Array:
        return super().typical_relief(np.empty((1, 0)))

    def gram(self, vectors: Array, variances: Array) -> Array:
        """Return X P Xᵀ for rows of weights X (n, q, rank), without forming the precision P."""
        _, inverse, inner, _ = self._woodbury(vectors[:, 0], variances)
        seen = vectors @ self._loadings
        solved = seen * inverse[:, None]
        shared = solved @ self._columns
        return np.asarray(solved @ seen.mT - shared @ np.linalg.solve(inner, shared.mT))

    def _woodbury(self, weights: Array, variances: Array) -> tuple[Array, Array, Array, Array]:
        size = len(self._owner)
        inverse = 1 / (1 + variances @ self._values)
        own = np.maximum(variances[:, self._owner], 1e-100)
        inner = inverse @ self._products
        inner[:, :: size + 1] *= 1 + 1e-13
        inner[:, :: size + 1] += 1 / own
        residual = self._data - weights @ self._loadings
        return residual, inverse, inner.reshape(len(own), size, size), own

    @cached_property
    def _products(self) -> Array:
        products = self._columns[:, :, None] * self._columns[:, None]
        return np.asarray(products.reshape(len(self._data), len(self._owner) ** 2))
