"""Priors on several parameters together."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from emulant.arrays import Array
from emulant.errors import InputError
from emulant.priors.distributions import LOG_ROOT_2PI, Normal, Prior


class Multivariate(ABC):
    """A distribution on k parameters, whose points have shape (n, k)."""

    @property
    @abstractmethod
    def marginals(self) -> tuple[Prior, ...]:
        """The distribution of each parameter alone, or one with the same support."""

    @abstractmethod
    def logpdf(self, x: Array) -> Array:
        """Return the log density, with shape (n,)."""

    @abstractmethod
    def from_unit(self, unit: Array) -> Array:
        """Turn uniform points of the unit box into draws."""


class MultivariateNormal(Multivariate):
    """Correlated normal priors. State one under a tuple of the parameters' names.

    Parameters
    ----------
    mean : array, shape (k,)
        The means, in the order of the names.
    covariance : array, shape (k, k), optional
        Their covariance matrix.
    sd : array, shape (k,), optional
        Their standard deviations, to give with `correlation` in place of `covariance`.
    correlation : float or array, shape (k, k), optional
        The correlation matrix, or one correlation for every pair.

    Examples
    --------
    >>> priors = {("a", "b"): MultivariateNormal([1, 0], sd=[0.2, 3], correlation=-0.8)}
    >>> priors["a", "b"].marginals
    (Normal(mean=1, sd=0.2), Normal(mean=0, sd=3))
    """

    def __init__(
        self,
        mean: ArrayLike,
        covariance: ArrayLike | None = None,
        *,
        sd: ArrayLike | None = None,
        correlation: ArrayLike | None = None,
    ) -> None:
        self.mean = np.asarray(mean, float)
        if covariance is None and sd is not None and correlation is not None:
            covariance = _covariance(np.asarray(sd, float), np.asarray(correlation, float))
        elif covariance is None or sd is not None or correlation is not None:
            raise InputError("Give a MultivariateNormal a covariance, or else sd and correlation.")
        self.covariance = np.asarray(covariance, float)
        if self.mean.ndim != 1 or self.covariance.shape != self.mean.shape * 2:
            raise InputError(
                f"The mean has shape {self.mean.shape} and the covariance {self.covariance.shape}. "
                "Give k means and a matrix of k by k."
            )
        self._factor = _cholesky(self.covariance)
        self._inverse = np.linalg.inv(self._factor)

    def __repr__(self) -> str:
        return f"MultivariateNormal({self.mean.tolist()}, {self.covariance.tolist()})"

    @cached_property
    def marginals(self) -> tuple[Normal, ...]:
        return tuple(map(Normal, self.mean, np.sqrt(np.diag(self.covariance))))

    def logpdf(self, x: Array) -> Array:
        white = (x - self.mean) @ self._inverse.T
        constant = np.log(np.diag(self._factor)).sum() + len(self.mean) * LOG_ROOT_2PI
        return np.asarray(-0.5 * np.vecdot(white, white) - constant)

    def from_unit(self, unit: Array) -> Array:
        return np.asarray(self.mean + special.ndtri(unit) @ self._factor.T)


@dataclass(frozen=True)
class Hierarchy(Multivariate):
    """One value for each of `count` experiments, from a common normal distribution.

    A point holds that distribution's `mean` and `sd`, and then the values. It is truncated to the
    support of the prior of the mean. If that prior is on a log scale, the values are log-normal:
    `mean` is their median, and `sd` is in natural logarithms.
    """

    mean: Prior
    sd: Prior
    count: int

    @property
    def marginals(self) -> tuple[Prior, ...]:
        return self.mean, self.sd, *[self.mean] * self.count

    def logpdf(self, x: Array) -> Array:
        centre, sd, values = self._scaled(x[:, :1]), x[:, 1:2], self._scaled(x[:, 2:])
        below, above = self._limits(centre, sd)
        terms = -0.5 * ((values - centre) / sd) ** 2 - LOG_ROOT_2PI - np.log(sd * (above - below))
        if self.mean.scale == "log":
            terms -= values  # The Jacobian of the logarithm.
        return np.asarray(self.mean.logpdf(x[:, 0]) + self.sd.logpdf(x[:, 1]) + terms.sum(1))

    def from_unit(self, unit: Array) -> Array:
        mean, sd = self.mean.quantile(unit[:, :1]), self.sd.quantile(unit[:, 1:2])
        centre = self._scaled(mean)
        below, above = self._limits(centre, sd)
        values = centre + sd * special.ndtri(below + unit[:, 2:] * (above - below))
        return np.hstack([mean, sd, np.exp(values) if self.mean.scale == "log" else values])

    def _scaled(self, values: ArrayLike) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(values) if self.mean.scale == "log" else values)

    def _limits(self, centre: Array, sd: Array) -> tuple[Array, Array]:
        """Return the normal distribution function at the two ends of the support."""
        lower, upper = self._scaled(self.mean.support)
        return special.ndtr((lower - centre) / sd), special.ndtr((upper - centre) / sd)


def _covariance(sd: Array, correlation: Array) -> Array:
    if correlation.ndim == 0:
        correlation = np.where(np.eye(sd.size, dtype=bool), 1, correlation)
    fits = correlation.shape == sd.shape * 2 and np.allclose(np.diag(correlation), 1)
    if not (fits and np.all(sd > 0)):
        raise InputError(
            f"sd is {sd.tolist()} and the correlation {correlation.tolist()}. Give k positive "
            "numbers, and a matrix of k by k with ones on its diagonal."
        )
    return np.asarray(np.outer(sd, sd) * correlation)


def _cholesky(covariance: Array) -> Array:
    with np.errstate(all="ignore"):
        correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    symmetric = np.isfinite(correlation).all() and np.allclose(correlation, correlation.T)
    if not (symmetric and np.linalg.eigvalsh(correlation)[0] > 1e-12):
        raise InputError(
            f"The covariance {covariance.tolist()} is not symmetric and positive definite. Check "
            "that every correlation lies strictly between -1 and 1, and that they are consistent."
        )
    return np.linalg.cholesky(covariance)
