"""What a kernel must provide."""

import math
from abc import ABC, abstractmethod

from emulant.arrays import Array


class Kernel(ABC):
    """A correlation function k(r) of the distance r, in units of the range. k(0) = 1.

    Both methods take an array of squared distances r², and may overwrite it. Rounding can leave
    these slightly negative.

    Attributes
    ----------
    relative_range : float
        The range at which it resembles a Matérn 5/2 kernel of range one. Searches start from this.
    max_dimensions : float
        The most dimensions in which it is positive definite.
    """

    relative_range: float = 1.0
    max_dimensions: float = math.inf

    @abstractmethod
    def value_and_slope(self, squared: Array) -> tuple[Array, Array]:
        """Return the correlation k(r), and -k'(r) / r."""

    def value(self, squared: Array) -> Array:
        """Return k(r). Override this where it costs less without the slope."""
        return self.value_and_slope(squared)[0]
