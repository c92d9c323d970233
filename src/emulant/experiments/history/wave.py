"""One wave's measure of implausibility."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.calibration.problem import Problem
from emulant.calibration.regimes import RegimeSource
from emulant.calibration.solvers.statistics import Statistics
from emulant.experiments.history.targets import Targets

Measure: TypeAlias = Literal["joint", "largest", "second", "third"]
RANKS: dict[Measure, int] = {"largest": 1, "second": 2, "third": 3}
MEASURES: tuple[Measure, ...] = ("joint", *RANKS)
BATCH = 2**20  # The most misses, points times observations, that are held at once.


@dataclass(frozen=True, eq=False)
class Wave:
    """A `problem` whose errors are fixed, with the `targets` of each of its groups.

    Points have a column for each of `names`, which are in the first wave's order.
    """

    problem: Problem
    targets: list[Targets]
    measure: Measure
    names: list[str]

    @classmethod
    def of(cls, problem: Problem, measure: Measure, names: list[str]) -> Self:
        return cls(problem, list(map(Targets.of, problem.groups)), measure, names)

    @property
    def streams(self) -> list[str]:
        """The name of each stream. Joint streams have one."""
        return [group.name for group in self.problem.groups]

    @property
    def size(self) -> int:
        """The number of observations."""
        return sum(group.size for group in self.problem.groups)

    @cached_property
    def comparisons(self) -> dict[Comparison, slice]:
        """Each stream's observations, with their columns in `misses`."""
        columns, start = {}, 0
        for group in self.problem.groups:
            for comparison in group.comparisons:
                columns[comparison] = slice(start, start + len(comparison.values))
                start += len(comparison.values)
        return columns

    def only(self, streams: Sequence[str]) -> Self:
        """Return the wave of some of the streams."""
        targets = [each for each in self.targets if each.group.name in streams]
        return replace(self, problem=self.problem.only(streams), targets=targets)

    def implausibility(self, x: Array) -> Array:
        """Return the implausibility of each point, on the scale of one observation's z-score."""
        if not len(x):
            return np.empty(0)
        scores = list(self._of_regimes(x))
        if self.measure in RANKS:
            return np.asarray(np.max([*scores, self._nth_largest(x, RANKS[self.measure])], axis=0))
        normal, others = self._parts
        if normal.targets:
            scores.append(normal._mahalanobis(x))
        if others.targets:
            scores.append(as_one_of(others.size, others._nth_largest(x, 1)))
        return np.asarray(np.max(scores, axis=0))

    def misses(self, x: Array) -> Array:
        """Return the signed implausibility (points, observations) by each observation."""
        states = (state for *_, state in self.problem.evaluate(self.own(x)))
        return np.hstack(list(map(Targets.misses, self.targets, states)))

    def predicted(self, x: Array) -> Array:
        """Return the prediction (points, observations) of each observation."""
        states = (state for *_, state in self.problem.evaluate(self.own(x)))
        return np.hstack(list(map(Targets.predicted, self.targets, states)))

    def summarised(self, x: Array, summary: Callable[[Array], Array]) -> Array:
        """Return a summary of each point's absolute `misses`, without holding them all."""
        step = max(BATCH // self.size, 1)
        batches = (x[start : start + step] for start in range(0, len(x), step))
        return np.hstack([[], *(summary(abs(self.misses(batch))) for batch in batches)])

    def own(self, x: Array) -> Array:
        """Return points with their columns in the order of this wave's problem."""
        return x[:, [self.names.index(name) for name in self.problem.names]]

    def _nth_largest(self, x: Array, rank: int) -> Array:
        place = -min(rank, self.size)
        return self.summarised(x, lambda sizes: np.partition(sizes, place, axis=1)[:, place])

    def _mahalanobis(self, x: Array) -> Array:
        """Judge only the combinations of observations that the parameters move.

        The others add the same noise to every distance, which would blunt the test on a fine grid.
        """
        statistics = [solver.statistics for solver in self.problem.solvers]
        constant = sum(unmoved(each)[0] for each in statistics)
        distance = self.problem.joint_distance(self.own(x)) - constant
        return z_score(distance, sum(each.moved for each in statistics))

    def _of_regimes(self, x: Array) -> Iterator[Array]:
        """Yield, for each output with regimes, the z-score that is as rare as the one that fits.

        A regime's emulator may well match where a run would never be in that regime.
        """
        if not any(source.regimes for group in self.problem.groups for source in group.sources):
            return
        values = self.problem.parameters.values(self.own(x))
        for group, _, state in self.problem.evaluate(self.own(x)):
            ends = np.cumsum([len(source.loadings) for source in group.sources])
            for source, weights in zip(group.sources, np.hsplit(state.weights, ends), strict=False):
                if isinstance(source, RegimeSource):
                    fitting = (abs(weights) @ source.masks[0].T).argmax(1)
                    log_probability = source.log_probabilities(values)[np.arange(len(x)), fitting]
                    yield abs(special.ndtri_exp(log_probability - np.log(2)))

    @cached_property
    def _parts(self) -> tuple[Self, Self]:
        """The streams of values with normal errors, and the others."""
        normal = [each.group.name for each in self.targets if each.normal]
        return self.only(normal), self.only([name for name in self.streams if name not in normal])


def implausibility(waves: Sequence[Wave], x: Array) -> Array:
    """Return each point's largest implausibility over the waves."""
    return np.asarray(np.max([np.zeros(len(x)), *(wave.implausibility(x) for wave in waves)], 0))


def unmoved(statistics: Statistics) -> tuple[float, int]:
    """Return the squared distance that is the same at every input, and its degrees of freedom."""
    distance = statistics.rest + np.sum(statistics.data[statistics.moved :] ** 2)
    return float(distance), statistics.degrees_of_freedom - statistics.moved


def z_score(distance: Array | float, degrees_of_freedom: int) -> Array:
    """Return the z-score whose two tails are as rare as a chi-square distance."""
    distance = np.maximum(distance, 0)
    tail = special.chdtrc(max(degrees_of_freedom, 1), distance)
    return np.asarray(np.where(tail > 1e-300, -special.ndtri(tail / 2), np.sqrt(distance)))


def as_one_of(count: int, largest: Array) -> Array:
    """Return the z-score that is as rare as the largest of `count`, by Bonferroni's bound."""
    log_tail = np.minimum(special.log_ndtr(-largest) + np.log(count), np.log(0.5))
    return np.asarray(abs(special.ndtri_exp(log_tail)))
