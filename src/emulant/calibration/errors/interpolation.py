"""The error of interpolating the model to observations that lie between its cells.

A straight line lies on one side of a curved output, so its error does not average out, and passes
for a change in a parameter. Its differences from a quadratic, a cubic and a quartic give the likely
patterns of that error. How far those curves differ from each other gives the size of the rest, as
in an embedded Runge-Kutta pair.
"""

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import apply
from emulant.calibration.comparison import Comparison, emulated_runs
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators.linear import Sparse
from emulant.data.operators.polynomials import CUBIC

INTERPOLATION = "interpolation"
ROUNDING = 1e-10  # A smaller share of the values is no difference.
# The runs that stand for the truth. With more, those far larger than the observations would set
# the error's size. With fewer, its pattern would be that of one run.
CLOSEST = 4


def interpolation_errors(comparison: Comparison, place: Sparse) -> list[Covariance]:
    """Return that error, if there is any. `place` puts the values among those of their group."""
    paired, output = comparison.match, comparison.output
    if not paired.curves:
        return []
    runs = np.vstack([emulated_runs(regime, output) for regime in output.regimes])
    straight = apply(paired.map, runs)
    closest = _closest(straight, comparison)

    bends = {}
    for degree, curve in paired.curves.items():
        of_closest = np.take_along_axis(apply(curve, runs) - straight, closest, axis=0)
        bends[degree] = of_closest @ place.T / np.sqrt(len(closest))
    patterns = np.vstack(list(bends.values()))
    if np.abs(patterns).max() <= ROUNDING * np.abs(comparison.values).max():
        return []
    independent = sum(((bend - bends[CUBIC]) ** 2).sum(axis=0) for bend in bends.values())
    return [LowRank(patterns, independent)]


def _closest(seen: Array, comparison: Comparison) -> Array:
    """Return for each value the `CLOSEST` runs to the observations at its control setting."""
    spread = seen.std(axis=0)
    squares = ((seen - comparison.values) / np.where(spread > 0, spread, np.inf)) ** 2
    distances = [np.bincount(comparison.setting, each) for each in squares]
    return np.argsort(distances, axis=0)[:CLOSEST, comparison.setting]
