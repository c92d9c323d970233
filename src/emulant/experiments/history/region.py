"""The region of the inputs that no wave rules out: draws from it, and its share of the prior."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array
from emulant.calibration.parameters import Parameters
from emulant.experiments.history.wave import Wave, implausibility
from emulant.experiments.problems import inputs_of, likely_to_finish
from emulant.sampling import Estimate, Stopping
from emulant.sampling.chains import run_chains
from emulant.sampling.target import Target
from emulant.sampling.weights import resample

STEEPNESS = 6.0  # The log of the sampled density falls by this for each unit past the cutoff.
STOPPING = Stopping(precision=0.3, max_draws=200_000)  # An outline of the region is enough.
AUTOCORRELATION = 6  # A cautious time for the chains' draws.
KEPT = 512  # The most draws from each chain.
PRIOR_DRAWS = 2**15
BATCH = 2048  # The points that are judged at once.
ENOUGH = 500  # The draws that must pass a wave for rejection to serve.
POPULATION, STEPS = 8192, 4  # Fewer than half of this many draws are copied, and moved so often.


class Region(NamedTuple):
    """Shuffled `points` from the prior within a region, and its `share` of the prior.

    `near` has points just outside it or, if it is empty, the least implausible that were found.
    So many points as the `autocorrelation` time are worth one independent draw.
    """

    points: Array
    near: Array
    share: Estimate
    converged: bool
    autocorrelation: float


def whole(parameters: Parameters, rng: np.random.Generator) -> Region:
    """Return the region before the first wave."""
    x = parameters.joint.sample(PRIOR_DRAWS, rng)
    x = rng.permutation(x[resample(parameters.log_odds(x), rng)])
    return Region(x, x[:0], Estimate(1.0, 0.0), converged=True, autocorrelation=1)


def narrowed(
    entering: Region, waves: Sequence[Wave], cutoff: float, rng: np.random.Generator
) -> Region:
    """Return what the last of the waves leaves: by rejection if enough draws pass, else anew."""
    x, before = entering.points, entering.share
    if _passes(waves[-1:], cutoff, x[:BATCH]).mean() * len(x) < ENOUGH:
        return _sampled(waves, cutoff, rng)
    inside = _passes(waves[-1:], cutoff, x)
    fraction = float(inside.mean())
    scatter = np.sqrt(fraction * (1 - fraction) * entering.autocorrelation / len(x))
    error = np.hypot(fraction * before.error, before.value * scatter)
    left = entering._replace(
        points=x[inside], near=x[~inside], share=Estimate(before.value * fraction, float(error))
    )
    if len(left.points) >= POPULATION / 2:
        return left
    points = _replenished(left.points, waves, cutoff, rng)
    return left._replace(points=points, autocorrelation=AUTOCORRELATION)


def can_finish(waves: Sequence[Wave], x: Array) -> Array:
    """Mark the points at which no wave's emulator expects a run to fail."""
    parameters, finish = waves[0].problem.parameters, np.ones(len(x), bool)
    for wave in waves:
        for emulator in {comparison.emulator for comparison in wave.comparisons}:
            inputs = inputs_of(emulator, parameters, wave.problem.groups, x)
            finish &= likely_to_finish(emulator, inputs)
    return finish


def _passes(waves: Sequence[Wave], cutoff: float, x: Array) -> Array:
    """Mark the points that pass every wave. The last is the sharpest, so it goes first."""
    inside = np.ones(len(x), bool)
    for wave in reversed(waves):
        batches = np.array_split(x[inside], 1 + inside.sum() // BATCH)
        inside[inside] = np.hstack(list(map(wave.implausibility, batches))) <= cutoff
    return inside


def _replenished(
    points: Array, waves: Sequence[Wave], cutoff: float, rng: np.random.Generator
) -> Array:
    """Copy draws from a region, and part the copies by differential-evolution Metropolis steps."""
    parameters = waves[0].problem.parameters
    joint, x = parameters.joint, np.resize(points, (POPULATION, points.shape[1]))
    scores = joint.scores(points)

    def log_prior(x: Array) -> Array:
        return np.asarray(joint.score_logpdf(joint.scores(x), x) + parameters.log_odds(x))

    for _ in range(STEPS):
        first, second = rng.choice(scores, (2, POPULATION))
        size = rng.exponential(1 / np.sqrt(x.shape[1]), (POPULATION, 1))
        proposed = joint.values(joint.scores(x) + size * (first - second))
        with np.errstate(all="ignore"):  # A score may be too large to have a value.
            accepted = np.log(rng.random(POPULATION)) < log_prior(proposed) - log_prior(x)
        accepted[accepted] = _passes(waves, cutoff, proposed[accepted])
        x[accepted] = proposed[accepted]
    return np.asarray(rng.permutation(x))


def _sampled(waves: Sequence[Wave], cutoff: float, rng: np.random.Generator) -> Region:
    """Sample the region that these waves leave, however small it is.

    The sampler's density is the prior inside and falls steeply outside, which leads it to even a
    tiny region. The share is its integral times the fraction of its draws that are inside.
    """
    chains = run_chains(_target(waves, cutoff), stopping=STOPPING, rng=rng)
    draws = chains.draws[:, :: 1 + chains.draws.shape[1] // KEPT]
    inside = np.array([implausibility(waves, chain) <= cutoff for chain in draws])

    share = Estimate(0.0, 0.0)
    if fraction := inside.mean():
        integral = np.exp(chains.log_evidence.value)
        scatter = inside.mean(1).std(ddof=1) / np.sqrt(len(inside))
        error = integral * np.hypot(fraction * chains.log_evidence.error, scatter)
        share = Estimate(min(integral * fraction, 1.0), error)
    points, near = rng.permutation(draws[inside]), rng.permutation(draws[~inside])
    return Region(points, near, share, chains.converged, AUTOCORRELATION)


def _target(waves: Sequence[Wave], cutoff: float) -> Target:
    first = waves[0].problem

    def log_weight(waves: Sequence[Wave], x: Array) -> Array:
        excess = np.maximum(implausibility(waves, x) - cutoff, 0)
        return np.asarray(first.parameters.log_odds(x) - STEEPNESS * excess)

    cheaper = [replace(wave, problem=wave.problem.sketched()) for wave in waves]
    differ = any(a.problem is not b.problem for a, b in zip(cheaper, waves, strict=True))
    approximation = (partial(log_weight, cheaper), None) if differ else None
    exact = partial(log_weight, waves)
    return Target.posterior(exact, None, first.joint, approximation=approximation)
