"""The size of the components that are not predicted, where it changes across the design."""

from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.gp.rivals import MIN_SITES
from emulant.gp.sites import Sites
from emulant.gp.smoother import Smoother, smooth

MIN_GAIN = 0.02  # Of the output's expected CRPS.
MAX_DEGREES = 10  # Components are seldom independent enough for a run to count as more.


def remainder_scale(
    inputs: Array, scores: Array, shares: Array, importance: float, ranges: Array
) -> Smoother | None:
    """Smooth each run's sum of squares over the discarded components, if that predicts better.

    Those have `scores` (runs, k) and `shares` (k,) of the variance. Together they hold the share
    `importance` of the emulator's squared error. `ranges` are those of the leading process.
    """
    if importance < MIN_GAIN:
        return None
    sites = Sites.of(inputs, scores**2 @ shares[:, None] / shares.sum())
    squares, counts = sites.means[:, 0].clip(1e-12), 1 + sites.degrees

    def gain(variances: Array) -> float:
        scores = [counts @ _expected_crps(squares, each) for each in (variances, np.ones(1))]
        return float(importance * (1 - scores[0] / scores[1]))

    if len(sites) < MIN_SITES or gain(squares) < MIN_GAIN:  # Even knowing each would not help.
        return None
    degrees = min(shares.sum() ** 2 / (shares @ shares), MAX_DEGREES)
    smoother, held_out = smooth(sites.inputs, squares, degrees * counts, ranges)
    factor = np.average(squares / held_out, weights=counts)
    if gain(factor * held_out) < MIN_GAIN:
        return None
    return replace(smoother, values=factor * squares)


def _expected_crps(true: Array, claimed: Array) -> Array:
    """Return √π × the mean CRPS of a normal prediction, given its true and claimed variances."""
    return np.asarray(np.sqrt(2 * (true + claimed)) - np.sqrt(claimed))
