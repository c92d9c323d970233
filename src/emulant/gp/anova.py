"""The ANOVA kernel, for functions that are mostly sums of effects of one or a few inputs.

    k(u, u') = Π_j exp(-h_j² / 2ℓ_j²) exp(-w_j (1 - c_j(h_j))),        h = u - u'

The first factor is the Gaussian kernel. In the second, c_j is a correlation in input j alone. For
small w_j it is 1 - w_j + w_j c_j, so the product has main effects of variance w_j, interactions of
two inputs of variance w_i w_j, and so on. Those effects may be rough, or vary fast, without
shortening the ranges ℓ.

Each c_j is a Fourier series Σ_m p_jm cos(π m h), with the spectrum of a Matérn kernel. Then
2 w_j (1 - c_j) is a squared distance between vectors of sines and cosines, so k is the Gaussian
kernel on longer vectors. All pairs of runs thus take one matrix product and one exponential.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from emulant.arrays import Array


@dataclass(frozen=True, eq=False)
class AnovaTerms:
    """For each input, the weight w, and the range and smoothness of the Matérn spectrum of c."""

    weights: Array
    ranges: Array
    smoothness: Array
    harmonics: int

    def vector(self) -> Array:
        """Return the numbers that are optimised: the logarithms of all three."""
        return np.concatenate(np.log([self.weights, self.ranges, self.smoothness]))

    def at(self, vector: Array) -> "AnovaTerms":
        """Return the terms whose `vector()` is given."""
        weights, ranges, smoothness = np.exp(vector).reshape(3, -1)
        return replace(self, weights=weights, ranges=ranges, smoothness=smoothness)

    def coordinates(self, warped: Array) -> Array:
        """Return the weighted cosines and sines (n, d, 2 × harmonics) of warped inputs (n, d).

        The runs lie within ±1/2. The inputs are held within ±1, where the series would repeat.
        """
        first = np.exp(1j * np.pi * warped.clip(-1, 1))
        waves = np.repeat(first[..., None], self.harmonics, axis=-1)
        np.cumprod(waves, axis=-1, out=waves)
        waves *= self._amplitudes
        return waves.view(float)

    def tangents(self, warped: Array, coordinates: Array) -> Array:
        """Return the derivative of each of the `coordinates` in its own warped input."""
        waves = np.ascontiguousarray(coordinates).view(complex) * (1j * self._frequencies)
        waves[np.abs(warped) > 1] = 0
        return np.asarray(waves.view(float))

    @cached_property
    def elasticities(self) -> Array:
        """The derivatives (d, 3, 2 × harmonics) of the log amplitudes in the three logarithms."""
        smoothness, ratio = self.smoothness[:, None], self._squared_ratio
        falling = (smoothness + 0.5) * ratio / (1 + ratio)
        by_shape = np.stack([-2 * falling, falling - smoothness * np.log1p(ratio)], axis=1)
        by_shape -= np.vecdot(by_shape, self._spectrum[:, None])[..., None]  # It sums to one.
        by_weight = np.ones_like(by_shape[:, :1])
        return np.repeat(np.concatenate([by_weight, by_shape], axis=1) / 2, 2, axis=-1)

    @cached_property
    def _frequencies(self) -> Array:
        return np.pi * np.arange(1, self.harmonics + 1)

    @cached_property
    def _squared_ratio(self) -> Array:
        """Each frequency over that at which the spectrum starts to fall, squared."""
        return np.outer(self.ranges**2 / (2 * self.smoothness), self._frequencies**2)

    @cached_property
    def _spectrum(self) -> Array:
        log_density = -(self.smoothness[:, None] + 0.5) * np.log1p(self._squared_ratio)
        return np.asarray(softmax(log_density, axis=1))

    @cached_property
    def _amplitudes(self) -> Array:
        # The floor keeps subnormal numbers out of the matrix products.
        return np.asarray(np.sqrt(self.weights[:, None] * self._spectrum).clip(1e-30))
