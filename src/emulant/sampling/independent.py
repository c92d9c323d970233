"""Expectations and probabilities from independent draws."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array, Seed
from emulant.errors import InputError, warn
from emulant.sampling.estimates import Estimate
from emulant.sampling.stopping import Stopping

FIRST_BATCH, LARGEST_BATCH = 1_000, 1_000_000


@dataclass(frozen=True)
class Expectation(Estimate):
    """An estimate from independent `draws`, and whether it `converged` to the precision."""

    draws: int = 0
    converged: bool = False
    warnings: str = ""


def expectation(
    simulate: Callable[[np.random.Generator, int], Array],
    *,
    stopping: Stopping | None = None,
    rng: Seed = None,
) -> Expectation:
    """Average independent draws of one quantity until their mean is precise enough.

    Parameters
    ----------
    simulate
        `simulate(rng, n)` returns n independent values. True and false give a probability.
    stopping
        The precision and budget. Sampling also goes on until there are 25 times as many draws as
        the squared skewness, so a rare event is seen about 25 times before its error is trusted.
    rng
        A seed or a generator.

    Returns
    -------
    Expectation
        The mean's `value` and `error`, the number of `draws`, and whether it `converged`.

    Examples
    --------
    >>> round(expectation(lambda rng, n: rng.random(n) < 0.3, rng=0).value, 1)
    0.3
    """
    stopping, generator = stopping or Stopping(precision=0.01), np.random.default_rng(rng)
    deadline, budget = time.monotonic() + stopping.max_seconds, int(stopping.max_draws)
    values, goal = np.empty(0), max(min(FIRST_BATCH, budget), 2)
    while True:
        values = np.concatenate([values, _draw(simulate, generator, goal - len(values))])
        n, centre, sd = len(values), float(values.mean()), float(values.std(ddof=1))
        estimate, needed = Estimate(centre, math.nan), math.inf
        if np.ptp(values):
            estimate = Estimate(centre, sd / math.sqrt(n), n - 1)
            skewness = np.mean(((values - centre) / sd) ** 3)
            needed = max(n * stopping.factor(estimate, sd), 25 * skewness**2)
        if needed <= n or n >= budget or time.monotonic() > deadline:
            break
        goal = math.ceil(min(1.05 * needed, 4 * n, n + LARGEST_BATCH, budget))
    warning = f"The precision was not reached in {n:,} draws. Raise max_draws or max_seconds."
    warnings = warn([warning] if needed > n else [])
    return Expectation(centre, estimate.error, n - 1, n, bool(needed <= n), warnings)


def _draw(
    simulate: Callable[[np.random.Generator, int], Array], rng: np.random.Generator, n: int
) -> Array:
    values = np.asarray(simulate(rng, n), float)
    if values.shape != (n,) or not np.isfinite(values).all():
        raise InputError(
            f"simulate(rng, {n}) returned shape {values.shape}, with "
            f"{np.sum(~np.isfinite(values))} values not finite. Return {n} finite numbers."
        )
    return values
