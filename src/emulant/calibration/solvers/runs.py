"""The likelihood of the simulator's own runs, which have no emulator error."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from emulant.arrays import Array
from emulant.calibration.model import EMULATOR, Group
from emulant.calibration.solvers.nodes import over_scales, scale_grid
from emulant.calibration.solvers.projected import Projected
from emulant.calibration.solvers.statistics import Statistics
from emulant.priors import Joint

DRAWS = 512


def of_runs(
    group: Group, runs: Mapping[str, xr.DataArray] | xr.Dataset, nuisance: Array | None
) -> Array:
    """Return each run's log likelihood, at one row of `nuisance` or averaged over its priors."""
    offsets = (
        np.hstack([item.view(runs[item.stream.output]) for item in group.comparisons]) - group.mean
    )
    whole, result = np.isfinite(offsets).all(1), np.full(len(offsets), np.nan)
    statistics = Statistics.of(group, group.parts(EMULATOR), offsets[whole])
    residuals = np.tile(statistics.data, (whole.sum(), 1))
    residuals[:, : statistics.count] -= statistics.loadings
    matrices, scales, masses = _errors(statistics, nuisance)
    terms = [logsumexp(over_scales(k, scales, residuals), 0, masses[:, None]) for k in matrices]
    result[whole] = statistics.constant + logsumexp(terms, 0) - np.log(len(terms))
    return result


def _errors(statistics: Statistics, nuisance: Array | None) -> tuple[Iterable[Array], Array, Array]:
    """Return equally probable covariances, with scales and their masses: a grid, or else draws."""
    likelihood, fields = Projected(statistics), statistics.terms
    if nuisance is None and len(fields) == 1:
        shapes = range(math.prod(fields[0].counts))
        return ((statistics.shape(0, shape) for shape in shapes), *scale_grid(fields[0].scale))
    if nuisance is None:
        priors = likelihood.priors.values()
        nuisance = Joint(priors).sample(DRAWS, 0) if priors else np.zeros((1, 0))
    white = np.eye(len(statistics.data))
    return (likelihood.noise(row[None])[1][0] - white for row in nuisance), np.ones(1), np.ones(1)
