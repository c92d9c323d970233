"""What a predictive test assumes of one group: its values, and the errors that they may have."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emulant.arrays import Array
from emulant.calibration.checks.components import Components
from emulant.calibration.checks.quantile_residuals import as_normal
from emulant.calibration.fits import Fit
from emulant.calibration.model import Group
from emulant.calibration.sources import uninflated

MODEL_ERRORS = ("discrepancy", "detail")  # The terms that stand for the simulator's own error.


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A group's errors under test: all of them, or all but those of `excused` kinds."""

    fit: Fit
    excused: tuple[str, ...] = ()

    @classmethod
    def stated(cls, fit: Fit) -> "Hypothesis":
        """Leave out the model's errors, unless their size was stated or no other errors were."""
        group = fit.group
        if not all(comparison.has_errors for comparison in group.comparisons):
            return cls(fit)
        if any(getattr(each.stream.discrepancy, "scale", None) for each in group.comparisons):
            return cls(fit)
        return cls(fit, tuple({term.kind for term in group.terms if term.kind in MODEL_ERRORS}))

    @cached_property
    def group(self) -> Group:
        """The group with normal errors, and its sampled terms as in the draw that fits best."""
        group, solver, state = self.fit.group, self.fit.solver, self.fit.state
        if all(term.kind in self.excused for term in group.terms):
            held = self.fit.held
        else:
            held = group.holding(state.nuisance[solver.log_likelihood(*state).argmax()])
        fixed = {kind: parts for kind, parts in held.fixed.items() if kind not in self.excused}
        return as_normal(replace(held, fixed=fixed), self.fit.mean, self._variances)

    @cached_property
    def complete(self) -> "Hypothesis":
        """The hypothesis with nothing left out: that of the posterior."""
        return Hypothesis(self.fit) if self.excused else self

    @cached_property
    def errors(self) -> Components:
        return Components.of(self.group, self._variances)

    @cached_property
    def _variances(self) -> Array:
        """The emulator's variances over the posterior, without inflation."""
        floor = np.hstack([source.variance_floor for source in self.fit.group.sources])
        return np.asarray(uninflated(self.fit.state.variances, floor).mean(axis=0))
