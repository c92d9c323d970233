"""Where the surrogate's mean comes closest to the observations.

Tempering favours broad basins, such as a corner where the emulator is unsure, and can lose a narrow
peak that holds nearly all the probability. Least squares has no such leaning, so the sampler is
told of its optima.
"""

import numpy as np

from emulant.arrays import Array
from emulant.calibration.problem import Problem

TRIALS, STARTS, STEPS = 128, 4, 8
SMALL = 0.02  # The quantile of their priors at which the error terms are held.
EDGE = 0.001  # The steps stay this far inside each prior, in probability.
NUISANCE_TRIALS = 16


def best_fits(problem: Problem) -> Array:
    """Return the points at which least squares ends, the best first.

    It is Gauss-Newton from a few starts, with small error terms and normal priors.
    """
    x, n_free = problem.joint.sample(TRIALS, 0), len(problem.parameters.priors)
    moving = np.isin(problem.names, problem.parameters.numbers)
    lower, upper, small = problem.joint.quantile(np.outer([EDGE, 1 - EDGE, SMALL], moving | True))
    x[:, n_free:] = small[n_free:]
    centre, sd = x[:, moving].mean(0), x[:, moving].std(0)
    x = x[np.argsort(_misfit(problem, x))[:STARTS]]
    for _ in range(STEPS * moving.any()):
        step = _step(problem, x, np.flatnonzero(moving), centre, sd)
        moved = x.copy()
        moved[:, moving] = np.clip(x[:, moving] + sd * step, lower[moving], upper[moving])
        x = np.where(np.isfinite(problem.joint.logpdf(moved))[:, None], moved, x)
    return np.asarray(x[np.argsort(_misfit(problem, x))])


def with_likely_errors(problem: Problem, points: Array) -> Array:
    """Return these parameter values, each with the best of a few draws of a problem's nuisance."""
    n_free = len(problem.parameters.priors)
    trials = np.tile(problem.joint.sample(NUISANCE_TRIALS, 0), (len(points), 1))
    trials[:, :n_free] = points[:, :n_free].repeat(NUISANCE_TRIALS, axis=0)
    columns, first = [points[:, :n_free]], NUISANCE_TRIALS * np.arange(len(points))
    for _, solver, state in problem.evaluate(trials):
        best = solver.log_likelihood(*state).reshape(len(points), -1).argmax(1)
        columns.append(state.nuisance[first + best])
    return np.hstack(columns)


def _misfit(problem: Problem, x: Array) -> Array:
    """Return the squared distance, with the emulator's variance the same at every point."""
    total = np.zeros(len(x))
    for _, solver, (weights, variances, nuisance) in problem.evaluate(x):
        typical = np.tile(np.median(variances, axis=0), (len(x), 1))
        total += solver.split(weights, typical, nuisance)[0]
    return total


def _step(problem: Problem, x: Array, moving: Array, centre: Array, sd: Array) -> Array:
    """Return Gauss-Newton steps in units of `sd`, with the emulator's variance taken as fixed."""
    count, shifts = len(x), np.zeros((1 + len(moving), 1, x.shape[1]))
    shifts[np.arange(1, len(shifts)), 0, moving] = 1e-4 * sd
    curvature = np.tile(np.eye(len(moving)), (count, 1, 1))
    slope = ((centre - x[:, moving]) / sd)[..., None]
    for _, solver, state in problem.evaluate((x + shifts).reshape(-1, x.shape[1])):
        weights, here = state.weights.reshape(len(shifts), count, -1), state.take(slice(count))
        jacobian = (weights[1:] - weights[0]).swapaxes(0, 1) / 1e-4
        curvature += jacobian @ solver.precision(*here) @ jacobian.mT
        slope += jacobian @ solver.gradient(*here)[0][..., None]
    step = (np.linalg.pinv(curvature, hermitian=True) @ slope)[..., 0]
    return np.asarray(step / np.abs(step).max(1, keepdims=True).clip(1))
