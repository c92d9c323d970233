"""The predictive distribution of single values: a mixture of transformed normals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri

from emulant.arrays import Array
from emulant.emulation.transforms import UNBOUNDED, Transform, snapped
from emulant.gp.held_out import normal_crps

IDENTITY = Transform.clipping(UNBOUNDED)

TOLERANCE = 1e-8  # In the level of a mixture's quantile.
IMPOSSIBLE = 10.0  # The residual that stands for a value with no probability.
AT_ONCE = 2**21  # Quantiles that are held in memory for the CRPS.
CRPS_LEVELS = 32  # So many quantiles stand for a transformed normal. The CRPS is then 0.2% high.


class LatentNormal(NamedTuple):
    """The distribution of y = link.inverse(z), for a normal z with moments (inputs, cells)."""

    mean: Array
    sd: Array
    link: Transform = IDENTITY

    def quantiles(self, levels: Array) -> Array:
        """Return an array (levels, inputs, cells). Each input may have its own levels."""
        latent = ndtri(levels).reshape(len(levels), -1, 1) * self.sd
        latent += self.mean
        return self.link.inverse(latent)

    def probits(self, values: Array) -> tuple[Array, Array]:
        """Return Φ⁻¹ of P(y < value) and of P(y ≤ value), which differ at an atom."""
        (low, high), values = self.link.bounds, snapped(values, self.link.limits)
        with np.errstate(divide="ignore"):
            error = self.link.forward(values.clip(low, high)) - self.mean
        z = error / np.maximum(self.sd, 1e-100)
        constant = (self.sd == 0) & (np.abs(error) <= 1e-12 * np.abs(self.mean))
        below = np.where(values > high, np.inf, np.where(constant | (values <= low), -np.inf, z))
        up_to = np.where(values < low, -np.inf, np.where(constant | (values >= high), np.inf, z))
        return below, up_to

    def at(self, chosen: Array | tuple[Array | slice, Array]) -> "LatentNormal":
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
        # The likeliest regime has a share π, so the mixture's quantile at level q lies between
        # that regime's at (q - 1 + π) / π and at q / π, and also between all the regimes' at q.
        own = np.array([each.quantiles(levels) for each in self.regimes])
        low, high, likeliest = own.min(0), own.max(0), self.probabilities.argmax(1)
        for number, regime in enumerate(self.regimes):
            rows = likeliest == number
            share = self.probabilities[rows, number]
            for end, other in ((low, 1 - share), (high, 0)):
                level = (levels[:, None] - other) / share
                usable = (level > 0) & (level < 1)
                bound = regime.at(rows).quantiles(np.where(usable, level, 0.5))
                tighter = bound.clip(low[:, rows], high[:, rows])
                end[:, rows] = np.where(usable[..., None], tighter, end[:, rows])
        return self._solve(levels, low, high)

    def cdf(self, values: Array) -> Array:
        """Return P(y ≤ value), for values (..., inputs, cells)."""
        pairs = zip(self._shares, self.regimes, strict=True)
        return np.asarray(sum(share * ndtr(each.probits(values)[1]) for share, each in pairs))

    def standardised(self, values: Array, place: Array | None = None) -> Array:
        """Return the quantile residuals Φ⁻¹(F(value)).

        On an atom F jumps. Take the residual nearest to zero, or that at a `place` in the jump,
        from 0 to 1. With uniform places, the residuals of a right prediction are standard normal.
        """
        if self._is_normal:
            return np.asarray((values - self.regimes[0].mean) / self.regimes[0].sd.clip(1e-100))
        probits = np.array([each.probits(values) for each in self.regimes])
        levels = (self._shares[:, None] * ndtr(probits)).sum(0).clip(0, 1)
        below, up_to = probits[0] if len(probits) == 1 else ndtri(levels)
        residuals = np.clip(0, below, up_to)
        if place is not None:
            within = ndtri(levels[0] + place * (levels[1] - levels[0]))
            residuals = np.where(below < up_to, within, residuals)
        return np.asarray(np.where(np.isinf(residuals), IMPOSSIBLE * np.sign(residuals), residuals))

    def in_cells(self, cells: Array) -> "Predictive":
        """Return the distribution of some of the cells."""
        regimes = [each.at((slice(None), cells)) for each in self.regimes]
        return Predictive(regimes, self.probabilities)

    def crps(self, values: Array, count: int = CRPS_LEVELS) -> Array:
        """Return the CRPS, as twice the quantile loss averaged over `count` levels."""
        if self._is_normal:
            return normal_crps(values - self.regimes[0].mean, self.regimes[0].sd)
        pieces = min(values.shape[1], 1 + values.size * count * len(self.regimes) // AT_ONCE)
        cells = np.array_split(np.arange(values.shape[1]), pieces)
        return np.hstack(
            [self.in_cells(each)._ensemble_crps(values[:, each], count) for each in cells]
        )

    def _ensemble_crps(self, values: Array, count: int) -> Array:
        """Let `count` quantiles stand for each regime, and score them as a weighted ensemble."""
        grid = (np.arange(count) + 0.5) / count
        points = np.concatenate([each.quantiles(grid) for each in self.regimes])
        masses, levels = np.array(1 / count), grid[:, None, None]
        if len(self.regimes) > 1:
            order = points.argsort(0)
            masses = np.repeat(self._shares / count, count, axis=0)
            points, masses = (np.take_along_axis(each, order, 0) for each in (points, masses))
            levels = masses.cumsum(0) - masses / 2
        errors = values - points
        return np.asarray(2 * (masses * errors * (levels - (errors < 0))).sum(0))

    def _solve(self, levels: Array, low: Array, high: Array) -> Array:
        """Return the quantiles, given brackets (levels, inputs, cells)."""

        def excess(values: Array, level: Array, row: Array, cell: Array) -> Array:
            total = -level
            for share, regime in zip(self.probabilities.T, self.regimes, strict=True):
                total = total + share[row] * ndtr(regime.at((row, cell)).probits(values)[1])
            return np.asarray(total)

        result = np.where(self.cdf(low) >= levels[:, None, None] - TOLERANCE, low, high)
        level, row, cell = open_ = np.nonzero(result > low)
        # At an atom the level jumps, and the bracket must shrink to the rounding of the values.
        tolerances = {"fatol": TOLERANCE, "xatol": 1e-12 * np.max(high - low)}
        bracket, args = (low[open_], high[open_]), (levels[level], row, cell)
        found = find_root(excess, bracket, args=args, tolerances=tolerances)
        result[open_] = np.where(found.success, found.x, high[open_])
        return result

    @property
    def _shares(self) -> Array:
        return self.probabilities.T[:, :, None]

    @property
    def _is_normal(self) -> bool:
        return len(self.regimes) == 1 and self.regimes[0].link == IDENTITY
