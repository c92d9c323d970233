"""Turn draws under one prior into draws under another, by importance resampling."""

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from emulant.calibration.problem import Problem

MEAN_SQUARE = 2.0  # Of the weights, whose mean is one. Below it, half the effective draws remain.
LARGEST = 20.0  # The largest weight anywhere that the new prior reaches.
PROBES = 10_000  # The draws from the new prior at which that is checked.


def reweighted(
    old: Problem, result: xr.DataTree, new: Problem, rng: np.random.Generator
) -> xr.DataTree | None:
    """Resample a result for other priors, or return None if the weights are not reliable.

    They must be even among the draws, and bounded wherever the new priors reach: the draws cannot
    show a mode that the old priors hid.
    """
    if old.names != new.names or not result.attrs["converged"]:
        return None
    before, after = old.parameters, new.parameters
    pairs = zip(before.priors.values(), after.priors.values(), strict=True)
    if not all(a.support[0] <= b.support[0] and b.support[1] <= a.support[1] for a, b in pairs):
        return None

    x, anywhere = before.points(result), after.joint.sample(PROBES, rng)
    with np.errstate(invalid="ignore"):
        log_ratios = after.log_prior(x) - before.log_prior(x)
        largest = np.nanmax(after.log_prior(anywhere) - before.log_prior(anywhere))
        log_bayes_factor = logsumexp(log_ratios) - np.log(len(x))
        weights = np.exp(log_ratios - log_bayes_factor)
    if not (np.mean(weights**2) < MEAN_SQUARE and largest - log_bayes_factor < np.log(LARGEST)):
        return None

    # Systematic resampling keeps the draws' order, so batch means still measure their error.
    rows = np.searchsorted(np.cumsum(weights), np.arange(len(x)) + 0.5).clip(0, len(x) - 1)
    result, draws = result.copy(), result["posterior"].to_dataset()
    result["posterior"] = draws.map(lambda v: v.copy(data=v.values.ravel()[rows].reshape(v.shape)))
    for key in ("log_evidence", "log_normalising_constant"):
        result.attrs[key] += log_bayes_factor
    result.attrs["method"] = "reweighted"
    return result
