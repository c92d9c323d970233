"""A group's values, reduced once to a few sufficient statistics.

With the fixed errors' covariance F and the loadings L at the values, the statistics L F⁻¹ z hold
all that z says about the weights. Sampled error terms need more statistics, which measure them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import chdtri

from emulant.arrays import Array
from emulant.calibration.algebra import DENSE, LOG_2PI, Whitener, independent, multiply, orthonormal
from emulant.calibration.errors.base import ErrorTerm
from emulant.calibration.model import Group
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank

WHOLE = 256  # With sampled errors, up to this many values are all kept.


@dataclass(frozen=True, eq=False)
class Statistics:
    """The m statistics `data = matrix @ (values - mean)`, in which the fixed errors are white.

    Only the first k depend on the parameters, through `loadings` (rank, k) and `blocks`
    (blocks, k, k). The statistics' distribution is exact. If they are `complete`, so is the
    likelihood of all the values, whose other combinations add `rest` to the squared distance and
    `constant` to the log density.
    """

    matrix: Array
    data: Array
    loadings: Array
    blocks: Array
    terms: Sequence[ErrorTerm]
    complete: bool
    degrees_of_freedom: int
    rest: float
    constant: float
    _covariances: dict[tuple[int, int], Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls, group: Group, noise: Sequence[Covariance] | None = None, runs: Array | None = None
    ) -> "Statistics":
        """Reduce a group, with its own fixed errors or with `noise` in their place.

        The predictions are the surrogate's, or else sums of the rows of `runs`, with no error.
        """
        noise = group.parts() if noise is None else noise
        loadings, blocks = (group.loadings, group.blocks) if runs is None else (runs, [])
        spanned = not blocks or all(source.within_loadings for source in group.sources)
        # An error that other groups share is seen only by the moved statistics.
        reach = np.vstack([loadings, group.shared_patterns])
        whitener, basis, moved = _directions(group, noise, reach, spanned)
        moved = moved if spanned else len(basis)
        matrix = whitener.transposed(basis)
        if not whitener.exact:  # A triangular step keeps the last statistics free of the loadings.
            root = np.linalg.cholesky((matrix @ multiply(noise, matrix).T)[::-1, ::-1])
            matrix = linalg.solve_triangular(root, matrix[::-1], lower=True)[::-1]

        residual = group.values - group.mean
        data, count = matrix @ residual, whitener.degrees_of_freedom
        complete = whitener.exact and (len(basis) >= count or (spanned and not group.terms))
        if complete:
            rest = float(np.sum((whitener(residual[None])[0] - data @ basis) ** 2))
            constant = -0.5 * (whitener.log_determinant + count * LOG_2PI + rest)
            constant += group.log_jacobian
        else:
            count, rest, constant = len(data), 0.0, -0.5 * len(data) * LOG_2PI
        between = [_between(matrix[:moved], parts) for parts in blocks]
        return cls(
            matrix=matrix,
            data=data,
            loadings=loadings @ matrix[:moved].T,
            blocks=np.reshape(between, (len(blocks), moved, moved)),
            terms=group.terms,
            complete=complete,
            degrees_of_freedom=count,
            rest=rest,
            constant=constant,
        )

    @property
    def moved(self) -> int:
        """The number k of statistics that depend on the parameters."""
        return int(self.loadings.shape[1])

    def covariance(self, term: int, shape: int) -> Array:
        """Return the statistics' covariance (m, m) under one error term, at a scale of one."""
        if (term, shape) not in self._covariances:
            covariance = self._projections[term](shape)
            covariance[np.diag_indices_from(covariance)] += 1e-14 * np.trace(covariance)
            self._covariances[term, shape] = covariance
        return self._covariances[term, shape]

    @cached_property
    def _projections(self) -> list[Callable[[int], Array]]:
        return [term.projected(self.matrix) for term in self.terms]


def _between(weights: Array, parts: Sequence[Covariance]) -> Array:
    """Return the covariance of the statistics under these parts."""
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
    moved = orthonormal(whitener(loadings))
    if whitener.exact and group.size <= (WHOLE if group.terms else 0 if spanned else DENSE):
        return whitener, np.linalg.qr(moved.T, "complete")[0].T, len(moved)
    patterns = np.vstack([moved[:0], *(term.patterns() for term in group.terms)])
    others = orthonormal(whitener(patterns), moved)
    if excess := _excess(
        group, whitener, np.vstack([moved, others]), np.vstack([loadings, patterns])
    ):
        whitener = Whitener([*noise, *excess], group.size, group.levels)
        whitener.exact, moved = False, orthonormal(whitener(loadings))
        others = orthonormal(whitener(patterns), moved)
    elif not whitener.exact:
        others = orthonormal(np.vstack([others, _solved(whitener, noise, moved)]), moved)
    return whitener, np.vstack([moved, others]), len(moved)


def _excess(group: Group, whitener: Whitener, basis: Array, vectors: Array) -> list[LowRank]:
    """Return the rough error that the fixed noise leaves unexplained, if a field must take it up.

    The statistics are chosen as if it were known. Else they would dwell where the noise is least.
    """
    residual = group.values - group.mean
    white = whitener(residual[None])[0]
    if (
        not group.terms
        or np.sum((white - white @ basis.T @ basis) ** 2) < 2 * whitener.degrees_of_freedom
    ):
        return []
    unit = np.sum([term.white for term in group.terms], axis=0)
    plain = Whitener([independent(np.where(unit > 0, unit, 1e200))], group.size, group.levels)
    span, rough = orthonormal(plain(vectors)), plain(residual[None])[0]
    rough -= rough @ span.T @ span
    return [independent(unit * np.median(rough[unit > 0] ** 2) / chdtri(1, 0.5))]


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
