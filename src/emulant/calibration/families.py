"""The distribution of an observation, given the true value that the model predicts.

A family is a density and nothing more. The emulator's error and the discrepancy stay normal, and
`response.py` integrates over them for any family, so a new one needs no change to a solver.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from numbers import Real
from typing import ClassVar, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from emulant.arrays import Array
from emulant.calibration.algebra import LOG_2PI
from emulant.errors import InputError

TINY = 1e-12  # The least expected count or probability, which keeps log densities finite.
_GRID = np.sinh(np.linspace(-12, 12, 8001))  # Standardised errors, out to 80,000.


class Family(ABC):
    """The distribution of an observation about its true value, with the stream's `sd` as scale.

    To add one, subclass this and write `logpdf`. Drawing and censoring then work from a table of
    that density. If it is a dataclass, any field that is a DataArray is paired with the
    observations by its coordinates.

    Examples
    --------
    >>> import numpy as np, emulant as em
    >>> class Laplace(em.Family):
    ...     def logpdf(self, observed, latent, scale):
    ...         return -abs(observed - latent) / scale - np.log(2 * scale)
    >>> stream = em.Stream("y", 1.0, sd=0.5, family=Laplace())
    """

    has_scale: ClassVar[bool] = True

    @abstractmethod
    def logpdf(self, observed: Array, latent: Array, scale: Array) -> Array:
        """Return the log density of each observation (n,) at true values of shape (..., n)."""

    def draw(self, latent: Array, scale: Array, rng: np.random.Generator) -> Array:
        """Return an observation of each true value."""
        levels = rng.random(latent.shape)
        return np.asarray(latent + scale * np.interp(levels, self._table, _GRID))

    def log_probability(self, lower: Array, upper: Array) -> Array:
        """Return the log probability that a standardised error lies between two bounds."""
        below = self._table
        above = np.r_[np.cumsum(self._masses[::-1])[::-1], 0]
        mass = np.where(  # Each tail is summed from its own end, and so keeps its digits.
            lower > -upper,
            np.interp(lower, _GRID, above) - np.interp(upper, _GRID, above),
            np.interp(upper, _GRID, below) - np.interp(lower, _GRID, below),
        )
        return np.asarray(np.log(np.maximum(mass, 1e-300)))

    def expected(self, latent: Array) -> Array:
        """Return the observations to expect at these true values."""
        return latent

    def estimate(self, observed: Array, scale: Array) -> tuple[Array, Array]:
        """Return the true value that each observation suggests alone, and its rough error."""
        return observed, scale

    def check(self, observed: Array, runs: Array) -> str:
        """Return what is wrong with these observations or the runs' mean at them, if anything."""
        return ""

    def with_data(self, convert: Callable[[Array], Array]) -> Self:
        """Return this family with a function applied to each field that has one value for each."""
        if not is_dataclass(self):
            return self
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        arrays = {k: convert(v) for k, v in values.items() if np.ndim(v) and type(v) is not tuple}
        inner = {k: v.with_data(convert) for k, v in values.items() if isinstance(v, Family)}
        return replace(self, **arrays, **inner)

    def __str__(self) -> str:
        return type(self).__name__

    @cached_property
    def _table(self) -> Array:
        """The distribution function of standardised errors, at `_GRID`."""
        return np.asarray(np.r_[0, np.cumsum(self._masses)])

    @cached_property
    def _masses(self) -> Array:
        """The probability of a standardised error between neighbours of `_GRID`."""
        middles = (_GRID[1:] + _GRID[:-1]) / 2
        masses = np.exp(self.logpdf(middles, 0 * middles, 1 + 0 * middles)) * np.diff(_GRID)
        return np.asarray(masses / masses.sum())


@dataclass(frozen=True)
class Gaussian(Family):
    """Normal errors: a stream's default."""

    def logpdf(self, observed: Array, latent: Array, scale: Array) -> Array:
        return np.asarray(-0.5 * (((observed - latent) / scale) ** 2 + LOG_2PI) - np.log(scale))

    def draw(self, latent: Array, scale: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.normal(latent, scale))

    def log_probability(self, lower: Array, upper: Array) -> Array:
        flip = lower > -upper  # The lower tail keeps its digits.
        near, far = np.where(flip, -lower, upper), np.where(flip, -upper, lower)
        log_near = special.log_ndtr(near)
        share = -np.expm1(special.log_ndtr(far) - log_near)
        return np.asarray(log_near + np.log(np.maximum(share, 1e-300)))

    def __str__(self) -> str:
        return "normal"


@dataclass(frozen=True)
class StudentT(Family):
    """Student's t errors, whose heavy tails keep an outlier from pulling the fit.

    The stream's `sd` is the scale of the distribution, and not its standard deviation.

    Parameters
    ----------
    df : float
        The degrees of freedom. 1 gives Cauchy's distribution, and 30 is close to normal.

    References
    ----------
    Lange, Little and Taylor (1989), Robust statistical modeling using the t distribution, Journal
    of the American Statistical Association 84, 881-896.

    Examples
    --------
    >>> import emulant as em
    >>> stream = em.Stream("y", 1.2, sd=0.5, family=em.StudentT(4))
    """

    df: float = 4.0

    def __post_init__(self) -> None:
        _check_positive("df", self.df)

    def logpdf(self, observed: Array, latent: Array, scale: Array) -> Array:
        constant = -special.betaln(self.df / 2, 0.5) - 0.5 * np.log(self.df) - np.log(scale)
        squares = ((observed - latent) / scale) ** 2
        return np.asarray(constant - (self.df + 1) / 2 * np.log1p(squares / self.df))

    def __str__(self) -> str:
        return f"Student's t with {self.df:g} degrees of freedom"


@dataclass(frozen=True, eq=False)
class SplitNormal(Family):
    """Errors reported as z +a -b: the true value has the scale a above z, and b below it.

    A stream makes this from `sd=(b, a)`. Its scale is (a + b) / 2, and `asymmetry` is
    (a - b) / (a + b).
    """

    asymmetry: Array | xr.DataArray | float

    def logpdf(self, observed: Array, latent: Array, scale: Array) -> Array:
        side = scale * (1 + np.asarray(self.asymmetry) * np.sign(latent - observed))
        return np.asarray(-0.5 * (((observed - latent) / side) ** 2 + LOG_2PI) - np.log(scale))

    def draw(self, latent: Array, scale: Array, rng: np.random.Generator) -> Array:
        asymmetry = np.asarray(self.asymmetry)
        sign = np.where(rng.random(latent.shape) < (1 + asymmetry) / 2, 1, -1)
        size = scale * (1 + asymmetry * sign) * np.abs(rng.standard_normal(latent.shape))
        return np.asarray(latent - sign * size)

    def log_probability(self, lower: Array, upper: Array) -> Array:
        logs = []
        for sign, clip in ((1, np.minimum), (-1, np.maximum)):  # Errors below zero, and above.
            side = 1 + sign * np.asarray(self.asymmetry)
            within = Gaussian().log_probability(clip(lower, 0) / side, clip(upper, 0) / side)
            logs.append(np.log(side) + within)
        return np.asarray(np.logaddexp(*logs))

    def __str__(self) -> str:
        return "split normal"


@dataclass(frozen=True, eq=False)
class Censored(Family):
    """Observations that are known only to lie within bounds. A stream makes this from `within=`.

    Where `lower` is NaN the value itself was observed, with the `errors` of another family.
    """

    errors: Family
    lower: Array
    upper: Array

    def logpdf(self, observed: Array, latent: Array, scale: Array) -> Array:
        exact = np.isnan(self.lower)
        lower, upper = np.where(exact, -np.inf, self.lower), np.where(exact, np.inf, self.upper)
        within = self.errors.log_probability((lower - latent) / scale, (upper - latent) / scale)
        return np.where(exact, self.errors.logpdf(observed, latent, scale), within)

    def draw(self, latent: Array, scale: Array, rng: np.random.Generator) -> Array:
        return self.errors.draw(latent, scale, rng)

    def __str__(self) -> str:
        return f"{self.errors}, censored at {np.sum(~np.isnan(self.lower))} values"


class Counts(Family):
    """A family of whole numbers, whose spread follows from their mean. It takes no `sd`."""

    has_scale = False

    def check(self, observed: Array, runs: Array) -> str:
        wrong = (observed < 0) | (np.abs(observed - np.round(observed)) > 1e-6)
        if not wrong.any():
            return ""
        return (
            f"it has the value {observed[wrong][0]:.6g}, which is no count. Give whole numbers, in "
            "the model's units and on the grid that the operator leaves"
        )


@dataclass(frozen=True)
class Poisson(Counts):
    """Poisson counts. The model's output is the expected count.

    Examples
    --------
    >>> import emulant as em
    >>> stream = em.Stream("cases", 14, family=em.Poisson())
    """

    def logpdf(self, observed: Array, latent: Array, scale: Array) -> Array:
        mean = np.maximum(latent, TINY)
        return np.asarray(observed * np.log(mean) - mean - special.gammaln(observed + 1))

    def draw(self, latent: Array, scale: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(latent.clip(0, 1e15)), float)

    def estimate(self, observed: Array, scale: Array) -> tuple[Array, Array]:
        return np.maximum(observed, 0.5), np.sqrt(observed + 0.5)


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Overdispersed counts. The model's output is their mean μ, and their variance is μ + μ² / k.

    Parameters
    ----------
    dispersion : float
        k, which R calls `size`. A large one gives Poisson counts.

    Examples
    --------
    >>> import emulant as em
    >>> stream = em.Stream("cases", 14, family=em.NegativeBinomial(10))
    """

    dispersion: float

    def __post_init__(self) -> None:
        _check_positive("dispersion", self.dispersion)

    def logpdf(self, observed: Array, latent: Array, scale: Array) -> Array:
        k, ratio = self.dispersion, np.maximum(latent, TINY) / self.dispersion
        ways = -special.betaln(k, observed + 1) - np.log(k + observed)
        return np.asarray(ways + observed * np.log(ratio) - (k + observed) * np.log1p(ratio))

    def draw(self, latent: Array, scale: Array, rng: np.random.Generator) -> Array:
        rates = rng.gamma(self.dispersion, np.maximum(latent, 0) / self.dispersion)
        return Poisson().draw(rates, scale, rng)

    def estimate(self, observed: Array, scale: Array) -> tuple[Array, Array]:
        mean = np.maximum(observed, 0.5)
        return mean, np.sqrt(mean + mean**2 / self.dispersion)

    def __str__(self) -> str:
        return f"negative binomial with dispersion {self.dispersion:g}"


@dataclass(frozen=True, eq=False)
class Binomial(Counts):
    """Counts of successes. The model's output is the probability of a success.

    Parameters
    ----------
    trials : int or DataArray
        The number of trials: one for all, or one for each observation.

    Examples
    --------
    >>> import emulant as em
    >>> stream = em.Stream("prevalence", 37, family=em.Binomial(1000))
    """

    trials: ArrayLike | xr.DataArray

    def __post_init__(self) -> None:
        given = np.asarray(self.trials)
        known = given[~np.isnan(given)] if given.dtype.kind in "iuf" else np.array([-1])
        if (known < 0).any() or (known != np.round(known)).any():
            raise InputError(f"trials is {self.trials!r:.60}. Give whole numbers, 0 or more.")

    def logpdf(self, observed: Array, latent: Array, scale: Array) -> Array:
        failures, chance = self._trials - observed, np.clip(latent, TINY, 1 - TINY)
        ways = -special.betaln(observed + 1, failures + 1) - np.log1p(self._trials)
        return np.asarray(ways + observed * np.log(chance) + failures * np.log1p(-chance))

    def draw(self, latent: Array, scale: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.binomial(self._trials.astype(int), latent.clip(0, 1)), float)

    def expected(self, latent: Array) -> Array:
        return np.asarray(self._trials * latent)

    def estimate(self, observed: Array, scale: Array) -> tuple[Array, Array]:
        chance = (observed + 0.5) / (self._trials + 1)
        return chance, np.sqrt(chance * (1 - chance) / (self._trials + 1))

    def check(self, observed: Array, runs: Array) -> str:
        if not (observed <= self._trials).all():
            return "a count is above its number of trials, or has none. Give trials for each"
        if runs.max() > 1.05:  # An emulator may overshoot a little.
            return (
                f"the output reaches {runs.max():.3g}, but must be a probability. Divide it by the "
                "number of trials, or by the population"
            )
        return super().check(observed, runs)

    def __str__(self) -> str:
        return "binomial"

    @property
    def _trials(self) -> Array:
        return np.asarray(self.trials, float)


def _check_positive(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise InputError(f"{name} is {value!r}. Give a positive number.")
