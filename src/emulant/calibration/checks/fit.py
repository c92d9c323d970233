"""Whether the model matches each stream."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import chdtri

from emulant.arrays import Array
from emulant.calibration.algebra import times
from emulant.calibration.comparison import Comparison
from emulant.calibration.fits import Fit
from emulant.calibration.model import EMULATOR
from emulant.calibration.problem import Problem
from emulant.calibration.solvers.projected import Diagonalised
from emulant.calibration.solvers.statistics import Statistics

LEVEL = 0.005  # A model fails to match if its best distance has less probability than this.
LARGE = 3.0  # An error this many times the stated one is worth a warning.


def describe(problem: Problem, points: Array) -> tuple[dict[str, xr.Dataset], list[str], list[str]]:
    """Return a Dataset and a verdict for each stream at the posterior's points, and any doubts."""
    fits, verdicts, doubts = {}, [], []
    for group, likelihood, state in problem.evaluate(points):
        fit = _Judged(group, likelihood, state)
        for item, rows in zip(group.comparisons, group.rows, strict=True):
            dataset = fit.labelled(item, rows).assign_attrs(distance=fit.test[0], limit=fit.test[1])
            matches, verdict = fit.verdict(item, rows, dataset["budget"])
            fits[item.name] = dataset.assign_attrs(matches=int(matches), verdict=verdict)
            verdicts.append(verdict)
            doubts += [] if matches else [verdict]
    return fits, verdicts, doubts


class _Judged(Fit):
    """A fit, with a test of whether it is good enough."""

    @property
    def sampled(self) -> list[str]:
        return list(dict.fromkeys(term.kind for term in self.group.terms))

    def verdict(self, item: Comparison, rows: slice, budget: xr.DataArray) -> tuple[bool, str]:
        """Say whether the model matches: within the fixed errors, or with modest sampled ones."""
        name, units, (distance, limit) = (
            repr(item.name),
            f" {item.units}".rstrip(" 1" * (item.units in ("", "1"))),
            self.test,
        )
        if distance <= limit:
            return True, f"The model matches {name} within the fixed errors."
        remedy = "Check the units, the baseline and the priors, and look at the residuals."
        sampled = budget["term"].isin(list(self.sampled))
        if not sampled.any():
            return False, (
                f"The model cannot match {name}: the smallest squared distance is {distance:.4g}, "
                f"and the errors allow {limit:.4g}, so the posterior is too narrow and may be "
                f"wrong. Allow a discrepancy. {remedy}"
            )
        squares = np.array([(self.group.values - self.mean) ** 2, self.group.spread])[:, rows]
        misfit, spread = np.sqrt(np.mean(squares / item.slope**2, axis=1))
        stated, terms = np.linalg.norm(budget[~sampled]), " and ".join(self.sampled)
        sizes = (
            f"it misses by {misfit:.3g}{units}, the fixed errors (with the emulator's) are "
            f"{stated:.3g}{units}, and the runs' spread is {spread:.3g}{units}"
        )
        unstated = (
            len(self.group.comparisons) == 1 and item.stream.sd is item.stream.covariance is None
        )
        modest = 2 * spread if unstated else min(spread, LARGE * stated)
        if misfit < max(modest, 1.2 * stated) and np.mean(self.whitened[rows] ** 2) < LARGE:
            return True, f"The model matches {name} with a {terms} term: {sizes}."
        return False, (
            f"The model cannot match {name} without a large {terms} term: {sizes}. The posterior "
            f"allows for that, but rests on the term's form. {remedy}"
        )

    @cached_property
    def test(self) -> tuple[float, float]:
        """The draws' smallest squared distance with no sampled term, and its limit.

        Both all the values and the sums that the parameters move are tested, and the worse counts.
        The emulator's error differs much between runs, so a failure must stand if it is larger.
        """
        group, stated = replace(self.group, terms=[]), self.solver
        for slack in (1, LARGE):
            if self.group.terms or slack > 1:
                noise = group.parts(EMULATOR) + times(slack, group.fixed[EMULATOR], group.size)
                stated = Diagonalised(Statistics.of(group, noise))
            sums = stated.statistics
            state = (
                self.state.weights,
                slack**2 * self.state.variances,
                self.state.nuisance[:, :0],
            )
            whole = float(stated.split(*state)[0].min())
            moved = whole - float(np.sum(sums.data[sums.moved :] ** 2))
            tests = (whole + sums.rest, sums.degrees_of_freedom), (moved, sums.moved)
            limits = [(d, float(chdtri(max(freedom, 1), LEVEL / 2))) for d, freedom in tests]
            distance, limit = max(limits, key=lambda pair: pair[0] / pair[1])
            if distance <= limit:
                break
        return distance, limit
