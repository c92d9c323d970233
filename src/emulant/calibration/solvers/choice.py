"""Each group's solvers, from the fastest to the exact one.

There is one rule. The posterior is sampled with each group's first solver. If a solver's error at
the draws is too large, its group takes the next one, which is prepared at those draws.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from emulant.calibration.solvers.nodes import Forecast
from emulant.calibration.solvers.projected import Projected, projected
from emulant.calibration.solvers.quadrature import KEPT, indexed, summed

TOLERANCE = 0.3  # The largest standard deviation of a solver's error in the log likelihood.
LINEARISED = 0.15  # And of the error of sites alone, which lies more in the tails.
MANY_VALUES = 256  # Beyond this, sites that were fitted at the draws are tried alone too.
MOST_INDEXED = 4  # With more groups that have sampled terms, their nodes are summed over.
MOVED, MOVED_AT_MOST = 64, 200  # Moved statistics that are tabulated quickly, and at all.

Preparation: TypeAlias = Callable[[Forecast], Projected]
"""Makes a solver, given what the surrogates give at some draws."""


def solvers_for(
    exact: Projected, sampled_groups: int, truncated: bool = False
) -> list[Preparation]:
    """Return the ways to solve a group, in a problem that has this many with sampled terms."""
    fast: list[Preparation] = []
    if exact.priors:
        fast = [partial(indexed, exact, most=most) for most in (MOVED, MOVED_AT_MOST)]
        if sampled_groups > MOST_INDEXED and exact.statistics.moved <= KEPT:
            fast = [partial(summed, exact), partial(summed, exact), fast[0]]
    ways = [*fast, lambda forecast: exact]
    if truncated:  # A source's basis may be all that failed, and it is fitted anew at each step.
        ways.insert(0, ways[0])
    if exact.correction:  # A response's sites alone come first. They are fitted anew for the rest.
        alone = solvers_for(projected(exact.statistics), sampled_groups)[0]
        ways = [alone] * (1 + (exact.statistics.matrix.shape[1] > MANY_VALUES)) + ways
    return ways
