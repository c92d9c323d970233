"""The link between a normal latent variable and a skewed or bounded output."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import comb

import numpy as np
from scipy.special import expit, ndtr

from emulant.arrays import Array

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-np.inf, np.inf)

SINGLE_PRECISION = float(np.finfo(np.float32).eps)
TAIL = 7.5  # Standard deviations. A normal variable has a mass of 6e-14 beyond.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


@dataclass(frozen=True)
class Transform:
    """A monotone map from an output y to the latent z that is emulated.

    | `power`     | z                                                                    |
    |-------------|----------------------------------------------------------------------|
    | 0           | log(y - lower), or log((y - lower) / (upper - y)) if upper is finite |
    | 1/2, 1/3... | (y - lower) ** power; any negative z gives y = lower                 |
    | 1           | y                                                                    |

    On the way back y is cut to `limits`. A normal z then puts an atom of probability on each
    limit, as in a Tobit model.
    """

    lower: float = 0.0
    upper: float = np.inf
    power: float = 0.0
    limits: Bounds = UNBOUNDED

    @classmethod
    def clipping(cls, limits: Bounds) -> "Transform":
        """Return the link that only cuts values to the limits."""
        return cls(power=1.0, limits=limits)

    @property
    def bounds(self) -> Bounds:
        """The least and the greatest value that y can take."""
        if self.power == 1:
            return self.limits
        return max(self.lower, self.limits[0]), min(self.upper, self.limits[1])

    @property
    def censored(self) -> bool:
        """Whether y has an atom of probability at a bound."""
        return bool(np.isfinite(self.latent_bounds).any())

    @property
    def latent_bounds(self) -> Array:
        """The two values of z beyond which y stays at a bound. They may be infinite."""
        with np.errstate(divide="ignore"):
            return self.forward(np.array(self.bounds))

    def forward(self, values: Array) -> Array:
        """Return z for values within the bounds."""
        if self.power == 1:
            return values
        if self.power:
            return np.asarray((values - self.lower) ** self.power)
        room = self.upper - values if np.isfinite(self.upper) else 1.0
        return np.asarray(np.log((values - self.lower) / room))

    def slope(self, values: Array) -> Array:
        """Return dz/dy, for values within the bounds."""
        if self.power:
            return np.asarray(self.power * (values - self.lower) ** (self.power - 1))
        return np.asarray(1 / (values - self.lower) + 1 / (self.upper - values))

    def inverse(self, latent: Array) -> Array:
        """Return y."""
        if self.power == 1:
            values = latent
        elif self.power:
            values = self.lower + np.maximum(latent, 0) ** self._degree
        elif np.isfinite(self.upper):
            values = self.lower + (self.upper - self.lower) * expit(latent)
        else:
            values = self.lower + np.exp(latent)
        return np.asarray(values if self.limits == UNBOUNDED else np.clip(values, *self.limits))

    def inverse_slope(self, latent: Array) -> Array:
        """Return dy/dz, which is zero where y is cut."""
        if self.power:
            slope = self._degree * latent ** (self._degree - 1)
        elif np.isfinite(self.upper):
            slope = (self.upper - self.lower) * expit(latent) * expit(-latent)
        else:
            slope = np.exp(latent)
        low, high = self.latent_bounds
        return np.where((latent > low) & (latent < high), slope, 0.0)

    def moments(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of y, given those of a normal z."""
        if self.power == 1 and not self.censored:
            return mean, sd
        if not (self.power or self.censored or np.isfinite(self.upper)):
            excess = np.exp(mean + sd**2 / 2)
            return self.lower + excess, excess * np.sqrt(np.expm1(sd**2))
        # Moments about the median lose no digits where the spread is small.
        median, (start, end) = self.inverse(mean), self._standardised_bounds(mean, sd)
        integrate = self._polynomial_moments if self.power else self._quadrature_moments
        first, second = integrate(mean, sd, median, start, end)
        for bound, distance in zip(self.bounds, (start, -end), strict=True):
            if np.isfinite(bound):
                mass = ndtr(distance) * (distance > -TAIL)
                first = first + mass * (bound - median)
                second = second + mass * (bound - median) ** 2
        variance = np.maximum(second - first**2, 0) * (sd > 0)
        return np.clip(median + first, *self.bounds), np.sqrt(variance)

    def expected_slope(self, mean: Array, sd: Array) -> Array:
        """Return E dy/dz for a normal z. By Stein's lemma, it is the regression of y on z."""
        start, end = self._standardised_bounds(mean, sd)
        if self.power:
            degree, partial = self._degree - 1, _partial_moments(start, end, self._degree - 1)
            terms = zip(_expansion(mean, sd, degree), partial, strict=True)
            return np.asarray(self._degree * sum(c * moment for c, moment in terms))
        if not (self.censored or np.isfinite(self.upper)):
            return np.asarray(np.exp(mean + sd**2 / 2))
        return np.asarray(sum(w * self.inverse_slope(mean + sd * t) for t, w in _rule(start, end)))

    def __str__(self) -> str:
        if self.power == 1:
            return "none, but cut at the bounds"
        if np.isfinite(self.upper):
            return f"logit between {self.lower:.4g} and {self.upper:.4g}"
        name = {0: "log", 0.5: "square root"}.get(self.power, f"power {self.power:.3g}")
        return f"{name} of the excess over {self.lower:.4g}" if self.lower else name

    @property
    def _degree(self) -> int:
        return round(1 / self.power)

    def _standardised_bounds(self, mean: Array, sd: Array) -> tuple[Array, Array]:
        """Return the range of t = (z - mean) / sd over which y is not cut."""
        low, high = self.latent_bounds
        spread = np.maximum(sd, 1e-100)
        return np.clip((low - mean) / spread, -TAIL, TAIL), np.clip(
            (high - mean) / spread, -TAIL, TAIL
        )

    def _polynomial_moments(
        self, mean: Array, sd: Array, median: Array, start: Array, end: Array
    ) -> tuple[Array, Array]:
        """Return the integrals of y - median and its square, in closed form: y is a power of t."""
        coefficients = _expansion(mean, sd, self._degree)
        coefficients[0] = coefficients[0] + (self.lower if self.power < 1 else 0) - median
        partial, terms = _partial_moments(start, end, 2 * self._degree), [*enumerate(coefficients)]
        first = sum(c * partial[j] for j, c in terms)
        second = sum(c * d * partial[j + k] for j, c in terms for k, d in terms)
        return np.asarray(first), np.asarray(second)

    def _quadrature_moments(
        self, mean: Array, sd: Array, median: Array, start: Array, end: Array
    ) -> tuple[Array, Array]:
        first, second = np.zeros_like(median), np.zeros_like(median)
        for node, weight in _rule(start, end):
            offset = self.inverse(mean + node * sd) - median
            first += weight * offset
            second += weight * offset**2
        return first, second


def snapped(values: Array, bounds: Bounds) -> Array:
    """Put on a bound the values that only single precision keeps off it."""
    for bound in filter(np.isfinite, bounds):
        values = np.where(np.abs(values - bound) <= SINGLE_PRECISION * abs(bound), bound, values)
    return values


def resolution(excess: Array) -> float:
    """Return a distance from a bound that values barely resolve, given theirs: for counts, 1."""
    return float(np.quantile(excess[excess > 0], 0.01)) if np.any(excess > 0) else np.inf


def _density(t: Array) -> Array:
    return np.asarray(np.exp(-t * t / 2) / np.sqrt(2 * np.pi))


def _expansion(mean: Array, sd: Array, degree: int) -> list[Array]:
    """Return the coefficients of (mean + sd t) ** degree, in rising powers of t."""
    return [comb(degree, j) * mean ** (degree - j) * sd**j for j in range(degree + 1)]


def _partial_moments(start: Array, end: Array, highest: int) -> list[Array]:
    """Return the integrals of 1, t, t², ... from `start` to `end`, under a standard normal."""
    at_start, at_end = _density(start), _density(end)
    moments = [ndtr(end) - ndtr(start), at_start - at_end]
    for order in range(2, highest + 1):
        at_start, at_end = at_start * start, at_end * end
        moments.append((order - 1) * moments[-2] + at_start - at_end)
    return moments[: highest + 1]


def _rule(start: Array, end: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the Gauss-Legendre nodes and weights of a standard normal from `start` to `end`."""
    if np.size(start) and not (np.ptp(start) or np.ptp(end)):  # One rule then serves all.
        start, end = np.min(start), np.min(end)
    middle, half = (start + end) / 2, (end - start) / 2
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        t = middle + half * node
        yield t, weight * half * _density(t)
