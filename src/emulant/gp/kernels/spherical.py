"""The spherical kernel of geostatistics."""

import numpy as np

from emulant.arrays import Array
from emulant.gp.kernels.base import Kernel


class Spherical(Kernel):
    """k(r) = 1 - 3r/2 + r³/2 up to r = 1, and zero beyond."""

    relative_range = 9.0
    max_dimensions = 3

    def value(self, squared: Array) -> Array:
        np.clip(squared, 0, 1, out=squared)
        return np.asarray(1 + np.sqrt(squared) * (0.5 * squared - 1.5))

    def value_and_slope(self, squared: Array) -> tuple[Array, Array]:
        value = self.value(squared)
        # There is a kink at zero, where the slope is taken as zero.
        distance = np.where(squared > 1e-12, np.sqrt(squared), np.inf)
        return value, 1.5 * (1 - squared) / distance


KERNELS = {"spherical": Spherical()}
