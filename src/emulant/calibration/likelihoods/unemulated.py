"""The likelihood of the simulator's own runs, which have no emulator error."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from emulant.arrays import Array
from emulant.calibration.likelihoods.normal import Likelihood
from emulant.calibration.likelihoods.reduction import Reduction
from emulant.calibration.likelihoods.states import over_scales, scale_grid
from emulant.calibration.model.group import EMULATOR, Group
from emulant.priors import Joint

DRAWS = 512


def of_runs(
    group: Group, runs: Mapping[str, xr.DataArray] | xr.Dataset, nuisance: Array | None
) -> Array:
    """Return each run's log likelihood, at one row of `nuisance` or averaged over its priors."""
    offsets = np.hstack([item.view(runs[item.stream.output]) for item in group.items]) - group.mean
    whole, result = np.isfinite(offsets).all(1), np.full(len(offsets), np.nan)
    reduction = Reduction.of(group, group.parts(EMULATOR), offsets[whole])
    residuals = np.tile(reduction.data, (whole.sum(), 1))
    residuals[:, : reduction.count] -= reduction.loadings
    matrices, scales, masses = _errors(reduction, nuisance)
    terms = [logsumexp(over_scales(k, scales, residuals), 0, masses[:, None]) for k in matrices]
    result[whole] = reduction.constant + logsumexp(terms, 0) - np.log(len(terms))
    return result


def _errors(reduction: Reduction, nuisance: Array | None) -> tuple[Iterable[Array], Array, Array]:
    """Return equally probable covariances, with scales and their masses: a grid, or else draws."""
    likelihood, fields = Likelihood(reduction), reduction.fields
    if nuisance is None and len(fields) == 1:
        shapes = range(math.prod(fields[0].counts))
        return ((reduction.shape(0, shape) for shape in shapes), *scale_grid(fields[0].scale))
    if nuisance is None:
        priors = likelihood.priors.values()
        nuisance = Joint(priors).sample(DRAWS, 0) if priors else np.zeros((1, 0))
    white = np.eye(len(reduction.data))
    return (likelihood.noise(row[None])[1][0] - white for row in nuisance), np.ones(1), np.ones(1)
