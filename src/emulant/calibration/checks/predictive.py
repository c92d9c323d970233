"""Predictive tests in the linearised model. Each returns the probability of a misfit as large.

The residuals' covariance is known exactly, with the part that fitting removes. So these p-values
are uniform if the model is right, where plain posterior predictive ones cluster about a half.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc, ndtr

from emulant.arrays import Array
from emulant.calibration.checks.regions import Region, partitions
from emulant.calibration.checks.residuals import Regression, Solution
from emulant.calibration.model import Group

CANDIDATES = 8  # The regions that look worst value by value are tested with the full covariance.
NO_MISFIT = 4.0  # A squared distance below this passes: no value is as far off as 2 sd.


def overall(regression: Regression) -> float:
    """Test the whitened sum of squares of one group, fitted alone, against a scaled chi-square."""
    solution = Solution.of([regression])
    distance = float(np.sum(solution.residual(regression) ** 2))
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


def together(regressions: Sequence[Regression], correlation: Array) -> float:
    """Test all groups and the prior at once: their smallest squared distance is chi-square.

    The `correlation` is that between different groups' shared errors, which widens the test.
    """
    solution = Solution.of(regressions)
    distance = solution.mean @ solution.mean
    distance += sum(np.sum(solution.residual(each) ** 2) for each in regressions)

    counts = [each.errors.whiten.degrees_of_freedom for each in regressions]
    within = np.dot(counts, [each.errors.overdispersion for each in regressions])
    seen = block_diag(*(each.errors.shared @ each.errors.shared.T for each in regressions))
    linked = correlation @ seen
    scale = (within + np.sum(linked * linked.T)) / sum(counts)
    return float(chdtrc(sum(counts) / scale, distance / scale))


def conflicts(regressions: Sequence[Regression], correlation: Array) -> Array:
    """Test whether each group pulls the parameters away from where all groups put them.

    This is the score test of giving the group parameters of its own. It looks only along the
    directions in which both the group and the others know more than the prior.
    """
    solution = Solution.of(regressions)
    # A shared error moves its own group's pull directly, and every group's through the fit.
    direct = [each.slopes @ each.errors.shared.T for each in regressions]
    through_fit = solution.covariance @ np.hstack(direct)
    owner = np.repeat(np.arange(len(direct)), [own.shape[1] for own in direct])

    p_values = np.ones(len(regressions))
    for i, regression in enumerate(regressions):
        pull = regression.slopes @ solution.residual(regression)
        variances, axes = np.linalg.eigh(solution.scatter(regression, regression.slopes))
        informed = variances > 1
        if informed.any():
            white = (axes[:, informed] / np.sqrt(variances[informed])).T
            moved = -regression.information @ through_fit
            moved[:, owner == i] += direct[i]
            covariance = np.eye(len(white)) + white @ moved @ correlation @ (white @ moved).T
            distance = white @ pull @ np.linalg.solve(covariance, white @ pull)
            p_values[i] = chdtrc(len(white), distance)
    return p_values


@dataclass(frozen=True, eq=False)
class Suspects:
    """The regions of a group that look worst, out of `searched`, with their `shifts` (k, n).

    A shift moves each value of its region by that value's standard deviation.
    """

    regions: list[Region]
    shifts: Array
    searched: int

    @classmethod
    def among_regions(cls, group: Group, misfit: Array, sd: Array) -> "Suspects":
        ways = [partitions(comparison) for comparison in group.comparisons]
        return cls._among(group, ways, misfit, sd)

    @classmethod
    def among_values(cls, group: Group, misfit: Array, sd: Array) -> "Suspects":
        ways = [[np.arange(len(comparison.values))] for comparison in group.comparisons]
        return cls._among(group, ways, misfit, sd)

    @classmethod
    def _among(cls, group: Group, ways: list[list[Array]], misfit: Array, sd: Array) -> "Suspects":
        scored, searched = [], 0
        for comparison, rows, own in zip(group.comparisons, group.rows, ways, strict=True):
            for numbers in own:
                sizes = np.bincount(numbers)
                sums = np.bincount(numbers, (misfit / sd)[rows])
                scores = abs(sums) / np.sqrt(np.maximum(sizes, 1))
                searched += int(np.count_nonzero(sizes))
                for number in np.argsort(-scores)[:CANDIDATES]:
                    scored.append((scores[number], comparison, rows, numbers, number))

        worst = sorted(scored, key=lambda each: -each[0])[:CANDIDATES]
        regions, shifts = [], np.zeros((len(worst), group.size))
        for shift, (_, comparison, rows, numbers, number) in zip(shifts, worst, strict=True):
            regions.append(Region(comparison, np.flatnonzero(numbers == number)))
            shift[rows] = sd[rows] * (numbers == number)
        return cls(regions, shifts, searched)

    def scores(self, regression: Regression) -> Array:
        """Return the z-score of each region's shift, by generalised least squares."""
        solution = Solution.of([regression])
        directions = regression.errors.whiten(self.shifts)
        variances = np.diag(solution.scatter(regression, directions))
        # A shift that the parameters can mimic says nothing of the model, and rounding swamps it.
        testable = variances > 0.01 * np.vecdot(directions, directions)
        pulls = directions @ solution.residual(regression)
        return np.asarray(pulls / np.sqrt(np.where(testable, variances, np.inf)))

    def probability(self, regression: Regression) -> float:
        """Test the worst region, allowing for the search by Bonferroni's rule."""
        worst = abs(self.scores(regression)).max()
        return min(2 * float(ndtr(-worst)) * self.searched, 1.0)
