"""Adaptive importance sampling, which is the fastest way wherever a mixture fits the target.

Each round draws points from a fixed mixture q, and weights them by target / q. The weighted points
then teach the next round's mixture. Resampling turns the rounds into chains, in which the copies of
a point are neighbours, so that batch means see the cost of uneven weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from emulant.arrays import Array, evenly
from emulant.sampling import fitting
from emulant.sampling.estimates import Estimate
from emulant.sampling.evidence import mean_weight
from emulant.sampling.kernels import Sampler
from emulant.sampling.mixture import Mixture
from emulant.sampling.moves import Proposals, Trace
from emulant.sampling.target import Target
from emulant.sampling.tempering import Proceed
from emulant.sampling.weights import effective, effective_size, resample

NAME = "importance"  # As results record it.
SWEEP = 32  # The points that each chain gains at a time.
FIRST_COMPONENTS = 4  # A population has too few distinct points for more.
POPULATION_WORTH = 0.1  # Of a new point. Its points are copies, and see little of the tails.
TRAINING_SIZES = (1024, 2048, 4096, 8192)
TRAINED = 0.3  # The efficiency at which training ends. Later rounds still teach, and are kept.
HOPELESS = 0.08  # Below this efficiency, Markov chains do better.
SURPRISE = 0.4  # A round with under this share of the last one's efficiency has found a new part.
MEMORY_PER_PARAMETER = 1000  # The most points that the mixture is fitted to.
SPLIT_PER_PARAMETER = 40  # The points that a component needs before it is halved.
MOST_SPLIT = 20  # More components than this are not halved again: they would gain little.
FAR = 7.0  # In standard deviations. A point that is farther out gets no more weight for that.
THIN = 2.0  # The proposal is too thin at a point with over this many times the mean weight.
SPLITS, EM_STEPS = 2, 4  # In one refit: the rounds of halving components, and EM's steps in each.


@dataclass(frozen=True)
class Importance(Sampler):
    """An importance sampler. Its traces hold proposals, with their log weights as `tried`.

    `fitted` is the mixture that was fitted to the `points` and their `weights`, and `modes` has a
    component at each mode that the search found. The earlier rounds of the trace have their `ends`
    at these steps. The last of them had this `efficiency`: its effective over its actual size.
    """

    fitted: Mixture
    modes: Mixture
    points: Array
    weights: Array
    ends: Array
    efficiency: float = 0.0

    @classmethod
    def of(cls, population: Array, modes: Mixture) -> Self:
        """Return a sampler that is fitted to a population's points (n, p)."""
        folded, weights = fitting.folds(population), np.full(len(population), POPULATION_WORTH)
        fitted = fitting.fit_moments(folded, FIRST_COMPONENTS, fitting.several(modes))
        return cls(fitted, modes, population, weights, np.empty(0, int))

    @property
    def name(self) -> str:
        return NAME

    @cached_property
    def mixture(self) -> Mixture:
        """The proposal."""
        return fitting.proposal(self.fitted, fitting.moments(self.points, self.weights), self.modes)

    def sweep(self, target: Target, last: Trace, rng: np.random.Generator) -> tuple[Trace, int]:
        return self.proposed(target, SWEEP, last.z.shape[1], rng), SWEEP

    def proposed(self, target: Target, steps: int, chains: int, rng: np.random.Generator) -> Trace:
        count = steps * chains
        z, log_density, proposal = Proposals(target, self.mixture, count, rng).take(count)
        shape = steps, chains
        return Trace(z.reshape(*shape, -1), log_density.reshape(shape), log_density - proposal)

    def draws(self, trace: Trace) -> Trace:
        """Resample the proposals into chains. Each round counts by its effective size."""
        steps, chains = trace.log_density.shape
        rounds = [each for each in np.split(trace.tried, self.ends * chains) if each.size]
        weights = np.concatenate([softmax(each) * effective(each) for each in rounds])
        by_chain = np.log(weights).reshape(steps, chains).T.ravel()
        chosen = resample(by_chain, np.random.default_rng(0)).reshape(chains, steps).T
        chain, step = np.divmod(chosen, steps)
        return Trace(trace.z[step, chain], trace.log_density[step, chain])

    def latest(self, trace: Trace) -> Trace:
        """Return the round that the present mixture proposed."""
        start, chains = self.ends.max(initial=0), trace.z.shape[1]
        return Trace(trace.z[start:], trace.log_density[start:], trace.tried[start * chains :])

    def fails(self, latest: Trace) -> bool:
        """Return whether this round and the one before show that Markov chains would do better."""
        return max(efficiency(latest), self.efficiency) < HOPELESS

    def is_surprised(self, trace: Trace) -> bool:
        """Return whether the latest round found a part of the target that the others missed."""
        return efficiency(self.latest(trace)) < SURPRISE * self.efficiency

    def is_lopsided(self, trace: Trace) -> bool:
        return efficiency(trace) < HOPELESS

    def log_evidence(self, target: Target, trace: Trace, rng: np.random.Generator) -> Estimate:
        return mean_weight(trace)

    def population(self, rng: np.random.Generator) -> Array:
        """Return points from which Markov chains can start."""
        return evenly(self.points[resample(np.log(self.weights), rng)], TRAINING_SIZES[0])

    def refitted(self, target: Target, trace: Trace, rng: np.random.Generator) -> Self:
        """Return a sampler that has learnt from one more round, and has no earlier rounds."""
        z = trace.z.reshape(-1, target.p)
        points, weights = _thinned(
            np.vstack([self.points, z]),
            np.concatenate([self.weights, _fitting_weights(target.values(z), trace.tried)]),
            MEMORY_PER_PARAMETER * target.p,
            rng,
        )
        fitted = self.fitted
        for _ in range(SPLITS):
            if len(fitted.weights) <= MOST_SPLIT:
                fitted = fitting.split(fitted, points, weights, SPLIT_PER_PARAMETER * target.p)
            fitted = fitting.improved(fitted, points, weights, iterations=EM_STEPS)
        return type(self)(fitted, self.modes, points, weights, self.ends[:0], efficiency(trace))

    def arrays(self) -> dict[str, ArrayLike]:
        plain = {field.name: getattr(self, field.name) for field in fields(self)[2:]}
        return plain | self.fitted.arrays("fitted") | self.modes.arrays("modes")

    @classmethod
    def restored(cls, arrays: Mapping[str, Array]) -> Self:
        mixtures = Mixture.restored(arrays, "fitted"), Mixture.restored(arrays, "modes")
        points, weights, ends = arrays["points"], arrays["weights"], arrays["ends"]
        return cls(*mixtures, points, weights, ends, arrays["efficiency"].item())


def efficiency(trace: Trace) -> float:
    """Return the share of a round's points that its weights are worth."""
    return effective(trace.tried) / len(trace.tried) if np.isfinite(trace.tried).any() else 0.0


def trained(
    target: Target, sampler: Importance, proceed: Proceed, rng: np.random.Generator
) -> Importance | None:
    """Return the sampler after rounds of doubling size, or None if it does not fit the target."""
    best = 0.0
    for number, size in enumerate(TRAINING_SIZES):
        if not proceed("warm-up", number / len(TRAINING_SIZES)):
            return None
        trace = sampler.proposed(target, size, 1, rng)
        best = max(best, efficiency(trace))
        maturity = min(size / TRAINING_SIZES[-2], 1)  # Less is asked of the small, early rounds,
        least = HOPELESS * maturity if number else 0  # and one thin tail can spoil the first.
        if best <= least:
            return None
        sampler = sampler.refitted(target, trace, rng)
        if number and sampler.efficiency > TRAINED:
            break
    return sampler


def _fitting_weights(values: Array, log_weights: Array) -> Array:
    """Return the weights with which a round's points enter a fit. They sum to its effective size.

    Ionides' truncated importance weights keep any one point from deciding the fit. They are raised
    in the tails, which decide the ends of intervals, and where the proposal was too thin.
    """
    n = len(log_weights)
    weights = np.minimum(softmax(log_weights), n**-0.5)
    values = np.where(weights[:, None] > 0, values, 0)
    squares = (values - np.average(values, 0, weights)) ** 2
    squared_distance = np.nan_to_num(squares / np.average(squares, 0, weights)).max(1)
    for_tails = 1 + squared_distance.clip(0, FAR**2)
    for_thinness = np.sqrt(np.maximum(n * weights / THIN, 1))
    raised = weights * for_tails * for_thinness
    return np.asarray(effective_size(weights) * raised / raised.sum())


def _thinned(
    points: Array, weights: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return at most about `count` points. Light ones are kept by chance, with a larger weight."""
    least = weights.sum() / count
    kept = weights > least * rng.random(len(weights))
    return points[kept], np.maximum(weights[kept], least)
