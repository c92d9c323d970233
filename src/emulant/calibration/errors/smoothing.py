"""The size of the observed quantity without its noise, for errors that are in proportion to it.

An error in proportion to the noisy values themselves would pull the fit below them (Peelle's
pertinent puzzle, or D'Agostini's bias).
"""

import numpy as np

from emulant.arrays import Array, evenly
from emulant.calibration.comparison import RUNS, Comparison


def smoothed(comparison: Comparison, unstated: float) -> Array:
    """Return the observations with their independent noise smoothed out by the runs' patterns.

    An error that is not reported is taken as the share `unstated` of their root mean square.
    """
    centre, spread = _runs_at_values(comparison)
    patterns = np.vstack([centre, spread])
    variance = comparison.sd**2
    guess = unstated**2 * np.mean(comparison.values**2) or 1.0
    variance = np.where(variance > 0, variance, guess)
    gram = (patterns / variance) @ patterns.T
    misfit = patterns @ ((comparison.values - centre) / variance)
    return np.asarray(centre + np.linalg.solve(gram + np.eye(len(gram)), misfit) @ patterns)


def _runs_at_values(comparison: Comparison) -> tuple[Array, Array]:
    """Return the runs' mean and a factor of their covariance, at each value's control inputs."""
    if not comparison.controls:
        return comparison.centre, comparison.seen_spread
    output, names = comparison.output, comparison.emulator.space.names
    linear, predictions = comparison.by_setting(), []
    for run in evenly(comparison.emulator.design[output.used], RUNS):
        inputs = np.tile(run, (comparison.setting.max() + 1, 1))
        for name, settings in comparison.controls.items():
            inputs[:, names.index(name)] = settings
        predictions.append(linear @ output.natural(output.model.predict(inputs)[0]).ravel())
    runs = np.array(predictions)
    runs = runs[np.isfinite(runs).all(1)]
    return runs.mean(0), (runs - runs.mean(0)) / np.sqrt(len(runs))
