"""Group a density's optima into modes, and describe each by a Laplace approximation."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.sampling.climbing import gradient
from emulant.sampling.mixture import MOST_COMPONENTS, Mixture
from emulant.sampling.searching import GIVEN, Optima
from emulant.sampling.target import Target

NEGLIGIBLE = 10.0  # A mode is dropped if its log mass is this far below the largest.
EQUAL_SHARE = 0.25  # Of the weight. Laplace's masses can be wrong, so every mode gets some points.
SAME_HEIGHT = 1.0  # A climb that promises this much more than a mode may be bound for another.
HESSIAN_STEP = 1e-4
OUTLIER = 6  # In median absolute deviations of the log of (predicted fall / actual fall).
LEAST_RATIO = 0.02  # Added to that, since an exact normal leaves only rounding errors.
RUNGS = 2.8 * 2.0 ** np.arange(8)  # In sd. At the first, a normal's log density has fallen by 4.


@dataclass(frozen=True)
class Modes:
    """A `mixture` with a component at each mode that may hold a notable share of the density.

    A mode is `confirmed` if two independent searches reached it, or a start that was given.
    """

    mixture: Mixture
    heights: Array
    confirmed: Array
    n_nuisance: int

    @classmethod
    def of(cls, target: Target, optima: Optima) -> "Modes":
        """Group the optima into modes, from the highest down."""
        n_nuisance, n_free = len(target.nuisance), int(target.free.sum())
        margin = NEGLIGIBLE + 2 * n_nuisance  # Random search leaves the nuisances unsettled.
        left = np.argsort(-optima.height)[: np.isfinite(optima.height).sum()]
        found: list[tuple[float, Array, Array, float, bool]] = []
        while left.size and len(found) < MOST_COMPONENTS:
            centre, height = optima.z[left[0]], optima.height[left[0]]
            factor = _laplace(target, centre, height)
            offsets = (optima.z[left] - centre)[:, n_nuisance:]
            white = np.linalg.solve(factor[n_nuisance:, n_nuisance:], offsets.T)
            same = (white**2).sum(0) <= n_free + 1  # As near as a typical draw.
            searches = set(optima.search[left[same]])
            log_mass = height + np.log(np.diag(factor)).sum()
            is_confirmed = len(searches) > 1 or GIVEN in searches
            found.append((log_mass, centre, factor, height, is_confirmed))
            left = left[~same]
            if target.bounded_width:  # No mode is wider than the prior, which bounds its mass.
                left = left[optima.height[left] > max(mode[0] for mode in found) - margin]
        log_masses, centres, factors, heights, confirmed = map(np.array, zip(*found, strict=True))
        kept = log_masses >= log_masses.max() - margin
        weights = (1 - EQUAL_SHARE) * special.softmax(log_masses[kept]) + EQUAL_SHARE / kept.sum()
        dof = np.full(kept.sum(), target.p + 2.0)
        mixture = Mixture(weights, centres[kept], factors[kept], dof)
        return cls(mixture, heights[kept], confirmed[kept], n_nuisance)

    def arrived(self, z: Array, promised: Array) -> Array:
        """Mark the climbs that are well within a mode, and promise to end at about its height."""
        white = self.mixture.whiten(z)[:, self.n_nuisance :]
        within = (white**2).sum(1) <= white.shape[1] / 2
        return np.asarray(np.any(within & (promised < self.heights[:, None] + SAME_HEIGHT), axis=0))

    def holds(self, z: Array, stretch: float = 1.0) -> Array:
        """Mark (mode, point) where a point is in the mode's 99% ellipsoid, times `stretch`."""
        white = self.mixture.whiten(z)[:, self.n_nuisance :]
        limit = special.chdtri(max(white.shape[1], 1), 0.01) * stretch**2
        return np.asarray((white**2).sum(1) <= limit)

    def surprising(self, target: Target, points: Optima) -> Array:
        """Mark the points that are far higher than the confirmed modes' Laplace forms predict.

        Where the likelihood is near normal, even one point in a small basin stands out. Where it is
        not, all the predictions are poor, and no point does.
        """
        if not (self.confirmed.any() and target.free.any()):
            return np.zeros(len(points.z), bool)

        def values(z: Array) -> Array:  # The likelihood is more nearly normal in these than in z.
            return np.delete(target.values(z), list(target.nuisance), axis=-1)

        centres, free = self.mixture.means[self.confirmed], slice(self.n_nuisance, None)
        slopes = (values(centres + HESSIAN_STEP) - values(centres)) / HESSIAN_STEP
        offsets = (values(points.z) - values(centres)[:, None]) / slopes[:, None]
        white = offsets @ self.mixture.inverses[self.confirmed, free, free].mT
        tops = target.log_density(centres) - target.offset(centres)
        predicted = (tops[:, None] - 0.5 * np.vecdot(white, white)).max(0)
        actual, ceiling = points.height - target.offset(points.z), tops.max() + 1
        ratio = np.nan_to_num(np.log((ceiling - predicted) / np.maximum(ceiling - actual, 1)))
        typical = np.median(ratio)
        return np.asarray(ratio > typical + OUTLIER * np.median(abs(ratio - typical)) + LEAST_RATIO)


def _laplace(target: Target, centre: Array, height: float) -> Array:
    """Return the Cholesky factor of a normal approximation at an optimum.

    Its precision is minus the Hessian, plus the gradient's outer product, which sets the width at
    an edge of the support. It is then widened along any principal axis on which the density falls
    more slowly than that, as at a kink. The nuisances keep the spread of their prior.
    """
    axes, factor = np.eye(target.p)[target.free], np.eye(target.p)
    if not len(axes):
        return factor
    slopes = gradient(target, centre + HESSIAN_STEP * np.vstack([0 * centre, axes, -axes]))
    here, (ahead, behind) = np.nan_to_num(slopes[0]), np.split(slopes[1:], 2)
    sides = np.array([here - ahead, behind - here]) / HESSIAN_STEP
    hessian = np.nansum(sides, 0) / np.maximum(np.isfinite(sides).sum(0), 1)
    curvatures, vectors = np.linalg.eigh((hessian + hessian.T) / 2 + np.outer(here, here))
    principal = vectors.T / np.sqrt(np.maximum(curvatures, 1))[:, None]

    steps = np.multiply.outer(np.outer([1, -1], RUNGS), principal @ axes)
    heights = target.log_density(centre + steps.reshape(-1, target.p)).reshape(steps.shape[:3])
    still_high = np.logical_and.accumulate(heights > height - 2, axis=1)
    principal *= 2.0 ** still_high.sum(1).max(0)[:, None]
    upper = np.linalg.qr(principal).R  # Squaring it first would lose a thin direction.
    factor[-len(axes) :, -len(axes) :] = upper.T * np.sign(np.diag(upper))
    return factor
