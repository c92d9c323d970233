"""A group's errors, taken apart into those that other groups may have too, and the rest.

Streams on one output meet the same error of its emulator. That error cancels between them, so a
test that takes it as independent is blind to their disagreeing.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import independent
from emulant.calibration.build import SYSTEMATIC
from emulant.calibration.checks.residuals import Errors
from emulant.calibration.model import EMULATOR, Group
from emulant.calibration.sources import Source
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank


class Factor(NamedTuple):
    """The error `ξ @ root @ patterns`. Factors with one `key` have the same standard normal ξ."""

    key: object
    root: Array
    patterns: Array

    @classmethod
    def of(cls, key: object, patterns: Array) -> Self:
        return cls((key, len(patterns)), np.eye(len(patterns)), patterns)


@dataclass(frozen=True, eq=False)
class Components:
    """Errors that add up to all of a group's.

    Attributes
    ----------
    weights
        The error of each source's weights, where its held-out runs show that error directly.
    remainder, diagonal, emulator
        The patterns and the diagonal of the emulator's remainder, and what is left of its error.
    systematic, others
        The systematic errors that several groups name, and all the other errors.
    """

    group: Group
    weights: dict[Source, Factor]
    remainder: Factor
    diagonal: Array
    emulator: list[Covariance]
    systematic: list[Factor]
    others: list[Covariance]

    @classmethod
    def of(cls, group: Group, variances: Array) -> Self:
        """Take apart a group with no sampled terms, at these variances of its blocks."""
        weights, left = {}, variances.copy()
        for source, blocks in _seen_directly(group):
            weights[source] = _weights(group, source, variances[blocks])
            left[blocks] = 0

        low_rank = [part for part in group.fixed[EMULATOR] if isinstance(part, LowRank)]
        patterns = np.vstack([np.zeros((0, group.size)), *(part.factor for part in low_rank)])
        diagonal = np.zeros(group.size) + sum(part.noise for part in low_rank)
        key = "remainder", *(_identity(source.leading) for source in group.sources)
        emulator = [part for part in group.fixed[EMULATOR] if not isinstance(part, LowRank)]
        if left.any():
            emulator += group.emulated(left)

        systematic = [Factor(*each[:3]) for each in group.shared if np.all(each.blocks < 0)]
        fixed = {kind: parts for kind, parts in group.fixed.items() if kind != EMULATOR}
        if systematic:
            fixed[SYSTEMATIC] = [_without(fixed[SYSTEMATIC][0], systematic)]
        others = [part for parts in fixed.values() for part in parts]
        return cls(group, weights, Factor.of(key, patterns), diagonal, emulator, systematic, others)

    @property
    def factors(self) -> list[Factor]:
        return [*self.weights.values(), self.remainder, *self.systematic]

    def without(self, keys: Collection[object]) -> list[Covariance]:
        """Return all the errors but the factors that have these keys."""
        kept = [LowRank(factor.patterns) for factor in self.factors if factor.key not in keys]
        return [*kept, independent(self.diagonal), *self.emulator, *self.others]

    @cached_property
    def total(self) -> Errors:
        return Errors.of(self.group, self.without([]))

    @cached_property
    def working(self) -> Self:
        """These errors with an uncorrelated remainder: a working covariance, as Liang and Zeger's.

        The remainder's patterns were estimated from few runs. A statistic that is whitened by them
        leans on the directions in which those runs happened not to err, and a new run does.
        """
        patterns = self.remainder.patterns
        diagonal = self.diagonal + np.sum(patterns**2, axis=0)
        return replace(self, remainder=Factor.of(None, patterns[:0]), diagonal=diagonal)


def _seen_directly(group: Group) -> Iterator[tuple[Source, Array]]:
    """Yield the sources whose error is that of their weights at one input, with their blocks."""
    start = 0
    for source in group.sources:
        leading = source.leading
        if leading.model.blocks and leading.within_loadings and len(leading.controls) == 1:
            yield leading, start + source.leading_blocks
        start += len(source.blocks)


def _weights(group: Group, source: Source, variances: Array) -> Factor:
    """Return the error of a source's weights, correlated with other outputs' as in the model."""
    patterns = np.sqrt(source.model.by_weight(variances[None])).T * source.error_loadings
    for errors in group.shared:
        if np.all(errors.blocks >= 0):
            return Factor(errors.key, errors.root, patterns)
    return Factor.of(_identity(source), patterns)


def _identity(source: Source) -> object:
    """Return what sources with the same emulator's error have in common."""
    inputs = source.columns.tobytes(), source.controls.tobytes()
    return source.model.blocks or source.model, source.forced_mean, inputs


def _without(shifts: Covariance, shared: list[Factor]) -> LowRank:
    """Return a group's systematic errors less the shared ones."""
    assert isinstance(shifts, LowRank)
    own = list(shifts.factor)
    for factor in shared:
        own.pop([np.array_equal(row, factor.patterns[0]) for row in own].index(True))
    return LowRank(np.reshape(own, (-1, shifts.factor.shape[1])))
