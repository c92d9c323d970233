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
    """A sum of covariances over a group's values, with the map that whitens it."""

    parts: list[Covariance]
    whiten: Whitener

    @classmethod
    def of(cls, group: Group, parts: Sequence[Covariance]) -> Self:
        simple = [new for part in parts for new in simplified(part, group.size)]
        return cls(simple, Whitener(simple, group.size, group.levels))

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
    """A group as `values = u @ slopes + error`, whitened, for standard normal coefficients u.

    The first coefficients are the parameters' normal scores. The first row of `values` is observed,
    and any others are simulated.
    """

    errors: Errors
    values: Array
    slopes: Array

    @classmethod
    def of(cls, errors: Errors, values: Array, slopes: Array) -> Self:
        return cls(errors, errors.whiten(values), errors.whiten(slopes))

    @cached_property
    def information(self) -> Array:
        """The Fisher information about u."""
        return np.asarray(self.slopes @ self.slopes.T)

    def freeing(self, directions: Array) -> "Regression":
        """Return the regression in which the values may shift along these whitened rows at will."""
        basis = np.linalg.qr(directions.T)[0]
        values, slopes = (rows - rows @ basis @ basis.T for rows in (self.values, self.slopes))
        return Regression(self.errors, values, slopes)


@dataclass(frozen=True, eq=False)
class Solution:
    """The posterior `mean` (rows of values, p) and `covariance` of u, for u ~ N(0, I)."""

    mean: Array
    covariance: Array

    @classmethod
    def of(cls, regressions: Sequence[Regression]) -> Self:
        information = np.sum([each.information for each in regressions], axis=0)
        covariance = np.linalg.inv(np.eye(len(information)) + information)
        moments = np.sum([each.values @ each.slopes.T for each in regressions], axis=0)
        return cls(moments @ covariance, covariance)

    def residual(self, regression: Regression) -> Array:
        return np.asarray(regression.values - self.mean @ regression.slopes)

    def squares(self, regression: Regression) -> Array:
        """Return the sum of the squared residuals of each row of values."""
        return np.asarray(np.sum(self.residual(regression) ** 2, axis=1))

    def scatter(self, regression: Regression, directions: Array) -> Array:
        """Return the covariance of `directions @ residual`: the errors', less what was fitted."""
        moved = directions @ regression.slopes.T
        errors = regression.errors.left(directions) @ directions.T
        return np.asarray(errors - moved @ self.covariance @ moved.T)
