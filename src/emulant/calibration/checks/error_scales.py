"""How much the size of an emulator's error varies from one input to another.

Held-out errors, divided by their standard deviations, have heavier tails than a normal's: a run
that is missed in one component is missed in the others too. So they are fitted by a multivariate
Student's t, which is a normal whose variance has a random factor ν / χ²(ν).
"""

import numpy as np
from scipy.special import chdtri, gammaln

from emulant.arrays import Array
from emulant.calibration.sources import Source

LEADING_WEIGHTS = 10  # Later components are mostly noise, whose size does not vary.
CANDIDATES = np.geomspace(2.5, 200, 24)  # For ν.

# The factor's distribution is cut into bins, which are finer in its upper tail, where tests fail.
UPPER_TAILS = np.array([1, 0.3, 0.1, 0.03, 0.008, 0.002, 0])
PROBABILITIES = -np.diff(UPPER_TAILS)

# The pattern of a field's error is known less well than its size: much of it is taken as
# independent between cells, and is not. So a field's factors are at least these, by which a misfit
# must survive about three times the emulator's standard deviation.
LEAST_FOR_FIELDS = np.array([1, 3, 6, 12, 20, 30])
FEW_VALUES = 10  # A stream with no more is not taken for a field.


def variance_factors(source: Source, n_values: int) -> Array:
    """Return a factor on the emulator's variance for each of the `PROBABILITIES`, rising from 1."""
    if not source.model.blocks:
        return np.ones(len(PROBABILITIES))
    means, variances = source.output.held_out
    errors = (source.model.run_weights - means) / np.sqrt(source.model.by_weight(variances))
    degrees, scale = _student(errors[:, :LEADING_WEIGHTS])
    degrees = 1 / (1 / degrees + 1 / len(errors))  # The variance is itself estimated from n runs.

    middles = UPPER_TAILS[1:] + PROBABILITIES / 2
    factors = scale * degrees / chdtri(degrees, 1 - middles)
    least = LEAST_FOR_FIELDS[1:] if n_values > FEW_VALUES else 1
    return np.concatenate([[1.0], np.maximum(factors[1:], least)])


def _student(errors: Array) -> tuple[float, float]:
    """Return the most likely ν and squared scale of rows, after standardising each column."""
    n_weights = errors.shape[1]
    squares = np.sum(errors**2 / np.maximum(np.mean(errors**2, axis=0), 1e-300), axis=1)
    degrees = CANDIDATES[:, None]
    scale = (degrees - 2) / degrees
    log_densities = (
        gammaln((degrees + n_weights) / 2)
        - gammaln(degrees / 2)
        - n_weights / 2 * np.log(degrees * scale)
        - (degrees + n_weights) / 2 * np.log1p(squares / (degrees * scale))
    )
    best = np.argmax(log_densities.sum(axis=1))
    return float(CANDIDATES[best]), float(scale[best, 0])
