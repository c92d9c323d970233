"""Where the emulator's mean comes closest to the observations.

Tempering favours broad basins, such as a corner where the emulator is unsure, and can lose a narrow
peak that holds nearly all the probability. Least squares has no such leaning, so it checks on it.
"""

import numpy as np

from emulant.arrays import Array
from emulant.calibration.problem import Problem

TRIALS, STARTS, STEPS = 128, 4, 8


def best_fits(problem: Problem) -> Array:
    """Return a few points at which least squares ends, with small error terms and normal priors."""
    x, free = problem.joint.sample(TRIALS, 0), len(problem.parameters.priors)
    moving = np.isin(problem.names, problem.parameters.numbers)
    ends = problem.joint.quantile(np.outer([0.001, 0.999, 0.02], np.ones(len(moving))))
    x[:, free:] = ends[2, free:]
    misfit = sum(
        each.split(weights, np.tile(np.median(variances, axis=0), (TRIALS, 1)), nuisance)[0]
        for _, each, (weights, variances, nuisance) in problem.evaluate(x)
    )
    centre, sd, x = x[:, moving].mean(0), x[:, moving].std(0), x[np.argsort(misfit)[:STARTS]]
    for _ in range(STEPS * moving.any()):
        step = _step(problem, x, np.flatnonzero(moving), centre, sd)
        x[:, moving] = np.clip(x[:, moving] + sd * step, *ends[:2, moving])
    return np.asarray(x)


def missed_peak(problem: Problem, draws: Array, log_likelihoods: Array) -> Array | None:
    """Return a point that fits far better than all the `draws`, or well and away from them."""
    x, moving = best_fits(problem), np.isin(problem.names, problem.parameters.numbers)
    beyond = np.maximum(draws.min(0) - x, x - draws.max(0)) > draws.std(0)
    heights = problem.log_likelihood(x)
    usual = np.where(beyond[:, moving].any(1), np.median(log_likelihoods), np.inf)
    missed = heights > np.minimum(usual, log_likelihoods.max() + 3 + moving.sum() / 2)
    return np.asarray(x[missed][heights[missed].argmax()]) if missed.any() else None


def _step(problem: Problem, x: Array, moving: Array, centre: Array, sd: Array) -> Array:
    """Return Gauss-Newton steps in units of `sd`, with the emulator's variance taken as fixed."""
    count, shifts = len(x), np.zeros((1 + len(moving), 1, x.shape[1]))
    shifts[np.arange(1, len(shifts)), 0, moving] = 1e-4 * sd
    curvature = np.tile(np.eye(len(moving)), (count, 1, 1))
    slope = ((centre - x[:, moving]) / sd)[..., None]
    for _, each, state in problem.evaluate((x + shifts).reshape(-1, x.shape[1])):
        weights, here = state[0].reshape(len(shifts), count, -1), [part[:count] for part in state]
        jacobian = (weights[1:] - weights[0]).swapaxes(0, 1) / 1e-4
        curvature += jacobian @ each.precision(*here) @ jacobian.mT
        slope += jacobian @ each.gradient(*here)[0][..., None]
    step = (np.linalg.pinv(curvature, hermitian=True) @ slope)[..., 0]
    return np.asarray(step / np.abs(step).max(1, keepdims=True).clip(1))
