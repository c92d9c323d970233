"""The bounds that the runs make evident: ends of their range at which many values lie."""

import numpy as np

from emulant.arrays import Array
from emulant.emulation.decomposition.principal import Decomposition
from emulant.emulation.transforms import Bounds, snapped

ROUNDING = 1e-9  # Of the output's range. A value so near to a bound is at it.
# Of the values at a bound, a tail has this share above this fraction of the tolerance. The
# rounding errors of double precision lie below it.
TAIL_SHARE, TAIL_DEPTH = 0.01, 1e-5
MIN_RUNS = 3  # So many runs must reach an end before it is taken for a bound,
PILE_UP = 3  # and so many times more values must be there than at the next three levels.


def evident_bounds(found: Decomposition) -> Bounds:
    """Return the ends of the runs' range at which values pile up. The others are infinite."""
    low = _evident_floor(found.probe, found.lowest, found.highest)
    return low, 0.0 - _evident_floor(-found.probe, -found.highest, -found.lowest)


def sides(values: Array, bounds: Bounds, width: float) -> Array:
    """Return -1 for values at the lower bound, 1 at the upper, else 0. `width` is their range."""
    low, high = bounds[0] + ROUNDING * width, bounds[1] - ROUNDING * width
    values = snapped(values, bounds)
    return np.asarray((values >= high) * 1.0 - (values <= low))


def censored_sides(values: Array, bounds: Bounds, width: float) -> Array:
    """Return `sides`, but only for values exactly at a bound if the output decays towards it.

    Values such as 1e-12 and 1e-40 are a tail. Were they taken to stand for latent values beyond
    the bound, the emulator would be sure of zeros where there are none.
    """
    near, nearer = (sides(values, bounds, scale * width) != 0 for scale in (1, TAIL_DEPTH))
    decays = np.sum(near & ~nearer) > TAIL_SHARE * near.sum()
    return sides(values, bounds, 0 if decays else width)


def _evident_floor(values: Array, lowest: float, highest: float) -> float:
    """Rounded values and factorial designs repeat every level, and a bound only the last.

    Counts need not pile up at zero to be bounded by it, so exact zeros need only recur.
    """
    side = sides(values, (lowest, highest), highest - lowest)
    if np.any(side < 0, axis=1).sum() < MIN_RUNS:
        return -np.inf
    if abs(lowest) <= ROUNDING * (highest - lowest):
        return min(lowest, 0.0) + 0.0
    counts = np.unique(values[(side == 0) & np.isfinite(values)], return_counts=True)[1]
    return lowest if np.sum(side < 0) >= PILE_UP * counts[:3].max(initial=1) else -np.inf
