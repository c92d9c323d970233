"""Carry a population from a broad start to the target, and measure the target's integral."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import permutations
from typing import TypeAlias

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.errors import InputError
from emulant.sampling import moves
from emulant.sampling.estimates import Estimate, mean
from emulant.sampling.kernels import HMC_DISTANCE, PCN_DISTANCE, Adaptive
from emulant.sampling.mixture import Mixture, fit, folds
from emulant.sampling.moves import Trace
from emulant.sampling.target import Target
from emulant.sampling.weights import resample, steepest

MOST_STAGES = 500
FORGOTTEN = 0.35  # The correlation of a population with its past at which training ends.

Proceed: TypeAlias = Callable[[str, float], bool]
"""Receives the stage and its progress, and returns whether the budget allows more."""


def temper(target: Target, proceed: Proceed, rng: np.random.Generator) -> tuple[Adaptive, Trace]:
    """Return a rough kernel and a population drawn from the target, by sequential Monte Carlo.

    Each stage raises the target's power until the weights are worth half the population, then
    resamples. Each half moves by a mixture fitted to the other; by its own, it would collapse.
    """
    kernel, power = Adaptive.blank(target), 0.0
    # In few dimensions, a larger population costs little and finds narrower modes.
    size = 2048 if target.p - len(target.nuisance) <= 6 else max(512, 24 * target.p)
    z, excess = _populate(target, kernel.mixture, size, rng)
    if target.gradient:
        target.gradient(z[:2])  # A faulty gradient is refused now, whether or not it is needed.
    for _ in range(MOST_STAGES):
        if power == 1 or not proceed("tempering", power):
            break
        rise = steepest(excess, len(z) / 2, 1 - power)
        chosen = resample(rise * excess, rng)
        z, excess, power = z[chosen], excess[chosen], 1.0 if rise == 1 - power else power + rise
        for own, other in permutations(np.split(np.arange(len(z)), 2)):
            kernel = replace(kernel, mixture=fit(folds(z[other]), most=4))
            first = Trace(z[None, own], (target.base(z[own]) + power * excess[own])[None])
            kernel, last = _refresh(target.tempered(power), kernel, first, rng)
            z[own] = last.z[-1]
            excess[own] = (last.log_density[-1] - target.base(z[own])) / power
    return kernel, Trace(z[None], (target.base(z) + excess)[None])


def train(
    target: Target, kernel: Adaptive, last: Trace, proceed: Proceed, rng: np.random.Generator
) -> tuple[Adaptive, Trace]:
    """Refit the kernel after rounds of doubling length, until a round makes the population forget.

    The harder the target, the longer this takes, and the more there is to gain from it.
    """
    kernel, goal, memory = replace(kernel, mixture=fit(folds(last.z[-1]))), 4, 1.0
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


def _populate(
    target: Target, base: Mixture, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return draws of the base at which the target is not zero, and log(target / base) there."""
    z, excess = np.empty((0, target.p)), np.empty(0)
    for _ in range(200):
        fresh = base.draw(size, rng)
        values = target.log_density(fresh) - target.base(fresh)
        alive = np.isfinite(values)
        z, excess = np.concatenate([z, fresh[alive]]), np.concatenate([excess, values[alive]])
        if len(z) >= 0.9 * size:
            break
    if len(z) < 2 * target.p + 16:
        raise InputError(
            f"The density is positive at only {len(z)} of {200 * size:,} trial points. "
            "Start well inside its support, or narrow the priors or the spread."
        )
    kept = np.arange(size) * min(len(z), size) // size
    return z[kept], excess[kept]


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


def log_evidence(trace: Trace, mixture: Mixture) -> Estimate:
    """Return the log of the target's integral, by a bridge from the mixture's draws to the chains'.

    The independent proposals are draws of the mixture, so this needs no new evaluations. It pairs
    the first half of them with the second half of the chains, which makes the two independent.
    """
    late = slice(min(len(trace.z) // 2, len(trace.z) - 4), None)
    chains = zip(trace.z[late].swapaxes(0, 1), trace.log_density[late].T, strict=True)
    held = np.stack([log_density - mixture.logpdf(z) for z, log_density in chains])
    tried, value = trace.tried[: len(trace.tried) // 2], float(np.median(held))
    if not np.isfinite(tried).any():
        return Estimate(math.nan, math.nan)
    for _ in range(100):
        there, back = special.expit(tried - value), special.expit(value - held)
        change = math.log(max(there.mean(), 1e-300) / back.mean())
        value += change
        if abs(change) < 1e-5:
            break
    forward = there.std() / max(there.mean(), 1e-300) / math.sqrt(len(there))
    return Estimate(value, math.hypot(forward, mean(back).error / back.mean()))
