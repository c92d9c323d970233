"""The error of interpolating the model to observations that lie between its cells.

The cubic's differences from a quadratic and from a quartic show how large that error may be, as in
an embedded Runge-Kutta pair. Either alone can vanish by symmetry, and neither gives its exact
pattern. So the covariance is their uncentred second moment over the runs, plus an independent
error as large. Where the output has a kink, a straight line may be right instead. The difference
from that is therefore one more pattern.
"""

import numpy as np

from emulant.calibration.algebra import apply
from emulant.calibration.comparison import Comparison
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators.linear import Sparse
from emulant.data.operators.polynomials import QUADRATIC, QUARTIC

INTERPOLATION = "interpolation"
ROUNDING = 1e-10  # A smaller share of the values is no difference.


def interpolation_errors(comparison: Comparison, place: Sparse) -> list[Covariance]:
    """Return that error, if there is any. `place` puts the values among those of their group."""
    paired = comparison.match
    if not paired.rivals:
        return []
    moments = apply(paired.map, comparison.cells)  # The runs' mean, and a factor of their spread.
    differences = {
        degree: (moments - apply(rival, comparison.cells)) @ place.T
        for degree, rival in paired.rivals.items()
    }
    patterns = np.vstack(list(differences.values()))
    if np.abs(patterns).max() <= ROUNDING * np.abs(moments).max():
        return []
    independent = np.sum(differences[QUADRATIC] ** 2 + differences[QUARTIC] ** 2, axis=0)
    return [LowRank(patterns, independent)]
