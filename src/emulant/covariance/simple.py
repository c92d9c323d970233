"""Covariances that are given whole, or as a low rank plus a diagonal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from emulant.arrays import Array


@dataclass(frozen=True, eq=False)
class Dense:
    """A matrix as it stands. Its rows are comparable once they are divided by `units`."""

    matrix: Array
    units: Array | float = 1.0

    def diagonal(self) -> Array:
        return np.diag(self.matrix)

    def multiply(self, vectors: Array) -> Array:
        return np.asarray(vectors @ self.matrix)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(rng.standard_normal((count, len(self.root))) @ self.root)

    @cached_property
    def root(self) -> Array:
        """R with RᵀR equal to the matrix, the most important rows first."""
        root, order, rank, _ = linalg.lapack.dpstrf(self.matrix / np.outer(self.units, self.units))
        return np.asarray(np.triu(root)[:rank, np.argsort(order)] * self.units)


@dataclass(frozen=True, eq=False)
class LowRank:
    """The matrix `factor.T @ factor + diag(noise)`, with `factor` of shape (rank, cells)."""

    factor: Array
    noise: Array | float = 0.0

    def diagonal(self) -> Array:
        return np.asarray(np.einsum("rc,rc->c", self.factor, self.factor) + self.noise)

    def multiply(self, vectors: Array) -> Array:
        return np.asarray((vectors @ self.factor.T) @ self.factor + vectors * self.noise)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        rank, cells = self.factor.shape
        draws: Array = rng.standard_normal((count, rank)) @ self.factor
        if np.any(self.noise):
            white = rng.standard_normal((count, cells))
            draws += np.multiply(white, np.sqrt(self.noise), out=white)
        return draws
