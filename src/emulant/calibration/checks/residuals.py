"""One group's misfit and slopes after whitening, and the least-squares fit of several groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import Whitener, multiply, simplified
from emulant.calibration.model import Group
from emulant.covariance.base import Covariance

PROBES = 8  # Random vectors that measure the correlation which an inexact whitener leaves.


@dataclass(frozen=True, eq=False)
class Errors:
    """A sum of covariances over a group's values, with the map that whitens it.

    The `shared` rows (k, n) are whitened patterns of error that other groups have too.
    """

    parts: list[Covariance]
    whiten: Whitener
    shared: Array

    @classmethod
    def of(cls, group: Group, parts: Sequence[Covariance], shared: Array | None = None) -> Self:
        simple = [new for part in parts for new in simplified(part, group.size)]
        whiten = Whitener(simple, group.size, group.levels)
        return cls(simple, whiten, np.zeros((0, group.size)) if shared is None else whiten(shared))

    def left(self, directions: Array) -> Array:
        """Multiply rows by the whitened errors' covariance, which is I if the map is exact."""
        if self.whiten.exact:
            return directions
        return self.whiten(multiply(self.parts, self.whiten.transposed(directions)))

    @cached_property
    def overdispersion(self) -> float:
        """The variance of the whitened sum of squares, over that of independent errors."""
        if self.whiten.exact:
            return 1.0
        probes = np.random.default_rng(0).standard_normal((PROBES, len(self.whiten.sd)))
        return max(float(np.mean(self.left(probes) ** 2)), 1.0)


@dataclass(frozen=True, eq=False)
class Regression:
    """A group as `values = u @ slopes + error`, whitened, for the parameters' normal scores u."""

    errors: Errors
    values: Array
    slopes: Array

    @classmethod
    def of(cls, errors: Errors, misfit: Array, slopes: Array, scores: Array) -> Self:
        white = errors.whiten(np.vstack([misfit + scores @ slopes, slopes]))
        return cls(errors, white[0], white[1:])

    @cached_property
    def information(self) -> Array:
        """The Fisher information about u."""
        return np.asarray(self.slopes @ self.slopes.T)

    def freeing(self, directions: Array) -> "Regression":
        """Return the regression in which the values may shift along these whitened rows at will."""
        basis = np.linalg.qr(directions.T)[0]
        both = np.vstack([self.values, self.slopes])
        both = both - both @ basis @ basis.T
        return Regression(self.errors, both[0], both[1:])


@dataclass(frozen=True, eq=False)
class Solution:
    """The posterior `mean` and `covariance` of u, given some regressions and u ~ N(0, I)."""

    mean: Array
    covariance: Array

    @classmethod
    def of(cls, regressions: Sequence[Regression]) -> Self:
        information = np.sum([each.information for each in regressions], axis=0)
        covariance = np.linalg.inv(np.eye(len(information)) + information)
        moments = np.sum([each.slopes @ each.values for each in regressions], axis=0)
        return cls(covariance @ moments, covariance)

    def residual(self, regression: Regression) -> Array:
        return np.asarray(regression.values - self.mean @ regression.slopes)

    def scatter(self, regression: Regression, directions: Array) -> Array:
        """Return the covariance of `directions @ residual`: the errors', less what was fitted."""
        moved = directions @ regression.slopes.T
        errors = regression.errors.left(directions) @ directions.T
        return np.asarray(errors - moved @ self.covariance @ moved.T)
