"""Some groups as one linear regression: of their observations, or of simulated ones too."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emulant.arrays import Array
from emulant.calibration.checks.components import Components
from emulant.calibration.checks.held_out import simulated_errors
from emulant.calibration.checks.residuals import Errors, Regression


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Each group's `values` (n,) are `u @ slopes` plus its `errors`, for u ~ N(0, I).

    An error that several groups have is a random effect: further coefficients after u. What is
    left is independent between the groups.
    """

    errors: Sequence[Components]
    values: Sequence[Array]
    slopes: Sequence[Array]

    @property
    def n_parameters(self) -> int:
        return len(self.slopes[0])

    def separately(self) -> list["LinearModel"]:
        """Return the model of each group alone."""
        groups = zip(self.errors, self.values, self.slopes, strict=True)
        return [LinearModel([errors], [values], [slopes]) for errors, values, slopes in groups]

    @cached_property
    def regressions(self) -> list[Regression]:
        """The regressions of the observations, under the errors as they are stated."""
        return _regressions(self.errors, [own[None] for own in self.values], self.slopes)

    def with_simulations(self) -> list[Regression]:
        """Return regressions of the observations, and after them of many held-out runs."""
        rng = np.random.default_rng(0)
        errors = simulated_errors(self.errors, rng)
        scores = rng.standard_normal((len(errors[0]), self.n_parameters))
        values = [
            np.vstack([observed, scores @ slopes + own])
            for observed, slopes, own in zip(self.values, self.slopes, errors, strict=True)
        ]
        return _regressions([each.working for each in self.errors], values, self.slopes)


def _regressions(
    errors: Sequence[Components], values: Sequence[Array], slopes: Sequence[Array]
) -> list[Regression]:
    shared = _shared(errors)

    def regression(own: Components, values: Array, slopes: Array) -> Regression:
        if not shared:
            return Regression.of(own.total, values, slopes)
        effects = {key: np.zeros((size, own.group.size)) for key, size in shared.items()}
        for key, root, patterns in own.factors:
            if key in effects:
                effects[key] += root @ patterns
        unshared = Errors.of(own.group, own.without(shared))
        return Regression.of(unshared, values, np.vstack([slopes, *effects.values()]))

    return list(map(regression, errors, values, slopes))


def _shared(errors: Sequence[Components]) -> dict[object, int]:
    """Return the number of coefficients of each error that several groups have, by its key."""
    sizes = [{factor.key: len(factor.root) for factor in each.factors} for each in errors]
    counts = Counter(item for own in sizes for item in own.items())
    return {key: size for (key, size), count in counts.items() if size and count > 1}
