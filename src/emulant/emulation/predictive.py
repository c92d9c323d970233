"""The predictive distribution of single values: a mixture of transformed normals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import erf, ndtr, ndtri

from emulant.arrays import Array
from emulant.emulation.transforms import UNBOUNDED, Transform

IDENTITY = Transform.clipping(UNBOUNDED)

BISECTIONS = 36  # A mixture's quantiles are right to 1e-11 of the distance between its regimes.
CERTAIN = 1 - 1e-9  # The probability at which the other regimes are ignored.
IMPOSSIBLE = 10.0  # The residual that stands for a value with no probability.
CRPS_LEVELS = 32  # So many quantiles stand for a transformed normal. The CRPS is then 0.2% high.


def normal_crps(error: Array, sd: Array) -> Array:
    """Return the continuous ranked probability score, in the error's units. Lower is better."""
    z = error / np.maximum(sd, 1e-100) / np.sqrt(2)
    return np.asarray(error * erf(z) + sd * (np.sqrt(2) * np.exp(-z * z) - 1) / np.sqrt(np.pi))


class LatentNormal(NamedTuple):
    """The distribution of y = link.inverse(z), for a normal z with moments (inputs, cells)."""

    mean: Array
    sd: Array
    link: Transform = IDENTITY

    def quantiles(self, levels: Array) -> Array:
        """Return an array (levels, inputs, cells)."""
        latent = ndtri(levels)[:, None, None] * self.sd
        latent += self.mean
        return self.link.inverse(latent)

    def probits(self, values: Array) -> tuple[Array, Array]:
        """Return Φ⁻¹ of P(y < value) and of P(y ≤ value), which differ at an atom."""
        low, high = self.link.bounds
        with np.errstate(divide="ignore"):
            error = self.link.forward(values.clip(low, high)) - self.mean
        z = error / np.maximum(self.sd, 1e-100)
        constant = (self.sd == 0) & (np.abs(error) <= 1e-12 * np.abs(self.mean))
        below = np.where(values > high, np.inf, np.where(constant | (values <= low), -np.inf, z))
        up_to = np.where(values < low, -np.inf, np.where(constant | (values >= high), np.inf, z))
        return below, up_to

    def rows(self, chosen: Array) -> "LatentNormal":
        return LatentNormal(self.mean[chosen], self.sd[chosen], self.link)


@dataclass(frozen=True, eq=False)
class Predictive:
    """p(y | θ) = Σ_k π_k(θ) p_k(y | θ) in each cell, with `probabilities` π (inputs, regimes)."""

    regimes: list[LatentNormal]
    probabilities: Array

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation, both (inputs, cells)."""
        parts = [each.link.moments(each.mean, each.sd) for each in self.regimes]
        if len(parts) == 1:
            return parts[0]
        (means, sds), shares = np.swapaxes(parts, 0, 1), self._shares
        mean = (shares * means).sum(0).clip(means.min(0), means.max(0))  # Rounding keeps bounds.
        return mean, np.sqrt((shares * (sds**2 + (means - mean) ** 2)).sum(0))

    def quantiles(self, levels: Array) -> Array:
        """Return an array (levels, inputs, cells)."""
        if len(self.regimes) == 1:
            return self.regimes[0].quantiles(levels)
        own = np.array([each.quantiles(levels) for each in self.regimes])
        likeliest = self.probabilities.argmax(1)[None, None, :, None]
        result: Array = np.take_along_axis(own, likeliest, 0)[0]
        mixed = self.probabilities.max(1) < CERTAIN
        unsure = Predictive([each.rows(mixed) for each in self.regimes], self.probabilities[mixed])
        # A mixture's quantile lies between those of its regimes.
        low, high = own.min(0)[:, mixed], own.max(0)[:, mixed]
        result[:, mixed] = unsure._bisect(levels[:, None, None], low, high)
        return result

    def cdf(self, values: Array) -> Array:
        """Return P(y ≤ value), for values (..., inputs, cells)."""
        pairs = zip(self._shares, self.regimes, strict=True)
        return np.asarray(sum(share * ndtr(each.probits(values)[1]) for share, each in pairs))

    def standardised(self, values: Array) -> Array:
        """Return the quantile residuals Φ⁻¹(F(value)). On an atom, the one nearest to zero."""
        if self._is_normal:
            return np.asarray((values - self.regimes[0].mean) / self.regimes[0].sd.clip(1e-100))
        probits = np.array([each.probits(values) for each in self.regimes])
        if len(self.regimes) > 1:
            probits = ndtri(
                (self._shares[:, None] * ndtr(probits)).sum(0, keepdims=True).clip(0, 1)
            )
        below, up_to = probits[0]
        residuals = np.clip(0, below, up_to)
        return np.where(np.isinf(residuals), IMPOSSIBLE * np.sign(residuals), residuals)

    def crps(self, values: Array) -> Array:
        """Return the CRPS, as twice the quantile loss averaged over the levels."""
        if self._is_normal:
            return normal_crps(values - self.regimes[0].mean, self.regimes[0].sd)
        grid = (np.arange(CRPS_LEVELS) + 0.5) / CRPS_LEVELS
        points = np.concatenate([each.quantiles(grid) for each in self.regimes])
        masses, levels = np.array(1 / CRPS_LEVELS), grid[:, None, None]
        if len(self.regimes) > 1:
            order = points.argsort(0)
            masses = np.repeat(self._shares / CRPS_LEVELS, CRPS_LEVELS, axis=0)
            points, masses = (np.take_along_axis(each, order, 0) for each in (points, masses))
            levels = masses.cumsum(0) - masses / 2
        errors = values - points
        return np.asarray(2 * (masses * errors * (levels - (errors < 0))).sum(0))

    def _bisect(self, levels: Array, low: Array, high: Array) -> Array:
        high = np.where(self.cdf(low) >= levels, low, high)  # An atom at the bound is hit exactly.
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            reached = self.cdf(middle) >= levels
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    @property
    def _shares(self) -> Array:
        return self.probabilities.T[:, :, None]

    @property
    def _is_normal(self) -> bool:
        return len(self.regimes) == 1 and self.regimes[0].link == IDENTITY
