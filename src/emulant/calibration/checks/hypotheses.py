"""What a predictive test assumes of one group: its values, and the errors that they may have."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import times
from emulant.calibration.checks.error_scales import variance_factors
from emulant.calibration.checks.quantile_residuals import as_normal
from emulant.calibration.checks.residuals import Errors
from emulant.calibration.fits import Fit
from emulant.calibration.model import EMULATOR, Group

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

    def errors(self, level: int = 0) -> Errors:
        """Return the errors, with the emulator's at one of its `variance_factors`."""
        group, factor = self.group, self._factors[level]
        if factor not in self._known:
            emulator = group.fixed[EMULATOR] + group.emulated(self._variances)
            parts = group.parts(without=EMULATOR) + times(factor**0.5, emulator, group.size)
            shared = group.shared_sds(factor * self._variances[None]).T * group.shared_patterns
            self._known[factor] = Errors.of(group, parts, shared)
        return self._known[factor]

    @cached_property
    def _variances(self) -> Array:
        """The emulator's variances over the posterior, without inflation."""
        added = np.hstack([source.added_variances for source in self.fit.group.sources])
        return np.asarray(np.maximum(self.fit.state.variances.mean(axis=0) - added, 0))

    @cached_property
    def _factors(self) -> Array:
        group = self.fit.group
        factors = [variance_factors(source.leading, group.size) for source in group.sources]
        return np.asarray(np.max(factors, axis=0))

    @cached_property
    def _known(self) -> dict[float, Errors]:
        return {}
