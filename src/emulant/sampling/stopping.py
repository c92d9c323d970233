"""The fixed-width rule: stop when every estimate's confidence interval is narrow enough."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from emulant.arrays import Array
from emulant.errors import InputError
from emulant.sampling.estimates import Estimate, mean, quantiles, split_rhat

RHAT_LIMIT = 1.007  # A margin below the customary 1.01, which the rank version must also meet.
THIN_TAIL = 0.5  # A tail is thin below this share of a normal's density at the same probability.


@dataclass(frozen=True)
class Marginal:
    """The estimates for one quantity. `lower` and `upper` are the ends of its central interval."""

    mean: Estimate
    lower: Estimate
    median: Estimate
    upper: Estimate
    sd: float
    rhat: float
    tails: tuple[Estimate, Estimate]  # The shares of the draws beyond the two ends.

    @classmethod
    def of(cls, draws: Array, probability: float) -> "Marginal":
        """Summarise draws over (chain, draw)."""
        draws = np.ascontiguousarray(draws)
        tail = (1 - probability) / 2
        lower, median, upper = quantiles(draws, [tail, 0.5, 1 - tail])
        sd, tails = float(draws.std()), (mean(draws <= lower.value), mean(draws >= upper.value))
        return cls(mean(draws), lower, median, upper, sd, split_rhat(draws), tails)

    @property
    def ess(self) -> float:
        """The number of independent draws that would give the mean the same error."""
        return (self.sd / self.mean.error) ** 2 if self.mean.error else math.nan


@dataclass(frozen=True)
class Stopping:
    """When sampling ends: at a precision, or else at a budget.

    Parameters
    ----------
    precision
        The largest half width of the 95% confidence interval of each mean and interval end. If
        `relative`, an end in a thin tail passes once the probability beyond it is precise.
    relative
        Whether `precision` is in standard deviations of the quantity, or else in its own units.
    probability
        The probability inside the reported central interval.
    max_draws
        The budget of draws over all chains, counted before thinning and with discarded rounds.
    max_seconds
        The budget of time. A run that it ends cannot be repeated exactly.

    References
    ----------
    Flegal, Haran and Jones (2008), Markov chain Monte Carlo: can we trust the third significant
    figure?, Statistical Science 23, 250-260.

    Examples
    --------
    >>> Stopping(precision=0.05, max_seconds=60).probability
    0.95
    """

    precision: float = 0.1
    relative: bool = True
    probability: float = 0.95
    max_draws: int = 10_000_000
    max_seconds: float = math.inf

    def __post_init__(self) -> None:
        for name in ("precision", "max_draws", "max_seconds"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} is {getattr(self, name)}. Give a positive number.")
        if not 0 < self.probability < 1:
            raise InputError(f"probability is {self.probability}, not in (0, 1). Use 0.95 for 95%.")

    def factor(self, estimate: Estimate, sd: float) -> float:
        """Return the draws that `estimate` needs, as a multiple of those it has."""
        allowed = self.precision * (sd if self.relative else 1)
        return (estimate.half_width() / allowed) ** 2 if estimate.error >= 0 else math.inf

    def shortfalls(self, marginals: list[Marginal], nuisance: Collection[int] = ()) -> Array:
        """Return that multiple for each quantity's chains. At 1 or less, they may stop.

        The chains must also agree. The interval ends of the `nuisance` quantities do not count.
        """
        factors = []
        for i, marginal in enumerate(marginals):
            ends = [] if i in nuisance else self._ends(marginal)
            widest = max([self.factor(marginal.mean, marginal.sd), *ends])
            disagreement = (marginal.rhat**2 - 1) / (RHAT_LIMIT**2 - 1)
            factors.append(math.inf if math.isnan(disagreement) else max(widest, disagreement))
        return np.array(factors)

    def _ends(self, marginal: Marginal) -> list[float]:
        """Return the multiple for each end. In a thin tail, its probability counts instead.

        There the end moves far for a small change of probability, and no affordable run pins it.
        """
        density = THIN_TAIL * NormalDist().pdf(NormalDist().inv_cdf((1 + self.probability) / 2))
        by_value = [self.factor(end, marginal.sd) for end in (marginal.lower, marginal.upper)]
        by_probability = [self.factor(tail, density) for tail in marginal.tails]
        return list(map(min, by_value, by_probability)) if self.relative else by_value
