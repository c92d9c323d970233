"""Carry a population from a broad start to the target."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple, TypeAlias

import numpy as np

from emulant.arrays import Array
from emulant.sampling import moves
from emulant.sampling.fitting import fit, folds
from emulant.sampling.kernels import HMC_DISTANCE, PCN_DISTANCE, Adaptive
from emulant.sampling.mixture import Mixture
from emulant.sampling.moves import Trace
from emulant.sampling.target import Target
from emulant.sampling.weights import resample, steepest

MOST_STAGES = 500
STAGE_COMPONENTS = 4  # A stage's proposal is used briefly, so a finer fit would not repay its time.
POINTS_PER_PARAMETER = 24  # Half the population must give a fair covariance matrix.
POINTS, FEW_PARAMETERS = 512, 6
FORGOTTEN = 0.35  # The correlation of a population with its past at which training ends.

Proceed: TypeAlias = Callable[[str, float], bool]
"""Receives the stage and its progress, and returns whether the budget allows more."""


class Population(NamedTuple):
    """Draws `z` of a target, their `log_density`, and the log of the integral that they cover."""

    z: Array
    log_density: Array
    log_evidence: float
    stages: int


def temper(
    target: Target, base: Mixture, modes: Mixture | None, proceed: Proceed, rng: np.random.Generator
) -> Population:
    """Carry draws of the `base` to the target, by sequential Monte Carlo.

    Each stage raises the target's power until the weights are worth half the population, then
    resamples. Each half moves by a mixture fitted to the other; by its own, it would collapse.
    """
    kernel, power = Adaptive.blank(target), 0.0
    size = _size(target)
    z, log_density, share = target.populate(base, size, rng)
    excess, log_evidence = log_density - base.logpdf(z), math.log(share)
    stages = 0
    while stages < MOST_STAGES and proceed("tempering", power):
        stages += 1
        rise = steepest(excess, size / 2, 1 - power)
        log_evidence += float(np.logaddexp.reduce(rise * excess)) - math.log(size)
        chosen = resample(rise * excess, rng)
        z, excess = z[chosen], excess[chosen]
        if rise == 1 - power:
            break
        power += rise
        for own, other in permutations(np.split(np.arange(size), 2)):
            kernel = replace(kernel, mixture=fit(folds(z[other]), STAGE_COMPONENTS, modes))
            first = Trace(z[None, own], (base.logpdf(z[own]) + power * excess[own])[None])
            kernel, last = _refresh(target.tempered(base, power), kernel, first, rng)
            z[own] = last.z[-1]
            excess[own] = (last.log_density[-1] - base.logpdf(z[own])) / power
    return Population(z, base.logpdf(z) + excess, log_evidence, stages)


def train(
    target: Target, kernel: Adaptive, last: Trace, proceed: Proceed, rng: np.random.Generator
) -> tuple[Adaptive, Trace]:
    """Refit the kernel after rounds of doubling length, until a round makes the population forget.

    The harder the target, the longer this takes, and the more there is to gain from it.
    """
    goal, memory = 4, 1.0
    while True:
        traces, spent = [last], target.tally.evaluations
        kernel = replace(
            kernel, n_independence=min(kernel.n_independence, goal - 1), thin=max(goal // 8, 1)
        )
        kernel = replace(kernel, repeats=min(kernel.repeats, goal // kernel.n_independence))
        while len(traces) == 1 or (
            target.tally.evaluations < spent + goal * last.z.shape[1]
            and proceed("warm-up", 1 - memory)
        ):
            traces.append(kernel.sweep(target, traces[-1], rng)[0])
        first, last = last.z[-1] - last.z[-1].mean(0), Trace.join(traces[1:])
        memory = float(np.max((first * last.z[-1]).mean(0) / first.std(0) / last.z[-1].std(0)))
        kernel, goal = kernel.refitted(target, last, rng), 2 * goal
        if not memory > FORGOTTEN or not proceed("warm-up", 1 - memory):
            return kernel, last


def _size(target: Target) -> int:
    """Return a population's size. In few dimensions more points cost little, and fit better."""
    if target.free.sum() > FEW_PARAMETERS:
        return max(POINTS, POINTS_PER_PARAMETER * target.p)
    return 2 * POINTS


def _refresh(
    target: Target, kernel: Adaptive, first: Trace, rng: np.random.Generator
) -> tuple[Adaptive, Trace]:
    """Move the population until it has gone about half way to forgetting where it was."""
    last = moves.independence(target, kernel.mixture, first, 1, rng)
    use_independence, cost = kernel.progress(first, last)[0] > 0.25, 0.0
    while kernel.progress(first, last)[1] < 1 and cost < 8 + target.p:
        if use_independence and cost % 2 == 0:
            last, cost = moves.independence(target, kernel.mixture, last, 1, rng), cost + 1
            continue
        if (
            target.gradient
            and not use_independence
            and PCN_DISTANCE * kernel.size**2 < HMC_DISTANCE / kernel.price
        ):
            cost += kernel.price
            kernel, last = kernel.adapt_hmc(target, last, rng)
        else:
            cost += 1
            kernel, last = kernel.adapt_pcn(target, last, rng)
        if target.nuisance:
            last, cost = (
                moves.nuisance_walk(target, kernel.mixture, last, rng),
                cost + 1 + use_independence,
            )
    return kernel, last
