"""Errors that move all of a stream's values together: a shift, or a normalisation."""

from typing import TypeAlias

import numpy as np

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.calibration.terms import Normalisation, Systematic
from emulant.errors import InputError

SystematicTerm: TypeAlias = Systematic | Normalisation


def systematic_shift(term: SystematicTerm, comparison: Comparison) -> Array:
    """Return the change in each value that one standard deviation of a term makes."""
    paired = comparison.match
    if isinstance(term, Normalisation):
        return np.asarray(term.sd * (_smoothed(comparison) - paired.offset))
    shift = comparison.slope * comparison.at_values(term.shift)
    if not np.isfinite(shift).all():
        raise InputError(
            f"A systematic error of {comparison.name!r} is missing for {np.isnan(shift).sum()} "
            "observations. Give it their coordinates, with zero where it does not act."
        )
    return np.asarray(shift)


def _smoothed(comparison: Comparison) -> Array:
    """Return the observations with their independent noise smoothed out by the runs' patterns.

    A normalisation error in proportion to the noisy values themselves would pull the fit below
    them (Peelle's pertinent puzzle, or D'Agostini's bias).
    """
    patterns = np.vstack([comparison.centre, comparison.seen_spread])
    variance = comparison.sd**2
    variance = np.where(variance > 0, variance, 1e-4 * np.mean(comparison.values**2) or 1.0)
    gram = (patterns / variance) @ patterns.T
    misfit = patterns @ ((comparison.values - comparison.centre) / variance)
    return np.asarray(
        comparison.centre + np.linalg.solve(gram + np.eye(len(gram)), misfit) @ patterns
    )
