"""Observations that are not normal about the model: other families, or a link in between.

    f ~ N(m, C)        the latent values: the prediction, with the emulator's error and discrepancy
    z_i | f ~ family(link⁻¹(f_i)), independently

The likelihood ∫ Π_i p(z_i | f_i) N(f; m, C) df is found by expectation propagation (EP). Each
factor p(z_i | f_i) is replaced by a normal *site*: a pseudo-observation of f_i with a variance.
That gives a normal likelihood, which every solver handles. It is then corrected one value at a
time: the site's integral over the *cavity*, the distribution of f_i given all the other sites, is
swapped for the true factor's. The result is exact where the latent errors are independent or
negligible, and otherwise lacks only terms in products of two sites' misfits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import LOG_2PI, log_sum
from emulant.calibration.families import Censored, Family, Gaussian
from emulant.emulation.transforms import Transform

# An integral is cut at these multiples of the cavity's sd about its mean, and of the observation's
# rough error about its value. Each piece gets three Gauss-Legendre nodes.
CAVITY_CUTS = np.array([-7, -3.8, -1.8, 0, 1.8, 3.8, 7])
DATA_CUTS = np.array([-40, -10, -3.8, -1.5, 0, 1.5, 3.8, 10, 40])
LEGENDRE = np.polynomial.legendre.leggauss(3)
HERMITE = np.polynomial.hermite_e.hermegauss(6)
NARROW = 0.6  # A cavity this narrow, against the observation's error, needs only `HERMITE`.
EDGE = 1 / 30  # The width of the pieces beside a sharp bound, as a share of the resolution.
SWEEPS, DAMPING = 30, 0.7
NARROWEST = 0.05  # A site is fitted over at least this share of the error, to smooth out kinks.
MOST_GAIN = 0.9  # Of a site that is set by its peak, and not by its variance.
EXCESS = 3.0  # In standard deviations.
WIDEST = 1e3  # A site's sd is at most this multiple of the cavity's and the error's together.


class Sites(NamedTuple):
    """Normal pseudo-observations of the latent values."""

    values: Array
    variances: Array


class Cavities(NamedTuple):
    """The distribution of each latent value given the other sites, over (..., n)."""

    mean: Array
    variance: Array

    @classmethod
    def of(cls, sites: Sites, solved: Array, precision: Array) -> "Cavities":
        """From Σ⁻¹r and the diagonal of Σ⁻¹, for the sites' residuals r and covariance Σ."""
        return cls(sites.values - solved / precision, (1 / precision - sites.variances).clip(0))


@dataclass(frozen=True, eq=False)
class Response:
    """How n `observed` values arise from latent ones.

    `scale` is each one's scale in the family, and `resolution` the least error worth resolving.
    """

    family: Family
    link: Transform | None
    observed: Array
    scale: Array
    resolution: float

    def logpdf(self, latent: Array, factor: Array | float = 1.0) -> Array:
        """Return log p(z_i | f_i) at latent values (..., n), with the scales times `factor`."""
        with np.errstate(over="ignore", invalid="ignore"):
            logs = self.family.logpdf(self.observed, self.natural(latent), self.scale * factor)
        return np.fmax(logs, -1e100)

    def natural(self, latent: Array) -> Array:
        """Undo the link."""
        return self.link.inverse(latent) if self.link else latent

    @property
    def is_normal(self) -> bool:
        """Whether only the link keeps the observations from being normal about the model."""
        return isinstance(self.family, Gaussian)

    def linearised(self) -> Sites:
        """Return the sites that each observation suggests alone."""
        centre, width = self.family.estimate(self.observed, self.scale)
        if isinstance(self.family, Censored):  # A bound alone says little about where the value is.
            span = np.nan_to_num(self.family.upper - self.family.lower, posinf=0) / 4
            width = np.where(np.isnan(self.family.lower), width, width + span + self.resolution)
        if self.link is None:
            return Sites(centre, width**2)
        low, high = self.link.bounds
        margin = np.minimum(width / 2, (high - low) / 4)
        inside = (centre > low) & (centre < high)
        centre = np.where(inside, centre, np.clip(centre, low + margin, high - margin))
        return Sites(self.link.forward(centre), (self.link.slope(centre) * width) ** 2)

    def nominal_variances(self, latent: Array) -> Array:
        """Return the rough variance of each observation about these values, on the latent scale."""
        if not self.family.has_scale:
            expected = self.family.expected(self.natural(latent).clip(0))
            return replace(self, observed=expected).linearised().variances
        slope = self.link.slope(self.natural(self.linearised().values)) if self.link else 1
        return np.asarray((slope * self.scale) ** 2)

    def log_predictive(self, cavities: Cavities, factor: Array | float = 1.0) -> Array:
        """Return log ∫ p(z_i | f) N(f; cavity) df, over (points, n)."""
        mean, sd = np.broadcast_arrays(cavities.mean, np.sqrt(cavities.variance))
        if not sd.any():
            return self.logpdf(mean, factor)
        nodes, weights = HERMITE
        logs = self.logpdf(mean + sd * nodes[:, None, None], factor)
        result = log_sum(logs + np.log(weights / weights.sum())[:, None, None])
        rows, columns = np.nonzero(sd > NARROW * factor * self._smooth_over)
        if rows.size:
            some, own = self.take(columns), np.broadcast_to(factor, sd.shape)[rows, columns]
            nodes, log_weights = some._pieces(mean[rows, columns], sd[rows, columns], own)
            result[rows, columns] = log_sum(log_weights + some.logpdf(nodes, own))
        return result

    def correction(
        self, sites: Sites, cavities: Cavities, distance: Array, factor: Array | float = 1.0
    ) -> Array:
        """Return what the sites' normal log likelihood lacks, given their squared `distance`."""
        variance = cavities.variance + sites.variances
        squares = (sites.values - cavities.mean) ** 2 / variance
        normal = -0.5 * (squares + np.log(variance) + LOG_2PI)
        # For normal values the squares add up to the distance on average, and half their excess
        # has an sd of at most about √n. Far from any fit it has no bound, and a heavy-tailed family
        # would turn it into a false mode. So what lies beyond its usual range is taken off.
        usual = EXCESS * (1 + np.sqrt(len(self.observed)))
        excess = np.maximum(0.5 * (squares.sum(1) - distance) - usual, 0)
        return np.asarray((self.log_predictive(cavities, factor) - normal).sum(1) - excess)

    def propagated(
        self, sites: Sites, cavities_of: Callable[[Sites], Cavities], factor: float = 1.0
    ) -> Sites:
        """Return the sites at which EP settles, by damped parallel updates from these."""
        for _ in range(SWEEPS):
            new = self._matched(cavities_of(sites), factor)
            old_precision, new_precision = (1 - DAMPING) / sites.variances, DAMPING / new.variances
            variances = 1 / (old_precision + new_precision)
            values = variances * (old_precision * sites.values + new_precision * new.values)
            moved = (values - sites.values) ** 2 / variances
            moved += np.log(variances / sites.variances) ** 2
            sites = Sites(values, variances)
            if moved.mean() < 1e-4:
                break
        return sites

    def _matched(self, cavities: Cavities, factor: float) -> Sites:
        """Return the sites that give each cavity the mean and variance that the true factor does.

        Where a heavy tail would need a negative variance, the site keeps the factor's slope, and
        peaks no higher than the factor does.
        """
        width = factor * self._width
        mean, sd = cavities.mean, np.maximum(np.sqrt(cavities.variance), NARROWEST * width)
        nodes, log_weights = self._pieces(mean, sd, factor)
        logs, nodes = self.logpdf(nodes, factor), (nodes - mean) / sd
        log_mass = log_sum(log_weights + logs)
        # The rule's own error in the cavity's moments is taken off.
        before, after = np.exp(log_weights), np.exp(log_weights + logs - log_mass)
        shift = np.sum((after - before) * nodes, 0)
        variance = np.sum(after * (nodes - shift) ** 2, 0) / np.sum(before * nodes**2, 0)

        # In units of the cavity's sd, a site (z, τ) gives it the mean gain × z and the variance
        # 1 - gain, where gain = 1 / (1 + τ). The site's peak lies shift² / (2 gain) above its
        # integral, and may lie no higher than the factor's own does.
        peak = np.maximum(logs.max(0) - log_mass, 1e-9)
        gain = np.maximum(1 - variance, np.minimum(shift**2 / (2 * peak), MOST_GAIN))
        gain = np.clip(gain, (sd / np.hypot(sd, width) / WIDEST) ** 2, 1 - 1e-14)
        left = np.where(gain == 1 - variance, variance, 1 - gain)  # The first keeps its digits.
        return Sites(mean + sd * shift / gain, sd**2 * left / gain)

    def _pieces(self, mean: Array, sd: Array, factor: Array | float) -> tuple[Array, Array]:
        """Return nodes (J, n) and their log weights under the cavities."""
        sd = np.maximum(sd, 1e-6 * self._width)
        own = np.broadcast_to(CAVITY_CUTS[:, None], (len(CAVITY_CUTS), len(mean)))
        cuts = np.sort(np.vstack([own, (self._cuts(factor) - mean) / sd]), axis=0)
        middle, half = (cuts[1:] + cuts[:-1]) / 2, (cuts[1:] - cuts[:-1]) / 2
        nodes, weights = (part[:, None, None] for part in LEGENDRE)
        nodes = middle + half * nodes
        log_weights = np.log(half + 1e-300) + np.log(weights) - 0.5 * nodes**2
        nodes, log_weights = nodes.reshape(-1, len(mean)), log_weights.reshape(-1, len(mean))
        return mean + sd * nodes, log_weights - log_sum(log_weights)

    def _cuts(self, factor: Array | float) -> Array:
        """Return the latent values (J, n) about which each factor changes shape."""
        centre, width = self.family.estimate(self.observed, self.scale)
        steps = DATA_CUTS[:, None] * factor
        cuts = centre + steps * width
        if isinstance(self.family, Censored):
            width = np.where(np.isnan(self.family.lower), width, width + EDGE * self.resolution)
            bounds = np.array([self.family.lower, self.family.upper])
            bounds = np.where(np.isfinite(bounds), bounds, centre)
            cuts = np.vstack([bound + steps * width for bound in bounds])
            steps = np.vstack([steps, steps])
        if self.link is None:
            return np.asarray(cuts)
        (low, high), sites = self.link.bounds, self.linearised()
        inside = (cuts > low) & (cuts < high)
        latent = self.link.forward(np.where(inside, cuts, self.natural(sites.values)))
        return np.where(inside, latent, sites.values + steps * self._width)

    @cached_property
    def _smooth_over(self) -> Array:
        """The distance over which each factor is smooth. A bound may be sharp."""
        if isinstance(self.family, Censored):
            return np.where(np.isnan(self.family.lower), self._width, 0)
        return self._width

    @cached_property
    def _width(self) -> Array:
        """Each observation's rough error, on the latent scale."""
        return np.asarray(np.sqrt(self.linearised().variances))

    def take(self, columns: Array) -> "Response":
        """Return the response of some of the values."""
        family = self.family.with_data(lambda values: values[columns])
        return replace(
            self, family=family, observed=self.observed[columns], scale=self.scale[columns]
        )
