"""The covariance of a process over the unit box, as a function of its hyperparameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array
from emulant.gp.anova import AnovaTerms


class Features(NamedTuple):
    """Inputs as the covariance sees them."""

    warped: Array  # (n, d), on [-1/2, 1/2]
    points: Array  # (n, d × m): m coordinates for each input, in which the kernel measures distance
    amplitude: Array  # (n,)
    trend: Array  # (n, 1 + 2d), times the trend's standard deviations


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """The covariance between inputs u and u' in the unit box, up to a scale:

        a(u) a(u') [k(|(g(u) - g(u')) / ranges|) + nugget δ] + f(u) · f(u')

    Each input is warped by g(u) = log(1 + (exp(warp) - 1) u) / warp - 1/2, which is linear at
    `warp = 0` and goes on as a straight line outside the box. The amplitude is
    a(u) = exp(tilt · g(u)). The trend f holds a constant, each g, and each g², whose three
    variances are `trend`. With `anova`, each input adds more coordinates to the distance.
    """

    kernel: str
    ranges: Array
    nugget: float
    warp: Array
    tilt: Array
    trend: Array
    anova: AnovaTerms | None = None

    @classmethod
    def stationary(cls, kernel: str, ranges: Array, nugget: float) -> "Hyperparameters":
        """Return the plain zero-mean covariance, with no warp, tilt or trend."""
        return cls(kernel, ranges, nugget, 0 * ranges, 0 * ranges, np.zeros(3))

    def vector(self) -> Array:
        """Return the numbers that are optimised.

        They are the log ranges, the warps, the tilts, the log nugget, the log variances of the
        linear and the quadratic trend, and then any numbers of the ANOVA terms.
        """
        variances = np.maximum([self.nugget, *self.trend[1:]], 1e-300)
        parts = [np.log(self.ranges), self.warp, self.tilt, np.log(variances)]
        return np.concatenate([*parts, self.anova.vector()] if self.anova else parts)

    def at(self, vector: Array) -> "Hyperparameters":
        """Return the hyperparameters whose `vector()` is given."""
        by_input = 3 * len(self.ranges)
        log_ranges, warp, tilt = vector[:by_input].reshape(3, -1).copy()
        nugget, *variances = np.exp(vector[by_input : by_input + 3])
        trend = np.where(self.trend > 0, [self.trend[0], *variances], 0.0)
        anova = self.anova and self.anova.at(vector[by_input + 3 :])
        return Hyperparameters(self.kernel, np.exp(log_ranges), nugget, warp, tilt, trend, anova)

    def features(self, inputs: Array) -> Features:
        """Return the features of inputs (n, d)."""
        count, d = inputs.shape
        inside = inputs.clip(0, 1)
        warped = np.log1p(self._growth * inside) / self._bend - 0.5
        if (inside != inputs).any():
            warped += self.warp_slope(inputs) * (inputs - inside)
        points = warped / self.ranges
        if self.anova:
            points = np.dstack([points, self.anova.coordinates(warped)]).reshape(count, -1)
        trend = np.ones((count, 1 + 2 * d))
        trend[:, 1 : 1 + d] = warped
        trend[:, 1 + d :] = warped * warped - 1 / 12
        trend *= self.trend_sd
        return Features(warped, points, np.exp(warped @ self.tilt), trend)

    def warp_slope(self, inputs: Array) -> Array:
        """Return dg/du."""
        return np.asarray(self._growth / self._bend / (1 + self._growth * inputs.clip(0, 1)))

    def warp_change(self, inputs: Array) -> Array:
        """Return dg/d(warp), for inputs inside the box."""
        growth, bend = self._growth, self._bend
        rate = (growth + 1) * inputs / (1 + growth * inputs)
        return np.asarray((rate - np.log1p(growth * inputs) / bend) / bend)

    def tangents(self, features: Features) -> Array:
        """Return the derivative of each coordinate of the points in its own g, as (n, d, m)."""
        if not self.anova:
            return (1 / self.ranges)[None, :, None]
        warped = features.warped
        waves = self.anova.tangents(warped, features.points.reshape(*warped.shape, -1)[..., 1:])
        return np.dstack([np.broadcast_to(1 / self.ranges, warped.shape), waves])

    def warped_pullback(
        self, features: Features, d_points: Array, d_log_amplitude: Array, d_trend: Array
    ) -> Array:
        """Carry gradients with respect to the features back to g."""
        count, d = features.warped.shape
        d_terms = d_trend * self.trend_sd
        d_warped = np.vecdot(d_points.reshape(count, d, -1), self.tangents(features))
        d_warped += d_log_amplitude[:, None] * self.tilt
        d_warped += d_terms[:, 1 : 1 + d] + 2 * features.warped * d_terms[:, 1 + d :]
        return np.asarray(d_warped)

    def stretch_pullback(self, d_log_stretch: Array) -> Array:
        """Carry derivatives (..., d × m, n) in the log of a factor on each coordinate to those in
        the log ranges, followed by those in the numbers of the ANOVA terms."""
        if not self.anova:
            return -d_log_stretch
        *leading, _, count = d_log_stretch.shape
        by_input = d_log_stretch.reshape(*leading, len(self.ranges), -1, count)
        by_term = (self.anova.elasticities @ by_input[..., 1:, :]).swapaxes(-2, -3)
        return np.concatenate([-by_input[..., 0, :], by_term.reshape(*leading, -1, count)], axis=-2)

    @cached_property
    def trend_sd(self) -> Array:
        """The factor of each term of the trend; 12 and 180 give g and g² unit variance."""
        d = len(self.ranges)
        return np.repeat(np.sqrt(self.trend * [1, 12 / d, 180 / d]), [1, d, d])

    @cached_property
    def _bend(self) -> Array:
        """The warp, kept from zero, at which its formula is 0 / 0."""
        return np.where(np.abs(self.warp) < 1e-9, 1e-9, self.warp)

    @cached_property
    def _growth(self) -> Array:
        return np.asarray(np.expm1(self._bend))
