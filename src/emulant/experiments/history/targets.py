"""Each observation as a target of its own, apart from its correlation with the others."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.calibration.algebra import variances
from emulant.calibration.families import Censored, Family
from emulant.calibration.model import EMULATOR, REPORTED, Group, State
from emulant.calibration.response import Response

SIGMAS = 3.0  # A family is matched to a normal error on each side, at this many deviations.
GRID = np.sinh(np.linspace(-9, 9, 361))  # True values about an observation, in its rough errors.


class Sides(NamedTuple):
    """Two values (n,) for each target: one for predictions below it, and one for those above."""

    below: Array
    above: Array


@dataclass(frozen=True, eq=False)
class Targets:
    """The n observations of one group, whose errors are fixed.

    Attributes
    ----------
    normal
        Whether all are values with normal errors, so that they have a Mahalanobis distance.
    ends
        The ends of each target. They are equal for an observed value.
    reported, others
        The variance of the reported errors, and of all others but the emulator's.
    remainder, blocks
        The emulator's variance is `remainder + v @ blocks`, for its block variances v.
    """

    group: Group
    normal: bool
    ends: Sides
    reported: Sides
    others: Array
    remainder: Array
    blocks: Array

    @classmethod
    def of(cls, group: Group) -> Self:
        by_name = {name: variances(parts, group.size) for name, parts in group.fixed.items()}
        reported, remainder = by_name.pop(REPORTED), by_name.pop(EMULATOR)
        others = sum(by_name.values(), np.zeros(group.size))
        blocks = np.reshape([variances(b, group.size) for b in group.blocks], (-1, group.size))
        if group.response is None or group.response.is_normal:
            ends = Sides(group.values, group.values)
            return cls(group, True, ends, Sides(reported, reported), others, remainder, blocks)
        return cls(group, False, *_of_response(group.response), others, remainder, blocks)

    def predicted(self, state: State) -> Array:
        """Return the predictions (points, n), at the observations' level where that is free."""
        mean, levels = self.group.prediction(state.weights), self.group.levels
        if levels is None:
            return mean
        offsets = (self.group.values - mean) @ levels / levels.sum(axis=0)
        return np.asarray(mean + offsets @ levels.T)

    def misses(self, state: State) -> Array:
        """Return each prediction's excess over its target, in standard deviations."""
        predicted = self.predicted(state)
        excess = predicted - predicted.clip(*self.ends)
        reported = self.reported.below if self.normal else np.where(excess < 0, *self.reported)
        variance = reported + self.others + self.remainder + state.variances @ self.blocks
        return np.asarray(excess / np.sqrt(variance))

    def interval(self, cutoff: float) -> Array:
        """Return the least and the greatest values (2, n) that a perfect emulator could keep."""
        reach = cutoff * np.sqrt(np.array(self.reported) + self.others)
        return np.array([self.ends.below - reach[0], self.ends.above + reach[1]])


def _of_response(response: Response) -> tuple[Sides, Sides]:
    """Return the ends and the variances, on the latent scale, of bounds or of another family."""
    family = response.family
    errors = family.errors if isinstance(family, Censored) else family
    centre, reach = _interval(errors, response.observed, response.scale)
    ends = np.array([centre, centre])
    if isinstance(family, Censored):
        ends = np.where(np.isnan(family.lower), ends, [family.lower, family.upper])
    far = ends + reach

    if link := response.link:
        low, high = link.bounds
        is_open = np.array([far[0] <= low, far[1] >= high])  # No prediction can pass such an end.
        inside = link.inverse(response.linearised().values)
        ends, far = (link.forward(np.where((x > low) & (x < high), x, inside)) for x in (ends, far))
        far = np.where(is_open, [[-np.inf], [np.inf]], far)
    bounded = np.isfinite(far)
    sd = np.where(bounded, far - np.where(bounded, ends, 0), 1) / SIGMAS
    return Sides(*np.where(bounded, ends, far)), Sides(*np.maximum(sd**2, 1e-200))


def _interval(family: Family, observed: Array, scale: Array) -> tuple[Array, Array]:
    """Return the true value that each observation suggests, and the steps (2, n) to its limits.

    Each limit is the farther of two. The likelihood ratio's is right for a count of zero, and
    the quantile under a flat prior is right for heavy tails.
    """
    centre, width = family.estimate(observed, scale)
    logs = family.logpdf(observed, centre + GRID[:, None] * width, scale)
    falls = np.sqrt(2 * (logs.max(0) - logs))
    mass = special.softmax(logs + np.log(np.gradient(GRID))[:, None], axis=0)
    tails = np.minimum(mass.cumsum(0), mass[::-1].cumsum(0)[::-1]) - mass / 2
    scores = np.minimum(falls, -special.ndtri(tails.clip(1e-300, 0.5)))

    reach = np.empty((2, len(centre)))
    for side, outward in enumerate((slice(None, None, -1), slice(None))):
        steps, half = GRID[outward][len(GRID) // 2 :], scores[outward][len(GRID) // 2 :]
        for column, rising in enumerate(np.maximum.accumulate(half, axis=0).T):
            reach[side, column] = np.interp(SIGMAS, rising, steps, right=steps[-1] * np.inf)
    return centre, reach * width
