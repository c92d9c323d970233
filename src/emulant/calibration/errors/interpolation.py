"""The error of interpolating the model to observations that lie between its cells.

The cubic's differences from a quadratic and from a quartic show how large that error may be, as in
an embedded Runge-Kutta pair. Either alone can vanish by symmetry, and neither gives its exact
pattern. So the covariance is their uncentred second moment over the runs, plus an independent
error as large.
"""

import numpy as np

from emulant.calibration.algebra import apply
from emulant.calibration.comparison import Comparison
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators.linear import Sparse

INTERPOLATION = "interpolation"
ROUNDING = 1e-10  # A smaller share of the values is no difference.


def interpolation_errors(comparison: Comparison, place: Sparse) -> list[Covariance]:
    """Return that error, if there is any. `place` puts the values among those of their group."""
    paired = comparison.match
    if not paired.rivals:
        return []
    moments = apply(paired.map, comparison.cells)  # The runs' mean, and a factor of their spread.
    differences = np.vstack([moments - apply(each, comparison.cells) for each in paired.rivals])
    if np.abs(differences).max() <= ROUNDING * np.abs(moments).max():
        return []
    patterns = differences @ place.T
    return [LowRank(patterns, np.sum(patterns**2, axis=0))]
