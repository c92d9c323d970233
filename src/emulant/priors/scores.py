"""The map between parameters' values and the unbounded scores on which samplers move."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.priors.distributions import LOG_ROOT_2PI, Prior


class Scores:
    """A map from unbounded scores z, of about unit scale, onto the support of each prior.

    A score is mapped to its value by v = location + scale * h(z), with h the normal distribution
    function for a bounded prior, and then by an exponential for a prior on a log scale or with one
    bound. The scores of uniform, normal, log-uniform and log-normal priors are standard normal.
    """

    def __init__(self, priors: Sequence[Prior]) -> None:
        columns = np.array([_map_of(prior) for prior in priors], float).T
        self._location, self._scale, bounded, self._edge, self._sign = columns
        self._bounded, self._logged = np.flatnonzero(bounded), np.flatnonzero(self._sign)
        self._lower, self._upper = np.array([prior.support for prior in priors]).T

    def values(self, z: Array) -> Array:
        """Return the parameter values that have the scores `z`."""
        x, logged = np.array(z, float), self._logged
        x[..., self._bounded] = special.ndtr(x[..., self._bounded])
        x = self._location + self._scale * x
        if logged.size:
            grown = np.exp(np.minimum(x[..., logged], 300))
            x[..., logged] = self._edge[logged] + self._sign[logged] * grown
        return np.asarray(np.minimum(np.maximum(x, self._lower), self._upper))

    def of(self, x: Array) -> Array:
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


def _map_of(prior: Prior) -> tuple[float, float, bool, float, int]:
    """Return location, scale, whether bounded, and the edge and sign of a log scale (else 0)."""
    lower, upper = prior.support
    if prior.scale == "log" and lower > 0 and upper < math.inf:
        return math.log(lower), math.log(upper / lower), True, 0.0, 1
    if math.isfinite(upper - lower):
        return lower, upper - lower, True, 0.0, 0
    edge, sign = (lower, 1) if lower > -math.inf else (upper, -1) if upper < math.inf else (0.0, 0)
    ends = prior.quantile(special.ndtr([-1.0, 1.0]))
    low, high = np.log(sign * (ends - edge)) if sign else ends
    return (low + high) / 2, (high - low) / 2, False, edge, sign
