"""Local optima of a density, by quasi-Newton (BFGS) steps from many starts at once."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from emulant.arrays import Array
from emulant.sampling.tally import PoleError
from emulant.sampling.target import Target
from emulant.sampling.tempering import Proceed

FIRST_RADIUS = 0.02  # Of the prior's spread. A longer first step may leave a narrow basin.
EARLY_STEPS, EARLY_RADIUS = 8, 0.04  # So may these, if longer than that along each axis.
LENGTHS = np.array([0.2, 1.0, 3.0])  # The multiples of a step that each line search tries.
SETTLED = 0.02  # A gain of log density that is not worth another step.
CATCHING_UP = 0.01  # Nor is a gain below this share of the way to the highest climb.
PATIENCE = 6  # Steps without a worthwhile gain, after which a climb ends.
DIFFERENCE = 1e-6  # The step of a forward difference, where no gradient is given.


Arrived: TypeAlias = Callable[[Array, Array], Array]
"""Marks the climbs that may end, given their points and the heights that they promise."""


def climb(
    target: Target,
    starts: Array,
    proceed: Proceed,
    rng: np.random.Generator,
    arrived: Arrived | None = None,
) -> tuple[Array, Array]:
    """Return where each of the `starts` (n, p) ends, and the log density there.

    The inverse Hessian starts as the prior's covariance. That is too wide, so the predicted gain
    errs on the high side and no start settles early. A trust radius keeps the first steps short.
    The density may step in its nuisance columns, so they move by random search.
    """
    z, height = starts.copy(), target.log_density(starts)
    n, n_free = len(z), int(target.free.sum())
    slope = np.nan_to_num(gradient(target, z, height))
    inverse = np.tile(np.eye(n_free), (n, 1, 1))
    radius, idle = np.full(n, FIRST_RADIUS), np.zeros(n, int)
    active = np.flatnonzero(np.isfinite(height))
    for number in range(40 + 4 * n_free):  # BFGS learns about one direction a step.
        if not (active.size and proceed("tempering", 0.0)):
            break
        if number < EARLY_STEPS:
            radius = np.minimum(radius, EARLY_RADIUS * np.sqrt(max(n_free, 1)))
        direction = (inverse[active] @ slope[active, :, None])[..., 0]
        promise = np.vecdot(direction, slope[active])
        direction /= np.maximum(np.linalg.norm(direction, axis=1) / radius[active], 1)[:, None]
        try:
            found, heights = _best_trial(target, z[active], direction, rng)
        except PoleError:  # A climb can end exactly on a pole, which no chain would ever propose.
            break
        gain = heights - height[active]
        radius[active[gain <= 0]] *= LENGTHS[0] ** 2
        worthwhile = np.maximum(CATCHING_UP * (height.max() - height[active]), SETTLED)
        idle[active] = np.where(gain > worthwhile, 0, idle[active] + 1)

        if (better := active[gain > 0]).size:
            step = (found[gain > 0] - z[better])[:, target.free]
            z[better], height[better] = found[gain > 0], heights[gain > 0]
            before = slope[better]
            slope[better] = np.nan_to_num(gradient(target, z[better], height[better]))
            inverse[better] = _bfgs(inverse[better], step, before - slope[better])
            length = np.linalg.norm(step, axis=1)
            radius[better] = np.where(length > 0, 2 * length, radius[better])

        settled = (promise < SETTLED) & (gain < SETTLED) & (not target.nuisance)
        if arrived:
            settled |= arrived(z[active], height[active] - gain.clip(0) + promise / 2)
        active = active[~settled & (idle[active] < PATIENCE)]
    return z, height


def gradient(target: Target, z: Array, height: Array | None = None) -> Array:
    """Return the gradient in the free columns: the target's own, or else by differences.

    It is NaN where the density is zero.
    """
    if target.gradient:
        slope = target.gradient(z)[:, target.free]
    else:
        height = target.log_density(z) if height is None else height
        ahead = z[:, None] + DIFFERENCE * np.eye(target.p)[target.free]
        heights = target.log_density(ahead.reshape(-1, target.p)).reshape(len(z), -1)
        slope = (heights - height[:, None]) / DIFFERENCE
    return np.where(abs(slope) < 1e100, slope, np.nan)


def _best_trial(
    target: Target, z: Array, direction: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the best of a few steps along each direction or in a nuisance, and its height."""
    n, n_nuisance = len(z), len(target.nuisance)
    moves = np.zeros((n, len(LENGTHS) + 2 * bool(n_nuisance), target.p))
    moves[:, : len(LENGTHS), n_nuisance:] = LENGTHS[:, None] * direction[:, None]
    if n_nuisance:
        column = rng.integers(n_nuisance, size=n)
        moves[np.arange(n), len(LENGTHS) :, column] = rng.standard_normal((n, 1)) * [1, -1]
    trials = z[:, None] + moves
    heights = target.log_density(trials.reshape(-1, target.p)).reshape(n, -1)
    best = np.arange(n), heights.argmax(1)
    return trials[best], heights[best]


def _bfgs(inverse: Array, step: Array, fall: Array) -> Array:
    """Update inverse Hessians by a `step` and the gradient's `fall`, wherever that is concave."""
    curvature = np.vecdot(step, fall)
    concave = curvature > 1e-8 * np.linalg.norm(step, axis=1) * np.linalg.norm(fall, axis=1)
    scaled = np.where(concave[:, None], step / curvature[:, None], 0)
    projection = np.eye(step.shape[1]) - scaled[:, :, None] * fall[:, None]
    return np.asarray(projection @ inverse @ projection.mT + scaled[:, :, None] * step[:, None])
