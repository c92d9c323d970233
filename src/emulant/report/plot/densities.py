"""Densities of draws, as smoothed histograms on each parameter's own scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.report.results import codes, is_logarithmic, levels

N_BINS = 80
TAIL = 0.002  # The bins leave out this much of each tail of the posterior.
DRAWS_PER_EFFECTIVE = 4  # A typical autocorrelation time, for the bandwidth.


@dataclass(frozen=True)
class Bins:
    """Equal bins: of the values, of their common logarithms, or one for each level."""

    edges: Array
    logarithmic: bool = False
    categorical: bool = False

    @classmethod
    def spanning(
        cls, posteriors: Sequence[xr.DataArray], priors: Sequence[xr.DataArray | None]
    ) -> Self:
        """Return bins over the posteriors, and up to a third more of the priors on either side."""
        if names := levels(posteriors[0]):
            return cls(np.arange(len(names) + 1) - 0.5, categorical=True)
        stated = [prior for prior in priors if prior is not None]
        logarithmic = all(map(is_logarithmic, posteriors)) and all((p > 0).all() for p in stated)
        scaled = cls(np.empty(0), logarithmic).scaled

        ends = [np.quantile(scaled(values), [TAIL, 1 - TAIL]) for values in posteriors]
        low, high = np.min(ends), np.max(ends)
        if stated:
            allowed = np.concatenate([scaled(prior) for prior in stated])
            margin = (high - low) / 3
            low = np.clip(allowed.min(), low - margin, low)
            high = np.clip(allowed.max(), high, high + margin)
        return cls(np.histogram_bin_edges([low, high], N_BINS), logarithmic)

    @property
    def width(self) -> float:
        return float(self.edges[1] - self.edges[0])

    @property
    def centres(self) -> Array:
        """The middle of each bin, in the parameter's units."""
        return self.unscaled(self.edges[:-1] + self.width / 2)

    @property
    def edge_to_edge(self) -> Array:
        """The centres, stretched to the outer edges so that contours reach a bound."""
        return self.unscaled(np.linspace(self.edges[0], self.edges[-1], len(self.edges) - 1))

    @property
    def limits(self) -> Array:
        """The two outer edges, in the parameter's units."""
        return self.unscaled(self.edges[[0, -1]])

    def scaled(self, values: xr.DataArray) -> Array:
        return np.log10(codes(values)) if self.logarithmic else codes(values)

    def unscaled(self, positions: Array) -> Array:
        return 10**positions if self.logarithmic else positions


def density(values: xr.DataArray, bins: Bins) -> Array:
    """Return a kernel density estimate at the bins' centres, or each level's probability."""
    counts, _ = np.histogram(bins.scaled(values), bins.edges)
    return np.asarray(_smoother(values, bins, dimensions=1) @ counts / values.size / bins.width)


def pair_density(x: xr.DataArray, y: xr.DataArray, x_bins: Bins, y_bins: Bins) -> Array:
    """Return a kernel density estimate over (x, y), up to a constant."""
    counts, *_ = np.histogram2d(x_bins.scaled(x), y_bins.scaled(y), [x_bins.edges, y_bins.edges])
    across = _smoother(x, x_bins, dimensions=2)
    up = _smoother(y, y_bins, dimensions=2)
    return np.asarray(across @ counts @ up.T)


def prior_density(quantiles: xr.DataArray, bins: Bins) -> Array:
    """Return a density from evenly spaced quantiles, and NaN beyond them."""
    if bins.categorical:
        return density(quantiles, bins)
    ordered = np.sort(bins.scaled(quantiles))
    cuts = bins.edges.clip(ordered[0], ordered[-1])
    mass = np.diff(np.interp(cuts, ordered, np.linspace(0, 1, len(ordered))))
    widths = np.diff(cuts)
    return np.asarray(mass / np.where(widths > 0, widths, np.nan))


def _smoother(values: xr.DataArray, bins: Bins, dimensions: int) -> Array:
    """Return a Gaussian filter with Scott's bandwidth, whose rows sum to one even at a bound."""
    index = np.arange(len(bins.edges) - 1)
    if bins.categorical:
        return np.eye(len(index))
    robust_sd = np.ptp(np.quantile(bins.scaled(values), [0.16, 0.84])) / 2
    n_effective = values.size / DRAWS_PER_EFFECTIVE
    bandwidth = robust_sd * n_effective ** (-1 / (4 + dimensions))
    in_bins = max(bandwidth / bins.width, 0.5)
    weights = np.exp(-0.5 * ((index - index[:, None]) / in_bins) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
