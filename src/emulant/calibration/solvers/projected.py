"""The normal likelihood of a group's sufficient statistics, for many points at once."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from emulant.arrays import Array
from emulant.calibration.errors.base import locate, priors_of
from emulant.calibration.model import State
from emulant.calibration.solvers.statistics import Statistics
from emulant.priors import Prior

BATCH = 200_000  # The entries of a stack of matrices that stays in the cache.
JITTER = 1e-13  # Added to diagonals, in proportion, so that rounding cannot make them indefinite.

Correction: TypeAlias = Callable[[Array, Array, Array], Array]
"""Maps the weights, variances and hyperparameters at n points to a term (n,) of the likelihood."""


class Normals(NamedTuple):
    """A stack of n normal distributions, each with its `residual` and `covariance`.

    `rest` (2, n) is what the statistics that are not among them add to the squared distance, and
    to the rest of minus twice the log density.
    """

    residual: Array
    covariance: Array
    rest: Array

    def split(self) -> Array:
        """Return the squared distance, and the rest of minus twice the log density, as (2, n)."""
        root, white = bordered_root(self.covariance, self.residual[:, None])
        own = np.array([np.vecdot(white, white)[:, 0], log_determinant(root)])
        return np.asarray(own + self.rest)


def bordered_root(covariance: Array, residuals: Array) -> tuple[Array, Array]:
    """Return the Cholesky factors L of a stack of C, and L⁻¹r for residuals (n, j, size).

    NumPy cannot solve a stack of triangular systems. But the factor of C bordered by r has L⁻¹r
    in its last rows.
    """
    count, rows, size = residuals.shape
    bordered = np.empty((count, size + rows, size + rows))
    bordered[:, :size, :size] = covariance
    bordered[:, size:, :size] = residuals
    bordered[:, size:, size:] = 1e300 * np.eye(rows)
    root = np.linalg.cholesky(bordered)
    return root[:, :size, :size], root[:, size:, :size]


def log_determinant(root: Array) -> Array:
    """Return log det C for a stack of its Cholesky factors."""
    return np.asarray(2 * np.log(np.einsum("nii->ni", root)).sum(1))


class Projected:
    """The likelihood at any values of the error terms' hyperparameters, given as `nuisance`.

    Any `correction` is added to the log likelihood of a response's sites.
    """

    method = "projected"

    def __init__(self, statistics: Statistics, correction: Correction | None = None) -> None:
        self.statistics, self.correction = statistics, correction
        self.priors: Mapping[str, Prior] = priors_of(statistics.terms)
        self.size = len(statistics.data)
        self._blocks = statistics.blocks * (1 + JITTER * np.eye(statistics.moved))

    @property
    def name(self) -> str:
        return self.method + ", latent" * bool(self.correction)

    def log_likelihood(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        distance, penalty = self.split(weights, variances, nuisance)
        return self._completed(distance + penalty, weights, variances, nuisance)

    def given(self, state: State, alone: Normals, root: Array, white: Array) -> Array:
        """Return the log likelihood given other groups, from its part of their Cholesky factor."""
        total = np.vecdot(white, white) + log_determinant(root) + alone.rest.sum(0)
        return self._completed(total, *state)

    def _completed(self, total: Array, weights: Array, variances: Array, nuisance: Array) -> Array:
        """Return the log likelihood, from minus twice the statistics' log density."""
        logs = self.statistics.constant - 0.5 * total
        if self.correction:
            logs += self.correction(weights, variances, self._values(nuisance))
        return np.asarray(logs)

    def _values(self, nuisance: Array) -> Array:
        """Return the hyperparameters that this solver's nuisance stands for."""
        return nuisance

    def gradient(self, weights: Array, variances: Array, nuisance: Array) -> tuple[Array, Array]:
        slopes = []
        for residual, covariance, _ in self.normals(weights, variances, nuisance):
            inverse = np.linalg.inv(covariance)
            slopes.append(self.pulled(np.vecdot(inverse, residual[:, None]), inverse))
        d_weights, d_variances = map(np.vstack, zip(*slopes, strict=True))
        return d_weights, d_variances

    def pulled(self, solved: Array, inverse: Array) -> tuple[Array, Array]:
        """Return the gradients, given C⁻¹r and C⁻¹ for the statistics' residuals and covariance."""
        k = self.statistics.moved
        squares = np.vecdot(solved[:, :k] @ self._blocks, solved[:, :k]).T
        traces = np.tensordot(inverse[:, :k, :k], self._blocks, ((1, 2), (1, 2)))
        return solved[:, :k] @ self.statistics.loadings.T, 0.5 * (squares - traces)

    def hyperparameters(
        self, weights: Array, variances: Array, nuisance: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        return self.rounded(nuisance), np.zeros(len(nuisance))

    def rounded(self, hyperparameters: Array) -> Array:
        """Round each choice among forms down to the index of its form."""
        terms = self.statistics.terms
        choices = ["flag_meanings" in term.attrs[name] for term in terms for name in term.priors]
        return np.where(choices, np.floor(hyperparameters), hyperparameters)

    def resolves(self, hyperparameters: Array) -> bool:
        return True

    def split(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        """Return the statistics' squared distance, and the rest of minus twice the log density."""
        return np.hstack([some.split() for some in self.normals(weights, variances, nuisance)])

    def precision(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        """Return the precision (n, rank, rank) that the observations have about the weights."""
        k, loadings = self.statistics.moved, self.statistics.loadings
        normals = self.normals(weights, variances, nuisance)
        inverses = (np.linalg.inv(some.covariance)[:, :k, :k] for some in normals)
        return np.vstack([loadings @ inverse @ loadings.T for inverse in inverses])

    def normals(self, weights: Array, variances: Array, nuisance: Array) -> Iterator[Normals]:
        """Yield the statistics' distribution at each point, a batch of points at a time."""
        step = max(BATCH // max(self.size, 1) ** 2, 8)
        for start in range(0, len(weights), step):
            rows = slice(start, start + step)
            yield self._normal(weights[rows], variances[rows], nuisance[rows])

    def normal(self, weights: Array, variances: Array, nuisance: Array) -> Normals:
        """Return the distribution at each point by which other groups are conditioned on this."""
        return self._normal(weights, variances, nuisance)

    def _normal(self, weights: Array, variances: Array, nuisance: Array) -> Normals:
        k, (residual, covariance, rest) = self.statistics.moved, self.errors(nuisance)
        residual[:, :k] -= weights @ self.statistics.loadings
        covariance[:, :k, :k] += self._emulated(variances)
        return Normals(residual, covariance, rest)

    def _emulated(self, variances: Array) -> Array:
        """Return the blocks' covariance of the moved statistics."""
        k = self.statistics.moved
        return (variances @ self._blocks.reshape(len(self._blocks), k * k)).reshape(
            len(variances), k, k
        )

    def errors(self, nuisance: Array) -> Normals:
        """Return the statistics' distribution before the surrogates' part is added."""
        count = len(nuisance)
        covariance = np.tile(np.eye(self.size), (count, 1, 1))
        for term, (scales, shapes) in enumerate(locate(self.statistics.terms, nuisance)):
            for matrix, scale, shape in zip(covariance, scales, shapes.tolist(), strict=True):
                matrix += scale**2 * self.statistics.covariance(term, shape)
        return Normals(np.tile(self.statistics.data, (count, 1)), covariance, np.zeros((2, count)))


class Diagonalised(Projected):
    """The likelihood with no sampled errors, in axes along which the widest block is diagonal.

    The other blocks have few columns, so by Woodbury's identity only a small matrix is left to
    factorise at each point.
    """

    def __init__(self, statistics: Statistics, correction: Correction | None = None) -> None:
        super().__init__(statistics, correction)
        k = statistics.moved
        spectra = [np.linalg.eigh(block) for block in statistics.blocks]
        factors = [
            (axes * np.sqrt(v.clip(0)))[:, v > JITTER * v.max(initial=0)] for v, axes in spectra
        ]
        ranks = np.array([factor.shape[1] for factor in factors], int)
        widest = int(ranks.argmax()) if ranks.size else 0
        values, axes = spectra[widest] if ranks.size else (np.zeros(k), np.eye(k))
        block_of_column = np.repeat(np.arange(len(ranks)), ranks)
        narrow = block_of_column != widest

        self._diagonals = np.outer(np.arange(len(ranks)) == widest, values.clip(0))
        self._block_of_column = block_of_column[narrow]
        self._columns = axes.T @ np.hstack([np.zeros((k, 0)), *factors])[:, narrow]
        self._loadings, self._data = statistics.loadings @ axes, statistics.data[:k] @ axes
        self._unmoved = float(np.sum(statistics.data[k:] ** 2))
        self._saves_work = narrow.sum() < max(k, 1)

    def split(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        if not self._saves_work:
            return super().split(weights, variances, nuisance)
        residual = self._data - weights @ self._loadings
        inverse, inner, narrow = self._woodbury(variances)
        solved = residual * inverse
        distance, penalty = np.vecdot(solved, residual) + self._unmoved, -np.log(inverse).sum(1)
        if narrow.size:
            root, white = bordered_root(inner, (solved @ self._columns)[:, None])
            distance -= np.vecdot(white, white)[:, 0]
            penalty += log_determinant(root) + np.log(narrow).sum(1)
        return np.array([distance, penalty])

    def gradient(self, weights: Array, variances: Array, nuisance: Array) -> tuple[Array, Array]:
        if not self._saves_work:
            return super().gradient(weights, variances, nuisance)
        residual = self._data - weights @ self._loadings
        inverse, inner, narrow = self._woodbury(variances)
        posterior = np.linalg.inv(inner)  # Of the errors along the narrow blocks' columns.
        errors = np.vecdot(posterior, ((residual * inverse) @ self._columns)[:, None])
        solved = (residual - errors @ self._columns.T) * inverse
        precision = inverse - inverse**2 * (posterior.reshape(len(narrow), -1) @ self._products.T)
        by_column = (errors**2 - narrow + np.einsum("nii->ni", posterior)) / narrow**2
        d_variances = (solved**2 - precision) @ self._diagonals.T
        d_variances += by_column @ np.eye(len(self._diagonals))[self._block_of_column]
        return solved @ self._loadings.T, 0.5 * d_variances

    def gram(self, vectors: Array, variances: Array) -> Array:
        """Return X P Xᵀ for rows of weights X (n, q, rank), without forming the precision P."""
        inverse, inner, _ = self._woodbury(variances)
        seen = vectors @ self._loadings
        solved = seen * inverse[:, None]
        shared = solved @ self._columns
        return np.asarray(solved @ seen.mT - shared @ np.linalg.solve(inner, shared.mT))

    def _woodbury(self, variances: Array) -> tuple[Array, Array, Array]:
        """Return the diagonal part's inverse, the inner matrix, and the columns' variances."""
        size = len(self._block_of_column)
        inverse = 1 / (1 + variances @ self._diagonals)
        narrow = np.maximum(variances[:, self._block_of_column], 1e-100)
        inner = inverse @ self._products
        inner[:, :: size + 1] *= 1 + JITTER
        inner[:, :: size + 1] += 1 / narrow
        return inverse, inner.reshape(len(narrow), size, size), narrow

    @cached_property
    def _products(self) -> Array:
        products = self._columns[:, :, None] * self._columns[:, None]
        return np.asarray(products.reshape(len(self._data), len(self._block_of_column) ** 2))


def projected(statistics: Statistics, correction: Correction | None = None) -> Projected:
    """Return the exact solver of some statistics."""
    return (Projected if statistics.terms else Diagonalised)(statistics, correction)
