"""Priors on single parameters."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from emulant.arrays import Array, Seed
from emulant.errors import InputError, unknown

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True, repr=False)
class Prior(ABC):
    """A distribution on one real parameter. Every method takes and returns arrays of any shape."""

    @property
    @abstractmethod
    def support(self) -> tuple[float, float]:
        """The lowest and highest possible values, which may be infinite."""

    @property
    def scale(self) -> str:
        """The scale on which to show and emulate the parameter: "linear" or "log"."""
        return "linear"

    @property
    def is_storable(self) -> bool:
        """Whether `from_dict` can rebuild this prior from `to_dict`."""
        return True

    @abstractmethod
    def _logpdf(self, x: Array) -> Any: ...

    @abstractmethod
    def _cdf(self, x: Array) -> Any: ...

    @abstractmethod
    def _quantile(self, q: Array) -> Any: ...

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        shown = (
            f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in values.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def logpdf(self, x: ArrayLike) -> Array:
        """Return the log density, which is -inf outside the support."""
        x = np.asarray(x, float)
        lower, upper = self.support
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where((x < lower) | (x > upper), -np.inf, self._logpdf(x))[()]

    def cdf(self, x: ArrayLike) -> Array:
        """Return the probability of a value at or below `x`."""
        with np.errstate(divide="ignore"):
            return np.asarray(self._cdf(np.clip(np.asarray(x, float), *self.support)))[()]

    def quantile(self, q: ArrayLike) -> Array:
        """Return the value below which the probability is `q`."""
        q = np.asarray(q, float)
        if np.any((q < 0) | (q > 1)):
            raise InputError(f"A probability lies between 0 and 1, but got {q}. Use 0.95 for 95%.")
        return np.asarray(np.clip(self._quantile(q), *self.support))[()]

    def sample(self, size: int | tuple[int, ...], rng: Seed = None) -> Array:
        """Return independent draws."""
        return self.quantile(np.random.default_rng(rng).random(size))

    @cached_property
    def standard_deviation(self) -> float:
        """The standard deviation, by quadrature over the quantiles."""
        scores = np.linspace(-6, 6, 241)
        values, weights = self.quantile(special.ndtr(scores)), np.exp(-(scores**2) / 2)
        return float(np.sqrt(np.cov(values, aweights=weights, ddof=0)))

    def truncated(self, lower: float = -math.inf, upper: float = math.inf) -> "Prior":
        """Return this prior restricted to the values from `lower` to `upper`."""
        if lower <= self.support[0] and upper >= self.support[1]:
            return self
        return Truncated(self, max(lower, self.support[0]), min(upper, self.support[1]))

    def to_dict(self) -> dict[str, Any]:
        """Return plain values that `from_dict` turns back into this prior."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"kind": type(self).__name__.lower(), **values}

    def _check(self, *positive: str) -> None:
        """Require finite arguments, of which some are positive, and bounds that are in order."""
        for field in fields(self):
            value = getattr(self, field.name)
            rule = "a positive finite" if field.name in positive else "a finite"
            floor = 0 if field.name in positive else -math.inf
            if not (isinstance(value, numbers.Real) and floor < float(value) < math.inf):
                raise InputError(f"{self} has {field.name}={value!r}. Give {rule} number.")
            object.__setattr__(self, field.name, float(value))
        if self.support[0] >= self.support[1]:
            raise InputError(f"{self} is empty. Give a lower bound below the upper bound.")


@dataclass(frozen=True, repr=False)
class Uniform(Prior):
    """Equal density from `lower` to `upper`.

    Parameters
    ----------
    lower, upper : float
        The bounds.

    Examples
    --------
    >>> float(Uniform(0, 15).quantile(0.2))
    3.0
    """

    lower: float
    upper: float

    def __post_init__(self) -> None:
        self._check()

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def _logpdf(self, x: Array) -> Any:
        return 0 * x - math.log(self.upper - self.lower)

    def _cdf(self, x: Array) -> Any:
        return (x - self.lower) / (self.upper - self.lower)

    def _quantile(self, q: Array) -> Any:
        return self.lower + q * (self.upper - self.lower)


@dataclass(frozen=True, repr=False)
class LogUniform(Prior):
    """Equal probability for each factor of ten from `lower` to `upper`.

    Parameters
    ----------
    lower, upper : float
        The bounds, which are positive.

    Examples
    --------
    >>> float(LogUniform(1, 100).quantile(0.5))
    10.0
    """

    lower: float
    upper: float

    def __post_init__(self) -> None:
        self._check("lower", "upper")

    @property
    def scale(self) -> str:
        return "log"

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def _logpdf(self, x: Array) -> Any:
        return -np.log(x * math.log(self.upper / self.lower))

    def _cdf(self, x: Array) -> Any:
        return np.log(x / self.lower) / math.log(self.upper / self.lower)

    def _quantile(self, q: Array) -> Any:
        return self.lower * (self.upper / self.lower) ** q


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """The normal distribution with this `mean` and standard deviation `sd`.

    Parameters
    ----------
    mean, sd : float
        In the parameter's units.

    Examples
    --------
    >>> Normal(3, 2).truncated(lower=0).support
    (0, inf)
    """

    mean: float
    sd: float

    def __post_init__(self) -> None:
        self._check("sd")

    @property
    def support(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def _logpdf(self, x: Array) -> Any:
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - math.log(self.sd) - LOG_ROOT_2PI

    def _cdf(self, x: Array) -> Any:
        return special.ndtr((x - self.mean) / self.sd)

    def _quantile(self, q: Array) -> Any:
        return self.mean + self.sd * special.ndtri(q)


@dataclass(frozen=True, repr=False)
class LogNormal(Prior):
    """A value whose natural logarithm is normal, with mean `log_mean` and deviation `log_sd`.

    Parameters
    ----------
    log_mean : float
        The logarithm of the median.
    log_sd : float
        The standard deviation of the logarithm.

    Examples
    --------
    >>> float(LogNormal(0, 0.5).quantile(0.5))
    1.0
    """

    log_mean: float
    log_sd: float

    def __post_init__(self) -> None:
        self._check("log_sd")

    @property
    def scale(self) -> str:
        return "log"

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    @cached_property
    def _log(self) -> Normal:
        return Normal(self.log_mean, self.log_sd)

    def _logpdf(self, x: Array) -> Any:
        return np.where(x == 0, -np.inf, self._log._logpdf(np.log(x)) - np.log(x))

    def _cdf(self, x: Array) -> Any:
        return self._log._cdf(np.log(x))

    def _quantile(self, q: Array) -> Any:
        return np.exp(self._log._quantile(q))


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """The beta distribution with shapes `a` and `b`, stretched to run from `lower` to `upper`.

    Parameters
    ----------
    a, b : float
        The shapes. The mean lies a share a / (a + b) of the way from `lower` to `upper`.
    lower, upper : float
        The bounds.

    Examples
    --------
    >>> round(float(Beta(2, 2, upper=10).cdf(5)), 3)
    0.5
    """

    a: float
    b: float
    lower: float = 0.0
    upper: float = 1.0

    def __post_init__(self) -> None:
        self._check("a", "b")

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def _logpdf(self, x: Array) -> Any:
        width = self.upper - self.lower
        left = special.xlogy(self.a - 1, (x - self.lower) / width)
        right = special.xlogy(self.b - 1, (self.upper - x) / width)
        return left + right - (special.betaln(self.a, self.b) + math.log(width))

    def _cdf(self, x: Array) -> Any:
        return special.betainc(self.a, self.b, (x - self.lower) / (self.upper - self.lower))

    def _quantile(self, q: Array) -> Any:
        return self.lower + (self.upper - self.lower) * special.betaincinv(self.a, self.b, q)


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """The gamma distribution, whose mean is `shape / rate`.

    Parameters
    ----------
    shape, rate : float
        The density is proportional to x^(shape - 1) exp(-rate x).

    Examples
    --------
    >>> round(float(Gamma(2, rate=9).quantile(0.5)), 3)
    0.186
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        self._check("shape", "rate")

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    def _logpdf(self, x: Array) -> Any:
        constant = math.log(self.rate) - math.lgamma(self.shape)
        return special.xlogy(self.shape - 1, self.rate * x) - self.rate * x + constant

    def _cdf(self, x: Array) -> Any:
        return special.gammainc(self.shape, self.rate * x)

    def _quantile(self, q: Array) -> Any:
        return special.gammaincinv(self.shape, q) / self.rate


@dataclass(frozen=True, repr=False)
class Truncated(Prior):
    """A prior restricted to an interval. Make one with `prior.truncated(lower, upper)`."""

    prior: Prior
    lower: float
    upper: float

    def __post_init__(self) -> None:
        if not self._mass > 1e-10:
            raise InputError(
                f"{self.prior} has next to no probability between {self.lower} and {self.upper}. "
                "Check the units, or move the bounds."
            )

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    @property
    def scale(self) -> str:
        return self.prior.scale

    @property
    def is_storable(self) -> bool:
        return self.prior.is_storable

    @cached_property
    def _mass(self) -> float:
        return float(self.prior.cdf(self.upper) - self.prior.cdf(self.lower))

    def _logpdf(self, x: Array) -> Any:
        return self.prior._logpdf(x) - math.log(self._mass)

    def _cdf(self, x: Array) -> Any:
        return (self.prior.cdf(x) - self.prior.cdf(self.lower)) / self._mass

    def _quantile(self, q: Array) -> Any:
        return self.prior._quantile(np.minimum(self.prior.cdf(self.lower) + q * self._mass, 1))

    def to_dict(self) -> dict[str, Any]:
        finite = [float(bound) if math.isfinite(bound) else str(bound) for bound in self.support]
        return {**self.prior.to_dict(), "truncated": finite}


@dataclass(frozen=True, repr=False)
class SciPy(Prior):
    """A continuous distribution of `scipy.stats`, such as `scipy.stats.weibull_min(1.5)`."""

    distribution: Any

    def __post_init__(self) -> None:
        if np.shape(self.distribution.support()) != (2,) or np.isnan(self.support).any():
            raise InputError(f"{self} is not one valid distribution. Check its arguments.")

    def __repr__(self) -> str:
        return f"SciPy({self.to_dict()['name']})"

    @cached_property
    def support(self) -> tuple[float, float]:
        lower, upper = self.distribution.support()
        return float(lower), float(upper)

    @property
    def scale(self) -> str:
        return "log" if self.to_dict()["name"] in ("loguniform", "lognorm") else "linear"

    @property
    def is_storable(self) -> bool:
        from scipy import stats

        return isinstance(getattr(stats, self.to_dict()["name"], None), stats.rv_continuous)

    def _logpdf(self, x: Array) -> Any:
        return self.distribution.logpdf(x)

    def _cdf(self, x: Array) -> Any:
        return self.distribution.cdf(x)

    def _quantile(self, q: Array) -> Any:
        frozen = self.distribution
        return frozen.ppf(q) if hasattr(frozen, "ppf") else frozen.icdf(q)

    def to_dict(self) -> dict[str, Any]:
        frozen = self.distribution
        if not hasattr(frozen, "dist"):  # SciPy's newer classes can be described but not rebuilt.
            return {"kind": "scipy", "name": str(frozen)}
        keywords = {key: float(value) for key, value in frozen.kwds.items()}
        args = [float(value) for value in frozen.args]
        return {"kind": "scipy", "name": frozen.dist.name, "args": args, **keywords}


def as_prior(prior: object) -> Prior:
    """Return a `Prior`, given one, its dictionary or a continuous SciPy distribution."""
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, Mapping):
        return from_dict(prior)
    if hasattr(prior, "logpdf") and hasattr(prior, "support") and not callable(prior):
        return SciPy(prior)
    raise InputError(
        f"{prior!r} is not a prior. Give one such as Uniform(0, 1) or Normal(3, 1), "
        "or a frozen continuous SciPy distribution such as scipy.stats.norm(3, 1)."
    )


def _scipy(name: str, args: Iterable[float] = (), **keywords: float) -> Prior:
    from scipy import stats

    families = {k: v for k, v in vars(stats).items() if isinstance(v, stats.rv_continuous)}
    if name not in families:
        raise unknown("continuous SciPy distribution", name, families)
    return SciPy(families[name](*args, **keywords))


def from_dict(values: Mapping[str, Any]) -> Prior:
    """Build a prior from its `kind`, its arguments and, optionally, `truncated=[lower, upper]`.

    >>> from_dict({"kind": "beta", "a": 2.85, "b": 14, "upper": 15})
    Beta(a=2.85, b=14, lower=0, upper=15)
    """
    kinds: dict[str, Any] = {
        kind.__name__.lower(): kind
        for kind in (Uniform, LogUniform, Normal, LogNormal, Beta, Gamma)
    } | {"scipy": _scipy}
    arguments = dict(values)
    kind, bounds = arguments.pop("kind", None), arguments.pop("truncated", ())
    if kind not in kinds:
        raise unknown("kind of prior", kind, kinds)
    if kind != "scipy":
        names = [field.name for field in fields(kinds[kind])]
        for name in arguments.keys() - names:
            raise unknown(f"argument of a {kind} prior called", name, [*names, "truncated"])
    try:
        return as_prior(kinds[kind](**arguments)).truncated(*map(float, bounds))
    except TypeError as error:
        raise InputError(f"The prior {dict(values)} has the wrong arguments: {error}.") from None
