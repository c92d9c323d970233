"""The error of interpolating the model to observations that lie between its cells.

It has one sign wherever the output curves one way, so it does not average out, and passes for a
change in a parameter. Its covariance is the uncentred second moment of its estimate over the runs.
"""

from emulant.calibration.algebra import apply
from emulant.calibration.comparison import Comparison
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators.linear import LinearMap, Sparse

INTERPOLATION = "interpolation"


def interpolation_errors(comparison: Comparison, place: Sparse) -> list[Covariance]:
    """Return that error, if there is any. `place` puts the values among those of their group."""
    estimate = comparison.match.interpolation_error
    if estimate is None:
        return []
    return [LowRank(apply(estimate.then(LinearMap((place,))), comparison.cells))]
