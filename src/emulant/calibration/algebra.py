"""Covariances over observations that are never formed, and a way to whiten their sum."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from emulant.arrays import Array
from emulant.covariance.base import Covariance
from emulant.covariance.simple import Dense, LowRank
from emulant.data.operators.linear import LinearMap, Sparse, scaled

LOG_2PI = float(np.log(2 * np.pi))
DENSE = 1500  # The most observations for which a matrix is formed without being given.
PROBES = 64
FAINT = 0.02  # A pattern with less than this share of the noise's variance along it changes little.
ALL_FAINT = 1.0  # Faint patterns may line up, so together they must be smaller than the noise.


@dataclass(frozen=True, eq=False)
class Mapped:
    """H T Hᵀ. With many rows in H, the diagonal is an estimate, exact where H picks cells."""

    map: LinearMap
    part: Covariance

    def diagonal(self) -> Array:
        return self._diagonal

    def multiply(self, vectors: Array) -> Array:
        return apply(self.map, self.part.multiply(apply(self.map.T, vectors)))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return apply(self.map, self.part.draw(count, rng))

    @cached_property
    def _diagonal(self) -> Array:
        rows, first = self.map.shape[0], self.map.factors[0]
        if len(self.map.factors) == 1 and np.diff(first.tocsr().indptr).max() <= 1:
            return np.asarray(first.power(2) @ self.part.diagonal())
        if rows <= DENSE:
            return np.diag(matrix([self], rows))
        return np.asarray((self.draw(PROBES, np.random.default_rng(0)) ** 2).mean(0))


@dataclass(frozen=True, eq=False)
class Across:
    """A covariance times the correlation between the control settings of two observations."""

    part: Covariance
    correlation: Array
    setting: Array

    def diagonal(self) -> Array:
        return np.asarray(self.part.diagonal() * np.diag(self.correlation)[self.setting])

    def multiply(self, vectors: Array) -> Array:
        result = np.zeros(vectors.shape)
        for i, row in enumerate(self.correlation):
            own = self.setting == i
            result[:, own] = self.part.multiply(vectors * row[self.setting])[:, own]
        return result

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        if len(self.setting) <= DENSE:
            return Dense(matrix([self], len(self.setting))).draw(count, rng)
        draws = np.zeros((count, len(self.setting)))
        for row in Dense(self.correlation).root:
            draws += row[self.setting] * self.part.draw(count, rng)
        return draws


def log_sum(logs: Array) -> Array:
    """Return log Σ exp along the first axis, at a fraction of the overhead of SciPy's."""
    top = np.maximum(logs.max(0), -1e300)
    return np.asarray(top + np.log(np.exp(logs - top).sum(0)))


def apply(linear: LinearMap, vectors: Array) -> Array:
    """Map each row of `vectors`."""
    if not len(vectors):
        return np.zeros((0, linear.shape[0]))
    return (linear @ vectors.T).T


def less_product(vectors: Array, left: Array, right: Array) -> Array:
    """Return vectors - left @ right. Mixing the two orders of memory would take thrice as long."""
    product = np.matmul(left, right, out=np.empty_like(vectors))
    return np.asarray(np.subtract(vectors, product, out=product))


def orthonormal(vectors: Array, known: Array | None = None) -> Array:
    """Return an orthonormal basis of the rows' span, less the span of the `known` basis."""
    lengths = np.linalg.norm(vectors, axis=1)
    keep = lengths > 1e-12 * lengths.max(initial=0)
    vectors = vectors[keep] / lengths[keep, None]
    if known is None:
        axes, values, _ = np.linalg.svd(vectors.T, full_matrices=False)
        return np.asarray(axes.T[values > 1e-10])
    for _ in range(2):  # Far quicker by Gram matrices, if a second pass mends the rounding.
        vectors = less_product(vectors, vectors @ known.T, known)
        squares, axes = np.linalg.eigh(vectors @ vectors.T)
        vectors = (axes / np.sqrt(squares.clip(1e-12))).T[squares > 1e-12] @ vectors
    return np.asarray(vectors)


def independent(variance: Array) -> LowRank:
    """Return a diagonal covariance."""
    return LowRank(np.zeros((0, len(variance))), variance)


def mapped(linear: LinearMap, part: Covariance) -> list[Covariance]:
    """Return H T Hᵀ as a sum, of low rank plus a diagonal as far as it can be."""
    if not isinstance(part, LowRank):
        return [Mapped(linear, part)]
    factor, noise = apply(linear, part.factor), np.broadcast_to(part.noise, linear.shape[1])
    if not noise.any():
        return [LowRank(factor)]
    if all(np.diff(step.tocsc().indptr).max() <= 1 for step in linear.factors):
        squares = LinearMap(tuple(step.power(2) for step in linear.factors))
        return [LowRank(factor, squares @ noise)]
    return [LowRank(factor), Mapped(linear, independent(noise))]


def times(factor: float, parts: Iterable[Covariance], size: int) -> list[Covariance]:
    """Return a sum of covariances with its standard deviations multiplied by `factor`."""
    linear = LinearMap((factor * sparse.eye_array(size, format="csr"),))
    return [new for part in parts for new in mapped(linear, part)]


def simplified(part: Covariance, size: int) -> list[Covariance]:
    """Return a field on knots as low rank plus a little, if there are very many values."""
    if size <= DENSE or not (isinstance(part, Mapped) and isinstance(part.part, Dense)):
        return [part]
    root, rank = part.part.root, min(2 * 10**7 // size, 1000)
    return mapped(part.map, LowRank(root[:rank], (root[rank:] ** 2).sum(0)))


def multiply(parts: Iterable[Covariance], vectors: Array) -> Array:
    """Multiply rows by a sum of covariances."""
    return sum((part.multiply(vectors) for part in parts), np.zeros(vectors.shape))


def draw(parts: Sequence[Covariance], size: int, count: int, rng: np.random.Generator) -> Array:
    """Return draws (count, size) of a sum of errors. Its independent parts are drawn as one."""
    simple = [part for part in parts if isinstance(part, LowRank)]
    factor = np.vstack([np.zeros((0, size)), *(part.factor for part in simple)])
    draws = LowRank(factor, sum(part.noise for part in simple)).draw(count, rng)
    for part in parts:
        if not isinstance(part, LowRank):
            draws += part.draw(count, rng)
    return draws


def picked(part: Covariance, columns: Array, size: int) -> list[Covariance]:
    """Return the covariance of some of the values, without the cells that only the others need."""
    picking = LinearMap.picking(columns, size)
    if not (isinstance(part, Mapped) and isinstance(part.part, LowRank)):
        return mapped(picking, part)
    weights, factor, noise = part.map.then(picking).tosparse(), part.part.factor, part.part.noise
    cells = np.unique(weights.indices)
    needed = LowRank(factor[:, cells], np.broadcast_to(noise, weights.shape[1])[cells])
    return mapped(LinearMap((weights[:, cells],)), needed)


def variances(parts: Iterable[Covariance], size: int) -> Array:
    """Return the diagonal of a sum of covariances."""
    return sum((part.diagonal() for part in parts), np.zeros(size))


def matrix(parts: Iterable[Covariance], size: int) -> Array:
    """Form a sum of covariances, a few rows at a time, since the cells behind them may be many."""
    total = np.zeros((size, size))
    for part in parts:
        if isinstance(part, Dense):
            total += part.matrix
        elif isinstance(part, Mapped) and isinstance(part.part, Dense):
            total += part.map @ (part.map @ part.part.matrix).T
        elif isinstance(part, LowRank):
            total += part.factor.T @ part.factor
            total[np.diag_indices(size)] += part.noise
        else:
            for start in range(0, size, 64):
                rows = np.eye(min(64, size - start), size, start)
                total[start : start + 64] += part.multiply(rows)
    return total


class Whitener:
    """A map W with W N Wᵀ = I, for the sum N of `parts`.

    It is `exact` for few observations, for a given matrix, and for low rank plus a diagonal.
    Otherwise the other parts are replaced by their diagonals, and faint patterns are left out. Each
    column of `levels` marks observations with a free common offset, which W removes. For many
    observations and no given matrix, a `quick` one keeps only the broad patterns of any field.
    """

    def __init__(
        self, parts: Sequence[Covariance], size: int, levels: Sparse | None, quick: bool = False
    ) -> None:
        if quick:
            parts = [new for old in parts for new in simplified(old, size)]
        simple = [part for part in parts if isinstance(part, LowRank)]
        others = [part for part in parts if not isinstance(part, LowRank)]
        inner = [part.part if isinstance(part, Mapped) else part for part in others]
        formed = any(isinstance(part, Dense) and len(part.matrix) >= size for part in inner)
        dense = formed or (bool(others) and size <= DENSE)
        self.exact = dense or not (others or (quick and size > DENSE))
        self.sd = np.sqrt(sum((part.noise for part in simple), variances(others, size)))
        self.log_determinant = 2 * float(np.log(self.sd).sum())
        self.degrees_of_freedom, self._levels = size, None
        self._root: Array | None = None
        if levels is not None:
            lengths = np.sqrt(levels.T @ self.sd**-2)
            self._levels = scaled(levels, rows=1 / self.sd, columns=1 / lengths)
            self.log_determinant += float(np.log(lengths**2 / levels.sum(axis=0)).sum())
            self.degrees_of_freedom -= levels.shape[1]
        if dense:
            self._factorise(matrix(parts, size))
        else:
            factors = [self._patterns(part.factor) for part in simple]
            self._decompose(np.vstack([np.zeros((0, size)), *factors]))

    def __call__(self, vectors: Array) -> Array:
        """Whiten each row."""
        return self._decorrelate(self._project(vectors / self.sd), "N")

    def transposed(self, vectors: Array) -> Array:
        """Return `vectors @ W`: the weights on the observations that give each whitened sum."""
        return np.asarray(self._project(self._decorrelate(vectors, "T")) / self.sd)

    def solve(self, vectors: Array) -> Array:
        """Return each row times N⁻¹."""
        return self.transposed(self(vectors))

    @cached_property
    def precision(self) -> Array:
        """The diagonal of N⁻¹."""
        if self._root is None:
            axes = self._turn.T @ self._factor
            shares = self._shrink * (2 - self._shrink * np.vecdot(axes, axes))
            unit = 1 - shares @ np.square(axes, out=axes)
        else:
            unit = np.sum(linalg.lapack.dtrtri(self._root, lower=1)[0] ** 2, axis=0)
        if self._levels is not None:
            unit -= self._levels.power(2).sum(axis=1)
        return np.asarray(np.maximum(unit, 1e-14) / self.sd**2)

    def _project(self, vectors: Array) -> Array:
        if self._levels is None:
            return vectors
        return np.asarray(vectors - (self._levels @ (self._levels.T @ vectors.T)).T)

    def _decorrelate(self, vectors: Array, trans: str) -> Array:
        if self._root is None:
            weights = (vectors @ self._factor.T @ self._turn * self._shrink) @ self._turn.T
            return less_product(vectors, weights, self._factor)
        solved = linalg.solve_triangular(self._root, vectors.T, trans, True, check_finite=False)
        return np.asarray(solved.T)

    def _factorise(self, covariance: Array) -> None:
        unit = self._project(self._project(covariance / self.sd).T / self.sd).T
        if self._levels is not None:
            unit = unit + (self._levels @ self._levels.T).toarray()
        unit[np.diag_indices_from(unit)] *= 1 + 1e-13
        self._root = root = linalg.cholesky(unit, lower=True, check_finite=False)
        self.log_determinant += 2 * float(np.log(np.diag(root)).sum())

    def _patterns(self, factor: Array) -> Array:
        """Return the rows of a factor that are kept, in units of the independent errors."""
        if not self.exact:
            sizes = np.einsum("rn,rn,n->r", factor, factor, self.sd**-2)
            faint = sizes < FAINT
            if sizes[faint].sum() < ALL_FAINT:
                factor = factor[~faint]
        return np.asarray(factor / self.sd)

    def _decompose(self, factor: Array) -> None:
        """Find the principal axes `turn.T @ factor`, and how far W shrinks along each."""
        self._factor = self._project(factor)
        values, self._turn = np.linalg.eigh(self._factor @ self._factor.T)
        if values.size and values[-1] > 1e8:  # The Gram matrix has lost the small values.
            _, lengths, self._factor = np.linalg.svd(self._factor, full_matrices=False)
            values, self._turn = lengths**2, np.eye(len(lengths))
            self._shrink = 1 - 1 / np.sqrt(1 + values)
        else:
            roots = np.sqrt(1 + values)
            self._shrink = 1 / (roots * (1 + roots))
        self.log_determinant += float(np.log1p(values).sum())
