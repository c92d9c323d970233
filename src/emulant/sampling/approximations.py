"""Check a cheap approximation before the search and the training rely on it."""

import numpy as np

from emulant.arrays import evenly
from emulant.sampling.target import Target
from emulant.sampling.tempering import Population
from emulant.sampling.weights import effective

COMPARISONS = 512  # Draws of the base at which an approximation is checked.
HIDDEN = 3.0  # An approximation hides a point where its log density is this much too low.
NEGLIGIBLE_SHARE = 0.002


def is_close(
    target: Target, approximation: Target, population: Population, rng: np.random.Generator
) -> bool:
    """Return whether the approximation is like the target, and hides no part of it.

    It is compared at its own draws, at the starts, and at draws of the base.
    """
    z, log_density = evenly(population.z), evenly(population.log_density)
    kept = effective(target.log_density(z) - log_density) / len(z)
    n_starts, base = len(target.starts), target.base
    anywhere = np.concatenate([target.starts, base.draw(COMPARISONS, rng)])
    exact = target.log_density(anywhere)
    hidden = np.where(exact > approximation.log_density(anywhere) + HIDDEN, exact, -np.inf)
    hides_a_start = np.any(hidden[:n_starts] > log_density.min())
    lost = np.logaddexp.reduce((hidden - base.logpdf(anywhere))[n_starts:])
    lost_share = np.exp(lost - population.log_evidence) / COMPARISONS
    return bool(kept > 0.5 and lost_share < NEGLIGIBLE_SHARE and not hides_a_start)
