"""Independent priors together, and the map from an unbounded space to their values."""

import math
from collections.abc import Iterable

import numpy as np
from scipy import special

from emulant.arrays import Array, Seed
from emulant.priors.distributions import (
    LOG_ROOT_2PI,
    LogNormal,
    LogUniform,
    Normal,
    Prior,
    Uniform,
    as_prior,
)


class Joint:
    """Independent priors, as a density over unbounded scores z of shape (n, p).

    A score is mapped to its value by v = location + scale * h(z), with h the normal distribution
    function for a bounded prior, and then by an exponential for a prior on a log scale. The scores
    of uniform, normal, log-uniform and log-normal priors are exactly standard normal. Any other
    prior carries its density and the Jacobian, which is far cheaper than its quantile function.
    """

    def __init__(self, priors: Iterable[object]) -> None:
        self.priors = tuple(map(as_prior, priors))
        columns = np.array([_map_of(prior) for prior in self.priors], float).T
        self._location, self._scale, bounded, self._edge, self._sign = columns
        self._bounded, self._logged = np.flatnonzero(bounded), np.flatnonzero(self._sign)
        exact = (Uniform, Normal, LogUniform, LogNormal)
        self._others = [i for i, prior in enumerate(self.priors) if not isinstance(prior, exact)]
        self._lower, self._upper = np.array([prior.support for prior in self.priors]).T

    def logpdf(self, x: Array) -> Array:
        """Return the log density of values (n, p), with shape (n,)."""
        return np.asarray(sum(prior.logpdf(x[..., i]) for i, prior in enumerate(self.priors)))

    def quantile(self, q: Array) -> Array:
        """Return the values (n, p) at probabilities (n, p), which are kept clear of 0 and 1."""
        columns = zip(self.priors, q.clip(1e-9, 1 - 1e-9).T, strict=True)
        return np.column_stack([prior.quantile(column) for prior, column in columns])

    def sample(self, count: int, rng: Seed) -> Array:
        """Return independent draws of the values, with shape (count, p)."""
        return self.quantile(np.random.default_rng(rng).random((len(self.priors), count)).T)

    def values(self, z: Array) -> Array:
        """Return the parameter values that have the scores `z`."""
        x, logged = np.array(z, float), self._logged
        x[..., self._bounded] = special.ndtr(x[..., self._bounded])
        x = self._location + self._scale * x
        if logged.size:
            grown = np.exp(np.minimum(x[..., logged], 300))
            x[..., logged] = self._edge[logged] + self._sign[logged] * grown
        return np.asarray(np.minimum(np.maximum(x, self._lower), self._upper))

    def scores(self, x: Array) -> Array:
        """Return the scores of the values `x`: the inverse of `values`."""
        z, logged = np.array(x, float), self._logged
        z[..., logged] = np.log(self._sign[logged] * (z[..., logged] - self._edge[logged]))
        z = (z - self._location) / self._scale
        z[..., self._bounded] = special.ndtri(z[..., self._bounded])
        return np.asarray(z)

    def slopes(self, z: Array, x: Array) -> Array:
        """Return dx/dz, given the scores and their values."""
        slopes = np.tile(self._scale, (len(z), 1))
        slopes[:, self._bounded] *= np.exp(-0.5 * z[:, self._bounded] ** 2 - LOG_ROOT_2PI)
        slopes[:, self._logged] *= x[:, self._logged] - self._edge[self._logged]
        return slopes

    def score_logpdf(self, z: Array, x: Array) -> Array:
        """Return the log density of each score, with shape (n, p), given their values too."""
        terms = -0.5 * z**2 - LOG_ROOT_2PI
        if self._others:
            slopes = self.slopes(z, x)
            with np.errstate(divide="ignore", invalid="ignore"):
                for i in self._others:
                    term = self.priors[i]._logpdf(x[:, i]) + np.log(abs(slopes[:, i]))
                    terms[:, i] = np.where(term < np.inf, term, -np.inf)
        return np.asarray(terms)

    def score_gradient(self, z: Array, terms: Array) -> Array:
        """Return the gradient of `terms = score_logpdf(z, x)`; by differences where not normal."""
        gradient, step = -z, 1e-7
        if self._others:
            ahead = self.score_logpdf(z + step, self.values(z + step))
            with np.errstate(invalid="ignore"):
                gradient[:, self._others] = (ahead - terms)[:, self._others] / step
        return gradient


def _map_of(prior: Prior) -> tuple[float, float, bool, float, int]:
    """Return location, scale, whether bounded, and the edge and sign of a log scale (else 0)."""
    lower, upper = prior.support
    if isinstance(prior, LogUniform):
        return math.log(lower), math.log(upper / lower), True, 0.0, 1
    if math.isfinite(upper - lower):
        return lower, upper - lower, True, 0.0, 0
    edge, sign = (lower, 1) if lower > -math.inf else (upper, -1) if upper < math.inf else (0.0, 0)
    ends = prior.quantile(special.ndtr([-1.0, 1.0]))
    low, high = np.log(sign * (ends - edge)) if sign else ends
    return (low + high) / 2, (high - low) / 2, False, edge, sign
