"""Independent multi-start searches for the optima of a density."""

from typing import NamedTuple

import numpy as np

from emulant.arrays import Array, evenly
from emulant.sampling.climbing import Arrived, climb
from emulant.sampling.target import Target
from emulant.sampling.tempering import Proceed

GIVEN = -1  # In place of a search's number, for a start that the caller gave.
# The points that a search draws. Each costs about a hundredth of a climb.
TRIALS_PER_PARAMETER, FEWEST_TRIALS, MOST_TRIALS = 320, 1024, 2560
CLUSTERED = 512  # Starts are chosen among this many, since that takes the distance of every pair.
CLIMBS_PER_PARAMETER, FEWEST_CLIMBS, MOST_CLIMBS = 4, 12, 40
MOST_DIFFERENCES = 400  # Evaluations for one step's gradients, where none is given.
NEIGHBOUR = 5  # The distance to this neighbour is a point's local unit of length.


class Optima(NamedTuple):
    """Points (n, p), the log densities there, and the `search` that each belongs to."""

    z: Array
    height: Array
    search: Array

    def joined(self, other: "Optima") -> "Optima":
        return Optima(*map(np.concatenate, zip(self, other, strict=True)))

    def rows(self, chosen: Array) -> "Optima":
        return Optima(*(part[chosen] for part in self))


def trial_points(target: Target, numbers: range, rng: np.random.Generator) -> Optima:
    """Draw points from the base, for an independent search of each number."""
    count = int(np.clip(TRIALS_PER_PARAMETER * target.free.sum(), FEWEST_TRIALS, MOST_TRIALS))
    z, height, _ = target.populate(target.base, count * len(numbers), rng)
    return Optima(z, height, np.repeat(numbers, count))


def search(
    target: Target,
    trials: Optima,
    proceed: Proceed,
    rng: np.random.Generator,
    arrived: Arrived | None = None,
) -> Optima:
    """Climb from the trials that seem to have a basin to themselves."""
    count, chosen = _climbs(target), trials.rows(np.empty(0, int))
    ranked = trials.rows(np.argsort(-trials.height))
    for number in np.unique(ranked.search):
        own = ranked.rows(evenly(np.flatnonzero(ranked.search == number), CLUSTERED))
        chosen = chosen.joined(own.rows(_isolated(own.z[:, target.free], count)))
    return Optima(*climb(target, chosen.z, proceed, rng, arrived), chosen.search)


def from_starts(target: Target, proceed: Proceed, rng: np.random.Generator) -> Optima:
    """Climb from the starts that the caller gave."""
    return Optima(*climb(target, target.starts, proceed, rng), np.full(len(target.starts), GIVEN))


def _climbs(target: Target) -> int:
    """Return the climbs in one search: more in more dimensions, until differences cost too much."""
    n_free = max(int(target.free.sum()), 1)
    most = MOST_CLIMBS if target.gradient else min(MOST_CLIMBS, MOST_DIFFERENCES // n_free)
    return max(min(CLIMBS_PER_PARAMETER * n_free, most), FEWEST_CLIMBS)


def _isolated(ranked: Array, count: int) -> Array:
    """Return the rows of the highest few points, and of those farthest from any higher point.

    This is nearest-better clustering. The points come in order of height, the highest first.
    """
    n = len(ranked)
    if n <= max(count, NEIGHBOUR):
        return np.arange(min(n, count))
    squares = np.vecdot(ranked, ranked)
    distances = squares[:, None] + squares - 2 * ranked @ ranked.T
    to_higher = distances.min(1, where=np.tri(n, k=-1, dtype=bool), initial=np.inf)
    isolation = to_higher / (np.partition(distances, NEIGHBOUR, axis=1)[:, NEIGHBOUR] + 1e-300)
    isolation[: count // 4] = np.inf
    return np.argsort(-isolation, kind="stable")[:count]
