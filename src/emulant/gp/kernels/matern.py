"""The Matérn kernels of half-integer smoothness."""

import math
from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array
from emulant.gp.kernels.base import Kernel


@dataclass(frozen=True)
class Matern(Kernel):
    """k(r) = P(s) exp(-s) with s = sqrt(2ν) r, for half-integer smoothness ν.

    `polynomial` holds the coefficients of P, highest power first, and `slope` those of
    2ν (P - P') / s.
    """

    smoothness: float
    polynomial: tuple[float, ...]
    slope: tuple[float, ...]
    relative_range: float = 1.0

    def value(self, squared: Array) -> Array:
        s = self._distance(squared)
        value = _horner(self.polynomial, s)
        value *= np.exp(s, out=s)
        return value

    def value_and_slope(self, squared: Array) -> tuple[Array, Array]:
        s = self._distance(squared)
        value = _horner(self.polynomial, s)
        # The exponential kernel has a kink at zero, where its slope is taken as zero.
        slope = _horner(self.slope, s) if self.slope else -1 / np.where(s < -1e-6, s, -np.inf)
        decay = np.exp(s, out=s)
        value *= decay
        slope *= decay
        return value, slope

    def _distance(self, squared: Array) -> Array:
        """Return -s, in place."""
        np.sqrt(np.abs(squared, out=squared), out=squared)
        squared *= -math.sqrt(2 * self.smoothness)
        return squared


def _horner(coefficients: tuple[float, ...], negated: Array) -> Array:
    """Evaluate a polynomial at s, given -s."""
    if len(coefficients) == 1:
        return np.full_like(negated, coefficients[0])
    sign = (-1.0) ** (len(coefficients) - 1)
    total: Array = negated * (sign * coefficients[0])
    for coefficient in coefficients[1:-1]:
        sign = -sign
        total += sign * coefficient
        total *= negated
    total += coefficients[-1]
    return total


KERNELS = {
    "exponential": Matern(0.5, (1,), (), relative_range=6.0),
    "matern32": Matern(1.5, (1, 1), (3,), relative_range=1.8),
    "matern52": Matern(2.5, (1 / 3, 1, 1), (5 / 3, 5 / 3)),
    "matern72": Matern(3.5, (1 / 15, 2 / 5, 1, 1), (7 / 15, 7 / 5, 7 / 5), relative_range=0.8),
}
