"""Find all the parts of a density, and return a population in which each has its weight.

Tempering from the prior favours broad basins, and can lose a narrow mode that holds most of the
probability. Optimisers have no such leaning, but they see only the peaks. So the optima come first,
and tempering from the prior is a second opinion wherever they leave room for doubt.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.sampling.mixture import Mixture
from emulant.sampling.modes import Modes
from emulant.sampling.searching import Optima, search, trial_points
from emulant.sampling.target import Target
from emulant.sampling.tempering import Population, Proceed, temper

MOST_SEARCHES = 16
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
    numbers, starts = range(2), target.starts
    optima = Optima(starts[:0], np.empty(0), np.empty(0, int))
    broad: Population | None = None
    while True:
        trials = trial_points(target, numbers, rng)
        optima = optima.joined(search(target, trials, starts, rng))
        modes = Modes.of(target, optima)
        if (surprising := modes.surprising(target, trials)).any():
            optima = optima.joined(search(target, trials.rows(surprising), starts[:0], rng))
            modes = Modes.of(target, optima)
        base = modes.mixture.blended(target.base, BASE_SHARE)
        local = temper(target, base, modes.mixture, proceed, rng)
        strayed = 1 - modes.holds(local.z, STRETCH).any(0).mean()
        far_from_normal = strayed > NOTABLE and local.stages > EASY_STAGES
        if broad is None and (far_from_normal or _unconfirmed(modes, local, None)):
            broad = temper(target, target.base, None, proceed, rng)
        unconfirmed = _unconfirmed(modes, local, broad)
        if not unconfirmed or numbers.stop >= MOST_SEARCHES or not proceed("tempering", 1.0):
            break
        numbers, starts = range(numbers.stop, 2 * numbers.stop), starts[:0]
    population = local if broad is None else _pooled(local, broad)
    return Exploration(population, modes.mixture, unconfirmed)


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
