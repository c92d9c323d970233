"""Find all the parts of a density, and return a population in which each has its weight.

Tempering from the prior favours broad basins, and can lose a narrow mode that holds most of the
probability. Optimisers have no such leaning, but they see only the peaks. So the optima come first,
and tempering from the prior is a second opinion wherever they may not be the whole story.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.sampling.mixture import Mixture
from emulant.sampling.modes import Modes
from emulant.sampling.searching import Optima, from_starts, search, trial_points
from emulant.sampling.target import Target
from emulant.sampling.tempering import Population, Proceed, temper

FIRST_SEARCHES, MOST_SEARCHES = 2, 16
SEARCH_SHARE = 0.2  # Of the evaluations. Where tempering is costly, more searches add little cost.
BASE_SHARE = 0.1  # Of the first points are drawn from the base, to weigh what has no peak.
NOTABLE = 0.02  # A share of the population that must be accounted for.
EASY_STAGES = 2  # If tempering takes no more, the first points already covered the target.
STRETCH = 1.5  # Points beyond this multiple of every mode's 99% ellipsoid have strayed.


class Exploration(NamedTuple):
    """A `population`, and a mixture at the `modes`.

    `unconfirmed` is the probability of the modes that only one search found. If it is not zero,
    there may well be others that none found.
    """

    population: Population
    modes: Mixture
    unconfirmed: float


def explore(target: Target, proceed: Proceed, rng: np.random.Generator) -> Exploration:
    """Search for modes until independent searches agree, and temper from them to the target."""

    def from_modes(modes: Modes) -> Population:
        base = modes.mixture.blended(target.base, BASE_SHARE)
        return temper(target, base, modes.mixture, proceed, rng)

    began, searches = target.tally.evaluations, _Searches(target, proceed, rng)
    modes = searches.doubled()
    local, broad = from_modes(modes), None
    while True:
        unconfirmed = _unconfirmed(modes, local, broad)
        strayed = 1 - modes.holds(local.z, STRETCH).any(0).mean() > NOTABLE
        near_normal, repeated = local.stages <= EASY_STAGES, searches.count > FIRST_SEARCHES
        if broad is None and ((strayed and not near_normal) or (unconfirmed and repeated)):
            broad = temper(target, target.base, None, proceed, rng)
            continue
        # Far from a normal shape no trial point stands out, so only more climbs find small basins.
        spent = target.tally.evaluations - began
        thorough = (near_normal or repeated) and searches.cost >= SEARCH_SHARE * spent
        exhausted = searches.count >= MOST_SEARCHES or not proceed("tempering", 1.0)
        if exhausted or (thorough and not unconfirmed):
            break
        known, modes = modes, searches.doubled()
        is_known = known.holds(modes.mixture.means).any(0) | modes.holds(local.z).any(1)
        if not is_known.all():
            local = from_modes(modes)
    population = local if broad is None else _pooled(local, broad)
    return Exploration(population, modes.mixture, unconfirmed)


class _Searches:
    """The `count` of independent searches so far, their optima, and their `cost` in evaluations."""

    def __init__(self, target: Target, proceed: Proceed, rng: np.random.Generator) -> None:
        self.target, self.proceed, self.rng = target, proceed, rng
        self.count = self.cost = 0
        self.optima = Optima(np.empty((0, target.p)), np.empty(0), np.empty(0, int))
        self.modes: Modes | None = None
        if len(target.starts):
            self.optima = from_starts(target, proceed, rng)
        if np.isfinite(self.optima.height).any():
            self.modes = Modes.of(target, self.optima)

    def doubled(self) -> Modes:
        """Make the first searches, or as many again. Return the modes that all have found."""
        target, began = self.target, self.target.tally.evaluations
        numbers = range(self.count, max(2 * self.count, FIRST_SEARCHES))
        trials = trial_points(target, numbers, self.rng)
        modes = self._climbed(trials)
        if (surprising := modes.surprising(target, trials)).any():
            modes = self._climbed(trials.rows(surprising))
        self.count = numbers.stop
        self.cost += target.tally.evaluations - began
        return modes

    def _climbed(self, trials: Optima) -> Modes:
        arrived = self.modes.arrived if self.modes else None
        found = search(self.target, trials, self.proceed, self.rng, arrived)
        self.optima = self.optima.joined(found)
        self.modes = Modes.of(self.target, self.optima)
        return self.modes


def _unconfirmed(modes: Modes, local: Population, broad: Population | None) -> float:
    """Return the notable share of `local` in modes that one search found, and `broad` did not."""
    confirmed = modes.confirmed | (False if broad is None else modes.holds(broad.z).any(1))
    held = modes.holds(local.z, STRETCH)
    overlapping = held @ held.T  # Optima along one curved ridge are parts of one mode.
    for _ in confirmed:
        confirmed = confirmed | (overlapping @ confirmed)
    share = float(np.mean(held[~confirmed].any(0) & ~held[confirmed].any(0)))
    return share if share > NOTABLE else 0.0


def _pooled(first: Population, second: Population) -> Population:
    """Return points of both, in proportion to the probability that each population found."""
    size = max(len(first.z), len(second.z))
    share = special.expit(first.log_evidence - second.log_evidence)
    taken = np.diff(np.floor(share * np.arange(size + 1))) > 0  # Evenly interleaved.
    rows = np.arange(size) / size

    def mixed(one: Array, other: Array) -> Array:
        result = other[(rows * len(other)).astype(int)]
        result[taken] = one[(rows[taken] * len(one)).astype(int)]
        return np.asarray(result)

    log_evidence = max(first.log_evidence, second.log_evidence)
    log_density = mixed(first.log_density, second.log_density)
    return Population(mixed(first.z, second.z), log_density, log_evidence, first.stages)
