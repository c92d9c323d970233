"""Which tests a calibration fails, where, and how far that moves the answer.

Each group is tested alone, under the errors that the user stated. A discrepancy of free size would
excuse any misfit, so it is left out. Then the groups are tested against each other, and those that
needed their discrepancy keep it.

A test fails only if it does so both on normal theory and against held-out runs. Its p-value is the
larger of the two, so nothing is simulated unless the first fails.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import variances
from emulant.calibration.checks import monte_carlo, predictive
from emulant.calibration.checks.held_out import standardisers
from emulant.calibration.checks.hypotheses import MODEL_ERRORS, Hypothesis
from emulant.calibration.checks.linear_model import LinearModel
from emulant.calibration.checks.linearised import linearised
from emulant.calibration.checks.regions import Region, Search
from emulant.calibration.checks.residuals import Solution
from emulant.calibration.comparison import Comparison
from emulant.calibration.fits import Fit
from emulant.calibration.problem import Problem

# The rate of false alarms that each kind of test is allowed, over all streams. With the test of
# the priors' tails they come to under 5%. A conflict of 4 sd needs 2% to be caught 9 times in 10.
MISFIT_SIGNIFICANCE, CONFLICT_SIGNIFICANCE, JOINT_SIGNIFICANCE = 0.01, 0.02, 0.0025
LONE_SIGNIFICANCE = 0.035  # A lone group cannot conflict, so its misfit gets the whole allowance.
# One group that is far off drags the fit from the others. So a group is named for a conflict only
# if its p-value is within this factor of the least.
AS_BAD = 10
WIDESPREAD = 1.5  # A misfit of this many sd outside the worst region is worth mentioning too.
# A discrepancy may take up a misfit of this many standard deviations in the worst region. A larger
# one is a structural error, which the user should hear of although the posterior allows for it.
MODEST = 2.0
# Where the errors are estimated they fit any misfit, so it is held to this many times the runs' sd.
WIDEST_ESTIMATE = 2.0


class Outcome(Enum):
    """What the tests decide about one stream."""

    WITHIN_FIXED_ERRORS = auto()
    WITHIN_ESTIMATED_ERRORS = auto()
    MODEST_DISCREPANCY = auto()
    LARGE_DISCREPANCY = auto()
    LARGE_ESTIMATED_ERRORS = auto()
    MISFIT = auto()
    CONFLICT = auto()

    @property
    def matches(self) -> bool:
        return self in (
            Outcome.WITHIN_FIXED_ERRORS,
            Outcome.WITHIN_ESTIMATED_ERRORS,
            Outcome.MODEST_DISCREPANCY,
        )


@dataclass(frozen=True, eq=False)
class Misfit:
    """What the tests of one group alone found.

    Attributes
    ----------
    p_value, is_significant
        The probability of so large a misfit, and whether that fails the test.
    region, excess, elsewhere
        Where the misfit is worst, and its root mean square in standard deviations there and beyond.
    shift
        One standard deviation at each value of that region, and zero elsewhere.
    """

    p_value: float
    is_significant: bool
    region: Region
    excess: float
    elsewhere: float
    shift: Array


@dataclass(frozen=True, eq=False)
class Finding:
    """What the tests found of one stream, which has these `rows` of its group's `fit`.

    Attributes
    ----------
    misfit, conflicts
        How its group fares alone, and whether that disagrees with the others.
    influence
        How far those failures move the parameters, in posterior standard deviations.
    excused
        The kinds of error that the posterior has, and the test of the misfit left out.
    """

    fit: Fit
    comparison: Comparison
    rows: slice
    misfit: Misfit
    conflicts: bool
    influence: float
    excused: tuple[str, ...]

    @cached_property
    def outcome(self) -> Outcome:
        alone = self._outcome_alone()
        return Outcome.CONFLICT if alone.matches and self.conflicts else alone

    @cached_property
    def terms(self) -> dict[str, float]:
        """The size of each of its error terms that was estimated, and is not negligible."""
        sampled = {term.kind for term in self.fit.group.terms}
        sizes = self.fit.budget(self.comparison, self.rows)
        return {kind: size for kind, size in sizes.items() if size and kind in sampled}

    @property
    def excused_terms(self) -> dict[str, float]:
        return {kind: size for kind, size in self.terms.items() if kind in self.excused}

    @property
    def tested_terms(self) -> dict[str, float]:
        return {kind: size for kind, size in self.terms.items() if kind not in self.excused}

    @property
    def distance(self) -> float:
        """The root mean square of its residuals, in the observations' units."""
        return self._root_mean((self.fit.group.values - self.fit.mean) ** 2)

    @property
    def spread(self) -> float:
        """That of the runs about their mean."""
        return self._root_mean(self.fit.group.spread)

    @property
    def is_gross(self) -> bool:
        """Whether the model's estimated error swamps the runs' spread."""
        of_model = float(np.linalg.norm([self.terms.get(kind, 0) for kind in MODEL_ERRORS]))
        return min(self.distance, of_model) > WIDEST_ESTIMATE * self.spread

    def _root_mean(self, squares: Array) -> float:
        return float(np.sqrt(np.mean(squares[self.rows] / self.comparison.slope**2)))

    def _outcome_alone(self) -> Outcome:
        if self.misfit.is_significant and self.misfit.region.comparison is self.comparison:
            if not self.excused_terms:
                return Outcome.MISFIT
            is_modest = self.misfit.excess < MODEST
            return Outcome.MODEST_DISCREPANCY if is_modest else Outcome.LARGE_DISCREPANCY
        if not self.tested_terms:
            return Outcome.WITHIN_FIXED_ERRORS
        return Outcome.LARGE_ESTIMATED_ERRORS if self.is_gross else Outcome.WITHIN_ESTIMATED_ERRORS


def findings(problem: Problem, points: Array, fits: Sequence[Fit]) -> list[Finding]:
    """Test each stream of a problem, given draws from its posterior and its groups' fits there."""
    stated = [Hypothesis.stated(fit) for fit in fits]
    values, slopes = linearised(problem, points, stated)

    def model(hypotheses: Sequence[Hypothesis]) -> LinearModel:
        return LinearModel([each.errors for each in hypotheses], values, slopes)

    significance = MISFIT_SIGNIFICANCE / len(fits) if len(fits) > 1 else LONE_SIGNIFICANCE
    misfits = [_misfit(alone, significance) for alone in model(stated).separately()]
    pairs = zip(stated, misfits, strict=True)
    kept = [each.complete if misfit.is_significant else each for each, misfit in pairs]
    conflicts = _conflicts(model(kept), misfits) if len(fits) > 1 else [False]

    influences = [0.0] * len(fits)
    if failed := [i for i, misfit in enumerate(misfits) if misfit.is_significant or conflicts[i]]:
        as_sampled = model([each.complete for each in stated])
        for i in failed:
            influences[i] = _influence(as_sampled, i, None if conflicts[i] else misfits[i].shift)

    return [
        Finding(fit, comparison, rows, misfits[i], conflicts[i], influences[i], stated[i].excused)
        for i, fit in enumerate(fits)
        for comparison, rows in zip(fit.group.comparisons, fit.group.rows, strict=True)
    ]


def _misfit(model: LinearModel, significance: float) -> Misfit:
    """Test a single group's whole misfit, its regions and its single values."""
    (errors,), (regression,) = model.errors, model.regressions
    group = errors.group
    misfit = model.values[0] - Solution.of([regression]).mean[0] @ model.slopes[0]
    misfit -= group.free_offsets(group.values - misfit)
    sd = np.sqrt(variances(errors.total.parts, group.size))

    searches = Search.of_regions(group), Search.of_values(group)
    worst = [predictive.worst_region(regression, search, misfit, sd) for search in searches]
    p_values = [predictive.overall(regression), *(each.p_value for each in worst)]
    p_value = predictive.bonferroni(p_values)
    if p_value < significance:
        (simulated,) = model.with_simulations()
        others = standardisers(errors, sd, len(simulated.values) - 1)
        p_value = max(p_value, monte_carlo.misfit(simulated, searches, sd, others))

    inside, squares = max(worst, key=lambda each: each.score).inside, (misfit / sd) ** 2
    region, within = Region.of(group, inside), squares[inside].mean()
    beyond = 0.0 if inside.all() else squares[~inside].mean()
    if beyond > max(WIDESPREAD**2, within / 2):  # The region does not stand out.
        region, within, beyond = Region.whole(region.comparison), squares.mean(), 0.0
    return Misfit(p_value, p_value < significance, region, within**0.5, beyond**0.5, inside * sd)


def _conflicts(model: LinearModel, misfits: Sequence[Misfit]) -> list[bool]:
    """Return whether each group conflicts with the rest."""
    n_tests = len(misfits) if len(misfits) > 2 else 1  # Two groups make the same test.
    significance = CONFLICT_SIGNIFICANCE / n_tests
    normal = p_values = np.array(predictive.conflicts(model.regressions, model.n_parameters))
    joint = predictive.together(model.regressions)
    if normal.min() < significance or joint < JOINT_SIGNIFICANCE:
        simulated = model.with_simulations()
        p_values = np.maximum(normal, monte_carlo.conflicts(simulated, model.n_parameters))
        joint = max(joint, monte_carlo.together(simulated))

    failed = p_values < significance
    if failed.any() and n_tests > 1:
        return list(failed & (normal <= AS_BAD * normal[failed].min()))
    unexplained = joint < JOINT_SIGNIFICANCE and not any(each.is_significant for each in misfits)
    return [bool(failed.any()) or unexplained] * len(misfits)


def _influence(model: LinearModel, index: int, shift: Array | None) -> float:
    """Return how far the posterior moves if a group may `shift` freely, or else without it.

    If a misfit remains under the posterior's own errors, the intervals are too narrow as well. A
    factor of two in width counts as one standard deviation.
    """
    others = list(model.regressions)
    own = others.pop(index)
    if shift is not None:
        others.append(own.freeing(own.errors.whiten(shift[None])))
    before, after = Solution.of(model.regressions), Solution.of(others)
    moves = abs(after.mean - before.mean)[0] / np.sqrt(np.diag(before.covariance))
    understated = np.sqrt(np.mean(before.residual(own) ** 2)) - 1
    return float(max([*moves[: model.n_parameters], understated]))
