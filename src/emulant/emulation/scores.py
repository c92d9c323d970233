"""Scores of a normal prediction against what happened."""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.special import erf, ndtri

from emulant.arrays import Array
from emulant.emulation.decomposition.principal import centre
from emulant.emulation.decomposition.runs import Runs
from emulant.emulation.transforms import Transform
from emulant.parallel import one_thread

SCORES = ("rmse", "crps", "coverage")


def crps(error: Array, sd: Array) -> Array:
    """Return the continuous ranked probability score, in the error's units. Lower is better."""
    z = error / np.maximum(sd, 1e-100) / np.sqrt(2)
    return np.asarray(error * erf(z) + sd * (np.sqrt(2) * np.exp(-z * z) - 1) / np.sqrt(np.pi))


def score(
    values: Array, mean: Array, sd: Array, transform: Transform | None
) -> tuple[tuple[Array, Array, Array], Array, Array]:
    """Return the terms of `SCORES`, the predicted mean, and the standardised error.

    `mean` and `sd` are on the transformed scale, and the scores in the output's own units.
    """
    if transform is None:
        error = values - mean
        standardised, ranked = error / np.maximum(sd, 1e-100), crps(error, sd)
    else:
        inside = values.clip(
            np.nextafter(transform.lower, np.inf), np.nextafter(transform.upper, -np.inf)
        )
        standardised = (transform.forward(inside) - mean) / np.maximum(sd, 1e-100)
        ranked = _transformed_crps(values, mean, sd, transform)
        mean = transform.moments(mean, sd)[0]
    return ((values - mean) ** 2, ranked, np.abs(standardised) <= ndtri(0.975)), mean, standardised


def _transformed_crps(values: Array, mean: Array, sd: Array, transform: Transform) -> Array:
    """The CRPS is twice the quantile loss, averaged over the levels."""
    levels, total = (np.arange(64) + 0.5) / 64, np.zeros_like(values)
    for level in levels:
        error = values - transform.inverse(mean + ndtri(level) * sd)
        total += error * (level - (error < 0))
    return np.asarray(2 * total / len(levels))


def baseline_scores(runs: Runs, inputs: Array, scored: Array) -> tuple[float, float]:
    """Return the leave-one-out RMSE and CRPS of a fit that is linear in the inputs."""
    with one_thread():  # SciPy's threads would else spin against NumPy's in what follows.
        basis = orth(np.column_stack([np.ones(len(inputs)), inputs]))
    sums: Any = runs.map(partial(_linear_sums, basis), scored, combine=sum)
    count, squares, ranked = sums
    return (float(np.sqrt(squares / count)), float(ranked / count)) if count else (np.nan, np.nan)


def _linear_sums(basis: Array, values: Array, scored: Array) -> Any:
    values = values[:, scored]
    centred, seen = centre(values, None)[0], np.isfinite(values)
    spare = (1 - (basis**2).sum(1, keepdims=True)).clip(1e-9)
    error = (centred - basis @ (basis.T @ centred)) / spare * seen
    squares = (error**2).sum(0)
    ranked = crps(error, np.sqrt(squares / seen.sum(0).clip(1))) * seen
    return np.array([seen.sum(), squares.sum(), ranked.sum()])
