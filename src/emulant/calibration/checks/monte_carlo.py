"""Monte Carlo versions of the predictive tests, which assume nothing of the errors' distribution.

Each takes regressions whose first row of values is observed, and whose other rows are simulated.
Its p-value is the share of the simulations that fit worse than the observations.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from emulant.arrays import Array
from emulant.calibration.checks import predictive
from emulant.calibration.checks.regions import Search
from emulant.calibration.checks.residuals import Regression, Solution


def misfit(regression: Regression, searches: Sequence[Search], sd: Array, others: Array) -> float:
    """Test one group, fitted alone, by its whitened sum of squares and by its worst regions.

    The least of those p-values is judged against the least of each simulation's (Westfall and
    Young's min-P). Bonferroni's correction would waste power, since the tests go together.
    """
    residuals = Solution.of([regression]).residual(regression)
    # Sums over regions are quickest with each value's simulations side by side in memory.
    scores = np.asfortranarray(regression.errors.whiten.transposed(residuals) * sd)
    squares = residuals**2
    typical = np.median(squares, axis=1).clip(1e-100)
    statistics = [squares.sum(axis=1)]
    for search in searches:
        largest = _worst_region(search.sums(scores) ** 2, others)
        # The second version serves where some runs err far more throughout.
        statistics += [largest, largest / typical]
    highest_rank = rankdata(statistics, axis=1).max(axis=0)
    return float(np.mean(highest_rank[1:] > highest_rank[0]))  # Several rows share the top rank.


def _worst_region(squares: Array, others: Array) -> Array:
    """Return each row's largest standardised score, given the squared score of each region's shift.

    Each row of `others` marks the simulations that standardise one of them.
    """
    averaged = np.vstack([np.ones(len(others)), others])  # The observations use them all.
    shares = averaged / averaged.sum(axis=1, keepdims=True)
    variances = np.matmul(shares, squares[1:], out=np.empty_like(squares))
    variances[variances <= 0] = np.inf
    return np.asarray(np.divide(squares, variances, out=variances).max(axis=1))


def together(regressions: Sequence[Regression]) -> float:
    """Test the smallest squared distance of all groups and the prior."""
    return _share_above(predictive.joint_distance(regressions))


def conflicts(regressions: Sequence[Regression], n_parameters: int) -> list[float]:
    """Test the Mahalanobis distance of each group's pull on the parameters."""
    p_values = []
    for pulls in predictive.pulls(regressions, n_parameters):
        precision = np.linalg.pinv(pulls.T @ pulls)  # Of all rows, so they are exchangeable.
        p_values.append(_share_above(np.vecdot(pulls @ precision, pulls)))
    return p_values


def _share_above(statistics: Array) -> float:
    return float(np.mean(statistics[1:] >= statistics[0]))
