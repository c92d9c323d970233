"""The maximum of a likelihood within bounds, its curvature, and its profile intervals."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri

from emulant.arrays import Array, evenly
from emulant.calibration.problem import Problem

PROBABILITY = 0.95
SIDE = 10  # The points of a profile on each side of the estimate.
CANDIDATES, CLIMBS = 128, 8  # The search starts from the best quarter of the candidate draws.
RESTARTS = 16  # The draws from which a point of a profile may start, if they beat the last point.
STEP = 0.01  # Of a posterior sd, in the differences that give the curvature.


class Profile(NamedTuple):
    """One parameter's `values`, the log likelihood's `drop` there, and the interval's ends."""

    values: Array
    drop: Array
    lower: float
    upper: float
    closed: bool


@dataclass(frozen=True, eq=False)
class Maximiser:
    """Maximises a problem's likelihood, with the `draws` of its posterior as starts and scales."""

    problem: Problem
    draws: Array

    @cached_property
    def maximum(self) -> tuple[float, Array]:
        """The greatest log likelihood, and where it is."""
        starts = evenly(self.draws, CANDIDATES)
        starts = starts[np.argsort(-self.problem.log_likelihood(starts))[: CANDIDATES // 4]]
        climbs = (self._climb(start, self._box) for start in evenly(starts, CLIMBS))
        return max(climbs, key=lambda pair: pair[0])

    def covariance(self) -> Array:
        """Invert the curvature at the maximum. A parameter on a bound is held, and gets NaN."""
        best, step = self.maximum[1], STEP * self.draws.std(0)
        inside = np.abs(self._box.T - best).min(0) > step
        up, down = (self.problem.gradient(best + sign * np.diag(step))[1] for sign in (1, -1))
        curvature = ((down - up) / (2 * step[:, None]))[np.ix_(inside, inside)]
        curvature, covariance = (curvature + curvature.T) / 2, np.full(up.shape, np.nan)
        if (np.linalg.eigvalsh(curvature * np.outer(step[inside], step[inside])) > 0).all():
            covariance[np.ix_(inside, inside)] = np.linalg.inv(curvature)
        return covariance

    def profile(self, i: int, heavy_tails: bool) -> Profile:
        """Return the profile of parameter i, over twice the span of its draws.

        The interval ends where the deviance reaches its chi-square quantile. With `heavy_tails` it
        is widened, if need be, until it holds as large a share of the draws.
        """
        (top, best), own = self.maximum, self.draws[:, i]
        margin = np.ptp(own) / 2
        ends = np.clip([own.min() - margin, own.max() + margin], *self._box[i])
        sides = np.linspace(best[i], ends, SIDE + 1).T  # Each runs outwards from the estimate.
        drops = top - np.array([self._heights(i, side) for side in sides])
        # The root of the deviance is nearly linear. Its least value further out bridges any dips.
        roots = np.minimum.accumulate(np.sqrt(2 * drops.clip(0))[:, ::-1], axis=1)[:, ::-1]

        limit = np.sqrt(chdtri(1, 1 - PROBABILITY))
        if heavy_tails:
            at_draws = np.interp(own, _in_order(sides), _in_order(roots))
            limit = max(limit, np.quantile(at_draws, PROBABILITY))
        lower, upper = (float(np.interp(limit, *each)) for each in zip(roots, sides, strict=True))
        closed = bool(roots[:, -1].min() >= limit)
        return Profile(_in_order(sides), _in_order(drops), lower, upper, closed)

    def _heights(self, i: int, values: Array) -> list[float]:
        """Hold parameter i at each value, and climb from the last point or from a better draw."""
        x, box, heights = self.maximum[1], self._box.copy(), []
        for value in values:
            starts = np.vstack([x, evenly(self.draws, RESTARTS)])
            starts[:, i] = box[i] = value
            height, x = self._climb(starts[self.problem.log_likelihood(starts).argmax()], box)
            heights.append(height)
        return heights

    def _climb(self, start: Array, box: Array) -> tuple[float, Array]:
        unit = self.draws.std(0)

        def loss(step: Array) -> tuple[float, Array]:
            value, slope = self.problem.gradient((start + unit * step)[None])
            return -value[0], -slope[0] * unit

        bounds, options = ((box.T - start) / unit).T, {"gtol": 1e-3, "ftol": 1e-12, "maxfun": 200}
        found = minimize(loss, 0 * start, jac=True, bounds=bounds, options=options)
        return -float(found.fun), start + unit * found.x

    @cached_property
    def _box(self) -> Array:
        return np.array([prior.support for prior in self.problem.priors.values()], float)


def _in_order(sides: Array) -> Array:
    """Join two sides that both start at the estimate."""
    return np.asarray(np.r_[sides[0, :0:-1], sides[1]])
