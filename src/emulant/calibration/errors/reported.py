"""The errors that were reported with the observations: one for each, or a covariance."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from emulant.arrays import Array
from emulant.calibration.algebra import independent
from emulant.calibration.comparison import Comparison
from emulant.covariance.base import Covariance
from emulant.covariance.simple import Dense
from emulant.errors import InputError

FLOOR = 1e-6  # The smallest error of a value, as a share of the runs' spread.
FLOOR_BESIDE_TERMS = 1e-4  # A sampled term may be far larger, and the sum must still factorise.


def independent_errors(comparisons: Sequence[Comparison]) -> Covariance:
    """Return the reported variances, with a floor.

    A value that has no error and that no run moves, such as the year of a baseline, says nothing
    about the parameters. It gets a wide error.
    """
    variance = _stated_variances(comparisons)
    spread = np.concatenate([each.variance for each in comparisons])
    size = _typical_variances(comparisons)
    sampled = any(each.stream.terms or each.samples_noise for each in comparisons)
    floor = FLOOR_BESIDE_TERMS if sampled else FLOOR
    noisy = np.concatenate([np.full(len(each.sd), each.samples_noise) for each in comparisons])
    unstated = np.where((spread <= FLOOR**2 * size) & ~noisy, size, floor**2 * size)
    stated = np.maximum(variance, floor**2 * spread)
    return independent(np.where(variance > 0, stated, unstated))


def correlated_errors(
    name: str, comparisons: Sequence[Comparison], covariance: Array, loadings: Array
) -> Covariance:
    """Return a reported covariance at the values, with any reported variances and a floor.

    A combination of values that has no error and that the `loadings` do not move gets a wide error.
    """
    matrix, size = _at_values(name, comparisons, covariance), _typical_variances(comparisons)
    matrix[np.diag_indices_from(matrix)] += _stated_variances(comparisons)
    sd = np.sqrt(np.maximum(np.diag(matrix), FLOOR**2 * size))
    correlation = matrix / np.outer(sd, sd)
    root, failed = linalg.lapack.dpotrf(correlation, lower=1)
    if not failed and np.diag(root).min() > 1e-3:
        return Dense(matrix, sd)

    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -1e-4 * values[-1]:  # More than rounding in a published table can explain.
        raise InputError(
            f"The covariance of {name!r} has a negative eigenvalue, {values[0]:.3g} as a "
            "correlation matrix, which is impossible. Check its entries and their order."
        )
    exact = vectors[:, values < 1e-7 * values[-1]]
    moves = loadings / sd
    effects, turn = np.linalg.eigh((moves @ exact).T @ (moves @ exact))
    idle = (exact @ turn)[:, effects <= 1e-10 * np.sum(moves**2)].T * sd
    wide = np.mean(size / sd**2)
    kept = np.sqrt(np.maximum(values, FLOOR**2 * wide)) * vectors * sd[:, None]
    return Dense(kept @ kept.T + idle.T @ idle * (wide + 1), sd)


def _stated_variances(comparisons: Sequence[Comparison]) -> Array:
    return np.concatenate([each.sd**2 * (not each.samples_noise) for each in comparisons])


def _typical_variances(comparisons: Sequence[Comparison]) -> Array:
    """Return, for each value, a variance that is typical of its stream."""
    sizes = [np.mean(each.variance) or np.mean(each.values**2) or 1.0 for each in comparisons]
    return np.repeat(np.array(sizes), [len(each.values) for each in comparisons])


def _at_values(name: str, comparisons: Sequence[Comparison], covariance: Array) -> Array:
    """Carry the covariance of the observations to the values that are compared."""
    every = [each.match.observed.size for each in comparisons]
    present = [int(each.match.observed.count()) for each in comparisons]
    if len(covariance) not in (sum(every), sum(present)):
        raise InputError(
            f"The covariance of {name!r} has {len(covariance)} rows, but there are {sum(every)} "
            "observations. Give it a row and a column for each, in their flattened order."
        )
    counts = every if len(covariance) == sum(every) else present
    maps = [each.error_map(count) for each, count in zip(comparisons, counts, strict=True)]
    linear = sparse.block_diag(maps, format="csr")
    matrix = np.asarray(linear @ (linear @ covariance).T)
    if not np.isfinite(matrix).all() or (np.diag(matrix) < 0).any():
        raise InputError(
            f"The covariance of {name!r} has missing entries or negative variances. Give finite "
            "values for every observation that is not NaN."
        )
    return matrix
