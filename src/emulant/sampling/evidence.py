"""The log of a target's integral, which for a posterior is the marginal likelihood."""

import math

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.sampling.estimates import Estimate, mean
from emulant.sampling.mixture import Mixture
from emulant.sampling.moves import Trace


def mean_weight(trace: Trace) -> Estimate:
    """Return the log of the mean weight, which estimates the log of the target's integral."""
    weights = np.exp(trace.tried - trace.tried.max())
    error = weights.std() / weights.mean() / math.sqrt(len(weights))
    return Estimate(float(trace.tried.max() + np.log(weights.mean())), float(error))


def bridged(tried: Array, draws: Trace, mixture: Mixture) -> Estimate:
    """Return the bridge sampling estimate, from the mixture's draws to those of the chains.

    `tried` holds log(target / mixture) at draws of the mixture that the chains have not seen.
    """
    chains = zip(draws.z.swapaxes(0, 1), draws.log_density.T, strict=True)
    held = np.stack([log_density - mixture.logpdf(z) for z, log_density in chains])
    value = float(np.median(held))
    if not np.isfinite(tried).any():
        return Estimate(math.nan, math.nan)
    for _ in range(100):
        there, back = special.expit(tried - value), special.expit(value - held)
        change = math.log(max(there.mean(), 1e-300) / back.mean())
        value += change
        if abs(change) < 1e-5:
            break
    forward = there.std() / max(there.mean(), 1e-300) / math.sqrt(len(there))
    return Estimate(value, math.hypot(forward, mean(back).error / back.mean()))
