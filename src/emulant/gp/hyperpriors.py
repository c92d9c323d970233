"""Priors on the hyperparameters. They shrink towards long ranges, no warp and no tilt."""

from dataclasses import dataclass, replace

import numpy as np

from emulant.arrays import Array
from emulant.gp.grids import gridded
from emulant.gp.hyperparameters import Hyperparameters

TRENDS = ("constant", "linear", "quadratic")

RANGE_SD = 2.5  # Of a log range: wide enough for an input to matter much, or not at all.
SHARED_RANGE_SD = 0.8  # Of one component's log range about that of the leading components.
SHARED_WEIGHT = 0.9  # How far a prior's mean moves towards the leading components' fit.
LEAST_NUGGET = 1e-9  # Any less would be lost in the rounding of the factorisation.


@dataclass(frozen=True)
class Structure:
    """The parts of the covariance that the user has fixed. If `kernel` is None, the runs choose."""

    kernel: str | None = None
    warp: bool = True
    trend: str = "linear"
    tilt: bool = True


@dataclass(frozen=True, eq=False)
class Hyperprior:
    """Independent normal priors on `Hyperparameters.vector()`, cut off at `lower` and `upper`.

    An entry with a standard deviation of zero is held where the search starts.
    """

    mean: Array
    sd: Array
    lower: Array
    upper: Array

    @classmethod
    def default(
        cls, structure: Structure, inputs: Array, warp: Array, relevance: Array
    ) -> "Hyperprior":
        """Centre the warps on `warp`, and let each input tilt in proportion to its `relevance`."""
        d = len(relevance)
        rows = [  # mean, sd, lower, upper
            (np.log(d) / 2, RANGE_SD, -5, 6),  # log range
            (0, 1.0 * structure.warp, -30, 30),  # warp
            (0, 0.5 * structure.tilt, -5, 5),  # tilt
            (-5, 4, np.log(LEAST_NUGGET), 5),  # log nugget
            (-3, 2 * (structure.trend != "constant"), -12, 8),  # log variance of the linear trend
            (-4, 2 * (structure.trend == "quadratic"), -12, 8),  # and of the quadratic
        ]
        prior = cls(*np.repeat(rows, [d, d, d, 1, 1, 1], axis=0).T)
        prior.mean[d : 2 * d] = warp
        prior.sd[d : 2 * d] *= 1 + np.abs(warp) / 2
        prior.sd[2 * d : 3 * d] *= relevance
        for column, values in gridded(inputs):
            # Shorter ranges fit the levels just as well, and say nothing of what lies between.
            if len(values) > 2:
                prior.lower[column] = np.log(1.5 / (len(values) - 1))
                prior.sd[d + column] *= min(1, (len(values) - 2) / 6)
        return prior

    def centred_on(self, hyper: Hyperparameters) -> "Hyperprior":
        """Return priors that borrow the ranges, warps and tilts of a fit to related columns."""
        d, mean, sd = len(hyper.ranges), self.mean.copy(), self.sd.copy()
        mean[: 3 * d] += SHARED_WEIGHT * (hyper.vector() - mean)[: 3 * d]
        sd[:d] = SHARED_RANGE_SD
        return replace(self, mean=mean, sd=sd)

    def with_sd(self, entries: slice, sd: float) -> "Hyperprior":
        """Return the priors with another standard deviation for some entries."""
        changed = self.sd.copy()
        changed[entries] = sd
        return replace(self, sd=changed)

    def with_anova(self, allowed: Array) -> "Hyperprior":
        """Return priors for the ANOVA kernel, whose terms are held where they are not `allowed`.

        They are sparse: an input has no effect of either kind unless the runs show one. The trend
        is held too, since it would give every input an effect.
        """
        d = len(allowed)
        rows = [  # mean, sd, lower, upper
            (-8, 4, -25, 3),  # log weight
            (0, 1, -5, 2),  # log range of the term
            (np.log(4), 1, -2, 4),  # log smoothness
        ]
        added = np.repeat(rows, d, axis=0).T
        added[1] *= np.tile(allowed, 3)
        prior = Hyperprior(*np.hstack([[self.mean, self.sd, self.lower, self.upper], added]))
        prior.mean[:d], prior.sd[:d], prior.upper[:d] = np.log(d) / 2 + 3, 3.5, 9
        prior.sd[3 * d + 1 : 3 * d + 3] = 0
        return prior


def evening_warps(inputs: Array) -> Array:
    """Return the warp that spreads each input evenly, where the runs crowd at one end.

    For a design that is uniform in an input's logarithm, that warp is the logarithm. Warps of up to
    4 are within reach of the search, and are returned as zero.
    """
    warps, probabilities = np.arange(-29.5, 30), np.linspace(0.1, 0.9, 9)
    deciles = np.sort(inputs, axis=0)[np.rint(probabilities * (len(inputs) - 1)).astype(int)]
    warped = np.log1p(np.expm1(warps) * deciles[..., None]) / warps
    best = warps[((warped - probabilities[:, None, None]) ** 2).sum(0).argmin(1)]
    return np.asarray(best * ((np.abs(best) > 4) & np.diff(deciles, axis=0).all(0)))
