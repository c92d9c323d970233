"""Linear maps kept as products of sparse matrices, and the sparse algebra that builds them."""

from dataclasses import dataclass
from functools import reduce
from operator import matmul
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.errors import LimitError

Sparse: TypeAlias = Any  # A scipy.sparse array.

MAX_WEIGHTS = 100_000_000


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A product of sparse matrices, applied from first to last. It is never multiplied out."""

    factors: tuple[Sparse, ...]

    @classmethod
    def picking(cls, entries: Array, size: int) -> "LinearMap":
        """Return the map that picks `entries` from a vector of length `size`."""
        rows = np.arange(entries.size + 1)
        matrix = sparse.csr_array((np.ones(entries.size), entries, rows), (entries.size, size))
        return cls((matrix,))

    @property
    def shape(self) -> tuple[int, int]:
        return self.factors[-1].shape[0], self.factors[0].shape[1]

    @property
    def T(self) -> "LinearMap":
        return LinearMap(tuple(factor.T for factor in reversed(self.factors)))

    def __abs__(self) -> "LinearMap":
        """Return a bound on the size of each weight: the product of the factors' sizes."""
        return LinearMap(tuple(map(abs, self.factors)))

    @property
    def touched(self) -> Array:
        """The columns on which some row depends."""
        return np.flatnonzero(abs(self).T @ np.ones(self.shape[0]))

    def then(self, other: "LinearMap") -> "LinearMap":
        """Return the map that applies this one and then `other`."""
        return LinearMap(self.factors + other.factors)

    def tosparse(self) -> Sparse:
        """Multiply the factors out. An anomaly's product is much larger than its factors."""
        return reduce(matmul, reversed(self.factors)).tocsr()

    def __matmul__(self, values: Array) -> Array:
        """Map an array of shape (cells, ...). Cells that the map does not use may hold NaN."""
        result = values.reshape(values.shape[0], -1)
        for factor in self.factors:
            result = factor @ result
        return np.asarray(result).reshape(self.shape[0], *values.shape[1:])


def ranges(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Concatenate `range(start, start + count)`. Return each item's source row, and the items."""
    if counts.sum() > MAX_WEIGHTS:
        raise LimitError(
            f"The operator needs {counts.sum():,} weights, and the limit is {MAX_WEIGHTS:,}. "
            "Average the ensemble before fitting, or use fewer observations."
        )
    rows = np.repeat(np.arange(counts.size), counts)
    return rows, np.arange(rows.size) + (starts - np.cumsum(counts) + counts)[rows]


def rowwise_product(left: Sparse, right: Sparse) -> Sparse:
    """Return the matrix whose row i is the Kronecker product of the two rows i."""
    left, right = left.tocsr(), right.tocsr()
    lengths, partners = np.diff(left.indptr), np.diff(right.indptr)
    source, item = ranges(right.indptr[:-1].repeat(lengths), partners.repeat(lengths))
    columns = left.indices[source].astype(np.int64) * right.shape[1] + right.indices[item]
    starts = np.r_[0, np.cumsum(lengths * partners)]
    shape = left.shape[0], left.shape[1] * right.shape[1]
    return sparse.csr_array((left.data[source] * right.data[item], columns, starts), shape)


def scaled(matrix: Sparse, rows: Array | None = None, columns: Array | None = None) -> Sparse:
    """Multiply rows and columns by numbers, and drop the zeros, so that they never touch a NaN."""
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    if rows is not None:
        matrix.data *= np.repeat(rows, np.diff(matrix.indptr))
    if columns is not None:
        matrix.data *= columns[matrix.indices]
    matrix.eliminate_zeros()
    return matrix


def normalised(weights: Sparse, valid: Array | None = None) -> Sparse:
    """Turn weights into means over the valid cells. A row with no such cell becomes empty."""
    weights = scaled(weights, columns=valid)
    totals = weights.sum(axis=1)
    return scaled(weights, rows=1 / np.where(totals == 0, 1, totals))


def filled(matrix: Sparse) -> Array:
    """Which rows of a CSR matrix have entries."""
    return np.asarray(np.diff(matrix.indptr) > 0)
