"""A correlation between knots that is a Kronecker product, and so need never be formed."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from emulant.arrays import Array


@dataclass(frozen=True, eq=False)
class Separable:
    """The Kronecker product of `factors`, in which knot i has the row and the column `place[i]`.

    Every row of the product belongs to one knot.
    """

    factors: list[Array]
    place: Array

    @classmethod
    def whole(cls, matrix: Array) -> Self:
        """Return a correlation that has no structure, as a product of one factor."""
        return cls([matrix], np.arange(len(matrix)))

    def matrix(self) -> Array:
        """Return the correlation in full. It may be a factor itself, so it must not be changed."""
        product = reduce(np.kron, self.factors)
        in_order = np.array_equal(self.place, np.arange(len(product)))
        return product if in_order else product[np.ix_(self.place, self.place)]

    def entries(self, rows: Array, columns: Array) -> Array:
        """Return the correlations of some pairs of knots."""
        along = np.unravel_index(self.place, [len(factor) for factor in self.factors])
        each = (
            f[index[rows], index[columns]] for f, index in zip(self.factors, along, strict=True)
        )
        return np.asarray(reduce(np.multiply, each))

    def between(self, weights: Array) -> Array:
        """Return the covariance WᵀCW of sums that have these weights (knots, sums)."""
        product = in_order = weights[np.argsort(self.place)]
        before = 1
        for factor in self.factors:
            product = factor @ product.reshape(before, len(factor), -1)
            before *= len(factor)
        return np.asarray(in_order.T @ product.reshape(in_order.shape))

    def eigenvectors(self) -> Array:
        """Return the eigenvectors as columns, from the largest eigenvalue down."""
        values, vectors = zip(*map(np.linalg.eigh, self.factors), strict=True)
        order = np.argsort(-reduce(np.kron, values), kind="stable")
        return np.asarray(reduce(np.kron, vectors)[np.ix_(self.place, order)])
