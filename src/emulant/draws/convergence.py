"""Warnings about a run: why it did not converge, and which estimates not to trust."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from scipy import special

from emulant.sampling import Stopping
from emulant.sampling.chains import LEAST_DRAWS, Chains
from emulant.sampling.stopping import Marginal
from emulant.sampling.target import Target


def sampling_warnings(
    chains: Chains, target: Target, stopping: Stopping, names: Sequence[Any]
) -> list[str]:
    worst, length = int(chains.shortfalls.argmax()), chains.draws.shape[1]
    name, factor, rhat = names[worst], chains.shortfalls[worst], chains.marginals[worst].rhat
    remedy = "Raise max_draws or max_seconds"
    if chains.unconfirmed:
        cause = (
            f"only one of the independent searches found the modes that hold "
            f"{chains.unconfirmed:.0%} of the probability, so others may be missing. Narrow the "
            "priors or the spread, or give a start in each mode"
        )
    elif length < LEAST_DRAWS:
        cause = f"the budget allowed only {length} draws a chain, too few to trust. {remedy}"
    elif math.isinf(factor):
        cause = f"a chain does not move in parameter {name}. Check the density and any proposal"
    elif rhat > 1.1:
        cause = (
            f"the chains disagree on parameter {name} (R-hat {rhat:.2f}) and may be in different "
            f"modes. {remedy}, and leave out any proposal of your own"
        )
    else:
        cause = f"parameter {name} needs about {factor:.1f} times the draws. {remedy}"
    warnings = [] if chains.converged else [f"Sampling did not converge: {cause}."]
    for i, (name, marginal) in enumerate(zip(names, chains.marginals, strict=True)):
        if chains.converged and i not in target.nuisance:
            warnings += _tail_warnings(name, marginal, stopping)
    if (tally := target.tally).undefined:
        warnings.append(
            f"The log density was NaN at {tally.undefined:,} of {tally.evaluations:,} points, "
            "which were given zero density. If that is meant, return -inf there."
        )
    return warnings


def _tail_warnings(name: Any, marginal: Marginal, stopping: Stopping) -> Iterator[str]:
    normal = 2 * special.ndtri(0.5 + stopping.probability / 2) * marginal.sd
    if 0 < 4 * (marginal.upper.value - marginal.lower.value) < normal:
        yield (
            f"A few extreme draws set the mean and sd of parameter {name}, if they exist. "
            "Use its median and interval, with an absolute precision."
        )
    if max(stopping.factor(end, marginal.sd) for end in (marginal.lower, marginal.upper)) > 25:
        yield (
            f"An end of the interval of parameter {name} falls where there is hardly any "
            "probability, so its place is uncertain. Report probabilities, or another interval."
        )
