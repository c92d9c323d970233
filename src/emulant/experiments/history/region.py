"""The region of the inputs that no wave rules out: draws from it, and its share of the prior."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array
from emulant.calibration.parameters import Parameters
from emulant.experiments.history.wave import Wave, implausibility
from emulant.sampling import Estimate, Stopping
from emulant.sampling.chains import run_chains
from emulant.sampling.target import Target
from emulant.sampling.weights import resample

STEEPNESS = 6.0  # The log of the sampled density falls by this for each unit past the cutoff.
STOPPING = Stopping(precision=0.3, max_draws=200_000)  # An outline of the region is enough.
KEPT = 512  # The most draws from each chain.
PRIOR_DRAWS = 4096


class Region(NamedTuple):
    """Shuffled `points` from the prior within a region, and its `share` of the prior.

    `near` has points just outside it or, if it is empty, the least implausible that were found.
    """

    points: Array
    near: Array
    share: Estimate
    converged: bool


def whole(parameters: Parameters, rng: np.random.Generator) -> Region:
    """Return the region before the first wave."""
    x = parameters.joint.sample(PRIOR_DRAWS, rng)
    x = rng.permutation(x[resample(parameters.log_odds(x), rng)])
    return Region(x, x[:0], Estimate(1.0, 0.0), converged=True)


def left_by(waves: Sequence[Wave], cutoff: float, rng: np.random.Generator) -> Region:
    """Sample the region that these waves leave.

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
    return Region(points, near, share, chains.converged)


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
