"""A Gaussian process conditioned on runs: its predictions and their derivatives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, cho_solve, lapack

from emulant.arrays import Array
from emulant.gp.base import Process
from emulant.gp.base import Pullback as Pullback
from emulant.gp.distances import lift_left, lift_right
from emulant.gp.grids import GridVariance
from emulant.gp.hyperparameters import Features, Hyperparameters
from emulant.gp.kernels import KERNELS
from emulant.gp.likelihood import factorise


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """One process over the unit box, shared by the k columns of `outputs`.

    `inputs` has shape (runs, d) and `outputs` (runs, k). Variances are those of `hyper` times
    `scale`, plus any that lie between `levels`. They are one number per input: whoever holds the
    process knows each column's own scale.
    """

    hyper: Hyperparameters
    inputs: Array
    outputs: Array
    scale: float = 1.0
    levels: tuple[GridVariance, ...] = ()

    def mean(self, inputs: Array) -> Array:
        """Return the predictive mean at inputs of shape (n, d), with shape (n, k)."""
        features = self.hyper.features(inputs)
        return np.asarray(features.amplitude[:, None] * (self._cross(features) @ self.alpha))

    def means_without(self, inputs: Array, runs: Array) -> Array:
        """Return the means (copies, n, k) at inputs (copies, n, d), each without one of n runs."""
        features = self.hyper.features(inputs.reshape(-1, inputs.shape[-1]))
        cross = self._cross(features).reshape(-1, len(runs), len(self.inputs))
        inverse = self._whitener[:, runs].T @ self._whitener
        share = np.vecdot(cross, inverse) / inverse[np.arange(len(runs)), runs]
        means = cross @ self.alpha - share[:, :, None] * self.alpha[runs]
        return np.asarray(features.amplitude.reshape(-1, len(runs), 1) * means)

    def predict(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        """Return the mean (n, k) and the variance (n,); the forced mean has no nugget."""
        features = self.hyper.features(inputs)
        mean, variance, _ = self._moments(features, self._cross(features), forced_mean)
        return mean, sum((each.profile(inputs)[1] ** 2 for each in self.levels), variance)

    def covariance(self, inputs: Array, forced_mean: bool = False) -> Array:
        """Return the joint covariance of the predictions, with shape (n, n)."""
        features = self.hyper.features(inputs)
        points, trend = features.points, features.trend / features.amplitude[:, None]
        white = self._whiten(self._cross(features))
        joint = KERNELS[self.hyper.kernel].value(lift_left(points) @ lift_right(points))
        joint += trend @ trend.T - white @ white.T
        joint[np.diag_indices_from(joint)] += 0 if forced_mean else self._nugget
        joint *= self.scale * np.outer(features.amplitude, features.amplitude)
        for gap, sd, _ in (each.profile(inputs) for each in self.levels):
            joint += np.outer(sd, sd) * (gap[:, None] == gap)
        return joint

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        """Return `predict`'s results, and a function from gradients in them to one in inputs."""
        hyper, runs = self.hyper, self._runs
        features = hyper.features(inputs)
        amplitude, trend = features.amplitude[:, None], features.trend
        squared = lift_left(features.points) @ self._lifted
        value, slope = KERNELS[hyper.kernel].value_and_slope(squared)
        cross = (trend / amplitude) @ self.run_trend.T + value
        mean, variance, white = self._moments(features, cross, forced_mean)
        profiles = {each.column: each.profile(inputs)[1:] for each in self.levels}

        def pullback(d_mean: Array, d_variance: Array) -> Array:
            d_unit = 2 * self.scale * d_variance[:, None] * amplitude**2
            d_cross = (amplitude * d_mean) @ self.alpha.T - d_unit * self._unwhiten(white)
            d_trend = (d_cross @ self.run_trend + d_unit * trend / amplitude) / amplitude
            d_log_amplitude = (
                (d_mean * mean).sum(1) + 2 * d_variance * variance - (d_trend * trend).sum(1)
            )
            d_cross *= slope
            d_points = d_cross @ runs.points - d_cross.sum(1)[:, None] * features.points
            d_warped = d_points / hyper.ranges + np.outer(d_log_amplitude, hyper.tilt)
            d_warped += hyper.trend_pullback(features.warped, d_trend)
            d_inputs: Array = d_warped * hyper.warp_slope(inputs)
            for column, (sd, d_sd) in profiles.items():
                d_inputs[:, column] += 2 * d_variance * sd * d_sd
            return d_inputs

        return mean, sum((sd**2 for sd, _ in profiles.values()), variance), pullback

    def approximation(self) -> Process:
        from emulant.gp.sketch import Sketch

        return Sketch(self)

    def _cross(self, features: Features) -> Array:
        """Return the covariance with the runs, divided by both amplitudes."""
        cross = KERNELS[self.hyper.kernel].value(lift_left(features.points) @ self._lifted)
        trend = features.trend / features.amplitude[:, None]
        summed: Array = blas.dgemm(1.0, self.run_trend, trend.T, 1.0, cross.T, overwrite_c=1)
        return summed.T

    def _moments(
        self, features: Features, cross: Array, forced_mean: bool
    ) -> tuple[Array, Array, Array]:
        amplitude = features.amplitude
        mean = amplitude[:, None] * (cross @ self.alpha)
        white = self._whiten(cross)
        prior = 1 + np.vecdot(features.trend, features.trend) / amplitude**2
        unit = np.maximum(prior - np.vecdot(white, white), 0)
        unit += 0 if forced_mean else self._nugget
        return mean, self.scale * amplitude**2 * unit, white

    def _whiten(self, cross: Array) -> Array:
        """Return cross L⁻ᵀ in place. The inverse of the covariance itself would lose accuracy."""
        white: Array = blas.dtrmm(1.0, self._whitener, cross.T, lower=1, overwrite_b=1)
        return white.T

    def _unwhiten(self, white: Array) -> Array:
        """Return white L⁻¹."""
        return np.asarray(blas.dtrmm(1.0, self._whitener, white.T, lower=1, trans_a=1).T)

    @property
    def _nugget(self) -> float:
        return self.hyper.nugget

    @cached_property
    def _runs(self) -> Features:
        return self.hyper.features(self.inputs)

    @cached_property
    def _lifted(self) -> Array:
        return lift_right(self._runs.points)

    @cached_property
    def run_trend(self) -> Array:
        """The trend's terms at the runs, divided by the amplitude."""
        return np.asfortranarray(self._runs.trend / self._runs.amplitude[:, None])

    @cached_property
    def _solved(self) -> tuple[Array, Array]:
        value = KERNELS[self.hyper.kernel].value(lift_left(self._runs.points) @ self._lifted)
        factor = factorise(value, self.hyper.nugget, self.run_trend)
        alpha = cho_solve((factor, True), self.outputs / self._runs.amplitude[:, None])
        return alpha, lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]

    @property
    def alpha(self) -> Array:
        """The weight of each run in the mean: K⁻¹ y, with the amplitudes divided out."""
        return self._solved[0]

    @property
    def _whitener(self) -> Array:
        return self._solved[1]
