"""Search a density for its modes, and describe each by a Laplace approximation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.sampling.climbing import climb, gradient
from emulant.sampling.mixture import MOST_COMPONENTS, Mixture
from emulant.sampling.target import Target

GIVEN = -1  # In place of a search's number, for a start that the caller gave.
TRIALS = 512  # Points that a search draws. Each costs about a hundredth of a climb.
NEGLIGIBLE = 10.0  # A mode is dropped if its log mass is this far below the largest.
EQUAL_SHARE = 0.25  # Of the weight. Laplace's masses can be wrong, so every mode gets some points.
HESSIAN_STEP = 1e-4
RUNGS = 2.8 * 2.0 ** np.arange(8)  # In sd. At the first, a normal's log density has fallen by 4.


class Optima(NamedTuple):
    """Where climbs ended (n, p), the log densities there, and which `search` each belongs to."""

    z: Array
    height: Array
    search: Array

    def joined(self, other: "Optima") -> "Optima":
        return Optima(*map(np.concatenate, zip(self, other, strict=True)))


def search(target: Target, numbers: range, starts: Array, rng: np.random.Generator) -> Optima:
    """Climb from the given `starts`, and from those of an independent search for each number.

    A search draws points from the base. It starts from those that lie farthest from any higher
    point, since each is likely to have a basin to itself (nearest-better clustering).
    """
    count = int(np.clip(6 * target.free.sum(), 12, 48))
    chosen, labels = [starts], [np.full(len(starts), GIVEN)]
    for number in numbers:
        z, height, _ = target.populate(target.base, TRIALS, rng)
        ranked = z[np.argsort(-height)]
        free = ranked[:, target.free]
        squares = np.vecdot(free, free)
        distances = squares[:, None] + squares - 2 * free @ free.T
        to_higher = distances.min(1, where=np.tri(len(z), k=-1, dtype=bool), initial=np.inf)
        highest = np.arange(len(z)) < count // 4
        isolation = np.where(highest, np.inf, to_higher / _crowding(distances))
        chosen.append(ranked[np.argsort(-isolation, kind="stable")[:count]])
        labels.append(np.full(count, number))
    return Optima(*climb(target, np.concatenate(chosen), rng), np.concatenate(labels))


def _crowding(distances: Array) -> Array:
    """Return each point's squared distance to its fifth neighbour: the local unit of length."""
    return np.asarray(np.partition(distances, 5, axis=1)[:, 5] + 1e-300)


@dataclass(frozen=True)
class Modes:
    """A `mixture` with a component at each mode that may hold a notable share of the density.

    A mode is `confirmed` if two independent searches reached it, or a start that was given.
    """

    mixture: Mixture
    confirmed: Array
    n_nuisance: int

    @classmethod
    def of(cls, target: Target, optima: Optima) -> "Modes":
        """Group the optima into modes, from the highest down."""
        n_nuisance, n_free = len(target.nuisance), int(target.free.sum())
        margin = NEGLIGIBLE + 2 * n_nuisance  # Random search leaves the nuisances unsettled.
        left = np.argsort(-optima.height)[: np.isfinite(optima.height).sum()]
        found: list[tuple[float, Array, Array, bool]] = []
        while left.size and len(found) < MOST_COMPONENTS:
            centre, height = optima.z[left[0]], optima.height[left[0]]
            factor = _laplace(target, centre, height)
            offsets = (optima.z[left] - centre)[:, n_nuisance:]
            white = np.linalg.solve(factor[n_nuisance:, n_nuisance:], offsets.T)
            same = (white**2).sum(0) <= n_free + 1  # As near as a typical draw.
            searches = set(optima.search[left[same]])
            log_mass = height + np.log(np.diag(factor)).sum()
            found.append((log_mass, centre, factor, len(searches) > 1 or GIVEN in searches))
            left = left[~same]
            if target.bounded_width:  # No mode is wider than the prior, which bounds its mass.
                left = left[optima.height[left] > max(mode[0] for mode in found) - margin]
        log_masses, centres, factors, confirmed = map(np.array, zip(*found, strict=True))
        kept = log_masses >= log_masses.max() - margin
        weights = (1 - EQUAL_SHARE) * special.softmax(log_masses[kept]) + EQUAL_SHARE / kept.sum()
        dof = np.full(kept.sum(), target.p + 2.0)
        return cls(Mixture(weights, centres[kept], factors[kept], dof), confirmed[kept], n_nuisance)

    def holds(self, z: Array, stretch: float = 1.0) -> Array:
        """Mark (mode, point) where a point is in the mode's 99% ellipsoid, times `stretch`."""
        white = self.mixture.whiten(z)[:, self.n_nuisance :]
        limit = special.chdtri(max(white.shape[1], 1), 0.01) * stretch**2
        return np.asarray((white**2).sum(1) <= limit)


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
