"""Whether the calibrated model fits worse than the runs did before any calibration."""

from collections.abc import Sequence

import numpy as np

from emulant.arrays import Array, evenly
from emulant.calibration.fits import Fit
from emulant.calibration.problem import Problem

MOST_RUNS = 100  # Enough to tell a quarter from none.
MANY = 0.25  # The share of the runs that must do better for a warning.
CLEARLY = 0.8  # A run does better if its squared error is less than this share of the fit's.
FEWEST_VALUES = 10  # With fewer, a run may do better by following the noise.


def worse_than_runs(problem: Problem, points: Array, fits: Sequence[Fit]) -> list[str]:
    """Return a warning if many runs are nearer to the observations than the posterior's fit is.

    Distance is the plain sum of squares, with each stream in units of the runs' spread. Only runs
    that the priors allow are counted, and they are seen through the emulator.
    """
    runs = _runs_as_points(problem, points[0])
    if len(runs) == 0 or sum(fit.group.size for fit in fits) < FEWEST_VALUES:
        return []
    squares = np.zeros(1 + len(runs))  # Of the fit, and then of each run.
    for fit, (group, _, state) in zip(fits, problem.evaluate(runs), strict=True):
        weights = np.vstack([fit.state.weights.mean(axis=0), state.weights])
        basis = np.vstack([group.values - group.mean, group.loadings])
        basis -= [group.free_offsets(group.values - row) for row in basis]  # Less their levels.
        mixes = np.column_stack([np.ones(len(weights)), -weights])
        squares += np.vecdot(mixes @ (basis @ basis.T), mixes) / (group.spread.sum() or np.inf)

    better = int(np.sum(squares[1:] < CLEARLY * squares[0]))
    if better < MANY * len(runs):
        return []
    return [
        f"The calibrated model is further from the observations than {better} of {len(runs)} runs "
        "were before calibration, so the error terms or the priors decide the answer more than "
        "the fit does. Look at the residuals, and compare a calibration with other error terms."
    ]


def _runs_as_points(problem: Problem, template: Array) -> Array:
    """Return the first emulator's runs as points, with any other columns as in the `template`."""
    source = problem.groups[0].sources[0]
    design = evenly(source.design, MOST_RUNS)
    points = np.tile(template, (len(design), 1))
    for name, column in zip(source.emulator.space.names, design.T, strict=True):
        if name in problem.parameters.priors:
            points[:, problem.names.index(name)] = column
    return points[np.isfinite(problem.joint.logpdf(points))]
