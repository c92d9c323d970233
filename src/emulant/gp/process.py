"""The exact Gaussian process, conditioned on runs: its predictions and their derivatives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, lapack

from emulant.arrays import Array
from emulant.gp.base import Process, Pullback
from emulant.gp.distances import lift_left, lift_right
from emulant.gp.grids import GridVariance
from emulant.gp.hyperparameters import Features, Hyperparameters
from emulant.gp.kernels import KERNELS
from emulant.gp.likelihood import factorise
from emulant.gp.products import plus_product, times_triangle
from emulant.gp.sites import Sites
from emulant.gp.smoother import Smoother


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """One process over the unit box, shared by the k columns of `outputs`. It is a `Process`.

    Attributes
    ----------
    hyper : Hyperparameters
    inputs, outputs : arrays (runs, d) and (runs, k)
    scale : float
        The factor on the covariance of `hyper`.
    grid_variances : tuple of GridVariance
        Variances to add between the levels of a factorial design.
    run_noise : array (runs,), optional
        The factor on the nugget of each run, where their noise differs.
    new_noise : Smoother, optional
        The factor on the nugget of a new run, as a function of its inputs.
    signal_scale : float
        A further factor on the variance of the forced mean, but not on the noise.
    """

    hyper: Hyperparameters
    inputs: Array
    outputs: Array
    scale: float = 1.0
    grid_variances: tuple[GridVariance, ...] = ()
    run_noise: Array | None = None
    new_noise: Smoother | None = None
    signal_scale: float = 1.0

    @property
    def cost(self) -> float:
        return len(self.sites)

    def mean(self, inputs: Array) -> Array:
        features = self.hyper.features(inputs)
        return np.asarray(features.amplitude[:, None] * (self._cross(features) @ self.alpha))

    def means_without(self, inputs: Array, runs: Array) -> Array:
        left_out = self.sites.index[runs]
        features = self.hyper.features(inputs.reshape(-1, inputs.shape[-1]))
        cross = self._cross(features).reshape(-1, len(runs), len(self.sites))
        inverse = self._whitener[:, left_out].T @ self._whitener
        share = np.vecdot(cross, inverse) / inverse[np.arange(len(runs)), left_out]
        means = cross @ self.alpha - share[:, :, None] * self.alpha[left_out]
        return np.asarray(features.amplitude.reshape(-1, len(runs), 1) * means)

    def predict(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        features = self.hyper.features(inputs)
        noise = self._noise(inputs, forced_mean)
        mean, variance, _ = self._moments(features, self._correlations(features), noise)
        return mean, sum((each.at(inputs) for each in self.grid_variances), variance)

    def covariance(self, inputs: Array, forced_mean: bool = False) -> Array:
        features = self.hyper.features(inputs)
        points, trend = features.points, features.trend / features.amplitude[:, None]
        white = self._condition(self._correlations(features), trend)[1]
        joint = KERNELS[self.hyper.kernel].value(lift_left(points) @ lift_right(points))
        joint += trend @ trend.T - white @ white.T
        joint *= self.signal_scale
        joint[np.diag_indices_from(joint)] += self._noise(inputs, forced_mean)
        joint *= self.scale * np.outer(features.amplitude, features.amplitude)
        return sum((each.covariance(inputs) for each in self.grid_variances), joint)

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        hyper, features = self.hyper, self.hyper.features(inputs)
        amplitude, trend = features.amplitude[:, None], features.trend
        value, slope = KERNELS[hyper.kernel].value_and_slope(self._squared(features.points))
        noise = self._noise(inputs, forced_mean)
        mean, variance, white = self._moments(features, value.copy(), noise)  # It may be the slope.

        def pullback(d_mean: Array, d_variance: Array) -> Array:
            d_noise = self.scale * d_variance[:, None] * amplitude**2
            d_unit = 2 * self.signal_scale * d_noise
            d_cross, d_trend = self._condition_pullback(amplitude * d_mean, -d_unit * white)
            d_trend = (d_trend + d_unit * trend / amplitude) / amplitude
            d_log_amplitude = (
                (d_mean * mean).sum(1) + 2 * d_variance * variance - (d_trend * trend).sum(1)
            )
            d_cross *= slope
            d_points = d_cross @ self._features.points - d_cross.sum(1)[:, None] * features.points
            d_warped = hyper.warped_pullback(features, d_points, d_log_amplitude, d_trend)
            d_inputs: Array = d_warped * hyper.warp_slope(inputs)
            if self.new_noise and not forced_mean:
                d_inputs += d_noise * hyper.nugget * self.new_noise.linearise(inputs)[1]
            return sum(
                (each.pullback(inputs, d_variance) for each in self.grid_variances), d_inputs
            )

        return mean, sum((each.at(inputs) for each in self.grid_variances), variance), pullback

    def scaled(self, factor: float, added: tuple[GridVariance, ...] = ()) -> "GaussianProcess":
        return replace(self, scale=self.scale * factor, grid_variances=added)

    def given(self, sites: Array) -> "GaussianProcess":
        """Return the process conditioned on some of its sites alone, by their numbers."""
        taken = self.sites.take(sites)
        return replace(self, inputs=taken.inputs, outputs=taken.means, run_noise=taken.noise)

    def approximation(self) -> Process:
        from emulant.gp.nystrom import nystrom  # Both approximations are subclasses.
        from emulant.gp.subset import SubsetApproximation

        return nystrom(self) or SubsetApproximation(self)

    def in_units(self, variance: Array) -> Array:
        """Return predictive variances (n,) in the units of each column of outputs, as (n, k).

        The process's own `scale` is in its holder's units, so each column's is estimated anew.
        """
        scales = np.mean(self.alpha * self.sites.means / self._features.amplitude[:, None], axis=0)
        return np.asarray(np.outer(variance / self.scale, scales).clip(1e-300))

    @cached_property
    def sites(self) -> Sites:
        """The runs at each distinct input."""
        return Sites.of(self.inputs, self.outputs, self.run_noise)

    @cached_property
    def site_trend(self) -> Array:
        """The trend's terms at the sites, divided by the amplitude."""
        return np.asfortranarray(self._features.trend / self._features.amplitude[:, None])

    @property
    def alpha(self) -> Array:
        """The weight of each site in the mean: K⁻¹ y, with the amplitudes divided out."""
        return self._solved[0]

    def _cross(self, features: Features) -> Array:
        """Return the covariance with the sites, divided by both amplitudes."""
        trend = features.trend / features.amplitude[:, None]
        return plus_product(self._correlations(features), trend, self.site_trend)

    def _correlations(self, features: Features) -> Array:
        """Return the kernel between points and the sites, which leaves out the trend."""
        return KERNELS[self.hyper.kernel].value(self._squared(features.points))

    def _squared(self, points: Array) -> Array:
        """Return the squared distances between points and the sites."""
        return np.asarray(lift_left(points) @ self._lifted)

    def _noise(self, inputs: Array, forced_mean: bool) -> Array | float:
        """Return the noise variance of new runs, before the amplitude and the scale."""
        if forced_mean:
            return 0.0
        return self.hyper.nugget * (self.new_noise.at(inputs) if self.new_noise else 1.0)

    def _moments(
        self, features: Features, correlations: Array, noise: Array | float
    ) -> tuple[Array, Array, Array]:
        """Return the mean, the variance, and the whitened covariance with the sites."""
        amplitude = features.amplitude
        unit_mean, white = self._condition(correlations, features.trend / amplitude[:, None])
        mean = amplitude[:, None] * unit_mean
        prior = 1 + np.vecdot(features.trend, features.trend) / amplitude**2
        unit = self.signal_scale * np.maximum(prior - np.vecdot(white, white), 0) + noise
        return mean, self.scale * amplitude**2 * unit, white

    def _condition(self, correlations: Array, trend: Array) -> tuple[Array, Array]:
        """Return k K⁻¹ y and k L⁻ᵀ, for the covariance k that these give with the sites."""
        cross = plus_product(correlations, trend, self.site_trend)
        return cross @ self.alpha, self._whiten(cross)

    def _condition_pullback(self, d_mean: Array, d_white: Array) -> tuple[Array, Array]:
        """Carry gradients in the results of `_condition` back to its arguments."""
        d_cross = plus_product(self._unwhiten(d_white), d_mean, self.alpha)
        return d_cross, d_cross @ self.site_trend

    def _whiten(self, cross: Array) -> Array:
        """Return cross L⁻ᵀ in place. The inverse of the covariance itself would lose accuracy."""
        return times_triangle(cross, self._whitener, lower=True, transposed=True)

    def _unwhiten(self, white: Array) -> Array:
        """Return white L⁻¹ in place."""
        return times_triangle(white, self._whitener, lower=True, transposed=False)

    @cached_property
    def _features(self) -> Features:
        return self.hyper.features(self.sites.inputs)

    @cached_property
    def _lifted(self) -> Array:
        return lift_right(self._features.points)

    @cached_property
    def _solved(self) -> tuple[Array, Array]:
        value = KERNELS[self.hyper.kernel].value(lift_left(self._features.points) @ self._lifted)
        factor = factorise(value, self.hyper.nugget * self.sites.noise, self.site_trend)
        alpha = cho_solve((factor, True), self.sites.means / self._features.amplitude[:, None])
        return alpha, lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]

    @property
    def _whitener(self) -> Array:
        return self._solved[1]
