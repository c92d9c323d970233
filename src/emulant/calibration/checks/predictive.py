"""Predictive tests in the linearised model, if its errors are normal and as stated.

The residuals' covariance is known exactly, with the part that fitting removes. So these p-values
are uniform if the model is right, where plain posterior predictive ones cluster about a half.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from emulant.arrays import Array
from emulant.calibration.checks.regions import Search
from emulant.calibration.checks.residuals import Regression, Solution

CANDIDATES = 8  # The regions that look worst value by value are tested with the full covariance.
NO_MISFIT = 4.0  # A squared distance below this passes: no value is as far off as 2 sd.
TESTABLE = 0.01  # A shift is tested if the fit leaves this share of it. Rounding swamps less.


class Worst(NamedTuple):
    """The region that fits worst: a mask of its values, its z-score, and the search's p-value."""

    inside: Array
    score: float
    p_value: float


def overall(regression: Regression) -> float:
    """Test the whitened sum of squares of one group, fitted alone, against a scaled chi-square."""
    solution = Solution.of([regression])
    distance = solution.squares(regression).item()
    if distance < NO_MISFIT:
        return 1.0
    hat = solution.covariance @ regression.information
    count = regression.errors.whiten.degrees_of_freedom
    mean = count - np.trace(hat)
    variance = 2 * (count * regression.errors.overdispersion - np.trace(2 * hat - hat @ hat))
    if min(mean, variance) <= 0:
        return 0.0
    scale = variance / (2 * mean)  # Satterthwaite's approximation.
    return float(chdtrc(mean / scale, distance / scale))


def worst_region(regression: Regression, search: Search, misfit: Array, sd: Array) -> Worst:
    """Test a shift of each value in a region by its `sd`, by generalised least squares.

    Bonferroni's rule allows for the search.
    """
    solution = Solution.of([regression])
    masks = search.largest(misfit / sd, CANDIDATES)
    shifts = regression.errors.whiten(masks * sd)
    variances = np.diag(solution.scatter(regression, shifts))
    testable = variances > TESTABLE * np.vecdot(shifts, shifts)
    sds = np.sqrt(np.where(testable, variances, np.inf))
    scores = abs(shifts @ solution.residual(regression)[0]) / sds
    p_value = min(2 * float(ndtr(-scores.max())) * search.size, 1.0)
    return Worst(masks[scores.argmax()], float(scores.max()), p_value)


def together(regressions: Sequence[Regression]) -> float:
    """Test all groups and the prior at once: their smallest squared distance is chi-square."""
    counts = [each.errors.whiten.degrees_of_freedom for each in regressions]
    scale = np.average([each.errors.overdispersion for each in regressions], weights=counts)
    return float(chdtrc(sum(counts) / scale, joint_distance(regressions).item() / scale))


def conflicts(regressions: Sequence[Regression], n_parameters: int) -> list[float]:
    """Test whether each group pulls the parameters away from where all groups put them."""
    return [
        float(chdtrc(pull.size, np.sum(pull**2))) if pull.size else 1.0
        for pull in pulls(regressions, n_parameters)
    ]


def bonferroni(p_values: Sequence[float]) -> float:
    """Return the p-value of the worst of several tests."""
    return min(len(p_values) * min(p_values), 1.0)


def joint_distance(regressions: Sequence[Regression]) -> Array:
    """Return the smallest squared distance of the groups and the prior, for each row of values."""
    solution = Solution.of(regressions)
    return np.asarray(np.sum(solution.mean**2, axis=1) + sum(map(solution.squares, regressions)))


def pulls(regressions: Sequence[Regression], n_parameters: int) -> Iterator[Array]:
    """Yield each group's standardised scores (rows of values, k) for parameters of its own.

    They are along the k directions in which both it and the others know more than the prior.
    """
    solution = Solution.of(regressions)
    for regression in regressions:
        slopes = regression.slopes[:n_parameters]
        variances, axes = np.linalg.eigh(solution.scatter(regression, slopes))
        informed = variances > 1
        standardising = axes[:, informed] / np.sqrt(variances[informed])
        yield solution.residual(regression) @ slopes.T @ standardising
