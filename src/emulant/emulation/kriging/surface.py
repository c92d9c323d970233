"""Universal kriging on plain arrays, for a given covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import spatial, special

from emulant.arrays import Array
from emulant.emulation.kriging.exact import Exact
from emulant.emulation.kriging.mixing import Mixing, batches


@dataclass(frozen=True, eq=False)
class Surface:
    """Values y = Xβ + field + noise, where the solver's columns are [X y] and β is unknown.

    The field's variance is `variance`, or else follows from the mean variance of the `noise`, or
    else is estimated. The share `measured` of that noise is the points' own stated errors, and the
    rest is the nugget.
    """

    solver: Exact | Mixing
    count: int
    kernel: str
    range: float
    variance: float | None
    noise: float | None
    measured: float
    estimated: int  # How many of the range, the variance and the nugget were left open.

    @cached_property
    def scale(self) -> float:
        """The variance of the field."""
        stated = self.variance or (self.noise or 0) / self.solver.ratio
        return stated or self._regression[2] / (self.count - len(self._regression[0]))

    @property
    def nugget_ratio(self) -> float:
        """The nugget over the variance of the field."""
        return self.solver.ratio * (1 - self.measured)

    @cached_property
    def log_likelihood(self) -> float:
        """The restricted log likelihood."""
        beta, _, squares, logdet = self._regression
        degrees = self.count - len(beta)
        return float(
            -(degrees * np.log(2 * np.pi * self.scale) + logdet + squares / self.scale) / 2
        )

    def predict(self, targets: Array, terms: Array, noise: bool) -> tuple[Array, Array]:
        """Return the mean and the standard deviation at targets where X is `terms`."""
        mean, variance, trend = self._moments(targets, terms)
        variance += np.vecdot(trend, trend) + self._independent(noise)
        return mean, self._sd * np.sqrt(variance)

    def draw(
        self, targets: Array, terms: Array, noise: bool, count: int, rng: np.random.Generator
    ) -> Array:
        """Return conditional simulations with shape (count, m)."""
        mean, _, trend = self._moments(targets, terms)
        errors = self.solver.errors(targets, count, rng)
        errors += rng.standard_normal((count, trend.shape[1])) @ trend.T
        errors += rng.standard_normal(errors.shape) * np.sqrt(self._independent(noise))
        return np.asarray(mean + self._sd * errors)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Return the error and the standard deviation of each value, predicted from the others."""
        (solved, diagonal), (beta, root, _, _) = self.solver.precision(), self._regression
        diagonal = diagonal - ((solved[:, :-1] @ root) ** 2).sum(1)
        return solved @ np.r_[-beta, 1] / diagonal, self._sd / np.sqrt(diagonal)

    @cached_property
    def _sd(self) -> float:
        """The field's sd, widened to give Student's 95% interval if the covariance is estimated."""
        degrees = max(self.count - len(self._regression[0]) - self.estimated + 1, 1)
        widening = special.stdtrit(degrees, 0.975) / special.ndtri(0.975) if self.estimated else 1
        return float(widening * np.sqrt(self.scale))

    def _independent(self, noise: bool) -> float:
        return self.nugget_ratio if noise else self._unresolved

    @cached_property
    def _unresolved(self) -> float:
        """The part of the nugget's ratio that is field, though too fine for the knots.

        The rest is the variogram of the residuals, followed from near neighbours to no distance.
        """
        if isinstance(self.solver, Exact):
            return 0.0
        if self.measured:  # The errors of measurement are stated, so the nugget is all field.
            return self.nugget_ratio
        points, ratio = self.solver.sums.points, self.solver.ratio
        residual = self.solver.precision()[0] @ np.r_[-self._regression[0], 1] * ratio
        distance, other = spatial.KDTree(points).query(points, min(6, self.count))
        pairs = other != np.arange(self.count)[:, None]
        halves = (residual[other] - residual[:, None])[pairs] ** 2 / 2
        line = np.vander(distance[pairs] / self.range, 2, increasing=True)
        noise = np.linalg.lstsq(line, halves)[0][0]
        return float(ratio * np.clip(1 - noise / (np.mean(residual**2) + 1e-300), 0, 1))

    def _moments(self, targets: Array, terms: Array) -> tuple[Array, Array, Array]:
        """Return the mean, the variance for a known β, and a factor of what β's error adds."""
        parts = [self.solver.krige(targets[rows]) for rows in batches(len(targets))]
        kriged, variance = map(np.concatenate, zip(*parts, strict=True))
        rest, (beta, root, _, _) = terms - kriged[:, :-1], self._regression
        return kriged[:, -1] + rest @ beta, variance, rest @ root

    @cached_property
    def _regression(self) -> tuple[Array, Array, float, float]:
        """β, a factor of its covariance, the residual sum of squares and the log determinants."""
        gram, logdet = self.solver.quadratic()
        root = np.linalg.inv(np.linalg.cholesky(gram[:-1, :-1])).T
        along = gram[-1, :-1] @ root
        squares = max(gram[-1, -1] - along @ along, 1e-300)
        return root @ along, root, squares, logdet - 2 * np.log(root.diagonal()).sum()
