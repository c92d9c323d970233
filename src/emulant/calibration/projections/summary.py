"""Moments, quantiles and exceedance probabilities of draws, with their Monte Carlo errors."""

import numpy as np

from emulant.arrays import Array

BATCHES = 40  # Consecutive draws are correlated, so errors come from the means of batches.


def summarise(values: Array, levels: Array, limits: Array, distinct: int) -> dict[str, Array]:
    """Summarise each row of draws, which rest on `distinct` draws of the parameters.

    A quantile's error is that of the share of draws below it, divided by the density there. No
    share is known better than to one distinct draw, even a share that was never seen.
    """
    ordered, count = np.sort(values, axis=1), values.shape[1]

    def quantile(level: Array) -> Array:
        ranks = (level * count).astype(int).clip(0, count - 1)
        return np.asarray(ordered[np.arange(len(values)), ranks])

    levels = levels[:, None]
    mean, mean_error = _batch_means(values)
    share_error = np.maximum(_batch_means(values <= quantile(levels)[..., None])[1], 1 / distinct)
    exceedance, exceedance_error = _batch_means(values > limits[:, None, None])
    quantile_range = quantile(levels + 2 * share_error) - quantile(levels - 2 * share_error)
    return {
        "mean": mean,
        "mean_mcse": mean_error,
        "sd": values.std(1),
        "quantiles": quantile(levels),
        "quantiles_mcse": quantile_range / 4,
        "exceedance": exceedance,
        "exceedance_mcse": np.maximum(exceedance_error, 1 / distinct),
    }


def _batch_means(draws: Array) -> tuple[Array, Array]:
    """Return the mean over the last axis, and its standard error."""
    means = draws.reshape(*draws.shape[:-1], BATCHES, draws.shape[-1] // BATCHES).mean(-1)
    return means.mean(-1), means.std(-1, ddof=1) / np.sqrt(BATCHES)
