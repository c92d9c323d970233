"""The Gaussian, or squared exponential, kernel."""

import numpy as np

from emulant.arrays import Array
from emulant.gp.kernels.base import Kernel

# Smaller correlations only breed subnormal numbers, which slow a factorisation manyfold.
LEAST_LOG_CORRELATION = -100.0


class Gaussian(Kernel):
    """k(r) = exp(-r² / 2)."""

    relative_range = 0.6

    def value_and_slope(self, squared: Array) -> tuple[Array, Array]:
        squared *= -0.5
        squared.clip(LEAST_LOG_CORRELATION, 0, out=squared)
        value = np.exp(squared, out=squared)
        return value, value


KERNELS = {"gaussian": Gaussian()}
