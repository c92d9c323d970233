"""A group's observations, reduced once to a few sums that hold what they say about the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import chdtri

from emulant.arrays import Array
from emulant.calibration.algebra import DENSE, Whitener, independent, multiply
from emulant.calibration.errors.fields import Field
from emulant.calibration.model import Group
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank

LOG_2PI = float(np.log(2 * np.pi))
WHOLE = 256  # With sampled errors, up to this many observations are all kept.
PATTERNS = 96  # Beyond that, this many sums measure the errors.


@dataclass(frozen=True, eq=False)
class Statistics:
    """The m sums `weights @ (values - mean)`, called `data`, in which the fixed noise is white.

    Only the first k sums depend on the parameters, through `loadings` (rank, k) and `blocks`
    (blocks, k, k). The sums' distribution is exact. If `complete`, so is the likelihood of all the
    observations, whose other combinations add `rest` to the squared distance and `constant` to the
    log density. The distance has `freedom` degrees of freedom.
    `power` and `typical` are the group's.
    """

    weights: Array
    data: Array
    loadings: Array
    blocks: Array
    terms: Sequence[Field]
    complete: bool
    freedom: int
    rest: float
    constant: float
    power: float
    typical: Array
    _shapes: dict[tuple[int, int], Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls, group: Group, noise: Sequence[Covariance] | None = None, runs: Array | None = None
    ) -> "Statistics":
        """Reduce a group, with its own fixed noise or this one.

        The predictions are the emulator's, or else sums of the rows of `runs`, which have no error.
        """
        noise = group.parts() if noise is None else noise
        loadings, blocks = (group.loadings, group.blocks) if runs is None else (runs, [])
        spanned = not blocks or all(source.within_loadings for source in group.sources)
        whitener, basis, count = _directions(group, noise, loadings, spanned)
        count = count if spanned else len(basis)
        weights = whitener.transposed(basis)
        if not whitener.exact:  # A triangular step keeps the last sums free of the loadings.
            root = np.linalg.cholesky((weights @ multiply(noise, weights).T)[::-1, ::-1])
            weights = linalg.solve_triangular(root, weights[::-1], lower=True)[::-1]
        residual, seen = group.values - group.mean, weights[:count]
        data, white = weights @ residual, whitener(residual[None])[0]
        everything = len(basis) >= whitener.freedom
        complete = whitener.exact and (everything or (spanned and not group.terms))
        rest = float(np.sum((white - data @ basis) ** 2)) if complete else 0.0
        jacobian = sum(
            float(np.log(item.slope / item.match.scale).sum()) for item in group.comparisons
        )
        constant = -2 * jacobian + whitener.log_determinant + whitener.freedom * LOG_2PI + rest
        return cls(
            weights,
            data,
            loadings @ seen.T,
            np.array([_between(seen, parts) for parts in blocks]).reshape(
                len(blocks), count, count
            ),
            group.terms,
            complete,
            whitener.freedom if complete else len(data),
            rest,
            -0.5 * (constant if complete else len(data) * LOG_2PI),
            group.power if blocks else 1.0,
            group.typical,
        )

    @property
    def count(self) -> int:
        """The number k of sums that depend on the parameters."""
        return int(self.loadings.shape[1])

    def shape(self, term: int, shape: int) -> Array:
        """Return the covariance (m, m) of the sums under one field, at a scale of one."""
        if (term, shape) not in self._shapes:
            (knots, white), (at_knots, share) = self._seen[term], self.terms[term].at_knots(shape)
            covariance = knots.T @ (at_knots @ knots) + share * white
            covariance[np.diag_indices_from(covariance)] += 1e-14 * np.trace(covariance)
            self._shapes[term, shape] = covariance
        return self._shapes[term, shape]

    @cached_property
    def _seen(self) -> list[tuple[Array, Array]]:
        sums = self.weights
        return [(term.map.T @ sums.T, (sums * term.white) @ sums.T) for term in self.terms]


def _between(weights: Array, parts: Sequence[Covariance]) -> Array:
    """Return the covariance of the sums under these parts."""
    total = np.zeros((len(weights),) * 2)
    for part in parts:
        if isinstance(part, LowRank) and not np.any(part.noise):
            factor = part.factor @ weights.T
            total += factor.T @ factor
        else:
            total += part.multiply(weights) @ weights.T
    return total


def _directions(
    group: Group, noise: Sequence[Covariance], loadings: Array, spanned: bool
) -> tuple[Whitener, Array, int]:
    """Return a whitener, orthonormal directions after it, and how many the loadings span."""
    whitener = Whitener(noise, group.size, group.levels)
    moved = _orthonormal(whitener(loadings))
    if whitener.exact and group.size <= (WHOLE if group.terms else 0 if spanned else DENSE):
        return whitener, np.linalg.qr(moved.T, "complete")[0].T, len(moved)
    patterns = np.vstack(
        [moved[:0], *(f.patterns(PATTERNS // len(group.terms)) for f in group.terms)]
    )
    others = _orthonormal(whitener(patterns), moved)
    if excess := _excess(
        group, whitener, np.vstack([moved, others]), np.vstack([loadings, patterns])
    ):
        whitener = Whitener([*noise, *excess], group.size, group.levels)
        whitener.exact, moved = False, _orthonormal(whitener(loadings))
        others = _orthonormal(whitener(patterns), moved)
    elif not whitener.exact:
        others = _orthonormal(np.vstack([others, _solved(whitener, noise, moved)]), moved)
    return whitener, np.vstack([moved, others]), len(moved)


def _excess(group: Group, whitener: Whitener, basis: Array, vectors: Array) -> list[LowRank]:
    """Return the rough error that the fixed noise leaves unexplained, if a field must take it up.

    The sums are chosen as if it were known. Else they would dwell where the fixed noise is least.
    """
    residual = group.values - group.mean
    white = whitener(residual[None])[0]
    if not group.terms or np.sum((white - white @ basis.T @ basis) ** 2) < 2 * whitener.freedom:
        return []
    unit = np.sum([term.white for term in group.terms], axis=0)
    plain = Whitener([independent(np.where(unit > 0, unit, 1e200))], group.size, group.levels)
    span, rough = _orthonormal(plain(vectors)), plain(residual[None])[0]
    rough -= rough @ span.T @ span
    return [independent(unit * np.median(rough[unit > 0] ** 2) / chdtri(1, 0.5))]


def _orthonormal(vectors: Array, known: Array | None = None) -> Array:
    """Return an orthonormal basis of the rows' span, less the span of the `known` basis."""
    lengths = np.linalg.norm(vectors, axis=1)
    keep = lengths > 1e-12 * lengths.max(initial=0)
    vectors = vectors[keep] / lengths[keep, None]
    for basis in () if known is None else (known, known):  # A second pass mends the rounding.
        vectors -= vectors @ basis.T @ basis
    axes, values, _ = np.linalg.svd(vectors.T, full_matrices=False)
    return axes.T[values > (1e-10 if known is None else 1e-6)]


def _solved(whitener: Whitener, noise: Sequence[Covariance], vectors: Array) -> Array:
    """Divide rows by the whitened noise, by conjugate gradients. An early stop only costs width."""
    solution, residual, direction = np.zeros(vectors.shape), vectors.copy(), vectors.copy()
    squares = np.vecdot(residual, residual)
    for _ in range(min(100, 10 + 10**8 // max(vectors.size, 1) // 10)):
        if squares.max(initial=0) < 1e-8:
            break
        product = whitener(multiply(noise, whitener.transposed(direction)))
        step = squares / np.maximum(np.vecdot(direction, product), 1e-300)
        solution += step[:, None] * direction
        residual -= step[:, None] * product
        squares, earlier = np.vecdot(residual, residual), np.maximum(squares, 1e-300)
        direction = residual + (squares / earlier)[:, None] * direction
    return solution
