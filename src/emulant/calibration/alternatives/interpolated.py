"""Drignei's Approach 1: emulate the likelihood of the runs, and sample from that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.alternatives.inferred import PILOT
from emulant.calibration.posterior import sample_problem
from emulant.calibration.problem import Problem
from emulant.emulation.emulator import Output
from emulant.emulation.fitting import fit, fit_quietly
from emulant.emulation.space import Parameter
from emulant.errors import InputError, unknown, warn
from emulant.priors import Prior, Uniform
from emulant.sampling import Stopping

# What each scale emulates, and the held-out error that it can bear.
SCALES = {"log": ("log likelihood", 1.0), "density": ("density, whose peak is 1,", 0.2)}


def interpolate_posterior(
    emulator: Any,
    streams: Any,
    priors: Mapping[str, Any] | None = None,
    *,
    scale: str = "log",
    fixed: Mapping[str, Any] | None = None,
    stopping: Stopping | None = None,
    rng: Seed = None,
) -> xr.DataTree:
    """Evaluate the likelihood at the emulator's runs, emulate that scalar, and sample from it.

    The arguments are those of `calibrate`, whose posterior is the safer one. The `scale` "log"
    emulates the log likelihood and adds the prior exactly. "density" emulates the posterior.

    Returns
    -------
    xarray.DataTree
        `posterior`, `sample_stats` and `summary` as from `calibrate`, and the `log_likelihood` of
        the `runs`. The attributes count the `modes` and `false_modes`, and hold the `false_mass`.
    """
    problem, generator = Problem.of(emulator, streams, priors, fixed), np.random.default_rng(rng)
    reference = sample_problem(problem, PILOT, rng=generator)
    return interpolated(problem, reference, scale, stopping, generator)


def interpolated(
    problem: Problem, reference: xr.DataTree, scale: str, stopping: Stopping | None, rng: Seed
) -> xr.DataTree:
    """`interpolate_posterior`, with false modes judged by the posterior of Approach 2."""
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    parameters, items = (
        problem.parameters,
        [i for group in problem.groups for i in group.comparisons],
    )
    designs = [item.emulator.design for item in items]
    if any(
        not np.array_equal(d, designs[0]) or d.shape[1] < len(parameters.space.names)
        for d in designs
    ):
        raise InputError(
            "Approach 1 needs every stream's output from the same runs. Use calibrate."
        )
    values = problem.run_log_likelihood(
        {i.stream.output: i.emulator.runs()[i.stream.output] for i in items}
    )
    runs = xr.Dataset({"log_likelihood": ("run", values)}, parameters.space.coordinates(designs[0]))
    if (count := np.isfinite(values).sum()) < 10:
        raise InputError(f"Only {count} runs have every observed value, not 10. Use calibrate.")
    if scale == "density":
        values = values + parameters.log_prior(designs[0][:, parameters.free])
        flat = {k: _within(prior, parameters.space[k]) for k, prior in parameters.priors.items()}
        parameters = replace(parameters, priors=flat, odds={})
    output, error = _emulated(runs, values - np.nanmax(values), problem, scale)
    surface = _Surface(parameters, [], [], output, scale, error)
    result = sample_problem(surface, stopping, rng=rng)

    counts, doubts = _false_modes(surface, surface.points(result), problem, reference)
    if error > SCALES[scale][1]:
        doubts.append(
            f"At the best runs, Approach 1 misses the held-out {SCALES[scale][0]} by {error:.2g}, "
            "so its posterior is not reliable. Use calibrate, or add runs there."
        )
    result["runs"] = xr.DataTree(runs)
    result.attrs |= {
        "log_evidence": np.nan,
        "log_evidence_error": np.nan,
        "log_normalising_constant": np.nan,
        "evidence_withheld": "The likelihood is interpolated.",
        "held_out_error": error,
        **counts,
        "warnings": warn(doubts, result.attrs["warnings"]),
    }
    return result


@dataclass(frozen=True, eq=False)
class _Surface(Problem):
    """A problem with no streams, whose `output` is minus the log likelihood, or the density.

    A log likelihood is flattened by its held-out `error`, lest chance bumps take all the mass.
    """

    output: Output
    scale: str
    error: float

    def log_likelihood(self, x: Array) -> Array:
        model = self.output.model
        latent = model.mean + model.weights(self.parameters.values(x)) @ model.loadings
        if self.scale == "log":
            depth = self.output.natural(latent[:, 0]) / np.hypot(1, self.error)
            return np.asarray(self.parameters.log_odds(x) - depth)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(latent[:, 0].clip(0)))

    def gradient(self, x: Array) -> tuple[Array, Array]:
        steps = 1e-6 * np.array([np.ptp(p.quantile([0.1, 0.9])) for p in self.priors.values()])
        value, *moved = (self.log_likelihood(x + step) for step in (0, *np.diag(steps)))
        with np.errstate(invalid="ignore"):
            return value, np.nan_to_num((moved - value).T / steps, posinf=0, neginf=0)


def _within(prior: Prior, parameter: Parameter) -> Prior:
    """Return a flat prior on the part of the design that this prior allows."""
    bounds = np.clip(prior.support, parameter.lower, parameter.upper + bool(parameter.levels))
    return Uniform(*bounds)


def _emulated(
    runs: xr.Dataset, values: Array, problem: Problem, scale: str
) -> tuple[Output, float]:
    """Return the emulator with the least held-out error at the best runs, and that error.

    A log likelihood falls steeply, so the log of its depth below several ceilings is tried too.
    """
    target = -values if scale == "log" else np.exp(values)
    used = target[np.isfinite(target)]
    best = np.argsort(used if scale == "log" else -used)[: max(len(used) // 20, 5)]
    ceilings = (1 + used[best].max()) * np.array([0.5, 2, 8, 32] if scale == "log" else [])
    runs, candidates = runs.assign(log_likelihood=("run", target)), []
    for transform in [None, *((-ceiling, np.inf) for ceiling in ceilings)]:
        options = {"outputs": ["log_likelihood"], "transform": transform, "keep_extremes": True}
        options = (fit.__kwdefaults__ or {}) | options
        output = fit_quietly(runs, options, problem.parameters.space)["log_likelihood"]
        held_out = output.natural(output.model.mean + output.held_out[0] @ output.model.loadings)
        candidates.append((output, float(np.sqrt(np.mean((held_out[:, 0] - used)[best] ** 2)))))
    return min(candidates, key=lambda pair: pair[1])


def _false_modes(
    surface: Problem, draws: Array, problem: Problem, reference: xr.DataTree
) -> tuple[dict[str, float], list[str]]:
    """Count the modes, and name those that lie outside the reference posterior's 99% region."""
    draws, theirs = evenly(draws), evenly(surface.points(reference))
    judge, modes = _at_best_errors(problem, reference), _modes(surface, draws)
    plausible = judge.log_density(draws) >= np.quantile(judge.log_density(theirs), 0.01)
    masses, allowed = (np.bincount(modes, w, len(modes)) / len(modes) for w in (None, plausible))
    false = np.flatnonzero((masses >= 0.02) & ~plausible & (allowed < 0.1 * masses))
    doubts = [
        f"Approach 1 puts {masses[mode]:.0%} of its mass in a false mode, which the emulator of "
        "the output rules out, near "
        + ", ".join(f"{k} = {v:.3g}" for k, v in zip(surface.names, draws[mode], strict=True))
        + ". Use calibrate, or add runs there."
        for mode in false
    ]
    counts = {"modes": int(np.sum(masses >= 0.02)), "false_modes": len(false)}
    return counts | {"false_mass": masses[false].sum()}, doubts


def _modes(surface: Problem, draws: Array) -> Array:
    """Return the peak that each draw leads to, through near, higher draws and no valley."""
    heights, modes = surface.log_density(draws), np.arange(len(draws))
    distances = cdist(draws, draws, "seuclidean", V=draws.var(0) + 1e-300)
    order, parts = np.argsort(-heights), np.linspace(0.1, 0.9, 9)[:, None, None]
    for rank, i in enumerate(order[1:], 1):
        near = order[np.argsort(distances[i, order[:rank]])[:5]]
        path = (draws[i] + parts * (draws[near] - draws[i])).reshape(-1, draws.shape[1])
        joined = surface.log_density(path).reshape(len(parts), -1).min(0) > heights[i] - 0.5
        modes[i] = modes[near[joined.argmax()]] if joined.any() else i
    return modes


def _at_best_errors(problem: Problem, result: xr.DataTree) -> Problem:
    """Return the problem with its error terms held at a result's most likely draw."""
    likelihood = result["sample_stats"]["total_log_likelihood"].to_numpy()
    return problem.holding(problem.points(result)[likelihood.argmax()])
