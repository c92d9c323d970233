"""Which tests a calibration fails, where, and how far that moves the answer.

Each group is tested alone, under the errors that the user stated. A discrepancy of free size would
excuse any misfit, so it is left out. Then the groups are tested against each other, and those that
needed their discrepancy keep it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import variances
from emulant.calibration.checks import predictive
from emulant.calibration.checks.error_scales import PROBABILITIES
from emulant.calibration.checks.hypotheses import Hypothesis
from emulant.calibration.checks.linearised import Linearised, linearised
from emulant.calibration.checks.predictive import Suspects
from emulant.calibration.checks.regions import Region
from emulant.calibration.checks.residuals import Regression, Solution
from emulant.calibration.fits import Fit
from emulant.calibration.model import shared_correlation
from emulant.calibration.problem import Problem

# The rate of false alarms that each kind of test is allowed, over all streams. With the test of
# the priors' tails they come to under 5%. A conflict of 4 sd needs 2% to be caught 9 times in 10.
MISFIT_LEVEL, CONFLICT_LEVEL, JOINT_LEVEL = 0.015, 0.02, 0.0025
WIDESPREAD = 1.5  # A misfit of this many sd outside the worst region is worth mentioning too.


@dataclass(frozen=True, eq=False)
class Finding:
    """What the tests found in one group.

    Attributes
    ----------
    excused
        The kinds of error that the posterior has, and the test of the misfit left out.
    p_value, misfits
        The probability of so large a misfit, and whether that fails the test.
    region, excess, elsewhere
        Where the misfit is worst, and its root mean square in standard deviations there and beyond.
    conflicts
        Whether the group disagrees with the others.
    shift
        One standard deviation at each value of that region, and zero elsewhere.
    influence
        How far the failure moves the parameters, in posterior standard deviations.
    """

    excused: tuple[str, ...]
    p_value: float
    misfits: bool
    region: Region
    excess: float
    elsewhere: float
    shift: Array
    conflicts: bool = False
    influence: float = 0.0


def findings(problem: Problem, points: Array, fits: Sequence[Fit]) -> list[Finding]:
    """Test each group of a problem, given draws from its posterior and its fits there."""
    hypotheses = [Hypothesis.stated(fit) for fit in fits]
    best = linearised(problem, points, hypotheses)
    found = [_alone(each, best, i, len(fits)) for i, each in enumerate(hypotheses)]

    if len(fits) > 1:
        pairs = zip(hypotheses, found, strict=True)
        kept = [Hypothesis(each.fit) if own.misfits else each for each, own in pairs]
        pairs_found = zip(found, _conflicts(kept, best, found), strict=True)
        found = [replace(own, conflicts=conflicts) for own, conflicts in pairs_found]

    if any(own.misfits or own.conflicts for own in found):
        as_sampled = [_regression(Hypothesis(fit), best, i) for i, fit in enumerate(fits)]
        found = [
            replace(own, influence=_influence(own, as_sampled, i)) for i, own in enumerate(found)
        ]
    return found


def _regression(hypothesis: Hypothesis, best: Linearised, index: int, level: int = 0) -> Regression:
    misfit = hypothesis.group.values - best.predictions[index]
    return Regression.of(hypothesis.errors(level), misfit, best.slopes[index], best.scores)


def _averaged(test: Callable[[int], Array | float], level: float) -> Array:
    """Return p-values averaged over the size of the emulator's error.

    Wider errors only raise them. So they stand as they are if they pass at the usual size.
    """
    usual = np.asarray(test(0))
    if usual.min() >= level:
        return usual
    wider = [test(i) for i in range(1, len(PROBABILITIES))]
    return np.asarray(PROBABILITIES @ np.array([usual, *wider]))


def _alone(hypothesis: Hypothesis, best: Linearised, index: int, n_groups: int) -> Finding:
    """Test one group's whole misfit, its regions and its single values."""
    group, errors = hypothesis.group, hypothesis.errors()
    usual = _regression(hypothesis, best, index)
    moved = Solution.of([usual]).mean - best.scores
    prediction = best.predictions[index] + moved @ best.slopes[index]
    misfit = group.values - prediction - group.free_offsets(prediction)
    sd = np.sqrt(variances(errors.parts, group.size))
    searches = Suspects.among_regions(group, misfit, sd), Suspects.among_values(group, misfit, sd)

    def test(level: int) -> float:
        regression = _regression(hypothesis, best, index, level) if level else usual
        p_values = [predictive.overall(regression), *(s.probability(regression) for s in searches)]
        return min(len(p_values) * min(p_values), 1.0)

    level = MISFIT_LEVEL / n_groups
    p_value = float(_averaged(test, level))

    scores = [abs(search.scores(usual)) for search in searches]
    search, score = max(zip(searches, scores, strict=True), key=lambda pair: pair[1].max())
    shift = search.shifts[score.argmax()]
    region, squares = search.regions[score.argmax()], (misfit / sd) ** 2
    inside, outside = squares[shift > 0], squares[shift == 0]
    elsewhere = float(outside.mean()) if outside.size else 0.0
    if elsewhere > max(WIDESPREAD**2, inside.mean() / 2):  # The region does not stand out.
        region, inside, elsewhere = Region.whole(region.comparison), squares, 0.0
    return Finding(
        excused=hypothesis.excused,
        p_value=p_value,
        misfits=p_value < level,
        region=region,
        excess=float(np.sqrt(inside.mean())),
        elsewhere=elsewhere**0.5,
        shift=shift,
    )


def _conflicts(hypotheses: list[Hypothesis], best: Linearised, found: list[Finding]) -> list[bool]:
    """Return whether each group conflicts with the rest."""
    n_tests = len(hypotheses) if len(hypotheses) > 2 else 1  # Two groups make the same test.
    correlation = shared_correlation([each.fit.group for each in hypotheses])

    def test(level: int) -> Array:
        """Return each group's p-value and then the joint one, as multiples of their levels."""
        regressions = [_regression(h, best, i, level) for i, h in enumerate(hypotheses)]
        own = predictive.conflicts(regressions, correlation)
        joint = predictive.together(regressions, correlation)
        return np.append(own * n_tests / CONFLICT_LEVEL, joint / JOINT_LEVEL)

    *own, joint = _averaged(test, 1)
    if min(own) < 1 and n_tests > 1:
        # One group that is far off drags the fit from the others, so only the worst are named.
        return [ratio < 1 and ratio <= 10 * min(own) for ratio in own]
    unexplained = joint < 1 and not any(each.misfits for each in found)
    return [min(own) < 1 or unexplained] * len(own)


def _influence(finding: Finding, regressions: list[Regression], index: int) -> float:
    """Return how far the posterior moves without a conflicting group, or with a free region.

    If a misfit remains under the posterior's own errors, the intervals are too narrow as well. A
    factor of two in width counts as one standard deviation.
    """
    if not (finding.misfits or finding.conflicts):
        return 0.0
    own, others = regressions[index], regressions[:index] + regressions[index + 1 :]
    if not finding.conflicts:
        others.append(own.freeing(own.errors.whiten(finding.shift[None])))
    before, after = Solution.of(regressions), Solution.of(others)
    shifts = abs(after.mean - before.mean) / np.sqrt(np.diag(before.covariance))
    understated = np.sqrt(np.mean(before.residual(own) ** 2)) - 1
    return float(max([*shifts, understated]))
