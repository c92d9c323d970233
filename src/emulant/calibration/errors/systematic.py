"""Errors that move all of a stream's values together: a shift, or a normalisation."""

from typing import TypeAlias

import numpy as np

from emulant.arrays import Array, evenly
from emulant.calibration.comparison import RUNS, Comparison
from emulant.calibration.terms import Normalisation, Systematic
from emulant.data.operators.matching import aligned_errors, are_percentages
from emulant.errors import InputError

SystematicTerm: TypeAlias = Systematic | Normalisation


def systematic_shift(term: SystematicTerm, comparison: Comparison) -> Array:
    """Return the change in each value that one standard deviation of a term makes."""
    paired = comparison.match
    if isinstance(term, Normalisation):
        return np.asarray(term.sd * (_smoothed(comparison) - paired.offset))
    stated = aligned_errors(term.shift, paired.observed, "the systematic error")
    shift = comparison.slope * comparison.at_values(stated)
    if not np.isfinite(shift).all():
        raise InputError(
            f"A systematic error of {comparison.name!r} is missing for {np.isnan(shift).sum()} "
            "observations. Give it their coordinates, with zero where it does not act."
        )
    if is_relative(term, comparison):  # To the smooth fit, as a normalisation is.
        noisy = abs(paired.values - paired.offset)
        shift *= (_smoothed(comparison) - paired.offset) / np.where(noisy > 0, noisy, np.inf)
    return np.asarray(shift)


def is_relative(term: object, comparison: Comparison) -> bool:
    """Whether an error term is in proportion to the observations."""
    if isinstance(term, Systematic):
        return are_percentages(term.shift, comparison.match.observed)
    return isinstance(term, Normalisation)


def _smoothed(comparison: Comparison) -> Array:
    """Return the observations with their independent noise smoothed out by the runs' patterns.

    A normalisation error in proportion to the noisy values themselves would pull the fit below
    them (Peelle's pertinent puzzle, or D'Agostini's bias).
    """
    centre, spread = _runs_at_values(comparison)
    patterns = np.vstack([centre, spread])
    variance = comparison.sd**2
    variance = np.where(variance > 0, variance, 1e-4 * np.mean(comparison.values**2) or 1.0)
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
