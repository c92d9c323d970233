"""Find the modes of an interpolated posterior, and those that the output's emulator rules out."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from emulant.arrays import Array, evenly
from emulant.calibration.problem import Problem

SMALLEST_MODE = 0.02  # Of the posterior's mass. Smaller ones are chance clusters of draws.
VALLEY = 0.5  # A dip of the log density by this much parts two modes.
NEIGHBOURS = 5  # The nearest higher draws to which a draw may be joined.
TAIL = 0.01  # A draw is implausible outside the reference posterior's 99% region.
FEW = 0.1  # A false mode has at most this share of plausible draws.


def false_modes(
    surface: Problem, draws: Array, problem: Problem, reference: xr.DataTree
) -> tuple[dict[str, float], list[str]]:
    """Count the modes of the `surface`, and warn of those outside the `reference` posterior."""
    draws, reference_draws = evenly(draws), evenly(surface.points(reference))
    held = _at_best_errors(problem, reference)
    plausible = held.log_density(draws) >= np.quantile(held.log_density(reference_draws), TAIL)

    peaks, count = _peaks(surface, draws), len(draws)
    masses = np.bincount(peaks, minlength=count) / count
    plausible_masses = np.bincount(peaks, plausible, count) / count
    false = (masses >= SMALLEST_MODE) & ~plausible & (plausible_masses < FEW * masses)
    warnings = [
        f"Approach 1 puts {mass:.0%} of its mass in a false mode, which the emulator of the "
        "output rules out, near "
        + ", ".join(f"{k} = {v:.3g}" for k, v in zip(surface.names, peak, strict=True))
        + ". Use calibrate, or add runs there."
        for mass, peak in zip(masses[false], draws[false], strict=True)
    ]
    counts = {"modes": int(np.sum(masses >= SMALLEST_MODE)), "false_modes": int(false.sum())}
    return counts | {"false_mass": masses[false].sum()}, warnings


def _peaks(surface: Problem, draws: Array) -> Array:
    """Return the peak that each draw leads to, through near, higher draws and no valley."""
    heights, peaks = surface.log_density(draws), np.arange(len(draws))
    distances = cdist(draws, draws, "seuclidean", V=draws.var(0) + 1e-300)
    order, along = np.argsort(-heights), np.linspace(0.1, 0.9, 9)[:, None, None]
    for rank, i in enumerate(order[1:], 1):
        near = order[np.argsort(distances[i, order[:rank]])[:NEIGHBOURS]]
        paths = (draws[i] + along * (draws[near] - draws[i])).reshape(-1, draws.shape[1])
        lowest = surface.log_density(paths).reshape(len(along), -1).min(0)
        joined = lowest > heights[i] - VALLEY
        peaks[i] = peaks[near[joined.argmax()]] if joined.any() else i
    return peaks


def _at_best_errors(problem: Problem, result: xr.DataTree) -> Problem:
    """Return the problem with its error terms held at a result's most likely draw."""
    likelihood = result["sample_stats"]["total_log_likelihood"].to_numpy()
    return problem.holding(problem.points(result)[likelihood.argmax()])
