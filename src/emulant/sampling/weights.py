"""Importance weights, mostly given as their logarithms."""

import math

import numpy as np

from emulant.arrays import Array


def resample(log_weights: Array, rng: np.random.Generator) -> Array:
    """Systematic resampling, which keeps the copies of a point next to one another."""
    edges, n = np.exp(log_weights - log_weights.max()).cumsum(), len(log_weights)
    return np.asarray(edges[:-1].searchsorted((np.arange(n) + rng.random()) / n * edges[-1]))


def effective(log_weights: Array) -> float:
    """Return the number of equally weighted points that the weighted ones are worth."""
    return float(effective_size(np.exp(log_weights - log_weights.max())))


def effective_size(weights: Array) -> Array:
    """Return Kish's effective sample size for each row of plain weights."""
    return np.asarray(weights.sum(-1) ** 2 / (np.vecdot(weights, weights) + 1e-300))


def steepest(logs: Array, kept: float, most: float = 1.0, base: Array | float = 0.0) -> float:
    """Return the power, up to `most`, at which `base + power * logs` is worth `kept` points."""
    if effective(base + most * logs) > kept:
        return most
    low, high = -200.0, math.log(most)
    for _ in range(14):
        middle = (low + high) / 2
        safe = effective(base + math.exp(middle) * logs) > kept
        low, high = (middle, high) if safe else (low, middle)
    return math.exp(low)
