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
    solution = Solution.of([regression])
    statistics = [solution.squares(regression)]
    for search in searches:
        statistics += _worst_region(regression, solution.residual(regression), search, sd, others)
    highest_rank = rankdata(statistics, axis=1).max(axis=0)
    return float(np.mean(highest_rank[1:] > highest_rank[0]))  # Several rows share the top rank.


def _worst_region(
    regression: Regression, residuals: Array, search: Search, sd: Array, others: Array
) -> list[Array]:
    """Return the largest standardised score of any region's shift, in two versions.

    Each row of `others` marks the simulations that standardise one of them. The second version is
    over the residuals' median size, which serves where some runs err far more throughout.
    """
    squares = search.sums(regression.errors.whiten.transposed(residuals) * sd) ** 2
    averaged = np.vstack([np.ones(len(others)), others])  # The observations use them all.
    variances = averaged @ squares[1:] / averaged.sum(axis=1, keepdims=True)
    largest = np.max(squares / np.where(variances > 0, variances, np.inf), axis=1)
    return [largest, largest / np.median(residuals**2, axis=1).clip(1e-100)]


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
