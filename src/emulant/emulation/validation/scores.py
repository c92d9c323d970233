"""Scores of predictions against what happened, and those of two simple baselines."""

import numpy as np
from scipy.linalg import orth
from scipy.special import ndtri

from emulant.arrays import Array
from emulant.emulation.decomposition.principal import centre
from emulant.emulation.predictive import Predictive
from emulant.gp.held_out import normal_crps
from emulant.parallel import one_thread

# Sums of these are kept, after the number of values. "baseline" is a fit that is linear in the
# inputs, and "mean" is the ensemble's mean.
SCORES = ("rmse", "crps", "coverage", "baseline_rmse", "baseline_crps", "mean_rmse", "mean_crps")


def emulator_terms(values: Array, predictive: Predictive) -> list[Array]:
    """Return the terms of the emulator's three scores."""
    covered = np.abs(predictive.standardised(values)) <= ndtri(0.975)
    return [(values - predictive.moments()[0]) ** 2, predictive.crps(values), covered]


def linear_basis(unit: Array) -> Array:
    """Return orthonormal columns that span a constant and the inputs."""
    with one_thread():  # SciPy's threads would else spin against NumPy's in what follows.
        return np.asarray(orth(np.column_stack([np.ones(len(unit)), unit])))


def baseline_terms(values: Array, basis: Array) -> list[Array]:
    """Return the terms of the baselines' four scores, with each run left out in turn."""
    centred, seen, terms = centre(values, None)[0], np.isfinite(values), []
    for columns in (basis, np.full((len(basis), 1), len(basis) ** -0.5)):
        spare = (1 - (columns**2).sum(1, keepdims=True)).clip(1e-9)
        error = (centred - columns @ (columns.T @ centred)) / spare * seen
        squares = error**2
        terms += [squares, normal_crps(error, np.sqrt(squares.sum(0) / seen.sum(0).clip(1)))]
    return terms


def means(sums: Array) -> dict[str, Array]:
    """Turn sums (1 + scores, ...) into `SCORES`, and the skill against the ensemble's mean."""
    averages = sums[1:] / np.where(sums[0] > 0, sums[0], np.nan)
    pairs = zip(SCORES, averages, strict=True)
    scores = {key: np.sqrt(value) if key.endswith("rmse") else value for key, value in pairs}
    reference = np.where(scores["mean_crps"] > 0, scores["mean_crps"], np.nan)
    return scores | {"skill": 1 - scores["crps"] / reference}
