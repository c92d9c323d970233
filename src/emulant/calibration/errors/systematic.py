"""Errors that move all of a stream's values together: a shift, or a normalisation."""

from typing import TypeAlias

import numpy as np

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.smoothing import smoothed
from emulant.calibration.terms import Normalisation, Systematic
from emulant.data.operators.matching import aligned_errors, are_percentages
from emulant.errors import InputError

UNSTATED = 0.01  # The relative noise that is smoothed out of values that report none.

SystematicTerm: TypeAlias = Systematic | Normalisation


def systematic_shift(term: SystematicTerm, comparison: Comparison) -> Array:
    """Return the change in each value that one standard deviation of a term makes."""
    paired = comparison.match
    if isinstance(term, Normalisation):
        return np.asarray(term.sd * _smooth_size(comparison))
    stated = aligned_errors(term.shift, paired.observed, "the systematic error")
    shift = comparison.slope * comparison.at_values(stated)
    if not np.isfinite(shift).all():
        raise InputError(
            f"A systematic error of {comparison.name!r} is missing for {np.isnan(shift).sum()} "
            "observations. Give it their coordinates, with zero where it does not act."
        )
    if is_relative(term, comparison):  # To the smooth fit, as a normalisation is.
        noisy = abs(paired.values - paired.offset)
        shift *= _smooth_size(comparison) / np.where(noisy > 0, noisy, np.inf)
    return np.asarray(shift)


def is_relative(term: object, comparison: Comparison) -> bool:
    """Whether an error term is in proportion to the observations."""
    if isinstance(term, Systematic):
        return are_percentages(term.shift, comparison.match.observed)
    return isinstance(term, Normalisation)


def _smooth_size(comparison: Comparison) -> Array:
    """Return the smooth fit of the values, measured from the zero of the observations' units."""
    return np.asarray(smoothed(comparison, UNSTATED) - comparison.match.offset)
