"""Each observation as a target of its own, apart from its correlation with the others."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import variances
from emulant.calibration.model import EMULATOR, Group, State


@dataclass(frozen=True, eq=False)
class Targets:
    """The n observations of one group, whose errors are fixed.

    Attributes
    ----------
    lower, upper
        The ends of each target. They are equal for an observed value.
    stated
        The variance of all errors but the emulator's.
    remainder, blocks
        The emulator's variance is `remainder + v @ blocks`, for its block variances v.
    """

    group: Group
    lower: Array
    upper: Array
    stated: Array
    remainder: Array
    blocks: Array

    @classmethod
    def of(cls, group: Group) -> Self:
        blocks = [variances(parts, group.size) for parts in group.blocks]
        return cls(
            group=group,
            lower=group.values,
            upper=group.values,
            stated=variances(group.parts(without=EMULATOR), group.size),
            remainder=variances(group.fixed[EMULATOR], group.size),
            blocks=np.reshape(blocks, (len(blocks), group.size)),
        )

    @property
    def normal(self) -> bool:
        """Whether all are values with normal errors, so that they have a Mahalanobis distance."""
        return True

    def predicted(self, state: State) -> Array:
        """Return the predictions (points, n), at the observations' level where that is free."""
        mean, levels = self.group.prediction(state.weights), self.group.levels
        if levels is None:
            return mean
        offsets = (self.group.values - mean) @ levels / levels.sum(axis=0)
        return np.asarray(mean + offsets @ levels.T)

    def misses(self, state: State) -> Array:
        """Return each prediction's excess over its target, in standard deviations."""
        predicted = self.predicted(state)
        excess = predicted - predicted.clip(self.lower, self.upper)
        variance = self.stated + self.remainder + state.variances @ self.blocks
        return np.asarray(excess / np.sqrt(variance))

    def interval(self, cutoff: float) -> Array:
        """Return the least and the greatest values (2, n) that a perfect emulator could keep."""
        reach = cutoff * np.sqrt(self.stated)
        return np.array([self.lower - reach, self.upper + reach])
